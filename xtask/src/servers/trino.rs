//! One Trino node, with the catalog `delta`, which reads folders and an S3 server.

use std::fs;

use anyhow::Result;

use super::{Home, Process, give_to_server, s3_variables};
use crate::tools::conda;

pub struct TrinoServer {
    _process: Process,
    home: Home,
}

impl TrinoServer {
    pub fn start(s3_address: &str) -> Result<Self> {
        let (home, bin) = (Home::new()?, conda("trino-server")?);
        let (trino, variables) = (bin.join("../opt/trino-server"), s3_variables(s3_address));
        let variable = |wanted: &str| variables.iter().find(|(name, _)| *name == wanted).map_or("", |(_, value)| value);
        for folder in ["etc/catalog", "plugin", "metastore"] {
            fs::create_dir_all(home.path(folder))?;
        }
        give_to_server(home.path("metastore").as_ref())?;
        // Each of the other plugins would add to the start.
        std::os::unix::fs::symlink(trino.join("plugin/delta-lake"), home.path("plugin/delta-lake"))?;
        let node = format!(
            "coordinator=true\nhttp-server.http.port={}\ndiscovery.uri=http://{}\nnode.bind-ip=127.0.0.1\n",
            home.port,
            home.address()
        );
        fs::write(
            home.path("etc/config.properties"),
            node + "node.environment=test\nnode.internal-address=127.0.0.1\n",
        )?;
        let catalog = format!(
            "connector.name=delta_lake\nhive.metastore=file\nhive.metastore.catalog.dir=file://{}\ndelta.register-table-procedure.enabled=true
             hive.s3.endpoint=http://{s3_address}\nhive.s3.path-style-access=true\nhive.s3.region=us-east-1\nhive.s3.aws-access-key={}\nhive.s3.aws-secret-key={}\n",
            home.path("metastore"),
            variable("AWS_ACCESS_KEY_ID"),
            variable("AWS_SECRET_ACCESS_KEY"),
        );
        fs::write(home.path("etc/catalog/delta.properties"), catalog)?;

        let mut java = home.program(bin.join("java"));
        java.args([
            "-Xmx2G",
            "-XX:+UseG1GC",
            "-XX:TieredStopAtLevel=1",
            "-Djdk.attach.allowAttachSelf=true",
            "-Dconfig=etc/config.properties",
            "-cp",
        ]);
        java.arg(trino.join("lib/*")).arg("io.trino.server.TrinoServer").env("AWS_EC2_METADATA_DISABLED", "true");
        let has_started = || fs::read_to_string(home.path("output")).is_ok_and(|log| log.contains("SERVER STARTED"));
        Ok(Self { _process: home.launch(&mut java, has_started)?, home })
    }

    pub fn url(&self) -> String {
        format!("http://{}/delta", self.home.address())
    }
}
