//! An application that keeps writing during a sweep, to the very rows that are being swept too.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use super::contest::Lap;

/// Runs `work` while `execute` updates due orders, and notes the longest that any update took.
pub fn beside(
    due_orders: &[i64],
    mut execute: impl FnMut(&str) -> Result<()> + Send,
    work: impl FnOnce() -> Result<Lap>,
) -> Result<Lap> {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let application = scope.spawn(|| -> Result<Duration> {
            let mut longest = Duration::ZERO;
            let scattered = (0..).map(|step: usize| due_orders[step * 7919 % due_orders.len()]);
            for order in scattered.take_while(|_| !done.load(Ordering::Relaxed)) {
                let start = Instant::now();
                execute(&format!(
                    "UPDATE orders SET o_shippriority = o_shippriority + 1 WHERE o_orderkey IN ({order}, 1)"
                ))?;
                longest = longest.max(start.elapsed());
                thread::sleep(Duration::from_millis(20));
            }
            Ok(longest)
        });
        let lap = work();
        done.store(true, Ordering::Relaxed);
        let longest_wait = application.join().map_err(|_| anyhow!("the application panicked"))??;
        Ok(Lap { longest_wait: Some(longest_wait), ..lap? })
    })
}
