//! Accounts for each row of the run that the sweep did not take, so that none is left in silence.

use std::time::Duration;

use rowsweep_core::{Cause, Result, RowCounts};
use rowsweep_store::{Stored, Subset};

use super::Deletion;
use super::plan::pieces_of;
use crate::keeper::Copied;
use crate::sweep::CHANGED;

impl Deletion<'_> {
    pub(super) fn account_for_leftovers(&self) -> Result<()> {
        if self.job.table_names().iter().any(|table| self.job.tally.rows(table).archived > 0) {
            // The copies of the families that were archived again give way.
            self.mover.run.flush()?;
            self.store.tidy()?;
        }
        let (state, tally) = (self.store.state(), self.job.tally);
        let pieces = pieces_of(&state, &self.planned.run);
        self.job.control.restart("checking");
        let absent = self.compare(&state, &pieces)?.absent;
        for family in &self.job.plan.families {
            let Some((_, copied)) = self.copied(&state, family) else { continue };
            let roots = copied.batches.keys().map(|&batch| self.count_strays(&copied, batch, &absent));
            let root = &family.root().name;
            // The sweep can lose sight of a root whose key is now spelled differently.
            let uncounted = roots.sum::<Result<u64>>()?.saturating_sub(tally.left(root));
            tally.stay(root, Cause::Changed, CHANGED.to_owned(), uncounted);
        }
        self.log.vanished(&absent)?;
        for stored in pieces {
            let not_found = absent.get(&stored.piece.id()).map_or(0, |rows| rows.len() as u64);
            tally.add(
                &stored.shape.table,
                RowCounts { attempted: not_found, not_found, ..RowCounts::default() },
                Duration::ZERO,
            );
        }
        Ok(())
    }

    /// Reports the rows of a batch that are still in the source although their root is not. Returns how many roots are.
    fn count_strays(&self, copied: &Copied, batch: u64, absent: &Subset) -> Result<u64> {
        let (pieces, root) = (&copied.batches[&batch], &copied.family.root().name);
        let remaining = |stored: &Stored| match absent.get(&stored.piece.id()) {
            Some(absent) => stored.piece.copies.minus(absent),
            None => stored.piece.copies.clone(),
        };
        let (roots, children): (Vec<&Stored>, Vec<&Stored>) =
            pieces.iter().partition(|stored| stored.shape.table == *root);
        if children.iter().any(|stored| !remaining(stored).is_empty()) {
            let flags = |stored: &Stored| {
                let (rows, is_root) = (remaining(stored), stored.shape.table == *root);
                (0..stored.piece.rows).map(move |row| is_root && rows.contains(row))
            };
            let (mut has_root, mut start): (Vec<bool>, usize) = (pieces.iter().flat_map(flags).collect(), 0);
            copied.index(batch)?.children.close(&mut has_root);
            for stored in pieces {
                let strays = remaining(stored).iter().filter(|row| !has_root[start + row]).count() as u64;
                let why = format!("they no longer belong to the row of {root} that they were copied with.");
                self.job.tally.stay(&stored.shape.table, Cause::Changed, why, strays);
                start += stored.piece.rows;
            }
        }
        Ok(roots.into_iter().map(|stored| remaining(stored).len() as u64).sum())
    }
}
