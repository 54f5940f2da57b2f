//! Restores one archived batch. It first assumes that nothing stands in the way, and looks closely only if something does.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rowsweep_core::{Cause, ErrorKind, Note, Result, RowCounts, TableName};
use rowsweep_store::{PieceId, RowSet, Stored};

use super::Restore;
use super::attempt::Attempt;
use super::pieces::Pieces;
use crate::connection::Connection;
use crate::tally::Tally;

/// How long a batch keeps coming back to rows that another transaction holds.
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

/// Beyond this many in one batch, the fault is with the table rather than its rows.
const MOST_BAD_FAMILIES: usize = 100;

/// What becomes of an archived row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Load,
    Loaded,
    /// The target has it, unchanged.
    Present,
    /// It is hidden, or is no part of the attempt at hand.
    Skip,
    Refused(Cause),
}

pub(super) struct Pending<'a> {
    pub id: u64,
    pub pieces: Vec<Stored<'a>>,
    /// For each row, through all the pieces.
    pub verdicts: Vec<Verdict>,
}

impl<'a> Pending<'a> {
    pub fn restore(&mut self, restore: &Restore<'a>, connection: &mut Connection) -> Result<()> {
        let (pieces, started) = (Pieces::new(restore, self.id, self.pieces.clone())?, Instant::now());
        let needs_care = |verdict: &Verdict| matches!(verdict, Verdict::Present | Verdict::Refused(_));
        let mut stack = vec![(self.verdicts.clone(), self.verdicts.iter().any(needs_care))];
        let mut bad_families = 0;
        while let Some((verdicts, careful)) = stack.pop() {
            let mut attempt = Attempt { pieces: &pieces, verdicts: verdicts.clone(), overwrites: HashSet::new() };
            let prepared = attempt.prepare()?;
            let outcome = connection.transact(&pieces.transaction(), |session| attempt.run(session, prepared, careful));
            let error = match outcome {
                Ok(times) => {
                    self.adopt(restore, &pieces, &attempt.verdicts, &times);
                    let overwritten = attempt.overwrites.iter().filter(|&&row| attempt.verdicts[row] == Verdict::Load);
                    restore.overwritten.fetch_add(overwritten.count() as u64, Ordering::Relaxed);
                    restore.strangers.lock().extend(attempt.strangers()?);
                    continue;
                }
                Err(error) => error,
            };
            match error.kind {
                ErrorKind::RowBusy if started.elapsed() < LOCK_PATIENCE => {
                    restore.control.sleep((started.elapsed() / 4).min(Duration::from_secs(1)))?;
                    stack.push((verdicts, careful));
                }
                ErrorKind::Duplicate | ErrorKind::Referenced if !careful => stack.push((verdicts, true)),
                // Some other unique key is taken, or a newer constraint is broken. Only halving finds out by whom.
                ErrorKind::Duplicate | ErrorKind::Referenced | ErrorKind::BadRow
                    if bad_families < MOST_BAD_FAMILIES =>
                {
                    if let Some(halves) = halves(&verdicts, &attempt.lineage()?.groups()) {
                        stack.extend(halves.map(|half| (half, true)));
                        continue;
                    }
                    let cause = match error.kind {
                        ErrorKind::Duplicate => Cause::Conflict,
                        ErrorKind::Referenced => Cause::MissingParent,
                        _ => {
                            bad_families += 1;
                            restore.tally.note(Note::new(
                                "rejected",
                                format!("The first family that the target rejected: {}.", error.message),
                            ));
                            Cause::Rejected
                        }
                    };
                    attempt
                        .verdicts
                        .iter_mut()
                        .filter(|verdict| **verdict == Verdict::Load)
                        .for_each(|verdict| *verdict = Verdict::Refused(cause));
                    self.adopt(restore, &pieces, &attempt.verdicts, &[]);
                }
                _ => return Err(error),
            }
        }
        Ok(())
    }

    /// Takes over the verdicts of an attempt that has ended, in which every row to load was loaded.
    fn adopt(&mut self, restore: &Restore, pieces: &Pieces, verdicts: &[Verdict], times: &[(TableName, Duration)]) {
        for (at, stored) in self.pieces.iter().enumerate() {
            let loaded = verdicts[pieces.span(at)].iter().filter(|verdict| **verdict == Verdict::Load).count() as u64;
            restore.tally.add(
                &stored.shape.table,
                RowCounts { attempted: loaded, loaded, ..RowCounts::default() },
                Duration::ZERO,
            );
            restore.control.advance(0, loaded);
        }
        times.iter().for_each(|(table, time)| restore.tally.add(table, RowCounts::default(), *time));
        for (own, &verdict) in self
            .verdicts
            .iter_mut()
            .zip(verdicts)
            .filter(|(own, verdict)| **own != Verdict::Loaded && **verdict != Verdict::Skip)
        {
            *own = if verdict == Verdict::Load { Verdict::Loaded } else { verdict };
        }
    }

    /// Gives the rows that lacked a parent another chance, and says whether there are any.
    pub fn retry_orphans(&mut self) -> bool {
        let orphans = self.verdicts.iter_mut().filter(|verdict| **verdict == Verdict::Refused(Cause::MissingParent));
        orphans.map(|verdict| *verdict = Verdict::Load).count() > 0
    }

    fn by_piece(&self) -> impl Iterator<Item = (&Stored<'a>, &[Verdict])> {
        self.pieces.iter().scan(&self.verdicts[..], |rest, stored| Some((stored, rest.split_off(..stored.piece.rows)?)))
    }

    pub fn rows(&self) -> u64 {
        self.verdicts.len() as u64
    }

    pub fn total(&self, wanted: Verdict) -> u64 {
        self.per_table(wanted).map(|(_, rows)| rows).sum()
    }

    /// How many rows have this verdict, in each piece.
    pub fn per_table(&self, wanted: Verdict) -> impl Iterator<Item = (&TableName, u64)> {
        self.by_piece().map(move |(stored, verdicts)| {
            (&stored.shape.table, verdicts.iter().filter(|verdict| **verdict == wanted).count() as u64)
        })
    }

    pub fn count(&self, tally: &Tally, wanted: Verdict, as_counts: impl Fn(u64) -> RowCounts) {
        self.per_table(wanted).for_each(|(table, rows)| tally.add(table, as_counts(rows), Duration::ZERO));
    }

    pub fn rows_in_target(&self) -> impl Iterator<Item = (PieceId, RowSet)> {
        let is_there = |verdict: &Verdict| matches!(verdict, Verdict::Loaded | Verdict::Present);
        self.by_piece()
            .map(move |(stored, verdicts)| (stored.piece.id(), RowSet::from_flags(verdicts.iter().map(is_there))))
    }
}

/// Two attempts that share the groups with rows to load between them, unless there is only one such group.
fn halves(verdicts: &[Verdict], groups: &[u32]) -> Option<[Vec<Verdict>; 2]> {
    let loading: BTreeSet<u32> = verdicts
        .iter()
        .zip(groups)
        .filter(|(verdict, _)| **verdict == Verdict::Load)
        .map(|(_, &group)| group)
        .collect();
    let first: HashSet<u32> = loading.iter().copied().take(loading.len() / 2).collect();
    let half = |is_first: bool| {
        verdicts
            .iter()
            .zip(groups)
            .map(|(&verdict, group)| if first.contains(group) == is_first { verdict } else { Verdict::Skip })
            .collect()
    };
    (!first.is_empty()).then(|| [half(true), half(false)])
}
