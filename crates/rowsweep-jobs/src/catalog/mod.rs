//! The catalog: one SQLite file that needs no set-up, and that any number of processes share.

mod figures;
mod jobs;
mod notes;
mod policies;
mod users;

use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use etcetera::BaseStrategy;
use jiff::Timestamp;
use parking_lot::Mutex;
use rowsweep_core::{Error, ErrorKind, Result};
use rowsweep_db::FileLock;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

pub use self::figures::{Day, Total};
pub use self::jobs::{JobQuery, JobRecord};
pub(crate) use self::policies::Turns;
pub use self::users::{Credential, Role, User};

/// "rswp", by which a catalog is told from any other SQLite file.
const APPLICATION_ID: i32 = 0x7273_7770;
/// The catalog's format is the number of these that it has been through.
const MIGRATIONS: &[&str] = &[include_str!("1.sql")];
const PATIENCE: Duration = Duration::from_secs(20);
/// For a write that a batch's locks wait for.
const HURRIED: Duration = Duration::from_millis(500);

pub struct Catalog {
    path: PathBuf,
    connection: Mutex<Connection>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Write {
    /// It survives the process, but perhaps not a power cut.
    Light,
    Durable,
    DurableAndHurried,
}

impl Catalog {
    /// Where the catalog is: at `location`, or else in the user's state folder.
    pub fn locate(location: Option<&str>) -> Result<PathBuf> {
        match location {
            Some(url) if url.contains("://") && !url.starts_with("sqlite://") => {
                Err(Error::usage("the catalog is a SQLite file, so --catalog takes a path"))
            }
            Some(path) => Ok(path.trim_start_matches("sqlite://").into()),
            None => {
                let state = etcetera::base_strategy::Xdg::new().ok().and_then(|folders| folders.state_dir());
                let no_home = || {
                    Error::refused("this user has no home folder to keep the catalog in").remedy("Add --catalog PATH.")
                };
                Ok(state.ok_or_else(no_home)?.join("rowsweep/catalog.db"))
            }
        }
    }

    /// Opens the catalog, creating it or bringing it up to date as needed.
    pub fn open(path: &Path) -> Result<Self> {
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::refused(format!("could not open the catalog {}: {cause}", path.display()))
                .remedy("Name another by --catalog or ROWSWEEP_CATALOG.")
        };
        let real_path = create_private(path).map_err(|error| unusable(&error))?;
        let mut connection = Connection::open(&real_path).map_err(|error| unusable(&error))?;
        connection.busy_timeout(PATIENCE).map_err(|error| unusable(&error))?;
        match migrate(&mut connection, MIGRATIONS).map_err(|error| unusable(&error))? {
            Format::Foreign => Err(unusable(&"it is some other database")),
            Format::Newer(format) => Err(Error::refused(format!(
                "the catalog {} has format {format}, and this rowsweep reads up to {}",
                path.display(),
                MIGRATIONS.len()
            ))
            .remedy("Upgrade rowsweep.")),
            Format::Current => Ok(Self { path: real_path, connection: Mutex::new(connection) }),
        }
    }

    /// Another connection, which does not wait for this one.
    pub fn reopen(&self) -> Result<Self> {
        Self::open(&self.path)
    }

    /// Shows that this process is at work on something, unless a living one already is.
    pub(crate) fn claim(&self, name: &str) -> Result<Option<FileLock>> {
        FileLock::claim(&self.path, name)
    }

    fn failed(&self, cause: &dyn std::fmt::Display) -> Error {
        Error::store(format!("could not use the catalog {}: {cause}", self.path.display()))
    }

    fn classify(&self, error: rusqlite::Error) -> Error {
        let is_busy = error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
        Error { kind: if is_busy { ErrorKind::Unavailable } else { ErrorKind::Store }, ..self.failed(&error) }
    }

    /// Rewrites the file and empties its journal, so that neither has what was deleted.
    pub(crate) fn wipe(&self) -> Result<()> {
        let connection = self.connection.lock();
        let rewrite = || {
            connection.busy_timeout(PATIENCE)?;
            connection.execute_batch("VACUUM")?;
            connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0))
        };
        if rewrite().map_err(|error| self.classify(error))? {
            Err(self.failed(&"a reader keeps its earlier pages in use"))
        } else {
            Ok(())
        }
    }

    /// Everything that `work` reads is of one moment.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        self.connection
            .lock()
            .transaction()
            .and_then(|transaction| work(&transaction))
            .map_err(|error| self.classify(error))
    }

    pub(crate) fn write<T>(&self, manner: Write, work: impl FnOnce(&Transaction) -> rusqlite::Result<T>) -> Result<T> {
        let patience = if manner == Write::DurableAndHurried { HURRIED } else { PATIENCE };
        let busy = || Error { kind: ErrorKind::Unavailable, ..self.failed(&"it is busy") };
        let mut connection = self.connection.try_lock_for(patience).ok_or_else(busy)?;
        let attempt = || {
            connection.busy_timeout(patience)?;
            connection.pragma_update(None, "synchronous", if manner == Write::Light { "NORMAL" } else { "FULL" })?;
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let result = work(&transaction)?;
            transaction.commit().map(|()| result)
        };
        attempt().map_err(|error| self.classify(error))
    }
}

pub(crate) fn time(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or_default()
}

/// The audit holds rows' keys, so a new catalog is for its owner alone. Returns its real path.
fn create_private(path: &Path) -> std::io::Result<PathBuf> {
    // Opening and closing a file that this process has open would drop SQLite's locks on it.
    if !path.exists() {
        path.parent().iter().try_for_each(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder))?;
        OpenOptions::new().append(true).create(true).mode(0o600).open(path)?;
    }
    path.canonicalize()
}

#[derive(Debug, PartialEq)]
enum Format {
    Current,
    Newer(u32),
    Foreign,
}

fn migrate(connection: &mut Connection, migrations: &[&str]) -> rusqlite::Result<Format> {
    let inspect = |connection: &Connection| -> rusqlite::Result<Result<usize, Format>> {
        let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
        let (id, format, objects): (i32, u32, u32) = connection.query_row(sql, [], |row| row.try_into())?;
        Ok(match format as usize {
            _ if id != APPLICATION_ID && (id, format, objects) != (0, 0, 0) => Err(Format::Foreign),
            done if done < migrations.len() => Ok(done),
            done => Err(if done == migrations.len() { Format::Current } else { Format::Newer(format) }),
        })
    };
    if let Err(format) = inspect(connection)? {
        return Ok(format);
    }
    // Changing the journal does not wait for another process that is doing the same.
    let started = Instant::now();
    while let Err(error) = connection.pragma_update(None, "journal_mode", "WAL") {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || started.elapsed() > PATIENCE {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let done = match inspect(&transaction)? {
        Ok(done) => done,
        Err(format) => return Ok(format),
    };
    migrations[done..].iter().try_for_each(|migration| transaction.execute_batch(migration))?;
    transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
    transaction.pragma_update(None, "user_version", migrations.len() as u32)?;
    transaction.commit().map(|()| Format::Current)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrations_run_once_each_and_all_or_nothing() {
        let mut connection = Connection::open_in_memory().unwrap();
        let steps = ["CREATE TABLE t (n); INSERT INTO t VALUES (1)", "UPDATE t SET n = n + 10", "nonsense"];
        let n =
            |connection: &Connection| connection.query_row("SELECT n FROM t", [], |row| row.get::<_, i64>(0)).unwrap();
        assert_eq!(migrate(&mut connection, &steps[..1]).unwrap(), Format::Current);
        assert!(migrate(&mut connection, &steps).is_err());
        assert_eq!(n(&connection), 1);
        for _ in 0..2 {
            assert_eq!((migrate(&mut connection, &steps[..2]).unwrap(), n(&connection)), (Format::Current, 11));
        }
        assert_eq!(migrate(&mut connection, &steps[..1]).unwrap(), Format::Newer(2));
    }
}
