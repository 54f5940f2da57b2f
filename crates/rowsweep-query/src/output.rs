//! A query's result, in each format. All of them are written as the rows come.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::properties::WriterProperties;
use rowsweep_core::words::{counted, printable, spreadsheet_text};
use rowsweep_core::{Error, Result};

/// A table's columns are as wide as the first so many rows need.
const ROWS_FOR_WIDTHS: usize = 1000;
/// A longer value is shown whole, and pushes the rest of its own line aside.
const MOST_PADDING: usize = 80;
const ROW_GROUP_BYTES: usize = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Table,
    Csv,
    /// An array, with an object for each row.
    Json,
    /// One object, with that array as `rows`.
    JsonObject,
    Parquet,
}

type Out<'a> = &'a mut (dyn Write + Send);

trait Writer: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;

    fn finish(self: Box<Self>) -> Result<()>;
}

fn unwritable(error: impl std::fmt::Display) -> Error {
    Error::refused(format!("could not write the result: {error}"))
}

/// Writes the batches that `produce` hands over, and returns how many rows they had.
pub(crate) fn write_all(
    format: Format,
    out: Out,
    produce: impl FnOnce(&mut (dyn FnMut(RecordBatch) -> Result<()> + Send)) -> Result<()>,
) -> Result<u64> {
    let (mut out, mut started, mut rows) = (Some(out), None, 0);
    produce(&mut |batch| {
        if let Some(out) = out.take() {
            started = Some(writer(format, &batch.schema(), out)?);
        }
        rows += batch.num_rows() as u64;
        started.iter_mut().try_for_each(|writer| writer.write(&batch))
    })?;
    started.map_or(Ok(()), |writer| writer.finish()).map(|()| rows)
}

fn writer<'a>(format: Format, schema: &SchemaRef, out: Out<'a>) -> Result<Box<dyn Writer + 'a>> {
    let names = schema.fields().iter().map(|field| field.name());
    Ok(match format {
        Format::Table => {
            let titles = names.map(|name| printable(name)).collect();
            let is_number = schema.fields().iter().map(|field| field.data_type().is_numeric()).collect();
            Box::new(Aligned { out, is_number, waiting: vec![titles], widths: Vec::new(), rows: 0 })
        }
        Format::Csv => {
            let mut csv = csv::Writer::from_writer(out);
            csv.write_record(names.map(|name| spreadsheet_text(name).into_owned())).map_err(unwritable)?;
            Box::new(csv)
        }
        Format::Json | Format::JsonObject => {
            let (start, end) = if format == Format::Json { ("[", "\n]\n") } else { ("{\"rows\": [", "\n]}\n") };
            out.write_all(start.as_bytes()).map_err(unwritable)?;
            let names = names.map(|name| serde_json::Value::from(name.as_str()).to_string()).collect();
            Box::new(Json { out, names, separator: "\n", end })
        }
        Format::Parquet => {
            let properties =
                WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::default())).build();
            let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
            Box::new(ArrowWriter::try_new_with_options(out, schema.clone(), options).map_err(unwritable)?)
        }
    })
}

/// A join's result may have one name twice, which JSON and Parquet can't. The later gets its table's name, or a number.
pub(crate) fn distinctly_named<'a>(columns: impl Iterator<Item = (Option<&'a str>, String, DataType)>) -> SchemaRef {
    let mut taken = HashSet::new();
    let fields = columns.enumerate().map(|(at, (table, name, data_type))| {
        let qualified = table.map(|table| format!("{table}.{name}"));
        let numbered = (at + 1..).map(|number| format!("{name}_{number}"));
        let free = [name.clone()].into_iter().chain(qualified).chain(numbered).find(|own| taken.insert(own.clone()));
        Field::new(free.unwrap_or(name), data_type, true)
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

pub(crate) fn renamed(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows())).with_match_field_names(false);
    Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)?)
}

/// Calls `visit` with the text of each row's values. NULL has none.
fn each_row(batch: &RecordBatch, mut visit: impl FnMut(&[Option<String>]) -> Result<()>) -> Result<()> {
    let options = FormatOptions::new();
    let formatters = batch
        .columns()
        .iter()
        .map(|column| ArrayFormatter::try_new(column, &options))
        .collect::<Result<Vec<_>, _>>()?;
    let nulls: Vec<_> = batch.columns().iter().map(|column| column.logical_nulls()).collect();
    let mut cells = vec![None::<String>; formatters.len()];
    for row in 0..batch.num_rows() {
        for ((cell, formatter), nulls) in cells.iter_mut().zip(&formatters).zip(&nulls) {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                *cell = None;
            } else {
                let text = cell.get_or_insert_default();
                text.clear();
                formatter.value(row).write(text)?;
            }
        }
        visit(&cells)?;
    }
    Ok(())
}

impl Writer for csv::Writer<Out<'_>> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        each_row(batch, |cells| {
            let texts = cells.iter().map(|cell| spreadsheet_text(cell.as_deref().unwrap_or("")));
            texts.into_iter().try_for_each(|text| self.write_field(text.as_bytes())).map_err(unwritable)?;
            self.write_record(None::<&[u8]>).map_err(unwritable)
        })
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.flush().map_err(unwritable)
    }
}

impl Writer for ArrowWriter<Out<'_>> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        ArrowWriter::write(self, batch).map_err(unwritable)?;
        if self.memory_size() > ROW_GROUP_BYTES { self.flush().map_err(unwritable) } else { Ok(()) }
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.into_inner().map_err(unwritable)?.flush().map_err(unwritable)
    }
}

struct Json<'a> {
    out: Out<'a>,
    names: Vec<String>,
    separator: &'static str,
    end: &'static str,
}

impl Writer for Json<'_> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let types: Vec<&DataType> = batch.schema_ref().fields().iter().map(|field| field.data_type()).collect();
        let mut line = Vec::new();
        each_row(batch, |cells| {
            line.clear();
            line.extend(std::mem::replace(&mut self.separator, ",\n").as_bytes().iter().chain(b"{"));
            for (at, cell) in cells.iter().enumerate() {
                line.extend([if at == 0 { "" } else { ", " }, &self.names[at], ": "].map(str::as_bytes).concat());
                // NaN and infinity are no numbers to JSON.
                let is_bare = |text: &str| match types[at] {
                    DataType::Boolean => true,
                    other => other.is_numeric() && text.ends_with(|c: char| c.is_ascii_digit()),
                };
                match cell {
                    Some(text) if is_bare(text) => line.extend(text.as_bytes()),
                    _ => serde_json::to_writer(&mut line, cell).map_err(unwritable)?,
                }
            }
            line.push(b'}');
            self.out.write_all(&line).map_err(unwritable)
        })
    }

    fn finish(self: Box<Self>) -> Result<()> {
        self.out.write_all(self.end.as_bytes()).and_then(|()| self.out.flush()).map_err(unwritable)
    }
}

struct Aligned<'a> {
    out: Out<'a>,
    is_number: Vec<bool>,
    /// The titles come first.
    waiting: Vec<Vec<String>>,
    widths: Vec<usize>,
    rows: u64,
}

impl Aligned<'_> {
    fn write_waiting(&mut self) -> std::io::Result<()> {
        if self.widths.is_empty() {
            let width = |column: usize| self.waiting.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
            self.widths = (0..self.is_number.len()).map(|column| width(column).min(MOST_PADDING)).collect();
            self.waiting.insert(1, self.widths.iter().map(|&width| "─".repeat(width)).collect());
        }
        for row in self.waiting.drain(..) {
            let cells = row.iter().zip(&self.widths).zip(&self.is_number);
            let cells = cells.map(
                |((cell, &width), &is_number)| {
                    if is_number { format!("{cell:>width$}") } else { format!("{cell:<width$}") }
                },
            );
            writeln!(self.out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}

impl Writer for Aligned<'_> {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        each_row(batch, |cells| {
            self.rows += 1;
            self.waiting.push(cells.iter().map(|cell| cell.as_deref().map_or("NULL".to_owned(), printable)).collect());
            if self.waiting.len() > ROWS_FOR_WIDTHS { self.write_waiting().map_err(unwritable) } else { Ok(()) }
        })
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.write_waiting().map_err(unwritable)?;
        writeln!(self.out, "({})", counted(self.rows, "row")).and_then(|()| self.out.flush()).map_err(unwritable)
    }
}
