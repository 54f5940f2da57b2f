//! A keeper vouches for the rows that a batch takes. Only its receipt can commit a delete.

mod blame;
mod comparer;
mod copied;
mod waiver;
mod witness;
mod writer;

use parking_lot::Mutex;
use rowsweep_core::{Error, ErrorKind, Key, Result, Rows};
use rowsweep_db::Session;
use rowsweep_store::Proof;

use crate::audit::Intents;
use crate::content::{Files, Secured};
use crate::{Auditor, Deleting};

pub(crate) use comparer::Comparer;
pub(crate) use copied::Copied;
pub(crate) use waiver::Waiver;
pub(crate) use witness::Witness;
pub(crate) use writer::{WAITING_BYTES, Writer};

pub(crate) trait Keeper: Sync {
    /// If not, rows are deleted unseen where they can be.
    fn wants_rows(&self) -> bool;

    /// Whether the rows that it vouches for are newly archived.
    fn archives(&self) -> bool {
        false
    }

    /// Vouches for the files that some roots own, before they are locked. Returns the roots that it can't.
    fn keep_files(&self, _files: &Files, _secured: &mut Secured, _roots: &[Key]) -> Result<Vec<Key>> {
        Ok(Vec::new())
    }

    /// Adds to a batch's transaction what must commit with its deletes.
    fn annotate(&self, _session: &mut dyn Session, _family: usize) -> Result<()> {
        Ok(())
    }

    /// Waits a moment, after which it may vouch for roots that it rejected.
    fn give_time(&self) -> Result<()> {
        Ok(())
    }

    /// The database may be another server by now.
    fn after_outage(&self) -> Result<()> {
        Ok(())
    }

    /// Starts on some roots of one of the plan's families.
    fn begin(&self, family: usize, tables: usize, roots: &[Key]) -> Result<Box<dyn Keeping + '_>>;
}

/// A keeper at work on one batch. Dropping it abandons the batch.
pub(crate) trait Keeping {
    /// If so, it must have all rows before they are locked. Under the lock it then only compares.
    fn is_slow(&self) -> bool;

    fn put(&mut self, table: usize, rows: &Rows) -> Result<()>;

    /// No more rows will come, so it need keep none in memory.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    /// From here on, the application waits for the keeper.
    fn before_locking(&mut self, proof: Proof) -> Result<()>;

    /// The rows so far were read ahead of the lock, and are about to come again. Those that are the same cost little.
    fn start_over(&mut self);

    /// Vouches for exactly `taken` rows of each table, or fails.
    fn receipt(&mut self, taken: &[u64], proof: Proof) -> Result<Receipt<'_>>;

    /// After an error of kind `Changed`, the roots whose families it can't vouch for, as far as it can tell.
    fn rejected(&self) -> Vec<Key> {
        Vec::new()
    }
}

/// Why a batch could not be logged as undone. Until that is settled, its rows must not be taken again.
#[derive(Default)]
pub(crate) struct Unsettled(Mutex<Option<Error>>);

impl Unsettled {
    fn note(&self, logging: Result<()>) {
        logging.unwrap_or_else(|error| *self.0.lock() = Some(error));
    }

    pub fn check(&self) -> Result<()> {
        self.0.lock().clone().map_or(Ok(()), Err)
    }

    /// The caller is about to settle it.
    pub fn clear(&self) {
        self.0.lock().take();
    }
}

fn changed_since_read() -> Error {
    Error::new(ErrorKind::RowBusy, "the rows changed after they were read")
}

/// Hears whether the commit went through.
type Listener<'a> = Box<dyn FnOnce(&Result<()>) -> Result<()> + 'a>;

/// Leave to commit. Nothing outside this module can make one.
#[must_use]
pub(crate) struct Receipt<'a>(Listener<'a>);

impl Receipt<'_> {
    pub fn commit(self, session: &mut dyn Session, auditor: &dyn Auditor, deleting: Deleting) -> Result<()> {
        let mut intents = Intents::new(auditor);
        Self::commit_all(vec![self], intents.add(deleting), session, intents)
    }

    /// Commits the batches of one transaction, if all is `ready`. Otherwise their keepers hear that it failed.
    pub fn commit_all(
        receipts: Vec<Self>,
        ready: Result<()>,
        session: &mut dyn Session,
        intents: Intents,
    ) -> Result<()> {
        let outcome = intents.commit(session, ready);
        let heard: Vec<Result<()>> = receipts.into_iter().map(|receipt| (receipt.0)(&outcome)).collect();
        heard.into_iter().collect::<Result<()>>().and(outcome)
    }
}
