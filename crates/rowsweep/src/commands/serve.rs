//! `serve`.

use std::path::PathBuf;

use bytesize::ByteSize;
use rowsweep_core::{Result, parse_duration};
use rowsweep_server::{Options, QueryEngine, Server, Transport};
use rowsweep_store::{QueryLimits, RowFilter};
use serde_json::json;

use super::query::{ROW_FILTER, for_server};
use super::temporal::{Temporal, fleet};
use crate::outcome::Outcome;
use crate::terminal::Terminal;

pub const LISTEN: &str = "127.0.0.1:7420";

#[derive(clap::Args)]
pub struct Serve {
    /// Off loopback, this needs TLS
    #[arg(long, value_name = "ADDRESS", default_value = LISTEN)]
    listen: String,
    /// A chain of certificates, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A proxy in front provides TLS
    #[arg(long, conflicts_with = "tls_cert")]
    behind_tls_proxy: bool,
    /// The longest that a query on an archive may take
    #[arg(long, value_name = "SPAN", default_value = "30s")]
    query_time: String,
    /// Past this, a query's sorts and aggregates use temporary files
    #[arg(long, value_name = "SIZE", default_value = "512MB")]
    query_memory: ByteSize,
    #[command(flatten)]
    temporal: Temporal,
}

pub fn run(args: Serve, terminal: &Terminal) -> Result<Outcome> {
    if terminal.manner.dry_run {
        return super::policies::list(terminal);
    }
    let transport = match args.tls_cert.zip(args.tls_key) {
        Some((certificate, key)) => Transport::Tls { certificate, key },
        None if args.behind_tls_proxy => Transport::BehindTlsProxy,
        None => Transport::Plain,
    };
    let limits = QueryLimits { memory: args.query_memory.as_u64(), time: parse_duration(&args.query_time)? };
    let options = Options {
        listen: args.listen,
        transport,
        token: std::env::var("ROWSWEEP_TOKEN").ok(),

        engine: QueryEngine { filter: RowFilter { limits, ..ROW_FILTER }, query: for_server },
        log: terminal.log(),
        fleet: args.temporal.temporal.is_some().then(|| fleet(&args.temporal)).transpose()?,
    };
    let server = Server::bind(options, terminal.catalog()?, terminal.control.clone())?;
    let link = server.first_link()?;
    let hint = link.as_ref().map_or(String::new(), |link| format!("This link signs you in once:\n{link}\n"));
    terminal.show(&Outcome::done(
        format!("The console is at {}\n{hint}", server.url),
        &json!({"url": server.url, "sign_in": link}),
    ));
    server.run().map(|()| Outcome::done(String::new(), &()))
}
