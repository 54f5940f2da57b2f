//! What stands between the network and every operation.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{ConnectInfo, FromRequestParts, RawPathParams, Request};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodFilter, get, on};
use rowsweep_jobs::{Role, User};
use serde_json::json;

use crate::access::check_csrf;
use crate::api::{Operation, operations};
use crate::app::App;
use crate::call::{Answer, Call, Problem};
use crate::pages;

use crate::http::TICK;

const MOST_BODY_BYTES: usize = 1 << 20;

const BODY_PATIENCE: Duration = Duration::from_secs(30);

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(crate) fn router(app: &Arc<App>) -> Router {
    let mut router = Router::new();
    for operation in operations().into_iter().chain(pages::pages()) {
        let (app, filter, path) = (
            app.clone(),
            MethodFilter::try_from(operation.method.clone()).unwrap_or(MethodFilter::GET),
            operation.path,
        );
        let operation = Arc::new(operation);
        router = router.route(path, on(filter, move |request: Request| respond(app, operation, request)));
    }
    let (is_secure, app) = (app.gate.is_secure, app.clone());
    let harden = move |mut response: Response| async move {
        for (name, value) in
            HEADERS.into_iter().chain(is_secure.then_some(("strict-transport-security", "max-age=31536000")))
        {
            response.headers_mut().entry(HeaderName::from_static(name)).or_insert(HeaderValue::from_static(value));
        }
        response
    };
    router
        .route("/api/v1/events", get(move |request: Request| events(app, request)))
        .fallback(async || Problem::new(StatusCode::NOT_FOUND, "there is nothing at this address"))
        .method_not_allowed_fallback(async || {
            Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this address does not take that method")
        })
        .layer(axum::middleware::map_response(harden))
}

fn unknown_caller() -> Problem {
    Problem::new(StatusCode::UNAUTHORIZED, "sign in, or send a bearer token")
}

/// Says `changed` whenever a page may be out of date. It tells nothing else, so one check at its start will do.
async fn events(app: Arc<App>, request: Request) -> Answer {
    let (own, headers) = (app.clone(), request.into_parts().0.headers);
    let caller = tokio::task::spawn_blocking(move || own.gate.identify(&own.catalog, &headers))
        .await
        .map_err(|_| unknown_caller())?;
    caller?.ok_or_else(unknown_caller)?;
    let changes = futures_util::stream::unfold((app, None), async |(app, seen)| {
        while Some(app.version.load(Ordering::Relaxed)) == seen {
            tokio::time::sleep(TICK / 2).await;
        }
        let version = app.version.load(Ordering::Relaxed);
        Some((Ok::<_, Infallible>(Event::default().event("changed").data(version.to_string())), (app, Some(version))))
    });
    Ok(Sse::new(changes).keep_alive(KeepAlive::default()).into_response())
}

async fn respond(app: Arc<App>, operation: Arc<Operation>, request: Request) -> Response {
    let (started, (mut parts, body)) = (Instant::now(), request.into_parts());
    let (log, method, path, is_page) = (app.log, parts.method.clone(), parts.uri.path().to_owned(), operation.is_page);
    let mut user = None;
    let answer = async {
        let params = RawPathParams::from_request_parts(&mut parts, &())
            .await
            .map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "the path is not UTF-8"))?;
        let params: HashMap<String, String> =
            params.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let body = tokio::time::timeout(BODY_PATIENCE, axum::body::to_bytes(body, MOST_BODY_BYTES)).await;
        let body = body.map_err(|_| Problem::new(StatusCode::REQUEST_TIMEOUT, "the body took too long"))?;
        let body = body.map_err(|_| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "a body may have up to 1 MB"))?;
        let from = parts.extensions.get::<ConnectInfo<SocketAddr>>().map_or([0; 4].into(), |peer| peer.ip());
        let work = move || {
            let caller = app.gate.identify(&app.catalog, &parts.headers)?.filter(|_| operation.role.is_some());
            let nobody = || {
                operation
                    .role
                    .is_none()
                    .then(|| (User { name: String::new(), role: Role::Viewer, has_password: false }, None))
            };
            let (user, session) = caller.or_else(nobody).ok_or_else(unknown_caller)?;
            let (query, name) = (parts.uri.query().unwrap_or("").to_owned(), user.name.clone());
            let call = Call { app, user, session, from, headers: parts.headers, params, query, body };
            let answer = permit(&operation, &call).and_then(|()| (operation.handler)(&call));
            Ok::<_, Problem>((
                name,
                answer.unwrap_or_else(
                    |problem| if is_page { pages::failure(&call, &problem) } else { problem.into_response() },
                ),
            ))
        };
        let done = tokio::task::spawn_blocking(work)
            .await
            .map_err(|_| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the request could not be finished"))?;
        done.map(|(name, response)| (user = Some(name), response).1)
    };
    let response = answer.await.unwrap_or_else(|problem| match problem.status() {
        StatusCode::UNAUTHORIZED if is_page => Redirect::to("/sign-in").into_response(),
        _ => problem.into_response(),
    });
    // The query string is left out: it can hold a sign-in code, or a row's key.
    if method != Method::GET || response.status().is_server_error() {
        let (status, user) = (response.status().as_u16(), user.unwrap_or_default());
        let fields = json!({"method": method.as_str(), "path": path, "status": status, "user": user, "seconds": started.elapsed().as_secs_f64()});
        log.event(
            if status >= 500 { "error" } else { "info" },
            format!("{method} {path} {status} {user}").trim_end(),
            fields,
        );
    }
    response
}

fn permit(operation: &Operation, call: &Call) -> Answer<()> {
    call.session
        .iter()
        .filter(|_| operation.method != Method::GET)
        .try_for_each(|session| check_csrf(&call.headers, session))?;
    match operation.role.filter(|&role| !call.may(role)) {
        Some(role) => Err(Problem::forbidden(format!(
            "this needs the role {}, and {} has {}",
            role.name(),
            call.user.name,
            call.user.role.name()
        ))),
        None => Ok(()),
    }
}
