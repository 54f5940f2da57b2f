//! What follows a run: copies give way, small files are joined, Delta is published, leftovers go, and a checkpoint is
//! written. Each step is logged before any file is removed, and the next run finishes whatever a crash interrupts.

use std::collections::{BTreeMap, BTreeSet};

use rowsweep_core::{ErrorKind, Result};

use crate::entry::Entry;
use crate::files::{self, Part};
use crate::store::superseded;
use crate::{DataFile, RowSet, State, Store, Stored, Yielded, delta};

/// A file is joined in memory, so this bounds memory too.
const FILE_BYTES: u64 = 48 << 20;
const MOST_PIECES: usize = 512;
/// Starts the name of a file that a rewrite made, followed by the number of entries that it had seen.
const REWRITTEN: &str = "part-";

impl Store {
    /// Does nothing, at no cost, if nothing was logged since it last ran.
    pub fn tidy(&self) -> Result<()> {
        const ATTEMPTS: usize = 5;
        for _ in 1..ATTEMPTS {
            match self.tidy_once() {
                Err(error) if error.kind == ErrorKind::Superseded => {}
                // The job that got there first has removed our inputs.
                Err(error)
                    if error.kind == ErrorKind::Damaged && self.state().entries < self.fresh_state()?.entries => {}
                outcome => return outcome,
            }
        }
        self.tidy_once()
    }

    fn tidy_once(&self) -> Result<()> {
        if self.fresh_state()?.entries == self.log.lock().checkpointed {
            return Ok(());
        }
        self.reconcile()?;
        fail::fail_point!("after-reconcile");
        let state = self.state();
        self.join_files(&state)?;
        fail::fail_point!("after-join");
        let joined = self.state();
        for folder in joined.untidy_folders.keys() {
            delta::publish(self, folder)?;
        }
        fail::fail_point!("after-publish");
        // If another job's run ended meanwhile, its files are still to be joined.
        let newcomer = joined.untidy_runs.values().filter(|&&since| since >= state.entries).min();
        self.append(|_| Ok(Entry::Tidied { through: newcomer.copied().unwrap_or(joined.entries) }))?;
        self.remove_leftovers(&self.state())?;
        self.log.lock().checkpoint(&self.objects)
    }

    fn write_file(&self, state: &State, shape: usize, hidden: bool, parts: Vec<Part>) -> Result<Option<DataFile>> {
        if parts.is_empty() {
            return Ok(None);
        }
        let (area, folder) = (if hidden { "hidden" } else { "tables" }, &state.shapes[shape].folder);
        let path =
            format!("{area}/{folder}/{REWRITTEN}{:010}-{}.parquet", state.entries, uuid::Uuid::new_v4().simple());
        Ok(Some(DataFile { hidden, ..files::write(&self.objects, path, shape, parts)? }))
    }

    fn part(&self, stored: Stored) -> Result<Part> {
        Ok(Part { piece: stored.piece.clone(), group: self.group(stored)? })
    }

    /// Logs a rewrite, unless its inputs changed or its outputs may have been taken for leftovers.
    fn replace(&self, seen: &State, inputs: &[&DataFile], added: &[DataFile], reconciled: Option<u64>) -> Result<()> {
        self.append(|state| {
            let inputs_changed = inputs.iter().any(|input| state.files.get(&input.path) != Some(input));
            let fenced = !added.is_empty() && state.tidied >= seen.entries;
            if inputs_changed || fenced || reconciled.is_some() && state.reconciled != seen.reconciled {
                return Err(superseded());
            }
            Ok(Entry::Rewritten {
                removed: inputs.iter().map(|input| input.path.clone()).collect(),
                added: added.to_vec(),
                reconciled,
            })
        })
        .map(drop)
    }

    /// Takes the rows that have given way out of the tables' files. Those that differ from their successor are kept.
    fn reconcile(&self) -> Result<()> {
        let state = self.state();
        let Some(&newest) = state.batches.keys().next_back().filter(|&&newest| newest > state.reconciled) else {
            return Ok(());
        };
        let yielded = self.yielded(&state)?;
        let affected =
            |file: &&DataFile| !file.hidden && file.pieces.iter().any(|piece| yielded.contains_key(&piece.id()));
        let inputs: Vec<&DataFile> = state.files.values().filter(affected).collect();
        let mut added = Vec::new();
        for file in &inputs {
            let (mut shown, mut hidden) = (Vec::new(), Vec::new());
            for stored in state.pieces_in(file) {
                let Some(Yielded { rows, repeated }) = yielded.get(&stored.piece.id()) else {
                    shown.push(self.part(stored)?);
                    continue;
                };
                shown.extend(self.part_with(stored, |row| !rows.contains(row))?);
                hidden.extend(self.part_with(stored, |row| rows.contains(row) && !repeated.contains(row))?);
            }
            added.extend(self.write_file(&state, file.shape, false, shown)?);
            added.extend(self.write_file(&state, file.shape, true, hidden)?);
        }
        self.replace(&state, &inputs, &added, Some(newest))
    }

    fn part_with(&self, stored: Stored, wanted: impl Fn(usize) -> bool) -> Result<Option<Part>> {
        let piece = stored.piece;
        let kept: Vec<usize> = (0..piece.rows).filter(|&row| wanted(row)).collect();
        if kept.is_empty() {
            return Ok(None);
        }
        let copies = RowSet::from_flags(kept.iter().map(|&row| piece.copies.contains(row)));
        Part::new(stored.shape, &self.read(stored)?.filter(wanted)?, piece.batch, piece.number, copies).map(Some)
    }

    /// Joins the files that each ended run wrote for each table.
    fn join_files(&self, state: &State) -> Result<()> {
        let mut by_run_and_shape: BTreeMap<(&str, usize), Vec<&DataFile>> = BTreeMap::new();
        for file in state.files.values().filter(|file| !file.hidden) {
            let run = file.pieces.first().map(|piece| state.run_of(piece.batch).id.as_str());
            if let Some(run) = run.filter(|run| state.untidy_runs.contains_key(*run)) {
                by_run_and_shape.entry((run, file.shape)).or_default().push(file);
            }
        }
        for ((_, shape), files) in by_run_and_shape {
            for inputs in fill(files).into_iter().filter(|inputs| inputs.len() > 1) {
                let parts = inputs.iter().flat_map(|file| state.pieces_in(file)).map(|stored| self.part(stored));
                let joined = self.write_file(state, shape, false, parts.collect::<Result<_>>()?)?;
                self.replace(state, &inputs, joined.as_slice(), None)?;
            }
        }
        Ok(())
    }

    /// Removes the data files that the log does not name, and can't come to name.
    fn remove_leftovers(&self, state: &State) -> Result<()> {
        let is_abandoned = |name: &str| match name.strip_prefix(REWRITTEN) {
            Some(rest) => rest
                .split('-')
                .next()
                .and_then(|seen| seen.parse::<u64>().ok())
                .is_some_and(|seen| seen <= state.tidied),
            None => name.split_once('_').and_then(|(run, _)| state.runs.get(run)).is_some_and(|run| run.end.is_some()),
        };
        let folders: BTreeSet<&String> = state.shapes.iter().map(|shape| &shape.folder).collect();
        for folder in folders.iter().flat_map(|folder| ["tables", "hidden"].map(|area| format!("{area}/{folder}"))) {
            self.objects.remove_where(&folder, |name| {
                is_abandoned(name) && !state.files.contains_key(&format!("{folder}/{name}"))
            })?;
        }
        Ok(())
    }
}

/// Deals files, in order, into sets that each make one large file.
fn fill(files: Vec<&DataFile>) -> Vec<Vec<&DataFile>> {
    let mut sets: Vec<Vec<&DataFile>> = Vec::new();
    let (mut bytes, mut pieces) = (0, 0);
    for file in files {
        (bytes, pieces) = (bytes + file.bytes(), pieces + file.pieces.len());
        match sets.last_mut() {
            Some(set) if bytes <= FILE_BYTES && pieces <= MOST_PIECES => set.push(file),
            _ => {
                sets.push(vec![file]);
                (bytes, pieces) = (file.bytes(), file.pieces.len());
            }
        }
    }
    sets
}
