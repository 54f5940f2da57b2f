//! One run of a policy: its parts, their jobs, and the `delete-source` that may follow a copy.

use std::sync::{OnceLock, mpsc};
use std::thread;

use jiff::Timestamp;
use rowsweep_core::{Action, DeleteSourceSpec, Error, Job, Report, Result, Status, parse_duration};
use rowsweep_db::JobLock;
use rowsweep_engine::{Effort, Tally, new_job};
use rowsweep_store::parallel;

use crate::config::{Checked, Config, DeletionMode, PolicyAction, References};
use crate::parts::{Ends, Part};
use crate::{Approve, Catalog, Fleet, Order, Policy, Runner, Work};

pub struct Cycle<'a> {
    pub config: &'a Config,
    pub policy: &'a Policy,
    /// Purge what the policy would move.
    pub force_cleanup: bool,
    /// No batch of a sweep starts after this. An expire, a prune or a snapshot runs to its end.
    pub deadline: Option<Timestamp>,
    /// Where its parts run, if not in this process.
    pub fleet: Option<&'a dyn Fleet>,
    /// Every policy, which the parts of a run work out once.
    pub all: OnceLock<Checked<Vec<Policy>>>,
}

impl Catalog {
    /// Whoever runs a policy holds this claim, so that it never overlaps itself.
    pub(crate) fn claim_policy(&self, name: &str) -> Result<Option<JobLock>> {
        self.claim(&format!("policy {name}"))
    }
}

impl<'a> Cycle<'a> {
    pub fn new(config: &'a Config, policy: &'a Policy) -> Self {
        Self { config, policy, force_cleanup: false, deadline: None, fleet: None, all: OnceLock::new() }
    }

    /// Fails if it may not be run by hand.
    pub fn check(&self) -> Result<()> {
        let Policy { name, action, enabled, .. } = self.policy;
        if self.force_cleanup && !matches!(action, PolicyAction::Move | PolicyAction::Purge) {
            return Err(Error::refused(format!(
                "--force-cleanup is for a move, and the action of {name} is {}",
                action.name()
            )));
        }
        enabled.then_some(()).ok_or_else(|| {
            Error::refused(format!("the policy {name} is disabled"))
                .remedy("Enable it, or see what it would do by --dry-run.")
        })
    }

    /// Over all its databases, and with no table split.
    pub fn all_orders(&self) -> Result<Vec<Order>> {
        Ok(self
            .config
            .tenants(self.policy)
            .into_iter()
            .map(|tenant| self.orders(tenant))
            .collect::<Result<Vec<_>>>()?
            .concat())
    }

    pub(crate) fn orders(&self, tenant: Option<&str>) -> Result<Vec<Order>> {
        let order = |mut work: Work| {
            if let Work::Sweep { spec, to, .. } = &mut work
                && self.force_cleanup
                && spec.action == Action::Move
            {
                (spec.action, *to) = (Action::Purge, None);
            }
            Order { work, policy: Some(self.policy.name.clone()), id: None }
        };
        let all = self.all.get_or_init(|| self.config.all_policies()).as_ref().map_err(Clone::clone)?;
        Ok(self.config.resolve(self.policy, tenant, all, References::Expand)?.into_iter().map(order).collect())
    }

    fn within_deadline(&self, mut order: Order) -> Order {
        let pace = match &mut order.work {
            Work::Sweep { spec, .. } | Work::Age { spec, .. } => &mut spec.pace,
            Work::DeleteSource { spec, .. } => &mut spec.pace,
            _ => return order,
        };
        let left = self.deadline.map(|deadline| deadline.duration_since(Timestamp::now()).as_millis().max(1) as u128);
        let own = pace.max_time.as_deref().and_then(|span| parse_duration(span).ok()).map(|span| span.as_millis());
        pace.max_time = left.into_iter().chain(own).min().map(|millis| format!("{millis}ms"));
        order
    }

    /// The `delete-source` that the policy asks for after this job.
    fn sequel(&self, order: &Order, report: &Report) -> Option<Order> {
        let (Work::Sweep { database, spec, to: Some(to) }, Some(mode)) =
            (&order.work, self.policy.settings.deletion_mode)
        else {
            return None;
        };
        let spec = DeleteSourceSpec {
            run: Some(report.job.id.clone()),
            without_validation: mode == DeletionMode::OfflineDeleteWithoutValidation,
            triggers: spec.family.triggers,
            pace: spec.pace.clone(),
        };
        let work = Work::DeleteSource { store: to.store.clone(), database: database.clone(), spec };
        (report.failure.is_none() && report.rows.archived > 0).then(|| Order {
            work,
            policy: order.policy.clone(),
            id: None,
        })
    }

    /// Runs it now, unless it is running. Each job's report is handed over as it ends.
    pub fn run(
        &self,
        runner: Runner,
        catalog: &Catalog,
        effort: Effort,
        approve: Approve,
        ended: &mut dyn FnMut(Report),
    ) {
        match catalog.claim_policy(&self.policy.name).and_then(|claim| claim.ok_or_else(|| self.already_running())) {
            Ok(_claim) => self.run_claimed(runner, catalog, effort, approve, ended),
            Err(error) => ended(self.tally(runner, None).report(Err(error))),
        }
    }

    pub(crate) fn already_running(&self) -> Error {
        Error::refused(format!("the policy {} is already running", self.policy.name))
            .remedy("Wait for it to end, or cancel its jobs.")
    }

    pub(crate) fn tally(&self, runner: Runner, id: Option<String>) -> Tally {
        let name = &self.policy.name;
        runner.tally(Job { policy: Some(name.clone()), ..new_job(name, &self.policy.action.name(), id) })
    }

    /// A failure outside any job, such as a variable that is not set. It is recorded, and mailed, like any other.
    pub(crate) fn fail(&self, runner: Runner, catalog: &Catalog, id: Option<String>, error: Error) -> Report {
        let tally = self.tally(runner, id);
        runner.record(catalog, &tally, |_| Err(error)).unwrap_or_else(|error| tally.report(Err(error)))
    }

    pub(crate) fn run_claimed(
        &self,
        runner: Runner,
        catalog: &Catalog,
        effort: Effort,
        approve: Approve,
        ended: &mut dyn FnMut(Report),
    ) {
        if let Some(fleet) = self.fleet {
            return self
                .dispatch(fleet, runner, catalog)
                .unwrap_or_else(|error| ended(self.fail(runner, catalog, None, error)));
        }
        // No server waits for such a run, or it would have the claim. This one does its work.
        let _ = catalog.end_dispatch(&self.policy.name);
        let (parts, ends) = (self.parts(), Ends::of_a_new_run(&self.policy.name));
        // Somebody who is asked about each plan sees them one by one.
        if parts.len() == 1 || effort == Effort::Thorough {
            for part in parts.iter().take_while(|_| runner.control.check().is_ok()) {
                self.run_part((part, &ends, None), runner, catalog, effort, approve, ended);
            }
        } else {
            self.run_side_by_side(&parts, &ends, runner, catalog, ended);
        }
        // They would only take room.
        let _ = (self.split() > 1).then(|| ends.forget(catalog));
    }

    fn run_side_by_side(
        &self,
        parts: &[Part],
        ends: &Ends,
        runner: Runner,
        catalog: &Catalog,
        ended: &mut dyn FnMut(Report),
    ) {
        let (reports, received) = mpsc::channel();
        runner.control.expect(parts.len() as u64);
        let run = move |part| {
            runner.control.check()?;
            // With a connection of its own, no job's locks wait for another's writes.
            let (control, own) = (runner.control.within(), catalog.reopen());
            let catalog = own.as_ref().unwrap_or(catalog);
            self.run_part(
                (part, ends, None),
                Runner { control: &control, ..runner },
                catalog,
                Effort::Glance,
                &mut |_| Ok(()),
                &mut |report| {
                    runner.control.advance(0, report.rows.attempted);
                    let _ = reports.send(report);
                },
            );
            runner.control.advance(1, 0);
            Ok(())
        };
        thread::scope(|scope| {
            scope.spawn(|| parallel::for_each(self.at_once().min(parts.len()), parts.iter(), run));
            received.into_iter().for_each(ended);
        });
    }

    /// Its first job takes the place of the `queued` one.
    pub(crate) fn run_part(
        &self,
        (part, ends, mut queued): (&Part, &Ends, Option<String>),
        runner: Runner,
        catalog: &Catalog,
        effort: Effort,
        approve: Approve,
        ended: &mut dyn FnMut(Report),
    ) {
        let orders =
            self.orders(part.database.as_deref()).and_then(|orders| ends.narrow(orders, part, catalog, runner.control));
        let orders = orders.unwrap_or_else(|error| {
            let error =
                part.database.iter().filter(|_| self.policy.settings.databases.is_some()).fold(error, Error::context);
            ended(self.fail(runner, catalog, queued.take(), error));
            Vec::new()
        });
        for first in orders {
            let mut next = Some(Order { id: queued.take(), ..first });
            while let Some(order) = next.take() {
                let report = runner.run(catalog, &self.within_deadline(order.clone()), effort, approve);
                let is_cancelled = report.job.status == Status::Cancelled;
                next = self.sequel(&order, &report);
                ended(report);
                if is_cancelled {
                    return;
                }
            }
        }
    }
}
