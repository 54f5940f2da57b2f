//! The catalog as one SQLite file, which needs no set-up.

use std::fs::{DirBuilder, OpenOptions};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rowsweep_core::{Error, ErrorKind, Result};
use rowsweep_db::{FileLock, JobLock};
use rusqlite::types::Value;
use rusqlite::{Connection, ErrorCode, TransactionBehavior, params_from_iter};

use super::backing::{Backing, Format, PATIENCE, Write};

/// "rswp", by which a catalog is told from any other SQLite file.
const APPLICATION_ID: i32 = 0x7273_7770;

pub(super) struct Sqlite {
    path: PathBuf,
    connection: Connection,
}

fn classify(error: rusqlite::Error) -> Error {
    let is_busy = error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy);
    Error::new(if is_busy { ErrorKind::Unavailable } else { ErrorKind::Store }, error.to_string())
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        let path = create_private(path).map_err(|error| Error::store(error.to_string()))?;
        let connection = Connection::open(&path).map_err(classify)?;
        connection.busy_timeout(PATIENCE).map_err(classify)?;
        connection.set_prepared_statement_cache_capacity(64);
        Ok(Self { path, connection })
    }
}

impl Backing for Sqlite {
    fn label(&self) -> String {
        self.path.display().to_string()
    }

    fn migrate(&mut self, migrations: &[&str]) -> Result<Format> {
        migrate(&mut self.connection, migrations).map_err(classify)
    }

    fn begin(&mut self, write: Option<Write>) -> Result<()> {
        self.connection.busy_timeout(write.map_or(PATIENCE, Write::patience)).map_err(classify)?;
        let opening = match write {
            None => "BEGIN",
            Some(Write::Light) => "PRAGMA synchronous = NORMAL; BEGIN IMMEDIATE",
            Some(_) => "PRAGMA synchronous = FULL; BEGIN IMMEDIATE",
        };
        self.connection.execute_batch(opening).map_err(classify)
    }

    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Vec<Value>>> {
        let read = || {
            let mut statement = self.connection.prepare_cached(sql)?;
            let width = statement.column_count();
            statement
                .query_map(params_from_iter(parameters), |row| (0..width).map(|at| row.get(at)).collect())?
                .collect::<Result<_, _>>()
        };
        read().map_err(classify)
    }

    fn commit(&self) -> Result<()> {
        self.connection.execute_batch("COMMIT").map_err(classify)
    }

    fn rollback(&self) {
        let _ = self.connection.execute_batch("ROLLBACK");
    }

    fn claim(&self, name: &str) -> Result<Option<JobLock>> {
        Ok(FileLock::claim(&self.path, name)?.map(|lock| Box::new(lock) as JobLock))
    }

    fn version_query(&self) -> &'static str {
        "SELECT data_version FROM pragma_data_version, config"
    }

    fn wipe(&mut self) -> Result<()> {
        self.connection
            .busy_timeout(PATIENCE)
            .and_then(|()| self.connection.execute_batch("VACUUM"))
            .map_err(classify)?;
        match self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0)).map_err(classify)? {
            true => Err(Error::store("a reader keeps its earlier pages in use")),
            false => Ok(()),
        }
    }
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
