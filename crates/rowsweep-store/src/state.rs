//! What the log adds up to.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use rowsweep_core::words::{counted, nearest};
use rowsweep_core::{Action, Certificate, Error, Identity, Result, Status, TableName};
use serde::{Deserialize, Serialize};

use crate::content::{Blob, Manifest};
use crate::entry::Entry;
use crate::store::superseded;
use crate::{Batch, DataFile, Doubt, FamilyRecord, Piece, RowSet, Run, Shape};

/// Names a piece wherever it lies. A piece that loses rows gets a new id, since its rows' numbers change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PieceId {
    pub batch: u64,
    pub number: usize,
    pub rows: usize,
}

/// A piece, with where it lies.
#[derive(Debug, Clone, Copy)]
pub struct Stored<'a> {
    pub shape: &'a Shape,
    pub file: &'a DataFile,
    pub piece: &'a Piece,
    /// Its place among the file's row groups.
    pub group: usize,
}

impl Stored<'_> {
    /// Its file's path, and its place there. Unlike its id, this tells a hidden piece from a shown one.
    pub fn place(&self) -> (String, usize) {
        (self.file.path.clone(), self.group)
    }
}

/// Some rows of a store, hidden or not, by their pieces' places. It names no piece of which it has none.
pub type Marked = BTreeMap<(String, usize), RowSet>;

/// Some rows of a store. It names no piece of which it has none.
pub type Subset = BTreeMap<PieceId, RowSet>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// How many entries it reflects, which is the number of the next.
    pub(crate) entries: u64,
    pub(crate) store_id: String,
    pub source: Option<Identity>,
    pub shapes: Vec<Arc<Shape>>,
    pub runs: BTreeMap<String, Run>,
    pub batches: BTreeMap<u64, Batch>,
    pub files: BTreeMap<String, DataFile>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub manifests: BTreeMap<u64, Manifest>,
    /// By their ids, which last through rewrites.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub packs: BTreeMap<String, Blob>,
    /// The ids of its legal holds.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub holds: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub erasures: Vec<Certificate>,
    /// Copies have given way to every batch up to this one.
    pub(crate) reconciled: u64,
    /// The number of the last `Tidied` entry.
    pub(crate) tidied: u64,
    /// Runs whose files are yet to be joined, and folders whose Delta table is behind, with the entry that made it so.
    pub(crate) untidy_runs: BTreeMap<String, u64>,
    pub(crate) untidy_folders: BTreeMap<String, u64>,
}

impl State {
    /// Returns `None` for an entry that can't follow the ones before it.
    pub(crate) fn apply(&mut self, entry: Entry) -> Option<()> {
        let number = self.entries;
        match entry {
            Entry::Source { identity, store_id } => (self.source, self.store_id) = (Some(identity), store_id),
            Entry::Started { run, new_shapes } => {
                self.shapes.extend(new_shapes);
                self.has_coherent(&run).then_some(())?;
                self.runs.insert(run.id.clone(), run);
            }
            Entry::Batch { mut batch, mut files, committed } => {
                let run = self.runs.get_mut(&batch.run).filter(|run| batch.family < run.families.len())?;
                batch.doubt = (run.action.deletes() || !batch.released.is_empty()).then_some(Doubt::Commit);
                files.iter().all(DataFile::is_coherent).then_some(())?;
                run.rows_logged = run.rows_logged.checked_add(files.iter().map(DataFile::rows).sum())?;
                for piece in files.iter_mut().flat_map(|file| &mut file.pieces) {
                    piece.batch = number;
                    if run.action == Action::Copy {
                        piece.copies = RowSet::all(piece.rows);
                    }
                }
                if !batch.released.is_empty() {
                    self.change_copies(&batch.released, RowSet::minus);
                }
                if let Some(manifest) = batch.manifest {
                    self.manifests.get_mut(&manifest)?.batch = Some(number);
                }
                self.batches.insert(number, batch);
                self.acknowledge(&committed)?;
                self.add(files)?;
            }
            Entry::Ended { run, end, committed } => {
                self.runs.get_mut(&run)?.end = Some(end);
                self.untidy_runs.insert(run, number);
                self.acknowledge(&committed)?;
            }
            Entry::Content { manifest, new_packs } => {
                self.packs.extend(new_packs);
                (self.runs.contains_key(&manifest.run)
                    && manifest.packs.iter().all(|pack| self.packs.contains_key(pack)))
                .then_some(())?;
                self.manifests.insert(number, manifest);
            }
            Entry::Collected { manifests, packs } => {
                replace(&mut self.manifests, manifests);
                replace(&mut self.packs, packs);
            }
            Entry::Deletion { run, deletion, committed } => {
                self.runs.get_mut(&run)?.deletion = Some(deletion);
                self.acknowledge(&committed)?;
            }
            Entry::Vanished { rows } => self.change_copies(&rows, RowSet::minus),
            Entry::Restoring { batches } => {
                for id in batches {
                    let batch = self.batches.get_mut(&id)?;
                    (batch.doubt, batch.restored) = (Some(Doubt::Restore), true);
                }
            }
            Entry::Settled { batches, undone, copies } => self.settle(&batches, undone, &copies)?,
            Entry::Rewritten { removed, added, reconciled } => {
                let shown = added.iter().filter(|file| !file.hidden);
                let lasting: HashSet<PieceId> = shown.flat_map(|file| &file.pieces).map(Piece::id).collect();
                for path in removed {
                    let file = self.files.remove(&path)?;
                    self.untidy_folders.insert(self.shapes[file.shape].folder.clone(), number);
                    for piece in file.pieces.iter().filter(|piece| file.hidden || !lasting.contains(&piece.id())) {
                        let manifest = self.batches[&piece.batch].manifest.and_then(|id| self.manifests.get_mut(&id));
                        manifest.into_iter().for_each(|manifest| manifest.stale = true);
                    }
                }
                self.add(added)?;
                self.reconciled = reconciled.unwrap_or(self.reconciled);
            }
            Entry::Hold { id, is_placed: true } => drop(self.holds.insert(id)),
            Entry::Hold { id, is_placed: false } => drop(self.holds.remove(&id)),
            Entry::Erased(certificate) => self.erasures.push(certificate),
            Entry::Tidied { through } => {
                self.tidied = number;
                self.untidy_runs.retain(|_, since| *since >= through);
                self.untidy_folders.retain(|_, since| *since >= through);
            }
        }
        self.entries += 1;
        Some(())
    }

    fn add(&mut self, files: Vec<DataFile>) -> Option<()> {
        for file in files {
            file.pieces.iter().all(|piece| self.batches.contains_key(&piece.batch)).then_some(())?;
            self.untidy_folders.insert(self.shapes.get(file.shape)?.folder.clone(), self.entries);
            self.files.insert(file.path.clone(), file);
        }
        Some(())
    }

    fn acknowledge(&mut self, committed: &[u64]) -> Option<()> {
        for id in committed {
            let batch = self.batches.get_mut(id)?;
            batch.doubt = batch.doubt.filter(|doubt| *doubt != Doubt::Commit);
            batch.committed_by.get_or_insert(self.entries);
        }
        Some(())
    }

    fn settle(&mut self, batches: &[u64], undone: bool, copies: &[(PieceId, RowSet)]) -> Option<()> {
        self.acknowledge(batches)?;
        for id in batches {
            let batch = self.batches.get_mut(id)?;
            (batch.doubt, batch.undone) = (None, batch.undone || undone);
            for (piece, released) in &mut batch.released {
                if let Some((_, back)) = copies.iter().find(|(other, _)| other == piece) {
                    *released = released.minus(back);
                }
            }
            // A failover has brought back rows that the job had reported as deleted.
            let deletion = self.runs.get_mut(&batch.run)?.deletion.as_mut();
            if let Some(deletion) = deletion.filter(|deletion| undone && deletion.status == Status::Succeeded) {
                deletion.status = Status::Failed;
            }
        }
        self.change_copies(copies, RowSet::union);
        Some(())
    }

    fn change_copies(&mut self, rows: &[(PieceId, RowSet)], change: fn(&RowSet, &RowSet) -> RowSet) {
        let rows: HashMap<PieceId, &RowSet> = rows.iter().map(|(piece, rows)| (*piece, rows)).collect();
        for piece in self.files.values_mut().filter(|file| !file.hidden).flat_map(|file| &mut file.pieces) {
            if let Some(named) = rows.get(&piece.id()) {
                piece.copies = change(&piece.copies, named);
            }
        }
    }

    pub fn pieces_in<'a>(&'a self, file: &'a DataFile) -> impl Iterator<Item = Stored<'a>> {
        let shape = &*self.shapes[file.shape];
        file.pieces.iter().enumerate().map(move |(group, piece)| Stored { shape, file, piece, group })
    }

    /// Every piece that is not hidden, in the order of archiving.
    pub fn pieces(&self) -> Vec<Stored<'_>> {
        let mut pieces: Vec<Stored> =
            self.files.values().filter(|file| !file.hidden).flat_map(|file| self.pieces_in(file)).collect();
        pieces.sort_by_key(|stored| stored.piece.id());
        pieces
    }

    /// A piece where it now lies, which may be in a larger file. Fails if it has lost rows.
    pub fn current<'a>(&'a self, earlier: Stored) -> Result<Stored<'a>> {
        let in_place = self.files.get(&earlier.file.path).and_then(|file| self.pieces_in(file).nth(earlier.group));
        let is_same = |stored: &Stored| {
            stored.shape.folder == earlier.shape.folder
                && (stored.piece.id(), &stored.piece.hash) == (earlier.piece.id(), &earlier.piece.hash)
        };
        in_place.or_else(|| self.versions().filter(|stored| !stored.file.hidden).find(is_same)).ok_or_else(superseded)
    }

    /// Every piece, hidden or not.
    pub fn versions(&self) -> impl Iterator<Item = Stored<'_>> {
        self.files.values().flat_map(|file| self.pieces_in(file))
    }

    /// Whether a job is at work on a batch's run, or was interrupted in it.
    pub fn is_busy(&self, batch: u64) -> bool {
        let run = self.run_of(batch);
        run.end.is_none() || run.is_being_deleted() || self.batches[&batch].doubt == Some(Doubt::Restore)
    }

    /// Deals pieces, in the order of archiving, into sets that hold whole families: a batch, or all of a copy whose
    /// families share rows, which it has in only one of its batches.
    pub fn by_families<'a>(&'a self, pieces: Vec<Stored<'a>>) -> Vec<Vec<Stored<'a>>> {
        let (mut sets, mut first_batches) = (BTreeMap::<u64, Vec<Stored>>::new(), BTreeMap::new());
        for stored in pieces {
            let (batch, run) = (stored.piece.batch, self.run_of(stored.piece.batch));
            let is_spread = run.action == Action::Copy && self.family_of(batch).shares_rows;
            let set = if is_spread {
                *first_batches.entry((&run.id, self.batches[&batch].family)).or_insert(batch)
            } else {
                batch
            };
            sets.entry(set).or_default().push(stored);
        }
        sets.into_values().collect()
    }

    pub fn pieces_by_batch(&self) -> BTreeMap<u64, Vec<Stored<'_>>> {
        let pieces = self.pieces();
        pieces
            .chunk_by(|a, b| a.piece.batch == b.piece.batch)
            .map(|batch| (batch[0].piece.batch, batch.to_vec()))
            .collect()
    }

    /// The run that the user means.
    pub fn find_run(&self, id: &str) -> Result<&Run> {
        self.runs.get(id.trim()).ok_or_else(|| {
            let near =
                nearest(id, self.runs.keys(), |id| id).map_or(String::new(), |near| format!("Did you mean {near}? "));
            Error::refused(format!("the store has no run {id}"))
                .remedy(format!("{near}`rowsweep show` lists its {}.", counted(self.runs.len() as u64, "run")))
        })
    }

    /// How many files its rows own, and their size.
    pub fn content(&self) -> (u64, u64) {
        let owned = self.manifests.values().filter(|manifest| manifest.batch.is_some());
        owned.fold((0, 0), |(files, bytes), manifest| (files + manifest.files, bytes + manifest.file_bytes))
    }

    /// No other store has the same.
    pub fn id(&self) -> &str {
        &self.store_id
    }

    /// Whether other programs see in a table's folder what the log says.
    pub fn is_published(&self, folder: &str) -> bool {
        !self.untidy_folders.contains_key(folder)
    }

    pub fn run_of(&self, batch: u64) -> &Run {
        &self.runs[&self.batches[&batch].run]
    }

    pub fn family_of(&self, batch: u64) -> &FamilyRecord {
        &self.run_of(batch).families[self.batches[&batch].family]
    }

    /// Its place among the shapes.
    pub fn root_shape(&self, batch: u64) -> usize {
        self.family_of(batch).shapes[0]
    }

    pub fn root_table(&self, batch: u64) -> &TableName {
        &self.shapes[self.root_shape(batch)].table
    }

    pub fn is_root(&self, stored: &Stored) -> bool {
        stored.file.shape == self.root_shape(stored.piece.batch)
    }

    /// The shapes of every table that a run took.
    pub fn shapes_of<'a>(&'a self, run: &'a Run) -> impl Iterator<Item = &'a Shape> {
        run.families.iter().flat_map(|family| &family.shapes).map(|&at| &*self.shapes[at])
    }
}

/// Puts in the new values, and drops the keys that have none.
fn replace<K: Ord, V>(map: &mut BTreeMap<K, V>, changes: BTreeMap<K, Option<V>>) {
    for (key, value) in changes {
        map.remove(&key);
        map.extend(value.map(|value| (key, value)));
    }
}
