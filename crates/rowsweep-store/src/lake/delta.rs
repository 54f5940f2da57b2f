//! Publishes each table as a Delta Lake table, by committing the difference between its Delta log and ours.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rowsweep_core::{Error, Kind, Result};
use serde_json::{Value, json};

use super::checkpoint;
use super::objects::Objects;
use crate::log::{damaged, file_name, hash, number_of};
use crate::{Haste, State, Store};

const COMMITS_PER_CHECKPOINT: u64 = 20;

/// What a Delta log adds up to.
#[derive(Default, PartialEq)]
struct Published {
    versions: u64,
    protocol: Value,
    metadata: Value,
    /// The `add` of each, by its name.
    files: BTreeMap<String, Value>,
}

impl Published {
    fn apply(&mut self, actions: &str) {
        for action in actions.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            let Some((kind, body)) = action.as_object().and_then(|action| action.iter().next()) else { continue };
            let file = body["path"].as_str().unwrap_or_default();
            match kind.as_str() {
                "protocol" => self.protocol = body.clone(),
                "metaData" => self.metadata = body.clone(),
                "add" => drop(self.files.insert(file.to_owned(), body.clone())),
                _ => drop(self.files.remove(file)),
            }
        }
    }
}

fn log_folder(folder: &str) -> String {
    format!("tables/{folder}/_delta_log")
}

/// A commit's first line holds the hash of the rest, so that `verify` can vouch for it.
fn commit_text(actions: &str) -> String {
    format!(
        "{}\n{actions}",
        json!({"commitInfo": {"engineInfo": "rowsweep", "rowsweepHash": hash(actions.as_bytes())}})
    )
}

/// How many versions a table has, and the version of its newest checkpoint.
fn extent(objects: &Objects, folder: &str) -> Result<(u64, Option<u64>)> {
    let names = objects.list(&log_folder(folder))?;
    let versions = names.iter().rev().find_map(|name| number_of(name)).map_or(0, |newest| newest + 1);
    Ok((
        versions,
        names.iter().rev().filter_map(|name| checkpoint::version_of(name)).find(|&version| version < versions),
    ))
}

fn broken(folder: &str, name: &str, problem: impl std::fmt::Display) -> Error {
    let log = log_folder(folder);
    damaged(&format!("{log}/{name}"), problem)
        .remedy(format!("Remove {log}. The next run that archives this table publishes it anew."))
}

/// The first so many versions, from a checkpoint or else from the start.
fn read(objects: &Objects, folder: &str, versions: u64, start: Option<u64>) -> Result<Published> {
    let get = |name: &str| {
        objects
            .get(&format!("{}/{name}", log_folder(folder)), Haste::Patient)?
            .ok_or_else(|| broken(folder, name, "is missing"))
    };
    let mut published = Published { versions, ..Published::default() };
    if let Some(name) = start.map(checkpoint::name) {
        published.apply(
            &checkpoint::decode(get(&name)?)
                .map_err(|error| broken(folder, &name, format!("is unreadable: {error}")))?,
        );
    }
    for name in (start.map_or(0, |version| version + 1)..versions).map(file_name) {
        let bytes = get(&name)?;
        let text = String::from_utf8_lossy(&bytes);
        let actions = text.split_once('\n').map_or("", |(_, actions)| actions);
        if commit_text(actions) != text {
            return Err(broken(folder, &name, "does not match its hash"));
        }
        published.apply(actions);
    }
    Ok(published)
}

fn write_checkpoint(objects: &Objects, folder: &str, published: Published) -> Result<()> {
    let head = [json!({"protocol": published.protocol}), json!({"metaData": published.metadata})];
    let actions: Vec<Value> =
        head.into_iter().chain(published.files.into_values().map(|add| json!({"add": add}))).collect();
    let bytes = checkpoint::encode(&actions)
        .map_err(|error| Error::store(format!("could not write a Delta checkpoint: {error}")))?;
    let (log, version) = (log_folder(folder), published.versions - 1);
    objects.create(&format!("{log}/{}", checkpoint::name(version)), bytes, Haste::Patient)?;
    let hint = json!({"version": version, "size": actions.len()}).to_string();
    objects.upload(&format!("{log}/_last_checkpoint"), hint.len() as u64, &mut std::iter::once(Ok(hint.into())))
}

fn type_name(kind: Kind) -> String {
    match kind {
        Kind::Decimal(precision, scale) => return format!("decimal({precision},{scale})"),
        Kind::Bool => "boolean",
        Kind::Int => "long",
        Kind::Float => "float",
        Kind::Double => "double",
        Kind::Date => "date",
        Kind::Timestamp => "timestamp_ntz",
        Kind::TimestampTz => "timestamp",
        Kind::Text => "string",
        Kind::Binary => "binary",
    }
    .to_owned()
}

/// The table's protocol and metadata. It asks readers for a feature only if it needs it.
fn definition(state: &State, folder: &str) -> (Value, Value) {
    let mut fields: Vec<(&str, Kind)> = Vec::new();
    for field in state.shapes.iter().filter(|shape| shape.folder == folder).flat_map(|shape| shape.typed_fields()) {
        if !fields.contains(&field) {
            fields.push(field);
        }
    }
    let mapped = fields.iter().any(|(name, _)| name.contains([' ', ',', ';', '{', '}', '(', ')', '=', '\n', '\t']));
    let has_local_time = fields.iter().any(|(_, kind)| *kind == Kind::Timestamp);
    let features: Vec<&str> =
        mapped.then_some("columnMapping").into_iter().chain(has_local_time.then_some("timestampNtz")).collect();
    let protocol = match (mapped, has_local_time) {
        (false, false) => json!({"minReaderVersion": 1, "minWriterVersion": 2}),
        (true, false) => json!({"minReaderVersion": 2, "minWriterVersion": 5}),
        (_, true) => {
            json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features})
        }
    };
    let columns = fields.iter().zip(1..).map(|(&(name, kind), id)| {
        let mapping = if mapped {
            json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": name})
        } else {
            json!({})
        };
        json!({"name": name, "type": type_name(kind), "nullable": true, "metadata": mapping})
    });
    let configuration = match mapped {
        true => {
            json!({"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": fields.len().to_string()})
        }
        false => json!({}),
    };
    let id = uuid::Uuid::from_u128(xxhash_rust::xxh3::xxh3_128(format!("{}/{folder}", state.store_id).as_bytes()));
    let metadata = json!({
        "id": id.to_string(),
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json!({"type": "struct", "fields": columns.collect::<Vec<_>>()}).to_string(),
        "partitionColumns": [],
        "configuration": configuration,
    });
    (protocol, metadata)
}

/// The actions that would make the Delta table say what our log says.
fn difference(published: &Published, state: &State, folder: &str) -> Vec<Value> {
    let (protocol, metadata) = definition(state, folder);
    let mut actions = Vec::new();
    actions.extend((protocol != published.protocol).then(|| json!({"protocol": protocol})));
    actions.extend((metadata != published.metadata).then(|| json!({"metaData": metadata})));
    let (prefix, now) = (format!("tables/{folder}/"), Timestamp::now().as_millisecond());
    for gone in published.files.keys().filter(|name| !state.files.contains_key(&format!("{prefix}{name}"))) {
        actions.push(json!({"remove": {"path": gone, "deletionTimestamp": now, "dataChange": true}}));
    }
    let named = state.files.values().filter_map(|file| Some((file.path.strip_prefix(&prefix)?, file)));
    for (name, file) in named.filter(|(name, _)| !published.files.contains_key(*name)) {
        // Minimums and maximums would put rows' values in a log.
        let stats = json!({"numRecords": file.rows()}).to_string();
        actions.push(json!({"add": {
            "path": name, "partitionValues": {}, "size": file.bytes(), "modificationTime": now, "dataChange": true, "stats": stats,
        }}));
    }
    actions
}

/// The path of the commit that would come next.
fn next_commit(published: &Published, folder: &str) -> String {
    format!("{}/{}", log_folder(folder), file_name(published.versions))
}

pub(crate) fn publish(objects: &Objects, store: &Store, folder: &str) -> Result<()> {
    loop {
        // In this order, our state is never older than the one that another job published.
        let (versions, start) = extent(objects, folder)?;
        let mut published = read(objects, folder, versions, start)?;
        let actions: String =
            difference(&published, &*store.fresh_state()?, folder).iter().map(|action| format!("{action}\n")).collect();
        if actions.is_empty() {
            return Ok(());
        }
        if objects.create(&next_commit(&published, folder), commit_text(&actions).into(), Haste::Patient)? {
            published.apply(&actions);
            let is_due = versions >= start.unwrap_or(0) + COMMITS_PER_CHECKPOINT;
            return if is_due {
                write_checkpoint(objects, folder, Published { versions: versions + 1, ..published })
            } else {
                Ok(())
            };
        }
    }
}

pub(crate) fn check(objects: &Objects, state: &State, folder: &str) -> Result<()> {
    let (versions, start) = extent(objects, folder)?;
    let published = read(objects, folder, versions, None)?;
    if let Some(version) = start
        && read(objects, folder, versions, start)? != published
    {
        return Err(broken(folder, &checkpoint::name(version), "differs from the commits before it"));
    }
    let is_pending = state.untidy_folders.contains_key(folder) || state.runs.values().any(|run| run.end.is_none());
    let is_behind =
        difference(&published, state, folder).iter().any(|action| action.get("add").or(action.get("remove")).is_some());
    match is_behind && !is_pending {
        true => Err(damaged(&next_commit(&published, folder), "is missing")
            .remedy("The next run that archives this table writes it anew.")),
        false => Ok(()),
    }
}
