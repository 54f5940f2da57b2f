//! One transaction of a restore: decide which rows of a batch can go in, and load those.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use rowsweep_core::{
    Action, Cause, Checksum, Column, Condition, Error, ErrorKind, Key, KeyMatch, Protocol, Relation, Result, Selection,
    TableName, Triggers, dependency_order,
};
use rowsweep_db::{Loading, Lock, Query, Session};

use super::batch::Verdict;
use super::pieces::Pieces;
use crate::connection::each_match;
use crate::lineage::Lineage;
use crate::loader::{self, Cargo};
use crate::presence::Presence;

const KEYS_AT_ONCE: usize = 50_000;

/// The parents outside the batch that its rows need by one relation, by their hashes.
type Needs = HashMap<u128, Key>;
type Checksums = HashMap<(usize, Loading), Checksum>;

pub(super) struct Attempt<'p, 'r, 'a> {
    pub pieces: &'p Pieces<'r, 'a>,
    pub verdicts: Vec<Verdict>,
    /// The rows that, if they are loaded, take the place of a live one.
    pub overwrites: HashSet<usize>,
}

/// What follows from the verdicts alone, and so can be worked out before any lock is taken.
pub(super) struct Preparation {
    /// For each of the pieces' keys.
    needs: Vec<Needs>,
    /// By the table's first piece.
    checksums: Checksums,
}

impl Attempt<'_, '_, '_> {
    pub fn prepare(&self) -> Result<Preparation> {
        let needs = self.pieces.keys().map(|relation| self.needs(relation)).collect::<Result<_>>()?;
        let mut checksums = HashMap::new();
        for of_table in self.pieces.by_table() {
            for manner in
                [Loading::Overwrite, Loading::Insert].into_iter().filter(|&manner| self.has(&of_table, manner))
            {
                let Cargo { columns, mut chunks, mut checksum, .. } =
                    self.cargo(&of_table, manner, Checksum::default());
                chunks.try_for_each(|rows| rows.map(|rows| loader::add_to(&mut checksum, &rows, &columns)))?;
                checksums.insert((of_table[0], manner), checksum);
            }
        }
        Ok(Preparation { needs, checksums })
    }

    /// Commits, and returns the time that each table took. Unless `careful`, it fails on what it would have refused.
    pub fn run(
        &mut self,
        session: &mut dyn Session,
        mut prepared: Preparation,
        careful: bool,
    ) -> Result<Vec<(TableName, Duration)>> {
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
            let needs = pieces.keys().map(|relation| self.needs(relation)).collect::<Result<_>>()?;
            self.refuse_orphans(session, needs)?;
            self.refuse_whole_families(&roots)?;
            prepared = self.prepare()?;
        }
        let times = self.load(session, &prepared.checksums)?;
        if restore.target.triggers == Some(Triggers::Fire) {
            self.check_unchanged(session)?;
        }
        if !careful && self.refuse_orphans(session, prepared.needs)? {
            return Err(Error::new(ErrorKind::Referenced, "a parent is missing"));
        }
        fail::fail_point!("before-restore-commit");
        session.commit()?;
        fail::fail_point!("after-restore-commit");
        Ok(times)
    }

    /// Each table was read back after its own load, but a later table's trigger may have changed it since.
    fn check_unchanged(&self, session: &mut dyn Session) -> Result<()> {
        for (piece, stored) in self.pieces.stored.iter().enumerate() {
            let (table, verdicts) = (self.pieces.restore.target.table(stored), &self.verdicts[self.pieces.span(piece)]);
            let loaded = self.pieces.rows(piece)?.filter(|row| verdicts[row] == Verdict::Load)?;
            if table.by_key(session, &loaded, &table.compared)?.contains(&Presence::Changed) {
                return Err(Error::refused(format!(
                    "a trigger changed restored rows of {}, so they were rolled back",
                    table.table.name
                ))
                .remedy("Use --triggers skip, or where that can't be, drop the trigger for the restore."));
            }
        }
        Ok(())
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
            let target = &self.pieces.restore.target;
            let may_overwrite = match target.overwrites && found.contains(&Presence::Changed) {
                true => table.by_key(session, &wanted, &target.referred_columns(table))?,
                false => Vec::new(),
            };
            let held = if may_overwrite.is_empty() {
                HashSet::new()
            } else {
                self.pieces.restore.held_among(session, table, &wanted)?
            };
            let rows = self.pieces.span(piece).zip(verdicts).filter(|(_, verdict)| **verdict == Verdict::Load);
            for (at, ((row, verdict), presence)) in rows.zip(found).enumerate() {
                *verdict = match presence {
                    Presence::Absent => continue,
                    Presence::Changed if may_overwrite.get(at) == Some(&Presence::Same) && !held.contains(&at) => {
                        self.overwrites.insert(row);
                        Verdict::Load
                    }
                    Presence::Same => Verdict::Present,
                    Presence::Changed => Verdict::Refused(Cause::Conflict),
                };
                any = true;
            }
        }
        Ok(any)
    }

    fn needs(&self, relation: &Relation) -> Result<Needs> {
        let (mut in_batch, mut needed) = (HashSet::new(), Needs::new());
        self.pieces.each_row(relation, false, |row, hash, _| {
            in_batch.extend((self.verdicts[row] != Verdict::Skip).then_some(hash))
        })?;
        self.pieces.each_row(relation, true, |row, hash, key| {
            if self.verdicts[row] == Verdict::Load && !in_batch.contains(&hash) {
                needed.entry(hash).or_insert_with(key);
            }
        })?;
        Ok(needed)
    }

    /// Refuses the rows that need a parent that the target lacks, or that is a stranger. Says if there were any.
    fn refuse_orphans(&mut self, session: &mut dyn Session, needs: Vec<Needs>) -> Result<bool> {
        let (pieces, restore) = (self.pieces, self.pieces.restore);
        let mut any = false;
        for (relation, mut needed) in pieces.keys().zip(needs) {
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
    fn missing_parents(&self, session: &mut dyn Session, relation: &Relation, needed: Needs) -> Result<HashSet<u128>> {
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
            each_match(session, &query, |at| _ = missing.remove(&hashes[at]))?;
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
                parents.extend((self.verdicts[row] != Verdict::Skip).then_some((hash, row)))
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
            .filter(|row| {
                self.verdicts[*row] == Verdict::Present || self.overwrites.contains(row) && pieces.is_copy(*row)
            })
            .collect();
        if refused.len() + present.len() == 0 || !self.verdicts.contains(&Verdict::Load) {
            return Ok(());
        }
        let lineage = self.lineage()?;
        // A row that was only copied, and differs, is the same row, updated. It holds back none that has left the source.
        let was_copied = pieces.restore.state.run_of(pieces.stored[0].piece.batch).action == Action::Copy;
        let is_update = |row: &usize| {
            was_copied && self.verdicts[*row] == Verdict::Refused(Cause::Conflict) && pieces.is_copy(*row)
        };
        let (updates, mut refused): (Vec<usize>, Vec<usize>) = refused.into_iter().partition(is_update);
        let mut seen = vec![false; self.verdicts.len()];
        for row in updates {
            lineage.spread(row, |next| {
                if pieces.is_copy(next) && self.verdicts[next] == Verdict::Load {
                    self.verdicts[next] = Verdict::Refused(Cause::Conflict);
                    refused.push(next);
                }
                pieces.is_copy(next) && !std::mem::replace(&mut seen[next], true)
            });
        }
        seen.fill(false);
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
            let piece = pieces.piece_of(row);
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
            let is_stranger =
                |row: usize| self.verdicts[row] == Verdict::Refused(Cause::Conflict) && !pieces.is_copy(row);
            for relation in &pieces.restore.target.keys {
                pieces.each_row(relation, false, |row, hash, _| strangers.extend(is_stranger(row).then_some(hash)))?;
            }
        }
        Ok(strangers)
    }

    fn load(&self, session: &mut dyn Session, checksums: &Checksums) -> Result<Vec<(TableName, Duration)>> {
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
            let cargoes = |manner: Loading| {
                let of_tables = group.iter().map(|&table| &tables[table]);
                of_tables.filter_map(move |own| Some(self.cargo(own, manner, *checksums.get(&(own[0], manner))?)))
            };
            // An overwritten row may refer to a new one of its group, and a new one needs only the other's key.
            let inserts: Vec<Cargo> = cargoes(Loading::Insert).collect();
            (!inserts.is_empty()).then(|| loader::load(session, inserts)).transpose()?;
            cargoes(Loading::Overwrite).try_for_each(|cargo| loader::load(session, vec![cargo]))?;
            times.extend(group.iter().map(|&table| (name(table).clone(), started.elapsed())));
        }
        Ok(times)
    }

    fn goes_in(&self, row: usize, manner: Loading) -> bool {
        let overwrites = !self.overwrites.is_empty() && self.overwrites.contains(&row);
        self.verdicts[row] == Verdict::Load && overwrites == (manner == Loading::Overwrite)
    }

    fn has(&self, of_table: &[usize], manner: Loading) -> bool {
        of_table.iter().flat_map(|&piece| self.pieces.span(piece)).any(|row| self.goes_in(row, manner))
    }

    fn cargo<'c>(&'c self, of_table: &'c [usize], manner: Loading, checksum: Checksum) -> Cargo<'c> {
        let pieces = self.pieces;
        let found = pieces.restore.target.table(&pieces.stored[of_table[0]]);
        // An overwritten row keeps its own address.
        let is_set = |column: &Column| if manner == Loading::Overwrite { column.is_data() } else { !column.generated };
        let is_stored = |name: &String| found.table.position(name).is_some_and(|at| is_set(&found.table.columns[at]));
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
        // Only the overwritten rows are to be read back, and not their new siblings.
        let finders = by_parent
            .filter(|names| manner == Loading::Insert && found.table.is_indexed(names))
            .chain([found.shape.names(&found.key)]);
        let usable = |names: Vec<String>| {
            names
                .iter()
                .map(|name| columns.iter().position(|c| c.name == *name && !c.nullable))
                .collect::<Option<Vec<_>>>()
        };
        let finder = finders.filter_map(usable).next().unwrap_or_default();
        let chunks = of_table.iter().map(move |&piece| {
            pieces.rows(piece)?.project(&loaded).filter(|row| self.goes_in(pieces.starts[piece] + row, manner))
        });
        Cargo { manner, table: found.table.clone(), columns, finder, chunks: Box::new(chunks), checksum }
    }
}
