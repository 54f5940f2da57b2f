//! Runs a command while something goes wrong.

use std::io::Write;
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;

use super::episode::Scene;
use super::rig::Scissors;
use crate::support::proxy::Fate;
use crate::support::{Engine, Ran, Running, wait_until};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillAtAStep,
    KillAtAnyMoment,
    /// SIGSTOP, while a second process tries the same command.
    Freeze,
    CutConnection,
    LostCommitReply,
    ServerCrash,
    /// To a copy that lacks the command's commits.
    Failover,
    FullDisk,
    SlowStore,
    FailingStore,
}

impl Fault {
    pub fn random(random: &mut Rng, scene: &Scene) -> Self {
        let (engine, has_server) = (scene.rig.engine, u32::from(scene.rig.engine != Engine::Sqlite));
        // MySQL's servers are slow to start.
        let restarts = if engine.is_mysql() { 1 } else { 3 };
        let weights = [
            (Self::KillAtAStep, 30),
            (Self::KillAtAnyMoment, 20),
            (Self::Freeze, 8),
            (Self::CutConnection, 12 * has_server),
            (Self::LostCommitReply, 12 * has_server),
            (Self::ServerCrash, 2 * restarts * has_server),
            (Self::Failover, restarts),
            (Self::FullDisk, 14 * u32::from(scene.volume.is_some())),
            (Self::SlowStore, 3),
            (Self::FailingStore, 12),
        ];
        random
            .choice(Vec::from_iter(weights.iter().flat_map(|&(fault, weight)| (0..weight).map(move |_| fault))))
            .unwrap()
    }

    /// Its writes would be in doubt too.
    pub fn stops_the_application(self) -> bool {
        matches!(self, Self::ServerCrash | Self::Failover)
    }

    /// `steps` are the command's failpoints. Also says whether the fault struck before the command ended.
    pub fn during(self, scene: &Scene, random: &mut Rng, line: &str, steps: &[&str]) -> (Ran, bool) {
        let step = format!("{}={}*off->", random.choice(steps).unwrap(), random.u32(..3) * random.u32(..2));
        let hold_at = |step: &str| {
            let mut running = scene.start(line, &format!("{step}1*print(held)"));
            wait_until(|| running.has_ended() || running.printed(0).contains("held"));
            running
        };
        let while_running = |mut running: Running, strike: &dyn Fn(&mut Running)| {
            let struck = !running.has_ended();
            struck.then(|| strike(&mut running));
            (running.wait(), struck)
        };
        let said = |ran: Ran, text: &str| {
            let struck = ran.stdout.contains(text) || ran.stderr.contains(text);
            (ran, struck)
        };
        let cut = |after, only_commits, fate| {
            *scene.rig.scissors.lock().unwrap() = Some(Scissors { after, only_commits, fate });
            (scene.start(line, "").wait(), scene.rig.scissors.lock().unwrap().take().is_none())
        };
        let a_moment = Duration::from_micros(random.u64(..20_000));
        match self {
            Self::KillAtAStep => said(scene.start(line, &format!("{step}panic(killed)")).wait(), "killed"),
            Self::KillAtAnyMoment => {
                let mut running = hold_at(&step);
                running.release();
                thread::sleep(a_moment);
                let ran = running.kill();
                let struck = ran.exit.is_none();
                (ran, struck)
            }
            Self::Freeze => while_running(hold_at(&step), &|running| {
                running.signal("STOP");
                let rival = scene.start(line, "");
                thread::sleep(20 * a_moment);
                running.signal("CONT");
                running.release();
                rival.wait();
            }),
            Self::CutConnection => cut(random.u32(1..300), false, Fate::Cut),
            Self::LostCommitReply => cut(random.u32(1..6), true, Fate::PassThenCut),
            Self::ServerCrash => while_running(hold_at(&step), &|_| scene.rig.crash()),
            Self::Failover => (scene.start(line, "").wait(), true),
            Self::FullDisk => {
                let ballast = scene.volume.as_ref().unwrap().path("ballast");
                let mut file = fs::File::create(&ballast).unwrap();
                while file.write_all(&[0; 1 << 16]).is_ok() {}
                file.set_len(file.metadata().unwrap().len().saturating_sub(4096 * random.u64(..30))).unwrap();
                let ran = scene.start(line, "").wait();
                file.set_len(0).unwrap();
                said(ran, "No space left")
            }
            Self::SlowStore => while_running(hold_at("after-file-write="), &|_| thread::sleep(Duration::from_secs(1))),
            Self::FailingStore => said(
                scene.start(line, &format!("store-write={}*off->return", random.u32(..25))).wait(),
                "injected failure",
            ),
        }
    }
}
