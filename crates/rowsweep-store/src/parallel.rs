use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rowsweep_core::Result;

/// How many threads keep the cores busy, in bounded memory.
pub fn threads() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(4)
}

/// Works through `items` on some threads. A thread stops at its first error.
pub fn for_each<T>(
    threads: usize,
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    let queue = Mutex::new(items);
    let drain = || std::iter::from_fn(|| queue.lock().next()).try_for_each(&work);
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(drain)).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// The results of `work`, in the order of `items`.
pub fn map<T: Sync, R: Send>(threads: usize, items: &[T], work: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    if threads.min(items.len()) <= 1 {
        return items.iter().map(work).collect();
    }
    let results = Mutex::new(Vec::new());
    for_each(threads.min(items.len()), items.iter().enumerate(), |(at, item)| {
        work(item).map(|result| results.lock().push((at, result)))
    })?;
    let mut results = results.into_inner();
    results.sort_by_key(|(at, _)| *at);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// Calls `tick` on another thread, every so often, for as long as `work` runs.
pub fn while_ticking<T>(every: Duration, mut tick: impl FnMut() + Send, work: impl FnOnce() -> T) -> T {
    let (running, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(every) == Err(RecvTimeoutError::Timeout) {
                tick();
            }
        });
        let _running = running;
        work()
    })
}
