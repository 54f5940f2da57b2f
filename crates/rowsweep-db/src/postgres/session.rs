use std::collections::HashMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use futures_util::TryStreamExt;
use rowsweep_core::{
    Column, Condition, Error, ErrorKind, Kind, Note, Protocol, Result, Rows, Schema, Selection, Stamp, Table,
    TableName, Value,
};

use super::copy_out::Decoder;
use super::dialect::{PostgresDialect, qualified, regclass, string, type_of};
use super::errors::classify;
use super::link::Link;
use super::partition::Claim;
use super::target::Target;
use super::wal_nudger::WalNudger;
use super::{catalog, copy_in, observers, partition, register, veil};
use crate::sql::{Dialect, Statement, double_quoted, list};
use crate::{
    Access, Change, Definition, Estimate, Fate, Found, Load, Query, Register, SampleSize, Session, Sink, Slot,
    Transaction, Veil,
};

/// Settings are all local to the transaction, since a pooler shares sessions. These pin how values are spelled,
/// and turn rows that row-level security would hide into an error.
pub(super) const PINNED: &str = "SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL IntervalStyle = postgres; SET LOCAL TimeZone = 'UTC'; \
    SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex; SET LOCAL lc_monetary = 'C'; \
    SET LOCAL xmloption = content; SET LOCAL array_nulls = on; SET LOCAL standard_conforming_strings = on; \
    SET LOCAL row_security = off; SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0;";

/// Frees the locks of a client that has stopped talking, or stopped reading.
pub(super) const FROZEN_CLIENT_LIMITS: &str =
    "SET LOCAL idle_in_transaction_session_timeout = '15s'; SET LOCAL tcp_user_timeout = '15s';";

const CHANGES: &str = "SELECT schemaname, relname, n_tup_ins, n_tup_upd, n_tup_del FROM pg_stat_xact_user_tables \
    WHERE n_tup_ins + n_tup_upd + n_tup_del > 0";

const MANY_ROWS: u32 = 1000;

/// The number of an advisory lock.
pub(super) fn lock_number(purpose: &str, table: &TableName) -> i64 {
    (xxhash_rust::xxh3::xxh3_64(format!("rowsweep {purpose} {table}").as_bytes()) >> 1) as i64
}

pub(super) struct PostgresSession {
    target: Arc<Target>,
    raw_text: bool,
    nudger: Arc<WalNudger>,
    nudging: Option<Arc<()>>,
    /// Dropped to abandon a statement, and made again when a transaction begins.
    link: Option<Link>,
    in_transaction: bool,
    /// The statistics' counters carry over from earlier transactions.
    changes_at_start: HashMap<TableName, Change>,
    /// The open transaction's.
    pub veil: Option<Veil>,
    /// What gives a console its own settings back.
    pub unpinning: String,
    claim: Option<Claim>,
}

impl PostgresSession {
    pub fn new(target: Arc<Target>, raw_text: bool, nudger: Arc<WalNudger>) -> Self {
        Self {
            target,
            raw_text,
            nudger,
            nudging: None,
            link: None,
            in_transaction: false,
            changes_at_start: HashMap::new(),
            veil: None,
            unpinning: String::new(),
            claim: None,
        }
    }

    pub fn link(&self) -> Result<&Link> {
        self.link.as_ref().ok_or_else(|| Error::new(ErrorKind::Connection, "the connection to PostgreSQL was closed"))
    }

    /// The connection for a new transaction.
    pub fn start(&mut self) -> Result<&Link> {
        self.in_transaction = true;
        self.connected()
    }

    pub fn connected(&mut self) -> Result<&Link> {
        // One that the server closed is not quietly replaced: it may have failed over, and undone commits.
        if self.link.is_none() {
            self.link = Some(Link::connect(&self.target)?);
        }
        self.link()
    }

    /// One value, outside any transaction.
    fn ask(&mut self, statement: &str) -> Result<String> {
        let answer = self.start()?.texts(statement);
        self.in_transaction = false;
        Ok(answer?.concat().concat())
    }

    /// Runs a statement that returns rows, through binary COPY.
    pub fn stream(&mut self, sql: &str, kinds: Vec<Kind>, sink: Sink) -> Result<()> {
        let link = self.link()?;
        let statement = format!("COPY ({sql}) TO STDOUT (FORMAT binary)");
        let mut messages = pin!(link.wait(link.client.copy_out(&statement)).map_err(classify)?);
        let mut decoder = Decoder::new(kinds);
        loop {
            let chunk = link.wait(async {
                let mut received = 0;
                while let Some(message) = messages.try_next().await.map_err(classify)? {
                    received += 1;
                    if received == MANY_ROWS {
                        link.expect_many_rows();
                    }
                    if let Some(rows) = decoder.push(&message)? {
                        return Ok(Some(rows));
                    }
                }
                // AFTER triggers, foreign keys among them, run once the rows are out, when the stream seems to have
                // ended. The next message is their error, or else one that the driver merely calls unexpected.
                match messages.try_next().await {
                    Err(error) if error.as_db_error().is_some() || error.is_closed() => Err(classify(error)),
                    _ => Ok(None),
                }
            })?;
            let Some(rows) = chunk else { return decoder.finish()?.map_or(Ok(()), sink) };
            if let Err(error) = sink(rows) {
                // Reading the rest would hold the locks for as long as the statement runs.
                self.link = None;
                return Err(error);
            }
        }
    }

    fn opening(&self, transaction: &Transaction) -> String {
        let mut sql = match transaction.access {
            Access::Read => "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; SET LOCAL lock_timeout = '10s';",
            Access::Snapshot => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = '10s';",
            // With any real wait, the application is the one that loses the deadlock. 0 would wait for ever.
            Access::Delete(_) => "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SET LOCAL lock_timeout = '1ms';",
            // Inserts queue for the lock that extends a table, which nobody holds while waiting for us.
            Access::Load(_) => "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SET LOCAL lock_timeout = '200ms';",
        }
        .to_owned();
        sql += PINNED;
        if self.raw_text {
            sql += "SET LOCAL client_encoding = SQL_ASCII;";
        }
        if transaction.access != Access::Read {
            // For one batch a whole scan can look cheaper than its index. For all batches together it never is.
            sql += "SET LOCAL enable_seqscan = off;";
        }
        let protocol = transaction.access.protocol();
        if protocol.is_some() {
            sql += FROZEN_CLIENT_LIMITS;
        }
        if protocol == Some(Protocol::KeysOff) {
            sql += "SET LOCAL session_replication_role = replica;";
        }
        // The locks keep DDL out. They come before the first query, as a snapshot older than a rewrite sees no rows.
        let mode = if protocol.is_some() { "ROW EXCLUSIVE" } else { "ACCESS SHARE" };
        for (tables, mode) in [(&transaction.tables, mode), (&transaction.watched, "ACCESS SHARE")] {
            if !tables.is_empty() {
                sql += &format!("LOCK {} IN {mode} MODE NOWAIT;", list(tables, |table| PostgresDialect.table(table)));
            }
        }
        for table in transaction.versioned_tables() {
            sql += &format!("SELECT {} FROM pg_class c WHERE c.oid = {};", catalog::VERSION, regclass(&table.name));
        }
        if let (Some(root), Some(_)) = (transaction.tables.first(), protocol) {
            sql += &format!("SELECT pg_try_advisory_xact_lock_shared({});", lock_number("batch", &root.name));
            sql += "SELECT FROM set_config('synchronous_commit', \
                    replace(current_setting('synchronous_commit'), 'off', 'on'), true);";
        }
        sql + &veil::opening(transaction.veil)
    }

    fn counters(&self, statements: &str) -> Result<Vec<Change>> {
        let rows = self.link()?.texts(statements)?;
        let changes = rows.into_iter().filter_map(|row| {
            let [schema, name, inserted, updated, deleted] = <[String; 5]>::try_from(row).ok()?;
            let table = TableName { schema: Some(schema), name };
            Some(Change {
                table,
                inserted: inserted.parse().ok()?,
                updated: updated.parse().ok()?,
                deleted: deleted.parse().ok()?,
            })
        });
        Ok(changes.collect())
    }

    fn numbers(&self, statement: &str) -> Result<Vec<u64>> {
        let rows = self.link()?.query(statement)?;
        let values = rows.iter().flat_map(|row| (0..row.len()).map(|at| row.try_get::<_, i64>(at)));
        values.map(|value| value.map(i64::unsigned_abs).map_err(classify)).collect()
    }
}

impl Session for PostgresSession {
    fn describe(&mut self) -> Result<Schema> {
        let link = self.start()?;
        link.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL jit = off")?;
        let schema = catalog::describe(link);
        self.rollback();
        schema
    }

    fn observers(&mut self, tables: &[Arc<Table>]) -> Result<Vec<Note>> {
        observers::notes(self.link()?, tables)
    }

    fn define(&mut self, definition: &Definition) -> Result<()> {
        let mut statement = crate::sql::definition(&PostgresDialect, qualified, definition, "");
        // IF NOT EXISTS would need the privilege to create it even so.
        if let Some(schema) = &definition.table.schema
            && self.ask(&format!("SELECT 1 FROM pg_namespace WHERE nspname = {}", string(schema)))?.is_empty()
        {
            statement = format!("CREATE SCHEMA {}; {statement}", double_quoted(schema));
        }
        let defined = self
            .start()?
            .run(&format!("BEGIN READ WRITE; SET LOCAL lock_timeout = '10s'; {statement}"))
            .and_then(|()| self.commit());
        self.rollback();
        defined
    }

    /// An enum, a domain or an extension's type may be missing. Its values are archived as text.
    fn declaration(&mut self, column: &Column) -> Result<String> {
        // to_regtype takes nothing but the name of a type.
        for candidate in [&column.sql_type, &column.base_type] {
            if self.ask(&format!("SELECT 1 WHERE to_regtype({}) IS NOT NULL", string(candidate)))? == "1" {
                return Ok(format!("{candidate}\n"));
            }
        }
        Ok(type_of(column.kind).to_owned())
    }

    fn wait_for_batches(&mut self, root: &TableName) -> Result<()> {
        let number = lock_number("batch", root);
        let waited = self
            .start()?
            .run(&format!("BEGIN; SET LOCAL lock_timeout = '30s'; SELECT pg_advisory_xact_lock({number})"));
        self.rollback();
        waited.map_err(|error| error.context(format!("a batch of an earlier job on {root} is still open")))
    }

    fn begin(&mut self, transaction: &Transaction) -> Result<()> {
        let opening = self.opening(transaction);
        self.veil = transaction.veil;
        let answers = self.start()?.texts(&opening).map_err(|error| match error.code() {
            "55P03" => Error { kind: ErrorKind::TableBusy, ..error },
            "42P01" => Error::schema_changed("a table").context(error.message),
            _ => error,
        })?;
        let mut answers = answers.into_iter().flatten();
        if let Some(changed) =
            transaction.versioned_tables().find(|table| answers.next().as_ref() != Some(&table.version))
        {
            return Err(Error::schema_changed(&changed.name));
        }
        if answers.next().is_some_and(|locked| locked != "t") {
            return Err(Error::new(ErrorKind::TableBusy, "another job is checking this table's last batches"));
        }
        self.nudging = transaction.access.protocol().map(|_| self.nudger.while_writing(&self.target));
        if transaction.access == Access::Delete(Protocol::KeysOn) {
            self.changes_at_start =
                self.counters(CHANGES)?.into_iter().map(|change| (change.table.clone(), change)).collect();
        }
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.claim.take().map_or(Ok(()), |claim| claim.truncate(self.link()?))?;
        // COMMIT quietly rolls back a transaction that has failed. Any other statement reports it.
        self.link()?.run(&format!("SET LOCAL lock_timeout = '1s'; {} COMMIT", veil::before_commit(self.veil)))?;
        self.in_transaction = false;
        Ok(())
    }

    fn rollback(&mut self) {
        (self.nudging, self.claim) = (None, None);
        let statements = format!("ROLLBACK; {}", veil::after_rollback(self.veil.take()));
        if std::mem::take(&mut self.in_transaction)
            && self.link.as_ref().is_some_and(|link| link.run(&statements).is_err())
        {
            self.link = None;
        }
    }

    fn quiet_mark(&self) -> Option<u64> {
        None
    }

    fn read(&mut self, query: &Query, sink: Sink) -> Result<()> {
        self.stream(&Statement::select(&PostgresDialect, query), query.kinds(), sink)
    }

    fn count(&mut self, selection: &Selection) -> Result<u64> {
        Ok(self
            .numbers(&format!("SELECT count(*) {}", Statement::new(&PostgresDialect, selection).source()))?
            .iter()
            .sum())
    }

    fn estimate(&mut self, selection: &Selection) -> Result<Estimate> {
        let rows =
            self.link()?.query(&format!("EXPLAIN SELECT {}", Statement::new(&PostgresDialect, selection).source()))?;
        let lines: Vec<&str> = rows.iter().filter_map(|row| row.try_get(0).ok()).collect();
        let estimated = lines.first().and_then(|line| line.rsplit_once(" rows=")?.1.split(' ').next()?.parse().ok());
        Ok(Estimate { rows: estimated.unwrap_or(0), indexed: !lines.iter().any(|line| line.contains("Seq Scan on ")) })
    }

    fn delete(&mut self, selection: &Selection, columns: &[Column], sink: Sink) -> Result<()> {
        let statement = Statement::new(&PostgresDialect, selection);
        let sql = format!("DELETE {} RETURNING {}", statement.source(), statement.outputs(columns));
        self.stream(&sql, columns.iter().map(|column| column.kind).collect(), sink)
    }

    fn delete_unseen(&mut self, selections: &[Selection]) -> Result<Vec<u64>> {
        let deletes = list(selections.iter().enumerate(), |(at, selection)| {
            format!(
                "_rowsweep_gone{at} AS (DELETE {} RETURNING 1)",
                Statement::new(&PostgresDialect, selection).source()
            )
        });
        let counts = list(0..selections.len(), |at| format!("(SELECT count(*) FROM _rowsweep_gone{at})"));
        self.numbers(&format!("WITH {deletes} SELECT {counts}"))
    }

    fn update(&mut self, selection: &Selection, values: &[(&Column, Value)]) -> Result<u64> {
        let update = Statement::new(&PostgresDialect, selection).update(values);
        Ok(self
            .numbers(&format!("WITH _rowsweep_set AS ({update} RETURNING 1) SELECT count(*) FROM _rowsweep_set"))?
            .iter()
            .sum())
    }

    fn load(&mut self, loads: &mut [Load], stored: &mut dyn FnMut(usize, Rows) -> Result<()>) -> Result<()> {
        copy_in::load(self, loads, stored)
    }

    fn fill(&mut self, load: &mut Load, stored: Sink) -> Result<bool> {
        copy_in::fill(self, load, stored)
    }

    fn discard(&mut self, table: &TableName) -> Result<()> {
        self.ask(&format!("DROP TABLE {}", qualified(table))).map(drop)
    }

    fn records(&mut self, register: Register, _tables: &[Arc<Table>]) -> Result<Vec<Found>> {
        register::records(self.link()?, register)
    }

    fn add_record(&mut self, slot: &Slot, json: &str) -> Result<()> {
        register::add(self.link()?, slot, json)
    }

    fn remove_record(&mut self, slot: &Slot) -> Result<()> {
        register::remove(self.link()?, slot)
    }

    fn truncatable(&mut self, root: &Table) -> Result<Vec<TableName>> {
        partition::truncatable(self.link()?, root)
    }

    fn claim_partition(&mut self, root: &Table, partition: &Table) -> Result<Arc<AtomicBool>> {
        let claim = Claim::new(self.link()?, &self.target, root, partition)?;
        // It writes next to no WAL.
        self.nudging = None;
        self.link()?.run("SET LOCAL enable_seqscan = on")?;
        Ok(self.claim.insert(claim).gave_way.clone())
    }

    fn sample(&mut self, table: &Arc<Table>, columns: &[Column], size: SampleSize, sink: Sink) -> Result<()> {
        let all = Selection::new(table, Condition::TRUE);
        let statement = Statement::new(&PostgresDialect, &all);
        // Whole pages are drawn, and a page's rows are much alike. So it draws many, and keeps a few rows of each.
        let share = size.rows as f64 / size.of.max(1) as f64;
        let pages = (20.0 * share).min(1.0);
        let sql = format!(
            "SELECT {} FROM {} TABLESAMPLE SYSTEM ({}) WHERE random() < {} LIMIT {}",
            statement.outputs(columns),
            statement.table(),
            100.0 * pages,
            share / pages,
            10 * size.rows
        );
        self.stream(&sql, columns.iter().map(|column| column.kind).collect(), sink)
    }

    fn advance_sequences(&mut self, table: &Table) -> Result<()> {
        let link = self.link()?;
        for (sequence, column) in catalog::sequences(link, table)? {
            let sequence = format!("{sequence}::oid::regclass");
            link.run(&format!(
                "SELECT setval({sequence}, highest) FROM (SELECT max({})::int8 AS highest FROM {}) AS loaded, pg_sequence \
                 WHERE seqrelid = {sequence} AND highest > coalesce(pg_sequence_last_value({sequence}), seqstart - 1) \
                 AND highest <= seqmax AND seqincrement > 0",
                double_quoted(&column),
                qualified(&table.name),
            ))?;
        }
        Ok(())
    }

    fn changes(&mut self) -> Result<Vec<Change>> {
        let mut changes = self.counters(&format!("SET CONSTRAINTS ALL IMMEDIATE; {CHANGES}"))?;
        for change in &mut changes {
            if let Some(start) = self.changes_at_start.get(&change.table) {
                change.inserted = change.inserted.saturating_sub(start.inserted);
                change.updated = change.updated.saturating_sub(start.updated);
                change.deleted = change.deleted.saturating_sub(start.deleted);
            }
        }
        changes.retain(|change| change.inserted + change.updated + change.deleted > 0);
        Ok(changes)
    }

    fn stamp(&mut self, root: &Table) -> Result<Stamp> {
        // Recovery from a crash keeps the postmaster, but resets the statistics.
        let answers = self.link()?.texts(&format!(
            "SELECT pg_current_xact_id_if_assigned(), \
             left(md5(concat(pg_postmaster_start_time(), pg_stat_get_bgwriter_stat_reset_time())), 12), \
             (SELECT sum(pg_relation_filenode(relid)::int8) FROM ({}) AS parts)",
            catalog::tree(&root.name),
        ))?;
        let mut answers = answers.into_iter().flatten();
        let mut next = || answers.next().unwrap_or_default();
        Ok(Stamp { transaction: Some(next()).filter(|id| !id.is_empty()), epoch: next(), layout: next() })
    }

    fn fate(&mut self, stamp: &Stamp) -> Result<Fate> {
        let Some(id) = &stamp.transaction else { return Ok(Fate::Unknown) };
        // Asking about an id that the server has yet to give out is an error.
        let answers = self.link()?.texts(&format!(
            "SELECT CASE WHEN id < pg_snapshot_xmax(pg_current_snapshot()) THEN pg_xact_status(id) END FROM CAST({} AS xid8) AS id",
            string(id),
        ))?;
        Ok(match answers.concat().concat().as_str() {
            "committed" => Fate::Committed,
            "aborted" => Fate::Undone,
            _ => Fate::Unknown,
        })
    }
}
