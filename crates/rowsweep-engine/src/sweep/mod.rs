//! The sweep: the one loop over batches behind every job that takes rows.

mod batch;
mod bookmark;
mod check;
pub(crate) mod descend;
mod family_sweep;
mod job;
mod lag;
mod late_children;
mod pace;
mod partitions;
pub(crate) mod select;

pub(crate) mod survey;
pub(crate) mod take;
mod waiting;
mod worker;

use parking_lot::Mutex;
use rowsweep_core::{Action, Cause, Error, Family, Key, Relation, Result};
use rowsweep_db::Database;
use rowsweep_store::{Run, RunRequest, RunStart, RunWriter, Store};

use self::bookmark::Bookmark;
pub(crate) use self::family_sweep::{CHANGED, FamilySweep};
pub(crate) use self::job::Job;
use self::select::Route;
use crate::connection::{SETTLING, lock_slice};
use crate::content::disk;
use crate::keeper::{Keeper, Waiver, Writer};
use crate::retry::through_outages;
use crate::{Context, Planned, Tally};

/// Roots that must go in one transaction: a single one, or a cycle.
type Unit = Vec<Key>;

/// Executes a plan, and tallies what happens.
pub fn sweep(planned: &Planned, database: &dyn Database, store: Option<&Store>, context: Context) -> Result<()> {
    if store.is_some() != planned.plan.action.archives() || planned.plan.action == Action::Age {
        return Err(Error::usage("a move or a copy needs a store, a purge has none, and aging needs a backend"));
    }
    sweep_with(planned, database, store, &Waiver, context)
}

/// `otherwise` is the keeper if there is no store.
pub(crate) fn sweep_with(
    planned: &Planned,
    database: &dyn Database,
    store: Option<&Store>,
    otherwise: &dyn Keeper,
    context: Context,
) -> Result<()> {
    let (plan, Context { control, tally, .. }) = (&planned.plan, context);
    let root = &plan.rule.table.name;
    let slice = plan.rule.slice.as_ref().map(|slice| slice.number);
    let take_turn = || slice.and(store).map(|_| lock_slice(database, root, Some(SETTLING), control)).transpose();
    let mut first_turn = Some(take_turn()?);
    let _lock = lock_slice(database, root, slice, control)?;
    let job = Job::new(planned, database, context)?;
    control.expect(plan.forecasts.iter().map(|forecast| forecast.due.rows).sum());
    let writer = store.map(|store| writer(planned, database, store, tally, (plan.action, &tally.job.id)));

    let mut outcome = through_outages(
        plan.retries,
        control,
        || job.progress(),
        |after_outage| {
            after_outage.then(|| otherwise.after_outage()).transpose()?;
            if let Some(writer) = &writer {
                after_outage.then(|| writer.start_again()).transpose()?;
                let _turn = first_turn.take().map_or_else(take_turn, Ok)?;
                job.settle(writer.run.store, &[writer.run.id()])?;
                // The next to have the turn must see that we are at work.
                slice.map(|_| writer.run.start()).transpose()?;
            }
            for table in job.table_names().iter().filter(|_| after_outage) {
                let taken = match &writer {
                    // A copy starts from the beginning, and what it had copied gives way.
                    Some(_) if !plan.action.deletes() => 0,
                    Some(writer) => writer.run.rows_taken(table),
                    None => tally.rows(table).deleted.max(tally.rows(table).stamped),
                };
                tally.recount(table, job.counts(taken, writer.is_some()));
            }
            job.removing_files(|| {
                sweep_families(&job, writer.as_ref().map_or(otherwise, |writer| writer), store, after_outage)
            })?;
            writer.iter().try_for_each(|writer| writer.unsettled.check())
        },
    );
    if let Some(Writer { run, .. }) = &writer {
        outcome = job.close(run.store, outcome, |status| run.end(status));
    }
    plan.notes.iter().filter(|note| note.code == "undated").for_each(|note| tally.note(note.clone()));
    job.advise_on_space();
    outcome
}

fn sweep_families(job: &Job, keeper: &dyn Keeper, store: Option<&Store>, after_outage: bool) -> Result<()> {
    for (index, (family, &route)) in job.plan.families.iter().zip(&job.planned.routes).enumerate() {
        let rejected = Mutex::default();
        let mut sweep = FamilySweep::new(job, keeper, index, family);
        sweep.rejected = (job.plan.action == Action::Age).then_some(&rejected);
        if let Some((files, threshold)) = job.files.as_ref().zip(job.planned.threshold.as_ref()) {
            disk::relieve(&sweep, files, threshold)?;
            continue;
        }
        // The outage may be the server giving up on a partition that took long, and it would again.
        if !after_outage && !partitions::take_whole(&sweep)? {
            continue;
        }
        // Twins that two runs copied would pass for one row, copied twice.
        let can_resume = route == Route::ByLocator
            && job.plan.rule.slice.is_none()
            && (job.plan.action.changes_rows() || !family.root().key.is_empty());
        let bookmark = can_resume.then(|| Bookmark::new(job, family, store));
        let start = bookmark.as_ref().map(Bookmark::get).transpose()?.flatten();
        let end = sweep.run(route, start.clone())?;
        return_to_rejected(&sweep)?;
        job.control.check()?;
        bookmark.iter().filter(|_| end != start).try_for_each(|bookmark| bookmark.set(end.as_ref()))?;
    }
    job.report_late_children()?;
    job.planned.spared.iter().try_for_each(|spared| spared.check(job))
}

/// A backend may only be behind. Its families get more tries, as long as those get some through.
fn return_to_rejected<'a>(sweep: &'a FamilySweep<'a>) -> Result<()> {
    const MOST_ROUNDS: usize = 5;
    let (job, Some(rejected)) = (sweep.job, sweep.rejected) else { return Ok(()) };
    for _ in 0..MOST_ROUNDS {
        if rejected.lock().is_empty() || !job.has_time() {
            break;
        }
        sweep.keeper.give_time()?;
        let (before, mut roots) = (job.progress(), std::mem::take(&mut *rejected.lock()));
        sweep.run_listed(|most| roots.pop_many(most))?;
        if job.progress() == before {
            break;
        }
    }
    let why = "the backend lacks a row of their family, or has other values in it. Check its replication, and run this again.";
    sweep.stay(Cause::NotInBackend, why.to_owned(), rejected.lock().len() as usize);
    Ok(())
}

/// The keeper that archives a plan's families, in a run of this action and id.
pub(crate) fn writer<'a>(
    planned: &Planned,
    database: &dyn Database,
    store: &'a Store,
    tally: &Tally,
    (action, id): (Action, &str),
) -> Writer<'a> {
    let (plan, schema) = (&planned.plan, &planned.schema);
    let outgoing = |family: &Family| -> Vec<Relation> {
        let is_followed =
            |key: &Relation| family.links.iter().any(|link| link.follows() && link.relation.joins_same_columns(key));
        family
            .tables
            .iter()
            .flat_map(|table| schema.relations_from(&table.name))
            .filter(|key| !is_followed(key))
            .collect()
    };
    let run = Run {
        id: id.to_owned(),
        action,
        root: plan.rule.table.name.clone(),
        started_at: tally.job.started_at,
        created_by: tally.job.created_by.clone(),
        by: plan.rule.clock.as_ref().map(|clock| clock.column.name.clone()),
        cutoff: plan.cutoff,
        families: Vec::new(),
        end: None,
        policy: tally.job.policy.clone(),
        dataset: planned.dataset.name.clone(),
        slice: plan.rule.slice.as_ref().map(|slice| (slice.division.clone(), slice.number)),
        content: planned.owners.first().map(|owner| owner.content.clone()).unwrap_or_default(),
        rows_logged: 0,
        deletion: None,
    };
    let families = plan.families.iter().map(|family| (family.clone(), outgoing(family))).collect();
    let request = (action == Action::Copy).then(|| RunRequest {
        rule: plan.description.clone(),
        family: planned.family.clone(),
        owners: planned.dataset.owners.clone(),
    });
    Writer::new(RunWriter::new(store, RunStart { run, families, request }), database.abilities().reads_block_writers)
}
