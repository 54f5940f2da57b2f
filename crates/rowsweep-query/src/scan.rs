//! Reads some columns of some pieces of a table, as one stream for each core.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use datafusion::arrow::compute::{CastOptions, cast_with_options, filter_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source::DataSource;
use datafusion::error::Result as Fused;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::{DisplayFormatType, Partitioning};
use rowsweep_core::Result;
use rowsweep_store::{Stored, Text};

use crate::external;
use crate::table::{ArchivedTable, PIECE, ROW, field_of};

/// Fewer rows than this are read as one stream, and so come in the order of archiving.
const ROWS_PER_STREAM: usize = 100_000;
const ROWS_AHEAD: usize = 30_000;

#[derive(Debug, Clone)]
pub(crate) struct Scan {
    table: ArchivedTable,
    schema: SchemaRef,
    /// Places among the table's pieces.
    pieces: Vec<usize>,
    rows: usize,
    streams: usize,
}

impl Scan {
    pub fn new(table: &ArchivedTable, schema: SchemaRef, wanted: &[bool], cores: usize) -> Self {
        let (archive, pieces) = (&table.archive, (0..wanted.len()).filter(|&at| wanted[at]).collect::<Vec<_>>());
        let all = archive.pieces_of(&table.name);
        let rows: usize = pieces.iter().map(|&at| archive.shown[&all[at].piece.id()].len()).sum();
        Self { table: table.clone(), schema, pieces, rows, streams: (rows / ROWS_PER_STREAM).clamp(1, cores) }
    }

    /// Handing small pieces over one by one would cost more than reading them.
    fn pieces_ahead(&self) -> usize {
        (ROWS_AHEAD * self.pieces.len() / self.rows.max(1)).clamp(1, 16)
    }

    fn read(&self, stored: Stored, place: usize) -> Result<RecordBatch> {
        let (archive, count) = (&self.table.archive, stored.piece.rows);
        let mut fields: Vec<usize> =
            self.schema.fields().iter().filter_map(|field| field_of(&stored, field.name())).collect();
        fields.sort_unstable();
        let read = (!fields.is_empty()).then(|| archive.store.scan(stored, &fields, Text::Views)).transpose()?;
        let exactly = CastOptions { safe: false, ..CastOptions::default() };
        let columns = self.schema.fields().iter().map(|field| -> Result<ArrayRef> {
            let own = field_of(&stored, field.name()).and_then(|own| fields.binary_search(&own).ok());
            Ok(match (own.zip(read.as_ref()), field.name().as_str()) {
                (Some((at, read)), _) => cast_with_options(read.column(at), field.data_type(), &exactly)?,
                (None, PIECE) => Arc::new(UInt32Array::from_value(place as u32, count)),
                (None, ROW) => Arc::new(UInt32Array::from_iter_values(0..count as u32)),
                (None, _) => new_null_array(field.data_type(), count),
            })
        });
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), columns.collect::<Result<_>>()?, &options)?;
        let shown = &archive.shown[&stored.piece.id()];
        if shown.len() == count {
            return Ok(batch);
        }
        Ok(filter_record_batch(&batch, &BooleanArray::from_iter((0..count).map(|row| shown.contains(row))))?)
    }
}

impl DataSource for Scan {
    fn open(&self, stream: usize, _context: Arc<TaskContext>) -> Fused<SendableRecordBatchStream> {
        let mut builder = RecordBatchReceiverStream::builder(self.schema.clone(), self.pieces_ahead());
        let (scan, batches) = (self.clone(), builder.tx());
        builder.spawn_blocking(move || {
            let pieces = scan.table.archive.pieces_of(&scan.table.name);
            for &place in scan.pieces.iter().skip(stream).step_by(scan.streams) {
                // The query may have all that it needs.
                if batches.blocking_send(Ok(scan.read(pieces[place], place).map_err(external)?)).is_err() {
                    break;
                }
            }
            Ok(())
        });
        Ok(builder.build())
    }

    fn fmt_as(&self, _style: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "table={}, pieces={}", self.table.name, self.pieces.len())
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.streams)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(self.schema.clone())
    }

    /// A join keeps its smaller side in memory, which it tells by this.
    fn partition_statistics(&self, stream: Option<usize>) -> Fused<Arc<Statistics>> {
        let rows = stream.map_or(Precision::Exact(self.rows), |_| Precision::Inexact(self.rows / self.streams));
        Ok(Arc::new(Statistics::new_unknown(&self.schema).with_num_rows(rows)))
    }

    fn with_fetch(&self, _limit: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(&self, _projection: &ProjectionExprs) -> Fused<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Fused<TreeNodeRecursion>,
    ) -> Fused<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}
