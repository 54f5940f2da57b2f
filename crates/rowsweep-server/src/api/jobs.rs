//! Jobs, their reports, and the audit.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use jiff::tz::TimeZone;
use rowsweep_core::{Action, Error, ErrorKind, Status, parse_instant};
use rowsweep_engine::Notebook;
use rowsweep_jobs::{AuditEntry, AuditQuery, JobQuery, JobRecord, report};
use rowsweep_store::Summary;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::Start;
use super::archives::DeleteSource;
use crate::call::{Answer, Call, Page, Paging, Problem, download, ok};
use crate::launcher::request_of;

#[derive(Deserialize, JsonSchema)]
pub(crate) struct JobFilter {
    pub status: Option<Status>,
    pub policy: Option<String>,
}

pub(crate) fn page(call: &Call) -> Answer<Page<JobRecord>> {
    let (JobFilter { status, policy }, paging): (_, Paging) = (call.query()?, call.query()?);
    let records = call.app.catalog.jobs(&JobQuery {
        status,
        policy,
        after: paging.cursor.clone(),
        limit: paging.limit() as u32 + 1,
    })?;
    Ok(paging.cut(records, |record| record.report.job.id.clone()))
}

pub(super) fn list(call: &Call) -> Answer {
    let Page { items, next } = page(call)?;
    ok(Page { items: items.iter().map(JobRecord::to_value).collect(), next })
}

pub(crate) fn record(call: &Call) -> Answer<JobRecord> {
    call.app.catalog.job(call.param("job")).map_err(|error| match error.kind {
        ErrorKind::Refused => Problem::not_found("job", call.param("job")),
        _ => error.into(),
    })
}

pub(super) fn get(call: &Call) -> Answer {
    ok(record(call)?.to_value())
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum ReportFormat {
    Json,
    Text,
    Csv,
    Html,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ReportRequest {
    /// If given, it comes as a download.
    format: Option<ReportFormat>,
}

pub(super) fn report(call: &Call) -> Answer {
    let report = record(call)?.report;
    let (ending, content_type, text) = match call.query::<ReportRequest>()?.format {
        None => return ok(report),
        Some(ReportFormat::Json) => ("json", "application/json", format!("{:#}\n", json!(report))),
        Some(ReportFormat::Text) => ("txt", "text/plain; charset=utf-8", report::text(&report)),
        Some(ReportFormat::Csv) => ("csv", "text/csv; charset=utf-8", report::csv(&report)),
        Some(ReportFormat::Html) => ("html", "text/html; charset=utf-8", report::html(&report)),
    };
    download(&format!("{}.{ending}", report.job.name), content_type, text)
}

pub(super) fn cancel(call: &Call) -> Answer {
    let record = record(call)?;
    if !record.report.job.status.is_open() {
        return Err(Problem::conflict(Error::refused("the job has already ended")));
    }
    call.app.catalog.cancel_job(&record.report.job.id)?;
    Ok((StatusCode::ACCEPTED, axum::Json(record.to_value())).into_response())
}

pub(super) fn retry(call: &Call) -> Answer {
    let (job, catalog) = (record(call)?.report.job, &call.app.catalog);
    if job.status.is_open() || job.status == Status::Succeeded {
        return Err(Problem::conflict(Error::refused(format!(
            "only a job that ended badly is retried, and this one's status is {}",
            job.status.name()
        ))));
    }
    let asked = catalog.list(&request_of(&job.id))?.pop().map(|note| catalog.get(note)).transpose()?;
    let deletion = |archive: String| {
        let runs = call.look::<Option<Summary>>(&archive).ok()??.runs;
        let run = runs.into_iter().find(|run| run.deletion_job.as_ref() == Some(&job.id))?.id;
        Some(Start::DeleteSource { archive, request: DeleteSource { run: Some(run), ..DeleteSource::default() } })
    };
    let start = match asked.and_then(|asked| serde_json::from_slice(&asked).ok()) {
        None if job.action == Action::DeleteSource.name() => {
            call.config()?.place_names(true).into_iter().find_map(deletion)
        }
        None => job.policy.clone().map(|name| Start::Policy { name, force_cleanup: false }),
        // Whoever retries has not been asked about skipping a safeguard.
        Some(Start::Policy { name, .. }) => Some(Start::Policy { name, force_cleanup: false }),
        Some(Start::DeleteSource { archive, request }) => {
            Some(Start::DeleteSource { archive, request: DeleteSource { without_validation: false, ..request } })
        }
        asked => asked,
    };
    call.launch(&start.ok_or_else(|| {
        Problem::conflict(
            Error::refused("this job was started by a command, whose databases the server does not know")
                .remedy("Run that command again."),
        )
    })?)
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct AuditFilter {
    pub policy: Option<String>,
    /// A root row's key. Commas separate its columns.
    pub key: Option<String>,
    pub table: Option<String>,
    pub job: Option<String>,
    /// A date or a time, in UTC unless it says otherwise.
    pub since: Option<String>,
    pub until: Option<String>,
    /// The most keys to list of one entry: 10 unless given.
    pub keys: Option<u16>,
}

pub(crate) fn entries(call: &Call) -> Answer<Page<AuditEntry>> {
    let (AuditFilter { policy, key, table, job, since, until, keys }, paging): (_, Paging) =
        (call.query()?, call.query()?);
    let instant = |text: Option<String>| text.map(|text| parse_instant(text.trim(), &TimeZone::UTC)).transpose();
    let (since, until, most_keys) = (instant(since)?, instant(until)?, Some(keys.unwrap_or(10).into()));
    let query = AuditQuery {
        policy,
        key,
        table,
        job,
        since,
        until,
        most_keys,
        before: paging.number()?,
        limit: paging.limit() + 1,
    };
    Ok(paging.cut(call.app.catalog.audit(&query)?, |entry| entry.entry.to_string()))
}

pub(super) fn audit(call: &Call) -> Answer {
    ok(entries(call)?)
}
