//! The configuration that was last applied, and how far each policy's schedule has come.

use std::collections::HashMap;

use jiff::Timestamp;
use rowsweep_core::{Error, Result};

use super::{Catalog, Row, Write, params, time};
use crate::Policy;
use crate::config::Config;

/// When a policy got its schedule, and when its last scheduled run began.
pub(crate) type Turns = HashMap<String, (Timestamp, Option<Timestamp>)>;

impl Catalog {
    fn parsed(&self, text: &str) -> Result<Config> {
        serde_json::from_str(text)
            .map_err(|error| self.failed(Error::store(format!("its policies are unreadable: {error}"))))
    }

    pub fn config(&self) -> Result<Config> {
        self.parsed(&self.read(|catalog| catalog.row("SELECT config FROM config", &[])?.get::<String>(0))?)
    }

    /// Replaces the configuration, unless it is no longer the one that was `seen`.
    pub fn save_config(&self, seen: &Config, config: &Config) -> Result<()> {
        let schedule = |policy: &Policy| Ok((policy.name.clone(), policy.timing()?.description));
        let schedules = config
            .all_policies()?
            .iter()
            .filter(|policy| policy.enabled)
            .map(schedule)
            .collect::<Result<HashMap<_, _>>>()?;
        let is_saved = self.write(Write::Durable, |catalog| {
            let current: String = catalog.row("UPDATE config SET config = config RETURNING config", &[])?.get(0)?;
            if self.parsed(&current).is_ok_and(|current| current != *seen) {
                return Ok(false);
            }
            catalog.execute("UPDATE config SET config = ?1", params![config.to_value().to_string()])?;
            // A policy has missed no run of a schedule that it did not have yet, or while it was disabled.
            for turn in catalog.rows("SELECT policy, schedule FROM turns", &[])? {
                let policy: String = turn.get(0)?;
                if schedules.get(&policy) != Some(&turn.get(1)?) {
                    catalog.execute("DELETE FROM turns WHERE policy = ?1", params![policy])?;
                }
            }
            for (name, schedule) in &schedules {
                catalog.execute(
                    "INSERT INTO turns VALUES (?1, ?2, ?3, NULL) ON CONFLICT DO NOTHING",
                    params![name, schedule, Timestamp::now().as_microsecond()],
                )?;
            }
            Ok(true)
        })?;
        if !is_saved {
            return Err(
                Error::refused("somebody else changed the policies meanwhile").remedy("Look at them, and try again.")
            );
        }
        let mut stopped =
            seen.all_policies().unwrap_or_default().into_iter().filter(|policy| !schedules.contains_key(&policy.name));
        stopped.try_for_each(|policy| self.end_dispatch(&policy.name).map(drop))
    }

    pub(crate) fn turns(&self) -> Result<Turns> {
        self.read(|catalog| {
            let turn = |row: &Row| Ok((row.get(0)?, (time(row.get(1)?), row.get::<Option<i64>>(2)?.map(time))));
            catalog.rows("SELECT policy, since, last_run FROM turns", &[])?.iter().map(turn).collect()
        })
    }

    pub(crate) fn record_turn(&self, policy: &str, began: Timestamp) -> Result<()> {
        let values = params![began.as_microsecond(), policy];
        self.write(Write::Durable, |catalog| {
            catalog.execute("UPDATE turns SET last_run = ?1 WHERE policy = ?2", values)
        })
    }
}
