//! Moves the old half of TPC-H's `orders` and `lineitem`, by rowsweep and by hand, each from a fresh copy.

mod application;
mod contest;
mod on_mariadb;
mod on_postgres;
mod on_sqlite;
mod process;
mod tpch;

use std::path::Path;

use anyhow::Result;
use clap::{Args, ValueEnum};

use xtask::tools::{cargo, run as run_command};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Engine {
    Postgres,
    Sqlite,
    Mariadb,
}

#[derive(Args)]
pub struct Options {
    /// Only these engines
    engines: Vec<Engine>,
    /// TPC-H's scale factor
    #[arg(long, default_value_t = 0.5)]
    scale: f64,
    /// How often each contestant runs. The median counts
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Only the contestants whose names contain one of these
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
}

pub fn run(options: &Options, postgres: &Path) -> Result<()> {
    run_command(&mut cargo(&["build", "--locked", "--release"]))?;
    let wanted = |engine| options.engines.is_empty() || options.engines.contains(&engine);
    if wanted(Engine::Postgres) {
        on_postgres::run(options, postgres)?;
    }
    if wanted(Engine::Sqlite) {
        on_sqlite::run(options)?;
    }
    if wanted(Engine::Mariadb) {
        on_mariadb::run(options)?;
    }
    Ok(())
}
