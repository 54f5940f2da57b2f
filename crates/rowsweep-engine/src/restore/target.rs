//! The database that is restored into, checked against the archived shapes before anything is loaded.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowsweep_core::{
    Error, ErrorKind, Event, OnConflict, Protocol, Recovery, Relation, RestoreSpec, Result, Rows, Schema, Table,
    Triggers,
};
use rowsweep_db::{Access, Database, Loading, Transaction};
use rowsweep_store::{State, Store, Stored, Subset};

use crate::connection::Connection;
use crate::loader::{self, Cargo};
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
    pub overwrites: bool,
}

impl<'a> Target<'a> {
    pub fn new(
        database: &dyn Database,
        schema: &'a Schema,
        state: &State,
        pieces: &[Stored<'a>],
        spec: &RestoreSpec,
    ) -> Result<Self> {
        let (mut counterparts, overwrites) = (BTreeMap::new(), spec.on_conflict == Some(OnConflict::Overwrite));
        for pieces in by_shape(pieces.iter().copied()) {
            let shape = pieces[0].shape;
            let counterpart = Counterpart::new(shape, schema)
                .ok_or_else(|| Error::refused(format!("{} has no table {}", database.identity().label, shape.table)))?;
            checks::readable(database, &counterpart.table)?;
            checks::granted(database, &counterpart.table, counterpart.table.privileges.insert, "INSERT", "")?;
            checks::writable(&counterpart.table)?;
            let may_update = counterpart.table.privileges.lock_rows || !overwrites;
            checks::granted(database, &counterpart.table, may_update, "UPDATE", "")?;
            counterparts.insert(pieces[0].file.shape, counterpart.reattachable(state));
        }
        let mut target =
            Self { schema, counterparts, keys: Vec::new(), protocol: Protocol::KeysOn, triggers: None, overwrites };
        let tables: Vec<Arc<Table>> = target.tables().cloned().collect();
        target.keys = tables.iter().flat_map(|table| schema.relations_from(&table.name)).collect();
        let events: &[Event] = if overwrites { &[Event::Insert, Event::Update] } else { &[Event::Insert] };
        (target.protocol, target.triggers) = checks::protocol(database, &tables, events, spec.triggers)?;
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

    /// Refuses, before anything is loaded, a column that was dropped or narrowed and would lose a chosen value.
    pub fn check_values(
        &self,
        connection: &mut Connection,
        store: &Store,
        pieces: &[Stored],
        chosen: &Subset,
    ) -> Result<()> {
        for stored in pieces {
            let table = self.table(stored);
            for at in table.shape.data_columns() {
                let own = &table.shape.columns[at];
                let live = table.table.position(&own.name).map(|at| &table.table.columns[at]);
                if live.is_some_and(|live| (&live.sql_type, &live.base_type) == (&own.sql_type, &own.base_type)) {
                    continue;
                }
                let chosen = &chosen[&stored.piece.id()];
                let values = store.read_columns(*stored, &[at])?;
                let values = values.filter(|row| chosen.contains(row) && !values.value(row, 0).is_null())?;
                let (name, column) = (&table.table.name, &own.name);
                match live {
                    _ if values.is_empty() => {}
                    None => {
                        return Err(Error::refused(format!(
                            "{name} no longer has the column {column}, whose archived values would be lost"
                        ))
                        .remedy(format!("Add it back, as {}, and run the command again.", own.sql_type)));
                    }
                    Some(live) if live.generated || self.would_keep(connection, table, at, values)? => {}
                    Some(live) => {
                        return Err(Error::refused(format!(
                            "{name}.{column} is now {}, which can't hold its archived values exactly",
                            live.sql_type
                        ))
                        .remedy(format!("Widen it to {}, and run the command again.", own.sql_type)));
                    }
                }
            }
        }
        Ok(())
    }

    /// Lets the database itself show what it would make of a column's values.
    fn would_keep(
        &self,
        connection: &mut Connection,
        table: &Counterpart,
        column: usize,
        values: Rows,
    ) -> Result<bool> {
        let cargo = Cargo::of(Loading::Rehearse, &table.table, table.columns(&[column]), Vec::new(), values);
        match connection
            .transact(&self.transaction(vec![table.table.clone()]), |session| loader::load(session, vec![cargo]))
        {
            Ok(()) => Ok(true),
            // This role may have no temporary table. The load is read back all the same.
            Err(error) if error.kind == ErrorKind::Refused && !error.native_codes.is_empty() => Ok(true),
            Err(error) if error.kind == ErrorKind::Refused || error.kind.recovery() == Recovery::SkipRows => Ok(false),
            Err(error) => Err(error),
        }
    }

    pub fn table(&self, stored: &Stored) -> &Counterpart<'a> {
        &self.counterparts[&stored.file.shape]
    }

    /// The compared columns, outside the key, that other rows refer to. An overwrite must leave them as they are.
    pub fn referred_columns(&self, table: &Counterpart) -> Vec<usize> {
        let relations = self.schema.relations_to(&table.table.name);
        let is_referred =
            |at: &usize| relations.iter().any(|key| key.parent_columns.contains(&table.shape.columns[*at].name));
        table.compared.iter().copied().filter(|at| !table.key.contains(at) && is_referred(at)).collect()
    }

    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        let by_name: BTreeMap<_, _> =
            self.counterparts.values().map(|found| (&found.table.name, &found.table)).collect();
        by_name.into_values()
    }

    pub fn transaction(&self, tables: Vec<Arc<Table>>) -> Transaction {
        Transaction {
            access: Access::Load(self.protocol),
            triggers: self.triggers,
            tables,
            watched: Vec::new(),
            veil: None,
        }
    }
}
