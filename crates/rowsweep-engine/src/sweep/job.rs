//! What all workers of a sweep share, and how every sweep begins and ends.

use std::time::Duration;

use parking_lot::Mutex;
use rowsweep_core::{Note, Plan, Result, RowCounts, Status, TableName};
use rowsweep_db::Database;
use rowsweep_store::Store;

use super::lag::LagGate;
use super::late_children::LateChildren;
use crate::connection::Connection;
use crate::retry::through_outages;
use crate::{Auditor, Context, Control, Planned, Tally, settle};

pub(crate) struct Job<'a> {
    pub planned: &'a Planned,
    pub plan: &'a Plan,
    pub database: &'a dyn Database,
    pub control: &'a Control,
    pub tally: &'a Tally,
    pub auditor: &'a dyn Auditor,
    pub(super) lag: Option<LagGate>,
    /// For each family.
    pub(super) late_children: Vec<Mutex<LateChildren>>,
}

impl<'a> Job<'a> {
    pub fn new(planned: &'a Planned, database: &'a dyn Database, context: Context<'a>) -> Result<Self> {
        let (plan, Context { control, tally, auditor }) = (&planned.plan, context);
        let lag = plan.max_lag.map(|most| database.lag_meter(&plan.replicas).map(|meter| LagGate::new(most, meter)));
        let late_children = plan.families.iter().map(|_| Mutex::default()).collect();
        let job = Self { planned, plan, database, control, tally, auditor, lag: lag.transpose()?, late_children };
        job.table_names().iter().for_each(|table| tally.add(table, RowCounts::default(), Duration::ZERO));
        Ok(job)
    }

    /// Each table once, the named one first.
    pub fn table_names(&self) -> Vec<TableName> {
        let mut names = Vec::new();
        for table in self.plan.families.iter().rev().flat_map(|family| &family.tables) {
            names.extend((!names.contains(&table.name)).then(|| table.name.clone()));
        }
        names
    }

    pub fn time_left(&self) -> Duration {
        self.plan.max_time.unwrap_or(Duration::MAX).saturating_sub(self.tally.elapsed())
    }

    pub fn has_time(&self) -> bool {
        !self.time_left().is_zero() && self.control.check().is_ok()
    }

    pub fn progress(&self) -> u64 {
        let roots = self.tally.rows(&self.plan.rule.table.name);
        roots.archived.max(roots.deleted)
    }

    /// What it comes to that `rows` were taken.
    pub fn counts(&self, rows: u64, were_archived: bool) -> RowCounts {
        let (archived, deleted) = (rows * u64::from(were_archived), rows * u64::from(self.plan.action.deletes()));
        RowCounts { attempted: rows, archived, deleted, ..RowCounts::default() }
    }

    /// Finds out what earlier runs, or this job's `own` before an outage, really committed.
    pub fn settle(&self, store: &Store, own: &[&str]) -> Result<()> {
        let mut connection = Connection::new(self.database, self.control)?;
        let root = std::slice::from_ref(&self.plan.rule.table.name);
        settle::settle(self.database, &mut connection, store, &self.planned.schema, (root, own), &self.table_names())?;
        // Otherwise a job that keeps dying would leave another copy of its rows each time.
        store.tidy()
    }

    pub fn report_late_children(&self) -> Result<()> {
        let mut connection = Connection::new(self.database, self.control)?;
        let mut families = self.plan.families.iter().zip(&self.late_children);
        families.try_for_each(|(family, late)| late.lock().report(&mut connection, family, self.tally))
    }

    /// Has `end` log how the job went, and tidies the store.
    pub fn close(&self, store: &Store, outcome: Result<()>, end: impl Fn(Status) -> Result<()>) -> Result<()> {
        let status = self.tally.report(outcome.clone()).job.status;
        let retries = if outcome.is_ok() { self.plan.retries } else { 0 };
        let ended = through_outages(retries, self.control, || 0, |_| end(status));
        fail::fail_point!("after-end");
        outcome.and(ended.and_then(|()| through_outages(retries, self.control, || 0, |_| store.tidy())))
    }

    pub fn advise_on_space(&self) {
        let mut names = self.table_names();
        names.retain(|table| self.tally.rows(table).deleted > 0);
        names.sort();
        let shrunk: Vec<_> = names.iter().filter_map(|name| self.planned.schema.table(name)).cloned().collect();
        if !shrunk.is_empty() {
            self.tally.note(Note::new("vacuum", self.database.space_advice(&shrunk)));
        }
    }
}
