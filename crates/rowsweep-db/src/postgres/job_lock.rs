//! Keeps a second job off a table.
//!
//! The lock belongs to a transaction, since a pooler shares sessions between clients. That transaction is renewed
//! every second, so it never looks stuck, and the server ends it if we freeze.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rowsweep_core::{Result, TableName};

use super::link::{Link, Target};
use super::session::FROZEN_CLIENT_LIMITS;
use crate::JobLock;

/// The number of an advisory lock.
pub(super) fn lock_number(purpose: &str, table: &TableName) -> i64 {
    (xxhash_rust::xxh3::xxh3_64(format!("rowsweep {purpose} {table}").as_bytes()) >> 1) as i64
}

struct Holder {
    stop: Sender<()>,
    renewer: Option<JoinHandle<()>>,
}

pub(super) fn acquire(target: &Target, table: &TableName) -> Result<Option<JobLock>> {
    let link = Link::connect(target)?;
    let number = lock_number("job", table);
    let take = format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; {FROZEN_CLIENT_LIMITS} SELECT pg_try_advisory_xact_lock({number})"
    );
    if link.texts(&take)? != [["t"]] {
        return Ok(None);
    }
    let (stop, stopped) = mpsc::channel();
    let renewer = thread::spawn(move || {
        while stopped.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
            // If the lock is lost a second job may start. The store's log then stops this one.
            let _ = link.run(&format!("COMMIT; {take}"));
        }
        let _ = link.run("ROLLBACK");
    });
    Ok(Some(Box::new(Holder { stop, renewer: Some(renewer) })))
}

impl Drop for Holder {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.renewer.take().map(JoinHandle::join);
    }
}
