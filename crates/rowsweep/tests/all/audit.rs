//! The record of what was deleted.

use crate::support::{Engine, OLD_ORDERS, SHOP, World, numbers, on_both_catalogs, on_every_engine};

on_both_catalogs!(any_edit_or_gap_is_found, keys_are_kept_compactly);

on_every_engine!(
    each_deleted_key_has_one_entry,
    keys_of_any_kind_are_found,
    an_entry_survives_a_crash,
    no_row_goes_unaudited
);

fn each_deleted_key_has_one_entry(engine: Engine) {
    let pin = "CREATE TABLE pin (id int PRIMARY KEY, order_id int, FOREIGN KEY (order_id) REFERENCES orders (id)); INSERT INTO pin VALUES (1, 3)";
    let world = World::new(engine, &format!("{SHOP} {pin}"));
    let moved = world.move_("orders --where 'id <= 3' --keep pin --batch-size 1 --workers 1").exits(0);
    let lines: Vec<&str> = moved.stderr.lines().filter(|line| line.starts_with("AUDIT ")).collect();
    assert!(
        lines.len() == 2 && lines[0].contains(&moved.job("name")) && lines[0].contains("roots=1 rows=3"),
        "{lines:?}"
    );
    world.run("purge DB orders --where 'id = 4' --yes").exits(0);
    world.copy("orders --where 'id IN (5, 6)'").exits(0);
    world.delete_source("--batch-size 1").exits(0);

    let took = |key: u32| {
        world
            .audit(&format!("--key {key}"))
            .iter()
            .map(|entry| entry["action"].as_str().unwrap().to_owned())
            .collect::<String>()
    };
    assert_eq!([1, 2, 3, 4, 5, 6, 7].map(took), ["move", "move", "", "purge", "delete-source", "delete-source", ""]);
    let entry = world.audit("--key 2").remove(0);
    assert_eq!([&entry["job"], &entry["user"]], [&moved.json()["job"]["id"], &moved.json()["job"]["created_by"]]);
    assert_eq!([&entry["rule"], &entry["table"], &entry["outcome"]], ["orders where id <= 3", "orders", "committed"]);
    assert!(entry["time"].as_str().unwrap() >= &moved.job("started_at")[..19]);
    for (filter, found) in [
        ("", 5),
        ("--table items", 0),
        ("--since 2999-01-01", 0),
        ("--until 2999-01-01 --limit 3", 3),
        ("--policy none", 0),
    ] {
        assert_eq!(world.audit(filter).len(), found, "{filter}");
    }
    assert_eq!(world.audit(&format!("--job {}", moved.job("name"))).len(), 2);
    world.run("audit --key 5").exits(0).says("id IN (5, 6)");
    world.run("audit --verify").exits(0);
}

fn keys_of_any_kind_are_found(engine: Engine) {
    let world = World::new(
        engine,
        "CREATE TABLE t (code varchar(9), n int, PRIMARY KEY (code, n)); INSERT INTO t VALUES ('a b', -1), ('é', 2), ('é', 3)",
    );
    world.run("purge DB t --where 'n < 3' --yes").exits(0);
    assert_eq!(["'a b,-1'", "'(é, 2)'", "é,3"].map(|key| world.audit(&format!("--key {key}")).len()), [1, 1, 0]);
}

fn an_entry_survives_a_crash(engine: Engine) {
    let world = World::new(engine, SHOP);
    world.start(&format!("purge DB {OLD_ORDERS} --yes"), "after-commit=panic").wait().was_killed();
    assert_eq!((world.db.count("orders"), &world.audit("--key 6")[0]["outcome"]), (2, &"unconfirmed".into()));
    world.run("audit --verify").exits(0);
}

fn no_row_goes_unaudited(engine: Engine) {
    let world = World::new(engine, SHOP);
    world.copy("orders --where 'id = 1'").exits(0);
    world.catalog().query(match world.shared_catalog {
        Some(_) => "ALTER TABLE audit ADD CONSTRAINT \"disk is full\" CHECK (false)",
        None => "CREATE TRIGGER full BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'disk is full'); END",
    });
    world.move_(OLD_ORDERS).exits(1).says("disk is full");
    assert_eq!([world.db.count("orders"), world.shown("orders", "copies")], [8, 6]);
}

fn any_edit_or_gap_is_found(engine: Engine) {
    for (tampering, says) in [
        ("UPDATE audit SET user_name = 'someone' WHERE entry = 3", "entry 3 was edited"),
        ("UPDATE audit SET at = at + 1 WHERE entry = 1", "entry 1 was edited"),
        ("UPDATE audit SET rule = 'all of orders' WHERE entry = 5", "entry 5 was edited"),
        (
            "UPDATE audit SET root_keys = (SELECT root_keys FROM audit WHERE entry = 1) WHERE entry = 3",
            "entry 3 was edited",
        ),
        ("UPDATE audit SET kind = 'rolled_back' WHERE entry = 2", "entry 2 was edited"),
        ("UPDATE audit SET salt = NULL, rule = NULL, root_keys = NULL WHERE entry = 3", "entry 3 was blanked"),
        ("DELETE FROM audit WHERE entry IN (3, 4)", "entries 3 to 4 are missing"),
        ("DELETE FROM audit WHERE entry = 1", "entry 1 is missing"),
        ("DELETE FROM audit WHERE entry = 6", "entry 6 is missing"),
        (
            "DELETE FROM audit WHERE entry > 4; UPDATE audit_head SET entry = 4, hash = (SELECT hash FROM audit WHERE entry = 4)",
            "cut or rebuilt",
        ),
    ] {
        let world = World::new(engine, SHOP);
        let purged = world.run(&format!("purge DB {OLD_ORDERS} --yes --batch-size 2 --workers 1")).exits(0);
        let check = format!("audit --verify --expect {}", purged.stderr.trim().rsplit("hash=").next().unwrap());
        world.run(&check).exits(0);
        world.catalog().query(tampering);
        world.run(&check).exits(1).says(says);
    }
}

fn keys_are_kept_compactly(engine: Engine) {
    let world = World::new(
        engine,
        &format!("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t SELECT 3 * i FROM {}", numbers(100_000)),
    );
    world.run("purge DB t --all --yes").exits(0);
    let bytes: i64 = world.catalog().query("SELECT sum(length(root_keys)) FROM audit")[0].parse().unwrap();
    assert!(bytes < 2000, "{bytes}");
    assert_eq!([299_997, 299_998].map(|key| world.audit(&format!("--key {key}")).len()), [1, 0]);
}
