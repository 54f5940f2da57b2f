//! What a location that the user typed is.

use rowsweep_core::Result;
use rowsweep_db::Database;
use rowsweep_store::{Lake, Medium, Store};

use crate::archive_tables::ArchiveTables;

/// The medium of the store at a folder, a bucket or a database. `create` makes a folder or a SQLite file.
pub fn medium(location: &str, create: bool) -> Result<Box<dyn Medium>> {
    match rowsweep_db::is_database(location, create) {
        true => Ok(Box::new(ArchiveTables::new(rowsweep_db::open(location)?))),
        false => Ok(Box::new(Lake::open(location, create)?)),
    }
}

/// The database at a location, unless that is a store.
pub fn plain_database(location: &str) -> Result<Option<Box<dyn Database>>> {
    if !rowsweep_db::is_database(location, false) {
        return Ok(None);
    }
    ArchiveTables::new(rowsweep_db::open(location)?).into_plain_database()
}

/// Whether anything has been archived at a location.
pub fn store_exists(location: &str) -> Result<bool> {
    let path = location.trim_start_matches("sqlite://");
    Ok((path.contains("://") || std::path::Path::new(path).exists()) && Store::exists(medium(location, false)?)?)
}
