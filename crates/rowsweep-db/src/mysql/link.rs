//! One connection, and the meaning of its errors.

use std::sync::mpsc;

use mysql::prelude::Queryable;
use mysql::{Conn, DriverError};
use rowsweep_core::{Error, ErrorKind, Result};

use super::target::Target;

/// Values travel as their stored bytes and in UTC. The mode lets in what a lax application once stored, which is why
/// every load is read back.
pub(super) const PINNED: &str = "SET NAMES utf8mb4; SET character_set_results = binary, time_zone = '+00:00', autocommit = 1, \
    sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', sql_big_selects = 1, \
    sql_select_limit = 18446744073709551615, sql_auto_is_null = 0, max_join_size = 18446744073709551615, \
    foreign_key_checks = 0, unique_checks = 1, completion_type = 0, lock_wait_timeout = 1";

pub(super) struct Link(pub Conn);

impl Link {
    /// Of several hosts, the first that can be written to.
    pub fn connect(target: &Target) -> Result<Self> {
        let (hosts, mut problems) = (target.each_host(), Vec::new());
        if let [only] = &hosts[..] {
            return Self::connect_to(only);
        }
        for host in &hosts {
            match Self::connect_to(host)
                .and_then(|mut link| Ok((link.texts("SELECT CONCAT(@@read_only) NOT IN ('0', 'OFF')")?, link)))
            {
                Ok((is_read_only, link)) if is_read_only == [["0"]] => return Ok(link),
                Ok(_) => problems.push(format!("{} is read-only", host.place())),
                Err(error) if error.kind == ErrorKind::Connection => problems.push(error.message),
                Err(error) => return Err(error),
            }
        }
        Err(Error::new(ErrorKind::Connection, format!("no host is a primary: {}", problems.join("; "))))
    }

    fn connect_to(target: &Target) -> Result<Self> {
        let _ = crate::tls_provider().install_default();
        let (answer, answered) = mpsc::channel();
        let own = target.clone();
        // The driver's timeout covers only the TCP handshake, not a server that then says nothing.
        std::thread::spawn(move || {
            answer.send(match Conn::new(own.driver_options(true)) {
                Err(mysql::Error::DriverError(DriverError::TlsNotSupported)) if own.tls_is_optional => {
                    Conn::new(own.driver_options(false))
                }
                outcome => outcome,
            })
        });
        let silent = |_| Error::new(ErrorKind::Connection, format!("no answer in {:?}", target.connect_timeout()));
        let connected = answered
            .recv_timeout(target.connect_timeout())
            .map_err(silent)
            .and_then(|outcome| outcome.map_err(classify));
        let mut link = Self(
            connected.map_err(|error| error.context(format!("could not connect to MySQL at {}", target.place())))?,
        );
        link.run(PINNED)?;
        Ok(link)
    }

    pub fn run(&mut self, statements: &str) -> Result<()> {
        self.texts(statements).map(drop)
    }

    /// Every row of every statement, as text. NULL is empty.
    pub fn texts(&mut self, statements: &str) -> Result<Vec<Vec<String>>> {
        let (mut results, mut rows) = (self.0.query_iter(statements).map_err(classify)?, Vec::new());
        while let Some(result) = results.iter() {
            for row in result {
                rows.push(row.map_err(classify)?.unwrap().iter().map(text).collect());
            }
        }
        Ok(rows)
    }

    /// The rows of one statement, as a function from a column's name to its text.
    pub fn records(&mut self, statement: &str) -> Result<Vec<impl Fn(&str) -> String + use<>>> {
        let rows: Vec<mysql::Row> = self.0.query(statement).map_err(classify)?;
        Ok(rows
            .into_iter()
            .map(|row| move |name: &str| row.get::<mysql::Value, _>(name).as_ref().map(text).unwrap_or_default())
            .collect())
    }
}

fn text(value: &mysql::Value) -> String {
    if let mysql::Value::Bytes(bytes) = value { String::from_utf8_lossy(bytes).into_owned() } else { String::new() }
}

/// Maps every error of the server and the driver to its kind.
pub(super) fn classify(error: mysql::Error) -> Error {
    let server = match error {
        mysql::Error::MySqlError(server) => server,
        mysql::Error::IoError(error) => return Error::new(ErrorKind::Connection, error.to_string()),
        mysql::Error::CodecError(error) => return Error::new(ErrorKind::Connection, error.to_string()),
        mysql::Error::DriverError(error) => return Error::new(ErrorKind::Connection, error.to_string()),
        other => return Error::database(other.to_string()),
    };
    let kind = match server.code {
        // A lock wait that timed out, a deadlock, and NOWAIT.
        1205 | 1213 | 3572 => ErrorKind::RowBusy,
        1317 | 1969 | 3024 => ErrorKind::TooSlow,
        1216 | 1217 | 1451 | 1452 => ErrorKind::Referenced,
        1062 | 1586 => ErrorKind::Duplicate,
        // NULL, no partition for the row, and CHECK.
        1048 | 1526 | 3819 | 4025 => ErrorKind::BadRow,
        1044 | 1045 | 1142 | 1143 | 1227 => ErrorKind::Refused,
        // Too many connections, a shutdown, a kill, and our own silence.
        1040 | 1053 | 1152..=1161 | 1927 | 4031 => ErrorKind::Connection,
        _ => ErrorKind::Database,
    };
    Error { native_codes: vec![server.code.to_string(), server.state], ..Error::new(kind, server.message) }
}
