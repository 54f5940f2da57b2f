//! What it takes for deletes to stay in a frontend, and the mark that they leave there.

use rowsweep_core::{Error, Note, Relation, Result, TableName};
use serde::{Deserialize, Serialize};

use crate::Database;

/// How a transaction shows replication that it is to be left out. Only its own engine knows what it means.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Veil {
    Origin,
    MarkerRow,
    SkipFlag,
    ReservedGtid,
}

/// A table whose rows are to be aged, by its name on each side.
#[derive(Debug, Clone)]
pub struct Twin {
    pub front: TableName,
    pub backend: TableName,
    /// The backend's.
    pub key: Vec<String>,
    /// The backend's foreign keys from it that lead to rows which can stay in the frontend.
    pub outgoing: Vec<Relation>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Frontend,
    Backend,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Without it, the backend would apply the deletes.
    Hiding,
    /// Without it, a later statement could take aged rows from the backend.
    Guard,
    /// A guard that nothing waits for, such as that of a partition which came since.
    Advised,
}

/// Something that set-up has yet to do.
#[derive(Debug, Clone, Serialize)]
pub struct Step {
    pub side: Side,
    #[serde(skip)]
    pub need: Need,
    pub purpose: String,
    pub statements: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Readiness {
    /// `None` for a frontend that can't replicate.
    pub veil: Option<Veil>,
    pub steps: Vec<Step>,
    /// Who else gets the deletes, and what has no guard.
    pub notes: Vec<Note>,
}

impl Readiness {
    pub(crate) fn step(
        &mut self,
        side: Side,
        need: Need,
        purpose: impl Into<String>,
        statements: impl IntoIterator<Item = String>,
    ) {
        let statements = Vec::from_iter(statements);
        self.steps.extend((!statements.is_empty()).then(|| Step { side, need, purpose: purpose.into(), statements }));
    }
}

/// That a frontend no longer has all the rows of a table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    #[serde(flatten)]
    pub table: TableName,
    /// The label of the database that has them.
    pub backend: String,
    pub backend_id: String,
    pub since: String,
}

impl Mark {
    /// A name that no other table's mark has, and that any engine allows.
    pub(crate) fn id(table: &TableName) -> String {
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(format!("{:?}.{:?}", table.schema, table.name).as_bytes()))
    }
}

pub(crate) fn check_same_engine(front: &dyn Database, backend: &dyn Database) -> Result<()> {
    match front.identity().engine == backend.identity().engine {
        true => Ok(()),
        false => Err(not_replicating(front, backend)),
    }
}

pub(crate) fn not_replicating(front: &dyn Database, backend: &dyn Database) -> Error {
    let (front, backend) = (&front.identity().label, &backend.identity().label);
    Error::refused(format!("{front} can pass its deletes on, and nothing shows that {backend} will ignore them: it does not get these tables by the database's own replication"))
        .remedy("Start that replication, and then add --setup.")
}
