//! Where a store's records and rows lie. Files in a folder or bucket are one medium, and archive tables another.

use arrow_array::{ArrayRef, RecordBatch};
use bytes::Bytes;
use rowsweep_core::{Result, Rows};

use crate::{DataFile, Piece, RowSet, Shape, State, Store, Stored};

/// Whether a request may take its time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Haste {
    Patient,
    /// Locks in the source wait for it. If it is slow it fails with `TooSlow`, though it may yet take effect.
    Hurried,
}

/// What goes into a new file.
pub enum Content<'a> {
    /// A piece as it is.
    Stored(Stored<'a>),
    New {
        rows: Rows,
        batch: u64,
        number: usize,
        copies: RowSet,
    },
}

/// A file that is about to be written.
pub struct NewFile<'a> {
    /// `tables/<folder>/<name>` or `hidden/<folder>/<name>`.
    pub path: String,
    pub shape: &'a Shape,
    /// The shape's place among the store's.
    pub place: usize,
    pub haste: Haste,
}

impl NewFile<'_> {
    pub fn into_file(self, pieces: Vec<Piece>) -> DataFile {
        let hidden = self.path.starts_with("hidden/");
        DataFile { path: self.path, shape: self.place, pieces, footer_bytes: 0, footer_hash: String::new(), hidden }
    }
}

/// No value is below the first or above the second. Each is an array of one, which is NULL if it is not known.
pub type Bounds = (ArrayRef, ArrayRef);

/// The type in which a scan had best give text.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Text {
    Plain,
    /// `Utf8View`, which saves copying it.
    Views,
}

/// Records and files both go by paths.
pub trait Medium: Send + Sync {
    /// The store, for people. It holds no secret.
    fn label(&self) -> &str;

    /// Whether no lock should wait for it at all.
    fn is_slow(&self) -> bool;

    /// Writes a record durably, unless the path is taken. Returns whether it wrote.
    fn create(&self, path: &str, bytes: Bytes, haste: Haste) -> Result<bool>;

    fn get(&self, path: &str) -> Result<Option<Bytes>>;

    /// Removes a record or a file, if it is there.
    fn remove(&self, path: &str) -> Result<()>;

    /// The sorted names of what is directly in a folder.
    fn list(&self, folder: &str) -> Result<Vec<String>>;

    fn list_after(&self, folder: &str, after: &str) -> Result<Vec<String>> {
        Ok(self.list(folder)?.into_iter().filter(|name| name.as_str() > after).collect())
    }

    fn remove_where(&self, folder: &str, is_garbage: &dyn Fn(&str) -> bool) -> Result<()> {
        self.list(folder)?
            .iter()
            .filter(|name| is_garbage(name))
            .try_for_each(|name| self.remove(&format!("{folder}/{name}")))
    }

    /// Writes a file of at least one piece. On return it is durable, was read back, and decodes to the same rows.
    fn write(&self, file: NewFile, contents: &mut dyn Iterator<Item = Result<Content>>) -> Result<DataFile>;

    /// The rows of a piece, or an error of kind `Damaged` if they are not what the log says.
    fn read(&self, stored: Stored) -> Result<Rows>;

    /// As `read`, but only these of the piece's fields, which must ascend. The one after its columns is the exact values.
    fn scan(&self, stored: Stored, fields: &[usize], _text: Text) -> Result<RecordBatch> {
        Ok(self.read(stored)?.to_batch(&stored.shape.arrow_schema())?.project(fields)?)
    }

    /// What is known of the values of one field of a piece, without reading it.
    fn bounds(&self, _stored: Stored, _field: usize) -> Result<Option<Bounds>> {
        Ok(None)
    }

    /// Whether small files are worth joining.
    fn prefers_large_files(&self) -> bool;

    /// Whether `publish` writes Delta tables.
    fn has_delta_tables(&self) -> bool {
        false
    }

    /// Brings up to date whatever other programs read a table's folder by.
    fn publish(&self, store: &Store, folder: &str) -> Result<()>;

    /// Fails with `Damaged` if that is not what the state says.
    fn check_published(&self, state: &State, folder: &str) -> Result<()>;

    /// Sees to it that what was removed from these folders is gone. Returns where copies may remain.
    fn wipe(&self, folders: &[String]) -> Result<Option<String>>;

    /// Whether anything lies where tables would.
    fn has_tables(&self) -> Result<bool>;

    /// Where other programs find the rows of a table's folder.
    fn place_of(&self, folder: &str) -> String;
}
