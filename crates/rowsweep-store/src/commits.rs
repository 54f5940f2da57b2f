//! What a job tells the log about its transactions in the source.

use std::time::Duration;

use parking_lot::Mutex;
use rowsweep_core::{Error, ErrorKind, Result};

use crate::entry::Entry;
use crate::{Haste, State, Store};

/// How long a batch that holds locks waits for another worker to finish with the log.
const HURRIED_WAIT: Duration = Duration::from_millis(500);

/// The batches whose commit the log has yet to hear of. They ride on the job's next entry.
#[derive(Default)]
pub(crate) struct Commits(Mutex<Vec<u64>>);

impl Commits {
    pub fn add(&self, batch: u64) {
        self.0.lock().push(batch);
    }

    pub fn append(
        &self,
        store: &Store,
        haste: Haste,
        entry: impl Fn(&State, Vec<u64>) -> Result<Entry>,
    ) -> Result<u64> {
        let log = if haste == Haste::Hurried { store.log.try_lock_for(HURRIED_WAIT) } else { Some(store.log.lock()) };
        let mut log = log.ok_or_else(|| Error::new(ErrorKind::TooSlow, "the store's log was busy"))?;
        let committed = std::mem::take(&mut *self.0.lock());
        log.append(&*store.medium, haste, |state| entry(state, committed.clone())).map_err(|error| {
            self.0.lock().extend(committed);
            // An entry that came late may be in the log all the same, so the batch can't simply be taken again.
            if error.kind == ErrorKind::TooSlow { Error { kind: ErrorKind::Unavailable, ..error } } else { error }
        })
    }

    /// For after an outage. This entry either follows any of ours that is still on its way, or takes that one's
    /// place, so afterwards the log is known.
    pub fn flush(&self, store: &Store) -> Result<()> {
        let entry = |_: &State, batches| Ok(Entry::Settled { batches, undone: false, copies: Vec::new() });
        self.append(store, Haste::Patient, entry).map(drop)
    }
}
