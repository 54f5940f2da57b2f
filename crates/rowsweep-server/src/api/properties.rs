//! The settings that hold for every policy: the defaults, each dataset's retention, and mail.

use std::collections::BTreeMap;
use std::path::Path;

use axum::http::StatusCode;
use rowsweep_core::Error;
use rowsweep_jobs::Mailer;
use rowsweep_jobs::config::{Config, stated};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::policies::{outlooks, save};
use crate::call::{Answer, Call, Problem, ok};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Retention {
    pub age_off: Option<String>,
    pub frequency: Option<String>,
    pub batch_size: Option<u32>,
    pub archival: Option<bool>,
    pub live: Option<String>,
    pub archive: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Mail {
    pub enabled: Option<bool>,
    pub to: Option<Vec<String>>,
}

/// These parts of the policy file, under the same keys.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Properties {
    pub defaults: Retention,
    pub datasets: BTreeMap<String, Retention>,
    pub notify: Mail,
}

/// Those of some settings' keys that `T` has.
fn part_of<T: Default + Serialize + DeserializeOwned>(whole: &impl Serialize) -> T {
    let (whole, keys) = (stated(whole), json!(T::default()));
    serde_json::from_value(
        keys.as_object().into_iter().flatten().map(|(key, _)| (key.clone(), whole[key].clone())).collect(),
    )
    .unwrap_or_default()
}

impl Properties {
    pub fn of(config: &Config) -> Self {
        let datasets = config.datasets.iter().map(|(name, dataset)| (name.clone(), part_of(dataset))).collect();
        Self {
            defaults: part_of(&config.defaults),
            datasets,
            notify: Mail { enabled: Some(config.notify.is_on()), ..part_of(&config.notify) },
        }
    }
}

pub(super) fn get(call: &Call) -> Answer {
    ok(Properties::of(&call.config()?))
}

/// As RFC 7386 has it.
fn merge(target: &mut Value, patch: Value) {
    match patch {
        Value::Object(keys) => keys.into_iter().for_each(|(key, value)| merge(&mut target[key], value)),
        value => *target = value,
    }
}

fn changed(call: &Call, current: &Config) -> Answer<Config> {
    let (asked, patch): (Properties, Value) = (call.body()?, call.body()?);
    if let Some(unknown) = asked.datasets.keys().find(|name| !current.datasets.contains_key(*name)) {
        return Err(Problem::not_found("dataset", unknown));
    }
    // A reference would show the server's variables to whoever gets the mail, or its error.
    if asked
        .notify
        .to
        .iter()
        .flatten()
        .any(|to| to.contains("${") && !current.notify.to.iter().flatten().any(|known| known == to))
    {
        return Err(Problem::forbidden("only `rowsweep apply` on the host can refer to a variable"));
    }
    // serde would take a list for a table, by the order of its keys.
    let tables = [&patch, &patch["defaults"], &patch["notify"]]
        .into_iter()
        .chain(patch["datasets"].as_object().into_iter().flat_map(|all| all.values()));
    if tables.into_iter().any(Value::is_array) {
        return Err(Problem::new(StatusCode::BAD_REQUEST, "the body has a list where an object belongs"));
    }
    let mut value = current.to_value();
    merge(&mut value, patch);
    Ok(Config::from_value(stated(&value), Path::new("/"))?)
}

pub(super) fn change(call: &Call) -> Answer {
    let current = call.config()?;
    let config = changed(call, &current)?;
    save(call, &current, &config).and_then(|()| ok(Properties::of(&config)))
}

pub(super) fn preview(call: &Call) -> Answer {
    let current = call.config()?;
    ok(json!({"policies": outlooks(call, &current, &changed(call, &current)?, None)?}))
}

pub(super) fn test_mail(call: &Call) -> Answer {
    let notify = call.config()?.notify;
    notify.smtp.as_ref().ok_or_else(|| {
        Problem::conflict(
            Error::refused("there is no mail server")
                .remedy("Add smtp under [notify], by `rowsweep apply` on the host."),
        )
    })?;
    Mailer::new(&notify)?.send(
        "Test message",
        format!("{} asked for this test. Mail about failed and partial jobs comes the same way.\n", call.user.name),
        None,
    )?;
    ok(json!({"message": format!("A test message went to {}.", notify.to.unwrap_or_default().join(", "))}))
}
