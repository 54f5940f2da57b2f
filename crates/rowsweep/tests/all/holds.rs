//! Legal holds beat every job that deletes.

use crate::support::policies::{CONTENT, MOVE};
use crate::support::{Database, Engine, OLD_ORDERS, SHOP, Shelf, World, on_every_engine, sealing_trigger, wait_until};

on_every_engine!(
    a_held_row_holds_its_family,
    a_held_parent_holds_its_own_rows,
    a_running_job_obeys_a_new_hold,
    a_hold_that_cannot_be_read_stops_the_job,
    delete_source_leaves_held_rows_for_later,
    age_and_sql_obey,
    snapshot_and_refresh_obey,
    content_policies_and_age_off_obey,
    a_restore_holds_what_it_brings_back,
);

fn a_held_row_holds_its_family(engine: Engine) {
    let world = World::new(engine, SHOP);
    let ids = [world.hold("DB", "orders", "note = 'b'"), world.hold("DB", "items", "items.id = 41")];
    world.run(&format!("plan DB {OLD_ORDERS}")).exits(0).says(&format!("1 row of orders stays: the hold {}", ids[1]));
    let moved = world.move_(&format!("{OLD_ORDERS} --where 'id < 5' --catalog other.db")).exits(0);
    assert_eq!((moved.rows("held"), moved.rows("deleted"), world.shown("orders", "rows")), (2, 6, 2));
    assert_eq!(world.run(&format!("purge DB {OLD_ORDERS} --yes --json")).exits(0).rows("held"), 2);
    assert_eq!((world.db.ids("orders"), world.db.count("items")), ("2 4 7 8".to_owned(), 8));
    world.run("show DB").exits(0).says("case 7");

    world.run(&format!("hold release DB {}", ids[0])).exits(0);
    world.run(&format!("hold release DB {}", ids[0])).exits(1).says("no hold");
    world.run(&format!("purge DB {OLD_ORDERS} --yes")).exits(0);
    assert_eq!(
        (world.db.ids("orders"), &world.run("hold list DB --json").json()["holds"][0]["id"]),
        ("4 7 8".to_owned(), &ids[1].clone().into())
    );
    let about: Vec<_> =
        world.audit("").into_iter().filter(|entry| entry["rule"].as_str().unwrap().contains(&ids[0])).collect();
    assert_eq!(
        [&about[0]["action"], &about[1]["action"], &about[1]["user"]],
        [&"release".into(), &"hold".into(), &moved.json()["job"]["created_by"]]
    );
    world.run("audit --verify").exits(0);
}

fn a_held_parent_holds_its_own_rows(engine: Engine) {
    let world = World::new(
        engine,
        &SHOP.replace(
            "REFERENCES orders (id) ON DELETE CASCADE, qty int",
            ", qty int, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE",
        ),
    );
    world.hold("DB", "orders", "id = 3");
    assert_eq!(world.run("purge DB items --all --yes --json").exits(0).rows("held"), 2);
    assert_eq!(world.db.ids("items"), "30 31");
}

fn a_running_job_obeys_a_new_hold(engine: Engine) {
    let world = World::new(engine, SHOP);
    let running =
        world.start_move(&format!("{OLD_ORDERS} --batch-size 1 --workers 1"), "after-commit=print(held)").held();
    let placing = world.start("hold add DB items --where 'id = 50' --reason late", "");
    // It waits for the open batch.
    wait_until(|| engine == Engine::Sqlite || world.run("hold list DB").stdout.contains("late"));
    if engine == Engine::Sqlite {
        placing.wait_for_output("placed");
    }
    assert_eq!(running.wait().exits(0).rows("held"), 1);
    placing.wait().exits(0);
    assert_eq!((world.db.ids("orders"), world.db.count("items")), ("5 7 8".to_owned(), 6));
}

fn a_hold_that_cannot_be_read_stops_the_job(engine: Engine) {
    let world = World::new(engine, &format!("{SHOP} CREATE TABLE t (id int PRIMARY KEY)"));
    for refused in [
        "--where 'nope = 1' --reason r",
        "--where 'id = 1) OR (1 = 1' --reason r",
        "--where 'id = 1' --reason ' '",
        "--where 'id = 1' --reason r --until 2001-01-01",
    ] {
        assert_ne!(world.run(&format!("hold add DB orders {refused}")).exit, Some(0), "{refused}");
    }
    world.run("hold list DB").exits(0).says("no hold");
    let purge = format!("purge DB {OLD_ORDERS} --yes --skip-errors 42703,1054,1");
    for (table, condition, change) in [
        ("items", "qty = 9", "ALTER TABLE items RENAME COLUMN qty TO amount"),
        ("t", "id = 1", "ALTER TABLE t RENAME TO u"),
    ] {
        let id = world.hold("DB", table, condition);
        world.db.execute(change);
        world.run(&purge).exits(1).says(&id).says("can't be read");
        assert_eq!(world.db.count("orders"), 8);
        world.run(&format!("hold release DB {id}")).exits(0);
    }
    world.run(&purge).exits(0);
}

fn delete_source_leaves_held_rows_for_later(engine: Engine) {
    let world = World::new(engine, SHOP);
    let id = world.hold("DB", "items", "id = 20");
    assert_eq!(world.copy(OLD_ORDERS).exits(0).rows("archived"), 18);
    assert_eq!((world.delete_source("").exits(0).rows("held"), world.db.ids("orders")), (1, "2 7 8".to_owned()));
    world.run(&format!("hold release DB {id}")).exits(0);
    world.delete_source("").exits(0);
    assert_eq!(world.db.ids("orders"), "7 8");
}

fn age_and_sql_obey(engine: Engine) {
    let cascade = "CREATE TABLE tag (id int PRIMARY KEY, item_id int, FOREIGN KEY (item_id) REFERENCES items (id) ON DELETE CASCADE); INSERT INTO tag VALUES (1, 20)";
    let (world, backend) = (World::new(engine, &format!("{SHOP} {cascade}")), Database::new(engine));
    backend.execute(&format!("{SHOP} {cascade}"));
    world.hold("DB", "tag", "id = 1");
    let sql = |script: &str| {
        world.put("script.sql", script);
        world.run(&format!("sql DB --backend {} --file script.sql", backend.url()))
    };
    for mode in ["CHANGES", "NONE"] {
        sql(&format!("SET DELETE CAPTURE {mode}; DELETE FROM items WHERE id < 30;")).exits(1).says("protects");
    }
    sql("DROP TABLE tag;").exits(1).says("legal hold");
    sql("UPDATE _rowsweep_holds SET id = 'x';").exits(1).says("only `rowsweep hold`");
    world.db.execute("CREATE TABLE cause (id int PRIMARY KEY); INSERT INTO cause VALUES (1), (2); ALTER TABLE tag ADD cause_id int REFERENCES cause (id) ON DELETE SET NULL; UPDATE tag SET cause_id = 1");
    backend.execute("ALTER TABLE tag ADD cause_id int");
    sql("DELETE FROM cause WHERE id = 1;").exits(1).says("protects");
    world.db.execute(&sealing_trigger(engine, "cause", "old.id = 9").0);
    sql("DELETE FROM cause WHERE id = 2;").exits(1).says("no DELETE trigger");
    sql("DELETE FROM items WHERE id = 80; INSERT INTO items VALUES (80, 8, 1);").exits(0);
    if engine != Engine::PostgresOrdinary {
        assert_eq!(
            world.run(&format!("age DB {OLD_ORDERS} --backend {} --yes --json", backend.url())).exits(0).rows("held"),
            1
        );
        assert_eq!(world.db.ids("orders"), "2 7 8");
    }
    assert_eq!(world.db.ids("items WHERE order_id = 2"), "20 21");
}

fn snapshot_and_refresh_obey(engine: Engine) {
    let (world, source) = (World::new(engine, SHOP), Database::new(Engine::Sqlite));
    source.execute(&format!("{SHOP} DELETE FROM orders WHERE id < 4; UPDATE orders SET note = 'new'"));
    world.hold("DB", "orders", "id IN (1, 4)");
    let snapshot =
        world.run(&format!("snapshot {} orders --to DB --where 'id < 6' --yes --json", source.url())).exits(0);
    assert_eq!((snapshot.rows("held"), world.db.ids("orders WHERE note = 'new'")), (1, "5".to_owned()));
    world.hold("DB", "items", "id = 20");
    world.run(&format!("refresh {} orders items --to DB --yes", source.url())).exits(0).says("legal hold");
    assert_eq!(
        [world.db.ids("orders"), world.db.ids("items WHERE id < 40"), world.db.ids("orders WHERE note <> 'new'")],
        ["1 2 4 5 6 7 8", "10 11 20", "1 2 4"]
    );
    world.run(&format!("snapshot {} items --to DB --delete 'id < 40' --yes", source.url())).exits(0);
    assert_eq!(world.db.ids("items WHERE id < 40"), "10 11 20");
}

fn content_policies_and_age_off_obey(engine: Engine) {
    let world = World::of_transfers(engine);
    world.hold("DB", "step", "id = 2");
    world.apply_one(CONTENT, "action = 'purge-content'\nafter_complete = '30d'");
    assert_eq!((world.run_policy("p").exits(0).rows("held"), world.folders()), (1, "2 5 6 7".to_owned()));
    world.apply_one(&format!("{CONTENT}age_off = '1y'"), &MOVE.replace("after_complete = '30d'", "where = 'id < 7'"));
    world.run("run --yes").exits(0);
    assert_eq!([world.db.ids("transfer"), world.folders()], ["2 7", "2 7"]);
}

fn a_restore_holds_what_it_brings_back(engine: Engine) {
    let world = World::new(engine, SHOP);
    world.move_("orders --where 'id < 3'").exits(0);
    world.run("restore store --to DB --hold 30d").exits(0).says("held until");
    assert_eq!((world.move_(OLD_ORDERS).exits(0).rows("held"), world.db.ids("orders")), (2, "1 2 7 8".to_owned()));
    world.db.execute("UPDATE orders SET note = 'evidence' WHERE id = 1");
    world.run("restore store --to DB --on-conflict overwrite").exits(3).says("legal hold");
    assert_eq!(world.db.ids("orders WHERE note = 'evidence'"), "1");
}

#[test]
fn a_hold_lapses() {
    let world = World::new(Engine::Sqlite, SHOP);
    world.run("hold add DB orders --where 'id = 1' --reason r --until 2999-01-01").exits(0);
    world.move_(OLD_ORDERS).exits(0);
    world.run("purge DB _rowsweep_holds --all --yes").exits(1).says("rowsweep's own");
    world.db.execute("UPDATE _rowsweep_holds SET record = replace(record, '2999', '2001')");
    assert_eq!(world.move_(OLD_ORDERS).exits(0).rows("deleted"), 3);
    world.run("hold list DB").exits(0).says("lapsed");
}

#[cfg(feature = "query")]
#[test]
fn expire_obeys_the_holds_of_any_store() {
    for shelf in
        [Shelf::Folder, Shelf::S3, Shelf::Tables(Engine::Postgres), Shelf::Tables(Engine::MariaDb), Shelf::Source]
    {
        let world = World::new(Engine::Sqlite, SHOP).archiving_to(shelf);
        world.copy("orders --where 'id = 2'").exits(0);
        world.db.execute("UPDATE orders SET note = 'changed'");
        world.move_(OLD_ORDERS).exits(0);
        let id = world.hold("store", "items", "id = 21");
        let expiring = world.start("expire store --all --yes --json", "before-expiry=print(held)").held();
        world.hold("store", "orders", "id = 5");
        assert_eq!(expiring.wait().exits(0).rows("held"), 2);
        assert_eq!(
            [world.shown("orders", "rows"), world.shown("orders", "hidden"), world.shown("items", "rows")],
            [2, 1, 4]
        );
        world.run(&format!("hold release store {id}")).exits(0);
        world.run("expire store --all --yes").exits(0);
        assert_eq!(world.archived("SELECT id FROM items ORDER BY 1"), ["50", "51"]);
        world.run("verify store").exits(0);
    }
}

#[cfg(feature = "query")]
#[test]
fn a_lost_hold_stops_expire_until_it_is_released() {
    let world = World::new(Engine::Sqlite, SHOP);
    world.move_(OLD_ORDERS).exits(0);
    let id = world.hold("store", "orders", "id = 1");
    std::fs::remove_file(world.path(&format!("store/holds/{id}.json"))).unwrap();
    world.run("expire store --all --yes").exits(1).says("can't be read");
    world.run("verify store").exits(1).says(&id);
    world.run(&format!("hold release store {id}")).exits(0);
    world.run("expire store --all --yes").exits(0);
}

#[test]
fn only_a_view_beside_its_table_is_a_hold() {
    let world = World::new(Engine::Postgres, SHOP);
    let id = world.hold("DB", "orders", "true");
    world.db.execute(&format!("CREATE SCHEMA mine; ALTER VIEW _rowsweep_holds_{id} SET SCHEMA mine"));
    assert_eq!(world.move_(OLD_ORDERS).exits(0).rows("deleted"), 18);
}
