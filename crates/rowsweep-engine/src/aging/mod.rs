//! Aging: the sweep with hidden deletes, whose keeper reads the rows in a backend.

pub(crate) mod backend;
mod deletes;
mod hidden;
mod session;

use std::sync::Arc;

use rowsweep_core::{ErrorKind, JobSpec, Note, Plan, Result};
use rowsweep_db::{Database, Mark, Need, Side, Step, Transaction};
use serde::Serialize;

use self::backend::Backend;
pub use self::session::{Capture, Failover, Reply, SqlSession};
use crate::connection::Connection;
use crate::keeper::Witness;
use crate::sweep::sweep_with;
use crate::{Context, Control, Effort, Planned, plan};

/// As many as can hide their deletes at once.
const MOST_WORKERS: usize = 4;

pub struct Aging {
    planned: Planned,
    backend: Backend,
}

pub(crate) fn marks(database: &dyn Database, control: &Control) -> Result<Vec<Mark>> {
    let mut marks =
        Connection::new(database, control)?.transact(&Transaction::reading(&[]), |session| session.marks())?;
    marks.sort_by(|a, b| a.table.cmp(&b.table));
    Ok(marks)
}

pub fn plan_aging(
    spec: &JobSpec,
    front: &dyn Database,
    backend: Arc<dyn Database>,
    effort: Effort,
    control: &Control,
) -> Result<Aging> {
    let (backend, mut planned) = (Backend::new(front, backend)?, plan(spec, front, effort, control)?);
    let readiness = backend.ready(front, &planned.plan.families, Need::Guard)?;
    let label = &backend.database.identity().label;
    let plan = &mut planned.plan;
    plan.notes.retain(|note| !["publication", "slot", "binary_log"].contains(&note.code.as_str()));
    plan.notes.insert(0, Note::new("backend", match readiness.veil {
        Some(_) => format!("Each family is compared with {label}, whose replication ignores these deletes."),
        None => format!("Each family is compared with {label}. The frontend can't replicate, so there is nothing to hide the deletes from."),
    }));
    let advice =
        readiness.steps.iter().map(|step| Note::new("setup", format!("--setup has more to do: {}.", step.purpose)));
    plan.notes.extend(advice.chain(readiness.notes));
    (plan.workers, planned.veil) = (plan.workers.min(MOST_WORKERS), readiness.veil);
    Ok(Aging { planned, backend })
}

impl Aging {
    pub fn plan(&self) -> &Plan {
        &self.planned.plan
    }

    pub fn age(&self, front: &dyn Database, context: Context) -> Result<()> {
        let (plan, veil) = (self.plan(), self.planned.veil);
        let witness = Witness::new(front, &self.backend, &plan.families, (veil, Need::Guard), context.control)?;
        let outcome = sweep_with(&self.planned, front, None, &witness, context);
        if veil.is_some() && context.tally.rows(&plan.rule.table.name).deleted > 0 {
            front.seal();
        }
        let lasting = plan
            .notes
            .iter()
            .filter(|note| ["consumers", "unsaved", "unguarded", "reverse", "diverted"].contains(&note.code.as_str()));
        lasting.for_each(|note| context.tally.note(note.clone()));
        outcome
    }
}

/// What each side needs before a table's families can be aged.
#[derive(Debug, Clone, Serialize)]
pub struct Setup {
    pub frontend: String,
    pub backend: String,
    pub replicates: bool,
    pub steps: Vec<Step>,
    pub notes: Vec<Note>,
}

impl Setup {
    pub fn plan(spec: &JobSpec, front: &dyn Database, backend: Arc<dyn Database>, control: &Control) -> Result<Self> {
        let (backend, families) =
            (Backend::new(front, backend)?, plan(spec, front, Effort::Glance, control)?.plan.families);
        let is_ours =
            |mark: &Mark| families.iter().flat_map(|family| &family.tables).any(|table| table.name == mark.table);
        let warning = marks(front, control)?.into_iter().find(is_ours).map(|mark| {
            format!("{} has been aged into {}, so a first sync from this frontend would wipe the aged rows there. Start replication only with no first copy, or refresh the frontend from the backend before.", mark.table, mark.backend)
        });
        let mut readiness = backend.readiness(front, &families).map_err(|error| match &warning {
            Some(warning) if error.kind == ErrorKind::Refused => error.remedy(warning),
            _ => error,
        })?;
        readiness.notes.extend(warning.filter(|_| readiness.veil.is_none()).map(|warning| Note::new("aged", warning)));
        let [frontend, backend] = [front, &*backend.database].map(|database| database.identity().label.clone());
        Ok(Self {
            frontend,
            backend,
            replicates: readiness.veil.is_some(),
            steps: readiness.steps,
            notes: readiness.notes,
        })
    }

    /// What it has done stays done if a step fails, and is not in the next plan.
    pub fn perform(&self, front: &dyn Database, backend: &dyn Database, control: &Control) -> Result<()> {
        for step in &self.steps {
            let (database, label) =
                if step.side == Side::Frontend { (front, &self.frontend) } else { (backend, &self.backend) };
            for statement in &step.statements {
                control.check()?;
                database.administer(statement).map_err(|error| {
                    error
                        .context(format!("set-up failed in {label}, at \"{}\"", step.purpose))
                        .remedy("It needs an administrator on both sides. Running it again goes on from here.")
                })?;
            }
        }
        Ok(())
    }
}
