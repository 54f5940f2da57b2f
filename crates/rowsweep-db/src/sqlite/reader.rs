//! Turns result rows into columns. Each value keeps its own storage class, whatever its column declares.

use std::borrow::Cow;

use rowsweep_core::{Kind, Real, Result, RowsBuilder, Value};
use rusqlite::types::ValueRef;
use rusqlite::{Params, Statement};

use super::classify;
use crate::Sink;

/// Doubles hold every integer up to here.
const EXACT_INTEGERS: u64 = 1 << 53;

pub(super) struct Reader<'a> {
    kinds: Vec<Kind>,
    builder: RowsBuilder,
    sink: Sink<'a>,
    count: u64,
}

impl<'a> Reader<'a> {
    pub fn new(kinds: Vec<Kind>, sink: Sink<'a>) -> Self {
        Self { builder: RowsBuilder::new(kinds.iter().copied()), kinds, sink, count: 0 }
    }

    pub fn read(&mut self, statement: &mut Statement, parameters: impl Params) -> Result<()> {
        let mut rows = statement.query(parameters).map_err(classify)?;
        while let Some(row) = rows.next().map_err(classify)? {
            let mut bytes = 8 * self.kinds.len();
            for (at, (column, &kind)) in self.builder.columns.iter_mut().zip(&self.kinds).enumerate() {
                match row.get_ref(at).map_err(classify)? {
                    ValueRef::Null => column.push(Value::Null),
                    // A NUMERIC column stores 2.0 as 2, and will again when the row is restored.
                    ValueRef::Integer(number) if kind == Kind::Double && number.unsigned_abs() <= EXACT_INTEGERS => {
                        column.push(Value::Real(Real::new(number as f64)));
                    }
                    ValueRef::Integer(number) => column.push(Value::Int(number)),
                    ValueRef::Real(number) => column.push(Value::Real(Real::new(number))),
                    ValueRef::Text(text) => {
                        bytes += text.len();
                        column.push(Value::Text(Cow::Borrowed(text)));
                    }
                    ValueRef::Blob(blob) => {
                        bytes += blob.len();
                        column.push(Value::Blob(Cow::Borrowed(blob)));
                    }
                }
            }
            self.count += 1;
            self.builder.end_row(bytes)?.map_or(Ok(()), &mut *self.sink)?;
        }
        Ok(())
    }

    /// Hands over the last rows, and returns how many there were in all.
    pub fn finish(mut self) -> Result<u64> {
        self.builder.finish()?.map_or(Ok(()), self.sink)?;
        Ok(self.count)
    }
}
