//! How one configuration differs from another.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value};

use super::Config;

/// A table of the file that is added, changed or removed.
#[derive(Debug, Clone, Serialize)]
pub struct Change {
    /// Such as `policies.nightly`.
    pub table: String,
    pub change: &'static str,
    /// Of a changed one, each key that differs, with its value before and after.
    pub keys: BTreeMap<String, (Value, Value)>,
}

fn tables(config: &Config) -> Map<String, Value> {
    let Value::Object(sections) = config.to_value() else { return Map::new() };
    let tables = sections.into_iter().flat_map(|(section, content)| match content {
        Value::Object(named) if !["defaults", "notify"].contains(&section.as_str()) => {
            named.into_iter().map(|(name, table)| (format!("{section}.{name}"), table)).collect()
        }
        table => vec![(section, table)],
    });
    tables.collect()
}

pub fn changes(before: &Config, after: &Config) -> Vec<Change> {
    let (before, after) = (tables(before), tables(after));
    let names = after.keys().chain(before.keys().filter(|name| !after.contains_key(*name)));
    let change = |name: &String| {
        let (change, keys) = match (before.get(name), after.get(name)) {
            (Some(old), Some(new)) => {
                let keys = [old, new]
                    .into_iter()
                    .filter_map(Value::as_object)
                    .flat_map(Map::keys)
                    .filter(|key| old[key] != new[key]);
                ("changed", keys.map(|key| (key.clone(), (old[key].clone(), new[key].clone()))).collect())
            }
            (None, _) => ("added", BTreeMap::new()),
            (_, None) => ("removed", BTreeMap::new()),
        };
        Change { table: name.clone(), change, keys }
    };
    names.filter(|name| before.get(*name) != after.get(*name)).map(change).collect()
}
