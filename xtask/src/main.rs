//! Test servers and benchmarks: `cargo xtask --help`.

mod bench;
mod dist;
mod fuzz;
mod fuzz_api;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use clap::{Parser, Subcommand};

use xtask::servers::{Flavor, MySqlServer, ObjectServer, PostgresServer};
use xtask::tools::{self, cargo, run};

#[derive(Parser)]
#[command(name = "cargo xtask")]
struct Cli {
    /// The folder with PostgreSQL's initdb and pg_ctl [default: the machine's, installed if it has none]
    #[arg(long, global = true, value_name = "DIR")]
    postgres: Option<PathBuf>,
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    /// Start the servers on loopback, run the tests, and stop the servers
    Test {
        /// Only the tests whose names contain one of these
        filters: Vec<String>,
        /// The slow ones instead: Trino, and faults among several workers
        #[arg(long)]
        slow: bool,
    },
    /// Run random commands and faults on random schemas, and check the promises after each
    Torture {
        /// Only on these: sqlite, postgres, postgres_ordinary_role, postgres_newest, mariadb, mysql
        engines: Vec<String>,
        /// How many faults must strike on each engine
        #[arg(long, default_value_t = 1000)]
        faults: u64,
        /// [default: the time]
        #[arg(long)]
        seed: Option<u64>,
    },
    /// Check the Python scripts, the console's JavaScript, the workflows, and the dependencies' licences
    LintScripts,
    /// Write docs/reference.md
    Reference,
    /// Build the release archive and the Debian package, and try both
    Dist,
    /// Fuzz the parsers that are our own
    Fuzz {
        /// For each of them
        #[arg(long, default_value_t = 60)]
        seconds: u32,
    },
    /// Send generated requests to the demo's API by schemathesis, and fail on any 5xx
    FuzzApi,
    /// Time rowsweep beside the ways that people do the same work by hand
    Bench(bench::Options),
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    std::env::set_current_dir(tools::workspace())?;
    let postgres = || cli.postgres.clone().map_or_else(PostgresServer::usual, Ok);
    match &cli.task {
        Task::Test { filters, slow } => {
            test(&postgres()?, cargo_test(&[]).args(slow.then_some("--ignored")).args(filters))
        }
        Task::Torture { engines, faults, seed } => torture(&postgres()?, engines, *faults, *seed),
        Task::LintScripts => lint_scripts(),
        Task::Reference => {
            run(&mut cargo(&["build", "--locked"]))?;
            Ok(std::fs::write("docs/reference.md", xtask::reference::reference("target/debug/rowsweep".as_ref())?)?)
        }
        Task::Dist => dist::run_all(),
        Task::Fuzz { seconds } => fuzz::run_all(*seconds),
        Task::FuzzApi => fuzz_api::run(),
        Task::Bench(options) => bench::run(options, &postgres()?),
    }
}

fn torture(postgres: &Path, engines: &[String], faults: u64, seed: Option<u64>) -> Result<()> {
    let seed = seed.unwrap_or(std::time::UNIX_EPOCH.elapsed()?.as_secs());
    eprintln!("the first seed is {seed}");
    let mut tests = cargo_test(&["--test", "all"]);
    tests.args(engines.iter().map(|engine| format!("torture::the_promises_hold::{engine}")));
    tests.args([if engines.is_empty() { "the_promises_hold" } else { "--exact" }, "--nocapture"]);
    test(
        postgres,
        tests.env("ROWSWEEP_TORTURE_SEED", seed.to_string()).env("ROWSWEEP_TORTURE_FAULTS", faults.to_string()),
    )
}

fn cargo_test(targets: &[&str]) -> Command {
    cargo(&[&["test", "--locked", "--workspace", "--no-fail-fast"], targets, &["--", "--test-threads=4"]].concat())
}

fn test(postgres: &Path, tests: &mut Command) -> Result<()> {
    let python = tools::python()?;
    tools::debian_program("pgbouncer", "pgbouncer")?;
    tools::conda("mailpit")?;
    tools::conda("temporalio-cli")?;
    eprintln!("starting the servers");
    // Tests kill rowsweep, never the machine, so these servers have no need to reach the disk.
    let start_postgres =
        |bin: &Path| PostgresServer::start(bin, &["fsync=off", "wal_level=logical", "max_connections=200"]);
    let start_mysql = |flavor| {
        MySqlServer::start(
            flavor,
            &["--innodb-flush-log-at-trx-commit=0", "--skip-log-bin", "--innodb-file-per-table=0"],
        )
    };
    let (usual, newest) = (start_postgres(postgres)?, start_postgres(&PostgresServer::newest()?)?);
    let (mariadb, mysql) = (start_mysql(Flavor::MariaDb)?, start_mysql(Flavor::MySql)?);
    let (s3, azure) = (ObjectServer::minio()?, ObjectServer::azurite()?);
    let addresses = [
        ("POSTGRES", usual.address()),
        ("POSTGRES_NEWEST", newest.address()),
        ("MARIADB", mariadb.address()),
        ("MYSQL", mysql.address()),
        ("S3", s3.address()),
        ("AZURE", azure.address()),
    ];
    tests.envs(addresses.map(|(server, address)| (format!("ROWSWEEP_TEST_{server}"), address)));
    tests.env("ROWSWEEP_TEST_CHROMEDRIVER", tools::debian_program("chromedriver", "chromium-driver")?);
    run(tests.env("ROWSWEEP_TEST_POSTGRES_BIN", postgres).env("ROWSWEEP_TEST_PYTHON", python))
}

fn lint_scripts() -> Result<()> {
    run(&mut Command::new(tools::conda("actionlint")?.join("actionlint")))?;
    run(Command::new(tools::conda("cargo-deny")?.join("cargo-deny")).args([
        "--locked",
        "--log-level",
        "error",
        "check",
        "licenses",
        "bans",
        "sources",
    ]))?;
    let types = "--noEmit --strict --allowJs --target es2022 --module es2022";
    for (package, program, flags) in [("oxlint@0.16", "oxlint", "--deny-warnings"), ("typescript@5", "tsc", types)] {
        let (node, programs) = tools::npm(package)?;
        let script = "crates/rowsweep-server/assets/console.js";
        run(Command::new(node).arg(programs.join(program)).args(flags.split(' ')).arg(script))?;
    }
    let python = tools::python()?;
    let module = |arguments: &str| run(Command::new(&python).arg("-m").args(arguments.split(' ')));
    module("ruff check --no-cache --line-length 120 xtask crates")?;
    module("ruff format --no-cache --line-length 120 --check xtask crates")?;
    module("mypy --cache-dir target/mypy --disallow-untyped-defs --ignore-missing-imports xtask/python")
}
