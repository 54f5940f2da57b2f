//! Tells users' triggers from those that only keep a full-text index, which is corrupted if they don't fire.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rowsweep_core::{Event, Firing, Trigger};
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite::hooks::{AuthAction, AuthContext, Authorization};

use crate::sql::{double_quoted, list};

pub(super) struct Found {
    pub table: String,
    pub trigger: Trigger,
    pub sql: String,
    pub only_keeps_index: bool,
}

/// Each table that a trigger writes to, and whether it deletes there.
type Writes = BTreeMap<String, Vec<(String, bool)>>;

/// Asks SQLite which triggers a statement would run and what they would write, by preparing it.
fn writes_by_trigger(connection: &mut Connection, statement: &str) -> rusqlite::Result<Writes> {
    let seen = Arc::new(Mutex::new(Writes::new()));
    let recorder = seen.clone();
    connection.authorizer(Some(move |context: AuthContext| {
        if let Some(trigger) = context.accessor {
            recorder.lock().entry(trigger.to_owned()).or_default().extend(match context.action {
                AuthAction::Delete { table_name } => Some((table_name.to_owned(), true)),
                AuthAction::Insert { table_name } | AuthAction::Update { table_name, .. } => {
                    Some((table_name.to_owned(), false))
                }
                _ => None,
            });
        }
        Authorization::Allow
    }))?;
    let prepared = connection.prepare(statement).map(drop);
    connection.authorizer(None::<fn(AuthContext) -> Authorization>)?;
    prepared.map(|()| std::mem::take(&mut *seen.lock()))
}

pub(super) fn find(connection: &mut Connection) -> rusqlite::Result<Vec<Found>> {
    let search_indexes: Vec<String> = connection
        .prepare("SELECT name FROM sqlite_schema WHERE sql LIKE 'CREATE VIRTUAL TABLE%USING%fts%'")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    let defined: Vec<(String, String, String)> = connection
        .prepare(
            "SELECT t.name, g.name, g.sql FROM sqlite_schema g JOIN sqlite_schema t
             ON t.type = 'table' AND t.name = g.tbl_name COLLATE NOCASE WHERE g.type = 'trigger'",
        )?
        .query_map([], |row| row.try_into())?
        .collect::<Result<_, _>>()?;
    let mut found = Vec::new();
    for (table, name, sql) in defined {
        let quoted = double_quoted(&table);
        let columns: Vec<String> = connection
            .prepare("SELECT name FROM pragma_table_info(?1)")?
            .query_map([&table], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        let settings = list(&columns, |column| format!("{} = NULL", double_quoted(column)));
        for (event, statement) in [
            (Event::Delete, format!("DELETE FROM {quoted}")),
            (Event::Insert, format!("INSERT INTO {quoted} DEFAULT VALUES")),
            (Event::Update, format!("UPDATE {quoted} SET {settings}")),
        ] {
            let (keeps_index, only_keeps_index, hazard) = match writes_by_trigger(connection, &statement) {
                Ok(writes) => {
                    let Some(own) = writes.get(&name) else { continue };
                    let only_keeps_index =
                        !own.is_empty() && own.iter().all(|(table, _)| search_indexes.contains(table));
                    let victim =
                        writes.values().flatten().find(|(table, deletes)| *deletes && !search_indexes.contains(table));
                    (
                        own.iter().any(|(table, _)| search_indexes.contains(table)),
                        only_keeps_index,
                        victim.map(|(table, _)| format!("would delete rows of {table} that nothing has archived")),
                    )
                }
                Err(error) => {
                    (false, false, Some(format!("can't run outside its application: {}", super::classify(error))))
                }
            };
            let firing = if keeps_index { Firing::Always } else { Firing::Normal };
            let trigger = Trigger { name: name.clone(), event, firing, hazard };
            found.push(Found { table: table.clone(), trigger, sql: sql.clone(), only_keeps_index });
        }
    }
    Ok(found)
}

/// Switches triggers off for this connection. Temporary ones still fire, so the index keepers get temporary twins.
pub(super) fn skip_all_but_index_keepers(connection: &mut Connection) -> rusqlite::Result<()> {
    for keeper in find(connection)?.iter().filter(|found| found.only_keeps_index) {
        connection.execute_batch(&keeper.sql.replacen("CREATE TRIGGER", "CREATE TEMP TRIGGER IF NOT EXISTS", 1))?;
    }
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false).map(drop)
}
