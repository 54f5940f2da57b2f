//! Each mistake gets one clear error, and changes nothing.

use std::net::TcpListener;

use crate::support::{Engine, OLD_ORDERS, SHOP, World, on_every_engine};

on_every_engine!(mistakes_are_named, a_store_serves_one_database);

fn mistakes_are_named(engine: Engine) {
    let world = World::new(engine, &format!("{SHOP} CREATE VIEW recent AS SELECT * FROM orders"));
    let before = world.db.dump();
    for (arguments, exit, says) in [
        ("ordres --all", 1, "Did you mean orders?"),
        ("recent --all", 1, "is a view"),
        ("orders --older-than 1y --by plaecd", 1, "Did you mean placed?"),
        ("orders --where 'notes = 1'", 1, "note"),
        (
            if engine.is_mysql() { "orders --where nothing" } else { "orders --where '\"nothing\" IS NOT NULL'" },
            1,
            "nothing",
        ),
        ("orders --where 'id = = 1'", 1, "syntax"),
        ("orders --where 'id = 1; DROP TABLE items'", 2, "second statement"),
        ("orders --where 'id = 1) OR (1 = 1' --older-than 1y --by placed", 2, "parenthesis"),
        ("orders --where ''", 2, "is empty"),
        ("orders", 2, "no rule"),
        ("orders --all --where 'id = 1'", 2, "can't be combined"),
        ("orders --older-than 1y", 2, "--by placed"),
        ("orders --older-than 6m --by placed", 2, "minutes or months"),
        ("orders --before 01/02/2020 --by placed", 2, "year first"),
        ("orders --before 2020-01-01 --by placed --timezone Mars/Olympus", 2, "no time zone"),
        ("orders --all --with itemz", 1, "Did you mean items?"),
        ("orders --all --with 'items(order)=orders(id)'", 1, "Did you mean order_id?"),
        ("orders --all --with 'items(order_id'", 2, "is not a relation"),
        ("orders --all --keep 'items where 1 = 1; SELECT 1'", 2, "second statement"),
        ("orders --all --with items --keep items", 2, "both --with and --keep"),
        ("orders --all --max-time soon", 2, "not a span"),
    ] {
        let ran = world.move_(arguments).exits(exit).says(says);
        assert_eq!(
            (ran.stderr.matches("error: ").count(), &ran.json()["job"]["status"]),
            (1, &"failed".into()),
            "{}",
            ran.stderr
        );
    }
    assert!(!world.path("store").exists());
    std::fs::write(world.path("file"), "").unwrap();
    world
        .run(&format!("move DB {OLD_ORDERS} --to file/store --yes"))
        .exits(1)
        .says("could not create the store file/store");
    world.db.assert_dump_is(&before);
}

fn a_store_serves_one_database(engine: Engine) {
    let (first, second) = (World::new(engine, SHOP), World::new(engine, SHOP));
    first.move_(OLD_ORDERS).exits(0);
    let line = format!("move DB {OLD_ORDERS} --to {} --yes", first.path("store").display());
    second.run(&line).exits(1).says("belongs to another database");
    second.run(&format!("{line} --dry-run")).exits(1);
    assert_eq!(second.db.count("orders"), 8);
    // It is the first one, reloaded from a backup.
    second.run(&format!("{line} --adopt")).exits(0);
    assert_eq!(first.shown("orders", "rows"), 6);
}

#[test]
fn a_missing_sqlite_file_is_never_created() {
    let world = World::new(Engine::Sqlite, "");
    world.run("move shop.db orders --all --to store --yes").exits(1).says("could not open the SQLite file shop.db");
    assert!(!world.path("shop.db").exists() && !world.path("store").exists());
    std::fs::write(world.path("notes.txt"), "not a database, though it is long enough to be taken for one".repeat(9))
        .unwrap();
    world.run("plan notes.txt orders --all").exits(1).says("not a database");
    for command in ["show", "verify", "restore --to DB"] {
        world.run(&format!("{command} nowhere")).exits(1).says("no store at nowhere");
        world.run(&format!("{command} .")).exits(1).says("not a rowsweep store");
    }
}

#[test]
fn an_unreachable_server_is_named_and_the_password_is_not() {
    let (world, port) =
        (World::new(Engine::Sqlite, ""), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
    for (url, exit, says) in [
        (
            format!("postgresql://app:hunter2@127.0.0.1:{port}/shop"),
            1,
            format!("could not connect to PostgreSQL at 127.0.0.1:{port}"),
        ),
        ("postgresql://app:hunter2@127.0.0.1:port/shop".to_owned(), 2, "not valid".to_owned()),
        ("oracle://app:hunter2@127.0.0.1/shop".to_owned(), 2, "oracle://".to_owned()),
        ("'app:hunter2@tcp(127.0.0.1)/shop'".to_owned(), 2, "neither a URL".to_owned()),
        ("'host=127.0.0.1 password=hunter2'".to_owned(), 2, "postgresql:// URL".to_owned()),
    ] {
        let ran = world.run(&format!("purge {url} orders --all --yes --json")).exits(exit).says(&says);
        assert!(!format!("{ran:?}").contains("hunter2"));
    }
}
