//! Finds out whether archived rows are in a database. It compares bytes: SQL's `=` calls 1.10 and 1.1 the same.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rowsweep_core::{Column, Condition, Key, KeyMatch, Result, Rows, Schema, Selection, Table};
use rowsweep_db::{Query, Session};
use rowsweep_store::{Grouper, PieceId, Record, RowSet, Shape, State, Store, Stored};

use crate::connection::key_place;

const KEYS_AT_ONCE: usize = 50_000;
const MOST_SIBLINGS: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Absent,
    /// Its key holds other values.
    Changed,
    Same,
}

/// An archived shape, matched by name with the table as it is now.
#[derive(Clone)]
pub(crate) struct Counterpart<'a> {
    pub shape: &'a Shape,
    pub table: Arc<Table>,
    /// The shape's data columns that the table still has.
    pub compared: Vec<usize>,
    /// Empty if the shape has no key, or the table has lost part of it.
    pub key: Vec<usize>,
}

impl<'a> Counterpart<'a> {
    pub fn new(shape: &'a Shape, schema: &Schema) -> Option<Self> {
        let table = schema.table(&shape.table)?.clone();
        let remains = |at: &usize| table.position(&shape.columns[*at].name).is_some();
        let compared = shape.data_columns().into_iter().filter(remains).collect();
        let key = if shape.key.iter().all(remains) { shape.key.clone() } else { Vec::new() };
        Some(Self { shape, table, compared, key })
    }

    /// For restored rows, whose NULLs may have been given back the references that `--detach` took.
    #[must_use]
    pub fn reattachable(mut self, state: &State) -> Self {
        let cleared = state.detached_columns(&self.shape.table);
        self.compared.retain(|&at| !cleared.contains(&self.shape.columns[at].name) || !self.shape.columns[at].nullable);
        self
    }

    /// The table's columns for these of the shape, to be read as the kinds that they were archived as.
    pub fn columns(&self, positions: &[usize]) -> Vec<Column> {
        let live = self.table.columns_named(&self.shape.names(positions));
        live.into_iter()
            .zip(positions)
            .map(|(column, &at)| Column { kind: self.shape.columns[at].kind, ..column })
            .collect()
    }

    pub fn has_key(&self, rows: &Rows, row: usize) -> bool {
        !self.key.is_empty() && !rows.has_null(row, &self.key)
    }

    /// Looks rows up by key, and compares these columns. A row with no key is `Absent`: see [`Self::by_count`].
    pub fn by_key(&self, session: &mut dyn Session, rows: &Rows, compared: &[usize]) -> Result<Vec<Presence>> {
        let mut presence = vec![Presence::Absent; rows.len()];
        let keyed: Vec<usize> = (0..rows.len()).filter(|&row| self.has_key(rows, row)).collect();
        let (columns, read): (_, Vec<usize>) = (self.columns(compared), (0..compared.len()).collect());
        let mut archived = None;
        for part in keyed.chunks(KEYS_AT_ONCE) {
            let keys: Vec<Key> = part.iter().map(|&row| rows.key(row, &self.key)).collect();
            let selection =
                Selection::new(&self.table, Condition::TRUE).matching(KeyMatch::own(&self.columns(&self.key), keys));
            session.read(&Query::new(selection, &columns).with_key_place(), &mut |found| {
                let archived = archived.get_or_insert_with(|| rows.hashes(compared));
                for (at, hash) in found.hashes(&read).into_iter().enumerate() {
                    let row = part[key_place(&found, at)?];
                    presence[row] = if hash == archived[row] || presence[row] == Presence::Same {
                        Presence::Same
                    } else {
                        Presence::Changed
                    };
                }
                Ok(())
            })?;
        }
        Ok(presence)
    }

    /// As `by_key` over all that is compared, but quicker where siblings can be found together by `parent`.
    pub fn by_parent(&self, session: &mut dyn Session, rows: &Rows, parent: &[usize]) -> Result<Vec<Presence>> {
        let parents: HashSet<Key> = (0..rows.len()).map(|row| rows.key(row, parent)).collect();
        let mut found = HashSet::new();
        // A family that spans many pieces would be read whole for each.
        if !parent.is_empty() && parents.len() * MOST_SIBLINGS >= rows.len() {
            let mut parents = Vec::from_iter(parents);
            parents.sort_unstable();
            let siblings =
                Selection::new(&self.table, Condition::TRUE).matching(KeyMatch::own(&self.columns(parent), parents));
            let read: Vec<usize> = (0..self.compared.len()).collect();
            found.reserve(rows.len());
            session.read(&Query::new(siblings, &self.columns(&self.compared)), &mut |live| {
                found.extend(live.hashes(&read));
                Ok(())
            })?;
        }
        let is_found: Vec<bool> = rows.hashes(&self.compared).iter().map(|hash| found.contains(hash)).collect();
        let mut others = self.by_key(session, &rows.filter(|row| !is_found[row])?, &self.compared)?.into_iter();
        Ok(is_found
            .into_iter()
            .filter_map(|is_found| if is_found { Some(Presence::Same) } else { others.next() })
            .collect())
    }

    /// Which `eligible` keyless rows of these pieces the table has. Each of its rows accounts for one, and earlier
    /// pieces are served first. This reads the whole table, once.
    pub fn by_count(
        &self,
        session: &mut dyn Session,
        store: &Store,
        pieces: &[Stored],
        eligible: impl Fn(&Stored, usize) -> bool,
    ) -> Result<HashMap<PieceId, RowSet>> {
        let lacks_key = match self.key.is_empty() {
            true => Condition::TRUE,
            false => Condition::Any(
                self.columns(&self.key).into_iter().filter(|key| key.nullable).map(Condition::Null).collect(),
            ),
        };
        let live = Selection::new(&self.table, lacks_key);
        let any_eligible = pieces.iter().any(|stored| (0..stored.piece.rows).any(|row| eligible(stored, row)));
        let live_rows = if any_eligible { session.count(&live)? } else { 0 };
        if live_rows == 0 {
            return Ok(HashMap::new());
        }
        let mut grouper = Grouper::new(live_rows + pieces.iter().map(|stored| stored.piece.rows as u64).sum::<u64>())?;
        let read: Vec<usize> = (0..self.compared.len()).collect();
        session.read(&Query::new(live, &self.columns(&self.compared)), &mut |rows| {
            rows.hashes(&read)
                .into_iter()
                .try_for_each(|group| grouper.push(Record { group, source: 0, row: 0, content: 0 }))
        })?;
        for (stored, source) in pieces.iter().zip(1..) {
            let rows = store.read(*stored)?;
            for (row, group) in rows.hashes(&self.compared).into_iter().enumerate() {
                if !self.has_key(&rows, row) && eligible(stored, row) {
                    grouper.push(Record { group, source, row: row as u32, content: 0 })?;
                }
            }
        }
        let mut found: Vec<Vec<bool>> = pieces.iter().map(|stored| vec![false; stored.piece.rows]).collect();
        grouper.for_each_group(|records| {
            let (live, archived) = records.split_at(records.partition_point(|record| record.source == 0));
            archived
                .iter()
                .take(live.len())
                .for_each(|record| found[record.source as usize - 1][record.row as usize] = true);
        })?;
        Ok(pieces.iter().zip(found).map(|(stored, flags)| (stored.piece.id(), RowSet::from_flags(flags))).collect())
    }
}

/// Pieces by the shape that they have.
pub(crate) fn by_shape<'a>(pieces: impl IntoIterator<Item = Stored<'a>>) -> Vec<Vec<Stored<'a>>> {
    let mut pieces: Vec<Stored> = pieces.into_iter().collect();
    pieces.sort_by_key(|stored| stored.file.shape);
    pieces.chunk_by(|a, b| a.file.shape == b.file.shape).map(<[Stored]>::to_vec).collect()
}
