//! Objects Browser: tables, a table's family, and its snapshot settings.

use std::collections::BTreeSet;

use maud::{Markup, html};
use rowsweep_core::words::{number, size};
use rowsweep_core::{FilterSpec, OPERATORS, Table};
use rowsweep_engine::Inventory;
use rowsweep_jobs::Role;
use rowsweep_jobs::config::{Config, stated};
use serde_json::json;

use super::frame;
use super::parts::{self, Input, dialog, empty, field, problem, triggers};
use crate::api::databases::{Branch, family, find_table, snapshot_policy};
use crate::call::{Answer, Call, encoded};

const SPARE_FILTERS: usize = 3;

pub fn list(call: &Call) -> Answer {
    let names = call.config()?.place_names(false);
    frame(
        call,
        "/objects",
        "Objects Browser",
        html! {},
        html! { div #objects data-live {
            @if names.is_empty() { (empty("The policy file names no database yet.")) }
            @for name in &names { section.card { h2 { (name) } @match call.glance::<Inventory>(name) {
                Some(Ok(found)) => (parts::table(&["Table", "#Rows", "#Size", "Key"], html! { @for own in &found.tables { tr {
                    td { a href={ "/objects/" (encoded(name)) "/" (encoded(&own.name.to_string())) } { (own.name) } }
                    td.number { @if let Some(count) = own.count { @if count.estimated { "about " } (number(count.rows)) } }
                    td.number { (own.bytes.map(size).unwrap_or_default()) } td { (own.key.join(", ")) }
                } } })),
                Some(Err(error)) => (problem(&error)),
                None => (empty("Reading…")),
            } } }
        } },
    )
}

/// One line for each relation, indented below its parent.
fn drawing(root: &str, branches: &[Branch]) -> Markup {
    let (mut lines, mut seen) = (Vec::new(), BTreeSet::from([root]));
    let below = |parent: &str, depth: usize, line: usize| -> Vec<_> {
        branches.iter().rev().filter(|own| own.parent == parent).map(|own| (own, depth, line)).collect()
    };
    let mut pending = below(root, 1, 0);
    while let Some((branch, depth, above)) = pending.pop() {
        lines.push((branch, depth, above));
        if seen.insert(&branch.child) {
            pending.extend(below(&branch.child, depth + 1, lines.len()));
        }
    }
    html! { div.wide { svg.family width="720" height=(lines.len() * 40 + 34) role="img" aria-label={ "The family of " (root) } {
        circle cx="10" cy="16" r="6" {} text.root x="24" y="21" { (root) }
        @for (at, (branch, depth, above)) in lines.iter().enumerate() {
            @let (x, y) = (10 + depth * 44, 56 + at * 40);
            g.holds[!branch.goes_along] {
                path d=(format!("M{} {}V{y}H{}", x - 44, 22 + above * 40, x - 6)) {} circle cx=(x) cy=(y) r="6" {}
                text x=(x + 14) y=(y + 5) { (branch.child) tspan dx="10" {
                    (branch.columns.join(", ")) " · " (if branch.goes_along { "goes along" } else { "holds the family back" })
                } }
            }
        }
    } } }
}

fn settings(call: &Call, config: &Config, database: &str, table: &Table) -> Markup {
    let (name, databases) = (table.name.to_string(), Vec::from_iter(config.place_names(false)));
    let saved = config.policies.get(&snapshot_policy(database, &name)).cloned().unwrap_or_default();
    let filters: Vec<FilterSpec> = saved.delete.iter().flatten().filter_map(|text| text.parse().ok()).collect();
    let target = saved.to.as_ref().and_then(|to| call.glance::<Inventory>(to)?.ok());
    let theirs =
        target.as_ref().and_then(|target| find_table(target, saved.into.as_ref().unwrap_or(&table.name.name)).ok());
    let columns = theirs.map_or(table, |theirs| theirs).declared_columns();
    let (columns, operators, own) =
        (Vec::from_iter(columns.map(|column| column.name.clone())), OPERATORS.map(str::to_owned), stated(&saved));
    let unquoted = |filter: &FilterSpec| {
        filter
            .column
            .strip_prefix('"')
            .and_then(|name| name.strip_suffix('"'))
            .map_or(filter.column.clone(), |name| name.replace("\"\"", "\""))
    };
    let fields = html! {
        input type="hidden" name="database" value=(database); input type="hidden" name="table" value=(name);
        div.fields {
            (field("Target database", "to", Input::Choice(&databases), &own["to"], "Choose"))
            (field("Target table", "into", Input::Text, &own["into"], "Of the same name"))
            (field("Only where (admins only)", "where", Input::Text, &own["where"], ""))
            (field("Set", "set", Input::List, &own["set"], "region=eu"))
            (triggers(&own["triggers"]))
        }
        h3 { "Selective deletion ahead of snapshot" }
        p.faint { "The target's rows that match every filter are deleted just before the load." }
        @for filter in (0..filters.len() + SPARE_FILTERS).map(|at| filters.get(at)) { div.fields data-item="delete" {
            (field("Column", "column", Input::Choice(&columns), &json!(filter.map(unquoted)), "None"))
            (field("Operator", "operator", Input::Choice(&operators), &json!(filter.map_or("=", |filter| filter.operator)), "Choose"))
            (field("Value", "value", Input::Text, &json!(filter.map(|filter| &filter.value)), ""))
        } }
    };
    dialog(
        "settings",
        &format!("Settings of {name}"),
        "POST /api/v1/snapshots",
        fields,
        html! {
            button data-api="POST /api/v1/snapshots/preview" data-then="matches" { "Count the rows" }
            button data-api="PUT /api/v1/snapshots/saved" data-then="saved" { "Save" }
            button.primary { "Run snapshot" }
        },
    )
}

pub fn table(call: &Call) -> Answer {
    let (config, database) = (call.config()?, call.param("database"));
    let inventory =
        call.glance::<Inventory>(database).unwrap_or_else(|| call.look::<Inventory>(database).map(Into::into))?;
    let table = find_table(&inventory, call.param("table"))?;
    let corner = html! { @if call.may(Role::Operator) { button data-open="settings" { "Settings" } (settings(call, &config, database, table)) } };
    frame(
        call,
        "/objects",
        &format!("{database} / {}", table.name),
        corner,
        html! {
            section.card { h2 { "Family" } (drawing(&table.name.to_string(), &family(&config, database, &inventory, table))) }
            section.card { (parts::table(&["Column", "Type", "May be NULL"], html! { @for own in table.declared_columns() {
                tr { td { (own.name) } td { (own.sql_type) } td { (if own.nullable { "yes" } else { "no" }) } }
            } })) }
        },
    )
}
