//! One connection, and the primitives that its transactions are made of.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rowsweep_core::{
    Column, Error, Note, Protocol, Relation, Result, Rows, Schema, Selection, Stamp, Table, TableName, Triggers, Value,
};

use crate::{Found, Query, Register, SampleSize, Slot, Veil};

/// A table to create, or a column to add to one.
pub struct Definition<'a> {
    pub table: &'a TableName,
    pub is_new: bool,
    /// Each name, with a type from [`Database::storage`] or [`Session::declaration`].
    pub columns: &'a [(String, String)],
    pub key: &'a [&'a str],
    /// A foreign key of a new table, which gets an index too unless the key serves.
    pub parent: Option<&'a Relation>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Each statement sees what is committed.
    Read,
    /// Every statement sees the same moment.
    Snapshot,
    Delete(Protocol),
    Load(Protocol),
}

impl Access {
    pub(crate) fn protocol(self) -> Option<Protocol> {
        match self {
            Self::Delete(protocol) | Self::Load(protocol) => Some(protocol),
            Self::Read | Self::Snapshot => None,
        }
    }
}

/// A transaction to begin. It fails unless each table named is as it was described, and keeps them so.
#[derive(Debug, Clone)]
pub struct Transaction {
    pub access: Access,
    /// `None` if there are none to fire or skip.
    pub triggers: Option<Triggers>,
    /// The tables that it is about. The first is the root.
    pub tables: Vec<Arc<Table>>,
    /// Tables that it only looks into.
    pub watched: Vec<Arc<Table>>,
    /// Keeps its changes from the backend.
    pub veil: Option<Veil>,
}

impl Transaction {
    pub fn reading(tables: &[Arc<Table>]) -> Self {
        Self { access: Access::Read, triggers: None, tables: tables.to_vec(), watched: Vec::new(), veil: None }
    }

    pub(crate) fn all_tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.iter().chain(&self.watched)
    }

    pub(crate) fn versioned_tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.all_tables().filter(|table| !table.version.is_empty())
    }
}

/// Receives rows in chunks of bounded size.
pub type Sink<'a> = &'a mut dyn FnMut(Rows) -> Result<()>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Loading {
    Insert,
    /// Each row's key is in the table, and that row gets the other values.
    Overwrite,
    /// The rows only go into a temporary table with the same columns, to see what would become of them.
    Rehearse,
}

/// Rows to put into one table.
pub struct Load<'a> {
    pub manner: Loading,
    pub table: &'a Arc<Table>,
    pub columns: &'a [Column],
    /// Which of `columns` an index finds the rows by again. Empty if none does.
    pub finder: &'a [usize],
    pub chunks: Box<dyn Iterator<Item = Result<Rows>> + 'a>,
}

#[derive(Debug, Clone, Copy)]
pub struct Estimate {
    pub rows: u64,
    /// Whether the rows can be found without reading the whole table.
    pub indexed: bool,
}

/// What the current transaction did to one table.
#[derive(Debug, Clone)]
pub struct Change {
    pub table: TableName,
    pub inserted: u64,
    pub updated: u64,
    pub deleted: u64,
}

/// What the database says of an earlier transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Committed,
    Undone,
    Unknown,
}

/// One connection. Everything after `begin` needs a transaction.
pub trait Session: Send {
    fn describe(&mut self) -> Result<Schema>;

    fn define(&mut self, definition: &Definition) -> Result<()>;

    /// Drops a table that we have just created.
    fn discard(&mut self, table: &TableName) -> Result<()>;

    /// The type that comes closest, in this database, to that of a column of another of the same engine.
    fn declaration(&mut self, column: &Column) -> Result<String>;

    /// Returns once no batch that has begun on this root table is still open.
    fn wait_for_batches(&mut self, root: &TableName) -> Result<()>;

    /// Fails with `TableBusy` rather than wait long.
    fn begin(&mut self, transaction: &Transaction) -> Result<()>;

    /// A failure of kind `Connection` leaves the outcome in doubt. Any other means that nothing was committed.
    fn commit(&mut self) -> Result<()>;

    fn rollback(&mut self);

    /// A number that two transactions share only if no other program committed between their starts.
    fn quiet_mark(&self) -> Option<u64>;

    fn read(&mut self, query: &Query, sink: Sink) -> Result<()>;

    fn count(&mut self, selection: &Selection) -> Result<u64>;

    fn estimate(&mut self, selection: &Selection) -> Result<Estimate>;

    /// Who else will see deletes from these tables.
    fn observers(&mut self, tables: &[Arc<Table>]) -> Result<Vec<Note>>;

    /// Deletes the rows, and hands over these columns of exactly those rows.
    fn delete(&mut self, selection: &Selection, columns: &[Column], sink: Sink) -> Result<()>;

    /// Deletes the selections as if at once, so that they may refer to each other. Returns how many rows each had.
    fn delete_unseen(&mut self, selections: &[Selection]) -> Result<Vec<u64>>;

    /// Gives columns of the rows values. Returns how many rows it found.
    fn update(&mut self, selection: &Selection, values: &[(&Column, Value)]) -> Result<u64>;

    /// Puts the loads in as if at once, then hands over the rows as they were stored, each with its load's place.
    fn load(&mut self, loads: &mut [Load], stored: &mut dyn FnMut(usize, Rows) -> Result<()>) -> Result<()>;

    /// As `load`, for all the rows of a table that is new, where the engine has a quicker way for that. If it has
    /// none, it takes no chunk, and returns false.
    fn fill(&mut self, _load: &mut Load, _stored: Sink) -> Result<bool> {
        Ok(false)
    }

    /// Those of this database, and of any other that `tables` are in.
    fn records(&mut self, register: Register, tables: &[Arc<Table>]) -> Result<Vec<Found>>;

    /// Fails with `RowBusy` if another transaction is doing the same.
    fn add_record(&mut self, slot: &Slot, json: &str) -> Result<()>;

    fn remove_record(&mut self, slot: &Slot) -> Result<()>;

    /// The partitions of a table that could be truncated in place of deleting their rows.
    fn truncatable(&mut self, _root: &Table) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }

    /// Stops the writes to one of those, and has the commit truncate it. Should a writer queue before that, the
    /// connection is closed, and the returned flag set. Fails with `RowBusy` if it is in use, or no longer one of those.
    fn claim_partition(&mut self, _root: &Table, _partition: &Table) -> Result<Arc<AtomicBool>> {
        Err(Error::refused("this engine truncates no partition"))
    }

    /// These columns of some rows from all over a table, at a cost that does not grow with it.
    fn sample(&mut self, table: &Arc<Table>, columns: &[Column], size: SampleSize, sink: Sink) -> Result<()>;

    /// Moves the table's sequences past the values that were loaded.
    fn advance_sequences(&mut self, table: &Table) -> Result<()>;

    /// Everything that the transaction has changed so far, deferred effects included. It is for where keys are on,
    /// or triggers can hide.
    fn changes(&mut self) -> Result<Vec<Change>>;

    fn stamp(&mut self, root: &Table) -> Result<Stamp>;

    /// Only meaningful for a stamp of the current epoch, except that `Undone` always is.
    fn fate(&mut self, stamp: &Stamp) -> Result<Fate>;
}
