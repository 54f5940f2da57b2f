use std::fmt;
use std::sync::Arc;

use arrow_schema::{DataType, TimeUnit};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    pub schema: Option<String>,
    #[serde(rename = "table")]
    pub name: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.schema.as_deref() {
            None | Some("public") => f.write_str(&self.name),
            Some(schema) => write!(f, "{schema}.{}", self.name),
        }
    }
}

/// The type that a column has in the archive. These are the types that every Delta reader gets right.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Bool,
    Int,
    Float,
    Double,
    /// Precision and scale.
    Decimal(u8, i8),
    Date,
    Timestamp,
    TimestampTz,
    Text,
    Binary,
}

impl Kind {
    pub fn data_type(self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal(precision, scale) => DataType::Decimal128(precision, scale),
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Text => DataType::Utf8,
            Self::Binary => DataType::Binary,
        }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampTz)
    }
}

/// How the database compares a column's values with others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Category {
    Number,
    Text,
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// The type as the source declares it.
    pub sql_type: String,
    /// The type with no domain or length around it: a cast to it changes no value.
    pub base_type: String,
    pub category: Category,
    pub nullable: bool,
    /// The database computes it, so it is archived but never loaded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub generated: bool,
    /// Set if the collation calls different bytes equal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// Set if this is the row's address rather than its data, to the name that the database has for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
}

impl Column {
    /// A column that the database provides, such as a row's address or a count.
    pub fn system(name: &str, kind: Kind, sql_type: &str, address: Option<&str>) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            sql_type: sql_type.to_owned(),
            base_type: sql_type.to_owned(),
            category: if kind == Kind::Int { Category::Number } else { Category::Other },
            nullable: false,
            generated: false,
            collation: None,
            address: address.map(str::to_owned),
        }
    }

    /// Whether two rows that differ here are different rows.
    pub fn is_data(&self) -> bool {
        !self.generated && self.address.is_none()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Insert,
    Update,
    Delete,
}

/// Under which protocols a trigger fires.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Firing {
    /// Unless we skip it.
    Normal,
    /// Whatever we do.
    Always,
    /// Only while keys are off, which is when it must not.
    OnlyKeysOff,
}

/// A user's trigger or rule. Those that only keep a full-text index are not listed: they just fire.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Trigger {
    pub name: String,
    pub event: Event,
    pub firing: Firing,
    /// Why letting it fire would be unsafe, where that can be known beforehand.
    pub hazard: Option<String>,
}

#[derive(Debug, Clone, Copy)]
pub struct Privileges {
    pub select: bool,
    pub insert: bool,
    pub delete: bool,
    pub lock_rows: bool,
}

/// An index that covers all rows.
#[derive(Debug, Clone)]
pub struct Index {
    pub name: String,
    /// Its leading columns, up to the first expression.
    pub columns: Vec<String>,
    /// Whether it finds ranges too, which a hash index does not.
    pub has_order: bool,
}

#[derive(Debug, Clone)]
pub struct Table {
    pub name: TableName,
    pub columns: Vec<Column>,
    /// The primary key, or else a unique key that has no NULLs. Empty if there is neither. A row with a NULL in its
    /// key, which SQLite allows, counts as keyless.
    pub key: Vec<usize>,
    pub key_is_primary: bool,
    /// What names one row for the length of a job: its key or its address. Empty if nothing does.
    pub locator: Vec<Column>,
    /// Whether ranges of the locator can be walked.
    pub locator_has_order: bool,
    pub indexes: Vec<Index>,
    pub partitioned: bool,
    pub partition_of: Option<TableName>,
    pub inherits: Vec<TableName>,
    pub triggers: Vec<Trigger>,
    pub privileges: Privileges,
    /// Why we can't see all of its rows, if so.
    pub unreadable: Option<String>,
    /// Why its rows can't be deleted safely, if so.
    pub undeletable: Option<String>,
    /// Why it can be neither deleted from nor loaded safely, if so.
    pub unwritable: Option<String>,
    /// Whether it has a uniqueness check that would be skipped with keys off.
    pub needs_keys_on: bool,
    /// Changes when anything that a plan relies on does. If empty, nothing is relied on.
    pub version: String,
}

impl Table {
    /// A table with no columns yet, and nothing in our way.
    pub fn new(name: TableName, version: String) -> Self {
        Self {
            name,
            columns: Vec::new(),
            key: Vec::new(),
            key_is_primary: false,
            locator: Vec::new(),
            locator_has_order: true,
            indexes: Vec::new(),
            partitioned: false,
            partition_of: None,
            inherits: Vec::new(),
            triggers: Vec::new(),
            privileges: Privileges { select: true, insert: true, delete: true, lock_rows: true },
            unreadable: None,
            undeletable: None,
            unwritable: None,
            needs_keys_on: false,
            version,
        }
    }

    /// Its columns, but for a row's address.
    pub fn declared_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.address.is_none())
    }

    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|candidate| candidate.name == column)
    }

    /// The columns of these names, which come from the same schema.
    pub fn columns_named(&self, names: &[String]) -> Vec<Column> {
        names.iter().filter_map(|name| self.position(name)).map(|at| self.columns[at].clone()).collect()
    }

    pub fn key_names(&self) -> Vec<String> {
        self.key.iter().map(|&at| self.columns[at].name.clone()).collect()
    }

    pub fn key_columns(&self) -> Vec<Column> {
        self.key.iter().map(|&at| self.columns[at].clone()).collect()
    }

    /// Whether a column can be set to NULL, and its row still be found.
    pub fn can_clear(&self, column: &Column) -> bool {
        column.nullable && !column.generated && !self.key_columns().contains(column)
    }

    /// Records an index, whose expressions have no name. The first that can be the table's key becomes it.
    pub fn add_index(&mut self, name: &str, parts: Vec<Option<String>>, unique: bool) {
        let columns: Vec<String> = parts.iter().cloned().map_while(|name| name).collect();
        let not_null = columns.iter().filter_map(|name| self.position(name)).filter(|&at| !self.columns[at].nullable);
        let key: Vec<usize> = not_null.collect();
        if self.key.is_empty() && unique && key.len() == parts.len() {
            self.key = key;
        }
        self.indexes.push(Index { name: name.to_owned(), columns, has_order: true });
    }

    /// Whether an index finds rows by these columns.
    pub fn is_indexed(&self, columns: &[String]) -> bool {
        self.indexes.iter().any(|index| index.columns.first().is_some_and(|first| columns.contains(first)))
    }

    pub fn has_ordered_index(&self, column: &str) -> bool {
        self.indexes.iter().any(|index| index.has_order && index.columns.first().is_some_and(|first| first == column))
    }

    /// Whether an update can change a row's locator.
    pub fn has_moving_locator(&self) -> bool {
        self.locator.iter().any(|column| !self.columns.contains(column))
    }
}

/// Who stands behind a relation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    ForeignKey,
    /// A foreign key that only some partitions or heirs of the child have.
    PartialKey,
    /// The user.
    Declared,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relation {
    pub child: TableName,
    pub child_columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub cascade: bool,
    pub origin: Origin,
}

impl Relation {
    pub fn joins_same_columns(&self, other: &Self) -> bool {
        let pairs = |relation: &Self| {
            let mut pairs: Vec<_> =
                relation.child_columns.iter().cloned().zip(relation.parent_columns.clone()).collect();
            pairs.sort();
            pairs
        };
        self.child == other.child && self.parent == other.parent && pairs(self) == pairs(other)
    }
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.child, self.child_columns.join(", "))
    }
}

#[derive(Debug, Clone, Default)]
pub struct Schema {
    pub tables: Vec<Arc<Table>>,
    /// As the database has them, partitions and all.
    pub foreign_keys: Vec<Relation>,
    /// Views and the like, with what they are: naming one gets a better error than "no such table".
    pub non_tables: Vec<(TableName, String)>,
    /// What may stand before the name of a table that has no schema.
    pub own_name: String,
    /// Where a table named without its schema is looked for.
    pub search_path: Vec<String>,
    /// Whether a column holds only values of its declared type.
    pub types_bind: bool,
}
