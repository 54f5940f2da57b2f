use std::path::PathBuf;

use anyhow::Result;
use mysql::{Conn, OptsBuilder};

use super::{Home, Process};
use crate::tools::{conda, debian_program, output};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flavor {
    MariaDb,
    MySql,
}

pub struct MySqlServer {
    process: Option<Process>,
    program: PathBuf,
    settings: Vec<String>,
    home: Home,
}

impl MySqlServer {
    pub fn start(flavor: Flavor, settings: &[&str]) -> Result<Self> {
        let home = Home::new()?;
        let common = [
            "--no-defaults".to_owned(),
            format!("--datadir={}", home.path("data")),
            format!("--tmpdir={}", home.path("")),
        ];
        let (program, own) = match flavor {
            Flavor::MariaDb => {
                let mut install = home.program(debian_program("mariadb-install-db", "mariadb-server")?);
                output(install.args(&common).args(["--auth-root-authentication-method=normal", "--skip-test-db"]))?;
                (debian_program("mariadbd", "mariadb-server")?, "--character-set-server=utf8mb4")
            }
            Flavor::MySql => {
                let program = conda("mysql-server")?.join("mysqld");
                output(home.program(&program).args(&common).arg("--initialize-insecure"))?;
                (program, "--mysqlx=OFF")
            }
        };
        let place = [
            format!("--port={}", home.port),
            format!("--server-id={}", home.port),
            format!("--socket={}", home.path("socket")),
        ];
        let more = [own, "--bind-address=127.0.0.1"].into_iter().chain(settings.iter().copied()).map(str::to_owned);
        let mut server =
            Self { process: None, program, settings: common.into_iter().chain(place).chain(more).collect(), home };
        server.restart()?;
        Ok(server)
    }

    /// Kills the server, if it runs, and starts it.
    pub fn restart(&mut self) -> Result<()> {
        self.process = None;
        self.process = Some(
            self.home.launch(self.home.program(&self.program).args(&self.settings), || self.connect(None).is_ok())?,
        );
        Ok(())
    }

    pub fn address(&self) -> String {
        self.home.address()
    }

    pub fn socket(&self) -> String {
        self.home.path("socket")
    }

    pub fn connect(&self, database: Option<&str>) -> Result<Conn> {
        let place = OptsBuilder::new().ip_or_hostname(Some("127.0.0.1")).tcp_port(self.home.port).prefer_socket(false);
        Ok(Conn::new(place.user(Some("root")).db_name(database))?)
    }
}
