//! Putting rows back, when the target is not as it was.

use crate::support::{Database, Engine, OLD_ORDERS, SHOP, World, on_every_engine};

on_every_engine!(
    restoring_twice_changes_nothing,
    one_run_can_be_restored,
    no_live_row_is_overwritten_and_no_family_is_split,
    a_family_needs_its_parents,
    a_family_that_the_target_rejects_stops_no_other,
    a_column_added_between_runs_is_no_error,
    a_value_that_would_be_lost_is_refused,
    copies_in_any_order_reach_another_database,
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
    world.restore().exits(1).says("did not store the rows exactly");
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
    other.execute("CREATE TABLE unrelated (id int)");
    world.restore_into(&other).exits(1).says("has no table");
    other.execute(SHOP.split("INSERT").next().unwrap());
    assert_eq!(world.restore_into(&other).exits(0).rows("loaded"), 24);
    other.assert_dump_is(&world.db.dump());
}
