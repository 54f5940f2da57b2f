//! Finds the archived rows that go with the roots that are due.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use rowsweep_core::{Action, Relation, Result, Schema, TableName};
use rowsweep_store::{Marked, RowSet, State, Store, Stored, Subset};

use crate::Control;
use crate::lineage::{Kinship, Side, Tie};

/// Which roots are due: those of old batches, those that a rule on their columns picks, or those that are both.
pub(super) struct Due {
    pub archived_before: Option<Timestamp>,
    pub picked: Option<Subset>,
}

pub(super) struct Search<'a> {
    pub store: &'a Store,
    pub state: &'a State,
    pub schema: &'a Schema,
    pub control: &'a Control,
    pub removal: Marked,
    pub busy: BTreeMap<TableName, u64>,
}

fn flags<'a>(pieces: &'a [Stored], flag: impl Fn(&Stored, usize) -> bool + Copy + 'a) -> Vec<bool> {
    pieces.iter().flat_map(|stored| (0..stored.piece.rows).map(move |row| flag(stored, row))).collect()
}

impl Search<'_> {
    /// Whether some of a batch's rows may have given way, and left earlier versions or lone children behind.
    fn may_have_remains(&self, batch: u64) -> bool {
        let own = &self.state.batches[&batch];
        own.undone || own.restored || self.state.run_of(batch).action == Action::Copy
    }

    pub(super) fn run(&mut self, sets: Vec<Vec<Stored>>, due: &Due) -> Result<()> {
        let has_remains = due.picked.is_some() && sets.iter().any(|set| self.may_have_remains(set[0].piece.batch));
        // The hashes that removed rows were known by.
        let mut removed = HashSet::new();
        // Later sets come first, since remains lie before the rows that they gave way to.
        for set in sets.iter().rev() {
            self.control.check()?;
            let is_old = |stored: &Stored| {
                due.archived_before.is_none_or(|cutoff| self.state.batches[&stored.piece.batch].at < cutoff)
            };
            let picked = |stored: &Stored| {
                due.picked.as_ref().map(|picked| {
                    picked.get(&stored.piece.id()).filter(|_| self.state.is_root(stored) && !stored.file.hidden)
                })
            };
            let may_be_due =
                set.iter().any(|stored| is_old(stored) && picked(stored).is_none_or(|rows| rows.is_some()));
            let may_follow = !removed.is_empty() && self.may_have_remains(set[0].piece.batch);
            if !may_be_due && !may_follow {
                continue;
            }
            let mut going = flags(set, |stored, row| {
                is_old(stored) && picked(stored).is_none_or(|rows| rows.is_some_and(|rows| rows.contains(row)))
            });
            let is_root = flags(set, |stored, _| self.state.is_root(stored));
            if set.iter().any(|stored| self.state.is_busy(stored.piece.batch)) {
                let table = self.state.root_table(set[0].piece.batch);
                *self.busy.entry(table.clone()).or_default() +=
                    going.iter().zip(&is_root).filter(|(going, is_root)| **going && **is_root).count() as u64;
                continue;
            }
            if going.contains(&false) || has_remains {
                self.follow_families(set, &mut going, &is_root, has_remains.then_some(&mut removed))?;
            }
            let mut rest = &going[..];
            for stored in set {
                let rows = RowSet::from_flags(rest.split_off(..stored.piece.rows).unwrap_or_default().iter().copied());
                self.removal.extend((!rows.is_empty()).then(|| (stored.place(), rows)));
            }
        }
        Ok(())
    }

    /// Adds the rest of the going rows' families, but for the rows that a staying family shares.
    fn follow_families(
        &self,
        set: &[Stored],
        going: &mut [bool],
        is_root: &[bool],
        removed: Option<&mut HashSet<u128>>,
    ) -> Result<()> {
        let tie = |relation: &Relation| Some(Tie::new(relation, self.schema.table(&relation.parent)?));
        let ties: Vec<Tie> = self.state.family_of(set[0].piece.batch).followed.iter().filter_map(tie).collect();
        let (mut kinship, mut root_keys, mut start) = (Kinship::new(&ties), Vec::new(), 0);
        for stored in set {
            let rows = self.store.read(*stored)?;
            kinship.add(&stored.shape.table, &stored.shape.columns, &rows);
            if removed.is_some() && self.state.is_root(stored) && !stored.shape.key.is_empty() {
                root_keys.extend(
                    rows.hashes(&stored.shape.key)
                        .into_iter()
                        .zip(start..)
                        .map(|(hash, row)| (hash, row, stored.file.hidden)),
                );
            }
            start += rows.len();
        }
        if let Some(removed) = removed.as_deref() {
            let parents: HashSet<u128> = kinship.side(Side::Parent).into_iter().map(|(hash, _)| hash).collect();
            let lone =
                kinship.side(Side::Child).into_iter().filter(|(hash, row)| !parents.contains(hash) && !is_root[*row]);
            let hidden = root_keys.iter().filter(|(.., is_hidden)| *is_hidden).map(|&(hash, row, _)| (hash, row));
            lone.chain(hidden).filter(|(hash, _)| removed.contains(hash)).for_each(|(_, row)| going[row] = true);
        }
        let children = kinship.lineage(Side::Child, |_| true);
        children.close(going);
        let mut staying: Vec<bool> = is_root.iter().zip(&*going).map(|(&is_root, &going)| is_root && !going).collect();
        children.close(&mut staying);
        going.iter_mut().zip(staying).for_each(|(going, staying)| *going &= !staying);
        if let Some(removed) = removed {
            let known_by =
                kinship.side(Side::Parent).into_iter().chain(root_keys.into_iter().map(|(hash, row, _)| (hash, row)));
            removed.extend(known_by.filter(|&(_, row)| going[row]).map(|(hash, _)| hash));
        }
        Ok(())
    }
}
