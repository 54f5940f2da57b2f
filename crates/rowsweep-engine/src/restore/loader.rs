//! Inserts rows, reads them back, and fails unless the database stored exactly what it was given.

use std::cell::Cell;
use std::sync::Arc;

use rowsweep_core::{Column, Error, Result, Rows, Table};
use rowsweep_db::{Load, Session};

/// Rows for one table.
pub(crate) struct Cargo<'a> {
    pub table: Arc<Table>,
    pub columns: Vec<Column>,
    /// Which of `columns` an index finds the rows by. Empty if none does.
    pub finder: Vec<usize>,
    pub chunks: Box<dyn Iterator<Item = Result<Rows>> + 'a>,
}

/// A count of rows and a sum of their hashes: the same for the same rows in any order.
#[derive(Default, PartialEq, Eq)]
struct Checksum(Cell<(u64, u128)>);

impl Checksum {
    fn add(&self, rows: &Rows, columns: &[Column]) {
        let data: Vec<usize> = (0..columns.len()).filter(|&at| columns[at].is_data()).collect();
        let (count, sum) = self.0.get();
        self.0.set((count + rows.len() as u64, rows.hashes(&data).into_iter().fold(sum, u128::wrapping_add)));
    }
}

/// Loads tables as if at once, so that they may refer to each other.
pub(crate) fn load(session: &mut dyn Session, cargoes: Vec<Cargo>) -> Result<()> {
    let (specs, chunks): (Vec<_>, Vec<_>) =
        cargoes.into_iter().map(|cargo| ((cargo.table, cargo.columns, cargo.finder), cargo.chunks)).unzip();
    let sums: Vec<(Checksum, Checksum)> = specs.iter().map(|_| Default::default()).collect();
    let mut loads: Vec<Load> = (specs.iter().zip(chunks).zip(&sums))
        .map(|(((table, columns, finder), chunks), (sent, _))| {
            let chunks = Box::new(chunks.inspect(|rows| rows.iter().for_each(|rows| sent.add(rows, columns))));
            Load { table, columns, finder, chunks }
        })
        .collect();
    session.load(&mut loads, &mut |at, rows| {
        sums[at].1.add(&rows, &specs[at].1);
        Ok(())
    })?;
    match specs.iter().zip(&sums).find(|(_, (sent, stored))| sent != stored) {
        Some(((table, ..), _)) => Err(Error::refused(format!(
            "{} did not store the rows exactly as they were archived, so they were rolled back",
            table.name
        ))
        .remedy("A trigger, or a column's narrower type, changed them. Try --triggers skip, or widen the column.")),
        None => Ok(()),
    }
}
