//! A view on each Delta table, which has the columns that the embedded engine shows.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::datasource::TableProvider;
use rowsweep_core::words::double_quoted;
use rowsweep_core::{EXACT_COLUMN, Error, Kind, Result};

use crate::table::ArchivedTable;

pub(super) fn text(value: &str) -> String {
    format!("'{}'", value.replace('\'', "''"))
}

fn sql_type(data_type: &DataType) -> Option<String> {
    let name = match data_type {
        DataType::Decimal128(digits, scale) => return Some(format!("decimal({digits},{scale})")),
        DataType::Boolean => "boolean",
        DataType::Int64 => "bigint",
        DataType::Float32 => "real",
        DataType::Float64 => "double",
        DataType::Date32 => "date",
        DataType::Timestamp(_, None) => "timestamp(6)",
        DataType::Timestamp(..) => "timestamp(6) with time zone",
        DataType::Binary => "varbinary",
        DataType::Utf8View => "varchar",
        _ => return None,
    };
    Some(name.to_owned())
}

/// A column whose type has changed is several in Delta, of which each row has one.
fn column(table: &ArchivedTable, field: &Field) -> Result<String> {
    let too_wide = || {
        Error::refused(format!("{}.{} has numbers of more than Trino's 38 digits", table.name, field.name()))
            .remedy("Leave out --engine.")
    };
    let (sql_type, mut parts) = (sql_type(field.data_type()).ok_or_else(too_wide)?, Vec::new());
    for shape in table.archive.pieces_of(&table.name).iter().map(|stored| stored.shape) {
        let Some(at) = shape.columns.iter().position(|own| own.name == *field.name()) else { continue };
        let own = double_quoted(&shape.fields[at]);
        let part = match (shape.columns[at].kind, field.data_type()) {
            (Kind::Text, DataType::Binary) => format!("to_utf8({own})"),
            _ => format!("CAST({own} AS {sql_type})"),
        };
        parts.extend((!parts.contains(&part)).then_some(part));
    }
    let value = match &parts[..] {
        [] if field.name() == EXACT_COLUMN => double_quoted(EXACT_COLUMN),
        [] => format!("CAST(NULL AS {sql_type})"),
        [only] => only.clone(),
        _ => format!("coalesce({})", parts.join(", ")),
    };
    Ok(format!("{value} AS {}", double_quoted(field.name())))
}

/// `delta` is the registered table. One that has no rows needs none.
pub(super) fn definition(table: &ArchivedTable, delta: Option<&str>) -> Result<String> {
    let columns = table.schema().fields().iter().map(|field| column(table, field)).collect::<Result<Vec<_>>>()?;
    Ok(format!(
        "SELECT {} {}",
        columns.join(", "),
        delta.map_or("WHERE false".to_owned(), |delta| format!("FROM {delta}"))
    ))
}
