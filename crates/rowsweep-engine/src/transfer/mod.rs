//! `snapshot` and `refresh`: a consistent read of tables in one database, loaded into another in one transaction.

mod aged;
mod attempt;
mod clear;
mod keys;
mod load;
mod plan;
mod target;

pub use self::plan::plan_transfer;

use std::sync::Arc;

use rowsweep_core::{Column, Error, ErrorKind, Note, Result, Schema, Selection, SnapshotSpec, Table, TableName};
use rowsweep_db::{Access, Database, Transaction};

use self::target::Destination;
use crate::connection::{Connection, lock_job};
use crate::retry::{DEFAULT_RETRIES, through_outages};
use crate::{Context, Control};

const SPARED: &str = "a legal hold protects them.";

#[derive(Debug, Clone)]
pub struct TransferSpec {
    pub tables: Vec<SnapshotSpec>,
    /// Also delete the target's rows that the source lacks.
    pub is_refresh: bool,
}

impl TransferSpec {
    pub fn action(&self) -> &'static str {
        if self.is_refresh { "refresh" } else { "snapshot" }
    }

    /// Finds what is wrong whatever the databases hold.
    pub fn check(&self) -> Result<()> {
        self.tables.iter().try_for_each(|spec| spec.filters().and(spec.constants()).map(drop))
    }
}

/// One table of the source's, and where it goes.
struct Leg {
    spec: SnapshotSpec,
    /// Its own rows, and those of each heir.
    parts: Vec<Selection>,
    columns: Vec<Column>,
    into: TableName,
}

impl Leg {
    fn table(&self) -> &Arc<Table> {
        &self.parts[0].table
    }
}

pub struct Transfer {
    source: Box<dyn Database>,
    target: Box<dyn Database>,
    source_schema: Schema,
    legs: Vec<Leg>,
    is_refresh: bool,
}

impl Transfer {
    pub fn deletes(&self) -> bool {
        self.is_refresh || self.legs.iter().any(|leg| !leg.spec.delete.is_empty())
    }

    pub fn description(&self) -> String {
        format!("from {} into {}", self.source.identity().label, self.target.identity().label)
    }

    fn destination(&self, leg: &Leg, table: &Arc<Table>) -> Result<Destination> {
        Destination::new(leg, (&*self.source, &*self.target), table, self.is_refresh)
    }

    fn pin_source<'a>(&self, control: &'a Control) -> Result<Connection<'a>> {
        let tables: Vec<_> = self.legs.iter().flat_map(|leg| &leg.parts).map(|part| part.table.clone()).collect();
        let mut reading = Connection::new(&*self.source, control)?;
        reading.pin(&Transaction { access: Access::Snapshot, ..Transaction::reading(&tables) })?;
        self.check_source_is_whole(&mut reading, true).map(|()| reading)
    }

    pub fn run(&self, context: Context) -> Result<()> {
        let _locks = self
            .legs
            .iter()
            .map(|leg| lock_job(&*self.target, &leg.into, context.control))
            .collect::<Result<Vec<_>>>()?;
        let (mut session, mut created) = (self.target.connect()?, Vec::new());
        let schema = session.describe()?;
        let mut missing = self.legs.iter().filter(|leg| schema.table(&leg.into).is_none());
        let outcome = missing.try_for_each(|leg| {
            target::create(leg, (&*self.source, &*self.target), &mut *session).map(|()| created.push(leg.into.clone()))
        });
        // A commit whose outcome nobody knows is not tried again, and its tables are not dropped.
        let mut is_committing = false;
        let outcome = outcome.and_then(|()| {
            through_outages(
                DEFAULT_RETRIES,
                context.control,
                || 0,
                |_| {
                    self.attempt(&created, context, &mut is_committing).map_err(|error| match error.kind {
                        ErrorKind::Connection if is_committing => Error {
                            kind: ErrorKind::Database,
                            ..error.context("the commit may or may not have gone through")
                        },
                        ErrorKind::RowBusy => Error { kind: ErrorKind::Unavailable, ..error },
                        _ => error,
                    })
                },
            )
        });
        match &outcome {
            Err(_) if !is_committing => created.iter().for_each(|table| _ = session.discard(table)),
            _ => created
                .iter()
                .for_each(|table| context.tally.note_too(Note::new("created", format!("{table} was created.")))),
        }
        outcome
    }
}
