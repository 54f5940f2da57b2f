//! A job as anybody asks for it, and what it would do.

use rowsweep_core::{
    Action, Count, DeleteSourceSpec, EraseSpec, ExpireSpec, Job, JobSpec, Plan, PruneSpec, Report, RestoreSpec,
};
use rowsweep_engine::{self as engine, TransferSpec};

#[derive(Debug, Clone)]
pub struct Destination {
    pub store: String,
    /// Take over a store whose database has been moved, upgraded or reloaded.
    pub adopt: bool,
}

/// Databases and stores are URLs or paths, which may hold passwords.
#[derive(Debug, Clone)]
pub enum Work {
    Sweep { database: String, spec: JobSpec, to: Option<Destination> },
    DeleteSource { store: String, database: String, spec: DeleteSourceSpec },
    Restore { store: String, database: String, spec: RestoreSpec },
    Expire { store: String, spec: ExpireSpec },
    Erase { store: String, spec: EraseSpec },
    Compact { store: String },
    Prune { database: String, spec: PruneSpec },
    Age { database: String, backend: String, spec: JobSpec },
    Transfer { source: String, target: String, spec: TransferSpec },
}

#[derive(Clone)]
pub struct Order {
    pub work: Work,
    pub policy: Option<String>,
    /// That of a queued job, whose place it takes.
    pub id: Option<String>,
}

/// What a job would do.
pub enum Preview<'a> {
    Plan(&'a Plan),
    /// The rows that a restore would try, as `attempted`.
    Restore(&'a Report),
    /// What an `expire` or a `prune` would remove, in words, and as `attempted` rows and `removed` files.
    Removal(&'a str, &'a Report),
    /// What a `compact` would join, as a note.
    Compaction(&'a Report),
    /// What a `snapshot` or a `refresh` would do, in words, and as `deleted` and `loaded` rows.
    Transfer(&'a str, &'a Report),
}

impl Preview<'_> {
    /// How many rows it would take, over all tables.
    pub fn rows(&self) -> Count {
        match self {
            Self::Plan(plan) => {
                let counts = plan.forecasts.iter().flat_map(|forecast| {
                    forecast.relations.iter().map(|relation| relation.count).chain([forecast.going])
                });
                counts.fold(Count::default(), |sum, count| sum + count)
            }
            Self::Restore(report) | Self::Compaction(report) | Self::Removal(_, report) | Self::Transfer(_, report) => {
                Count { rows: report.rows.attempted, estimated: false }
            }
        }
    }
}

impl From<Work> for Order {
    fn from(work: Work) -> Self {
        Self { work, policy: None, id: None }
    }
}

impl Order {
    /// The job, as far as it is known before anything has been opened.
    pub fn job(&self) -> Job {
        let (flow, action) = match &self.work {
            Work::Sweep { spec, .. } | Work::Age { spec, .. } => (spec.table.as_str(), spec.action.name()),
            Work::DeleteSource { .. } => ("store", Action::DeleteSource.name()),
            Work::Restore { spec, .. } => (spec.table.as_deref().unwrap_or("store"), "restore"),
            Work::Expire { spec, .. } => (spec.table.as_deref().unwrap_or("store"), "expire"),
            Work::Erase { spec, .. } => (spec.table.as_str(), "erase"),
            Work::Compact { .. } => ("store", "compact"),
            Work::Prune { .. } => ("content", "prune"),
            Work::Transfer { spec, .. } => (spec.tables.first().map_or("", |first| &first.table), spec.action()),
        };
        Job {
            policy: self.policy.clone(),
            ..engine::new_job(self.policy.as_deref().unwrap_or(flow), action, self.id.clone())
        }
    }
}
