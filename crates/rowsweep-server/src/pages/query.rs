//! Query: read-only SQL on an archive.

use maud::{Markup, html};
use rowsweep_store::Summary;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::frame;
use super::parts::{Input, empty, field, problem, table};
use crate::api::archives::collect;
use crate::call::{Answer, Call, encoded};

const SHOWN: usize = 500;

#[derive(Deserialize)]
struct Asked {
    archive: Option<String>,
    sql: Option<String>,
}

fn result(call: &Call, archive: &str, sql: &str) -> Answer<Markup> {
    let found = collect(call, archive, sql, "json", SHOWN)?;
    // Each row has a line of its own, so those before a cut can be read.
    let text = String::from_utf8_lossy(&found.bytes);
    let rows: Vec<Map<String, Value>> =
        text.lines().filter_map(|line| serde_json::from_str(line.trim_end_matches(',')).ok()).collect();
    let names: Vec<&str> = rows.first().into_iter().flat_map(Map::keys).map(String::as_str).collect();
    Ok(html! { section.card {
        header {
            h2 { @if found.is_cut { "The first rows" } @else { "Result" } }
            div.row { @for format in ["csv", "json", "parquet"] {
                a.button href={ "/api/v1/archives/" (encoded(archive)) "/query?format=" (format) "&sql=" (encoded(sql)) } { "Download " (format) }
            } }
        }
        @if rows.is_empty() { (empty("No rows.")) } @else {
            (table(&names, html! { @for row in &rows { tr { @for value in row.values() { td { @match value {
                Value::String(text) => (text),
                Value::Null => span.faint { "NULL" },
                other => (other),
            } } } } } }))
        }
    } })
}

pub fn page(call: &Call) -> Answer {
    let (Asked { archive, sql }, names) = (call.query()?, Vec::from_iter(call.config()?.place_names(true)));
    let archive = archive.or(names.first().cloned());
    let summary = archive.as_ref().and_then(|name| call.glance::<Option<Summary>>(name)?.ok());
    let tables: Vec<String> = summary
        .iter()
        .flat_map(|found| found.iter())
        .flat_map(|found| &found.tables)
        .map(|own| own.name.to_string())
        .collect();
    frame(
        call,
        "/query",
        "Query",
        html! {},
        html! {
            form.card {
                div.fields { (field("Archive", "archive", Input::Choice(&names), &json!(archive), "Choose")) }
                label { "SQL" textarea.sql name="sql" rows="5" required spellcheck="false" placeholder="SELECT * FROM orders LIMIT 10" { (sql.as_deref().unwrap_or_default()) } }
                div.row { button.primary { "Run" } @if !tables.is_empty() { span.faint { "Tables: " (tables.join(", ")) } } }
            }
            @if let Some((archive, sql)) = archive.zip(sql) { (result(call, &archive, &sql).unwrap_or_else(|error| problem(&error))) }
        },
    )
}
