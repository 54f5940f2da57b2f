//! Removes every trace of a person's rows from a store, and from the records of the jobs that touched them.

mod links;
mod search;
mod traces;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rowsweep_core::{
    Action, Cause, Certificate, EraseSpec, Erased, Error, ErrorKind, Note, Result, RowCounts, TableName,
};
use rowsweep_store::{Marked, RowFilter, RowSet, RunRequest, State, Store, Stored};

use self::search::Subject;
pub use self::traces::Traces;
use crate::audit::Intents;
use crate::hold::archived::Protected;
use crate::relatives::{self, Relatives, narrowed};
use crate::{Context, Control, Deleting, Tally};

pub struct Erasure {
    spec: EraseSpec,
    state: Arc<State>,
    /// Its rows are those that can go.
    subject: Subject,
    /// The person's rows that a hold keeps, and those that lead to them, by which a later erasure finds them.
    held: Protected,
}

pub fn plan_erasure(spec: &EraseSpec, store: &Arc<Store>, filter: RowFilter, control: &Control) -> Result<Erasure> {
    let state = store.fresh_state()?;
    // The error may quote the condition, and a job that was mistyped is not recorded.
    let mut subject = search::find(spec, store, &state, filter, control).map_err(|error| match error.kind {
        ErrorKind::Refused => Error { kind: ErrorKind::Usage, ..error },
        _ => error,
    })?;
    let mut held = Protected::find(store, &state, filter, control)?;
    let relatives = Relatives { store, state: &state, control };
    // A hold on the person is one on all that is theirs.
    let mut theirs = narrowed(&subject.rows, &held.named, RowSet::intersection);
    relatives.spread(&mut theirs, &subject.ways)?;
    relatives::add(&mut held.rows, theirs);
    held.rows = narrowed(&subject.rows, &held.rows, RowSet::intersection);
    relatives.spread(&mut held.rows, &subject.ways_back)?;
    held.rows = narrowed(&subject.rows, &held.rows, RowSet::intersection);
    subject.rows = narrowed(&subject.rows, &held.rows, RowSet::minus);
    Ok(Erasure { spec: spec.clone(), state, subject, held })
}

impl Erasure {
    /// It leaves out the condition, which is personal.
    pub fn description(&self) -> String {
        format!("the rows of {} that match, and all that depend on them", self.subject.table)
    }

    fn by_table(&self, rows: &Marked) -> Vec<Erased> {
        let mut tables = BTreeMap::<&TableName, Erased>::new();
        for (stored, rows) in self.state.versions().filter_map(|stored| Some((stored, rows.get(&stored.place())?))) {
            let table = &stored.shape.table;
            let own = tables.entry(table).or_insert(Erased { table: table.clone(), rows: 0, earlier_versions: 0 });
            *(if stored.file.hidden { &mut own.earlier_versions } else { &mut own.rows }) += rows.len() as u64;
        }
        tables.into_values().collect()
    }

    /// Tallies the rows, as attempted, and as deleted if they have been.
    pub fn count(&self, tally: &Tally, are_deleted: bool) {
        for Erased { table, rows, earlier_versions } in self.by_table(&self.subject.rows) {
            let attempted = rows + earlier_versions;
            tally.add(
                &table,
                RowCounts { attempted, deleted: attempted * u64::from(are_deleted), ..RowCounts::default() },
                Duration::ZERO,
            );
        }
        for Erased { table, rows, earlier_versions } in self.by_table(&self.held.rows) {
            tally.stay(&table, Cause::Unerased, self.held.why(), rows + earlier_versions);
        }
        if !are_deleted && !self.subject.caveats.is_empty() {
            tally.note(Note::new("caveats", self.subject.caveats.join(" ")));
        }
    }

    /// A job at work has files that the log does not know yet, or relies on rows being where they are.
    fn check_is_quiet(&self, store: &Store, context: Context) -> Result<()> {
        let (state, tables) = (store.fresh_state()?, &self.subject.tables);
        for run in state.runs.values().filter(|run| state.shapes_of(run).any(|shape| tables.contains(&shape.table))) {
            let is_restoring = || state.batches.iter().any(|(&id, batch)| batch.run == run.id && state.is_busy(id));
            match () {
                () if run.end.is_none() && context.notebook.has_ended(&run.id) => store.end_interrupted(&run.id)?,
                () if run.end.is_none() || run.is_being_deleted() || is_restoring() => {
                    return Err(Error::refused(format!(
                        "a job is at work on run {}, or was interrupted in it",
                        run.id
                    ))
                    .remedy("Wait for it, or run it again, and then this."));
                }
                () => {}
            }
        }
        Ok(())
    }

    pub fn erase(self, store: &Arc<Store>, filter: RowFilter, context: Context) -> Result<()> {
        fail::fail_point!("before-erasure");
        self.check_is_quiet(store, context)?;
        store.tidy()?;
        // Rows, or holds, may have come while the user was asked.
        let is_current = *store.state() == *self.state;
        if is_current { self } else { plan_erasure(&self.spec, store, filter, context.control)? }
            .execute(store, context)
    }

    fn execute(&self, store: &Store, context: Context) -> Result<()> {
        let (Context { tally, auditor, .. }, Subject { table, rows, references, tables, caveats, .. }) =
            (context, &self.subject);
        let erased = self.by_table(rows);
        // First, since only the rows themselves tell what to look for. The condition's values count once nothing is held.
        let typed = if self.held.rows.is_empty() { rowsweep_db::texts_in(&self.spec.r#where) } else { Vec::new() };
        let traces = Traces::of(store, &self.state, rows, references, typed)?;
        self.forget(store, &traces).and_then(|()| auditor.forget(&traces))?;
        if !rows.is_empty() {
            let (mut intents, roots) =
                (Intents::new(auditor), erased.iter().filter(|own| own.table == *table).map(|own| own.rows).sum());
            let all = erased.iter().map(|own| own.rows + own.earlier_versions).sum();
            intents.add(Deleting {
                from: store.label(),
                table,
                rule: &self.description(),
                keys: Vec::new(),
                roots,
                rows: all,
            })?;
            intents.conclude(store.remove_rows(&self.state, rows, &self.held.heeded), ErrorKind::Unavailable)?;
        }
        fail::fail_point!("after-erasure");
        self.count(tally, true);
        let folders: BTreeSet<String> = self
            .state
            .shapes
            .iter()
            .filter(|shape| tables.contains(&shape.table))
            .map(|shape| shape.folder.clone())
            .collect();
        let remains = store.scrub(&folders)?;
        let (before, now) = (self.state.content(), store.state());
        tally.count_files(|files| {
            (files.removed, files.bytes_removed) =
                (before.0.saturating_sub(now.content().0), before.1.saturating_sub(now.content().1))
        });
        let newest = self.state.batches.keys().next_back().copied().unwrap_or(0);
        if now.versions().any(|stored| stored.piece.batch > newest && tables.contains(&stored.shape.table)) {
            return Err(Error::refused("another job archived rows of these tables meanwhile").remedy("Run this again."));
        }
        if self.held.rows.is_empty() {
            let has_copies = |stored: Stored| {
                rows.get(&stored.place()).is_some_and(|rows| !rows.intersection(&stored.piece.copies).is_empty())
            };
            let live = self
                .state
                .versions()
                .any(has_copies)
                .then(|| "Some of the rows were copies. The database still has those.".to_owned());
            let certificate = Certificate {
                job: tally.job.id.clone(),
                erased_by: tally.job.created_by.clone(),
                erased_at: Timestamp::now(),
                subject: table.clone(),
                tables: erased,
                files: tally.files().removed,
                caveats: remains.into_iter().chain(caveats.clone()).chain(live).collect(),
            };
            self.check_is_quiet(store, context).and_then(|()| store.certify(&certificate))?;
            tally.certify(certificate);
        }
        Ok(())
    }

    /// The store's own records of conditions and keys.
    fn forget(&self, store: &Store, traces: &Traces) -> Result<()> {
        for run in self.state.runs.values().filter(|run| run.action == Action::Copy) {
            let (mut request, mut is_changed): (RunRequest, _) = (store.request_of(&run.id)?, false);
            if let Some(rule) = traces.redacted(&request.rule, traces.takers.contains(&run.id)) {
                (request.rule, is_changed) = (rule, true);
            }
            // With another condition it would mean other families, so it becomes one that is refused.
            for relation in request.family.with.iter_mut().chain(&mut request.family.keep) {
                if let Some((head, _)) =
                    relation.to_lowercase().split_once("where").filter(|(_, condition)| traces.are_in(condition))
                {
                    (*relation, is_changed) = (format!("{head}where <erased>"), true);
                }
            }
            is_changed.then(|| store.replace_request(&run.id, &request)).transpose()?;
        }
        store.forget_holds(|text| traces.are_in(text))?;
        store.forget_cursors(|key| traces.keys.values().any(|keys| keys.contains(&traces::spelled(key.iter()))))
    }
}
