//! Databases, behind two primitive traits. Traversal and both locking protocols are written once, above them.
//!
//! A new engine is a folder that implements [`Database`], [`Session`] and `sql::Dialect`, and a line in [`open`].

mod aging;
mod console;
mod file_lock;
mod heartbeat;
mod location;
mod mysql;
mod postgres;
mod query;
mod register;
mod sample;
mod script;
mod sql;
mod sqlite;
mod user_sql;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use rowsweep_core::{
    Column, Error, Identity, Kind, Note, Protocol, Relation, Result, Rows, Schema, Selection, Stamp, Table, TableName,
    Triggers, Value,
};

pub use aging::{Mark, Need, Readiness, Side, Step, Twin, Veil};
pub use console::{Answer, Console, Writes};
pub use file_lock::FileLock;
pub use location::parse_url;
pub use postgres::plain::PlainPostgres;
pub use query::{Lock, Query};
pub use register::{Found, Register, Slot};
pub use sample::SampleSize;
pub use script::{Deletion, Lexer, UserStatement};
pub use user_sql::{UserSql, has_subquery, texts_in};

/// Opens the database at a URL, or the SQLite file at a path. It never creates one.
pub fn open(location: &str) -> Result<Box<dyn Database>> {
    match location.split_once("://") {
        Some(("postgresql" | "postgres", _)) => Ok(Box::new(postgres::Postgres::open(location)?)),
        Some(("mysql" | "mariadb", _)) => Ok(Box::new(mysql::MySql::open(location)?)),
        Some(("sqlite", path)) => Ok(Box::new(sqlite::Sqlite::open(path)?)),
        Some((scheme, _)) => Err(Error::usage(format!("{scheme}:// is not a kind of database that rowsweep knows"))
            .remedy("Give a postgresql://, mysql:// or mariadb:// URL, or the path of a SQLite file.")),
        // It would be quoted as a missing file, with any password in it.
        None if location.contains(['=', '@']) && !std::path::Path::new(location).exists() => {
            Err(Error::usage("the database is neither a URL nor a file that exists")
                .remedy("Write it as a postgresql:// URL or a mysql:// URL."))
        }
        None => Ok(Box::new(sqlite::Sqlite::open(location)?)),
    }
}

/// Whether a location that could also be a folder or a bucket is a database. A SQLite file that is not there yet is
/// known by its ending, and with `create` is made, empty.
pub fn is_database(location: &str, create: bool) -> bool {
    let file = match location.split_once("://") {
        Some(("sqlite", path)) => std::path::Path::new(path),
        Some((scheme, _)) => return ["postgresql", "postgres", "mysql", "mariadb"].contains(&scheme),
        None => std::path::Path::new(location),
    };
    let is_named_so = location.contains("://")
        || file.extension().is_some_and(|ending| ["db", "sqlite", "sqlite3"].iter().any(|known| ending == *known));
    if create && is_named_so {
        // If this fails, opening it will say why.
        let _ = std::fs::File::create_new(file);
    }
    file.is_file() || is_named_so && !file.exists()
}

#[expect(deprecated, reason = "the alternative adds minutes to the build, for post-quantum key exchange")]
pub fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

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
    fn protocol(self) -> Option<Protocol> {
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

    fn all_tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.tables.iter().chain(&self.watched)
    }

    fn versioned_tables(&self) -> impl Iterator<Item = &Arc<Table>> {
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
