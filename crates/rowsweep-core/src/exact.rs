//! The column that keeps what a typed column can't hold.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Real, Value};

/// The last column of every archived table: a JSON object with the values that their typed columns can't hold.
pub const EXACT_COLUMN: &str = "_rowsweep_exact";

/// `None` if there are no values.
pub fn exact_to_json<'a>(values: impl Iterator<Item = (&'a str, &'a Value<'a>)>) -> Option<String> {
    let object: BTreeMap<&str, Exact> = values.map(|(field, value)| (field, Exact::from(value))).collect();
    if object.is_empty() { None } else { serde_json::to_string(&object).ok() }
}

pub fn exact_from_json(json: &[u8]) -> Option<Vec<(String, Value<'static>)>> {
    let object: BTreeMap<String, Exact> = serde_json::from_slice(json).ok()?;
    object.into_iter().map(|(field, exact)| Some((field, exact.into_value()?))).collect()
}

/// How [`EXACT_COLUMN`] spells a value. Numbers are strings, since JSON readers round them.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Exact {
    Integer(String),
    Real(String),
    Text(String),
    TextHex(String),
    BlobHex(String),
}

impl From<&Value<'_>> for Exact {
    fn from(value: &Value<'_>) -> Self {
        match value {
            Value::Int(_) => Self::Integer(value.to_string()),
            Value::Real(_) => Self::Real(value.to_string()),
            Value::Blob(bytes) => Self::BlobHex(hex::encode(bytes)),
            Value::Text(bytes) if str::from_utf8(bytes).is_err() => Self::TextHex(hex::encode(bytes)),
            _ => Self::Text(value.to_string()),
        }
    }
}

impl Exact {
    fn into_value(self) -> Option<Value<'static>> {
        Some(match self {
            Self::Integer(digits) => Value::Int(digits.parse().ok()?),
            Self::Real(digits) => Value::Real(Real::new(digits.parse().ok()?)),
            Self::Text(text) => Value::text(text),
            Self::TextHex(digits) => Value::text(hex::decode(digits).ok()?),
            Self::BlobHex(digits) => Value::Blob(hex::decode(digits).ok()?.into()),
        })
    }
}
