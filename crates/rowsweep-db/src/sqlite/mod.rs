//! SQLite files, through the bundled library.

mod catalog;
mod console;
mod dialect;
mod load;
mod reader;
mod session;
mod time;
mod triggers;
mod writer;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rowsweep_core::{Column, Error, ErrorKind, Identity, Kind, Result, Selection, Table, TableName, Value};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags, ffi};
use sqlparser::dialect::SQLiteDialect;

use self::writer::Writer;
use crate::sql::{Statement, double_quoted, list};
use crate::{Abilities, Console, Database, FileLock, JobLock, LagMeter, Lexer, Session, UserSql, user_sql};

pub(crate) struct Sqlite {
    path: PathBuf,
    identity: Identity,
    abilities: Abilities,
    writer: Arc<Writer>,
}

impl Sqlite {
    pub fn open(location: &str) -> Result<Self> {
        let path = std::fs::canonicalize(location).map_err(|error| {
            Error::refused(format!("could not open the SQLite file {location}: {error}"))
                .remedy("Check the path. For a server, give a URL such as postgresql://user@host/database.")
        })?;
        let label = path.display().to_string();
        let inspect = || -> rusqlite::Result<(Connection, String, bool)> {
            let connection = connect(&path)?;
            connection.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
            let journal_mode = connection.query_row("PRAGMA journal_mode", [], |row| row.get(0))?;
            let read_only = connection.is_readonly(MAIN_DB)?;
            Ok((connection, journal_mode, read_only))
        };
        let (connection, journal_mode, read_only) =
            inspect().map_err(|error| classify(error).context(format!("could not open {label}")))?;
        let wal = journal_mode == "wal";
        let abilities = Abilities {
            keys_off_needs: None,
            triggers_fire_with_keys_off: true,
            triggers_can_hide: false,
            blind_to_side_effects: None,
            read_only: read_only.then(|| "this user may not write to the file".to_owned()),
            one_writer: true,
            reads_block_writers: !wal,
            // One reads and archives while the other deletes, which only WAL mode allows.
            most_workers: if wal { 2 } else { 1 },
        };
        let identity = Identity { engine: "sqlite".to_owned(), id: label.clone(), label, types_bind: false };
        Ok(Self { path, identity, abilities, writer: Arc::new(Writer::new(connection, wal).map_err(classify)?) })
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(Duration::from_secs(10))?;
    connection.execute_batch("PRAGMA foreign_keys = OFF")?;
    // Otherwise a misspelt "column" in a rule is a string, and the rule may match every row.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    time::register(&connection)?;
    Ok(connection)
}

/// Maps every error of the library to its kind.
fn classify(error: rusqlite::Error) -> Error {
    let kind = match error.sqlite_error().map(|failure| (failure.code, failure.extended_code.get())) {
        Some((ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked, _)) => ErrorKind::TableBusy,
        Some((_, ffi::SQLITE_CONSTRAINT_PRIMARYKEY | ffi::SQLITE_CONSTRAINT_UNIQUE | ffi::SQLITE_CONSTRAINT_ROWID)) => {
            ErrorKind::Duplicate
        }
        Some((ErrorCode::ConstraintViolation, _)) => ErrorKind::BadRow,
        _ => ErrorKind::Database,
    };
    let codes = error.sqlite_extended_error_code().into_iter().flat_map(|extended| [extended, extended & 0xff]);
    let native_codes = codes.map(|code| code.to_string()).collect();
    let message = match error {
        // Its own wording quotes the whole statement, with every key in it.
        rusqlite::Error::SqlInputError { msg, .. } => msg,
        other => other.to_string(),
    };
    Error { native_codes, ..Error::new(kind, message) }
}

impl Database for Sqlite {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn inode(&self) -> Option<(u64, u64)> {
        self.path.metadata().ok().map(|file| (file.dev(), file.ino()))
    }

    fn abilities(&self) -> &Abilities {
        &self.abilities
    }

    fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(session::SqliteSession::new(connect(&self.path).map_err(classify)?, self.writer.clone())))
    }

    fn console(&self) -> Result<Box<dyn Console>> {
        let connection = connect(&self.path).map_err(classify)?;
        connection.execute_batch("PRAGMA foreign_keys = ON").map_err(classify)?;
        Ok(Box::new(session::SqliteSession::new(connection, self.writer.clone())))
    }

    fn lexer(&self) -> Lexer {
        Lexer(&SQLiteDialect {})
    }

    /// It takes reading every page, so a large file has none.
    fn sizes(&self) -> Result<Vec<(TableName, u64)>> {
        let sql = "SELECT tbl_name, sum(pgsize) FROM dbstat('main', 1) JOIN sqlite_schema USING (name) GROUP BY 1";
        let size = |row: &rusqlite::Row| {
            Ok((TableName { schema: None, name: row.get(0)? }, row.get::<_, i64>(1)?.unsigned_abs()))
        };
        let read = || connect(&self.path)?.prepare(sql)?.query_map([], size)?.collect::<rusqlite::Result<_>>();
        if self.path.metadata().is_ok_and(|file| file.len() < 1 << 30) {
            read().map_err(classify)
        } else {
            Ok(Vec::new())
        }
    }

    fn administer(&self, _statements: &str) -> Result<Vec<Vec<String>>> {
        Err(Error::refused("SQLite has no replication to set up"))
    }

    /// These names tell what a column's text means.
    fn portable_type(&self, column: &Column, _key_width: Option<usize>) -> String {
        match column.kind {
            Kind::Bool => "BOOLEAN".to_owned(),
            Kind::Date => "DATE".to_owned(),
            Kind::Timestamp | Kind::TimestampTz => "DATETIME".to_owned(),
            // A float has 15 digits.
            Kind::Decimal(precision @ ..=15, scale) => format!("DECIMAL({precision},{scale})"),
            kind => self.storage(kind).0,
        }
    }

    /// With one writer, its tables are never sliced.
    fn lock_job(&self, table: &TableName, _slice: Option<u16>) -> Result<Option<JobLock>> {
        match self.abilities.read_only {
            Some(_) => Ok(Some(Box::new(()))),
            None => Ok(FileLock::claim(&self.path, &table.name)?.map(|lock| Box::new(lock) as JobLock)),
        }
    }

    fn lag_meter(&self, _replicas: &[String]) -> Result<Box<dyn LagMeter>> {
        Err(Error::refused("SQLite has no replicas whose lag could be read").remedy("Leave out --max-lag."))
    }

    fn storage(&self, kind: Kind) -> (String, Kind) {
        let (sql_type, stored) = match kind {
            Kind::Bool | Kind::Int => ("INTEGER", Kind::Int),
            Kind::Float | Kind::Double => ("REAL", Kind::Double),
            Kind::Binary => ("BLOB", kind),
            _ => ("TEXT", Kind::Text),
        };
        (sql_type.to_owned(), stored)
    }

    fn can_hold(&self, value: &Value) -> bool {
        !matches!(value, Value::Real(real) if real.get().is_nan() || real.is_negative_zero())
    }

    fn hold_target(&self) -> Duration {
        self.writer.hold_target()
    }

    fn check_condition(&self, sql: &str) -> Result<UserSql> {
        user_sql::check(sql, &SQLiteDialect {})
    }

    fn spell(&self, selection: &Selection) -> String {
        Statement::new(&dialect::SqliteDialect, selection).test()
    }

    /// Only rewriting the whole file clears its free pages, and the gaps in the others.
    fn wipe(&self, _tables: &[TableName]) -> Result<Option<&'static str>> {
        let rewrite = |connection: Connection| {
            connection.execute_batch("VACUUM")?;
            connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0))
        };
        match connect(&self.path).and_then(rewrite).map_err(classify)? {
            true => Err(Error::new(ErrorKind::TableBusy, "a reader keeps the file's earlier pages in use")),
            false => Ok(None),
        }
    }

    fn index_statement(&self, table: &Table, columns: &[String]) -> String {
        let name = double_quoted(&format!("{}_{}", table.name, columns.join("_")));
        format!(
            "CREATE INDEX {name} ON {} ({})",
            double_quoted(&table.name.name),
            list(columns, |name| double_quoted(name))
        )
    }

    fn grant_statement(&self, _privilege: &str, _table: &Table) -> String {
        format!("chmod u+rw {}", self.path.display())
    }

    fn space_advice(&self, _tables: &[Arc<Table>]) -> String {
        "SQLite reuses the freed pages. VACUUM would shrink the file, and blocks writers while it runs.".to_owned()
    }
}
