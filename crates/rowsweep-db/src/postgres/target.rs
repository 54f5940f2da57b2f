//! Where and how to connect, worked out as libpq does: from the URL, a service, `PG*` variables and `.pgpass`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use rowsweep_core::{Error, Result};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::errors::cause;
use super::tls;
use crate::location::{Options, fill_in, from_environment, in_home, lines_of, parse_url, read_groups};

const VARIABLES: [(&str, &str); 17] = [
    ("PGHOST", "host"),
    ("PGHOSTADDR", "hostaddr"),
    ("PGPORT", "port"),
    ("PGDATABASE", "dbname"),
    ("PGUSER", "user"),
    ("PGPASSWORD", "password"),
    ("PGPASSFILE", "passfile"),
    ("PGOPTIONS", "options"),
    ("PGAPPNAME", "application_name"),
    ("PGCONNECT_TIMEOUT", "connect_timeout"),
    ("PGTARGETSESSIONATTRS", "target_session_attrs"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGSSLCERT", "sslcert"),
    ("PGSSLKEY", "sslkey"),
];

pub(super) struct Target {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Target {
    pub fn parse(url: &str) -> Result<Self> {
        let mut options = parse_url(url, "dbname")?;
        if let Some(service) =
            options.remove("service").or_else(|| std::env::var("PGSERVICE").ok().filter(|name| !name.is_empty()))
        {
            let file = std::env::var_os("PGSERVICEFILE").map_or_else(|| in_home(".pg_service.conf"), PathBuf::from);
            let defined = Some(read_groups(&file, &[&service])?).filter(|defined| !defined.is_empty());
            fill_in(
                &mut options,
                defined.ok_or_else(|| Error::usage(format!("{} defines no service {service}", file.display())))?,
            );
        }
        fill_in(&mut options, from_environment(&VARIABLES));
        let socket_folder = if Path::new("/var/run/postgresql").is_dir() { "/var/run/postgresql" } else { "/tmp" };
        let host = options.get("hostaddr").map_or(socket_folder, String::as_str).to_owned();
        let defaults = [
            ("host", host),
            ("user", whoami::username().unwrap_or_default()),
            ("application_name", "rowsweep".to_owned()),
        ];
        fill_in(&mut options, defaults.map(|(name, value)| (name.to_owned(), value)));
        // Several hosts are a primary and its standbys, whichever that is by now.
        let has_several = options.get("host").is_some_and(|hosts| hosts.contains(','));
        fill_in(&mut options, has_several.then(|| ("target_session_attrs".to_owned(), "read-write".to_owned())));
        let passfile = options.remove("passfile").map_or_else(|| in_home(".pgpass"), PathBuf::from);
        if !options.contains_key("password") {
            options.extend(saved_password(&passfile, &options)?.map(|password| ("password".to_owned(), password)));
        }
        let (mode, tls) = tls::configure(&mut options)?;
        // The driver takes one host to a keyword.
        let hosts = options.remove("host").unwrap_or_default();
        let pairs = hosts
            .split(',')
            .map(|host| ("host", host))
            .chain(options.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        let keywords: String = pairs
            .map(|(name, value)| format!("{name}='{}' ", value.replace('\\', "\\\\").replace('\'', "\\'")))
            .collect();
        let mut config: Config = keywords
            .parse()
            .map_err(|error| Error::usage(format!("the PostgreSQL URL is not valid: {}", cause(&error))))?;
        let only_sockets = config.get_hosts().iter().all(|host| matches!(host, Host::Unix(_)));
        config.ssl_mode(if only_sockets { SslMode::Disable } else { mode });
        // A server that has vanished would otherwise be waited for, for hours.
        if !options.keys().any(|name| name.starts_with("keepalives")) {
            config
                .keepalives_idle(Duration::from_secs(20))
                .keepalives_interval(Duration::from_secs(5))
                .keepalives_retries(4);
        }
        Ok(Self { config, tls })
    }

    /// The server, for people.
    pub fn place(&self) -> String {
        let host = match self.config.get_hosts().first() {
            Some(Host::Tcp(name)) => name.clone(),
            Some(Host::Unix(folder)) => folder.display().to_string(),
            None => "no host".to_owned(),
        };
        format!("{host}:{}", self.config.get_ports().first().unwrap_or(&5432))
    }
}

/// The first line of a password file that matches: `host:port:database:user:password`, where `*` matches anything.
fn saved_password(file: &Path, options: &Options) -> Result<Option<String>> {
    let first = |name: &str| options.get(name).and_then(|list| list.split(',').next());
    let host = first("host").filter(|host| !host.starts_with('/')).unwrap_or("localhost");
    let user = options.get("user").map_or("", String::as_str);
    let wanted = [host, first("port").unwrap_or("5432"), options.get("dbname").map_or(user, String::as_str), user];
    let matches = |fields: &Vec<String>| {
        let is_own_socket = |at: usize| at == 0 && Some(fields[0].as_str()) == first("host");
        fields.len() > wanted.len()
            && wanted
                .iter()
                .enumerate()
                .all(|(at, wanted)| fields[at] == "*" || fields[at] == *wanted || is_own_socket(at))
    };
    Ok(lines_of(file)?.iter().map(|line| fields(line)).find(matches).map(|mut fields| fields.swap_remove(wanted.len())))
}

fn fields(line: &str) -> Vec<String> {
    let (mut done, mut field, mut chars) = (Vec::new(), String::new(), line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' => done.push(std::mem::take(&mut field)),
            '\\' => field.push(chars.next().unwrap_or(c)),
            _ => field.push(c),
        }
    }
    done.push(field);
    done
}
