//! A user's own statements.

use mysql::prelude::Queryable;
use rowsweep_core::{Error, Result, Schema};

use super::link::{PINNED, classify};
use super::session::MySqlSession;
use crate::sql::list;
use crate::{Answer, Console, Veil, Writes};

/// The variables that `PINNED` sets, and that can change inside a transaction.
fn pinned() -> impl Iterator<Item = &'static str> {
    PINNED.split(" = ").filter_map(|before| before.rsplit(' ').next()).filter(|name| name.contains('_'))
}

/// Gives a new connection the settings that any client would have.
pub(super) fn as_any_client() -> String {
    format!(
        "SET {}, innodb_lock_wait_timeout = DEFAULT; SET NAMES utf8mb4; SET foreign_key_checks = 1",
        list(pinned(), |name| format!("{name} = DEFAULT"))
    )
}

impl Console for MySqlSession {
    fn execute(&mut self, statement: &str) -> Result<Answer> {
        let (mut results, mut answer) = (self.link()?.0.query_iter(statement).map_err(classify)?, Answer::default());
        let text = |value| {
            if let mysql::Value::Bytes(bytes) = value {
                Some(String::from_utf8_lossy(&bytes).into_owned())
            } else {
                None
            }
        };
        while let Some(result) = results.iter() {
            let columns: Vec<String> =
                result.columns().as_ref().iter().map(|column| column.name_str().into_owned()).collect();
            answer.affected += result.affected_rows();
            let rows = result
                .map(|row| Ok(row.map_err(classify)?.unwrap().into_iter().map(text).collect()))
                .collect::<Result<_>>()?;
            if !columns.is_empty() {
                (answer.columns, answer.rows) = (columns, rows);
            }
        }
        Ok(answer)
    }

    fn is_in_transaction(&mut self) -> Result<bool> {
        // This is refused inside one, and otherwise says nothing new.
        match self.link()?.run("SET TRANSACTION READ WRITE") {
            Err(error) if error.code() == "1568" => Ok(true),
            outcome => outcome.map(|()| false),
        }
    }

    /// In an XA transaction, DDL is refused, where it would otherwise commit.
    fn begin_hidden(&mut self, veil: Option<Veil>) -> Result<()> {
        let id = format!("'rowsweep {}'", self.link()?.0.connection_id());
        self.open(veil)?;
        self.link()?.run(&format!("SET TRANSACTION ISOLATION LEVEL READ COMMITTED; XA START {id}"))?;
        self.xa = Some(id);
        Ok(())
    }

    fn pin(&mut self) -> Result<()> {
        let ours = PINNED.rsplit("; ").next().unwrap_or_default().replace("autocommit = 1,", "");
        self.link()?.run(&format!("SET {}; {ours}", list(pinned(), |name| format!("@rowsweep_{name} = @@{name}"))))
    }

    fn unpin(&mut self) -> Result<()> {
        self.link()?.run(&format!("SET {}", list(pinned(), |name| format!("{name} = @rowsweep_{name}"))))
    }

    /// Statements are counted, and not rows: MySQL counts a query's own temporary rows as written.
    fn writes(&mut self, _is_last: bool) -> Result<Writes> {
        let counters = self.link()?.texts("SHOW SESSION STATUS WHERE Variable_name REGEXP '^Com_(insert|update|replace|delete|load|create|drop|alter|truncate)'")?;
        let statements: u64 = counters.iter().filter_map(|counter| counter[1].parse::<u64>().ok()).sum();
        Ok(Writes {
            deleted: self.changes.iter().map(|change| change.deleted).sum(),
            others: statements.wrapping_sub(self.changes.len() as u64),
        })
    }

    fn adopt(&mut self, schema: &mut Schema) -> Result<()> {
        match self.link()?.texts("SELECT DATABASE()")? == [[schema.own_name.as_str()]] {
            true => Ok(()),
            false => {
                Err(Error::refused(format!("deletes can be hidden only in {}, which the URL names", schema.own_name)))
            }
        }
    }
}
