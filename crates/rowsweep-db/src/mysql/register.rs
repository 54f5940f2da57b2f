//! A record is a row, in a table of each database's own.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowsweep_core::{Error, ErrorKind, Result, Table};

use super::Server;
use super::dialect::{backquoted, string};
use super::link::Link;
use crate::{Found, Register, Slot};

fn table(database: &str, register: Register) -> String {
    format!("{}.{}", backquoted(database), register.name())
}

pub(super) fn records(
    link: &mut Link,
    server: &Server,
    register: Register,
    tables: &[Arc<Table>],
) -> Result<Vec<Found>> {
    let mut records = Vec::new();
    for schema in tables.iter().map(|table| &table.name.schema).chain([&None]).collect::<BTreeSet<_>>() {
        // The user of a console may have chosen another character set, and a limit on results.
        let table = table(schema.as_ref().unwrap_or(&server.database), register);
        match link.texts(&format!("SELECT CAST(record AS BINARY) FROM {table} LIMIT 1000000000")) {
            Err(error) if error.code() == "1146" => {}
            // A user who may not read it is not told whether it is there.
            Err(error) if error.kind == ErrorKind::Refused => {
                return Err(error.remedy("Grant this user SELECT on the whole database."));
            }
            rows => records.extend(rows?.concat().into_iter().map(|json| (schema.clone(), json))),
        }
    }
    Ok(records)
}

pub(super) fn add(link: &mut Link, server: &Server, slot: &Slot, json: &str) -> Result<()> {
    let table = table(&server.database, slot.register);
    let insert = format!("INSERT INTO {table} VALUES ({}, {})", string(slot.id), string(json));
    let inserted = link.run(&insert).or_else(|error| {
        if error.code() != "1146" {
            return Err(error);
        }
        // DDL would commit the transaction, so it goes by another connection.
        let create = format!("CREATE TABLE IF NOT EXISTS {table} (id char(16) PRIMARY KEY, record longtext NOT NULL) ENGINE = InnoDB CHARSET = utf8mb4");
        Link::connect(&server.target)?.run(&create).and_then(|()| link.run(&insert))
    });
    inserted.map_err(|error| {
        if error.kind == ErrorKind::Duplicate { Error { kind: ErrorKind::RowBusy, ..error } } else { error }
    })
}

pub(super) fn remove(link: &mut Link, server: &Server, slot: &Slot) -> Result<()> {
    link.run(&format!("DELETE FROM {} WHERE id = {}", table(&server.database, slot.register), string(slot.id)))
}
