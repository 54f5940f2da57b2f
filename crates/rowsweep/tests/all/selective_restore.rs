//! Bringing back some families, and what they need.

use crate::support::{Engine, OLD_ORDERS, SHOP, World, numbers, on_every_engine};

on_every_engine!(
    one_family_comes_back,
    any_rule_picks_from_the_store,
    ancestors_come_along_from_other_runs,
    a_child_brings_its_parent_but_not_its_siblings,
    a_chain_of_ancestors_comes_whole,
    a_stranger_in_an_ancestors_place_is_a_conflict,
    only_the_chosen_rows_must_fit,
);

const CUSTOMERS: &str = "
    CREATE TABLE region (id int PRIMARY KEY);
    CREATE TABLE customer (id int PRIMARY KEY, region_id int, name varchar(9), FOREIGN KEY (region_id) REFERENCES region (id));
    CREATE TABLE sale (id int PRIMARY KEY, customer_id int, FOREIGN KEY (customer_id) REFERENCES customer (id));
    INSERT INTO region VALUES (1), (2); INSERT INTO customer VALUES (1, 1, 'a'), (2, 2, 'b');
    INSERT INTO sale VALUES (1, 1), (2, 1), (3, 2)";

fn restore(world: &World, rule: &str) -> crate::support::Ran {
    world.run(&format!("restore store {rule} --to DB --json"))
}

fn one_family_comes_back(engine: Engine) {
    let world = World::new(engine, SHOP);
    let before = world.db.dump();
    world.move_(OLD_ORDERS).exits(0);
    assert_eq!(restore(&world, "orders --where 'id = 4'").exits(0).rows("loaded"), 3);
    assert_eq!([world.db.ids("orders"), world.db.ids("items WHERE id < 70")], ["4 7 8", "40 41"]);
    assert_eq!(["rows", "copies"].map(|count| world.shown("items", count)), [12, 2]);
    restore(&world, "orders --where 'id = 99'").exits(0).says("has no row of orders where id = 99");
    restore(&world, "orders --where 'idd = 4'").exits(1).says("idd");
    restore(&world, "orders --where 'id = 1) OR (true'").exits(2).says("does not parse");
    restore(&world, "ordres --all").exits(1).says("Did you mean orders?");
    restore(&world, "orders").exits(2).says("no rule");
    restore(&world, "--where 'id = 4'").exits(2).says("needs the table");
    world.move_(OLD_ORDERS).exits(0);
    assert_eq!(world.archived("SELECT count(*) FROM items"), ["12"]);
    world.restore().exits(0);
    world.db.assert_dump_is(&before);
}

fn any_rule_picks_from_the_store(engine: Engine) {
    let world = World::new(engine, SHOP);
    world.move_(&format!("{OLD_ORDERS} --batch-size 2")).exits(0);
    for (rule, live) in [
        ("--before 2010-01-02 --by placed", "1 7 8"),
        ("--keep-last 4 --by placed", "1 2 7 8"),
        ("--where 'ID IN (SELECT order_id FROM items WHERE id = 51)'", "1 2 5 7 8"),
        ("--older-than 1y --by placed --where \"placed > '2010-01-05'\"", "1 2 5 6 7 8"),
    ] {
        restore(&world, &format!("orders {rule}")).exits(0);
        assert_eq!(world.db.ids("orders"), live);
    }
}

fn ancestors_come_along_from_other_runs(engine: Engine) {
    let world = World::new(engine, CUSTOMERS);
    ["sale", "customer", "region"].into_iter().for_each(|table| _ = world.move_(&format!("{table} --all")).exits(0));
    assert_eq!(restore(&world, "sale --where 'id = 2'").exits(0).rows("loaded"), 3);
    assert_eq!(["sale", "customer", "region"].map(|table| world.db.ids(table)), ["2", "1", "1"]);
    // It is still the same customer.
    world.db.execute("UPDATE customer SET name = 'renamed'");
    assert_eq!(restore(&world, "sale --where 'id = 1'").exits(0).rows("attempted"), 1);
}

fn a_child_brings_its_parent_but_not_its_siblings(engine: Engine) {
    let world = World::new(engine, CUSTOMERS);
    world.move_("region --all --with-all").exits(0);
    restore(&world, "sale --where 'id = 2'").exits(0);
    assert_eq!(["sale", "customer", "region"].map(|table| world.db.ids(table)), ["2", "1", "1"]);
    restore(&world, "customer --where 'id = 1'").exits(0);
    assert_eq!(world.db.ids("sale"), "1 2");
}

fn a_chain_of_ancestors_comes_whole(engine: Engine) {
    let world = World::new(
        engine,
        &format!(
            "CREATE TABLE t (id int PRIMARY KEY, previous int, FOREIGN KEY (previous) REFERENCES t (id)); CREATE INDEX p ON t (previous);
             INSERT INTO t SELECT i, NULLIF(i - 1, 0) FROM {} ORDER BY i",
            numbers(300)
        ),
    );
    world.move_("t --all --batch-size 40").exits(0);
    restore(&world, "t --where 'id = 250'").exits(0);
    assert_eq!(world.db.query("SELECT count(*), max(id) FROM t"), ["250|250"]);
}

fn a_stranger_in_an_ancestors_place_is_a_conflict(engine: Engine) {
    let world = World::new(engine, CUSTOMERS);
    ["sale", "customer"].into_iter().for_each(|table| _ = world.move_(&format!("{table} --all")).exits(0));
    world.db.execute("INSERT INTO customer VALUES (1, 2, 'stranger')");
    assert_eq!(restore(&world, "sale --where 'id = 1'").exits(3).errors(), ["customer conflict 1", "sale conflict 1"]);
    assert_eq!(world.db.count("sale"), 0);
}

fn only_the_chosen_rows_must_fit(engine: Engine) {
    let world =
        World::new(engine, "CREATE TABLE t (id int PRIMARY KEY, old int); INSERT INTO t VALUES (1, NULL), (2, 5)");
    world.move_("t --all").exits(0);
    world.db.execute("ALTER TABLE t DROP COLUMN old; ALTER TABLE t ADD COLUMN added int NOT NULL DEFAULT 7");
    restore(&world, "t --where 'id = 2'").exits(1).says("no longer has the column old");
    restore(&world, "t --where 'id = 1'").exits(0);
    assert_eq!(world.db.query("SELECT * FROM t"), ["1|7"]);
}
