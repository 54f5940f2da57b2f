//! What every request shares.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use rowsweep_core::Result;
use rowsweep_engine::Control;
use rowsweep_jobs::{Catalog, Fleet, Runner};
use rowsweep_store::{RowFilter, Store};
use tokio::sync::Semaphore;

use crate::Log;
use crate::access::Gate;
use crate::launcher::Launcher;
use crate::survey::Surveys;

pub struct QueryRequest<'a> {
    pub sql: &'a str,
    /// `csv`, `json` or `parquet`.
    pub format: &'a str,
    pub most_memory: u64,
    pub check: &'a (dyn Fn() -> Result<()> + Sync),
}

/// The binary brings it, so that this crate need not wait for its build.
#[derive(Clone, Copy)]
pub struct QueryEngine {
    /// Its limits are those of every query too.
    pub filter: RowFilter,
    pub query: fn(&Arc<Store>, &QueryRequest, &mut (dyn Write + Send)) -> Result<u64>,
}

pub(crate) struct App {
    /// For requests only. Jobs have connections of their own, so that no page waits for their writes.
    pub catalog: Catalog,
    pub engine: QueryEngine,
    pub fleet: Option<Box<dyn Fleet>>,
    pub log: Log,
    /// Cancelling it ends the server and its jobs.
    pub stop: Arc<Control>,
    pub gate: Gate,
    pub launcher: Launcher,
    pub surveys: Surveys,
    /// Goes up whenever a page may have something new to show.
    pub version: AtomicU64,
    pub queries: Semaphore,
}

impl App {
    pub fn runner<'a>(&self, control: &'a Control) -> Runner<'a> {
        Runner { filter: self.engine.filter, ..Runner::new(control) }
    }
}
