//! Hides a transaction from the backend's subscription, and keeps the aged marks.
//!
//! A mark is a view, with its facts as the comment. A row would be published by FOR ALL TABLES, and stop every
//! subscriber that lacks its table.

use rowsweep_core::{Error, ErrorKind, Result, TableName};

use super::dialect::{qualified, string};
use super::link::Link;
use crate::aging::MARKS;
use crate::{Mark, Veil};

/// One session at a time can hold an origin.
pub(super) const ORIGINS: [&str; 4] = ["rowsweep_0", "rowsweep_1", "rowsweep_2", "rowsweep_3"];
pub(super) const MARKER: &str = "_rowsweep._rowsweep_marker";

const RESET: &str = "SELECT pg_replication_origin_session_reset() WHERE pg_replication_origin_session_is_setup();";

/// What comes before the transaction's first change.
pub(super) fn opening(veil: Option<Veil>) -> String {
    match veil {
        Some(Veil::Origin) => format!(
            "DO $$ DECLARE origin text; BEGIN FOREACH origin IN ARRAY '{{{}}}'::text[] LOOP
               BEGIN PERFORM pg_replication_origin_session_setup(origin); RETURN; EXCEPTION WHEN object_in_use THEN END;
             END LOOP; RAISE lock_not_available USING MESSAGE = 'every replication origin of rowsweep is in use'; END $$;",
            ORIGINS.join(",")
        ),
        Some(_) => format!("INSERT INTO {MARKER} VALUES (txid_current()); DELETE FROM {MARKER} WHERE id = txid_current();"),
        None => String::new(),
    }
}

/// An origin outlives its transaction, and a pooler would hand it to the application. Each change has it by now.
pub(super) fn before_commit(veil: Option<Veil>) -> String {
    if veil == Some(Veil::Origin) { format!("SET CONSTRAINTS ALL IMMEDIATE; {RESET}") } else { String::new() }
}

/// It goes in one message with the ROLLBACK, and so to the same server connection.
pub(super) fn after_rollback(veil: Option<Veil>) -> &'static str {
    if veil == Some(Veil::Origin) { RESET } else { "" }
}

fn view(table: &TableName) -> String {
    qualified(&TableName { schema: table.schema.clone(), name: format!("{MARKS}_{}", Mark::id(table)) })
}

pub(super) fn marks(link: &Link) -> Result<Vec<Mark>> {
    let sql = format!(
        "SELECT obj_description(oid, 'pg_class') FROM pg_class WHERE relname >= '{MARKS}_' AND relname < '{MARKS}`' AND relkind = 'v'"
    );
    link.texts(&sql)?.concat().iter().map(|json| Mark::from_json(json)).collect()
}

pub(super) fn add_mark(link: &Link, mark: &Mark) -> Result<()> {
    let (view, json) = (view(&mark.table), string(mark.to_json()));
    link.run(&format!("CREATE VIEW {view} AS SELECT {json}::json AS mark; COMMENT ON VIEW {view} IS {json}")).map_err(
        |error| match error.code() {
            "42P07" | "23505" | "42710" => Error { kind: ErrorKind::RowBusy, ..error },
            _ => error.context(format!("could not mark {} as aged", mark.table)),
        },
    )
}

pub(super) fn remove_mark(link: &Link, table: &TableName) -> Result<()> {
    link.run(&format!("DROP VIEW {}", view(table)))
}
