use rowsweep_core::{Key, Result, Rows};
use rowsweep_store::Proof;

use super::{Keeper, Keeping, Receipt};

/// The keeper of a purge: the user asked for no copy.
pub(crate) struct Waiver;

impl Keeper for Waiver {
    fn wants_rows(&self) -> bool {
        false
    }

    fn begin(&self, _family: usize, _tables: usize, _roots: &[Key]) -> Result<Box<dyn Keeping + '_>> {
        Ok(Box::new(Self))
    }
}

impl Keeping for Waiver {
    fn put(&mut self, _table: usize, _rows: &Rows) -> Result<()> {
        Ok(())
    }

    fn is_slow(&self) -> bool {
        false
    }

    fn before_locking(&mut self, _proof: Proof) -> Result<()> {
        Ok(())
    }

    fn start_over(&mut self) {}

    fn receipt(&mut self, _taken: &[u64], _proof: Proof) -> Result<Receipt<'_>> {
        Ok(Receipt(Box::new(|_| Ok(()))))
    }
}
