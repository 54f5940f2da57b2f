//! A mail server that keeps what it gets, and lets only one login in, over TLS.

use std::net::{TcpListener, TcpStream};

use anyhow::Result;

use super::{Certificates, Home, Process};
use crate::tools::{conda, http_client};

pub struct Mailpit {
    _process: Process,
    home: Home,
    api: String,
}

impl Mailpit {
    pub const LOGIN: &str = "rowsweep:s3cret@mail";

    /// It speaks TLS from the start if `is_implicit`, and else asks for STARTTLS.
    pub fn start(certificates: &Certificates, is_implicit: bool) -> Result<Self> {
        let (home, api) = (Home::new()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string());
        let mut mailpit = home.program(conda("mailpit")?.join("mailpit"));
        mailpit.args([
            "--smtp",
            &home.address(),
            "--listen",
            &api,
            "--database",
            "mail.db",
            "--disable-version-check",
            "--smtp-disable-rdns",
        ]);
        mailpit.args([
            "--smtp-tls-cert",
            &certificates.path("server.pem"),
            "--smtp-tls-key",
            &certificates.path("server.key"),
        ]);
        mailpit
            .arg(if is_implicit { "--smtp-require-tls" } else { "--smtp-require-starttls" })
            .env("MP_SMTP_AUTH", Self::LOGIN);
        let process = home.launch(&mut mailpit, || home.is_listening() && TcpStream::connect(&api).is_ok())?;
        Ok(Self { _process: process, home, api })
    }

    pub fn port(&self) -> u16 {
        self.home.port
    }

    /// The JSON that its API has at a path.
    pub fn get(&self, path: &str) -> Result<String> {
        Ok(http_client().get(format!("http://{}/api/v1/{path}", self.api)).call()?.body_mut().read_to_string()?)
    }
}
