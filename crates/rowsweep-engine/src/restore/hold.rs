//! The holds that a restore places, and those that it must heed.

use std::collections::{BTreeMap, HashSet};

use rowsweep_core::words::number;
use rowsweep_core::{Condition, Error, Key, KeyMatch, Note, Result, Rows, Selection, TableName};
use rowsweep_db::{Query, Session, Transaction};
use rowsweep_store::{Stored, Subset};

use super::{Restoration, Restore};
use crate::connection::{Connection, each_match, keys_of};
use crate::hold::live::Holds;
use crate::hold::{new_hold, write_live};
use crate::presence::Counterpart;

/// Every later batch has to look at each of them.
const MOST_ROOTS: usize = 100_000;
const ROOTS_PER_HOLD: usize = 5000;

impl Restoration<'_> {
    /// Before the rows are loaded, so that no crash can leave them without.
    pub(super) fn place_holds(
        &self,
        restore: &Restore,
        connection: &mut Connection,
        pieces: &[Stored],
        chosen: &Subset,
    ) -> Result<()> {
        let Some((until, auditor)) = self.spec.hold_until()?.zip(self.auditor) else { return Ok(()) };
        let (job, archived) = (&restore.tally.job, restore.state.source_schema());
        let named = self.spec.table.as_ref().and_then(|name| archived.find_table(name).ok());
        let is_top = |stored: &&Stored| {
            restore.state.is_root(stored) || named.is_some_and(|table| table.name == stored.shape.table)
        };
        if pieces.iter().filter(is_top).map(|stored| chosen[&stored.piece.id()].len()).sum::<usize>() > MOST_ROOTS {
            return Err(Error::refused(format!("--hold takes up to {} families", number(MOST_ROOTS as u64)))
                .remedy("Place one by `rowsweep hold add` first, and restore without --hold."));
        }
        let mut keys: BTreeMap<&TableName, (&Counterpart, Vec<Key>)> = BTreeMap::new();
        for stored in pieces.iter().filter(is_top) {
            let table = restore.target.table(stored);
            if table.key.is_empty() {
                return Err(Error::refused(format!("{} has no key for --hold to name its rows by", table.table.name))
                    .remedy("Place one by `rowsweep hold add` first, and restore without --hold."));
            }
            let rows =
                self.store.read_columns(*stored, &table.key)?.filter(|row| chosen[&stored.piece.id()].contains(row))?;
            keys.entry(&table.table.name).or_insert((table, Vec::new())).1.extend(keys_of(&rows, rows.width()));
        }
        let (reason, mut ids) = (format!("restored by job {}", job.id), Vec::new());
        // An attempt before an outage may have placed some.
        let earlier = connection.transact(&Transaction::reading(&[]), |session| session.holds(&[]))?;
        for (name, (table, keys)) in keys {
            for keys in keys.chunks(ROOTS_PER_HOLD) {
                let rows = Selection::new(&table.table, Condition::TRUE)
                    .matching(KeyMatch::own(&table.columns(&table.key), keys));
                let hold = new_hold(
                    name,
                    self.database.check_condition(&self.database.spell(&rows))?.text,
                    &reason,
                    Some(until),
                    &job.created_by,
                );
                let same = earlier.iter().find(|own| own.reason == reason && own.r#where == hold.r#where);
                same.is_none().then(|| write_live(self.database, connection, auditor, &hold, true)).transpose()?;
                ids.push(same.unwrap_or(&hold).id.clone());
            }
        }
        if !ids.is_empty() {
            restore.tally.note(Note::new(
                "hold",
                format!("They are held until {}: {}.", until.strftime("%F %R UTC"), ids.join(", ")),
            ));
        }
        Ok(())
    }
}

impl Restore<'_> {
    /// The places of those of some archived rows whose key a held row has, which no overwrite may change.
    pub(super) fn held_among(
        &self,
        session: &mut dyn Session,
        table: &Counterpart,
        rows: &Rows,
    ) -> Result<HashSet<usize>> {
        let (mut holds, mut places) = (Holds::read(self.database, session, self.target.schema)?, HashSet::new());
        holds.list.retain(|hold| !hold.reason.ends_with(&self.tally.job.id));
        if let Some(held) = holds.rows_of(&table.table, &[]) {
            let keys: Vec<Key> = (0..rows.len()).map(|row| rows.key(row, &table.key)).collect();
            let found = Selection::new(&table.table, held).matching(KeyMatch::own(&table.columns(&table.key), keys));
            each_match(session, &Query::matched_keys(found), |at| _ = places.insert(at))?;
        }
        Ok(places)
    }
}
