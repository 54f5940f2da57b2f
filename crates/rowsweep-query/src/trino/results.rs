//! Trino's rows, as the types that the embedded engine would give, so that each format prints them alike.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::arrow::array::{ArrayRef, BinaryArray, RecordBatch, StringArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::DataType;
use rowsweep_core::{Error, Kind, Result};
use serde_json::Value;

use super::client::Column;
use crate::output::distinctly_named;

/// What has no such type, as an array or a row, is text.
fn data_type(sql_type: &str) -> DataType {
    let (name, rest) = sql_type.split_once('(').unwrap_or((sql_type, ""));
    let decimal = || {
        rest.trim_end_matches(')')
            .split_once(',')
            .and_then(|(digits, scale)| Some(Kind::Decimal(digits.parse().ok()?, scale.trim().parse().ok()?)))
    };
    let kind = match name {
        "boolean" => Kind::Bool,
        "tinyint" | "smallint" | "integer" | "bigint" => Kind::Int,
        "real" => Kind::Float,
        "double" => Kind::Double,
        "decimal" => decimal().unwrap_or(Kind::Text),
        "date" => Kind::Date,
        "timestamp" if rest.ends_with("with time zone") => Kind::TimestampTz,
        "timestamp" => Kind::Timestamp,
        "varbinary" => Kind::Binary,
        _ => Kind::Text,
    };
    kind.data_type()
}

fn array(rows: &[Vec<Value>], column: usize, data_type: &DataType) -> Result<ArrayRef> {
    let values = rows.iter().map(|row| row.get(column).filter(|value| !value.is_null()));
    let texts = values.map(|value| value.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned)));
    if *data_type == DataType::Binary {
        let bytes = texts
            .map(|text| text.map(|text| BASE64_STANDARD.decode(text)).transpose())
            .collect::<Result<BinaryArray, _>>();
        return Ok(Arc::new(bytes.map_err(|error| Error::refused(format!("Trino sent unreadable bytes: {error}")))?));
    }
    Ok(cast_with_options(
        &StringArray::from_iter(texts),
        data_type,
        &CastOptions { safe: false, ..CastOptions::default() },
    )?)
}

/// Trino has every name in lower case, and `spelled` gives the source's.
pub(super) fn batch(columns: &[Column], rows: &[Vec<Value>], spelled: impl Fn(&str) -> String) -> Result<RecordBatch> {
    let schema = distinctly_named(columns.iter().map(|own| (None, spelled(&own.name), data_type(&own.sql_type))));
    let arrays = schema.fields().iter().enumerate().map(|(at, field)| array(rows, at, field.data_type()));
    Ok(RecordBatch::try_new(schema.clone(), arrays.collect::<Result<_>>()?)?)
}
