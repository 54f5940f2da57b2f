//! One run's writes to a store.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;
use rowsweep_core::{
    Error, ErrorKind, Family, FamilySpec, Link, Origin, OwnerSpec, Relation, Result, Rows, Stamp, Status, Table,
    TableName,
};
use serde::{Deserialize, Serialize};

use crate::commits::Commits;
use crate::entry::Entry;
use crate::tidy::rewritten_name;
use crate::{
    Batch, Content, DataFile, FamilyRecord, Haste, Medium, NewFile, PieceId, RowSet, Run, RunEnd, Shape, State, Store,
    log,
};

/// A run that has yet to be logged.
pub struct RunStart {
    /// Its `families` are filled in from the ones below.
    pub run: Run,
    /// Each family, with the keys that lead out of its tables.
    pub families: Vec<(Family, Vec<Relation>)>,
    /// Kept for a copy, whose families `delete-source` has to find again.
    pub request: Option<RunRequest>,
}

/// What a copy was asked for. Conditions can hold rows' values, so this lies beside the log, where erasure reaches it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunRequest {
    /// For people.
    pub rule: String,
    pub family: FamilySpec,
    pub owners: Vec<OwnerSpec>,
}

const REQUESTS: &str = "runs";

fn request_path(run: &str) -> String {
    format!("{REQUESTS}/{run}.json")
}

/// An erasure writes a request again under a later name, since nothing can be replaced in one step.
fn rewritten_requests(medium: &dyn Medium, run: &str) -> Result<Vec<String>> {
    let names = medium.list(REQUESTS)?.into_iter().filter(|name| name.starts_with(&format!("{run}.part-")));
    Ok(names.map(|name| format!("{REQUESTS}/{name}")).collect())
}

pub(crate) fn read_request(medium: &dyn Medium, run: &str) -> Result<RunRequest> {
    log::read_record(medium, &request_path(run)).or_else(|error| match rewritten_requests(medium, run)?.first() {
        Some(path) => log::read_record(medium, path),
        None => Err(error),
    })
}

impl Store {
    pub fn request_of(&self, run: &str) -> Result<RunRequest> {
        read_request(&*self.medium, run)
    }

    pub fn replace_request(&self, run: &str, request: &RunRequest) -> Result<()> {
        let earlier = rewritten_requests(&*self.medium, run)?;
        let path = request_path(&format!("{run}.{}", rewritten_name(&self.state())));
        self.medium.create(&path, log::seal(request)?, Haste::Patient)?;
        earlier.iter().chain([&request_path(run)]).try_for_each(|path| self.medium.remove(path))
    }
}

/// What is logged with a batch's rows. The stamp and the witnesses could later show whether its delete lasted.
#[derive(Debug, Clone, Default)]
pub struct Proof {
    pub stamp: Stamp,
    pub witnesses: Vec<Vec<String>>,
    /// Of its rows' files.
    pub manifest: Option<u64>,
}

pub struct RunWriter<'a> {
    pub store: &'a Store,
    start: RunStart,
    /// The state once the run was logged. That waits for its first batch, so that one with nothing due leaves no trace.
    started: Mutex<Option<Arc<State>>>,
    pieces_written: AtomicUsize,
    attempt: AtomicU32,
    commits: Commits,
}

impl<'a> RunWriter<'a> {
    pub fn new(store: &'a Store, start: RunStart) -> Self {
        Self {
            store,
            start,
            started: Mutex::default(),
            pieces_written: AtomicUsize::new(0),
            attempt: AtomicU32::new(0),
            commits: Commits::default(),
        }
    }

    fn started_entry(&self, state: &State) -> Entry {
        let mut shapes = state.shapes.clone();
        let mut place_of = |table: &Table| {
            let shape = Shape::of(table, &shapes);
            shapes.iter().position(|known| **known == shape).unwrap_or_else(|| {
                shapes.push(Arc::new(shape));
                shapes.len() - 1
            })
        };
        let families = self.start.families.iter().map(|(family, outgoing)| FamilyRecord {
            shapes: (family
                .tables
                .iter()
                .map(|table| (**table).clone())
                .chain(family.detaching().map(Link::detached_table)))
            .map(|table| place_of(&table))
            .collect(),
            followed: family
                .links
                .iter()
                .filter(|link| link.follows())
                .map(|link| link.relation.clone())
                // So that they expire, and are restored, with the rows that they referred to.
                .chain(family.detaching().map(|link| Relation {
                    child: link.detached_table().name,
                    cascade: true,
                    origin: Origin::ForeignKey,
                    ..link.relation.clone()
                }))
                .collect(),
            detached: family.detaching().map(|link| link.relation.clone()).collect(),
            conditional: (family.links.iter())
                .filter(|link| link.follows() && link.relation.origin == Origin::Declared && !link.filter.is_true())
                .map(|link| link.relation.clone())
                .collect(),
            outgoing: outgoing.clone(),
            independent: family.is_independent(),
            shares_rows: family.shares_rows(),
        });
        let run = Run { families: families.collect(), ..self.start.run.clone() };
        Entry::Started { run, new_shapes: shapes.split_off(state.shapes.len()) }
    }

    /// Logs the run, unless that has been done.
    pub fn start(&self) -> Result<Arc<State>> {
        let mut started = self.started.lock();
        if let Some(state) = &*started {
            return Ok(state.clone());
        }
        if let Some(request) = &self.start.request {
            self.store.medium.create(&request_path(&self.start.run.id), log::seal(request)?, Haste::Patient)?;
        }
        self.store.append(|state| Ok(self.started_entry(state)))?;
        Ok(started.insert(self.store.state()).clone())
    }

    /// Writes rows to a file that is durable, was read back, and decodes to them. It counts once it is logged.
    pub fn write(&self, family: usize, table: usize, rows: &Rows, haste: Haste) -> Result<DataFile> {
        let (state, run) = (self.start()?, &self.start.run.id);
        let (place, number) =
            (state.runs[run].families[family].shapes[table], self.pieces_written.fetch_add(1, Ordering::Relaxed));
        let shape = &state.shapes[place];
        let file = NewFile { path: format!("tables/{}/{run}_{number:06}.parquet", shape.folder), shape, place, haste };
        let content = Content::New { rows: rows.clone(), batch: 0, number, copies: RowSet::default() };
        self.store.write(file, &mut std::iter::once(Ok(content)))
    }

    /// Removes a file that no entry names. Should that fail, the end of the run removes it.
    pub fn discard(&self, file: &DataFile) {
        let _ = self.store.medium.remove(&file.path);
    }

    /// Logs a batch, which must happen before its delete commits. Returns its id.
    pub fn log_batch(&self, family: usize, proof: Proof, files: &[DataFile], haste: Haste) -> Result<u64> {
        let attempt = self.attempt.load(Ordering::Relaxed);
        let batch = Batch {
            stamp: proof.stamp,
            witnesses: proof.witnesses,
            manifest: proof.manifest,
            ..Batch::new(&self.start.run.id, family, attempt)
        };
        self.append(haste, |run, committed| match run.end {
            None => Ok(Entry::Batch { batch: batch.clone(), files: files.to_vec(), committed }),
            Some(_) => Err(Error::new(ErrorKind::Superseded, "another job took over this table, and ended this run")),
        })
    }

    fn append(&self, haste: Haste, entry: impl Fn(&Run, Vec<u64>) -> Result<Entry>) -> Result<u64> {
        self.commits.append(self.store, haste, |state, committed| entry(&state.runs[&self.start.run.id], committed))
    }

    /// Notes that the source acknowledged a batch's commit.
    pub fn committed(&self, batch: u64) {
        self.commits.add(batch);
    }

    /// Notes that a logged batch was rolled back, so that all its rows are copies.
    pub fn undone(&self, batch: u64, files: &[DataFile]) -> Result<()> {
        let pieces = files.iter().flat_map(|file| &file.pieces);
        let copies: Vec<_> = pieces.map(|piece| (PieceId { batch, ..piece.id() }, RowSet::all(piece.rows))).collect();
        self.store.settle(&[batch], true, &copies)
    }

    /// Starts another attempt after an outage.
    pub fn start_again(&self) -> Result<()> {
        self.attempt.fetch_add(1, Ordering::Relaxed);
        self.flush()
    }

    /// Logs the commits that have been acknowledged.
    pub fn flush(&self) -> Result<()> {
        if self.started.lock().is_some() { self.commits.flush(self.store) } else { Ok(()) }
    }

    pub fn id(&self) -> &str {
        &self.start.run.id
    }

    /// How many rows of a table this run has taken for good, as far as the log knows.
    pub fn rows_taken(&self, table: &TableName) -> u64 {
        let state = self.store.state();
        let lasted = |batch: &Batch| batch.run == self.start.run.id && !batch.undone;
        let pieces = state
            .pieces()
            .into_iter()
            .filter(|stored| stored.shape.table == *table && lasted(&state.batches[&stored.piece.batch]));
        pieces.map(|stored| stored.piece.rows as u64).sum()
    }

    pub fn end(&self, status: Status) -> Result<()> {
        if self.started.lock().is_some() {
            let end = RunEnd { at: Timestamp::now(), status };
            self.append(Haste::Patient, |run, committed| {
                Ok(Entry::Ended { run: run.id.clone(), end: end.clone(), committed })
            })?;
        }
        Ok(())
    }
}
