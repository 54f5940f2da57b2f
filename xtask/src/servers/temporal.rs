//! Temporal's development server, which keeps its workflows in a file.

use std::net::TcpListener;
use std::process::Command;

use anyhow::Result;

use super::{Home, Process};
use crate::tools::{conda, output};

pub struct TemporalServer {
    process: Option<Process>,
    home: Home,
}

impl TemporalServer {
    pub fn start() -> Result<Self> {
        let mut server = Self { process: None, home: Home::new()? };
        server.resume().map(|()| server)
    }

    fn command(&self) -> Result<Command> {
        Ok(self.home.program(conda("temporalio-cli")?.join("temporal")))
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn resume(&mut self) -> Result<()> {
        let metrics = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let flags = format!(
            "server start-dev --headless --db-filename temporal.db --ip 127.0.0.1 --port {} --metrics-port {metrics}",
            self.home.port
        );
        let is_ready =
            || self.home.is_listening() && self.ask("operator namespace describe --namespace default").is_ok();
        self.process = Some(self.home.launch(self.command()?.args(flags.split(' ')), is_ready)?);
        Ok(())
    }

    pub fn address(&self) -> String {
        self.home.address()
    }

    /// What its command line prints for these words.
    pub fn ask(&self, words: &str) -> Result<String> {
        output(self.command()?.args(words.split(' ')).args(["--address", &self.address()]))
    }
}
