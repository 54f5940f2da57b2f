//! Placing, listing and releasing legal holds. `live` and `archived` find the rows that they protect.

pub(crate) mod archived;
pub(crate) mod live;

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use rowsweep_core::{
    Condition, Count, Error, ErrorKind, Hold, HoldSpec, Protocol, Result, Schema, Selection, TableName,
};
use rowsweep_db::{Access, Database, Session, Transaction};
use rowsweep_store::{RowFilter, RowSet, Store};
use serde::Serialize;

use crate::connection::Connection;
use crate::plan::{check_sql, forecast};
use crate::{Auditor, Control, medium, store_exists};

/// A larger table's rows are estimated.
const COUNTED_ROWS: u64 = 5_000_000;

/// Where holds lie: a database, a store, or a database that has archive tables too.
pub struct Holder<'a> {
    database: Option<Box<dyn Database>>,
    store: Option<Arc<Store>>,
    control: &'a Control,
}

#[derive(Debug, Clone, Serialize)]
pub struct Placed {
    #[serde(flatten)]
    pub hold: Hold,
    /// The rows that match now, without their families, in the database and in the store.
    pub live_rows: Option<Count>,
    pub archived_rows: Option<u64>,
}

pub(crate) fn new_hold(
    table: &TableName,
    condition: String,
    reason: &str,
    until: Option<Timestamp>,
    user: &str,
) -> Hold {
    let id = uuid::Uuid::new_v4().simple().to_string()[..10].to_owned();
    Hold {
        id,
        table: table.clone(),
        r#where: condition,
        reason: reason.trim().to_owned(),
        until,
        placed_by: user.to_owned(),
        placed_at: Timestamp::now(),
    }
}

/// Makes a change under an entry of the audit.
fn audited(
    auditor: &dyn Auditor,
    from: &str,
    (hold, is_placed): (&Hold, bool),
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let entry = auditor.intend_hold(from, hold, is_placed)?;
    let outcome = change();
    let is_known =
        !outcome.as_ref().is_err_and(|error| matches!(error.kind, ErrorKind::Connection | ErrorKind::Unavailable));
    is_known.then(|| auditor.conclude(entry, outcome.is_ok())).transpose().and(outcome)
}

pub(crate) fn write_live(
    database: &dyn Database,
    connection: &mut Connection,
    auditor: &dyn Auditor,
    hold: &Hold,
    is_placed: bool,
) -> Result<()> {
    let writing = Transaction { access: Access::Load(Protocol::KeysOn), ..Transaction::reading(&[]) };
    let write = |session: &mut dyn Session| {
        if is_placed { session.add_hold(hold) } else { session.remove_hold(hold) }.and_then(|()| session.commit())
    };
    audited(auditor, &database.identity().label, (hold, is_placed), || connection.transact(&writing, write))
        .map_err(|error| error.context(format!("could not {} the hold", if is_placed { "place" } else { "release" })))
}

/// The table, and every one from which a job could reach its rows, or those that go with them.
fn with_relatives(schema: &Schema, table: &TableName) -> BTreeSet<TableName> {
    let (mut found, mut pending) = (BTreeSet::new(), vec![table.clone()]);
    while let Some(own) = pending.pop() {
        if found.insert(own.clone()) {
            pending.extend(schema.relations_from(&own).into_iter().map(|key| key.parent));
            pending.extend(
                schema.relations_to(&own).into_iter().filter(|key| schema.goes_along(key)).map(|key| key.child),
            );
            pending.extend(schema.with_heirs(&own).iter().map(|heir| heir.name.clone()));
            pending.extend(
                schema
                    .tables
                    .iter()
                    .filter(|other| other.partition_of.as_ref() == Some(&own))
                    .map(|part| part.name.clone()),
            );
        }
    }
    found
}

impl<'a> Holder<'a> {
    pub fn open(location: &str, control: &'a Control) -> Result<Self> {
        let database = rowsweep_db::is_database(location, false).then(|| rowsweep_db::open(location)).transpose()?;
        let store = (database.is_none() || store_exists(location)?)
            .then(|| Store::open(medium(location, false)?))
            .transpose()?;
        Ok(Self { database, store: store.map(Arc::new), control })
    }

    fn live(&self) -> Result<Vec<Hold>> {
        let Some(database) = &self.database else { return Ok(Vec::new()) };
        Connection::new(&**database, self.control)?.transact(&Transaction::reading(&[]), |session| session.holds(&[]))
    }

    pub fn list(&self) -> Result<Vec<Hold>> {
        let mut holds = self.live()?;
        for hold in self.store.iter().map(|store| store.holds(&store.state())).next().transpose()?.into_iter().flatten()
        {
            holds.extend((!holds.iter().any(|known| known.id == hold.id)).then_some(hold));
        }
        Ok(holds)
    }

    /// With no `auditor`, it only counts the rows.
    pub fn add(&self, spec: &HoldSpec, user: &str, filter: RowFilter, auditor: Option<&dyn Auditor>) -> Result<Placed> {
        let until = spec.check()?;
        let mut connection =
            self.database.as_deref().map(|database| Connection::new(database, self.control)).transpose()?;
        let schema = connection.as_mut().map(|connection| connection.session.describe()).transpose()?;
        let archived = self.store.as_ref().map(|store| store.state().source_schema());
        let [live, stored] =
            [&schema, &archived].map(|schema| schema.as_ref().map(|schema| schema.find_table(&spec.table)));
        let table = match (&live, &stored) {
            (Some(Ok(table)), _) | (_, Some(Ok(table))) => *table,
            (_, Some(Err(error))) | (Some(Err(error)), _) => return Err(error.clone()),
            (None, None) => return Err(Error::usage("that is neither a database nor a store")),
        };
        let hold =
            new_hold(&table.name, spec.r#where.trim().trim_end_matches(';').to_owned(), &spec.reason, until, user);
        let in_store = self
            .store
            .as_ref()
            .zip(stored.and_then(Result::ok))
            .map(|(store, table)| (store, Hold { table: table.name.clone(), ..hold.clone() }));
        if in_store.is_some() && rowsweep_db::has_subquery(&hold.r#where) {
            return Err(Error::refused(
                "a store's hold can't have a subquery: once the rows that it reads expire, it would protect nothing",
            )
            .remedy("Name the values themselves, as in: customer_id IN (5, 6)."));
        }
        let count = |(store, hold): &(&Arc<Store>, Hold)| {
            let rows = archived::matching(store, &store.state(), &hold.table, &hold.r#where, filter, self.control)?;
            Ok::<_, Error>(rows.values().map(RowSet::len).sum::<usize>() as u64)
        };
        let mut placed = Placed { archived_rows: in_store.as_ref().map(count).transpose()?, live_rows: None, hold };
        if let (Some(database), Some(connection), Some(schema), Some(Ok(_))) =
            (&self.database, &mut connection, &schema, live)
        {
            placed.live_rows = Some(add_live(&**database, connection, schema, &placed.hold, auditor)?);
        }
        if let Some(((store, hold), auditor)) = in_store.zip(auditor) {
            audited(auditor, store.label(), (&hold, true), || store.add_hold(&hold))?;
        }
        Ok(placed)
    }

    /// With no `auditor`, it only finds the hold.
    pub fn release(&self, id: &str, auditor: Option<&dyn Auditor>) -> Result<Hold> {
        let (id, mut found) = (id.trim(), None);
        if let Some((database, hold)) =
            self.database.as_deref().zip(self.live()?.into_iter().find(|hold| hold.id == id))
        {
            let mut connection = Connection::new(database, self.control)?;
            auditor.map_or(Ok(()), |auditor| write_live(database, &mut connection, auditor, &hold, false))?;
            found = Some(hold);
        }
        if let Some(store) = self.store.as_ref().filter(|store| store.state().holds.contains(id)) {
            // One whose record is lost would otherwise stop every removal for good.
            let hold = store.hold(id).or_else(|error| match error.kind {
                ErrorKind::Damaged => {
                    let unknown = TableName { schema: None, name: "?".to_owned() };
                    Ok(Hold {
                        id: id.to_owned(),
                        ..new_hold(&unknown, "?".to_owned(), "its record is lost", None, "?")
                    })
                }
                _ => Err(error),
            })?;
            auditor
                .map_or(Ok(()), |auditor| audited(auditor, store.label(), (&hold, false), || store.remove_hold(id)))?;
            found.get_or_insert(hold);
        }
        found.ok_or_else(|| {
            Error::refused(format!("there is no hold {id}")).remedy("`rowsweep hold list` has their ids.")
        })
    }
}

/// Returns how many rows match.
fn add_live(
    database: &dyn Database,
    connection: &mut Connection,
    schema: &Schema,
    hold: &Hold,
    auditor: Option<&dyn Auditor>,
) -> Result<Count> {
    let table = schema.table(&hold.table).ok_or_else(|| Error::schema_changed(&hold.table))?;
    if let Some(whole) = schema.enclosing(&table.name).pop().filter(|whole| *whole != table.name) {
        return Err(Error::refused(format!("{} is a partition, and its rows can move to another", table.name))
            .remedy(format!("Place the hold on {whole}.")));
    }
    if table.name.schema.is_some() && !schema.own_name.is_empty() {
        return Err(Error::refused(format!(
            "a hold lies in its table's own database, and {} is in another",
            table.name
        ))
        .remedy("Name that database in the URL."));
    }
    let rows = Selection::new(table, Condition::Sql(check_sql(database, connection, table, &hold.r#where)?.text));
    let count = |connection: &mut Connection| {
        connection.transact(&Transaction::reading(&[]), |session| {
            let total = forecast::measure(session, &Selection::new(table, Condition::TRUE), 0, None)?;
            forecast::measure(session, &rows, COUNTED_ROWS, Some(total))
        })
    };
    // A condition that fails on the rows would stop every job, so it is run first.
    let before = count(connection)?;
    let Some(auditor) = auditor else { return Ok(before) };
    write_live(database, connection, auditor, hold, true)?;
    // A batch that was open has not seen the hold. What is counted after it is safe.
    let waited =
        with_relatives(schema, &table.name).iter().try_for_each(|root| connection.session.wait_for_batches(root));
    waited
        .and_then(|()| count(connection))
        .map_err(|error| error.context(format!("the hold {} is placed, but its rows could not be counted", hold.id)))
}
