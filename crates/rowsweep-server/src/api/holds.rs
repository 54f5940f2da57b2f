//! Legal holds, of databases and of archives.

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use rowsweep_engine::Holder;
use rowsweep_jobs::{Catalog, Runner};

use crate::call::{Answer, Call, Paging, ok};

/// Of the database or the archive that the path names.
fn location(call: &Call) -> Answer<String> {
    match call.param("archive") {
        "" => call.place(call.param("database"), false),
        archive => call.place(archive, true),
    }
}

fn as_job<T>(call: &Call, work: impl FnOnce(Runner, &Catalog, &str) -> rowsweep_core::Result<T>) -> Answer<T> {
    let (location, control) = (location(call)?, call.app.stop.beneath());
    let runner = Runner { user: Some(&call.user.name), ..call.app.runner(&control) };
    let outcome = work(runner, &call.app.catalog.reopen()?, &location);
    control.take_announcements().iter().for_each(|line| call.app.log.line(line));
    Ok(outcome?)
}

pub(super) fn list(call: &Call) -> Answer {
    ok(call.query::<Paging>()?.page(Holder::open(&location(call)?, &call.app.stop)?.list()?)?)
}

pub(super) fn add(call: &Call) -> Answer {
    let placed = call
        .body()
        .and_then(|spec| as_job(call, |runner, catalog, location| runner.place_hold(Some(catalog), location, &spec)))?;
    Ok((StatusCode::CREATED, Json(placed)).into_response())
}

pub(super) fn release(call: &Call) -> Answer {
    ok(as_job(call, |runner, catalog, location| runner.release_hold(Some(catalog), location, call.param("hold")))?)
}
