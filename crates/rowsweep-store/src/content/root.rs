//! A folder or a bucket that holds rows' files. Every path here is relative to it, and stays inside it.

use bytes::Bytes;
use jiff::Timestamp;
use rowsweep_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use super::folder::Folder;

/// Files are read, and archived, in chunks of this size.
pub(super) const CHUNK_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileInfo {
    pub path: String,
    pub bytes: u64,
    pub modified: Timestamp,
    /// In a folder: its permissions, user and group.
    pub access: Option<(u32, u32, u32)>,
    /// In a bucket.
    pub etag: Option<String>,
}

/// What there is at a path, and below it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub files: Vec<FileInfo>,
    /// Each after those that are in it, with the time of its last change.
    pub folders: Vec<(String, Timestamp)>,
    /// Links, devices, and names that are not Unicode.
    pub untouchable: Vec<String>,
    /// What removing it all would free.
    pub disk_bytes: u64,
}

impl Listing {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.folders.is_empty() && self.untouchable.is_empty()
    }
}

pub trait Root: Send + Sync {
    /// How many requests are worth having under way at once.
    fn threads(&self) -> usize;

    fn list(&self, path: &str) -> Result<Listing>;

    /// The names of the folders directly in one. The root's own path is empty.
    fn folders_in(&self, path: &str) -> Result<Vec<String>>;

    /// Hands over a file's bytes, in chunks. Returns false if it is gone.
    fn read(&self, file: &FileInfo, receive: &mut dyn FnMut(Bytes) -> Result<()>) -> Result<bool>;

    /// Creates or replaces a file, whole or not at all.
    fn write(&self, file: &FileInfo, chunks: &mut dyn Iterator<Item = Result<Bytes>>) -> Result<()>;

    fn remove(&self, path: &str) -> Result<()>;

    /// Removes those of these folders that are empty, in order.
    fn remove_empty(&self, folders: &[&str]) -> Result<()>;

    /// Makes every write and removal durable.
    fn flush(&self) -> Result<()>;
}

pub fn open_root(location: &str) -> Result<Box<dyn Root>> {
    Ok(if location.contains("://") { Box::new(Bucket::open(location)?) } else { Box::new(Folder::open(location)?) })
}

/// How full a volume is, as `df` has it.
#[derive(Debug, Clone, Copy)]
pub struct Usage {
    pub volume: u64,
    pub used: u64,
    pub available: u64,
}

impl Usage {
    pub fn percent(&self) -> f64 {
        100.0 * self.used as f64 / (self.used + self.available).max(1) as f64
    }

    /// How many bytes must go for it to be no fuller than this.
    pub fn excess(&self, percent: f64) -> u64 {
        self.used.saturating_sub(((self.used + self.available) as f64 * percent / 100.0) as u64)
    }
}

pub fn usage(path: &str) -> Result<Usage> {
    let unmeasurable = |error| Error::refused(format!("could not measure the volume of {path}: {error}"));
    let (blocks, volume) =
        (rustix::fs::statvfs(path).map_err(unmeasurable)?, rustix::fs::stat(path).map_err(unmeasurable)?.st_dev);
    Ok(Usage {
        volume,
        used: blocks.f_blocks.saturating_sub(blocks.f_bfree) * blocks.f_frsize,
        available: blocks.f_bavail * blocks.f_frsize,
    })
}
