//! Each source row shows once, however it came to be archived twice.

use crate::support::{
    Database, Engine, OLD_ORDERS, SHOP, World, files_under, on_every_engine, where_keyless_rows_move,
};

on_every_engine!(
    a_copy_gives_way_to_a_move,
    a_reused_key_is_another_row,
    one_row_that_comes_back_the_same_hides_no_other,
    restoring_and_moving_again_repeats_nothing,
    commits_that_a_failover_undid_are_noticed,
    failed_attempts_do_not_pile_up,
    an_interrupted_restore_is_settled,
    an_undone_batch_is_noticed_though_every_root_changed,
);

where_keyless_rows_move!(keyless_rows_match_by_count);

fn counts(world: &World, table: &str) -> [u64; 3] {
    ["rows", "copies", "hidden"].map(|count| world.shown(table, count))
}

fn a_copy_gives_way_to_a_move(engine: Engine) {
    let world = World::new(engine, SHOP);
    let copied = world.copy(OLD_ORDERS).exits(0);
    assert_eq!([copied.rows("archived"), copied.rows("deleted"), world.db.count("orders")], [18, 0, 8]);
    world.copy(OLD_ORDERS).exits(0);
    assert_eq!(counts(&world, "orders"), [6, 6, 0]);

    world.db.execute("UPDATE orders SET note = 'changed' WHERE id = 2; DELETE FROM items WHERE id = 30");
    world.move_(OLD_ORDERS).exits(0);
    assert_eq!([counts(&world, "orders"), counts(&world, "items")], [[6, 0, 1], [12, 1, 0]]);
    world.restore().exits(0);
    assert_eq!(world.db.query("SELECT note FROM orders WHERE id = 2"), ["changed"]);
    assert_eq!(world.db.count("items"), 16);
}

fn a_reused_key_is_another_row(engine: Engine) {
    let world = World::new(engine, SHOP);
    world.move_(OLD_ORDERS).exits(0);
    world.db.execute("INSERT INTO orders VALUES (1, '2010-01-01', 'another')");
    world.move_(OLD_ORDERS).exits(0);
    assert_eq!(counts(&world, "orders"), [7, 0, 0]);

    // The later one is restored, so the earlier one's lines would join a stranger.
    assert_eq!(world.restore().exits(3).errors(), ["items conflict 2", "orders conflict 1"]);
    assert_eq!(world.db.count("items WHERE order_id = 1"), 0);
    world.move_(OLD_ORDERS).exits(0);
    assert_eq!(counts(&world, "orders"), [7, 0, 0]);
}

fn one_row_that_comes_back_the_same_hides_no_other(engine: Engine) {
    let world = World::new(engine, SHOP);
    world.move_(OLD_ORDERS).exits(0);
    world
        .db
        .execute("INSERT INTO orders VALUES (1, '2010-01-01', 'a'), (2, '2011-01-01', 'x'), (3, '2011-01-01', 'y')");
    world.move_(OLD_ORDERS).exits(0);
    assert_eq!(counts(&world, "orders"), [9, 0, 0]);
}

fn restoring_and_moving_again_repeats_nothing(engine: Engine) {
    let world = World::new(engine, SHOP);
    for _ in 0..3 {
        world.round_trip(&format!("{OLD_ORDERS} --batch-size 4"), 0, "orders=2, items=4");
        assert_eq!([counts(&world, "orders"), counts(&world, "items")], [[6, 6, 0], [12, 12, 0]]);
    }
}

fn commits_that_a_failover_undid_are_noticed(engine: Engine) {
    let world = World::new(
        engine,
        &format!("{SHOP} CREATE TABLE o AS SELECT * FROM orders; CREATE TABLE l AS SELECT * FROM items"),
    );
    let arguments = format!("{OLD_ORDERS} --batch-size 2 --workers 1");
    world.move_(&arguments).exits(0);
    // The new primary lacks the last two batches, and the application has gone on with it.
    world.db.execute(
        "INSERT INTO orders SELECT * FROM o WHERE id BETWEEN 3 AND 6; INSERT INTO items SELECT * FROM l WHERE order_id BETWEEN 3 AND 6;
         UPDATE orders SET note = 'later' WHERE id = 3; DELETE FROM orders WHERE id = 6",
    );
    assert_eq!(world.move_(&arguments).exits(0).rows("deleted"), 9);
    assert_eq!([counts(&world, "orders"), counts(&world, "items")], [[6, 0, 1], [12, 0, 0]]);
}

fn failed_attempts_do_not_pile_up(engine: Engine) {
    let world = World::new(engine, SHOP);
    for _ in 0..4 {
        world.start_move(OLD_ORDERS, "before-commit=panic").wait().was_killed();
        assert_eq!(world.shown("orders", "rows"), 6);
        assert!(
            files_under(&world.path("store")).iter().filter(|file| file.extension().unwrap() == "parquet").count() <= 4
        );
    }
    assert_eq!(world.run("show store --json").json()["batches_in_doubt"], 1);
    world.move_(OLD_ORDERS).exits(0);
    assert_eq!([world.shown("orders", "files"), world.shown("orders", "rows")], [1, 6]);
    assert_eq!(world.run("show store --json").json()["batches_in_doubt"], 0);
}

fn keyless_rows_match_by_count(engine: Engine) {
    let schema = "CREATE TABLE hit (page varchar(9));";
    let three = "INSERT INTO hit VALUES ('a'), ('a'), ('a');";
    let world = World::new(engine, &format!("{schema} {three}"));
    for _ in 0..2 {
        world.copy("hit --all --batch-size 2").exits(0);
        assert_eq!(counts(&world, "hit"), [3, 3, 0]);
    }
    assert_eq!(world.restore().exits(0).rows("loaded"), 0);
    world.move_("hit --all --batch-size 2").exits(0);
    world.db.execute(three);
    world.move_("hit --all --batch-size 2").exits(0);
    assert_eq!(counts(&world, "hit"), [6, 0, 0]);

    let other = Database::new(engine);
    other.execute(schema);
    world.db.execute(three);
    for _ in 0..2 {
        world.restore_into(&other).exits(0);
        world.restore().exits(0);
        assert_eq!([other.count("hit"), world.db.count("hit")], [6, 9]);
    }
}

fn an_interrupted_restore_is_settled(engine: Engine) {
    for point in ["before-restore-commit", "after-restore-commit"] {
        let world = World::new(engine, SHOP);
        world.move_(&format!("{OLD_ORDERS} --batch-size 2")).exits(0);
        world.start("restore store --to DB --workers 1", &format!("{point}=1*off->panic")).wait().was_killed();
        assert!(world.move_(OLD_ORDERS).exits(0).rows("deleted") > 0);
        assert_eq!([counts(&world, "orders"), counts(&world, "items")], [[6, 0, 0], [12, 0, 0]]);
    }
}

fn an_undone_batch_is_noticed_though_every_root_changed(engine: Engine) {
    let world = World::new(engine, SHOP);
    world.start_move(OLD_ORDERS, "before-commit=panic").wait().was_killed();
    world.db.execute("UPDATE orders SET note = 'later'; UPDATE items SET qty = 9");
    world.move_(OLD_ORDERS).exits(0);
    assert_eq!(counts(&world, "orders"), [6, 0, 6]);
}
