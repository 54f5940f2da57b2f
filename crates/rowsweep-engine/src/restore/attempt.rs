//! One transaction of a restore: decide which rows of a batch can go in, and load those.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use rowsweep_core::{
    Cause, Column, Condition, Error, ErrorKind, Key, KeyMatch, Protocol, Relation, Result, Rows, Selection, TableName,
    dependency_order,
};
use rowsweep_db::{Lock, Query, Session, Transaction};
use rowsweep_store::{FamilyRecord, Stored};

use super::Restore;
use super::batch::Verdict;
use super::lineage::{Lineage, relation_hash};
use super::loader::{self, Cargo};
use crate::connection::key_place;
use crate::presence::Presence;

/// Decoded pieces are kept up to here. Beyond it, a batch's pieces are decoded each time that they are needed.
const CACHED_BYTES: usize = 32 << 20;
const KEYS_AT_ONCE: usize = 50_000;

/// The pieces of one batch.
pub(super) struct Pieces<'r, 'a> {
    restore: &'r Restore<'a>,
    family: &'a FamilyRecord,
    stored: Vec<Stored<'a>>,
    cached: Vec<Rows>,
    /// Where each piece's rows start among the batch's, and where the last one's end.
    starts: Vec<usize>,
}

impl<'r, 'a> Pieces<'r, 'a> {
    pub fn new(restore: &'r Restore<'a>, batch: u64, stored: Vec<Stored<'a>>) -> Result<Self> {
        let (mut cached, mut starts, mut bytes) = (Vec::<Rows>::new(), vec![0], 0);
        for (at, piece) in stored.iter().enumerate() {
            starts.push(starts[at] + piece.piece.rows);
            if bytes < CACHED_BYTES {
                cached.push(restore.store.read(*piece)?);
                bytes += cached[at].bytes();
            }
        }
        Ok(Self { restore, family: restore.state.family_of(batch), stored, cached, starts })
    }

    pub fn span(&self, piece: usize) -> Range<usize> {
        self.starts[piece]..self.starts[piece + 1]
    }

    fn rows(&self, piece: usize) -> Result<Rows> {
        self.cached.get(piece).cloned().map_or_else(|| self.restore.store.read(self.stored[piece]), Ok)
    }

    /// The pieces of each of the family's tables that has any, the root's first.
    fn by_table(&self) -> Vec<Vec<usize>> {
        let of_shape = |&shape: &usize| {
            (0..self.stored.len()).filter(|&at| self.stored[at].file.shape == shape).collect::<Vec<_>>()
        };
        self.family.shapes.iter().map(of_shape).filter(|pieces| !pieces.is_empty()).collect()
    }

    pub fn transaction(&self) -> Transaction {
        let target = &self.restore.target;
        target.transaction(
            self.by_table().iter().map(|pieces| target.table(&self.stored[pieces[0]]).table.clone()).collect(),
        )
    }

    /// Visits each row on one side of a relation that has no NULL there: its number, a hash of that side, and its key.
    fn each_row(
        &self,
        relation: &Relation,
        is_child: bool,
        mut visit: impl FnMut(usize, u128, &dyn Fn() -> Key),
    ) -> Result<()> {
        let schema = self.restore.target.schema;
        let (table, names) = if is_child {
            (&relation.child, &relation.child_columns)
        } else {
            (&relation.parent, &relation.parent_columns)
        };
        let (parent, mut scratch) = (self.parent_columns(relation), Vec::new());
        for (at, stored) in
            self.stored.iter().enumerate().filter(|(_, stored)| schema.overlap(&stored.shape.table, table))
        {
            let Some(columns) = stored.shape.positions(names) else { continue };
            let rows = self.rows(at)?;
            for row in (0..rows.len()).filter(|&row| !rows.has_null(row, &columns)) {
                visit(
                    self.starts[at] + row,
                    relation_hash(relation, &parent, &rows, row, &columns, &mut scratch),
                    &|| rows.key(row, &columns),
                );
            }
        }
        Ok(())
    }

    fn parent_columns(&self, relation: &Relation) -> Vec<Column> {
        self.restore
            .target
            .schema
            .table(&relation.parent)
            .map(|parent| parent.columns_named(&relation.parent_columns))
            .unwrap_or_default()
    }

    /// The target's keys that lead out of this batch's tables.
    fn keys(&self) -> impl Iterator<Item = &Relation> {
        self.restore.target.keys.iter().filter(|key| self.stored.iter().any(|stored| stored.shape.table == key.child))
    }
}

pub(super) struct Attempt<'p, 'r, 'a> {
    pub pieces: &'p Pieces<'r, 'a>,
    pub verdicts: Vec<Verdict>,
}

impl Attempt<'_, '_, '_> {
    /// Commits, and returns the time that each table took. Unless `careful`, it fails on what it would have refused.
    pub fn run(&mut self, session: &mut dyn Session, careful: bool) -> Result<Vec<(TableName, Duration)>> {
        let (pieces, restore) = (self.pieces, self.pieces.restore);
        let is_root = |piece: &usize| pieces.stored[*piece].file.shape == pieces.family.shapes[0];
        let (roots, children): (Vec<usize>, Vec<usize>) = (0..pieces.stored.len()).partition(is_root);
        // A schema that has lost a key would take a second copy without complaint.
        let keys_bind = pieces
            .stored
            .iter()
            .map(|stored| restore.target.table(stored))
            .all(|found| found.columns(&found.key).len() == found.table.key.len());
        let careful = self.look_up(session, &roots)? || careful || !keys_bind || !restore.strangers.lock().is_empty();
        if careful {
            self.look_up(session, &children)?;
            self.refuse_orphans(session)?;
            self.refuse_whole_families(&roots)?;
        }
        let times = self.load(session)?;
        if !careful && self.refuse_orphans(session)? {
            return Err(Error::new(ErrorKind::Referenced, "a parent is missing"));
        }
        fail::fail_point!("before-restore-commit");
        session.commit()?;
        fail::fail_point!("after-restore-commit");
        Ok(times)
    }

    /// Marks the rows whose key the target has, and says whether there were any.
    fn look_up(&mut self, session: &mut dyn Session, pieces: &[usize]) -> Result<bool> {
        let mut any = false;
        for &piece in pieces {
            let (table, verdicts) = (
                self.pieces.restore.target.table(&self.pieces.stored[piece]),
                &mut self.verdicts[self.pieces.span(piece)],
            );
            let wanted = self.pieces.rows(piece)?.filter(|row| verdicts[row] == Verdict::Load)?;
            let found = table.by_key(session, &wanted, &table.compared)?;
            for (verdict, presence) in verdicts.iter_mut().filter(|verdict| **verdict == Verdict::Load).zip(found) {
                *verdict = match presence {
                    Presence::Absent => continue,
                    Presence::Same => Verdict::Present,
                    Presence::Changed => Verdict::Refused(Cause::Conflict),
                };
                any = true;
            }
        }
        Ok(any)
    }

    /// Refuses the rows whose parent is neither in the batch nor in the target, or is a stranger. Says if there were any.
    fn refuse_orphans(&mut self, session: &mut dyn Session) -> Result<bool> {
        let (pieces, restore) = (self.pieces, self.pieces.restore);
        let mut any = false;
        for relation in pieces.keys() {
            let mut in_batch = HashSet::new();
            pieces.each_row(relation, false, |row, hash, _| {
                _ = self.verdicts[row] != Verdict::Skip && in_batch.insert(hash)
            })?;
            let mut needed: HashMap<u128, Key> = HashMap::new();
            pieces.each_row(relation, true, |row, hash, key| {
                if self.verdicts[row] == Verdict::Load && !in_batch.contains(&hash) {
                    needed.entry(hash).or_insert_with(key);
                }
            })?;
            let mut refused: HashMap<u128, Cause> = {
                let strangers = restore.strangers.lock();
                needed.extract_if(|hash, _| strangers.contains(hash)).map(|(hash, _)| (hash, Cause::Conflict)).collect()
            };
            if !restore.spec.allow_orphans {
                refused.extend(
                    self.missing_parents(session, relation, needed)?
                        .into_iter()
                        .map(|hash| (hash, Cause::MissingParent)),
                );
            }
            if !refused.is_empty() {
                any = true;
                pieces.each_row(relation, true, |row, hash, _| match refused.get(&hash) {
                    Some(&cause) if self.verdicts[row] == Verdict::Load => self.verdicts[row] = Verdict::Refused(cause),
                    _ => {}
                })?;
            }
        }
        Ok(any)
    }

    /// With keys off, nothing else stops a parent from being deleted before we commit, so those found are locked.
    fn missing_parents(
        &self,
        session: &mut dyn Session,
        relation: &Relation,
        needed: HashMap<u128, Key>,
    ) -> Result<HashSet<u128>> {
        let target = &self.pieces.restore.target;
        let (hashes, keys): (Vec<u128>, Vec<Key>) = needed.into_iter().unzip();
        let mut missing: HashSet<u128> = hashes.iter().copied().collect();
        let Some(parent) = target.schema.table(&relation.parent) else { return Ok(missing) };
        for (hashes, keys) in hashes.chunks(KEYS_AT_ONCE).zip(keys.chunks(KEYS_AT_ONCE)) {
            let parents = Selection::new(parent, Condition::TRUE)
                .matching(KeyMatch::own(&self.pieces.parent_columns(relation), keys));
            let query = Query::new(parents, &[])
                .with_key_place()
                .locking((target.protocol == Protocol::KeysOff).then_some(Lock::Referenced));
            session.read(&query, &mut |rows| {
                (0..rows.len()).try_for_each(|row| key_place(&rows, row).map(|at| _ = missing.remove(&hashes[at])))
            })?;
        }
        Ok(missing)
    }

    pub fn lineage(&self) -> Result<Lineage> {
        let (pieces, followed) = (self.pieces, &self.pieces.family.followed);
        let others = pieces.keys().filter(|key| !followed.iter().any(|relation| relation.joins_same_columns(key)));
        let mut lineage = Lineage::new(self.verdicts.len());
        for (relation, one_family) in
            followed.iter().map(|relation| (relation, true)).chain(others.map(|key| (key, false)))
        {
            let mut parents = HashMap::new();
            pieces.each_row(relation, false, |row, hash, _| {
                _ = self.verdicts[row] != Verdict::Skip && parents.insert(hash, row).is_some()
            })?;
            pieces.each_row(relation, true, |row, hash, _| {
                parents.get(&hash).into_iter().for_each(|&parent| lineage.link(parent, row, one_family))
            })?;
        }
        Ok(lineage)
    }

    /// Spreads each refusal to the rest of its family, and to the rows that refer to those.
    fn refuse_whole_families(&mut self, roots: &[usize]) -> Result<()> {
        let pieces = self.pieces;
        let refused: Vec<usize> =
            (0..self.verdicts.len()).filter(|&row| matches!(self.verdicts[row], Verdict::Refused(_))).collect();
        let present: Vec<usize> = roots
            .iter()
            .flat_map(|&piece| pieces.span(piece))
            .filter(|&row| self.verdicts[row] == Verdict::Present)
            .collect();
        if refused.len() + present.len() == 0 || !self.verdicts.contains(&Verdict::Load) {
            return Ok(());
        }
        let lineage = self.lineage()?;
        let mut seen = vec![false; self.verdicts.len()];
        for row in refused {
            let verdict = self.verdicts[row];
            lineage.spread(row, |next| {
                if self.verdicts[next] == Verdict::Load {
                    self.verdicts[next] = verdict;
                }
                !std::mem::replace(&mut seen[next], true)
            });
        }
        // Under a root that is there, a keyless child that we can't find may be there too, updated.
        let is_keyless_child = |row: usize| {
            let piece = pieces.starts.partition_point(|&start| start <= row) - 1;
            !roots.contains(&piece) && pieces.stored[piece].shape.key.is_empty()
        };
        for root in present {
            lineage.spread(root, |next| {
                if self.verdicts[next] == Verdict::Load && is_keyless_child(next) {
                    self.verdicts[next] = Verdict::Refused(Cause::Conflict);
                }
                self.verdicts[next] == Verdict::Present && !std::mem::replace(&mut seen[next], true)
            });
        }
        Ok(())
    }

    /// The keys of the moved rows that were refused as conflicts. A copy that differs is the same row, updated.
    pub fn strangers(&self) -> Result<Vec<u128>> {
        let (pieces, mut strangers) = (self.pieces, Vec::new());
        if self.verdicts.contains(&Verdict::Refused(Cause::Conflict)) {
            let is_copy = pieces
                .stored
                .iter()
                .flat_map(|stored| (0..stored.piece.rows).map(|row| stored.piece.copies.contains(row)));
            let is_stranger: Vec<bool> = self
                .verdicts
                .iter()
                .zip(is_copy)
                .map(|(verdict, is_copy)| *verdict == Verdict::Refused(Cause::Conflict) && !is_copy)
                .collect();
            for relation in &pieces.restore.target.keys {
                pieces.each_row(relation, false, |row, hash, _| strangers.extend(is_stranger[row].then_some(hash)))?;
            }
        }
        Ok(strangers)
    }

    fn load(&self, session: &mut dyn Session) -> Result<Vec<(TableName, Duration)>> {
        let (pieces, target) = (self.pieces, &self.pieces.restore.target);
        let mut tables = pieces.by_table();
        tables.retain(|of_table| {
            of_table.iter().any(|&piece| self.verdicts[pieces.span(piece)].contains(&Verdict::Load))
        });
        let name = |table: usize| &pieces.stored[tables[table][0]].shape.table;
        let place = |wanted: &TableName| (0..tables.len()).find(|&table| target.schema.overlap(name(table), wanted));
        let child_to_parent = pieces.keys().filter_map(|key| place(&key.child).zip(place(&key.parent)));
        // With keys off, even tables that refer to each other can go in one by one.
        let together = if target.protocol == Protocol::KeysOn { usize::MAX } else { 1 };
        let mut times = Vec::new();
        for group in dependency_order(tables.len(), child_to_parent).iter().flat_map(|cycle| cycle.chunks(together)) {
            let started = Instant::now();
            loader::load(session, group.iter().map(|&table| self.cargo(&tables[table])).collect())?;
            times.extend(group.iter().map(|&table| (name(table).clone(), started.elapsed())));
        }
        Ok(times)
    }

    fn cargo<'c>(&'c self, of_table: &'c [usize]) -> Cargo<'c> {
        let pieces = self.pieces;
        let found = pieces.restore.target.table(&pieces.stored[of_table[0]]);
        let is_stored = |name: &String| found.table.position(name).is_some_and(|at| !found.table.columns[at].generated);
        let loaded: Vec<usize> =
            (0..found.shape.columns.len()).filter(|&at| is_stored(&found.shape.columns[at].name)).collect();
        let columns = found.columns(&loaded);
        // Siblings are found faster by their parent than each by its own key.
        let by_parent = pieces
            .family
            .followed
            .iter()
            .filter(|relation| relation.child == found.table.name)
            .map(|relation| relation.child_columns.clone());
        let finders = by_parent.filter(|names| found.table.is_indexed(names)).chain([found.shape.names(&found.key)]);
        let usable = |names: Vec<String>| {
            names
                .iter()
                .map(|name| columns.iter().position(|c| c.name == *name && !c.nullable))
                .collect::<Option<Vec<_>>>()
        };
        let finder = finders.filter_map(usable).next().unwrap_or_default();
        let chunks = of_table.iter().map(move |&piece| {
            let verdicts = &self.verdicts[pieces.span(piece)];
            pieces.rows(piece)?.project(&loaded).filter(|row| verdicts[row] == Verdict::Load)
        });
        Cargo { table: found.table.clone(), columns, finder, chunks: Box::new(chunks) }
    }
}
