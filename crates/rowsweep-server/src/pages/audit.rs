//! Audit.

use maud::html;
use rowsweep_core::words::number;
use serde_json::json;

use super::frame;
use super::parts::{Input, empty, field, older, table, time};
use crate::api::jobs::{AuditFilter, entries};
use crate::call::{Answer, Call, encoded};

pub fn page(call: &Call) -> Answer {
    let (found, AuditFilter { policy, key, since, until, .. }) = (entries(call)?, call.query()?);
    let filters = [
        ("Policy", "policy", policy, "Any"),
        ("Key", "key", key, "such as 42"),
        ("Since", "since", since, "YYYY-MM-DD"),
        ("Until", "until", until, "YYYY-MM-DD"),
    ];
    let rows = html! { @for own in &found.items { tr {
        td { (time(own.time)) br; small.faint { "by " (own.user) } }
        td { a href={ "/jobs/" (encoded(&own.job)) } { (own.action) " " (own.table) } br; small.faint { (own.policy.as_deref().unwrap_or_default()) } }
        td { (own.rule.as_deref().unwrap_or("erased")) }
        td { @if let Some(keys) = &own.keys { (keys.join(", ")) @if own.roots > keys.len() as u64 { " …" } } @else { "erased" } }
        td.number { (number(own.rows)) } td { (json!(own.outcome).as_str().unwrap_or_default()) }
    } } };
    frame(
        call,
        "/audit",
        "Audit",
        html! {},
        html! {
            form.filters { @for (label, name, value, hint) in filters { (field(label, name, Input::Text, &json!(value), hint)) } button { "Search" } }
            section.card {
                @if found.items.is_empty() { (empty("No deletion matches.")) } @else { (table(&["When", "What", "Rule", "Keys", "#Rows", "Outcome"], rows)) }
                (older(call, found.next.as_deref()))
            }
        },
    )
}
