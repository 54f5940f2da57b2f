//! A connection for SQL that is rowsweep's own from end to end, such as the catalog's.

use std::sync::Arc;

use rowsweep_core::Result;
use rusqlite::types::Value;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::errors::classify;
use super::link::Link;
use super::session::FROZEN_CLIENT_LIMITS;
use super::target::Target;
use crate::{JobLock, heartbeat};

/// Its values are SQLite's four kinds, so that one statement can serve both engines.
pub struct PlainPostgres {
    target: Arc<Target>,
    link: Link,
}

fn lock_number(name: &str) -> i64 {
    (xxhash_rust::xxh3::xxh3_64(format!("rowsweep claim {name}").as_bytes()) >> 1) as i64
}

fn values(row: &Row) -> Result<Vec<Value>, tokio_postgres::Error> {
    let value = |(at, column): (usize, &tokio_postgres::Column)| match *column.type_() {
        Type::BOOL => row.try_get::<_, Option<bool>>(at).map(Value::from),
        Type::INT4 => row.try_get::<_, Option<i32>>(at).map(Value::from),
        Type::INT8 => row.try_get::<_, Option<i64>>(at).map(Value::from),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(at).map(Value::from),
        _ => row.try_get::<_, Option<String>>(at).map(Value::from),
    };
    row.columns().iter().enumerate().map(value).collect()
}

impl PlainPostgres {
    pub fn open(url: &str) -> Result<Self> {
        let target = Arc::new(Target::parse(url)?);
        Ok(Self { link: Link::connect(&target)?, target })
    }

    /// It holds no password.
    pub fn label(&self) -> String {
        let config = &self.target.config;
        format!("{} on {}", config.get_dbname().or(config.get_user()).unwrap_or_default(), self.target.place())
    }

    pub fn reconnect(&mut self) -> Result<()> {
        Link::connect(&self.target).map(|link| self.link = link)
    }

    pub fn run(&self, statements: &str) -> Result<()> {
        self.link.run(statements)
    }

    /// Parameters are written `?1`, `?2` and so on, and the statement has no other question mark.
    pub fn query(&self, statement: &str, parameters: &[Value]) -> Result<Vec<Vec<Value>>> {
        let (mut statement, mut typed) = (statement.to_owned(), Vec::<(Box<dyn ToSql + Sync>, Type)>::new());
        for (at, parameter) in parameters.iter().enumerate().rev() {
            // A NULL has no type to be sent as.
            let place = if *parameter == Value::Null { "NULL".to_owned() } else { format!("${}", at + 1) };
            statement = statement.replace(&format!("?{}", at + 1), &place);
            typed.push(match parameter {
                Value::Null => (Box::new(0_i64), Type::INT8),
                Value::Integer(number) => (Box::new(*number), Type::INT8),
                Value::Real(number) => (Box::new(*number), Type::FLOAT8),
                Value::Text(text) => (Box::new(text.replace('\0', "\u{fffd}")), Type::TEXT),
                Value::Blob(bytes) => (Box::new(bytes.clone()), Type::BYTEA),
            });
        }
        let typed: Vec<_> = typed.iter().rev().map(|(value, kind)| (&**value, kind.clone())).collect();
        let rows = self.link.wait(self.link.client.query_typed(&statement, &typed));
        rows.and_then(|rows| rows.iter().map(values).collect()).map_err(classify)
    }

    /// Claims a name until the result is dropped, or until this process has died or frozen. `None` if another has.
    pub fn claim(&self, name: &str) -> Result<Option<JobLock>> {
        let (number, target) = (lock_number(name), self.target.clone());
        // Looking first saves a connection, and most claims are only asked about.
        let holders = format!(
            "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND (classid::int8 << 32 | objid::int8) = {number}
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        );
        if !self.link.texts(&holders)?.is_empty() {
            return Ok(None);
        }
        // One transaction holds it throughout, so that there is no moment at which a rival could take it.
        let begin = format!("BEGIN ISOLATION LEVEL READ COMMITTED; {FROZEN_CLIENT_LIMITS}");
        heartbeat::hold(
            move || Link::connect(&target).and_then(|link| link.run(&begin).map(|()| Claimant(link))),
            move |own| Ok(own.0.texts(&format!("SELECT pg_try_advisory_xact_lock({number})"))? == [["t"]]),
        )
    }
}

/// Its claim is free once it has been dropped, and not only when the server notices.
struct Claimant(Link);

impl Drop for Claimant {
    fn drop(&mut self) {
        let _ = self.0.run("ROLLBACK");
    }
}
