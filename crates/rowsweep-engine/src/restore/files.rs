//! Brings back the files of the rows that are in the target.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use rowsweep_core::{Error, OnConflict, Owned, Result};
use rowsweep_store::content::{ContentReader, Root, open_root};

use super::Restore;
use super::batch::Pending;
use crate::tally::Trouble;

/// Rows of two batches can name one file, which their workers must not write at once.
static TURNS: [Mutex<()>; 256] = [const { Mutex::new(()) }; 256];

/// Where files go, by the roots that they came from.
#[derive(Default)]
pub(super) struct Places(Mutex<HashMap<String, Arc<dyn Root>>>);

impl Restore<'_> {
    fn place(&self, root: &str) -> Result<Arc<dyn Root>> {
        let mut places = self.places.0.lock();
        if let Some(known) = places.get(root) {
            return Ok(known.clone());
        }
        let elsewhere =
            self.spec.files_to.as_ref().map(|folder| {
                format!("{}/{}", folder.trim_end_matches('/'), root.rsplit('/').next().unwrap_or_default())
            });
        if let Some(folder) = elsewhere.as_ref().filter(|place| !place.contains("://")) {
            std::fs::create_dir_all(folder)
                .map_err(|error| Error::refused(format!("could not create {folder}: {error}")))?;
        }
        let opened = open_root(elsewhere.as_deref().unwrap_or(root))
            .map_err(|error| error.remedy("Create it, or name another place by --files-to."))?;
        Ok(places.entry(root.to_owned()).or_insert(opened.into()).clone())
    }

    /// Fails, before any row is loaded, if files would have nowhere to go.
    pub(super) fn open_places(&self, batches: &[Pending]) -> Result<()> {
        let with_files = batches.iter().filter(|batch| self.state.batches[&batch.id].manifest.is_some());
        with_files
            .flat_map(|batch| &self.state.run_of(batch.id).content)
            .try_for_each(|content| self.place(&content.root).map(drop))
    }

    pub(super) fn flush_places(&self) -> Result<()> {
        self.places.0.lock().values().try_for_each(|root| root.flush())
    }

    /// Files that are there already, unchanged, are left alone, so it can be repeated.
    pub(super) fn restore_files(&self, batch: &Pending) -> Result<()> {
        let mut reader = ContentReader::new(self.store, self.state);
        let own = reader.files_of(batch.id)?;
        let is_earlier = |id: u64| id < batch.id && self.state.root_table(id) == self.state.root_table(batch.id);
        let stranded = Vec::from_iter(self.stranded.iter().filter(|(id, _)| is_earlier(*id)));
        let batches = BTreeSet::from_iter(stranded.iter().map(|(id, _)| *id).chain([batch.id]));
        let mut contents = Vec::from_iter(batches.into_iter().map(|id| &self.state.run_of(id).content));
        contents.dedup();
        let mut names = HashSet::new();
        let mut records = Vec::from_iter(own.iter().chain(stranded.iter().map(|(_, record)| record)));
        records.retain(|record| names.insert(record.whole_name()));
        let (root_shape, mut owned) = (self.state.root_shape(batch.id), Owned::default());
        for (stored, (_, restored)) in batch.pieces.iter().zip(batch.rows_in_target()) {
            if records.is_empty() || stored.file.shape != root_shape {
                continue;
            }
            let rows = self.store.read(*stored)?;
            for content in &contents {
                restored.iter().for_each(|row| owned.add(content, &stored.shape.columns, &rows, row));
            }
        }
        for record in records.iter().filter(|record| owned.covers(&record.whole_name())) {
            self.control.check()?;
            let root = self.place(&record.root)?;
            let _turn = TURNS[record.file.path.bytes().fold(0, u8::wrapping_add) as usize].lock();
            let there = root.list(&record.file.path)?;
            let file = there.files.first().filter(|file| file.path == record.file.path);
            if file.map_or(Ok(false), |file| record.is_same_as(&*root, file))? {
                continue;
            }
            if there.is_empty() || file.is_some() && self.target.overwrites {
                root.write(&record.file, &mut reader.chunks(record))?;
                self.tally.count_files(|files| files.restored += 1);
            } else if self.spec.on_conflict != Some(OnConflict::Skip) {
                self.tally.trouble(&self.state.shapes[root_shape].table, Trouble::Conflict, &record.whole_name());
            }
        }
        Ok(())
    }
}
