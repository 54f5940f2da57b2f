//! What readers take for granted of a state. A hash shows that a record is as it was written, and not that it makes sense.

use rowsweep_core::{Kind, Relation};

use crate::{Batch, DataFile, FamilyRecord, Piece, Run, Shape, State};

/// A piece has about 6 MB, so these are far beyond what any is written with.
const MOST_ROWS: usize = 1 << 24;
const MOST_BYTES: u64 = 1 << 40;

impl State {
    pub(crate) fn is_coherent(&self) -> bool {
        let has_batch = |id: &u64| self.batches.contains_key(id);
        let is_coherent_batch = |batch: &Batch| {
            self.runs.get(&batch.run).is_some_and(|run| batch.family < run.families.len())
                && batch
                    .released
                    .iter()
                    .all(|(piece, rows)| has_batch(&piece.batch) && rows.end() <= piece.rows.min(MOST_ROWS))
        };
        let is_coherent_file = |file: &DataFile| {
            file.is_coherent()
                && file.shape < self.shapes.len()
                && file.pieces.iter().all(|piece| has_batch(&piece.batch))
        };
        self.entries < u64::MAX / 2
            && self.shapes.iter().all(|shape| shape.is_coherent())
            && self.runs.iter().all(|(id, run)| *id == run.id && self.has_coherent(run))
            && self.batches.values().all(is_coherent_batch)
            && self.files.iter().all(|(path, file)| *path == file.path && is_coherent_file(file))
            && self.packs.values().all(|pack| pack.bytes < MOST_BYTES)
            && self.manifests.values().all(|manifest| {
                manifest.batch.iter().all(has_batch)
                    && self.runs.contains_key(&manifest.run)
                    && manifest.files.max(manifest.file_bytes >> 10) < MOST_BYTES
            })
    }

    pub(crate) fn has_coherent(&self, run: &Run) -> bool {
        let pairs_up = |relation: &Relation| {
            !relation.child_columns.is_empty() && relation.child_columns.len() == relation.parent_columns.len()
        };
        run.families.iter().all(|FamilyRecord { shapes, followed, outgoing, detached, .. }| {
            detached.len() < shapes.len()
                && shapes.iter().all(|&at| at < self.shapes.len())
                && followed.iter().chain(outgoing).chain(detached).all(pairs_up)
        })
    }
}

impl Shape {
    fn is_coherent(&self) -> bool {
        let is_a_type =
            |kind| !matches!(kind, Kind::Decimal(digits, scale) if !(1..=38).contains(&digits) || scale > digits as i8);
        !self.columns.is_empty()
            && self.fields.len() == self.columns.len()
            && self.key.iter().all(|&at| at < self.columns.len())
            && self.columns.iter().all(|column| is_a_type(column.kind))
    }
}

impl DataFile {
    pub(crate) fn is_coherent(&self) -> bool {
        let fits =
            |piece: &Piece| piece.rows <= MOST_ROWS && piece.bytes < MOST_BYTES && piece.copies.end() <= piece.rows;
        !self.pieces.is_empty() && self.footer_bytes < MOST_BYTES && self.pieces.iter().all(fits)
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use serde_json::{Value, json};

    use crate::log::{self, ENTRIES, Log};
    use crate::{Lake, Medium, Store};

    const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../rowsweep/tests/fixtures/format-1/store");

    /// Each way to change one number, or to shorten one list.
    fn corruptions(value: &Value) -> Vec<Value> {
        let within = |place: &dyn serde_json::value::Index| {
            let changed = corruptions(&value[place]).into_iter().map(|part| {
                let mut whole = value.clone();
                whole[place] = part;
                whole
            });
            Vec::from_iter(changed)
        };
        match value {
            Value::Number(_) => [0, 1, 7, u32::MAX.into(), u64::MAX].map(|number| json!(number)).to_vec(),
            Value::Array(items) if !items.is_empty() => {
                (0..items.len()).flat_map(|at| within(&at)).chain([json!(items[1..])]).collect()
            }
            Value::Object(fields) => fields.keys().flat_map(|name| within(name)).collect(),
            _ => Vec::new(),
        }
    }

    #[test]
    fn an_entry_that_makes_no_sense_is_refused_or_read_and_never_a_panic() {
        let lake = || Lake::open(FIXTURE, false).unwrap();
        let numbers = 0..lake().list(ENTRIES).unwrap().len() as u64;
        let sound = Vec::from_iter(numbers.map(|number| log::read::<Value>(&lake(), ENTRIES, number).unwrap()));
        let (mut refused, mut read) = (0, 0);
        for (at, wrong) in sound
            .iter()
            .enumerate()
            .flat_map(|(at, entry)| corruptions(entry).into_iter().map(move |wrong| (at, wrong)))
        {
            let (mut log, mut entries) = (Log::default(), sound[..at].iter().chain([&wrong]).chain(&sound[at + 1..]));
            let is_applied =
                entries.all(|entry| serde::Deserialize::deserialize(entry).is_ok_and(|entry| log.apply(entry).is_ok()));
            if !is_applied || log.check().is_err() {
                refused += 1;
                continue;
            }
            let store = Store { medium: Box::new(lake()), log: Mutex::new(log) };
            let state = store.state();
            let _ = (store.summary(), store.shown(&state), state.source_schema());
            state
                .versions()
                .for_each(|stored| drop((store.read(stored), store.read_columns(stored, &stored.shape.key))));
            read += 1;
        }
        assert!(refused > 100 && read > 100, "{refused} {read}");
    }
}
