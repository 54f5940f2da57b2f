//! How large the next batch is, and when it may start.

use std::time::{Duration, Instant};

/// Small enough to be harmless whatever its families weigh.
const FIRST_SIZE: usize = 64;
const MOST_ROOTS: usize = 50_000;
const MOST_BYTES: f64 = (24 << 20) as f64;
/// Under `--max-rate`, a batch is at most this many seconds' worth, so that the load is even.
const RATE_SLICE: f64 = 0.25;

/// A batch's size when about so many roots are `left`, so that the workers end together.
pub(crate) fn fair_share(size: usize, left: usize, workers: usize) -> usize {
    const NOT_WORTH_SHARING: usize = 2000;
    if left == 0 { size } else { left.div_ceil(workers).max(size / 4).max(NOT_WORTH_SHARING).min(size) }
}

/// What a batch came to.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Measure {
    pub roots: usize,
    pub rows: u64,
    pub bytes: usize,
    pub held_for: Duration,
}

pub(crate) struct Pace {
    size: usize,
    most: usize,
    rate: Option<f64>,
    /// If each batch scans a table, the least time that any has taken: that much, no smaller batch would save.
    fixed_cost: Option<Duration>,
    next_start: Instant,
}

impl Pace {
    pub fn new(batch_size: Option<usize>, max_rate: Option<u64>, scans: bool) -> Self {
        let most = batch_size.unwrap_or(MOST_ROOTS).min(MOST_ROOTS);
        Self {
            size: if scans || max_rate.is_some() { 1 } else { FIRST_SIZE.min(most) },
            most,
            rate: max_rate.map(|rate| rate as f64),
            fixed_cost: scans.then_some(Duration::MAX),
            next_start: Instant::now(),
        }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn delay(&self) -> Duration {
        self.next_start.saturating_duration_since(Instant::now())
    }

    /// Batches grow by steps, and shrink at once. `selected` counts the roots that were set aside too.
    pub fn observe(&mut self, batch: Measure, selected: usize, started: Instant, hold_target: Duration) {
        self.fixed_cost = self.fixed_cost.map(|least| least.min(batch.held_for));
        let target = hold_target.max(2 * self.fixed_cost.unwrap_or_default());
        let mut factor = (target.as_secs_f64() / batch.held_for.as_secs_f64()).min(MOST_BYTES / batch.bytes as f64);
        if let Some(rate) = self.rate {
            factor = factor.min(rate * RATE_SLICE / batch.rows as f64);
            self.next_start = self.next_start.max(started) + Duration::from_secs_f64(batch.rows as f64 / rate);
        }
        // A batch that was cut short says little about a full one, unless even it was too much.
        if selected * 2 > self.size || factor < 1.0 {
            let step = if factor > 16.0 { 8.0 } else { 4.0 };
            let fitting = (batch.roots as f64 * factor).min(selected as f64 * step);
            self.size = (fitting as usize).clamp(1, self.most);
        }
    }

    pub fn shrink_below(&mut self, roots: usize) {
        self.size = self.size.min(roots / 4).max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TARGET: Duration = Duration::from_millis(400);

    /// The size at which batches settle, if each costs `fixed` milliseconds and each root `each` and `bytes`.
    fn settled(mut pace: Pace, fixed: f64, each: f64, bytes: usize) -> usize {
        for _ in 0..60 {
            let roots = pace.size();
            let held_for = Duration::from_secs_f64((fixed + each * roots as f64) / 1000.0);
            pace.observe(
                Measure { roots, rows: roots as u64, bytes: bytes * roots, held_for },
                roots,
                Instant::now(),
                TARGET,
            );
        }
        pace.size()
    }

    #[test]
    fn batches_fit_the_time_the_bytes_the_rate_and_the_flag() {
        assert!((3990..=4000).contains(&settled(Pace::new(None, None, false), 0.0, 0.1, 100)));
        assert_eq!(settled(Pace::new(None, None, false), 0.0, 0.1, 1 << 20), 24);
        assert_eq!(settled(Pace::new(None, Some(1000), false), 0.0, 0.1, 100), 250);
        assert_eq!(settled(Pace::new(Some(7), None, false), 0.0, 0.1, 100), 7);
    }

    #[test]
    fn a_slow_scan_does_not_shrink_batches_to_nothing() {
        assert!(settled(Pace::new(None, None, true), 2000.0, 0.1, 100) > 10_000);
    }
}
