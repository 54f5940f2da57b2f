//! Between a shape's rows and an archive table's, which has the same columns, then the exact values, the piece and
//! the row's number. A value that the archive's engine can't hold is kept among the exact values.

use rowsweep_core::{Error, Kind, Real, Result, Rows, RowsBuilder, Value, exact_from_json, exact_to_json};
use rowsweep_db::Database;
use rowsweep_store::Shape;

pub(super) fn to_stored(database: &dyn Database, shape: &Shape, rows: &Rows, piece: &Value) -> Result<Rows> {
    let kinds: Vec<Kind> = shape.columns.iter().map(|column| database.storage(column.kind).1).collect();
    let mut stored = RowsBuilder::new(kinds.iter().copied().chain([Kind::Text, Kind::Int, Kind::Int]));
    for row in 0..rows.len() {
        let mut misfits = Vec::new();
        for (at, (column, &kind)) in stored.columns.iter_mut().zip(&kinds).enumerate() {
            let (exact, mut typed) = (rows.value(row, at), rows.typed_value(row, at));
            if !database.can_hold(&typed) {
                typed = Value::Null;
            }
            misfits.extend((typed != exact).then_some((shape.fields[at].as_str(), exact)));
            column.push(match typed {
                Value::Bool(truth) if kind == Kind::Int => Value::Int(truth.into()),
                Value::Decimal(..) | Value::Date(_) | Value::Timestamp(_) if kind == Kind::Text => {
                    Value::text(typed.to_string())
                }
                typed => typed,
            });
        }
        let exact =
            exact_to_json(misfits.iter().map(|(field, value)| (*field, value))).map_or(Value::Null, Value::text);
        let own = [exact, piece.borrowed(), Value::Int(row as i64)];
        stored.columns[kinds.len()..].iter_mut().zip(own).for_each(|(column, value)| column.push(value));
        stored.end_row_uncut();
    }
    stored.finish()?.ok_or_else(|| Error::store("a piece has no rows"))
}

/// Adds the rows that `stored` means to `rows`. `None` if somebody has made them unreadable.
pub(super) fn from_stored(shape: &Shape, stored: &Rows, rows: &mut RowsBuilder) -> Option<()> {
    for row in 0..stored.len() {
        let misfits = match stored.value(row, shape.columns.len()) {
            Value::Text(json) => exact_from_json(&json)?,
            _ => Vec::new(),
        };
        for (at, (column, own)) in rows.columns.iter_mut().zip(&shape.columns).enumerate() {
            match (misfits.iter().find(|(field, _)| *field == shape.fields[at]), stored.value(row, at)) {
                (Some((_, exact)), _) => column.push(exact.borrowed()),
                (None, Value::Int(number)) if own.kind == Kind::Bool => column.push(Value::Bool(number != 0)),
                (None, Value::Real(real))
                    if own.kind == Kind::Float && Real::new((real.get() as f32).into()) != real =>
                {
                    return None;
                }
                (None, Value::Text(text)) => column.push(Value::parse(own.kind, &text)),
                (None, value) => column.push(value),
            }
        }
        rows.end_row_uncut();
    }
    Some(())
}
