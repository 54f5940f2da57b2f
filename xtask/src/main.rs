//! Test servers and benchmarks: `cargo xtask --help`.

mod bench;
mod postgres_server;
mod tools;

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::postgres_server::PostgresServer;
use crate::tools::{cargo, run};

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
    },
    /// Check formatting, lints and types
    Lint,
    /// Time rowsweep beside the ways that people do the same work by hand
    Bench(bench::Options),
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    std::env::set_current_dir(tools::workspace())?;
    match cli.task {
        Task::Test { filters } => test(cli.postgres, &filters),
        Task::Lint => lint(),
        Task::Bench(options) => bench::run(&options, cli.postgres),
    }
}

fn test(postgres: Option<PathBuf>, filters: &[String]) -> Result<()> {
    let python = tools::python()?;
    // Tests kill rowsweep, never the machine, so the server has no need to reach the disk.
    let server = PostgresServer::start(postgres, &["fsync=off", "wal_level=logical", "max_connections=200"])?;
    let mut tests = cargo(&["test", "--locked", "--workspace", "--no-fail-fast", "--", "--test-threads=4"]);
    tests.args(filters).env("ROWSWEEP_TEST_POSTGRES", server.address()).env("ROWSWEEP_TEST_POSTGRES_BIN", &server.bin);
    run(tests.env("ROWSWEEP_TEST_PYTHON", python))
}

fn lint() -> Result<()> {
    run(&mut cargo(&["fmt", "--all", "--check"]))?;
    run(&mut cargo(&["clippy", "--locked", "--workspace", "--all-targets", "--", "-D", "warnings"]))?;
    let python = tools::python()?;
    let module = |arguments: &str| run(Command::new(&python).arg("-m").args(arguments.split(' ')));
    module("ruff check --no-cache --line-length 120 xtask crates")?;
    module("ruff format --no-cache --line-length 120 --check xtask crates")?;
    module("mypy --cache-dir target/mypy --disallow-untyped-defs --ignore-missing-imports xtask/python")
}
