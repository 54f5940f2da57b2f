//! Truncating a partition in place of deleting its rows, without making anybody wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rowsweep_core::{Error, ErrorKind, Result, Table, TableName};

use super::dialect::{qualified, regclass};
use super::link::Link;
use super::target::Target;
use crate::heartbeat::Repeater;

const WATCH_EVERY: Duration = Duration::from_millis(50);
/// How long we keep trying for the exclusive lock, while readers come and go.
const READER_PATIENCE: Duration = Duration::from_secs(2);

/// A key that refers to a partition forbids it. A subscriber would lose more than these rows or none of them, and
/// what other plugins make of a TRUNCATE is not known.
pub(super) fn truncatable(link: &Link, root: &Table) -> Result<Vec<TableName>> {
    let rows = link.texts(&format!(
        "SELECT nspname, relname FROM ({}) tree
         JOIN pg_class c ON c.oid = tree.relid JOIN pg_namespace n ON n.oid = relnamespace
         WHERE relkind = 'r' AND relispartition AND has_table_privilege(c.oid, 'TRUNCATE')
           AND NOT EXISTS (SELECT FROM pg_constraint WHERE confrelid = c.oid)
           AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgtype & 32 > 0 AND tgenabled <> 'D' AND tgrelid = c.oid)
           AND NOT EXISTS (SELECT FROM pg_publication p, pg_get_publication_tables(p.pubname) t
                           WHERE t.relid IN (SELECT relid FROM pg_partition_ancestors(c.oid)))
           AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database() AND plugin <> 'pgoutput')
         ORDER BY c.oid",
        super::catalog::tree(&root.name)
    ))?;
    Ok(rows.into_iter().map(|row| TableName { schema: Some(row[0].clone()), name: row[1].clone() }).collect())
}

/// A partition whose writes the open transaction blocks.
pub(super) struct Claim {
    partition: String,
    pub gave_way: Arc<AtomicBool>,
    watcher: Repeater,
}

impl Claim {
    pub fn new(link: &Link, target: &Target, root: &Table, partition: &Table) -> Result<Self> {
        let (name, side) = (qualified(&partition.name), Link::connect(target)?);
        // The id is what shows later whether the transaction committed.
        let own = link
            .texts(&format!("LOCK ONLY {name} IN SHARE MODE NOWAIT; SELECT pg_backend_pid(), pg_current_xact_id()"))?;
        let pid: u32 = own.concat().first().and_then(|pid| pid.parse().ok()).unwrap_or_default();
        if !truncatable(link, root)?.contains(&partition.name) {
            return Err(Error::new(ErrorKind::RowBusy, "it can no longer be truncated"));
        }
        // Only closing our connection frees the lock at once, whatever our own thread is waiting for.
        let locks = format!(
            "FROM pg_locks WHERE relation = {} AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
            regclass(&partition.name)
        );
        let (gave_way, queued) = (Arc::new(AtomicBool::new(false)), format!("SELECT 1 {locks} AND NOT granted"));
        let flag = gave_way.clone();
        let watcher = Repeater::start(WATCH_EVERY, move || {
            if !side.texts(&queued).is_ok_and(|waiting| waiting.is_empty()) {
                flag.store(true, Ordering::SeqCst);
                let _ = side
                    .run(&format!("SELECT pg_terminate_backend(pid) {locks} AND pid = {pid} AND mode = 'ShareLock'"));
            }
        });
        Ok(Self { partition: name, gave_way, watcher })
    }

    /// Waiting for the lock would make every new reader queue behind us.
    pub fn truncate(self, link: &Link) -> Result<()> {
        let (name, started) = (&self.partition, Instant::now());
        let busy = |why: &str| Error::new(ErrorKind::RowBusy, why);
        let outcome = loop {
            match link.run(&format!("SAVEPOINT attempt; LOCK ONLY {name} IN ACCESS EXCLUSIVE MODE NOWAIT")) {
                Err(error) if error.kind == ErrorKind::RowBusy && started.elapsed() < READER_PATIENCE => {
                    let _ = link.run("ROLLBACK TO attempt");
                    thread::sleep(Duration::from_millis(10));
                }
                outcome => break outcome,
            }
        };
        drop(self.watcher);
        // No COMMIT has been sent, so nothing is in doubt.
        match outcome.and_then(|()| link.run(&format!("TRUNCATE ONLY {name}"))) {
            _ if self.gave_way.load(Ordering::SeqCst) => Err(busy("a writer needed it")),
            Err(error) if error.kind == ErrorKind::RowBusy => Err(busy("it is being read")),
            outcome => outcome,
        }
    }
}
