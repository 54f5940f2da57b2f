//! A user's own statements.

use rowsweep_core::{Error, Result, Schema};
use tokio_postgres::SimpleQueryMessage;

use super::dialect::string;
use super::errors::classify;
use super::session::{PINNED, PostgresSession};
use super::veil;
use crate::sql::list;
use crate::{Answer, Console, Veil, Writes};

impl Console for PostgresSession {
    fn execute(&mut self, statement: &str) -> Result<Answer> {
        let (link, mut answer) = (self.connected()?, Answer::default());
        for message in link.wait(link.client.simple_query(statement)).map_err(classify)? {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    answer.columns = columns.iter().map(|column| column.name().to_owned()).collect()
                }
                SimpleQueryMessage::Row(row) => answer
                    .rows
                    .push((0..row.len()).map(|at| row.try_get(at).ok().flatten().map(str::to_owned)).collect()),
                SimpleQueryMessage::CommandComplete(rows) if answer.columns.is_empty() => answer.affected = rows,
                _ => {}
            }
        }
        Ok(answer)
    }

    fn is_in_transaction(&mut self) -> Result<bool> {
        match self.connected()?.texts("SELECT transaction_timestamp() <> statement_timestamp()") {
            Err(error) if error.code() == "25P02" => Ok(true),
            answer => Ok(answer? == [["t"]]),
        }
    }

    fn begin_hidden(&mut self, veil: Option<Veil>) -> Result<()> {
        self.veil = veil;
        self.start()?.run(&format!("BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; {}", veil::opening(veil)))
    }

    fn pin(&mut self) -> Result<()> {
        if self.veil == Some(Veil::Origin)
            && self.link()?.texts("SELECT pg_replication_origin_session_is_setup()")? != [["t"]]
        {
            return Err(Error::refused(
                "the session has left its replication origin, so its deletes would reach the backend",
            ));
        }
        let names = PINNED.split("SET LOCAL ").filter_map(|setting| setting.split_once(" =")).map(|(name, _)| name);
        let own = self.link()?.texts(&format!(
            "SELECT name, current_setting(name) FROM unnest(ARRAY[{}]) AS name; {PINNED}",
            list(names, string)
        ))?;
        self.unpinning = format!(
            "SELECT {}",
            list(own, |setting| format!("set_config({}, {}, true)", string(&setting[0]), string(&setting[1])))
        );
        Ok(())
    }

    fn unpin(&mut self) -> Result<()> {
        self.link()?.run(&self.unpinning)
    }

    /// DDL shows as writes to the catalogs.
    fn writes(&mut self, is_last: bool) -> Result<Writes> {
        let counts = self.link()?.texts(&format!(
            "{} SELECT sum(n_tup_del), sum(n_tup_ins + n_tup_upd), current_setting('track_counts') FROM pg_stat_xact_all_tables WHERE schemaname !~ '^pg_toast'",
            if is_last { "SET CONSTRAINTS ALL IMMEDIATE;" } else { "" }
        ))?;
        match &counts.concat()[..] {
            [deleted, others, counting] if counting == "on" => {
                Ok(Writes { deleted: deleted.parse().unwrap_or(0), others: others.parse().unwrap_or(0) })
            }
            _ => Err(Error::refused("track_counts is off, so writes by a trigger would go unnoticed")
                .remedy("Switch it on.")),
        }
    }

    fn adopt(&mut self, schema: &mut Schema) -> Result<()> {
        self.link()?.texts("SELECT unnest(current_schemas(false))").map(|path| schema.search_path = path.concat())
    }
}
