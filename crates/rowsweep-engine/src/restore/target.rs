//! The database that is restored into, checked against the archived shapes before anything is loaded.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowsweep_core::{Error, Event, Protocol, Relation, RestoreSpec, Result, Schema, Table, Triggers};
use rowsweep_db::{Access, Database, Transaction};
use rowsweep_store::{Store, Stored};

use crate::plan::checks;
use crate::presence::{Counterpart, by_shape};

pub(super) struct Target<'a> {
    pub schema: &'a Schema,
    /// By their place among the store's shapes.
    counterparts: BTreeMap<usize, Counterpart<'a>>,
    /// Every key by which one of the tables refers to any table.
    pub keys: Vec<Relation>,
    pub protocol: Protocol,
    pub triggers: Option<Triggers>,
}

impl<'a> Target<'a> {
    pub fn new(
        database: &dyn Database,
        schema: &'a Schema,
        store: &Store,
        pieces: &[Stored<'a>],
        spec: &RestoreSpec,
    ) -> Result<Self> {
        let mut counterparts = BTreeMap::new();
        for pieces in by_shape(pieces.iter().copied()) {
            let shape = pieces[0].shape;
            let counterpart = Counterpart::new(shape, schema).ok_or_else(|| {
                Error::refused(format!("{} has no table {}", database.identity().label, shape.table))
                    .remedy("Create the tables first.")
            })?;
            checks::readable(database, &counterpart.table)?;
            checks::granted(database, &counterpart.table, counterpart.table.privileges.insert, "INSERT", "")?;
            checks::writable(&counterpart.table)?;
            no_value_is_dropped(store, &counterpart, &pieces)?;
            counterparts.insert(pieces[0].file.shape, counterpart);
        }
        let mut target = Self { schema, counterparts, keys: Vec::new(), protocol: Protocol::KeysOn, triggers: None };
        let tables: Vec<Arc<Table>> = target.tables().cloned().collect();
        target.keys = tables.iter().flat_map(|table| schema.relations_from(&table.name)).collect();
        (target.protocol, target.triggers) = checks::protocol(database, &tables, Event::Insert, spec.triggers)?;
        for parent in target.keys.iter().filter_map(|key| schema.table(&key.parent)) {
            checks::readable(database, parent)?;
            let may_lock = parent.privileges.lock_rows;
            match target.triggers {
                Some(Triggers::Skip) => {
                    checks::granted(database, parent, may_lock, "UPDATE", ", which locking its rows needs")?
                }
                _ if !may_lock => target.protocol = Protocol::KeysOn,
                _ => {}
            }
        }
        if spec.allow_orphans && target.protocol == Protocol::KeysOn {
            return Err(Error::refused(
                "--allow-orphans needs the database's own key checks off, which this role or these triggers rule out",
            ));
        }
        Ok(target)
    }

    pub fn table(&self, stored: &Stored) -> &Counterpart<'a> {
        &self.counterparts[&stored.file.shape]
    }

    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        let by_name: BTreeMap<_, _> =
            self.counterparts.values().map(|found| (&found.table.name, &found.table)).collect();
        by_name.into_values()
    }

    pub fn transaction(&self, tables: Vec<Arc<Table>>) -> Transaction {
        Transaction { access: Access::Load(self.protocol), triggers: self.triggers, tables, watched: Vec::new() }
    }
}

fn no_value_is_dropped(store: &Store, counterpart: &Counterpart, pieces: &[Stored]) -> Result<()> {
    let mut dropped = counterpart.shape.data_columns();
    dropped.retain(|column| !counterpart.compared.contains(column));
    for stored in pieces.iter().filter(|_| !dropped.is_empty()) {
        let rows = store.read(*stored)?;
        if let Some(&column) =
            dropped.iter().find(|&&column| (0..rows.len()).any(|row| !rows.value(row, column).is_null()))
        {
            let column = &counterpart.shape.columns[column];
            return Err(Error::refused(format!(
                "{} no longer has the column {}, whose archived values would be lost",
                counterpart.table.name, column.name
            ))
            .remedy(format!("Add it back, as {}, and run the command again.", column.sql_type)));
        }
    }
    Ok(())
}
