//! A frontend that replicates into a backend, with a standby beside it, on servers of their own.

use std::cell::Cell;
use std::path::PathBuf;

use xtask::servers::{Flavor, MySqlServer, PostgresServer};

use super::{Database, Engine, Ran, World, setting, wait_until};

enum Servers {
    Postgres([PostgresServer; 3]),
    MySql([Option<MySqlServer>; 3]),
}

/// The frontend, the backend and the standby.
pub struct Cluster {
    pub engine: Engine,
    servers: Servers,
    addresses: [String; 3],
}

impl Cluster {
    pub fn start(engine: Engine) -> Self {
        if engine.is_mysql() {
            let flavor = if engine == Engine::MySql { Flavor::MySql } else { Flavor::MariaDb };
            let start = || {
                MySqlServer::start_logging(flavor, &["--innodb-flush-log-at-trx-commit=0", "--sync-binlog=0"]).unwrap()
            };
            let servers = [start(), start(), start()];
            servers[1..].iter().for_each(|replica| replica.follow(&servers[0], flavor).unwrap());
            mysql::prelude::Queryable::query_drop(&mut servers[2].connect(None).unwrap(), "SET GLOBAL read_only = 1")
                .unwrap();
            return Self {
                engine,
                addresses: servers.each_ref().map(MySqlServer::address),
                servers: Servers::MySql(servers.map(Some)),
            };
        }
        let bin = if engine == Engine::PostgresNewest {
            PostgresServer::newest().unwrap()
        } else {
            PathBuf::from(setting("ROWSWEEP_TEST_POSTGRES_BIN"))
        };
        let start = || {
            PostgresServer::start(&bin, &["fsync=off", "wal_level=logical", "wal_retrieve_retry_interval=100"]).unwrap()
        };
        let (front, backend) = (start(), start());
        let standby = front.start_standby().unwrap();
        let servers = [front, backend, standby];
        Self { engine, addresses: servers.each_ref().map(PostgresServer::address), servers: Servers::Postgres(servers) }
    }

    /// A new database, once the backend has its tables and rows.
    pub fn pair(&self, tables: &str, rows: &str) -> Pair {
        let tables = format!("{tables}; CREATE TABLE beat (id int PRIMARY KEY)");
        let world = World::around(Database::at(self.engine, &self.addresses[0]), &format!("{tables}; {rows}"));
        let backend = if self.engine.is_mysql() {
            world.db.on(&self.addresses[1])
        } else {
            Database::at(self.engine, &self.addresses[1])
        };
        let pair = Pair { standby: world.db.on(&self.addresses[2]), world, backend, beats: Cell::new(0) };
        if !self.engine.is_mysql() {
            let all = pair
                .world
                .db
                .query("SELECT string_agg(tablename, ', ') FROM pg_tables WHERE schemaname = 'public'")
                .concat();
            pair.world.db.execute(&format!("CREATE PUBLICATION shop FOR TABLE {all}"));
            pair.backend.execute(&tables);
            pair.backend.execute(&format!(
                "CREATE SUBSCRIPTION {} CONNECTION '{}' PUBLICATION shop",
                pair.backend.name,
                pair.world.db.url()
            ));
            wait_until(|| pair.backend.count("pg_subscription_rel WHERE srsubstate <> 'r'") == 0);
        }
        pair.settle();
        pair
    }

    /// Kills the frontend, and promotes its standby.
    pub fn fail_over(&mut self) {
        match &mut self.servers {
            Servers::Postgres([front, _, standby]) => {
                front.control(&["stop", "--mode=immediate"]).unwrap();
                standby.control(&["promote"]).unwrap();
            }
            Servers::MySql([front, Some(backend), Some(standby)]) => {
                front.take();
                let mut promoted = standby.connect(None).unwrap();
                for statement in
                    ["STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL binlog_format = ROW", "SET GLOBAL read_only = 0"]
                {
                    mysql::prelude::Queryable::query_drop(&mut promoted, statement).unwrap();
                }
                backend
                    .follow(standby, if self.engine == Engine::MySql { Flavor::MySql } else { Flavor::MariaDb })
                    .unwrap();
            }
            Servers::MySql(_) => unreachable!(),
        }
    }
}

pub struct Pair {
    pub world: World,
    pub backend: Database,
    pub standby: Database,
    beats: Cell<u32>,
}

impl Pair {
    /// Waits until the backend and the standby have applied all that the frontend has done.
    #[track_caller]
    pub fn settle(&self) {
        let beat = self.beats.replace(self.beats.get() + 1);
        self.world.db.execute(&format!("INSERT INTO beat VALUES ({beat})"));
        let has_it = |replica: &Database| {
            replica
                .try_connect()
                .and_then(|mut client| client.try_query(&format!("SELECT id FROM beat WHERE id = {beat}")).ok())
        };
        wait_until(|| {
            [&self.backend, &self.standby]
                .into_iter()
                .all(|replica| has_it(replica).is_some_and(|rows| !rows.is_empty()))
        });
    }

    pub fn replicate(&self, is_on: bool) {
        self.backend.execute(&match self.backend.engine.is_mysql() {
            true => format!("{} REPLICA SQL_THREAD", if is_on { "START" } else { "STOP" }),
            false => format!("ALTER SUBSCRIPTION {} {}", self.backend.name, if is_on { "ENABLE" } else { "DISABLE" }),
        });
        if !is_on && !self.backend.engine.is_mysql() {
            wait_until(|| {
                self.backend.count(&format!("pg_stat_subscription WHERE pid > 0 AND subname = '{}'", self.backend.name))
                    == 0
            });
        }
    }

    pub fn age(&self, arguments: &str) -> Ran {
        self.world.run(&format!("age DB {arguments} --backend {} --yes --json", self.backend.url()))
    }

    /// The frontend's URL, with the standby as a second host.
    pub fn either_host(&self) -> String {
        self.world
            .db
            .url()
            .replace(&self.world.db.address, &format!("{},{}", self.world.db.address, self.standby.address))
    }

    pub fn sql(&self, script: &str) -> Ran {
        self.world.put("script.sql", script);
        self.world.run(&format!("sql DB --backend {} --file script.sql", self.backend.url()))
    }
}

impl Drop for Pair {
    /// Its worker would count against the server's few.
    fn drop(&mut self) {
        let statement = format!("ALTER SUBSCRIPTION {} DISABLE", self.backend.name);
        let _ = self.backend.try_connect().map(|mut client| client.try_query(&statement));
    }
}
