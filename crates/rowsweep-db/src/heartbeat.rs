//! Holds a job's lock on a connection of its own. It is claimed again every second, so the server frees it if we
//! freeze, and we get it back after a restart. Should a second job slip in, the store's log stops the first.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rowsweep_core::Result;

use crate::JobLock;

/// Does something again and again on a thread of its own, until it is dropped.
pub(crate) struct Repeater {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Repeater {
    pub fn start(interval: Duration, mut work: impl FnMut() + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                work();
            }
        });
        Self { stop, thread: Some(thread) }
    }
}

/// `claim` takes or renews the lock, and says whether we have it. Closing the connection frees it.
pub(crate) fn hold<L: Send + 'static>(
    connect: impl Fn() -> Result<L> + Send + 'static,
    claim: impl Fn(&mut L) -> Result<bool> + Send + 'static,
) -> Result<Option<JobLock>> {
    let mut first = connect()?;
    if !claim(&mut first)? {
        return Ok(None);
    }
    let mut link = Some(first);
    let renew =
        move || link = link.take().or_else(|| connect().ok()).and_then(|mut link| claim(&mut link).ok().map(|_| link));
    Ok(Some(Box::new(Repeater::start(Duration::from_secs(1), renew))))
}

impl Drop for Repeater {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
