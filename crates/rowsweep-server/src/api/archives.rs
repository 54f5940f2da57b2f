//! Archives: what they hold, SQL on them, and the jobs that start from them.

use std::io::{self, Write};
use std::sync::Arc;

use axum::http::StatusCode;
use rowsweep_core::words::{counted, number};
use rowsweep_core::{DeleteSourceSpec, Error, OnConflict, Triggers};
use rowsweep_engine::{find_copy, medium};
use rowsweep_jobs::Work;
use rowsweep_store::{Store, Summary};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Start;
use crate::QueryRequest;
use crate::call::{Answer, Call, Paging, Problem, download, ok};

const MOST_RESULT_BYTES: usize = 64 << 20;

pub(super) fn list(call: &Call) -> Answer {
    ok(call.query::<Paging>()?.page(call.config()?.place_names(true).into_iter().map(|name| json!({"name": name})))?)
}

pub(super) fn get(call: &Call) -> Answer {
    let mut summary = call
        .look::<Option<Summary>>(call.param("archive"))?
        .map_or(json!({"rows": 0, "bytes": 0, "tables": []}), |summary| json!(summary));
    summary.as_object_mut().and_then(|fields| fields.remove("runs"));
    summary["name"] = json!(call.param("archive"));
    ok(summary)
}

pub(super) fn runs(call: &Call) -> Answer {
    ok(call.query::<Paging>()?.page(
        call.look::<Option<Summary>>(call.param("archive"))?.into_iter().flat_map(|summary| summary.runs).rev(),
    )?)
}

pub(super) fn verify(call: &Call) -> Answer {
    call.launch(&Start::Verify { archive: call.param("archive").to_owned() })
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Restore {
    /// A database's name. It is the archive's source unless given.
    pub to: Option<String>,
    pub run: Option<String>,
    /// Only the rows of this table, with their families.
    pub table: Option<String>,
    /// Only those that match. This runs on the archive, and not in a database.
    pub r#where: Option<String>,
    pub on_conflict: Option<OnConflict>,
    /// How long a hold is to keep policies off the restored rows, such as 30d.
    pub hold: Option<String>,
    pub triggers: Option<Triggers>,
}

pub(super) fn restore(call: &Call) -> Answer {
    call.launch(&Start::Restore { archive: call.param("archive").to_owned(), request: call.body()? })
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DeleteSource {
    /// A database's name. It is found by itself unless given.
    pub from: Option<String>,
    /// The most recent copy unless given.
    pub run: Option<String>,
    pub without_validation: bool,
    pub triggers: Option<Triggers>,
}

pub(super) fn delete_source(call: &Call) -> Answer {
    let (archive, request): (_, DeleteSource) = (call.param("archive").to_owned(), call.body()?);
    // So that a retry is about the same run, though another copy has been made since.
    let spec = DeleteSourceSpec { run: request.run.clone(), ..DeleteSourceSpec::default() };
    let run = find_copy(&Store::open(medium(&call.place(&archive, true)?, false)?)?, &spec)?.id.clone();
    call.launch(&Start::DeleteSource { archive, request: DeleteSource { run: Some(run), ..request } })
}

pub(super) fn compact(call: &Call) -> Answer {
    call.launch(&Start::Compact { archive: call.param("archive").to_owned() })
}

pub(super) fn erase(call: &Call) -> Answer {
    call.launch(&Start::Erase { archive: call.param("archive").to_owned(), request: call.body()? })
}

pub(super) fn preview_erasure(call: &Call) -> Answer {
    let report = call.preview(Work::Erase { store: call.place(call.param("archive"), true)?, spec: call.body()? })?;
    let going = report
        .tables
        .iter()
        .map(|own| format!("{} of {}", counted(own.rows.attempted - own.rows.held, "row"), own.name))
        .collect::<Vec<_>>();
    let heading =
        if going.is_empty() { "No row matches.".to_owned() } else { format!("It would erase {}.", going.join(", ")) };
    let held = report
        .stayed
        .iter()
        .map(|left| format!("{} of {} would stay: {}", number(left.count), left.table, left.message));
    let message: Vec<String> =
        [heading].into_iter().chain(held).chain(report.notes.iter().map(|note| note.message.clone())).collect();
    ok(json!({"tables": report.tables, "notes": report.notes, "message": message.join("\n")}))
}

pub(super) fn erasures(call: &Call) -> Answer {
    ok(call.query::<Paging>()?.page(
        call.look::<Option<Summary>>(call.param("archive"))?.into_iter().flat_map(|summary| summary.erasures).rev(),
    )?)
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    Json,
    Csv,
    Parquet,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct Sql {
    pub sql: String,
    /// JSON unless given.
    pub format: Option<Format>,
}

/// A result, up to its limits.
pub(crate) struct Collected {
    pub bytes: Vec<u8>,
    lines_left: usize,
    pub is_cut: bool,
}

impl Write for Collected {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let lines = bytes.iter().filter(|&&byte| byte == b'\n').count();
        self.is_cut |= lines > self.lines_left || self.bytes.len() + bytes.len() > MOST_RESULT_BYTES;
        if self.is_cut {
            return Err(io::Error::other("it is too large"));
        }
        self.lines_left -= lines;
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn collect(call: &Call, archive: &str, sql: &str, format: &str, most_lines: usize) -> Answer<Collected> {
    let (app, location) = (&call.app, call.place(archive, true)?);
    let _turn = app
        .queries
        .try_acquire()
        .map_err(|_| Problem::new(StatusCode::TOO_MANY_REQUESTS, "two queries are running already"))?;
    let (limits, stop) = (app.engine.filter.limits, || app.stop.check());
    let check = limits.timing(&stop);
    let (store, mut result) = (
        Arc::new(Store::open(medium(&location, false)?)?),
        Collected { bytes: Vec::new(), lines_left: most_lines, is_cut: false },
    );
    match (app.engine.query)(
        &store,
        &QueryRequest { sql, format, most_memory: limits.memory, check: &check },
        &mut result,
    ) {
        Err(error) if !result.is_cut => Err(error.into()),
        _ => Ok(result),
    }
}

pub(super) fn query(call: &Call, Sql { sql, format }: Sql) -> Answer {
    let (ending, content_type) = match format.unwrap_or(Format::Json) {
        Format::Json => ("json", "application/json"),
        Format::Csv => ("csv", "text/csv; charset=utf-8"),
        Format::Parquet => ("parquet", "application/vnd.apache.parquet"),
    };
    match collect(call, call.param("archive"), &sql, ending, usize::MAX)? {
        Collected { is_cut: true, .. } => Err(Error::refused("the result is larger than 64 MB")
            .remedy("Narrow it, or run `rowsweep query` on the host.")
            .into()),
        Collected { bytes, .. } => download(&format!("result.{ending}"), content_type, bytes),
    }
}
