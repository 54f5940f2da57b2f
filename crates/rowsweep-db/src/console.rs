//! A connection that runs a user's own statements.

use rowsweep_core::{Result, Schema};
use serde::Serialize;

use crate::{Session, Veil};

/// What a statement returned, as the database spells it.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Answer {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Option<String>>>,
    /// Of a statement that changes rows.
    pub affected: u64,
}

/// Counters that only grow within a transaction. They count what triggers and procedures do too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Writes {
    /// At least the rows that were deleted through the [`Session`].
    pub deleted: u64,
    pub others: u64,
}

/// It has the settings that the user gave it. As a [`Session`] it may be used only while it is pinned.
pub trait Console: Session {
    fn execute(&mut self, statement: &str) -> Result<Answer>;

    /// Only the server knows, as some statements begin or end one unasked.
    fn is_in_transaction(&mut self) -> Result<bool>;

    /// Begins a transaction that no statement can commit. [`Session::commit`] or [`Session::rollback`] ends it.
    fn begin_hidden(&mut self, veil: Option<Veil>) -> Result<()>;

    /// Puts our settings in place of the user's, and fails unless the transaction is still hidden.
    fn pin(&mut self) -> Result<()>;

    fn unpin(&mut self) -> Result<()>;

    /// With `is_last`, deferred triggers run first.
    fn writes(&mut self, is_last: bool) -> Result<Writes>;

    /// Makes a schema look names up as this connection does.
    fn adopt(&mut self, schema: &mut Schema) -> Result<()>;
}
