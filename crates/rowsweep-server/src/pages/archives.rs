//! Archives and their runs.

use maud::{Markup, html};
use rowsweep_core::words::{counted, number, size};
use rowsweep_core::{Action, Status};
use rowsweep_jobs::Role;
use rowsweep_store::{RunSummary, Summary};
use serde_json::{Value, json};

use super::frame;
use super::parts::{Input, action, dialog, empty, field, problem, status, table, time, triggers};
use crate::call::{Answer, Call, encoded};

const LISTED: usize = 20;

fn why_not_deletable(copy: Option<&RunSummary>) -> Option<&'static str> {
    let Some(copy) = copy.filter(|run| run.action == Action::Copy) else {
        return Some("Only a copy leaves its rows in the source.");
    };
    match (copy.status, copy.deletion_status) {
        (Status::Running, _) => Some("The copy is still running."),
        (_, Some(Status::Running)) => Some("A deletion is running."),
        (_, Some(Status::Succeeded)) => Some("The source data is already deleted."),
        _ => None,
    }
}

/// Of one run, or else of the whole archive.
fn menu(call: &Call, (name, summary): (&str, &Summary), run: Option<&RunSummary>, databases: &[String]) -> Markup {
    let id = format!("{}-{}", hex::encode(name), run.map_or("all", |run| &run.id));
    let request = |what| format!("POST /api/v1/archives/{}/{what}", encoded(name));
    let copy = run.or_else(|| summary.runs.iter().rfind(|run| run.action == Action::Copy));
    let (refusal, unset) = (why_not_deletable(copy), &Value::Null);
    let pinned =
        |run: Option<&RunSummary>| html! { @if let Some(run) = run { input type="hidden" name="run" value=(run.id); } };
    html! {
        button.more popovertarget={ "menu-" (id) } aria-label={ "Actions for " (run.map_or(name, |run| &run.id)) } { "⋯" }
        div.menu id={ "menu-" (id) } popover {
            @if call.may(Role::Operator) { (action("Verify", &request("verify"), json!({}), "job", None)) }
            a href={ "/query?archive=" (encoded(name)) } { "Query" }
            @if call.may(Role::Operator) {
                @if run.is_none() { (action("Compact", &request("compact"), json!({}), "job", None)) }
                button data-open={ "restore-" (id) } { "Restore" }
                button.danger data-open={ "delete-" (id) } disabled[refusal.is_some()] { "Delete source data" }
                @if let Some(why) = refusal { small.faint { (why) } }
            }
        }
        @if call.may(Role::Operator) {
            (dialog(&format!("restore-{id}"), &format!("Restore from {name}"), &request("restore"), html! {
                (pinned(run))
                div.fields {
                    (field("Into", "to", Input::Choice(databases), unset, "Its source"))
                    (field("Only the table", "table", Input::Text, unset, "Every table"))
                    (field("Only where", "where", Input::Text, unset, "id = 42"))
                    (field("If a key is taken", "on_conflict", Input::Choice(&["skip", "overwrite"].map(str::to_owned)), unset, "Stop"))
                    (field("Hold them for", "hold", Input::Text, unset, "such as 30d"))
                    (triggers(unset))
                }
            }, html! { button.primary { "Restore" } }))
        }
        @if call.may(Role::Operator) && refusal.is_none() {
            (dialog(&format!("delete-{id}"), "Delete source data", &request("delete-source"), html! {
                (pinned(copy))
                p { "Archive: " strong { (name) } @if let Some(copy) = copy { ", " (counted(copy.rows, "row")) " copied on " (time(copy.started_at)) } }
                p.warning { "These rows will be deleted from the source database. That can't be undone, except by a restore." }
                label.check { input type="checkbox" name="without_validation"; "Delete source data without validation" }
                (triggers(unset))
            }, html! { button.primary.danger { "Delete" } }))
        }
    }
}

fn archive(call: &Call, name: &str, summary: &Summary, databases: &[String]) -> Markup {
    html! {
        header {
            h2 { (name) " " small.faint { (counted(summary.rows, "row")) " · " (size(summary.bytes)) " · " (counted(summary.runs.len() as u64, "run")) } }
            div { (menu(call, (name, summary), None, databases)) }
        }
        (table(&["Run", "Status", "Started", "#Rows", "Source deletion", ""], html! { @for run in summary.runs.iter().rev().take(LISTED) { tr {
            td { a href={ "/jobs/" (encoded(&run.id)) } { (run.action.name()) " " (run.root) } @if let Some(policy) = &run.policy { br; small.faint { (policy) } } }
            td { (status(run.status)) } td { (time(run.started_at)) } td.number { (number(run.rows)) }
            td { @if let Some(own) = run.deletion_status { (status(own)) } @else { span.faint { "–" } } }
            td.last { (menu(call, (name, summary), Some(run), databases)) }
        } } }))
        @if summary.runs.len() > LISTED { p.faint { "These are the newest. The API and `rowsweep show` list them all." } }
    }
}

pub fn page(call: &Call) -> Answer {
    let config = call.config()?;
    let (names, databases) = (config.place_names(true), Vec::from_iter(config.place_names(false)));
    frame(
        call,
        "/archives",
        "Archives",
        html! {},
        html! { div #archives data-live {
            @if names.is_empty() { (empty("The policy file names no store yet.")) }
            @for name in &names { section.card {
                @match call.glance::<Option<Summary>>(name).as_ref().map(|found| found.as_deref()) {
                    Some(Ok(Some(summary))) => (archive(call, name, summary, &databases)),
                    Some(Ok(None)) => { h2 { (name) } (empty("Nothing is archived here yet.")) }
                    Some(Err(error)) => { h2 { (name) } (problem(error)) }
                    None => { h2 { (name) } (empty("Reading…")) }
                }
            } }
        } },
    )
}
