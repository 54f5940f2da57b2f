//! How a condition in the SQL of `query` is put to a store, by crates that don't link the query engine.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowsweep_core::{Error, Result, TableName};

use crate::{State, Store, Subset};

/// Stops a query by failing.
pub type Check<'a> = &'a (dyn Fn() -> Result<()> + Sync);

#[derive(Debug, Clone, Copy)]
pub struct QueryLimits {
    /// Past this, sorts and aggregates use temporary files, and a join fails.
    pub memory: u64,
    pub time: Duration,
}

impl QueryLimits {
    pub const DEFAULT: Self = Self { memory: 2_000_000_000, time: Duration::MAX };

    /// `check`, which also fails once the time from now has run out.
    pub fn timing(self, check: Check<'_>) -> impl Fn() -> Result<()> + Sync {
        let started = Instant::now();
        move || match started.elapsed() < self.time {
            true => check(),
            false => Err(Error::refused(format!("the query took longer than {:?}", self.time))
                .remedy("Narrow it, or run it by a command on the host.")),
        }
    }
}

pub struct Search<'a> {
    pub table: &'a TableName,
    pub condition: &'a str,
    pub most_memory: u64,
    pub check: Check<'a>,
}

#[derive(Clone, Copy)]
pub struct RowFilter {
    pub search: fn(&Arc<Store>, &Arc<State>, &Search) -> Result<Subset>,
    pub limits: QueryLimits,
}

impl RowFilter {
    /// The shown rows of a table that match a condition.
    pub fn matching(
        &self,
        (store, state): (&Arc<Store>, &Arc<State>),
        table: &TableName,
        condition: &str,
        check: Check,
    ) -> Result<Subset> {
        let check = self.limits.timing(check);
        (self.search)(store, state, &Search { table, condition, most_memory: self.limits.memory, check: &check })
    }
}
