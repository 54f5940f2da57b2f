//! PostgreSQL 13 and later.

mod catalog;
mod copy_in;
mod copy_out;
mod dialect;
mod errors;
mod job_lock;
mod link;
mod observers;
mod session;
mod wal_nudger;

use std::sync::Arc;
use std::time::Duration;

use rowsweep_core::{Error, Identity, Result, Table, TableName};
use sqlparser::dialect::PostgreSqlDialect;

use self::dialect::{readable, readable_name};
use self::link::{Link, Target};
use crate::sql::list;
use crate::{Abilities, Database, JobLock, Session, UserSql, user_sql};

pub(crate) struct Postgres {
    target: Arc<Target>,
    identity: Identity,
    abilities: Abilities,
    role: String,
    /// SQL_ASCII databases hold any bytes, so their text must travel unconverted.
    raw_text: bool,
    nudger: Arc<wal_nudger::WalNudger>,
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
            blind_to_side_effects: (track_counts != "on").then(|| "track_counts is off".to_owned()),
            read_only: (standby == "t").then(|| "it is a standby".to_owned()),
            one_writer: false,
            most_workers: usize::MAX,
        };
        let label = format!("{database} on {}", target.place());
        let identity = Identity { engine: "postgresql".to_owned(), id: format!("{system}/{database}"), label };
        Ok(Self {
            target,
            identity,
            abilities,
            role: role.clone(),
            raw_text: encoding == "SQL_ASCII",
            nudger: Arc::default(),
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

    fn lock_job(&self, table: &TableName) -> Result<Option<JobLock>> {
        job_lock::acquire(&self.target, table)
    }

    fn hold_target(&self) -> Duration {
        Duration::from_millis(400)
    }

    fn check_condition(&self, sql: &str) -> Result<UserSql> {
        user_sql::check(sql, &PostgreSqlDialect {})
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
