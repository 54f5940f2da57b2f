//! The database that keeps all history, and its copies of the frontend's tables.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use rowsweep_core::{
    Condition, Error, Family, Key, KeyMatch, Pairing, Relation, Result, Rows, Schema, Selection, Table, TableName,
};
use rowsweep_db::{Database, Need, Query, Readiness, Session, Twin};

use crate::plan::checks;
use crate::sweep::descend::positions;

const KEYS_AT_ONCE: usize = 50_000;
/// A family with more would be read whole for each of its chunks.
const MOST_SIBLINGS: usize = 100;

pub(crate) struct Backend {
    pub database: Arc<dyn Database>,
    schema: Schema,
    pub idle: Arc<Mutex<Vec<Box<dyn Session>>>>,
}

/// Whether two are one database, or a primary and its standby. A copy that was promoted has the same identity too.
pub(crate) fn is_same_database(one: &dyn Database, other: &dyn Database) -> Result<bool> {
    if !one.identity().is(other.identity()) {
        return Ok(one.inode().is_some_and(|own| other.inode() == Some(own)));
    }
    let name = TableName { schema: None, name: uuid::Uuid::new_v4().to_string() };
    let _held = one.lock_job(&name, None)?;
    Ok([one, other].iter().any(|database| database.abilities().read_only.is_some())
        || other.lock_job(&name, None)?.is_none())
}

/// The table of this name in another database, whose engine may have no schemas.
pub(crate) fn namesake<'a>(name: &TableName, schema: &'a Schema) -> Option<&'a Arc<Table>> {
    let has_schemas = name.schema.is_some() && schema.own_name.is_empty();
    schema.table(name).or_else(|| schema.find_table(&name.name).ok().filter(|_| !has_schemas))
}

/// A table of the frontend's, as the backend has it.
pub(crate) struct Mirror {
    pub table: Arc<Table>,
    pairing: Pairing,
    /// Where the paired columns are in the frontend's rows.
    paired: Vec<usize>,
    /// Places among the pairs.
    key: Vec<usize>,
    /// What finds a row's siblings with it, if an index does.
    parent: Option<Vec<usize>>,
}

impl Backend {
    pub fn new(front: &dyn Database, database: Arc<dyn Database>) -> Result<Self> {
        if is_same_database(front, &*database)? {
            return Err(Error::refused(
                "the backend is the frontend itself, or its standby, and would lose the rows with it",
            ));
        }
        Ok(Self { schema: database.connect()?.describe()?, database, idle: Arc::default() })
    }

    fn table(&self, name: &TableName) -> Result<&Arc<Table>> {
        namesake(name, &self.schema).ok_or_else(|| {
            Error::refused(format!("the backend {} has no table {name}", self.database.identity().label))
        })
    }

    pub fn mirror(&self, front: &dyn Database, family: &Family, at: usize) -> Result<Mirror> {
        let (own, table) = (&family.tables[at], self.table(&family.tables[at].name)?.clone());
        checks::readable(&*self.database, &table)?;
        let pairing = Pairing::new(&own.columns, front.identity(), &table, self.database.identity())?;
        let places = |names: &[String]| {
            names
                .iter()
                .map(|name| pairing.from.iter().position(|column| column.name == *name))
                .collect::<Option<Vec<_>>>()
        };
        let key = places(&own.key_names()).filter(|key| !key.is_empty());
        let key = key.ok_or_else(|| {
            Error::refused(format!("{} has no key to find its rows in the backend by", own.name))
                .remedy("Add a primary key.")
        })?;
        let ways_in: Vec<_> =
            family.links.iter().filter(|link| link.follows() && link.member == Some(at) && at > 0).collect();
        let parent =
            ways_in.first().filter(|_| ways_in.len() == 1).and_then(|link| places(&link.relation.child_columns));
        let parent = parent.filter(|parent| {
            table.is_indexed(&parent.iter().map(|&at| pairing.to[at].name.clone()).collect::<Vec<_>>())
        });
        Ok(Mirror { paired: positions(&own.columns, &pairing.from), table, pairing, key, parent })
    }

    fn twin(&self, front: &dyn Database, family: &Family, at: usize) -> Result<Twin> {
        let (mirror, own) = (self.mirror(front, family, at)?, &family.tables[at]);
        // A child that is reached in one way only goes with its parent, which no later delete can then be about.
        let goes_with_parent = |key: &Relation| {
            let mut ways_in = family.links.iter().filter(|link| link.follows() && link.member == Some(at));
            !family.is_shared(at) && ways_in.any(|link| link.relation.joins_same_columns(key))
        };
        let outgoing =
            self.schema.relations_from(&mirror.table.name).into_iter().filter(|key| !goes_with_parent(key)).collect();
        let key = mirror.key.iter().map(|&at| mirror.pairing.to[at].name.clone()).collect();
        Ok(Twin { front: own.name.clone(), backend: mirror.table.name.clone(), key, outgoing })
    }

    pub fn readiness(&self, front: &dyn Database, families: &[Family]) -> Result<Readiness> {
        let mut twins: Vec<Twin> = Vec::new();
        for (family, at) in families.iter().flat_map(|family| (0..family.tables.len()).map(move |at| (family, at))) {
            let twin = self.twin(front, family, at)?;
            twins.extend((!twins.iter().any(|known| known.front == twin.front)).then_some(twin));
        }
        front.readiness(&*self.database, &twins)
    }

    /// Fails if set-up has yet to do a step up to `least`.
    pub fn ready(&self, front: &dyn Database, families: &[Family], least: Need) -> Result<Readiness> {
        let readiness = self.readiness(front, families)?;
        let Some(step) = readiness.steps.iter().filter(|step| step.need <= least).min_by_key(|step| step.need) else {
            return Ok(readiness);
        };
        let danger = if step.need == Need::Hiding { "would apply these deletes" } else { "does not guard aged rows" };
        Err(Error::refused(format!(
            "the backend {} {danger}: it is not set up for {}",
            self.database.identity().label,
            families[0].root().name
        ))
        .remedy("`rowsweep age` with --setup shows what that takes, and does it."))
    }
}

/// Some rows of the frontend's, reduced to what finds them in the backend, and to their hashes.
pub(crate) struct Probe {
    mirror: Arc<Mirror>,
    finder: Vec<usize>,
    keys: Vec<Key>,
    hashes: Vec<u128>,
}

impl Probe {
    pub fn new(mirror: &Arc<Mirror>, rows: &Rows) -> Self {
        let (rows, pairing) = (rows.project(&mirror.paired), &mirror.pairing);
        let keys_by = |finder: &Vec<usize>| {
            // Siblings lie together, so this drops nearly every repeat.
            let is_new = |&row: &usize| row == 0 || !rows.values(row, finder).eq(rows.values(row - 1, finder));
            (
                finder.clone(),
                (0..rows.len()).filter(is_new).map(|row| pairing.key(&rows, row, finder)).collect::<Vec<_>>(),
            )
        };
        let by_parent =
            mirror.parent.as_ref().map(keys_by).filter(|(_, keys)| keys.len() * MOST_SIBLINGS >= rows.len());
        let (finder, keys) = by_parent.unwrap_or_else(|| keys_by(&mirror.key));
        Self { mirror: mirror.clone(), finder, keys, hashes: pairing.hashes(&rows, &Vec::from_iter(0..rows.width())) }
    }

    /// For each row, whether the backend lacks it as it is.
    pub fn strangers(&self, session: &mut dyn Session) -> Result<Vec<bool>> {
        let (pairing, mut found) = (&self.mirror.pairing, HashSet::with_capacity(self.hashes.len()));
        let (finder, all): (Vec<_>, Vec<_>) =
            (self.finder.iter().map(|&at| pairing.to[at].clone()).collect(), (0..pairing.to.len()).collect());
        for keys in self.keys.chunks(KEYS_AT_ONCE) {
            let selection = Selection::new(&self.mirror.table, Condition::TRUE).matching(KeyMatch::own(&finder, keys));
            session.read(&Query::new(selection, &pairing.to), &mut |rows| {
                found.extend(pairing.hashes(&rows, &all));
                Ok(())
            })?;
        }
        Ok(self.hashes.iter().map(|hash| !found.contains(hash)).collect())
    }
}
