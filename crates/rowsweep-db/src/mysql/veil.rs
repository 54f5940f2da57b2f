//! Hides a transaction from the backend's replication.

use rowsweep_core::{Error, ErrorKind, Result};

use super::link::Link;
use crate::Veil;

/// The last number that a GTID can have.
pub(super) const LAST_NUMBER: i64 = i64::MAX - 1;

/// A number that is used twice skips its transaction, so each is under a lock, and one session at a time has it.
pub(super) fn reserved_uuids() -> impl Iterator<Item = String> {
    (0..4).map(|slot| format!("726f7773-7765-6570-6167-65000000000{slot}"))
}

/// It must come before the transaction. Ending that releases every named lock.
pub(super) fn put_on(link: &mut Link, veil: Option<Veil>) -> Result<()> {
    if veil != Some(Veil::ReservedGtid) {
        return veil.map_or(Ok(()), |_| link.run("SET skip_replication = 1"));
    }
    for uuid in reserved_uuids() {
        if link.texts(&format!("SELECT GET_LOCK('rowsweep {uuid}', 0)"))? == [["1"]] {
            let executed = link.texts("SELECT @@global.gtid_executed")?.concat().concat();
            let own = executed.split(',').find_map(|set| set.trim().strip_prefix(&uuid));
            let last = own.and_then(|numbers| numbers.rsplit([':', '-']).next()?.parse().ok()).unwrap_or(0);
            if last >= LAST_NUMBER {
                return Err(Error::refused(
                    "this server is itself a backend, so it has used up the GTIDs that hide a delete",
                ));
            }
            return link.run(&format!("SET gtid_next = '{uuid}:{}'", last + 1));
        }
    }
    Err(Error::new(ErrorKind::TableBusy, "every GTID source of rowsweep is in use"))
}

pub(super) fn taking_off(veil: Option<Veil>) -> &'static str {
    match veil {
        Some(Veil::ReservedGtid) => "SET gtid_next = AUTOMATIC; ",
        Some(_) => "SET skip_replication = 0; ",
        None => "",
    }
}
