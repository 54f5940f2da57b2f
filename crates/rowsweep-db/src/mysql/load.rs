//! Inserts rows, and reads them back.

use rowsweep_core::{Column, Condition, Key, Result, Rows, Selection, Value};

use super::dialect::{backquoted, parts_of, qualified, write_literal};
use super::json;
use super::link::Link;
use super::session::MySqlSession;
use crate::sql::{Statement, list, overwritten};
use crate::{Load, Loading, Query, Session, Sink};

/// Well under the least `max_allowed_packet` that a server has by default.
const STATEMENT_BYTES: usize = 1 << 20;
const STAGE: &str = "_rowsweep_stage";

pub(super) fn load(session: &mut MySqlSession, load: &mut Load, stored: Sink) -> Result<()> {
    let (table, key) = (load.table, load.table.key_columns());
    let own_key: Option<Vec<usize>> =
        key.iter().map(|key| load.columns.iter().position(|column| column.name == key.name)).collect();
    if let Some(own_key) = own_key.filter(|key| !key.is_empty() && load.manner != Loading::Rehearse) {
        let keys = insert(session.link()?, &qualified(&table.name), load, &own_key)?;
        return keys
            .chunks(10_000)
            .try_for_each(|keys| session.read(&Query::new(Selection::located(table, keys), load.columns), stored));
    }
    // Nothing finds keyless rows again, so they are read back from a table with the same columns, on their way in.
    let (name, columns) = (qualified(&table.name), column_names(load.columns));
    let link = session.link()?;
    link.run(&format!(
        "DROP TEMPORARY TABLE IF EXISTS {STAGE}; CREATE TEMPORARY TABLE {STAGE} SELECT {columns} FROM {name} LIMIT 0"
    ))?;
    insert(link, STAGE, load, &[])?;
    if load.manner != Loading::Rehearse {
        link.run(&format!("INSERT INTO {name} ({columns}) SELECT {columns} FROM {STAGE}"))?;
    }
    let staged = Selection { alias: STAGE.to_owned(), ..Selection::new(table, Condition::TRUE) };
    let outputs = Statement::new(&session.dialect(), &staged).outputs(load.columns);
    session.stream(&format!("SELECT {outputs} FROM {STAGE}"), load.columns, stored).map(drop)
}

fn column_names(columns: &[Column]) -> String {
    list(columns, |column| backquoted(&column.name))
}

/// Returns each row's `key`.
fn insert(link: &mut Link, table: &str, load: &mut Load, key: &[usize]) -> Result<Vec<Key>> {
    let start = format!("INSERT INTO {table} ({}) VALUES ", column_names(load.columns));
    let settings = list(overwritten(load), |column| format!("{0} = VALUES({0})", backquoted(&column.name)));
    let end =
        if load.manner == Loading::Overwrite { format!(" ON DUPLICATE KEY UPDATE {settings}") } else { String::new() };
    let (mut keys, mut sql) = (Vec::new(), start.clone());
    for rows in &mut load.chunks {
        let rows = rows?;
        for row in 0..rows.len() {
            let used_variables = write_row(link, &rows, row, load.columns, &mut sql)?;
            keys.extend((!key.is_empty()).then(|| rows.key(row, key)));
            if used_variables || sql.len() > STATEMENT_BYTES || row + 1 == rows.len() {
                sql.pop();
                sql += &end;
                link.run(&sql)?;
                sql.clone_from(&start);
            }
        }
    }
    Ok(keys)
}

/// A large value goes ahead, in parts, into a variable: as a literal it could outgrow the packet that it once fitted.
fn write_row(link: &mut Link, rows: &Rows, row: usize, columns: &[Column], sql: &mut String) -> Result<bool> {
    let mut used_variables = false;
    sql.push('(');
    for (at, column) in columns.iter().enumerate() {
        match rows.value(row, at) {
            Value::Text(text) if parts_of(column).0 == "json" => {
                *sql += &json::literal(&String::from_utf8_lossy(&text))
            }
            ref large @ (Value::Text(ref bytes) | Value::Blob(ref bytes)) if bytes.len() > STATEMENT_BYTES => {
                link.run(&format!("SET @v{at} = X''"))?;
                bytes
                    .chunks(STATEMENT_BYTES)
                    .try_for_each(|part| link.run(&format!("SET @v{at} = CONCAT(@v{at}, X'{}')", hex::encode(part))))?;
                let is_unicode = matches!(large, Value::Text(_)) && str::from_utf8(bytes).is_ok();
                *sql += &if is_unicode { format!("CONVERT(@v{at} USING utf8mb4)") } else { format!("@v{at}") };
                used_variables = true;
            }
            value => write_literal(&value, column, sql),
        }
        sql.push(',');
    }
    sql.pop();
    *sql += "),";
    Ok(used_variables)
}
