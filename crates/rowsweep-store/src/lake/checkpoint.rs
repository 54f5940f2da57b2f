//! A Delta checkpoint: the actions that a table's log adds up to, as Parquet. It spares readers years of commits.

use std::error::Error;
use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::Value;

type Outcome<T> = Result<T, Box<dyn Error>>;

const ENDING: &str = ".checkpoint.parquet";

pub(super) fn name(version: u64) -> String {
    format!("{version:020}{ENDING}")
}

pub(super) fn version_of(name: &str) -> Option<u64> {
    name.strip_suffix(ENDING)?.parse().ok()
}

fn schema() -> Arc<Schema> {
    let field = |name: &str, data_type| Field::new(name, data_type, true);
    let [text, int, long] =
        [DataType::Utf8, DataType::Int32, DataType::Int64].map(|own| move |name: &str| field(name, own.clone()));
    let list = |name: &str| Field::new_list(name, text("element"), true);
    let map =
        |name: &str| Field::new_map(name, "key_value", text("key").with_nullable(false), text("value"), false, true);
    let group = |name: &str, fields: Vec<Field>| Field::new_struct(name, fields, true);
    let (format, data_change) =
        (group("format", vec![text("provider"), map("options")]), field("dataChange", DataType::Boolean));
    Arc::new(Schema::new(vec![
        group(
            "protocol",
            vec![int("minReaderVersion"), int("minWriterVersion"), list("readerFeatures"), list("writerFeatures")],
        ),
        group(
            "metaData",
            vec![text("id"), format, text("schemaString"), list("partitionColumns"), map("configuration")],
        ),
        group(
            "add",
            vec![
                text("path"),
                map("partitionValues"),
                long("size"),
                long("modificationTime"),
                data_change.clone(),
                text("stats"),
            ],
        ),
        group("remove", vec![text("path"), long("deletionTimestamp"), data_change]),
    ]))
}

pub(super) fn encode(actions: &[Value]) -> Outcome<Bytes> {
    let mut decoder = arrow_json::ReaderBuilder::new(schema()).with_batch_size(actions.len()).build_decoder()?;
    decoder.serialize(actions)?;
    let mut writer = ArrowWriter::try_new(Vec::new(), schema(), None)?;
    decoder.flush()?.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.into_inner()?.into())
}

/// The actions, one on each line.
pub(super) fn decode(bytes: Bytes) -> Outcome<String> {
    let mut lines = arrow_json::LineDelimitedWriter::new(Vec::new());
    for batch in ParquetRecordBatchReaderBuilder::try_new(bytes)?.build()? {
        lines.write(&batch?)?;
    }
    lines.finish()?;
    Ok(String::from_utf8(lines.into_inner())?)
}
