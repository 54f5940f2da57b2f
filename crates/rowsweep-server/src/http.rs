//! Listening, and the threads that run beside it.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum_server::tls_rustls::RustlsConfig;
use rowsweep_core::{Error, Result};
use rowsweep_engine::Control;
use rowsweep_jobs::{Catalog, Fleet, Role, Scheduler, User};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::access::Gate;
use crate::app::App;
use crate::routes::router;
use crate::{Log, QueryEngine};

const QUERIES_AT_ONCE: usize = 2;
pub(crate) const TICK: Duration = Duration::from_millis(250);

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
        Ok(Some(self.url.clone() + &catalog.sign_in_path(name)?))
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
