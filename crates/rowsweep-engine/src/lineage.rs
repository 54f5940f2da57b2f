//! Which rows refer to which, worked out from the rows alone.

use std::collections::HashMap;

use petgraph::unionfind::UnionFind;
use rowsweep_core::{Column, Relation, Rows, Table, TableName, Value, hash_values};

use crate::equality::canonical;

/// A hash of one side of a relation that is the same for values that the database calls equal, as far as we can tell
/// without asking it. `parent` are the parent's columns, which decide.
pub(crate) fn relation_hash(
    relation: &Relation,
    parent: &[Column],
    rows: &Rows,
    row: usize,
    columns: &[usize],
    scratch: &mut Vec<u8>,
) -> u128 {
    let values = rows.values(row, columns).zip(parent).map(|(value, column)| canonical(value, column));
    let table = Value::Text(relation.parent.name.as_bytes().into());
    hash_values(
        [table].into_iter().chain(parent.iter().map(|column| Value::Text(column.name.as_bytes().into()))).chain(values),
        scratch,
    )
}

/// A relation, with its parent's columns, which decide what is equal.
pub(crate) struct Tie {
    pub relation: Relation,
    pub parent_columns: Vec<Column>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Parent,
    Child,
}

impl Tie {
    pub fn new(relation: &Relation, parent: &Table) -> Self {
        Self { relation: relation.clone(), parent_columns: parent.columns_named(&relation.parent_columns) }
    }

    /// Where one side lies among the columns of a table, if it is that table's.
    pub fn positions(&self, side: Side, table: &TableName, columns: &[Column]) -> Option<Vec<usize>> {
        let (own, names) = match side {
            Side::Parent => (&self.relation.parent, &self.relation.parent_columns),
            Side::Child => (&self.relation.child, &self.relation.child_columns),
        };
        let position = |name: &String| columns.iter().position(|column| column.name == *name);
        (own == table).then(|| names.iter().map(position).collect())?
    }

    /// Each row that has no NULL at these positions, with the hash of what it has there.
    pub fn hashes<'a>(&'a self, rows: &'a Rows, positions: &'a [usize]) -> impl Iterator<Item = (u128, usize)> + 'a {
        let mut scratch = Vec::new();
        (0..rows.len()).filter(|&row| !rows.has_null(row, positions)).map(move |row| {
            (relation_hash(&self.relation, &self.parent_columns, rows, row, positions, &mut scratch), row)
        })
    }
}

/// Some rows of several tables, numbered as they are added, and reduced to what ties them.
pub(crate) struct Kinship<'a> {
    ties: &'a [Tie],
    /// For each tie and side, each row's hash and number.
    sides: Vec<[Vec<(u128, u32)>; 2]>,
    rows: usize,
}

impl<'a> Kinship<'a> {
    pub fn new(ties: &'a [Tie]) -> Self {
        Self { ties, sides: vec![Default::default(); ties.len()], rows: 0 }
    }

    pub fn add(&mut self, table: &TableName, columns: &[Column], rows: &Rows) {
        for (tie, sides) in self.ties.iter().zip(&mut self.sides) {
            for side in [Side::Parent, Side::Child] {
                let Some(positions) = tie.positions(side, table, columns) else { continue };
                let numbered = tie.hashes(rows, &positions).map(|(hash, row)| (hash, (self.rows + row) as u32));
                sides[side as usize].extend(numbered);
            }
        }
        self.rows += rows.len();
    }

    /// The hash and the number of each row on one side of any tie.
    pub fn side(&self, side: Side) -> Vec<(u128, usize)> {
        self.sides.iter().flat_map(|sides| &sides[side as usize]).map(|&(hash, row)| (hash, row as usize)).collect()
    }

    /// Leads from each row to those on the `towards` side of it, by the `wanted` ties.
    pub fn lineage(&self, towards: Side, wanted: impl Fn(&Tie) -> bool) -> Lineage {
        let mut lineage = Lineage::new(self.rows);
        for (_, [parents, children]) in self.ties.iter().zip(&self.sides).filter(|(tie, _)| wanted(tie)) {
            let mut parents = parents.clone();
            parents.sort_unstable();
            for siblings in children.chunk_by(|a, b| a.0 == b.0) {
                let first = parents.partition_point(|parent| parent.0 < siblings[0].0);
                for &(_, parent) in parents[first..].iter().take_while(|parent| parent.0 == siblings[0].0) {
                    let siblings = siblings.iter().map(|&(_, child)| child);
                    match towards {
                        Side::Child => lineage.dependants.entry(parent).or_default().extend(siblings),
                        Side::Parent => {
                            siblings.for_each(|child| lineage.dependants.entry(child).or_default().push(parent))
                        }
                    }
                }
            }
        }
        lineage
    }
}

/// Leads from rows, by their numbers, to others.
pub(crate) struct Lineage {
    rows: usize,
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

    /// Marks every row that a marked one leads to.
    pub fn close(&self, marks: &mut [bool]) {
        let seeds: Vec<usize> = (0..marks.len()).filter(|&row| marks[row]).collect();
        seeds.into_iter().for_each(|seed| self.spread(seed, |next| !std::mem::replace(&mut marks[next], true)));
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
