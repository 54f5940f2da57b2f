//! The steps from an order to a job that is ready to run, and running it.

use std::sync::Arc;

use rowsweep_core::{DeleteSourceSpec, ExpireScope, Job, RestoreSpec, Result};
use rowsweep_db::Database;
use rowsweep_engine::{
    self as engine, Aging, Context, Control, Effort, Erasure, Expiry, Planned, PlannedDeletion, Pruning, Restoration,
    Tally, Transfer, medium,
};
use rowsweep_store::{Compaction, RowFilter, Run, Store};

use crate::Approve;

use crate::order::{Destination, Order, Preview, Work};

pub(crate) enum Prepared<'a> {
    Sweep {
        database: Box<dyn Database>,
        planned: Box<Planned>,
        to: Option<&'a Destination>,
    },
    DeleteSource {
        store: Store,
        database: Box<dyn Database>,
        planned: Box<PlannedDeletion>,
    },
    Restore {
        store: Arc<Store>,
        database: Box<dyn Database>,
        spec: &'a RestoreSpec,
    },
    /// A policy's store is not there until its first rows have come.
    Expire(Option<(Arc<Store>, Expiry)>),
    Erase(Arc<Store>, Box<Erasure>),
    Compact(Store, Compaction),
    Prune {
        database: Box<dyn Database>,
        pruning: Pruning,
    },
    Age {
        database: Box<dyn Database>,
        aging: Box<Aging>,
    },
    /// With the file that stands in for a target that is not there yet.
    Transfer {
        transfer: Transfer,
        _stand_in: tempfile::TempPath,
    },
}

/// What preparing a job needs.
pub(crate) struct Preparing<'a> {
    pub control: &'a Control,
    pub filter: RowFilter,
    pub effort: Effort,
    pub is_dry_run: bool,
}

impl Order {
    /// Fills in `job` as it learns more, so that even a refusal says what it was about.
    pub(crate) fn prepare(&self, job: &mut Job, preparing: &Preparing) -> Result<Prepared<'_>> {
        let control = preparing.control;
        match &self.work {
            Work::Sweep { database, spec, to } => {
                spec.check()?;
                let database = open_database(database, job)?;
                let planned = Box::new(engine::plan(spec, &*database, preparing.effort, control)?);
                rename(job, &planned.plan.rule.table.name.name, job.id.clone());
                // A store that is not there yet belongs to nobody.
                if let Some((to, Ok(medium))) = to.as_ref().map(|to| (to, medium(&to.store, false))) {
                    job.store = Some(medium.label().to_owned());
                    let is_checked_now = preparing.effort == Effort::Thorough;
                    is_checked_now.then(|| Store::would_open_for(medium, database.identity(), to.adopt)).transpose()?;
                } else {
                    job.store = to.as_ref().map(|to| to.store.clone()).filter(|store| !store.contains("://"));
                }
                Ok(Prepared::Sweep { database, planned, to: to.as_ref() })
            }
            Work::DeleteSource { store, database, spec } => {
                spec.pace.check()?;
                let store = open_store(store, job)?;
                let run = engine::find_copy(&store, spec)?;
                job.policy = job.policy.take().or(run.policy.clone());
                rename(job, &run.root.name, run.deletion_job());
                run.check_deletable()?;
                let database = open_database(database, job)?;
                let planned = Box::new(plan_deletion(&store, &run, spec, &*database, preparing)?);
                Ok(Prepared::DeleteSource { store, database, planned })
            }
            Work::Restore { store, database, spec } => {
                spec.check()?;
                let store = Arc::new(open_store(store, job)?);
                if let Some(run) = store.state().runs.values().next().filter(|_| spec.table.is_none()) {
                    rename(job, &run.root.name, job.id.clone());
                }
                Ok(Prepared::Restore { store, database: open_database(database, job)?, spec })
            }
            Work::Expire { store, spec } => {
                spec.check()?;
                if spec.scope != ExpireScope::Command && !engine::store_exists(store)? {
                    return Ok(Prepared::Expire(None));
                }
                let store = Arc::new(open_store(store, job)?);
                // Until copies have given way, a row may be in it twice.
                (!preparing.is_dry_run).then(|| store.tidy()).transpose()?;
                let expiry = engine::plan_expiry(spec, &store, preparing.filter, control)?;
                Ok(Prepared::Expire(Some((store, expiry))))
            }
            Work::Erase { store, spec } => {
                let store = Arc::new(open_store(store, job)?);
                (!preparing.is_dry_run).then(|| store.tidy()).transpose()?;
                engine::plan_erasure(spec, &store, preparing.filter, control)
                    .map(|erasure| Prepared::Erase(store, erasure.into()))
            }
            Work::Compact { store } => {
                let store = open_store(store, job)?;
                (!preparing.is_dry_run).then(|| store.tidy()).transpose()?;
                store.plan_compaction(&|| control.check()).map(|compaction| Prepared::Compact(store, compaction))
            }
            Work::Age { database, backend, spec } => {
                spec.check()?;
                let (database, backend) = (open_database(database, job)?, rowsweep_db::open(backend)?);
                job.store = Some(backend.identity().label.clone());
                let aging = Box::new(engine::plan_aging(spec, &*database, backend.into(), preparing.effort, control)?);
                rename(job, &aging.plan().rule.table.name.name, job.id.clone());
                Ok(Prepared::Age { database, aging })
            }
            Work::Transfer { source, target, spec } => {
                spec.check()?;
                let source = open_database(source, job)?;
                // A SQLite file is made, as a missing table is. A dry run makes one elsewhere.
                let stand_in = tempfile::NamedTempFile::new()?.into_temp_path();
                let is_new = !target.contains("://")
                    && !std::path::Path::new(target).exists()
                    && rowsweep_db::is_database(target, !preparing.is_dry_run);
                let target = rowsweep_db::open(&if is_new && preparing.is_dry_run {
                    stand_in.display().to_string()
                } else {
                    target.clone()
                })?;
                job.store = Some(target.identity().label.clone());
                Ok(Prepared::Transfer {
                    transfer: engine::plan_transfer(spec, source, target, control)?,
                    _stand_in: stand_in,
                })
            }
            Work::Prune { database, spec } => {
                let database = open_database(database, job)?;
                Ok(Prepared::Prune { pruning: engine::plan_pruning(spec, &*database, control)?, database })
            }
        }
    }
}

/// A job's flow is its policy's name, or else its root table's.
fn rename(job: &mut Job, table: &str, id: String) {
    let named = engine::new_job(job.policy.as_deref().unwrap_or(table), &job.action, Some(id));
    (job.id, job.name) = (named.id, named.name);
}

fn open_database(location: &str, job: &mut Job) -> Result<Box<dyn Database>> {
    rowsweep_db::open(location).inspect(|database| job.database = Some(database.identity().label.clone()))
}

fn open_store(location: &str, job: &mut Job) -> Result<Store> {
    Store::open(medium(location, false)?).inspect(|store| job.store = Some(store.label().to_owned()))
}

fn plan_deletion(
    store: &Store,
    run: &Run,
    spec: &DeleteSourceSpec,
    database: &dyn Database,
    preparing: &Preparing,
) -> Result<PlannedDeletion> {
    store.check_source(database.identity())?;
    engine::plan_deletion(store, run, spec, database, preparing.control).inspect_err(|_| {
        // The refusal itself is what the user needs to hear.
        let _ = (!preparing.is_dry_run).then(|| engine::record_refusal(store, run));
    })
}

impl Prepared<'_> {
    /// Shows what the job would do. A restore, which deletes nothing, works that out only for a dry run.
    pub fn show(&self, job: &Job, preparing: &Preparing, show: Approve) -> Result<()> {
        let tally = Tally::new(job.clone());
        match self {
            Self::Sweep { planned, .. } => show(Preview::Plan(&planned.plan)),
            Self::DeleteSource { planned, .. } => show(Preview::Plan(planned.plan())),
            Self::Restore { .. } if !preparing.is_dry_run => Ok(()),
            Self::Restore { store, database, spec } => {
                let restoration =
                    Restoration { spec, store, database: &**database, filter: preparing.filter, auditor: None };
                engine::restore(&restoration, preparing.control, &tally)?;
                show(Preview::Restore(&tally.report(Ok(()))))
            }
            Self::Expire(found) => {
                found.iter().for_each(|(_, expiry)| expiry.count(&tally, false));
                let described =
                    found.as_ref().map(|(store, expiry)| format!("from {}: {}", store.label(), expiry.description()));
                show(Preview::Removal(
                    described.as_deref().unwrap_or("from a store that has no rows yet"),
                    &tally.report(Ok(())),
                ))
            }
            Self::Erase(store, erasure) => {
                erasure.count(&tally, false);
                show(Preview::Removal(
                    &format!("from {}: {}", store.label(), erasure.description()),
                    &tally.report(Ok(())),
                ))
            }
            Self::Compact(..) if !preparing.is_dry_run => Ok(()),
            Self::Compact(_, compaction) => {
                engine::forecast_compaction(compaction, &tally);
                show(Preview::Compaction(&tally.report(Ok(()))))
            }
            Self::Age { aging, .. } => show(Preview::Plan(aging.plan())),
            Self::Transfer { transfer, .. }
                if !preparing.is_dry_run && (preparing.effort == Effort::Glance || !transfer.deletes()) =>
            {
                Ok(())
            }
            Self::Transfer { transfer, .. } => {
                transfer.forecast(preparing.control, &tally)?;
                show(Preview::Transfer(&transfer.description(), &tally.report(Ok(()))))
            }
            Self::Prune { database, pruning } => {
                pruning.forecast(&tally);
                show(Preview::Removal(&format!("the content of {}", database.identity().label), &tally.report(Ok(()))))
            }
        }
    }

    pub fn execute(self, context: Context, filter: RowFilter) -> Result<()> {
        match self {
            Self::Sweep { database, planned, to } => {
                let store = to.map(|to| Store::open_for(medium(&to.store, true)?, database.identity(), to.adopt));
                engine::sweep(&planned, &*database, store.transpose()?.as_ref(), context)
            }
            Self::DeleteSource { store, database, planned } => {
                engine::delete_source(&planned, &store, &*database, context)
            }
            Self::Restore { store, database, spec } => {
                let restoration =
                    Restoration { spec, store: &store, database: &*database, filter, auditor: Some(context.auditor) };
                engine::restore(&restoration, context.control, context.tally)
            }
            Self::Expire(found) => found.map_or(Ok(()), |(store, expiry)| expiry.expire(&store, filter, context)),
            Self::Erase(store, erasure) => erasure.erase(&store, filter, context),
            Self::Compact(store, compaction) => engine::compact(&compaction, &store, context),
            Self::Age { database, aging } => aging.age(&*database, context),
            Self::Transfer { transfer, .. } => transfer.run(context),
            Self::Prune { database, pruning } => pruning.prune(&*database, context),
        }
    }
}
