//! Times rowsweep beside other ways to do the same work, each from a fresh copy.

mod application;
mod contest;
mod delay;
mod on_archive;
mod on_commands;
mod on_console;
mod on_files;
mod on_latency;
mod on_mariadb;
mod on_partitions;
mod on_postgres;
mod on_replication;
mod on_runs;
mod on_shapes;
mod on_snapshot;
mod on_sqlite;
mod on_temporal;
mod process;
mod tpch;

use std::path::Path;

use anyhow::Result;
use clap::{Args, ValueEnum};

use xtask::tools::{cargo, run as run_command};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Postgres,
    Sqlite,
    Mariadb,
    /// Queries and restores from an archive four times the size
    Archive,
    /// Other keys, values, families and networks than TPC-H's, beside the archive table
    Shapes,
    /// Every command, through the command line, a policy and the API
    Commands,
    /// pgbench's latency during a move
    Latency,
    /// Whole partitions, beside the archive table
    Partitions,
    /// A store of 1,000 runs, compacted
    Runs,
    /// Small files that rows own, beside rclone
    Files,
    /// Aging behind replication, beside a move
    Age,
    /// Snapshots, beside psql and pgloader
    Snapshot,
    /// The console's pages, with a full catalog and a sweep running
    Console,
    /// Policies on Temporal, beside one machine
    Temporal,
}

#[derive(Args)]
pub struct Options {
    /// Only these parts
    parts: Vec<Part>,
    /// TPC-H's scale factor
    #[arg(long, default_value_t = 0.5)]
    scale: f64,
    /// How often each contestant runs. The median counts
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// Only the contestants, the shapes or the interfaces whose names contain one of these
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
}

impl Options {
    fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| name.contains(part))
    }
}

pub fn run(options: &Options, postgres: &Path) -> Result<()> {
    run_command(&mut cargo(&["build", "--locked", "--release"]))?;
    let _ = std::fs::remove_dir_all(process::catalog().with_file_name(""));
    let wanted = |part| options.parts.is_empty() || options.parts.contains(&part);
    if wanted(Part::Postgres) {
        on_postgres::run(options, postgres)?;
    }
    if wanted(Part::Sqlite) {
        on_sqlite::run(options)?;
    }
    if wanted(Part::Archive) {
        on_archive::run(options, postgres)?;
    }
    if wanted(Part::Shapes) {
        on_shapes::run(options, postgres)?;
    }
    if wanted(Part::Commands) {
        on_commands::run(options, postgres)?;
    }
    if wanted(Part::Latency) {
        on_latency::run(options, postgres)?;
    }
    if wanted(Part::Partitions) {
        on_partitions::run(options, postgres)?;
    }
    if wanted(Part::Runs) {
        on_runs::run(options, postgres)?;
    }
    if wanted(Part::Files) {
        on_files::run(options)?;
    }
    if wanted(Part::Age) {
        on_replication::run(options, postgres)?;
    }
    if wanted(Part::Snapshot) {
        on_snapshot::run(options, postgres)?;
    }
    if wanted(Part::Console) {
        on_console::run()?;
    }
    if wanted(Part::Temporal) {
        on_temporal::run(options, postgres)?;
    }
    if wanted(Part::Mariadb) {
        on_mariadb::run(options)?;
    }
    Ok(())
}
