//! `compact` joins files, beside other jobs, and changes no row.

use crate::readers::assert_readers_see;
use crate::support::{Engine, SHOP, Shelf, World, files_under};

/// Each old order has been moved by a run of its own.
fn in_six_runs(shelf: Shelf) -> (World, Vec<String>) {
    let world = World::new(Engine::Sqlite, SHOP).archiving_to(shelf);
    let before = world.db.dump();
    for id in [4, 2, 6, 1, 3, 5] {
        world.move_(&format!("orders --where 'id = {id}'")).exits(0);
    }
    (world, before)
}

#[test]
fn many_runs_become_one_file() {
    for shelf in [Shelf::Folder, Shelf::S3, Shelf::Tables(Engine::Sqlite)] {
        let (world, before) = in_six_runs(shelf);
        let files = if matches!(shelf, Shelf::Tables(_)) { 6 } else { 1 };
        world.run("compact store --dry-run").exits(0);
        assert_eq!(world.shown("orders", "files"), 6);
        world.run("compact store").exits(0);
        assert_eq!(
            [world.shown("orders", "files"), world.shown("items", "files"), world.shown("items", "rows")],
            [files, files, 12]
        );
        world.run("compact store").exits(0).says("Joined 0");
        world.run("verify store").exits(0);
        world.restore().exits(0);
        world.db.assert_dump_is(&before);
    }
}

#[test]
fn a_crash_at_any_step_loses_nothing() {
    for failpoint in ["after-file-write", "after-compact-join", "after-publish"] {
        let (world, before) = in_six_runs(Shelf::Folder);
        world.start("compact store", &format!("{failpoint}=panic")).wait().was_killed();
        world.run("verify store").exits(0);
        world.run("compact store").exits(0);
        assert_eq!(
            files_under(&world.path("store/tables"))
                .iter()
                .filter(|file| file.to_string_lossy().ends_with(".parquet"))
                .count(),
            2
        );
        world.restore().exits(0);
        world.db.assert_dump_is(&before);
    }
}

#[test]
fn jobs_that_began_before_it_go_on() {
    let (world, _) = in_six_runs(Shelf::Folder);
    let copy = crate::support::Database::new(Engine::Sqlite);
    copy.execute(&format!("{SHOP} DELETE FROM orders"));
    let restoring = world
        .start(&format!("restore store --to {} --workers 1", copy.url()), "after-restore-commit=print(held)")
        .held();
    let moving = world.start_move("orders --all --batch-size 1 --workers 1", "after-commit=print(held)").held();
    world.run("compact store").exits(0).says("Joined 12 small files into 2");
    restoring.wait().exits(0);
    moving.wait().exits(0);
    assert_eq!([copy.count("items"), world.shown("items", "rows")], [12, 16]);
    world.run("verify store").exits(0);
}

#[test]
fn other_readers_start_from_a_checkpoint() {
    let world = World::new(Engine::Postgres, "CREATE TABLE t (id int PRIMARY KEY, \"the time\" timestamp)");
    for id in 0..22 {
        world.db.execute(&format!("INSERT INTO t VALUES ({id})"));
        world.move_("t --all").exits(0);
    }
    world.run("compact store").exits(0);
    world.run("verify store").exits(0);
    let log = files_under(&world.path("store/tables/public.t/_delta_log"));
    log[..20].iter().for_each(|commit| std::fs::remove_file(commit).unwrap());
    let mut ids = Vec::from_iter((0..22).map(|id| format!("{id}|None")));
    ids.sort();
    assert_readers_see(&world, "public.t", &["id", "the time"], &Vec::from_iter(ids.iter().map(String::as_str)));
}
