//! Loads rows by COPY, as text, which every type reads, and reads them back.

use std::pin::pin;

use bytes::Bytes;
use futures_util::SinkExt;
use rowsweep_core::{Column, Condition, Key, KeyMatch, Kind, Result, Rows, Selection, Value};

use super::dialect::{PostgresDialect, qualified, regclass};
use super::errors::classify;
use super::link::Link;
use super::session::PostgresSession;
use crate::sql::{Statement, double_quoted, list, on_conflict};
use crate::{Load, Loading, Session, Sink};

const MESSAGE_BYTES: usize = 128 << 10;
const STAGE: &str = "_rowsweep_stage";

pub(super) fn load(
    session: &mut PostgresSession,
    loads: &mut [Load],
    stored: &mut dyn FnMut(usize, Rows) -> Result<()>,
) -> Result<()> {
    let link = session.link()?;
    let found_by = match loads {
        [load] if load.manner == Loading::Rehearse => {
            stage(link, load, 0)?;
            let staged = Selection { alias: format!("{STAGE}0"), ..Selection::new(load.table, Condition::TRUE) };
            let outputs = Statement::new(&PostgresDialect, &staged).outputs(load.columns);
            let sql = format!("SELECT {outputs} FROM pg_temp.{STAGE}0");
            return session.stream(&sql, kinds(load), &mut |rows| stored(0, rows));
        }
        // No index finds these rows again, so the INSERT has to return them.
        [load] if load.finder.is_empty() => {
            let selection = Selection::new(load.table, Condition::TRUE);
            let (insert, _) = stage(link, load, 0)?;
            let sql =
                format!("{insert} RETURNING {}", Statement::new(&PostgresDialect, &selection).outputs(load.columns));
            return session.stream(&sql, kinds(load), &mut |rows| stored(0, rows));
        }
        [load] if load.manner == Loading::Insert => vec![copy(link, &qualified(&load.table.name), "", load)?],
        // Keys are checked when a statement ends, so tables that refer to each other go in by one.
        _ => {
            let staged = loads.iter_mut().enumerate().map(|(at, load)| stage(link, load, at));
            let (inserts, found_by): (Vec<_>, Vec<_>) = staged.collect::<Result<Vec<_>>>()?.into_iter().unzip();
            link.run(&format!(
                "WITH {} SELECT",
                list(inserts.iter().enumerate(), |(at, sql)| format!("i{at} AS ({sql})"))
            ))?;
            found_by
        }
    };
    for (at, (load, keys)) in loads.iter().zip(found_by).enumerate() {
        let mut selection = Selection::new(load.table, Condition::Sql("xmin = pg_current_xact_id()::xid".to_owned()));
        if !load.finder.is_empty() {
            let finder: Vec<Column> = load.finder.iter().map(|&at| load.columns[at].clone()).collect();
            selection = selection.matching(KeyMatch::own(&finder, keys));
        }
        session.read(&crate::Query::new(selection, load.columns), &mut |rows| stored(at, rows))?;
    }
    Ok(())
}

/// Frozen rows are quick to read back, and a key is quicker to build at the end than row by row.
pub(super) fn fill(session: &mut PostgresSession, load: &mut Load, stored: Sink) -> Result<bool> {
    let (link, table) = (session.link()?, qualified(&load.table.name));
    link.run(&format!("SET LOCAL lock_timeout = '10s'; LOCK {table}"))?;
    if link.texts(&format!("SELECT EXISTS (SELECT FROM {table})"))? != [["f"]] {
        return Ok(false);
    }
    let keys = link.texts(&format!("SELECT quote_ident(conname), pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = {} AND contype = 'p'", regclass(&load.table.name)))?;
    keys.iter().try_for_each(|key| link.run(&format!("ALTER TABLE {table} DROP CONSTRAINT {}", key[0])))?;
    link.run(&format!("TRUNCATE {table}"))?;
    copy(link, &table, "(FREEZE)", load)?;
    keys.iter().try_for_each(|key| link.run(&format!("ALTER TABLE {table} ADD CONSTRAINT {} {}", key[0], key[1])))?;
    session.read(&crate::Query::new(Selection::new(load.table, Condition::TRUE), load.columns), stored).map(|()| true)
}

fn kinds(load: &Load) -> Vec<Kind> {
    load.columns.iter().map(|column| column.kind).collect()
}

fn column_names(load: &Load) -> String {
    list(load.columns, |column| double_quoted(&column.name))
}

/// Copies the rows to a temporary table. Returns the INSERT that takes them from there, and their finder keys.
fn stage(link: &Link, load: &mut Load, number: usize) -> Result<(String, Vec<Key>)> {
    let (table, columns, stage) = (qualified(&load.table.name), column_names(load), format!("pg_temp.{STAGE}{number}"));
    link.run(&format!(
        "DROP TABLE IF EXISTS {stage}; CREATE TEMPORARY TABLE {stage} ON COMMIT DROP AS SELECT {columns} FROM {table} WITH NO DATA"
    ))?;
    let keys = copy(link, &stage, "", load)?;
    let insert = format!("INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {stage}");
    Ok((insert + &on_conflict(load), keys))
}

/// Returns the rows' finder keys.
fn copy(link: &Link, table: &str, options: &str, load: &mut Load) -> Result<Vec<Key>> {
    let statement = format!("COPY {table} ({}) FROM STDIN {options}", column_names(load));
    let mut sink = pin!(link.wait(link.client.copy_in::<_, Bytes>(&statement)).map_err(classify)?);
    let mut keys: Vec<Key> = Vec::new();
    for rows in &mut load.chunks {
        let rows = rows?;
        let mut message = Vec::with_capacity(2 * MESSAGE_BYTES);
        for row in 0..rows.len() {
            write_row(&rows, row, &mut message);
            if message.len() >= MESSAGE_BYTES || row + 1 == rows.len() {
                let full = std::mem::replace(&mut message, Vec::with_capacity(2 * MESSAGE_BYTES));
                link.wait(sink.send(full.into())).map_err(classify)?;
            }
            // Siblings lie together, so this drops nearly every repeat.
            if !keys.last().is_some_and(|last| last.iter().map(Value::borrowed).eq(rows.values(row, load.finder))) {
                keys.push(rows.key(row, load.finder));
            }
        }
    }
    link.wait(sink.finish()).map_err(classify)?;
    Ok(keys)
}

fn write_row(rows: &Rows, row: usize, out: &mut Vec<u8>) {
    for column in 0..rows.width() {
        match rows.value(row, column) {
            Value::Null => out.extend_from_slice(b"\\N"),
            Value::Text(text) => write_escaped(&text, out),
            blob @ Value::Blob(_) => {
                out.push(b'\\');
                blob.write_text(out);
            }
            other => other.write_text(out),
        }
        out.push(if column + 1 == rows.width() { b'\n' } else { b'\t' });
    }
}

fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    // No early exit, so that the compiler checks many bytes at once.
    if !text.iter().fold(false, |special, &byte| special | (byte < b' ') | (byte == b'\\')) {
        return out.extend_from_slice(text);
    }
    for &byte in text {
        match byte {
            b'\\' => out.extend_from_slice(b"\\\\"),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            _ => out.push(byte),
        }
    }
}
