//! One request, as an operation sees it, and what it can answer.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rowsweep_core::{Error, ErrorKind};
use rowsweep_jobs::config::Config;
use rowsweep_jobs::{Role, User};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::app::App;

pub(crate) type Answer<T = Response> = Result<T, Problem>;

/// An error, as RFC 9457 has it.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub(crate) struct Problem {
    r#type: &'static str,
    pub title: &'static str,
    pub status: u16,
    pub detail: String,
    /// What to do about it.
    pub remedy: Option<String>,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or("Error"),
            status: status.as_u16(),
            detail: detail.into(),
            remedy: None,
        }
    }

    pub fn not_found(what: &str, name: &str) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("there is no {what} {name}"))
    }

    pub fn forbidden(why: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, why)
    }

    /// For a request that is fine in itself, and that the state of things does not allow.
    pub fn conflict(error: Error) -> Self {
        Self { remedy: error.remedy, ..Self::new(StatusCode::CONFLICT, error.message) }
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::Connection | ErrorKind::Unavailable | ErrorKind::Store | ErrorKind::Damaged => {
                StatusCode::BAD_GATEWAY
            }
            ErrorKind::RowBusy | ErrorKind::TableBusy | ErrorKind::Superseded => StatusCode::CONFLICT,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        Self { remedy: error.remedy, ..Self::new(status, error.message) }
    }
}

impl From<rowsweep_jobs::config::Problem> for Problem {
    fn from(problem: rowsweep_jobs::config::Problem) -> Self {
        Error::from(problem).into()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response =
            (self.status(), [(header::CONTENT_TYPE, "application/problem+json")], json!(self).to_string())
                .into_response();
        let hint = match self.status() {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "60")),
            _ => None,
        };
        response.headers_mut().extend(hint.map(|(name, value)| (name, header::HeaderValue::from_static(value))));
        response
    }
}

pub(crate) struct Call {
    pub app: Arc<App>,
    pub user: User,
    /// Its cookie's secret, if it came from the console.
    pub session: Option<String>,
    pub from: IpAddr,
    pub headers: HeaderMap,
    pub params: HashMap<String, String>,
    pub query: String,
    pub body: Bytes,
}

impl Call {
    pub fn param(&self, name: &str) -> &str {
        self.params.get(name).map_or("", String::as_str)
    }

    /// A field that a form left empty counts as not given.
    pub fn query<T: DeserializeOwned>(&self) -> Answer<T> {
        let given: Vec<&str> = self
            .query
            .split('&')
            .filter(|pair| pair.split_once('=').is_some_and(|(_, value)| !value.is_empty()))
            .collect();
        serde_urlencoded::from_str(&given.join("&"))
            .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, format!("the query string is not valid: {error}")))
    }

    pub fn body<T: DeserializeOwned>(&self) -> Answer<T> {
        let body: &[u8] = if self.body.is_empty() { b"{}" } else { &self.body };
        serde_json::from_slice(body)
            .map_err(|error| Problem::new(StatusCode::BAD_REQUEST, format!("the body is not valid: {error}")))
    }

    pub fn config(&self) -> Answer<Config> {
        Ok(self.app.catalog.config()?)
    }

    /// The URL or the path of a database or a store that the policy file names.
    pub fn place(&self, name: &str, is_store: bool) -> Answer<String> {
        Ok(self
            .config()?
            .place(name, is_store)
            .ok_or_else(|| Problem::not_found(if is_store { "archive" } else { "database" }, name))??)
    }

    pub fn may(&self, role: Role) -> bool {
        self.user.role >= role
    }

    pub fn check_may_write_sql(&self) -> Answer<()> {
        self.may(Role::Admin).then_some(()).ok_or_else(|| {
            Problem::forbidden("a where is SQL that runs in the database, so only an admin may write or change one")
        })
    }
}

pub(crate) fn ok(value: impl Serialize) -> Answer {
    Ok(Json(value).into_response())
}

pub(crate) fn download(name: &str, content_type: &'static str, body: impl Into<Bytes>) -> Answer {
    let disposition = format!("attachment; filename*=UTF-8''{}", encoded(name).replace("%2E", "."));
    Ok(([(header::CONTENT_TYPE, content_type), (header::CONTENT_DISPOSITION, &disposition)], body.into())
        .into_response())
}

/// For a segment of a path, or a value of a query string.
pub(crate) fn encoded(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

#[derive(Default, Deserialize, JsonSchema)]
pub(crate) struct Paging {
    /// The most items: 50 unless given, and up to 500.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

impl Paging {
    pub fn limit(&self) -> usize {
        self.limit.unwrap_or(50).clamp(1, 500) as usize
    }

    pub fn number(&self) -> Answer<Option<u64>> {
        self.cursor
            .as_ref()
            .map(|cursor| {
                cursor.parse().map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "that is no cursor of this list"))
            })
            .transpose()
    }

    /// Of items that start at the cursor, and of which there is one more than the limit unless they end.
    pub fn cut<T>(&self, mut items: Vec<T>, cursor: impl Fn(&T) -> String) -> Page<T> {
        let has_more = items.len() > self.limit();
        items.truncate(self.limit());
        Page { next: items.last().filter(|_| has_more).map(cursor), items }
    }

    /// Of a whole list.
    pub fn page<T>(&self, all: impl IntoIterator<Item = T>) -> Answer<Page<T>> {
        let start = self.number()?.unwrap_or(0) as usize;
        Ok(self
            .cut(all.into_iter().skip(start).take(self.limit() + 1).collect(), |_| (start + self.limit()).to_string()))
    }
}
