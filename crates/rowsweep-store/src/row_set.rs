use serde::{Deserialize, Serialize};

/// Some rows of a piece, as ascending ranges that exclude their end.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<u32>", into = "Vec<u32>")]
pub struct RowSet(Vec<(usize, usize)>);

/// In the log it is the lengths of the runs of rows that are out and in, by turns.
impl From<Vec<u32>> for RowSet {
    fn from(lengths: Vec<u32>) -> Self {
        let mut end = 0;
        let ranges = lengths.as_chunks().0.iter().map(|&[out, inside]| {
            let start = end + out as usize;
            end = start + inside as usize;
            (start, end)
        });
        Self(ranges.collect())
    }
}

impl From<RowSet> for Vec<u32> {
    fn from(set: RowSet) -> Self {
        let mut last = 0;
        let bounds = set.0.into_iter().flat_map(|(start, end)| [start, end]);
        bounds.map(|bound| (bound - std::mem::replace(&mut last, bound)) as u32).collect()
    }
}

impl RowSet {
    pub fn all(rows: usize) -> Self {
        Self(if rows == 0 { Vec::new() } else { vec![(0, rows)] })
    }

    /// The rows that are flagged.
    pub fn from_flags(flags: impl IntoIterator<Item = bool>) -> Self {
        Self::from_rows(flags.into_iter().enumerate().filter(|(_, flag)| *flag).map(|(row, _)| row))
    }

    /// These rows, which must ascend.
    pub fn from_rows(rows: impl IntoIterator<Item = usize>) -> Self {
        Self::from_ranges(rows.into_iter().map(|row| (row, row + 1)))
    }

    fn from_ranges(ascending: impl Iterator<Item = (usize, usize)>) -> Self {
        let mut ranges: Vec<(usize, usize)> = Vec::new();
        for (start, next_end) in ascending {
            match ranges.last_mut() {
                Some((_, end)) if *end == start => *end = next_end,
                _ => ranges.push((start, next_end)),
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

    /// One past its last row.
    pub(crate) fn end(&self) -> usize {
        self.0.last().map_or(0, |&(_, end)| end)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        self.combined(other, |own, theirs| own || theirs)
    }

    #[must_use]
    pub fn minus(&self, other: &Self) -> Self {
        self.combined(other, |own, theirs| own && !theirs)
    }

    #[must_use]
    pub fn intersection(&self, other: &Self) -> Self {
        self.combined(other, |own, theirs| own && theirs)
    }

    fn combined(&self, other: &Self, is_in: impl Fn(bool, bool) -> bool) -> Self {
        let mut bounds: Vec<usize> = self.0.iter().chain(&other.0).flat_map(|&(start, end)| [start, end]).collect();
        bounds.sort_unstable();
        bounds.dedup();
        let stretches = bounds.windows(2).map(|pair| (pair[0], pair[1]));
        Self::from_ranges(stretches.filter(|&(start, _)| is_in(self.contains(start), other.contains(start))))
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> + '_ {
        self.0.iter().flat_map(|&(start, end)| start..end)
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
        fn sets_combine_as_their_flags_do_and_survive_the_log(flags in any::<Vec<(bool, bool)>>()) {
            let of = |pick: fn(bool, bool) -> bool| RowSet::from_flags(flags.iter().map(|&(a, b)| pick(a, b)));
            let (a, b) = (of(|a, _| a), of(|_, b| b));
            prop_assert!(flags.iter().enumerate().all(|(row, flags)| a.contains(row) == flags.0));
            prop_assert_eq!(a.union(&b), of(|a, b| a | b));
            prop_assert_eq!(a.minus(&b), of(|a, b| a & !b));
            prop_assert_eq!(a.intersection(&b), of(|a, b| a & b));
            prop_assert_eq!(RowSet::from(Vec::from(a.clone())), a);
        }
    }
}
