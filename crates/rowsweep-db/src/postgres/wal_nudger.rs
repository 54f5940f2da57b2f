//! Keeps the server's WAL writer awake while our batches are open.
//!
//! It wakes on a commit, or every 200 ms. A batch fills the WAL buffers long before that, and then every backend, the
//! application's included, queues to write them out a page at a time. An empty commit now and then has them written in
//! bulk instead, which on a quiet server made a move a quarter faster.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use super::link::Link;
use super::target::Target;

const INTERVAL: Duration = Duration::from_millis(7);
/// A batch that ends within this many intervals needs no help.
const GRACE: u32 = 4;

#[derive(Default)]
pub(super) struct WalNudger {
    /// Has one owner here, and one more for each open batch.
    open_batches: OnceLock<Arc<()>>,
}

impl WalNudger {
    /// Nudges for as long as the returned value lives.
    pub fn while_writing(&self, target: &Arc<Target>) -> Arc<()> {
        let start = || {
            let open_batches = Arc::new(());
            let (owners, target) = (Arc::downgrade(&open_batches), target.clone());
            thread::spawn(move || {
                let (mut link, mut busy_for) = (None, 0);
                while owners.strong_count() > 0 {
                    thread::sleep(INTERVAL);
                    busy_for = if owners.strong_count() > 1 { GRACE.min(busy_for + 1) } else { 0 };
                    if busy_for == GRACE {
                        link = link
                            .or_else(|| Link::connect(&target).ok())
                            .filter(|link| link.run("SELECT pg_current_xact_id()").is_ok());
                        // It only saves time, so a server that has no connection to spare is not pressed for one.
                        thread::sleep(if link.is_some() { Duration::ZERO } else { Duration::from_secs(10) });
                    }
                }
            });
            open_batches
        };
        self.open_batches.get_or_init(start).clone()
    }
}
