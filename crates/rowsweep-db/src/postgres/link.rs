//! One connection, driven from the calling thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rowsweep_core::{Error, ErrorKind, Result};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Row, SimpleQueryMessage};

use super::errors::classify;
use super::target::Target;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The server sends 8 kB at a time, and waking us for each costs both sides more than the rows in it do.
const NAP: Duration = Duration::from_millis(1);

pub(super) struct Link {
    pub client: Client,
    driver: Driver,
    streaming: Arc<AtomicBool>,
}

/// It is dropped after the client, which is what lets the connection end.
struct Driver {
    runtime: Runtime,
    connection: JoinHandle<std::result::Result<(), tokio_postgres::Error>>,
}

/// Says goodbye, so that the server logs no unexpected end.
impl Drop for Driver {
    fn drop(&mut self) {
        let _ = self
            .runtime
            .block_on(async { tokio::time::timeout(Duration::from_millis(20), &mut self.connection).await });
    }
}

impl Link {
    pub fn connect(target: &Target) -> Result<Self> {
        let streaming = Arc::new(AtomicBool::new(false));
        let should_nap = streaming.clone();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .on_thread_park(move || {
                if should_nap.load(Ordering::Relaxed) {
                    std::thread::sleep(NAP);
                }
            })
            .enable_all()
            .build()?;
        let context = format!("could not connect to PostgreSQL at {}", target.place());
        let limit = target.config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT);
        // The driver's own limit is for each host, and covers only the TCP handshake.
        let limit = limit * target.config.get_hosts().len().max(1) as u32;
        let (client, connection) = runtime
            .block_on(async { tokio::time::timeout(limit, target.config.connect(target.tls.clone())).await })
            .map_err(|_| Error::new(ErrorKind::Connection, format!("{context}: no answer in {limit:?}")))?
            .map_err(|error| classify(error).context(&context))?;
        Ok(Self { client, driver: Driver { connection: runtime.spawn(connection), runtime }, streaming })
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        let outcome = self.driver.runtime.block_on(work);
        self.streaming.store(false, Ordering::Relaxed);
        outcome
    }

    /// For the rest of this `wait`, lets data gather before reading it.
    pub fn expect_many_rows(&self) {
        self.streaming.store(true, Ordering::Relaxed);
    }

    /// Runs statements that hold no SQL of the user's.
    pub fn run(&self, statements: &str) -> Result<()> {
        self.wait(self.client.batch_execute(statements)).map_err(classify)
    }

    /// As `run`, in one round trip, and returns every row as text. NULL is empty.
    pub fn texts(&self, statements: &str) -> Result<Vec<Vec<String>>> {
        let messages = self.wait(self.client.simple_query(statements)).map_err(classify)?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|at| row.get(at).unwrap_or("").to_owned()).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    /// Runs one statement. The server refuses a second, so this is safe for the user's SQL.
    pub fn query(&self, statement: &str) -> Result<Vec<Row>> {
        self.wait(self.client.query_typed(statement, &[])).map_err(classify)
    }
}
