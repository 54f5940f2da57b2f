//! Editing and running policies.

use std::path::Path;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use rowsweep_core::{Error, RelationSpec};
use rowsweep_jobs::config::{Config, Settings, changes, stated};
use rowsweep_jobs::{Outlook, Standing, standings};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Start;
use crate::call::{Answer, Call, Paging, Problem, ok};

fn described(standing: &Standing, config: &Config) -> Value {
    let mut policy = standing.to_value();
    policy["settings"] = stated(&config.policies.get(&standing.policy.name));
    policy
}

pub(super) fn list(call: &Call) -> Answer {
    let config = call.config()?;
    ok(call
        .query::<Paging>()?
        .page(standings(&call.app.catalog)?.iter().map(|standing| described(standing, &config)))?)
}

fn answer_with(call: &Call, name: &str) -> Answer {
    let standing = standings(&call.app.catalog)?.into_iter().find(|standing| standing.policy.name == name);
    ok(described(&standing.ok_or_else(|| Problem::not_found("policy", name))?, &call.config()?))
}

pub(super) fn get(call: &Call) -> Answer {
    answer_with(call, call.param("policy"))
}

/// The keys of a policy that the file states. One that a retention implies has none.
pub(crate) fn stated_policy(config: &Config, name: &str) -> Answer<Settings> {
    config.policies.get(name).cloned().ok_or_else(|| match config.policy(name) {
        Ok(_) => Problem::conflict(
            Error::refused(format!("{name} follows from its dataset's retention"))
                .remedy("Change that under System Properties."),
        ),
        Err(_) => Problem::not_found("policy", name),
    })
}

/// A request may keep what the host's file says, and can't add a place, nor SQL unless an admin sent it.
fn check_rights(call: &Call, config: &Config, old: &Settings, new: &Settings) -> Answer<()> {
    let known = config.known_places();
    let is_new = |new: &Option<String>, old: &Option<String>| {
        new != old && new.as_ref().is_some_and(|name| !known.contains(name))
    };
    let has_new_place = is_new(&new.database, &old.database)
        || is_new(&new.to, &old.to)
        || is_new(&new.backend, &old.backend)
        || new.disk_path.is_some() && new.disk_path != old.disk_path
        || new.replica.is_some() && new.replica != old.replica;
    if has_new_place {
        return Err(Problem::forbidden(
            "a database, a store, a replica or a path must be one that the policy file already names: only `rowsweep apply` on the host adds one",
        ));
    }
    let sql = |settings: &Settings| {
        let filtered = |relations: &Option<Vec<String>>| -> Vec<String> {
            relations
                .iter()
                .flatten()
                .filter(|text| text.parse::<RelationSpec>().is_ok_and(|relation| relation.filter.is_some()))
                .cloned()
                .collect()
        };
        let sql =
            (settings.r#where.clone(), filtered(&settings.with), filtered(&settings.keep), filtered(&settings.detach));
        (sql != Default::default()).then(|| {
            (
                sql,
                settings.dataset.clone(),
                settings.database.clone(),
                settings.databases.clone(),
                settings.table.clone(),
            )
        })
    };
    if sql(old) == sql(new) { Ok(()) } else { call.check_may_write_sql() }
}

/// The configuration with one policy added or replaced, checked as a file would be.
pub(crate) fn with_policy(call: &Call, current: &Config, name: &str, settings: Settings) -> Answer<Config> {
    check_rights(call, current, &current.policies.get(name).cloned().unwrap_or_default(), &settings)?;
    // A browser takes these for steps of a path.
    if [".", ".."].contains(&name) {
        return Err(Error::usage("a name can't be only dots").into());
    }
    let mut config = current.clone();
    config.policies.insert(name.to_owned(), settings);
    Ok(Config::from_value(config.to_value(), Path::new("/"))?)
}

pub(crate) fn outlooks(call: &Call, current: &Config, config: &Config, only: Option<&str>) -> Answer<Vec<Outlook>> {
    let control = call.app.stop.beneath();
    Ok(call.app.runner(&control).outlooks(current, config, |policy| only.is_none_or(|name| policy.name == name))?)
}

pub(crate) fn save(call: &Call, current: &Config, config: &Config) -> Answer<()> {
    config.check()?;
    call.app.catalog.save_config(current, config).map_err(Problem::conflict)?;
    for change in changes(current, config) {
        let (user, keys) = (&call.user.name, Vec::from_iter(change.keys.keys()));
        call.app.log.event(
            "info",
            &format!("{user} {} {}", change.change, change.table),
            json!({"user": user, "table": change.table, "keys": keys}),
        );
    }
    Ok(())
}

pub(crate) fn save_policy(call: &Call, current: &Config, name: &str, settings: Settings) -> Answer {
    let config = with_policy(call, current, name, settings)?;
    outlooks(call, current, &config, Some(name))?;
    save(call, current, &config).and_then(|()| answer_with(call, name))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Named {
    name: String,
    /// The keys that it would have in the policy file.
    settings: Settings,
}

pub(super) fn add(call: &Call) -> Answer {
    let (Named { name, settings }, current) = (call.body()?, call.config()?);
    if current.policy(&name).is_ok() {
        return Err(Problem::conflict(Error::refused(format!("there is a policy {name} already"))));
    }
    Ok((StatusCode::CREATED, save_policy(call, &current, &name, settings)?).into_response())
}

pub(super) fn replace(call: &Call) -> Answer {
    let (name, current) = (call.param("policy"), call.config()?);
    stated_policy(&current, name)?;
    save_policy(call, &current, name, call.body()?)
}

pub(super) fn preview(call: &Call) -> Answer {
    let (Named { name, settings }, current) = (call.body()?, call.config()?);
    ok(outlooks(call, &current, &with_policy(call, &current, &name, settings)?, Some(&name))?.pop())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Switch {
    enabled: bool,
}

pub(super) fn switch(call: &Call) -> Answer {
    let (name, current, Switch { enabled }) = (call.param("policy"), call.config()?, call.body()?);
    let settings = Settings { enabled: (!enabled).then_some(false), ..stated_policy(&current, name)? };
    save(call, &current, &with_policy(call, &current, name, settings)?).and_then(|()| answer_with(call, name))
}

pub(super) fn remove(call: &Call) -> Answer {
    let (name, current) = (call.param("policy"), call.config()?);
    let mut config = current.clone();
    stated_policy(&current, name)?;
    config.policies.remove(name);
    save(call, &current, &config).map(|()| StatusCode::NO_CONTENT.into_response())
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Run {
    /// Delete what a move would archive, with no copy.
    force_cleanup: bool,
}

pub(super) fn run(call: &Call) -> Answer {
    call.launch(&Start::Policy {
        name: call.param("policy").to_owned(),
        force_cleanup: call.body::<Run>()?.force_cleanup,
    })
}
