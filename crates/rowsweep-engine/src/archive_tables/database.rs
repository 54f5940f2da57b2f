//! The database that archive tables are in: its connections, and its tables, created and widened as needed.

use std::sync::Arc;

use parking_lot::Mutex;
use rowsweep_core::{Error, ErrorKind, Kind, Protocol, Result, Schema, Table, TableName};
use rowsweep_db::{Access, Database, Definition, Session, Transaction};

use crate::Control;
use crate::connection::Connection;

/// How often a write comes back to a record that another job is in the middle of writing.
const ATTEMPTS: usize = 20;

pub(super) struct ArchiveDatabase {
    pub database: Box<dyn Database>,
    idle: Mutex<Vec<Box<dyn Session>>>,
    schema: Mutex<Option<Schema>>,
}

impl ArchiveDatabase {
    pub fn new(database: Box<dyn Database>) -> Self {
        Self { database, idle: Mutex::default(), schema: Mutex::default() }
    }

    /// Whatever goes wrong here is the store's trouble, and must not pass for the source's.
    fn with_connection<T>(&self, work: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let (control, idle) = (Control::default(), self.idle.lock().pop());
        let mut connection = Connection::over(idle.map_or_else(|| self.database.connect(), Ok)?, &control);
        let outcome = work(&mut connection);
        self.idle.lock().extend(outcome.is_ok().then_some(connection.session));
        outcome.map_err(|error| {
            let kind = match error.kind {
                ErrorKind::Damaged | ErrorKind::Duplicate => return error,
                ErrorKind::Connection | ErrorKind::RowBusy | ErrorKind::TableBusy | ErrorKind::TooSlow => {
                    ErrorKind::Unavailable
                }
                _ => ErrorKind::Store,
            };
            Error { kind, ..error.context(format!("the archive tables in {}", self.database.identity().label)) }
        })
    }

    pub fn read<T>(&self, work: impl FnOnce(&mut dyn Session) -> Result<T>) -> Result<T> {
        self.with_connection(|connection| connection.transact(&Transaction::reading(&[]), work))
    }

    pub fn write(&self, tables: &[Arc<Table>], work: impl Fn(&mut dyn Session) -> Result<()>) -> Result<()> {
        let transaction = Transaction { access: Access::Load(Protocol::KeysOn), ..Transaction::reading(tables) };
        self.with_connection(|connection| {
            let mut attempt =
                || connection.transact(&transaction, |session| work(session).and_then(|()| session.commit()));
            for _ in 1..ATTEMPTS {
                match attempt() {
                    Err(error) if error.kind == ErrorKind::RowBusy => {
                        std::thread::sleep(std::time::Duration::from_millis(20))
                    }
                    outcome => return outcome,
                }
            }
            attempt()
        })
    }

    fn own_name(schema: &Schema, name: &str) -> TableName {
        TableName { schema: schema.search_path.first().cloned(), name: name.to_owned() }
    }

    /// Another job may widen a table at any time, so nothing relies on its version.
    fn find(schema: &Schema, name: &str) -> Option<Arc<Table>> {
        schema
            .table(&Self::own_name(schema, name))
            .map(|table| Arc::new(Table { version: String::new(), ..(**table).clone() }))
    }

    fn describe(&self) -> Result<Schema> {
        self.with_connection(|connection| connection.session.describe())
    }

    pub fn table(&self, name: &str) -> Result<Option<Arc<Table>>> {
        let mut schema = self.schema.lock();
        match schema.as_ref().and_then(|schema| Self::find(schema, name)) {
            Some(known) => Ok(Some(known)),
            None => Ok(Self::find(schema.insert(self.describe()?), name)),
        }
    }

    /// The table of this name, with at least these columns.
    pub fn table_with(&self, name: &str, columns: &[(&str, Kind)], key: &[&str]) -> Result<Arc<Table>> {
        let mut known = self.schema.lock();
        let (mut schema, mut failure) = (known.take().map_or_else(|| self.describe(), Ok)?, None);
        for _ in 0..=columns.len() {
            let table = Self::find(&schema, name);
            let lacks =
                |(column, _): &&(&str, Kind)| table.as_ref().is_none_or(|table| table.position(column).is_none());
            let missing: Vec<(String, String)> = columns
                .iter()
                .filter(lacks)
                .map(|&(column, kind)| (column.to_owned(), self.database.storage(kind).0))
                .collect();
            let table_name = Self::own_name(&schema, name);
            let definition = match &table {
                Some(table) if !table.key_columns().iter().map(|column| &column.name).eq(key) => {
                    return Err(Error::store(format!(
                        "{} has a table {name} that is not rowsweep's",
                        self.database.identity().label
                    ))
                    .remedy("Rename it, or archive to another database or schema."));
                }
                Some(table) if missing.is_empty() => {
                    *known = Some(schema);
                    return Ok(table.clone());
                }
                Some(_) => {
                    Definition { table: &table_name, is_new: false, columns: &missing[..1], key: &[], parent: None }
                }
                None => Definition { table: &table_name, is_new: true, columns: &missing, key, parent: None },
            };
            // One failure may only mean that another job got there first.
            if let Err(error) = self.with_connection(|connection| connection.session.define(&definition))
                && let Some(first) = failure.replace(error)
            {
                return Err(first);
            }
            schema = self.describe()?;
        }
        Err(Error::store(format!(
            "{name} in {} does not take the columns' names as they are",
            self.database.identity().label
        )))
    }
}
