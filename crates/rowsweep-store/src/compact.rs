//! Joins the small files of different runs. Pieces are taken over as they are, so every job that knows one finds it again.

use std::collections::{BTreeMap, BTreeSet};

use rowsweep_core::{Key, Result};

use crate::tidy::{JOINS_AT_ONCE, fill};
use crate::{Check, DataFile, State, Store, Stored, parallel};

/// Each set of files, by their paths, is to become one.
pub struct Compaction(Vec<Vec<String>>);

impl Compaction {
    /// How many files it takes, and how many it leaves in their place.
    pub fn files(&self) -> (u64, u64) {
        (self.0.iter().map(Vec::len).sum::<usize>() as u64, self.0.len() as u64)
    }
}

/// A job that is at work joins its own files.
fn is_free(state: &State, file: &DataFile) -> bool {
    !file.hidden && !file.pieces.iter().any(|piece| state.is_busy(piece.batch))
}

impl Store {
    pub fn plan_compaction(&self, check: Check) -> Result<Compaction> {
        let (state, mut by_shape) = (self.state(), BTreeMap::<usize, Vec<&DataFile>>::new());
        for file in state
            .files
            .values()
            .filter(|file| self.medium.prefers_large_files() && file.is_small() && is_free(&state, file))
        {
            by_shape.entry(file.shape).or_default().push(file);
        }
        let mut sets = Vec::new();
        for files in by_shape.into_values().filter(|files| files.len() > 1) {
            let pieces: Vec<Stored> = files.iter().flat_map(|file| state.pieces_in(file)).collect();
            let mut seen = BTreeSet::new();
            let in_order = self
                .by_key(pieces, check)?
                .into_iter()
                .map(|stored| stored.file)
                .filter(|file| seen.insert(&file.path));
            let filled = fill(in_order.collect()).into_iter().filter(|set| set.len() > 1);
            sets.extend(filled.map(|set| set.iter().map(|file| file.path.clone()).collect()));
        }
        Ok(Compaction(sets))
    }

    /// In the order of their least keys, so that each file covers a narrow range.
    fn by_key<'a>(&self, pieces: Vec<Stored<'a>>, check: Check) -> Result<Vec<Stored<'a>>> {
        let least = parallel::map(parallel::threads(), &pieces, |stored| -> Result<Option<Key>> {
            check()?;
            let keys = self.read_columns(*stored, &stored.shape.key[..stored.shape.key.len().min(1)])?;
            Ok((0..keys.len()).map(|row| keys.value(row, 0)).min().map(|value| [value.into_owned()].into()))
        })?;
        let mut keyed: Vec<_> = least.into_iter().zip(pieces).collect();
        keyed.sort_by(|(a, first), (b, second)| (a, first.piece.id()).cmp(&(b, second.piece.id())));
        Ok(keyed.into_iter().map(|(_, stored)| stored).collect())
    }

    /// `joined` hears how many files each set had, less those that another job has replaced since the plan.
    pub fn compact(&self, compaction: &Compaction, check: Check, joined: &(dyn Fn(u64) + Sync)) -> Result<()> {
        let join = |paths: &Vec<String>| {
            let state = self.fresh_state()?;
            let inputs: Vec<&DataFile> =
                paths.iter().filter_map(|path| state.files.get(path)).filter(|file| is_free(&state, file)).collect();
            if inputs.len() > 1 {
                let pieces = self.by_key(inputs.iter().flat_map(|file| state.pieces_in(file)).collect(), check)?;
                self.join(&state, &inputs, pieces.into_iter())?;
                fail::fail_point!("after-compact-join");
                joined(inputs.len() as u64);
            }
            Ok(())
        };
        let outcome =
            parallel::for_each(JOINS_AT_ONCE, compaction.0.iter(), |paths| self.despite_rivals(|| join(paths)));
        outcome.and(self.tidy())
    }
}
