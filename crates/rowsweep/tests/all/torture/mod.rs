//! Random schemas, commands and faults, against a model. A short run is a test, and `cargo xtask torture` is a long one.

mod application;
mod checks;
mod endings;
mod episode;
mod faults;
mod model;
mod rig;
mod schema;

use std::collections::BTreeMap;

use self::episode::Episode;
use self::faults::Fault;
use self::rig::Rig;
use crate::support::{Engine, on_every_engine};

on_every_engine!(the_promises_hold);

/// A promise's number, and what was found.
#[derive(Debug)]
pub struct Broken(u8, String);

pub type Checked<T = ()> = Result<T, Broken>;

macro_rules! ensure {
    ($promise:literal, $condition:expr, $($finding:tt)+) => {
        if !$condition {
            return Err(super::Broken($promise, format!($($finding)+)));
        }
    };
}
use ensure;

#[derive(Debug, Default)]
pub struct Tally {
    schemas: u64,
    commands: u64,
    writes: usize,
    /// Only those that struck before their command ended.
    faults: BTreeMap<Fault, u64>,
}

impl Tally {
    fn count(&mut self, fault: Option<Fault>, writes: usize) {
        (self.commands, self.writes) = (self.commands + 1, self.writes + writes);
        fault.into_iter().for_each(|fault| *self.faults.entry(fault).or_default() += 1);
    }

    fn struck(&self) -> u64 {
        self.faults.values().sum()
    }
}

/// Plays one episode for each seed, until so many faults have struck or a promise is broken.
fn torture(engine: Engine, first_seed: u64, faults: u64, sabotage: &str) -> Result<(), String> {
    let (rig, mut tally) = (Rig::start(engine), Tally::default());
    while tally.struck() < faults {
        let seed = first_seed.wrapping_add(tally.schemas);
        tally.schemas += 1;
        let mut episode = Episode::new(&rig, seed, sabotage, &mut tally);
        episode.play().map_err(|Broken(promise, finding)| {
            format!(
                "{}\n\npromise {promise} is broken: {finding}\nreplay by: cargo xtask torture --seed {seed} --faults 1",
                episode.story.join("\n")
            )
        })?;
        println!("{engine:?}: {} faults. {tally:?}", tally.struck());
    }
    Ok(())
}

fn the_promises_hold(engine: Engine) {
    let number = |name: &str, usual| std::env::var(name).map_or(usual, |number| number.parse().unwrap());
    let (seed, faults) = (number("ROWSWEEP_TORTURE_SEED", 1), number("ROWSWEEP_TORTURE_FAULTS", 1));
    torture(engine, seed, faults, "").unwrap_or_else(|story| panic!("{story}"));
}

#[test]
fn planted_bugs_are_caught() {
    for bug in ["commit-early", "skip-check", "skip-settle", "skip-holds", "skip-comparison"] {
        let story = torture(Engine::Postgres, 1, 1000, &format!("sabotage-{bug}=return")).expect_err(bug);
        println!("{bug}: {}", story.lines().find(|line| line.starts_with("promise")).unwrap());
    }
}
