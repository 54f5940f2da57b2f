//! Holds and Erasure.

use maud::{Markup, html};
use rowsweep_core::words::number;
use rowsweep_core::{Certificate, Hold};
use rowsweep_engine::Inventory;
use rowsweep_jobs::Role;
use rowsweep_store::Summary;
use serde_json::{Value, json};

use super::frame;
use super::parts::{Input, action, dialog, empty, field, problem, table, time};
use crate::call::{Answer, Call, encoded};

fn holds(call: &Call, address: &str, holds: &[Hold]) -> Markup {
    if holds.is_empty() {
        return empty("No hold.");
    }
    table(
        &["Hold", "Rows", "Placed", "Until", ""],
        html! { @for hold in holds { tr {
            td { (hold.reason) br; small.faint { (hold.id) } }
            td { (hold.table) br; small.faint { (hold.short_condition()) } }
            td { (time(hold.placed_at)) br; small.faint { "by " (hold.placed_by) } }
            td { @if let Some(end) = hold.until { (time(end)) @if !hold.binds() { " " span.status { "lapsed" } } } @else { "further notice" } }
            td.last { @if call.may(Role::Admin) {
                (action("Release", &format!("DELETE {address}/holds/{}", encoded(&hold.id)), json!({}), "refresh", Some("Release this hold? Its rows can then be deleted.")))
            } }
        } } },
    )
}

fn certificates(erasures: &[Certificate]) -> Markup {
    table(
        &["Erasure", "When", "#Rows", "#Files", "Copies may remain"],
        html! { @for own in erasures.iter().rev().take(20) { tr {
            td { a href={ "/jobs/" (encoded(&own.job)) } { (own.subject) } br; small.faint { "by " (own.erased_by) } }
            td { (time(own.erased_at)) }
            td.number { (number(own.tables.iter().map(|table| table.rows + table.earlier_versions).sum())) } td.number { (number(own.files)) }
            td { small { (own.caveats.join(" ")) } }
        } } },
    )
}

fn heading(call: &Call, name: &str, address: &str, is_archive: bool) -> Markup {
    let (id, unset) = (hex::encode(address), &Value::Null);
    let rows = html! { (field("Table", "table", Input::Text, unset, "")) (field("Where", "where", Input::Text, unset, "id = 5")) };
    html! { header {
        h2 { (name) " " small.faint { (if is_archive { "archive" } else { "database" }) } }
        @if call.may(Role::Admin) { div.row {
            button data-open={ "hold-" (id) } { "Place a hold" }
            (dialog(&format!("hold-{id}"), &format!("Place a hold in {name}"), &format!("POST {address}/holds"), html! { div.fields {
                (rows) (field("Reason", "reason", Input::Text, unset, "")) (field("Until", "until", Input::Text, unset, "It is released"))
            } }, html! { button.primary data-then="/holds" { "Hold" } }))
            @if is_archive {
                button data-open={ "erase-" (id) } { "Erase a person" }
                (dialog(&format!("erase-{id}"), &format!("Erase from {name}"), &format!("POST {address}/erase/preview"), html! {
                    p.warning { "The rows that match, and all that depend on them, are removed from the archive for good." }
                    div.fields { (rows) (field("Also follow", "with", Input::List, unset, "One on each line")) (field("Don't follow", "keep", Input::List, unset, "One on each line")) }
                }, html! {
                    button data-then="message" { "Count the rows" }
                    button.primary.danger data-api={ "POST " (address) "/erase" } data-confirm="Erase these rows for good?" { "Erase" }
                }))
            }
        } }
    } }
}

pub fn page(call: &Call) -> Answer {
    let config = call.config()?;
    frame(
        call,
        "/holds",
        "Holds and Erasure",
        html! {},
        html! { div #holds data-live {
            @for name in config.place_names(false) { section.card {
                @let address = format!("/api/v1/databases/{}", encoded(&name));
                (heading(call, &name, &address, false))
                @match call.glance::<Inventory>(&name) {
                    Some(Ok(found)) => (holds(call, &address, &found.holds)),
                    Some(Err(error)) => (problem(&error)),
                    None => (empty("Reading…")),
                }
            } }
            @for name in config.place_names(true) { section.card {
                @let address = format!("/api/v1/archives/{}", encoded(&name));
                (heading(call, &name, &address, true))
                @match call.glance::<Option<Summary>>(&name).as_ref().map(|found| found.as_deref()) {
                    Some(Ok(Some(found))) => { (holds(call, &address, &found.holds)) @if !found.erasures.is_empty() { (certificates(&found.erasures)) } }
                    Some(Ok(None)) => (empty("Nothing is archived here yet.")),
                    Some(Err(error)) => (problem(error)),
                    None => (empty("Reading…")),
                }
            } }
        } },
    )
}
