use serde::{Deserialize, Serialize};

/// Some rows of a piece, as ascending ranges that exclude their end.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowSet(Vec<(usize, usize)>);

impl RowSet {
    pub fn all(rows: usize) -> Self {
        Self(if rows == 0 { Vec::new() } else { vec![(0, rows)] })
    }

    /// The rows that are flagged.
    pub fn from_flags(flags: impl IntoIterator<Item = bool>) -> Self {
        let mut ranges: Vec<(usize, usize)> = Vec::new();
        for (row, _) in flags.into_iter().enumerate().filter(|(_, flag)| *flag) {
            match ranges.last_mut() {
                Some((_, end)) if *end == row => *end += 1,
                _ => ranges.push((row, row + 1)),
            }
        }
        Self(ranges)
    }

    pub fn contains(&self, row: usize) -> bool {
        self.0.get(self.0.partition_point(|&(_, end)| end <= row)).is_some_and(|&(start, _)| start <= row)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|(start, end)| end - start).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        let end = self.0.iter().chain(&other.0).map(|&(_, end)| end).max().unwrap_or(0);
        Self::from_flags((0..end).map(|row| self.contains(row) || other.contains(row)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_union_has_the_rows_of_either(flags in any::<Vec<(bool, bool)>>()) {
            let union = RowSet::from_flags(flags.iter().map(|f| f.0)).union(&RowSet::from_flags(flags.iter().map(|f| f.1)));
            prop_assert_eq!(union.len(), flags.iter().filter(|(a, b)| a | b).count());
            prop_assert!(flags.iter().enumerate().all(|(row, (a, b))| union.contains(row) == a | b));
        }
    }
}
