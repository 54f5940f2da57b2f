//! Hides a transaction from the backend's subscription.

use crate::Veil;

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
