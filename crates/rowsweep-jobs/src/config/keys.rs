//! Which key may stand where, and what to say about one that may not.

use rowsweep_core::Error;
use rowsweep_core::words::nearest;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Checked, Config, PolicyAction, Problem, Settings, stated};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Level {
    Defaults,
    Dataset,
    Policy,
}

const ANYWHERE: &str = "database databases at_once split to backend triggers live archive archival disk_path max_orphan_percent frequency schedule timezone window \
                        workers batch_size max_rate max_time max_lag replica retries skip_errors";
const ABOUT_THE_TABLE: &str = "table created completed flow_column bytes parent with keep detach with_all where";
const LISTS: &str = "databases with keep detach per replica skip_errors content delete set";

fn has(keys: &str, key: &str) -> bool {
    keys.split_whitespace().any(|known| known == key)
}

impl Level {
    fn allows(self, key: &str) -> bool {
        match key {
            _ if has(ANYWHERE, key) => true,
            "age_off" => self != Self::Policy,
            "content" | "content_deleted" => self == Self::Dataset,
            _ if has(ABOUT_THE_TABLE, key) => self != Self::Defaults,
            _ => self == Self::Policy,
        }
    }

    fn name(self) -> &'static str {
        ["[defaults]", "a dataset", "a policy"][self as usize]
    }
}

impl PolicyAction {
    pub const ALL: [Self; 8] =
        [Self::Move, Self::Copy, Self::Purge, Self::PurgeContent, Self::Expire, Self::Prune, Self::Age, Self::Snapshot];

    pub fn heeds(self, key: &str) -> bool {
        use PolicyAction::{Age, Copy, Expire, Move, Prune, Purge, PurgeContent, Snapshot};
        match key {
            "dataset" | "action" | "enabled" | "database" | "databases" | "at_once" | "table" | "frequency"
            | "schedule" | "timezone" | "window" => true,
            "max_orphan_percent" => self == Prune,
            "to" => matches!(self, Move | Copy | Expire | Snapshot),
            "backend" => self == Age,
            "into" | "delete" | "set" => self == Snapshot,
            "where" | "triggers" => self != Prune,
            "detach" | "split" => matches!(self, Move | Purge),
            "archival" => self == Move,
            "archive" => self == Expire,
            "deletion_mode" => self == Copy,
            "disk_above" | "disk_path" => self == PurgeContent,
            "live" | "flow" | "min_bytes" | "with" | "keep" | "with_all" => {
                matches!(self, Move | Copy | Age | Purge | PurgeContent)
            }
            _ => !matches!(self, Prune | Snapshot),
        }
    }
}

/// A key of a policy's own that its action would ignore. Whoever wrote it expects something that won't happen.
pub(crate) fn foreign_key(policy: &Settings, action: PolicyAction) -> Option<String> {
    stated(policy).as_object()?.keys().find(|key| !action.heeds(key)).cloned()
}

fn all_keys() -> Vec<String> {
    json!(Settings::default()).as_object().into_iter().flat_map(|keys| keys.keys().cloned()).collect()
}

fn unknown<'a>(what: &str, typed: &str, known: impl IntoIterator<Item = &'a str> + Clone) -> Error {
    let error = Error::usage(format!("there is no such {what}"));
    match nearest(typed, known.clone(), |known| known) {
        Some(meant) => error.remedy(format!("Did you mean {meant}?")),
        None => error.remedy(format!("There are {}.", Vec::from_iter(known).join(", "))),
    }
}

/// Checks the keys of one table, and makes a list of a single value that stands for one.
fn tidy(settings: &mut Value, level: Level, path: &[&str]) -> Checked<()> {
    let all = all_keys();
    if settings.get("database").is_some_and(Value::is_array) && settings.get("databases").is_none() {
        settings["databases"] = settings["database"].take();
    }
    for (key, value) in settings.as_object_mut().into_iter().flatten() {
        let wrong = |error| Err(Problem::at(&[path, &[key]].concat(), error));
        if !all.contains(key) {
            return wrong(unknown("key", key, all.iter().map(String::as_str).filter(|key| level.allows(key))));
        }
        if !level.allows(key) {
            let proper = [Level::Policy, Level::Dataset, Level::Defaults]
                .into_iter()
                .filter(|level| level.allows(key))
                .map(Level::name);
            return wrong(
                Error::usage(format!("this key can't stand in {}", level.name()))
                    .remedy(format!("Put it in {}.", Vec::from_iter(proper).join(" or "))),
            );
        }
        if value.as_str().is_some_and(|text| text.trim().is_empty()) {
            return wrong(Error::usage("it is empty").remedy("Give it a value, or leave it out."));
        }
        if has(LISTS, key) && !value.is_array() && !value.is_null() {
            *value = json!([value.take()]);
        }
    }
    Ok(())
}

pub(super) fn typed(mut value: Value) -> Checked<Config> {
    value
        .as_object_mut()
        .into_iter()
        .for_each(|sections| sections.retain(|key, section| key != "$schema" && !section.is_null()));
    value.get_mut("defaults").map(|defaults| tidy(defaults, Level::Defaults, &["defaults"])).transpose()?;
    for (section, level) in [("datasets", Level::Dataset), ("policies", Level::Policy)] {
        for (name, settings) in value.get_mut(section).and_then(Value::as_object_mut).into_iter().flatten() {
            tidy(settings, level, &[section, name])?;
        }
    }
    if let Some(recipient) = value.pointer_mut("/notify/to").filter(|to| to.is_string()) {
        *recipient = json!([recipient.take()]);
    }
    parsed(value)
}

/// Says what is wrong in the file's terms, and without the value, which may be a secret.
pub(super) fn parsed<T: DeserializeOwned>(value: Value) -> Checked<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = error.path().iter().map(|step| step.to_string().trim_matches(['[', ']']).to_owned()).collect();
        let message = error.into_inner().to_string();
        let (found, expected) = message.rsplit_once("expected ").unwrap_or((&message, ""));
        let (typed, known) = (found.split('`').nth(1).unwrap_or(""), expected.split('`').skip(1).step_by(2));
        let error = match expected {
            _ if found.starts_with("unknown field") => unknown("key", typed, known),
            _ if found.starts_with("unknown variant") => unknown("choice", typed, known),
            _ if found.starts_with("missing field") => Error::usage(format!("it needs the key {typed}")),
            "u16" | "u32" | "u64" => Error::usage("it must be a whole number, not negative or huge, with no quotes"),
            "f64" => Error::usage("it must be a number, with no quotes or unit"),
            "a boolean" => Error::usage("it must be true or false, with no quotes"),
            "a string" => Error::usage("it must be a text, in quotes").remedy("A span needs its unit, as in \"90d\"."),
            "a sequence" => Error::usage("it must be a list"),
            "a map" => Error::usage("it must be a table of named tables, such as [policies.NAME]"),
            _ => Error::usage(format!("it must be {expected}")),
        };
        Problem { path, error: Box::new(error) }
    })
}

/// The JSON Schema of a policy file, which editors apply to TOML too.
pub fn json_schema() -> Value {
    let mut schema = schemars::schema_for!(Config).to_value();
    let settings =
        schema["$defs"].as_object_mut().and_then(|definitions| definitions.remove("Settings")).unwrap_or_default();
    for (name, key) in settings["properties"].as_object().into_iter().flatten() {
        schema["$defs"][name] = stated(key);
    }
    let table = |level: Level| {
        let keys: Value = all_keys()
            .into_iter()
            .filter(|key| level.allows(key))
            .map(|key| (key.clone(), json!({"$ref": format!("#/$defs/{key}")})))
            .collect();
        json!({"type": "object", "properties": keys, "additionalProperties": false})
    };
    let named = |level, required| {
        let mut table = table(level);
        table["required"] = json!([required]);
        json!({"type": "object", "additionalProperties": table})
    };
    schema["properties"]["defaults"] = table(Level::Defaults);
    schema["properties"]["datasets"] = named(Level::Dataset, "table");
    schema["properties"]["policies"] = named(Level::Policy, "action");
    schema["properties"]["$schema"] = json!({"type": "string"});
    stated(&schema)
}

impl Config {
    /// The entry of a section that a name stands for.
    pub(crate) fn named<'a, T>(
        section: &'a std::collections::BTreeMap<String, T>,
        what: &str,
        name: &str,
    ) -> Result<&'a T, Error> {
        section.get(name).ok_or_else(|| match section.is_empty() {
            true => Error::usage(format!("there is no {what} {name}, nor any other")),
            false => unknown(&format!("{what} as {name}"), name, section.keys().map(String::as_str)),
        })
    }
}
