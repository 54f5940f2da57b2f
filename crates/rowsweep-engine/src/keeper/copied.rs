//! The families of a copy run, as the archive has them. They are read one archived batch at a time.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rowsweep_core::{Error, Family, Key, Result, Rows, Table, Value, hash_values};
use rowsweep_store::{Store, Stored};

use crate::lineage::{Kinship, Lineage, Side, Tie};

type SharedIndex = Arc<OnceLock<Result<Arc<BatchIndex>>>>;

pub(crate) struct Copied<'a> {
    store: &'a Store,
    /// The live tables.
    pub family: &'a Family,
    pub ties: Vec<Tie>,
    pub batches: BTreeMap<u64, Vec<Stored<'a>>>,
    /// The batch of each root that is with the sweep, by a hash of its key.
    handed_out: Mutex<HashMap<u128, u64>>,
    /// One for each worker is enough, since they take roots in the archive's order.
    recent: Mutex<VecDeque<(u64, SharedIndex)>>,
    workers: usize,
}

/// The rows of an archived batch, numbered through its pieces.
pub(crate) struct BatchIndex {
    /// As [`content_hashes`] gives for the same row in the source.
    pub hashes: Vec<u128>,
    /// Where each piece's rows start.
    starts: Vec<usize>,
    /// By a hash of their keys.
    pub roots: HashMap<u128, usize>,
    pub children: Lineage,
}

impl BatchIndex {
    /// A row's piece, and its place there.
    pub fn locate(&self, row: usize) -> (usize, usize) {
        let piece = self.starts.partition_point(|&start| start <= row) - 1;
        (piece, row - self.starts[piece])
    }
}

pub(crate) fn key_hash(key: &Key) -> u128 {
    hash_values(key.iter().map(Value::borrowed), &mut Vec::new())
}

/// The columns that the archive must hold before a row may go.
pub(crate) fn data_columns(table: &Table) -> Vec<usize> {
    (0..table.columns.len()).filter(|&at| table.columns[at].is_data()).collect()
}

/// Tells rows of one family apart, whichever of its tables they are in.
pub(crate) fn content_hashes(table: usize, rows: &Rows, columns: &[usize]) -> impl Iterator<Item = u128> + use<> {
    rows.hashes(columns).into_iter().map(move |hash| hash ^ table as u128)
}

impl<'a> Copied<'a> {
    /// `pieces` are those of whole batches, in order.
    pub fn new(store: &'a Store, family: &'a Family, pieces: &[Stored<'a>], workers: usize) -> Self {
        let batches = pieces.chunk_by(|a, b| a.piece.batch == b.piece.batch);
        Self {
            store,
            family,
            ties: super::blame::ties_of(family),
            batches: batches.map(|pieces| (pieces[0].piece.batch, pieces.to_vec())).collect(),
            handed_out: Mutex::default(),
            recent: Mutex::default(),
            workers,
        }
    }

    /// Where a piece has the root's key, if it is the root's.
    fn root_key(&self, stored: &Stored) -> Option<Vec<usize>> {
        let root = self.family.root();
        (stored.shape.table == root.name).then(|| stored.shape.positions(root.locator.iter().map(|key| &key.name)))?
    }

    /// The keys of a batch's roots that are still in the source, for the sweep.
    pub fn hand_out(&self, batch: u64) -> Result<Vec<Key>> {
        let mut roots = Vec::new();
        for stored in &self.batches[&batch] {
            let Some(key) = self.root_key(stored) else { continue };
            let (keys, all) = (self.store.read_columns(*stored, &key)?, (0..key.len()).collect::<Vec<_>>());
            roots.extend(stored.piece.copies.iter().map(|row| keys.key(row, &all)));
        }
        if roots.iter().flatten().any(Value::is_null) {
            let name = &self.family.root().name;
            return Err(Error::refused(format!("a row of {name} has NULL in its primary key, so nothing names it"))
                .remedy("Use move, which finds rows by their row id."));
        }
        self.handed_out.lock().extend(roots.iter().map(|root| (key_hash(root), batch)));
        Ok(roots)
    }

    /// The places of these roots, by the batch that each is in.
    pub fn batches_of(&self, roots: &[u128]) -> BTreeMap<u64, Vec<usize>> {
        let (handed_out, mut by_batch) = (self.handed_out.lock(), BTreeMap::<_, Vec<_>>::new());
        for (at, root) in roots.iter().enumerate() {
            handed_out.get(root).into_iter().for_each(|&batch| by_batch.entry(batch).or_default().push(at));
        }
        by_batch
    }

    /// Forgets roots that have gone.
    pub fn take_back(&self, roots: impl Iterator<Item = u128>) {
        let mut handed_out = self.handed_out.lock();
        roots.for_each(|root| _ = handed_out.remove(&root));
    }

    pub fn index(&self, batch: u64) -> Result<Arc<BatchIndex>> {
        let shared = {
            let mut recent = self.recent.lock();
            let known = recent.iter().find(|(id, _)| *id == batch).map(|(_, index)| index.clone());
            known.unwrap_or_else(|| {
                recent.truncate(self.workers - 1);
                recent.push_front((batch, SharedIndex::default()));
                recent[0].1.clone()
            })
        };
        shared.get_or_init(|| self.read_index(batch).map(Arc::new)).clone()
    }

    fn read_index(&self, batch: u64) -> Result<BatchIndex> {
        let (mut kinship, mut hashes) = (Kinship::new(&self.ties), Vec::new());
        let (mut starts, mut roots) = (Vec::new(), HashMap::new());
        for stored in &self.batches[&batch] {
            let (shape, rows, start) = (stored.shape, self.store.read(*stored)?, hashes.len());
            starts.push(start);
            kinship.add(&shape.table, &shape.columns, &rows);
            roots.extend(self.root_key(stored).iter().flat_map(|key| rows.hashes(key)).zip(start..));
            let place = self.family.tables.iter().position(|table| table.name == shape.table);
            let columns = place.and_then(|place| {
                let table = &self.family.tables[place];
                shape.positions(data_columns(table).into_iter().map(|at| &table.columns[at].name))
            });
            match place.zip(columns) {
                Some((table, columns)) => hashes.extend(content_hashes(table, &rows, &columns)),
                // The table has gained a column, so no live row is one of these.
                None => hashes.extend((start..start + rows.len()).map(|row| u128::from(batch) << 64 | row as u128)),
            }
        }
        Ok(BatchIndex { hashes, starts, roots, children: kinship.lineage(Side::Child, |_| true) })
    }
}
