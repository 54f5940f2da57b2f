//! Policies: those that the file names, and those that its retentions imply.

mod check;
mod timing;
mod work;

use rowsweep_core::words::nearest;
use rowsweep_core::{Error, Result};
use serde_json::Value;

pub use self::timing::Timing;
use crate::config::{Checked, Config, EACH, Level, PolicyAction, Problem, Settings, stated};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Stated,
    /// It is implied by a dataset's `archive`.
    Retention,
    /// It is implied by a dataset's `age_off`.
    AgeOff,
}

#[derive(Debug, Clone)]
pub struct Policy {
    pub name: String,
    pub origin: Origin,
    /// What it does, which for a move without archival is to purge.
    pub action: PolicyAction,
    pub enabled: bool,
    /// Its own keys, then its dataset's, then the defaults.
    levels: [(Level, Settings); 3],
    /// With every fallback taken.
    pub settings: Settings,
}

/// A retention, unless it is switched off.
fn span_of(retention: &Option<String>) -> Option<&String> {
    retention.as_ref().filter(|span| !["never", "forever", "off"].contains(&span.trim().to_lowercase().as_str()))
}

fn merged(levels: &[(Level, Settings); 3]) -> Settings {
    let keys = levels
        .iter()
        .rev()
        .filter_map(|(_, settings)| if let Value::Object(keys) = stated(settings) { Some(keys) } else { None });
    let mut merged: Settings = serde_json::from_value(keys.flatten().collect()).unwrap_or_default();
    let [(_, own), (_, dataset), _] = levels;
    // A policy can narrow what its dataset allows, and never widen it. The line breaks end any comment.
    if let Some((outer, inner)) = dataset.r#where.as_ref().zip(own.r#where.as_ref()) {
        let [outer, inner] = [outer, inner].map(|sql| sql.trim().trim_end_matches(';'));
        merged.r#where = Some(format!("({outer}\n) AND ({inner}\n)"));
    }
    merged.keep = Some(dataset.keep.iter().chain(&own.keep).flatten().cloned().collect());
    if let Some((_, nearest)) = levels.iter().find(|(_, level)| level.frequency.is_some() || level.schedule.is_some()) {
        (merged.frequency, merged.schedule) = (nearest.frequency.clone(), nearest.schedule.clone());
    }
    if let Some((_, nearest)) = levels.iter().find(|(_, level)| level.database.is_some() || level.databases.is_some()) {
        (merged.database, merged.databases) = (nearest.database.clone(), nearest.databases.clone());
    }
    merged
}

impl Policy {
    fn new(config: &Config, name: String, origin: Origin, own: Settings) -> Checked<Self> {
        let wrong = |key: &str, error| Problem::at(&["policies", &name, key], error);
        let dataset = own.dataset.as_ref().map(|name| Config::named(&config.datasets, "dataset", name)).transpose();
        let dataset = dataset.map_err(|error| wrong("dataset", error))?.cloned().unwrap_or_default();
        let levels = [(Level::Policy, own), (Level::Dataset, dataset), (Level::Defaults, config.defaults.clone())];
        let settings = merged(&levels);
        let action = match settings.action {
            None => {
                return Err(wrong(
                    "action",
                    Error::usage("every policy must say what it does").remedy("Add one, such as action = \"move\"."),
                ));
            }
            Some(PolicyAction::Move) if settings.archival == Some(false) => PolicyAction::Purge,
            Some(action) => action,
        };
        Ok(Self { name, origin, action, enabled: settings.enabled != Some(false), levels, settings })
    }

    fn own(&self) -> &Settings {
        &self.levels[0].1
    }

    /// An error about a key, at the level that gave it.
    pub(crate) fn problem(&self, key: &str, error: Error) -> Problem {
        let dataset = self.settings.dataset.as_deref().unwrap_or_default();
        let giver =
            self.levels.iter().find(|(_, settings)| stated(settings).get(key).is_some()).map(|(level, _)| *level);
        match giver {
            Some(Level::Defaults) => Problem::at(&["defaults", key], error),
            Some(Level::Dataset) => Problem::at(&["datasets", dataset, key], error),
            _ if self.origin != Origin::Stated => Problem::at(&["datasets", dataset], error.context(&self.name)),
            Some(Level::Policy) => Problem::at(&["policies", &self.name, key], error),
            None => Problem::at(&["policies", &self.name], error),
        }
    }

    /// Whether it is a snapshot of many databases into one table.
    pub(crate) fn shares_its_target(&self) -> bool {
        let Settings { databases, to, into, .. } = &self.settings;
        self.action == PolicyAction::Snapshot
            && databases.is_some()
            && !to.iter().chain(into).any(|place| place.contains(EACH))
    }

    pub fn timing(&self) -> Result<Timing> {
        Timing::new(&self.settings)
    }
}

impl Config {
    /// In the order in which they run when due together: what archives comes before what destroys, and the age-off last.
    pub fn all_policies(&self) -> Checked<Vec<Policy>> {
        let stated =
            self.policies.iter().map(|(name, own)| Policy::new(self, name.clone(), Origin::Stated, own.clone()));
        let mut policies = stated.collect::<Checked<Vec<_>>>()?;
        policies.sort_by_key(|policy| policy.action as u8);
        let mut implied = Vec::new();
        for (origin, ending, action) in
            [(Origin::Retention, "expire", PolicyAction::Expire), (Origin::AgeOff, "age-off", PolicyAction::Purge)]
        {
            for dataset in self.datasets.keys() {
                let own = Settings { dataset: Some(dataset.clone()), action: Some(action), ..Settings::default() };
                let policy = Policy::new(self, format!("{dataset}.{ending}"), origin, own)?;
                let has = |actions: &[PolicyAction]| {
                    policies.iter().any(|other| {
                        other.settings.dataset.as_ref() == Some(dataset)
                            && other.settings.to.is_some()
                            && other.own().action.is_some_and(|action| actions.contains(&action))
                    })
                };
                let is_replaced = policies.iter().any(|other| {
                    other.settings.dataset.as_ref() == Some(dataset) && other.action == PolicyAction::Expire
                });
                let is_implied = match origin {
                    Origin::AgeOff => span_of(&policy.settings.age_off).is_some(),
                    _ => {
                        span_of(&policy.settings.archive).is_some()
                            && has(&[PolicyAction::Move, PolicyAction::Copy])
                            && !is_replaced
                    }
                };
                if is_implied && self.policies.contains_key(&policy.name) {
                    return Err(Problem::at(
                        &["policies", &policy.name],
                        Error::usage("the dataset's retention implies a policy of this name"),
                    ));
                }
                implied.extend(is_implied.then_some(policy));
            }
        }
        Ok([policies, implied].concat())
    }

    pub fn policy(&self, name: &str) -> Result<Policy> {
        let policies = self.all_policies()?;
        policies.iter().find(|policy| policy.name == name).cloned().ok_or_else(|| {
            let error = Error::refused(format!("there is no policy {name}"));
            match nearest(name, &policies, |policy| &policy.name) {
                Some(meant) => error.remedy(format!("Did you mean {}?", meant.name)),
                None => error.remedy("`rowsweep policies` lists them, and `rowsweep apply` loads them."),
            }
        })
    }
}
