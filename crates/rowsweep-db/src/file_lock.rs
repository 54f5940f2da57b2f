//! An OS lock on a file. It dies with the process, so a file that a crash leaves behind stops nobody.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rowsweep_core::{Error, Result};

pub struct FileLock {
    path: PathBuf,
    _file: File,
}

impl FileLock {
    /// Claims a name, by a file beside the one at `beside`. Returns `None` if a living process has.
    ///
    /// A SQLite file itself won't do: closing any handle to it drops all of this process's SQLite locks.
    pub fn claim(beside: &Path, name: &str) -> Result<Option<Self>> {
        let mut path = beside.as_os_str().to_owned();
        path.push(format!("-rowsweep-{:016x}", xxhash_rust::xxh3::xxh3_64(name.as_bytes())));
        let path = PathBuf::from(path);
        let attempt = || -> io::Result<Option<Self>> {
            loop {
                let file = File::open(&path).or_else(|_| File::create(&path))?;
                match file.try_lock() {
                    Err(TryLockError::WouldBlock) => return Ok(None),
                    other => other?,
                }
                // The last holder may have removed the file between our opening and locking it.
                if fs::metadata(&path).is_ok_and(|named| file.metadata().is_ok_and(|held| held.ino() == named.ino())) {
                    return Ok(Some(Self { path: path.clone(), _file: file }));
                }
            }
        };
        attempt().map_err(|error| Error::refused(format!("could not lock {}: {error}", path.display())))
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
