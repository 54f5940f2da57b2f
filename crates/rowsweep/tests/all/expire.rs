//! Removing families from a store.

use std::io::Read;

use crate::support::policies::{CONTENT, DATASET, MOVE, policy};
use crate::support::{Engine, OLD_ORDERS, SHOP, Shelf, World, files_under};

#[test]
fn whole_families_expire_with_their_files_from_every_kind_of_store() {
    for shelf in
        [Shelf::Folder, Shelf::S3, Shelf::Tables(Engine::Postgres), Shelf::Tables(Engine::MySql), Shelf::Source]
    {
        let world = World::of_transfers(Engine::Sqlite).archiving_to(shelf);
        world.apply_one(CONTENT, MOVE);
        world.run_policy("p").exits(0);
        assert_eq!(
            world.run("expire store --older-than 1y --yes --json").exits(0).rows("deleted"),
            0,
            "they were archived just now"
        );
        let rule = "expire store transfer --before 2010-01-03 --by created";
        world.run(rule).exits(1).says("--yes");
        world.run(&format!("{rule} --dry-run")).exits(0).says("step");
        let ran = world.run(&format!("{rule} --yes --json")).exits(0);
        assert_eq!(
            (ran.rows("deleted"), ran.files("removed"), &world.audit("--key 3")[0]["action"]),
            (4, 4, &"expire".into())
        );
        world.archive.iter().for_each(|archive| assert_eq!(archive.count("step_archive"), 2));
        world.run("verify store").exits(0);
        world.restore().exits(0);
        assert_eq!((world.db.ids("step"), world.folders()), ("1 2 5 6 7".to_owned(), "1 2 5 6 7".to_owned()));
    }
}

#[test]
fn no_byte_of_an_expired_file_is_left() {
    let world = World::of_transfers(Engine::Sqlite);
    world.apply_one(CONTENT, MOVE);
    world.run_policy("p").exits(0);
    world.run("expire store transfer --before 2010-01-03 --by created --yes").exits(0);
    let mut plain = Vec::new();
    for file in ["store/packs", "store/manifests"].iter().flat_map(|folder| files_under(&world.path(folder))) {
        zstd::Decoder::new(std::fs::File::open(file).unwrap()).unwrap().read_to_end(&mut plain).unwrap();
    }
    let plain = String::from_utf8_lossy(&plain);
    assert!(plain.contains("part of in/1") && !plain.contains("out/"));
    world.run("expire store --all --yes").exits(0);
    let left = files_under(&world.path("store"));
    assert!(
        left.iter()
            .all(|file| file.extension().is_none_or(|ending| ending != "zst")
                && !file.to_string_lossy().contains("part-")),
        "{left:?}"
    );
}

#[test]
fn the_archive_retention_expires_only_its_own_dataset() {
    let world = World::of_transfers(Engine::Sqlite);
    world.db.execute(SHOP);
    let file = |span: &str| format!("[defaults]\narchive = '7y'\n{DATASET}{span}{CONTENT}{}", policy("p", MOVE));
    world.apply(&file("")).exits(0).says("transfers.expire");
    world.run_policy("transfers.expire").exits(0);
    world.move_(OLD_ORDERS).exits(0);
    world.run("run --yes").exits(0);
    assert_eq!(world.shown("transfer", "rows"), 4);
    world.apply(&file("archive = '0s'")).exits(0);
    crate::support::wait_until(|| world.run_policy("transfers.expire").exits(0).rows("deleted") == 8);
    assert_eq!((world.shown("step", "rows"), world.shown("items", "rows")), (0, 12));
    world.apply(&file("archive = 'forever'")).exits(0);
    world.run_policy("transfers.expire").exits(1).says("no policy");
}

#[test]
fn a_child_table_does_not_expire_alone() {
    let world = World::new(Engine::Sqlite, SHOP);
    world.move_(OLD_ORDERS).exits(0);
    world.run("expire store items --all --yes").exits(1).says("Name their root, orders");
    world.run("expire store --yes").exits(2);
}

#[cfg(feature = "query")]
#[test]
fn earlier_versions_expire_with_their_row() {
    let world = World::new(Engine::Sqlite, SHOP);
    world.copy(OLD_ORDERS).exits(0);
    world.db.execute("UPDATE orders SET note = 'new' WHERE id IN (1, 2); DELETE FROM items WHERE id = 10");
    world.move_(OLD_ORDERS).exits(0);
    world.run("expire store orders --where 'id = 1' --yes").exits(0);
    assert_eq!(
        (world.shown("orders", "hidden"), world.archived("SELECT min(order_id) FROM items")),
        (1, vec!["2".to_owned()])
    );
}

#[test]
fn a_killed_expiry_is_finished_by_the_next() {
    for step in ["after-expiry", "after-reconcile", "after-publish"] {
        let world = World::of_transfers(Engine::Sqlite);
        world.apply_one(CONTENT, MOVE);
        world.run_policy("p").exits(0);
        let line = "expire store transfer --before 2010-01-03 --by created --yes";
        world.start(line, &format!("{step}=panic")).wait().was_killed();
        world.run("verify store").exits(0);
        world.run(line).exits(0);
        assert_eq!(
            (world.shown("step", "rows"), world.run("show store --json").json()["content_files"].clone()),
            (2, 4.into()),
            "{step}"
        );
    }
}

#[test]
fn a_dataset_that_is_part_of_its_table_expires_only_its_own_runs() {
    let world = World::of_transfers(Engine::Sqlite);
    world.move_("transfer --where \"flow = 'out'\"").exits(0);
    world.apply_one("where = \"flow = 'in'\"\narchive = '0s'", MOVE);
    world.run_policy("p").exits(0);
    crate::support::wait_until(|| world.run_policy("transfers.expire").exits(0).rows("deleted") > 0);
    assert_eq!(world.shown("transfer", "rows"), 2);
}
