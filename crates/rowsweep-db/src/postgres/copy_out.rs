//! Decodes binary COPY straight into columns. Types that have no case here arrive as their own text.

use std::borrow::Cow;

use rowsweep_core::calendar::{self, MICROS_PER_DAY, PORTABLE_DAYS};
use rowsweep_core::{Error, Kind, Real, Result, Rows, RowsBuilder, Value};

const SIGNATURE: &[u8] = b"PGCOPY\n\xff\r\n\0";
/// The signature, the flags and the length of an extension that is never sent.
const HEADER_BYTES: usize = SIGNATURE.len() + 8;
const DAYS_FROM_1970_TO_2000: i64 = 10_957;

pub(super) struct Decoder {
    kinds: Vec<Kind>,
    builder: RowsBuilder,
    started: bool,
}

impl Decoder {
    pub fn new(kinds: Vec<Kind>) -> Self {
        Self { builder: RowsBuilder::new(kinds.iter().copied()), kinds, started: false }
    }

    /// Takes one message, which the protocol promises is one row, and returns a chunk if that fills one.
    #[inline]
    pub fn push(&mut self, message: &[u8]) -> Result<Option<Rows>> {
        match self.push_fields(message) {
            Some(true) => self.builder.end_row(message.len()),
            Some(false) => Ok(None),
            None => Err(Error::database("the server sent a row that is not valid binary COPY")),
        }
    }

    pub fn finish(&mut self) -> Result<Option<Rows>> {
        self.builder.finish()
    }

    /// Whether the message was a row, rather than the trailer.
    #[inline]
    fn push_fields(&mut self, mut rest: &[u8]) -> Option<bool> {
        if !self.started {
            self.started = true;
            rest = rest.get(HEADER_BYTES..).filter(|_| rest.starts_with(SIGNATURE))?;
        }
        let fields = i16::from_be_bytes(take(&mut rest)?);
        if usize::try_from(fields) != Ok(self.kinds.len()) {
            return (fields == -1).then_some(false);
        }
        for (&kind, column) in self.kinds.iter().zip(&mut self.builder.columns) {
            let Ok(length) = usize::try_from(i32::from_be_bytes(take(&mut rest)?)) else {
                column.push(Value::Null);
                continue;
            };
            let bytes = rest.split_off(..length)?;
            // One `push` for each kind, so that each compiles down to that builder's append.
            match kind {
                Kind::Text => column.push(Value::Text(Cow::Borrowed(bytes))),
                Kind::Binary => column.push(Value::Blob(Cow::Borrowed(bytes))),
                Kind::Int => column.push(Value::Int(integer(bytes)?)),
                Kind::Bool => column.push(Value::Bool(bytes != [0])),
                Kind::Float => column.push(real(f32::from_be_bytes(bytes.try_into().ok()?).into())),
                Kind::Double => column.push(real(f64::from_be_bytes(bytes.try_into().ok()?))),
                Kind::Decimal(_, scale) => column.push(numeric(bytes, scale)?),
                Kind::Date => column.push(date(i32::from_be_bytes(bytes.try_into().ok()?))),
                Kind::Timestamp => column.push(timestamp(integer(bytes)?, "")),
                Kind::TimestampTz => column.push(timestamp(integer(bytes)?, "+00")),
            }
        }
        rest.is_empty().then_some(true)
    }
}

#[inline]
fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    let (head, tail) = rest.split_first_chunk()?;
    *rest = tail;
    Some(*head)
}

#[inline]
fn integer(bytes: &[u8]) -> Option<i64> {
    match *bytes {
        [a, b] => Some(i16::from_be_bytes([a, b]).into()),
        [a, b, c, d] => Some(i32::from_be_bytes([a, b, c, d]).into()),
        _ => Some(i64::from_be_bytes(bytes.try_into().ok()?)),
    }
}

/// PostgreSQL has one NaN, whatever its bits.
#[inline]
fn real(value: f64) -> Value<'static> {
    Value::Real(Real::new(if value.is_nan() { f64::NAN } else { value }))
}

#[inline]
fn date(days_from_2000: i32) -> Value<'static> {
    let days = i64::from(days_from_2000) + DAYS_FROM_1970_TO_2000;
    match days_from_2000 {
        _ if PORTABLE_DAYS.contains(&days) => Value::Date(days as i32),
        i32::MAX => Value::text("infinity"),
        i32::MIN => Value::text("-infinity"),
        _ => far_time(days, None, ""),
    }
}

#[inline]
fn timestamp(micros_from_2000: i64, zone: &str) -> Value<'static> {
    let days = micros_from_2000.div_euclid(MICROS_PER_DAY) + DAYS_FROM_1970_TO_2000;
    match micros_from_2000 {
        _ if PORTABLE_DAYS.contains(&days) => {
            Value::Timestamp(micros_from_2000 + DAYS_FROM_1970_TO_2000 * MICROS_PER_DAY)
        }
        i64::MAX => Value::text("infinity"),
        i64::MIN => Value::text("-infinity"),
        _ => far_time(days, Some(micros_from_2000.rem_euclid(MICROS_PER_DAY)), zone),
    }
}

#[cold]
fn far_time(days: i64, micros_of_day: Option<i64>, zone: &str) -> Value<'static> {
    let mut text = Vec::new();
    calendar::write(&mut text, days, micros_of_day, zone);
    Value::text(text)
}

/// A numeric is a count of digits in base 10,000, the weight of the first, a sign, a display scale, and the digits.
#[inline]
fn numeric(bytes: &[u8], scale: i8) -> Option<Value<'static>> {
    let (&[_, _, w0, w1, sign, ..], digits) = bytes.split_first_chunk::<8>()?;
    let negative = match sign {
        0x00 => false,
        0x40 => true,
        0xC0 => return Some(Value::text("NaN")),
        0xD0 => return Some(Value::text("Infinity")),
        0xF0 => return Some(Value::text("-Infinity")),
        _ => return None,
    };
    Some(match unscaled(digits.as_chunks().0, i16::from_be_bytes([w0, w1]), scale) {
        Some(magnitude) => Value::Decimal(if negative { -magnitude } else { magnitude }, scale),
        // Only a column that was widened after its rows were archived has such values. They equal no archived one.
        None => Value::Blob(bytes.to_vec().into()),
    })
}

#[inline]
fn unscaled(digits: &[[u8; 2]], weight: i16, scale: i8) -> Option<i128> {
    const POWERS: [u128; 39] = {
        let mut powers = [1; 39];
        let mut exponent = 1;
        while exponent < powers.len() {
            powers[exponent] = powers[exponent - 1] * 10;
            exponent += 1;
        }
        powers
    };
    let mut exponent = 4 * i32::from(weight) + i32::from(scale);
    let mut sum = 0_u128;
    for digit in digits.iter().map(|&digit| u16::from_be_bytes(digit)) {
        let term = match exponent {
            0.. => POWERS.get(exponent as usize)?.checked_mul(digit.into())?,
            -1 if digit % 10 == 0 => (digit / 10).into(),
            -2 if digit % 100 == 0 => (digit / 100).into(),
            -3 if digit % 1000 == 0 => (digit / 1000).into(),
            _ => return None,
        };
        sum = sum.checked_add(term)?;
        exponent -= 4;
    }
    sum.try_into().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_row_is_accepted_only_whole(field in prop::collection::vec(any::<u8>(), 0..24), cut in 1..8_usize) {
            let message = [SIGNATURE, &[0; 8], &[0, 1], &(field.len() as i32).to_be_bytes(), &field].concat();
            for kind in [Kind::Int, Kind::Decimal(38, 6), Kind::Date, Kind::TimestampTz, Kind::Float, Kind::Text] {
                let whole = Decoder::new(vec![kind]).push(&message);
                prop_assert!(whole.is_ok() || kind != Kind::Text);
                prop_assert!(Decoder::new(vec![kind]).push(&message[..message.len() - cut]).is_err());
            }
        }
    }
}
