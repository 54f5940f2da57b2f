pub mod browser;
mod database;
pub mod pair;
pub mod policies;
mod process;
pub mod proxy;
pub mod server;
pub mod tenants;
mod volume;

use std::path::{Path, PathBuf};

pub use database::{Client, Database, Engine};
pub use process::{Ran, Running, rowsweep};
use tempfile::TempDir;
pub use volume::Volume;

/// Makes a test for each of some engines, from each function that takes the engine.
macro_rules! on_engines {
    ($engines:tt $($name:ident),+ $(,)?) => {$(
        mod $name {
            crate::support::on_engines!(@tests $name $engines);
        }
    )+};
    (@tests $name:ident [$($test:ident: $engine:ident),+]) => {$(
        #[test]
        fn $test() {
            super::$name(crate::support::Engine::$engine)
        }
    )+};
}

macro_rules! on_every_engine {
    ($($names:tt)+) => {
        crate::support::on_engines!(
            [sqlite: Sqlite, postgres: Postgres, postgres_ordinary_role: PostgresOrdinary, postgres_newest: PostgresNewest, mariadb: MariaDb, mysql: MySql]
            $($names)+
        );
    };
}

/// MySQL and MariaDB give a row no address, so keyless rows can't be moved there.
macro_rules! where_keyless_rows_move {
    ($($names:tt)+) => {
        crate::support::on_engines!(
            [sqlite: Sqlite, postgres: Postgres, postgres_ordinary_role: PostgresOrdinary, postgres_newest: PostgresNewest] $($names)+
        );
    };
}
macro_rules! on_both_catalogs {
    ($($names:tt)+) => {
        crate::support::on_engines!([sqlite_catalog: Postgres, postgres_catalog: PostgresNewest] $($names)+);
    };
}

pub(crate) use {on_both_catalogs, on_engines, on_every_engine, where_keyless_rows_move};

/// Where a world's store is.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shelf {
    Folder,
    S3,
    Azure,
    /// Archive tables in a database of their own.
    Tables(Engine),
    /// Archive tables in the source.
    Source,
}

/// Orders 1 to 6 are old and 7 and 8 are not. Each has two lines.
pub const SHOP: &str = "
    CREATE TABLE orders (id int PRIMARY KEY, placed date NOT NULL, note varchar(40));
    CREATE TABLE items (id int PRIMARY KEY, order_id int NOT NULL REFERENCES orders (id) ON DELETE CASCADE, qty int);
    CREATE INDEX items_by_order ON items (order_id);
    INSERT INTO orders VALUES (1, '2010-01-01', 'a'), (2, '2010-01-02', 'b'), (3, '2010-01-03', 'c'), (4, '2010-01-04', 'd'),
        (5, '2010-01-05', 'e'), (6, '2010-01-06', 'f'), (7, '2099-01-01', 'g'), (8, '2099-01-02', 'h');
    INSERT INTO items SELECT id * 10, id, 1 FROM orders UNION ALL SELECT id * 10 + 1, id, 2 FROM orders;";
pub const OLD_ORDERS: &str = "orders --older-than 1y --by placed";

/// `n(i)`, with the numbers from 1.
pub fn numbers(count: usize) -> String {
    format!("(WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count}) SELECT i FROM n) AS n")
}

/// A trigger that refuses to let go of the rows of `table` that match a condition on `old`, and the code that it raises.
pub fn sealing_trigger(engine: Engine, table: &str, condition: &str) -> (String, &'static str) {
    let on = format!("CREATE TRIGGER sealed BEFORE DELETE ON {table} FOR EACH ROW");
    match engine {
        Engine::Sqlite => (format!("{on} WHEN {condition} BEGIN SELECT RAISE(ABORT, 'sealed'); END"), "1811"),
        Engine::MariaDb | Engine::MySql => {
            (format!("{on} IF {condition} THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'sealed'; END IF"), "1644")
        }
        _ => {
            let function =
                "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'sealed'; END $$";
            (format!("{function}; {on} WHEN ({condition}) EXECUTE FUNCTION refuse()"), "P0001")
        }
    }
}

/// A database, and a folder to work in.
pub struct World {
    pub db: Database,
    folder: TempDir,
    store: String,
    pub archive: Option<Database>,
    /// Unless the catalog is a SQLite file.
    pub shared_catalog: Option<Database>,
    pub variables: Vec<(&'static str, String)>,
    /// A command line that rowsweep's is appended to.
    launcher: Vec<String>,
}

impl World {
    pub fn new(engine: Engine, sql: &str) -> Self {
        Self::around(Database::new(engine), sql)
    }

    /// On the newest PostgreSQL the catalog is in PostgreSQL too, so every test of that engine is one of that catalog.
    pub fn around(db: Database, sql: &str) -> Self {
        db.execute(sql);
        Self {
            shared_catalog: (db.engine == Engine::PostgresNewest).then(|| Database::new(Engine::PostgresNewest)),
            db,
            folder: tempfile::tempdir().unwrap(),
            store: "store".to_owned(),
            archive: None,
            variables: Vec::new(),
            launcher: Vec::new(),
        }
    }

    pub fn archiving_to(mut self, shelf: Shelf) -> Self {
        let prefix = format!("archive/{}/a b", self.db.name);
        (self.store, self.variables) = match shelf {
            Shelf::Folder => return self,
            Shelf::S3 => (format!("s3://{prefix}"), xtask::servers::s3_variables(&setting("ROWSWEEP_TEST_S3"))),
            Shelf::Azure => {
                (format!("az://{prefix}"), xtask::servers::azure_variables(&setting("ROWSWEEP_TEST_AZURE")))
            }
            Shelf::Tables(engine) => (self.archive.insert(Database::new(engine)).url(), Vec::new()),
            Shelf::Source => (self.db.url(), Vec::new()),
        };
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Starts a command line, in which `DB` stands for the database and `store` for the store.
    pub fn start(&self, line: &str, failpoints: &str) -> Running {
        let words = shlex::split(line).unwrap().into_iter().map(|word| match word.as_str() {
            "DB" => self.db.url(),
            "store" => self.store.clone(),
            _ => word,
        });
        // None of the machine's own logins or cloud settings may apply.
        let mut command = rowsweep();
        if let [program, arguments @ ..] = &self.launcher[..] {
            command = std::process::Command::new(program);
            command.args(arguments).arg(rowsweep().get_program());
        }
        command
            .env_clear()
            .envs(self.shared_catalog.iter().map(|catalog| ("ROWSWEEP_CATALOG", catalog.url())))
            .env("HOME", self.folder.path())
            .env("FAILPOINTS", failpoints)
            .envs(self.variables.clone());
        command.env("TEST_DATABASE", self.db.url()).env("TEST_STORE", &self.store);
        Running::start(command.args(words).current_dir(self.folder.path()))
    }

    pub fn run(&self, line: &str) -> Ran {
        self.start(line, "").wait()
    }

    pub fn start_move(&self, arguments: &str, failpoints: &str) -> Running {
        self.start(&format!("move DB {arguments} --to store --yes --json"), failpoints)
    }

    pub fn move_(&self, arguments: &str) -> Ran {
        self.start_move(arguments, "").wait()
    }

    pub fn copy(&self, arguments: &str) -> Ran {
        self.run(&format!("copy DB {arguments} --to store --json"))
    }

    pub fn start_delete_source(&self, arguments: &str, failpoints: &str) -> Running {
        self.start(&format!("delete-source store --from DB {arguments} --yes --json"), failpoints)
    }

    pub fn delete_source(&self, arguments: &str) -> Ran {
        self.start_delete_source(arguments, "").wait()
    }

    /// The catalog's jobs, newest first.
    pub fn jobs(&self) -> Vec<serde_json::Value> {
        self.run("jobs --json").exits(0).json()["jobs"].as_array().unwrap().clone()
    }

    pub fn audit(&self, arguments: &str) -> Vec<serde_json::Value> {
        self.run(&format!("audit {arguments} --json")).exits(0).json()["entries"].as_array().unwrap().clone()
    }

    pub fn catalog(&self) -> Client {
        match self.shared_catalog.as_ref().map(Database::connect) {
            Some(mut client) => {
                client.query("SET search_path = rowsweep");
                client
            }
            None => Client::Sqlite(rusqlite::Connection::open(self.path(".local/state/rowsweep/catalog.db")).unwrap()),
        }
    }

    /// The lines of a query's result on the store, as CSV with no header.
    #[track_caller]
    pub fn archived(&self, sql: &str) -> Vec<String> {
        let ran = self.run(&format!("query store {} --format csv", shlex::try_quote(sql).unwrap())).exits(0);
        ran.stdout.lines().skip(1).map(str::to_owned).collect()
    }

    /// Places a hold in `DB` or in `store`, and gives its id.
    #[track_caller]
    pub fn hold(&self, place: &str, table: &str, condition: &str) -> String {
        let placed = self.run(&format!(
            "hold add {place} {table} --where {} --reason 'case 7' --json",
            shlex::try_quote(condition).unwrap()
        ));
        placed.exits(0).json()["id"].as_str().unwrap().to_owned()
    }

    pub fn restore(&self) -> Ran {
        self.run("restore store --to DB --json")
    }

    pub fn restore_into(&self, other: &Database) -> Ran {
        self.run(&format!("restore store --to {} --json", other.url()))
    }

    /// A count that `show` gives for a table of the store.
    pub fn shown(&self, table: &str, count: &str) -> u64 {
        let tables = self.run("show store --json").exits(0).json()["tables"].clone();
        tables
            .as_array()
            .unwrap()
            .iter()
            .find(|shown| shown["table"] == table)
            .map_or(0, |shown| shown[count].as_u64().unwrap())
    }

    /// Moves, checks the exit status and what is `left`, as `table=rows, …`, and restores every byte.
    #[track_caller]
    pub fn round_trip(&self, arguments: &str, exit: i32, left: &str) -> Ran {
        let before = self.db.dump();
        let moved = self.move_(arguments).exits(exit);
        let tables = left.split(", ").filter_map(|pair| pair.rsplit_once('=')).map(|(table, _)| table);
        assert_eq!(
            tables.map(|table| format!("{table}={}", self.db.count(table))).collect::<Vec<_>>().join(", "),
            left
        );
        if exit != 1 {
            self.run("verify store").exits(0);
            let triggers = arguments.find("--triggers ").map_or("", |at| &arguments[at..at + "--triggers fire".len()]);
            self.run(&format!("restore store --to DB {triggers}")).exits(0);
        }
        self.db.assert_dump_is(&before);
        moved
    }
}

/// A folder of `../shared`, which is no part of the project.
pub fn shared(folder: &str) -> Option<PathBuf> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(folder);
    if !path.is_dir() {
        // Past the test runner's capture, so that the skip is seen.
        std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("skipped: there is no ../shared/{folder}\n").as_bytes(),
        )
        .unwrap();
    }
    path.is_dir().then_some(path)
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<PathBuf> =
        entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

/// Flips a bit early in a table's last data file.
pub fn damage_a_file(table_folder: &Path) {
    let is_data = |file: &PathBuf| file.extension().is_some_and(|ending| ending == "parquet");
    let file = files_under(table_folder).into_iter().rfind(is_data).unwrap();
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[30] ^= 1;
    std::fs::write(file, bytes).unwrap();
}

/// Polls until `condition` holds. The limit only keeps a broken test from hanging.
#[track_caller]
pub fn wait_until(condition: impl FnMut() -> bool) {
    poll(1, 5, condition);
}

/// For what takes several of Temporal's timeouts.
#[track_caller]
pub fn wait_for_minutes(most: u64, condition: impl FnMut() -> bool) {
    poll(most, 200, condition);
}

#[track_caller]
fn poll(minutes: u64, every_millis: u64, mut condition: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !condition() {
        assert!(start.elapsed().as_secs() < 60 * minutes, "gave up waiting");
        std::thread::sleep(std::time::Duration::from_millis(every_millis));
    }
}

pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run the tests by `cargo xtask test`"))
}
