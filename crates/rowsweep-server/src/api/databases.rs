//! Databases: their tables, each table's family, and snapshots between them.

use std::sync::Arc;

use rowsweep_core::words::double_quoted;
use rowsweep_core::{Family, FamilySpec, Link, Role, SnapshotSpec, Table, Triggers};
use rowsweep_engine::{Inventory, Suggestion, TransferSpec};
use rowsweep_jobs::config::{Config, PolicyAction, Settings};
use rowsweep_jobs::{Work, advice};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Start;
use super::policies::save_policy;
use crate::call::{Answer, Call, Paging, Problem, ok};

pub(super) fn list(call: &Call) -> Answer {
    ok(call.query::<Paging>()?.page(call.config()?.place_names(false).into_iter().map(|name| json!({"name": name})))?)
}

pub(super) fn tables(call: &Call) -> Answer {
    ok(call.query::<Paging>()?.page(call.look::<Inventory>(call.param("database"))?.tables)?)
}

/// With the policy file, which names the database as the present one does.
pub(crate) fn advise(call: &Call, name: &str) -> Answer<(Vec<Suggestion>, String)> {
    let database = rowsweep_db::open(&call.place(name, false)?)?;
    let suggestions = rowsweep_engine::suggest(&*database, &call.app.stop)?;
    let written = call.config()?.databases.remove(name).map_or(name.to_owned(), |place| place.url);
    let file = advice::policy_file(name, &written, &suggestions);
    Ok((suggestions, file))
}

pub(super) fn suggestions(call: &Call) -> Answer {
    let (suggestions, file) = advise(call, call.param("database"))?;
    ok(json!({"suggestions": suggestions, "policy_file": file}))
}

/// A table by the name that lists show, or else as a user would type it.
pub(crate) fn find_table<'a>(inventory: &'a Inventory, name: &str) -> Answer<&'a Arc<Table>> {
    let shown = inventory.schema.tables.iter().find(|table| table.name.to_string() == name);
    shown.or_else(|| inventory.schema.find_table(name).ok()).ok_or_else(|| Problem::not_found("table", name))
}

/// One relation of a family.
#[derive(Serialize)]
pub(crate) struct Branch {
    pub parent: String,
    pub child: String,
    pub columns: Vec<String>,
    /// If not, its rows hold the family back.
    pub goes_along: bool,
}

/// As the table's dataset has it, or else as a sweep with no flags would.
pub(crate) fn family(config: &Config, database: &str, inventory: &Inventory, table: &Table) -> Vec<Branch> {
    let is_its = |dataset: &&Settings| {
        config.databases_of(dataset).iter().any(|own| *own == database)
            && dataset
                .table
                .as_ref()
                .is_some_and(|name| inventory.schema.find_table(name).is_ok_and(|own| own.name == table.name))
    };
    let own = config.datasets.values().find(is_its).cloned().unwrap_or_default();
    let spec = FamilySpec {
        with: own.with.unwrap_or_default(),
        keep: own.keep.unwrap_or_default(),
        with_all: own.with_all == Some(true),
        ..FamilySpec::default()
    };
    let resolve = |spec: &FamilySpec| Family::resolve(spec, &inventory.schema, table, &mut |_, sql| Ok(sql.to_owned()));
    let links = resolve(&spec)
        .or_else(|_| resolve(&FamilySpec::default()))
        .ok()
        .and_then(|mut families| families.pop())
        .into_iter()
        .flat_map(|family| family.links);
    let branch = |link: Link| Branch {
        parent: link.relation.parent.to_string(),
        child: link.relation.child.to_string(),
        goes_along: matches!(link.role, Role::Follow(_)),
        columns: link.relation.child_columns,
    };
    links.map(branch).collect()
}

pub(super) fn table(call: &Call) -> Answer {
    let (database, inventory) = (call.param("database"), call.look::<Inventory>(call.param("database"))?);
    let table = find_table(&inventory, call.param("table"))?;
    let columns = table.declared_columns();
    let mut described = json!(inventory.tables.iter().find(|own| own.name == table.name));
    described["columns"] = columns
        .map(|column| json!({"name": column.name, "type": column.sql_type, "nullable": column.nullable}))
        .collect();
    described["family"] = json!(family(&call.config()?, database, &inventory, table));
    ok(described)
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Filter {
    column: String,
    /// One of =, !=, >, <, >=, <=, in, not in, is null, not null and regex.
    operator: String,
    /// As it would be typed after the operator.
    value: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Snapshot {
    /// The source's name.
    database: String,
    table: String,
    /// The target's name.
    to: String,
    into: Option<String>,
    r#where: Option<String>,
    /// The target's rows that match all of these are deleted first.
    #[serde(default)]
    delete: Vec<Filter>,
    /// COLUMN=VALUE.
    #[serde(default)]
    set: Vec<String>,
    triggers: Option<Triggers>,
}

/// The policy that keeps a table's settings.
pub(crate) fn snapshot_policy(database: &str, table: &str) -> String {
    format!("snapshot of {database}.{table}")
}

impl Snapshot {
    fn spec(&self) -> SnapshotSpec {
        let Self { table, into, r#where, set, triggers, .. } = self.clone();
        let text = |Filter { column, operator, value }: &Filter| {
            format!("{} {operator} {}", double_quoted(column), value.as_deref().unwrap_or("")).trim_end().to_owned()
        };
        SnapshotSpec { table, into, r#where, set, triggers, delete: self.delete.iter().map(text).collect() }
    }

    pub fn work(&self, call: &Call) -> Answer<Work> {
        let saved = call
            .config()?
            .policies
            .remove(&snapshot_policy(&self.database, &self.table))
            .filter(|saved| saved.database.as_ref() == Some(&self.database));
        if self.r#where.is_some() && self.r#where != saved.and_then(|saved| saved.r#where) {
            call.check_may_write_sql()?;
        }
        let spec = TransferSpec { tables: vec![self.spec()], is_refresh: false };
        spec.check()?;
        Ok(Work::Transfer { source: call.place(&self.database, false)?, target: call.place(&self.to, false)?, spec })
    }
}

pub(super) fn snapshot(call: &Call) -> Answer {
    call.launch(&Start::Snapshot(call.body()?))
}

pub(super) fn preview(call: &Call) -> Answer {
    let report = call.preview(call.body::<Snapshot>()?.work(call)?)?;
    ok(json!({"deleted": report.rows.deleted, "loaded": report.rows.loaded, "notes": report.notes}))
}

pub(super) fn save(call: &Call) -> Answer {
    let (asked, current): (Snapshot, _) = (call.body()?, call.config()?);
    let (name, SnapshotSpec { table, into, r#where, delete, set, triggers }) =
        (snapshot_policy(&asked.database, &asked.table), asked.spec());
    let earlier =
        current.policies.get(&name).cloned().unwrap_or(Settings { enabled: Some(false), ..Settings::default() });
    let (database, to, table, [delete, set]) = (
        Some(asked.database),
        Some(asked.to),
        Some(table),
        [delete, set].map(|list| Some(list).filter(|list| !list.is_empty())),
    );
    save_policy(
        call,
        &current,
        &name,
        Settings {
            action: Some(PolicyAction::Snapshot),
            database,
            table,
            to,
            into,
            r#where,
            delete,
            set,
            triggers,
            ..earlier
        },
    )
}
