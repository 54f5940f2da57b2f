//! A sample for engines that have no way to draw one: short runs of rows, spread over the range of an integer key.

use std::sync::Arc;

use rowsweep_core::{Column, Condition, Kind, Result, Rows, Selection, Table, Value};

use crate::{Query, Session, Sink};

const RUNS: u64 = 100;

#[derive(Debug, Clone, Copy)]
pub struct SampleSize {
    pub rows: u64,
    /// About how many the table has.
    pub of: u64,
}

/// `range` is that of the locator's first column, if it holds integers. Otherwise the first rows have to do.
pub(crate) fn by_runs(
    session: &mut dyn Session,
    (table, columns): (&Arc<Table>, &[Column]),
    range: Option<(i128, i128)>,
    size: SampleSize,
    sink: Sink,
) -> Result<()> {
    let mut found: Vec<Rows> = Vec::new();
    if let Some(((low, high), id)) = range.filter(|_| size.of > size.rows).zip(integer_key(table)) {
        let end = |run: u64| Box::from([Value::Int((low + (high - low) * i128::from(run) / i128::from(RUNS)) as i64)]);
        for run in 0..RUNS {
            let within =
                Condition::After(vec![id.clone()], end(run)).and(Condition::UpTo(vec![id.clone()], end(run + 1)));
            let query = Query::new(Selection::new(table, within), columns).ordered(std::slice::from_ref(id));
            session.read(&query.window(0, size.rows / RUNS), &mut |rows| {
                found.push(rows);
                Ok(())
            })?;
        }
    }
    // One stray key can stretch the range so far that nearly every run is empty.
    match found.len() as u64 > RUNS / 10 {
        true => found.into_iter().try_for_each(sink),
        false => session.read(&Query::new(Selection::new(table, Condition::TRUE), columns).window(0, size.rows), sink),
    }
}

pub(crate) fn integer_key(table: &Table) -> Option<&Column> {
    table.locator.first().filter(|column| column.kind == Kind::Int)
}
