//! Puts archived rows back, a batch at a time, newest first: that is the order in which parents come before children.

mod attempt;
mod batch;
mod lineage;
pub(crate) mod loader;
mod pieces;
mod target;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use parking_lot::Mutex;
use rowsweep_core::words::{counted, nearest};
use rowsweep_core::{Cause, Error, Note, Report, RestoreSpec, Result, RowCounts, Triggers};
use rowsweep_db::{Access, Database, Transaction};
use rowsweep_store::{PieceId, RowSet, State, Store, Stored};

use self::batch::{Pending, Verdict};
use self::target::Target;
use crate::connection::{Connection, lock_job};
use crate::control::work_until_done;
use crate::plan::worker_count;
use crate::presence::by_shape;
use crate::retry::{DEFAULT_RETRIES, through_outages};
use crate::tally::Tally;
use crate::{Control, settle};

/// What all workers of a restore share.
struct Restore<'a> {
    store: &'a Store,
    state: &'a State,
    target: Target<'a>,
    spec: &'a RestoreSpec,
    control: &'a Control,
    tally: &'a Tally,
    /// The keys of moved rows that other values now hold. A row that referred to one would join a stranger.
    strangers: Mutex<HashSet<u128>>,
}

/// Restores a store, or one run of it. With `dry_run`, it only checks the target and counts the rows.
pub fn restore(
    spec: &RestoreSpec,
    store: &Store,
    database: &dyn Database,
    dry_run: bool,
    control: &Control,
) -> Result<Report> {
    // Another attempt finds the rows of the last one there, and counts them as present.
    let mut last: Option<Report> = None;
    let outcome = through_outages(
        spec.retries.unwrap_or(DEFAULT_RETRIES),
        control,
        || control.progress().rows,
        |_| {
            let report = last.insert(restore_once(spec, store, database, dry_run, control)?);
            report.failure.clone().map_or_else(|| Ok(report.clone()), Err)
        },
    );
    outcome.or_else(|error| last.ok_or(error))
}

fn restore_once(
    spec: &RestoreSpec,
    store: &Store,
    database: &dyn Database,
    dry_run: bool,
    control: &Control,
) -> Result<Report> {
    let mut connection = Connection::new(database, control)?;
    let schema = connection.session.describe()?;
    let (state, identity) = (store.state(), database.identity());
    if let Some(source) = state.source.as_ref().filter(|source| source.engine != identity.engine) {
        return Err(Error::refused(format!(
            "the store holds rows of {}, which can't be restored into {}",
            source.engine, identity.engine
        )));
    }
    let run = spec.run.as_deref().map(|id| find_run(&state, id)).transpose()?;
    let runs = || state.runs.values().filter(|candidate| run.is_none_or(|id| candidate.id == id));
    let roots: Vec<_> = runs().map(|run| run.root.clone()).collect::<BTreeSet<_>>().into_iter().collect();
    let _locks = roots.iter().map(|root| lock_job(database, root, control)).collect::<Result<Vec<_>>>()?;
    let into_source = state.source.as_ref().is_some_and(|source| source.is(identity));
    if into_source && !dry_run {
        let tables: Vec<_> = runs().flat_map(|run| state.shapes_of(run)).map(|shape| shape.table.clone()).collect();
        settle::settle(database, &mut connection, store, &schema, (&roots, None), &tables)?;
        store.tidy()?;
    }

    let (tally, state) = (Tally::new(roots.first().map_or("store", |root| &root.name), "restore"), store.state());
    let mut pieces = state.pieces();
    pieces.retain(|stored| run.is_none_or(|id| state.run_of(stored.piece.batch).id == id));
    let target = Target::new(database, &schema, store, &pieces, spec)?;
    let restore = Restore { store, state: &state, target, spec, control, tally: &tally, strangers: Mutex::default() };
    let mut batches = restore.pending(&mut connection, &pieces, into_source)?;
    if pieces.is_empty() && run.is_some() {
        tally.note(Note::new("gave_way", "Every row of this run has given way to a later run's."));
    }
    if dry_run {
        batches.iter().for_each(|batch| {
            batch.count(&tally, Verdict::Load, |rows| RowCounts { attempted: rows, ..RowCounts::default() })
        });
        return Ok(tally.report(false, None));
    }

    let ids: Vec<u64> = batches.iter().map(|batch| batch.id).collect();
    if into_source && !ids.is_empty() {
        store.begin_restore(&ids)?;
    }
    let mut outcome = restore.load_all(database, &mut batches);
    restore.report_refused(&batches);
    if outcome.is_ok() && !ids.is_empty() {
        outcome = restore.advance_sequences(&mut connection);
        // After a failure the batches stay in doubt, and the next job finds out which of their rows came back.
        if into_source {
            let copies: Vec<_> = batches.iter().flat_map(Pending::rows_in_target).collect();
            outcome = outcome.and(store.settle(&ids, false, &copies).and_then(|()| store.tidy()));
        }
    }
    Ok(tally.report(false, outcome.err()))
}

fn find_run<'a>(state: &'a State, id: &str) -> Result<&'a str> {
    state.runs.get(id.trim()).map(|run| run.id.as_str()).ok_or_else(|| {
        let near =
            nearest(id, state.runs.keys(), |id| id).map_or(String::new(), |near| format!("Did you mean {near}? "));
        Error::refused(format!("the store has no run {id}"))
            .remedy(format!("{near}`rowsweep show` lists its {}.", counted(state.runs.len() as u64, "run")))
    })
}

impl<'a> Restore<'a> {
    /// The batches to restore, newest first.
    fn pending(
        &self,
        connection: &mut Connection,
        pieces: &[Stored<'a>],
        into_source: bool,
    ) -> Result<Vec<Pending<'a>>> {
        let yielded = self.store.yielded(self.state)?;
        let is_shown =
            |stored: &Stored, row| !yielded.get(&stored.piece.id()).is_some_and(|gone| gone.rows.contains(row));
        let mut keyless_present: HashMap<PieceId, RowSet> = HashMap::new();
        for pieces in by_shape(pieces.iter().rev().copied()) {
            let table = self.target.table(&pieces[0]);
            self.tally.add(&table.table.name, RowCounts::default(), Duration::ZERO);
            // Of its own source we know that a moved row is not there, however many twins of it are.
            let may_be_there =
                |stored: &Stored, row| is_shown(stored, row) && (!into_source || stored.piece.copies.contains(row));
            let reading = Transaction::reading(std::slice::from_ref(&table.table));
            keyless_present.extend(
                connection.transact(&reading, |session| table.by_count(session, self.store, &pieces, may_be_there))?,
            );
        }
        let verdicts = |stored: &Stored| {
            let present = keyless_present.get(&stored.piece.id());
            let verdict = |row| match is_shown(stored, row) {
                true if present.is_some_and(|present| present.contains(row)) => Verdict::Present,
                true => Verdict::Load,
                false => Verdict::Skip,
            };
            (0..stored.piece.rows).map(verdict).collect::<Vec<_>>()
        };
        let batches = pieces.chunk_by(|a, b| a.piece.batch == b.piece.batch).rev();
        Ok(batches
            .map(|pieces| Pending {
                id: pieces[0].piece.batch,
                pieces: pieces.to_vec(),
                verdicts: pieces.iter().flat_map(verdicts).collect(),
            })
            .collect())
    }

    fn load_all(&self, database: &dyn Database, batches: &mut [Pending<'a>]) -> Result<()> {
        self.control.expect(batches.iter().map(Pending::rows).sum());
        let gentle = self.spec.workers.is_none() && self.target.triggers == Some(Triggers::Fire);
        let workers = if gentle { 1 } else { worker_count(database, self.spec.workers).min(batches.len()) };
        let mut connections =
            (0..workers).map(|_| Connection::new(database, self.control)).collect::<Result<Vec<_>>>()?;
        let mut round: Vec<&mut Pending> = batches.iter_mut().collect();
        let mut orphans_before = u64::MAX;
        loop {
            let together = |a: &&mut Pending, b: &&mut Pending| {
                std::ptr::eq(self.state.family_of(a.id), self.state.family_of(b.id))
            };
            for of_one_run in round.chunk_by_mut(together) {
                let workers = if self.state.family_of(of_one_run[0].id).independent { connections.len() } else { 1 };
                let queue = Mutex::new(of_one_run.iter_mut());
                work_until_done(&mut connections[..workers], |connection| {
                    let Some(batch) = queue.lock().next() else { return Ok(false) };
                    self.control.check()?;
                    batch.restore(self, connection)?;
                    self.control.advance(if orphans_before == u64::MAX { batch.rows() } else { 0 }, 0);
                    Ok(true)
                })?;
            }
            // Copies can be in any order, so a parent may have come after its child.
            let orphans: u64 = round.iter().map(|batch| batch.total(Verdict::Refused(Cause::MissingParent))).sum();
            if orphans == 0 || std::mem::replace(&mut orphans_before, orphans) == orphans {
                return Ok(());
            }
            round.retain_mut(|batch| batch.retry_orphans());
            round.reverse();
        }
    }

    fn report_refused(&self, batches: &[Pending]) {
        let conflict =
            "their family has a key that other values now hold in the target, and no live row is overwritten.";
        let orphan = "their family refers to a row that the target lacks. Put that row back, or add --allow-orphans.";
        let rejected = "their family breaks a constraint of the target.";
        for batch in batches {
            batch.count(self.tally, Verdict::Present, |rows| RowCounts {
                attempted: rows,
                already_present: rows,
                ..RowCounts::default()
            });
            for (cause, why) in
                [(Cause::Conflict, conflict), (Cause::MissingParent, orphan), (Cause::Rejected, rejected)]
            {
                batch
                    .per_table(Verdict::Refused(cause))
                    .for_each(|(table, rows)| self.tally.stay(table, cause, why.to_owned(), rows));
            }
        }
    }

    /// Those of another database, or of a source that was emptied or rebuilt, would collide with the restored rows.
    fn advance_sequences(&self, connection: &mut Connection) -> Result<()> {
        self.target.tables().try_for_each(|table| {
            let transaction = Transaction {
                access: Access::Load(self.target.protocol),
                ..Transaction::reading(std::slice::from_ref(table))
            };
            connection
                .transact(&transaction, |session| session.advance_sequences(table).and_then(|()| session.commit()))
        })
    }
}
