//! Each server has a temporary folder and a free port, and lasts as long as its value.

mod certificates;
mod mailpit;
mod mysql;
mod object_stores;
mod pgbouncer;
mod postgres;
mod replication;
mod temporal;
mod trino;

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub use self::certificates::Certificates;
pub use self::mailpit::Mailpit;
pub use self::mysql::{Flavor, MySqlServer};
pub use self::object_stores::{ObjectServer, azure_variables, s3_variables};
pub use self::pgbouncer::PgBouncer;
pub use self::postgres::PostgresServer;
pub use self::temporal::TemporalServer;
pub use self::trino::TrinoServer;
use crate::tools::is_root;

/// Some servers refuse to run as root.
const NOBODY: u32 = 65_534;

/// Where one server lives.
struct Home {
    folder: TempDir,
    port: u16,
}

impl Home {
    fn new() -> Result<Self> {
        let home = Self { folder: tempfile::tempdir()?, port: TcpListener::bind("127.0.0.1:0")?.local_addr()?.port() };
        give_to_server(home.folder.path())?;
        Ok(home)
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    fn program(&self, path: impl AsRef<Path>) -> Command {
        let mut command = Command::new(path.as_ref());
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(self.folder.path()).env("HOME", self.folder.path());
        command
    }

    fn is_listening(&self) -> bool {
        TcpStream::connect(self.address()).is_ok()
    }

    /// Starts a server that stays in the foreground, and waits until it `is_ready`.
    fn launch(&self, command: &mut Command, is_ready: impl Fn() -> bool) -> Result<Process> {
        let (log, name) = (File::create(self.path("output"))?, command.get_program().display().to_string());
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        let (mut process, started) =
            (Process(child.with_context(|| format!("could not start {name}"))?), Instant::now());
        while !is_ready() {
            let is_coming = process.0.try_wait()?.is_none() && started.elapsed() < Duration::from_secs(180);
            ensure!(is_coming, "{name} did not come up:\n{}", std::fs::read_to_string(self.path("output"))?);
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(process)
    }
}

fn give_to_server(path: &Path) -> Result<()> {
    if is_root() {
        std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY))?;
    }
    Ok(())
}

/// It is killed when dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
