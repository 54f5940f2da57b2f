//! What all workers of a sweep share, and how every sweep begins and ends.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use rowsweep_core::{Action, Note, Plan, Result, RowCounts, Status, TableName};
use rowsweep_db::{Database, Session};
use rowsweep_store::Store;

use super::lag::LagGate;
use super::late_children::LateChildren;
use crate::connection::Connection;
use crate::content::Files;
use crate::hold::live::Holds;
use crate::retry::through_outages;
use crate::settle::Held;
use crate::{Auditor, Context, Control, Notebook, Planned, Tally, settle};

pub(crate) struct Job<'a> {
    pub planned: &'a Planned,
    pub plan: &'a Plan,
    pub database: &'a dyn Database,
    pub control: &'a Control,
    pub tally: &'a Tally,
    pub auditor: &'a dyn Auditor,
    pub notebook: &'a dyn Notebook,
    pub files: Option<Files<'a>>,
    /// Whether the database had any legal hold when a batch last looked.
    pub(super) has_holds: AtomicBool,
    pub(super) lag: Option<LagGate>,
    /// For each family.
    pub(super) late_children: Vec<Mutex<LateChildren>>,
}

impl<'a> Job<'a> {
    pub fn new(planned: &'a Planned, database: &'a dyn Database, context: Context<'a>) -> Result<Self> {
        let (plan, Context { control, tally, auditor, notebook }) = (&planned.plan, context);
        let lag = plan.max_lag.map(|most| database.lag_meter(&plan.replicas).map(|meter| LagGate::new(most, meter)));
        let late_children = plan.families.iter().map(|_| Mutex::default()).collect();
        let files = Files::new(&planned.owners, database, context);
        let job = Self {
            planned,
            plan,
            database,
            control,
            tally,
            auditor,
            notebook,
            files,
            has_holds: AtomicBool::new(true),
            lag: lag.transpose()?,
            late_children,
        };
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

    pub fn holds(&self, session: &mut dyn Session) -> Result<Holds<'a>> {
        Holds::read(self.database, session, &self.planned.schema)
            .inspect(|holds| self.has_holds.store(!holds.list.is_empty(), Ordering::Relaxed))
    }

    pub fn time_left(&self) -> Duration {
        self.plan.max_time.unwrap_or(Duration::MAX).saturating_sub(self.tally.elapsed())
    }

    pub fn has_time(&self) -> bool {
        !self.time_left().is_zero() && self.control.check().is_ok()
    }

    pub fn progress(&self) -> u64 {
        self.tally.rows(&self.plan.rule.table.name).done()
    }

    /// What it comes to that `rows` were taken.
    pub fn counts(&self, rows: u64, were_archived: bool) -> RowCounts {
        let (archived, deleted) = (rows * u64::from(were_archived), rows * u64::from(self.plan.action.deletes()));
        let stamped = rows * u64::from(self.plan.action == Action::PurgeContent);
        RowCounts { attempted: rows, archived, deleted, stamped, ..RowCounts::default() }
    }

    /// Finds out what earlier runs, or this job's `own` before an outage, really committed.
    pub fn settle(&self, store: &Store, own: &[&str]) -> Result<()> {
        let mut connection = Connection::new(self.database, self.control)?;
        let rule = &self.plan.rule;
        let held = Held { roots: std::slice::from_ref(&rule.table.name), slice: rule.slice.as_ref(), runs: own };
        settle::settle(self.database, &mut connection, store, &self.planned.schema, held, &self.table_names())?;
        // Otherwise a job that keeps dying would leave another copy of its rows each time.
        store.tidy()
    }

    /// Runs `work` between two removals of the files that are due to go: any that a crash left, and then its own.
    pub fn removing_files(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let remove = || self.files.iter().filter(|_| self.plan.action.changes_rows()).try_for_each(Files::remove_all);
        remove()?;
        let outcome = work();
        outcome.and(remove())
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
        names.retain(|table| self.tally.rows(table).deleted > self.tally.truncated());
        names.sort();
        let shrunk: Vec<_> = names.iter().filter_map(|name| self.planned.schema.table(name)).cloned().collect();
        if !shrunk.is_empty() {
            self.tally.note(Note::new("vacuum", self.database.space_advice(&shrunk)));
        }
    }
}
