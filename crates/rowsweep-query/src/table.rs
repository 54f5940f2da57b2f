//! A store's tables, by their source names.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanArray, new_null_array};
use datafusion::arrow::compute::{cast, concat};
use datafusion::arrow::datatypes::{DataType, Field, Schema as ArrowSchema, SchemaRef};
use datafusion::catalog::{MemorySchemaProvider, Session, TableProvider};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, DFSchema, ScalarValue, TableReference};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result as Fused;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::Statement;
use rowsweep_core::words::nearest;
use rowsweep_core::{EXACT_COLUMN, Error, Result, Schema, Table, TableName};
use rowsweep_store::{State, Store, Stored, Subset};

use crate::columns::common_type;
use crate::scan::Scan;
use crate::{explained, external};

/// Where each row lies: the place of its piece among the table's, and its own in the piece.
pub(crate) const PIECE: &str = "_rowsweep_piece";
pub(crate) const ROW: &str = "_rowsweep_row";

/// A store as of one moment.
pub(crate) struct Archive {
    pub store: Arc<Store>,
    pub state: Arc<State>,
    pub shown: Subset,
    pub schema: Schema,
    /// The table that also has [`PIECE`] and [`ROW`].
    located: Option<TableName>,
}

impl Archive {
    pub fn new(store: &Arc<Store>, state: &Arc<State>, located: Option<&TableName>) -> Result<Arc<Self>> {
        let (shown, schema, located) = (store.shown(state)?, state.source_schema(), located.cloned());
        Ok(Arc::new(Self { store: store.clone(), state: state.clone(), shown, schema, located }))
    }

    pub fn pieces_of(&self, table: &TableName) -> Vec<Stored<'_>> {
        let mut pieces = self.state.pieces();
        pieces.retain(|stored| stored.shape.table == *table && self.shown.contains_key(&stored.piece.id()));
        pieces
    }

    /// If all tables are in one schema, they need not be qualified by it.
    pub fn default_schema(&self) -> &str {
        let mut schemas = self.schema.tables.iter().map(|table| table.name.schema.as_deref().unwrap_or("public"));
        schemas.next().filter(|first| schemas.all(|other| other == *first)).unwrap_or("public")
    }

    pub fn reference(&self, table: &TableName) -> TableReference {
        TableReference::partial(table.schema.as_deref().unwrap_or("public"), table.name.as_str())
    }

    /// The tables that a statement names, or all for one that lists them, and whether it does.
    pub fn named_by(&self, context: &SessionContext, statement: &Statement) -> Result<(Vec<Arc<Table>>, bool)> {
        let named = context.state().resolve_table_references(statement).map_err(explained)?;
        let lists_tables = named.iter().any(|name| name.schema() == Some("information_schema"));
        let is = |name: &TableReference, table: &Table| {
            let own = self.reference(&table.name);
            name.table() == own.table() && Some(name.schema().unwrap_or(self.default_schema())) == own.schema()
        };
        let is_known = |name: &&TableReference| {
            self.schema.tables.iter().any(|table| is(name, table)) || context.table_function(name.table()).is_ok()
        };
        if let Some(unknown) = named.iter().find(|name| !lists_tables && !is_known(name)) {
            let near = nearest(unknown.table(), &self.schema.tables, |table| &table.name.name);
            return Err(Error::refused(format!("the store has no table {unknown}")).remedy(
                near.map_or("SHOW TABLES lists them.".to_owned(), |near| format!("Did you mean {}?", near.name)),
            ));
        }
        Ok((
            self.schema
                .tables
                .iter()
                .filter(|table| lists_tables || named.iter().any(|name| is(name, table)))
                .cloned()
                .collect(),
            lists_tables,
        ))
    }

    pub fn register(self: &Arc<Self>, context: &SessionContext, statement: &Statement) -> Result<()> {
        for table in &self.named_by(context, statement)?.0 {
            let reference = self.reference(&table.name);
            for (catalog, schema) in context.catalog("store").iter().zip(reference.schema()) {
                if catalog.schema(schema).is_none() {
                    catalog.register_schema(schema, Arc::new(MemorySchemaProvider::new())).map_err(explained)?;
                }
            }
            context.register_table(reference, Arc::new(ArchivedTable::new(self, table)?)).map_err(explained)?;
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(crate) struct ArchivedTable {
    pub archive: Arc<Archive>,
    pub name: TableName,
    schema: SchemaRef,
}

impl fmt::Debug for ArchivedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)
    }
}

/// Where a piece has a column of its table, if it does.
pub(crate) fn field_of(stored: &Stored, name: &str) -> Option<usize> {
    let own = stored.shape.columns.iter().position(|column| column.name == name);
    own.or((name == EXACT_COLUMN).then_some(stored.shape.columns.len()))
}

impl ArchivedTable {
    pub fn new(archive: &Arc<Archive>, table: &Table) -> Result<Self> {
        let (pieces, mut fields) = (archive.pieces_of(&table.name), Vec::new());
        for column in &table.columns {
            let data_type = common_type(&archive.store, &pieces, column, archive.schema.types_bind)?;
            fields.push(Field::new(&column.name, data_type, true));
        }
        // Such a value is NULL in its own column, which must not pass unseen.
        if pieces.iter().any(|stored| stored.piece.misfits) && table.position(EXACT_COLUMN).is_none() {
            fields.push(Field::new(EXACT_COLUMN, DataType::Utf8View, true));
        }
        if archive.located.as_ref() == Some(&table.name) {
            fields.extend([PIECE, ROW].map(|name| Field::new(name, DataType::UInt32, false)));
        }
        Ok(Self { archive: archive.clone(), name: table.name.clone(), schema: Arc::new(ArrowSchema::new(fields)) })
    }

    /// Each piece's least and greatest value of a column, in its type, or NULL where that is not known.
    fn bounds(&self, pieces: &[Stored], field: &Field) -> Result<[ArrayRef; 2]> {
        let mut ends = [Vec::new(), Vec::new()];
        for stored in pieces {
            let own = field_of(stored, field.name());
            let bounds = own.map(|own| self.archive.store.bounds(*stored, own)).transpose()?.flatten();
            // Another type may have another order.
            let is_alike = |own: &DataType| {
                own == field.data_type() || (own, field.data_type()) == (&DataType::Utf8, &DataType::Utf8View)
            };
            let [least, greatest] = match bounds.filter(|(least, _)| is_alike(least.data_type())) {
                Some((least, greatest)) => [cast(&least, field.data_type())?, cast(&greatest, field.data_type())?],
                None => [(); 2].map(|()| new_null_array(field.data_type(), 1)),
            };
            ends[0].push(least);
            ends[1].push(greatest);
        }
        let [least, greatest] = ends.map(|ends| concat(&ends.iter().map(AsRef::as_ref).collect::<Vec<_>>()));
        Ok([least?, greatest?])
    }

    /// What the files' footers say of those of these columns that are keys or times.
    fn statistics(&self, columns: &HashSet<String>) -> Result<PieceBounds> {
        let pieces = self.archive.pieces_of(&self.name);
        let has_bounds = |field: &&Arc<Field>| {
            let is_kept =
                |stored: &Stored| field_of(stored, field.name()).is_some_and(|at| stored.shape.has_bounds(at));
            columns.contains(field.name()) && pieces.iter().any(is_kept)
        };
        let bounds = self
            .schema
            .fields()
            .iter()
            .filter(has_bounds)
            .map(|field| Ok((field.name().clone(), self.bounds(&pieces, field)?)));
        Ok(PieceBounds { pieces: pieces.len(), bounds: bounds.collect::<Result<_>>()? })
    }
}

#[async_trait]
impl TableProvider for ArchivedTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Fused<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&[usize]>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Fused<Arc<dyn ExecutionPlan>> {
        let mut wanted = vec![true; self.archive.pieces_of(&self.name).len()];
        if let Some(filter) = conjunction(filters.iter().cloned()) {
            let columns: HashSet<String> = filter.column_refs().into_iter().map(|column| column.name.clone()).collect();
            let filter = session.create_physical_expr(filter, &DFSchema::try_from(self.schema.clone())?)?;
            if let Some(pruner) = PruningPredicateBuilder::new().with_file_schema(self.schema.clone()).build(filter) {
                let table = self.clone();
                let statistics = tokio::task::spawn_blocking(move || table.statistics(&columns)).await;
                let statistics =
                    statistics.map_err(|error| Error::store(error.to_string())).flatten().map_err(external)?;
                wanted = pruner.prune(&statistics)?;
            }
        }
        let schema =
            projection.map_or_else(|| Ok(self.schema.clone()), |columns| self.schema.project(columns).map(Arc::new))?;
        Ok(DataSourceExec::from_data_source(Scan::new(self, schema, &wanted, session.config().target_partitions())))
    }
}

struct PieceBounds {
    pieces: usize,
    bounds: Vec<(String, [ArrayRef; 2])>,
}

impl PieceBounds {
    fn end(&self, column: &Column, end: usize) -> Option<ArrayRef> {
        self.bounds.iter().find(|(name, _)| *name == column.name).map(|(_, ends)| ends[end].clone())
    }
}

impl PruningStatistics for PieceBounds {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.end(column, 0)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.end(column, 1)
    }

    fn num_containers(&self) -> usize {
        self.pieces
    }

    fn null_counts(&self, _column: &Column) -> Option<ArrayRef> {
        None
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        None
    }

    fn contained(&self, _column: &Column, _values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
