//! Holds batches back while replicas are behind. Lag that can't be read counts as too much.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rowsweep_core::{Note, Result};
use rowsweep_db::LagMeter;

use super::Job;

const INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct LagGate {
    most: Duration,
    meter: Mutex<Box<dyn LagMeter>>,
}

impl LagGate {
    pub fn new(most: Duration, meter: Box<dyn LagMeter>) -> Self {
        Self { most, meter: Mutex::new(meter) }
    }

    /// Returns once a batch may start, or time has run out.
    pub fn wait(&self, job: &Job) -> Result<()> {
        let (mut meter, mut paused) = (self.meter.lock(), None);
        while job.has_time() {
            let why = match meter.lag() {
                Ok(lag) if lag <= self.most => break,
                Ok(_) => "a replica is further behind than --max-lag".to_owned(),
                Err(error) => {
                    format!("lag can't be read: {}", error.to_string().replace('\n', ". ").trim_end_matches('.'))
                }
            };
            if paused.as_ref().is_none_or(|(_, before)| *before != why) {
                job.control.announce(format!("Paused: {why}."));
            }
            paused = Some((paused.map_or_else(Instant::now, |(since, _)| since), why));
            job.control.sleep(INTERVAL)?;
        }
        if let Some((since, why)) = paused {
            job.tally
                .note(Note::new("lag", format!("The job paused, first for {:.1?}, because {why}.", since.elapsed())));
        }
        Ok(())
    }
}
