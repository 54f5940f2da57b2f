//! Putting rows back, when the target is not as it was.

use crate::support::{Database, Engine, OLD_ORDERS, SHOP, World, on_every_engine, sealing_trigger};

on_every_engine!(
    restoring_twice_changes_nothing,
    one_run_can_be_restored,
    no_live_row_is_overwritten_and_no_family_is_split,
    a_family_needs_its_parents,
    a_family_that_the_target_rejects_stops_no_other,
    a_column_added_between_runs_is_no_error,
    a_value_that_would_be_lost_is_refused,
    copies_in_any_order_reach_another_database,
    conflicts_can_be_skipped,
    conflicts_can_be_overwritten,
    of_two_archived_rows_with_one_key_the_later_overwrites,
    overwriting_asks_about_update_triggers_and_breaks_no_reference,
    a_narrowed_column_is_refused_before_anything_is_loaded,
    an_empty_database_gets_the_tables,
);

fn restoring_twice_changes_nothing(engine: Engine) {
    let world = World::new(engine, SHOP);
    world.round_trip(OLD_ORDERS, 0, "orders=2");
    let again = world.restore().exits(0);
    assert_eq!([again.rows("loaded"), again.rows("already_present"), world.db.count("items")], [0, 18, 16]);
}

fn one_run_can_be_restored(engine: Engine) {
    let world = World::new(engine, SHOP);
    let first = world.move_("orders --where 'id <= 2'").exits(0).json()["job"]["id"].as_str().unwrap().to_owned();
    world.move_(OLD_ORDERS).exits(0);
    world.run("restore store --to DB --run 19990101-000000-abcdef").exits(1).says("no run");
    world.run(&format!("restore store --to DB --run {first} --dry-run")).exits(0).says("up to 6 rows");
    assert_eq!(world.db.ids("orders"), "7 8");
    world.run(&format!("restore store --to DB --run {first}")).exits(0);
    assert_eq!(world.db.ids("orders"), "1 2 7 8");
}

fn no_live_row_is_overwritten_and_no_family_is_split(engine: Engine) {
    let world = World::new(engine, &format!("{SHOP} CREATE UNIQUE INDEX by_note ON orders (note)"));
    world.move_(OLD_ORDERS).exits(0);
    // The key of order 1, that of a line of order 2, and the unique note of order 3 are all taken.
    world.db.execute("INSERT INTO orders VALUES (1, '2099-01-01', 'new'), (9, '2099-01-01', 'c'); INSERT INTO items VALUES (21, 8, 99)");
    let restored = world.restore().exits(3);
    assert_eq!(
        (restored.rows("loaded"), restored.errors()),
        (9, vec!["items conflict 6".to_owned(), "orders conflict 3".to_owned()])
    );
    assert_eq!(world.db.query("SELECT id, note FROM orders WHERE id < 5 ORDER BY id"), ["1|new", "4|d"]);
    assert_eq!(world.db.ids("items WHERE id < 50"), "21 40 41");
}

fn a_family_that_the_target_rejects_stops_no_other(engine: Engine) {
    let (world, other) = (World::new(engine, SHOP), Database::new(engine));
    other.execute(&SHOP.split("INSERT").next().unwrap().replace("qty int", "qty int, CHECK (id <> 31)"));
    world.move_(OLD_ORDERS).exits(0);
    assert_eq!(world.restore_into(&other).exits(3).errors(), ["items rejected 2", "orders rejected 1"]);
    assert_eq!(other.ids("orders"), "1 2 4 5 6");
}

fn a_family_needs_its_parents(engine: Engine) {
    let world = World::new(
        engine,
        &format!(
            "CREATE TABLE product (id int PRIMARY KEY); INSERT INTO product VALUES (1), (2); {SHOP}
             ALTER TABLE items ADD COLUMN product_id int REFERENCES product (id); UPDATE items SET product_id = CASE id WHEN 31 THEN 2 ELSE 1 END"
        ),
    );
    world.run(&format!("plan DB {OLD_ORDERS}")).says("other parents stay: product (12)");
    world.move_(OLD_ORDERS).exits(0);
    world.db.execute("DELETE FROM product WHERE id = 2");
    assert_eq!(world.restore().exits(3).errors(), ["items missing_parent 2", "orders missing_parent 1"]);
    assert_eq!(world.db.ids("orders"), "1 2 4 5 6 7 8");
    let forced =
        world.run("restore store --to DB --allow-orphans").exits(i32::from(engine == Engine::PostgresOrdinary));
    assert_eq!(world.db.count("orders"), if forced.exit == Some(0) { 8 } else { 7 });
}

fn a_column_added_between_runs_is_no_error(engine: Engine) {
    let world = World::new(engine, SHOP);
    world.move_("orders --where 'id <= 2'").exits(0);
    world.db.execute("ALTER TABLE orders ADD COLUMN rush int NOT NULL DEFAULT 0; UPDATE orders SET rush = 1");
    world.move_(OLD_ORDERS).exits(0);
    world.restore().exits(0);
    assert_eq!(world.db.ids("orders WHERE rush = 0"), "1 2");
    world.move_(OLD_ORDERS).exits(0);
    assert_eq!([world.shown("orders", "rows"), world.shown("orders", "hidden")], [6, 0]);
}

fn a_value_that_would_be_lost_is_refused(engine: Engine) {
    let world = World::new(
        engine,
        "CREATE TABLE t (id int PRIMARY KEY, unused int, code varchar(9)); INSERT INTO t VALUES (1, NULL, '007')",
    );
    world.move_("t --all").exits(0);
    world.db.execute("ALTER TABLE t DROP COLUMN unused; ALTER TABLE t DROP COLUMN code");
    world.restore().exits(1).says("no longer has the column code");
    world.db.execute("ALTER TABLE t ADD COLUMN code int");
    world.restore().exits(1).says("can't hold its archived values exactly");
    assert_eq!(world.db.count("t"), 0);
    world.db.execute("ALTER TABLE t DROP COLUMN code; ALTER TABLE t ADD COLUMN code text");
    world.restore().exits(0);
    assert_eq!(world.db.query("SELECT * FROM t"), ["1|007"]);
}

fn copies_in_any_order_reach_another_database(engine: Engine) {
    let world = World::new(engine, &SHOP.replace(" ON DELETE CASCADE", ""));
    world.copy("orders --all").exits(0);
    world.copy("items --all").exits(0);
    let other = Database::new(engine);
    other.execute(SHOP.split("INSERT").next().unwrap());
    assert_eq!(world.restore_into(&other).exits(0).rows("loaded"), 24);
    other.assert_dump_is(&world.db.dump());
}

/// Order 1's key is a stranger's, and a line of order 2 is back with another quantity.
fn with_conflicts(engine: Engine) -> World {
    let world = World::new(engine, SHOP);
    world.move_(OLD_ORDERS).exits(0);
    world.db.execute(
        "INSERT INTO orders VALUES (1, '2099-01-01', 'new'), (2, '2010-01-02', 'b'); INSERT INTO items VALUES (21, 2, 99)",
    );
    world
}

fn conflicts_can_be_skipped(engine: Engine) {
    let world = with_conflicts(engine);
    let skipped = world.run("restore store --to DB --on-conflict skip --json").exits(0);
    assert_eq!((skipped.rows("loaded"), skipped.rows("kept"), skipped.errors().len()), (12, 5, 0));
    assert_eq!(world.db.query("SELECT note FROM orders WHERE id = 1"), ["new"]);
    assert_eq!(world.db.query("SELECT id, qty FROM items WHERE id < 30"), ["21|99"]);
}

fn conflicts_can_be_overwritten(engine: Engine) {
    let world = with_conflicts(engine);
    world.restore().exits(3).says("--on-conflict");
    let overwritten = world.run("restore store --to DB --on-conflict overwrite --json").exits(0).says("2 overwrote");
    assert_eq!(overwritten.rows("loaded"), 5);
    let original = World::new(engine, SHOP);
    for table in ["orders", "items"] {
        let all = format!("SELECT * FROM {table} ORDER BY id");
        assert_eq!(world.db.query(&all), original.db.query(&all));
    }
    assert_eq!(world.shown("orders", "copies"), 6);
}

fn of_two_archived_rows_with_one_key_the_later_overwrites(engine: Engine) {
    let world = World::new(engine, SHOP);
    for (note, item) in [("second", 15), ("live", 16)] {
        world.move_("orders --where 'id = 1'").exits(0);
        world.db.execute(&format!(
            "INSERT INTO orders VALUES (1, '2010-01-01', '{note}'); INSERT INTO items VALUES ({item}, 1, 1)"
        ));
    }
    world.run("restore store --to DB --on-conflict overwrite").exits(3).says("a later archived row");
    assert_eq!(
        (world.db.query("SELECT note FROM orders WHERE id = 1"), world.db.ids("items WHERE id < 20")),
        (vec!["second".to_owned()], "15 16".to_owned())
    );
}

fn overwriting_asks_about_update_triggers_and_breaks_no_reference(engine: Engine) {
    let world = World::new(
        engine,
        "CREATE TABLE t (id int PRIMARY KEY, code int NOT NULL UNIQUE, n int); CREATE TABLE r (code int, FOREIGN KEY (code) REFERENCES t (code));
         INSERT INTO t VALUES (1, 10, 0), (2, 20, 0)",
    );
    world.copy("t --all").exits(0);
    world.db.execute("UPDATE t SET code = 11 WHERE id = 1; UPDATE t SET n = 5; INSERT INTO r VALUES (11)");
    world.run("restore store --to DB --on-conflict overwrite").exits(3).says("live rows refer");
    assert_eq!(world.db.query("SELECT * FROM t ORDER BY id"), ["1|11|5", "2|20|0"]);
    world.db.execute(&sealing_trigger(engine, "t", "old.id = 0").0.replace("DELETE", "UPDATE"));
    world.run("restore store --to DB --on-conflict overwrite").exits(1).says("would fire the trigger sealed");
}

fn a_narrowed_column_is_refused_before_anything_is_loaded(engine: Engine) {
    let (wide, narrow, value) =
        if engine == Engine::Sqlite { ("text", "real", "'1.50'") } else { ("decimal(9,3)", "decimal(9,1)", "1.234") };
    let table = |sql_type: &str| format!("CREATE TABLE t (id int PRIMARY KEY, v {sql_type})");
    let world =
        World::new(engine, &format!("{}; INSERT INTO t VALUES (1, {value}), (2, NULL), (3, NULL)", table(wide)));
    world.move_("t --all --batch-size 1 --workers 1").exits(0);
    world.db.execute(&format!("DROP TABLE t; {}", table(narrow)));
    world.restore().exits(1).says("t.v is now").says("No row was changed");
    assert_eq!(world.db.count("t"), 0);
    world.run("restore store t --keep-last 0 --to DB").exits(1).says("t.v is now");
}

fn an_empty_database_gets_the_tables(engine: Engine) {
    let (own_type, mood) = match engine {
        Engine::Sqlite => ("", "text COLLATE NOCASE"),
        Engine::MariaDb | Engine::MySql => ("", "enum('it''s ok', 'sad') CHARACTER SET latin1"),
        _ => ("CREATE TYPE mood AS ENUM ('it''s ok', 'sad');", "mood"),
    };
    let world = World::new(
        engine,
        &format!(
            "{own_type} CREATE TABLE customer (id int PRIMARY KEY); INSERT INTO customer VALUES (1); {SHOP}
             ALTER TABLE orders ADD COLUMN customer_id int REFERENCES customer (id); ALTER TABLE orders ADD COLUMN mood {mood};
             UPDATE orders SET customer_id = 1, mood = 'it''s ok'"
        ),
    );
    let all = |db: &Database| ["orders", "items"].map(|table| db.query(&format!("SELECT * FROM {table} ORDER BY id")));
    let (before, empty) = (all(&world.db), Database::new(engine));
    world.move_("orders --all").exits(0);
    assert_eq!(empty.dump().len(), 0);
    world
        .run(&format!("restore store --to {} --dry-run", empty.url()))
        .exits(0)
        .says("up to 24 rows")
        .says("would be created");
    assert_eq!(world.restore_into(&empty).exits(0).says("Created items, orders").rows("loaded"), 24);
    assert_eq!(all(&empty), before);
    let mut client = empty.connect();
    for (broken, by) in
        [("items VALUES (1, 99, 1)", "foreign key"), ("orders (id, placed) VALUES (1, '2020-01-01')", "key")]
    {
        let error = client.try_query(&format!("INSERT INTO {broken}")).unwrap_err().to_lowercase();
        assert!(error.contains(by) || error.contains("unique"), "{error}");
    }
}

#[test]
fn an_updated_copy_holds_back_no_family_that_shared_a_row_with_it() {
    let world = World::new(
        Engine::Sqlite,
        "CREATE TABLE p (id int PRIMARY KEY, note text);
         CREATE TABLE link (id int PRIMARY KEY, a int REFERENCES p ON DELETE CASCADE, b int REFERENCES p ON DELETE CASCADE);
         CREATE TABLE pin (p int REFERENCES p);
         INSERT INTO p VALUES (1, 'a'), (2, 'b'); INSERT INTO link VALUES (1, 1, 2); INSERT INTO pin VALUES (2)",
    );
    world.copy("p --all").exits(0);
    world.delete_source("").exits(3);
    world.db.execute("UPDATE p SET note = 'newer'");
    assert_eq!((world.db.ids("p").as_str(), world.db.count("link")), ("2", 0));
    assert_eq!(world.restore().exits(3).errors(), ["p conflict 1"]);
    assert_eq!(
        (world.db.query("SELECT note FROM p ORDER BY id"), world.db.count("link")),
        (vec!["a".to_owned(), "newer".to_owned()], 1)
    );
}
