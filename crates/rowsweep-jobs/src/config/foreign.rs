//! What other tools export: DeltaFi's delete policies, and the deletion modes of an IBM Optim flow.

use rowsweep_core::Error;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::keys::parsed;
use super::{Checked, Config, DeletionMode, Figure, PolicyAction, Problem, Proposal, Settings};

/// `None` if it is no such export.
pub(super) fn import(value: &Value, current: &Config, dataset: Option<&str>) -> Option<Checked<Proposal>> {
    if value.get("timedPolicies").or(value.get("diskSpacePolicies")).is_some() {
        return Some(parsed(value.clone()).and_then(|export| from_deltafi(export, current, dataset)));
    }
    (value["doc_type"] == "pipeline" && dataset.is_none())
        .then(|| parsed(value.clone()).and_then(|flow| from_optim(flow, current)))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct DeltaFi {
    timed_policies: Option<Vec<DeltaFiPolicy>>,
    disk_space_policies: Option<Vec<DeltaFiPolicy>>,
    #[serde(rename = "__typename")]
    _typename: Option<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an object")]
struct DeltaFiPolicy {
    name: String,
    enabled: Option<bool>,
    flow: Option<String>,
    after_create: Option<String>,
    after_complete: Option<String>,
    min_bytes: Option<u64>,
    delete_metadata: Option<bool>,
    max_percent: Option<f64>,
    #[serde(rename = "id")]
    _id: Option<IgnoredAny>,
    #[serde(rename = "locked")]
    _locked: Option<IgnoredAny>,
    #[serde(rename = "__typename")]
    _typename: Option<IgnoredAny>,
}

impl DeltaFiPolicy {
    fn settings(self, dataset: &str, is_timed: bool) -> Result<Settings, &'static str> {
        let [flow, after_create, after_complete] =
            [self.flow, self.after_create, self.after_complete].map(|text| text.filter(|text| !text.trim().is_empty()));
        match (is_timed, &after_create, &after_complete, self.max_percent) {
            (true, Some(_), Some(_), _) => return Err("afterCreate and afterComplete exclude each other"),
            (true, None, None, _) => return Err("a timed policy needs afterCreate or afterComplete"),
            (true, .., Some(_)) => return Err("maxPercent belongs to a disk-space policy"),
            (false, .., None) => return Err("a disk-space policy needs maxPercent"),
            _ => {}
        }
        Ok(Settings {
            dataset: Some(dataset.to_owned()),
            action: Some(if is_timed && self.delete_metadata == Some(true) {
                PolicyAction::Purge
            } else {
                PolicyAction::PurgeContent
            }),
            // To DeltaFi, one that does not say that it is enabled is not.
            enabled: Some(self.enabled.unwrap_or(false)),
            flow: flow.map(Figure::Text),
            after_create,
            after_complete,
            min_bytes: self.min_bytes.filter(|bytes| *bytes > 0).map(Figure::Number),
            disk_above: self.max_percent,
            ..Settings::default()
        })
    }
}

fn from_deltafi(export: DeltaFi, current: &Config, dataset: Option<&str>) -> Checked<Proposal> {
    let unnamed = || {
        Error::usage("these are DeltaFi's policies, which don't say what table they are about")
            .remedy("Add --dataset NAME.")
    };
    let dataset =
        dataset.ok_or_else(unnamed).and_then(|name| Config::named(&current.datasets, "dataset", name).map(|_| name));
    let (dataset, mut config, mut origins) =
        (dataset.map_err(|error| Problem::at(&[], error))?, current.clone(), Vec::new());
    for (list, policies) in
        [("timedPolicies", export.timed_policies), ("diskSpacePolicies", export.disk_space_policies)]
    {
        for (at, policy) in policies.into_iter().flatten().enumerate() {
            let (name, origin) = (policy.name.trim().to_owned(), vec![list.to_owned(), at.to_string()]);
            let wrong = |problem: &str| Problem {
                path: origin.clone(),
                error: Box::new(Error::usage(format!("{name}: {problem}"))),
            };
            let settings = policy.settings(dataset, list == "timedPolicies").map_err(wrong)?;
            let is_alike = |own: &Settings| {
                own.dataset == settings.dataset
                    && matches!(own.action, Some(PolicyAction::Purge | PolicyAction::PurgeContent))
            };
            if origins.iter().any(|(known, _)| *known == name)
                || config.policies.get(&name).is_some_and(|own| !is_alike(own))
            {
                return Err(wrong("another policy has this name"));
            }
            config.policies.insert(name.clone(), settings);
            origins.push((name, origin));
        }
    }
    config.check().map_err(|problem| {
        let origin = origins.iter().find(|(name, _)| problem.path.get(1) == Some(name));
        Problem { path: origin.map(|(_, path)| path.clone()).unwrap_or_default(), error: Box::new(problem.into()) }
    })?;
    Ok(Proposal { config, notes: Vec::new() })
}

#[derive(Deserialize)]
struct Flow {
    pipelines: Vec<Pipeline>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Pipeline {
    name: Option<String>,
    #[serde(default)]
    app_data: Value,
}

fn from_optim(flow: Flow, current: &Config) -> Checked<Proposal> {
    let mut config = current.clone();
    let mut notes = vec!["Only deletion_mode is read from an Optim flow. Its nodes are not read: tables, rules and stores stay as the policies have them.".to_owned()];
    for (at, Pipeline { name, app_data }) in flow.pipelines.into_iter().enumerate() {
        let wrong = |keys: &[&str], error| Problem::at(&[&["pipelines", &at.to_string()], keys].concat(), error);
        let (name, mode_key) = (name.unwrap_or_default(), ["app_data", "deletion_mode"]);
        let Some(mode) = app_data.get("deletion_mode") else {
            notes.push(format!("The pipeline {name:?} has no deletion_mode, and changes nothing."));
            continue;
        };
        let deletion_mode: Option<DeletionMode> =
            parsed(mode.clone()).map_err(|problem| wrong(&mode_key, *problem.error))?;
        let policy = Config::named(&config.policies, "policy", &name).map_err(|error| wrong(&["name"], error))?.clone();
        config.policies.insert(name, Settings { deletion_mode, ..policy });
        config.check().map_err(|problem| wrong(&mode_key, problem.into()))?;
    }
    Ok(Proposal { config, notes })
}
