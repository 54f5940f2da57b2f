//! What a source and its replica need, so that aged rows stay in the replica.

use std::time::Duration;

use rowsweep_core::{Error, Note, Relation, Result};

use super::dialect::{backquoted, qualified, string};
use super::veil::{LAST_NUMBER, reserved_uuids};
use crate::aging::{check_same_engine, not_replicating};
use crate::{Database, Need, Readiness, Side, Twin, Veil};

fn ask(database: &dyn Database, sql: &str) -> Result<String> {
    Ok(database.administer(sql)?.concat().concat())
}

fn is_mariadb(database: &dyn Database) -> Result<bool> {
    Ok(ask(database, "SELECT VERSION()")?.contains("MariaDB"))
}

fn is_replica(database: &dyn Database) -> Result<bool> {
    Ok(!database
        .administer(if is_mariadb(database)? { "SHOW ALL REPLICAS STATUS" } else { "SHOW REPLICA STATUS" })?
        .is_empty())
}

pub(super) fn readiness(front: &dyn Database, backend: &dyn Database, tables: &[Twin]) -> Result<Readiness> {
    let (mut readiness, on_mariadb) = (Readiness::default(), is_mariadb(front)?);
    if ask(front, "SELECT @@log_bin")? != "1" {
        return Ok(readiness);
    }
    check_same_engine(front, backend)?;
    if is_mariadb(backend)? != on_mariadb || !is_replica(backend)? {
        return Err(not_replicating(front, backend));
    }
    readiness.veil = Some(if on_mariadb { Veil::SkipFlag } else { Veil::ReservedGtid });
    let (set, exec_mode) =
        if on_mariadb { ("SET GLOBAL", "slave_exec_mode") } else { ("SET PERSIST", "replica_exec_mode") };
    if on_mariadb {
        need_filter(&mut readiness, front, backend)?;
    } else {
        need_reserved_gtids(&mut readiness, front, backend)?;
    }
    let by_statement = ask(front, "SELECT @@global.binlog_format")? != "ROW";
    let why = "Log rows, since a statement would match aged rows in the backend too. Open connections keep the old format, so have the application reconnect";
    readiness.step(Side::Frontend, Need::Guard, why, by_statement.then(|| format!("{set} binlog_format = ROW")));
    let overwrites = ask(backend, &format!("SELECT @@global.{exec_mode}"))
        .or_else(|_| ask(backend, "SELECT @@global.slave_exec_mode"))?
        != "STRICT";
    readiness.step(
        Side::Backend,
        Need::Guard,
        "If a key is used again, stop rather than overwrite the aged row",
        overwrites.then(|| format!("{set} {exec_mode} = STRICT")),
    );
    for key in tables.iter().flat_map(|table| &table.outgoing) {
        let why = format!(
            "Drop the foreign key {key}, by which a later delete from {} would take aged rows, or stop replication. Rows that the frontend cascades away may then stay here",
            key.parent
        );
        let drop = |name| {
            format!(
                "SET sql_log_bin = 0; ALTER TABLE {} DROP FOREIGN KEY {}; SET sql_log_bin = 1",
                qualified(&key.child),
                backquoted(name)
            )
        };
        readiness.step(Side::Backend, Need::Guard, why, backend.key_name(key).as_deref().map(drop));
    }
    note_the_rest(&mut readiness, front, backend, on_mariadb)?;
    Ok(readiness)
}

fn need_filter(readiness: &mut Readiness, front: &dyn Database, backend: &dyn Database) -> Result<()> {
    let is_filtering = ask(backend, "SELECT @@global.replicate_events_marked_for_skip")?.starts_with("FILTER");
    let filter =
        ["STOP ALL REPLICAS", "SET GLOBAL replicate_events_marked_for_skip = FILTER_ON_SLAVE", "START ALL REPLICAS"];
    readiness.step(
        Side::Backend,
        Need::Hiding,
        "Skip the events that are marked for it",
        filter.map(str::to_owned).into_iter().filter(|_| !is_filtering),
    );
    let mut unsaved = Vec::new();
    for (side, database, name, value) in [
        ("backend", backend, "replicate_events_marked_for_skip", "FILTER_ON_SLAVE"),
        ("frontend", front, "binlog_format", "ROW"),
    ] {
        let origin = ask(
            database,
            &format!(
                "SELECT GLOBAL_VALUE_ORIGIN FROM information_schema.SYSTEM_VARIABLES WHERE VARIABLE_NAME = '{name}'"
            ),
        )?;
        unsaved.extend(
            (!["CONFIG", "COMMAND-LINE"].contains(&origin.as_str()))
                .then(|| format!("{name} = {value} to the {side}'s option file")),
        );
    }
    if !unsaved.is_empty() {
        readiness.notes.push(Note::new(
            "unsaved",
            format!(
                "MariaDB forgets SET GLOBAL at a restart, which could cost aged rows. Add {}.",
                unsaved.join(", and ")
            ),
        ));
    }
    Ok(())
}

fn need_reserved_gtids(readiness: &mut Readiness, front: &dyn Database, backend: &dyn Database) -> Result<()> {
    for database in [front, backend] {
        if ask(database, "SELECT @@global.gtid_mode")? != "ON" {
            return Err(Error::refused(format!(
                "MySQL hides a delete by its GTID, and {} has them off",
                database.identity().label
            ))
            .remedy("Set gtid_mode = ON on both servers."));
        }
    }
    let reserved = reserved_uuids().map(|uuid| format!("{uuid}:1-{LAST_NUMBER}")).collect::<Vec<_>>().join(",");
    let open = ask(backend, &format!("SELECT GTID_SUBTRACT('{reserved}', @@global.gtid_executed)"))?.replace('\n', "");
    let purge = (!open.is_empty()).then(|| format!("SET GLOBAL gtid_purged = {}", string(&format!("+{open}"))));
    readiness.step(
        Side::Backend,
        Need::Hiding,
        "Count the GTIDs that rowsweep reserves as executed, so that they are skipped",
        purge,
    );
    Ok(())
}

fn note_the_rest(
    readiness: &mut Readiness,
    front: &dyn Database,
    backend: &dyn Database,
    on_mariadb: bool,
) -> Result<()> {
    let own = ask(backend, "SELECT @@server_id")?;
    let others = front.administer(if on_mariadb { "SHOW REPLICA HOSTS" } else { "SHOW REPLICAS" }).map(|replicas| {
        let others = replicas.iter().filter(|replica| replica[0] != own);
        others
            .map(|replica| format!("server {} at {}:{}", replica[0], replica[1], replica[2]))
            .collect::<Vec<_>>()
            .join(", ")
    });
    let others = others.unwrap_or_else(|error| format!("this user can't list them ({})", error.message));
    if !others.is_empty() {
        readiness.notes.push(Note::new(
            "consumers",
            format!("Other replicas will receive the deletes, as a standby should: {others}."),
        ));
    }
    if is_replica(front).unwrap_or(false) {
        readiness.notes.push(Note::new(
            "reverse",
            "The frontend is itself a replica. From the backend, a new copy would bring the aged rows back.",
        ));
    }
    let unguarded = "This engine allows no guard against TRUNCATE or DROP TABLE, which replicate and would destroy the aged rows. A key that is used again stops replication, and leaves the aged row as it is.";
    readiness.notes.push(Note::new("unguarded", unguarded));
    Ok(())
}

pub(super) fn key_name(database: &dyn Database, key: &Relation) -> Option<String> {
    let schema = key.child.schema.as_deref().map_or("DATABASE()".to_owned(), string);
    let [child, parent, column] =
        [&key.child.name, &key.parent.name, key.child_columns.first()?].map(|name| string(name));
    let sql = format!(
        "SELECT CONSTRAINT_NAME FROM information_schema.KEY_COLUMN_USAGE
         WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {child} AND REFERENCED_TABLE_NAME = {parent} AND COLUMN_NAME = {column}"
    );
    database.administer(&sql).ok()?.concat().pop()
}

pub(super) fn wait_for(front: &dyn Database, backend: &dyn Database, patience: Duration) -> Result<bool> {
    let seconds = patience.as_secs();
    if !is_mariadb(front)? {
        let executed = string(&ask(front, "SELECT @@global.gtid_executed")?);
        return Ok(ask(backend, &format!("SELECT WAIT_FOR_EXECUTED_GTID_SET({executed}, {seconds})"))? == "0");
    }
    front.seal();
    let place = string(&ask(front, "SELECT @@global.gtid_binlog_pos")?);
    Ok(ask(backend, &format!("SELECT MASTER_GTID_WAIT({place}, {seconds})"))? == "0")
}
