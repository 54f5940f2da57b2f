//! The catalog as a schema in PostgreSQL, which any number of machines share.

use rowsweep_core::{Error, ErrorKind, Result};
use rowsweep_db::{JobLock, PlainPostgres};
use rusqlite::types::Value;

use super::backing::{Backing, Format, Transaction, Write};

/// Settings are local to the transaction, since a pooler shares sessions. A frozen process must not keep the audit's
/// end locked.
const SETTINGS: &str =
    "SET LOCAL search_path = rowsweep; SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL jit = off;";

pub(super) struct Postgres {
    connection: PlainPostgres,
    is_writing: bool,
}

fn classify(error: Error) -> Error {
    let may_pass = matches!(error.kind, ErrorKind::Connection | ErrorKind::RowBusy | ErrorKind::TooSlow);
    Error::new(if may_pass { ErrorKind::Unavailable } else { ErrorKind::Store }, error.message)
}

/// Migrations are written for SQLite.
fn translated(migration: &str) -> String {
    let words = [
        ("PRIMARY KEY AUTOINCREMENT", "PRIMARY KEY GENERATED ALWAYS AS IDENTITY"),
        ("INTEGER", "bigint"),
        ("BLOB", "bytea"),
        ("TEXT", "text COLLATE \"C\""),
        ("zeroblob(32)", "decode(repeat('00', 32), 'hex')"),
        (" STRICT", ""),
    ];
    words.iter().fold(migration.to_owned(), |sql, (theirs, ours)| sql.replace(theirs, ours))
}

impl Postgres {
    pub fn open(url: &str) -> Result<Self> {
        Ok(Self { connection: PlainPostgres::open(url)?, is_writing: false })
    }

    /// The names of its tables, which are none if the catalog has yet to be created.
    pub fn tables(&self) -> Result<Vec<String>> {
        let sql = "SELECT CAST(relname AS text) FROM pg_class WHERE relnamespace = to_regnamespace('rowsweep') AND relkind = 'r'";
        Transaction(self).column(sql, &[])
    }

    /// How many migrations it has been through, or `None` if the schema is not ours.
    fn format(&self) -> Result<Option<u32>> {
        match self.tables()? {
            tables if !tables.iter().any(|table| table == "catalog_format") => Ok(tables.is_empty().then_some(0)),
            _ => Transaction(self).row("SELECT format FROM rowsweep.catalog_format", &[])?.get(0),
        }
    }

    fn run(&self, statements: &str) -> Result<()> {
        self.connection.run(statements).map_err(classify)
    }

    fn create(&self) -> Result<()> {
        // IF NOT EXISTS would need the privilege to create it even so.
        if self.query("SELECT 1 FROM pg_namespace WHERE nspname = 'rowsweep'", &[])?.is_empty() {
            self.run("CREATE SCHEMA rowsweep")?;
        }
        self.run("CREATE TABLE catalog_format AS SELECT 0 AS format; CREATE SEQUENCE writes; SELECT nextval('writes')")
    }
}

impl Backing for Postgres {
    fn label(&self) -> String {
        self.connection.label()
    }

    fn migrate(&mut self, migrations: &[&str]) -> Result<Format> {
        let is_behind = |done: &u32| (*done as usize) < migrations.len();
        if self.format()?.filter(is_behind).is_some() {
            self.begin(Some(Write::Durable))?;
            self.run("SELECT pg_advisory_xact_lock(hashtext('rowsweep catalog'))")?;
            if let Some(done) = self.format()?.filter(is_behind) {
                (done == 0).then(|| self.create()).transpose()?;
                migrations[done as usize..].iter().try_for_each(|migration| self.run(&translated(migration)))?;
                self.run(&format!("UPDATE catalog_format SET format = {}", migrations.len()))?;
            }
            self.run("COMMIT")?;
        }
        Ok(self.format()?.map_or(Format::Foreign, |done| {
            if done as usize > migrations.len() { Format::Newer(done) } else { Format::Current }
        }))
    }

    fn begin(&mut self, write: Option<Write>) -> Result<()> {
        let opening = write.map_or(format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {SETTINGS}"), |write| {
            // A stricter setting of the server's stays as it is.
            let durability = if write == Write::Light {
                "'off'"
            } else {
                "replace(current_setting('synchronous_commit'), 'off', 'on')"
            };
            format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; {SETTINGS} SET LOCAL lock_timeout = {};
                 SELECT set_config('synchronous_commit', {durability}, true)",
                write.patience().as_millis()
            )
        });
        self.is_writing = write.is_some();
        // The server may have restarted since the last transaction.
        self.run(&opening).or_else(|_| self.connection.reconnect().map_err(classify).and_then(|()| self.run(&opening)))
    }

    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Vec<Value>>> {
        self.connection.query(sql, parameters).map_err(classify)
    }

    fn commit(&self) -> Result<()> {
        // A sequence is no part of a transaction, so it has to move once the write can be seen.
        self.run(if self.is_writing {
            "COMMIT; SET LOCAL synchronous_commit = off; SELECT nextval('rowsweep.writes')"
        } else {
            "COMMIT"
        })
    }

    fn rollback(&self) {
        let _ = self.run("ROLLBACK");
    }

    fn claim(&self, name: &str) -> Result<Option<JobLock>> {
        self.connection.claim(name).map_err(classify)
    }

    fn version_query(&self) -> &'static str {
        "SELECT last_value FROM writes"
    }

    fn wipe(&mut self) -> Result<()> {
        // For a role that does not own the tables, VACUUM only warns.
        let file = || {
            Transaction(self).row("SELECT CAST(pg_relation_filenode('rowsweep.audit') AS bigint)", &[])?.get::<i64>(0)
        };
        let before = file()?;
        self.run("VACUUM (FULL, ANALYZE) rowsweep.audit, rowsweep.jobs, rowsweep.notes")?;
        if file()? == before { Err(Error::store("only the owner of its tables can rewrite them")) } else { Ok(()) }
    }
}
