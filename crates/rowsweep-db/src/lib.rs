//! Databases, behind two primitive traits. Traversal and both locking protocols are written once, above them.
//!
//! A new engine is a folder that implements [`Database`], [`Session`] and `sql::Dialect`, and a line in [`open`].

mod aging;
mod console;
mod database;
mod file_lock;
mod heartbeat;
mod location;
mod mysql;
mod postgres;
mod query;
mod register;
mod sample;
mod script;
mod session;
mod sql;
mod sqlite;
mod user_sql;

use rowsweep_core::{Error, Result};

pub use aging::{Mark, Need, Readiness, Side, Step, Twin, Veil};
pub use console::{Answer, Console, Writes};
pub use database::{Abilities, Database, JobLock, LagMeter};
pub use file_lock::FileLock;
pub use location::parse_url;
pub use postgres::plain::PlainPostgres;
pub use query::{Lock, Query};
pub use register::{Found, Register, Slot};
pub use sample::SampleSize;
pub use script::{Deletion, Lexer, UserStatement};
pub use session::{Access, Change, Definition, Estimate, Fate, Load, Loading, Session, Sink, Transaction};
pub use user_sql::{UserSql, has_executable_comment, has_subquery, texts_in};

/// Opens the database at a URL, or the SQLite file at a path. It never creates one.
pub fn open(location: &str) -> Result<Box<dyn Database>> {
    match location.split_once("://") {
        Some(("postgresql" | "postgres", _)) => Ok(Box::new(postgres::Postgres::open(location)?)),
        Some(("mysql" | "mariadb", _)) => Ok(Box::new(mysql::MySql::open(location)?)),
        Some(("sqlite", path)) => Ok(Box::new(sqlite::Sqlite::open(path)?)),
        Some((scheme, _)) => Err(Error::usage(format!("{scheme}:// is not a kind of database that rowsweep knows"))
            .remedy("Give a postgresql://, mysql:// or mariadb:// URL, or the path of a SQLite file.")),
        // It would be quoted as a missing file, with any password in it.
        None if location.contains(['=', '@']) && !std::path::Path::new(location).exists() => {
            Err(Error::usage("the database is neither a URL nor a file that exists")
                .remedy("Write it as a postgresql:// URL or a mysql:// URL."))
        }
        None => Ok(Box::new(sqlite::Sqlite::open(location)?)),
    }
}

/// Whether a location that could also be a folder or a bucket is a database. A SQLite file that is not there yet is
/// known by its ending, and with `create` is made, empty.
pub fn is_database(location: &str, create: bool) -> bool {
    let file = match location.split_once("://") {
        Some(("sqlite", path)) => std::path::Path::new(path),
        Some((scheme, _)) => return ["postgresql", "postgres", "mysql", "mariadb"].contains(&scheme),
        None => std::path::Path::new(location),
    };
    let is_named_so = location.contains("://")
        || file.extension().is_some_and(|ending| ["db", "sqlite", "sqlite3"].iter().any(|known| ending == *known));
    if create && is_named_so {
        // If this fails, opening it will say why.
        let _ = std::fs::File::create_new(file);
    }
    file.is_file() || is_named_so && !file.exists()
}

#[expect(deprecated, reason = "the alternative adds minutes to the build, for post-quantum key exchange")]
pub fn tls_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
