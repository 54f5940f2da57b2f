//! The configuration that was last applied, and how far each policy's schedule has come.

use std::collections::HashMap;

use jiff::Timestamp;
use rowsweep_core::{Error, Result};
use rusqlite::params;

use super::{Catalog, Write, time};
use crate::Policy;
use crate::config::Config;

/// When a policy got its schedule, and when its last scheduled run began.
pub(crate) type Turns = HashMap<String, (Timestamp, Option<Timestamp>)>;

impl Catalog {
    fn parsed(&self, text: &str) -> Result<Config> {
        serde_json::from_str(text).map_err(|error| self.failed(&format!("its policies are unreadable: {error}")))
    }

    pub fn config(&self) -> Result<Config> {
        self.parsed(
            &self.read(|catalog| catalog.query_row("SELECT config FROM config", [], |row| row.get::<_, String>(0)))?,
        )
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
            let current: String = catalog.query_row("SELECT config FROM config", [], |row| row.get(0))?;
            if self.parsed(&current).is_ok_and(|current| current != *seen) {
                return Ok(false);
            }
            catalog.execute("UPDATE config SET config = ?", [config.to_value().to_string()])?;
            // A policy has missed no run of a schedule that it did not have yet, or while it was disabled.
            let stale = "DELETE FROM turns WHERE (policy, schedule) NOT IN (SELECT key, value FROM json_each(?))";
            catalog.execute(stale, [serde_json::json!(schedules).to_string()])?;
            for (name, schedule) in &schedules {
                catalog.execute(
                    "INSERT OR IGNORE INTO turns VALUES (?, ?, ?, NULL)",
                    params![name, schedule, Timestamp::now().as_microsecond()],
                )?;
            }
            Ok(true)
        })?;
        is_saved.then_some(()).ok_or_else(|| {
            Error::refused("somebody else changed the policies meanwhile").remedy("Look at them, and try again.")
        })
    }

    pub(crate) fn turns(&self) -> Result<Turns> {
        self.read(|catalog| {
            let turn =
                |row: &rusqlite::Row| Ok((row.get(0)?, (time(row.get(1)?), row.get::<_, Option<i64>>(2)?.map(time))));
            catalog.prepare_cached("SELECT policy, since, last_run FROM turns")?.query_map([], turn)?.collect()
        })
    }

    pub(crate) fn record_turn(&self, policy: &str, began: Timestamp) -> Result<()> {
        let values = params![began.as_microsecond(), policy];
        self.write(Write::Durable, |catalog| {
            catalog.execute("UPDATE turns SET last_run = ? WHERE policy = ?", values).map(drop)
        })
    }
}
