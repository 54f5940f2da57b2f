//! PostgreSQL 13 and later.

mod catalog;
mod console;
mod copy_in;
mod copy_out;
mod dialect;
mod errors;
mod lag;
mod link;
mod observers;
mod partition;
pub(crate) mod plain;
mod readiness;
mod register;
mod session;
mod target;
mod tls;
mod veil;
mod wal_nudger;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rowsweep_core::{Category, Column, Error, Identity, Kind, Relation, Result, Selection, Table, TableName, Value};
use sqlparser::dialect::PostgreSqlDialect;

use self::dialect::{readable, readable_name, regclass, string};
use self::link::Link;
use self::session::{FROZEN_CLIENT_LIMITS, lock_number};
use self::target::Target;
use crate::sql::{Statement, list};
use crate::{
    Abilities, Console, Database, JobLock, LagMeter, Lexer, Readiness, Session, Twin, UserSql, heartbeat, user_sql,
};

pub(crate) struct Postgres {
    target: Arc<Target>,
    identity: Identity,
    abilities: Abilities,
    role: String,
    /// SQL_ASCII databases hold any bytes, so their text must travel unconverted.
    raw_text: bool,
    nudger: Arc<wal_nudger::WalNudger>,
    /// For `administer`.
    spare: Mutex<Option<Link>>,
}

impl Postgres {
    pub fn open(url: &str) -> Result<Self> {
        let target = Arc::new(Target::parse(url)?);
        let link = Link::connect(&target)?;
        let facts = link.texts(
            "SELECT current_setting('server_version_num'), (SELECT system_identifier FROM pg_control_system()), \
             current_database(), quote_ident(current_user), current_setting('server_encoding'), \
             current_setting('track_counts'), pg_is_in_recovery()",
        )?;
        let Some([version, system, database, role, encoding, track_counts, standby]) = facts.first().map(Vec::as_slice)
        else {
            return Err(Error::database("the server did not say what it is"));
        };
        let version: u32 = version.parse().unwrap_or_default();
        if version < 130_000 {
            return Err(Error::refused(format!(
                "PostgreSQL {} is too old: rowsweep needs 13 or later",
                version / 10_000
            )));
        }
        let may_switch_keys_off = link.run("BEGIN; SET LOCAL session_replication_role = replica").is_ok();
        link.run("ROLLBACK")?;
        let abilities = Abilities {
            keys_off_needs: (!may_switch_keys_off).then(|| match version {
                150_000.. => format!("GRANT SET ON PARAMETER session_replication_role TO {role}"),
                _ => format!("ALTER ROLE {role} SUPERUSER"),
            }),
            triggers_fire_with_keys_off: false,
            triggers_can_hide: false,
            blind_to_side_effects: (track_counts != "on").then(|| "track_counts is off".to_owned()),
            read_only: (standby == "t").then(|| "it is a standby".to_owned()),
            one_writer: false,
            reads_block_writers: false,
            most_workers: usize::MAX,
        };
        let label = format!("{database} on {}", target.place());
        let identity =
            Identity { engine: "postgresql".to_owned(), id: format!("{system}/{database}"), label, types_bind: true };
        Ok(Self {
            target,
            identity,
            abilities,
            role: role.clone(),
            raw_text: encoding == "SQL_ASCII",
            nudger: Arc::default(),
            spare: Mutex::default(),
        })
    }
}

impl Database for Postgres {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn abilities(&self) -> &Abilities {
        &self.abilities
    }

    fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(session::PostgresSession::new(self.target.clone(), self.raw_text, self.nudger.clone())))
    }

    fn console(&self) -> Result<Box<dyn Console>> {
        let mut session = session::PostgresSession::new(self.target.clone(), self.raw_text, self.nudger.clone());
        session.connected()?;
        Ok(Box::new(session))
    }

    fn lexer(&self) -> Lexer {
        Lexer(&PostgreSqlDialect {})
    }

    fn administer(&self, statements: &str) -> Result<Vec<Vec<String>>> {
        let kept = self.spare.lock().take().filter(|link| link.run("").is_ok());
        let link = kept.map_or_else(|| Link::connect(&self.target), Ok)?;
        link.texts(statements).inspect(|_| *self.spare.lock() = Some(link))
    }

    fn sizes(&self) -> Result<Vec<(TableName, u64)>> {
        // The catalog's own figures need no lock, which a table that is being altered would make us wait for.
        let rows = self.administer(
            "SELECT nspname, whole.relname, sum(CASE WHEN EXISTS (SELECT FROM pg_locks WHERE relation = c.oid AND mode = 'AccessExclusiveLock')
                    THEN c.relpages * 8192::int8 ELSE pg_total_relation_size(c.oid) END)
             FROM pg_class c JOIN pg_class whole ON whole.oid = coalesce(pg_partition_root(c.oid), c.oid) JOIN pg_namespace n ON n.oid = whole.relnamespace
             WHERE c.relkind = 'r' AND nspname !~ '^pg_' GROUP BY 1, 2",
        )?;
        Ok(rows
            .iter()
            .map(|row| (TableName { schema: Some(row[0].clone()), name: row[1].clone() }, row[2].parse().unwrap_or(0)))
            .collect())
    }

    fn key_name(&self, key: &Relation) -> Option<String> {
        let (child, parent, column) = (regclass(&key.child), regclass(&key.parent), string(key.child_columns.first()?));
        let sql = format!(
            "SELECT conname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = conkey[1] WHERE conrelid = {child} AND confrelid = {parent} AND attname = {column}"
        );
        self.administer(&sql).ok()?.concat().pop()
    }

    fn readiness(&self, backend: &dyn Database, tables: &[Twin]) -> Result<Readiness> {
        readiness::readiness(self, backend, tables)
    }

    fn wait_for(&self, backend: &dyn Database, patience: Duration) -> Result<bool> {
        readiness::wait_for(self, backend, patience)
    }

    fn portable_type(&self, column: &Column, _key_width: Option<usize>) -> String {
        let is_wide_number =
            column.kind == Kind::Text && column.category == Category::Number && column.base_type == "decimal";
        if is_wide_number { "numeric".to_owned() } else { self.storage(column.kind).0 }
    }

    fn lock_job(&self, table: &TableName, slice: Option<u16>) -> Result<Option<JobLock>> {
        let whole = lock_number("job", table);
        let locks = slice.map_or(format!("pg_try_advisory_xact_lock({whole})"), |slice| {
            format!(
                "pg_try_advisory_xact_lock_shared({whole}) AND pg_try_advisory_xact_lock({})",
                lock_number(&format!("slice {slice}"), table)
            )
        });
        // The lock belongs to a transaction, since a pooler shares sessions. Being renewed, that never looks stuck.
        let take = format!("COMMIT; BEGIN ISOLATION LEVEL READ COMMITTED; {FROZEN_CLIENT_LIMITS} SELECT {locks}");
        let target = self.target.clone();
        heartbeat::hold(
            move || Link::connect(&target).and_then(|link| link.run("BEGIN").map(|()| link)),
            move |link| Ok(link.texts(&take)? == [["t"]]),
        )
    }

    fn lag_meter(&self, replicas: &[String]) -> Result<Box<dyn LagMeter>> {
        match replicas {
            [] => Ok(Box::new(lag::Meter::new(self.target.clone()))),
            _ => Err(Error::usage("PostgreSQL knows its own replicas, so it takes no --replica")),
        }
    }

    fn storage(&self, kind: Kind) -> (String, Kind) {
        match kind {
            Kind::Decimal(precision, scale) => (format!("numeric({precision},{scale})"), kind),
            _ => (dialect::type_of(kind).to_owned(), kind),
        }
    }

    fn can_hold(&self, value: &Value) -> bool {
        !matches!(value, Value::Text(text) if text.contains(&0))
    }

    fn hold_target(&self) -> Duration {
        Duration::from_millis(400)
    }

    fn check_condition(&self, sql: &str) -> Result<UserSql> {
        user_sql::check(sql, &PostgreSqlDialect {})
    }

    fn spell(&self, selection: &Selection) -> String {
        Statement::new(&dialect::PostgresDialect, selection).test()
    }

    fn wipe(&self, tables: &[TableName]) -> Result<Option<&'static str>> {
        let link = Link::connect(&self.target)?;
        link.run("SET lock_timeout = '30s'")?;
        for table in tables {
            // For a role that does not own the table, VACUUM only warns.
            let file = || link.texts(&format!("SELECT pg_relation_filenode({})", regclass(table)));
            let before = file()?;
            link.run(&format!("VACUUM (FULL, ANALYZE) {}", dialect::qualified(table)))?;
            if file()? == before {
                return Err(Error::refused(format!("only the owner of {table} can rewrite it")));
            }
        }
        Ok(Some(
            "The database's WAL, standbys and backups keep copies until they are recycled, and so does a table that an older transaction could still see.",
        ))
    }

    fn index_statement(&self, table: &Table, columns: &[String]) -> String {
        // A partitioned table can't be indexed concurrently.
        let manner = if table.partitioned { "" } else { " CONCURRENTLY" };
        format!("CREATE INDEX{manner} ON {} ({})", readable_name(&table.name), list(columns, |name| readable(name)))
    }

    fn grant_statement(&self, privilege: &str, table: &Table) -> String {
        format!("GRANT {privilege} ON {} TO {}", readable_name(&table.name), self.role)
    }

    fn space_advice(&self, tables: &[Arc<Table>]) -> String {
        format!(
            "VACUUM {} makes the space reusable; autovacuum will in time. Only VACUUM FULL or pg_repack gives it back to the disk.",
            list(tables, |table| readable_name(&table.name))
        )
    }
}
