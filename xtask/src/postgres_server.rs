//! A PostgreSQL server of our own, on loopback, that lasts as long as this value.

use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use postgres::{Client, NoTls};
use tempfile::TempDir;

use crate::tools::{apt_install, conda, is_root, on_path, output};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;

pub struct PostgresServer {
    pub bin: PathBuf,
    folder: TempDir,
    port: u16,
}

fn installed() -> Option<PathBuf> {
    let debian = std::fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten()
        .map(|version| version.path().join("bin"));
    let on_path = on_path("initdb").and_then(|initdb| Some(initdb.canonicalize().ok()?.parent()?.to_owned()));
    on_path.or_else(|| debian.filter(|bin| bin.join("initdb").exists()).max())
}

fn find_or_install() -> Result<PathBuf> {
    let from_apt = || apt_install("postgresql").and_then(|()| installed().context("the package has no initdb"));
    (installed().map_or_else(from_apt, Ok).or_else(|_| conda("postgresql")))
        .context("could not install PostgreSQL: install it yourself, and pass --postgres DIR")
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

impl PostgresServer {
    pub fn start(bin: Option<PathBuf>, settings: &[&str]) -> Result<Self> {
        let server =
            Self { bin: bin.map_or_else(find_or_install, Ok)?, folder: tempfile::tempdir()?, port: free_port()? };
        if is_root() {
            std::os::unix::fs::chown(server.folder.path(), Some(NOBODY), Some(NOBODY))?;
        }
        output(server.program("initdb").args([
            "--pgdata=data",
            "--username=postgres",
            "--auth=trust",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        ]))?;
        let own = [
            format!("port={}", server.port),
            "listen_addresses=127.0.0.1".to_owned(),
            "unix_socket_directories=''".to_owned(),
        ];
        let options: String = own
            .iter()
            .map(String::as_str)
            .chain(settings.iter().copied())
            .map(|setting| format!(" -c {setting}"))
            .collect();
        output(server.program("pg_ctl").args([
            "start",
            "--wait",
            "--pgdata=data",
            "--log=log",
            "--options",
            &options,
        ]))?;
        eprintln!("{} is listening on {}", output(server.program("postgres").arg("--version"))?, server.address());
        Ok(server)
    }

    fn program(&self, name: impl AsRef<Path>) -> Command {
        let mut command = Command::new(self.bin.join(name));
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(self.folder.path());
        command
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self, role: &str, database: &str) -> String {
        format!("postgresql://{role}@{}/{database}", self.address())
    }

    pub fn connect(&self, database: &str) -> Result<Client> {
        Ok(Client::connect(&self.url("postgres", database), NoTls)?)
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        let _ = output(self.program("pg_ctl").args(["stop", "--pgdata=data", "--mode=immediate"]));
    }
}
