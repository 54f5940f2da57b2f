//! What a column's values mean, whichever engine holds them: 15.00 and 15 are one number, and `T` or a space one time.

use std::borrow::Cow;
use std::cmp::Ordering;

use jiff::tz::TimeZone;

use crate::calendar::MICROS_PER_DAY;
use crate::{Category, Column, Kind, Value, read_time};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Domain {
    Number,
    Time,
    TimeOfDay,
    Json,
    Uuid,
    /// CHAR(n), whose trailing spaces say nothing.
    Padded,
    Bytes,
}

impl Domain {
    pub fn of(column: &Column, types_bind: bool) -> Self {
        let declared = column.base_type.to_lowercase();
        match column.kind {
            Kind::Date | Kind::Timestamp | Kind::TimestampTz => Self::Time,
            Kind::Binary => Self::Bytes,
            Kind::Text => match declared.split(' ').next().unwrap_or_default() {
                "json" | "jsonb" => Self::Json,
                "uuid" => Self::Uuid,
                "bpchar" => Self::Padded,
                "time" => Self::TimeOfDay,
                name if !types_bind && (name.contains("date") || name.contains("timestamp")) => Self::Time,
                _ if types_bind && column.category == Category::Number => Self::Number,
                _ => Self::Bytes,
            },
            _ => Self::Number,
        }
    }

    /// The one spelling of a value: an `Int` or a plain decimal for a number, a `Timestamp` for a time, and else its
    /// text. What is none of the domain's values is its text too.
    pub fn canonical<'a>(self, value: Value<'a>) -> Value<'a> {
        let bytes = match (self, value) {
            (_, Value::Null) => return Value::Null,
            (Self::Number, Value::Bool(truth)) => return Value::Int(truth.into()),
            (Self::Number, number @ Value::Int(_)) | (Self::Time, number @ Value::Timestamp(_)) => return number,
            (Self::Time, Value::Date(days)) => return Value::Timestamp(i64::from(days) * MICROS_PER_DAY),
            (Self::Number, Value::Real(real)) if real.get().is_finite() => {
                Cow::Owned(real.get().to_string().into_bytes())
            }
            (_, Value::Text(bytes) | Value::Blob(bytes)) => bytes,
            (_, other) => Cow::Owned(other.to_string().into_bytes()),
        };
        let respelled = str::from_utf8(&bytes).ok().and_then(|text| match self {
            Self::Number => Digits::parse(text).map(|digits| digits.value()),
            Self::Time => read_time(text, &TimeZone::UTC).map(Value::Timestamp),
            Self::TimeOfDay if text.contains('.') => {
                Some(Value::text(text.trim_end_matches('0').trim_end_matches('.')))
            }
            Self::Json => serde_json::from_str::<serde_json::Value>(text).ok().map(|mut json| {
                json.sort_all_objects();
                Value::text(json.to_string())
            }),
            Self::Uuid => Some(Value::text(text.to_lowercase())),
            Self::Padded => Some(Value::text(text.trim_end_matches(' '))),
            Self::TimeOfDay | Self::Bytes => None,
        });
        respelled.unwrap_or(Value::Text(bytes))
    }

    /// Of two canonical values. `None` if either is none of the domain's.
    pub fn compare(self, left: &Value, right: &Value) -> Option<Ordering> {
        let endless = |value: &Value| {
            ["-infinity", "infinity"]
                .iter()
                .position(|name| matches!(value, Value::Text(text) if text.eq_ignore_ascii_case(name.as_bytes())))
        };
        match (self, left, right) {
            (_, Value::Int(left), Value::Int(right)) | (_, Value::Timestamp(left), Value::Timestamp(right)) => {
                Some(left.cmp(right))
            }
            (Self::Number | Self::Time, ..) if endless(left).is_some() => {
                Some(if endless(left) == Some(0) { Ordering::Less } else { Ordering::Greater })
            }
            (Self::Number, ..) => Some(Digits::parse(&left.to_string())?.compare(&Digits::parse(&right.to_string())?)),
            (Self::Time, ..) => None,
            (_, Value::Text(left), Value::Text(right)) => Some(left.cmp(right)),
            _ => None,
        }
    }
}

/// A decimal of any length, with no zero that says nothing.
struct Digits<'a> {
    is_negative: bool,
    whole: &'a str,
    fraction: &'a str,
}

impl<'a> Digits<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        let is_plain =
            whole.len() + fraction.len() > 0 && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        is_plain.then_some(Self {
            is_negative: text.starts_with('-') && whole.len() + fraction.len() > 0,
            whole,
            fraction,
        })
    }

    fn value(&self) -> Value<'static> {
        let (sign, whole) =
            (if self.is_negative { "-" } else { "" }, if self.whole.is_empty() { "0" } else { self.whole });
        let text = format!("{sign}{whole}{}{}", if self.fraction.is_empty() { "" } else { "." }, self.fraction);
        text.parse().map_or_else(|_| Value::text(text), Value::Int)
    }

    fn compare(&self, other: &Self) -> Ordering {
        let by_size =
            (self.whole.len(), self.whole, self.fraction).cmp(&(other.whole.len(), other.whole, other.fraction));
        other.is_negative.cmp(&self.is_negative).then(if self.is_negative { by_size.reverse() } else { by_size })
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
        fn numbers_compare_by_value_whatever_their_scale(left in -3000..3000i128, right in -30..30i128, padding in 0..20u32) {
            let [one, other] = [Value::Decimal(left * 10i128.pow(padding), 3 + padding as i8), Value::Decimal(right, 1)].map(|value| Domain::Number.canonical(value));
            prop_assert_eq!(Domain::Number.compare(&one, &other), Some(left.cmp(&(right * 100))));
            prop_assert_eq!(one == other, left == right * 100);
        }
    }
}
