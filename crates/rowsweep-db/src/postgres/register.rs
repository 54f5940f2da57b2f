//! A record is a view, with its JSON as the comment. A row would be published by FOR ALL TABLES, and stop every
//! subscriber that lacks its table.

use rowsweep_core::{Error, ErrorKind, Result, TableName};

use super::dialect::{qualified, string};
use super::link::Link;
use crate::{Found, Register, Slot};

fn view(slot: &Slot) -> String {
    qualified(&TableName { schema: slot.table.schema.clone(), name: format!("{}_{}", slot.register.name(), slot.id) })
}

pub(super) fn records(link: &Link, register: Register) -> Result<Vec<Found>> {
    let rows = link.texts(&format!(
        "SELECT nspname, obj_description(c.oid, 'pg_class') FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relname >= '{0}_' AND relname < '{0}`' AND relkind = 'v' AND relpersistence <> 't'",
        register.name()
    ))?;
    Ok(rows.into_iter().map(|row| (Some(row[0].clone()), row[1].clone())).collect())
}

pub(super) fn add(link: &Link, slot: &Slot, json: &str) -> Result<()> {
    let (view, json) = (view(slot), string(json));
    let created =
        link.run(&format!("CREATE VIEW {view} AS SELECT {json}::json AS record; COMMENT ON VIEW {view} IS {json}"));
    created.map_err(|error| match error.code() {
        "42P07" | "23505" | "42710" => Error { kind: ErrorKind::RowBusy, ..error },
        _ => error,
    })
}

pub(super) fn remove(link: &Link, slot: &Slot) -> Result<()> {
    link.run(&format!("DROP VIEW {}", view(slot)))
}
