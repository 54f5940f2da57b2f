//! The root keys of one entry, packed.

use std::collections::HashSet;
use std::io;

use rowsweep_core::{Rows, Value};
use serde::{Deserialize, Serialize};

/// No entry's keys unpack to more, so one that was tampered with can't exhaust memory.
const MOST_BYTES: u64 = 1 << 30;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Keys {
    /// Whole numbers in order, each as its step from the one before. Neighbours take a fraction of a byte.
    Steps(Vec<i64>),
    /// Keys of several whole numbers, as they came, each column as its steps.
    Columns(Vec<Vec<i64>>),
    /// Any others, in order, with a comma between a key's columns.
    Texts(Vec<String>),
}

impl Keys {
    pub fn new(chunks: &[Rows]) -> Self {
        let keys = || chunks.iter().flat_map(|rows| (0..rows.len()).map(move |row| (rows, row)));
        let column = |at: usize| {
            keys()
                .map(|(rows, row)| if let Value::Int(number) = rows.value(row, at) { Some(number) } else { None })
                .collect()
        };
        match (0..chunks.first().map_or(1, Rows::width)).map(column).collect::<Option<Vec<Vec<i64>>>>() {
            Some(mut columns) if columns.len() == 1 => {
                columns[0].sort_unstable();
                Self::Steps(steps(&columns[0]))
            }
            Some(columns) => Self::Columns(columns.iter().map(|column| steps(column)).collect()),
            None => {
                let mut texts: Vec<String> = keys().map(text).collect();
                texts.sort_unstable();
                Self::Texts(texts)
            }
        }
    }

    /// The others, if any of these is among them.
    pub fn without(&self, erased: &HashSet<String>) -> Option<Self> {
        let stays: Vec<bool> = self.texts(usize::MAX).iter().map(|key| !erased.contains(key)).collect();
        let rest = |own: &Vec<i64>| {
            steps(&Vec::from_iter(numbers(own).zip(&stays).filter_map(|(number, stays)| stays.then_some(number))))
        };
        stays.contains(&false).then(|| match self {
            Self::Steps(own) => Self::Steps(rest(own)),
            Self::Columns(columns) => Self::Columns(columns.iter().map(rest).collect()),
            Self::Texts(texts) => Self::Texts(texts.iter().filter(|key| !erased.contains(*key)).cloned().collect()),
        })
    }

    pub fn pack(&self) -> io::Result<Vec<u8>> {
        zstd::bulk::compress(&postcard::to_stdvec(self).map_err(io::Error::other)?, 1)
    }

    pub fn unpack(packed: &[u8]) -> io::Result<Self> {
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut io::Read::take(zstd::Decoder::with_buffer(packed)?, MOST_BYTES), &mut bytes)?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }

    pub fn texts(&self, most: usize) -> Vec<String> {
        match self {
            Self::Steps(steps) => numbers(steps).take(most).map(|number| number.to_string()).collect(),
            Self::Columns(columns) => tuples(columns).take(most).map(|key| spelled(&key)).collect(),
            Self::Texts(texts) => texts.iter().take(most).cloned().collect(),
        }
    }

    /// The key that the user means, if it is one of these.
    pub fn find(&self, typed: &str) -> Option<String> {
        // Reports write a key of several columns as `(1, 2)`.
        let columns = typed.trim().trim_start_matches('(').trim_end_matches(')').split(',').map(str::trim);
        match self {
            Self::Steps(steps) => {
                let wanted: i64 = typed.trim().parse().ok()?;
                numbers(steps).any(|number| number == wanted).then(|| wanted.to_string())
            }
            Self::Columns(own) => {
                let wanted: Vec<i64> = columns.map(|part| part.parse().ok()).collect::<Option<_>>()?;
                tuples(own).any(|key| key == wanted).then(|| spelled(&wanted))
            }
            Self::Texts(texts) => {
                let as_uuid = uuid::Uuid::try_parse(typed.trim()).ok().map(|uuid| uuid.to_string());
                let mut spellings =
                    [typed.to_owned(), columns.collect::<Vec<_>>().join(",")].into_iter().chain(as_uuid);
                spellings.find(|spelling| texts.binary_search(spelling).is_ok())
            }
        }
    }
}

fn text((rows, row): (&Rows, usize)) -> String {
    let mut text = Vec::new();
    for column in 0..rows.width() {
        rows.value(row, column).write_text(&mut text);
        text.push(b',');
    }
    text.pop();
    String::from_utf8_lossy(&text).into_owned()
}

fn steps(numbers: &[i64]) -> Vec<i64> {
    numbers.iter().scan(0_i64, |last, &number| Some(number.wrapping_sub(std::mem::replace(last, number)))).collect()
}

fn tuples(columns: &[Vec<i64>]) -> impl Iterator<Item = Vec<i64>> + '_ {
    let mut columns: Vec<_> = columns.iter().map(|steps| numbers(steps)).collect();
    std::iter::from_fn(move || {
        columns.iter_mut().map(Iterator::next).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty())
    })
}

fn spelled(key: &[i64]) -> String {
    key.iter().map(i64::to_string).collect::<Vec<_>>().join(",")
}

fn numbers(steps: &[i64]) -> impl Iterator<Item = i64> + '_ {
    steps.iter().scan(0_i64, |number, step| {
        *number = number.wrapping_add(*step);
        Some(*number)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn packed(keys: impl Iterator<Item = Vec<Value<'static>>>) -> Vec<u8> {
        Keys::new(&keys.flat_map(|key| Rows::of_one(&key)).collect::<Vec<_>>()).pack().unwrap()
    }

    #[test]
    fn neighbours_take_next_to_nothing() {
        assert!(packed((0..50_000).rev().map(|n| vec![Value::Int(7_000_000 + n)])).len() < 100);
    }

    #[test]
    fn keys_are_found_as_people_type_them() {
        let keys = [vec![Value::Int(1), Value::text("a")], vec![Value::text("0a0a0a0a-0000-4000-8000-00000000000b")]];
        let keys = Keys::unpack(&packed(keys.into_iter())).unwrap();
        for typed in ["1,a", "(1, a)", "0A0A0A0A-0000-4000-8000-00000000000B"] {
            assert!(keys.find(typed).is_some(), "{typed}");
        }
        assert_eq!((keys.find("1"), keys.find("1,A")), (None, None));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn exactly_the_packed_numbers_are_found(numbers in any::<Vec<i64>>(), other in any::<i64>()) {
            let keys = Keys::unpack(&packed(numbers.iter().map(|&n| vec![Value::Int(n)]))).unwrap();
            prop_assert!(numbers.iter().all(|n| keys.find(&n.to_string()).is_some()));
            prop_assert_eq!(keys.find(&other.to_string()).is_some(), numbers.contains(&other));
        }
    }
}
