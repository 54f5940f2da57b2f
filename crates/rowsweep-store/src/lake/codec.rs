//! Rows to Parquet row groups and back. Files are joined from row groups without decoding them.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{KeyValue, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use rowsweep_core::{Kind, Rows, Value};

use crate::{Bounds, Shape};

/// One row group, apart from its file.
#[derive(Clone)]
pub(crate) struct Group {
    pub bytes: Bytes,
    /// The footer of the file that it came from, and its place there.
    pub footer: Arc<ParquetMetaData>,
    pub place: usize,
}

fn general(error: impl ToString) -> ParquetError {
    ParquetError::General(error.to_string())
}

/// The bytes of its file that a row group takes.
pub(crate) fn extent(group: &RowGroupMetaData) -> Range<u64> {
    let start = group.columns().first().map_or(0, |column| column.byte_range().0);
    start..start + group.compressed_size().unsigned_abs()
}

impl Group {
    fn metadata(&self) -> &RowGroupMetaData {
        self.footer.row_group(self.place)
    }

    fn columns(&self) -> Columns {
        Columns(vec![(extent(self.metadata()).start, self.bytes.clone())])
    }
}

fn properties(shape: &Shape, rows: &Rows) -> Result<WriterProperties> {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
        .set_max_row_group_row_count(None)
        .set_offset_index_disabled(true)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_dictionary_enabled(false);
    for (at, (field, column)) in shape.fields.iter().zip(&shape.columns).enumerate() {
        let path = ColumnPath::from(field.as_str());
        if shape.has_bounds(at) {
            properties = properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::Chunk);
        }
        if column.kind != Kind::Bool && repeats_much(rows, at) {
            properties = properties.set_column_dictionary_enabled(path, true);
        } else if is_whole_number(column.kind) {
            properties = properties.set_column_encoding(path, Encoding::DELTA_BINARY_PACKED);
        }
    }
    Ok(properties.build())
}

/// Whether Parquet has it as an integer. Packing those is quicker, and smaller, than leaving their zeros to zstd.
fn is_whole_number(kind: Kind) -> bool {
    matches!(kind, Kind::Int | Kind::Decimal(..=18, _)) || kind.is_time()
}

/// A dictionary costs a hash for each value, and repays that only where values are few.
fn repeats_much(rows: &Rows, column: usize) -> bool {
    const SAMPLE: usize = 256;
    let sample = (0..rows.len()).step_by(rows.len().div_ceil(SAMPLE).max(1));
    // The start of a long value tells enough.
    let start = |row| match rows.value(row, column) {
        Value::Text(Cow::Borrowed(bytes)) | Value::Blob(Cow::Borrowed(bytes)) => {
            Value::Blob(bytes[..bytes.len().min(1024)].into())
        }
        other => other,
    };
    let distinct: HashSet<_> = sample.clone().map(start).collect();
    distinct.len() * 4 <= sample.len()
}

pub(crate) fn encode(shape: &Shape, rows: &Rows) -> Result<Group> {
    let schema = shape.arrow_schema();
    let options = ArrowWriterOptions::new().with_properties(properties(shape, rows)?).with_skip_arrow_metadata(true);
    let mut file = Vec::new();
    let mut writer = ArrowWriter::try_new_with_options(&mut file, schema.clone(), options)?;
    writer.write(&rows.to_batch(&schema).map_err(general)?)?;
    let footer = writer.close()?;
    let [group] = footer.row_groups() else { return Err(general("a piece must be one row group")) };
    let Range { start, end } = extent(group);
    Ok(Group { bytes: Bytes::from(file).slice(start as usize..end as usize), footer: Arc::new(footer), place: 0 })
}

/// Some ascending fields of a row group, from a `source` that has at least their bytes.
pub(crate) fn scan(
    source: Columns,
    (footer, place): (&Arc<ParquetMetaData>, usize),
    schema: SchemaRef,
    fields: &[usize],
) -> Result<RecordBatch> {
    let metadata = ArrowReaderMetadata::try_new(footer.clone(), ArrowReaderOptions::new().with_schema(schema))?;
    let mut batches = ParquetRecordBatchReaderBuilder::new_with_metadata(source, metadata)
        .with_row_groups(vec![place])
        .with_projection(ProjectionMask::leaves(footer.file_metadata().schema_descr(), fields.iter().copied()))
        .with_batch_size(footer.row_group(place).num_rows().unsigned_abs() as usize)
        .build()?;
    Ok(batches.next().ok_or_else(|| general("the row group is empty"))??)
}

pub(crate) fn decode(shape: &Shape, group: &Group) -> Result<Rows> {
    let all: Vec<usize> = (0..=shape.columns.len()).collect();
    Rows::from_batch(&scan(group.columns(), (&group.footer, group.place), shape.arrow_schema(), &all)?).map_err(general)
}

pub(crate) fn bounds(shape: &Shape, footer: &ParquetMetaData, place: usize, field: usize) -> Result<Bounds> {
    let schema = shape.arrow_schema();
    let columns = footer.file_metadata().schema_descr();
    let converter = StatisticsConverter::try_new(schema.field(field).name(), &schema, columns)?;
    Ok((converter.row_group_mins([footer.row_group(place)])?, converter.row_group_maxes([footer.row_group(place)])?))
}

/// Some columns of a row group, each with the offset that it had in its file.
pub(crate) struct Columns(pub Vec<(u64, Bytes)>);

impl Length for Columns {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(start, bytes)| start + bytes.len() as u64)
    }
}

impl Columns {
    fn from(&self, start: u64) -> Result<Bytes> {
        let (first, bytes) =
            self.0.iter().rfind(|(first, _)| *first <= start).ok_or_else(|| general("a stray read"))?;
        Ok(bytes.slice(((start - first) as usize).min(bytes.len())..))
    }
}

impl ChunkReader for Columns {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(self.from(start)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.from(start)?.get_bytes(0, length)
    }
}

/// The footer lists a hash for each column of each row group, so that one column can be checked by itself.
const COLUMN_HASHES: &str = "rowsweep.column_hashes";
const HASH_DIGITS: usize = 16;

fn column_hash(bytes: &[u8]) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(bytes))
}

pub(crate) fn is_sound(footer: &ParquetMetaData, place: usize, field: usize, bytes: &[u8]) -> bool {
    let start = (place * footer.row_group(place).num_columns() + field) * HASH_DIGITS;
    let listed = footer.file_metadata().key_value_metadata().into_iter().flatten();
    let hashes = listed.filter(|pair| pair.key == COLUMN_HASHES).find_map(|pair| pair.value.as_deref());
    hashes.and_then(|hashes| hashes.get(start..start + HASH_DIGITS)) == Some(&column_hash(bytes))
}

/// Makes a whole file of row groups that have one shape.
pub(crate) struct Joiner {
    writer: SerializedFileWriter<Vec<u8>>,
    hashes: String,
}

impl Joiner {
    /// It has `room` for so many bytes before it must move them.
    pub fn new(first: &Group, room: usize) -> Result<Self> {
        let schema = first.metadata().schema_descr().root_schema_ptr();
        let properties = WriterProperties::builder()
            .set_offset_index_disabled(true)
            .set_statistics_enabled(EnabledStatistics::Chunk);
        let writer = SerializedFileWriter::new(Vec::with_capacity(room), schema, Arc::new(properties.build()))?;
        Ok(Self { writer, hashes: String::new() })
    }

    pub fn push(&mut self, group: &Group) -> Result<()> {
        let (mut joined, source) = (self.writer.next_row_group()?, group.columns());
        for column in group.metadata().columns() {
            let written = ColumnCloseResult {
                bytes_written: column.compressed_size().unsigned_abs(),
                rows_written: group.metadata().num_rows().unsigned_abs(),
                metadata: column.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            joined.append_column(&source, written)?;
            self.hashes += &column_hash(&source.get_bytes(column.byte_range().0, column.byte_range().1 as usize)?);
        }
        joined.close().map(drop)
    }

    pub fn finish(mut self) -> Result<Bytes> {
        self.writer.append_key_value_metadata(KeyValue::new(COLUMN_HASHES.to_owned(), self.hashes));
        Ok(self.writer.into_inner()?.into())
    }
}

/// Parses the bytes that follow a file's last row group.
pub(crate) fn parse_footer(tail: &[u8]) -> Result<Arc<ParquetMetaData>> {
    const LENGTH_AND_MAGIC: usize = 8;
    Ok(Arc::new(ParquetMetaDataReader::decode_metadata(&tail[..tail.len().saturating_sub(LENGTH_AND_MAGIC)])?))
}
