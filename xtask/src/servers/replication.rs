//! MySQL and MariaDB servers that replicate by GTID.

use anyhow::Result;
use mysql::prelude::Queryable;

use super::{Flavor, MySqlServer};

impl MySqlServer {
    /// A server that can be a source, or a replica that passes on what it applies.
    pub fn start_logging(flavor: Flavor, settings: &[&str]) -> Result<Self> {
        let own: &[&str] = match flavor {
            Flavor::MariaDb => &["--log-slave-updates"],
            Flavor::MySql => &["--gtid-mode=ON", "--enforce-gtid-consistency=ON", "--performance-schema=OFF"],
        };
        Self::start(flavor, &[&["--log-bin=log", "--report-host=127.0.0.1"], own, settings].concat())
    }

    pub fn follow(&self, source: &Self, flavor: Flavor) -> Result<()> {
        let port = source.address().rsplit(':').next().unwrap_or_default().to_owned();
        let change = match flavor {
            Flavor::MariaDb => format!(
                "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root', MASTER_USE_GTID = slave_pos"
            ),
            Flavor::MySql => format!(
                "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1"
            ),
        };
        let mut connection = self.connect(None)?;
        Ok(["STOP REPLICA", &change, "START REPLICA"]
            .iter()
            .try_for_each(|statement| connection.query_drop(statement))?)
    }
}
