//! Due families that refer to each other. Each waits here until all are known, and then they go in an order that
//! needs one pass: whatever refers to a family goes before it, and a cycle goes as one.

use std::collections::HashMap;

use rowsweep_core::{Key, dependency_order};

use super::Unit;
use super::survey::RowId;

/// Ids are cut to 64 bits to save memory. A collision could only spoil the order, which each batch checks anyway.
#[derive(Default)]
pub(crate) struct Waiting {
    roots: Vec<Key>,
    owners: HashMap<u64, u32>,
    referrers: Vec<(u32, u64)>,
}

impl Waiting {
    pub fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    pub fn add(&mut self, root: Key, own_rows: &[RowId], referrers: &[RowId]) {
        let place = self.roots.len() as u32;
        self.roots.push(root);
        self.owners.extend(own_rows.iter().map(|&row| (row as u64, place)));
        self.referrers.extend(referrers.iter().map(|&row| (place, row as u64)));
    }

    pub fn into_order(self) -> impl Iterator<Item = Unit> {
        let Self { mut roots, owners, referrers } = self;
        let edges =
            referrers.into_iter().filter_map(move |(root, row)| Some((root as usize, *owners.get(&row)? as usize)));
        let groups = dependency_order(roots.len(), edges);
        groups.into_iter().map(move |group| group.into_iter().map(|root| std::mem::take(&mut roots[root])).collect())
    }
}

#[cfg(test)]
mod tests {
    use rowsweep_core::Value;

    use super::*;

    #[test]
    fn referrers_go_first_and_a_cycle_goes_as_one() {
        let mut waiting = Waiting::default();
        // 2 refers to 1, 3 and 4 to 2 and to each other, and 9, which is not due, to 4.
        for (row, referrers) in [(1, vec![2]), (2, vec![3, 4]), (3, vec![4]), (4, vec![3, 9])] {
            waiting.add([Value::Int(row as i64)].into(), &[row], &referrers);
        }
        let order = waiting.into_order().map(|unit| {
            let mut names: Vec<String> = unit.iter().map(|key| key[0].to_string()).collect();
            names.sort();
            names.concat()
        });
        assert_eq!(order.collect::<Vec<_>>(), ["34", "2", "1"]);
    }
}
