//! What a running job reports to, and what it owes an account.

use rowsweep_core::{Result, Rows, TableName};

use crate::{Control, Tally};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub control: &'a Control,
    pub tally: &'a Tally,
    pub auditor: &'a dyn Auditor,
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
}
