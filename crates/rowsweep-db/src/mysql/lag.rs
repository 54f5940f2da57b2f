//! How far the replicas of this server are behind. Only a replica knows, so we ask each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rowsweep_core::{Error, Result};

use super::Server;
use super::link::Link;
use super::target::Target;
use crate::LagMeter;

const NAME_THEM: &str = "Name each replica by --replica URL, with a user that may run SHOW REPLICA STATUS.";

pub(super) struct Meter {
    server: Arc<Server>,
    /// Unless the user named the replicas, the server is asked for them each time. One that leaves stays on the list.
    discovers: bool,
    source: Option<Link>,
    replicas: BTreeMap<String, (Target, Option<Link>)>,
}

impl Meter {
    pub fn new(server: Arc<Server>, urls: &[String]) -> Result<Self> {
        let named = urls.iter().map(|url| Target::parse(url).map(|target| (target.place(), (target, None))));
        Ok(Self { server, discovers: urls.is_empty(), source: None, replicas: named.collect::<Result<_>>()? })
    }

    fn discover(&mut self) -> Result<()> {
        let mut source = self.source.take().map_or_else(|| Link::connect(&self.server.target), Ok)?;
        let listed = source.records(if self.server.is_mariadb { "SHOW REPLICA HOSTS" } else { "SHOW REPLICAS" })?;
        self.source = Some(source);
        for replica in listed {
            if replica("Host").is_empty() {
                return Err(Error::refused("a replica has no report_host to be reached at"));
            }
            let target = self.server.target.at(&replica("Host"), &replica("Port"));
            self.replicas.entry(target.place()).or_insert((target, None));
        }
        Ok(())
    }
}

impl LagMeter for Meter {
    fn lag(&mut self) -> Result<Duration> {
        if self.discovers {
            self.discover().map_err(|error| error.remedy(NAME_THEM))?;
        }
        let (statement, column) = match self.server.is_mariadb {
            true => ("SHOW ALL REPLICAS STATUS", "Seconds_Behind_Master"),
            false => ("SHOW REPLICA STATUS", "Seconds_Behind_Source"),
        };
        let mut most = 0;
        for (place, (target, kept)) in &mut self.replicas {
            let mut link =
                kept.take().map_or_else(|| Link::connect(target), Ok).map_err(|error| error.remedy(NAME_THEM))?;
            let channels = link.records(statement).map_err(|error| error.context(place).remedy(NAME_THEM))?;
            *kept = Some(link);
            let seconds: Option<Vec<u64>> = channels.iter().map(|channel| channel(column).parse().ok()).collect();
            let seconds = seconds.and_then(|seconds| seconds.into_iter().max());
            most = most.max(seconds.ok_or_else(|| Error::database(format!("the replica {place} is not replicating")))?);
        }
        Ok(Duration::from_secs(most))
    }
}
