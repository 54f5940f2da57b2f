//! How things stand, at a glance.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowsweep_core::Status;
use rowsweep_engine::Inventory;
use rowsweep_jobs::{Day, JobQuery, JobRecord, Standing, standings};
use rowsweep_store::Summary;
use rowsweep_store::content::usage;
use serde::Serialize;
use serde_json::json;

use crate::call::{Answer, Call, ok};
use crate::survey::Subject;

const DAYS: i64 = 30;
const LISTED: usize = 6;

/// What a database or an archive holds.
#[derive(Default, Serialize)]
pub(crate) struct Holding {
    pub name: String,
    pub rows: u64,
    pub bytes: u64,
    /// Why that is not known.
    pub problem: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Volume {
    /// The first of the configuration's paths that is on it.
    pub path: String,
    pub used: u64,
    pub available: u64,
    pub percent: f64,
}

pub(crate) struct Overview {
    pub live: Vec<Holding>,
    pub archived: Vec<Holding>,
    pub days: Vec<Day>,
    pub volumes: Vec<Volume>,
    pub next: Vec<Standing>,
    pub running: Vec<JobRecord>,
    pub failed: Vec<JobRecord>,
}

fn holdings<T: Subject>(call: &Call, waits: bool, measure: impl Fn(&T) -> (u64, u64)) -> Answer<Vec<Holding>> {
    let holding =
        |name: String| match if waits { Some(call.look(&name).map(Arc::new)) } else { call.glance::<T>(&name) } {
            Some(Ok(found)) => Holding { name, rows: measure(&found).0, bytes: measure(&found).1, problem: None },
            other => Holding {
                name,
                problem: Some(other.and_then(Result::err).map_or("Counting…".to_owned(), |problem| problem.detail)),
                ..Holding::default()
            },
        };
    Ok(call.config()?.place_names(T::IS_STORE).into_iter().map(holding).collect())
}

impl Overview {
    /// Unless it `waits`, it has what the databases and stores were last found to hold.
    pub fn new(call: &Call, waits: bool) -> Answer<Self> {
        let catalog = &call.app.catalog;
        let with =
            |status| catalog.jobs(&JobQuery { status: Some(status), limit: LISTED as u32, ..JobQuery::default() });
        let (mut failed, mut next, mut volumes) =
            ([with(Status::Failed)?, with(Status::Partial)?].concat(), standings(catalog)?, BTreeMap::new());
        failed.sort_by_key(|record| std::cmp::Reverse(record.report.job.started_at));
        next.retain(|standing| standing.next.is_some());
        next.sort_by_key(|standing| standing.next);
        for (usage, path) in call.config()?.folders().into_iter().filter_map(|path| Some((usage(&path).ok()?, path))) {
            volumes.entry(usage.volume).or_insert(Volume {
                path,
                used: usage.used,
                available: usage.available,
                percent: usage.percent(),
            });
        }
        let live = |inventory: &Inventory| {
            inventory.tables.iter().fold((0, 0), |(rows, bytes), table| {
                (rows + table.count.map_or(0, |count| count.rows), bytes + table.bytes.unwrap_or(0))
            })
        };
        Ok(Self {
            live: holdings(call, waits, live)?,
            archived: holdings(call, waits, |summary: &Option<Summary>| {
                summary.as_ref().map_or((0, 0), |summary| (summary.rows, summary.bytes))
            })?,
            days: catalog.days(DAYS)?,
            volumes: volumes.into_values().collect(),
            next: next.into_iter().take(LISTED).collect(),
            running: with(Status::Running)?,
            failed: failed.into_iter().take(LISTED).collect(),
        })
    }
}

pub(super) fn get(call: &Call) -> Answer {
    let Overview { live, archived, days, volumes, next, running, failed } = Overview::new(call, true)?;
    let [running, failed] =
        [running, failed].map(|records| records.iter().map(JobRecord::to_value).collect::<Vec<_>>());
    let next: Vec<_> = next.iter().map(Standing::to_value).collect();
    ok(
        json!({"live": live, "archived": archived, "days": days, "volumes": volumes, "next_runs": next, "running": running, "failed": failed}),
    )
}
