//! `snapshot` and `refresh`: a consistent read of tables in one database, loaded into another in one transaction.

mod clear;
mod keys;
mod load;
mod target;

use std::sync::Arc;
use std::time::Duration;

use rowsweep_core::{
    Cause, Column, Condition, Error, ErrorKind, Event, Note, Protocol, Result, RowCounts, Schema, Selection,
    SnapshotSpec, Table, TableName, Triggers, dependency_order,
};
use rowsweep_db::{Access, Database, Mark, Need, Session, Transaction, Twin, Veil};

use self::keys::KeyChecks;
use self::target::Destination;
use crate::aging::backend::is_same_database;
use crate::aging::marks;
use crate::connection::{Connection, lock_job};
use crate::hold::live::Holds;
use crate::inventory::unless_refused;
use crate::keeper::commit_audited;
use crate::plan::{check_sql, checks, forecast};
use crate::retry::{DEFAULT_RETRIES, through_outages};
use crate::{Context, Control, Deleting, Tally};

const SPARED: &str = "a legal hold protects them.";
const CATCH_UP: Duration = Duration::from_secs(30);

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

pub fn plan_transfer(
    spec: &TransferSpec,
    source: Box<dyn Database>,
    target: Box<dyn Database>,
    control: &Control,
) -> Result<Transfer> {
    let mut reading = Connection::new(&*source, control)?;
    let (source_schema, schema) = (reading.session.describe()?, target.connect()?.describe()?);
    let mut legs: Vec<Leg> = Vec::new();
    for spec in &spec.tables {
        let table = source_schema.find_table(&spec.table)?;
        let filter = spec
            .r#where
            .as_ref()
            .map(|sql| check_sql(&*source, &mut reading, table, sql))
            .transpose()?
            .map_or(Condition::TRUE, |sql| Condition::Sql(sql.text));
        let heirs = source_schema.with_heirs(&table.name);
        heirs.iter().try_for_each(|table| checks::readable(&*source, table))?;
        let parts = heirs
            .iter()
            .map(|heir| Selection { alias: table.name.name.clone(), ..Selection::new(heir, filter.clone()) })
            .collect();
        let into = target::name(table, spec.into.as_deref(), &schema)?;
        if source_schema.overlap(&into, &table.name) && is_same_database(&*source, &*target)? {
            return Err(Error::refused(format!("{into} is the source's own table"))
                .remedy("Name another database by --to, or another table by --into."));
        }
        let columns = table.declared_columns().cloned().collect();
        legs.extend((!legs.iter().any(|leg| leg.into == into)).then(|| Leg {
            spec: spec.clone(),
            parts,
            columns,
            into,
        }));
    }
    let place = |name: &TableName| legs.iter().position(|leg| schema.overlap(&leg.into, name));
    let child_to_parent = schema.foreign_keys.iter().filter_map(|key| place(&key.child).zip(place(&key.parent)));
    let order = dependency_order(legs.len(), child_to_parent).concat();
    let mut legs: Vec<Option<Leg>> = legs.into_iter().map(Some).collect();
    let legs = order.into_iter().filter_map(|at| legs[at].take()).collect();
    let transfer = Transfer { source, target, source_schema, legs, is_refresh: spec.is_refresh };
    transfer.check_source_is_whole(&mut reading, false)?;
    for (leg, table) in transfer.legs.iter().filter_map(|leg| Some((leg, schema.table(&leg.into)?))) {
        transfer.destination(leg, table)?;
    }
    Ok(transfer)
}

/// How the rows get into a frontend whose backend they come from.
struct Homecoming {
    marks: Vec<Mark>,
    veil: Option<Veil>,
}

impl Homecoming {
    /// The frontend is the newer, and may have rows that are nowhere else.
    fn only_adds(&self, is_refresh: bool) -> bool {
        self.veil.is_some() || is_refresh && !self.marks.is_empty()
    }
}

impl Transfer {
    pub fn deletes(&self) -> bool {
        self.is_refresh || self.legs.iter().any(|leg| !leg.spec.delete.is_empty())
    }

    pub fn description(&self) -> String {
        format!("from {} into {}", self.source.identity().label, self.target.identity().label)
    }

    fn rule(&self, leg: &Leg) -> String {
        if self.is_refresh {
            format!("rows that {} lacks", self.source.identity().label)
        } else {
            leg.spec.delete.join(" and ")
        }
    }

    /// A frontend that has been aged lacks rows that the target may be the only one to have.
    fn check_source_is_whole(&self, reading: &mut Connection, is_pinned: bool) -> Result<()> {
        let at_stake = |mark: &Mark| {
            let is_read =
                |leg: &Leg| leg.parts.iter().any(|part| self.source_schema.overlap(&part.table.name, &mark.table));
            self.legs.iter().any(|leg| (self.is_refresh || !leg.spec.delete.is_empty()) && is_read(leg))
        };
        let read = |session: &mut dyn Session| if self.deletes() { session.marks() } else { Ok(Vec::new()) };
        let marks = if is_pinned {
            read(&mut *reading.session)?
        } else {
            reading.transact(&Transaction::reading(&[]), read)?
        };
        if let Some(mark) = marks.iter().find(|mark| self.source_schema.table(&mark.table).is_none()) {
            return Err(Error::refused(format!(
                "{} has been aged, and may now be one of these tables by another name",
                mark.table
            ))
            .remedy("Give it its name back. If it was dropped, remove its mark by hand."));
        }
        marks.into_iter().find(at_stake).map_or(Ok(()), |mark| {
            Err(Error::refused(format!(
                "{} has been aged since {}, so {} lacks rows that this would delete from the target",
                mark.table,
                mark.since,
                self.source.identity().label
            ))
            .remedy(format!(
                "Take the rows from {}. A refresh from there into the frontend brings them back, and lifts the mark.",
                mark.backend
            )))
        })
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

    /// Tallies what it would load and delete.
    pub fn forecast(&self, control: &Control, tally: &Tally) -> Result<()> {
        let (mut reading, mut writing) = (self.pin_source(control)?, Connection::new(&*self.target, control)?);
        let (schema, only_adds) = (writing.session.describe()?, self.homecoming(control)?.only_adds(self.is_refresh));
        let tables: Vec<Arc<Table>> = self.legs.iter().filter_map(|leg| schema.table(&leg.into).cloned()).collect();
        for leg in &self.legs {
            let loaded = leg.parts.iter().map(|part| reading.session.count(part)).sum::<Result<u64>>()?;
            let deleted = match schema.table(&leg.into) {
                Some(_) if only_adds => 0,
                Some(table) => {
                    let destination = self.destination(leg, table)?;
                    writing.transact(&Transaction::reading(std::slice::from_ref(table)), |session| {
                        let held = Holds::read(&*self.target, session, &schema)?.rows_of(table, &tables);
                        let (doomed, spared) = clear::doomed_unless_held(
                            leg,
                            (&destination, held.as_ref()),
                            (&mut *reading.session, session),
                            control,
                        )?;
                        tally.stay(&leg.into, Cause::Held, SPARED.to_owned(), spared);
                        doomed.count(session, table)
                    })?
                }
                None => {
                    leg.spec
                        .filters()?
                        .iter()
                        .try_for_each(|filter| target::could_filter(leg, filter, &*self.source))?;
                    tally.note(Note::new("created", format!("{} will be created.", leg.into)));
                    0
                }
            };
            tally.add(
                &leg.into,
                RowCounts { attempted: loaded, loaded, deleted, ..RowCounts::default() },
                Duration::ZERO,
            );
        }
        Ok(())
    }

    /// The target's marks on these tables, if the source is the backend that they were aged into.
    fn homecoming(&self, control: &Control) -> Result<Homecoming> {
        let mut marks = unless_refused(marks(&*self.target, control))?;
        marks.retain(|mark| self.legs.iter().any(|leg| leg.into == mark.table));
        if marks.is_empty() {
            return Ok(Homecoming { marks, veil: None });
        }
        let is_named = marks.iter().any(|mark| mark.backend_id == self.source.identity().id);
        match self.veil_for(self.legs.iter().filter(|leg| marks.iter().any(|mark| mark.table == leg.into))) {
            Ok(veil) if is_named || veil.is_some() => Ok(Homecoming { marks, veil }),
            Err(error) if is_named || error.kind != ErrorKind::Refused => Err(error),
            _ => Ok(Homecoming { marks: Vec::new(), veil: None }),
        }
    }

    /// What keeps rows that are loaded into these tables from echoing to the source.
    fn veil_for<'a>(&self, legs: impl Iterator<Item = &'a Leg>) -> Result<Option<Veil>> {
        let twin = |leg: &Leg| Twin {
            front: leg.into.clone(),
            backend: leg.table().name.clone(),
            key: Vec::new(),
            outgoing: Vec::new(),
        };
        let readiness = self.target.readiness(&*self.source, &legs.map(twin).collect::<Vec<_>>())?;
        match readiness.steps.iter().any(|step| step.need == Need::Hiding) {
            true => Err(Error::refused("these rows would be replicated back to the backend")
                .remedy("Run `rowsweep age` with --setup for their tables first.")),
            false => Ok(readiness.veil),
        }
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
                .for_each(|table| context.tally.note(Note::new("created", format!("{table} was created.")))),
        }
        outcome
    }

    fn attempt(&self, created: &[TableName], context: Context, is_committing: &mut bool) -> Result<()> {
        let Context { control, tally, auditor, .. } = context;
        let homecoming = self.homecoming(control)?;
        let (only_adds, Homecoming { marks, veil }) = (homecoming.only_adds(self.is_refresh), homecoming);
        // Otherwise a row that the frontend has just deleted would come back.
        if veil.is_some() && !self.target.wait_for(&*self.source, CATCH_UP)? {
            return Err(Error::refused("the backend is behind its frontend")
                .remedy("Run this again once its replication has caught up."));
        }
        let (mut reading, mut writing) = (self.pin_source(control)?, Connection::new(&*self.target, control)?);
        let schema = writing.session.describe()?;
        let tables = self
            .legs
            .iter()
            .map(|leg| schema.table(&leg.into).cloned().ok_or_else(|| Error::schema_changed(&leg.into)))
            .collect::<Result<Vec<_>>>()?;
        let destinations = self
            .legs
            .iter()
            .zip(&tables)
            .map(|(leg, table)| self.destination(leg, table))
            .collect::<Result<Vec<_>>>()?;
        let events = if self.deletes() {
            &[Event::Insert, Event::Update, Event::Delete][..]
        } else {
            &[Event::Insert, Event::Update]
        };
        let (protocol, triggers) = checks::protocol(&*self.target, &tables, events, self.legs[0].spec.triggers)?;
        if veil.is_some() && triggers == Some(Triggers::Fire) {
            return Err(Error::refused("what the frontend's triggers write would not reach the backend")
                .remedy("Use --triggers skip."));
        }
        let estimates = self
            .legs
            .iter()
            .flat_map(|leg| &leg.parts)
            .map(|part| Ok(forecast::measure(&mut *reading.session, part, 0, None)?.rows));
        let expected = estimates.sum::<Result<u64>>()?;
        tally.clear();
        control.restart("");
        control.expect(expected);
        let transaction =
            Transaction { access: Access::Load(protocol), triggers, tables: tables.clone(), watched: Vec::new(), veil };
        let counts = writing.transact(&transaction, |session| {
            let mut checks =
                KeyChecks::new(&*self.target, &schema, protocol, self.is_refresh && protocol == Protocol::KeysOff);
            let (mut counts, mut deletions) = (vec![RowCounts::default(); tables.len()], Vec::new());
            let (holds, mut all_doomed) = (Holds::read(&*self.target, session, &schema)?, Vec::new());
            let held: Vec<_> = tables.iter().map(|table| holds.rows_of(table, &tables)).collect();
            // All are found before any goes, since a hold's condition may read another of the tables.
            for (at, (leg, destination)) in self.legs.iter().zip(&destinations).enumerate().filter(|_| !only_adds) {
                let (doomed, spared) = clear::doomed_unless_held(
                    leg,
                    (destination, held[at].as_ref()),
                    (&mut *reading.session, session),
                    control,
                )?;
                tally.stay(&leg.into, Cause::Held, SPARED.to_owned(), spared);
                all_doomed.push((at, leg, destination, doomed));
            }
            for (at, leg, destination, doomed) in all_doomed.into_iter().rev() {
                let keys;
                (counts[at].deleted, keys) = clear::delete(doomed, destination, session, &mut checks, control)?;
                deletions.extend((counts[at].deleted > 0).then(|| (leg, self.rule(leg), keys, counts[at].deleted)));
            }
            fail::fail_point!("after-clear");
            for (at, (leg, destination)) in self.legs.iter().zip(&destinations).enumerate() {
                let is_unmarked = veil.is_some() && !marks.iter().any(|mark| mark.table == leg.into);
                let may_insert = if is_unmarked { self.veil_for([leg].into_iter()).map(drop) } else { Ok(()) };
                let manner = load::Manner {
                    is_new: created.contains(&leg.into),
                    only_adds,
                    may_insert,
                    expected,
                    held: held[at].clone(),
                };
                let loaded =
                    load::load(leg, destination, (&mut *reading.session, session), &mut checks, manner, context)?;
                (counts[at].attempted, counts[at].loaded) = (loaded, loaded);
            }
            checks.finish(session)?;
            if Holds::read(&*self.target, session, &schema)?.list.iter().any(|hold| !holds.list.contains(hold)) {
                return Err(Error::new(ErrorKind::Unavailable, "a legal hold was placed meanwhile"));
            }
            tables.iter().try_for_each(|table| session.advance_sequences(table))?;
            marks.iter().filter(|_| self.is_refresh).try_for_each(|mark| session.remove_mark(&mark.table))?;
            let from = &self.target.identity().label;
            let deletions = deletions.iter().map(|(leg, rule, keys, rows)| Deleting {
                from,
                table: &leg.into,
                rule,
                keys: keys.clone(),
                roots: *rows,
                rows: *rows,
            });
            let committed = commit_audited(session, auditor, deletions);
            *is_committing = !committed.as_ref().is_err_and(|error| error.kind != ErrorKind::Connection);
            committed.map(|()| counts)
        })?;
        veil.iter().for_each(|_| self.target.seal());
        for (leg, counts) in self.legs.iter().zip(counts) {
            control.announce(format!("{}: {} rows deleted, {} rows loaded", leg.into, counts.deleted, counts.loaded));
            tally.add(&leg.into, counts, tally.elapsed() / self.legs.len() as u32);
        }
        marks
            .iter()
            .filter(|_| self.is_refresh)
            .for_each(|_| tally.note(Note::new("aged", "The aged rows are back, and the mark is lifted.")));
        Ok(())
    }
}
