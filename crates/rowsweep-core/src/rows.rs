use std::borrow::Cow;
use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Float32Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float32Array, Float64Array, Int64Array,
    RecordBatch, StringArray, TimestampMicrosecondArray,
};
use arrow_schema::{DataType, SchemaRef, TimeUnit};

use crate::{
    EXACT_COLUMN, Error, ErrorKind, Key, Kind, Real, Result, RowsBuilder, Value, exact_from_json, exact_to_json,
};

/// Values that their typed column can't hold, by row and column.
pub(crate) type Misfits = BTreeMap<(usize, usize), Value<'static>>;

/// Some rows of one table, in columns.
#[derive(Debug, Clone)]
pub struct Rows {
    arrays: Vec<ArrayRef>,
    cells: Vec<Cells>,
    misfits: Misfits,
}

/// A column, cast to its array type once rather than for each value.
#[derive(Debug, Clone)]
enum Cells {
    Bool(BooleanArray),
    Int(Int64Array),
    Float(Float32Array),
    Double(Float64Array),
    Decimal(Decimal128Array, i8),
    Date(Date32Array),
    Timestamp(TimestampMicrosecondArray),
    Text(StringArray),
    Binary(BinaryArray),
}

impl Cells {
    fn new(array: &ArrayRef) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Boolean => Self::Bool(array.as_boolean().clone()),
            DataType::Int64 => Self::Int(array.as_primitive::<Int64Type>().clone()),
            DataType::Float32 => Self::Float(array.as_primitive::<Float32Type>().clone()),
            DataType::Float64 => Self::Double(array.as_primitive::<Float64Type>().clone()),
            DataType::Decimal128(_, scale) => Self::Decimal(array.as_primitive::<Decimal128Type>().clone(), *scale),
            DataType::Date32 => Self::Date(array.as_primitive::<Date32Type>().clone()),
            DataType::Timestamp(TimeUnit::Microsecond, _) => {
                Self::Timestamp(array.as_primitive::<TimestampMicrosecondType>().clone())
            }
            DataType::Utf8 => Self::Text(array.as_string().clone()),
            DataType::Binary => Self::Binary(array.as_binary().clone()),
            other => return Err(Error::new(ErrorKind::Damaged, format!("a column has the unknown type {other}"))),
        })
    }

    #[inline(always)]
    fn value(&self, row: usize) -> Value<'_> {
        match self {
            Self::Bool(a) if a.is_valid(row) => Value::Bool(a.value(row)),
            Self::Int(a) if a.is_valid(row) => Value::Int(a.value(row)),
            Self::Float(a) if a.is_valid(row) => Value::Real(Real::new(a.value(row).into())),
            Self::Double(a) if a.is_valid(row) => Value::Real(Real::new(a.value(row))),
            Self::Decimal(a, scale) if a.is_valid(row) => Value::Decimal(a.value(row), *scale),
            Self::Date(a) if a.is_valid(row) => Value::Date(a.value(row)),
            Self::Timestamp(a) if a.is_valid(row) => Value::Timestamp(a.value(row)),
            Self::Text(a) if a.is_valid(row) => Value::Text(Cow::Borrowed(a.value(row).as_bytes())),
            Self::Binary(a) if a.is_valid(row) => Value::Blob(Cow::Borrowed(a.value(row))),
            _ => Value::Null,
        }
    }
}

impl PartialEq for Rows {
    fn eq(&self, other: &Self) -> bool {
        self.arrays == other.arrays && self.misfits == other.misfits
    }
}

impl Rows {
    pub(crate) fn new(arrays: Vec<ArrayRef>, misfits: Misfits) -> Result<Self> {
        let cells = arrays.iter().map(Cells::new).collect::<Result<_>>()?;
        Ok(Self { arrays, cells, misfits })
    }

    /// One row, whose columns are whole numbers or text.
    pub fn of_one(values: &[Value]) -> Result<Self> {
        let kind = |value: &Value| if matches!(value, Value::Int(_)) { Kind::Int } else { Kind::Text };
        let mut builder = RowsBuilder::new(values.iter().map(kind));
        builder.push_row(values.iter().map(Value::borrowed));
        builder.finish()?.ok_or_else(|| Error::store("a row has no columns"))
    }

    pub fn len(&self) -> usize {
        self.arrays.first().map_or(0, |array| array.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether any value is one that its typed column can't hold.
    pub fn has_misfits(&self) -> bool {
        !self.misfits.is_empty()
    }

    pub fn width(&self) -> usize {
        self.arrays.len()
    }

    pub fn bytes(&self) -> usize {
        self.arrays.iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0)).sum()
    }

    #[inline(always)]
    pub fn value(&self, row: usize, column: usize) -> Value<'_> {
        if !self.misfits.is_empty()
            && let Some(exact) = self.misfits.get(&(row, column))
        {
            return exact.borrowed();
        }
        self.cells[column].value(row)
    }

    /// The value as its typed column shows it, which for a misfit is NULL or its nearest text.
    pub fn typed_value(&self, row: usize, column: usize) -> Value<'_> {
        self.cells[column].value(row)
    }

    pub fn values<'a>(&'a self, row: usize, columns: &'a [usize]) -> impl Iterator<Item = Value<'a>> {
        columns.iter().map(move |&column| self.value(row, column))
    }

    pub fn key(&self, row: usize, columns: &[usize]) -> Key {
        self.values(row, columns).map(Value::into_owned).collect()
    }

    pub fn has_null(&self, row: usize, columns: &[usize]) -> bool {
        self.values(row, columns).any(|value| value.is_null())
    }

    /// One hash for each row, over these columns.
    pub fn hashes(&self, columns: &[usize]) -> Vec<u128> {
        let mut scratch = Vec::new();
        let hash = |row| {
            scratch.clear();
            for &column in columns {
                self.value(row, column).write_distinct(&mut scratch);
            }
            xxhash_rust::xxh3::xxh3_128(&scratch)
        };
        (0..self.len()).map(hash).collect()
    }

    /// Tells whether two reads gave the same rows in the same order. Rows that were decoded from a file may differ.
    pub fn digest(&self) -> u128 {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for data in self.arrays.iter().map(|array| array.to_data()) {
            for buffer in data.buffers().iter().chain(data.nulls().map(|nulls| nulls.buffer())) {
                buffer.as_slice().hash(&mut hasher);
            }
        }
        self.misfits.hash(&mut hasher);
        hasher.digest128()
    }

    /// Only these columns, in this order.
    pub fn project(&self, columns: &[usize]) -> Self {
        let misfits = self.misfits.iter().filter_map(|(&(row, column), value)| {
            columns.iter().position(|&wanted| wanted == column).map(|position| ((row, position), value.clone()))
        });
        Self {
            arrays: columns.iter().map(|&column| self.arrays[column].clone()).collect(),
            cells: columns.iter().map(|&column| self.cells[column].clone()).collect(),
            misfits: misfits.collect(),
        }
    }

    /// The same rows, with the columns of `other` after their own.
    pub fn beside(&self, other: &Self) -> Self {
        let theirs = other.misfits.iter().map(|(&(row, column), value)| ((row, self.width() + column), value.clone()));
        Self {
            arrays: [&self.arrays[..], &other.arrays].concat(),
            cells: [&self.cells[..], &other.cells].concat(),
            misfits: self.misfits.clone().into_iter().chain(theirs).collect(),
        }
    }

    /// The rows for which `wanted` is true.
    pub fn filter(&self, wanted: impl Fn(usize) -> bool) -> Result<Self> {
        let kept: Vec<usize> = (0..self.len()).filter(|&row| wanted(row)).collect();
        if kept.len() == self.len() {
            return Ok(self.clone());
        }
        let indices = Int64Array::from_iter_values(kept.iter().map(|&row| row as i64));
        let arrays = arrow_select::take::take_arrays(&self.arrays, &indices, None)?;
        let misfits = self.misfits.iter().filter_map(|(&(row, column), value)| {
            kept.binary_search(&row).ok().map(|position| ((position, column), value.clone()))
        });
        Self::new(arrays, misfits.collect())
    }

    /// The rows as a file holds them. `schema` has one field for each column, and then [`EXACT_COLUMN`].
    pub fn to_batch(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let exact = if self.misfits.is_empty() {
            StringArray::new_null(self.len())
        } else {
            (0..self.len()).map(|row| self.exact_json(row, schema)).collect()
        };
        let arrays = self.arrays.iter().cloned().chain([Arc::new(exact) as ArrayRef]).collect();
        Ok(RecordBatch::try_new(schema.clone(), arrays)?)
    }

    fn exact_json(&self, row: usize, schema: &SchemaRef) -> Option<String> {
        let of_row = self.misfits.range((row, 0)..(row + 1, 0));
        exact_to_json(of_row.map(|(&(_, column), value)| (schema.field(column).name().as_str(), value)))
    }

    /// The inverse of [`Self::to_batch`], also for a batch that lacks some of the columns.
    pub fn from_batch(batch: &RecordBatch) -> Result<Self> {
        let damaged = || Error::new(ErrorKind::Damaged, format!("the column {EXACT_COLUMN} is unreadable"));
        let (exact, arrays) = batch.columns().split_last().ok_or_else(damaged)?;
        let exact = exact.as_string_opt::<i32>().ok_or_else(damaged)?;
        let mut misfits = Misfits::new();
        if exact.null_count() < exact.len() {
            for (row, json) in exact.iter().enumerate() {
                let Some(json) = json else { continue };
                for (field, value) in exact_from_json(json.as_bytes()).ok_or_else(damaged)? {
                    misfits.extend(batch.schema_ref().column_with_name(&field).map(|(at, _)| ((row, at), value)));
                }
            }
        }
        Self::new(arrays.to_vec(), misfits)
    }
}

/// A count of rows and a sum of their hashes: the same for the same rows in any order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Checksum(u64, u128);

impl Checksum {
    pub fn add(&mut self, rows: &Rows, columns: &[usize]) {
        self.add_hashes(&rows.hashes(columns));
    }

    pub fn add_hashes(&mut self, hashes: &[u128]) {
        *self = Self(self.0 + hashes.len() as u64, hashes.iter().fold(self.1, |sum, hash| sum.wrapping_add(*hash)));
    }
}
