//! What is known of each row before any is loaded.

use std::collections::HashMap;
use std::time::Duration;

use rowsweep_core::{Cause, Result, RowCounts};
use rowsweep_db::Transaction;
use rowsweep_store::{Grouper, PieceId, Record, RowSet, Stored, Subset};

use super::batch::{Pending, Verdict};
use crate::connection::Connection;
use crate::presence::by_shape;

use super::Restore;

impl<'a> Restore<'a> {
    /// The chosen rows whose key a later one has too. They must not overwrite that one.
    fn outdated(&self, pieces: &[Stored], chosen: &Subset) -> Result<HashMap<PieceId, Vec<bool>>> {
        let mut grouper = Grouper::new(chosen.values().map(|rows| rows.len() as u64).sum())?;
        for (source, stored) in pieces.iter().enumerate().filter(|(_, stored)| !stored.shape.key.is_empty()) {
            let table = xxhash_rust::xxh3::xxh3_128(stored.shape.folder.as_bytes());
            let keys = self.store.read_columns(*stored, &stored.shape.key)?;
            let hashes = keys.hashes(&(0..keys.width()).collect::<Vec<_>>());
            for row in chosen[&stored.piece.id()].iter() {
                grouper.push(Record {
                    group: hashes[row] ^ table,
                    source: source as u32,
                    row: row as u32,
                    content: 0,
                })?;
            }
        }
        let mut outdated = HashMap::new();
        grouper.for_each_group(|records| {
            for earlier in &records[..records.len() - 1] {
                let piece = pieces[earlier.source as usize].piece;
                outdated.entry(piece.id()).or_insert_with(|| vec![false; piece.rows])[earlier.row as usize] = true;
            }
        })?;
        Ok(outdated)
    }

    /// The batches to restore, newest first.
    pub(super) fn pending(
        &self,
        connection: &mut Connection,
        pieces: &[Stored<'a>],
        chosen: &Subset,
        into_source: bool,
    ) -> Result<Vec<Pending<'a>>> {
        let outdated = if self.target.overwrites { self.outdated(pieces, chosen)? } else { HashMap::new() };
        let mut keyless_present: HashMap<PieceId, RowSet> = HashMap::new();
        for pieces in by_shape(pieces.iter().rev().copied()) {
            let table = self.target.table(&pieces[0]);
            self.tally.add(&table.table.name, RowCounts::default(), Duration::ZERO);
            // Of its own source we know that a moved row is not there, however many twins of it are.
            let may_be_there = |stored: &Stored, row| {
                chosen[&stored.piece.id()].contains(row) && (!into_source || stored.piece.copies.contains(row))
            };
            let reading = Transaction::reading(std::slice::from_ref(&table.table));
            keyless_present.extend(
                connection.transact(&reading, |session| table.by_count(session, self.store, &pieces, may_be_there))?,
            );
        }
        let verdicts = |stored: &Stored| {
            let id = stored.piece.id();
            let (present, outdated, chosen) = (keyless_present.get(&id), outdated.get(&id), &chosen[&id]);
            let verdict = |row: usize| match chosen.contains(row) {
                true if outdated.is_some_and(|outdated| outdated[row]) => Verdict::Refused(Cause::Conflict),
                true if present.is_some_and(|present| present.contains(row)) => Verdict::Present,
                true => Verdict::Load,
                false => Verdict::Skip,
            };
            (0..stored.piece.rows).map(verdict).collect::<Vec<_>>()
        };
        let batches = pieces.chunk_by(|a, b| a.piece.batch == b.piece.batch).rev();
        Ok(batches
            .map(|pieces| Pending {
                id: pieces[0].piece.batch,
                pieces: pieces.to_vec(),
                verdicts: pieces.iter().flat_map(verdicts).collect(),
            })
            .collect())
    }
}
