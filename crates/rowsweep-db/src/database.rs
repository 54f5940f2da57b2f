//! A database as a whole: what it allows, and what needs no transaction.

use std::sync::Arc;
use std::time::Duration;

use rowsweep_core::{Column, Error, Identity, Kind, Relation, Result, Selection, Table, TableName, Value};

use crate::{Console, Lexer, Need, Readiness, Session, Twin, UserSql, Veil};

/// What a database, and our role in it, allow.
#[derive(Debug, Clone)]
pub struct Abilities {
    /// Why keys can't be switched off, as the statement that would allow it.
    pub keys_off_needs: Option<String>,
    /// Whether triggers can fire while keys are off.
    pub triggers_fire_with_keys_off: bool,
    /// Whether a table may have triggers that `describe` can't see.
    pub triggers_can_hide: bool,
    /// Why side effects can't be seen, which the keys-on protocol relies on.
    pub blind_to_side_effects: Option<String>,
    /// Why nothing can be written, if so.
    pub read_only: Option<String>,
    /// Whether a write transaction stops every other writer.
    pub one_writer: bool,
    pub reads_block_writers: bool,
    /// How many workers are of use.
    pub most_workers: usize,
}

/// Holds a table for one job until it is dropped, or until the process dies.
pub type JobLock = Box<dyn Send + Sync>;

pub trait Database: Send + Sync {
    fn identity(&self) -> &Identity;

    /// The device and number of its file, if it is one. They are the same under every name.
    fn inode(&self) -> Option<(u64, u64)> {
        None
    }

    fn abilities(&self) -> &Abilities;

    fn connect(&self) -> Result<Box<dyn Session>>;

    /// Claims a table, or one of its slices up to `Slice::MOST`. Returns `None` if another job has that, or any of it.
    fn lock_job(&self, table: &TableName, slice: Option<u16>) -> Result<Option<JobLock>>;

    /// `replicas` are URLs, for an engine whose server does not know how far its replicas are.
    fn lag_meter(&self, replicas: &[String]) -> Result<Box<dyn LagMeter>>;

    /// How long a batch should hold its locks, as things stand.
    fn hold_target(&self) -> Duration;

    /// Accepts one condition and nothing more: no second statement, and no way out of the parentheses around it.
    fn check_condition(&self, sql: &str) -> Result<UserSql>;

    /// What follows WHERE for these rows.
    fn spell(&self, selection: &Selection) -> String;

    /// Rewrites tables, so that their deleted rows are no longer in their files. Returns where else those may be.
    fn wipe(&self, tables: &[TableName]) -> Result<Option<&'static str>>;

    fn index_statement(&self, table: &Table, columns: &[String]) -> String;

    fn grant_statement(&self, privilege: &str, table: &Table) -> String;

    /// What becomes of the space that deleted rows took.
    fn space_advice(&self, tables: &[Arc<Table>]) -> String;

    /// The type of a column that is to hold this kind, and the kind that such a column has.
    fn storage(&self, kind: Kind) -> (String, Kind);

    /// Whether such a column would give this value back.
    fn can_hold(&self, value: &Value) -> bool;

    /// The type for a column of any engine's. `key_width` is how many columns the key has, if it is one of them.
    fn portable_type(&self, column: &Column, _key_width: Option<usize>) -> String {
        self.storage(column.kind).0
    }

    fn console(&self) -> Result<Box<dyn Console>>;

    fn lexer(&self) -> Lexer;

    /// Runs statements that this crate wrote for this engine, outside any transaction. Returns each row as text.
    fn administer(&self, statements: &str) -> Result<Vec<Vec<String>>>;

    /// What each table takes on disk, with its indexes, as far as that is quick to find out.
    fn sizes(&self) -> Result<Vec<(TableName, u64)>>;

    /// What a foreign key is called, if it has a name.
    fn key_name(&self, _key: &Relation) -> Option<String> {
        None
    }

    /// Whether deletes from these tables can be kept from the backend, and what that still takes.
    fn readiness(&self, _backend: &dyn Database, _tables: &[Twin]) -> Result<Readiness> {
        Ok(Readiness::default())
    }

    /// What would hide a transaction from the backend. Only `readiness` says whether it would for some tables.
    fn veil(&self, backend: &dyn Database) -> Result<Option<Veil>> {
        let readiness = self.readiness(backend, &[])?;
        match readiness.steps.iter().any(|step| step.need == Need::Hiding) {
            true => Err(Error::refused(format!(
                "the backend {} would apply these deletes: it is not set up",
                backend.identity().label
            ))
            .remedy("`rowsweep age` with --setup shows what that takes, and does it.")),
            false => Ok(readiness.veil),
        }
    }

    /// Makes the backend's position move past our hidden transactions, so that it never asks for them again.
    fn seal(&self) {}

    /// Whether the backend has applied everything up to this call, after waiting for that so long.
    fn wait_for(&self, _backend: &dyn Database, _patience: Duration) -> Result<bool> {
        Ok(true)
    }
}

pub trait LagMeter: Send {
    /// How far the furthest replica is behind. It is an error not to know.
    fn lag(&mut self) -> Result<Duration>;
}
