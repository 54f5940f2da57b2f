use anyhow::{Context, Result};

use super::{Home, Process};
use crate::tools::debian_program;

/// A pooler in transaction mode.
pub struct PgBouncer {
    _process: Process,
    home: Home,
}

impl PgBouncer {
    pub fn start(server: &str, role: &str) -> Result<Self> {
        let (home, (host, port)) = (Home::new()?, server.split_once(':').context("the server's address has no port")?);
        std::fs::write(home.path("users"), format!("\"{role}\" \"\"\n"))?;
        let settings = format!(
            "[databases]\n* = host={host} port={port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\n\
             auth_type = trust\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\n",
            home.port
        );
        std::fs::write(home.path("pgbouncer.ini"), settings)?;
        let process = home
            .launch(home.program(debian_program("pgbouncer", "pgbouncer")?).arg("pgbouncer.ini"), || {
                home.is_listening()
            })?;
        Ok(Self { _process: process, home })
    }

    pub fn address(&self) -> String {
        self.home.address()
    }
}
