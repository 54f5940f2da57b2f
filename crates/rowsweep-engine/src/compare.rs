//! Compares a store's copies with the rows that they are copies of.

use parking_lot::Mutex;
use rowsweep_core::words::counted;
use rowsweep_core::{Result, Schema, TableName};
use rowsweep_db::{Access, Database, Transaction};
use rowsweep_store::{RowSet, State, Store, Stored, Subset};
use serde::Serialize;

use crate::Control;
use crate::connection::Connection;
use crate::control::work_until_done;
use crate::plan::{checks, worker_count};
use crate::presence::{Counterpart, Presence, by_shape};

const SAMPLE_KEYS: usize = 5;

#[derive(Default)]
pub(crate) struct Comparison {
    pub absent: Subset,
    pub changed: Subset,
}

/// Copies of one table that the database does not have as they were archived.
#[derive(Debug, Clone, Serialize)]
pub struct Difference {
    #[serde(flatten)]
    pub table: TableName,
    /// `not_found` or `changed`.
    pub code: &'static str,
    pub count: u64,
    /// With a few of their keys.
    pub message: String,
}

pub(crate) struct Comparer<'a> {
    pub store: &'a Store,
    pub state: &'a State,
    pub database: &'a dyn Database,
    pub schema: &'a Schema,
    pub control: &'a Control,
}

/// Compares every row that should also be in the source. Returns how many those are, and how they differ.
pub fn verify_against(store: &Store, database: &dyn Database, control: &Control) -> Result<(u64, Vec<Difference>)> {
    let (state, schema) = (store.state(), Connection::new(database, control)?.session.describe()?);
    store.check_source(database.identity())?;
    let mut pieces = state.pieces();
    pieces.retain(|stored| !stored.piece.copies.is_empty());
    pieces
        .iter()
        .filter_map(|stored| schema.table(&stored.shape.table))
        .try_for_each(|table| checks::readable(database, table))?;
    let comparison = Comparer { store, state: &state, database, schema: &schema, control }.compare(&pieces, None)?;
    Ok((copies_in(&pieces), comparison.differences(store, &pieces)?))
}

pub(crate) fn copies_in(pieces: &[Stored]) -> u64 {
    pieces.iter().map(|stored| stored.piece.copies.len() as u64).sum()
}

impl Comparer<'_> {
    pub fn compare(&self, pieces: &[Stored], workers: Option<u16>) -> Result<Comparison> {
        self.control.expect(copies_in(pieces));
        let workers = worker_count(self.database, workers).min(pieces.len());
        let mut connections =
            (0..workers).map(|_| Connection::new(self.database, self.control)).collect::<Result<Vec<_>>>()?;
        let comparison = Mutex::new(Comparison::default());
        for pieces in by_shape(pieces.iter().copied()) {
            let Some(table) = Counterpart::new(pieces[0].shape, self.schema) else {
                comparison
                    .lock()
                    .absent
                    .extend(pieces.iter().map(|stored| (stored.piece.id(), stored.piece.copies.clone())));
                continue;
            };
            let reading =
                Transaction { access: Access::Snapshot, ..Transaction::reading(std::slice::from_ref(&table.table)) };
            let keyless = connections[0].transact(&reading, |session| {
                table.by_count(session, self.store, &pieces, |stored, row| stored.piece.copies.contains(row))
            })?;
            let queue = Mutex::new(pieces.iter());
            work_until_done(&mut connections, |connection| {
                let Some(&stored) = queue.lock().next() else { return Ok(false) };
                self.control.check()?;
                let (id, copies) = (stored.piece.id(), &stored.piece.copies);
                let rows = self.store.read(stored)?.filter(|row| copies.contains(row))?;
                let table = if self.state.batches[&id.batch].restored {
                    table.clone().reattachable(self.state)
                } else {
                    table.clone()
                };
                let finder = self.finder(&table, stored);
                let presence = connection.transact(&reading, |session| table.by_parent(session, &rows, &finder))?;
                let those = |wanted: Presence| {
                    RowSet::from_rows(
                        copies.iter().zip(&presence).filter(|(_, own)| **own == wanted).map(|(row, _)| row),
                    )
                };
                let absent = those(Presence::Absent).minus(keyless.get(&id).unwrap_or(&RowSet::default()));
                let Comparison { absent: all_absent, changed } = &mut *comparison.lock();
                all_absent.extend(Some((id, absent)).filter(|(_, rows)| !rows.is_empty()));
                changed.extend(Some((id, those(Presence::Changed))).filter(|(_, rows)| !rows.is_empty()));
                self.control.advance(rows.len() as u64, rows.len() as u64);
                Ok(true)
            })?;
        }
        Ok(comparison.into_inner())
    }

    /// The columns by which an index finds many of a piece's rows at once. None, if rows must be counted instead.
    fn finder(&self, table: &Counterpart, stored: Stored) -> Vec<usize> {
        let followed = self.state.family_of(stored.piece.batch).followed.iter();
        let to_parents = followed
            .filter(|relation| relation.child == stored.shape.table && table.table.is_indexed(&relation.child_columns));
        let mut usable = to_parents.filter_map(|relation| stored.shape.positions(&relation.child_columns));
        let is_compared = |columns: &Vec<usize>| columns.iter().all(|column| table.compared.contains(column));
        if table.key.is_empty() { Vec::new() } else { usable.find(is_compared).unwrap_or_else(|| table.key.clone()) }
    }
}

impl Comparison {
    /// By table, first all that are missing, and then all that changed.
    pub fn differences(&self, store: &Store, pieces: &[Stored]) -> Result<Vec<Difference>> {
        let mut differences = Vec::new();
        for (subset, code, what) in
            [(&self.absent, "not_found", "not in the source"), (&self.changed, "changed", "changed in the source")]
        {
            for pieces in by_shape(pieces.iter().copied().filter(|stored| subset.contains_key(&stored.piece.id()))) {
                let (shape, count) =
                    (pieces[0].shape, pieces.iter().map(|stored| subset[&stored.piece.id()].len() as u64).sum());
                let keys = sample_keys(store, pieces[0], &subset[&pieces[0].piece.id()])?;
                let message = format!("{} of {} {what}{keys}", counted(count, "archived row"), shape.table);
                differences.push(Difference { table: shape.table.clone(), code, count, message });
            }
        }
        Ok(differences)
    }
}

fn sample_keys(store: &Store, stored: Stored, rows: &RowSet) -> Result<String> {
    let key = &stored.shape.key;
    if key.is_empty() {
        return Ok(String::new());
    }
    let listed = |parts: Vec<String>| if parts.len() == 1 { parts.concat() } else { format!("({})", parts.join(", ")) };
    let keys = store.read_columns(stored, key)?;
    let spelled = |row| listed((0..key.len()).map(|column| keys.value(row, column).to_string()).collect());
    let (mut rows, all): (Vec<usize>, Vec<usize>) = (rows.iter().collect(), (0..key.len()).collect());
    rows.sort_by_cached_key(|&row| keys.key(row, &all));
    let samples: Vec<String> = rows.into_iter().take(SAMPLE_KEYS).map(spelled).collect();
    Ok(format!(", such as {} = {}", listed(stored.shape.names(key)), samples.join(", ")))
}
