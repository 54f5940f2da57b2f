//! Buckets and archive tables do what a folder does.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use xtask::servers::s3_variables;

use crate::support::proxy::{Direction, Fate, proxy};
use crate::support::{Database, Engine, OLD_ORDERS, SHOP, Shelf, World, numbers, on_every_engine, setting, wait_until};

on_every_engine!(
    archive_tables_in_another_database,
    archive_tables_in_the_same_database,
    a_slow_store_that_drops_connections
);

/// What every kind of store must do.
fn conformance(world: &World) {
    let before = world.db.dump();
    world.copy("orders --where 'id <= 3'").exits(0);
    world.db.execute("UPDATE orders SET note = 'new' WHERE id = 2; ALTER TABLE orders ADD COLUMN rush int DEFAULT 1");
    world
        .start_move(&format!("{OLD_ORDERS} --batch-size 2 --workers 1"), "before-commit=1*off->panic")
        .wait()
        .was_killed();
    world.move_(&format!("{OLD_ORDERS} --batch-size 2")).exits(0);
    assert_eq!(["rows", "copies", "hidden"].map(|count| world.shown("orders", count)), [6, 0, 1]);
    assert_eq!(world.run("verify store --json").exits(0).json()["rows"], 18);
    assert_eq!(world.restore().exits(0).rows("loaded"), 18);
    world.db.execute("UPDATE orders SET note = 'b' WHERE id = 2; ALTER TABLE orders DROP COLUMN rush");
    world.db.assert_dump_is(&before);
}

#[test]
fn folders_and_buckets() {
    for shelf in [Shelf::Folder, Shelf::S3, Shelf::Azure] {
        conformance(&World::new(Engine::Postgres, SHOP).archiving_to(shelf));
    }
}

fn archive_tables_in_another_database(engine: Engine) {
    let world = World::new(Engine::Sqlite, SHOP).archiving_to(Shelf::Tables(engine));
    conformance(&world);
    let archive = world.archive.as_ref().unwrap();
    assert_eq!(archive.query("SELECT id, placed, note, rush FROM orders_archive WHERE id = 2"), ["2|2010-01-02|new|1"]);
    assert_eq!([archive.count("orders_archive"), archive.count("items_archive")], [6, 12]);
    for (damage, says) in [
        ("UPDATE items_archive SET qty = 5 WHERE id = 10", "does not match its hash"),
        ("DELETE FROM orders_archive WHERE id = 3", "orders_archive, where _rowsweep_piece"),
        (
            "INSERT INTO orders_archive (id, _rowsweep_piece, _rowsweep_row) VALUES (9, 1, 1)",
            "rows that the log does not know",
        ),
        ("DROP TABLE items_archive", "is missing"),
    ] {
        archive.execute(damage);
        world.run("verify store").exits(1).says(says);
    }
}

fn archive_tables_in_the_same_database(engine: Engine) {
    let world = World::new(engine, &format!("{SHOP} CREATE TABLE items_archive (id int)")).archiving_to(Shelf::Source);
    world.move_(OLD_ORDERS).exits(1).says("items_archive that is not rowsweep's");
    assert_eq!(world.db.count("items"), 16);
    world.db.execute("DROP TABLE items_archive");
    conformance(&world);
    assert_eq!(world.db.ids("orders_archive"), "1 2 3 4 5 6");
}

#[test]
fn a_bucket_url_takes_no_secret_and_wrong_keys_change_nothing() {
    let mut world = World::new(Engine::Sqlite, SHOP).archiving_to(Shelf::S3);
    assert!(!format!("{:?}", world.run("show s3://key:hunter2@archive/x").exits(2)).contains("hunter2"));
    world.variables.push(("AWS_SECRET_ACCESS_KEY", "hunter2".to_owned()));
    assert!(!format!("{:?}", world.move_(OLD_ORDERS).exits(1).says("SignatureDoesNotMatch")).contains("hunter2"));
    assert_eq!(world.db.count("orders"), 8);
}

fn behind_proxy(
    engine: Engine,
    sql: &str,
    meddle: impl Fn(Direction, &mut Vec<u8>) -> Fate + Send + Sync + 'static,
) -> World {
    let mut world = World::new(engine, sql).archiving_to(Shelf::S3);
    world.variables = s3_variables(&proxy(setting("ROWSWEEP_TEST_S3"), meddle));
    world
}

fn answer(status: &str) -> Vec<u8> {
    format!("HTTP/1.1 {status}\r\nETag: \"1\"\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").into_bytes()
}

#[test]
fn a_server_that_ignores_create_if_absent_is_refused() {
    let world = behind_proxy(Engine::Sqlite, SHOP, |_, bytes| {
        if bytes.starts_with(b"HTTP/1.1 412") {
            *bytes = answer("200 OK");
        }
        Fate::Pass
    });
    world.move_(OLD_ORDERS).exits(1).says("ignores create-if-absent");
    assert_eq!(world.db.count("orders"), 8);
}

fn a_slow_store_that_drops_connections(engine: Engine) {
    let random = Mutex::new(fastrand::Rng::with_seed(11));
    let mut world = behind_proxy(engine, SHOP, move |_, bytes| {
        if !bytes.starts_with(b"HTTP/1.1") {
            return Fate::Pass;
        }
        thread::sleep(Duration::from_millis(200));
        match random.lock().unwrap().u8(0..12) {
            0 => return Fate::Cut,
            1 => *bytes = answer("503 Slow Down"),
            _ => {}
        }
        Fate::Pass
    });
    let before = world.db.dump();
    assert_eq!(world.move_(&format!("{OLD_ORDERS} --batch-size 3")).exits(0).rows("deleted"), 18);
    world.variables = s3_variables(&setting("ROWSWEEP_TEST_S3"));
    world.run("verify store").exits(0);
    assert_eq!(world.restore().exits(0).rows("loaded"), 18);
    world.db.assert_dump_is(&before);
}

#[test]
fn a_store_that_stalls_under_a_lock_does_not_keep_it() {
    for (engine, stalls_at) in [
        (Engine::Postgres, "/tables/"),
        (Engine::Postgres, "/log/"),
        (Engine::MariaDb, "/log/"),
        (Engine::Sqlite, "/log/"),
        (Engine::Sqlite, "/tables/"),
    ] {
        let (seen, released) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
        let (counter, release) = (seen.clone(), released.clone());
        let rows =
            format!("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT i, 0 FROM {}", numbers(40));
        let world = behind_proxy(engine, &rows, move |_, bytes| {
            let request =
                String::from_utf8_lossy(&bytes[..bytes.len().min(200)]).lines().next().unwrap_or("").to_owned();
            if request.starts_with("PUT ") && request.contains(stalls_at) && counter.fetch_add(1, Ordering::SeqCst) >= 5
            {
                wait_until(|| release.load(Ordering::SeqCst));
            }
            Fate::Pass
        });
        let running = world.start_move("t --all --batch-size 4 --workers 1", "");
        wait_until(|| seen.load(Ordering::SeqCst) > 5);
        // This would wait for the store, until the server gave up on us, if the stalled batch kept its rows.
        world.db.execute(match engine {
            Engine::Postgres => "SET lock_timeout = '10s'",
            Engine::MariaDb => "SET innodb_lock_wait_timeout = 10",
            _ => "PRAGMA busy_timeout = 10000",
        });
        world.db.execute("UPDATE t SET n = 1");
        let updated = world.db.count("t");
        released.store(true, Ordering::SeqCst);
        assert_eq!(running.wait().exits(0).rows("deleted"), 40);
        assert_eq!(world.restore().exits(0).rows("loaded"), 40);
        assert_eq!(world.db.count("t WHERE n = 1"), updated);
    }
}

#[test]
fn a_row_that_changes_after_it_was_logged_ahead_is_archived_again() {
    let world = World::new(Engine::Postgres, SHOP).archiving_to(Shelf::Tables(Engine::Sqlite));
    let running = world.start_move(OLD_ORDERS, "after-select=1*print(held)").held();
    world.db.execute("UPDATE items SET qty = 77 WHERE id = 10");
    let written = world.db.dump();
    assert_eq!(running.wait().exits(0).rows("deleted"), 18);
    assert_eq!([world.shown("items", "rows"), world.shown("items", "hidden")], [12, 1]);
    let other = Database::new(Engine::Postgres);
    other.execute(SHOP.split("INSERT").next().unwrap());
    world.restore_into(&other).exits(0);
    assert!(other.dump().iter().all(|row| written.contains(row)));
}

#[test]
fn jobs_on_different_tables_share_a_store() {
    for shelf in [Shelf::Folder, Shelf::S3, Shelf::Tables(Engine::Postgres)] {
        let tables = ["a", "b", "c"];
        let create = |table| {
            format!("CREATE TABLE {table} (id int PRIMARY KEY); INSERT INTO {table} SELECT i FROM {};", numbers(90))
        };
        let world = World::new(Engine::Postgres, &tables.map(create).concat()).archiving_to(shelf);
        let before = world.db.dump();
        for (action, rule) in [("copy", "--all"), ("move", "--where 'id % 2 = 0'"), ("move", "--all")] {
            let jobs = tables
                .map(|table| world.start(&format!("{action} DB {table} {rule} --batch-size 9 --to store --yes"), ""));
            jobs.into_iter().for_each(|job| drop(job.wait().exits(0)));
        }
        assert_eq!(world.run("verify store --json").exits(0).json()["rows"], 270);
        assert_eq!(world.restore().exits(0).rows("loaded"), 270);
        world.db.assert_dump_is(&before);
    }
}
