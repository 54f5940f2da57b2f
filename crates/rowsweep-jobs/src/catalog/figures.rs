//! Sums over the jobs, for charts and metrics.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use rowsweep_core::Result;
use serde::Serialize;

use super::Catalog;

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

impl Catalog {
    /// The last so many, up to today.
    pub fn days(&self, count: i64) -> Result<Vec<Day>> {
        let today = Timestamp::now().as_microsecond() / DAY;
        self.read(|catalog| {
            let mut sums = catalog.prepare_cached(
                "SELECT total(archived), total(deleted) FROM jobs WHERE started_at >= ?1 AND started_at < ?1 + ?2",
            )?;
            let day = |day: i64| {
                let (archived, deleted): (f64, f64) = sums.query_row([day * DAY, DAY], |row| row.try_into())?;
                Ok(Day {
                    day: TimeZone::UTC.to_datetime(super::time(day * DAY)).date(),
                    archived: archived as u64,
                    deleted: deleted as u64,
                })
            };
            (today - count + 1..=today).map(day).collect()
        })
    }

    pub fn totals(&self) -> Result<Vec<Total>> {
        let total = |row: &rusqlite::Row| {
            row.try_into().map(|(status, jobs, archived, deleted)| Total { status, jobs, archived, deleted })
        };
        self.read(|catalog| {
            catalog
                .prepare("SELECT status, count(*), sum(archived), sum(deleted) FROM jobs GROUP BY 1")?
                .query_map([], total)?
                .collect()
        })
    }

    /// Changes when a job ends.
    pub fn last_end(&self) -> Result<i64> {
        self.read(|catalog| catalog.query_row("SELECT coalesce(max(ended_at), 0) FROM jobs", [], |row| row.get(0)))
    }

    /// Changes when anything is written by another connection.
    pub fn version(&self) -> Result<i64> {
        self.read(|catalog| {
            catalog.query_row("SELECT data_version FROM pragma_data_version, config", [], |row| row.get(0))
        })
    }
}
