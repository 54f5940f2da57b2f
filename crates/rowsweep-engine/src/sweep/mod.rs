//! The sweep: the one loop over batches behind every job that takes rows.

mod batch;
mod check;
pub(crate) mod descend;
mod family_sweep;
mod lag;
mod late_children;
mod pace;
pub(crate) mod select;
mod spool;
pub(crate) mod survey;
mod take;
mod waiting;
mod worker;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rowsweep_core::{Error, Family, Key, Note, Plan, Relation, Report, Result, RowCounts, Schema, TableName};
use rowsweep_db::Database;
use rowsweep_store::{Run, RunStart, RunWriter, Store};

use self::family_sweep::FamilySweep;
use self::lag::LagGate;
use self::late_children::LateChildren;
use self::select::Route;
use crate::connection::{Connection, lock_job};
use crate::keeper::{Keeper, Waiver, Writer};
use crate::retry::through_outages;
use crate::tally::Tally;
use crate::{Control, Planned, settle};

/// Roots that must go in one transaction: a single one, or a cycle.
type Unit = Vec<Key>;

/// What all workers of a sweep share.
struct Job<'a> {
    plan: &'a Plan,
    database: &'a dyn Database,
    keeper: &'a dyn Keeper,
    control: &'a Control,
    tally: &'a Tally,
    lag: Option<LagGate>,
    /// For each family.
    late_children: Vec<Mutex<LateChildren>>,
    started: Instant,
    out_of_time: AtomicBool,
}

impl Job<'_> {
    fn time_left(&self) -> Duration {
        self.plan.max_time.unwrap_or(Duration::MAX).saturating_sub(self.started.elapsed())
    }

    fn has_time(&self) -> bool {
        !self.time_left().is_zero() && self.control.check().is_ok()
    }

    /// Notes that work was left undone.
    fn run_out_of_time(&self) {
        self.out_of_time.store(true, Ordering::Relaxed);
    }

    /// Finds out what earlier runs, or this one before an outage, really committed.
    fn settle(
        &self,
        planned: &Planned,
        writer: Option<&Writer>,
        tables: &[TableName],
        after_outage: bool,
    ) -> Result<()> {
        if let Some(writer) = writer {
            let store = writer.run.store;
            if after_outage {
                let _ = writer.check_settled();
                writer.run.start_again()?;
            }
            let (mut connection, root) =
                (Connection::new(self.database, self.control)?, std::slice::from_ref(&self.plan.rule.table.name));
            settle::settle(
                self.database,
                &mut connection,
                store,
                &planned.schema,
                (root, Some(&self.tally.job.id)),
                tables,
            )?;
            // Otherwise a job that keeps dying would leave another copy of its rows each time.
            store.tidy()?;
        }
        for table in tables.iter().filter(|_| after_outage) {
            let taken = match writer {
                // A copy starts from the beginning, and what it had copied gives way.
                Some(_) if !self.plan.action.deletes() => 0,
                Some(writer) => writer.run.rows_taken(table),
                None => self.tally.rows(table).deleted,
            };
            self.tally.recount(table, self.counts(taken));
        }
        Ok(())
    }

    fn counts(&self, rows: u64) -> RowCounts {
        let (archived, deleted) =
            (rows * u64::from(self.plan.action.archives()), rows * u64::from(self.plan.action.deletes()));
        RowCounts { attempted: rows, archived, deleted, ..RowCounts::default() }
    }

    fn sweep_families(&self, planned: &Planned, store: Option<&Store>) -> Result<()> {
        for (index, (family, &route)) in self.plan.families.iter().zip(&planned.routes).enumerate() {
            let cursor_name = format!("{} {:?}", planned.identity, family.root().locator);
            // Twins that two runs copied would pass for one row, copied twice.
            let can_resume = self.plan.action.deletes() || !family.root().key.is_empty();
            let cursors = store.filter(|_| route == Route::ByLocator && can_resume);
            let start = cursors.map(|store| store.cursor(&cursor_name)).transpose()?.flatten();
            let end = FamilySweep::new(self, index, family).run(route, start.clone())?;
            self.control.check()?;
            if let Some(store) = cursors.filter(|_| end != start) {
                store.set_cursor(&cursor_name, end.as_ref())?;
            }
        }
        let mut connection = Connection::new(self.database, self.control)?;
        for (family, late) in self.plan.families.iter().zip(&self.late_children) {
            late.lock().report(&mut connection, family, self.tally)?;
        }
        Ok(())
    }
}

/// Executes a plan. An error means that it never began. Whatever happens later is in the report.
pub fn sweep(planned: &Planned, database: &dyn Database, store: Option<&Store>, control: &Control) -> Result<Report> {
    let plan = &planned.plan;
    if store.is_some() != plan.action.archives() {
        return Err(Error::usage("a move or a copy needs a store, and a purge has none"));
    }
    let root = &plan.rule.table.name;
    let _lock = lock_job(database, root, control)?;
    let (tally, started) = (Tally::new(&root.name, plan.action.name()), Instant::now());
    let tables: Vec<_> = plan.families.iter().rev().flat_map(|family| &family.tables).cloned().collect();
    tables.iter().for_each(|table| tally.add(&table.name, RowCounts::default(), Duration::ZERO));
    control.expect(plan.forecasts.iter().map(|forecast| forecast.due.rows).sum());
    let names: Vec<_> = tables.iter().map(|table| table.name.clone()).collect();
    let writer = store.map(|store| {
        Writer::new(
            RunWriter::new(store, run_start(plan, &planned.schema, &tally)),
            database.abilities().reads_block_writers,
        )
    });
    let keeper: &dyn Keeper = writer.as_ref().map_or(&Waiver, |writer| writer);
    let lag = plan
        .max_lag
        .map(|most| database.lag_meter(&plan.replicas).map(|meter| LagGate::new(most, meter)))
        .transpose()?;
    let late_children = plan.families.iter().map(|_| Mutex::default()).collect();
    let job = Job {
        plan,
        database,
        keeper,
        control,
        tally: &tally,
        lag,
        late_children,
        started,
        out_of_time: AtomicBool::new(false),
    };

    let progress = || tally.rows(root).archived.max(tally.rows(root).deleted);
    let mut outcome = through_outages(plan.retries, control, progress, |after_outage| {
        job.settle(planned, writer.as_ref(), &names, after_outage)?;
        job.sweep_families(planned, store)?;
        writer.iter().try_for_each(Writer::check_settled)
    });
    if let Some(Writer { run, .. }) = &writer {
        let (status, retries) =
            (tally.report(false, outcome.clone().err()).job.status, if outcome.is_ok() { plan.retries } else { 0 });
        let ended = through_outages(retries, control, progress, |_| run.end(status));
        fail::fail_point!("after-end");
        outcome = outcome.and(ended.and_then(|()| through_outages(retries, control, progress, |_| run.store.tidy())));
    }

    plan.notes.iter().filter(|note| note.code == "undated").for_each(|note| tally.note(note.clone()));
    let mut shrunk: Vec<_> = tables.into_iter().filter(|table| tally.rows(&table.name).deleted > 0).collect();
    shrunk.sort_by(|a, b| a.name.cmp(&b.name));
    shrunk.dedup_by(|a, b| a.name == b.name);
    if !shrunk.is_empty() {
        tally.note(Note::new("vacuum", database.space_advice(&shrunk)));
    }
    Ok(tally.report(job.out_of_time.into_inner(), outcome.err()))
}

fn run_start(plan: &Plan, schema: &Schema, tally: &Tally) -> RunStart {
    let outgoing = |family: &Family| -> Vec<Relation> {
        let is_followed =
            |key: &Relation| family.links.iter().any(|link| link.follows() && link.relation.joins_same_columns(key));
        family
            .tables
            .iter()
            .flat_map(|table| schema.relations_from(&table.name))
            .filter(|key| !is_followed(key))
            .collect()
    };
    let run = Run {
        id: tally.job.id.clone(),
        action: plan.action,
        root: plan.rule.table.name.clone(),
        started_at: tally.job.started_at,
        created_by: tally.job.created_by.clone(),
        by: plan.rule.clock.as_ref().map(|clock| clock.column.name.clone()),
        cutoff: plan.cutoff,
        families: Vec::new(),
        end: None,
    };
    RunStart { run, families: plan.families.iter().map(|family| (family.clone(), outgoing(family))).collect() }
}
