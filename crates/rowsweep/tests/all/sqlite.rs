//! What only SQLite has.

use crate::support::{Engine, OLD_ORDERS, SHOP, World};

#[test]
fn children_match_by_their_parents_collation_and_affinity() {
    let world = World::new(
        Engine::Sqlite,
        "CREATE TABLE person (id INTEGER PRIMARY KEY, name TEXT COLLATE NOCASE UNIQUE);
         CREATE TABLE by_name (name TEXT REFERENCES PERSON (NAME) ON DELETE CASCADE);
         CREATE TABLE by_id (person REFERENCES person ON DELETE CASCADE);
         INSERT INTO person VALUES (1, 'Ann'), (2, 'Bob');
         INSERT INTO by_name VALUES ('ANN'), ('bob'); INSERT INTO by_id VALUES ('1'), (1.0), (2);",
    );
    world.round_trip("person --where 'id = 1'", 0, "by_name=1, by_id=1");
}

#[test]
fn keys_may_be_null_and_tables_may_lack_row_ids() {
    let world = World::new(
        Engine::Sqlite,
        "CREATE TABLE loose (code TEXT PRIMARY KEY, n INT); INSERT INTO loose VALUES (NULL, 1), (NULL, 1), ('a', 1), (NULL, 2);
         CREATE TABLE tight (a BLOB, b REAL, twice AS (b * 2), kept AS (b + 1) STORED, PRIMARY KEY (a, b)) WITHOUT ROWID;
         INSERT INTO tight VALUES (x'00', 0.1), (x'', 9e999), (CAST(x'ff00' AS TEXT), 1e-300), (7, -0.5);",
    );
    for _ in 0..2 {
        world.round_trip("loose --where 'n = 1' --batch-size 1", 0, "loose=1");
        assert_eq!(world.restore().exits(0).rows("loaded"), 0);
        assert_eq!(world.shown("loose", "rows"), 3);
    }
    world.round_trip("tight --all --batch-size 3", 0, "tight=0");
}

#[test]
fn restore_replaces_no_row_and_finds_free_row_ids() {
    let world = World::new(
        Engine::Sqlite,
        &format!(
            "CREATE TABLE t (code TEXT PRIMARY KEY, email TEXT UNIQUE ON CONFLICT REPLACE); INSERT INTO t SELECT i, i FROM {}",
            crate::support::numbers(900)
        ),
    );
    world.move_("t --all").exits(0);
    world.db.execute("INSERT INTO t (rowid, code, email) VALUES (1, 'new', '5'), (200, 'newer', 'x')");
    assert_eq!(world.restore().exits(3).rows("loaded"), 899);
    assert_eq!(world.db.query("SELECT code FROM t WHERE email = '5'"), ["new"]);
}

#[test]
fn skipping_triggers_still_keeps_the_search_index() {
    let world = World::new(
        Engine::Sqlite,
        &format!(
            "{SHOP} CREATE TABLE trail (id); CREATE TRIGGER audit AFTER DELETE ON orders BEGIN INSERT INTO trail VALUES (old.id); END;
             CREATE VIRTUAL TABLE search USING fts5 (note, content = 'orders', content_rowid = 'id'); INSERT INTO search (search) VALUES ('rebuild');
             create trigger added after insert on orders begin insert into search (rowid, note) values (new.id, new.note); end;
             create trigger removed after delete on orders begin insert into search (search, rowid, note) values ('delete', old.id, old.note); end;"
        ),
    );
    let found = || {
        world.db.query(
            "INSERT INTO search (search, rank) VALUES ('integrity-check', 1); SELECT rowid FROM search('a OR h')",
        )
    };
    world.move_(&format!("{OLD_ORDERS} --triggers skip")).exits(0);
    assert_eq!((found(), world.db.count("trail")), (vec!["8".to_owned()], 0));
    world.restore().exits(0);
    assert_eq!(found(), ["1", "8"]);
}

#[test]
fn a_write_between_reading_ahead_and_locking_is_archived() {
    let world = World::new(Engine::Sqlite, &format!("PRAGMA journal_mode = WAL; {SHOP}"));
    let running = world.start_move(OLD_ORDERS, "after-file-write=1*print(held)").held();
    world.db.execute("UPDATE items SET qty = 77 WHERE id = 10; INSERT INTO items VALUES (99, 2, 1)");
    let written = world.db.dump();
    assert_eq!(running.wait().exits(0).rows("deleted"), 19);
    world.restore().exits(0);
    world.db.assert_dump_is(&written);
}

#[test]
fn a_reader_outside_wal_mode_only_delays_the_move() {
    let world = World::new(Engine::Sqlite, SHOP);
    let mut reader = world.db.connect();
    reader.query("BEGIN; SELECT count(*) FROM orders");
    let mut running = world.start_move(OLD_ORDERS, "after-file-write=1*print(held)").held();
    running.release();
    std::thread::sleep(std::time::Duration::from_millis(500));
    reader.query("COMMIT");
    assert_eq!(running.wait().exits(0).rows("deleted"), 18);
}

#[test]
fn numbers_do_not_pass_for_old_dates_in_a_condition() {
    let world = World::new(
        Engine::Sqlite,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, made DATETIME); INSERT INTO t VALUES (1, 4070908800), (2, '2010-01-01')",
    );
    for condition in ["made < '2020-01-01'", "made <= datetime('now', '-1 year')", "'2020-01-01' > made"] {
        world.round_trip(&format!("t --where \"{condition}\""), 1, "t=2").says("holds numbers");
    }
    world.db.execute("UPDATE t SET made = '2099-01-01' WHERE id = 1");
    world.round_trip("t --where \"made < '2020-01-01'\"", 0, "t=1");
}

#[test]
fn a_trigger_that_also_keeps_a_search_index_is_not_skipped() {
    let trigger = "CREATE TABLE trail (id); CREATE VIRTUAL TABLE search USING fts5 (note);
        CREATE TRIGGER both AFTER DELETE ON orders BEGIN DELETE FROM search WHERE rowid = old.id; INSERT INTO trail VALUES (1); END";
    World::new(Engine::Sqlite, &format!("{SHOP} {trigger}")).round_trip(
        &format!("{OLD_ORDERS} --triggers skip"),
        1,
        "orders=8",
    );
}

#[test]
fn large_rows_reach_archive_tables_in_the_same_file() {
    let rows = format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, body BLOB); INSERT INTO t SELECT i, zeroblob(1000000) FROM {}",
        crate::support::numbers(40)
    );
    let world = World::new(Engine::Sqlite, &rows).archiving_to(crate::support::Shelf::Source);
    assert_eq!(world.move_("t --all").exits(0).rows("deleted"), 40);
}
