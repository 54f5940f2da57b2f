//! What a catalog is kept in. Every statement above this is written once, in SQL that both engines take.

use std::time::Duration;

use rowsweep_core::{Error, Result};
use rowsweep_db::JobLock;

use rusqlite::types::{FromSql, Value};

pub(super) const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Write {
    /// It survives the process, but perhaps not a power cut.
    Light,
    Durable,
    /// A batch's locks wait for it.
    DurableAndHurried,
}

impl Write {
    pub(super) fn patience(self) -> Duration {
        if self == Self::DurableAndHurried { Duration::from_millis(500) } else { PATIENCE }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Format {
    Current,
    Newer(u32),
    Foreign,
}

/// An error of the kind `Unavailable` may pass.
pub(super) trait Backing: Send {
    /// It holds no password.
    fn label(&self) -> String;

    /// The catalog's format is the number of these that it has been through.
    fn migrate(&mut self, migrations: &[&str]) -> Result<Format>;

    /// Unless it is to `write`, the transaction sees one moment.
    fn begin(&mut self, write: Option<Write>) -> Result<()>;

    fn query(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Vec<Value>>>;

    fn commit(&self) -> Result<()>;

    fn rollback(&self);

    /// Returns `None` if a living process has claimed this name.
    fn claim(&self, name: &str) -> Result<Option<JobLock>>;

    /// Gives a number that changes when another connection writes.
    fn version_query(&self) -> &'static str;

    /// Rewrites its files, so that they no longer have what was deleted.
    fn wipe(&mut self) -> Result<()>;
}

pub(crate) struct Transaction<'a>(pub(super) &'a dyn Backing);

pub(crate) trait Parameter {
    fn value(&self) -> Value;
}

macro_rules! parameter_types {
    ($($own:ty => $stored:ty),+) => {$(
        impl Parameter for $own {
            fn value(&self) -> Value {
                <$stored>::from(self.clone()).into()
            }
        }
    )+};
}
parameter_types!(i64 => i64, u32 => i64, String => String, Vec<u8> => Vec<u8>, [u8; 32] => Vec<u8>, Value => Value);

impl Parameter for &str {
    fn value(&self) -> Value {
        Value::Text((*self).to_owned())
    }
}

impl<T: Parameter> Parameter for Option<T> {
    fn value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::value)
    }
}

impl<T: Parameter> Parameter for &T {
    fn value(&self) -> Value {
        (*self).value()
    }
}

macro_rules! params {
    ($($parameter:expr),+) => { &[$(&$parameter as &dyn $crate::catalog::Parameter),+] };
}
pub(crate) use params;

pub(crate) struct Row(Vec<Value>);

impl Row {
    pub fn get<T: FromSql>(&self, column: usize) -> Result<T> {
        T::column_result(self.0.get(column).unwrap_or(&Value::Null).into())
            .map_err(|error| Error::store(format!("a value is unreadable: {error}")))
    }
}

impl Transaction<'_> {
    /// Parameters are `?1`, `?2` and so on.
    pub fn rows(&self, sql: &str, parameters: &[&dyn Parameter]) -> Result<Vec<Row>> {
        let values: Vec<Value> = parameters.iter().map(|parameter| parameter.value()).collect();
        Ok(self.0.query(sql, &values)?.into_iter().map(Row).collect())
    }

    /// The first column of each row.
    pub fn column<T: FromSql>(&self, sql: &str, parameters: &[&dyn Parameter]) -> Result<Vec<T>> {
        self.rows(sql, parameters)?.iter().map(|row| row.get(0)).collect()
    }

    /// For a statement that always has a row.
    pub fn row(&self, sql: &str, parameters: &[&dyn Parameter]) -> Result<Row> {
        self.rows(sql, parameters)?.pop().ok_or_else(|| Error::store("one of its rows is missing"))
    }

    pub fn execute(&self, sql: &str, parameters: &[&dyn Parameter]) -> Result<()> {
        self.rows(sql, parameters).map(drop)
    }

    /// Goes through many rows in bounded memory, until `visit` returns false. `sql` orders them by their first column,
    /// and takes its last value so far as `?1`, before the `parameters`.
    pub fn each(
        &self,
        sql: &str,
        start: Value,
        parameters: &[&dyn Parameter],
        mut visit: impl FnMut(&Row) -> Result<bool>,
    ) -> Result<()> {
        let (sql, mut last) = (format!("{sql} LIMIT 100"), start);
        loop {
            let rows = self.rows(&sql, &[&[&last as &dyn Parameter], parameters].concat())?;
            for row in &rows {
                if !visit(row)? {
                    return Ok(());
                }
            }
            let Some(row) = rows.last() else { return Ok(()) };
            last = row.get(0)?;
        }
    }
}
