//! Legal holds, and the certificates that erasures leave.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, TableName, parse_instant};

const MOST_REASON_BYTES: usize = 2000;

/// A hold as the user asks for it.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct HoldSpec {
    pub table: String,
    /// The rows to hold, in the database's own SQL, or for a store in that of `query`
    #[cfg_attr(feature = "clap", arg(long = "where", value_name = "SQL", allow_hyphen_values = true))]
    pub r#where: String,
    /// Why, for whoever meets the hold later
    #[cfg_attr(feature = "clap", arg(long, value_name = "TEXT"))]
    pub reason: String,
    /// The date or time at which it lapses, in UTC unless it says otherwise [default: never]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DATE"))]
    pub until: Option<String>,
}

impl HoldSpec {
    /// Finds what is wrong whatever is held, and returns when the hold lapses.
    pub fn check(&self) -> Result<Option<Timestamp>> {
        if self.reason.trim().is_empty() || self.reason.len() > MOST_REASON_BYTES {
            return Err(Error::usage("a hold needs a reason, of up to 2,000 bytes"));
        }
        match self.until.as_deref().map(|text| parse_instant(text.trim(), &TimeZone::UTC)).transpose()? {
            Some(end) if end <= Timestamp::now() => {
                Err(Error::usage(format!("{end} has passed, so this would hold nothing")))
            }
            until => Ok(until),
        }
    }
}

/// It lies with the rows that it protects, and binds every job that would delete them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub id: String,
    #[serde(flatten)]
    pub table: TableName,
    pub r#where: String,
    pub reason: String,
    pub until: Option<Timestamp>,
    pub placed_by: String,
    pub placed_at: Timestamp,
}

impl Hold {
    pub fn binds(&self) -> bool {
        self.until.is_none_or(|end| Timestamp::now() < end)
    }

    /// For the audit.
    pub fn description(&self) -> String {
        let until = self.until.map_or(String::new(), |end| format!(", until {end:.0}"));
        format!("hold {} on {} where {}{until}: {}", self.id, self.table, self.short_condition(), self.reason)
    }

    /// That of a restore lists thousands of keys.
    pub fn short_condition(&self) -> String {
        match self.r#where.char_indices().nth(300) {
            Some((end, _)) => format!("{}…", &self.r#where[..end]),
            None => self.r#where.clone(),
        }
    }

    /// The reason is left out, since reports are mailed and kept.
    pub fn why_held(&self) -> String {
        format!("the hold {} on {} protects them.", self.id, self.table)
    }
}

/// That an erasure was completed. It holds no value of any row.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    pub job: String,
    pub erased_by: String,
    pub erased_at: Timestamp,
    /// The table that was named.
    #[serde(flatten)]
    pub subject: TableName,
    pub tables: Vec<Erased>,
    pub files: u64,
    /// Where copies may remain that the erasure could not reach.
    pub caveats: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Erased {
    #[serde(flatten)]
    pub table: TableName,
    pub rows: u64,
    pub earlier_versions: u64,
}
