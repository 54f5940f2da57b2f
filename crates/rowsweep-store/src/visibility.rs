//! Each source row shows once. [`give_way`] decides it; the rest feeds it.

use std::collections::{BTreeSet, HashMap};

use parking_lot::Mutex;
use rowsweep_core::{Action, Result};

use crate::{Grouper, PieceId, Record, RowSet, Shape, State, Store, Stored, Subset, parallel};

/// The rows of a piece that have given way to later ones.
#[derive(Debug, Clone, Default)]
pub struct Yielded {
    pub rows: RowSet,
    /// Those of them that the later row repeats exactly, and that nothing is lost by removing.
    pub repeated: RowSet,
}

/// One archived row, among those that have its key or, with no key, its values.
#[derive(Debug, Clone, Copy)]
struct Version {
    /// Rows that were read from the source at one time share a generation, and so are different rows.
    generation: u64,
    is_copy: bool,
    /// Whether copies have yet to give way to it. Each row gets one chance, when it is archived.
    is_new: bool,
}

/// Which versions give way, each with the one that it gives way to. They come in the order of archiving.
///
/// A copy gives way to a later row. Any other row never does. With no key, rows match by count.
fn give_way(versions: &[Version], keyed: bool) -> Vec<(usize, usize)> {
    let (mut open, mut of_this_generation, mut pairs) = (Vec::new(), Vec::new(), Vec::new());
    for (at, version) in versions.iter().enumerate() {
        if keyed || at > 0 && versions[at - 1].generation != version.generation {
            open.append(&mut of_this_generation);
        }
        if version.is_new {
            let remaining = if keyed { 0 } else { open.len().saturating_sub(1) };
            pairs.extend(open.drain(remaining..).map(|copy| (copy, at)));
        }
        if version.is_copy {
            of_this_generation.push(at);
        }
    }
    pairs
}

impl Store {
    /// The rows that readers are to see.
    pub fn shown(&self, state: &State) -> Result<Subset> {
        let yielded = self.yielded(state)?;
        let shown = state.pieces().into_iter().map(|stored| {
            let (id, all) = (stored.piece.id(), RowSet::all(stored.piece.rows));
            (id, yielded.get(&id).map(|gone| all.minus(&gone.rows)).unwrap_or(all))
        });
        Ok(shown.filter(|(_, rows)| !rows.is_empty()).collect())
    }

    /// The rows that have given way, and that the files still hold. None once the store is tidy.
    pub fn yielded(&self, state: &State) -> Result<HashMap<PieceId, Yielded>> {
        let pieces = state.pieces();
        let shapes_with_copies: BTreeSet<usize> =
            pieces.iter().filter(|stored| !stored.piece.copies.is_empty()).map(|stored| stored.file.shape).collect();
        let mut yielded = HashMap::new();
        for shape in shapes_with_copies {
            let table = &state.shapes[shape].table;
            let is_copy = |stored: &Stored| !stored.piece.copies.is_empty();
            let involved: Vec<Stored> = (pieces.iter().copied())
                .skip_while(|stored| stored.file.shape != shape || !is_copy(stored))
                .filter(|stored| {
                    stored.shape.table == *table && (is_copy(stored) || stored.piece.batch > state.reconciled)
                })
                .collect();
            let Some((first, last)) = involved.first().zip(involved.last()) else { continue };
            let one_generation = generation(state, first) == generation(state, last);
            if last.piece.batch > state.reconciled && !(one_generation && state.family_of(last.piece.batch).independent)
            {
                yielded.extend(self.yielded_of_shape(state, shape, &involved)?);
            }
        }
        Ok(yielded)
    }

    fn yielded_of_shape(&self, state: &State, shape: usize, involved: &[Stored]) -> Result<Vec<(PieceId, Yielded)>> {
        const KEYED: u128 = 1 << 127;
        let copies_shape: &Shape = &state.shapes[shape];
        let (key_names, data_names) =
            (copies_shape.names(&copies_shape.key), copies_shape.names(&copies_shape.data_columns()));
        let grouper = Mutex::new(Grouper::new(involved.iter().map(|stored| stored.piece.rows as u64).sum())?);
        parallel::for_each(parallel::threads(), involved.iter().enumerate(), |(source, stored)| {
            let rows = self.read(*stored)?;
            let key = stored.shape.positions(&key_names).unwrap_or_default();
            // A later row that lacks one of the copy's columns can't repeat it.
            let contents =
                stored.shape.positions(&data_names).map_or_else(|| vec![0; rows.len()], |data| rows.hashes(&data));
            let (key_hashes, mut grouper) = (rows.hashes(&key), grouper.lock());
            for (row, (key_hash, content)) in key_hashes.into_iter().zip(contents).enumerate() {
                let group =
                    if key.is_empty() || rows.has_null(row, &key) { content & !KEYED } else { key_hash | KEYED };
                grouper.push(Record { group, source: source as u32, row: row as u32, content })?;
            }
            Ok(())
        })?;
        let generations: Vec<u64> = involved.iter().map(|stored| generation(state, stored)).collect();
        // For each row, nothing, or whether the row that it gives way to repeats it.
        let mut fates: HashMap<usize, Vec<Option<bool>>> = HashMap::new();
        grouper.into_inner().for_each_group(|records| {
            if records.len() < 2 {
                return;
            }
            let version = |record: &Record| {
                let piece = involved[record.source as usize].piece;
                let (generation, is_new) = (generations[record.source as usize], piece.batch > state.reconciled);
                Version { generation, is_new, is_copy: piece.copies.contains(record.row as usize) }
            };
            for (copy, later) in
                give_way(&records.iter().map(version).collect::<Vec<_>>(), records[0].group & KEYED != 0)
            {
                let (copy, source) = (records[copy], records[copy].source as usize);
                if involved[source].file.shape == shape {
                    let of_piece = fates.entry(source).or_insert_with(|| vec![None; involved[source].piece.rows]);
                    of_piece[copy.row as usize] = Some(copy.content == records[later].content);
                }
            }
        })?;
        let yielded = fates.into_iter().map(|(source, fates)| {
            let rows = RowSet::from_flags(fates.iter().map(Option::is_some));
            (
                involved[source].piece.id(),
                Yielded { rows, repeated: RowSet::from_flags(fates.iter().map(|fate| *fate == Some(true))) },
            )
        });
        Ok(yielded.collect())
    }
}

/// A copy reads each row once in each attempt. A move reads a row again if its batch was undone.
fn generation(state: &State, stored: &Stored) -> u64 {
    let run = state.run_of(stored.piece.batch);
    match run.action {
        Action::Copy => {
            xxhash_rust::xxh3::xxh3_64_with_seed(run.id.as_bytes(), state.batches[&stored.piece.batch].attempt.into())
        }
        _ => stored.piece.batch,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn version(generation: u64, is_copy: bool) -> Version {
        Version { generation, is_copy, is_new: true }
    }

    #[test]
    fn a_moved_row_stays_when_its_key_is_used_again() {
        assert_eq!(
            give_way(&[version(1, false), version(2, true), version(3, false), version(4, false)], true),
            [(1, 2)]
        );
    }

    #[test]
    fn a_restored_row_does_not_give_way_to_one_that_was_archived_before_the_restore() {
        let old = |generation, is_copy| Version { is_new: false, ..version(generation, is_copy) };
        assert_eq!(give_way(&[old(1, true), old(2, false), version(3, false)], true), [(0, 2)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// The source gains identical keyless rows, and runs copy all of them or move some.
        #[test]
        fn keyless_twins_show_as_often_as_they_existed(steps in prop::collection::vec((0..3_usize, any::<bool>(), 0..4_usize), 1..8)) {
            let (mut live, mut ever, mut versions) = (0, 0, Vec::new());
            for (generation, (inserted, copies, moved)) in (0..).zip(steps.into_iter().chain([(0, true, 0)])) {
                (live, ever) = (live + inserted, ever + inserted);
                let taken = if copies { live } else { moved.min(live) };
                versions.extend(vec![version(generation, copies); taken]);
                live -= if copies { 0 } else { taken };
            }
            prop_assert_eq!(versions.len() - give_way(&versions, false).len(), ever);
        }
    }
}
