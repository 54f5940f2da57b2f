//! Sums over the jobs, for charts and metrics.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use rowsweep_core::Result;
use serde::Serialize;

use super::{Catalog, Row, params};

const DAY: i64 = 86_400_000_000;

/// What the jobs that began on one day, in UTC, took.
#[derive(Debug, Clone, Serialize)]
pub struct Day {
    pub day: Date,
    pub archived: u64,
    pub deleted: u64,
}

/// Of all the jobs that have one status.
pub struct Total {
    pub status: String,
    pub jobs: i64,
    pub archived: i64,
    pub deleted: i64,
}

const SUMS: &str = "CAST(coalesce(sum(archived), 0) AS bigint), CAST(coalesce(sum(deleted), 0) AS bigint)";

impl Catalog {
    /// The last so many, up to today.
    pub fn days(&self, count: i64) -> Result<Vec<Day>> {
        let (today, sql) = (
            Timestamp::now().as_microsecond() / DAY,
            format!("SELECT {SUMS} FROM jobs WHERE started_at >= ?1 AND started_at < ?1 + ?2"),
        );
        self.read(|catalog| {
            let day = |day: i64| {
                let sums = catalog.row(&sql, params![day * DAY, DAY])?;
                Ok(Day {
                    day: TimeZone::UTC.to_datetime(super::time(day * DAY)).date(),
                    archived: sums.get::<i64>(0)? as u64,
                    deleted: sums.get::<i64>(1)? as u64,
                })
            };
            (today - count + 1..=today).map(day).collect()
        })
    }

    pub fn totals(&self) -> Result<Vec<Total>> {
        let total = |row: &Row| {
            Ok(Total { status: row.get(0)?, jobs: row.get(1)?, archived: row.get(2)?, deleted: row.get(3)? })
        };
        self.read(|catalog| {
            catalog
                .rows(&format!("SELECT status, count(*), {SUMS} FROM jobs GROUP BY 1"), &[])?
                .iter()
                .map(total)
                .collect()
        })
    }

    /// Changes when a job ends.
    pub fn last_end(&self) -> Result<i64> {
        self.read(|catalog| catalog.row("SELECT coalesce(max(ended_at), 0) FROM jobs", &[])?.get(0))
    }

    /// Changes when anything is written by another connection.
    pub fn version(&self) -> Result<i64> {
        self.read(|catalog| catalog.row(catalog.0.version_query(), &[])?.get(0))
    }
}
