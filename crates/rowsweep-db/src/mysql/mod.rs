//! MySQL 8.0.19 and later, and MariaDB 10.6 and later, on InnoDB.

mod catalog;
mod console;
mod dialect;
mod foreign_keys;
mod json;
mod lag;
mod link;
mod load;
mod readiness;
mod register;
mod session;
mod target;
mod veil;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rowsweep_core::{Column, Error, Identity, Kind, Relation, Result, Selection, Slice, Table, TableName, Value};
use sqlparser::dialect::MySqlDialect;

use self::dialect::{backquoted, qualified, string};
use self::link::Link;
use self::target::Target;
use crate::sql::{Statement, list};
use crate::{
    Abilities, Console, Database, JobLock, LagMeter, Lexer, Readiness, Session, Twin, UserSql, heartbeat, user_sql,
};

/// What every connection to one server needs to know.
struct Server {
    target: Target,
    is_mariadb: bool,
    database: String,
    /// InnoDB's own list of keys shows those from schemas that the user can't see. Most servers want PROCESS for it.
    sees_all_keys: bool,
    /// Of its own database.
    sees_all_tables: bool,
}

impl Server {
    /// Named locks belong to the whole server, and their names are short.
    fn lock_name(&self, purpose: &str, table: &TableName) -> String {
        let schema = table.schema.as_ref().unwrap_or(&self.database);
        string(&format!(
            "rowsweep {purpose} {:x}",
            xxhash_rust::xxh3::xxh3_64(format!("{schema}.{}", table.name).as_bytes())
        ))
    }
}

pub(crate) struct MySql {
    server: Arc<Server>,
    identity: Identity,
    abilities: Abilities,
    user: String,
    /// For `administer`.
    spare: Mutex<Option<Link>>,
}

impl MySql {
    pub fn open(url: &str) -> Result<Self> {
        let target = Target::parse(url)?;
        let mut link = Link::connect(&target)?;
        let facts =
            link.texts("SELECT VERSION(), DATABASE(), CURRENT_USER(), @@read_only, @@hostname, @@datadir")?.concat();
        let Ok([version, database, user, read_only, host, folder]) = <[String; 6]>::try_from(facts) else {
            return Err(Error::database("the server did not say what it is"));
        };
        let is_mariadb = version.contains("MariaDB");
        let number: Vec<u32> = version.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
        if number < if is_mariadb { vec![10, 6] } else { vec![8, 0, 19] } {
            return Err(Error::refused(format!(
                "version {version} is too old: rowsweep needs MySQL 8.0.19 or MariaDB 10.6"
            )));
        }
        if database.is_empty() {
            return Err(Error::usage("the URL names no database").remedy("Write it as mysql://user@host/database."));
        }
        // MariaDB has no id of its own.
        let server_id =
            if is_mariadb { format!("{host}:{folder}") } else { link.texts("SELECT @@server_uuid")?.concat().concat() };
        let id = format!("{:x}/{database}", xxhash_rust::xxh3::xxh3_64(server_id.as_bytes()));
        let label = format!("{database} on {}", target.place());
        let identity = Identity { engine: "mysql".to_owned(), id, label, types_bind: true };
        let abilities = Abilities {
            keys_off_needs: None,
            triggers_fire_with_keys_off: true,
            triggers_can_hide: true,
            blind_to_side_effects: None,
            // A privileged user could write all the same, and would break the replica.
            read_only: ["1", "ON"].contains(&read_only.as_str()).then(|| "it is read-only".to_owned()),
            one_writer: false,
            reads_block_writers: false,
            most_workers: usize::MAX,
        };
        let sees_all_keys =
            link.run(&format!("SELECT 1 FROM {} LIMIT 1", foreign_keys::innodb_view(is_mariadb))).is_ok();
        // Only a user who may read any table is told that one does not exist.
        let sees_all_tables =
            link.run("SELECT 1 FROM _rowsweep_no_such_table").is_err_and(|error| error.code() == "1146");
        let user =
            user.rsplit_once('@').map_or(String::new(), |(name, host)| format!("{}@{}", string(name), string(host)));
        Ok(Self {
            server: Arc::new(Server { target, is_mariadb, database, sees_all_keys, sees_all_tables }),
            identity,
            abilities,
            user,
            spare: Mutex::default(),
        })
    }
}

impl Database for MySql {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn abilities(&self) -> &Abilities {
        &self.abilities
    }

    fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(session::MySqlSession::new(self.server.clone())))
    }

    fn console(&self) -> Result<Box<dyn Console>> {
        let mut session = session::MySqlSession::new(self.server.clone());
        session.live_link()?.run(&console::as_any_client())?;
        Ok(Box::new(session))
    }

    fn lexer(&self) -> Lexer {
        Lexer(&MySqlDialect {})
    }

    fn administer(&self, statements: &str) -> Result<Vec<Vec<String>>> {
        let kept = self.spare.lock().take().and_then(|mut link| link.0.ping().ok().map(|()| link));
        let mut link = kept.map_or_else(|| Link::connect(&self.server.target), Ok)?;
        link.texts(statements).inspect(|_| *self.spare.lock() = Some(link))
    }

    fn sizes(&self) -> Result<Vec<(TableName, u64)>> {
        let rows = self.administer("SELECT TABLE_NAME, DATA_LENGTH + INDEX_LENGTH FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE()")?;
        Ok(rows
            .iter()
            .map(|row| (TableName { schema: None, name: row[0].clone() }, row[1].parse().unwrap_or(0)))
            .collect())
    }

    fn key_name(&self, key: &Relation) -> Option<String> {
        readiness::key_name(self, key)
    }

    fn readiness(&self, backend: &dyn Database, tables: &[Twin]) -> Result<Readiness> {
        readiness::readiness(self, backend, tables)
    }

    /// A MariaDB replica's position stays before the events that it skips, until it applies a later one.
    fn seal(&self) {
        let _ = self.server.is_mariadb.then(|| self.administer("DROP TABLE IF EXISTS _rowsweep_nothing"));
    }

    fn wait_for(&self, backend: &dyn Database, patience: Duration) -> Result<bool> {
        readiness::wait_for(self, backend, patience)
    }

    /// A key may have 3,072 bytes, and must tell cases apart as the source did.
    fn portable_type(&self, column: &Column, key_width: Option<usize>) -> String {
        let collation = if self.server.is_mariadb { "utf8mb4_nopad_bin" } else { "utf8mb4_0900_bin" };
        match (column.kind, key_width) {
            (Kind::Text, Some(width)) => format!("VARCHAR({}) COLLATE {collation}", 760 / width),
            (Kind::Binary, Some(width)) => format!("VARBINARY({})", 3040 / width),
            (kind, _) => self.storage(kind).0,
        }
    }

    fn lock_job(&self, table: &TableName, slice: Option<u16>) -> Result<Option<JobLock>> {
        let name = |slice: Option<u16>| {
            self.server.lock_name(&slice.map_or("job".to_owned(), |slice| format!("slice {slice}")), table)
        };
        // No lock can be shared, so each side takes its own, and then looks for the other's.
        let rivals = if slice.is_some() { vec![None] } else { (0..=Slice::MOST).map(Some).collect() };
        let are_free: String = rivals.into_iter().map(|rival| format!(" AND IS_FREE_LOCK({})", name(rival))).collect();
        let (server, own) = (self.server.clone(), name(slice));
        let take = format!(
            "SET wait_timeout = 15; SELECT IF(IS_USED_LOCK({own}) = CONNECTION_ID(), 1, GET_LOCK({own}, 0){are_free})"
        );
        heartbeat::hold(move || Link::connect(&server.target), move |link| Ok(link.texts(&take)? == [["1"]]))
    }

    fn lag_meter(&self, replicas: &[String]) -> Result<Box<dyn LagMeter>> {
        Ok(Box::new(lag::Meter::new(self.server.clone(), replicas)?))
    }

    fn hold_target(&self) -> Duration {
        Duration::from_millis(400)
    }

    fn check_condition(&self, sql: &str) -> Result<UserSql> {
        if user_sql::has_executable_comment(sql) {
            return Err(Error::usage("the condition holds an executable comment").remedy("Write it as plain SQL."));
        }
        user_sql::check(sql, &MySqlDialect {})
    }

    fn spell(&self, selection: &Selection) -> String {
        Statement::new(&dialect::MySqlDialect { is_mariadb: self.server.is_mariadb }, selection).test()
    }

    fn wipe(&self, tables: &[TableName]) -> Result<Option<&'static str>> {
        let mut link = Link::connect(&self.server.target)?;
        tables.iter().try_for_each(|table| {
            link.run(&format!("SET lock_wait_timeout = 30; ALTER TABLE {} FORCE", qualified(table)))
        })?;
        Ok(Some(
            "The database's logs, its shared tablespace, replicas and backups keep copies until they are recycled.",
        ))
    }

    fn index_statement(&self, table: &Table, columns: &[String]) -> String {
        format!("ALTER TABLE {} ADD INDEX ({})", qualified(&table.name), list(columns, |name| backquoted(name)))
    }

    fn grant_statement(&self, privilege: &str, table: &Table) -> String {
        format!("GRANT {privilege} ON {} TO {}", qualified(&table.name), self.user)
    }

    fn space_advice(&self, tables: &[Arc<Table>]) -> String {
        format!(
            "InnoDB reuses the freed pages. OPTIMIZE TABLE {} would give them back to the disk.",
            list(tables, |table| table.name.to_string())
        )
    }

    fn storage(&self, kind: Kind) -> (String, Kind) {
        let (sql_type, stored) = match kind {
            Kind::Decimal(precision, scale @ ..=30) => return (format!("DECIMAL({precision},{scale})"), kind),
            Kind::Bool => ("BOOLEAN", Kind::Int),
            Kind::Int => ("BIGINT", kind),
            Kind::Float | Kind::Double => ("DOUBLE", Kind::Double),
            Kind::Date => ("DATE", kind),
            // TIMESTAMP ends in 2038.
            Kind::Timestamp | Kind::TimestampTz => ("DATETIME(6)", Kind::Timestamp),
            Kind::Text | Kind::Decimal(..) => ("LONGTEXT CHARACTER SET utf8mb4", Kind::Text),
            Kind::Binary => ("LONGBLOB", kind),
        };
        (sql_type.to_owned(), stored)
    }

    fn can_hold(&self, value: &Value) -> bool {
        !matches!(value, Value::Real(real) if !real.get().is_finite() || real.is_negative_zero())
    }
}
