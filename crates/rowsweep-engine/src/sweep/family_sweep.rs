//! The sweep of one root table: a pass over its due rows, then returns to those that were locked or had to wait.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rowsweep_core::{Cause, Error, Family, Key, Link, Result, Role, TableName};
use rowsweep_db::{Access, Transaction};

use super::pace::{Pace, fair_share};
use super::select::{Candidates, Route};
use super::take::Take;
use super::waiting::Waiting;
use super::worker::Worker;
use super::{Job, Unit};
use crate::connection::Connection;
use crate::control::work_until_done;
use crate::keeper::Keeper;
use crate::spool::Spool;

/// How often a keyless table is searched again for rows that an update moved from under us.
const MOST_PASSES: usize = 5;
const MOST_FAILURES_IN_A_ROW: u32 = 20;
pub(crate) const CHANGED: &str =
    "their family has changed since it was copied. Copy again, or add --without-validation.";

pub(crate) struct FamilySweep<'a> {
    pub job: &'a Job<'a>,
    pub keeper: &'a dyn Keeper,
    pub index: usize,
    pub family: &'a Family,
    pub pace: Mutex<Pace>,
    pub locked: Mutex<Spool<Unit>>,
    pub waiting: Mutex<Waiting>,
    /// In a copy, the rows read so far that two families share.
    pub copied_rows: Option<Mutex<HashSet<u128>>>,
    /// Where to gather the roots that the keeper rejects. If nowhere, they stay.
    pub rejected: Option<&'a Mutex<Spool<Key>>>,
    /// Why we have given up on the tables that `Role::Failed` leads to.
    pub failures: &'a [Error],
    vanished: AtomicUsize,
    /// For each table, how many families have failed on it since it last gave up a row.
    failures_in_a_row: Mutex<HashMap<TableName, u32>>,
}

impl<'a> FamilySweep<'a> {
    pub fn new(job: &'a Job<'a>, keeper: &'a dyn Keeper, index: usize, family: &'a Family) -> Self {
        let plan = job.plan;
        let scans = plan.rule.scans() || family.links.iter().any(|link| !link.is_indexed());
        Self {
            job,
            keeper,
            index,
            family,
            pace: Mutex::new(Pace::new(plan.batch_size, plan.max_rate, scans)),
            locked: Mutex::default(),
            waiting: Mutex::default(),
            copied_rows: family.shares_rows().then(Mutex::default),
            rejected: None,
            failures: &[],
            vanished: AtomicUsize::new(0),
            failures_in_a_row: Mutex::default(),
        }
    }

    /// The rows that count as a root's own where holds are concerned, whether or not the job takes them.
    pub fn whole_family(&self) -> &'a Family {
        self.job.planned.whole_families.get(self.index).unwrap_or(self.family)
    }

    pub fn transaction(&self, access: Access) -> Transaction {
        Transaction {
            access,
            triggers: self.job.plan.triggers,
            tables: self.family.taken_tables(),
            watched: self.family.outsiders(),
            veil: self.job.planned.veil.filter(|_| matches!(access, Access::Delete(_))),
        }
    }

    /// Sweeps from `cursor`, and returns where the next run should go on if time ran out.
    pub fn run(&'a self, route: Route, cursor: Option<Key>) -> Result<Option<Key>> {
        let (plan, root) = (self.job.plan, self.family.root());
        if root.locator.is_empty() {
            let mut everything = vec![Key::default()];
            return self.run_listed(|_| Ok(std::mem::take(&mut everything))).map(|()| None);
        }
        let mut workers = self.workers()?;
        if root.has_moving_locator() && !plan.action.changes_rows() {
            // Addresses hold only within a snapshot, and a second pass would copy rows twice.
            workers[0].connection.pin(&self.transaction(Access::Snapshot))?;
        }
        let mut candidates = Candidates::new(&plan.rule, root, route);
        if let Some(cursor) = cursor {
            candidates.resume(cursor, plan.action.changes_rows());
        }
        let mut expected = plan.forecasts.get(self.index).map_or(0, |forecast| forecast.due.rows as usize);
        for pass in 1..=MOST_PASSES {
            self.drain(&mut workers, false, |connection, most| {
                let roots =
                    candidates.next(connection, fair_share(most, expected, plan.workers), || self.job.has_time())?;
                expected = expected.saturating_sub(roots.len());
                Ok(roots.into_iter().map(|root| vec![root]).collect())
            })?;
            self.come_back(&mut workers)?;
            if !candidates.is_exhausted() {
                self.job.tally.run_out_of_time();
            }
            let moved = self.vanished.swap(0, Ordering::Relaxed);
            if moved == 0 || !root.has_moving_locator() || !self.job.has_time() {
                break;
            } else if pass == MOST_PASSES {
                self.stay(
                    Cause::Locked,
                    "they were updated each time we came for them. Run the command again.".to_owned(),
                    moved,
                );
            } else {
                self.job.tally.forget_stays(&root.name);
                candidates = Candidates::new(&plan.rule, root, route);
            }
        }
        Ok(candidates.reached.clone().filter(|_| !candidates.is_exhausted()))
    }

    /// Sweeps the roots that `next` gives, up to so many at a time, until it gives none.
    pub fn run_listed(&'a self, mut next: impl FnMut(usize) -> Result<Vec<Key>> + Send) -> Result<()> {
        let mut workers = self.workers()?;
        self.drain(&mut workers, false, |_, most| Ok(next(most)?.into_iter().map(|root| vec![root]).collect()))?;
        self.come_back(&mut workers)?;
        if !next(1)?.is_empty() {
            self.job.tally.run_out_of_time();
        }
        self.job.control.check()
    }

    fn workers(&'a self) -> Result<Vec<Worker<'a>>> {
        (0..self.job.plan.workers).map(|_| Worker::new(self)).collect()
    }

    /// Has the workers sweep what `select` gives them, until it gives nothing or time runs out.
    fn drain(
        &self,
        workers: &mut [Worker],
        in_order: bool,
        select: impl FnMut(&mut Connection, usize) -> Result<Vec<Unit>> + Send,
    ) -> Result<()> {
        let select = Mutex::new(select);
        work_until_done(workers, |worker| {
            let delay = self.pace.lock().delay();
            self.job.control.sleep(if in_order && self.must_finish_waiting() {
                delay
            } else {
                delay.min(self.job.time_left())
            })?;
            self.job.lag.iter().try_for_each(|lag| lag.wait(self.job))?;
            self.job.control.check()?;
            if !(self.job.has_time() || in_order && self.must_finish_waiting()) {
                return Ok(false);
            }
            let size = self.pace.lock().size();
            let units = select.lock()(&mut worker.connection, size)?;
            if units.is_empty() {
                return Ok(false);
            }
            worker.sweep(units, in_order)?;
            self.job.files.iter().try_for_each(|files| files.remove_ready(&mut worker.connection, false)).map(|()| true)
        })
    }

    /// A copy that is resumed never looks behind its cursor again.
    fn must_finish_waiting(&self) -> bool {
        !self.job.plan.action.changes_rows()
    }

    fn come_back(&self, workers: &mut [Worker]) -> Result<()> {
        let root = &self.family.root().name;
        let mut rounds_without_gain = 0;
        while !self.locked.lock().is_empty() || !self.waiting.lock().is_empty() {
            if !self.job.has_time() && !self.must_finish_waiting() {
                self.job.tally.run_out_of_time();
                break;
            }
            let (before, mut locked) = (self.job.tally.rows(root), std::mem::take(&mut *self.locked.lock()));
            let all_free = locked.is_empty();
            if rounds_without_gain >= self.job.plan.retries {
                while let Some(unit) = locked.pop()? {
                    self.stay(
                        Cause::Locked,
                        "another transaction held them. Run the command again.".to_owned(),
                        unit.len(),
                    );
                }
            } else if !all_free {
                self.job.control.sleep(Duration::from_millis(10 << rounds_without_gain.min(7)))?;
                rounds_without_gain += 1;
                self.drain(workers, false, |_, most| locked.pop_many(most))?;
            }
            if self.locked.lock().is_empty() {
                let mut order = std::mem::take(&mut *self.waiting.lock()).into_order().peekable();
                self.drain(workers, true, |_, most| Ok(fill_batch(&mut order, most)))?;
                if order.peek().is_some() {
                    self.job.tally.run_out_of_time();
                }
            }
            if !locked.is_empty() {
                self.job.tally.run_out_of_time();
            }
            if self.job.tally.rows(root) != before {
                rounds_without_gain = 0;
            }
        }
        Ok(())
    }

    pub fn stay(&self, cause: Cause, why: String, roots: usize) {
        self.job.tally.stay(&self.family.root().name, cause, why, roots as u64);
        self.job.control.advance(roots as u64, 0);
    }

    pub fn skip(&self, code: &str, error: &Error, roots: usize) {
        self.job.tally.skip(&self.family.root().name, code, &error.message, roots as u64);
        self.job.control.advance(roots as u64, 0);
    }

    /// Counts roots that a link holds back.
    pub fn hold(&self, link: &Link, roots: usize) {
        let is_its = |error: &&Error| error.table.as_deref() == Some(&link.child.name) && link.role == Role::Failed;
        if let Some(error) = self.failures.iter().find(is_its).filter(|_| roots > 0) {
            self.job.tally.skip(&link.child.name, error.code(), &error.message, roots as u64);
        }
        self.stay(link.cause(), link.why_held(self.family, self.job.plan.action), roots);
    }

    /// Sets aside roots whose families the keeper can't vouch for.
    pub fn reject(&self, roots: Vec<Key>) -> Result<()> {
        match self.rejected {
            Some(later) => roots.into_iter().try_for_each(|root| later.lock().push(root)),
            None => {
                self.stay(Cause::Changed, CHANGED.to_owned(), roots.len());
                Ok(())
            }
        }
    }

    /// Leaves a family that raised an error on one of its tables. Fails once it is plainly that table's fault.
    pub fn go_past(&self, error: Error, roots: usize) -> Result<()> {
        let root = &self.family.root().name;
        let table = error.table.as_deref().unwrap_or(root);
        let failures = *self.failures_in_a_row.lock().entry(table.clone()).and_modify(|n| *n += 1).or_insert(1);
        if failures > MOST_FAILURES_IN_A_ROW {
            return Err(error);
        }
        self.job.tally.skip(table, error.code(), &error.message, roots as u64);
        let others = if table == root { 0 } else { roots };
        self.stay(Cause::Referenced, format!("their rows of {table} could not be deleted."), others);
        Ok(())
    }

    /// Counts roots that were selected, and then were gone or no longer due.
    pub fn vanished(&self, roots: usize) {
        self.vanished.fetch_add(roots, Ordering::Relaxed);
        self.job.control.advance(roots as u64, 0);
    }

    /// Counts a batch that is done with `roots` roots.
    pub fn record(&self, take: &Take, roots: usize) {
        for ((table, &rows), &time) in self.family.tables.iter().zip(&take.rows).zip(&take.times) {
            self.job.tally.add(&table.name, self.job.counts(rows, self.keeper.archives()), time);
            if rows > 0 {
                self.failures_in_a_row.lock().remove(&table.name);
            }
        }
        self.job.tally.detach(take.detached.iter().sum());
        let taken = roots.min(take.rows[0] as usize);
        self.job.control.advance(taken as u64, take.rows.iter().sum());
        self.vanished(roots - taken);
    }
}

/// Units up to `most` roots. One that is larger goes alone.
fn fill_batch(units: &mut std::iter::Peekable<impl Iterator<Item = Unit>>, most: usize) -> Vec<Unit> {
    let (mut batch, mut roots) = (Vec::new(), 0);
    while let Some(unit) = units.next_if(|unit| roots == 0 || roots + unit.len() <= most) {
        roots += unit.len();
        batch.push(unit);
    }
    batch
}
