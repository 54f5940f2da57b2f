//! What a column's values mean, whichever engine holds them: 15.00 and 15 are one number, and `T` or a space one time.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde_json::value::RawValue;

use crate::calendar::MICROS_PER_DAY;
use crate::{Category, Column, Kind, Value, read_time};

const MOST_JSON_DEPTH: usize = 128;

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
            Self::Time if is_finer_than_micros(text) => None,
            Self::Time => read_time(text, &TimeZone::UTC).map(Value::Timestamp),
            Self::TimeOfDay if text.contains('.') => {
                Some(Value::text(text.trim_end_matches('0').trim_end_matches('.')))
            }
            Self::Json => canonical_json(text.trim(), MOST_JSON_DEPTH).map(Value::text),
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
            (Self::Time, Value::Text(finer), Value::Timestamp(right)) => {
                Some(read_time(str::from_utf8(finer).ok()?, &TimeZone::UTC)?.cmp(right).then(Ordering::Greater))
            }
            (Self::Time, ..) => None,
            (_, Value::Text(left), Value::Text(right)) => Some(left.cmp(right)),
            _ => None,
        }
    }
}

fn is_finer_than_micros(time: &str) -> bool {
    let fraction = time.split_once(['.', ',']).map_or("", |(_, rest)| rest);
    fraction.bytes().take_while(u8::is_ascii_digit).skip(6).any(|digit| digit != b'0')
}

/// With its keys in order, and with every digit of its numbers, which a `serde_json::Value` would round.
fn canonical_json(text: &str, depth: usize) -> Option<String> {
    let inner = |raw: &RawValue| canonical_json(raw.get(), depth.checked_sub(1)?);
    let digits = |text: &str| Some(Digits::parse(text)?.value().to_string());
    match text.bytes().next()? {
        b'{' => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            let members = members.iter().map(|(key, raw)| Some(serde_json::to_string(key).ok()? + ":" + &inner(raw)?));
            Some(format!("{{{}}}", members.collect::<Option<Vec<_>>>()?.join(",")))
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            Some(format!("[{}]", items.into_iter().map(inner).collect::<Option<Vec<_>>>()?.join(",")))
        }
        b'"' => serde_json::to_string(&serde_json::from_str::<String>(text).ok()?).ok(),
        _ => {
            let significant = |text: &str| text.replace(['.', '-'], "").trim_matches('0').to_owned();
            let written_out = || {
                let (mantissa, real) = (text.split_once(['e', 'E'])?.0, text.parse::<f64>().ok()?.to_string());
                digits(&real).filter(|_| significant(mantissa) == significant(&real))
            };
            Some(digits(text).or_else(written_out).unwrap_or_else(|| text.to_owned()))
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

    #[test]
    fn no_digit_is_lost_in_a_comparison() {
        for (domain, one, other, is_same) in [
            (Domain::Json, r#"{"b": [1e2, "\u0061"], "a": 1.50}"#, r#"{"a":1.5,"b":[100,"a"]}"#, true),
            (Domain::Json, "[12345678901234567890123]", "[12345678901234567890999]", false),
            (Domain::Json, "[1.00000000000000000001e2]", "[100]", false),
            (Domain::Time, "2020-01-01 00:00:00.123456789", "2020-01-01 00:00:00.123456111", false),
            (Domain::Time, "2020-01-01 00:00:00.123456000", "2020-01-01T00:00:00.123456Z", true),
        ] {
            assert_eq!(domain.canonical(Value::text(one)) == domain.canonical(Value::text(other)), is_same, "{one}");
        }
        let [finer, day] =
            ["2020-01-01 00:00:00.000000001", "2020-01-01"].map(|text| Domain::Time.canonical(Value::text(text)));
        assert_eq!(Domain::Time.compare(&finer, &day), Some(Ordering::Greater));
    }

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
