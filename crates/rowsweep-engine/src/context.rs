//! What a running job reports to, and what it owes an account.

use rowsweep_core::{Hold, Result, Rows, TableName};

use crate::{Control, Tally, Traces};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub control: &'a Control,
    pub tally: &'a Tally,
    pub auditor: &'a dyn Auditor,
    pub notebook: &'a dyn Notebook,
}

/// What a job leaves for the next on its table: files that have yet to be removed, and where it stopped.
pub trait Notebook: Sync {
    /// Adds a note durably, and quickly or not at all: locks may be waiting. Returns its number.
    fn add(&self, topic: &str, note: &[u8]) -> Result<u64>;

    /// The numbers of a topic's notes, oldest first.
    fn list(&self, topic: &str) -> Result<Vec<u64>>;

    fn get(&self, number: u64) -> Result<Vec<u8>>;

    fn remove(&self, number: u64) -> Result<()>;

    /// Whether a job is known to have ended, whatever a store says.
    fn has_ended(&self, job: &str) -> bool;
}

/// Rows that are about to be deleted together.
pub struct Deleting<'a> {
    /// The label of the database or the store.
    pub from: &'a str,
    pub table: &'a TableName,
    pub rule: &'a str,
    /// The roots' key columns. None, if the table has no key.
    pub keys: Vec<Rows>,
    pub roots: u64,
    /// Over all tables.
    pub rows: u64,
}

pub trait Auditor: Sync {
    /// Records a deletion durably, before it takes effect. Returns the number of its entry.
    fn intend(&self, deleting: Deleting) -> Result<u64>;

    /// Records whether it took effect. It is not called if nobody knows.
    fn conclude(&self, entry: u64, committed: bool) -> Result<()>;

    /// Records, as `intend` does, that a hold in a database or a store is about to be placed, or released.
    fn intend_hold(&self, from: &str, hold: &Hold, is_placed: bool) -> Result<u64>;

    /// Takes what is about to be erased out of every earlier record.
    fn forget(&self, traces: &Traces) -> Result<()>;
}
