//! Which archived rows of a batch refer to which, so that a family is restored whole or not at all.

use std::collections::HashMap;

use petgraph::unionfind::UnionFind;
use rowsweep_core::{Category, Column, Relation, Rows, Value, hash_values};

/// A hash of one side of a relation that is the same for values that the database calls equal, as far as we can tell
/// without asking it. `parent` are the parent's columns, which decide.
pub(super) fn relation_hash(
    relation: &Relation,
    parent: &[Column],
    rows: &Rows,
    row: usize,
    columns: &[usize],
    scratch: &mut Vec<u8>,
) -> u128 {
    let values = rows.values(row, columns).zip(parent).map(|(value, column)| plain(value, column));
    let table = Value::Text(relation.parent.name.as_bytes().into());
    hash_values(
        [table].into_iter().chain(parent.iter().map(|column| Value::Text(column.name.as_bytes().into()))).chain(values),
        scratch,
    )
}

fn plain<'a>(value: Value<'a>, column: &Column) -> Value<'a> {
    let ignores_case = column.collation.is_some() || column.base_type.ends_with("citext");
    match (&value, column.category) {
        (Value::Int(_), Category::Number) | (Value::Blob(_), _) => value,
        (_, Category::Number) => {
            let text = value.to_string();
            let trimmed = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { &text };
            trimmed.parse().map_or_else(|_| Value::text(trimmed), Value::Int)
        }
        (Value::Text(_), _) if !ignores_case && column.base_type != "bpchar" => value,
        _ if ignores_case => Value::text(value.to_string().trim_end().to_lowercase()),
        _ => Value::text(value.to_string().trim_end()),
    }
}

/// Rows are numbered through the batch's pieces.
pub(super) struct Lineage {
    rows: usize,
    /// From a row to the rows that can't be loaded without it.
    dependants: HashMap<u32, Vec<u32>>,
}

impl Lineage {
    pub fn new(rows: usize) -> Self {
        Self { rows, dependants: HashMap::new() }
    }

    /// A child needs its parent. If they are one family, the parent doesn't go without the child either.
    pub fn link(&mut self, parent: usize, child: usize, one_family: bool) {
        self.dependants.entry(parent as u32).or_default().push(child as u32);
        if one_family {
            self.dependants.entry(child as u32).or_default().push(parent as u32);
        }
    }

    /// Calls `visit` on each row that depends on `start`, and goes on from those for which it returns true.
    pub fn spread(&self, start: usize, mut visit: impl FnMut(usize) -> bool) {
        let mut stack = vec![start as u32];
        while let Some(row) = stack.pop() {
            stack.extend(self.dependants.get(&row).into_iter().flatten().filter(|&&next| visit(next as usize)));
        }
    }

    /// For each row, a number that it shares with exactly the rows that it is connected to.
    pub fn groups(&self) -> Vec<u32> {
        let mut groups = UnionFind::new(self.rows);
        for (&row, dependants) in &self.dependants {
            dependants.iter().for_each(|&dependant| _ = groups.union(row, dependant));
        }
        groups.into_labeling()
    }
}
