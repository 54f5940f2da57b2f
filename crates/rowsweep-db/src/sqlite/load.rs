//! Inserts rows, and reads them back.

use std::ops::Range;

use rowsweep_core::{Condition, Key, KeyMatch, Result, Rows, Selection, Value};
use rusqlite::types::ValueRef;
use rusqlite::{CachedStatement, Connection, ffi};

use super::classify;
use super::dialect::SqliteDialect;
use super::reader::Reader;
use crate::sql::{Statement, double_quoted, list, on_conflict};
use crate::{Load, Loading, Query, Sink};

/// A statement of many rows opens the table and its indexes once.
const VALUES_AT_ONCE: usize = 1000;

pub(super) fn load(connection: &Connection, load: &mut Load, stored: Sink) -> Result<()> {
    match load.manner {
        Loading::Insert => insert(connection, load, stored),
        Loading::Overwrite => overwrite(connection, load, stored),
        Loading::Rehearse => rehearse(connection, load, stored),
    }
}

fn overwrite(connection: &Connection, load: &mut Load, stored: Sink) -> Result<()> {
    let key = load.table.key_columns();
    let own_key: Vec<usize> =
        key.iter().filter_map(|key| load.columns.iter().position(|column| column.name == key.name)).collect();
    let (mut statement, mut keys) = (prepare(connection, &load.table.name.name, load, 1)?, Vec::new());
    for rows in &mut load.chunks {
        let rows = rows?;
        execute_each(&mut statement, &rows)?;
        keys.extend((0..rows.len()).map(|row| rows.key(row, &own_key)));
    }
    let selection = Selection::new(load.table, Condition::TRUE).matching(KeyMatch::own(&key, keys));
    read(connection, &Statement::select(&SqliteDialect, &Query::new(selection, load.columns)), load, stored)
}

fn rehearse(connection: &Connection, load: &mut Load, stored: Sink) -> Result<()> {
    const STAGE: &str = "_rowsweep_stage";
    let (table, columns) = (double_quoted(&load.table.name.name), list(load.columns, |c| double_quoted(&c.name)));
    let create = format!(
        "DROP TABLE IF EXISTS temp.{STAGE}; CREATE TEMP TABLE {STAGE} AS SELECT {columns} FROM {table} LIMIT 0"
    );
    connection.execute_batch(&create).map_err(classify)?;
    let mut statement = prepare(connection, STAGE, load, 1)?;
    load.chunks.try_for_each(|rows| execute_each(&mut statement, &rows?))?;
    read(connection, &format!("SELECT {columns} FROM {STAGE}"), load, stored)
}

fn execute_each(statement: &mut CachedStatement, rows: &Rows) -> Result<()> {
    let execute = |row| bind(statement, rows, row..row + 1, None).and_then(|()| statement.raw_execute().map(drop));
    (0..rows.len()).try_for_each(execute).map_err(classify)
}

fn read(connection: &Connection, sql: &str, load: &Load, stored: Sink) -> Result<()> {
    let mut reader = Reader::new(load.columns.iter().map(|column| column.kind).collect(), stored);
    reader.read(&mut connection.prepare(sql).map_err(classify)?, [])?;
    reader.finish().map(drop)
}

fn insert(connection: &Connection, load: &mut Load, stored: Sink) -> Result<()> {
    let (table, name) = (load.table, &load.table.name.name);
    let locator: Option<Vec<usize>> =
        table.locator.iter().map(|key| load.columns.iter().position(|column| column.name == key.name)).collect();
    let row_id = load.columns.iter().position(|column| column.address.is_some());
    // A row that brings no id of its own has to be asked for the one that it got.
    let at_once = if locator.is_some() { (VALUES_AT_ONCE / load.columns.len().max(1)).max(1) } else { 1 };
    let (mut many, mut one) = (prepare(connection, name, load, at_once)?, prepare(connection, name, load, 1)?);
    let mut inserted = Inserted::default();
    for rows in &mut load.chunks {
        let rows = rows?;
        let mut next = 0;
        while next < rows.len() {
            let (statement, count) = if rows.len() - next >= at_once { (&mut many, at_once) } else { (&mut one, 1) };
            let outcome = bind(statement, &rows, next..next + count, None).and_then(|()| statement.raw_execute());
            let id_is_taken = row_id.is_some()
                && outcome
                    .as_ref()
                    .is_err_and(|error| error.sqlite_extended_error_code() == Some(ffi::SQLITE_CONSTRAINT_ROWID));
            let done =
                if id_is_taken { connection.changes() as usize } else { outcome.map(|_| count).map_err(classify)? };
            match &locator {
                Some(locator) => (next..next + done).for_each(|row| inserted.add(&rows, row, locator)),
                None => inserted.add_id(connection.last_insert_rowid()),
            }
            next += done;
            // Row ids are reused, and are not data: if another row has this one's now, it takes a new one.
            if id_is_taken {
                bind(&mut one, &rows, next..next + 1, row_id).and_then(|()| one.raw_execute()).map_err(classify)?;
                inserted.add_id(connection.last_insert_rowid());
                next += 1;
            }
        }
    }
    inserted.read(connection, load, stored)
}

/// OR FAIL overrides a schema's ON CONFLICT REPLACE, which would overwrite a live row. It leaves the undoing to our
/// rollback, and so needs no journal for the statement.
fn prepare<'a>(connection: &'a Connection, table: &str, load: &Load, rows: usize) -> Result<CachedStatement<'a>> {
    let row = format!("({})", list(load.columns, |_| "?".to_owned()));
    let sql = format!(
        "INSERT OR FAIL INTO {} ({}) VALUES {}{}",
        double_quoted(table),
        list(load.columns, |column| column.address.clone().unwrap_or_else(|| double_quoted(&column.name))),
        list(0..rows, |_| row.clone()),
        on_conflict(load),
    );
    connection.prepare_cached(&sql).map_err(classify)
}

fn bind(
    statement: &mut CachedStatement,
    rows: &Rows,
    range: Range<usize>,
    left_out: Option<usize>,
) -> rusqlite::Result<()> {
    let mut parameter = 0_usize;
    for row in range {
        for column in 0..rows.width() {
            parameter += 1;
            let mut bind = |value: ValueRef| statement.raw_bind_parameter(parameter, value);
            match rows.value(row, column) {
                _ if left_out == Some(column) => bind(ValueRef::Null),
                Value::Null => bind(ValueRef::Null),
                Value::Int(number) => bind(ValueRef::Integer(number)),
                Value::Real(real) => bind(ValueRef::Real(real.get())),
                Value::Text(bytes) => bind(ValueRef::Text(&bytes)),
                Value::Blob(bytes) => bind(ValueRef::Blob(&bytes)),
                other => bind(ValueRef::Text(other.to_string().as_bytes())),
            }?;
        }
    }
    Ok(())
}

/// The locators of the rows that went in. Whole numbers are kept as runs, which are quick to read.
#[derive(Default)]
struct Inserted {
    runs: Vec<(i64, i64)>,
    others: Vec<Key>,
}

impl Inserted {
    fn add(&mut self, rows: &Rows, row: usize, locator: &[usize]) {
        match rows.value(row, locator[0]) {
            Value::Int(id) if locator.len() == 1 => self.add_id(id),
            _ => self.others.push(rows.key(row, locator)),
        }
    }

    fn add_id(&mut self, id: i64) {
        match self.runs.last_mut() {
            Some((_, last)) if last.checked_add(1) == Some(id) => *last = id,
            _ => self.runs.push((id, id)),
        }
    }

    fn read(self, connection: &Connection, load: &Load, stored: Sink) -> Result<()> {
        let select = |selection| Statement::select(&SqliteDialect, &Query::new(selection, load.columns));
        let mut reader = Reader::new(load.columns.iter().map(|column| column.kind).collect(), stored);
        let id =
            list(load.table.locator.iter().take(1), |id| id.address.clone().unwrap_or_else(|| double_quoted(&id.name)));
        let in_run = Selection::new(load.table, Condition::Sql(format!("{id} BETWEEN ?1 AND ?2")));
        let mut in_run = connection.prepare_cached(&select(in_run)).map_err(classify)?;
        self.runs.into_iter().try_for_each(|run| reader.read(&mut in_run, run))?;
        reader.read(
            &mut connection.prepare(&select(Selection::located(load.table, self.others))).map_err(classify)?,
            [],
        )?;
        reader.finish().map(drop)
    }
}
