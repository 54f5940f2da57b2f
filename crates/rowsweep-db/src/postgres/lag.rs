//! How far the replicas of this server are behind.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rowsweep_core::{Error, Result};

use super::link::Link;
use super::target::Target;
use crate::LagMeter;

/// The server's own `replay_lag` is blank while a replica has yet to report, so we also time the positions ourselves.
pub(super) struct Meter {
    target: Arc<Target>,
    link: Option<Link>,
    /// When we saw the server's log at each position that some replica has yet to replay.
    positions: VecDeque<(Instant, u64)>,
    seen: BTreeSet<String>,
}

impl Meter {
    pub fn new(target: Arc<Target>) -> Self {
        Self { target, link: None, positions: VecDeque::new(), seen: BTreeSet::new() }
    }
}

impl LagMeter for Meter {
    fn lag(&mut self) -> Result<Duration> {
        let link = self.link.take().map_or_else(|| Link::connect(&self.target), Ok)?;
        let rows = link.texts(
            "SELECT pg_current_wal_flush_lsn() - '0/0';
             SELECT concat_ws(' at ', application_name, host(client_addr)), state, replay_lsn - '0/0', extract(epoch FROM replay_lag)
             FROM pg_stat_replication WHERE state IS DISTINCT FROM 'backup' AND application_name NOT IN ('pg_basebackup', 'pg_receivewal')",
        )?;
        let idle_slots =
            link.texts("SELECT slot_name FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT active")?;
        self.link = Some(link);
        if let Some(slot) = idle_slots.concat().first() {
            return Err(Error::database(format!("no replica is connected to the slot {slot}")));
        }
        let number = |text: &String| text.parse::<u64>().ok();
        let (now, replicas) =
            (rows.first().and_then(|row| number(&row[0])).unwrap_or(0), rows.get(1..).unwrap_or_default());
        self.positions.push_back((Instant::now(), now));
        if replicas.iter().any(|replica| replica[1].is_empty()) {
            return Err(Error::refused("this role may not see how far replicas are").remedy("GRANT pg_monitor to it."));
        }
        self.seen.extend(replicas.iter().map(|replica| replica[0].clone()));
        if let Some(gone) = self.seen.iter().find(|name| !replicas.iter().any(|replica| replica[0] == **name)) {
            return Err(Error::database(format!("the replica {gone} has disconnected")));
        }
        let replayed = |replica: &Vec<String>| number(&replica[2]).unwrap_or(0);
        let least = replicas.iter().map(replayed).min().unwrap_or(now);
        self.positions.retain(|&(_, position)| position > least);
        let reported =
            replicas.iter().filter(|replica| replayed(replica) < now).filter_map(|replica| replica[3].parse().ok());
        let reported = reported.filter_map(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Ok(reported.chain(self.positions.front().map(|(since, _)| since.elapsed())).max().unwrap_or_default())
    }
}
