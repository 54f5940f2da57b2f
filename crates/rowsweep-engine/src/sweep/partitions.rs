//! Takes whole partitions: it copies one while only its writes are blocked, and truncates it under the same receipt.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use rowsweep_core::words::counted;
use rowsweep_core::{Condition, Error, ErrorKind, Note, Recovery, Result, Rows, Selection, Table};
use rowsweep_db::{Access, Query, Session, Transaction};
use rowsweep_store::Proof;

use super::FamilySweep;
use super::descend::positions;
use crate::Deleting;
use crate::audit::Intents;
use crate::connection::Connection;
use crate::control::work_until_done;
use crate::keeper::{Keeping, Receipt};
use crate::plan::partitions::has_any;

/// A partition is logged as batches of about this size, so that a restore can load it bit by bit.
const BATCH_BYTES: usize = 24 << 20;
const BATCH_ROWS: u64 = 250_000;

/// Returns whether any due row is left, for the sweep by rows.
pub(super) fn take_whole(sweep: &FamilySweep) -> Result<bool> {
    let job = sweep.job;
    let planned = job.plan.forecasts.get(sweep.index).map_or(&[][..], |forecast| &forecast.partitions);
    if planned.is_empty() {
        return Ok(true);
    }
    let (queue, outcomes) =
        (Mutex::new(planned.iter().filter_map(|name| job.planned.schema.table(name))), Mutex::new(Vec::new()));
    let mut connections = (0..job.plan.workers.min(planned.len()))
        .map(|_| Connection::new(job.database, job.control))
        .collect::<Result<Vec<_>>>()?;
    let worked = work_until_done(&mut connections, |connection| {
        job.lag.iter().try_for_each(|lag| lag.wait(job))?;
        let Some(partition) = queue.lock().next().filter(|_| job.has_time()) else { return Ok(false) };
        let outcome = take_or_leave(sweep, connection, partition)?;
        outcomes.lock().push(outcome.map(|why| format!("{} ({why})", partition.name)));
        Ok(true)
    });
    let outcomes = outcomes.into_inner();
    let (truncated, left) =
        (outcomes.iter().filter(|why| why.is_none()).count() as u64, Vec::from_iter(outcomes.into_iter().flatten()));
    if truncated > 0 {
        job.tally
            .note(Note::new("partitions", format!("{} went whole, by TRUNCATE.", counted(truncated, "partition"))));
    }
    if !left.is_empty() {
        job.tally.note(Note::new(
            "partitions_by_rows",
            format!("These partitions went by rows instead: {}.", left.join(", ")),
        ));
    }
    worked?;
    connections[0]
        .transact(&Transaction::reading(&[]), |session| has_any(session, job.plan.rule.due(sweep.family.root())))
}

/// Returns why it has to go by rows, if so.
fn take_or_leave<'a>(
    sweep: &FamilySweep<'a>,
    connection: &mut Connection<'a>,
    partition: &Arc<Table>,
) -> Result<Option<String>> {
    let (job, mut gave_way) = (sweep.job, Arc::<AtomicBool>::default());
    // Locking the root would lock every partition, and so keep the other workers from truncating theirs.
    let root = Arc::new(Table { partitioned: false, ..(**sweep.family.root()).clone() });
    let transaction = Transaction { tables: vec![root], ..sweep.transaction(Access::Delete(job.plan.protocol)) };
    let outcome = connection.transact(&transaction, |session| {
        gave_way = session.claim_partition(sweep.family.root(), partition)?;
        take(sweep, session, partition)
    });
    let Err(error) = outcome else { return Ok(None) };
    if gave_way.load(Ordering::SeqCst) {
        *connection = Connection::new(job.database, job.control)?;
        return Ok(Some("a writer needed it".to_owned()));
    }
    match error.kind.recovery() {
        Recovery::RetryBatch | Recovery::SkipRows
            if !error.native_codes.is_empty() && error.kind == ErrorKind::RowBusy =>
        {
            Ok(Some("it is in use".to_owned()))
        }
        Recovery::RetryBatch | Recovery::SkipRows => Ok(Some(error.message)),
        _ => Err(error),
    }
}

fn check_is_free(sweep: &FamilySweep, session: &mut dyn Session, partition: &Arc<Table>) -> Result<()> {
    match sweep.job.holds(session)?.rows_of(partition, &[]) {
        Some(_) => Err(Error::new(ErrorKind::Referenced, "a legal hold is on it")),
        None => Ok(()),
    }
}

fn take(sweep: &FamilySweep, session: &mut dyn Session, partition: &Arc<Table>) -> Result<()> {
    let (job, root, began) = (sweep.job, sweep.family.root(), Instant::now());
    check_is_free(sweep, session, partition)?;
    if has_any(session, job.planned.staying_in(partition))? {
        return Err(Error::new(ErrorKind::Changed, "not all of it is due"));
    }
    let columns =
        if sweep.keeper.wants_rows() || root.key.is_empty() { root.columns.clone() } else { root.key_columns() };
    let key = positions(&columns, &root.key_columns());
    let mut parts = Parts {
        sweep,
        intents: Intents::new(job.auditor),
        kept: Vec::new(),
        keys: Vec::new(),
        bytes: 0,
        is_open: false,
    };
    session.read(&Query::new(Selection::new(partition, Condition::TRUE), &columns), &mut |rows| {
        job.control.check()?;
        parts.put(&rows, &key)
    })?;
    parts.close()?;
    fail::fail_point!("after-partition-copy");
    // The copy may have taken long.
    check_is_free(sweep, session, partition)?;
    let (proof, rows) =
        (Proof { stamp: session.stamp(root)?, ..Proof::default() }, parts.kept.iter().map(|(_, rows)| rows).sum());
    let mut receipts = Vec::new();
    let vouched = parts
        .kept
        .iter_mut()
        .try_for_each(|(keeping, rows)| keeping.receipt(&[*rows], proof.clone()).map(|receipt| receipts.push(receipt)));
    Receipt::commit_all(receipts, vouched, session, parts.intents)?;
    job.tally.add(&root.name, job.counts(rows, sweep.keeper.archives()), began.elapsed());
    job.tally.truncate(rows);
    job.control.advance(rows, rows);
    Ok(())
}

/// The batches that a partition is kept and audited as.
struct Parts<'s, 'a> {
    sweep: &'s FamilySweep<'a>,
    intents: Intents<'a>,
    /// Each with its number of rows.
    kept: Vec<(Box<dyn Keeping + 'a>, u64)>,
    /// These three are of the last one.
    keys: Vec<Rows>,
    bytes: usize,
    is_open: bool,
}

impl Parts<'_, '_> {
    fn put(&mut self, rows: &Rows, key: &[usize]) -> Result<()> {
        if !std::mem::replace(&mut self.is_open, true) {
            self.kept.push((self.sweep.keeper.begin(self.sweep.index, 1, &[])?, 0));
        }
        let Some((keeping, count)) = self.kept.last_mut() else { return Ok(()) };
        keeping.put(0, rows)?;
        self.keys.extend((!key.is_empty()).then(|| rows.project(key)));
        (*count, self.bytes) = (*count + rows.len() as u64, self.bytes + rows.bytes());
        if *count >= BATCH_ROWS || self.bytes >= BATCH_BYTES { self.close() } else { Ok(()) }
    }

    fn close(&mut self) -> Result<()> {
        let Some((keeping, rows)) = self.kept.last_mut().filter(|_| std::mem::take(&mut self.is_open)) else {
            return Ok(());
        };
        let (plan, table, keys) = (self.sweep.job.plan, &self.sweep.family.root().name, std::mem::take(&mut self.keys));
        self.bytes = 0;
        keeping.flush()?;
        self.intents.add(Deleting {
            from: &plan.database,
            table,
            rule: &plan.description,
            keys,
            roots: *rows,
            rows: *rows,
        })
    }
}
