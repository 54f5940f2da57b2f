//! A user's own statements. The connection that would only read does the writing too.

use rowsweep_core::{Result, Schema, Value};
use rusqlite::types::ValueRef;

use super::classify;
use super::session::SqliteSession;
use crate::{Answer, Console, Veil, Writes};

impl Console for SqliteSession {
    fn execute(&mut self, statement: &str) -> Result<Answer> {
        let connection = self.connection();
        let run = || {
            let (mut statement, before) = (connection.prepare(statement)?, connection.total_changes());
            let columns: Vec<String> = statement.column_names().map(str::to_owned).collect();
            let text = |value: ValueRef| match value {
                ValueRef::Null => None,
                ValueRef::Integer(number) => Some(number.to_string()),
                ValueRef::Real(real) => Some(format!("{real:?}")),
                ValueRef::Text(text) => Some(String::from_utf8_lossy(text).into_owned()),
                ValueRef::Blob(bytes) => Some(Value::Blob(bytes.into()).to_string()),
            };
            let rows = statement
                .query_map([], |row| (0..columns.len()).map(|at| row.get_ref(at).map(text)).collect())?
                .collect::<rusqlite::Result<_>>()?;
            Ok(Answer {
                columns,
                rows,
                affected: if connection.total_changes() > before { connection.changes() } else { 0 },
            })
        };
        run().map_err(classify)
    }

    fn is_in_transaction(&mut self) -> Result<bool> {
        Ok(!self.connection().is_autocommit())
    }

    /// Keys can't be switched inside a transaction, and we follow them ourselves.
    fn begin_hidden(&mut self, _veil: Option<Veil>) -> Result<()> {
        self.had_keys_on = self.scalar("PRAGMA foreign_keys")?;
        self.connection().execute_batch("PRAGMA foreign_keys = OFF; BEGIN IMMEDIATE").map_err(classify)
    }

    fn pin(&mut self) -> Result<()> {
        Ok(())
    }

    fn unpin(&mut self) -> Result<()> {
        Ok(())
    }

    fn writes(&mut self, _is_last: bool) -> Result<Writes> {
        Ok(Writes {
            deleted: self.connection().total_changes(),
            others: self.scalar::<i64>("PRAGMA schema_version")?.unsigned_abs(),
        })
    }

    fn adopt(&mut self, _schema: &mut Schema) -> Result<()> {
        Ok(())
    }
}
