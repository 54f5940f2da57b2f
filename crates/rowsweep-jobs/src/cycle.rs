//! One run of a policy: its jobs, and the `delete-source` that may follow a copy.

use jiff::Timestamp;
use rowsweep_core::{Action, DeleteSourceSpec, Error, Job, Report, Result, Status, parse_duration};
use rowsweep_db::FileLock;
use rowsweep_engine::{Effort, Tally, new_job};

use crate::config::{Config, DeletionMode, PolicyAction};
use crate::{Approve, Catalog, Order, Policy, Runner, Work};

pub struct Cycle<'a> {
    pub config: &'a Config,
    pub policy: &'a Policy,
    /// Purge what the policy would move.
    pub force_cleanup: bool,
    /// No batch starts after this.
    pub deadline: Option<Timestamp>,
}

impl Catalog {
    /// Whoever runs a policy holds this claim, so that it never overlaps itself.
    pub(crate) fn claim_policy(&self, name: &str) -> Result<Option<FileLock>> {
        self.claim(&format!("policy {name}"))
    }
}

impl<'a> Cycle<'a> {
    pub fn new(config: &'a Config, policy: &'a Policy) -> Self {
        Self { config, policy, force_cleanup: false, deadline: None }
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

    pub fn orders(&self) -> Result<Vec<Order>> {
        let order = |mut work: Work| {
            if let Work::Sweep { spec, to, .. } = &mut work
                && self.force_cleanup
                && spec.action == Action::Move
            {
                (spec.action, *to) = (Action::Purge, None);
            }
            Order { work, policy: Some(self.policy.name.clone()) }
        };
        Ok(self.config.work(self.policy)?.into_iter().map(order).collect())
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
        (report.failure.is_none() && report.rows.archived > 0).then(|| Order { work, policy: order.policy.clone() })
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
        let is_running = || {
            Error::refused(format!("the policy {} is already running", self.policy.name))
                .remedy("Wait for it to end, or stop it.")
        };
        match catalog.claim_policy(&self.policy.name).and_then(|claim| claim.ok_or_else(is_running)) {
            Ok(_claim) => self.run_claimed(runner, catalog, effort, approve, ended),
            Err(error) => ended(self.tally(runner).report(Err(error))),
        }
    }

    fn tally(&self, runner: Runner) -> Tally {
        let name = &self.policy.name;
        runner.tally(Job { policy: Some(name.clone()), ..new_job(name, &self.policy.action.name(), None) })
    }

    pub(crate) fn run_claimed(
        &self,
        runner: Runner,
        catalog: &Catalog,
        effort: Effort,
        approve: Approve,
        ended: &mut dyn FnMut(Report),
    ) {
        let orders = self.orders().unwrap_or_else(|error| {
            // Such as a variable that is not set. It is recorded, and mailed, like any failure.
            let tally = self.tally(runner);
            ended(runner.record(catalog, &tally, |_| Err(error)).unwrap_or_else(|error| tally.report(Err(error))));
            Vec::new()
        });
        for first in orders {
            let mut next = Some(first);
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
