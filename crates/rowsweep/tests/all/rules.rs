//! Which rows are due, and how fast they go.

use crate::support::{Engine, OLD_ORDERS, SHOP, World, files_under, numbers, on_every_engine};

on_every_engine!(
    the_parts_of_a_rule_combine,
    times_with_no_zone_are_in_the_given_one,
    numbers_need_a_plausible_unit,
    keep_last_spares_the_newest,
    a_subquery_sees_the_rows_as_they_are,
    a_large_table_is_walked_in_pages,
    max_time_stops_cleanly_and_the_next_run_goes_on,
    a_resumed_copy_passes_over_no_waiting_row,
    max_rate_bounds_what_a_run_can_do,
    nothing_due_leaves_no_trace,
);

fn purged(world: &World, arguments: &str, table: &str) -> String {
    world.run(&format!("purge DB {arguments} --yes")).exits(0);
    world.db.ids(table)
}

fn the_parts_of_a_rule_combine(engine: Engine) {
    let world = World::new(engine, SHOP);
    let plan = world.run("plan DB orders --before 2010-01-04 --by placed --where 'id = 1 OR id > 2'").exits(0);
    plan.says("orders where placed < 2010-01-04 00:00 UTC and (id = 1 OR id > 2)");
    assert_eq!(
        purged(&world, "orders --before 2010-01-04 --by placed --where 'id = 1 OR id > 2 -- why;'", "orders"),
        "2 4 5 6 7 8"
    );
    assert_eq!(
        purged(&world, "ORDERS --older-than '18 months' --by PLACED --where 'orders.id <> 5;'", "orders"),
        "5 7 8"
    );
    assert_eq!(purged(&world, "orders --all", "orders"), "");
}

fn times_with_no_zone_are_in_the_given_one(engine: Engine) {
    let world = World::new(
        engine,
        &"CREATE TABLE seen (id int PRIMARY KEY, at timestamp);
         INSERT INTO seen VALUES (1, '2020-06-01 07:00:00'), (2, '2020-06-01 09:00:00'), (3, '2020-06-01 10:00:00'), (4, NULL), (5, '0001-01-01 00:00:00');".replace("timestamp", if engine.is_mysql() { "datetime" } else { "timestamp" }),
    );
    let rule = "seen --before 2020-06-01T08:00Z --by at";
    world.run(&format!("plan DB {rule}")).says("2 of seen will never be due");
    assert_eq!(purged(&world, rule, "seen"), "2 3 4 5");
    assert_eq!(purged(&world, &format!("{rule} --timezone Europe/Berlin"), "seen"), "3 4 5");
}

fn numbers_need_a_plausible_unit(engine: Engine) {
    let world = World::new(
        engine,
        "CREATE TABLE tick (id int PRIMARY KEY, clock bigint);
         INSERT INTO tick VALUES (1, 1300000000000), (2, 1400000000000), (3, 4000000000000), (4, 0), (5, NULL), (6, 4000000000);",
    );
    world.move_("tick --older-than 1y --by clock").exits(1).says("needs a unit");
    world.move_("tick --older-than 1y --by clock:seconds").exits(1).says("implausible").says("--by clock:millis");
    world.move_("tick --older-than 1y --by clock:days").exits(2);
    // Row 6 is in 2096, in seconds. As milliseconds it would pass for 1970.
    assert_eq!(purged(&world, "tick --older-than 1y --by clock:millis", "tick"), "3 4 5 6");
}

fn keep_last_spares_the_newest(engine: Engine) {
    let rows =
        "(1, 1, '2010-01-05'), (2, 1, '2010-01-01'), (3, 1, '2010-01-03'), (4, 1, '2010-01-03'), (5, 2, '2010-01-01'),
        (6, NULL, '2010-01-01'), (7, NULL, '2010-01-02'), (8, NULL, '2010-01-09'), (9, 1, NULL)";
    for key in ["PRIMARY KEY", ""].into_iter().filter(|key| !key.is_empty() || !engine.is_mysql()) {
        let world = World::new(
            engine,
            &format!("CREATE TABLE backup (id int {key}, host int, made date); INSERT INTO backup VALUES {rows}"),
        );
        assert_eq!(
            purged(&world, "backup --keep-last 2 --per host --by made --where 'id <> 6' --batch-size 1", "backup"),
            "1 4 5 6 7 8 9"
        );
        assert_eq!(purged(&world, "backup --keep-last 2 --per host --by made", "backup"), "1 4 5 7 8 9");
        assert_eq!(purged(&world, "backup --keep-last 3 --by made --batch-size 1", "backup"), "1 4 8 9");
        match key {
            "" => drop(world.move_("backup --keep-last 1").exits(1).says("has no key")),
            _ => assert_eq!(purged(&world, "backup --keep-last 1", "backup"), "9"),
        }
    }
}

fn a_subquery_sees_the_rows_as_they_are(engine: Engine) {
    let world = World::new(engine, &format!("{SHOP} UPDATE items SET qty = 9 WHERE id IN (10, 41)"));
    world.round_trip(
        "orders --where 'exists (select 1 from items where order_id = orders.id and qty = 9)'",
        0,
        "orders=6, items=12",
    );
}

fn a_large_table_is_walked_in_pages(engine: Engine) {
    let world = World::new(
        engine,
        &format!(
            "CREATE TABLE event (a int NOT NULL, b int NOT NULL, clock int, PRIMARY KEY (a, b));
             INSERT INTO event SELECT i - i % 7, i % 7, CASE WHEN i % 1000 < 2 THEN 1300000000 + i % 1000 ELSE 2140000000 END FROM {}",
            numbers(210_000)
        ),
    );
    world.run("plan DB event --older-than 1y --by clock:seconds").says("event   420").says("event(clock) has no index");
    assert_eq!(world.move_("event --before 2011-03-13T07:06:41Z --by clock:seconds").exits(0).rows("deleted"), 210);
    world.db.execute(&format!(
        "CREATE INDEX by_clock ON event (clock); ANALYZE {} event",
        if engine.is_mysql() { "TABLE" } else { "" }
    ));
    assert_eq!(world.move_("event --older-than 1y --by clock:seconds").exits(0).rows("deleted"), 210);
}

fn max_time_stops_cleanly_and_the_next_run_goes_on(engine: Engine) {
    let world = World::new(engine, SHOP);
    let mut archived = 0;
    for runs in 1.. {
        let line = format!("copy DB {OLD_ORDERS} --to store --json --batch-size 2 --workers 1 --max-time 1s");
        let ran = world.start(&line, "after-file-write=1*sleep(1000)").wait().exits(0);
        archived += ran.rows("archived");
        if ran.json()["job"]["stopped_by"] != "max-time" {
            assert!(runs >= 3);
            break;
        }
    }
    assert_eq!([archived, world.shown("orders", "rows")], [18, 6]);
    assert!(files_under(&world.path("store/cursors")).is_empty());

    let slow = format!("{OLD_ORDERS} --batch-size 2 --workers 1 --max-time 1s");
    assert_eq!(
        world.start_move(&slow, "after-commit=1*sleep(1000)").wait().exits(0).json()["job"]["stopped_by"],
        "max-time"
    );
    // A row from before where the run stopped falls due, and is not passed over.
    world.db.execute("INSERT INTO orders VALUES (0, '2010-01-01', 'late')");
    world.move_(OLD_ORDERS).exits(0);
    assert_eq!(world.db.ids("orders"), "7 8");
}

fn a_resumed_copy_passes_over_no_waiting_row(engine: Engine) {
    let world = World::new(
        engine,
        &format!(
            "{SHOP} ALTER TABLE orders ADD COLUMN prior int REFERENCES orders (id); UPDATE orders SET prior = 1 WHERE id = 6"
        ),
    );
    let line = format!("copy DB {OLD_ORDERS} --to store --batch-size 2 --max-time 1s");
    world.start(&line, "after-file-write=1*sleep(1000)").wait().exits(0).says("--max-time ran out");
    world.run(&line.replace("1s", "1h")).exits(0);
    assert_eq!(world.shown("orders", "rows"), 6);
}

fn max_rate_bounds_what_a_run_can_do(engine: Engine) {
    let world = World::new(
        engine,
        &format!("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT i FROM {}", numbers(2000)),
    );
    let deleted = world.move_("t --all --max-rate 100 --max-time 1s").exits(0).rows("deleted");
    assert!(deleted <= 130, "{deleted}");
}

fn nothing_due_leaves_no_trace(engine: Engine) {
    let world = World::new(engine, SHOP);
    world.move_(OLD_ORDERS).exits(0);
    let files = files_under(&world.path("store"));
    assert_eq!(world.move_(OLD_ORDERS).exits(0).rows("attempted"), 0);
    assert_eq!(files_under(&world.path("store")), files);
}
