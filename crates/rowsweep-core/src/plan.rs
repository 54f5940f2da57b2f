use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::words::number;
use crate::{Action, Cause, Family, Rule, TableName, Triggers};

/// How a transaction deals with foreign keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    /// The database's checks and cascades are off, and we check whole batches ourselves. The faster one.
    KeysOff,
    /// They stay on, so rows are locked top down and deleted bottom up.
    KeysOn,
}

/// A number of rows, counted or estimated.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Count {
    pub rows: u64,
    pub estimated: bool,
}

impl Count {
    pub fn exact(rows: u64) -> Self {
        Self { rows, estimated: false }
    }

    pub fn estimate(rows: f64) -> Self {
        Self { rows: rows.round() as u64, estimated: true }
    }
}

impl std::ops::Add for Count {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { rows: self.rows + other.rows, estimated: self.estimated || other.estimated }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.estimated { "~" } else { "" }, number(self.rows))
    }
}

/// Something that the user should know, and that stops nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub code: String,
    pub message: String,
}

impl Note {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self { code: code.to_owned(), message: message.into() }
    }
}

/// The rows that would go by one followed relation.
#[derive(Debug, Clone, Serialize)]
pub struct RelationForecast {
    #[serde(flatten)]
    pub table: TableName,
    pub relation: String,
    pub parent: TableName,
    pub reason: String,
    #[serde(flatten)]
    pub count: Count,
    /// How many of them also refer to a row of a table that stays, by that table.
    pub other_parents: Vec<(TableName, Count)>,
}

/// The due roots that one relation would hold back.
#[derive(Debug, Clone, Serialize)]
pub struct StayForecast {
    pub cause: Cause,
    #[serde(flatten)]
    pub count: Count,
    pub message: String,
}

/// What a sweep of one root table would do.
#[derive(Debug, Clone, Serialize)]
pub struct Forecast {
    #[serde(flatten)]
    pub table: TableName,
    pub total: Count,
    pub due: Count,
    /// The due roots that nothing holds back.
    pub going: Count,
    /// Rows whose time is NULL, zero or unreadable.
    pub undated: Count,
    pub relations: Vec<RelationForecast>,
    pub staying: Vec<StayForecast>,
    /// The staying rows whose references would become NULL, by relation.
    pub detached: Vec<(String, Count)>,
    /// The partitions that are wholly due, and would be truncated.
    pub partitions: Vec<TableName>,
}

/// A job, resolved: the value that `plan` prints and that the sweep executes.
#[derive(Debug, Clone, Serialize)]
pub struct Plan {
    pub action: Action,
    pub database: String,
    #[serde(skip)]
    pub rule: Rule,
    /// Which rows it takes, for people.
    #[serde(rename = "rule")]
    pub description: String,
    pub cutoff: Option<Timestamp>,
    pub protocol: Protocol,
    pub triggers: Option<Triggers>,
    pub workers: usize,
    pub batch_size: Option<usize>,
    pub max_rate: Option<u64>,
    #[serde(skip)]
    pub max_time: Option<Duration>,
    #[serde(skip)]
    pub max_lag: Option<Duration>,
    /// URLs, which may hold passwords.
    #[serde(skip)]
    pub replicas: Vec<String>,
    pub retries: u32,
    pub skip_errors: Vec<String>,
    #[serde(skip)]
    pub families: Vec<Family>,
    /// One for each family.
    #[serde(rename = "tables")]
    pub forecasts: Vec<Forecast>,
    /// Where the files are that go with the roots.
    pub content: Vec<String>,
    pub notes: Vec<Note>,
}
