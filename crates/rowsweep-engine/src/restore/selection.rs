//! Widens the rows that a rule picked to their families, and adds the archived ancestors that those need.

use std::collections::HashSet;

use rowsweep_core::{Relation, Result, Schema, TableName};
use rowsweep_db::Transaction;
use rowsweep_store::{RowSet, State, Store, Stored, Subset};

use crate::connection::Connection;
use crate::lineage::{Kinship, Side, Tie};
use crate::presence::{Counterpart, Presence};

pub(super) struct Selector<'a> {
    store: &'a Store,
    state: &'a State,
    target: &'a Schema,
    ties: Vec<Tie>,
    shown: &'a Subset,
    chosen: Subset,
    /// The parents that chosen rows refer to and that have not been found yet, by their ties' hashes.
    needs: HashSet<u128>,
    /// Every parent that has ever been needed.
    met: HashSet<u128>,
}

impl<'a> Selector<'a> {
    /// `archived` is the source's schema as the store has it, and `shown` are the rows that may be chosen.
    pub fn new(store: &'a Store, state: &'a State, archived: &Schema, target: &'a Schema, shown: &'a Subset) -> Self {
        let mut ties: Vec<Tie> = Vec::new();
        // A key names a partitioned table, and a run may have named one of its partitions.
        let archived_as = |name: &TableName| -> Vec<_> {
            archived.tables.iter().filter(|table| target.overlap(&table.name, name)).collect()
        };
        for key in archived.foreign_keys.iter().chain(&target.foreign_keys) {
            for (parent, child) in archived_as(&key.parent)
                .into_iter()
                .flat_map(|parent| archived_as(&key.child).into_iter().map(move |child| (parent, child)))
            {
                let relation = Relation { parent: parent.name.clone(), child: child.name.clone(), ..key.clone() };
                if !ties.iter().any(|tie| tie.relation.joins_same_columns(&relation)) {
                    ties.push(Tie::new(&relation, parent));
                }
            }
        }
        Self { store, state, target, ties, shown, chosen: Subset::new(), needs: HashSet::new(), met: HashSet::new() }
    }

    /// Parents are archived with their children or after them, so one pass in that order finds nearly all of them,
    /// and finds the right one where a key was used again.
    pub fn select(mut self, connection: &mut Connection, mut picked: Subset) -> Result<Subset> {
        let groups = self.state.by_families(self.state.pieces());
        loop {
            let needs_before = self.met.len();
            for pieces in &groups {
                if pieces.iter().any(|stored| picked.contains_key(&stored.piece.id())) || self.has_needed(pieces)? {
                    self.choose(connection, pieces, &picked)?;
                }
            }
            picked.clear();
            if self.needs.is_empty() || self.met.len() == needs_before {
                return Ok(self.chosen);
            }
        }
    }

    fn has_needed(&self, pieces: &[Stored]) -> Result<bool> {
        for (stored, tie) in pieces.iter().flat_map(|stored| self.ties.iter().map(move |tie| (stored, tie))) {
            let columns = tie.positions(Side::Parent, &stored.shape.table, &stored.shape.columns);
            let Some(columns) = columns.filter(|_| !self.needs.is_empty()) else { continue };
            let (rows, all) = (self.store.read_columns(*stored, &columns)?, (0..columns.len()).collect::<Vec<_>>());
            if tie.hashes(&rows, &all).any(|(hash, _)| self.needs.contains(&hash)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn choose(&mut self, connection: &mut Connection, pieces: &[Stored], picked: &Subset) -> Result<()> {
        let mut kinship = Kinship::new(&self.ties);
        for stored in pieces {
            kinship.add(&stored.shape.table, &stored.shape.columns, &self.store.read(*stored)?);
        }
        let flags = |subset: &Subset| -> Vec<bool> {
            let of_piece = |stored: &Stored| {
                let rows = subset.get(&stored.piece.id()).cloned().unwrap_or_default();
                (0..stored.piece.rows).map(move |row| rows.contains(row))
            };
            pieces.iter().flat_map(of_piece).collect()
        };
        let (followed, is_shown) = (&self.state.family_of(pieces[0].piece.batch).followed, flags(self.shown));
        let mut in_family = flags(picked);
        let is_followed = |tie: &Tie| followed.iter().any(|relation| relation.joins_same_columns(&tie.relation));
        kinship.lineage(Side::Child, is_followed).close(&mut in_family);

        let (mut parents, mut is_needed) = (kinship.side(Side::Parent), in_family.clone());
        parents.retain(|&(_, row)| is_shown[row]);
        parents.iter().filter(|(hash, _)| self.needs.contains(hash)).for_each(|&(_, row)| is_needed[row] = true);
        kinship.lineage(Side::Parent, |_| true).close(&mut is_needed);
        for (hash, _) in parents.iter().filter(|&&(_, row)| is_needed[row]) {
            self.needs.remove(hash);
            self.met.insert(*hash);
        }
        let referred = kinship.side(Side::Child).into_iter().filter(|&(_, row)| is_needed[row]).map(|(hash, _)| hash);
        self.needs.extend(referred.filter(|hash| self.met.insert(*hash)));

        let mut start = 0;
        for stored in pieces {
            let of_piece = |flags: &[bool]| {
                RowSet::from_flags((start..start + stored.piece.rows).map(|row| flags[row] && is_shown[row]))
            };
            let (family, needed) = (of_piece(&in_family), of_piece(&is_needed));
            let rows = needed.minus(&already_there(
                connection,
                (self.store, self.state),
                self.target,
                *stored,
                &needed.minus(&family),
            )?);
            if !rows.is_empty() {
                let known = self.chosen.entry(stored.piece.id()).or_default();
                *known = known.union(&rows);
            }
            start += stored.piece.rows;
        }
        Ok(())
    }
}

/// Those of some ancestors that the target has. A copy that has been updated is still the same row, and any other is not.
pub(super) fn already_there(
    connection: &mut Connection,
    (store, state): (&Store, &State),
    target: &Schema,
    stored: Stored,
    ancestors: &RowSet,
) -> Result<RowSet> {
    let table = Counterpart::new(stored.shape, target).filter(|_| !ancestors.is_empty());
    let Some(table) = table.map(|table| table.reattachable(state)) else { return Ok(RowSet::default()) };
    let rows = store.read(stored)?.filter(|row| ancestors.contains(row))?;
    let reading = Transaction::reading(std::slice::from_ref(&table.table));
    let presence = connection.transact(&reading, |session| table.by_key(session, &rows, &table.compared))?;
    let is_there = |&(row, presence): &(usize, Presence)| {
        presence == Presence::Same || presence == Presence::Changed && stored.piece.copies.contains(row)
    };
    Ok(RowSet::from_rows(ancestors.iter().zip(presence).filter(is_there).map(|(row, _)| row)))
}
