//! A request to start a job. It holds names and no URL, so it can be kept for a retry.

use rowsweep_core::{DeleteSourceSpec, EraseSpec, Error, RestoreSpec, RuleSpec};
use rowsweep_engine::{find_copy, medium};
use rowsweep_jobs::{Cycle, Work};
use rowsweep_store::Store;
use serde::{Deserialize, Serialize};

use super::archives::{DeleteSource, Restore};
use super::databases::Snapshot;
use crate::call::{Answer, Call, Problem};
use crate::launcher::Task;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Start {
    Policy { name: String, force_cleanup: bool },
    Verify { archive: String },
    Restore { archive: String, request: Restore },
    DeleteSource { archive: String, request: DeleteSource },
    Snapshot(Snapshot),
    Compact { archive: String },
    Erase { archive: String, request: EraseSpec },
}

impl Start {
    /// An erasure's condition is personal.
    pub fn may_be_kept(&self) -> bool {
        !matches!(self, Self::Erase { .. })
    }

    pub fn task(&self, call: &Call) -> Answer<Task> {
        let work = match self {
            &Self::Policy { ref name, force_cleanup } => {
                let config = call.config()?;
                let policy = config.policy(name).map_err(|_| Problem::not_found("policy", name))?;
                Cycle { force_cleanup, ..Cycle::new(&config, &policy) }.check().map_err(Problem::conflict)?;
                return Ok(Task::Policy { config: config.into(), policy: policy.into(), force_cleanup });
            }
            Self::Verify { archive } => {
                return Ok(Task::Verify { name: archive.clone(), store: call.place(archive, true)? });
            }
            Self::Restore { archive, request } => {
                let (store, Restore { to, run, table, r#where, on_conflict, hold, triggers }) =
                    (call.place(archive, true)?, request.clone());
                let rule = RuleSpec { all: table.is_some() && r#where.is_none(), r#where, ..RuleSpec::default() };
                let database = database(call, to.as_deref(), &Store::open(medium(&store, false)?)?)?;
                Work::Restore {
                    store,
                    database,
                    spec: RestoreSpec { table, run, on_conflict, hold, triggers, rule, ..RestoreSpec::default() },
                }
            }
            Self::DeleteSource { archive, request } => {
                let (store, DeleteSource { from, run, without_validation, triggers }) =
                    (call.place(archive, true)?, request.clone());
                let (opened, spec) = (
                    Store::open(medium(&store, false)?)?,
                    DeleteSourceSpec { run, without_validation, triggers, ..DeleteSourceSpec::default() },
                );
                find_copy(&opened, &spec)?.check_deletable().map_err(Problem::conflict)?;
                Work::DeleteSource { database: database(call, from.as_deref(), &opened)?, store, spec }
            }
            Self::Compact { archive } => Work::Compact { store: call.place(archive, true)? },
            Self::Erase { archive, request } => {
                Work::Erase { store: call.place(archive, true)?, spec: request.clone() }
            }
            Self::Snapshot(snapshot) => snapshot.work(call)?,
        };
        Ok(Task::Work(work.into()))
    }
}

/// The one that is named, or else the one that the store's rows came from.
fn database(call: &Call, named: Option<&str>, store: &Store) -> Answer<String> {
    let is_source = |location: &String| {
        rowsweep_db::open(location).is_ok_and(|database| store.check_source(database.identity()).is_ok())
    };
    let source =
        || Ok(call.config()?.place_names(false).iter().filter_map(|name| call.place(name, false).ok()).find(is_source));
    let found = named.map_or_else(source, |name| call.place(name, false).map(Some))?;
    Ok(found.ok_or_else(|| {
        Error::refused("no database that can be reached is this archive's source")
            .remedy("Name one of the policy file's.")
    })?)
}
