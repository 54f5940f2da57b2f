//! Read-only SQL over a store, on DataFusion. It reads through the store, so it sees what the log says: each row once,
//! checked against its hash, in files or in archive tables.

mod columns;
mod floats;
mod output;
mod scan;
mod statement;
mod table;
mod trino;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{SchemaRef, UInt32Type};
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::execution::FunctionRegistry;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use futures_util::TryStreamExt;
use rowsweep_core::{Error, Result};
use rowsweep_store::{PieceId, RowSet, Search, State, Store, Subset, UNKNOWN_COLUMN};

pub use self::output::Format;
use self::table::Archive;
pub use self::trino::query_on_trino;

const CHECK_EVERY: Duration = Duration::from_millis(50);
/// Planning recurses over expressions.
const STACK_BYTES: usize = 64 << 20;

pub struct Query<'a> {
    pub sql: &'a str,
    pub format: Format,
    /// Past this, sorts and aggregates use temporary files, and a join fails.
    pub most_memory: u64,
    /// Stops the query by failing.
    pub check: &'a (dyn Fn() -> Result<()> + Sync),
}

/// Writes the result to `out` as it comes, and returns how many rows it had.
pub fn query(store: &Arc<Store>, query: &Query, out: &mut (dyn Write + Send)) -> Result<u64> {
    let archive = Archive::new(store, &store.state(), None)?;
    output::write_all(query.format, out, |write| execute(&archive, query.sql, query.most_memory, query.check, write))
}

/// The search of a `rowsweep_store::RowFilter`.
pub fn matching_rows(store: &Arc<Store>, state: &Arc<State>, search: &Search) -> Result<Subset> {
    let &Search { table, condition, most_memory, check } = search;
    let archive = Archive::new(store, state, Some(table))?;
    let sql = statement::selecting(&archive.reference(table), condition)?;
    let pieces: Vec<PieceId> = archive.pieces_of(table).iter().map(|stored| stored.piece.id()).collect();
    let mut flags: BTreeMap<u32, Vec<bool>> = BTreeMap::new();
    execute(&archive, &sql, most_memory, check, &mut |batch| {
        let [piece, row] = [0, 1].map(|column| batch.column(column).as_primitive::<UInt32Type>().values());
        for (&piece, &row) in piece.iter().zip(row) {
            flags.entry(piece).or_insert_with(|| vec![false; pieces[piece as usize].rows])[row as usize] = true;
        }
        Ok(())
    })
    .map_err(|error| error.context(format!("the condition {condition:?} does not work on {table}")))?;
    Ok(flags.into_iter().map(|(piece, flags)| (pieces[piece as usize], RowSet::from_flags(flags))).collect())
}

/// `receive` gets at least one batch, which may be empty.
fn execute(
    archive: &Arc<Archive>,
    sql: &str,
    most_memory: u64,
    check: &(dyn Fn() -> Result<()> + Sync),
    receive: &mut (dyn FnMut(RecordBatch) -> Result<()> + Send),
) -> Result<()> {
    with_deep_stack(|| {
        let (context, statement) = (context(archive, most_memory)?, statement::parse(sql, archive)?);
        archive.register(&context, &statement)?;
        let runtime =
            tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_time().build()?;
        let outcome = runtime.block_on(stream(&context, statement, check, receive));
        runtime.shutdown_background();
        outcome
    })
}

fn with_deep_stack<T: Send>(run: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, run)?;
        thread.join().unwrap_or_else(|_| Err(Error::refused("the query engine could not run this query")))
    })
}

fn context(archive: &Archive, most_memory: u64) -> Result<SessionContext> {
    let config = SessionConfig::new()
        .with_information_schema(true)
        .with_default_catalog_and_schema("store", archive.default_schema())
        // Names are respelled instead, so that they work in any case, as they did in the source.
        .set_bool("datafusion.sql_parser.enable_ident_normalization", false)
        // Otherwise `price = 0.1` would compare a decimal with the nearest float.
        .set_bool("datafusion.sql_parser.parse_float_as_decimal", true)
        .set_str("datafusion.execution.time_zone", "UTC");
    let pool = Arc::new(FairSpillPool::new(most_memory as usize));
    let runtime = RuntimeEnvBuilder::new().with_memory_pool(pool).build_arc().map_err(explained)?;
    let mut context = SessionContext::new_with_config_rt(config, runtime);
    context.register_function_rewrite(Arc::new(floats::FloatsPrevail)).map_err(explained)?;
    Ok(context)
}

async fn stream(
    context: &SessionContext,
    statement: Statement,
    check: &(dyn Fn() -> Result<()> + Sync),
    receive: &mut (dyn FnMut(RecordBatch) -> Result<()> + Send),
) -> Result<()> {
    let plan = context.state().statement_to_plan(statement).await.map_err(explained)?;
    let only_reads = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).with_allow_statements(false);
    only_reads.verify_plan(&plan).map_err(|_| statement::not_a_read())?;
    let frame = context.execute_logical_plan(plan).await.map_err(explained)?;
    let columns = frame
        .schema()
        .iter()
        .map(|(table, field)| (table.map(|table| table.table()), field.name().clone(), field.data_type().clone()));
    let schema: SchemaRef = output::distinctly_named(columns);
    let (mut batches, mut is_empty) = (frame.execute_stream().await.map_err(explained)?, true);
    loop {
        check()?;
        let Ok(next) = tokio::time::timeout(CHECK_EVERY, batches.try_next()).await else { continue };
        let Some(batch) = next.map_err(explained)? else { break };
        is_empty = false;
        receive(output::renamed(&batch, &schema)?)?;
    }
    if is_empty { receive(RecordBatch::new_empty(schema)) } else { Ok(()) }
}

fn explained(error: DataFusionError) -> Error {
    match error.find_root() {
        DataFusionError::External(own) if own.is::<Error>() => {
            own.downcast_ref().cloned().unwrap_or_else(|| Error::store(own.to_string()))
        }
        DataFusionError::ResourcesExhausted(_) => Error::refused("the query needs more memory than it may use")
            .remedy("Narrow it, or raise --max-memory, or for the server --query-memory."),
        root @ DataFusionError::SchemaError(error, _) if matches!(**error, SchemaError::FieldNotFound { .. }) => {
            Error { native_codes: vec![UNKNOWN_COLUMN.to_owned()], ..Error::refused(root.message().trim().to_owned()) }
        }
        root => Error::refused(root.message().trim().to_owned()),
    }
}

/// Lets an error of ours pass through DataFusion.
fn external(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
