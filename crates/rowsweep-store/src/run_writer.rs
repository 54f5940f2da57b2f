//! One run's writes to a store.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use jiff::Timestamp;
use parking_lot::Mutex;
use rowsweep_core::{Error, ErrorKind, Family, Relation, Result, Rows, Stamp, Status, Table};

use crate::entry::Entry;
use crate::files::{self, Part};
use crate::{Batch, DataFile, FamilyRecord, RowSet, Run, RunEnd, Shape, State, Store};

/// A run that has yet to be logged.
pub struct RunStart {
    /// Its `families` are filled in from the ones below.
    pub run: Run,
    /// Each family, with the keys that lead out of its tables.
    pub families: Vec<(Family, Vec<Relation>)>,
}

/// What could later show whether a batch's delete lasted.
#[derive(Debug, Clone, Default)]
pub struct Proof {
    pub stamp: Stamp,
    pub witnesses: Vec<Vec<String>>,
}

pub struct RunWriter<'a> {
    store: &'a Store,
    start: RunStart,
    /// A run is logged with its first rows, so that one with nothing due leaves no trace.
    started: Mutex<bool>,
    pieces_written: AtomicUsize,
    /// Batches whose commit the log has yet to hear of. They ride on the next entry.
    committed: Mutex<Vec<u64>>,
}

impl<'a> RunWriter<'a> {
    pub fn new(store: &'a Store, start: RunStart) -> Self {
        Self {
            store,
            start,
            started: Mutex::new(false),
            pieces_written: AtomicUsize::new(0),
            committed: Mutex::default(),
        }
    }

    fn started_entry(&self, state: &State) -> Entry {
        let mut shapes = state.shapes.clone();
        let mut place_of = |table: &Arc<Table>| {
            let shape = Shape::of(table, &shapes);
            shapes.iter().position(|known| **known == shape).unwrap_or_else(|| {
                shapes.push(Arc::new(shape));
                shapes.len() - 1
            })
        };
        let families = self.start.families.iter().map(|(family, outgoing)| FamilyRecord {
            shapes: family.tables.iter().map(&mut place_of).collect(),
            followed: family.links.iter().filter(|link| link.follows()).map(|link| link.relation.clone()).collect(),
            outgoing: outgoing.clone(),
            independent: family.is_independent(),
        });
        let run = Run { families: families.collect(), ..self.start.run.clone() };
        Entry::Started { run, new_shapes: shapes.split_off(state.shapes.len()) }
    }

    fn shape(&self, family: usize, table: usize) -> Result<(usize, Arc<Shape>)> {
        let mut started = self.started.lock();
        if !*started {
            self.store.append(|state| Ok(self.started_entry(state)))?;
            *started = true;
        }
        let log = self.store.log.lock();
        let place = log.state.runs[&self.start.run.id].families[family].shapes[table];
        Ok((place, log.state.shapes[place].clone()))
    }

    /// Writes rows to a file that is durable, was read back, and decodes to them. It counts once it is logged.
    pub fn write(&self, family: usize, table: usize, rows: &Rows) -> Result<DataFile> {
        let (place, shape) = self.shape(family, table)?;
        let number = self.pieces_written.fetch_add(1, Ordering::Relaxed);
        let part = Part::new(&shape, rows, 0, number, RowSet::default())?;
        let path = format!("tables/{}/{}_{number:06}.parquet", shape.folder, self.start.run.id);
        files::write(&self.store.objects, path, place, vec![part])
    }

    /// Removes a file that no entry names. Should that fail, the end of the run removes it.
    pub fn discard(&self, file: &DataFile) {
        let _ = self.store.objects.remove(&file.path);
    }

    /// Logs a batch, which must happen before its delete commits. Returns its id.
    pub fn log_batch(&self, family: usize, proof: Proof, files: &[DataFile]) -> Result<u64> {
        let (run, Proof { stamp, witnesses }) = (self.start.run.id.clone(), proof);
        let batch = Batch {
            run,
            family,
            at: Timestamp::now(),
            stamp,
            witnesses,
            doubt: None,
            committed_by: None,
            undone: false,
            restored: false,
        };
        self.append(|committed| Entry::Batch { batch: batch.clone(), files: files.to_vec(), committed })
    }

    fn append(&self, entry: impl Fn(Vec<u64>) -> Entry) -> Result<u64> {
        let committed = std::mem::take(&mut *self.committed.lock());
        let appended = self.store.append(|state| match state.runs[&self.start.run.id].end {
            None => Ok(entry(committed.clone())),
            Some(_) => Err(Error::new(ErrorKind::Superseded, "another job took over this table, and ended this run")),
        });
        appended.inspect_err(|_| self.committed.lock().extend(committed))
    }

    /// Notes that the source acknowledged a batch's commit.
    pub fn committed(&self, batch: u64) {
        self.committed.lock().push(batch);
    }

    /// Notes that a logged batch was rolled back, so that all its rows are copies.
    pub fn undone(&self, batch: u64, files: &[DataFile]) -> Result<()> {
        let pieces = files.iter().flat_map(|file| &file.pieces);
        let copies: Vec<_> =
            pieces.map(|piece| (crate::PieceId { batch, ..piece.id() }, RowSet::all(piece.rows))).collect();
        self.store.settle(&[batch], true, &copies)
    }

    pub fn end(&self, status: Status) -> Result<()> {
        if *self.started.lock() {
            let end = RunEnd { at: Timestamp::now(), status };
            self.append(|committed| Entry::Ended { run: self.start.run.id.clone(), end: end.clone(), committed })?;
        }
        Ok(())
    }
}
