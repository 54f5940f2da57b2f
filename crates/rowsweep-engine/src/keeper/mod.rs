//! A keeper vouches for the rows that a batch takes. Only its receipt can commit a delete.

mod waiver;
mod writer;

use rowsweep_core::{Result, Rows};
use rowsweep_db::Session;
use rowsweep_store::Proof;

pub(crate) use waiver::Waiver;
pub(crate) use writer::{WAITING_BYTES, Writer};

pub(crate) trait Keeper: Sync {
    /// If not, rows are deleted unseen where they can be.
    fn wants_rows(&self) -> bool;

    /// Starts on a batch of one of the plan's families.
    fn begin(&self, family: usize, tables: usize) -> Result<Box<dyn Keeping + '_>>;
}

/// A keeper at work on one batch. Dropping it abandons the batch.
pub(crate) trait Keeping {
    /// If so, it must have all rows before they are locked. Under the lock it then only compares.
    fn is_slow(&self) -> bool;

    fn put(&mut self, table: usize, rows: &Rows) -> Result<()>;

    /// From here on, the application waits for the keeper.
    fn before_locking(&mut self, proof: Proof) -> Result<()>;

    /// The rows so far were read ahead of the lock, and are about to come again. Those that are the same cost little.
    fn start_over(&mut self);

    /// Vouches for exactly `taken` rows of each table, or fails.
    fn receipt(&mut self, taken: &[u64], proof: Proof) -> Result<Receipt<'_>>;
}

/// Hears whether the commit went through.
type Listener<'a> = Box<dyn FnOnce(&Result<()>) -> Result<()> + 'a>;

/// Leave to commit. Nothing outside this module can make one.
#[must_use]
pub(crate) struct Receipt<'a>(Listener<'a>);

impl Receipt<'_> {
    pub fn commit(self, session: &mut dyn Session) -> Result<()> {
        fail::fail_point!("before-commit");
        let outcome = session.commit();
        fail::fail_point!("after-commit");
        (self.0)(&outcome).and(outcome)
    }
}
