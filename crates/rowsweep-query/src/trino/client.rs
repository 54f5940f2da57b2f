//! Trino's client protocol: a POST of the statement, and a GET of each page of its result.

use std::time::{Duration, Instant};

use reqwest::{Method, RequestBuilder, StatusCode, Url};
use rowsweep_core::words::innermost_cause;
use rowsweep_core::{Error, ErrorKind, Result};
use rowsweep_store::Check;
use serde::Deserialize;
use serde_json::Value;
use tokio::runtime::Runtime;

/// How long a gateway may keep saying that it is busy.
const BUSY_PATIENCE: Duration = Duration::from_secs(60);
const BUSY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Deserialize)]
pub(super) struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub sql_type: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Failure {
    message: Option<String>,
    error_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    next_uri: Option<String>,
    columns: Option<Vec<Column>>,
    data: Option<Vec<Vec<Value>>>,
    error: Option<Failure>,
}

pub(super) type Receive<'a> = &'a mut dyn FnMut(&[Column], &[Vec<Value>]) -> Result<()>;

pub(super) struct Client<'a> {
    runtime: Runtime,
    http: reqwest::Client,
    server: String,
    login: (String, Option<String>),
    catalog: String,
    /// Where Trino finds the store, if not where we do.
    pub location: Option<String>,
    check: Check<'a>,
}

impl<'a> Client<'a> {
    pub fn new(url: &str, check: Check<'a>) -> Result<Self> {
        let wrong = || {
            Error::usage("--engine takes the URL of a Trino server")
                .remedy("Write it like https://user@trino:8443/CATALOG.")
        };
        let (scheme, mut options) =
            (url.trim().split_once("://").ok_or_else(wrong)?.0, rowsweep_db::parse_url(url, "catalog")?);
        let mut take = |name: &str| options.remove(name);
        let (host, port, password) = (take("host").ok_or_else(wrong)?, take("port"), take("password"));
        let (scheme, usual_port) = match scheme {
            "https" => ("https", "443"),
            "http" | "trino" if password.is_some() => {
                return Err(Error::usage("a password goes to Trino only by https://"));
            }
            "http" => ("http", "80"),
            "trino" => ("http", "8080"),
            _ => return Err(wrong()),
        };
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        let _ = rowsweep_db::tls_provider().install_default();
        let http =
            reqwest::Client::builder().connect_timeout(Duration::from_secs(10)).read_timeout(Duration::from_secs(120));
        Ok(Self {
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build()?,
            http: http
                .redirect(reqwest::redirect::Policy::none())
                .build()
                .map_err(|error| Error::refused(error.to_string()))?,
            server: format!("{scheme}://{host}:{}", port.as_deref().unwrap_or(usual_port)),
            login: (take("user").unwrap_or("rowsweep".to_owned()), password),
            catalog: take("catalog").unwrap_or("delta".to_owned()),
            location: take("location"),
            check,
        })
    }

    fn request(&self, method: Method, url: &str) -> RequestBuilder {
        let (user, password) = &self.login;
        let request = self.http.request(method, url).header("X-Trino-User", user);
        let is_own =
            Url::parse(url).ok().map(|url| url.origin()) == Url::parse(&self.server).ok().map(|url| url.origin());
        if password.is_some() && is_own { request.basic_auth(user, password.as_ref()) } else { request }
    }

    async fn page(&self, request: impl Fn() -> RequestBuilder) -> Result<Page> {
        let failed = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Unavailable, format!("Trino at {} did not answer: {cause}", self.server))
        };
        let unsent = |error: reqwest::Error| failed(&innermost_cause(&error));
        let started = Instant::now();
        loop {
            (self.check)()?;
            let response = request().send().await.map_err(unsent)?;
            match response.status() {
                StatusCode::OK => {
                    return serde_json::from_slice(&response.bytes().await.map_err(unsent)?)
                        .map_err(|error| failed(&error));
                }
                status if [429, 502, 503, 504].contains(&status.as_u16()) && started.elapsed() < BUSY_PATIENCE => {
                    let asked =
                        response.headers().get("Retry-After").and_then(|seconds| seconds.to_str().ok()?.parse().ok());
                    tokio::time::sleep(asked.map_or(BUSY_PAUSE, Duration::from_secs).min(BUSY_PATIENCE)).await;
                }
                status => return Err(failed(&status)),
            }
        }
    }

    /// `receive` gets each page that has columns, though it may have no rows. An error's code is Trino's name for it.
    pub fn run(&self, sql: &str, schema: &str, receive: Receive) -> Result<()> {
        let headers = [
            ("X-Trino-Source", "rowsweep"),
            ("X-Trino-Catalog", &self.catalog),
            ("X-Trino-Schema", schema),
            ("X-Trino-Time-Zone", "UTC"),
            // Otherwise times are cut to milliseconds.
            ("X-Trino-Client-Capabilities", "PARAMETRIC_DATETIME"),
        ];
        let post = || {
            let request = self.request(Method::POST, &format!("{}/v1/statement", self.server)).body(sql.to_owned());
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))
        };
        self.runtime.block_on(async {
            let mut page = self.page(post).await?;
            loop {
                if let Some(Failure { message, error_name }) = page.error {
                    let error = Error::refused(format!("Trino says: {}", message.as_ref().unwrap_or(&error_name)));
                    return Err(Error { native_codes: vec![error_name], ..error });
                }
                let received = page.columns.map_or(Ok(()), |columns| receive(&columns, &page.data.unwrap_or_default()));
                let Some(next) = page.next_uri else { return received };
                let following = async {
                    received?;
                    self.page(|| self.request(Method::GET, &next)).await
                };
                page = match following.await {
                    Ok(page) => page,
                    Err(error) => {
                        // Otherwise the query would hold its memory for minutes.
                        let _ = self.request(Method::DELETE, &next).timeout(Duration::from_secs(5)).send().await;
                        return Err(error);
                    }
                };
            }
        })
    }
}
