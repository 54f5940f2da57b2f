//! The files that rows own.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use crate::support::policies::{CONTENT, DATASET, MOVE, TRANSFERS, policy};
use crate::support::{Engine, Shelf, World, files_under, on_every_engine};

on_every_engine!(
    files_go_with_their_rows_and_come_back,
    a_file_that_a_staying_row_names_stays,
    no_crash_loses_or_forgets_a_file
);

fn noise(seed: u64, bytes: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.u8(..)).take(bytes).collect()
}

fn round_trip(world: &World) {
    world.put("repository/in/1/empty", "");
    world.put("repository/in/2/large", noise(1, 9 << 20));
    fs::set_permissions(world.path("repository/in/1/payload"), fs::Permissions::from_mode(0o640)).unwrap();
    let described = || {
        fs::metadata(world.path("repository/in/1/payload"))
            .map(|file| (file.permissions(), file.modified().unwrap()))
            .unwrap()
    };
    let (before, description) = (world.tree("repository"), described());
    world.apply_one(CONTENT, MOVE);
    let ran = world.run_policy("p").exits(0);
    assert_eq!((ran.files("copied"), ran.files("removed"), world.folders()), (10, 10, "5 6 7".to_owned()));
    assert!(!world.path("repository/out").exists());
    assert_eq!(world.run("verify store --json").exits(0).json()["content_files"], 10);
    assert_eq!(world.restore().exits(0).files("restored"), 10);
    assert!(world.tree("repository") == before && described() == description);
    let again = world.run_policy("p").exits(0);
    assert_eq!((again.files("bytes_copied"), again.files("removed")), (0, 10));
    assert_eq!(world.run("show store --json").json()["content_files"], 10);
}

fn files_go_with_their_rows_and_come_back(engine: Engine) {
    round_trip(&World::of_transfers(engine));
}

#[test]
fn every_kind_of_store_holds_files() {
    for shelf in
        [Shelf::S3, Shelf::Azure, Shelf::Tables(Engine::Postgres), Shelf::Tables(Engine::MariaDb), Shelf::Source]
    {
        round_trip(&World::of_transfers(Engine::Sqlite).archiving_to(shelf));
    }
}

#[test]
fn a_root_may_be_a_bucket() {
    let mut world = World::of_transfers(Engine::Sqlite);
    world.variables = xtask::servers::s3_variables(&crate::support::setting("ROWSWEEP_TEST_S3"));
    world.put("repository/in/2/large", noise(2, 9 << 20));
    let (bucket, before) = (format!("s3://archive/{}", world.db.name), world.tree("repository"));
    // The files get into the bucket by a restore, and out of it by a move to another store.
    world.apply_one(CONTENT, "action = 'move'\nto = 'cold'\nall = true");
    world.run_policy("p").exits(0);
    world.run(&format!("restore store --to DB --files-to {bucket}")).exits(0);
    let content = format!("content = [{{ root = '{bucket}/repository/', path = '{{flow}}/{{id}}' }}]");
    world.apply_one(&content, "action = 'move'\nto = './second'\nall = true");
    assert_eq!(world.run_policy("p").exits(0).files("removed"), 15);
    world.run("restore second --to DB --files-to back").exits(0);
    assert!(world.tree("back/repository") == before);
    assert_eq!(world.run_policy("p").exits(0).errors(), ["transfer missing_file 7"]);
}

fn a_file_that_a_staying_row_names_stays(engine: Engine) {
    let world = World::of_transfers(engine);
    world.db.execute(
        "UPDATE transfer SET result = CASE id WHEN 1 THEN 'shared' WHEN 7 THEN './shared' WHEN 2 THEN 'twice' WHEN 3 THEN 'twice'
         WHEN 4 THEN 'folder' WHEN 6 THEN 'folder/inner' END;
         CREATE TABLE link (id int PRIMARY KEY, path varchar(40)); INSERT INTO link VALUES (1, 'in/2/payload')",
    );
    ["shared", "twice", "folder/inner", "folder/other"]
        .iter()
        .for_each(|name| world.put(&format!("results/{name}"), name));
    let links =
        "[datasets.links]\ndatabase = 'app'\ntable = 'link'\ncontent = [{ root = './repository', path = '{path}' }]";
    let before = world.tree("results");
    world.apply_one(&format!("{CONTENT}{links}"), &format!("{MOVE}\nbatch_size = 1"));
    assert_eq!(world.run_policy("p").exits(0).files("shared"), 3);
    let names = |folder| world.tree(folder).into_iter().map(|(name, _)| name).collect::<Vec<_>>().join(" ");
    assert_eq!((names("results"), names("repository/in/2")), ("folder/inner shared".to_owned(), "payload".to_owned()));
    world.restore().exits(0);
    assert_eq!(world.tree("results"), before);
}

fn no_crash_loses_or_forgets_a_file(engine: Engine) {
    let world = World::of_transfers(engine);
    let before = world.tree("repository");
    world.apply_one(CONTENT, &format!("{MOVE}\nbatch_size = 2\nworkers = 1"));
    for step in [
        "after-content-write",
        "before-commit",
        "after-commit",
        "before-file-removal",
        "after-file-removal",
        "after-end",
    ] {
        world.start("run p --yes", &format!("{step}=panic")).wait().was_killed();
        let (folders, rows) = (world.folders(), world.db.ids("transfer"));
        assert!(rows.split(' ').all(|id| folders.contains(id)), "{step}: {rows} have only {folders}");
        world.run_policy("p").exits(0);
        assert_eq!(world.folders(), "5 6 7", "{step}");
        world.run("verify store").exits(0);
        world.restore().exits(0);
        assert_eq!(world.tree("repository"), before, "{step}");
    }
}

#[test]
fn a_path_that_leaves_its_root_is_never_touched() {
    for action in ["action = 'move'\nto = 'cold'", "action = 'purge'", "action = 'purge-content'"] {
        let world = World::of_transfers(Engine::Sqlite);
        ["outside/a", "outside/b", "results/other"].iter().for_each(|name| world.put(name, "precious"));
        symlink(world.path("outside"), world.path("results/link")).unwrap();
        symlink(world.path("outside"), world.path("repository/in/1/link")).unwrap();
        let absolute = world.path("outside/a").display().to_string();
        for (id, path) in ["../outside/a", &absolute, "link/b", "link", "", ".", "x/..", "gone"].iter().enumerate() {
            world.db.execute(&format!("INSERT INTO transfer (id, created, completed, result) VALUES ({}, '2010-01-01', '2010-01-01', '{path}')", 100 + id));
        }
        world.db.execute(
            "INSERT INTO transfer (id, flow, created, completed) VALUES (7000, '', '2010-01-01', '2010-01-01')",
        );
        world.apply_one(CONTENT, &format!("{action}\nafter_complete = '2d'"));
        let ran = world.run_policy("p").exits(0);
        assert_eq!(
            ran.errors(),
            ["transfer missing_file 1", "transfer unsafe_path 6", "transfer unsafe_path 3"],
            "{action}"
        );
        assert_eq!(
            (ran.files("removed"), world.tree("outside").len(), world.path("results/other").exists()),
            (8, 2, true)
        );
    }
}

#[test]
fn a_file_that_is_written_to_after_its_copy_stays() {
    let world = World::of_transfers(Engine::Sqlite);
    world.apply_one(CONTENT, MOVE);
    let running = world.start("run p --yes --json", "before-file-removal=1*print(held)").held();
    world.put("repository/in/1/payload", "rewritten");
    world.put("repository/in/2/late", "new");
    assert_eq!(running.wait().exits(3).errors(), ["transfer changed_file 2"]);
    assert_eq!(world.folders(), "1 2 5 6 7");
    world.restore().exits(3).says("file_conflict");
    assert_eq!(fs::read(world.path("repository/in/1/payload")).unwrap(), b"rewritten");
    world.run("restore store --to DB --on-conflict overwrite").exits(0);
    assert_eq!(fs::read(world.path("repository/in/1/payload")).unwrap(), b"in/1");
}

#[test]
fn a_source_is_removed_only_if_its_copy_is_sound() {
    let world = World::of_transfers(Engine::Sqlite);
    world.apply_one(CONTENT, "action = 'copy'\nto = 'cold'\nafter_complete = '2d'");
    world.run_policy("p").exits(0);
    world.put("repository/in/1/payload", "changed since");
    assert_eq!(world.delete_source("").exits(3).errors(), ["transfer changed 1"]);
    assert_eq!(world.folders(), "1 5 6 7");
    world.restore();

    let pack = files_under(&world.path("store/packs")).remove(0);
    let mut bytes = fs::read(&pack).unwrap();
    bytes[40] ^= 1;
    fs::write(&pack, bytes).unwrap();
    world.run("verify store").exits(1).says("packs/");
    let before = world.tree("repository");
    world.apply_one(CONTENT, MOVE);
    assert_eq!(world.run_policy("p").exits(0).files("copied"), 8);
    world.restore().exits(0);
    assert_eq!(world.tree("repository"), before);
}

#[test]
fn a_selective_restore_brings_only_its_own_files() {
    let world = World::of_transfers(Engine::Sqlite);
    world.apply_one(CONTENT, MOVE);
    world.run_policy("p").exits(0);
    world.run("restore store transfer --before 2010-01-02 --by created --to DB").exits(0);
    assert_eq!(world.folders(), "4 5 6 7");
}

#[test]
fn a_root_that_is_not_there_stops_the_job_before_any_row_goes() {
    let world = World::of_transfers(Engine::Sqlite);
    world.apply_one(CONTENT, MOVE);
    fs::rename(world.path("repository"), world.path("unmounted")).unwrap();
    world.run_policy("p").exits(1).says("mounted");
    assert_eq!(world.db.count("transfer"), 7);
}

fn age_everything(world: &World) {
    let touch = Command::new("find")
        .arg(world.path("repository"))
        .args(["-exec", "touch", "-d", "2020-01-01", "{}", "+"])
        .status();
    assert!(touch.unwrap().success());
}

#[test]
fn prune_removes_only_old_folders_that_match_and_have_no_row() {
    let world = World::of_transfers(Engine::Postgres);
    ["in/11/a", "gone/12/b/c", "in/13/a", "in/notes/a", "in/14", "README"]
        .iter()
        .for_each(|name| world.put(&format!("repository/{name}"), ""));
    age_everything(&world);
    world.put("repository/in/13/fresh", "");
    world.apply_one(CONTENT, "action = 'prune'");
    world.run("run p").exits(1).says("2 orphans").says("--yes");
    assert_eq!(world.run_policy("p").exits(0).files("removed"), 2);
    assert_eq!(
        (world.folders(), world.tree("repository").len(), world.path("repository/gone").exists()),
        ("1 2 3 4 5 6 7 13 14".to_owned(), 19, false)
    );
    assert_eq!(world.audit("--key in/11")[0]["action"], "prune");
}

#[test]
fn prune_refuses_when_nearly_everything_looks_orphaned() {
    let world = World::of_transfers(Engine::Sqlite);
    age_everything(&world);
    world.db.execute("DELETE FROM step; DELETE FROM transfer");
    world.apply_one(CONTENT, "action = 'prune'");
    world.run_policy("p").exits(1).says("wrong database");
    assert_eq!(world.tree("repository").len(), 14);
    world.apply_one(CONTENT, "action = 'prune'\nmax_orphan_percent = 100");
    assert_eq!(world.run_policy("p").exits(0).files("removed"), 14);
}

#[test]
fn no_row_may_own_a_store_or_another_databases_files() {
    let world = World::new(Engine::Sqlite, TRANSFERS);
    let content = "content = [{ root = '.', path = '{result}' }]\n";
    world
        .apply(&format!("{DATASET}{content}{}", policy("p", "action = 'move'\nto = './archive'\nall = true")))
        .exits(1)
        .says("could own the store");
    let inside = "content = [{ root = '.', path = 'archive/tables/{result}' }]\n";
    world
        .apply(&format!("{DATASET}{inside}{}", policy("p", "action = 'move'\nto = './archive'\nall = true")))
        .exits(1)
        .says("could own the store");
    world.put(".local/other", "");
    world.apply_one("content = [{ root = './.local', path = '{result}' }]\n", "action = 'purge'\nall = true");
    world.run_policy("p").exits(1).says("could own the catalog");
    let other = format!("[datasets.other]\ndatabase = './other.db'\ntable = 't'\n{content}");
    world
        .apply(&format!("{DATASET}{content}{other}{}", policy("p", "action = 'purge'\nall = true")))
        .exits(1)
        .says("another database");
}

#[test]
fn a_file_that_a_staying_row_reaches_by_a_link_stays() {
    let world = World::of_transfers(Engine::Sqlite);
    world.db.execute(
        "UPDATE transfer SET result = CASE id WHEN 1 THEN 'real/a' WHEN 7 THEN 'current/a' WHEN 2 THEN 'b' END",
    );
    ["results/real/a", "results/b"].iter().for_each(|name| world.put(name, name));
    symlink("real", world.path("results/current")).unwrap();
    world.apply_one(CONTENT, MOVE);
    assert_eq!(world.run_policy("p").exits(0).files("shared"), 1);
    assert!(world.path("results/real/a").exists() && !world.path("results/b").exists());
}

#[test]
fn rows_do_not_leave_without_files_that_would_be_pruned() {
    let world = World::of_transfers(Engine::Sqlite);
    let steps = "[datasets.steps]\ndatabase = 'app'\ntable = 'step'\ncontent = [{ root = './results', path = '{id}', orphan_after = '7d' }]";
    let file = format!("{DATASET}{steps}{}[policies.tidy]\ndataset = 'steps'\naction = 'prune'", policy("p", MOVE));
    world.apply(&file.replace("action = 'prune'", "action = 'prune'\nenabled = false")).exits(0);
    world.run("plan DB step --all").exits(0);
    world.apply(&file).exits(1).says("step without their files");
    world.apply(&file.replace(MOVE, "action = 'purge'\nall = true")).exits(0);
    world.run("move DB step --all --to store --yes").exits(1).says("the policy tidy would then remove");
    assert_eq!(world.db.count("step"), 7);
}

#[test]
fn a_row_cannot_own_its_database() {
    let world = World::of_transfers(Engine::Sqlite);
    let file =
        "[datasets.d]\ndatabase = './results/app.db'\ntable = 't'\ncontent = [{ root = './results', path = '{n}' }]";
    world.apply(&format!("{file}\n[policies.p]\ndataset = 'd'\naction = 'purge'\nall = true")).says("a row could own");
}

#[test]
fn workers_restore_a_file_that_all_their_rows_name_once() {
    let world = World::of_transfers(Engine::Postgres);
    world.db.execute("UPDATE transfer SET result = CASE WHEN id < 5 THEN 'common' END");
    world.put("results/common", noise(3, 9 << 20));
    let before = world.tree("results");
    world.apply_one(CONTENT, &format!("{MOVE}\nbatch_size = 1"));
    world.run_policy("p").exits(0);
    assert_eq!(world.restore().exits(0).files("restored"), 9);
    assert!(world.tree("results") == before);
}

#[test]
fn a_row_that_came_back_without_its_files_does_not_cost_the_store_them() {
    for second_move in ["run p --yes", "move DB transfer --where 'id < 5' --to store --yes"] {
        let world = World::of_transfers(Engine::Sqlite);
        let before = world.tree("repository");
        world.apply_one(CONTENT, MOVE);
        world.run_policy("p").exits(0);
        world.start("restore store --to DB", "after-restore-commit=panic").wait().was_killed();
        assert_eq!((world.db.count("transfer"), world.folders().as_str()), (7, "5 6 7"));
        world.run(second_move).exits(0);
        world.run("verify store").exits(0);
        world.restore().exits(0);
        assert_eq!(world.tree("repository"), before);
    }
}
