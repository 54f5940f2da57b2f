//! Enters deletions in the audit before they take effect.

use rowsweep_core::{ErrorKind, Result};
use rowsweep_db::Session;

use crate::context::{Auditor, Deleting};

/// The audit has its entries first, so that no crash can leave a deletion without one. Dropped, they are rolled back.
pub(crate) struct Intents<'a> {
    auditor: &'a dyn Auditor,
    entries: Vec<u64>,
    is_committed: bool,
}

impl<'a> Intents<'a> {
    pub fn new(auditor: &'a dyn Auditor) -> Self {
        Self { auditor, entries: Vec::new(), is_committed: false }
    }

    pub fn add(&mut self, deleting: Deleting) -> Result<()> {
        self.auditor.intend(deleting).map(|entry| self.entries.push(entry))
    }

    pub fn commit(self, session: &mut dyn Session, ready: Result<()>) -> Result<()> {
        fail::fail_point!("before-commit");
        let outcome = ready.and_then(|()| session.commit());
        fail::fail_point!("after-commit");
        session.rollback();
        self.conclude(outcome, ErrorKind::Connection)
    }

    /// After an error of the kind `in_doubt`, nobody knows the outcome.
    pub fn conclude(mut self, outcome: Result<()>, in_doubt: ErrorKind) -> Result<()> {
        self.is_committed = outcome.is_ok();
        if outcome.as_ref().is_err_and(|error| error.kind == in_doubt) {
            self.entries.clear();
        }
        outcome
    }
}

impl Drop for Intents<'_> {
    fn drop(&mut self) {
        // Should this fail, the entry stays unconfirmed, and the next one meets the same trouble before its delete.
        self.entries.iter().for_each(|&entry| _ = self.auditor.conclude(entry, self.is_committed));
    }
}

pub(crate) fn commit_audited<'a>(
    session: &mut dyn Session,
    auditor: &dyn Auditor,
    deletions: impl IntoIterator<Item = Deleting<'a>>,
) -> Result<()> {
    let mut intents = Intents::new(auditor);
    let intended = deletions.into_iter().try_for_each(|deleting| intents.add(deleting));
    intents.commit(session, intended)
}
