use std::error::Error as _;

use rowsweep_core::{Error, ErrorKind};

/// The innermost reason, since the driver's own message is only a category.
pub(super) fn cause(error: &tokio_postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

/// Maps every error of the server and the driver to its kind.
pub(super) fn classify(error: tokio_postgres::Error) -> Error {
    let Some(server) = error.as_db_error() else {
        let lost = error.is_closed() || error.source().is_some_and(|source| source.is::<std::io::Error>());
        return Error::new(if lost { ErrorKind::Connection } else { ErrorKind::Database }, cause(&error));
    };
    let code = server.code().code();
    let kind = match code {
        "55P03" | "40P01" | "40001" => ErrorKind::RowBusy,
        "57014" => ErrorKind::TooSlow,
        "23503" | "23001" => ErrorKind::Referenced,
        "23505" | "23P01" => ErrorKind::Duplicate,
        "42501" | "28000" | "28P01" => ErrorKind::Refused,
        "57P01" | "57P02" | "57P03" | "53300" | "25P03" => ErrorKind::Connection,
        _ if code.starts_with("23") => ErrorKind::BadRow,
        _ if code.starts_with("08") => ErrorKind::Connection,
        _ => ErrorKind::Database,
    };
    Error {
        remedy: server.hint().map(str::to_owned),
        native_codes: vec![code.to_owned()],
        ..Error::new(kind, server.message())
    }
}
