//! Who will see our deletes, other than the application.

use std::sync::Arc;

use rowsweep_core::{Note, Result, Table};

use super::dialect::regclass;
use super::link::Link;

pub(super) fn notes(link: &Link, tables: &[Arc<Table>]) -> Result<Vec<Note>> {
    let mut notes = Vec::new();
    for table in tables {
        let publications = link.texts(&format!(
            "SELECT DISTINCT p.pubname FROM pg_publication p, pg_get_publication_tables(p.pubname) t \
             WHERE p.pubdelete AND coalesce(pg_partition_root(t.relid), t.relid) = coalesce(pg_partition_root({0}), {0}) ORDER BY 1",
            regclass(&table.name),
        ))?;
        for publication in publications.concat() {
            let mut message =
                format!("Publication {publication} passes the deletes from {} on to its subscribers.", table.name);
            if table.key.is_empty() {
                message += " With no key, they may scan their whole table for each row, and fall far behind.";
            }
            notes.push(Note::new("publication", message));
        }
    }
    let slots =
        link.texts("SELECT slot_name FROM pg_replication_slots WHERE database = current_database() ORDER BY 1")?;
    notes.extend(
        slots
            .concat()
            .iter()
            .map(|slot| Note::new("slot", format!("Logical replication slot {slot} will see the deletes."))),
    );
    Ok(notes)
}
