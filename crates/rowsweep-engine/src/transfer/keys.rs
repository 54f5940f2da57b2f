//! The target's foreign keys. No delete may reach another table, and with keys off nothing checks them but us.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rowsweep_core::{
    Column, Condition, Error, ErrorKind, Key, KeyMatch, Origin, Protocol, Relation, Result, Rows, Schema, Selection,
    Table, TableName,
};
use rowsweep_db::{Database, Lock, Query, Session};

use crate::connection::{each_match, read_keys};
use crate::plan::checks;
use crate::spool::Spool;

const KEYS_AT_ONCE: usize = 10_000;

#[derive(PartialEq, Eq, Hash, Clone, Copy)]
enum Duty {
    /// Loaded rows refer to these, so the parent must have them.
    Needed,
    /// The parent had these, and if it no longer does, no row may refer to them.
    Vacated,
}

pub(super) struct KeyChecks<'a> {
    database: &'a dyn Database,
    schema: &'a Schema,
    are_ours: bool,
    /// Whether a row may be deleted that others refer to, until the end.
    defers: bool,
    relations: Vec<Relation>,
    /// Those with a column that is not loaded, and so takes its default.
    defaulted: Vec<Relation>,
    /// By a place among `relations`.
    pending: HashMap<(usize, Duty), Spool<Key>>,
}

impl<'a> KeyChecks<'a> {
    pub fn new(database: &'a dyn Database, schema: &'a Schema, protocol: Protocol, defers: bool) -> Self {
        Self {
            database,
            schema,
            are_ours: protocol == Protocol::KeysOff,
            defers,
            relations: Vec::new(),
            defaulted: Vec::new(),
            pending: HashMap::new(),
        }
    }

    pub fn refers_to_itself(&self, table: &Table) -> bool {
        self.incoming(table).iter().any(|key| self.schema.overlap(&key.child, &table.name))
    }

    fn incoming(&self, table: &Table) -> Vec<Relation> {
        self.schema.relations_to(&table.name).into_iter().filter(|key| key.origin != Origin::Declared).collect()
    }

    fn table(&self, name: &TableName) -> Result<&'a Arc<Table>> {
        let table = self.schema.table(name).ok_or_else(|| Error::schema_changed(name))?;
        checks::readable(self.database, table).map(|()| table)
    }

    fn violated(&self, key: &Relation, problem: &str) -> Error {
        let name = self.database.key_name(key).map(|name| format!("{name}, ")).unwrap_or_default();
        Error::new(
            ErrorKind::Referenced,
            format!("the foreign key {name}{key} to {}({}) {problem}", key.parent, key.parent_columns.join(", ")),
        )
    }

    /// Notes the values that some rows have on one side of a relation. They have these `columns`.
    fn note(&mut self, key: &Relation, duty: Duty, rows: &Rows, columns: &[Column]) -> Result<()> {
        let names = if duty == Duty::Needed { &key.child_columns } else { &key.parent_columns };
        let places: Option<Vec<usize>> =
            names.iter().map(|name| columns.iter().position(|column| column.name == *name)).collect();
        let Some(places) = places else {
            self.defaulted.extend((duty == Duty::Needed && !self.defaulted.contains(key)).then(|| key.clone()));
            return Ok(());
        };
        let at = self.relations.iter().position(|known| known == key).unwrap_or_else(|| {
            self.relations.push(key.clone());
            self.relations.len() - 1
        });
        let values: HashSet<Key> =
            (0..rows.len()).filter(|&row| !rows.has_null(row, &places)).map(|row| rows.key(row, &places)).collect();
        let pending = self.pending.entry((at, duty)).or_default();
        values.into_iter().try_for_each(|value| pending.push(value))
    }

    pub fn loaded(&mut self, table: &Table, rows: &Rows, columns: &[Column]) -> Result<()> {
        let outgoing = if self.are_ours { self.schema.relations_from(&table.name) } else { Vec::new() };
        outgoing.iter().try_for_each(|key| self.note(key, Duty::Needed, rows, columns))
    }

    /// These rows are about to get other values, though not another key.
    pub fn overwriting(&mut self, table: &Table, rows: &Rows, columns: &[Column]) -> Result<()> {
        let is_to_key = |key: &Relation| {
            key.parent_columns.iter().all(|name| table.key_columns().iter().any(|column| column.name == *name))
        };
        let incoming = if self.are_ours { self.incoming(table) } else { Vec::new() };
        incoming.iter().filter(|key| !is_to_key(key)).try_for_each(|key| self.note(key, Duty::Vacated, rows, columns))
    }

    fn referrers(&self, key: &Relation, values: Vec<Key>) -> Result<Selection> {
        let (child, parent) = (self.table(&key.child)?, self.table(&key.parent)?);
        let keys = KeyMatch {
            columns: child.columns_named(&key.child_columns),
            key_columns: parent.columns_named(&key.parent_columns),
            keys: values.into(),
        };
        Ok(Selection::new(child, Condition::TRUE).matching(keys))
    }

    /// Fails if a row that stays refers to these. `goes_too` knows the rows of their own table by their locators' hashes.
    pub fn before_deleting(
        &mut self,
        session: &mut dyn Session,
        going: &Selection,
        goes_too: &dyn Fn(u128) -> bool,
    ) -> Result<()> {
        for key in self.incoming(&going.table) {
            let columns = going.table.columns_named(&key.parent_columns);
            if self.defers {
                session.read(&Query::new(going.clone(), &columns), &mut |rows| {
                    self.note(&key, Duty::Vacated, &rows, &columns)
                })?;
                continue;
            }
            let referrers = self.referrers(&key, read_keys(session, &Query::new(going.clone(), &columns))?)?;
            let (is_own, mut is_referred_to) = (key.child == going.table.name, false);
            let query = match is_own {
                true => Query::new(referrers, &going.table.locator),
                false => Query::new(referrers.clone(), &referrers.table.columns_named(&key.child_columns)).window(0, 1),
            };
            session.read(&query.locking(Some(Lock::Latest)), &mut |rows| {
                is_referred_to |= !is_own || !rows.hashes(&Vec::from_iter(0..rows.width())).into_iter().all(goes_too);
                Ok(())
            })?;
            if is_referred_to {
                let problem = if key.cascade {
                    format!("would cascade the delete to {}", key.child)
                } else {
                    "forbids the delete".to_owned()
                };
                return Err(self
                    .violated(&key, &problem)
                    .remedy(format!("Narrow what is deleted, or deal with those rows of {} first.", key.child)));
            }
        }
        Ok(())
    }

    pub fn finish(mut self, session: &mut dyn Session) -> Result<()> {
        for key in std::mem::take(&mut self.defaulted) {
            let child = self.table(&key.child)?;
            let columns = child.columns_named(&key.child_columns);
            session.read(&Query::new(Selection::new(child, Condition::TRUE), &columns), &mut |rows| {
                self.note(&key, Duty::Needed, &rows, &columns)
            })?;
        }
        for ((at, duty), mut values) in std::mem::take(&mut self.pending) {
            let (key, parent) = (&self.relations[at], self.table(&self.relations[at].parent)?);
            while !values.is_empty() {
                let some = values.pop_many(KEYS_AT_ONCE)?;
                let mut is_there = vec![false; some.len()];
                let parents = Selection::new(parent, Condition::TRUE)
                    .matching(KeyMatch::own(&parent.columns_named(&key.parent_columns), some.clone()));
                let lock = parent.privileges.lock_rows.then_some(Lock::Referenced);
                each_match(session, &Query::new(parents, &[]).with_key_place().locking(lock), |place| {
                    is_there[place] = true
                })?;
                let absent: Vec<Key> = some
                    .into_iter()
                    .zip(is_there)
                    .filter_map(|(value, is_there)| (!is_there).then_some(value))
                    .collect();
                let referrers = self.referrers(key, absent)?;
                let columns = referrers.table.columns_named(&key.child_columns);
                if !referrers.has_no_keys()
                    && (duty == Duty::Needed
                        || !read_keys(
                            session,
                            &Query::new(referrers, &columns).window(0, 1).locking(Some(Lock::Latest)),
                        )?
                        .is_empty())
                {
                    let remedy =
                        format!("Refresh {} and {} together, or load the parent first.", key.parent, key.child);
                    return Err(self.violated(key, "would be left with rows that have no parent").remedy(remedy));
                }
            }
        }
        Ok(())
    }
}
