use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rowsweep_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

/// How whoever started a job watches it, and stops it.
#[derive(Debug, Default)]
pub struct Control {
    /// Set this to end the job cleanly, as cancelled.
    pub cancel: Arc<AtomicBool>,
    /// Those of whatever started the job, which end it too.
    cancel_all: Vec<Arc<AtomicBool>>,
    done: AtomicU64,
    expected: AtomicU64,
    rows: AtomicU64,
    phase: Mutex<&'static str>,
    announcements: Arc<Mutex<Vec<String>>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Progress {
    /// Of `expected`, which may be an estimate.
    pub done: u64,
    pub expected: u64,
    /// Over all tables.
    pub rows: u64,
    /// What the job is doing, if it does several things.
    pub phase: String,
}

impl Control {
    /// The control of one job among several, all of which this one cancels.
    pub fn beneath(&self) -> Self {
        Self { cancel_all: self.cancel_all.iter().chain([&self.cancel]).cloned().collect(), ..Self::default() }
    }

    /// As `beneath`, for a job whose log is this one's.
    pub fn within(&self) -> Self {
        Self { announcements: self.announcements.clone(), ..self.beneath() }
    }

    pub fn progress(&self) -> Progress {
        let [done, expected, rows] =
            [&self.done, &self.expected, &self.rows].map(|counter| counter.load(Ordering::Relaxed));
        Progress { done, expected, rows, phase: (*self.phase.lock()).to_owned() }
    }

    /// Clears the progress, for another job or phase.
    pub fn restart(&self, phase: &'static str) {
        *self.phase.lock() = phase;
        [&self.done, &self.expected, &self.rows].into_iter().for_each(|counter| counter.store(0, Ordering::Relaxed));
    }

    pub fn expect(&self, expected: u64) {
        self.expected.store(expected, Ordering::Relaxed);
    }

    pub fn advance(&self, done: u64, rows: u64) {
        self.done.fetch_add(done, Ordering::Relaxed);
        self.rows.fetch_add(rows, Ordering::Relaxed);
    }

    /// Advances by so much `of` the whole, and fails once the job has been cancelled.
    pub fn step(&self, done: u64, of: u64) -> Result<()> {
        self.expect(of);
        self.advance(done, 0);
        self.check()
    }

    /// Adds a line to the job's log.
    pub fn announce(&self, message: String) {
        self.announcements.lock().push(message);
    }

    pub fn take_announcements(&self) -> Vec<String> {
        std::mem::take(&mut self.announcements.lock())
    }

    /// Fails once the job has been cancelled.
    pub fn check(&self) -> Result<()> {
        match self.cancel_all.iter().chain([&self.cancel]).any(|flag| flag.load(Ordering::Relaxed)) {
            true => Err(Error::new(ErrorKind::Cancelled, "the job was cancelled")),
            false => Ok(()),
        }
    }

    pub fn sleep(&self, duration: Duration) -> Result<()> {
        let start = Instant::now();
        while let Some(left) = duration.checked_sub(start.elapsed()) {
            self.check()?;
            thread::sleep(left.min(Duration::from_millis(50)));
        }
        Ok(())
    }
}

/// Runs `step` on a thread for each worker until it returns false. The first error stops them all.
pub(crate) fn work_until_done<W: Send>(workers: &mut [W], step: impl Fn(&mut W) -> Result<bool> + Sync) -> Result<()> {
    let failure = Mutex::new(None);
    thread::scope(|scope| {
        for worker in workers {
            scope.spawn(|| {
                while failure.lock().is_none() {
                    match step(worker) {
                        Ok(true) => {}
                        Ok(false) => break,
                        Err(error) => drop(failure.lock().get_or_insert(error)),
                    }
                }
            });
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}
