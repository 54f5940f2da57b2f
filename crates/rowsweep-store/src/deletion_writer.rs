//! What one attempt of a `delete-source` writes to a store.

use std::collections::HashSet;

use jiff::Timestamp;
use rowsweep_core::{Error, ErrorKind, Result, Status, TableName};

use crate::commits::Commits;
use crate::entry::Entry;
use crate::store::superseded;
use crate::{Batch, Deletion, Haste, PieceId, RowSet, Run, State, Store, Subset};

pub struct DeletionWriter<'a> {
    pub store: &'a Store,
    run: String,
    pub attempt: u32,
    /// The number of its first entry. Its batches come after that.
    began: u64,
    commits: Commits,
}

impl Run {
    /// Fails if its rows have been deleted from the source.
    pub fn check_deletable(&self) -> Result<()> {
        match &self.deletion {
            Some(Deletion { status: Status::Succeeded, at, .. }) => Err(Error::refused(format!(
                "the rows of run {} were already deleted from the source, on {}",
                self.id,
                at.strftime("%F %R UTC")
            ))
            .remedy("A new copy makes delete-source available again.")),
            _ => Ok(()),
        }
    }
}

impl<'a> DeletionWriter<'a> {
    /// The caller holds the job lock, so an attempt that still seems to run has died.
    pub fn begin(store: &'a Store, run: &str) -> Result<Self> {
        let mut attempt = 0;
        let began = store.append(|state| {
            let copy = state.find_run(run)?;
            copy.check_deletable()?;
            attempt = copy.deletion.as_ref().map_or(1, |last| last.attempt + 1);
            Ok(entry(run, Status::Running, attempt, Vec::new()))
        })?;
        Ok(Self { store, run: run.to_owned(), attempt, began, commits: Commits::default() })
    }

    fn check_own(&self, state: &State) -> Result<()> {
        let run = &state.runs[&self.run];
        match run.deletion.as_ref().is_some_and(|deletion| deletion.attempt == self.attempt) && run.is_being_deleted() {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Superseded, "another job took over this table, and ended this one")),
        }
    }

    /// Logs that these copies are about to leave the source, which must happen before their delete commits. It fails
    /// unless the store still holds them. Returns the batch's id.
    pub fn release(&self, family: usize, rows: &[(PieceId, RowSet)]) -> Result<u64> {
        let batch = Batch { released: rows.to_vec(), ..Batch::new(&self.run, family, self.attempt) };
        self.commits.append(self.store, Haste::Patient, |state, committed| {
            self.check_own(state)?;
            let mut unseen: HashSet<PieceId> = rows.iter().map(|(piece, _)| *piece).collect();
            for piece in state.files.values().filter(|file| !file.hidden).flat_map(|file| &file.pieces) {
                unseen.remove(&piece.id());
            }
            match unseen.is_empty() {
                true => Ok(Entry::Batch { batch: batch.clone(), files: Vec::new(), committed }),
                false => Err(superseded()),
            }
        })
    }

    /// Notes that the source acknowledged a batch's commit.
    pub fn committed(&self, batch: u64) {
        self.commits.add(batch);
    }

    /// Notes that these copies are no longer in the source, so that no row that uses their key again hides them.
    pub fn vanished(&self, rows: &Subset) -> Result<()> {
        let rows: Vec<_> = rows.clone().into_iter().collect();
        if rows.is_empty() {
            Ok(())
        } else {
            self.store.append(|_| Ok(Entry::Vanished { rows: rows.clone() })).map(drop)
        }
    }

    /// How many rows of a table this attempt has deleted, as far as the log knows.
    pub fn rows_released(&self, table: &TableName) -> u64 {
        let state = self.store.state();
        let pieces = state.pieces().into_iter().filter(|stored| stored.shape.table == *table);
        let of_table: HashSet<_> = pieces.map(|stored| (stored.piece.batch, stored.piece.number)).collect();
        let own = state.batches.range(self.began..).filter(|(_, batch)| batch.run == self.run);
        let released = own.flat_map(|(_, batch)| &batch.released);
        released
            .filter(|(piece, _)| of_table.contains(&(piece.batch, piece.number)))
            .map(|(_, rows)| rows.len() as u64)
            .sum()
    }

    /// For after an outage, so that the log is known.
    pub fn start_again(&self) -> Result<()> {
        self.commits.flush(self.store)
    }

    pub fn end(&self, status: Status) -> Result<()> {
        let ending = |state: &State, committed| {
            self.check_own(state).map(|()| entry(&self.run, status, self.attempt, committed))
        };
        self.commits.append(self.store, Haste::Patient, ending).map(drop)
    }
}

fn entry(run: &str, status: Status, attempt: u32, committed: Vec<u64>) -> Entry {
    Entry::Deletion { run: run.to_owned(), deletion: Deletion { status, at: Timestamp::now(), attempt }, committed }
}

impl Store {
    /// Ends a deletion whose process is gone. Should it be alive after all, this is what stops it.
    pub fn end_interrupted_deletion(&self, run: &str) -> Result<()> {
        self.append(|state| {
            let last = state.find_run(run)?.deletion.as_ref().ok_or_else(superseded)?;
            let status = if last.status == Status::Running { Status::Failed } else { last.status };
            Ok(entry(run, status, last.attempt, Vec::new()))
        })
        .map(drop)
    }
}
