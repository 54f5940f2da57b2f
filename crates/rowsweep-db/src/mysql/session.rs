use std::sync::Arc;

use mysql::prelude::Queryable;
use rowsweep_core::{
    Column, Error, ErrorKind, Kind, Note, Result, Rows, RowsBuilder, Schema, Selection, Stamp, Table, TableName, Value,
};

use super::dialect::{MySqlDialect, backquoted, is_tagged, parts_of, qualified};
use super::link::{Link, classify};
use super::{Server, catalog, load, register, veil};
use crate::sql::{self, Statement};
use crate::{
    Access, Change, Definition, Estimate, Fate, Found, Load, Lock, Query, Register, SampleSize, Session, Sink, Slot,
    Transaction, Veil, sample, user_sql,
};

/// MySQL has no shared named locks, so each open batch takes one of these, and settling waits for them all.
const BATCH_SLOTS: usize = 64;
/// `sql_safe_updates` wants a LIMIT on a DELETE that can use no index.
const NO_LIMIT: &str = "LIMIT 1000000000000";
const HANDLERS: &str =
    "SHOW SESSION STATUS WHERE Variable_name IN ('Handler_delete', 'Handler_update', 'Handler_write')";

pub(super) struct MySqlSession {
    server: Arc<Server>,
    /// Dropped when it fails, and made again when a transaction begins.
    link: Option<Link>,
    in_transaction: bool,
    /// What this transaction's DELETEs did, triggers included, by the table that each was on.
    pub changes: Vec<Change>,
    veil: Option<Veil>,
    /// The id of a console's hidden transaction.
    pub xa: Option<String>,
}

impl MySqlSession {
    pub fn new(server: Arc<Server>) -> Self {
        Self { server, link: None, in_transaction: false, changes: Vec::new(), veil: None, xa: None }
    }

    pub fn dialect(&self) -> MySqlDialect {
        MySqlDialect { is_mariadb: self.server.is_mariadb }
    }

    pub fn link(&mut self) -> Result<&mut Link> {
        self.link.as_mut().ok_or_else(|| Error::new(ErrorKind::Connection, "the connection to MySQL was closed"))
    }

    pub fn live_link(&mut self) -> Result<&mut Link> {
        // One that the server closed is not quietly replaced: it may have failed over, and undone commits.
        if self.link.is_none() {
            let mut link = Link::connect(&self.server.target)?;
            // Long lists of keys must stay index look-ups. MySQL's least wait is a second, so there we ask for NOWAIT.
            // By default, a recursive query ends after 1,000 steps, and on MariaDB with no error.
            link.run(match self.server.is_mariadb {
                true => {
                    "SET in_predicate_conversion_threshold = 0, innodb_lock_wait_timeout = 0, lock_wait_timeout = 0, \
                     max_recursive_iterations = 4294967295"
                }
                false => "SET range_optimizer_max_mem_size = 0, innodb_lock_wait_timeout = 1, cte_max_recursion_depth = 4294967295",
            })?;
            self.link = Some(link);
        }
        self.link()
    }

    /// Runs a statement that returns `columns`, and any more as whole numbers. Returns how many rows it had.
    pub fn stream(&mut self, sql: &str, columns: &[Column], sink: Sink) -> Result<u64> {
        let results = self.link()?.0.query_iter(sql).map_err(classify)?;
        let known = columns.iter().map(|column| (column.kind, is_tagged(column)));
        let wire: Vec<(Kind, bool)> =
            known.chain(std::iter::repeat((Kind::Int, false))).take(results.columns().as_ref().len()).collect();
        let (mut builder, mut count) = (RowsBuilder::new(wire.iter().map(|(kind, _)| *kind)), 0);
        for row in results {
            let (row, mut size) = (row.map_err(classify)?, 0);
            for (at, (column, &(kind, tagged))) in builder.columns.iter_mut().zip(&wire).enumerate() {
                let Some(mysql::Value::Bytes(bytes)) = row.as_ref(at) else {
                    column.push(Value::Null);
                    continue;
                };
                size += bytes.len();
                column.push(match bytes.split_first() {
                    _ if !tagged => Value::parse(kind, bytes),
                    Some((b't', text)) => Value::Text(text.into()),
                    Some((b'b', stored)) => Value::Blob(stored.into()),
                    Some((b'0', _)) => Value::Int(0),
                    _ => {
                        return Err(Error::database(format!(
                            "a value of {} is larger than max_allowed_packet",
                            columns[at].name
                        ))
                        .remedy("Raise that."));
                    }
                });
            }
            count += 1;
            builder.end_row(size)?.map_or(Ok(()), &mut *sink)?;
        }
        builder.finish()?.map_or(Ok(()), sink)?;
        Ok(count)
    }

    fn handlers(&mut self) -> Result<[u64; 3]> {
        let mut counters = self.link()?.texts(HANDLERS)?;
        counters.sort();
        Ok([0, 1, 2].map(|at| counters.get(at).and_then(|counter| counter[1].parse().ok()).unwrap_or(0)))
    }

    /// Runs a DELETE, and notes what the storage engine did meanwhile: that shows triggers, even those we can't see.
    fn observed(&mut self, table: &Table, delete: impl FnOnce(&mut Self) -> Result<u64>) -> Result<u64> {
        // Reading the counters writes to a temporary table, which they may count.
        let (first, before) = (self.handlers()?, self.handlers()?);
        let rows = delete(self)?;
        let after = self.handlers()?;
        let [deleted, updated, inserted] = [0, 1, 2].map(|at| (after[at] + first[at]).saturating_sub(2 * before[at]));
        // MariaDB counts a row once for its table, and once for its partition.
        let deleted =
            if self.server.is_mariadb && table.partitioned && deleted >= 2 * rows { deleted - rows } else { deleted };
        self.changes.push(Change { table: table.name.clone(), inserted, updated, deleted });
        Ok(rows)
    }

    fn delete_locked(&mut self, selection: &Selection) -> Result<u64> {
        let sql = format!("DELETE {} {NO_LIMIT}", Statement::new(&self.dialect(), selection).source());
        self.observed(&selection.table, |session| {
            let link = session.link()?;
            link.run(&sql).map(|()| link.0.affected_rows())
        })
    }

    /// What comes before a transaction's first statement.
    pub fn open(&mut self, veil: Option<Veil>) -> Result<()> {
        (self.in_transaction, self.changes, self.veil) = (true, Vec::new(), veil);
        veil::put_on(self.live_link()?, veil)
    }

    fn end(&mut self, statement: &str) -> Result<()> {
        let statement = match self.xa.clone() {
            Some(id) => {
                // It fails for a transaction that the server has rolled back, and then so does a commit.
                let _ = self.link()?.run(&format!("XA END {id}"));
                format!("XA {statement} {id}{}", if statement == "COMMIT" { " ONE PHASE" } else { "" })
            }
            None => statement.to_owned(),
        };
        // The two go separately, so that an error can only be the first one's.
        self.link()?.run(&statement)?;
        let unveiling = veil::taking_off(self.veil.take());
        (self.in_transaction, self.xa) = (false, None);
        if self
            .link()?
            .run(&format!("{unveiling}DO RELEASE_ALL_LOCKS(); SET wait_timeout = DEFAULT, net_write_timeout = DEFAULT"))
            .is_err()
        {
            self.link = None;
        }
        Ok(())
    }
}

impl Session for MySqlSession {
    fn describe(&mut self) -> Result<Schema> {
        let server = self.server.clone();
        catalog::describe(self.live_link()?, &server)
    }

    fn define(&mut self, definition: &Definition) -> Result<()> {
        let statement = sql::definition(&self.dialect(), qualified, definition, " ENGINE = InnoDB");
        self.live_link()?.run(&format!(
            "SET @wait = @@lock_wait_timeout, lock_wait_timeout = 10; {statement}; SET lock_wait_timeout = @wait"
        ))
    }

    fn discard(&mut self, table: &TableName) -> Result<()> {
        self.live_link()?.run(&format!("DROP TABLE {}", qualified(table)))
    }

    fn records(&mut self, register: Register, tables: &[Arc<Table>]) -> Result<Vec<Found>> {
        let server = self.server.clone();
        register::records(self.link()?, &server, register, tables)
    }

    fn add_record(&mut self, slot: &Slot, json: &str) -> Result<()> {
        let server = self.server.clone();
        register::add(self.link()?, &server, slot, json)
    }

    fn remove_record(&mut self, slot: &Slot) -> Result<()> {
        let server = self.server.clone();
        register::remove(self.link()?, &server, slot)
    }

    fn sample(&mut self, table: &Arc<Table>, columns: &[Column], size: SampleSize, sink: Sink) -> Result<()> {
        let ends = sample::integer_key(table)
            .map(|id| format!("SELECT min({0}), max({0}) FROM {1}", backquoted(&id.name), qualified(&table.name)));
        let ends = ends.map(|sql| self.link()?.texts(&sql)).transpose()?.unwrap_or_default().concat();
        let end = |at: usize| ends.get(at)?.parse::<i64>().ok().map(i128::from);
        sample::by_runs(self, (table, columns), end(0).zip(end(1)), size, sink)
    }

    fn declaration(&mut self, column: &Column) -> Result<String> {
        let own = user_sql::check(&column.sql_type, &sqlparser::dialect::MySqlDialect {})?.text;
        let collation = parts_of(column).1.map(|(_, collation)| format!(" COLLATE {}", backquoted(collation)));
        Ok(format!("{own}{}", collation.unwrap_or_default()))
    }

    fn wait_for_batches(&mut self, root: &TableName) -> Result<()> {
        let slots: Vec<String> =
            (0..BATCH_SLOTS).map(|slot| self.server.lock_name(&format!("batch {slot}"), root)).collect();
        let free = slots
            .iter()
            .map(|slot| format!("GET_LOCK({slot}, 30) AND RELEASE_LOCK({slot})"))
            .collect::<Vec<_>>()
            .join(" AND ");
        match self.live_link()?.texts(&format!("SELECT {free}"))? == [["1"]] {
            true => Ok(()),
            false => {
                Err(Error::new(ErrorKind::TableBusy, format!("a batch of an earlier job on {root} is still open")))
            }
        }
    }

    fn begin(&mut self, transaction: &Transaction) -> Result<()> {
        let (server, writes) = (self.server.clone(), transaction.access.protocol().is_some());
        // REPEATABLE READ would lock the gaps between rows too, and stop unrelated inserts.
        let level = if transaction.access == Access::Snapshot { "REPEATABLE READ" } else { "READ COMMITTED" };
        let mut opening = format!(
            "SET TRANSACTION ISOLATION LEVEL {level}; START TRANSACTION{}",
            if writes { "" } else { " READ ONLY" }
        );
        // Touching a table keeps DDL out until the transaction ends.
        transaction
            .all_tables()
            .for_each(|table| opening += &format!("; SELECT 1 FROM {} LIMIT 0", qualified(&table.name)));
        if let Some(root) = transaction.tables.first().filter(|_| writes) {
            let slots = (0..BATCH_SLOTS)
                .map(|slot| format!("GET_LOCK({}, 0)", server.lock_name(&format!("batch {slot}"), &root.name)));
            // The timeouts free the locks of a client that has stopped talking, or stopped reading.
            opening += &format!(
                "; SET wait_timeout = 15, net_write_timeout = 15; SELECT {}",
                slots.collect::<Vec<_>>().join(" OR ")
            );
        }
        // This makes a DELETE use its index rather than scan, and lock, other rows. It would also bind triggers.
        opening += &format!("; SET sql_safe_updates = {}", transaction.triggers.is_none());
        self.open(transaction.veil)?;
        let link = self.live_link()?;
        let answers = link.texts(&opening).map_err(|error| match error.code() {
            "1205" => Error { kind: ErrorKind::TableBusy, ..error },
            "1146" => Error::schema_changed("a table").context(error.message),
            _ => error,
        })?;
        if answers == [["0"]] {
            return Err(Error::new(ErrorKind::TableBusy, "too many batches are open on this table"));
        }
        for table in transaction.versioned_tables() {
            if catalog::version(link, &server, &table.name)? != table.version {
                return Err(Error::schema_changed(&table.name));
            }
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.end("COMMIT")
    }

    fn rollback(&mut self) {
        if self.in_transaction && self.end("ROLLBACK").is_err() {
            (self.link, self.in_transaction, self.veil, self.xa) = (None, false, None, None);
        }
    }

    fn quiet_mark(&self) -> Option<u64> {
        None
    }

    fn read(&mut self, query: &Query, sink: Sink) -> Result<()> {
        // With a zero timeout, MariaDB's SKIP LOCKED dooms the whole transaction, and says so only at COMMIT.
        let skips = self.server.is_mariadb && query.lock == Some(Lock::ExclusiveOrSkip);
        let prefix = if skips { "SET STATEMENT innodb_lock_wait_timeout = 1 FOR " } else { "" };
        self.stream(&format!("{prefix}{}", Statement::select(&self.dialect(), query)), &query.columns, sink).map(drop)
    }

    fn count(&mut self, selection: &Selection) -> Result<u64> {
        let sql = format!("SELECT count(*) {}", Statement::new(&self.dialect(), selection).source());
        Ok(self.link()?.texts(&sql)?.concat().concat().parse().unwrap_or(0))
    }

    fn estimate(&mut self, selection: &Selection) -> Result<Estimate> {
        let sql =
            format!("EXPLAIN FORMAT = TRADITIONAL SELECT 1 {}", Statement::new(&self.dialect(), selection).source());
        let steps = self.link()?.records(&sql)?;
        let Some(own) = steps.iter().find(|step| step("table") == selection.alias) else {
            return Ok(Estimate { rows: 0, indexed: true });
        };
        Ok(Estimate {
            rows: own("rows").parse().unwrap_or(0),
            indexed: !["ALL", "index"].contains(&own("type").as_str()),
        })
    }

    fn observers(&mut self, _tables: &[Arc<Table>]) -> Result<Vec<Note>> {
        let logged = self.link()?.texts("SELECT @@log_bin")? == [["1"]];
        let logged = logged.then(|| Note::new("binary_log", "The binary log passes the deletes on to every replica."));
        let blind = "Foreign keys from schemas that this user can't see would go unnoticed, and be left dangling. GRANT PROCESS shows them.";
        Ok(logged.into_iter().chain((!self.server.sees_all_keys).then(|| Note::new("grant", blind))).collect())
    }

    fn delete(&mut self, selection: &Selection, columns: &[Column], sink: Sink) -> Result<()> {
        let dialect = self.dialect();
        if selection.has_no_keys() {
            return Ok(());
        }
        if dialect.is_mariadb {
            let statement = Statement::new(&dialect, selection);
            let sql = format!("DELETE {} {NO_LIMIT} RETURNING {}", statement.source(), statement.outputs(columns));
            return self.observed(&selection.table, |session| session.stream(&sql, columns, sink)).map(drop);
        }
        // MySQL has no RETURNING. The rows that were read are locked, so if the DELETE finds as many, it found those.
        let query = Query::new(selection.clone(), columns).locking(Some(Lock::Exclusive));
        match self.stream(&Statement::select(&dialect, &query), columns, sink)? == self.delete_locked(selection)? {
            true => Ok(()),
            false => Err(Error::new(
                ErrorKind::RowBusy,
                format!("rows of {} arrived while it was being read", selection.table.name),
            )),
        }
    }

    fn delete_unseen(&mut self, selections: &[Selection]) -> Result<Vec<u64>> {
        let delete = |selection: &Selection| {
            if selection.has_no_keys() {
                return Ok(0);
            }
            // Only a refresh deletes from a table with no key, and it means every row.
            if selection.table.locator.is_empty() {
                self.link()?.run("SET sql_safe_updates = 0")?;
            } else if !self.server.is_mariadb {
                self.read(
                    &Query::new(selection.clone(), &selection.table.locator).locking(Some(Lock::Exclusive)),
                    &mut |_| Ok(()),
                )?;
            }
            self.delete_locked(selection)
        };
        selections.iter().map(delete).collect()
    }

    fn update(&mut self, selection: &Selection, values: &[(&Column, Value)]) -> Result<u64> {
        let sql = format!("{} {NO_LIMIT}", Statement::new(&self.dialect(), selection).update(values));
        let link = self.link()?;
        link.run(&sql).map(|()| link.0.affected_rows())
    }

    fn load(&mut self, loads: &mut [Load], stored: &mut dyn FnMut(usize, Rows) -> Result<()>) -> Result<()> {
        loads.iter_mut().enumerate().try_for_each(|(at, one)| load::load(self, one, &mut |rows| stored(at, rows)))
    }

    /// Inserting a row already does.
    fn advance_sequences(&mut self, _table: &Table) -> Result<()> {
        Ok(())
    }

    fn changes(&mut self) -> Result<Vec<Change>> {
        Ok(self.changes.clone())
    }

    /// Only keyed rows are ever deleted here, and those speak for themselves.
    fn stamp(&mut self, _root: &Table) -> Result<Stamp> {
        Ok(Stamp::default())
    }

    fn fate(&mut self, _stamp: &Stamp) -> Result<Fate> {
        Ok(Fate::Unknown)
    }
}
