//! Policies over many databases, and tables that are split, on one machine.

use crate::support::policies::{CONTENT, DATASET, MOVE, policy};
use crate::support::tenants::Tenants;
use crate::support::{Engine, World, on_every_engine, wait_until};

on_every_engine!(a_split_table_is_swept_side_by_side, ranges_settle_what_a_crash_left);

#[test]
fn each_database_gets_its_own_store_and_one_failure_stops_no_other() {
    let tenants = Tenants::new([Engine::Postgres, Engine::MariaDb, Engine::Sqlite, Engine::Postgres], 50);
    let world = &tenants.world;
    world.apply(&tenants.file("at_once = 2")).exits(0).says("600 rows");
    tenants.databases[0].execute("ALTER TABLE orders RENAME TO gone");
    let running = world.start("run p --yes", "after-select=print(held)");
    wait_until(|| running.printed(0).matches("held").count() >= 1 && tenants.jobs("running").len() == 2);
    assert_eq!((tenants.jobs("failed").len(), tenants.jobs("succeeded").len()), (1, 0));
    running.wait().exits(1);
    assert_eq!(tenants.jobs("succeeded").len(), 3);

    tenants.databases[0].execute("ALTER TABLE gone RENAME TO orders");
    world.run_policy("p").exits(0);
    tenants.assert_each_row_is_archived_once();
    world.run("show cold").exits(2).says("cold:DATABASE");
    assert_eq!(world.run("restore cold:t01 --to t01 --json").exits(0).rows("loaded"), 150);
    world.run("restore cold:t01 --to t00").exits(1);
}

#[test]
fn places_that_databases_would_share_are_refused() {
    let tenants = Tenants::new([Engine::Sqlite; 2], 1);
    let file = tenants.file("");
    tenants.world.apply(&file.replace("/{database}", "")).exits(1).says("archive of one database");
    tenants.world.apply(&file.replace("'t*'", "'x*'")).exits(1).says("no such database");
    tenants.world.apply(&file.replace("t01.url", "'t/..'.url")).exits(1).says("can't stand for");
    tenants.world.apply(&file.replace("databases = ['t*']", "database = ['t00', 't01']")).exits(0);

    tenants.world.run("copy t00 orders --all --to cold:t09").exits(2).says("no such database");
    tenants
        .world
        .apply(&format!("{file}[policies.e]\naction = 'expire'\ntable = 'orders'\nto = 'cold'\nall = true"))
        .exits(1)
        .says("needs database");
    let dataset = |name, database, root| {
        format!(
            "[datasets.{name}]\n{database}\ntable = 'orders'\ncontent = [{{ root = '{root}', path = '{{id}}', orphan_after = '1d' }}]\n"
        )
    };
    let datasets =
        dataset("many", "databases = 't*'", "files/{database}") + &dataset("one", "database = 'z.db'", "files/t01");
    tenants
        .world
        .apply(&format!("{file}{datasets}[policies.x]\ndataset = 'one'\naction = 'prune'"))
        .exits(1)
        .says("in another database");

    let world = World::of_transfers(Engine::Sqlite);
    let file = format!("{DATASET}{CONTENT}archive = '1y'\nage_off = '1y'{}", policy("p", MOVE))
        .replace("database = \"app\"", "databases = '*'")
        .replace("${TEST_STORE}", "{database}-store");
    world.apply(&file).exits(1).says("would own another's files");
    std::fs::create_dir(world.path("app")).unwrap();
    ["repository", "results"]
        .iter()
        .for_each(|root| std::fs::rename(world.path(root), world.path(&format!("app/{root}"))).unwrap());
    world.apply(&file.replace("root = \"", "root = \"{database}/")).exits(0);
    world.run("run transfers.age-off --yes").exits(1).says("should have archived");
    assert_eq!(world.run_policy("p").exits(0).files("copied"), 8);
    world.run("run transfers.expire --yes").exits(0).says("app-store");
}

fn a_split_table_is_swept_side_by_side(engine: Engine) {
    let (tenants, ranges) = (Tenants::new([engine], 300), if engine == Engine::Sqlite { 1 } else { 3 });
    tenants.world.apply(&tenants.file("split = 3\nworkers = 1")).exits(0);
    let running = tenants.world.start("run p --yes", "before-commit=print(held)").held();
    wait_until(|| tenants.jobs("running").len() == ranges);
    if ranges > 1 {
        tenants.world.run("purge t00 orders --all --yes").exits(1).says("already running");
    }
    running.wait().exits(0);
    let deleted = Vec::from_iter(tenants.jobs("succeeded").iter().map(|job| job["rows"]["deleted"].as_u64().unwrap()));
    assert_eq!(deleted, vec![900 / ranges as u64; ranges]);
    tenants.assert_each_row_is_archived_once();
    assert_eq!(tenants.world.catalog().query("SELECT topic FROM notes"), [""; 0]);
}

fn ranges_settle_what_a_crash_left(engine: Engine) {
    let tenants = Tenants::new([engine], 300);
    // Each time there are other ranges, so an undone batch is met by a job that did not log it.
    for (split, failpoint) in [
        (4, "before-commit=2*off->panic"),
        (1, "before-commit=panic"),
        (3, "after-commit=1*off->panic"),
        (2, "before-commit=panic"),
    ] {
        tenants.world.apply(&tenants.file(&format!("split = {split}\nbatch_size = 10"))).exits(0);
        tenants.world.start("run p --yes", failpoint).wait().was_killed();
        wait_until(|| tenants.jobs("running").is_empty());
    }
    tenants.world.apply(&tenants.file("split = 5")).exits(0);
    tenants.world.run_policy("p").exits(0);
    tenants.assert_each_row_is_archived_once();
}

#[test]
fn two_divisions_of_one_table_never_run_together() {
    let tenants = Tenants::new([Engine::Postgres], 100);
    let file = tenants.file("split = 2\nat_once = 1\nworkers = 1");
    tenants
        .world
        .apply(&format!("{file}\n{}", file[file.find("[policies.p]").unwrap()..].replace(".p]", ".q]")))
        .exits(0);
    let running = tenants.world.start("run p --yes", "before-commit=1*off->print(held)").held();
    tenants.world.run_policy("q").exits(1).says("already running");
    running.kill();
    wait_until(|| tenants.jobs("running").is_empty());
    tenants.world.run_policy("p").exits(0);
    tenants.assert_each_row_is_archived_once();
    assert_eq!(tenants.world.catalog().query("SELECT topic FROM notes"), [""; 0]);
}

#[test]
fn a_snapshot_keeps_the_databases_apart() {
    let tenants = Tenants::new([Engine::Sqlite, Engine::Postgres], 2);
    let file =
        |keys| tenants.file(keys).replace("'move'", "'snapshot'").replace("to = 'cold'", "to = '${TEST_DATABASE}'");
    for keys in ["", "set = 'tenant={database}'\ndelete = 'id > 0'"] {
        tenants.world.apply(&file(keys)).exits(1).says("would replace another's");
    }
    tenants.world.apply(&file("set = 'tenant={database}'\ndelete = 'tenant = {database}'")).exits(0);
    tenants.world.run_policy("p").exits(0);
    assert_eq!(
        tenants.world.db.query("SELECT tenant, id FROM orders ORDER BY 1, 2"),
        ["t00|1", "t00|2", "t01|1", "t01|2"]
    );
}
