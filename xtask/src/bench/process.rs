use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::contest::Lap;
use super::tpch::RULE;
use xtask::tools::workspace;

pub fn rowsweep(arguments: &[&str]) -> Command {
    let mut command = Command::new(workspace().join("target/release/rowsweep"));
    command.args(arguments).arg("--yes");
    command
}

pub fn rowsweep_move(database: &str, store: &Path) -> Command {
    let mut command = rowsweep(&["move", database]);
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
    let start = Instant::now();
    let mut child = command.stdout(Stdio::null()).spawn()?;
    let mut peak_bytes = None;
    let status = loop {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let kilobytes = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse::<u64>().ok());
        peak_bytes = peak_bytes.max(kilobytes.map(|kilobytes| kilobytes * 1024));
        match child.try_wait()? {
            Some(status) => break status,
            None => thread::sleep(Duration::from_millis(10)),
        }
    };
    ensure!(status.success(), "{} failed: {status}", command.get_program().display());
    Ok(Lap { time: start.elapsed(), peak_bytes, longest_wait: None })
}
