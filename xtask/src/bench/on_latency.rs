//! What an application feels of a sweep: pgbench's own workload, on the same server, at a steady rate.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use xtask::servers::PostgresServer;
use xtask::tools::output;

use super::Options;
use super::on_postgres::{by_hand, fresh_copy, into_archive_table, load};
use super::process::{rowsweep_move, timed};

const RATE: &str = "--rate=200";

/// The transactions' latencies during `work`, in milliseconds and in order. They include any wait for their turn.
fn latencies(bin: &Path, url: &str, work: &dyn Fn() -> Result<()>) -> Result<Vec<f64>> {
    let logs = tempfile::tempdir()?;
    let mut pgbench = Command::new(bin.join("pgbench"));
    pgbench.args([RATE, "--client=4", "--time=3600", "--no-vacuum", "--log", url]).current_dir(logs.path());
    let mut pgbench = pgbench.stdout(Stdio::null()).spawn()?;
    let outcome = work();
    // This is how it learns that its time is up.
    output(Command::new("sh").args(["-c", &format!("kill -ALRM {}", pgbench.id())]))?;
    pgbench.wait()?;
    let log = std::fs::read_to_string(std::fs::read_dir(logs.path())?.next().context("pgbench left no log")??.path())?;
    let mut all =
        Vec::from_iter(log.lines().filter_map(|line| Some(line.split(' ').nth(2)?.parse::<f64>().ok()? / 1000.0)));
    all.sort_by(f64::total_cmp);
    outcome.map(|()| all)
}

pub fn run(options: &Options, bin: &Path) -> Result<()> {
    let (server, scratch) = (PostgresServer::start(bin, &[])?, tempfile::tempdir()?);
    load(&server, options.scale, scratch.path())?;
    output(Command::new(bin.join("pgbench")).args([
        "--initialize",
        "--scale=10",
        &server.url("postgres", "original"),
    ]))?;
    let (url, store) = (server.url("postgres", "work"), scratch.path().join("store"));
    let sweep = |flags: &[&str]| {
        let mut command = rowsweep_move(&url, &store);
        command.args(flags);
        timed(command).map(drop)
    };
    let idle = || {
        std::thread::sleep(Duration::from_secs(4));
        Ok(())
    };
    let works: [(&str, &dyn Fn() -> Result<()>); 4] = [
        ("nothing", &idle),
        ("rowsweep move", &|| sweep(&[])),
        ("rowsweep move --workers 1", &|| sweep(&["--workers", "1"])),
        ("archive table", &|| by_hand(&server, 1, into_archive_table)),
    ];
    let mut measured = works.map(|_| Vec::new());
    for _ in 0..options.rounds.max(1) {
        for ((_, work), rounds) in works.iter().zip(&mut measured) {
            fresh_copy(&server, &store)?;
            rounds.extend(latencies(bin, &url, work)?);
        }
    }
    println!(
        "\npgbench {RATE}, in milliseconds\n  {:<28}{:>14}{:>8}{:>8}{:>9}",
        "beside", "transactions", "median", "p99", "longest"
    );
    for ((name, _), mut all) in works.into_iter().zip(measured) {
        all.sort_by(f64::total_cmp);
        let [median, p99, longest] = [50, 99, 100]
            .map(|percent| all.get(all.len().saturating_sub(1) * percent / 100).copied().unwrap_or(f64::NAN));
        println!("  {name:<28}{:>14}{median:>8.1}{p99:>8.1}{longest:>9.1}", all.len());
    }
    Ok(())
}
