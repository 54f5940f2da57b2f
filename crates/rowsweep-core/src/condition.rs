//! Which rows a statement is about, in a form that every dialect can render.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::calendar::MICROS_PER_DAY;
use crate::{Column, Kind, Table, Unit, Value, read_time};

/// The values of some columns of one row.
pub type Key = Box<[Value<'static>]>;

/// Rows whose `columns` equal one of `keys`.
#[derive(Debug, Clone)]
pub struct KeyMatch {
    pub columns: Vec<Column>,
    /// The columns that the keys were read from, whose types and collations decide what is equal.
    pub key_columns: Vec<Column>,
    pub keys: Arc<[Key]>,
}

impl KeyMatch {
    /// Rows by their own columns.
    pub fn own(columns: &[Column], keys: impl Into<Arc<[Key]>>) -> Self {
        Self { columns: columns.to_vec(), key_columns: columns.to_vec(), keys: keys.into() }
    }
}

/// A column, and how to read it as a time.
#[derive(Debug, Clone)]
pub struct Clock {
    pub column: Column,
    /// Set if the column holds numbers that count from 1970.
    pub unit: Option<Unit>,
    /// The zone of times that state none.
    pub zone: TimeZone,
}

impl Clock {
    /// An archived value as microseconds from 1970. It is `None` for just what the databases call undated.
    pub fn micros(&self, value: &Value) -> Option<i64> {
        let in_zone = |micros: i64| {
            let civil = TimeZone::UTC.to_datetime(Timestamp::from_microsecond(micros).ok()?);
            let zone = if self.column.kind == Kind::TimestampTz { &TimeZone::UTC } else { &self.zone };
            Some(zone.to_ambiguous_timestamp(civil).later().ok().filter(|_| civil.year() > 1)?.as_microsecond())
        };
        match (value, self.unit) {
            (Value::Int(count), Some(unit)) => unit.micros((*count).into()),
            (_, Some(unit)) => unit.micros(value.to_string().parse::<f64>().ok()? as i128),
            (Value::Date(days), None) => in_zone(i64::from(*days).checked_mul(MICROS_PER_DAY)?),
            (Value::Timestamp(micros), None) => in_zone(*micros),
            (Value::Text(text), None) => read_time(str::from_utf8(text).ok()?, &self.zone),
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
pub enum Condition {
    /// True if empty.
    All(Vec<Condition>),
    /// False if empty.
    Any(Vec<Condition>),
    /// False or NULL.
    NotTrue(Box<Condition>),
    /// The user's SQL, which the database's `check_condition` has accepted.
    Sql(String),
    Null(Column),
    Equals(Column, Value<'static>),
    AtLeast(Column, i64),
    /// A row that leads up to this one by `parent`, in any number of steps, has no time of completion.
    HasOpenDescendant {
        key: Column,
        parent: Column,
        completed: Box<Clock>,
    },
    /// The columns equal those of one of some other rows.
    Related {
        columns: Vec<Column>,
        others: Box<Selection>,
        their_columns: Vec<Column>,
    },
    /// The columns sort after the key.
    After(Vec<Column>, Key),
    /// The columns sort no later than the key.
    UpTo(Vec<Column>, Key),
    /// The time is real, and before the cutoff.
    Before(Clock, Timestamp),
    /// As `Before` or wider, in a form that an index on the column serves.
    RoughlyBefore(Clock, Timestamp),
    /// The time is NULL, zero or unreadable.
    Undated(Clock),
    /// The row is not among the newest `count` of those in `over` that share its `per` columns.
    BeyondLast {
        count: u64,
        per: Vec<Column>,
        newest_by: Option<Clock>,
        over: Arc<Table>,
    },
}

impl Condition {
    pub const TRUE: Self = Self::All(Vec::new());

    /// The columns sort after one key, and no later than another.
    pub fn between(columns: &[Column], after: Option<Key>, up_to: Option<Key>) -> Self {
        let after = after.map(|key| Self::After(columns.to_vec(), key));
        Self::All(after.into_iter().chain(up_to.map(|key| Self::UpTo(columns.to_vec(), key))).collect())
    }

    pub fn is_true(&self) -> bool {
        matches!(self, Self::All(parts) if parts.is_empty())
    }

    #[must_use]
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (this, other) if other.is_true() => this,
            (this, other) if this.is_true() => other,
            (this, other) => Self::All(vec![this, other]),
        }
    }

    #[must_use]
    pub fn not_true(self) -> Self {
        Self::NotTrue(Box::new(self))
    }
}

/// Some rows of one table.
#[derive(Debug, Clone)]
pub struct Selection {
    pub table: Arc<Table>,
    /// The name by which the user's SQL knows the table, which for an heir is its ancestor's.
    pub alias: String,
    pub keys: Option<KeyMatch>,
    pub filter: Condition,
}

impl Selection {
    pub fn new(table: &Arc<Table>, filter: Condition) -> Self {
        Self { table: table.clone(), alias: table.name.name.clone(), keys: None, filter }
    }

    #[must_use]
    pub fn matching(self, keys: KeyMatch) -> Self {
        Self { keys: Some(keys), ..self }
    }

    #[must_use]
    pub fn and(self, condition: Condition) -> Self {
        Self { filter: self.filter.and(condition), ..self }
    }

    /// Whether it asks for rows by an empty list of keys.
    pub fn has_no_keys(&self) -> bool {
        self.keys.as_ref().is_some_and(|keys| keys.keys.is_empty())
    }

    /// The rows that have these locators.
    pub fn located(table: &Arc<Table>, locators: impl Into<Arc<[Key]>>) -> Self {
        Self::new(table, Condition::TRUE).matching(KeyMatch::own(&table.locator, locators))
    }
}
