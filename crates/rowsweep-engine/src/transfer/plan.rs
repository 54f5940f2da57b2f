//! Which table goes where, and what that would come to.

use std::sync::Arc;
use std::time::Duration;

use rowsweep_core::{Cause, Condition, Error, Note, Result, RowCounts, Selection, Table, TableName, dependency_order};
use rowsweep_db::{Database, Transaction};

use crate::aging::backend::is_same_database;
use crate::connection::Connection;
use crate::hold::live::Holds;
use crate::plan::{check_sql, checks};
use crate::{Control, Tally};

use super::{Leg, SPARED, Transfer, TransferSpec, clear, target};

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
        match legs.iter().find(|leg| leg.into == into).map(|leg| &leg.table().name) {
            None => legs.push(Leg { spec: spec.clone(), parts, columns, into }),
            Some(other) if *other == table.name => {}
            Some(other) => {
                return Err(Error::refused(format!("{other} and {} would both go into {into}", table.name))
                    .remedy("Load one of them by snapshot, with --into."));
            }
        }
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

impl Transfer {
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
                    tally.note_too(Note::new("created", format!("{} will be created.", leg.into)));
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
}
