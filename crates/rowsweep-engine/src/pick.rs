//! Finds the archived rows that a rule picks.

use crate::Control;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::sync::Arc;

use rowsweep_core::{Clock, KeepLast, Key, Result, Rule};
use rowsweep_store::{PieceId, RowFilter, RowSet, State, Store, Stored, Subset};

/// How new a row is: by its time, then its key, then the order of archiving.
type Rank = (Option<i64>, Key, PieceId, usize);

/// The rows of the rule's table that it picks, among those that are `shown`.
pub(crate) fn pick(
    store: &Arc<Store>,
    state: &Arc<State>,
    shown: &Subset,
    rule: &Rule,
    filter: RowFilter,
    control: &Control,
) -> Result<Subset> {
    let mut pieces = state.pieces();
    pieces.retain(|stored| stored.shape.table == rule.table.name && shown.contains_key(&stored.piece.id()));
    let mut picked: Subset = match &rule.sql {
        Some(sql) => filter.matching((store, state), &rule.table.name, sql, &|| control.check())?,
        None => pieces.iter().map(|stored| (stored.piece.id(), shown[&stored.piece.id()].clone())).collect(),
    };
    let mut newest: HashMap<Key, BinaryHeap<Reverse<Rank>>> = HashMap::new();
    for stored in &pieces {
        let id = stored.piece.id();
        if rule.keep_last.is_none() && !picked.contains_key(&id) {
            continue;
        }
        let times = rule.clock.as_ref().map(|clock| times(store, *stored, clock)).transpose()?;
        if let Some((times, rows)) = times.as_ref().zip(picked.get_mut(&id)) {
            let is_due = |time: i64| rule.cutoff.is_none_or(|cutoff| time < cutoff.as_microsecond());
            *rows = rows.intersection(&RowSet::from_flags(times.iter().map(|time| time.is_some_and(is_due))));
        }
        if let Some(keep) = &rule.keep_last {
            rank(store, *stored, &shown[&id], keep, times.as_deref(), &mut newest)?;
        }
    }
    let mut spared: Vec<(PieceId, usize)> =
        newest.into_values().flatten().map(|Reverse((.., id, row))| (id, row)).collect();
    spared.sort_unstable();
    for of_piece in spared.chunk_by(|a, b| a.0 == b.0) {
        let spared = RowSet::from_rows(of_piece.iter().map(|&(_, row)| row));
        picked.entry(of_piece[0].0).and_modify(|rows| *rows = rows.minus(&spared));
    }
    picked.retain(|_, rows| !rows.is_empty());
    Ok(picked)
}

/// Each row's time. A piece from before the column was added has none.
fn times(store: &Store, stored: Stored, clock: &Clock) -> Result<Vec<Option<i64>>> {
    let Some(column) = stored.shape.positions([&clock.column.name]) else { return Ok(vec![None; stored.piece.rows]) };
    let clock = Clock { column: stored.shape.columns[column[0]].clone(), ..clock.clone() };
    let rows = store.read_columns(stored, &column)?;
    Ok((0..rows.len()).map(|row| clock.micros(&rows.value(row, 0))).collect())
}

/// Adds a piece's rows to the newest of their groups.
fn rank(
    store: &Store,
    stored: Stored,
    shown: &RowSet,
    keep: &KeepLast,
    times: Option<&[Option<i64>]>,
    newest: &mut HashMap<Key, BinaryHeap<Reverse<Rank>>>,
) -> Result<()> {
    let per = stored.shape.positions(keep.per.iter().map(|column| &column.name)).unwrap_or_default();
    let rows = store.read(stored)?;
    for row in shown.iter().filter(|&row| times.is_none_or(|times| times[row].is_some())) {
        let group = newest.entry(rows.key(row, &per)).or_default();
        group.push(Reverse((
            times.and_then(|times| times[row]),
            rows.key(row, &stored.shape.key),
            stored.piece.id(),
            row,
        )));
        if group.len() as u64 > keep.count {
            group.pop();
        }
    }
    Ok(())
}
