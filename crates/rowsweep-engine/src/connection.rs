//! Transactions that always end, and small reads.

use std::time::{Duration, Instant};

use rowsweep_core::{Error, ErrorKind, Key, Result, Rows, Slice, TableName, Value};
use rowsweep_db::{Database, JobLock, Query, Session, Transaction};

use crate::Control;

/// How long we keep coming back to a table that somebody has locked whole.
const TABLE_PATIENCE: Duration = Duration::from_secs(30);
/// A job that was just killed may take a moment to lose its lock.
const JOB_PATIENCE: Duration = Duration::from_secs(2);
const SETTLING_PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Connection<'a> {
    pub session: Box<dyn Session>,
    control: &'a Control,
    /// One transaction serves every call.
    pinned: bool,
}

impl<'a> Connection<'a> {
    pub fn new(database: &dyn Database, control: &'a Control) -> Result<Self> {
        Ok(Self::over(database.connect()?, control))
    }

    pub fn over(session: Box<dyn Session>, control: &'a Control) -> Self {
        Self { session, control, pinned: false }
    }

    /// Runs `work` in a transaction, and rolls back whatever it leaves uncommitted.
    pub fn transact<T>(
        &mut self,
        transaction: &Transaction,
        work: impl FnOnce(&mut dyn Session) -> Result<T>,
    ) -> Result<T> {
        if self.pinned {
            return work(&mut *self.session);
        }
        self.begin(transaction)?;
        let outcome = work(&mut *self.session);
        self.session.rollback();
        outcome
    }

    /// Keeps one read transaction open for as long as the connection lives.
    pub fn pin(&mut self, transaction: &Transaction) -> Result<()> {
        self.begin(transaction)?;
        self.pinned = true;
        Ok(())
    }

    fn begin(&mut self, transaction: &Transaction) -> Result<()> {
        let start = Instant::now();
        loop {
            let Err(error) = self.session.begin(transaction) else { return Ok(()) };
            self.session.rollback();
            if error.kind != ErrorKind::TableBusy {
                return Err(error);
            }
            if start.elapsed() > TABLE_PATIENCE {
                return Err(error
                    .context(format!("gave up after {TABLE_PATIENCE:?}"))
                    .remedy("Run the command again once that lock is gone."));
            }
            self.control.sleep((start.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(500)))?;
        }
    }
}

pub(crate) fn lock_job(database: &dyn Database, table: &TableName, control: &Control) -> Result<JobLock> {
    lock_slice(database, table, None, control)
}

/// The slices of a table take turns to settle, by the lock of this one. So whoever has the turn knows that every other
/// slice at work has settled what it found.
pub(crate) const SETTLING: u16 = Slice::MOST;

pub(crate) fn lock_slice(
    database: &dyn Database,
    table: &TableName,
    slice: Option<u16>,
    control: &Control,
) -> Result<JobLock> {
    let (start, patience) = (Instant::now(), if slice == Some(SETTLING) { SETTLING_PATIENCE } else { JOB_PATIENCE });
    while start.elapsed() < patience {
        if let Some(lock) = database.lock_job(table, slice)? {
            return Ok(lock);
        }
        control.sleep(Duration::from_millis(100))?;
    }
    Err(is_taken(table))
}

pub(crate) fn is_taken(table: &TableName) -> Error {
    Error::refused(format!("another rowsweep job is already running on {table}"))
        .remedy("Wait for it to end, or stop it.")
}

/// Every row of a query, as keys.
pub(crate) fn read_keys(session: &mut dyn Session, query: &Query) -> Result<Vec<Key>> {
    let mut keys = Vec::new();
    session.read(query, &mut |rows| {
        keys.extend(keys_of(&rows, rows.width()));
        Ok(())
    })?;
    Ok(keys)
}

/// The first `width` columns of each row.
pub(crate) fn keys_of(rows: &Rows, width: usize) -> impl Iterator<Item = Key> {
    let columns: Vec<usize> = (0..width).collect();
    (0..rows.len()).map(move |row| rows.key(row, &columns))
}

/// Visits the place of the key that each row matched. The query is `with_key_place`.
pub(crate) fn each_match(session: &mut dyn Session, query: &Query, mut visit: impl FnMut(usize)) -> Result<()> {
    session.read(query, &mut |rows| (0..rows.len()).try_for_each(|row| key_place(&rows, row).map(&mut visit)))
}

/// The place of the key that a row matched, in the result of a query `with_key_place`.
pub(crate) fn key_place(rows: &Rows, row: usize) -> Result<usize> {
    match rows.value(row, rows.width() - 1) {
        Value::Int(place) => Ok(place as usize),
        _ => Err(Error::database("the database did not say which key a row matched")),
    }
}
