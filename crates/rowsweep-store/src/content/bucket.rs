//! A root in a bucket. It has no links, and no folder that could be empty.

use bytes::Bytes;
use jiff::Timestamp;
use object_store::ObjectMeta;
use rowsweep_core::Result;

use super::root::{CHUNK_BYTES, FileInfo, Listing, Root};
use crate::lake::Objects;

pub(super) struct Bucket(Objects);

impl Bucket {
    pub fn open(location: &str) -> Result<Self> {
        let objects = Objects::open(location, false)?;
        // Otherwise a bucket that is misspelt would look like one whose files are all missing.
        objects.check_reachable()?;
        Ok(Self(objects))
    }
}

fn info(object: ObjectMeta) -> FileInfo {
    let modified = Timestamp::from_second(object.last_modified.timestamp()).unwrap_or_default();
    let etag = object.e_tag.map(|etag| etag.trim_matches('"').to_owned());
    FileInfo { path: object.location.to_string(), bytes: object.size, modified, access: None, etag }
}

impl Root for Bucket {
    fn threads(&self) -> usize {
        16
    }

    fn list(&self, path: &str) -> Result<Listing> {
        if object_store::path::Path::parse(path).is_err() {
            return Ok(Listing { untouchable: vec![path.to_owned()], ..Listing::default() });
        }
        let objects = match self.0.describe(path)? {
            Some(object) => vec![object],
            None => self.0.list_below(path)?,
        };
        let files: Vec<FileInfo> = objects.into_iter().map(info).collect();
        Ok(Listing { disk_bytes: files.iter().map(|file| file.bytes).sum(), files, ..Listing::default() })
    }

    fn folders_in(&self, path: &str) -> Result<Vec<String>> {
        self.0.list_folders(path)
    }

    fn read(&self, file: &FileInfo, receive: &mut dyn FnMut(Bytes) -> Result<()>) -> Result<bool> {
        for start in (0..file.bytes).step_by(CHUNK_BYTES) {
            let Some(chunk) = self.0.get_range(&file.path, start..file.bytes.min(start + CHUNK_BYTES as u64))? else {
                return Ok(false);
            };
            receive(chunk)?;
        }
        Ok(true)
    }

    fn write(&self, file: &FileInfo, chunks: &mut dyn Iterator<Item = Result<Bytes>>) -> Result<()> {
        self.0.upload(&file.path, file.bytes, chunks)
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.0.remove(path)
    }

    fn remove_empty(&self, _folders: &[&str]) -> Result<()> {
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }
}
