//! Runs of a policy on other machines. All that a run is about stays in the catalog, so whatever carries it to the
//! workers sees only the policy's name and some numbers.

use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use rowsweep_core::{Error, ErrorKind, Report, Result, Status};
use rowsweep_engine::{Control, Effort, Notebook};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::parts::{Ends, Part};
use crate::{Catalog, Cycle, JobRecord, Runner};

/// A part whose job fails in a way that may pass is tried again, until so many of its jobs have failed.
const MOST_FAILURES: usize = 3;
const WATCH_EVERY: Duration = Duration::from_millis(500);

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
    /// The policy as it was, where a changed one must not go on in its place.
    pinned: Option<String>,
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

    /// Ends a policy's run, if it has one. Returns how many of its jobs never ran. Its workers will find nothing to do.
    pub(crate) fn end_dispatch(&self, policy: &str) -> Result<usize> {
        let Some(assignment) = self.assignment(policy)? else { return Ok(0) };
        let left = self.unqueue_all(policy)?;
        for (_, id) in &assignment.parts {
            (!self.is_running(id)?).then(|| self.take_cancellation(id)).transpose()?;
        }
        assignment.ends.forget(self)?;
        self.take_notes(&topic(policy)).map(|_| left)
    }

    /// Whether a run of this policy has been dispatched, and nobody has seen it end.
    pub(crate) fn is_dispatched(&self, policy: &str) -> Result<bool> {
        Ok(!self.list(&topic(policy))?.is_empty())
    }
}

/// The id of a part's job in one of its attempts.
fn job_id(first: &str, attempt: u32) -> String {
    if attempt == 1 { first.to_owned() } else { format!("{first}r{attempt}") }
}

impl Cycle<'_> {
    /// Nobody has agreed to a forced cleanup of other rows, and a split was worked out for this very sweep.
    fn pinned(&self) -> Option<String> {
        let places = Vec::from_iter(
            self.config.tenants(self.policy).into_iter().flatten().map(|name| self.config.databases.get(name)),
        );
        (self.force_cleanup || self.split() > 1)
            .then(|| blake3::hash(json!([self.policy.settings, places]).to_string().as_bytes()).to_string())
    }

    /// If a server went away while it waited for a run, this waits in its place. The scheduler then starts no other.
    pub(crate) fn dispatch(&self, fleet: &dyn Fleet, runner: Runner, catalog: &Catalog) -> Result<()> {
        if let Some(earlier) = catalog.assignment(&self.policy.name)? {
            if runner.user.is_some() {
                return Err(self.already_running());
            }
            return self.see_through(&earlier, fleet, runner, catalog);
        }
        let (parts, policy) = (self.parts(), self.policy.name.clone());
        let first = self.tally(runner, None).job.id;
        let queued = |(at, part): (usize, &Part)| {
            let mut report = self
                .tally(runner, Some(if at == 0 { first.clone() } else { format!("{first}-{}", at + 1) }))
                .report_so_far();
            (report.job.status, report.job.database) =
                (Status::Queued, part.database.clone().filter(|name| self.config.databases.contains_key(name)));
            JobRecord { report, progress: None, attempts: 0 }
        };
        let jobs = Vec::from_iter(parts.iter().enumerate().map(queued));
        let assignment = Assignment {
            dispatch: Dispatch {
                id: jobs[0].report.job.name.clone(),
                policy,
                parts: parts.len(),
                at_once: self.at_once(),
            },
            user: runner.user.map(str::to_owned),
            force_cleanup: self.force_cleanup,
            pinned: self.pinned(),
            deadline: self.deadline,
            ends: Ends::of_a_new_run(&self.policy.name),
            parts: parts.into_iter().zip(jobs.iter().map(|own| own.report.job.id.clone())).collect(),
        };
        catalog.queue(&jobs, &topic(&self.policy.name), json!(assignment).to_string().into_bytes())?;
        (runner.started)(&jobs[0].report.job);
        self.see_through(&assignment, fleet, runner, catalog)
    }

    fn see_through(&self, assignment: &Assignment, fleet: &dyn Fleet, runner: Runner, catalog: &Catalog) -> Result<()> {
        let (waiting, name) = (runner.control.within(), &self.policy.name);
        // With no worker, the fleet would never find that out.
        let is_called_off = || {
            let is_cancelled = |(_, id): &(Part, String)| {
                catalog.is_cancelled(id).unwrap_or(false) && catalog.is_running(id).is_ok_and(|is| !is)
            };
            catalog.is_dispatched(name).is_ok_and(|is| !is) || assignment.parts.iter().all(is_cancelled)
        };
        let (outcome, was_called_off) = std::thread::scope(|scope| {
            scope.spawn(|| {
                while waiting.sleep(WATCH_EVERY).is_ok() {
                    waiting.cancel.fetch_or(is_called_off(), Ordering::Relaxed);
                }
            });
            (fleet.run(&assignment.dispatch, &waiting), waiting.cancel.swap(true, Ordering::Relaxed))
        });
        if runner.control.check().is_err() {
            return Ok(());
        }
        let (outcome, left) = (if was_called_off { Ok(()) } else { outcome }, catalog.end_dispatch(name)?);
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
            self.control.announce(format!("{} has been called off, or is another catalog's", dispatch.id));
            return Ok(());
        };
        let (config, mut failures, mut is_cancelled) = (catalog.config()?, 1, false);
        let status = |id: &str| catalog.job_as_saved(id).map(|record| record.map(|record| record.report.job.status));
        for id in (1..=attempt).map(|attempt| job_id(id, attempt)) {
            failures += usize::from(status(&id)? == Some(Status::Failed));
            is_cancelled |= catalog.is_cancelled(&id)?;
        }
        // A job's id is its run's in the store, and an earlier attempt may only be frozen.
        let own_id = job_id(id, attempt);
        let queued = status(&own_id)?.is_none_or(|status| status == Status::Queued).then_some(own_id);
        (attempt > 1).then(|| catalog.unqueue(id)).transpose()?;

        let policy = config.policy(&dispatch.policy).ok().filter(|policy| policy.enabled && !is_cancelled);
        let cycle = policy.as_ref().map(|policy| Cycle {
            force_cleanup: assignment.force_cleanup,
            deadline: assignment.deadline,
            ..Cycle::new(&config, policy)
        });
        let is_still_meant = |cycle: &Cycle| {
            cycle.pinned() == assignment.pinned && config.tenants(cycle.policy).contains(&part.database.as_deref())
        };
        let Some(cycle) = cycle.filter(is_still_meant) else {
            self.control.announce(format!(
                "part {} of {} is dropped: it was cancelled, or its policy has changed",
                number + 1,
                dispatch.id
            ));
            return catalog.unqueue(id);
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
        failure.filter(|error| failures < MOST_FAILURES && may_pass(error)).map_or(Ok(()), Err)
    }
}
