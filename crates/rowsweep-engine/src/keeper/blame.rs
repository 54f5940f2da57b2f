//! Finds the roots whose families hold a row that a keeper can't vouch for.

use std::collections::HashSet;

use rowsweep_core::{Column, Family, Rows};

use crate::lineage::{Kinship, Side, Tie};
use crate::sweep::descend::{extended, positions};

/// The rows that came from the source, each with its table, reduced to the columns that tie families together.
#[derive(Default)]
pub(super) struct Blame(Vec<(usize, Vec<Column>, Rows)>);

pub(super) fn ties_of(family: &Family) -> Vec<Tie> {
    let followed = family.links.iter().filter(|link| link.follows());
    followed.map(|link| Tie { relation: link.relation.clone(), parent_columns: link.parent_columns.clone() }).collect()
}

impl Blame {
    pub fn add(&mut self, family: &Family, table: usize, rows: &Rows) {
        let own = &family.tables[table];
        let upwards = family.links.iter().filter(|link| link.child.name == own.name);
        let upwards: Vec<Column> = upwards.flat_map(|link| own.columns_named(&link.relation.child_columns)).collect();
        let downwards = family.links_to(table).flat_map(|(_, link)| &link.parent_columns);
        let columns = extended(&own.locator, upwards.iter().chain(downwards));
        let projected = rows.project(&positions(&own.columns, &columns));
        self.0.push((table, columns, projected));
    }

    /// The locators' hashes of the roots that lead to a stranger. There is a flag for each row that was added.
    pub fn roots(&self, family: &Family, ties: &[Tie], strangers: &[bool]) -> HashSet<u128> {
        let (mut kinship, mut keys) = (Kinship::new(ties), Vec::new());
        for (table, columns, rows) in &self.0 {
            kinship.add(&family.tables[*table].name, columns, rows);
            match table {
                0 => keys.extend(rows.hashes(&positions(columns, &family.root().locator)).into_iter().map(Some)),
                _ => keys.resize(keys.len() + rows.len(), None),
            }
        }
        let mut is_affected = strangers.to_vec();
        is_affected.resize(keys.len(), false);
        kinship.lineage(Side::Parent, |_| true).close(&mut is_affected);
        keys.into_iter().zip(is_affected).filter_map(|(key, is_affected)| key.filter(|_| is_affected)).collect()
    }
}
