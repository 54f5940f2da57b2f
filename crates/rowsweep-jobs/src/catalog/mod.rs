//! The catalog: the policies, the jobs and the audit, which any number of processes share.

mod backing;
mod figures;
mod jobs;
mod notes;
mod policies;
mod postgres;
mod sqlite;
mod users;

use std::path::Path;

use etcetera::BaseStrategy;
use jiff::Timestamp;
use parking_lot::Mutex;
use rowsweep_core::{Error, ErrorKind, Result};
use rowsweep_db::JobLock;

use self::backing::{Backing, Format};
pub(crate) use self::backing::{Parameter, Row, Transaction, Write, params};
pub use self::figures::{Day, Total};
pub use self::jobs::{JobQuery, JobRecord};
pub(crate) use self::policies::Turns;
use self::postgres::Postgres;
use self::sqlite::Sqlite;
pub use self::users::{Credential, Role, User};
use crate::Work;

const MIGRATIONS: &[&str] = &[include_str!("1.sql")];

pub struct Catalog {
    /// It may hold a password.
    location: String,
    label: String,
    backing: Mutex<Box<dyn Backing>>,
}

fn unusable(label: &str, error: &Error) -> Error {
    Error::refused(format!("could not open the catalog{label}: {}", error.message))
        .remedy("Name another by --catalog or ROWSWEEP_CATALOG.")
}

impl Catalog {
    /// Where the catalog is: at `location`, or else in the user's state folder.
    pub fn locate(location: Option<&str>) -> Result<String> {
        match location.map(|location| location.split_once("://").ok_or(location)) {
            Some(Ok(("sqlite", path)) | Err(path)) => Ok(path.to_owned()),
            Some(Ok(("postgresql" | "postgres", rest))) => Ok(format!("postgresql://{rest}")),
            Some(Ok(_)) => Err(Error::usage("--catalog takes the path of a SQLite file, or a postgresql:// URL")),
            None => {
                let state = etcetera::base_strategy::Xdg::new().ok().and_then(|folders| folders.state_dir());
                let no_home = || {
                    Error::refused("this user has no home folder to keep the catalog in").remedy("Add --catalog PATH.")
                };
                Ok(state.ok_or_else(no_home)?.join("rowsweep/catalog.db").display().to_string())
            }
        }
    }

    /// Opens the catalog, creating it or bringing it up to date as needed.
    pub fn open(location: &str) -> Result<Self> {
        if location.contains("://") {
            return Self::over(Postgres::open(location).map_err(|error| unusable("", &error))?, location);
        }
        let file = Sqlite::open(Path::new(location)).map_err(|error| unusable(&format!(" {location}"), &error))?;
        let real_path = file.label();
        Self::over(file, &real_path)
    }

    /// As `open`, but it creates none.
    pub fn open_existing(location: &str) -> Result<Option<Self>> {
        if !location.contains("://") {
            return Path::new(location).exists().then(|| Self::open(location)).transpose();
        }
        let server = Postgres::open(location).map_err(|error| unusable("", &error))?;
        (!server.tables()?.is_empty()).then(|| Self::over(server, location)).transpose()
    }

    fn over(mut backing: impl Backing + 'static, location: &str) -> Result<Self> {
        let label = backing.label();
        let unusable = |error: Error| unusable(&format!(" {label}"), &error);
        match backing.migrate(MIGRATIONS).map_err(unusable)? {
            Format::Foreign => Err(unusable(Error::store("it is some other database"))),
            Format::Newer(format) => Err(Error::refused(format!(
                "the catalog {label} has format {format}, and this rowsweep reads up to {}",
                MIGRATIONS.len()
            ))
            .remedy("Upgrade rowsweep.")),
            Format::Current => {
                Ok(Self { location: location.to_owned(), label, backing: Mutex::new(Box::new(backing)) })
            }
        }
    }

    /// Another connection, which does not wait for this one.
    pub fn reopen(&self) -> Result<Self> {
        Self::open(&self.location)
    }

    /// Refuses work in which a row could own the catalog's file.
    pub(crate) fn check_is_apart(&self, work: &Work) -> Result<()> {
        let owners = match work {
            Work::Sweep { spec, .. } => &spec.dataset.owners,
            Work::Prune { spec, .. } => &spec.owners,
            _ => return Ok(()),
        };
        let mut content = owners.iter().take(1).flat_map(|owner| &owner.content);
        content.find(|content| content.may_reach(&self.location)).map_or(Ok(()), |content| {
            Err(Error::refused(format!("a row could own the catalog {} as {content}", self.label))
                .remedy("Keep the two apart: move the catalog, and name it by --catalog."))
        })
    }

    /// Shows that this process is at work on something, unless a living one already is.
    pub(crate) fn claim(&self, name: &str) -> Result<Option<JobLock>> {
        self.read(|catalog| catalog.0.claim(name))
    }

    fn failed(&self, error: Error) -> Error {
        error.context(format!("could not use the catalog {}", self.label))
    }

    pub(crate) fn wipe(&self) -> Result<()> {
        self.backing.lock().wipe().map_err(|error| self.failed(error))
    }

    /// Everything that `work` reads is of one moment.
    pub(crate) fn read<T>(&self, work: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        self.transact(&mut **self.backing.lock(), None, work)
    }

    /// Only a row that `work` has changed is safe from other writers.
    pub(crate) fn write<T>(&self, manner: Write, work: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let busy = || self.failed(Error::new(ErrorKind::Unavailable, "it is busy"));
        self.transact(&mut **self.backing.try_lock_for(manner.patience()).ok_or_else(busy)?, Some(manner), work)
    }

    fn transact<T>(
        &self,
        backing: &mut dyn Backing,
        write: Option<Write>,
        work: impl FnOnce(&Transaction) -> Result<T>,
    ) -> Result<T> {
        let outcome = backing.begin(write).and_then(|()| work(&Transaction(backing)));
        outcome.and_then(|result| backing.commit().map(|()| result)).map_err(|error| {
            backing.rollback();
            self.failed(error)
        })
    }
}

pub(crate) fn time(micros: i64) -> Timestamp {
    Timestamp::from_microsecond(micros).unwrap_or_default()
}
