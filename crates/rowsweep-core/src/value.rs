use std::borrow::Cow;
use std::io::Write;

use serde::{Deserialize, Serialize};

use crate::Kind;
use crate::calendar::{self, MICROS_PER_DAY};

/// A float that compares by its bits, so that `-0` differs from `0` and NaN equals itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Real(u64);

impl Real {
    pub fn new(value: f64) -> Self {
        Self(value.to_bits())
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }

    pub fn is_negative_zero(self) -> bool {
        self == Self::new(-0.0)
    }
}

/// One value of a row, exactly as the database holds it. Equal values have the same bytes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Real(Real),
    /// The unscaled number and its scale.
    Decimal(i128, i8),
    /// Days from 1970.
    Date(i32),
    /// Microseconds from 1970, in UTC where the type has a zone.
    Timestamp(i64),
    /// Bytes, since a database's text is not always Unicode.
    Text(Cow<'a, [u8]>),
    Blob(Cow<'a, [u8]>),
}

impl Value<'_> {
    pub fn text(text: impl Into<Vec<u8>>) -> Value<'static> {
        Value::Text(Cow::Owned(text.into()))
    }

    /// Reads a value of this kind from the spelling of [`Self::write_text`]. What is no such value stays text.
    #[inline]
    pub fn parse(kind: Kind, bytes: &[u8]) -> Value<'_> {
        let text = || str::from_utf8(bytes).ok();
        let instant = || {
            let civil = text()?.parse::<jiff::civil::DateTime>().ok().filter(|civil| civil.year() > 0)?;
            i64::try_from(civil.duration_since(jiff::civil::date(1970, 1, 1).into()).as_micros()).ok()
        };
        let typed = match kind {
            Kind::Text => None,
            Kind::Binary => Some(Value::Blob(Cow::Borrowed(bytes))),
            Kind::Bool => text().and_then(|text| text.parse().ok()).map(Value::Bool),
            Kind::Int => text().and_then(|text| text.parse().ok()).map(Value::Int),
            Kind::Float | Kind::Double => text().and_then(|text| text.parse().ok()).map(|v| Value::Real(Real::new(v))),
            Kind::Decimal(_, scale) => parse_decimal(bytes, scale),
            Kind::Date => instant().map(|micros| Value::Date(micros.div_euclid(MICROS_PER_DAY) as i32)),
            Kind::Timestamp | Kind::TimestampTz => instant().map(Value::Timestamp),
        };
        typed.unwrap_or(Value::Text(Cow::Borrowed(bytes)))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    pub fn into_owned(self) -> Value<'static> {
        match self {
            Value::Null => Value::Null,
            Value::Bool(v) => Value::Bool(v),
            Value::Int(v) => Value::Int(v),
            Value::Real(v) => Value::Real(v),
            Value::Decimal(v, scale) => Value::Decimal(v, scale),
            Value::Date(v) => Value::Date(v),
            Value::Timestamp(v) => Value::Timestamp(v),
            Value::Text(v) => Value::Text(Cow::Owned(v.into_owned())),
            Value::Blob(v) => Value::Blob(Cow::Owned(v.into_owned())),
        }
    }

    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Value::Text(v) => Value::Text(Cow::Borrowed(v)),
            Value::Blob(v) => Value::Blob(Cow::Borrowed(v)),
            fixed => fixed.clone(),
        }
    }

    /// Appends the value in the ISO and SQL spelling, with no quoting. Blobs are `\x` and hex digits.
    pub fn write_text(&self, out: &mut Vec<u8>) {
        match self {
            Value::Null => out.extend_from_slice(b"NULL"),
            Value::Bool(v) => out.extend_from_slice(if *v { b"true" } else { b"false" }),
            Value::Int(v) => out.extend_from_slice(itoa::Buffer::new().format(*v).as_bytes()),
            Value::Real(v) if v.get().is_infinite() => {
                out.extend_from_slice(if v.get() > 0.0 { b"Infinity" } else { b"-Infinity" });
            }
            Value::Real(v) => drop(write!(out, "{:?}", v.get())),
            Value::Decimal(v, scale) => write_decimal(out, *v, usize::from(scale.unsigned_abs())),
            Value::Date(days) => calendar::write(out, i64::from(*days), None, ""),
            Value::Timestamp(micros) => {
                calendar::write(out, micros.div_euclid(MICROS_PER_DAY), Some(micros.rem_euclid(MICROS_PER_DAY)), "");
            }
            Value::Text(v) => out.extend_from_slice(v),
            Value::Blob(v) => {
                out.extend_from_slice(b"\\x");
                out.extend_from_slice(hex::encode(v).as_bytes());
            }
        }
    }

    /// Appends bytes that no other value, and no other sequence of values, shares.
    #[inline(always)]
    pub(crate) fn write_distinct(&self, out: &mut Vec<u8>) {
        let mut tagged = |tag: u8, word: u64| {
            let mut bytes = [tag; 9];
            bytes[1..].copy_from_slice(&word.to_le_bytes());
            out.extend_from_slice(&bytes);
        };
        match self {
            Value::Null => tagged(0, 0),
            Value::Bool(v) => tagged(1, u64::from(*v)),
            Value::Int(v) => tagged(2, *v as u64),
            Value::Real(v) => tagged(3, v.0),
            Value::Date(v) => tagged(4, *v as u64),
            Value::Timestamp(v) => tagged(5, *v as u64),
            Value::Decimal(v, scale) => {
                tagged(6, *scale as u64);
                out.extend_from_slice(&v.to_le_bytes());
            }
            Value::Text(v) | Value::Blob(v) => {
                tagged(if matches!(self, Value::Text(_)) { 7 } else { 8 }, v.len() as u64);
                out.extend_from_slice(v);
            }
        }
    }
}

impl std::fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut text = Vec::new();
        self.write_text(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

fn parse_decimal(text: &[u8], scale: i8) -> Option<Value<'static>> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    let point = digits.iter().position(|&byte| byte == b'.').unwrap_or(digits.len());
    let (whole, fraction) = (&digits[..point], digits.get(point + 1..).unwrap_or_default());
    let (fraction, beyond_scale) = fraction.split_at(fraction.len().min(usize::from(scale.unsigned_abs())));
    let padded =
        whole.iter().chain(fraction.iter().chain(std::iter::repeat(&b'0')).take(usize::from(scale.unsigned_abs())));
    let add_digit = |sum: i128, digit: &u8| sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into());
    let unscaled = padded
        .into_iter()
        .try_fold(0, add_digit)
        .filter(|_| !whole.is_empty() && beyond_scale.iter().all(|&digit| digit == b'0'))?;
    Some(Value::Decimal(sign * unscaled, scale))
}

fn write_decimal(out: &mut Vec<u8>, unscaled: i128, scale: usize) {
    if unscaled < 0 {
        out.push(b'-');
    }
    let mut buffer = itoa::Buffer::new();
    let digits = match u64::try_from(unscaled.unsigned_abs()) {
        Ok(small) => buffer.format(small),
        Err(_) => buffer.format(unscaled.unsigned_abs()),
    };
    let (whole, fraction) = digits.as_bytes().split_at(digits.len().saturating_sub(scale));
    out.extend_from_slice(if whole.is_empty() { b"0" } else { whole });
    if scale > 0 {
        out.push(b'.');
        out.resize(out.len() + scale - fraction.len(), b'0');
        out.extend_from_slice(fraction);
    }
}

/// Hashes a sequence of values. `scratch` only saves an allocation.
#[inline]
pub fn hash_values<'a>(values: impl IntoIterator<Item = Value<'a>>, scratch: &mut Vec<u8>) -> u128 {
    scratch.clear();
    for value in values {
        value.write_distinct(scratch);
    }
    xxhash_rust::xxh3::xxh3_128(scratch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_keep_their_scale() {
        let texts = [(0, 2), (-5, 3), (1500, 2), (7, 0)].map(|(v, scale)| Value::Decimal(v, scale).to_string());
        assert_eq!(texts, ["0.00", "-0.005", "15.00", "7"]);
    }

    #[test]
    fn text_is_parsed_only_if_nothing_is_lost() {
        assert_eq!(Value::parse(Kind::Decimal(9, 2), b"-001.500"), Value::Decimal(-150, 2));
        assert_eq!(Value::parse(Kind::Timestamp, b"1969-12-31 23:59:59.5"), Value::Timestamp(-500_000));
        for (kind, text) in
            [(Kind::Decimal(9, 2), "1.234"), (Kind::Date, "2015-02-31"), (Kind::Date, "0000-01-01"), (Kind::Int, "1.0")]
        {
            assert_eq!(Value::parse(kind, text.as_bytes()), Value::text(text));
        }
    }

    #[test]
    fn values_that_sql_calls_equal_hash_apart() {
        let hash = |values: &[Value]| hash_values(values.iter().cloned(), &mut Vec::new());
        assert_ne!(hash(&[Value::Real(Real::new(0.0))]), hash(&[Value::Real(Real::new(-0.0))]));
        assert_ne!(hash(&[Value::Decimal(110, 2)]), hash(&[Value::Decimal(11, 1)]));
        assert_ne!(hash(&[Value::text("1")]), hash(&[Value::Blob(b"1".into())]));
        assert_ne!(hash(&[Value::text("ab"), Value::text("")]), hash(&[Value::text("a"), Value::text("b")]));
    }
}
