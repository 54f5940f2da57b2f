//! Runs of a policy on other machines. All that a run is about stays in the catalog, so whatever carries it to the
//! workers sees only the policy's name and some numbers.

use jiff::Timestamp;
use rowsweep_core::{Error, ErrorKind, Report, Result, Status};
use rowsweep_engine::{Control, Effort, Notebook};
use serde::{Deserialize, Serialize};

use crate::parts::{Ends, Part};
use crate::{Catalog, Cycle, JobRecord, Runner};

/// How often a part is tried whose job ran, and failed in a way that may pass.
const MOST_FAILURES: u32 = 3;

/// One run of a policy, as the fleet knows it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dispatch {
    pub id: String,
    pub policy: String,
    pub parts: usize,
    pub at_once: usize,
}

pub trait Fleet: Send + Sync {
    /// Has a worker call [`Runner::attend`] for each part, and waits for them all. Asked again for the same id, it only
    /// waits. If it is cancelled, the parts go on.
    fn run(&self, dispatch: &Dispatch, control: &Control) -> Result<()>;
}

/// What the catalog has of a run until it has ended.
#[derive(Serialize, Deserialize)]
struct Assignment {
    dispatch: Dispatch,
    user: Option<String>,
    force_cleanup: bool,
    deadline: Option<Timestamp>,
    ends: Ends,
    /// Each with the id of its queued job.
    parts: Vec<(Part, String)>,
}

fn topic(policy: &str) -> String {
    format!("dispatch {policy}")
}

impl Catalog {
    fn assignment(&self, policy: &str) -> Result<Option<Assignment>> {
        let unreadable = |error| Error::store(format!("the catalog's run of {policy} is unreadable: {error}"));
        self.first_note(&topic(policy))?.map(|note| serde_json::from_slice(&note).map_err(unreadable)).transpose()
    }

    /// Whether a run of this policy has been dispatched, and nobody has seen it end.
    pub(crate) fn is_dispatched(&self, policy: &str) -> Result<bool> {
        Ok(!self.list(&topic(policy))?.is_empty())
    }
}

impl Cycle<'_> {
    /// If a server went away while it waited for a run, this waits in its place. The scheduler then starts no other.
    pub(crate) fn dispatch(&self, fleet: &dyn Fleet, runner: Runner, catalog: &Catalog) -> Result<()> {
        if let Some(earlier) = catalog.assignment(&self.policy.name)? {
            if runner.user.is_some() {
                return Err(Error::refused(format!("the policy {} is already running", self.policy.name))
                    .remedy("Wait for it to end, or cancel its jobs."));
            }
            return self.see_through(&earlier, fleet, runner, catalog);
        }
        let (parts, policy) = (self.parts(), self.policy.name.clone());
        let queued = |part: &Part| {
            let mut report = self.tally(runner, None).report_so_far();
            (report.job.status, report.job.database) =
                (Status::Queued, part.database.clone().filter(|name| self.config.databases.contains_key(name)));
            JobRecord { report, progress: None, attempts: 0 }
        };
        let jobs = Vec::from_iter(parts.iter().map(queued));
        let assignment = Assignment {
            dispatch: Dispatch {
                id: jobs[0].report.job.name.clone(),
                policy,
                parts: parts.len(),
                at_once: self.at_once(),
            },
            user: runner.user.map(str::to_owned),
            force_cleanup: self.force_cleanup,
            deadline: self.deadline,
            ends: Ends::of_a_new_run(),
            parts: parts.into_iter().zip(jobs.iter().map(|own| own.report.job.id.clone())).collect(),
        };
        catalog.queue(&jobs, &topic(&self.policy.name), serde_json::json!(assignment).to_string().into_bytes())?;
        (runner.started)(&jobs[0].report.job);
        self.see_through(&assignment, fleet, runner, catalog)
    }

    fn see_through(&self, assignment: &Assignment, fleet: &dyn Fleet, runner: Runner, catalog: &Catalog) -> Result<()> {
        let outcome = fleet.run(&assignment.dispatch, runner.control);
        if runner.control.check().is_err() {
            return Ok(());
        }
        let mut left = 0;
        for (_, id) in &assignment.parts {
            left += usize::from(catalog.unqueue(id)?);
        }
        assignment.ends.forget(catalog, &Vec::from_iter(assignment.parts.iter().map(|(part, _)| part.clone())))?;
        catalog.take_notes(&topic(&self.policy.name))?;
        match left {
            0 => outcome,
            _ => outcome.and(Err(Error::refused(format!("no worker ran {left} of its jobs"))
                .remedy("Check that the workers have this catalog."))),
        }
    }
}

impl Runner<'_> {
    /// Runs one part of a run, on a worker. `attempt` counts from 1, and is never the same twice. An error means that
    /// the part should be tried again.
    pub fn attend(
        &self,
        catalog: &Catalog,
        dispatch: &Dispatch,
        (number, attempt): (usize, u32),
        ended: &mut dyn FnMut(&Report),
    ) -> Result<()> {
        let assignment = catalog.assignment(&dispatch.policy)?.filter(|own| own.dispatch.id == dispatch.id);
        let Some((assignment, (part, id))) = assignment.as_ref().and_then(|own| Some((own, own.parts.get(number)?)))
        else {
            return Err(Error::refused(format!("this worker's catalog has no run {}", dispatch.id)));
        };
        let (config, status) = (catalog.config()?, catalog.job_as_saved(id)?.map(|record| record.report.job.status));
        let is_still_meant = |policy: &_| config.tenants(policy).contains(&part.database.as_deref());
        let policy = config.policy(&dispatch.policy).ok().filter(|policy| policy.enabled && is_still_meant(policy));
        // A job's id is its run's in the store, and the first attempt may only be frozen.
        let queued = (attempt == 1 && status == Some(Status::Queued)).then(|| id.clone());
        if queued.is_none() || policy.is_none() {
            catalog.unqueue(id)?;
        }
        let Some(policy) = policy.filter(|_| attempt > 1 || status != Some(Status::Cancelled)) else { return Ok(()) };

        let cycle = Cycle {
            force_cleanup: assignment.force_cleanup,
            deadline: assignment.deadline,
            ..Cycle::new(&config, &policy)
        };
        let (runner, mut failure) = (Runner { user: assignment.user.as_deref(), ..*self }, None);
        cycle.run_part(
            (part, &assignment.ends, queued),
            runner,
            catalog,
            Effort::Glance,
            &mut |_| Ok(()),
            &mut |report| {
                ended(&report);
                failure = failure.take().or(report.failure);
            },
        );
        // A range that was left empty has had no job.
        catalog.unqueue(id)?;
        let may_pass = |error: &Error| match error.kind {
            ErrorKind::Connection | ErrorKind::Unavailable | ErrorKind::Superseded | ErrorKind::TableBusy => true,
            // The attempt before may still have the table.
            ErrorKind::Refused => attempt > 1,
            _ => false,
        };
        failure.filter(|error| attempt < MOST_FAILURES && may_pass(error)).map_or(Ok(()), Err)
    }
}
