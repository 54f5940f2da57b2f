use std::sync::Arc;

use rowsweep_core::{
    Category, Column, Condition, Error, ErrorKind, Kind, Note, Result, Rows, Schema, Selection, Stamp, Table,
    TableName, Value,
};
use rusqlite::Connection;
use rusqlite::types::FromSql;

use super::dialect::SqliteDialect;
use super::reader::Reader;
use super::writer::{Turn, Writer};
use super::{catalog, classify, load};
use crate::sql::{Statement, double_quoted};
use crate::{Change, Definition, Estimate, Fate, Load, Query, Session, Sink, Transaction, user_sql};
use crate::{Found, Register, SampleSize, Slot, sample};

/// An estimate reads this many runs of this many rows, spread over the table.
const SAMPLE_SIDE: i128 = 64;
const LARGE_FILE_BYTES: i64 = 2 << 30;

pub(super) struct SqliteSession {
    reader: Connection,
    writer: Arc<Writer>,
    turn: Option<Turn>,
    quiet_mark: u64,
    /// Tables, by version, that were as described when the schema had this number.
    checked: (i64, Vec<String>),
    /// A console's setting, which comes back when its hidden transaction ends.
    pub had_keys_on: bool,
}

impl SqliteSession {
    pub fn new(reader: Connection, writer: Arc<Writer>) -> Self {
        Self { reader, writer, turn: None, quiet_mark: 0, checked: (-1, Vec::new()), had_keys_on: false }
    }

    pub fn connection(&self) -> &Connection {
        self.turn.as_ref().map_or(&self.reader, |turn| &turn.connection)
    }

    /// Returns how many rows the query had.
    fn stream(&self, query: &Query, sink: Sink) -> Result<u64> {
        let mut reader = Reader::new(query.kinds(), sink);
        reader
            .read(&mut self.connection().prepare(&Statement::select(&SqliteDialect, query)).map_err(classify)?, [])?;
        reader.finish()
    }

    pub fn scalar<T: FromSql>(&self, sql: &str) -> Result<T> {
        self.connection().query_row(sql, [], |row| row.get(0)).map_err(classify)
    }

    /// Reading the table is what starts a transaction's snapshot.
    fn schema_number(&self) -> Result<i64> {
        self.scalar("SELECT schema_version FROM pragma_schema_version, (SELECT count(*) FROM sqlite_schema)")
    }

    fn check_versions(&mut self, transaction: &Transaction) -> Result<()> {
        let number = self.schema_number()?;
        if self.checked.0 != number {
            self.checked = (number, Vec::new());
        }
        for table in transaction.versioned_tables() {
            if !self.checked.1.contains(&table.version) {
                if catalog::version(self.connection(), &table.name.name).map_err(classify)? != table.version {
                    return Err(Error::schema_changed(&table.name));
                }
                self.checked.1.push(table.version.clone());
            }
        }
        Ok(())
    }

    /// The share of some rows, from all over the table, that the selection has.
    fn sampled_share(&self, selection: &Selection) -> Result<f64> {
        let statement = Statement::new(&SqliteDialect, selection);
        let (table, test) = (statement.table(), statement.test());
        let mut sample = format!("LIMIT {}", SAMPLE_SIDE * SAMPLE_SIDE);
        if let Some((id, low, high)) = self.id_range(&selection.table)? {
            let own = double_quoted(&selection.table.name.name);
            let starts = (0..SAMPLE_SIDE).map(|step| low + (high - low) * step / SAMPLE_SIDE);
            let runs = starts.map(|start| {
                format!(
                    "SELECT * FROM (SELECT {id} FROM {own} WHERE {id} >= {start} ORDER BY {id} LIMIT {SAMPLE_SIDE})"
                )
            });
            sample = format!("WHERE {id} IN ({})", runs.collect::<Vec<_>>().join(" UNION ALL "));
        }
        self.scalar(&format!(
            "SELECT coalesce(avg(hit), 0.0) FROM (SELECT {test} IS TRUE AS hit FROM {table} {sample})"
        ))
    }

    /// The table's integer locator, if it has one, with its least and greatest values.
    fn id_range(&self, table: &Table) -> Result<Option<(String, i128, i128)>> {
        let [Column { kind: Kind::Int, name, address, .. }] = &table.locator[..] else { return Ok(None) };
        let (id, table) = (address.clone().unwrap_or_else(|| double_quoted(name)), double_quoted(&table.name.name));
        let end = |end: &str| {
            self.scalar::<i64>(&format!("SELECT CAST(coalesce((SELECT {end}({id}) FROM {table}), 0) AS INTEGER)"))
        };
        let (low, high) = (end("min")?, end("max")?);
        Ok(Some((id, low.into(), high.into())))
    }

    /// Counting reads a whole index, so in a large file the range of the ids stands in.
    fn estimated_total(&mut self, table: &Arc<Table>) -> Result<u64> {
        let file_bytes: i64 = self.scalar("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")?;
        match self.id_range(table)?.map(|(_, low, high)| high - low + 1) {
            Some(ids) if file_bytes > LARGE_FILE_BYTES && ids < i128::from(file_bytes / 16) => Ok(ids as u64),
            _ => self.count(&Selection::new(table, Condition::TRUE)),
        }
    }
}

impl Session for SqliteSession {
    fn describe(&mut self) -> Result<Schema> {
        self.begin(&Transaction::reading(&[]))?;
        let schema = catalog::describe(&mut self.reader).map_err(classify);
        self.rollback();
        schema
    }

    fn observers(&mut self, _tables: &[Arc<Table>]) -> Result<Vec<Note>> {
        Ok(Vec::new())
    }

    fn define(&mut self, definition: &Definition) -> Result<()> {
        let statement = crate::sql::definition(&SqliteDialect, |table| double_quoted(&table.name), definition, "");
        self.reader.execute_batch(&statement).map_err(classify)
    }

    fn discard(&mut self, table: &TableName) -> Result<()> {
        self.reader.execute_batch(&format!("DROP TABLE {}", double_quoted(&table.name))).map_err(classify)
    }

    fn records(&mut self, register: Register, _tables: &[Arc<Table>]) -> Result<Vec<Found>> {
        let read = |connection: &Connection| match connection.table_exists(None, register.name())? {
            true => {
                let mut records = connection.prepare(&format!("SELECT NULL, record FROM {}", register.name()))?;
                records.query_map([], |row| row.try_into())?.collect()
            }
            false => Ok(Vec::new()),
        };
        read(self.connection()).map_err(classify)
    }

    fn add_record(&mut self, slot: &Slot, json: &str) -> Result<()> {
        let (connection, table) = (self.connection(), slot.register.name());
        let create = format!("CREATE TABLE IF NOT EXISTS {table} (id TEXT PRIMARY KEY, record TEXT NOT NULL)");
        let insert = |()| connection.execute(&format!("INSERT INTO {table} VALUES (?, ?)"), [slot.id, json]);
        connection.execute_batch(&create).and_then(insert).map(drop).map_err(classify)
    }

    fn remove_record(&mut self, slot: &Slot) -> Result<()> {
        let delete = format!("DELETE FROM {} WHERE id = ?", slot.register.name());
        self.connection().execute(&delete, [slot.id]).map(drop).map_err(classify)
    }

    fn sample(&mut self, table: &Arc<Table>, columns: &[Column], size: SampleSize, sink: Sink) -> Result<()> {
        let range = self.id_range(table)?.map(|(_, low, high)| (low, high));
        sample::by_runs(self, (table, columns), range, size, sink)
    }

    fn declaration(&mut self, column: &Column) -> Result<String> {
        // Outside a STRICT table, ANY would turn text into numbers.
        let is_untyped = column.kind == Kind::Text && column.category == Category::Other;
        let own = match is_untyped {
            true => String::new(),
            false => user_sql::check(&column.sql_type, &sqlparser::dialect::SQLiteDialect {})?.text,
        };
        let collation = column.collation.as_ref().map(|name| format!(" COLLATE {}", double_quoted(name)));
        Ok(format!("{own}{}", collation.unwrap_or_default()))
    }

    fn wait_for_batches(&mut self, _root: &TableName) -> Result<()> {
        // Every batch holds the write lock. If we can't write, no batch of ours was ever open.
        match self.reader.is_readonly(rusqlite::MAIN_DB).map_err(classify)? {
            true => Ok(()),
            false => self.reader.execute_batch("BEGIN IMMEDIATE; ROLLBACK").map_err(classify),
        }
    }

    fn begin(&mut self, transaction: &Transaction) -> Result<()> {
        if transaction.access.protocol().is_some() {
            self.turn =
                Some(self.writer.begin(transaction.triggers == Some(rowsweep_core::Triggers::Skip)).map_err(classify)?);
        } else {
            self.reader.execute_batch("BEGIN").map_err(classify)?;
        }
        // A reader takes the mark before its snapshot, so any commit that it misses will change the mark.
        self.quiet_mark = self.writer.foreign_commits();
        self.check_versions(transaction)
    }

    fn commit(&mut self) -> Result<()> {
        let outcome = self.connection().execute_batch("COMMIT").map_err(classify);
        self.rollback();
        // After an I/O error the commit may yet be in the file.
        outcome.map_err(|error| {
            if error.kind == ErrorKind::TableBusy { error } else { Error { kind: ErrorKind::Connection, ..error } }
        })
    }

    fn rollback(&mut self) {
        match self.turn.take() {
            Some(turn) => self.writer.end(turn),
            None if self.reader.is_autocommit() => {}
            None => drop(self.reader.execute_batch("ROLLBACK")),
        }
        if std::mem::take(&mut self.had_keys_on) {
            let _ = self.reader.execute_batch("PRAGMA foreign_keys = ON");
        }
    }

    fn quiet_mark(&self) -> Option<u64> {
        Some(self.quiet_mark)
    }

    fn read(&mut self, query: &Query, sink: Sink) -> Result<()> {
        self.stream(query, sink).map(drop)
    }

    fn count(&mut self, selection: &Selection) -> Result<u64> {
        let statement = Statement::new(&SqliteDialect, selection);
        // With no WHERE, SQLite adds up its pages' counts rather than visit each row.
        let whole = selection.keys.is_none() && selection.filter.is_true();
        let source = if whole { format!("FROM {}", statement.table()) } else { statement.source() };
        self.scalar(&format!("SELECT count(*) {source}")).map(i64::unsigned_abs)
    }

    fn estimate(&mut self, selection: &Selection) -> Result<Estimate> {
        let explain = format!("EXPLAIN QUERY PLAN SELECT 1 {}", Statement::new(&SqliteDialect, selection).source());
        let steps = |connection: &Connection| connection.prepare(&explain)?.query_map([], |row| row.get(3))?.collect();
        let steps: rusqlite::Result<Vec<String>> = steps(self.connection());
        let steps = steps.map_err(classify).map_err(|error| {
            let unknown = error.message.strip_prefix("no such column: ").and_then(|rest| rest.split(' ').next());
            let remedy = unknown.and_then(|name| selection.table.find_column(name).err()?.remedy);
            Error { remedy, ..error }
        })?;
        let indexed = !steps.iter().any(|step| step.starts_with("SCAN"));
        let total = self.estimated_total(&selection.table)?;
        let share = if selection.filter.is_true() { 1.0 } else { self.sampled_share(selection)? };
        Ok(Estimate { rows: (total as f64 * share) as u64, indexed })
    }

    /// RETURNING would buffer every row first. Under the write lock, a read sees the same ones.
    fn delete(&mut self, selection: &Selection, columns: &[Column], sink: Sink) -> Result<()> {
        let query = Query::new(selection.clone(), columns);
        let read = self.stream(&query, sink)?;
        match self.delete_unseen(std::slice::from_ref(selection))?[..] {
            [deleted] if deleted == read => Ok(()),
            _ => {
                Err(Error::refused(format!("a trigger on {} changed which rows the DELETE took", selection.table.name))
                    .remedy("Use --triggers skip."))
            }
        }
    }

    fn delete_unseen(&mut self, selections: &[Selection]) -> Result<Vec<u64>> {
        let delete = |selection| {
            self.connection().execute(&format!("DELETE {}", Statement::new(&SqliteDialect, selection).source()), [])
        };
        selections.iter().map(|selection| delete(selection).map(|rows| rows as u64).map_err(classify)).collect()
    }

    fn update(&mut self, selection: &Selection, values: &[(&Column, Value)]) -> Result<u64> {
        let update = Statement::new(&SqliteDialect, selection).update(values);
        self.connection().execute(&update, []).map(|rows| rows as u64).map_err(classify)
    }

    fn load(&mut self, loads: &mut [Load], stored: &mut dyn FnMut(usize, Rows) -> Result<()>) -> Result<()> {
        loads
            .iter_mut()
            .enumerate()
            .try_for_each(|(at, one)| load::load(self.connection(), one, &mut |rows| stored(at, rows)))
    }

    /// Inserting a row already does.
    fn advance_sequences(&mut self, _table: &Table) -> Result<()> {
        Ok(())
    }

    fn changes(&mut self) -> Result<Vec<Change>> {
        Err(Error::database("SQLite is always swept with keys off"))
    }

    fn stamp(&mut self, _root: &Table) -> Result<Stamp> {
        // VACUUM, which renumbers rows, also raises the schema's number.
        Ok(Stamp { layout: self.schema_number()?.to_string(), ..Stamp::default() })
    }

    fn fate(&mut self, _stamp: &Stamp) -> Result<Fate> {
        Ok(Fate::Unknown)
    }
}

impl Drop for SqliteSession {
    fn drop(&mut self) {
        self.rollback();
    }
}
