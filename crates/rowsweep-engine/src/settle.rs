//! Settles what earlier runs left in doubt, by comparing their last batches with the source.
//!
//! A crash or a lost acknowledgement leaves a batch in doubt, and a failover can undo batches that were acknowledged.
//! A batch is atomic, so one sure sign shows that all of it was undone. Its rows that are still in the source then
//! become copies, which give way when they are archived again. No batch is ever discarded.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rowsweep_core::{Result, Schema, Selection, Slice, TableName, Value};
use rowsweep_db::{Database, Fate, Query, Session, Transaction};
use rowsweep_store::{Batch, Doubt, PieceId, RowSet, Run, State, Store, Stored};

use crate::connection::{Connection, is_taken};
use crate::presence::{Counterpart, Presence, by_shape};

/// Of a batch that was acknowledged, this many roots are enough to look for.
const SAMPLE: usize = 256;

/// What the job that settles has for itself.
#[derive(Clone, Copy)]
pub(crate) struct Held<'a> {
    /// Their job locks, or those of this slice of them.
    pub roots: &'a [TableName],
    pub slice: Option<&'a Slice>,
    /// The runs that it is at work on.
    pub runs: &'a [&'a str],
}

/// Settles the runs that took rows of any of `tables`.
pub(crate) fn settle(
    database: &dyn Database,
    connection: &mut Connection,
    store: &Store,
    schema: &Schema,
    held: Held,
    tables: &[TableName],
) -> Result<()> {
    fail::fail_point!("sabotage-skip-settle", |_| Ok(()));
    let state = store.fresh_state()?;
    let touches = |name: &TableName| tables.iter().any(|table| schema.overlap(table, name));
    let runs = state.runs.values().filter(|run| state.shapes_of(run).any(|shape| touches(&shape.table)));
    for root in runs.map(|run| &run.root).collect::<BTreeSet<_>>() {
        // A job that is still running settles for itself.
        if held.roots.contains(root) {
            settle_root(connection, store, schema, root, held.runs, &runs_at_work(database, store, root, held.slice)?)?;
        } else if let Some(_lock) = database.lock_job(root, None)? {
            settle_root(connection, store, schema, root, held.runs, &[])?;
        }
    }
    Ok(())
}

/// The runs of a root's other slices whose jobs are alive.
fn runs_at_work(database: &dyn Database, store: &Store, root: &TableName, own: Option<&Slice>) -> Result<Vec<String>> {
    let (state, mut at_work) = (store.fresh_state()?, Vec::new());
    for run in state.runs.values().filter(|run| run.root == *root && run.end.is_none()) {
        let Some(((division, number), own)) = run.slice.as_ref().zip(own) else { continue };
        if *number != own.number && database.lock_job(root, Some(*number))?.is_none() {
            // We could take rows of a batch of theirs that is then undone, and nothing would show that any more.
            if *division != own.division {
                return Err(is_taken(root));
            }
            at_work.push(run.id.clone());
        }
    }
    Ok(at_work)
}

fn settle_root(
    connection: &mut Connection,
    store: &Store,
    schema: &Schema,
    root: &TableName,
    own: &[&str],
    at_work: &[String],
) -> Result<()> {
    let is_ours_to_settle = |run: &Run| run.root == *root && !at_work.contains(&run.id);
    // The log is closed to an interrupted run before its batches are awaited, in case its process is still alive.
    for run in
        store.fresh_state()?.runs.values().filter(|run| is_ours_to_settle(run) && !own.contains(&run.id.as_str()))
    {
        if run.end.is_none() {
            store.end_interrupted(&run.id)?;
        }
        if run.is_being_deleted() {
            store.end_interrupted_deletion(&run.id)?;
        }
    }
    let state = store.state();
    let batches = || state.batches.iter().rev().filter(|(id, _)| is_ours_to_settle(state.run_of(**id)));
    let in_doubt = |doubt: Doubt| batches().filter(move |(_, batch)| batch.doubt == Some(doubt)).map(|(id, _)| *id);
    let open_roots = in_doubt(Doubt::Commit).chain(in_doubt(Doubt::Restore)).map(|id| state.root_table(id));
    open_roots.collect::<BTreeSet<_>>().into_iter().try_for_each(|table| connection.session.wait_for_batches(table))?;

    let pieces = state.pieces_by_batch();
    let in_batch = |id: &u64| pieces.get(id).into_iter().flatten().copied();
    let portions_of = |id: &u64| -> Vec<Portion> {
        let released = state.batches[id].released.iter().filter_map(|(piece, rows)| {
            Some((in_batch(&piece.batch).find(|stored| stored.piece.id() == *piece)?, rows.clone()))
        });
        in_batch(id).map(|stored| (stored, RowSet::all(stored.piece.rows))).chain(released).collect()
    };
    let judge = Judge { store, schema, state: &state };
    let deletes = |id: u64, batch: &Batch| state.run_of(id).action.deletes() || !batch.released.is_empty();
    let (mut undone, mut committed, mut proven) = (Vec::new(), Vec::new(), 0);
    for (id, batch) in batches().filter(|(id, batch)| deletes(**id, batch) && !batch.undone) {
        // Commits last in order: if a batch lasted, so did each one that was acknowledged before it was logged.
        if batch.committed_by.is_some_and(|entry| entry <= proven) {
            continue;
        }
        let is_restored =
            batch.restored || batch.released.iter().any(|(piece, _)| state.batches[&piece.batch].restored);
        if !is_restored
            && connection.transact(&Transaction::reading(&[]), |session| {
                judge.was_undone(session, *id, batch, &portions_of(id))
            })?
        {
            undone.push(*id);
        } else {
            proven = proven.max(*id);
            committed.extend((batch.doubt == Some(Doubt::Commit)).then_some(*id));
        }
    }
    if !committed.is_empty() {
        store.settle(&committed, false, &[])?;
    }
    // After a restore, a row whose key holds other values may be a conflict that was never loaded.
    for (ids, is_undone) in [(undone, true), (in_doubt(Doubt::Restore).collect(), false)] {
        if !ids.is_empty() {
            let is_copy = |presence| presence == Presence::Same || is_undone && presence == Presence::Changed;
            let copies = judge.rows_in_source(connection, ids.iter().flat_map(portions_of).collect(), is_copy)?;
            store.settle(&ids, is_undone, &copies)?;
        }
    }
    Ok(())
}

/// The rows of a piece that a batch took.
type Portion<'a> = (Stored<'a>, RowSet);

struct Judge<'a> {
    store: &'a Store,
    schema: &'a Schema,
    state: &'a State,
}

impl Judge<'_> {
    fn was_undone(&self, session: &mut dyn Session, id: u64, batch: &Batch, portions: &[Portion]) -> Result<bool> {
        let root_shape = self.state.root_shape(id);
        let (roots, children): (Vec<Portion>, Vec<Portion>) =
            portions.iter().cloned().partition(|(stored, _)| stored.file.shape == root_shape);
        let Some(root) = Counterpart::new(&self.state.shapes[root_shape], self.schema) else { return Ok(false) };
        let acknowledged = batch.doubt.is_none();
        let fate = if acknowledged { Fate::Committed } else { session.fate(&batch.stamp)? };
        let now = session.stamp(&root.table)?;
        let surely_committed = fate == Fate::Committed && now.epoch == batch.stamp.epoch;
        if fate == Fate::Undone || surely_committed && !acknowledged {
            return Ok(fate == Fate::Undone);
        }
        if acknowledged && !root.key.is_empty() {
            // Where keys are used again, one row may come back the same by chance, among many that differ.
            let (same, changed) = self.found(session, &root, &roots[..roots.len().min(1)], &root.compared, SAMPLE)?;
            return Ok(same > 0 && same >= changed);
        }
        if !root.key.is_empty() {
            // The application may have updated every root since. A key that was used again would have a new time.
            let time = self.state.run_of(id).by.as_ref().and_then(|by| root.shape.positions([by]));
            let time = time.filter(|time| root.compared.contains(&time[0]));
            if self.found(session, &root, &roots, time.as_ref().unwrap_or(&root.compared), usize::MAX)?.0 > 0 {
                return Ok(true);
            }
        } else if surely_committed {
            // Identical rows that are there now were inserted since, and are rows of their own.
            return Ok(false);
        } else if self.keyless_roots_remain(session, &root, &roots, batch, now.layout == batch.stamp.layout)? {
            return Ok(true);
        }
        for portion in children.iter().filter(|_| !acknowledged) {
            let Some(child) = Counterpart::new(portion.0.shape, self.schema) else { continue };
            // A row that is all key, such as a tag, comes back the same when its parent's key is used again.
            if child.compared.len() > child.key.len()
                && self.found(session, &child, std::slice::from_ref(portion), &child.compared, usize::MAX)?.0 > 0
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// How many of up to `most` rows of each piece are there the same, and how many changed.
    fn found(
        &self,
        session: &mut dyn Session,
        table: &Counterpart,
        portions: &[Portion],
        compared: &[usize],
        most: usize,
    ) -> Result<(usize, usize)> {
        let (mut same, mut changed) = (0, 0);
        for (stored, taken) in portions {
            let rows = self.store.read(*stored)?.filter(|row| taken.contains(row))?;
            let step = rows.len().div_ceil(most).max(1);
            for presence in table.by_key(session, &rows.filter(|row| row % step == 0)?, compared)? {
                same += usize::from(presence == Presence::Same);
                changed += usize::from(presence == Presence::Changed);
            }
        }
        Ok((same, changed))
    }

    /// A twin that was left for the next batch looks just like a row whose delete was undone, but for its address.
    fn keyless_roots_remain(
        &self,
        session: &mut dyn Session,
        root: &Counterpart,
        portions: &[Portion],
        batch: &Batch,
        addresses_hold: bool,
    ) -> Result<bool> {
        // Keyless rows are only ever taken in whole pieces.
        let pieces: &[Stored] = &portions.iter().map(|(stored, _)| *stored).collect::<Vec<_>>();
        let locator = &root.table.locator;
        if !addresses_hold
            || batch.witnesses.is_empty()
            || batch.witnesses.iter().any(|address| address.len() != locator.len())
        {
            let found: usize = root.by_count(session, self.store, pieces, |_, _| true)?.values().map(RowSet::len).sum();
            return Ok(found > 0 && found == pieces.iter().map(|stored| stored.piece.rows).sum::<usize>());
        }
        let part = |text: &String| text.parse().map_or_else(|_| Value::text(text.as_str()), Value::Int);
        let addresses: Vec<_> = batch.witnesses.iter().map(|address| address.iter().map(part).collect()).collect();
        let (mut there, read): (HashSet<u128>, Vec<usize>) = (HashSet::new(), (0..root.compared.len()).collect());
        session.read(
            &Query::new(Selection::located(&root.table, addresses), &root.columns(&root.compared)),
            &mut |rows| {
                there.extend(rows.hashes(&read));
                Ok(())
            },
        )?;
        for stored in pieces.iter().filter(|_| !there.is_empty()) {
            if self.store.read(*stored)?.hashes(&root.compared).iter().any(|hash| there.contains(hash)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn rows_in_source(
        &self,
        connection: &mut Connection,
        portions: Vec<Portion>,
        is_copy: impl Fn(Presence) -> bool,
    ) -> Result<Vec<(PieceId, RowSet)>> {
        let mut copies = Vec::new();
        let mut taken: BTreeMap<PieceId, Portion> = BTreeMap::new();
        for (stored, rows) in portions {
            let (_, known) = taken.entry(stored.piece.id()).or_insert((stored, RowSet::default()));
            *known = known.union(&rows);
        }
        for pieces in by_shape(taken.values().map(|(stored, _)| *stored)) {
            let Some(table) = Counterpart::new(pieces[0].shape, self.schema) else { continue };
            let reading = Transaction::reading(std::slice::from_ref(&table.table));
            let mut keyless =
                connection.transact(&reading, |session| table.by_count(session, self.store, &pieces, |_, _| true))?;
            for stored in pieces {
                let rows = self.store.read(stored)?;
                let keyed = connection.transact(&reading, |session| table.by_key(session, &rows, &table.compared))?;
                let id = stored.piece.id();
                let there =
                    RowSet::from_flags(keyed.into_iter().map(&is_copy)).union(&keyless.remove(&id).unwrap_or_default());
                copies.push((id, there.intersection(&taken[&id].1)));
            }
        }
        Ok(copies)
    }
}
