//! Inserts rows, and reads them back.

use rowsweep_core::{Column, Key, Result, Rows, Selection, Value};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Statement, ffi};

use super::classify;
use super::dialect::SqliteDialect;
use super::session::stream;
use crate::sql::{self, double_quoted, list};
use crate::{Load, Query, Sink};

pub(super) fn load(connection: &Connection, load: &mut Load, stored: Sink) -> Result<()> {
    let table = load.table;
    // OR ABORT overrides a schema's ON CONFLICT REPLACE, which would overwrite a live row.
    let insert = format!(
        "INSERT OR ABORT INTO {} ({}) VALUES ({})",
        double_quoted(&table.name.name),
        list(load.columns, |column| column.address.clone().unwrap_or_else(|| double_quoted(&column.name))),
        list(load.columns, |_| "?".to_owned()),
    );
    let mut insert = connection.prepare(&insert).map_err(classify)?;
    let row_id = load.columns.iter().position(|column| column.address.is_some());
    let has_row_ids = table.locator.iter().any(|column| column.address.is_some());
    let own_locator: Vec<usize> =
        table.locator.iter().filter_map(|key| load.columns.iter().position(|c| c.name == key.name)).collect();
    let mut locators: Vec<Key> = Vec::new();
    for rows in &mut load.chunks {
        let rows = rows?;
        for row in 0..rows.len() {
            insert_row(&mut insert, &rows, row, row_id).map_err(classify)?;
            locators.push(if has_row_ids {
                [Value::Int(connection.last_insert_rowid())].into()
            } else {
                rows.key(row, &own_locator)
            });
        }
    }
    read_back(connection, Selection::located(table, locators), load.columns, stored)
}

fn read_back(connection: &Connection, selection: Selection, columns: &[Column], stored: Sink) -> Result<()> {
    let query = Query::new(selection, columns);
    stream(connection, &sql::Statement::select(&SqliteDialect, &query), &query.kinds(), stored).map(drop)
}

fn insert_row(insert: &mut Statement, rows: &Rows, row: usize, row_id: Option<usize>) -> rusqlite::Result<()> {
    for column in 0..rows.width() {
        let value = rows.value(row, column);
        let text;
        let bound = match &value {
            Value::Null => ValueRef::Null,
            Value::Int(number) => ValueRef::Integer(*number),
            Value::Real(real) => ValueRef::Real(real.get()),
            Value::Text(bytes) => ValueRef::Text(bytes),
            Value::Blob(bytes) => ValueRef::Blob(bytes),
            other => {
                text = other.to_string();
                ValueRef::Text(text.as_bytes())
            }
        };
        insert.raw_bind_parameter(column + 1, bound)?;
    }
    match (insert.raw_execute(), row_id) {
        // Row ids are reused, and are not data: if another row has this one's now, it takes a new one.
        (Err(error), Some(row_id)) if error.sqlite_extended_error_code() == Some(ffi::SQLITE_CONSTRAINT_ROWID) => {
            insert.raw_bind_parameter(row_id + 1, rusqlite::types::Null)?;
            insert.raw_execute().map(drop)
        }
        (outcome, _) => outcome.map(drop),
    }
}
