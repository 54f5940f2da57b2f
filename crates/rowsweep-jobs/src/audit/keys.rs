//! The root keys of one entry, packed.

use std::io;

use rowsweep_core::{Rows, Value};
use serde::{Deserialize, Serialize};

/// No entry's keys unpack to more, so one that was tampered with can't exhaust memory.
const MOST_BYTES: u64 = 1 << 30;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Keys {
    /// Whole numbers in order, each as its step from the one before. Neighbours take a fraction of a byte.
    Steps(Vec<i64>),
    /// Any others, in order, with a comma between a key's columns.
    Texts(Vec<String>),
}

impl Keys {
    pub fn new(chunks: &[Rows]) -> Self {
        let keys = || chunks.iter().flat_map(|rows| (0..rows.len()).map(move |row| (rows, row)));
        let as_number = |(rows, row): (&Rows, usize)| match rows.value(row, 0) {
            Value::Int(number) if rows.width() == 1 => Some(number),
            _ => None,
        };
        match keys().map(as_number).collect::<Option<Vec<i64>>>() {
            Some(mut numbers) => {
                numbers.sort_unstable();
                let mut last = 0_i64;
                Self::Steps(
                    numbers
                        .into_iter()
                        .map(|number| number.wrapping_sub(std::mem::replace(&mut last, number)))
                        .collect(),
                )
            }
            None => {
                let mut texts: Vec<String> = keys().map(text).collect();
                texts.sort_unstable();
                Self::Texts(texts)
            }
        }
    }

    pub fn pack(&self) -> io::Result<Vec<u8>> {
        zstd::bulk::compress(&postcard::to_stdvec(self).map_err(io::Error::other)?, 1)
    }

    pub fn unpack(packed: &[u8]) -> io::Result<Self> {
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut io::Read::take(zstd::Decoder::with_buffer(packed)?, MOST_BYTES), &mut bytes)?;
        postcard::from_bytes(&bytes).map_err(io::Error::other)
    }

    pub fn texts(self, most: usize) -> Vec<String> {
        match self {
            Self::Steps(steps) => numbers(&steps).take(most).map(|number| number.to_string()).collect(),
            Self::Texts(texts) => texts.into_iter().take(most).collect(),
        }
    }

    /// The key that the user means, if it is one of these.
    pub fn find(&self, typed: &str) -> Option<String> {
        match self {
            Self::Steps(steps) => {
                let wanted: i64 = typed.trim().parse().ok()?;
                numbers(steps).any(|number| number == wanted).then(|| wanted.to_string())
            }
            Self::Texts(texts) => {
                // Reports write a key of several columns as `(1, 2)`.
                let columns = typed.trim().trim_start_matches('(').trim_end_matches(')').split(',').map(str::trim);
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
