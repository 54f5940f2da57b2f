use std::cell::RefCell;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use postgres::{NoTls, SimpleQueryMessage};
use rusqlite::types::ValueRef;
use tempfile::TempDir;

use super::setting;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Engine {
    Sqlite,
    /// As a superuser, and so with keys off.
    Postgres,
    /// As a role that has only the tables' privileges, and so with keys on.
    PostgresOrdinary,
    PostgresNewest,
    MariaDb,
    MySql,
}

impl Engine {
    pub fn is_mysql(self) -> bool {
        matches!(self, Self::MariaDb | Self::MySql)
    }

    fn shared_server(self) -> String {
        setting(match self {
            Self::Sqlite => return String::new(),
            Self::Postgres | Self::PostgresOrdinary => "ROWSWEEP_TEST_POSTGRES",
            Self::PostgresNewest => "ROWSWEEP_TEST_POSTGRES_NEWEST",
            Self::MariaDb => "ROWSWEEP_TEST_MARIADB",
            Self::MySql => "ROWSWEEP_TEST_MYSQL",
        })
    }
}

/// A connection of the test's own, as the owner of everything.
pub enum Client {
    Sqlite(rusqlite::Connection),
    Postgres(Box<postgres::Client>),
    MySql(mysql::Conn),
}

impl Client {
    /// With no `database`, to the server as such.
    fn to(engine: Engine, address: &str, database: Option<&str>) -> Result<Self, String> {
        if !engine.is_mysql() {
            let url = format!("postgresql://postgres@{address}/{}", database.unwrap_or("postgres"));
            return postgres::Client::connect(&url, NoTls)
                .map(|client| Self::Postgres(Box::new(client)))
                .map_err(|error| error.to_string());
        }
        let url = format!("mysql://root@{address}/{}?prefer_socket=false", database.unwrap_or(""));
        let mut client = Self::MySql(mysql::Conn::new(url.as_str()).map_err(|error| error.to_string())?);
        let depth = if engine == Engine::MySql { "cte_max_recursion_depth" } else { "max_recursive_iterations" };
        client.query(&format!("SET {depth} = 1000000, time_zone = '+00:00', group_concat_max_len = 1000000"));
        Ok(client)
    }

    /// Runs statements. Each row that they return is its values with `|` between them.
    pub fn try_query(&mut self, sql: &str) -> Result<Vec<String>, String> {
        match self {
            Self::Sqlite(connection) => sqlite_rows(connection, sql).map_err(|error| error.to_string()),
            Self::MySql(_) if sql.is_empty() => Ok(Vec::new()),
            Self::MySql(connection) => {
                mysql_rows(connection, sql.trim_end().trim_end_matches(';')).map_err(|error| error.to_string())
            }
            Self::Postgres(client) => {
                let messages = client.simple_query(sql).map_err(|error| format!("{error:?}"))?;
                let text = |row: &postgres::SimpleQueryRow| {
                    (0..row.len()).map(|at| row.get(at).unwrap_or("NULL")).collect::<Vec<_>>().join("|")
                };
                Ok(messages
                    .iter()
                    .filter_map(
                        |message| if let SimpleQueryMessage::Row(row) = message { Some(text(row)) } else { None },
                    )
                    .collect())
            }
        }
    }

    #[track_caller]
    pub fn query(&mut self, sql: &str) -> Vec<String> {
        self.try_query(sql).unwrap()
    }
}

fn mysql_rows(connection: &mut mysql::Conn, sql: &str) -> mysql::Result<Vec<String>> {
    let (mut results, mut found) = (mysql::prelude::Queryable::query_iter(connection, sql)?, Vec::new());
    let text = |value: mysql::Value| {
        if let mysql::Value::Bytes(bytes) = value {
            String::from_utf8_lossy(&bytes).into_owned()
        } else {
            "NULL".to_owned()
        }
    };
    while let Some(result) = results.iter() {
        for row in result {
            found.push(row?.unwrap().into_iter().map(text).collect::<Vec<_>>().join("|"));
        }
    }
    Ok(found)
}

fn sqlite_rows(connection: &rusqlite::Connection, sql: &str) -> rusqlite::Result<Vec<String>> {
    use rusqlite::fallible_iterator::FallibleIterator;
    let (mut statements, mut found) = (rusqlite::Batch::new(connection, sql), Vec::new());
    while let Some(mut statement) = statements.next()? {
        let width = statement.column_count();
        let text = |value: ValueRef| match value {
            ValueRef::Null => "NULL".to_owned(),
            ValueRef::Integer(number) => number.to_string(),
            ValueRef::Text(text) => text.escape_ascii().to_string(),
            other => format!("{other:?}"),
        };
        let rows = statement
            .query_map([], |row| Ok((0..width).map(|at| text(row.get_ref_unwrap(at))).collect::<Vec<_>>().join("|")))?;
        found.extend(rows.collect::<Result<Vec<_>, _>>()?);
    }
    Ok(found)
}

pub struct Database {
    pub engine: Engine,
    pub name: String,
    pub address: String,
    folder: TempDir,
    client: RefCell<Option<Client>>,
    is_ours: bool,
}

impl Database {
    pub fn new(engine: Engine) -> Self {
        Self::at(engine, &engine.shared_server())
    }

    pub fn at(engine: Engine, address: &str) -> Self {
        Self::create(engine, address, "")
    }

    /// The database of the same name on a replica, which replication has created, and will drop.
    pub fn on(&self, address: &str) -> Self {
        let (folder, client) = (tempfile::tempdir().unwrap(), RefCell::new(None));
        Self {
            engine: self.engine,
            name: self.name.clone(),
            address: address.to_owned(),
            folder,
            client,
            is_ours: false,
        }
    }

    /// `options` follow CREATE DATABASE.
    pub fn with_options(engine: Engine, options: &str) -> Self {
        Self::create(engine, &engine.shared_server(), options)
    }

    fn create(engine: Engine, address: &str, options: &str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let (folder, client) = (tempfile::tempdir().unwrap(), RefCell::new(None));
        let database = Self { engine, name: name.clone(), address: address.to_owned(), folder, client, is_ours: true };
        if engine != Engine::Sqlite {
            Client::to(engine, address, None).unwrap().query(&format!("CREATE DATABASE {name} {options}"));
        }
        if engine != Engine::Sqlite && !engine.is_mysql() {
            database.execute(&format!(
                "CREATE ROLE {name} LOGIN; ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO {name};
                 ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO {name}; ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {name};
                 GRANT CREATE ON SCHEMA public TO {name}"
            ));
        }
        database
    }

    pub fn url(&self) -> String {
        let (address, name) = (&self.address, &self.name);
        match self.engine {
            Engine::Sqlite => self.folder.path().join("test.db").display().to_string(),
            Engine::Postgres | Engine::PostgresNewest => format!("postgresql://postgres@{address}/{name}"),
            Engine::PostgresOrdinary => format!("postgresql://{name}@{address}/{name}"),
            Engine::MariaDb => format!("mariadb://root@{address}/{name}"),
            Engine::MySql => format!("mysql://root@{address}/{name}"),
        }
    }

    pub fn try_connect(&self) -> Option<Client> {
        Client::to(self.engine, &self.address, Some(&self.name)).ok()
    }

    /// After the server has restarted.
    pub fn reconnect(&self) {
        self.client.take();
    }

    pub fn connect(&self) -> Client {
        if self.engine != Engine::Sqlite {
            return Client::to(self.engine, &self.address, Some(&self.name)).unwrap();
        }
        let connection = rusqlite::Connection::open(self.url()).unwrap();
        connection.busy_timeout(Duration::from_secs(60)).unwrap();
        connection.execute_batch("PRAGMA foreign_keys = ON; PRAGMA synchronous = OFF").unwrap();
        Client::Sqlite(connection)
    }

    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        self.client.borrow_mut().get_or_insert_with(|| self.connect()).query(sql)
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.query(sql);
    }

    /// Runs a script by psql, which knows COPY and backslash commands.
    pub fn psql(&self, script: &Path) {
        let mut psql = Command::new(Path::new(&setting("ROWSWEEP_TEST_POSTGRES_BIN")).join("psql"));
        psql.arg(format!("postgresql://postgres@{}/{}", self.address, self.name));
        let output = psql.args(["-qX", "-v", "ON_ERROR_STOP=1", "-f"]).arg(script).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn postgres_version(&self) -> u32 {
        self.query("SHOW server_version_num")[0].parse::<u32>().unwrap() / 10_000
    }

    #[track_caller]
    pub fn count(&self, table: &str) -> u64 {
        self.query(&format!("SELECT count(*) FROM {table}"))[0].parse().unwrap()
    }

    /// A table's ids, in order, with spaces between them.
    #[track_caller]
    pub fn ids(&self, table: &str) -> String {
        self.query(&format!("SELECT id FROM {table} ORDER BY id")).join(" ")
    }

    /// Every row of every table but archive tables, as the database itself spells it, with SQLite's storage classes and row ids.
    pub fn dump(&self) -> Vec<String> {
        let queries = self.query(match self.engine {
            Engine::Sqlite => {
                "SELECT format('SELECT %Q, %s%s FROM \"%w\"', t.name, iif(t.wr, '', '_rowid_, '),
                               group_concat(format('typeof(\"%w\"), \"%w\"', c.name, c.name)), t.name)
                 FROM pragma_table_list t, pragma_table_xinfo(t.name) c WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite%' GROUP BY t.name"
            }
            Engine::MariaDb | Engine::MySql => {
                "SELECT CONCAT('SELECT ', QUOTE(TABLE_NAME), ', ', GROUP_CONCAT(IF(DATA_TYPE IN ('float', 'double', 'enum'),
                            CONCAT('`', COLUMN_NAME, '` + 0e0'), CONCAT('HEX(CAST(`', COLUMN_NAME, '` AS BINARY))')) ORDER BY ORDINAL_POSITION),
                            ' FROM `', TABLE_NAME, '`')
                 FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = DATABASE() GROUP BY TABLE_NAME"
            }
            _ => {
                "SELECT format('SELECT %L, encode(textsend((t.*)::text), ''escape'') FROM ONLY %s t', oid::regclass, oid::regclass)
                 FROM pg_class WHERE relkind = 'r' AND relnamespace::regnamespace::text !~ '^(pg_|information_schema)'"
            }
        });
        let unescaped = |query: &String| {
            if self.engine == Engine::Sqlite { query.replace("\\'", "'").replace("\\\"", "\"") } else { query.clone() }
        };
        let mut rows: Vec<String> = queries
            .iter()
            .filter(|query| !query.contains("_archive") && !query.contains("_rowsweep_"))
            .flat_map(|query| self.query(&unescaped(query)))
            .collect();
        rows.sort();
        rows
    }

    #[track_caller]
    pub fn assert_dump_is(&self, expected: &[String]) {
        let dump = self.dump();
        let first_difference = dump.iter().zip(expected).find(|(found, expected)| found != expected);
        assert_eq!((first_difference, dump.len()), (None, expected.len()));
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.reconnect();
        let statement = match self.engine {
            _ if !self.is_ours => return,
            Engine::Sqlite => return,
            Engine::MariaDb | Engine::MySql => {
                format!("SET foreign_key_checks = 0, lock_wait_timeout = 5; DROP DATABASE {}", self.name)
            }
            _ => format!("DROP DATABASE {} WITH (FORCE)", self.name),
        };
        let _ = Client::to(self.engine, &self.address, None).and_then(|mut server| server.try_query(&statement));
    }
}
