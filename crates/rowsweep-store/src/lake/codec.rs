//! Rows to Parquet row groups and back. Files are joined from row groups without decoding them.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;
use rowsweep_core::{Kind, Rows};

use crate::Shape;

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
}

impl Length for Group {
    fn len(&self) -> u64 {
        extent(self.metadata()).end
    }
}

/// Serves a row group's bytes at the offsets that they had in their file.
impl ChunkReader for Group {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(self.get_bytes(start, self.len().saturating_sub(start) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        let start =
            start.checked_sub(extent(self.metadata()).start).ok_or_else(|| general("a read before the row group"))?;
        self.bytes.get_bytes(start, length)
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
        // Readers skip row groups by keys and times.
        if shape.key.contains(&at) || column.kind.is_time() {
            properties = properties.set_column_statistics_enabled(path.clone(), EnabledStatistics::Chunk);
        }
        if column.kind != Kind::Bool && repeats_much(rows, at) {
            properties = properties.set_column_dictionary_enabled(path, true);
        }
    }
    Ok(properties.build())
}

/// A dictionary costs a hash for each value, and repays that only where values are few.
fn repeats_much(rows: &Rows, column: usize) -> bool {
    const SAMPLE: usize = 256;
    let sample = (0..rows.len()).step_by(rows.len().div_ceil(SAMPLE).max(1));
    let distinct: std::collections::HashSet<_> = sample.clone().map(|row| rows.value(row, column)).collect();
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

pub(crate) fn decode(shape: &Shape, group: &Group) -> Result<Rows> {
    let options = ArrowReaderOptions::new().with_schema(shape.arrow_schema());
    let metadata = ArrowReaderMetadata::try_new(group.footer.clone(), options)?;
    let mut batches = ParquetRecordBatchReaderBuilder::new_with_metadata(group.clone(), metadata)
        .with_row_groups(vec![group.place])
        .with_batch_size(group.metadata().num_rows().unsigned_abs() as usize)
        .build()?;
    Rows::from_batch(&batches.next().ok_or_else(|| general("the row group is empty"))??).map_err(general)
}

/// A whole file of these row groups, which have one shape. Each is dropped once it is in.
pub(crate) fn join(groups: Vec<Group>) -> Result<Bytes> {
    let schema =
        groups.first().ok_or_else(|| general("a file needs a row group"))?.metadata().schema_descr().root_schema_ptr();
    let properties =
        WriterProperties::builder().set_offset_index_disabled(true).set_statistics_enabled(EnabledStatistics::Chunk);
    let mut file = Vec::with_capacity(groups.iter().map(|group| group.bytes.len() + (8 << 10)).sum());
    let mut writer = SerializedFileWriter::new(&mut file, schema, Arc::new(properties.build()))?;
    for group in groups {
        let mut joined = writer.next_row_group()?;
        for column in group.metadata().columns() {
            let written = ColumnCloseResult {
                bytes_written: column.compressed_size().unsigned_abs(),
                rows_written: group.metadata().num_rows().unsigned_abs(),
                metadata: column.clone(),
                bloom_filter: None,
                column_index: None,
                offset_index: None,
            };
            joined.append_column(&group, written)?;
        }
        joined.close()?;
    }
    writer.close()?;
    Ok(file.into())
}

/// Parses the bytes that follow a file's last row group.
pub(crate) fn parse_footer(tail: &[u8]) -> Result<Arc<ParquetMetaData>> {
    const LENGTH_AND_MAGIC: usize = 8;
    Ok(Arc::new(ParquetMetaDataReader::decode_metadata(&tail[..tail.len().saturating_sub(LENGTH_AND_MAGIC)])?))
}
