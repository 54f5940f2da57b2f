//! Files that only an earlier version of their row has.
//!
//! A row can be back in the source without its files: a failover undid its delete, or a restore was cut short. Archived
//! again, it has none, and the version that gives way to it holds the only copy.

use std::collections::{BTreeSet, HashMap};

use rowsweep_core::{Owned, Result};
use xxhash_rust::xxh3::xxh3_128;

use super::{ContentReader, FileRecord};
use crate::{PieceId, RowSet, State, Store, Stored, Yielded};

impl State {
    /// Whether these are roots with files, and have been out of the source.
    fn may_strand_files(&self, stored: &Stored) -> bool {
        let (batch, run) = (&self.batches[&stored.piece.batch], self.run_of(stored.piece.batch));
        batch.manifest.is_some() && self.is_root(stored) && (batch.undone || batch.restored || run.deletion.is_some())
    }
}

impl Store {
    /// A row that has a file which no later batch has is not repeated by its successor, whatever their values.
    pub(crate) fn spare_stranded(&self, state: &State, yielded: &mut HashMap<PieceId, Yielded>) -> Result<()> {
        let mut pieces = state.pieces();
        pieces.retain(|stored| yielded.contains_key(&stored.piece.id()) && state.may_strand_files(stored));
        let (reader, mut newest) = (ContentReader::new(self, state), HashMap::new());
        let id = |record: &FileRecord| xxh3_128(record.whole_name().as_bytes());
        for (&batch, _) in state.batches.range(state.reconciled + 1..).filter(|_| !pieces.is_empty()) {
            newest.extend(reader.files_of(batch)?.iter().map(|record| (id(record), batch)));
        }
        for stored in pieces {
            let mut stranded = reader.files_of(stored.piece.batch)?;
            stranded.retain(|record| newest.get(&id(record)).is_none_or(|&batch| batch <= stored.piece.batch));
            let Some(gone) = yielded.get_mut(&stored.piece.id()).filter(|_| !stranded.is_empty()) else { continue };
            let names = Vec::from_iter(stranded.iter().map(FileRecord::whole_name));
            let places: BTreeSet<&str> = names.iter().flat_map(|name| rowsweep_core::ancestry(name)).collect();
            let rows = self.read(stored)?;
            gone.repeated = RowSet::from_rows(gone.repeated.iter().filter(|&row| {
                let mut owned = Owned::default();
                owned.add(&state.run_of(stored.piece.batch).content, &stored.shape.columns, &rows, row);
                !owned.names().any(|name| places.contains(name))
            }));
        }
        Ok(())
    }

    /// The files of such earlier versions, each after its batch, newest first.
    pub fn stranded_files(&self, state: &State) -> Result<Vec<(u64, FileRecord)>> {
        let (reader, mut found) = (ContentReader::new(self, state), Vec::new());
        for stored in state.versions().filter(|stored| stored.file.hidden && state.may_strand_files(stored)) {
            let (batch, rows, mut owned) = (stored.piece.batch, self.read(stored)?, Owned::default());
            (0..rows.len()).for_each(|row| owned.add(&state.run_of(batch).content, &stored.shape.columns, &rows, row));
            let records = reader.files_of(batch)?.into_iter().filter(|record| owned.covers(&record.whole_name()));
            found.extend(records.map(|record| (batch, record)));
        }
        found.sort_by_key(|(batch, _)| std::cmp::Reverse(*batch));
        Ok(found)
    }
}
