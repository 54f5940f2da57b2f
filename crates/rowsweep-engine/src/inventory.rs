//! What `show` says of a database.

use std::collections::HashMap;

use rowsweep_core::{Condition, Count, ErrorKind, Hold, Identity, Result, Schema, Selection, TableName};
use rowsweep_db::{Database, Mark, Transaction};
use serde::Serialize;

use crate::Control;
use crate::aging::marks;
use crate::connection::Connection;
use crate::plan::forecast::measure;

/// A table up to this size is counted, rather than estimated.
const COUNTED_ROWS: u64 = 100_000;

#[derive(Debug, Clone, Serialize)]
pub struct Inventory {
    pub database: Identity,
    pub tables: Vec<TableInventory>,
    /// The tables that no longer have all their rows.
    pub aged: Vec<Mark>,
    pub holds: Vec<Hold>,
    #[serde(skip)]
    pub schema: Schema,
}

#[derive(Debug, Clone, Serialize)]
pub struct TableInventory {
    #[serde(flatten)]
    pub name: TableName,
    /// `None` if this role can't read the table.
    #[serde(flatten)]
    pub count: Option<Count>,
    pub bytes: Option<u64>,
    pub key: Vec<String>,
    pub referred_to_by: Vec<String>,
}

pub fn inventory(database: &dyn Database, control: &Control) -> Result<Inventory> {
    let mut connection = Connection::new(database, control)?;
    let schema = connection.session.describe()?;
    let (mut tables, sizes) = (Vec::new(), HashMap::<_, _>::from_iter(database.sizes()?));
    for table in
        schema.tables.iter().filter(|table| table.partition_of.is_none() && !table.name.name.starts_with("_rowsweep_"))
    {
        let count = (table.privileges.select && table.unreadable.is_none()).then(|| {
            let all = Selection::new(table, Condition::TRUE);
            connection.transact(&Transaction::reading(&[]), |session| measure(session, &all, COUNTED_ROWS, None))
        });
        tables.push(TableInventory {
            name: table.name.clone(),
            count: count.transpose()?,
            bytes: sizes.get(&table.name).copied(),
            key: table.key_names(),
            referred_to_by: schema.relations_to(&table.name).iter().map(ToString::to_string).collect(),
        });
    }
    tables.sort_by(|a, b| a.name.cmp(&b.name));
    // A user who may read only some tables can still look at those.
    let aged = unless_refused(marks(database, control))?;
    let holds = unless_refused(connection.transact(&Transaction::reading(&[]), |session| session.holds(&[])))?;
    Ok(Inventory { database: database.identity().clone(), tables, aged, holds, schema })
}

pub(crate) fn unless_refused<T>(records: Result<Vec<T>>) -> Result<Vec<T>> {
    records.or_else(|error| if error.kind == ErrorKind::Refused { Ok(Vec::new()) } else { Err(error) })
}
