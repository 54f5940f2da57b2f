//! A rule, resolved against its table, with its cutoff fixed.

use std::fmt;
use std::sync::Arc;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime, civil};

use crate::lookup::split_unquoted;
use crate::{
    Category, Clock, Column, Condition, Error, Key, KeyMatch, Result, RuleSpec, Schema, Selection, Table, parse_age,
};

/// What a number column counts, from 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    Millis,
    Micros,
    Nanos,
}

impl Unit {
    pub const ALL: [Self; 4] = [Self::Seconds, Self::Millis, Self::Micros, Self::Nanos];

    pub fn name(self) -> &'static str {
        ["seconds", "millis", "micros", "nanos"][self as usize]
    }

    fn per_second(self) -> i128 {
        1000_i128.pow(self as u32)
    }

    /// The instant in this unit, rounded down.
    pub fn count(self, instant: Timestamp) -> i128 {
        instant.as_nanosecond().div_euclid(1_000_000_000 / self.per_second())
    }

    /// A count of this unit as microseconds, if it can be a time.
    pub fn micros(self, count: i128) -> Option<i64> {
        self.plausible().contains(&count).then(|| (count * 1_000_000 / self.per_second()) as i64)
    }

    /// The numbers that can be times: March 1973 to the year 5138. Each unit's range ends where the next begins, so
    /// a value in another unit never passes for an old one.
    pub fn plausible(self) -> std::ops::Range<i128> {
        100_000_000 * self.per_second()..100_000_000_000 * self.per_second()
    }
}

#[derive(Debug, Clone)]
pub struct Age {
    pub clock: Clock,
    pub cutoff: Timestamp,
}

#[derive(Debug, Clone)]
pub struct KeepLast {
    pub count: u64,
    pub per: Vec<Column>,
}

/// One of the ranges of a table's key, each of which has a job of its own.
#[derive(Debug, Clone)]
pub struct Slice {
    /// Slices of one division have no row in common.
    pub division: String,
    pub number: u16,
    pub after: Option<Key>,
    pub up_to: Option<Key>,
}

impl Slice {
    pub const MOST: u16 = 64;
}

#[derive(Debug, Clone)]
pub struct Rule {
    /// The table that the user named.
    pub table: Arc<Table>,
    pub clock: Option<Clock>,
    pub cutoff: Option<Timestamp>,
    pub sql: Option<String>,
    /// Whether `sql` or `also` may read other rows, and so must be evaluated again once the roots are locked.
    pub sql_reads_others: bool,
    pub keep_last: Option<KeepLast>,
    /// What a policy asks besides, each with its wording.
    pub also: Vec<(Condition, String)>,
    /// It is among `also` too.
    pub slice: Option<Slice>,
}

impl RuleSpec {
    /// Finds what is wrong with the rule whatever the database holds, and fixes the cutoff.
    pub fn cutoff(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        let timed = self.older_than.is_some() || self.before.is_some();
        let selective = timed || self.r#where.is_some() || self.keep_last.is_some();
        if !selective && !self.all {
            return Err(Error::usage("no rule says which rows are due").remedy(
                "Give --older-than SPAN --by COLUMN, --before DATE --by COLUMN, --where SQL, --keep-last N or --all.",
            ));
        }
        if selective && self.all {
            return Err(Error::usage("--all takes every row, so it can't be combined with another rule"));
        }
        if self.by.is_some() && !timed && self.keep_last.is_none() {
            return Err(Error::usage("--by needs --older-than, --before or --keep-last"));
        }
        if !self.per.is_empty() && self.keep_last.is_none() {
            return Err(Error::usage("--per needs --keep-last"));
        }
        let zone = self.zone()?;
        let by_age = self.older_than.as_deref().map(|text| {
            let cutoff =
                now.to_zoned_datetime(zone.clone()).checked_sub(parse_age(text)?).ok().filter(|at| at.year() > 0);
            // Whole seconds, so that the cutoff that the plan shows is the one that is used.
            let cutoff = cutoff.and_then(|at| at.with().subsec_nanosecond(0).build().ok());
            cutoff.map(|at| at.timestamp()).ok_or_else(|| Error::usage(format!("{text} ago is before the year 1")))
        });
        let by_date = self.before.as_deref().map(|text| parse_instant(text.trim(), &zone));
        Ok(by_age.transpose()?.into_iter().chain(by_date.transpose()?).min())
    }

    pub fn zone(&self) -> Result<TimeZone> {
        let Some(name) = &self.timezone else { return Ok(TimeZone::UTC) };
        TimeZone::get(name)
            .map_err(|_| Error::usage(format!("there is no time zone {name}")).remedy("Use a name like Europe/Berlin."))
    }
}

/// A date or a time as people write it, year first. `zone` is that of one that states none.
pub fn parse_instant(text: &str, zone: &TimeZone) -> Result<Timestamp> {
    let local = || text.parse::<civil::DateTime>()?.to_zoned_datetime(zone.clone()).map(|at| at.timestamp());
    let zoned = |_| text.parse::<ZonedDateTime>().map(|at| at.timestamp());
    let instant = text.parse::<Timestamp>().or_else(zoned).or_else(|_| local()).ok();
    instant.filter(|at| at.to_zoned_datetime(zone.clone()).year() > 0).ok_or_else(|| {
        Error::usage(format!("{text:?} is not a date"))
            .remedy("Write it year first, like 2025-01-31 or '2025-01-31 18:00'.")
    })
}

impl Rule {
    /// Resolves everything but `--where`, which only the database can judge.
    pub fn resolve(spec: &RuleSpec, schema: &Schema, table: &Arc<Table>, now: Timestamp) -> Result<Self> {
        let cutoff = spec.cutoff(now)?;
        let clock = spec.by.as_deref().map(|by| resolve_clock(by, spec.zone()?, schema, table)).transpose()?;
        if cutoff.is_some() && clock.is_none() {
            let likely = |column: &&Column| {
                let hints = ["date", "time", "_at", "_on", "created", "updated"];
                let described = format!("{} {}", column.name, column.sql_type).to_lowercase();
                column.kind.is_time() || hints.iter().any(|hint| described.contains(hint))
            };
            let names: Vec<&str> = table.columns.iter().filter(likely).map(|column| column.name.as_str()).collect();
            let error = Error::usage("an age needs --by, to say which column holds each row's time");
            return Err(if names.is_empty() {
                error
            } else {
                error.remedy(format!("Try --by {}.", names.join(" or --by ")))
            });
        }
        let per = spec.per.iter().flat_map(|list| split_unquoted(list, ','));
        let per = per.map(|name| table.find_column(name).cloned()).collect::<Result<_>>()?;
        if spec.keep_last.is_some() && clock.is_none() && table.key.is_empty() {
            return Err(Error::refused(format!("{} has no key to tell its last rows by", table.name))
                .remedy("Add --by COLUMN."));
        }
        let keep_last = spec.keep_last.map(|count| KeepLast { count, per });
        Ok(Self {
            table: table.clone(),
            clock,
            cutoff,
            sql: None,
            sql_reads_others: false,
            keep_last,
            also: Vec::new(),
            slice: None,
        })
    }

    pub fn age(&self) -> Option<Age> {
        Some(Age { clock: self.clock.clone()?, cutoff: self.cutoff? })
    }

    /// Whether a row can stop being due although nobody touches it.
    pub fn reads_other_rows(&self) -> bool {
        self.sql_reads_others || self.keep_last.is_some()
    }

    /// Whether checking it for a few rows may read many.
    pub fn scans(&self) -> bool {
        let climbs = |condition: &Condition| matches!(condition, Condition::NotTrue(inner) if matches!(**inner, Condition::HasOpenDescendant { .. }));
        self.keep_last.is_some() || self.also.iter().any(|(condition, _)| climbs(condition))
    }

    /// Those of these roots that are due.
    pub fn due_among(&self, root: &Arc<Table>, locators: Arc<[Key]>) -> Selection {
        self.due(root).matching(KeyMatch::own(&root.locator, locators))
    }

    /// The due rows of `root`, which is the named table or an heir of it.
    pub fn due(&self, root: &Arc<Table>) -> Selection {
        let age = self.age().map(|age| Condition::Before(age.clock, age.cutoff));
        let beyond_last = self.keep_last.as_ref().map(|keep| Condition::BeyondLast {
            count: keep.count,
            per: keep.per.clone(),
            newest_by: self.clock.clone(),
            over: self.table.clone(),
        });
        let parts = age
            .into_iter()
            .chain(self.sql.clone().map(Condition::Sql))
            .chain(beyond_last)
            .chain(self.also.iter().map(|(condition, _)| condition.clone()));
        Selection { alias: self.table.name.name.clone(), ..Selection::new(root, Condition::All(parts.collect())) }
    }
}

/// A column of times, as `--by` names it.
pub fn resolve_clock(by: &str, zone: TimeZone, schema: &Schema, table: &Table) -> Result<Clock> {
    let (name, unit) = match split_unquoted(by, ':')[..] {
        [name, unit] if table.find_column(by).is_err() => {
            let known = Unit::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(unit));
            let unknown =
                || Error::usage(format!("{unit} is not a unit")).remedy("Use seconds, millis, micros or nanos.");
            (name, Some(known.ok_or_else(unknown)?))
        }
        _ => (by, None),
    };
    let column = table.find_column(name)?.clone();
    let described = format!("{}.{} is of type {}", table.name, column.name, column.sql_type);
    match (unit, column.category) {
        _ if !schema.types_bind => {}
        (None, _) if column.kind.is_time() => {}
        (Some(_), Category::Number) => {}
        (None, Category::Number) => {
            return Err(Error::refused(format!("{described}, so it needs a unit"))
                .remedy(format!("Use --by {name}:seconds or --by {name}:millis.")));
        }
        (Some(_), _) => {
            return Err(Error::refused(format!("{described}, so it has no unit")).remedy(format!("Use --by {name}.")));
        }
        (None, _) => {
            return Err(Error::refused(format!("{described}, which is not a time"))
                .remedy("Name a date, timestamp or number column, or say what you mean with --where."));
        }
    }
    Ok(Clock { column, unit, zone })
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let age = self.age().map(|Age { clock, cutoff }| {
            let cutoff = cutoff.to_zoned_datetime(clock.zone);
            let precision =
                if cutoff.second() == 0 && cutoff.subsec_nanosecond() == 0 { "%F %R %Q" } else { "%F %T%.f %Q" };
            format!("{} < {}", clock.column.name, cutoff.strftime(precision))
        });
        let sql = self
            .sql
            .as_ref()
            .map(|sql| if age.is_some() || !self.also.is_empty() { format!("({sql})") } else { sql.clone() });
        let conditions: Vec<String> =
            age.into_iter().chain(sql).chain(self.also.iter().map(|(_, wording)| wording.clone())).collect();
        match conditions.is_empty() {
            true => write!(f, "all of {}", self.table.name)?,
            false => write!(f, "{} where {}", self.table.name, conditions.join(" and "))?,
        }
        if let Some(KeepLast { count, per }) = &self.keep_last {
            write!(f, ", but for the last {count}")?;
            if !per.is_empty() {
                write!(f, " per {}", per.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", "))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cutoff(older_than: Option<&str>, before: Option<&str>, timezone: Option<&str>) -> Result<String> {
        let [older_than, before, timezone] = [older_than, before, timezone].map(|text| text.map(str::to_owned));
        let spec = RuleSpec { older_than, before, timezone, ..RuleSpec::default() };
        Ok(spec.cutoff("2024-03-31T12:00:00.5Z".parse().unwrap())?.unwrap().to_string())
    }

    #[test]
    fn cutoffs_follow_the_calendar_and_the_zone() {
        assert_eq!(cutoff(Some("1 month"), None, None).unwrap(), "2024-02-29T12:00:00Z");
        assert_eq!(cutoff(Some("1d"), None, Some("Europe/Berlin")).unwrap(), "2024-03-30T13:00:00Z");
        assert_eq!(cutoff(None, Some("2020-01-01"), Some("Asia/Tokyo")).unwrap(), "2019-12-31T15:00:00Z");
        assert_eq!(cutoff(None, Some("2020-01-01 06:00+02:00"), Some("Asia/Tokyo")).unwrap(), "2020-01-01T04:00:00Z");
        assert_eq!(cutoff(Some("1d"), Some("2020-01-01"), None).unwrap(), "2020-01-01T00:00:00Z");
    }

    #[test]
    fn ambiguous_and_impossible_cutoffs_are_refused() {
        for date in ["01/02/2024", "2023-02-29", "yesterday"] {
            assert!(cutoff(None, Some(date), None).is_err(), "{date}");
        }
        assert!(cutoff(Some("9000y"), None, None).is_err());
    }
}
