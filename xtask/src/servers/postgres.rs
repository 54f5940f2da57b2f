use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use postgres::{Client, NoTls};

use super::Home;
use crate::tools::{apt_install, conda, on_path, output};

pub struct PostgresServer {
    pub bin: PathBuf,
    home: Home,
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

impl PostgresServer {
    /// The folder with the machine's own PostgreSQL, which is installed if it has none.
    pub fn usual() -> Result<PathBuf> {
        let from_apt = || apt_install("postgresql").and_then(|()| installed().context("the package has no initdb"));
        (installed().map_or_else(from_apt, Ok).or_else(|_| Self::newest()))
            .context("could not install PostgreSQL: install it yourself, and pass --postgres DIR")
    }

    pub fn newest() -> Result<PathBuf> {
        conda("postgresql")
    }

    pub fn start(bin: &Path, settings: &[&str]) -> Result<Self> {
        let server = Self { bin: bin.to_owned(), home: Home::new()? };
        output(server.program("initdb").args([
            "--pgdata=data",
            "--username=postgres",
            "--auth=trust",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        ]))?;
        server.boot(settings)
    }

    pub fn start_standby(&self) -> Result<Self> {
        let standby = Self { bin: self.bin.clone(), home: Home::new()? };
        let source = self.url("postgres", "postgres");
        output(standby.program("pg_basebackup").args([
            "--pgdata=data",
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
            "--dbname",
            &source,
        ]))?;
        standby.boot(&["fsync=off", "wal_level=logical"])
    }

    fn boot(self, settings: &[&str]) -> Result<Self> {
        let own = [
            format!("port={}", self.home.port),
            "listen_addresses=127.0.0.1".to_owned(),
            format!("unix_socket_directories={}", self.socket_folder()),
        ];
        let options: String = own
            .iter()
            .map(String::as_str)
            .chain(settings.iter().copied())
            .map(|setting| format!(" -c {setting}"))
            .collect();
        self.control(&["start", "--options", &options])?;
        Ok(self)
    }

    /// Runs `pg_ctl`.
    pub fn control(&self, arguments: &[&str]) -> Result<()> {
        output(self.program("pg_ctl").args(arguments).args(["--wait", "--pgdata=data", "--log=log"])).map(drop)
    }

    /// Replaces `pg_hba.conf`.
    pub fn allow_only(&self, rules: &str) -> Result<()> {
        std::fs::write(self.home.path("data/pg_hba.conf"), rules)?;
        self.control(&["restart"])
    }

    fn program(&self, name: &str) -> Command {
        self.home.program(self.bin.join(name))
    }

    pub fn address(&self) -> String {
        self.home.address()
    }

    pub fn socket_folder(&self) -> String {
        self.home.folder.path().display().to_string()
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
        let _ = self.control(&["stop", "--mode=immediate"]);
    }
}
