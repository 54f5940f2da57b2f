//! The medium of Parquet files and Delta tables, in a folder or a bucket.

mod checkpoint;
mod cloud;
mod codec;
mod delta;
mod files;
mod objects;

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use parking_lot::Mutex;
use rowsweep_core::{Result, Rows};

use self::codec::Group;
use self::files::{FileReader, Part};
pub(crate) use self::objects::Objects;
use crate::{Bounds, Content, DataFile, Haste, Medium, NewFile, State, Store, Stored, Text};

/// Readers go through a few files at a time, one for each table.
const OPEN_FILES: usize = 16;

pub struct Lake {
    objects: Objects,
    open_files: Mutex<VecDeque<(String, Arc<FileReader>)>>,
}

impl Lake {
    /// `location` is a folder, or an `s3://`, `gs://` or `az://` URL. `create` makes the folder.
    pub fn open(location: &str, create: bool) -> Result<Self> {
        Ok(Self { objects: Objects::open(location, create)?, open_files: Mutex::default() })
    }

    /// With `whole`, all of the piece is about to be read.
    fn reader(&self, file: &DataFile, whole: bool) -> Result<Arc<FileReader>> {
        if let Some((_, known)) = self.open_files.lock().iter().find(|(open, _)| *open == file.path) {
            return Ok(known.clone());
        }
        let is_read_once = whole && file.pieces.len() == 1;
        let reader = Arc::new(FileReader::open(&self.objects, file, is_read_once)?);
        if !is_read_once {
            let mut open_files = self.open_files.lock();
            open_files.push_front((file.path.clone(), reader.clone()));
            open_files.truncate(OPEN_FILES);
        }
        Ok(reader)
    }

    fn group(&self, stored: Stored) -> Result<Group> {
        self.reader(stored.file, true)?.group(&self.objects, stored.file, stored.group)
    }
}

impl Medium for Lake {
    fn label(&self) -> &str {
        &self.objects.label
    }

    fn is_slow(&self) -> bool {
        self.objects.is_slow()
    }

    fn create(&self, path: &str, bytes: Bytes, haste: Haste) -> Result<bool> {
        self.objects.create(path, bytes, haste)
    }

    fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.objects.get(path, Haste::Patient)
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.objects.remove(path)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.objects.list(folder)
    }

    fn list_after(&self, folder: &str, after: &str) -> Result<Vec<String>> {
        self.objects.list_after(folder, after)
    }

    fn remove_where(&self, folder: &str, is_garbage: &dyn Fn(&str) -> bool) -> Result<()> {
        self.objects.remove_where(folder, is_garbage)
    }

    fn write(&self, file: NewFile, contents: &mut dyn Iterator<Item = Result<Content>>) -> Result<DataFile> {
        let parts = contents.map(|content| match content? {
            Content::Stored(stored) => Ok(Part { piece: stored.piece.clone(), group: self.group(stored)? }),
            Content::New { rows, batch, number, copies } => Part::new(file.shape, &rows, batch, number, copies),
        });

        files::write(&self.objects, file, parts)
    }

    fn read(&self, stored: Stored) -> Result<Rows> {
        files::decode(stored.shape, stored.file, &self.group(stored)?)
    }

    fn scan(&self, stored: Stored, fields: &[usize], text: Text) -> Result<RecordBatch> {
        self.reader(stored.file, false)?.scan(&self.objects, stored, fields, text)
    }

    fn bounds(&self, stored: Stored, field: usize) -> Result<Option<Bounds>> {
        self.reader(stored.file, false)?.bounds(stored, field).map(Some)
    }

    fn prefers_large_files(&self) -> bool {
        true
    }

    fn has_delta_tables(&self) -> bool {
        true
    }

    fn publish(&self, store: &Store, folder: &str) -> Result<()> {
        delta::publish(&self.objects, store, folder)
    }

    fn check_published(&self, state: &State, folder: &str) -> Result<()> {
        delta::check(&self.objects, state, folder)
    }

    /// Only a bucket that keeps versions gives an object's. Google's always does, and so can't be told apart.
    fn wipe(&self, _folders: &[String]) -> Result<Option<String>> {
        const PROBE: &str = "versioning-probe";
        self.objects.create(PROBE, Bytes::new(), Haste::Patient)?;
        let version =
            self.objects.describe(PROBE)?.and_then(|object| object.version).filter(|version| version != "null");
        self.objects.remove(PROBE)?;
        Ok(version.map(|_| {
        "The bucket has versioning, so it keeps copies of the removed files as earlier versions. Delete those, or let a lifecycle rule expire them.".to_owned()
    }))
    }

    fn place_of(&self, folder: &str) -> String {
        format!("tables/{folder}")
    }

    fn has_tables(&self) -> Result<bool> {
        Ok(!self.objects.list_after("tables", "!")?.is_empty())
    }
}
