//! SQL on a store. A build without the `query` feature refuses it.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::{Args, ValueEnum};

#[cfg(feature = "query")]
pub use self::with::{ROW_FILTER, for_server, run};
#[cfg(not(feature = "query"))]
pub use self::without::{ROW_FILTER, for_server, run};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum QueryFormat {
    Table,
    Csv,
    Json,
    Parquet,
}

#[derive(Args)]
pub struct Query {
    pub store: String,
    /// One SELECT, in DataFusion's SQL
    #[arg(allow_hyphen_values = true)]
    pub sql: String,
    /// [default: table, or what the name of --output ends in]
    #[arg(long)]
    pub format: Option<QueryFormat>,
    /// Write the result to this file
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Past this, sorts and aggregates use temporary files
    #[arg(long, value_name = "SIZE", default_value = "2GB")]
    pub max_memory: ByteSize,
    /// Run it on this Trino server: https://user@host:port/CATALOG
    #[arg(long, value_name = "URL", env = "ROWSWEEP_ENGINE", hide_env_values = true)]
    pub engine: Option<String>,
}

#[cfg(feature = "query")]
mod with {
    use std::io::{self, BufWriter, IsTerminal, Write};
    use std::path::Path;
    use std::sync::Arc;

    use clap::ValueEnum;
    use rowsweep_core::words::counted;
    use rowsweep_core::{Error, Result};
    use rowsweep_query::Format;
    use rowsweep_server::QueryRequest;
    use rowsweep_store::{QueryLimits, RowFilter, Store};
    use serde_json::json;

    use super::{Query, QueryFormat};
    use crate::outcome::Outcome;
    use crate::terminal::Terminal;

    pub const ROW_FILTER: RowFilter = RowFilter { search: rowsweep_query::matching_rows, limits: QueryLimits::DEFAULT };

    pub fn run(args: &Query, terminal: &Terminal) -> Result<Outcome> {
        let by_name = || QueryFormat::from_str(args.output.as_ref()?.extension()?.to_str()?, true).ok();
        let format = match args.format.or_else(by_name) {
            None | Some(QueryFormat::Json) if terminal.manner.json && args.output.is_none() => Format::JsonObject,
            _ if terminal.manner.json && args.output.is_none() => {
                return Err(Error::usage("--json and --format ask for two formats"));
            }
            None | Some(QueryFormat::Table) => Format::Table,
            Some(QueryFormat::Csv) => Format::Csv,
            Some(QueryFormat::Json) => Format::Json,
            Some(QueryFormat::Parquet) if args.output.is_none() && io::stdout().is_terminal() => {
                return Err(Error::usage("Parquet is not for a terminal").remedy("Add --output FILE."));
            }
            Some(QueryFormat::Parquet) => Format::Parquet,
        };
        let store = Arc::new(Store::open(rowsweep_engine::medium(&args.store, false)?)?);
        let check = || terminal.control.check();
        let query =
            rowsweep_query::Query { sql: &args.sql, format, most_memory: args.max_memory.as_u64(), check: &check };
        let run = |out: &mut (dyn Write + Send)| match &args.engine {
            Some(url) => rowsweep_query::query_on_trino(&store, url, &query, &|warning| terminal.warn(warning), out),
            None => rowsweep_query::query(&store, &query, out),
        };
        let Some(path) = &args.output else {
            let mut out = BufWriter::new(Reader { is_gone: false, has_read: false });
            let outcome = run(&mut out);
            let (reader, _unsent) = out.into_parts();
            return match outcome {
                // What has been printed can't be followed by a second object.
                Err(error) if reader.has_read && !reader.is_gone => {
                    Ok(Outcome { json: json!(null), ..Outcome::failed(&error) })
                }
                Err(error) if !reader.is_gone => Err(error),
                _ => Ok(Outcome::done(String::new(), &())),
            };
        };
        let rows = write_whole(path, run)?;
        Ok(Outcome::done(
            format!("wrote {} to {}\n", counted(rows, "row"), path.display()),
            &json!({"rows": rows, "output": path}),
        ))
    }

    pub fn for_server(store: &Arc<Store>, request: &QueryRequest, out: &mut (dyn Write + Send)) -> Result<u64> {
        let &QueryRequest { sql, format, most_memory, check } = request;
        let format = match format {
            "csv" => Format::Csv,
            "parquet" => Format::Parquet,
            _ => Format::Json,
        };
        rowsweep_query::query(store, &rowsweep_query::Query { sql, format, most_memory, check }, out)
    }

    /// A query that fails leaves any earlier file as it was.
    fn write_whole(path: &Path, write: impl FnOnce(&mut (dyn Write + Send)) -> Result<u64>) -> Result<u64> {
        let unwritable =
            |error: io::Error| Error::refused(format!("could not write {}: {}", path.display(), error.kind()));
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return write(&mut BufWriter::new(std::fs::File::create(path).map_err(unwritable)?));
        }
        let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(Path::new("."))).map_err(unwritable)?;
        let rows = write(&mut BufWriter::new(draft.as_file()))?;
        draft.persist(path).map(|_| rows).map_err(|failure| unwritable(failure.error))
    }

    /// Standard output. That its reader has had enough, as `head` does, is no error.
    struct Reader {
        has_read: bool,
        is_gone: bool,
    }

    impl Reader {
        fn note<T>(&mut self, outcome: io::Result<T>) -> io::Result<T> {
            self.has_read = true;
            outcome.inspect_err(|error| self.is_gone |= error.kind() == io::ErrorKind::BrokenPipe)
        }
    }

    impl Write for Reader {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.note(io::stdout().write(bytes))
        }

        fn flush(&mut self) -> io::Result<()> {
            self.note(io::stdout().flush())
        }
    }
}

#[cfg(not(feature = "query"))]
mod without {
    use std::io::Write;
    use std::sync::Arc;

    use rowsweep_core::{Error, Result};
    use rowsweep_server::QueryRequest;
    use rowsweep_store::{QueryLimits, RowFilter, Store};

    use super::Query;
    use crate::outcome::Outcome;
    use crate::terminal::Terminal;

    pub const ROW_FILTER: RowFilter = RowFilter { search: |_, _, _| Err(missing()), limits: QueryLimits::DEFAULT };

    pub fn run(_args: &Query, _terminal: &Terminal) -> Result<Outcome> {
        Err(missing())
    }

    pub fn for_server(_: &Arc<Store>, _: &QueryRequest, _: &mut (dyn Write + Send)) -> Result<u64> {
        Err(missing())
    }

    fn missing() -> Error {
        Error::refused("this build of rowsweep runs no SQL on a store")
            .remedy("Build it without --no-default-features.")
    }
}
