//! The operations under `/api/v1`.

pub(crate) mod archives;
pub(crate) mod databases;
mod holds;
pub(crate) mod jobs;
mod openapi;
pub(crate) mod overview;
pub(crate) mod policies;
pub(crate) mod properties;
mod start;
mod users;

use axum::http::Method;
use rowsweep_core::{EraseSpec, HoldSpec};
use rowsweep_jobs::Role::{self, Admin, Operator, Viewer};
use rowsweep_jobs::config::Settings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::json;

pub(crate) use self::start::Start;
use crate::access;
use crate::call::{Answer, Call, Paging, ok};

type Describe = fn(&mut SchemaGenerator) -> Schema;

pub(crate) struct Operation {
    pub method: Method,
    pub path: &'static str,
    /// `None` if anybody may.
    pub role: Option<Role>,
    pub handler: fn(&Call) -> Answer,
    pub is_page: bool,
    summary: &'static str,
    query: Vec<Describe>,
    body: Option<Describe>,
}

impl Operation {
    /// `route` is a method and a path.
    pub fn new(
        route: &'static str,
        role: impl Into<Option<Role>>,
        handler: fn(&Call) -> Answer,
        summary: &'static str,
    ) -> Self {
        let (method, path) = route.split_once(' ').unwrap_or(("GET", route));
        Self {
            method: method.parse().unwrap_or_default(),
            path,
            role: role.into(),
            handler,
            is_page: false,
            summary,
            query: Vec::new(),
            body: None,
        }
    }

    pub fn page(self) -> Self {
        Self { is_page: true, ..self }
    }

    fn query<T: JsonSchema>(mut self) -> Self {
        self.query.push(T::json_schema);
        self
    }

    fn paged(self) -> Self {
        self.query::<Paging>()
    }

    fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
    }
}

#[rustfmt::skip]
pub(crate) fn operations() -> Vec<Operation> {
    let op = |route, role: Role, handler, summary| Operation::new(route, role, handler, summary);
    vec![
        Operation::new("GET /healthz", None, |call| call.app.catalog.version().map_or_else(|error| Err(error.into()), |_| ok(json!({"status": "ok"}))), "Whether the server can read its catalog"),
        op("GET /metrics", Viewer, crate::metrics::metrics, "Metrics for Prometheus"),
        op("GET /api/v1/openapi.json", Viewer, openapi::document, "This description"),
        op("GET /api/v1/overview", Viewer, overview::get, "Rows and bytes, live and archived, what was swept, disk use, the next runs and failures"),

        op("GET /api/v1/jobs", Viewer, jobs::list, "Jobs, newest first").query::<jobs::JobFilter>().paged(),
        op("GET /api/v1/jobs/{job}", Viewer, jobs::get, "A job, by its id or its name, with its progress"),
        op("GET /api/v1/jobs/{job}/report", Viewer, jobs::report, "A job's report").query::<jobs::ReportRequest>(),
        op("POST /api/v1/jobs/{job}/cancel", Operator, jobs::cancel, "End a job cleanly"),
        op("POST /api/v1/jobs/{job}/retry", Operator, jobs::retry, "Start again what a failed, partial or cancelled job was asked to do"),
        op("GET /api/v1/audit", Viewer, jobs::audit, "Deletions, newest first").query::<jobs::AuditFilter>().paged(),
        op("GET /api/v1/audit/verification", Viewer, |call| ok(call.app.catalog.verify_audit(None)?), "Check the audit's chain of hashes"),

        op("GET /api/v1/archives", Viewer, archives::list, "The archives' names").paged(),
        op("GET /api/v1/archives/{archive}", Viewer, archives::get, "An archive's tables and sizes"),
        op("GET /api/v1/archives/{archive}/runs", Viewer, archives::runs, "An archive's runs, newest first").paged(),
        op("GET /api/v1/archives/{archive}/query", Viewer, |call| archives::query(call, call.query()?), "Download the result of read-only SQL").query::<archives::Sql>(),
        op("POST /api/v1/archives/{archive}/query", Viewer, |call| archives::query(call, call.body()?), "The same, for SQL that is too long for an address").body::<archives::Sql>(),
        op("POST /api/v1/archives/{archive}/verify", Operator, archives::verify, "Start a job that checks every byte"),
        op("POST /api/v1/archives/{archive}/restore", Operator, archives::restore, "Start a job that puts rows back").body::<archives::Restore>(),
        op("POST /api/v1/archives/{archive}/delete-source", Operator, archives::delete_source, "Start a job that deletes from the source what a copy archived").body::<archives::DeleteSource>(),
        op("POST /api/v1/archives/{archive}/compact", Operator, archives::compact, "Start a job that joins small files"),
        op("POST /api/v1/archives/{archive}/erase", Admin, archives::erase, "Start a job that removes every trace of a person").body::<EraseSpec>(),
        op("POST /api/v1/archives/{archive}/erase/preview", Admin, archives::preview_erasure, "Count the rows that it would remove").body::<EraseSpec>(),
        op("GET /api/v1/archives/{archive}/erasures", Viewer, archives::erasures, "The certificates of erasures, newest first").paged(),

        op("GET /api/v1/archives/{archive}/holds", Viewer, holds::list, "An archive's legal holds").paged(),
        op("POST /api/v1/archives/{archive}/holds", Admin, holds::add, "Place a hold on archived rows").body::<HoldSpec>(),
        op("DELETE /api/v1/archives/{archive}/holds/{hold}", Admin, holds::release, "Release a hold on archived rows"),
        op("GET /api/v1/databases/{database}/holds", Viewer, holds::list, "A database's legal holds").paged(),
        op("POST /api/v1/databases/{database}/holds", Admin, holds::add, "Place a hold on live rows").body::<HoldSpec>(),
        op("DELETE /api/v1/databases/{database}/holds/{hold}", Admin, holds::release, "Release a hold on live rows"),

        op("GET /api/v1/policies", Viewer, policies::list, "Policies, with their last and next runs").paged(),
        op("POST /api/v1/policies", Operator, policies::add, "Add a policy").body::<policies::Named>(),
        op("GET /api/v1/policies/{policy}", Viewer, policies::get, "A policy, with its own keys"),
        op("PUT /api/v1/policies/{policy}", Operator, policies::replace, "Replace a policy's keys").body::<Settings>(),
        op("PATCH /api/v1/policies/{policy}", Operator, policies::switch, "Enable or disable a policy").body::<policies::Switch>(),
        op("DELETE /api/v1/policies/{policy}", Operator, policies::remove, "Remove a policy"),
        op("POST /api/v1/policies/{policy}/run", Operator, policies::run, "Start a policy's job now").body::<policies::Run>(),
        op("POST /api/v1/policy-previews", Operator, policies::preview, "How many rows a policy would take, were it saved").body::<policies::Named>(),

        op("GET /api/v1/properties", Viewer, properties::get, "The defaults, each dataset's retention, and mail"),
        op("PATCH /api/v1/properties", Admin, properties::change, "Change some of those. Null unsets one").body::<properties::Properties>(),
        op("POST /api/v1/properties/preview", Admin, properties::preview, "How many rows each policy would take after such a change").body::<properties::Properties>(),
        op("POST /api/v1/properties/test-mail", Admin, properties::test_mail, "Send a test message to the recipients"),

        op("GET /api/v1/databases", Viewer, databases::list, "The databases' names").paged(),
        op("GET /api/v1/databases/{database}/tables", Viewer, databases::tables, "A database's tables, with their sizes").paged(),
        op("GET /api/v1/databases/{database}/tables/{table}", Viewer, databases::table, "A table's columns and its family"),
        op("GET /api/v1/databases/{database}/suggestions", Viewer, databases::suggestions, "What is worth archiving, and the policy file for it"),
        op("POST /api/v1/snapshots", Operator, databases::snapshot, "Start a job that loads a table into another database").body::<databases::Snapshot>(),
        op("POST /api/v1/snapshots/preview", Operator, databases::preview, "Count the rows that it would delete and load").body::<databases::Snapshot>(),
        op("PUT /api/v1/snapshots/saved", Operator, databases::save, "Keep a table's snapshot settings, as a policy that is disabled at first").body::<databases::Snapshot>(),

        op("GET /api/v1/me", Viewer, |call| ok(&call.user), "Who is calling"),
        op("PUT /api/v1/me/password", Viewer, users::set_password, "Set your password, and end your other sessions").body::<users::Password>(),
        op("DELETE /api/v1/me/session", Viewer, access::sign_out, "Sign out"),
        op("GET /api/v1/users", Admin, users::list, "Users").paged(),
        op("POST /api/v1/users", Admin, users::add, "Add a user or change one's role, and get a link that signs them in once").body::<users::NewUser>(),
        op("DELETE /api/v1/users/{user}", Admin, users::remove, "Remove a user, with their sessions and token"),
        op("POST /api/v1/users/{user}/token", Admin, users::token, "Get a bearer token for a user, in place of their last"),
    ]
}
