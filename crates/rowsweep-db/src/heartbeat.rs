//! Holds a job's lock on a connection of its own. It is claimed again every second, so the server frees it if we
//! freeze, and we get it back after a restart. Should a second job slip in, the store's log stops the first.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rowsweep_core::Result;

use crate::JobLock;

struct Holder {
    stop: Sender<()>,
    renewer: Option<JoinHandle<()>>,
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
    let (stop, stopped) = mpsc::channel();
    let renewer = thread::spawn(move || {
        let mut link = Some(first);
        while stopped.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
            link = link.or_else(|| connect().ok()).and_then(|mut link| claim(&mut link).ok().map(|_| link));
        }
    });
    Ok(Some(Box::new(Holder { stop, renewer: Some(renewer) })))
}

impl Drop for Holder {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.renewer.take().map(JoinHandle::join);
    }
}
