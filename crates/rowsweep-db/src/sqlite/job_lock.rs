//! Keeps a second job off a table, by an OS lock on a file beside the database. The lock dies with the process, so a
//! file that a crash leaves behind stops nobody.
//!
//! The database file itself won't do: closing any handle to it drops all of this process's SQLite locks.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rowsweep_core::{Error, Result, TableName};

use crate::JobLock;

struct Holder {
    path: PathBuf,
    _file: File,
}

pub(super) fn acquire(database: &Path, table: &TableName) -> Result<Option<JobLock>> {
    let mut path = database.as_os_str().to_owned();
    path.push(format!("-rowsweep-{:08x}", xxhash_rust::xxh3::xxh3_64(table.name.as_bytes()) as u32));
    let path = PathBuf::from(path);
    let attempt = || -> io::Result<Option<JobLock>> {
        let file = File::open(&path).or_else(|_| File::create(&path))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            other => other?,
        }
        // The last holder may have removed the file between our opening and locking it.
        let is_current =
            fs::metadata(&path).is_ok_and(|named| file.metadata().is_ok_and(|held| held.ino() == named.ino()));
        Ok(is_current.then(|| Box::new(Holder { path: path.clone(), _file: file }) as JobLock))
    };
    attempt().map_err(|error| Error::refused(format!("could not lock {}: {error}", path.display())))
}

impl Drop for Holder {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
