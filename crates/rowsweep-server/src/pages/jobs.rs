//! Jobs, and a job's report.

use maud::{Markup, html};
use rowsweep_core::Status;
use rowsweep_core::words::number;
use rowsweep_jobs::{JobRecord, Role, report as reports};
use serde_json::json;

use super::frame;
use super::parts::{Input, action, empty, field, older, status, table, time};
use crate::api::jobs::{JobFilter, page, record};
use crate::call::{Answer, Call, encoded};

fn controls(call: &Call, record: &JobRecord) -> Markup {
    let request = |what| format!("POST /api/v1/jobs/{}/{what}", encoded(&record.report.job.id));
    match record.report.job.status {
        _ if !call.may(Role::Operator) => html! {},
        Status::Queued | Status::Running => action("Cancel", &request("cancel"), json!({}), "refresh", None),
        Status::Succeeded => html! {},
        // Their requests are not kept.
        _ if ["erase", "hold", "release"].contains(&record.report.job.action.as_str()) => html! {},
        _ => action("Retry", &request("retry"), json!({}), "job", None),
    }
}

fn state(record: &JobRecord) -> Markup {
    html! {
        (status(record.report.job.status))
        @if let Some(own) = record.progress.as_ref().filter(|_| record.report.job.status == Status::Running) {
            progress max=(own.expected.max(1)) value=[(own.expected > 0).then_some(own.done)] aria-label=(own.phase) {}
        }
    }
}

pub fn rows(call: &Call, records: &[JobRecord]) -> Markup {
    table(
        &["Job", "Status", "Started", "#Archived", "#Deleted", ""],
        html! { @for record in records {
            @let (job, rows) = (&record.report.job, &record.report.rows);
            tr {
                td { (job.name) br; small.faint { "by " (job.created_by) } }
                td { (state(record)) } td { (time(job.started_at)) }
                td.number { (number(rows.archived)) } td.number { (number(rows.deleted)) }
                td { div.row.end { (controls(call, record)) a.button href={ "/jobs/" (encoded(&job.id)) } { "View reports" } } }
            }
        } },
    )
}

pub fn list(call: &Call) -> Answer {
    let (found, filter): (_, JobFilter) = (page(call)?, call.query()?);
    let statuses = Status::ALL.map(|own| own.name().to_owned());
    frame(
        call,
        "/jobs",
        "Jobs",
        html! {},
        html! {
            form.filters {
                (field("Status", "status", Input::Choice(&statuses), &json!(filter.status), "Any"))
                (field("Policy", "policy", Input::Text, &json!(filter.policy), "Any"))
                button { "Filter" }
            }
            section #jobs.card data-live {
                @if found.items.is_empty() { (empty("There are no such jobs.")) } @else { (rows(call, &found.items)) }
                (older(call, found.next.as_deref()))
            }
        },
    )
}

pub fn report(call: &Call) -> Answer {
    let record = record(call)?;
    let corner = html! {
        button.primary popovertarget="formats" { "Download report" }
        div #formats.menu popover { @for (format, name) in [("html", "Web page"), ("csv", "CSV"), ("json", "JSON"), ("text", "Text")] {
            a href={ "/api/v1/jobs/" (encoded(&record.report.job.id)) "/report?format=" (format) } { (name) }
        } }
    };
    frame(
        call,
        "/jobs",
        &record.report.job.name,
        corner,
        html! { div #report.report data-live {
            div.row { (state(&record)) (controls(call, &record)) }
            (reports::markup(&record.report))
        } },
    )
}
