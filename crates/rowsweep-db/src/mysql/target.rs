//! Where and how to connect, worked out as the `mysql` client does: from the URL, `~/.my.cnf` and `MYSQL_*` variables.

use std::path::{Path, PathBuf};
use std::time::Duration;

use mysql::{ClientIdentity, OptsBuilder, SslOpts};
use rowsweep_core::{Error, Result};

use crate::location::{Options, fill_in, from_environment, in_home, parse_url, read_groups};

const VARIABLES: [(&str, &str); 4] =
    [("MYSQL_HOST", "host"), ("MYSQL_TCP_PORT", "port"), ("MYSQL_UNIX_PORT", "socket"), ("MYSQL_PWD", "password")];
const KNOWN: [&str; 14] = [
    "user",
    "password",
    "host",
    "port",
    "database",
    "socket",
    "ssl-mode",
    "ssl-ca",
    "ssl-cert",
    "ssl-key",
    "ssl",
    "skip-ssl",
    "ssl-verify-server-cert",
    "connect-timeout",
];
const USUAL_SOCKETS: [&str; 3] = ["/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock", "/tmp/mysql.sock"];

#[derive(Clone)]
pub(super) struct Target {
    options: Options,
    tls: Option<SslOpts>,
    /// If the server has no TLS, go on without.
    pub tls_is_optional: bool,
}

/// A value of an option file, without its quotes, escapes and comment.
fn unquoted(value: &str) -> String {
    let quote = value.chars().next().filter(|c| ['"', '\''].contains(c));
    let inner = quote.and_then(|quote| value[1..].rsplit_once(quote)).map(|(inner, _)| inner);
    let (mut text, mut chars) =
        (String::new(), inner.unwrap_or_else(|| value.split('#').next().unwrap_or("").trim_end()).chars());
    while let Some(c) = chars.next() {
        match (c == '\\').then(|| chars.next()).flatten() {
            None => text.push(c),
            Some(escaped) => match "btnrs\\\"'".find(escaped) {
                Some(at) => text.push(b"\x08\t\n\r \\\"'"[at].into()),
                None => text.extend([c, escaped]),
            },
        }
    }
    text
}

impl Target {
    pub fn parse(url: &str) -> Result<Self> {
        let spelled = |name: &str| name.to_lowercase().replace('_', "-").replace("sslmode", "ssl-mode");
        let mut options: Options =
            parse_url(url, "database")?.into_iter().map(|(name, value)| (spelled(&name), value)).collect();
        if let Some(unknown) = options.keys().find(|name| !KNOWN.contains(&name.as_str())) {
            return Err(Error::usage(format!("the MySQL URL has the unknown option {unknown}"))
                .remedy(format!("It may have {}.", KNOWN[5..].join(", "))));
        }
        let (names_socket, names_port) = (options.contains_key("socket"), options.contains_key("port"));
        let saved = read_groups(&in_home(".my.cnf"), &["client", "client-server", "client-mariadb", "rowsweep"])?;
        // In a file, the last setting wins.
        fill_in(&mut options, saved.into_iter().rev().map(|(name, value)| (spelled(&name), unquoted(&value))));
        fill_in(&mut options, from_environment(&VARIABLES));
        if !names_socket && (names_port || options.get("host").is_some_and(|host| host != "localhost")) {
            options.remove("socket");
        } else if !options.contains_key("host") {
            let usual = USUAL_SOCKETS.into_iter().find(|socket| Path::new(socket).exists());
            fill_in(&mut options, usual.map(|socket| ("socket".to_owned(), socket.to_owned())));
        }
        let (tls, tls_is_optional) = tls(&options)?;
        Ok(Self { options, tls, tls_is_optional })
    }

    /// One for each host that it names.
    pub fn each_host(&self) -> Vec<Self> {
        let ports: Vec<&str> = self.options.get("port").map_or("", String::as_str).split(',').collect();
        let one = |(at, host): (usize, &str)| {
            let (mut options, port) =
                (self.options.clone(), ports.get(at).or(ports.first()).copied().unwrap_or_default());
            options.extend([("host", host), ("port", port)].map(|(name, value)| (name.to_owned(), value.to_owned())));
            Self { options, ..self.clone() }
        };
        self.host().split(',').enumerate().map(one).collect()
    }

    /// The same login, on another server.
    pub fn at(&self, host: &str, port: &str) -> Self {
        let mut options = self.options.clone();
        options.retain(|name, _| name != "socket" && name != "database");
        options.extend([("host", host), ("port", port)].map(|(name, value)| (name.to_owned(), value.to_owned())));
        Self { options, ..self.clone() }
    }

    fn host(&self) -> &str {
        self.options.get("host").map_or("localhost", String::as_str)
    }

    fn number(&self, name: &str) -> Option<u16> {
        self.options.get(name)?.parse().ok()
    }

    /// The server, for people.
    pub fn place(&self) -> String {
        self.options.get("socket").cloned().unwrap_or_else(|| {
            self.each_host()
                .iter()
                .map(|one| format!("{}:{}", one.host(), one.number("port").unwrap_or(3306)))
                .collect::<Vec<_>>()
                .join(",")
        })
    }

    pub fn connect_timeout(&self) -> Duration {
        Duration::from_secs(self.number("connect-timeout").filter(|&seconds| seconds > 0).unwrap_or(10).into())
    }

    pub fn driver_options(&self, with_tls: bool) -> OptsBuilder {
        let option = |name: &str| self.options.get(name).cloned();
        OptsBuilder::new()
            .ip_or_hostname(Some(self.host()))
            .tcp_port(self.number("port").unwrap_or(3306))
            .socket(option("socket"))
            // Otherwise the driver moves to whichever socket the server names, which may be another server's here.
            .prefer_socket(false)
            .user(option("user").or_else(|| whoami::username().ok()))
            .pass(option("password"))
            .db_name(option("database"))
            .ssl_opts(self.tls.clone().filter(|_| with_tls && option("socket").is_none()))
            .tcp_connect_timeout(Some(self.connect_timeout()))
            .tcp_keepalive_time_ms(Some(20_000))
            .max_allowed_packet(Some(1 << 30))
            .connect_attrs(Some([("program_name", "rowsweep")].into()))
    }
}

/// MySQL's `ssl-mode`, or else MariaDB's switches. Also returns whether TLS is optional.
fn tls(options: &Options) -> Result<(Option<SslOpts>, bool)> {
    let switch =
        |name: &str| options.get(name).map(|value| !["0", "false", "off"].contains(&value.to_lowercase().as_str()));
    let implied = match () {
        () if switch("skip-ssl") == Some(true) || switch("ssl") == Some(false) => "DISABLED",
        () if switch("ssl-verify-server-cert") == Some(true) => "VERIFY_IDENTITY",
        () if options.contains_key("ssl-ca") => "VERIFY_CA",
        () if switch("ssl") == Some(true) => "REQUIRED",
        () => "PREFERRED",
    };
    let mode = options.get("ssl-mode").map_or(implied.to_owned(), |mode| mode.to_uppercase().replace('-', "_"));
    let file = |name: &str| options.get(name).map(PathBuf::from);
    if let Some(missing) = ["ssl-ca", "ssl-cert", "ssl-key"].into_iter().filter_map(file).find(|path| !path.is_file()) {
        return Err(Error::refused(format!("there is no file {}", missing.display())));
    }
    let identity =
        file("ssl-cert").zip(file("ssl-key")).map(|(certificate, key)| ClientIdentity::new(certificate, key));
    let tls = SslOpts::default().with_root_cert_path(file("ssl-ca")).with_client_identity(identity);
    match mode.as_str() {
        "DISABLED" => Ok((None, false)),
        "PREFERRED" | "REQUIRED" => Ok((Some(tls.with_danger_accept_invalid_certs(true)), mode == "PREFERRED")),
        "VERIFY_CA" | "VERIFY_IDENTITY" => {
            Ok((Some(tls.with_danger_skip_domain_validation(mode == "VERIFY_CA")), false))
        }
        _ => Err(Error::usage(format!("{mode} is not an ssl-mode"))
            .remedy("Use DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY.")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn option_values_are_read_as_the_client_reads_them() {
        assert_eq!(
            [r#""a#b\"c" # why"#, "plain # why", r"'a\sb\x'", r"C:\\d"].map(unquoted),
            ["a#b\"c", "plain", r"a b\x", r"C:\d"]
        );
    }
}
