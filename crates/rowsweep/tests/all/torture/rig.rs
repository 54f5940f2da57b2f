//! A server of the torture's own, behind a proxy that can cut a connection or lead to another server.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use xtask::servers::{Flavor, MySqlServer, PostgresServer};

use crate::support::proxy::{Direction, Fate, proxy_to};
use crate::support::{Database, Engine, setting, wait_until};

enum Server {
    File(PathBuf),
    Postgres(PostgresServer),
    MySql(MySqlServer),
}

/// Cuts a connection once some messages have passed.
pub struct Scissors {
    pub after: u32,
    pub only_commits: bool,
    pub fate: Fate,
}

pub struct Rig {
    pub engine: Engine,
    server: RefCell<Server>,
    /// Where rowsweep connects.
    pub front: String,
    behind: Arc<Mutex<String>>,
    /// `None` again once they have cut.
    pub scissors: Arc<Mutex<Option<Scissors>>>,
}

/// A copy of the database that has stopped following it.
pub struct Laggard(Server);

fn flavor(engine: Engine) -> Flavor {
    if engine == Engine::MySql { Flavor::MySql } else { Flavor::MariaDb }
}

fn start_mysql(engine: Engine) -> MySqlServer {
    // These outlast the process, though not the machine.
    let settings =
        ["--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0", "--innodb-file-per-table=0", "--binlog-format=ROW"];
    MySqlServer::start_logging(flavor(engine), &settings).unwrap()
}

impl Server {
    fn address(&self) -> String {
        match self {
            Self::File(_) => String::new(),
            Self::Postgres(server) => server.address(),
            Self::MySql(server) => server.address(),
        }
    }
}

impl Rig {
    pub fn start(engine: Engine) -> Self {
        let postgres = |bin: PathBuf| Server::Postgres(PostgresServer::start(&bin, &["fsync=off"]).unwrap());
        let server = match engine {
            Engine::Sqlite => Server::File(PathBuf::new()),
            Engine::Postgres | Engine::PostgresOrdinary => postgres(setting("ROWSWEEP_TEST_POSTGRES_BIN").into()),
            Engine::PostgresNewest => postgres(PostgresServer::newest().unwrap()),
            Engine::MariaDb | Engine::MySql => Server::MySql(start_mysql(engine)),
        };
        let (behind, scissors) = (Arc::new(Mutex::new(server.address())), Arc::new(Mutex::new(None::<Scissors>)));
        let (target, armed) = (behind.clone(), scissors.clone());
        let front = proxy_to(
            move || target.lock().unwrap().clone(),
            move |direction, bytes| {
                let is_commit =
                    direction == Direction::ToServer && (bytes.ends_with(b"COMMIT") || bytes.ends_with(b"COMMIT\0"));
                let is_due = |scissors: &mut Scissors| {
                    scissors.after -= u32::from(is_commit || !scissors.only_commits);
                    scissors.after == 0
                };
                armed.lock().unwrap().take_if(is_due).map_or(Fate::Pass, |scissors| scissors.fate)
            },
        );
        Self { engine, server: server.into(), front, behind, scissors }
    }

    pub fn database(&self) -> Database {
        Database::at(self.engine, &self.server.borrow().address())
    }

    /// Kills the server, and starts it again.
    pub fn crash(&self) {
        match &mut *self.server.borrow_mut() {
            Server::File(_) => unreachable!(),
            Server::Postgres(server) => server.control(&["restart", "--mode=immediate"]).unwrap(),
            Server::MySql(server) => server.restart().unwrap(),
        }
    }

    pub fn laggard(&self, db: &Database) -> Laggard {
        Laggard(match &*self.server.borrow() {
            Server::File(_) => {
                let copy = PathBuf::from(db.url() + ".copy");
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)");
                std::fs::copy(db.url(), &copy).unwrap();
                Server::File(copy)
            }
            Server::Postgres(server) => {
                let standby = server.start_standby().unwrap();
                standby.control(&["stop"]).unwrap();
                Server::Postgres(standby)
            }
            Server::MySql(server) => {
                let (replica, mark) = (start_mysql(self.engine), format!("mark_{}", fastrand::u64(..)));
                replica.follow(server, flavor(self.engine)).unwrap();
                db.execute(&format!("CREATE DATABASE {mark}"));
                wait_until(|| replica.connect(Some(&mark)).is_ok());
                db.on(&replica.address()).execute("STOP REPLICA; RESET REPLICA ALL");
                Server::MySql(replica)
            }
        })
    }

    /// What the database committed since the laggard stopped is undone.
    pub fn fail_over(&self, Laggard(laggard): Laggard, db: &mut Database) {
        db.reconnect();
        self.server.replace(laggard);
        match &*self.server.borrow() {
            Server::File(copy) => {
                for ending in ["-wal", "-shm", "-journal"] {
                    let _ = std::fs::remove_file(db.url() + ending);
                }
                std::fs::rename(copy, db.url()).unwrap();
            }
            Server::Postgres(standby) => {
                standby.control(&["restart"]).and_then(|()| standby.control(&["promote"])).unwrap()
            }
            Server::MySql(_) => {}
        }
        db.address = self.server.borrow().address();
        self.behind.lock().unwrap().clone_from(&db.address);
    }
}
