//! What follows a run: copies give way, unowned content goes, small files are joined, Delta is published, leftovers go, and a checkpoint is
//! written. Each step is logged before any file is removed, and the next run finishes whatever a crash interrupts.

use std::collections::{BTreeMap, BTreeSet};

use rowsweep_core::{ErrorKind, Result};

use crate::content::{MANIFESTS, PACKS};
use crate::entry::Entry;
use crate::store::superseded;
use crate::{Content, DataFile, Haste, Marked, NewFile, RowSet, State, Store, Stored, Yielded, parallel};

/// A file is joined in memory, so these two bound memory too.
const FILE_BYTES: u64 = 24 << 20;
pub(crate) const JOINS_AT_ONCE: usize = 2;
const MOST_PIECES: usize = 512;
/// To write a larger file again at the end of its run would cost more than it saves.
const WORTH_JOINING: u64 = 4 << 20;
/// Starts the name of a file that a rewrite made, followed by the number of entries that it had seen.
const REWRITTEN: &str = "part-";

pub(crate) fn rewritten_name(seen: &State) -> String {
    format!("{REWRITTEN}{:010}-{}", seen.entries, uuid::Uuid::new_v4().simple())
}

impl Store {
    /// Takes rows out of the store for good, all or none. Their files, and the old data files, go when it is next tidied.
    /// It fails unless the store has no hold but `holds`, which the caller has heeded.
    pub fn remove_rows(&self, state: &State, removal: &Marked, holds: &BTreeSet<String>) -> Result<()> {
        let paths: BTreeSet<&String> = removal.keys().map(|(path, _)| path).collect();
        let inputs: Vec<&DataFile> = paths.into_iter().map(|path| &state.files[path]).collect();
        let added = parallel::map(JOINS_AT_ONCE, &inputs, |file| {
            let rest = state.pieces_in(file).filter_map(|stored| match removal.get(&stored.place()) {
                Some(gone) => self.part_of(stored, |row| !gone.contains(row)),
                None => Some(Ok(Content::Stored(stored))),
            });
            self.write_file(state, file.shape, if file.hidden { "hidden" } else { "tables" }, rest)
        })?;
        let added: Vec<DataFile> = added.into_iter().flatten().collect();
        self.log_rewrite(&added, |now| {
            if now.holds.is_subset(holds) { rewritten((state, now), &inputs, &added, None) } else { Err(superseded()) }
        })
    }

    /// Does nothing, at no cost, if nothing was logged since it last ran.
    pub fn tidy(&self) -> Result<()> {
        self.despite_rivals(|| self.tidy_once())
    }

    /// Tries a rewrite again if another job got in its way.
    pub(crate) fn despite_rivals(&self, rewrite: impl Fn() -> Result<()>) -> Result<()> {
        const ATTEMPTS: usize = 5;
        for _ in 1..ATTEMPTS {
            let before = self.state().entries;
            match rewrite() {
                Err(error) if error.kind == ErrorKind::Superseded => {}
                // The job that got there first has removed our inputs, or the file that we were writing.
                Err(error)
                    if matches!(error.kind, ErrorKind::Damaged | ErrorKind::Store)
                        && before < self.fresh_state()?.entries => {}
                outcome => return outcome,
            }
        }
        rewrite()
    }

    fn tidy_once(&self) -> Result<()> {
        if self.fresh_state()?.entries == self.log.lock().checkpointed {
            return Ok(());
        }
        self.reconcile()?;
        fail::fail_point!("after-reconcile");
        self.collect_content(false)?;
        let state = self.state();
        if self.medium.prefers_large_files() {
            self.join_files(&state)?;
        }
        fail::fail_point!("after-join");
        let joined = self.state();
        for folder in joined.untidy_folders.keys() {
            self.medium.publish(self, folder)?;
        }
        fail::fail_point!("after-publish");
        // If another job's run ended meanwhile, its files are still to be joined.
        let newcomer = joined.untidy_runs.values().filter(|&&since| since >= state.entries).min();
        self.append(|_| Ok(Entry::Tidied { through: newcomer.copied().unwrap_or(joined.entries) }))?;
        self.remove_leftovers(&self.state())?;
        self.log.lock().checkpoint(&*self.medium)
    }

    /// Writes a file for a rewrite, unless there is nothing to put in it.
    fn write_file<'a>(
        &self,
        state: &State,
        place: usize,
        area: &str,
        contents: impl Iterator<Item = Result<Content<'a>>>,
    ) -> Result<Option<DataFile>> {
        let (mut contents, shape) = (contents.peekable(), &state.shapes[place]);
        let path = format!("{area}/{}/{}.parquet", shape.folder, rewritten_name(state));
        let file = NewFile { path, shape, place, haste: Haste::Patient };
        contents.peek().is_some().then(|| self.write(file, &mut contents)).transpose()
    }

    fn replace(&self, seen: &State, inputs: &[&DataFile], added: &[DataFile], reconciled: Option<u64>) -> Result<()> {
        self.log_rewrite(added, |now| rewritten((seen, now), inputs, added, reconciled))
    }

    /// The files of one that comes too late go at once: they may have rows that were erased meanwhile.
    fn log_rewrite(&self, added: &[DataFile], entry: impl FnMut(&State) -> Result<Entry>) -> Result<()> {
        match self.append(entry) {
            Err(error) if error.kind == ErrorKind::Superseded => {
                added.iter().try_for_each(|file| self.medium.remove(&file.path)).and(Err(error))
            }
            outcome => outcome.map(drop),
        }
    }

    /// Takes the rows that have given way out of the tables' files. Those that differ from their successor are kept.
    fn reconcile(&self) -> Result<()> {
        let state = self.state();
        let Some(&newest) = state.batches.keys().next_back().filter(|&&newest| newest > state.reconciled) else {
            return Ok(());
        };
        let mut yielded = self.yielded(&state)?;
        self.spare_stranded(&state, &mut yielded)?;
        let affected =
            |file: &&DataFile| !file.hidden && file.pieces.iter().any(|piece| yielded.contains_key(&piece.id()));
        let inputs: Vec<&DataFile> = state.files.values().filter(affected).collect();
        let mut added = Vec::new();
        for file in &inputs {
            let shown = state.pieces_in(file).filter_map(|stored| match yielded.get(&stored.piece.id()) {
                Some(gone) => self.part_of(stored, |row| !gone.rows.contains(row)),
                None => Some(Ok(Content::Stored(stored))),
            });
            let hidden = state.pieces_in(file).filter_map(|stored| {
                let Yielded { rows, repeated } = yielded.get(&stored.piece.id())?;
                self.part_of(stored, |row| rows.contains(row) && !repeated.contains(row))
            });
            added.extend(self.write_file(&state, file.shape, "tables", shown)?);
            added.extend(self.write_file(&state, file.shape, "hidden", hidden)?);
        }
        self.replace(&state, &inputs, &added, Some(newest))
    }

    /// The `wanted` rows of a piece, if there are any.
    fn part_of<'a>(&self, stored: Stored, wanted: impl Fn(usize) -> bool) -> Option<Result<Content<'a>>> {
        let piece = stored.piece;
        let kept: Vec<usize> = (0..piece.rows).filter(|&row| wanted(row)).collect();
        let copies = RowSet::from_flags(kept.iter().map(|&row| piece.copies.contains(row)));
        (!kept.is_empty()).then(|| {
            Ok(Content::New {
                rows: self.read(stored)?.filter(wanted)?,
                batch: piece.batch,
                number: piece.number,
                copies,
            })
        })
    }

    /// Joins the files that each ended run wrote for each table.
    fn join_files(&self, state: &State) -> Result<()> {
        let mut by_run_and_shape: BTreeMap<(&str, usize), Vec<&DataFile>> = BTreeMap::new();
        for file in state.files.values().filter(|file| !file.hidden && file.bytes() < WORTH_JOINING) {
            let run = file.pieces.first().map(|piece| state.run_of(piece.batch).id.as_str());
            if let Some(run) = run.filter(|run| state.untidy_runs.contains_key(*run)) {
                by_run_and_shape.entry((run, file.shape)).or_default().push(file);
            }
        }
        let sets = by_run_and_shape.into_values().flat_map(fill).filter(|inputs| inputs.len() > 1);
        parallel::for_each(JOINS_AT_ONCE, sets, |inputs| {
            self.join(state, &inputs, inputs.iter().flat_map(|file| state.pieces_in(file)))
        })
    }

    /// Replaces files of one shape by one that has their `pieces`, in this order.
    pub(crate) fn join<'a>(
        &self,
        state: &State,
        inputs: &[&DataFile],
        pieces: impl Iterator<Item = Stored<'a>>,
    ) -> Result<()> {
        let joined =
            self.write_file(state, inputs[0].shape, "tables", pieces.map(|stored| Ok(Content::Stored(stored))))?;
        self.replace(state, inputs, joined.as_slice(), None)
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
            self.medium.remove_where(&folder, &|name| {
                is_abandoned(name) && !state.files.contains_key(&format!("{folder}/{name}"))
            })?;
        }
        if state.runs.values().any(|run| !run.content.is_empty()) {
            let blobs = state.packs.values().chain(state.manifests.values().map(|manifest| &manifest.blob));
            let named: BTreeSet<&String> = blobs.map(|blob| &blob.path).collect();
            for folder in [PACKS, MANIFESTS] {
                self.medium
                    .remove_where(folder, &|name| is_abandoned(name) && !named.contains(&format!("{folder}/{name}")))?;
            }
        }
        Ok(())
    }
}

impl DataFile {
    /// Whether there is room for another like it in a large one.
    pub(crate) fn is_small(&self) -> bool {
        2 * self.bytes() < FILE_BYTES && 2 * self.pieces.len() < MOST_PIECES
    }
}

/// Deals files, in order, into sets that each make one large file.
pub(crate) fn fill(files: Vec<&DataFile>) -> Vec<Vec<&DataFile>> {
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

/// The entry of a rewrite, unless its inputs have changed or its outputs may have been taken for leftovers.
fn rewritten(
    (seen, now): (&State, &State),
    inputs: &[&DataFile],
    added: &[DataFile],
    reconciled: Option<u64>,
) -> Result<Entry> {
    let inputs_changed = inputs.iter().any(|input| now.files.get(&input.path) != Some(input));
    let fenced = !added.is_empty() && now.tidied >= seen.entries;
    if inputs_changed || fenced || reconciled.is_some() && now.reconciled != seen.reconciled {
        return Err(superseded());
    }
    Ok(Entry::Rewritten {
        removed: inputs.iter().map(|input| input.path.clone()).collect(),
        added: added.to_vec(),
        reconciled,
    })
}
