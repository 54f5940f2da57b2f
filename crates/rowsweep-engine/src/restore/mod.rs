//! Puts archived rows back, a batch at a time, newest first: that is the order in which parents come before children.

mod attempt;
mod batch;
mod create;
mod files;
mod hold;
mod pieces;
mod reattach;
mod selection;
mod target;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use rowsweep_core::words::number;
use rowsweep_core::{Cause, Error, Note, OnConflict, RestoreSpec, Result, RowCounts, Rule, Schema, Triggers};
use rowsweep_db::{Access, Database, Transaction};
use rowsweep_store::{Grouper, PieceId, Record, RowFilter, RowSet, State, Store, Stored, Subset};

use self::batch::{Pending, Verdict};
use self::files::Places;
use self::reattach::Detached;
use self::selection::Selector;
use self::target::Target;
use crate::connection::{Connection, lock_job};
use crate::control::work_until_done;
use crate::pick::pick;
use crate::plan::worker_count;
use crate::presence::by_shape;
use crate::retry::{DEFAULT_RETRIES, through_outages};
use crate::settle::Held;
use crate::{Auditor, Control, Tally, settle};

/// A restore, as it is asked for.
pub struct Restoration<'a> {
    pub spec: &'a RestoreSpec,
    pub store: &'a Arc<Store>,
    pub database: &'a dyn Database,
    pub filter: RowFilter,
    /// With none, it only checks the target, and counts the rows.
    pub auditor: Option<&'a dyn Auditor>,
}

/// What all workers of a restore share.
struct Restore<'a> {
    database: &'a dyn Database,
    store: &'a Store,
    state: &'a State,
    target: Target<'a>,
    spec: &'a RestoreSpec,
    control: &'a Control,
    tally: &'a Tally,
    /// The keys of moved rows that other values now hold. A row that referred to one would join a stranger.
    strangers: Mutex<HashSet<u128>>,
    overwritten: AtomicU64,
    places: Places,
}

pub fn restore(restoration: &Restoration, control: &Control, tally: &Tally) -> Result<()> {
    let retries = restoration.spec.retries.unwrap_or(DEFAULT_RETRIES);
    through_outages(
        retries,
        control,
        || control.progress().rows,
        |_| {
            // Another attempt finds the rows of the last one there, and counts them as present.
            tally.clear();
            restoration.attempt(control, tally)
        },
    )
}

impl Restoration<'_> {
    fn attempt(&self, control: &Control, tally: &Tally) -> Result<()> {
        let (&Self { spec, store, database, .. }, dry_run) = (self, self.auditor.is_none());
        let mut connection = Connection::new(database, control)?;
        let mut schema = connection.session.describe()?;
        let (state, identity) = (store.state(), database.identity());
        if let Some(source) = state.source.as_ref().filter(|source| source.engine != identity.engine) {
            return Err(Error::refused(format!(
                "the store holds rows of {}, which can't be restored into {}",
                source.engine, identity.engine
            )));
        }
        let run = spec.run.as_deref().map(|id| state.find_run(id).map(|run| run.id.as_str())).transpose()?;
        // Ancestors may be in any run.
        let runs = || state.runs.values().filter(|own| run.is_none_or(|id| own.id == id) || spec.table.is_some());
        let roots: Vec<_> = runs().map(|run| run.root.clone()).collect::<BTreeSet<_>>().into_iter().collect();
        let _locks = roots.iter().map(|root| lock_job(database, root, control)).collect::<Result<Vec<_>>>()?;
        let into_source = state.source.as_ref().is_some_and(|source| source.is(identity));
        if into_source && !dry_run {
            let tables: Vec<_> = runs().flat_map(|run| state.shapes_of(run)).map(|shape| shape.table.clone()).collect();
            settle::settle(
                database,
                &mut connection,
                store,
                &schema,
                Held { roots: &roots, slice: None, runs: &[] },
                &tables,
            )?;
            store.tidy()?;
        }

        let state = store.state();
        let (archived, mut pieces) = (state.source_schema(), state.pieces());
        let chosen = self.choose(&mut connection, &state, (&archived, &schema), run, (control, tally))?;

        let detached: Vec<Stored> = pieces.extract_if(.., |stored| stored.shape.is_detached()).collect();
        pieces.retain(|stored| chosen.contains_key(&stored.piece.id()));
        if pieces.iter().any(|stored| schema.table(&stored.shape.table).is_none()) {
            if dry_run {
                tally.note(Note::new("created", "The tables that the target lacks would be created."));
                for stored in pieces {
                    let attempted = chosen[&stored.piece.id()].len() as u64;
                    tally.add(&stored.shape.table, RowCounts { attempted, ..RowCounts::default() }, Duration::ZERO);
                }
                return Ok(());
            }
            let created = create::create_missing(&mut *connection.session, &state, &archived, &schema)?;
            let names = created.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            tally.note(Note::new(
                "created",
                format!("Created {names}, with columns and keys, but no defaults, checks or other indexes."),
            ));
            schema = connection.session.describe()?;
        }
        let target = Target::new(database, &schema, &state, &pieces, spec)?;
        target.check_values(&mut connection, store, &pieces, &chosen)?;
        let (strangers, overwritten, places) = Default::default();
        let restore =
            Restore { database, store, state: &state, target, spec, control, tally, strangers, overwritten, places };
        let mut batches = restore.pending(&mut connection, &pieces, &chosen, into_source)?;
        if dry_run {
            let as_attempted = |rows| RowCounts { attempted: rows, ..RowCounts::default() };
            batches.iter().for_each(|batch| batch.count(tally, Verdict::Load, as_attempted));
            return Ok(());
        }
        let detached = Detached::new(&restore, detached, &batches)?;
        self.place_holds(&restore, &mut connection, &pieces, &chosen)?;
        restore.run(&mut connection, &mut batches, into_source)?;
        detached.reattach(&restore, &mut connection, &batches)
    }

    /// The rows to restore.
    fn choose(
        &self,
        connection: &mut Connection,
        state: &Arc<State>,
        (archived, target): (&Schema, &Schema),
        run: Option<&str>,
        (control, tally): (&Control, &Tally),
    ) -> Result<Subset> {
        let shown = self.store.shown(state)?;
        let of_run = |mut rows: Subset| {
            rows.retain(|piece, _| run.is_none_or(|id| state.run_of(piece.batch).id == id));
            rows
        };
        let Some(table) = &self.spec.table else {
            let rows = of_run(shown);
            if rows.is_empty() && run.is_some() {
                tally.note(Note::new("gave_way", "Every row of this run has given way to a later run's."));
            }
            return Ok(rows);
        };
        let table =
            archived.find_table(table).map_err(|error| error.context(format!("the store {}", self.store.label())))?;
        let rule = Rule {
            sql: self.spec.rule.r#where.clone(),
            ..Rule::resolve(&self.spec.rule, archived, table, Timestamp::now())?
        };
        let picked = of_run(pick(self.store, state, &shown, &rule, self.filter, control)?);
        if picked.is_empty() {
            tally.note(Note::new("no_match", format!("The store has no row of {rule}.")));
        }
        Selector::new(self.store, state, archived, target, &shown).select(connection, picked)
    }
}

impl<'a> Restore<'a> {
    fn run(&self, connection: &mut Connection, batches: &mut [Pending<'a>], into_source: bool) -> Result<()> {
        let ids: Vec<u64> = batches.iter().map(|batch| batch.id).collect();
        if ids.is_empty() {
            return Ok(());
        }
        self.open_places(batches)?;
        if into_source {
            self.store.begin_restore(&ids)?;
        }
        let loaded = self.load_all(batches).and_then(|()| self.flush_places());
        self.report(batches);
        // After a failure the batches stay in doubt, and the next job finds out which of their rows came back.
        loaded?;
        let advanced = self.advance_sequences(connection);
        if into_source {
            let copies: Vec<_> = batches.iter().flat_map(Pending::rows_in_target).collect();
            self.store.settle(&ids, false, &copies)?;
            self.store.tidy()?;
        }
        advanced
    }

    /// The chosen rows whose key a later one has too. They must not overwrite that one.
    fn outdated(&self, pieces: &[Stored], chosen: &Subset) -> Result<HashSet<(PieceId, usize)>> {
        let mut grouper = Grouper::new(chosen.values().map(|rows| rows.len() as u64).sum())?;
        for (source, stored) in pieces.iter().enumerate().filter(|(_, stored)| !stored.shape.key.is_empty()) {
            let table = xxhash_rust::xxh3::xxh3_128(stored.shape.folder.as_bytes());
            let keys = self.store.read_columns(*stored, &stored.shape.key)?;
            let hashes = keys.hashes(&(0..keys.width()).collect::<Vec<_>>());
            for row in chosen[&stored.piece.id()].iter() {
                grouper.push(Record {
                    group: hashes[row] ^ table,
                    source: source as u32,
                    row: row as u32,
                    content: 0,
                })?;
            }
        }
        let mut outdated = HashSet::new();
        grouper.for_each_group(|records| {
            let earlier = &records[..records.len() - 1];
            outdated
                .extend(earlier.iter().map(|record| (pieces[record.source as usize].piece.id(), record.row as usize)));
        })?;
        Ok(outdated)
    }

    /// The batches to restore, newest first.
    fn pending(
        &self,
        connection: &mut Connection,
        pieces: &[Stored<'a>],
        chosen: &Subset,
        into_source: bool,
    ) -> Result<Vec<Pending<'a>>> {
        let outdated = if self.target.overwrites { self.outdated(pieces, chosen)? } else { HashSet::new() };
        let mut keyless_present: HashMap<PieceId, RowSet> = HashMap::new();
        for pieces in by_shape(pieces.iter().rev().copied()) {
            let table = self.target.table(&pieces[0]);
            self.tally.add(&table.table.name, RowCounts::default(), Duration::ZERO);
            // Of its own source we know that a moved row is not there, however many twins of it are.
            let may_be_there = |stored: &Stored, row| {
                chosen[&stored.piece.id()].contains(row) && (!into_source || stored.piece.copies.contains(row))
            };
            let reading = Transaction::reading(std::slice::from_ref(&table.table));
            keyless_present.extend(
                connection.transact(&reading, |session| table.by_count(session, self.store, &pieces, may_be_there))?,
            );
        }
        let verdicts = |stored: &Stored| {
            let id = stored.piece.id();
            let (present, chosen) = (keyless_present.get(&id), &chosen[&id]);
            let verdict = |row| match chosen.contains(row) {
                true if !outdated.is_empty() && outdated.contains(&(id, row)) => Verdict::Refused(Cause::Conflict),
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

    fn load_all(&self, batches: &mut [Pending<'a>]) -> Result<()> {
        let database = self.database;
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
                    self.restore_files(batch)?;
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

    fn report(&self, batches: &[Pending]) {
        let (as_conflict, conflict) = match self.spec.on_conflict {
            None => (
                Cause::Conflict,
                "their family has a key that other values now hold in the target. Add --on-conflict skip, or --on-conflict overwrite.",
            ),
            Some(OnConflict::Skip) => (
                Cause::Skipped,
                "their family has a key that other values now hold in the target, and --on-conflict says to skip it.",
            ),
            Some(OnConflict::Overwrite) => (
                Cause::Conflict,
                "overwriting can't make room for their family: a later archived row has its key, another unique key is taken, a legal hold protects the live row, or live rows refer to what would change.",
            ),
        };
        let overwritten = self.overwritten.load(Ordering::Relaxed);
        if overwritten > 0 {
            self.tally.note(Note::new(
                "overwritten",
                format!("Of the loaded rows, {} overwrote a live one.", number(overwritten)),
            ));
        }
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
                let shown = if cause == Cause::Conflict { as_conflict } else { cause };
                batch
                    .per_table(Verdict::Refused(cause))
                    .for_each(|(table, rows)| self.tally.stay(table, shown, why.to_owned(), rows));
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
