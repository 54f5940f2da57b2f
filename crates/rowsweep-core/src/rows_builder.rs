use std::sync::Arc;

use arrow_array::builder::{
    ArrayBuilder, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Float32Builder, Float64Builder,
    Int64Builder, StringBuilder, TimestampMicrosecondBuilder,
};
use arrow_array::{Array, ArrayRef, BinaryArray, StringArray};

use crate::rows::Misfits;
use crate::{Kind, Result, Rows, Value};

/// Streams are cut into chunks of about this size, which is what bounds memory.
const CHUNK_BYTES: usize = 6 << 20;

/// Gathers the values of one column. What the column's type can't hold is set aside, exactly.
pub struct ColumnBuilder {
    typed: Typed,
    misfits: Vec<(usize, Value<'static>)>,
    misfit_bytes: usize,
}

enum Typed {
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Float(Float32Builder),
    Double(Float64Builder),
    Decimal(Decimal128Builder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    /// Bytes until the end, when one pass checks that they are UTF-8.
    Text(BinaryBuilder),
    Binary(BinaryBuilder),
}

/// Runs the same expression on whichever builder the column has.
macro_rules! with_builder {
    ($typed:expr, $builder:ident => $body:expr) => {
        match $typed {
            Typed::Bool($builder) => $body,
            Typed::Int($builder) => $body,
            Typed::Float($builder) => $body,
            Typed::Double($builder) => $body,
            Typed::Decimal($builder) => $body,
            Typed::Date($builder) => $body,
            Typed::Timestamp($builder) => $body,
            Typed::Text($builder) | Typed::Binary($builder) => $body,
        }
    };
}

impl ColumnBuilder {
    fn new(kind: Kind) -> Self {
        let typed = match kind {
            Kind::Bool => Typed::Bool(BooleanBuilder::new()),
            Kind::Int => Typed::Int(Int64Builder::new()),
            Kind::Float => Typed::Float(Float32Builder::new()),
            Kind::Double => Typed::Double(Float64Builder::new()),
            Kind::Decimal(..) => Typed::Decimal(Decimal128Builder::new().with_data_type(kind.data_type())),
            Kind::Date => Typed::Date(Date32Builder::new()),
            Kind::Timestamp | Kind::TimestampTz => {
                Typed::Timestamp(TimestampMicrosecondBuilder::new().with_data_type(kind.data_type()))
            }
            Kind::Text => Typed::Text(BinaryBuilder::new()),
            Kind::Binary => Typed::Binary(BinaryBuilder::new()),
        };
        Self { typed, misfits: Vec::new(), misfit_bytes: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, value: Value<'_>) {
        match (&mut self.typed, &value) {
            (Typed::Int(builder), Value::Int(v)) => builder.append_value(*v),
            (Typed::Text(builder), Value::Text(v)) | (Typed::Binary(builder), Value::Blob(v)) => {
                builder.append_value(v)
            }
            (Typed::Decimal(builder), Value::Decimal(v, _)) => builder.append_value(*v),
            (Typed::Date(builder), Value::Date(v)) => builder.append_value(*v),
            (Typed::Timestamp(builder), Value::Timestamp(v)) => builder.append_value(*v),
            (Typed::Double(builder), Value::Real(v)) => builder.append_value(v.get()),
            (Typed::Float(builder), Value::Real(v)) => builder.append_value(v.get() as f32),
            (Typed::Bool(builder), Value::Bool(v)) => builder.append_value(*v),
            _ => self.push_null_or_misfit(value),
        }
    }

    /// For readers of the typed column a misfit is NULL, unless the column can show it truthfully.
    fn push_null_or_misfit(&mut self, value: Value<'_>) {
        let row = with_builder!(&self.typed, builder => builder.len());
        match (&mut self.typed, &value) {
            (Typed::Text(builder), Value::Int(_) | Value::Real(_)) => builder.append_value(value.to_string()),
            (typed, _) => with_builder!(typed, builder => builder.append_null()),
        }
        if !value.is_null() {
            self.misfit_bytes += 128 + if let Value::Text(v) | Value::Blob(v) = &value { 3 * v.len() } else { 0 };
            self.misfits.push((row, value.into_owned()));
        }
    }

    fn bytes(&self, rows: usize) -> usize {
        let typed = match &self.typed {
            Typed::Text(builder) | Typed::Binary(builder) => builder.values_slice().len() + 4 * rows,
            Typed::Decimal(_) => 16 * rows,
            _ => 8 * rows,
        };
        typed + self.misfit_bytes
    }

    fn finish(&mut self, column: usize, misfits: &mut Misfits) -> ArrayRef {
        let array: ArrayRef = match &mut self.typed {
            Typed::Text(builder) => Arc::new(into_text(builder.finish(), &mut self.misfits)),
            typed => with_builder!(typed, builder => Arc::new(builder.finish())),
        };
        misfits.extend(self.misfits.drain(..).map(|(row, value)| ((row, column), value)));
        self.misfit_bytes = 0;
        array
    }
}

fn into_text(bytes: BinaryArray, misfits: &mut Vec<(usize, Value<'static>)>) -> StringArray {
    StringArray::try_from_binary(bytes.clone()).unwrap_or_else(|_| {
        let mut text = StringBuilder::with_capacity(bytes.len(), bytes.value_data().len());
        for (row, value) in bytes.iter().enumerate() {
            text.append_option(value.map(String::from_utf8_lossy));
            if let Some(invalid) = value.filter(|value| str::from_utf8(value).is_err()) {
                misfits.push((row, Value::text(invalid)));
            }
        }
        text.finish()
    })
}

/// Gathers rows, and hands them on in chunks of bounded size.
pub struct RowsBuilder {
    pub columns: Vec<ColumnBuilder>,
    rows: usize,
    /// Adding up the columns' sizes costs as much as a small row, so it is done only when it could matter.
    unmeasured_bytes: usize,
}

impl RowsBuilder {
    pub fn new(kinds: impl IntoIterator<Item = Kind>) -> Self {
        Self { columns: kinds.into_iter().map(ColumnBuilder::new).collect(), rows: 0, unmeasured_bytes: 0 }
    }

    /// Adds a row, however large the rows so far are.
    pub fn push_row<'a>(&mut self, values: impl IntoIterator<Item = Value<'a>>) {
        self.columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value));
        self.end_row_uncut();
    }

    /// As `push_row`, for values that were pushed one by one.
    pub fn end_row_uncut(&mut self) {
        self.rows += 1;
    }

    /// Ends a row of about `bytes` bytes, and returns a chunk if that fills one.
    #[inline]
    pub fn end_row(&mut self, bytes: usize) -> Result<Option<Rows>> {
        self.rows += 1;
        self.unmeasured_bytes += bytes + 8;
        if self.unmeasured_bytes < CHUNK_BYTES / 64 {
            return Ok(None);
        }
        self.unmeasured_bytes = 0;
        let size: usize = self.columns.iter().map(|column| column.bytes(self.rows)).sum();
        if size < CHUNK_BYTES { Ok(None) } else { self.finish() }
    }

    /// The rows since the last chunk, if there are any.
    pub fn finish(&mut self) -> Result<Option<Rows>> {
        if std::mem::take(&mut self.rows) == 0 {
            return Ok(None);
        }
        let mut misfits = Misfits::new();
        let arrays = self.columns.iter_mut().enumerate().map(|(at, column)| column.finish(at, &mut misfits)).collect();
        Rows::new(arrays, misfits).map(Some)
    }
}

#[cfg(test)]
mod tests {
    use arrow_schema::{Field, Schema};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{EXACT_COLUMN, Real};

    fn any_value() -> impl Strategy<Value = Value<'static>> {
        prop_oneof![
            Just(Value::Null),
            any::<i64>().prop_map(Value::Int),
            any::<f64>().prop_map(|v| Value::Real(Real::new(v))),
            any::<String>().prop_map(Value::text),
            any::<Vec<u8>>().prop_map(Value::text),
            any::<Vec<u8>>().prop_map(|v| Value::Blob(v.into())),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(64) })]

        #[test]
        fn any_value_survives_any_column(values in prop::collection::vec(any_value(), 1..20)) {
            let kinds = [Kind::Int, Kind::Double, Kind::Text, Kind::Binary];
            let mut builder = RowsBuilder::new(kinds);
            for value in &values {
                builder.columns.iter_mut().for_each(|column| column.push(value.clone()));
                builder.end_row(0).unwrap();
            }
            let names = ["a", "b", "c", "d", EXACT_COLUMN].into_iter();
            let fields = names.zip(kinds.into_iter().chain([Kind::Text])).map(|(n, k)| Field::new(n, k.data_type(), true));
            let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
            let batch = builder.finish().unwrap().unwrap().to_batch(&schema).unwrap();
            let even_rows = Rows::from_batch(&batch).unwrap().filter(|row| row % 2 == 0).unwrap();
            for (row, value) in values.iter().step_by(2).enumerate() {
                for column in 0..kinds.len() {
                    prop_assert_eq!(&even_rows.value(row, column), value);
                }
            }
        }
    }

    #[test]
    fn large_values_are_cut_into_bounded_chunks() {
        let mut builder = RowsBuilder::new([Kind::Binary]);
        let megabyte = vec![7; 1 << 20];
        let chunks: Vec<Rows> = (0..30)
            .filter_map(|_| {
                builder.columns[0].push(Value::Blob(megabyte.as_slice().into()));
                builder.end_row(megabyte.len()).unwrap()
            })
            .collect();
        assert_eq!(chunks.iter().map(Rows::len).collect::<Vec<_>>(), [6; 5]);
    }
}
