use std::io::Seek;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;

use super::contest::Lap;
use super::tpch::RULE;
use xtask::tools::{output, workspace};

/// On the same disk as the rest, and not the user's own.
pub fn catalog() -> PathBuf {
    workspace().join("target/bench/catalog.db")
}

pub fn rowsweep(arguments: &[&str]) -> Command {
    let mut command = Command::new(workspace().join("target/release/rowsweep"));
    command.args(arguments).arg("--yes").env("ROWSWEEP_CATALOG", catalog());
    command
}

/// The command that applies a policy file with this text.
pub fn apply(text: &str) -> Result<Command> {
    let file = workspace().join("target/bench-policies.toml");
    std::fs::write(&file, text)?;
    Ok(rowsweep(&["apply", &file.to_string_lossy()]))
}

pub fn rowsweep_move(database: &str, store: &Path) -> Command {
    rowsweep_archiving("move", database, store)
}

pub fn rowsweep_archiving(action: &str, database: &str, store: &Path) -> Command {
    let mut command = rowsweep(&[action, database]);
    command.args(RULE).arg("--to").arg(store);
    command
}

pub fn rowsweep_restore(database: &str, store: &Path) -> Command {
    let mut command = rowsweep(&["restore", "--to", database]);
    command.arg(store);
    command
}

/// Runs a whole process, and watches its peak resident memory where Linux shows it.
pub fn timed(mut command: Command) -> Result<Lap> {
    let (mut errors, start) = (tempfile::tempfile()?, Instant::now());
    let mut child = command.stdout(Stdio::null()).stderr(errors.try_clone()?).spawn()?;
    let mut peak_bytes = None;
    let status = loop {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let kilobytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
        peak_bytes = peak_bytes.max(kilobytes.map(|kilobytes| kilobytes * 1024));
        match child.try_wait()? {
            Some(status) => break status,
            None => thread::sleep(Duration::from_millis(2).max(start.elapsed() / 200).min(Duration::from_millis(10))),
        }
    };
    let time = start.elapsed();
    errors.rewind()?;
    ensure!(status.success(), "{} failed: {}", command.get_program().display(), std::io::read_to_string(errors)?);
    Ok(Lap { time, peak_bytes, longest_wait: None })
}

/// Prints the share of the last job's time that its workers spent on the audit.
pub fn print_audit_cost() -> Result<()> {
    let listed: Value = serde_json::from_str(&output(&mut rowsweep(&["jobs", "--json", "--limit", "1"]))?)?;
    let seconds = |field: &str| listed["jobs"][0][format!("{field}_seconds")].as_f64();
    if let Some((audit, all)) = seconds("audit").zip(seconds("duration")) {
        println!("  the audit took {:.0} ms of one move's {all:.2} s: {:.1}%", 1000.0 * audit, 100.0 * audit / all);
    }
    Ok(())
}
