//! What each policy of a configuration would take, were it saved.

use rowsweep_core::{Count, Error, ErrorKind, Result};
use serde::Serialize;

use crate::config::{Checked, Config, PolicyAction, References};
use crate::{Cycle, Policy, Preview, Runner};

/// Of a policy's databases. The rows of the rest are estimated.
const MOST_PLANNED: usize = 20;

#[derive(Debug, Clone, Serialize)]
pub struct Outlook {
    pub policy: String,
    pub action: PolicyAction,
    pub enabled: bool,
    pub schedule: String,
    /// The roots that are due now, where that is known, and the rows that would go with them, themselves included.
    pub due: Option<Count>,
    pub rows: Option<Count>,
    /// Those that a `prune` would remove.
    pub files: u64,
    /// Why it is not known.
    pub warning: Option<String>,
}

impl Runner<'_> {
    /// Plans a policy, and changes nothing. The second part is what kept it from being planned.
    pub fn outlook(&self, config: &Config, policy: &Policy) -> (Outlook, Result<()>) {
        let (mut due, mut rows, mut files) = (Count::default(), Count::default(), 0);
        let mut count = |preview: Preview| {
            rows = rows + preview.rows();
            match preview {
                Preview::Plan(plan) => due = plan.forecasts.iter().fold(due, |sum, forecast| sum + forecast.going),
                Preview::Restore(report)
                | Preview::Compaction(report)
                | Preview::Removal(_, report)
                | Preview::Transfer(_, report) => {
                    due.rows += report.tables.first().map_or(0, |root| root.rows.attempted);
                    files += report.files.removed;
                }
            }
            Ok(())
        };
        let (cycle, tenants) = (Cycle::new(config, policy), config.tenants(policy));
        let sampled = Vec::from_iter(tenants.iter().step_by(tenants.len().div_ceil(MOST_PLANNED)));
        let planned = sampled.iter().try_for_each(|tenant| {
            cycle.orders(**tenant)?.iter().try_for_each(|order| self.preview(order, &mut count))
        });
        if sampled.len() < tenants.len() {
            [due, rows] =
                [due, rows].map(|own| Count::estimate(own.rows as f64 * tenants.len() as f64 / sampled.len() as f64));
        }
        let outlook = Outlook {
            policy: policy.name.clone(),
            action: policy.action,
            enabled: policy.enabled,
            schedule: policy.timing().map(|timing| timing.description).unwrap_or_default(),
            due: planned.is_ok().then_some(due),
            rows: planned.is_ok().then_some(rows),
            files,
            warning: planned.as_ref().err().map(|error| error.message.clone()),
        };
        (outlook, planned)
    }

    /// Fails if an enabled policy that is new or changed would be refused. One that can't be reached from here, or
    /// that is as it was, only gets a warning: it must not keep anybody from saving something else.
    pub fn outlooks(
        &self,
        current: &Config,
        config: &Config,
        wanted: impl Fn(&Policy) -> bool,
    ) -> Checked<Vec<Outlook>> {
        let (earlier, policies) = (current.all_policies().unwrap_or_default(), config.all_policies()?);
        let outlook = |policy: &Policy| {
            let (outlook, planned) = self.outlook(config, policy);
            let written = |config: &Config, policy, all| {
                format!(
                    "{:?}",
                    Vec::from_iter(
                        config
                            .tenants(policy)
                            .into_iter()
                            .map(|tenant| config.resolve(policy, tenant, all, References::Keep).ok())
                    )
                )
            };
            let is_as_it_was = || {
                earlier.iter().any(|old| {
                    old.name == policy.name
                        && old.enabled
                        && written(current, old, &earlier) == written(config, policy, &policies)
                })
            };
            let is_fatal = |error: &Error| match error.kind {
                ErrorKind::Cancelled => true,
                ErrorKind::Usage | ErrorKind::Refused => {
                    policy.enabled && policy.action != PolicyAction::Prune && !is_as_it_was()
                }
                _ => false,
            };
            planned.err().filter(is_fatal).map_or(Ok(outlook), |error| Err(policy.problem("", error)))
        };
        policies.iter().filter(|policy| wanted(policy)).map(outlook).collect()
    }
}
