//! What policies take, and what they leave.

use crate::support::policies::{CONTENT, DATASET, MOVE, TRANSFERS, policy};
use crate::support::{Engine, World, numbers, on_every_engine};

on_every_engine!(
    retention_falls_back_to_the_dataset_and_the_defaults,
    timed_policies_go_by_creation_completion_flow_and_size,
    purge_content_stamps_the_rows_and_purge_takes_both,
    a_parent_waits_for_its_descendants,
    the_age_off_spares_what_a_move_should_have_archived,
    a_copy_deletes_only_by_its_deletion_mode,
);

fn retention_falls_back_to_the_dataset_and_the_defaults(engine: Engine) {
    let world = World::new(engine, TRANSFERS);
    let file = |dataset| {
        format!(
            "[defaults]\nlive = '100y'\nbatch_size = 1\nto = 'cold'\n{DATASET}{dataset}{}",
            policy("p", "action = 'move'")
        )
    };
    world.apply(&file("")).exits(0).says("0 rows");
    assert_eq!(world.run_policy("p").exits(0).rows("deleted"), 0);
    world.apply(&file("live = '30d'")).exits(0).says("live: unset -> \"30d\"").says("8 rows");
    assert_eq!(world.db.count("transfer"), 7);
    let ran = world.run_policy("p").exits(0);
    assert_eq!((world.db.ids("transfer"), world.shown("step", "rows")), ("5 6 7".to_owned(), 4));
    assert!(ran.job("name").starts_with("p-move-"));
    assert_eq!((world.audit("--policy p").len(), &world.audit("--key 3")[0]["policy"]), (4, &"p".into()));
    world.run("restore cold --to app").exits(0);
    assert_eq!(world.db.count("step"), 7);
}

fn timed_policies_go_by_creation_completion_flow_and_size(engine: Engine) {
    let world = World::new(engine, TRANSFERS);
    for (keys, left) in [
        ("after_complete = '2d'\nflow = \"in' OR 'a' = 'a\"", "1 2 3 4 5 6 7"),
        ("after_complete = '2d'\nflow = 'in'\nmin_bytes = '10MB'", "1 3 4 5 6 7"),
        ("after_create = 'P2D'\nmin_bytes = 20000000", "1 4 5 6 7"),
        ("after_complete = '2d'\nflow = 'in'", "4 5 6 7"),
        ("after_create = '2d'", "7"),
    ] {
        world.apply_one("", &format!("action = 'purge'\n{keys}"));
        world.run_policy("p").exits(0);
        assert_eq!(world.db.ids("transfer"), left, "{keys}");
    }
}

fn purge_content_stamps_the_rows_and_purge_takes_both(engine: Engine) {
    let world = World::of_transfers(engine);
    world.apply_one(CONTENT, "action = 'purge-content'\nafter_complete = '2d'\nflow = 'in'");
    let ran = world.run_policy("p").exits(0);
    assert_eq!((ran.rows("stamped"), ran.rows("deleted"), ran.files("removed")), (2, 0, 4));
    assert_eq!((world.folders(), world.db.count("step")), ("3 4 5 6 7".to_owned(), 7));
    assert_eq!(world.db.ids("transfer WHERE wiped > '2020-01-01'"), "1 2");
    assert_eq!(
        (world.run_policy("p").exits(0).rows("stamped"), &world.audit("--key 2")[0]["action"]),
        (0, &"purge-content".into())
    );

    world.apply_one(CONTENT, "action = 'purge'\nafter_complete = '2d'");
    assert!(world.run_policy("p").exits(0).errors().is_empty(), "a stamped row's files are not missing");
    assert_eq!((world.folders(), world.db.ids("transfer")), ("5 6 7".to_owned(), "5 6 7".to_owned()));
    assert!(!world.path("repository/out").exists() && world.path("results").exists());
}

fn a_parent_waits_for_its_descendants(engine: Engine) {
    let world = World::new(engine, TRANSFERS);
    // The open row, 5, hangs below 1 by a chain longer than MySQL's default limit. 3 and 4 are each other's parent.
    world.db.execute(&format!(
        "INSERT INTO transfer (id, created, completed, parent_id) SELECT 100 + i, '2010-01-01', '2010-01-01', 99 + i FROM {};
         UPDATE transfer SET parent_id = CASE id WHEN 101 THEN 1 WHEN 5 THEN 1300 WHEN 3 THEN 4 ELSE 3 END WHERE id IN (101, 5, 3, 4)",
        numbers(1200)
    ));
    world.apply_one("parent = 'parent_id'", MOVE);
    world.run_policy("p").exits(0);
    assert_eq!((world.db.ids("transfer WHERE id < 100"), world.db.count("transfer")), ("1 5 6 7".to_owned(), 1204));
    world.db.execute("UPDATE transfer SET completed = '2099-01-01' WHERE id = 5");
    world.run_policy("p").exits(0);
    assert_eq!(world.db.ids("transfer"), "5 6 7");
}

fn the_age_off_spares_what_a_move_should_have_archived(engine: Engine) {
    let world = World::of_transfers(engine);
    let file = |keys: &str| {
        format!(
            "[defaults]\nage_off = '1y'\n{DATASET}{CONTENT}{}",
            policy("p", &format!("{MOVE}\nflow = 'out'\n{keys}"))
        )
    };
    world.apply(&file("")).exits(0);
    world.run_policy("transfers.age-off").exits(1).says("2 rows of transfer that the policy p should have archived");
    assert_eq!((world.db.ids("transfer"), world.folders()), ("3 4 7".to_owned(), "3 4 7".to_owned()));
    assert_eq!(world.audit("--key 5")[0]["policy"], "transfers.age-off");

    // Together, the move comes first.
    world.run("run --yes").exits(0);
    assert_eq!((world.db.ids("transfer"), world.shown("transfer", "rows")), ("7".to_owned(), 2));
    world.restore().exits(0);
    world.apply(&file("enabled = false")).exits(0);
    world.run_policy("p").exits(1).says("disabled");
    world.run("run --yes").exits(0);
    assert_eq!((world.db.ids("transfer"), world.folders()), ("7".to_owned(), "7".to_owned()));
}

fn a_copy_deletes_only_by_its_deletion_mode(engine: Engine) {
    let world = World::of_transfers(engine);
    let (copy, before) = ("action = 'copy'\nto = 'cold'\nafter_complete = '2d'", world.tree("repository"));
    world.apply_one(CONTENT, copy);
    assert_eq!(
        (world.run_policy("p").exits(0).files("copied"), world.db.count("transfer"), world.tree("repository")),
        (8, 7, before.clone())
    );
    for (mode, flow, left) in
        [("offline_delete", "in", "3 4 5 6 7"), ("offline_delete_without_validation", "out", "5 6 7")]
    {
        world.apply_one(CONTENT, &format!("{copy}\nflow = '{flow}'\ndeletion_mode = '{mode}'"));
        let ran = world.run_policy("p").exits(0);
        assert!(ran.job("name").starts_with("p-delete-src-"));
        let copied = &ran.json()["jobs"][0]["files"];
        assert_eq!((&copied["copied"], &copied["already_archived"]), (&0.into(), &4.into()));
        assert_eq!((world.db.ids("transfer"), world.folders()), (left.to_owned(), left.to_owned()));
    }
    assert_eq!(
        world.run_policy("p").exits(0).json()["jobs"].as_array().unwrap().len(),
        1,
        "nothing was copied, so nothing follows"
    );
    world.restore().exits(0);
    assert_eq!(world.tree("repository"), before);
}

#[test]
fn without_archival_a_move_is_a_purge_and_says_so() {
    let world = World::new(Engine::Sqlite, TRANSFERS);
    world.apply(&format!("[defaults]\narchival = false\n{DATASET}{}", policy("p", MOVE))).exits(0).says("purge");
    assert_eq!(world.run("run p --dry-run --json").exits(0).json()["action"], "purge");
    assert_eq!(
        (world.run_policy("p").exits(0).rows("archived"), world.db.count("transfer"), world.path("store").exists()),
        (0, 3, false)
    );
}

#[test]
fn force_cleanup_asks_first_and_bypasses_the_archive() {
    let world = World::of_transfers(Engine::Sqlite);
    world.apply_one(CONTENT, MOVE);
    world.run("run --force-cleanup --yes").exits(2);
    world.run("run p --force-cleanup").exits(1).says("purge from").says("--yes");
    assert_eq!(world.db.count("transfer"), 7);
    world.run("run p --force-cleanup --yes").exits(0);
    assert_eq!(
        (world.db.ids("transfer"), world.folders(), world.path("store").exists()),
        ("5 6 7".to_owned(), "5 6 7".to_owned(), false)
    );
}

#[test]
fn a_policy_narrows_its_dataset_and_never_widens_it() {
    let world = World::new(Engine::Sqlite, TRANSFERS);
    world
        .apply(&format!("{DATASET}where = 'id < 9'{}", policy("p", "action = 'purge'")))
        .exits(1)
        .says("nothing says which rows are due");
    world.apply_one("where = \"flow = 'out' -- ours\"", "action = 'purge'\nwhere = 'id = 1 OR id = 3;'");
    world.run_policy("p").exits(0);
    assert_eq!(world.db.ids("transfer"), "1 2 4 5 6 7");
}

#[test]
fn one_policys_failure_does_not_stop_the_others() {
    let world = World::new(Engine::Sqlite, TRANSFERS);
    let elsewhere = "[policies.a]\ndatabase = '${UNSET}'\ntable = 't'\naction = 'move'\nto = 'cold'\nall = true";
    world.apply(&format!("{DATASET}{elsewhere}{}", policy("b", MOVE))).exits(0).says("the variable UNSET is not set");
    world.run("run --yes").exits(1).says("UNSET");
    let statuses: Vec<_> =
        world.jobs().iter().map(|job| format!("{} {}", job["policy"], job["status"]).replace('"', "")).collect();
    assert_eq!((statuses, world.db.count("transfer")), (vec!["b succeeded".to_owned(), "a failed".to_owned()], 3));
    world.run("run bb --yes").exits(1).says("Did you mean b?");
}

#[test]
fn a_name_that_is_also_another_folder_is_refused() {
    let world = World::new(Engine::Sqlite, TRANSFERS);
    world.apply_one("", MOVE);
    world.run("move app transfer --where 'id = 1' --to cold --yes").exits(0);
    world.put("cold/x", "");
    world.run("show cold").exits(2).says("./cold");
}

#[test]
fn the_age_off_knows_its_database_by_any_name() {
    for engine in [Engine::Sqlite, Engine::Postgres, Engine::MariaDb] {
        let mut world = World::new(engine, TRANSFERS);
        let (folder, name) = world.db.url().rsplit_once('/').map(|(a, b)| (a.to_owned(), b.to_owned())).unwrap();
        let alias = if engine == Engine::Sqlite { folder + "/." } else { folder.replace("127.0.0.1", "localhost") };
        world.variables.push(("ALIAS", format!("{alias}/{name}")));
        let moving =
            "[policies.p]\naction = 'move'\nto = 'cold'\ndatabase = '${ALIAS}'\ntable = 'transfer'\nall = true";
        world.apply(&format!("{DATASET}age_off = '1y'\n{moving}")).exits(0);
        world.run_policy("transfers.age-off").exits(1).says("should have archived");
        assert_eq!(world.db.count("transfer"), 7);
    }
}

#[test]
fn the_age_off_takes_no_row_by_way_of_its_parent() {
    let world = World::new(Engine::Sqlite, &format!("{TRANSFERS} UPDATE transfer SET parent_id = 5 WHERE id = 7"));
    world.apply_one("age_off = '1y'\nwith = ['transfer(parent_id)=transfer(id)']", MOVE);
    world.run_policy("transfers.age-off").exits(1);
    assert_eq!(world.db.count("transfer WHERE id = 7"), 1);
}

#[test]
fn text_is_no_size_and_a_login_is_no_path() {
    let world = World::new(Engine::Sqlite, &format!("{TRANSFERS} UPDATE transfer SET size = '' WHERE id = 1"));
    world.apply_one("", "action = 'purge'\nafter_complete = '2d'\nmin_bytes = '10MB'");
    world.run_policy("p").exits(0);
    assert_eq!(world.db.ids("transfer"), "1 4 5 6 7");
    for login in ["user=me password=hunter2", "me:hunter2@db/shop"] {
        let ran = world.apply(&format!("databases.app.url = '{login}'")).says("neither a URL nor a plain path");
        assert!(!ran.stderr.contains("hunter2"));
    }
}
