//! Listening, and what stands between the network and every operation.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{ConnectInfo, FromRequestParts, RawPathParams, Request};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodFilter, get, on};
use axum_server::tls_rustls::RustlsConfig;
use rowsweep_core::{Error, Result};
use rowsweep_engine::Control;
use rowsweep_jobs::{Catalog, Credential, Fleet, Role, Scheduler, User};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::access::{Gate, check_csrf};
use crate::api::{Operation, operations};
use crate::app::App;
use crate::call::{Answer, Call, Problem};
use crate::{Log, QueryEngine, pages};

const MOST_BODY_BYTES: usize = 1 << 20;
const BODY_PATIENCE: Duration = Duration::from_secs(30);
const QUERIES_AT_ONCE: usize = 2;
const TICK: Duration = Duration::from_millis(250);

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

pub enum Transport {
    Plain,
    Tls { certificate: PathBuf, key: PathBuf },
    BehindTlsProxy,
}

pub struct Options {
    pub listen: String,
    pub transport: Transport,
    /// An admin's bearer token.
    pub token: Option<String>,

    /// Where policies run, if not here.
    pub fleet: Option<Box<dyn Fleet>>,
    pub engine: QueryEngine,
    pub log: Log,
}

pub struct Server {
    app: Arc<App>,
    listener: TcpListener,
    tls: Option<RustlsConfig>,
    pub url: String,
}

fn tls(certificate: &PathBuf, key: &PathBuf) -> Result<RustlsConfig> {
    let unusable = |file: &PathBuf, error: &dyn std::fmt::Display| {
        Error::refused(format!("could not use {}: {error}", file.display()))
    };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(|error| unusable(certificate, &error))?;
    if Vec::is_empty(&chain) {
        return Err(unusable(certificate, &"it holds no certificate"));
    }
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, &error))?;
    let builder = rustls::ServerConfig::builder_with_provider(Arc::new(rowsweep_db::tls_provider()))
        .with_safe_default_protocol_versions();
    let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    Ok(RustlsConfig::from_config(Arc::new(config.map_err(|error| unusable(certificate, &error))?)))
}

impl Server {
    pub fn bind(options: Options, catalog: Catalog, stop: Arc<Control>) -> Result<Self> {
        let listen =
            options.listen.trim().trim_start_matches("http://").trim_start_matches("https://").trim_end_matches('/');
        let listen = if listen.trim_start_matches(':').parse::<u16>().is_ok() {
            format!("127.0.0.1:{}", listen.trim_start_matches(':'))
        } else {
            listen.to_owned()
        };
        let address = listen.to_socket_addrs().ok().and_then(|mut all| all.next());
        let address = address.ok_or_else(|| {
            Error::usage(format!("{listen:?} is not an address")).remedy("Write it like 127.0.0.1:7420.")
        })?;
        let is_secure = !matches!(options.transport, Transport::Plain);
        if !address.ip().is_loopback() && !is_secure {
            return Err(Error::refused(format!(
                "{address} is not on loopback, so passwords and tokens would cross the network in the clear"
            ))
            .remedy("Add --tls-cert and --tls-key, or --behind-tls-proxy if a proxy provides TLS."));
        }
        let tls = if let Transport::Tls { certificate, key } = &options.transport {
            Some(tls(certificate, key)?)
        } else {
            None
        };
        let bind = || {
            TcpListener::bind(address).and_then(|listener| {
                listener.set_nonblocking(true).and(listener.local_addr()).map(|own| (listener, own))
            })
        };
        let (listener, address) = bind().map_err(|error| {
            Error::refused(format!("could not listen on {address}: {error}"))
                .remedy("Name another address by --listen.")
        })?;
        let app = App {
            catalog,
            engine: options.engine,
            fleet: options.fleet,
            log: options.log,
            stop,
            gate: Gate::new(
                options.token.as_deref().filter(|token| !token.trim().is_empty()),
                is_secure,
                address.port(),
            ),
            launcher: Default::default(),
            surveys: Default::default(),
            version: Default::default(),
            queries: Semaphore::new(QUERIES_AT_ONCE),
        };
        Ok(Self {
            app: Arc::new(app),
            listener,
            url: format!("{}://{address}", if tls.is_some() { "https" } else { "http" }),
            tls,
        })
    }

    /// A link that signs in once, for as long as no admin has a password.
    pub fn first_link(&self) -> Result<Option<String>> {
        let (catalog, users) = (&self.app.catalog, self.app.catalog.users()?);
        let admins: Vec<&User> = users.iter().filter(|user| user.role == Role::Admin).collect();
        if admins.iter().any(|admin| admin.has_password)
            || admins.is_empty() && users.iter().any(|user| user.name == "admin")
        {
            return Ok(None);
        }
        let name = admins.first().map_or("admin", |admin| &admin.name);
        catalog.save_user(name, Role::Admin)?;
        Ok(Some(format!("{}/sign-in?code={}", self.url, catalog.issue(name, Credential::Link)?)))
    }

    /// Serves, and runs the scheduler, until it is stopped and its jobs have ended.
    pub fn run(self) -> Result<()> {
        let Self { app, listener, tls, url } = self;
        let (watched, scheduled, runtime) = (
            app.catalog.reopen()?,
            app.catalog.reopen()?,
            tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?,
        );
        let service = router(&app).into_make_service_with_connect_info::<SocketAddr>();
        let _context = runtime.enter();
        let server = axum_server::from_tcp(listener)?;
        runtime.spawn(async move {
            match tls {
                Some(tls) => server.acceptor(axum_server::tls_rustls::RustlsAcceptor::new(tls)).serve(service).await,
                None => server.acceptor(axum_server::accept::NoDelayAcceptor).serve(service).await,
            }
        });
        app.log.event("info", &format!("the server has started, on {url}"), json!({"url": url}));
        drop(_context);
        std::thread::scope(|scope| {
            scope.spawn(|| watch(&app, &watched));
            Scheduler {
                catalog: &scheduled,
                filter: app.engine.filter,
                fleet: app.fleet.as_deref(),
                stop: &app.stop,
                log: &|line| app.log.line(line),
            }
            .run();
        });
        // Otherwise one of its threads could be left to drop the catalog, whose own runtime forbids that.
        runtime.shutdown_timeout(TICK);
        app.launcher.wait_for_all();
        app.log.line("the server has stopped");
        Ok(())
    }
}

/// Notices what any process writes to the catalog.
fn watch(app: &App, catalog: &Catalog) {
    let mut seen = None;
    while app.stop.sleep(TICK).is_ok() {
        let version = catalog.version().ok();
        app.version.fetch_add(u64::from(std::mem::replace(&mut seen, version) != version), Ordering::Relaxed);
    }
}

fn router(app: &Arc<App>) -> Router {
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
