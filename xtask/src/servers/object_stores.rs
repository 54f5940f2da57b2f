//! An S3 server and an Azure one, each with a bucket named `archive`.

use std::process::Command;

use anyhow::Result;

use super::{Home, Process, give_to_server};
use crate::tools::{conda, debian_program, npm, output, python, workspace};

const USER: &str = "rowsweep";
/// Made up, and in base 64 as Azure wants it.
const KEY: &str = "cm93c3dlZXAgdGVzdCBrZXkh";

pub struct ObjectServer {
    _process: Process,
    home: Home,
}

/// With keys and an endpoint set, no request goes anywhere else.
pub fn s3_variables(address: &str) -> Vec<(&'static str, String)> {
    let fixed = [
        ("AWS_ACCESS_KEY_ID", USER),
        ("AWS_SECRET_ACCESS_KEY", KEY),
        ("AWS_REGION", "us-east-1"),
        ("NO_PROXY", "127.0.0.1"),
    ];
    fixed
        .map(|(name, value)| (name, value.to_owned()))
        .into_iter()
        .chain([("AWS_ENDPOINT_URL", format!("http://{address}"))])
        .collect()
}

pub fn azure_variables(address: &str) -> Vec<(&'static str, String)> {
    vec![(
        "AZURE_STORAGE_CONNECTION_STRING",
        format!("AccountName={USER};AccountKey={KEY};BlobEndpoint=http://{address}/{USER}"),
    )]
}

impl ObjectServer {
    pub fn minio() -> Result<Self> {
        let home = Home::new()?;
        for folder in ["data", "data/archive"].map(|name| home.path(name)) {
            std::fs::create_dir(&folder)?;
            give_to_server(folder.as_ref())?;
        }
        let mut minio = home.program(conda("minio-server")?.join("minio"));
        minio.args(["server", "data", "--address", &home.address()]);
        minio.envs([
            ("MINIO_ROOT_USER", USER),
            ("MINIO_ROOT_PASSWORD", KEY),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
        ]);
        let is_ready = || std::fs::read_to_string(home.path("output")).is_ok_and(|output| output.contains("API:"));
        Ok(Self { _process: home.launch(&mut minio, is_ready)?, home })
    }

    pub fn azurite() -> Result<Self> {
        let (home, (node, programs)) = (Home::new()?, npm("azurite@3.33")?);
        let mut azurite = Command::new(node);
        azurite.arg(programs.join("azurite-blob")).args([
            "--inMemoryPersistence",
            "--silent",
            "--skipApiVersionCheck",
            "--blobHost=127.0.0.1",
        ]);
        azurite
            .arg(format!("--blobPort={}", home.port))
            .env("AZURITE_ACCOUNTS", format!("{USER}:{KEY}"))
            .current_dir(home.folder.path());
        let process = home.launch(&mut azurite, || home.is_listening())?;
        output(Command::new(python()?).arg(workspace().join("xtask/python/create_container.py")).args([
            &home.address(),
            USER,
            KEY,
            "archive",
        ]))?;
        Ok(Self { _process: process, home })
    }

    /// Switches on versioning in an S3 server's bucket.
    pub fn keep_versions(&self) -> Result<()> {
        let (url, body) = (
            format!("http://{}/archive?versioning=", self.address()),
            "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>",
        );
        let mut curl = Command::new(debian_program("curl", "curl")?);
        curl.args([
            "--fail-with-body",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--user",
            &format!("{USER}:{KEY}"),
        ]);
        output(curl.args([
            "--request",
            "PUT",
            "--header",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            "--data-binary",
            body,
            &url,
        ]))
        .map(drop)
    }

    pub fn address(&self) -> String {
        self.home.address()
    }
}
