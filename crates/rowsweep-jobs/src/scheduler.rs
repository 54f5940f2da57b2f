//! Starts each policy when it is due. It reads the catalog at every tick, so it has no state that could go stale.

use std::sync::Arc;
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use jiff::Timestamp;
use rowsweep_core::words::printable;
use rowsweep_core::{Report, Result};
use rowsweep_engine::{Control, Effort};
use rowsweep_store::RowFilter;
use serde_json::{Value, json};

use crate::catalog::Turns;
use crate::config::{Config, References};
use crate::{Catalog, Cycle, Fleet, JobQuery, Origin, Policy, Runner, report, tell_of_dead_jobs};

const TICK: Duration = Duration::from_millis(250);
const MOST_AT_ONCE: usize = 4;
/// With a fleet, it only waits for them.
const MOST_DISPATCHED: usize = 64;
/// After the catalog has failed.
const PAUSE: Duration = Duration::from_secs(5);

/// A policy, with its last job and its next run.
pub struct Standing {
    pub policy: Policy,
    pub schedule: String,
    pub last: Option<Report>,
    pub next: Option<Timestamp>,
}

impl Standing {
    pub fn to_value(&self) -> Value {
        let Policy { name, action, enabled, settings, origin, .. } = &self.policy;
        json!({
            "name": name, "action": action, "enabled": enabled, "dataset": settings.dataset, "implied": *origin != Origin::Stated,
            "schedule": self.schedule, "next_run": self.next, "last_job": self.last.as_ref().map(|last| &last.job),
        })
    }
}

pub fn standings(catalog: &Catalog) -> Result<Vec<Standing>> {
    let (turns, now) = (catalog.turns()?, Timestamp::now());
    let standing = |policy: Policy| {
        let (timing, query) =
            (policy.timing()?, JobQuery { policy: Some(policy.name.clone()), limit: 1, ..JobQuery::default() });
        let next = turns.get(&policy.name).and_then(|&(since, last)| timing.next(since, last, now));
        Ok(Standing {
            last: catalog.jobs(&query)?.pop().map(|record| record.report),
            next,
            schedule: timing.description,
            policy,
        })
    };
    catalog.config()?.all_policies()?.into_iter().map(standing).collect()
}

pub struct Scheduler<'a> {
    pub catalog: &'a Catalog,
    pub filter: RowFilter,
    pub fleet: Option<&'a dyn Fleet>,
    /// Cancelling this ends the scheduler, and its jobs.
    pub stop: &'a Control,
    pub log: &'a (dyn Fn(&str) + Sync),
}

struct Running<'scope> {
    policy: String,
    control: Arc<Control>,
    thread: ScopedJoinHandle<'scope, ()>,
}

impl Scheduler<'_> {
    pub fn run(&self) {
        thread::scope(|scope| {
            let mut running: Vec<Running> = Vec::new();
            while self.stop.check().is_ok() || !running.is_empty() {
                for ended in running.extract_if(.., |own| own.thread.is_finished()).collect::<Vec<_>>() {
                    self.relay(&ended.control);
                    // A panic has been printed, and must not take the other policies with it.
                    let _ = ended.thread.join();
                }
                running.iter().for_each(|own| self.relay(&own.control));
                if self.stop.check().is_ok()
                    && let Err(error) =
                        self.start_due(scope, &mut running).and_then(|()| tell_of_dead_jobs(self.catalog))
                {
                    (self.log)(&format!("error: {}", printable(&error.message)));
                    let _ = self.stop.sleep(PAUSE);
                }
                thread::sleep(TICK);
            }
        });
    }

    fn relay(&self, control: &Control) {
        control.take_announcements().iter().for_each(|line| (self.log)(line));
    }

    fn start_due<'scope>(
        &'scope self,
        scope: &'scope thread::Scope<'scope, '_>,
        running: &mut Vec<Running<'scope>>,
    ) -> Result<()> {
        let (config, now) = (self.catalog.config()?, Timestamp::now());
        let is_due = |policy: &Policy, turns: &Turns| {
            let is_time =
                |&(since, last): &_| policy.timing().is_ok_and(|timing| timing.next(since, last, now) == Some(now));
            // The server that was waiting for it may be gone.
            let is_dispatched = || self.fleet.is_some() && self.catalog.is_dispatched(&policy.name).unwrap_or(false);
            turns.get(&policy.name).is_some_and(is_time) || is_dispatched()
        };
        let (turns, mut due) = (self.catalog.turns()?, config.all_policies()?);
        let tables_of_many = Vec::from_iter(
            due.iter().filter(|policy| policy.settings.databases.is_some()).map(|policy| policy.settings.table.clone()),
        );
        // Our own claim is free for a moment if the catalog's server restarts.
        due.retain(|policy| running.iter().all(|own| own.policy != policy.name) && is_due(policy, &turns));
        // Whichever has been due longest goes first, so that none starves. Those that fell due together keep their order.
        due.sort_by_cached_key(|policy| {
            let &(since, last) = turns.get(&policy.name)?;
            policy.timing().ok()?.next(since, last, last.unwrap_or(since).max(since))
        });
        for policy in due {
            if running.len() >= if self.fleet.is_some() { MOST_DISPATCHED } else { MOST_AT_ONCE } {
                break;
            }
            // Policies on one table take turns. One that has many databases may be in any of them.
            let database =
                policy.settings.database.as_ref().filter(|_| !tables_of_many.contains(&policy.settings.table));
            let database = database.and_then(|name| config.database_at(name, References::Keep).ok());
            let Some(table) = self.catalog.claim(&format!("table {database:?} {:?}", policy.settings.table))? else {
                continue;
            };
            // Another scheduler may have run it between our looking and our claim.
            let Some(claim) = self.catalog.claim_policy(&policy.name)? else { continue };
            if is_due(&policy, &self.catalog.turns()?) {
                let control = Arc::new(self.stop.beneath());
                let (config, own_control, name) = (config.clone(), control.clone(), policy.name.clone());
                let thread = scope.spawn(move || {
                    self.take_turn(&config, &policy, &own_control, now);
                    drop((claim, table));
                });
                running.push(Running { policy: name, control, thread });
            }
        }
        Ok(())
    }

    fn take_turn(&self, config: &Config, policy: &Policy, control: &Control, began: Timestamp) {
        let cycle = Cycle {
            deadline: policy.timing().ok().and_then(|timing| timing.deadline(began)),
            fleet: self.fleet,
            ..Cycle::new(config, policy)
        };
        cycle.run_claimed(
            Runner { filter: self.filter, ..Runner::new(control) },
            self.catalog,
            Effort::Glance,
            &mut |_| Ok(()),
            &mut |report| {
                self.relay(control);
                (self.log)(&report::summary(&report));
            },
        );
        // A run that the scheduler's end cut short has yet to happen.
        if self.stop.check().is_ok()
            && let Err(error) = self.catalog.record_turn(&policy.name, began)
        {
            (self.log)(&format!("error: {}", printable(&error.message)));
            let _ = self.stop.sleep(PAUSE);
        }
    }
}
