//! Archiving first, and deleting the source later.

use crate::support::{
    Database, Engine, OLD_ORDERS, SHOP, Shelf, World, numbers, on_engines, on_every_engine, sealing_trigger,
};

on_every_engine!(
    the_most_recent_copy_goes_once,
    another_run_can_be_named,
    a_table_with_no_key_fails_the_job_at_once,
    validation_names_the_table_and_keys_and_deletes_nothing,
    a_new_column_is_never_deleted_unarchived,
    families_that_change_after_validation_stay,
    without_validation_changes_are_archived_first,
    a_row_that_left_its_family_is_not_passed_over,
    cycles_chains_and_shared_rows_go,
    a_declared_relation_keeps_its_condition,
    families_that_avoid_a_failing_table_go,
    a_second_job_is_refused_while_one_runs,
    a_killed_job_is_resumed_and_its_own_deletes_pass_validation,
    a_key_that_is_used_again_hides_no_deleted_row,
    verify_can_compare_with_the_source,
);
on_engines!([postgres: PostgresOrdinary, mariadb: MariaDb, mysql: MySql] a_table_that_may_not_be_deleted_from_stops_only_its_families);

fn copied(engine: Engine, more: &str) -> World {
    let world = World::new(engine, &format!("{SHOP} {more}"));
    world.copy(OLD_ORDERS).exits(0);
    world
}

/// That of each copy, in order.
fn statuses(world: &World) -> String {
    let runs = world.run("show store --json").exits(0).json()["runs"].as_array().unwrap().clone();
    let copies = runs.iter().filter(|run| run["action"] == "copy");
    copies.map(|run| run["deletion_status"].as_str().unwrap_or("-")).collect::<Vec<_>>().join(" ")
}

fn the_most_recent_copy_goes_once(engine: Engine) {
    let world = World::new(engine, SHOP);
    let before = world.db.dump();
    world.copy("orders --where 'id = 1'").exits(0);
    world.copy("orders --where 'id IN (2, 3, 4)'").exits(0);
    world.run("delete-source store --from DB").exits(1).says("--yes");
    world.run("delete-source store --from DB --dry-run").exits(0).says("id IN (2, 3, 4)");
    assert_eq!((statuses(&world).as_str(), world.db.count("orders")), ("- -", 8));

    let deleted = world.delete_source("--batch-size 2").exits(0);
    assert_eq!(deleted.job("name"), format!("orders-delete-src-{}", deleted.job("id")));
    assert_eq!([deleted.rows("deleted"), deleted.rows("archived"), world.db.count("items")], [9, 0, 10]);
    assert_eq!((statuses(&world).as_str(), world.db.ids("orders").as_str()), ("- succeeded", "1 5 6 7 8"));
    assert_eq!(["rows", "copies"].map(|count| world.shown("items", count)), [8, 2]);

    world.delete_source("").exits(1).says("already deleted");
    assert_eq!((world.jobs().len(), &world.jobs()[0]["status"]), (3, &"succeeded".into()));
    world.copy("orders --where 'id = 5'").exits(0);
    world.delete_source("").exits(0);
    assert_eq!(world.db.ids("orders"), "1 6 7 8");
    world.run("verify store").exits(0);
    world.restore().exits(0);
    world.db.assert_dump_is(&before);
}

fn another_run_can_be_named(engine: Engine) {
    let world = World::new(engine, SHOP);
    let moved = world.move_("orders --where 'id = 6'").exits(0).job("id");
    world.delete_source("").exits(1).says("no copy run");
    let [first, repeated, _] = ["id = 1", "id = 2", "id IN (2, 3)"]
        .map(|rule| world.copy(&format!("orders --where '{rule}'")).exits(0).job("id"));
    world.delete_source(&format!("--run {moved}")).exits(1).says("is a move");
    world.delete_source(&format!("--run {repeated}")).exits(1).says("archived again by a later run");
    let other = Database::new(engine);
    other.execute(SHOP);
    world
        .run(&format!("delete-source store --from {} --yes", other.url()))
        .exits(1)
        .says("belongs to another database");
    world.delete_source(&format!("--run {first}")).exits(0);
    assert_eq!((world.db.ids("orders").as_str(), other.count("orders")), ("2 3 4 5 7 8", 8));
}

fn a_table_with_no_key_fails_the_job_at_once(engine: Engine) {
    let notes = "CREATE TABLE notes (order_id int, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE); INSERT INTO notes VALUES (6)";
    let world = copied(engine, notes);
    for flags in ["", "--without-validation"] {
        assert_eq!(world.delete_source(flags).exits(1).says("notes has no primary key").errors(), ["notes refused 1"]);
    }
    assert_eq!(
        (statuses(&world).as_str(), world.db.count("orders"), &world.jobs()[0]["attempts"]),
        ("failed", 8, &2.into())
    );
}

fn validation_names_the_table_and_keys_and_deletes_nothing(engine: Engine) {
    let world = copied(engine, "");
    world.db.execute("DELETE FROM items WHERE id IN (21, 60); UPDATE orders SET note = 'C' WHERE id = 3");
    let failed = world
        .delete_source("")
        .exits(1)
        .says("items not in the source, such as id = 21, 60")
        .says("orders changed in the source, such as id = 3");
    assert_eq!(
        (failed.errors(), failed.rows("not_found")),
        (vec!["items not_found 2".to_owned(), "orders changed 1".to_owned()], 2)
    );
    assert_eq!((statuses(&world).as_str(), world.db.count("orders"), world.db.count("items")), ("failed", 8, 14));

    world.db.execute("INSERT INTO items VALUES (21, 2, 2), (60, 6, 1); UPDATE orders SET note = 'c' WHERE id = 3");
    assert_eq!(world.delete_source("").exits(0).job("name"), failed.job("name"));
    assert_eq!((world.db.ids("orders").as_str(), world.jobs().len()), ("7 8", 2));
}

fn a_new_column_is_never_deleted_unarchived(engine: Engine) {
    let world = copied(engine, "");
    world.db.execute("ALTER TABLE items ADD COLUMN gift int; UPDATE items SET gift = 9 WHERE id = 10");
    let before = world.db.dump();
    world.delete_source("").exits(1).says("items.gift was added");
    assert_eq!(world.delete_source("--without-validation").exits(0).rows("archived"), 18);
    assert_eq!(world.restore().exits(0).rows("loaded"), 18);
    world.db.assert_dump_is(&before);
}

fn families_that_change_after_validation_stay(engine: Engine) {
    let world = copied(
        engine,
        "CREATE TABLE refunds (id int PRIMARY KEY, order_id int, FOREIGN KEY (order_id) REFERENCES orders (id))",
    );
    let running = world.start_delete_source("", "after-validation=print(held)").held();
    world.db.execute(
        "UPDATE items SET qty = 9 WHERE id = 10; INSERT INTO items VALUES (22, 2, 1); INSERT INTO refunds VALUES (1, 3); DELETE FROM items WHERE id = 41",
    );
    let partial = running.wait().exits(3).says("Copy again, with --with refunds");
    assert_eq!(partial.errors(), ["orders referenced 1", "orders changed 3"]);
    assert_eq!((partial.job("status").as_str(), partial.rows("deleted"), partial.rows("not_found")), ("partial", 6, 1));
    assert_eq!(
        [statuses(&world), world.db.ids("orders"), world.db.ids("items WHERE id < 70")],
        ["partial", "1 2 3 4 7 8", "10 11 20 21 22 30 31 40"]
    );

    world.db.execute("UPDATE items SET qty = 1 WHERE id = 10; DELETE FROM refunds");
    let again = world.delete_source("").exits(3);
    assert_eq!(
        (again.job("id"), again.errors(), world.db.ids("orders")),
        (partial.job("id"), vec!["orders changed 1".to_owned()], "2 7 8".to_owned())
    );
}

fn without_validation_changes_are_archived_first(engine: Engine) {
    let world = copied(engine, "");
    world.db.execute(
        "UPDATE orders SET note = 'new' WHERE id = 1; INSERT INTO items VALUES (22, 2, 7); DELETE FROM items WHERE id = 31;
         DELETE FROM items WHERE order_id = 4; DELETE FROM orders WHERE id = 4",
    );
    let deleted = world.delete_source("--without-validation").exits(0);
    assert_eq!(["deleted", "archived", "not_found"].map(|count| deleted.rows(count)), [15, 7, 4]);
    assert_eq!((world.db.ids("orders").as_str(), statuses(&world).as_str()), ("7 8", "succeeded"));
    assert_eq!(["rows", "copies", "hidden"].map(|count| world.shown("orders", count)), [6, 0, 1]);
    world.run("verify store").exits(0);
    assert_eq!(world.restore().exits(0).rows("loaded"), 19);
    assert_eq!(world.db.query("SELECT note, qty FROM orders, items WHERE orders.id = 1 AND items.id = 22"), ["new|7"]);
}

fn a_row_that_left_its_family_is_not_passed_over(engine: Engine) {
    let world = copied(engine, "");
    world.db.execute("UPDATE items SET order_id = 7 WHERE id = 10");
    assert_eq!(world.delete_source("--without-validation").exits(3).errors(), ["items changed 1"]);
    assert_eq!(world.db.ids("items"), "10 70 71 80 81");
}

fn cycles_chains_and_shared_rows_go(engine: Engine) {
    let close_cycle =
        if engine == Engine::Sqlite { "" } else { "ALTER TABLE a ADD FOREIGN KEY (best) REFERENCES b (id);" };
    let best = if engine == Engine::Sqlite { "REFERENCES b (id)" } else { "" };
    let world = World::new(
        engine,
        &format!(
            "CREATE TABLE a (id int PRIMARY KEY, best int {best}, previous int, FOREIGN KEY (previous) REFERENCES a (id));
             CREATE TABLE b (id int PRIMARY KEY, a_id int, other_id int, FOREIGN KEY (a_id) REFERENCES a (id), FOREIGN KEY (other_id) REFERENCES a (id));
             {close_cycle} INSERT INTO a SELECT i, NULL, NULLIF(i - 1, 0) FROM {} ORDER BY i; INSERT INTO b SELECT id, id, NULL FROM a;
             INSERT INTO b VALUES (100, 1, 30), (101, 5, 6); UPDATE a SET best = id; UPDATE a SET previous = 2 WHERE id = 1",
            numbers(30)
        ),
    );
    let before = world.db.dump();
    world.copy("a --all --with b --batch-size 4").exits(0);
    assert_eq!(world.delete_source("--batch-size 3").exits(0).rows("deleted"), 62);
    assert_eq!([world.db.count("a"), world.db.count("b"), world.shown("b", "copies")], [0; 3]);
    world.restore().exits(0);
    world.db.assert_dump_is(&before);
}

fn a_declared_relation_keeps_its_condition(engine: Engine) {
    let world = World::new(
        engine,
        &format!(
            "{SHOP} CREATE TABLE tag (id int PRIMARY KEY, item int, kind varchar(9)); INSERT INTO tag VALUES (1, 1, 'order'), (2, 1, 'user')"
        ),
    );
    world.copy(&format!("{OLD_ORDERS} --with \"tag(item)=orders(id) where kind = 'order'\"")).exits(0);
    world.delete_source("--without-validation").exits(0);
    assert_eq!([world.db.ids("tag"), world.db.ids("orders")], ["2", "7 8"]);
}

/// Of 100 orders, the even ones have a payment.
fn with_payments(engine: Engine) -> World {
    let world = World::new(
        engine,
        &format!(
            "CREATE TABLE orders (id int PRIMARY KEY);
             CREATE TABLE payments (id int PRIMARY KEY, order_id int, FOREIGN KEY (order_id) REFERENCES orders (id)); CREATE INDEX p ON payments (order_id);
             INSERT INTO orders SELECT i FROM {}; INSERT INTO payments SELECT id, id FROM orders WHERE id % 2 = 0",
            numbers(100)
        ),
    );
    world.copy("orders --all --with payments").exits(0);
    world
}

fn families_that_avoid_a_failing_table_go(engine: Engine) {
    for (sealed, left) in [("old.id = 4", 1), ("old.id > 0", 50)] {
        let (world, (trigger, code)) = (with_payments(engine), sealing_trigger(engine, "payments", sealed));
        world.db.execute(&trigger);
        let partial = world.delete_source("--triggers fire").exits(3).says("sealed");
        assert_eq!(partial.errors(), [format!("orders referenced {left}"), format!("payments {code} {left}")]);
        assert_eq!([world.db.count("orders"), world.db.count("payments"), world.shown("orders", "copies")], [left; 3]);
        assert_eq!(
            (partial.rows("deleted"), &partial.json()["table_counts"]["failed"]),
            (150 - 2 * left, &(left / 50).into())
        );
    }
}

fn a_table_that_may_not_be_deleted_from_stops_only_its_families(engine: Engine) {
    let world = with_payments(engine);
    let name = &world.db.name;
    world.db.execute(&match engine.is_mysql() {
        true => format!("CREATE USER {name}; GRANT SELECT ON {name}.* TO {name}; GRANT DELETE ON orders TO {name}"),
        false => format!("REVOKE DELETE, INSERT, UPDATE ON payments FROM {name}"),
    });
    let url = world.db.url().replace("root@", &format!("{name}@"));
    world.run(&format!("delete-source store --from {url} --yes")).exits(3).says("denied");
    assert_eq!([world.db.count("orders"), world.db.count("payments")], [50, 50]);
}

fn a_second_job_is_refused_while_one_runs(engine: Engine) {
    let world = copied(engine, "");
    let running = world.start_delete_source("", "after-validation=print(held)").held();
    world.delete_source("").exits(1).says("already running");
    world.delete_source("--catalog elsewhere.db").exits(1).says("already running");
    assert_eq!((statuses(&world).as_str(), &world.jobs()[0]["status"]), ("running", &"running".into()));
    assert_eq!(running.wait().exits(0).rows("deleted"), 18);
}

fn a_killed_job_is_resumed_and_its_own_deletes_pass_validation(engine: Engine) {
    for shelf in [Shelf::Folder, Shelf::Source] {
        let world = World::new(engine, SHOP).archiving_to(shelf);
        let before = world.db.dump();
        world.copy(OLD_ORDERS).exits(0);
        for point in ["after-take", "before-commit", "after-commit"] {
            world
                .start_delete_source("--batch-size 1 --workers 1", &format!("{point}=1*off->panic"))
                .wait()
                .was_killed();
            assert_eq!(statuses(&world), "failed");
        }
        assert_eq!(world.db.ids("orders"), "5 6 7 8");
        assert_eq!(
            world.delete_source("").exits(0).says("Earlier attempts of this job dealt with 12 rows").rows("deleted"),
            6
        );
        assert_eq!((world.jobs().len(), &world.jobs()[0]["attempts"]), (2, &4.into()));
        assert_eq!(["rows", "copies"].map(|count| world.shown("items", count)), [12, 0]);
        world.restore().exits(0);
        world.db.assert_dump_is(&before);
    }
}

fn a_key_that_is_used_again_hides_no_deleted_row(engine: Engine) {
    let world = copied(engine, "");
    world.start_delete_source("--batch-size 1 --workers 1", "after-commit=panic").wait().was_killed();
    world.db.execute("INSERT INTO orders VALUES (1, '2099-01-01', 'another')");
    world.delete_source("--without-validation").exits(0);
    assert_eq!(world.db.ids("orders"), "1 7 8");
    world.move_("orders --where 'id = 1'").exits(0);
    assert_eq!(["rows", "hidden"].map(|count| world.shown("orders", count)), [7, 0]);
}

fn verify_can_compare_with_the_source(engine: Engine) {
    let world = copied(engine, "");
    world.run("verify store --against DB").exits(0).says("has all 18 rows");
    world.db.execute("UPDATE items SET qty = 0 WHERE id = 51");
    world.run("verify store --against DB").exits(1).says("items changed in the source, such as id = 51");
}

#[test]
fn a_damaged_archive_lets_no_row_go() {
    let world = copied(Engine::Sqlite, "");
    crate::support::damage_a_file(&world.path("store/tables/items"));
    for flags in ["", "--without-validation"] {
        world.delete_source(flags).exits(1).says("does not match its hash");
    }
    assert_eq!(world.db.count("orders"), 8);
}

#[test]
fn deletes_that_a_failover_undid_are_noticed() {
    let world = copied(Engine::Postgres, "CREATE TABLE o AS TABLE orders; CREATE TABLE i AS TABLE items");
    world.delete_source("--batch-size 2 --workers 1").exits(0);
    world.db.execute("INSERT INTO orders SELECT * FROM o WHERE id IN (5, 6); INSERT INTO items SELECT * FROM i WHERE order_id IN (5, 6)");
    world.move_(OLD_ORDERS).exits(0);
    assert_eq!([world.shown("orders", "rows"), world.shown("items", "rows")], [6, 12]);
}
