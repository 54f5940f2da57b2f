//! Loads the batches on several connections, and reports what became of their rows.

use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use rowsweep_core::words::number;
use rowsweep_core::{Cause, Note, OnConflict, Result, RowCounts, Triggers};
use rowsweep_db::{Access, Transaction};

use super::batch::{Pending, Verdict};
use crate::connection::Connection;
use crate::control::work_until_done;
use crate::plan::worker_count;

use super::Restore;

impl<'a> Restore<'a> {
    pub(super) fn run(
        &self,
        connection: &mut Connection,
        batches: &mut [Pending<'a>],
        into_source: bool,
    ) -> Result<()> {
        let ids: Vec<u64> = batches.iter().map(|batch| batch.id).collect();
        if ids.is_empty() {
            return Ok(());
        }
        self.open_places(batches)?;
        if into_source {
            self.store.begin_restore(&ids)?;
        }
        let loaded = self.load_all(batches).and_then(|()| self.flush_places());
        self.report(batches);
        // After a failure the batches stay in doubt, and the next job finds out which of their rows came back.
        loaded?;
        let advanced = self.advance_sequences(connection);
        if into_source {
            let copies: Vec<_> = batches.iter().flat_map(Pending::rows_in_target).collect();
            self.store.settle(&ids, false, &copies)?;
            self.store.tidy()?;
        }
        advanced
    }

    fn load_all(&self, batches: &mut [Pending<'a>]) -> Result<()> {
        let database = self.database;
        self.control.expect(batches.iter().map(Pending::rows).sum());
        let gentle = self.spec.workers.is_none() && self.target.triggers == Some(Triggers::Fire);
        let workers = if gentle { 1 } else { worker_count(database, self.spec.workers).min(batches.len()) };
        let mut connections =
            (0..workers).map(|_| Connection::new(database, self.control)).collect::<Result<Vec<_>>>()?;
        let mut round: Vec<&mut Pending> = batches.iter_mut().collect();
        let mut orphans_before = u64::MAX;
        loop {
            let together = |a: &&mut Pending, b: &&mut Pending| {
                std::ptr::eq(self.state.family_of(a.id), self.state.family_of(b.id))
            };
            for of_one_run in round.chunk_by_mut(together) {
                let workers = if self.state.family_of(of_one_run[0].id).independent { connections.len() } else { 1 };
                let queue = Mutex::new(of_one_run.iter_mut());
                work_until_done(&mut connections[..workers], |connection| {
                    let Some(batch) = queue.lock().next() else { return Ok(false) };
                    self.control.check()?;
                    batch.restore(self, connection)?;
                    self.restore_files(batch)?;
                    self.control.advance(if orphans_before == u64::MAX { batch.rows() } else { 0 }, 0);
                    Ok(true)
                })?;
            }
            // Copies can be in any order, so a parent may have come after its child.
            let orphans: u64 = round.iter().map(|batch| batch.total(Verdict::Refused(Cause::MissingParent))).sum();
            if orphans == 0 || std::mem::replace(&mut orphans_before, orphans) == orphans {
                return Ok(());
            }
            round.retain_mut(|batch| batch.retry_orphans());
            round.reverse();
        }
    }

    fn report(&self, batches: &[Pending]) {
        let (as_conflict, conflict) = match self.spec.on_conflict {
            None => (
                Cause::Conflict,
                "their family has a key that other values now hold in the target. Add --on-conflict skip, or --on-conflict overwrite.",
            ),
            Some(OnConflict::Skip) => (
                Cause::Skipped,
                "their family has a key that other values now hold in the target, and --on-conflict says to skip it.",
            ),
            Some(OnConflict::Overwrite) => (
                Cause::Conflict,
                "overwriting can't make room for their family: a later archived row has its key, another unique key is taken, a legal hold protects the live row, or live rows refer to what would change.",
            ),
        };
        let overwritten = self.overwritten.load(Ordering::Relaxed);
        if overwritten > 0 {
            self.tally.note(Note::new(
                "overwritten",
                format!("Of the loaded rows, {} overwrote a live one.", number(overwritten)),
            ));
        }
        let orphan = "their family refers to a row that the target lacks. Put that row back, or add --allow-orphans.";
        let rejected = "their family breaks a constraint of the target.";
        for batch in batches {
            batch.count(self.tally, Verdict::Present, |rows| RowCounts {
                attempted: rows,
                already_present: rows,
                ..RowCounts::default()
            });
            for (cause, why) in
                [(Cause::Conflict, conflict), (Cause::MissingParent, orphan), (Cause::Rejected, rejected)]
            {
                let shown = if cause == Cause::Conflict { as_conflict } else { cause };
                batch
                    .per_table(Verdict::Refused(cause))
                    .for_each(|(table, rows)| self.tally.stay(table, shown, why.to_owned(), rows));
            }
        }
    }

    /// Those of another database, or of a source that was emptied or rebuilt, would collide with the restored rows.
    fn advance_sequences(&self, connection: &mut Connection) -> Result<()> {
        self.target.tables().try_for_each(|table| {
            let transaction = Transaction {
                access: Access::Load(self.target.protocol),
                ..Transaction::reading(std::slice::from_ref(table))
            };
            connection
                .transact(&transaction, |session| session.advance_sequences(table).and_then(|()| session.commit()))
        })
    }
}
