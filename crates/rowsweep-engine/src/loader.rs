//! Inserts rows, reads them back, and fails unless the database stored exactly what it was given.

use std::sync::Arc;

use rowsweep_core::{Checksum, Column, Error, Result, Rows, Table};
use rowsweep_db::{Load, Loading, Session};

/// Rows for one table.
pub(crate) struct Cargo<'a> {
    pub manner: Loading,
    pub table: Arc<Table>,
    pub columns: Vec<Column>,
    /// Which of `columns` an index finds the rows by. Empty if none does.
    pub finder: Vec<usize>,
    pub chunks: Box<dyn Iterator<Item = Result<Rows>> + 'a>,
    /// Of all the chunks. It is worked out beforehand, so as not to spend locked time on it.
    pub checksum: Checksum,
}

impl Cargo<'static> {
    pub fn of(manner: Loading, table: &Arc<Table>, columns: Vec<Column>, finder: Vec<usize>, rows: Rows) -> Self {
        let mut checksum = Checksum::default();
        add_to(&mut checksum, &rows, &columns);
        Self { manner, table: table.clone(), columns, finder, chunks: Box::new(std::iter::once(Ok(rows))), checksum }
    }
}

/// Adds rows that have these columns. Only their data counts.
pub(crate) fn add_to(checksum: &mut Checksum, rows: &Rows, columns: &[Column]) {
    checksum.add(rows, &(0..columns.len()).filter(|&at| columns[at].is_data()).collect::<Vec<_>>());
}

/// Loads tables as if at once, so that they may refer to each other.
pub(crate) fn load(session: &mut dyn Session, cargoes: Vec<Cargo>) -> Result<()> {
    let (specs, chunks): (Vec<_>, Vec<_>) = cargoes
        .into_iter()
        .map(|cargo| ((cargo.table, cargo.columns, cargo.finder, cargo.checksum, cargo.manner), cargo.chunks))
        .unzip();
    let loads = specs.iter().zip(chunks).map(|((table, columns, finder, _, manner), chunks)| Load {
        manner: *manner,
        table,
        columns,
        finder,
        chunks,
    });
    let mut stored = vec![Checksum::default(); specs.len()];
    session.load(&mut loads.collect::<Vec<_>>(), &mut |at, rows| {
        add_to(&mut stored[at], &rows, &specs[at].1);
        Ok(())
    })?;
    match specs.iter().zip(stored).find(|((.., sent, _), stored)| sent != stored) {
        Some(((table, ..), _)) => Err(Error::refused(format!(
            "{} did not store the rows exactly as they were archived, so they were rolled back",
            table.name
        ))
        .remedy("A trigger, or a column's narrower type, changed them. Try --triggers skip, or widen the column.")),
        None => Ok(()),
    }
}
