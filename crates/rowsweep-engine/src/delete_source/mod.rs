//! Deletes from the source the rows that a copy archived: it validates them, sweeps them with a keeper that compares,
//! moves the families that changed if it may, and accounts for every row that is left.

mod leftovers;
mod plan;

use std::time::Duration;

use parking_lot::Mutex;
use rowsweep_core::{Action, Error, ErrorKind, Family, Recovery, ReportError, Result, RowCounts, Status};
use rowsweep_db::Database;
use rowsweep_store::{DeletionWriter, State, Store, Stored};

use self::plan::pieces_of;
pub use self::plan::{PlannedDeletion, find_copy, plan_deletion, record_refusal};
use crate::Context;
use crate::compare::{self, Comparison};
use crate::connection::lock_job;
use crate::keeper::{Comparer, Copied, Unsettled, Writer};
use crate::retry::through_outages;
use crate::spool::Spool;
use crate::sweep::{self, FamilySweep, Job};

struct Deletion<'a> {
    planned: &'a PlannedDeletion,
    job: Job<'a>,
    store: &'a Store,
    log: DeletionWriter<'a>,
    /// Archives the families that changed, in a run of its own.
    mover: Writer<'a>,
}

pub fn delete_source(
    planned: &PlannedDeletion,
    store: &Store,
    database: &dyn Database,
    context: Context,
) -> Result<()> {
    let (Context { control, tally, .. }, run, retries) = (context, &planned.run, planned.plan().retries);
    store.check_source(database.identity())?;
    let _lock = lock_job(database, &run.root, control)?;
    let job = Job::new(&planned.planned, database, context)?;
    through_outages(retries, control, || 0, |_| job.settle(store, &[]))?;
    let log = DeletionWriter::begin(store, &run.id)?;
    let mover_run = format!("{}{}", run.deletion_job(), log.attempt);
    let mover = sweep::writer(&planned.planned, database, store, tally, (Action::Move, &mover_run));
    let deletion = Deletion { planned, job, store, log, mover };

    let outcome = deletion.run();
    let outcome = deletion.job.close(store, outcome, |status| {
        deletion.mover.run.end(status)?;
        // What a hold has kept can be deleted once it is released.
        let is_cut_short = status == Status::Succeeded && (tally.is_out_of_time() || tally.held() > 0);
        deletion.log.end(if is_cut_short { Status::Partial } else { status })
    });
    let lasting =
        planned.plan().notes.iter().filter(|note| ["gave_way", "earlier_attempt"].contains(&note.code.as_str()));
    lasting.for_each(|note| tally.note(note.clone()));
    deletion.job.advise_on_space();
    outcome
}

impl Deletion<'_> {
    fn run(&self) -> Result<()> {
        let (job, retries) = (&self.job, self.job.plan.retries);
        if !self.planned.spec.without_validation {
            through_outages(retries, job.control, || 0, |_| self.validate())?;
        }
        fail::fail_point!("after-validation");
        let (mut failures, mut is_first) = (self.planned.planned.failures.clone(), true);
        loop {
            let outcome = through_outages(
                retries,
                job.control,
                || job.progress(),
                |_| {
                    if !std::mem::take(&mut is_first) {
                        self.start_again()?;
                    }
                    job.removing_files(|| self.sweep(&failures))
                },
            );
            match outcome {
                Err(error) if self.is_one_tables_fault(&error, &failures) => failures.push(error),
                outcome => return outcome,
            }
        }
    }

    /// Whether the job can go on without the table that an error is about.
    fn is_one_tables_fault(&self, error: &Error, failures: &[Error]) -> bool {
        let is_root = |table| self.job.plan.families.iter().any(|family| family.root().name == table);
        (error.kind == ErrorKind::Refused || error.kind.recovery() == Recovery::SkipRows)
            && error.table.as_deref().is_some_and(|table| !is_root(table.clone()))
            && !failures.iter().any(|known| known.table == error.table)
    }

    fn start_again(&self) -> Result<()> {
        self.log.start_again()?;
        self.mover.start_again()?;
        self.job.settle(self.store, &[&self.planned.run.id, self.mover.run.id()])?;
        for table in self.job.table_names() {
            let mut counts = self.job.counts(self.log.rows_released(&table), false);
            counts += self.job.counts(self.mover.run.rows_taken(&table), true);
            self.job.tally.recount(&table, counts);
        }
        Ok(())
    }

    fn compare(&self, state: &State, pieces: &[Stored]) -> Result<Comparison> {
        let (Job { database, control, planned, .. }, store) = (&self.job, self.store);
        let pieces: Vec<Stored> = pieces.iter().copied().filter(|stored| !stored.piece.copies.is_empty()).collect();
        compare::Comparer { store, state, database: *database, schema: &planned.schema, control }
            .compare(&pieces, self.planned.spec.pace.workers)
    }

    fn validate(&self) -> Result<()> {
        const REMEDY: &str =
            "Copy again, or add --without-validation, which archives changed rows before it deletes them.";
        let (state, tally) = (self.store.state(), self.job.tally);
        let pieces = pieces_of(&state, &self.planned.run);
        for shape in pieces.iter().filter(|stored| !stored.piece.copies.is_empty()).map(|stored| stored.shape) {
            let mut live = self.job.planned.schema.table(&shape.table).into_iter().flat_map(|table| &table.columns);
            let is_archived =
                |name: &String, kind| shape.columns.iter().any(|own| own.name == *name && own.kind == kind);
            if let Some(new) = live.find(|column| column.is_data() && !is_archived(&column.name, column.kind)) {
                let message = format!(
                    "validation failed: {}.{} was added, or changed its type, after the copy",
                    shape.table, new.name
                );
                return Err(Error::new(ErrorKind::SchemaChanged, message).remedy(REMEDY).on_table(&shape.table));
            }
        }
        self.job.control.restart("validating");
        let differences = self.compare(&state, &pieces)?.differences(self.store, &pieces)?;
        for difference in &differences {
            let (count, message) = (difference.count, difference.message.clone());
            let not_found = if difference.code == "not_found" { count } else { 0 };
            let rows = RowCounts { attempted: count, not_found, failed: count, ..RowCounts::default() };
            tally.add(&difference.table, rows, Duration::ZERO);
            tally.error(ReportError {
                table: Some(difference.table.name.clone()),
                code: difference.code.to_owned(),
                count,
                message,
            });
        }
        let messages: Vec<&str> = differences.iter().map(|difference| difference.message.as_str()).collect();
        match messages.is_empty() {
            true => Ok(()),
            false => {
                Err(Error::new(ErrorKind::Changed, format!("validation failed: {}", messages.join("; ")))
                    .remedy(REMEDY))
            }
        }
    }

    fn sweep(&self, failures: &[Error]) -> Result<()> {
        let (job, state) = (&self.job, self.store.state());
        job.control.restart("deleting");
        job.control.expect(job.plan.forecasts.iter().map(|forecast| forecast.due.rows).sum());
        for (index, family) in job.plan.families.iter().enumerate() {
            let mut family = family.clone();
            failures.iter().filter_map(|error| error.table.as_deref()).for_each(|table| family.fail(table));
            self.sweep_family(&state, index, &family, failures)?;
        }
        job.report_late_children()?;
        if job.tally.is_out_of_time() { Ok(()) } else { self.account_for_leftovers() }
    }

    /// The archived families whose root is this one's, and their place among the run's.
    fn copied<'a>(&'a self, state: &'a State, family: &'a Family) -> Option<(usize, Copied<'a>)> {
        let run = &self.planned.run;
        let place =
            run.families.iter().position(|record| state.shapes[record.shapes[0]].table == family.root().name)?;
        let mut pieces = pieces_of(state, run);
        pieces.retain(|stored| state.batches[&stored.piece.batch].family == place);
        Some((place, Copied::new(self.store, family, &pieces, self.job.plan.workers)))
    }

    fn sweep_family(&self, state: &State, index: usize, family: &Family, failures: &[Error]) -> Result<()> {
        let Some((place, copied)) = self.copied(state, family) else { return Ok(()) };
        let (validated, changed) = (!self.planned.spec.without_validation, Mutex::new(Spool::default()));
        let comparer = Comparer {
            copied: &copied,
            writer: &self.log,
            family: place,
            wants_whole_families: validated,
            unsettled: Unsettled::default(),
        };
        let mut sweep = FamilySweep::new(&self.job, &comparer, index, family);
        (sweep.failures, sweep.rejected) = (failures, (!validated).then_some(&changed));
        let (mut batches, mut roots) = (copied.batches.keys(), std::collections::VecDeque::new());
        sweep.run_listed(|most| {
            while roots.len() < most
                && let Some(&batch) = batches.next()
            {
                roots.extend(copied.hand_out(batch)?);
            }
            Ok(roots.drain(..most.min(roots.len())).collect())
        })?;
        comparer.unsettled.check()?;

        if !changed.lock().is_empty() {
            let mut sweep = FamilySweep::new(&self.job, &self.mover, index, family);
            sweep.failures = failures;
            sweep.run_listed(|most| changed.lock().pop_many(most))?;
        }
        self.mover.unsettled.check()
    }
}
