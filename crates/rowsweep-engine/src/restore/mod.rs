//! Puts archived rows back, a batch at a time, newest first: that is the order in which parents come before children.

mod attempt;
mod batch;
mod create;
mod files;
mod hold;
mod pending;
mod pieces;
mod reattach;
mod run;
mod selection;
mod target;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use rowsweep_core::{Error, Note, RestoreSpec, Result, RowCounts, Rule, Schema};
use rowsweep_db::Database;
use rowsweep_store::content::FileRecord;
use rowsweep_store::{RowFilter, State, Store, Stored, Subset};

use self::batch::Verdict;
use self::files::Places;
use self::reattach::Detached;
use self::selection::Selector;
use self::target::Target;
use crate::connection::{Connection, lock_job};
use crate::pick::pick;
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
    /// The files that only earlier versions of rows have, after their batches.
    stranded: Vec<(u64, FileRecord)>,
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
        let stranded = store.stranded_files(&state)?;
        let restore = Restore {
            database,
            store,
            state: &state,
            target,
            spec,
            control,
            tally,
            strangers,
            overwritten,
            places,
            stranded,
        };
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
