//! One random database, and a random sequence of commands on it.

use fastrand::Rng;

use super::application::Application;
use super::faults::Fault;
use super::model::{Ids, Model, ROOTS};
use super::rig::Rig;
use super::schema::Schema;
use super::{Checked, Tally, ensure};
use crate::support::{Engine, Ran, Running, Shelf, Volume, World, sealing_trigger};

const STEPS: usize = 16;
pub const BACKEND: &str = "backend.db";
pub const IN_A_BATCH: [&str; 5] = ["after-select", "after-take", "after-check", "before-commit", "after-commit"];
pub const IN_TIDYING: [&str; 4] = ["after-file-write", "after-reconcile", "after-join", "after-publish"];
const IN_A_RESTORE: [&str; 2] = ["before-restore-commit", "after-restore-commit"];

/// Where commands run.
pub struct Scene<'a> {
    pub rig: &'a Rig,
    pub world: World,
    /// The store's own file system, if it is a folder.
    pub volume: Option<Volume>,
    /// A failpoint that plants a bug.
    sabotage: &'a str,
}

impl Scene<'_> {
    fn url(&self) -> String {
        let (db, plain) = (&self.world.db, if self.rig.engine.is_mysql() { "?ssl-mode=DISABLED" } else { "" });
        if db.address.is_empty() { db.url() } else { db.url().replace(&db.address, &self.rig.front) + plain }
    }

    pub fn start(&self, line: &str, failpoints: &str) -> Running {
        self.world.start(&line.replace("DB", &self.url()), &format!("{failpoints};{}", self.sabotage))
    }
}

pub struct Episode<'a> {
    pub scene: Scene<'a>,
    pub model: Model,
    pub cutoff: u32,
    /// Whether a job may have left batches for the next one to settle.
    pub is_in_doubt: bool,
    /// If so, each root owns a file.
    pub is_by_policy: bool,
    /// A failover can bring back a row whose file has gone to the store, and the reverse.
    pub has_failed_over: bool,
    pub hold: Option<String>,
    random: Rng,
    pub story: Vec<String>,
    tally: &'a mut Tally,
}

impl<'a> Episode<'a> {
    pub fn new(rig: &'a Rig, seed: u64, sabotage: &'a str, tally: &'a mut Tally) -> Self {
        let (mut random, engine) = (Rng::with_seed(seed), rig.engine);
        let schema = Schema::random(&mut random, engine);
        let (tables, model) = (schema.sql(engine), Model::random(&mut random, schema));
        let shelf = random.choice([Shelf::Folder, Shelf::Folder, Shelf::S3, Shelf::Tables(engine)]).unwrap();
        let mode = if engine == Engine::Sqlite && random.bool() { "PRAGMA journal_mode = WAL;" } else { "" };
        let mut world = World::around(rig.database(), &format!("{mode}{tables}; {}", model.sql())).archiving_to(shelf);
        let volume = (shelf == Shelf::Folder).then(|| world.store_on_a_small_volume());
        let (scene, story) = (Scene { rig, world, volume, sabotage }, vec![format!("{shelf:?} {mode}\n{tables}")]);
        let is_by_policy = random.u8(..3) == 0;
        (1..=ROOTS).filter(|_| is_by_policy).for_each(|id| scene.world.put(&format!("files/{id}"), id.to_string()));
        Self {
            scene,
            model,
            cutoff: 0,
            is_in_doubt: false,
            is_by_policy,
            has_failed_over: false,
            hold: None,
            random,
            story,
            tally,
        }
    }

    pub fn play(&mut self) -> Checked {
        // From here on the store has every table.
        let copy = self.line("copy", 9)?;
        self.succeed(&copy)?;
        for _ in 0..STEPS {
            match self.random.u32(..20) {
                _ if self.cutoff > ROOTS => self.restore()?,
                0..10 => self.move_()?,
                10..13 => self.delete_source()?,
                13 => self.copy()?,
                14..16 => self.restore()?,
                16 => self
                    .faulted("compact store", &[&IN_TIDYING[..], &["after-compact-join"]].concat(), &Ids::new())
                    .map(drop)?,
                17 => self.refusal()?,
                _ => self.place_or_release_a_hold()?,
            }
        }
        self.restore()?;
        self.succeed("verify store")?;
        self.succeed("audit --verify")?;
        let fits_a_backend = !self.is_by_policy
            && !self.model.schema.has_keyless_member()
            && self.model.schema.detached().next().is_none();
        match self.random.u32(..4) {
            0 | 1 if fits_a_backend => self.through_a_backend(),
            2 => self.purge(),
            _ => self.empty_the_store(),
        }
    }

    fn run(&mut self, line: &str) -> Ran {
        let ran = self.scene.start(&format!("{line} --yes --json"), "").wait();
        self.story.push(format!("{line} => {:?}", ran.exit));
        self.tally.commands += 1;
        ran
    }

    pub fn succeed(&mut self, line: &str) -> Checked<Ran> {
        let ran = self.run(line);
        ensure!(2, ran.exit == Some(0), "{}{}", ran.stdout, ran.stderr);
        Ok(ran)
    }

    fn pace(&mut self) -> String {
        format!("--batch-size {} --workers {}", self.random.u32(1..6), self.random.u32(1..4))
    }

    /// A sweep that has some more rows due than the last.
    pub fn sweep(&mut self, action: &str) -> Checked<String> {
        self.cutoff += self.random.u32(4..14);
        self.line(action, self.cutoff)
    }

    fn line(&mut self, action: &str, cutoff: u32) -> Checked<String> {
        if !self.is_by_policy {
            let to = match action {
                "purge" => String::new(),
                "age" => format!("--backend {BACKEND}"),
                _ => "--to store".to_owned(),
            };
            let pace = self.pace();
            return Ok(format!(
                "{action} DB t0 --where 'due < {cutoff}'{} {pace} {to}",
                self.model.schema.flags(action)
            ));
        }
        let to = if action == "purge" { "" } else { "to = '${TEST_STORE}'" };
        let file = format!(
            "[datasets.d]\ndatabase = '{}'\ntable = 't0'\ncontent = [{{ root = './files', path = '{{id}}' }}]\n{}\
         [policies.p]\ndataset = 'd'\naction = '{action}'\nwhere = 'due < {cutoff}'\nbatch_size = {}\n{to}",
            self.scene.url(),
            self.model.schema.dataset_keys(),
            self.random.u32(1..6)
        );
        self.scene.world.put("policies.toml", file);
        self.story.push(format!("p is to {action} where due < {cutoff}"));
        self.succeed("apply policies.toml").map(|_| "run p".to_owned())
    }

    pub fn due_rows(&self) -> Ids {
        self.model.families(&self.model.due_roots(self.cutoff))
    }

    /// Runs a command beside the application, mostly with a fault. `targets` are the rows that it may delete.
    pub fn disturbed(&mut self, line: &str, steps: &[&str], targets: &Ids) -> Checked<Ran> {
        let (mut random, line) = (self.random.fork(), format!("{line} --yes --json"));
        let fault = Some(Fault::random(&mut random, &self.scene)).filter(|_| random.u32(..8) > 0);
        let laggard = (fault == Some(Fault::Failover)).then(|| self.scene.rig.laggard(&self.scene.world.db));
        self.is_in_doubt |= fault.is_some();
        let (seed, scene) = (random.u64(..), &self.scene);
        let mut work = || {
            fault.map_or_else(
                || (scene.start(&line, "").wait(), false),
                |fault| fault.during(scene, &mut random, &line, steps),
            )
        };
        let application = Application {
            model: &self.model,
            targets: targets.iter().copied().collect(),
            changes_roots: !self.is_in_doubt,
        };
        self.story.push(format!("{line}, with {fault:?}"));
        let ((ran, struck), written) = match fault.is_some_and(Fault::stops_the_application) {
            true => (work(), Vec::new()),
            false => application.beside(&scene.world.db, seed, work)?,
        };
        self.story.push(format!("    => {:?}, struck: {struck}, written: {written:?}", ran.exit));
        self.tally.count(fault.filter(|_| struck), written.len());
        self.scene.world.db.reconnect();
        if let Some(laggard) = laggard {
            self.scene.rig.fail_over(laggard, &mut self.scene.world.db);
            self.has_failed_over = true;
            // Nothing tells a promoted MySQL replica from any other copy, so its user has to.
            if self.scene.rig.engine.is_mysql() {
                self.succeed("copy DB t0 --where 'due < 0' --to store --adopt")?;
            }
        }
        let was_killed = struck && matches!(fault, Some(Fault::KillAtAStep | Fault::KillAtAnyMoment));
        ensure!(
            6,
            was_killed || matches!(ran.exit, Some(0 | 1 | 3)) || !self.scene.sabotage.is_empty(),
            "it crashed: {}",
            ran.stderr
        );

        for (id, row) in written {
            let known = self.model.rows.entry(id).or_insert_with(|| row.clone());
            known.version = known.version.max(row.version);
            self.model.live.insert(id);
        }
        self.check_source(&if targets.is_empty() { Ids::new() } else { &self.due_rows() | targets })?;
        Ok(ran)
    }

    fn faulted(&mut self, line: &str, steps: &[&str], targets: &Ids) -> Checked<Ran> {
        let ran = self.disturbed(line, steps, targets)?;
        self.check_store().map(|()| ran)
    }

    pub fn finish(&mut self, line: &str) -> Checked {
        let (going, ran) = (self.model.going(self.cutoff), self.run(line));
        self.is_in_doubt = false;
        self.check_finished(&ran, &going)
    }

    fn move_(&mut self) -> Checked {
        let line = self.sweep("move")?;
        self.faulted(&line, &[&IN_A_BATCH[..], &IN_A_BATCH, &IN_TIDYING, &["after-end"]].concat(), &self.due_rows())?;
        // Otherwise the next fault comes on top of this one.
        if self.random.bool() {
            self.finish(&line)?;
            self.check_store()?;
        }
        Ok(())
    }

    fn copy(&mut self) -> Checked {
        let line = self.sweep("copy")?;
        self.faulted(&line, &IN_TIDYING, &Ids::new()).map(drop)
    }

    fn delete_source(&mut self) -> Checked {
        let copy = self.sweep("copy")?;
        if self.succeed(&copy)?.rows("archived") == 0 {
            return Ok(());
        }
        let line = format!("delete-source store --from DB {}", self.pace());
        if self.model.schema.has_keyless_member() {
            return self.expect_refusal(&line);
        }
        let unvalidated = format!("{line} --without-validation");
        let first = if self.random.bool() { &line } else { &unvalidated };
        self.faulted(first, &IN_A_BATCH, &self.due_rows())?;
        let ran = self.run(&unvalidated);
        ensure!(2, matches!(ran.exit, Some(0 | 3)) || ran.stdout.contains("already"), "{}{}", ran.stdout, ran.stderr);
        self.check_source(&self.due_rows())?;
        self.check_store()
    }

    fn restore(&mut self) -> Checked {
        let line = "restore store --to DB";
        self.faulted(line, &IN_A_RESTORE, &Ids::new())?;
        // A root that the application changed while it was in both places is a conflict.
        let ran = self.run(line);
        ensure!(2, matches!(ran.exit, Some(0 | 3)), "{}{}", ran.stdout, ran.stderr);
        self.check_all_are_back(&ran)?;
        self.cutoff = 0;
        Ok(())
    }

    fn expect_refusal(&mut self, line: &str) -> Checked {
        let ran = self.run(line);
        ensure!(7, ran.exit == Some(1), "it was not refused: {}", ran.stdout);
        self.check_source(&Ids::new())
    }

    fn refusal(&mut self) -> Checked {
        let (engine, line) = (self.scene.rig.engine, self.sweep("move")?);
        self.scene.world.db.execute(&sealing_trigger(engine, "t0", "old.id < 0").0);
        self.expect_refusal(&line)?;
        let is_postgres = engine != Engine::Sqlite && !engine.is_mysql();
        self.scene.world.db.execute(if is_postgres { "DROP FUNCTION refuse CASCADE" } else { "DROP TRIGGER sealed" });
        Ok(())
    }

    pub fn place_or_release_a_hold(&mut self) -> Checked {
        // An ordinary role may not change a database's holds.
        let owner = self.scene.world.db.url().replace(&format!("{}@", self.scene.world.db.name), "postgres@");
        if let Some(hold) = self.hold.take() {
            self.model.held = None;
            return self.succeed(&format!("hold release {owner} {hold}")).map(drop);
        }
        let due_soon = self.model.due_roots(self.cutoff + 10);
        let Some(root) = self.random.fork().choice(due_soon) else { return Ok(()) };
        let placed = self.succeed(&format!("hold add {owner} t0 --where 'id = {root}' --reason torture"))?;
        (self.hold, self.model.held) = (placed.json()["id"].as_str().map(str::to_owned), Some(root));
        Ok(())
    }
}
