use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::Options;

#[derive(Clone, Copy, Default)]
pub struct Lap {
    pub time: Duration,
    pub peak_bytes: Option<u64>,
    /// Of any write of an application that ran beside it.
    pub longest_wait: Option<Duration>,
}

impl std::ops::Add for Lap {
    type Output = Self;

    fn add(self, next: Self) -> Self {
        Self { time: self.time + next.time, peak_bytes: self.peak_bytes.max(next.peak_bytes), ..self }
    }
}

impl Lap {
    pub fn of(work: impl FnOnce() -> Result<()>) -> Result<Self> {
        let start = Instant::now();
        work()?;
        Ok(Self { time: start.elapsed(), ..Self::default() })
    }
}

pub struct Contestant<'a> {
    name: &'static str,
    /// How many times as fast as this one the first contestant should be.
    goal: Option<f64>,
    run: Box<dyn Fn() -> Result<Lap> + 'a>,
}

pub fn contestant<'a>(name: &'static str, goal: Option<f64>, run: impl Fn() -> Result<Lap> + 'a) -> Contestant<'a> {
    Contestant { name, goal, run: Box::new(run) }
}

/// Runs the contestants in turns, each after `prepare`, and prints how the first compares. `count_rows` must then
/// find `rows_after`, so that nobody wins by doing less.
pub fn contest(
    title: &str,
    options: &Options,
    prepare: impl Fn() -> Result<()>,
    (count_rows, rows_after): (impl Fn() -> Result<i64>, i64),
    mut contestants: Vec<Contestant>,
) -> Result<()> {
    contestants.retain(|contestant| options.wants(contestant.name));
    if contestants.is_empty() {
        return Ok(());
    }
    let mut laps = vec![Vec::new(); contestants.len()];
    for _ in 0..options.rounds.max(1) {
        for (contestant, laps) in contestants.iter().zip(&mut laps) {
            prepare()?;
            laps.push((contestant.run)()?);
            let rows = count_rows()?;
            ensure!(rows == rows_after, "{} left {rows} rows, not {rows_after}", contestant.name);
        }
    }
    laps.iter_mut().for_each(|laps| laps.sort_by_key(|lap: &Lap| lap.time));
    let median = |laps: &[Lap]| laps[laps.len() / 2].time.as_secs_f64();
    println!(
        "\n{title}\n  {:<40}{:>8}{:>14}{:>8}{:>12}{:>9}{:>14}",
        "", "seconds", "range", "ratio", "goal", "peak MB", "longest wait"
    );
    for (contestant, own) in contestants.iter().zip(&laps) {
        let ratio = median(own) / median(&laps[0]);
        let goal = contestant.goal.map(|goal| format!("{goal:.2} {}", if ratio >= goal { "met" } else { "MISSED" }));
        let peak = own.iter().filter_map(|lap| lap.peak_bytes).max().map(|bytes| (bytes / 1_000_000).to_string());
        let wait = own.iter().filter_map(|lap| lap.longest_wait).max().map(|wait| format!("{} ms", wait.as_millis()));
        let range = format!("{:.2}-{:.2}", own[0].time.as_secs_f64(), own[own.len() - 1].time.as_secs_f64());
        let [goal, peak, wait] = [goal, peak, wait].map(Option::unwrap_or_default);
        println!("  {:<40}{:>8.2}{range:>14}{ratio:>8.2}{goal:>12}{peak:>9}{wait:>14}", contestant.name, median(own));
    }
    Ok(())
}
