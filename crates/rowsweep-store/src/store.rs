use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use rowsweep_core::{Error, ErrorKind, Identity, Key, Result, Rows, Status};

use crate::codec::Group;
use crate::entry::Entry;
use crate::files::{self, FileReader};
use crate::log::{Log, hash};
use crate::objects::Objects;
use crate::{PieceId, RowSet, RunEnd, State, Stored};

/// Readers go through a few files at a time, one for each table.
const OPEN_FILES: usize = 16;

pub struct Store {
    pub(crate) objects: Objects,
    pub(crate) log: Mutex<Log>,
    open_files: Mutex<VecDeque<(String, Arc<FileReader>)>>,
}

pub(crate) fn superseded() -> Error {
    Error::new(ErrorKind::Superseded, "another job changed the store meanwhile").remedy("Run the command again.")
}

impl Store {
    fn load(location: &str, create: bool) -> Result<Self> {
        let objects = Objects::open(location, create)?;
        let log = Log::open(&objects).map_err(|error| error.context(format!("the store {}", objects.label)))?;
        Ok(Self { objects, log: Mutex::new(log), open_files: Mutex::default() })
    }

    /// Opens a store that exists.
    pub fn open(location: &str) -> Result<Self> {
        let store = Self::load(location, false)?;
        match store.state().source {
            Some(_) => Ok(store),
            None => Err(Error::refused(format!("{} is not a rowsweep store: it has no log", store.label()))),
        }
    }

    /// Opens or creates the store of one database. With `adopt`, a store of another becomes this one's.
    pub fn open_for(location: &str, source: &Identity, adopt: bool) -> Result<Self> {
        let store = Self::load(location, true)?;
        if store.state().source.as_ref().is_some_and(|own| own.is(source)) {
            return Ok(store);
        }
        if store.state().source.is_none() && !store.objects.list_after("tables", "!")?.is_empty() {
            return Err(Error::refused(format!("{} has tables but no log", store.label()))
                .remedy("Put its log back, or use an empty folder."));
        }
        store.append(|state| {
            store.accepts(state, source, adopt)?;
            let store_id =
                if state.source.is_some() { state.store_id.clone() } else { uuid::Uuid::new_v4().to_string() };
            Ok(Entry::Source { identity: source.clone(), store_id })
        })?;
        Ok(store)
    }

    /// Fails as `open_for` would for a store of another database, and creates nothing.
    pub fn would_open_for(location: &str, source: &Identity, adopt: bool) -> Result<()> {
        Self::load(location, false).map_or(Ok(()), |store| store.accepts(&store.state(), source, adopt))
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
        &self.objects.label
    }

    /// The state as this process last saw it.
    pub fn state(&self) -> Arc<State> {
        self.log.lock().state.clone()
    }

    /// The state with what other jobs have logged.
    pub fn fresh_state(&self) -> Result<Arc<State>> {
        let mut log = self.log.lock();
        log.catch_up(&self.objects)?;
        Ok(log.state.clone())
    }

    pub(crate) fn append(&self, build: impl FnMut(&State) -> Result<Entry>) -> Result<u64> {
        self.log.lock().append(&self.objects, build)
    }

    pub(crate) fn group(&self, stored: Stored) -> Result<Group> {
        let path = &stored.file.path;
        let known = self.open_files.lock().iter().find(|(open, _)| open == path).map(|(_, reader)| reader.clone());
        let reader = known.clone().map_or_else(|| FileReader::open(&self.objects, stored.file).map(Arc::new), Ok)?;
        if known.is_none() && stored.file.pieces.len() > 1 {
            let mut open_files = self.open_files.lock();
            open_files.push_front((path.clone(), reader.clone()));
            open_files.truncate(OPEN_FILES);
        }
        reader.group(&self.objects, stored.file, stored.group)
    }

    /// The rows of a piece, checked against their hash.
    pub fn read(&self, stored: Stored) -> Result<Rows> {
        files::decode(stored.shape, stored.file, &self.group(stored)?)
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
        format!("cursors/{}.json", hash(job.as_bytes()))
    }

    /// Where the last run of this job stopped for lack of time. Cursors hold keys, so they stay out of the log.
    pub fn cursor(&self, job: &str) -> Result<Option<Key>> {
        Ok(self.objects.get(&Self::cursor_path(job))?.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    pub fn set_cursor(&self, job: &str, key: Option<&Key>) -> Result<()> {
        match key.and_then(|key| serde_json::to_vec(key).ok()) {
            Some(bytes) => self.objects.replace(&Self::cursor_path(job), bytes.into()),
            None => self.objects.remove(&Self::cursor_path(job)),
        }
    }
}
