use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use jiff::Timestamp;
use parking_lot::Mutex;
use rowsweep_core::{Error, ErrorKind, Identity, Key, Result, Rows, Status};

use crate::entry::Entry;
use crate::log::{ENTRIES, Log, fail_on_cue, file_name, hash};
use crate::{Bounds, Content, DataFile, Haste, Medium, NewFile, PieceId, RowSet, RunEnd, State, Stored, Text};

pub(crate) const CURSORS: &str = "cursors";

pub struct Store {
    pub(crate) medium: Box<dyn Medium>,
    pub(crate) log: Mutex<Log>,
}

pub(crate) fn superseded() -> Error {
    Error::new(ErrorKind::Superseded, "another job changed the store meanwhile").remedy("Run the command again.")
}

impl Store {
    fn load(medium: Box<dyn Medium>) -> Result<Self> {
        let log = Log::open(&*medium).map_err(|error| match error.kind {
            ErrorKind::Damaged | ErrorKind::Refused => error.context(format!("the store {}", medium.label())),
            _ => error,
        })?;
        Ok(Self { medium, log: Mutex::new(log) })
    }

    pub fn exists(medium: Box<dyn Medium>) -> Result<bool> {
        Ok(medium.has_tables()? || Self::load(medium)?.state().source.is_some())
    }

    /// Opens a store that exists.
    pub fn open(medium: Box<dyn Medium>) -> Result<Self> {
        let store = Self::load(medium)?;
        match store.state().source {
            Some(_) => Ok(store),
            None => Err(Error::refused(format!("{} is not a rowsweep store: it has no log", store.label()))),
        }
    }

    /// Opens or creates the store of one database. With `adopt`, a store of another becomes this one's.
    pub fn open_for(medium: Box<dyn Medium>, source: &Identity, adopt: bool) -> Result<Self> {
        let store = Self::load(medium)?;
        if store.state().source.is_none() && store.medium.has_tables()? {
            return Err(Error::refused(format!("{} has tables but no log", store.label()))
                .remedy("Put its log back, or use an empty folder."));
        }
        if !store.state().source.as_ref().is_some_and(|own| own.is(source)) {
            store.append(|state| {
                store.accepts(state, source, adopt)?;
                let store_id =
                    if state.source.is_some() { state.store_id.clone() } else { uuid::Uuid::new_v4().to_string() };
                Ok(Entry::Source { identity: source.clone(), store_id })
            })?;
        }
        store.check_create_if_absent()?;
        Ok(store)
    }

    /// A server that ignores create-if-absent would let one job overwrite another's entries. Trying that on the first
    /// entry, with its own bytes, does no harm.
    fn check_create_if_absent(&self) -> Result<()> {
        let first = format!("{ENTRIES}/{}", file_name(0));
        match self.medium.get(&first)?.map(|bytes| self.medium.create(&first, bytes, Haste::Patient)).transpose()? {
            Some(true) => Err(Error::refused(format!(
                "the server of {} ignores create-if-absent, so jobs could overwrite each other's log",
                self.label()
            ))
            .remedy("Use a server, or a version of it, that has conditional writes.")),
            _ => Ok(()),
        }
    }

    /// Fails as `open_for` would for a store of another database, and changes nothing.
    pub fn would_open_for(medium: Box<dyn Medium>, source: &Identity, adopt: bool) -> Result<()> {
        Self::load(medium).and_then(|store| store.accepts(&store.state(), source, adopt))
    }

    /// Fails unless this is the database that the store's rows came from.
    pub fn check_source(&self, database: &Identity) -> Result<()> {
        self.accepts(&self.state(), database, false).map_err(|error| {
            error.remedy("If this is that database, moved, upgraded or reloaded, first run a copy with --adopt.")
        })
    }

    fn accepts(&self, state: &State, source: &Identity, adopt: bool) -> Result<()> {
        match &state.source {
            Some(own) if !own.is(source) && (!adopt || own.engine != source.engine) => {
                Err(Error::refused(format!("the store {} belongs to another database: {}", self.label(), own.label))
                    .remedy(
                        "Use a store of its own. If this is that database, moved, upgraded or reloaded, add --adopt.",
                    ))
            }
            _ => Ok(()),
        }
    }

    pub fn label(&self) -> &str {
        self.medium.label()
    }

    /// The state as this process last saw it.
    pub fn state(&self) -> Arc<State> {
        self.log.lock().state.clone()
    }

    /// The state with what other jobs have logged.
    pub fn fresh_state(&self) -> Result<Arc<State>> {
        let mut log = self.log.lock();
        log.catch_up(&*self.medium)?;
        Ok(log.state.clone())
    }

    pub(crate) fn append(&self, build: impl FnMut(&State) -> Result<Entry>) -> Result<u64> {
        self.log.lock().append(&*self.medium, Haste::Patient, build)
    }

    pub fn is_slow(&self) -> bool {
        self.medium.is_slow()
    }

    /// The rows of a piece, checked against their hash.
    pub fn read(&self, stored: Stored) -> Result<Rows> {
        self.following(stored, &|stored| self.medium.read(stored))
    }

    /// See [`Medium::scan`].
    pub fn scan(&self, stored: Stored, fields: &[usize], text: Text) -> Result<RecordBatch> {
        self.following(stored, &|stored| self.medium.scan(stored, fields, text))
    }

    pub fn bounds(&self, stored: Stored, field: usize) -> Result<Option<Bounds>> {
        self.following(stored, &|stored| self.medium.bounds(stored, field))
    }

    /// Follows a piece whose file another job has joined with others since we saw the log.
    fn following<T>(&self, stored: Stored, read: &dyn Fn(Stored) -> Result<T>) -> Result<T> {
        let error = match read(stored) {
            Err(error) if matches!(error.kind, ErrorKind::Damaged | ErrorKind::Store) => error,
            outcome => return outcome,
        };
        let known = self.state();
        let state = if known.files.contains_key(&stored.file.path) {
            self.fresh_state().map_err(|_| error.clone())?
        } else {
            known
        };
        match state.current(stored)? {
            moved if moved.file.path != stored.file.path => self.following(moved, read),
            _ => Err(error),
        }
    }

    /// As `read`, but only these columns, in this order.
    pub fn read_columns(&self, stored: Stored, columns: &[usize]) -> Result<Rows> {
        let mut fields: Vec<usize> = columns.iter().copied().chain([stored.shape.columns.len()]).collect();
        fields.sort_unstable();
        fields.dedup();
        let places: Vec<usize> = columns.iter().filter_map(|column| fields.binary_search(column).ok()).collect();
        Ok(Rows::from_batch(&self.scan(stored, &fields, Text::Plain)?)?.project(&places))
    }

    pub fn medium(&self) -> &dyn Medium {
        &*self.medium
    }

    pub(crate) fn write(&self, file: NewFile, contents: &mut dyn Iterator<Item = Result<Content>>) -> Result<DataFile> {
        fail_on_cue()?;
        let written = self.medium.write(file, contents)?;
        fail::fail_point!("after-file-write");
        Ok(written)
    }

    /// Ends a run whose process is gone. Should it be alive after all, this is what stops it.
    pub fn end_interrupted(&self, run: &str) -> Result<()> {
        let end = RunEnd { at: Timestamp::now(), status: Status::Failed };
        self.append(|state| {
            let end = state.runs.get(run).and_then(|run| run.end.clone()).unwrap_or(end.clone());
            Ok(Entry::Ended { run: run.to_owned(), end, committed: Vec::new() })
        })
        .map(drop)
    }

    /// Puts batches in doubt until `settle` says which of their rows a restore brought back.
    pub fn begin_restore(&self, batches: &[u64]) -> Result<()> {
        self.append(|_| Ok(Entry::Restoring { batches: batches.to_vec() })).map(drop)
    }

    /// Ends the doubt about batches. `copies` are their rows that are in the source.
    pub fn settle(&self, batches: &[u64], undone: bool, copies: &[(PieceId, RowSet)]) -> Result<()> {
        self.append(|state| {
            let current: HashSet<PieceId> = state.pieces().iter().map(|stored| stored.piece.id()).collect();
            if !copies.iter().all(|(piece, _)| current.contains(piece)) {
                return Err(superseded());
            }
            Ok(Entry::Settled { batches: batches.to_vec(), undone, copies: copies.to_vec() })
        })
        .map(drop)
    }

    fn cursor_path(job: &str) -> String {
        format!("{CURSORS}/{}.json", hash(job.as_bytes()))
    }

    /// Where the last run of this job stopped for lack of time. Cursors hold keys, so they stay out of the log.
    pub fn cursor(&self, job: &str) -> Result<Option<Key>> {
        Ok(self.medium.get(&Self::cursor_path(job))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub fn set_cursor(&self, job: &str, key: Option<&Key>) -> Result<()> {
        let path = Self::cursor_path(job);
        self.medium.remove(&path)?;
        let bytes = key.and_then(|key| serde_json::to_vec(key).ok());
        bytes.map_or(Ok(()), |bytes| self.medium.create(&path, bytes.into(), Haste::Patient).map(drop))
    }
}
