//! Other transactions, other jobs and signals, each at a chosen instant.

use crate::support::{Engine, OLD_ORDERS, SHOP, World, on_every_engine, wait_until};

on_every_engine!(
    a_second_job_on_the_table_is_refused,
    a_signal_cancels_cleanly,
    a_schema_change_stops_the_run,
    a_row_that_stops_being_due_stays,
    a_child_that_arrives_late_is_reported,
);

fn one_by_one() -> String {
    format!("{OLD_ORDERS} --batch-size 1 --workers 1")
}

/// A move that has committed order 1, and has selected the others.
fn paused_move(world: &World, more: &str) -> crate::support::Running {
    world.start_move(&format!("{} {more}", one_by_one()), "after-commit=1*print(held)").held()
}

fn a_second_job_on_the_table_is_refused(engine: Engine) {
    let world = World::new(engine, SHOP);
    let first = paused_move(&world, "");
    world.run(&format!("purge DB {OLD_ORDERS} --yes")).exits(1).says("already running on orders");
    first.kill();
    world.move_(OLD_ORDERS).exits(0);
    assert_eq!(world.shown("orders", "rows"), 6);
}

fn a_signal_cancels_cleanly(engine: Engine) {
    for signal in ["INT", "TERM"] {
        let world = World::new(engine, SHOP);
        let running = paused_move(&world, "");
        running.signal(signal);
        // A signal is delivered to some thread, some time after it was sent.
        std::thread::sleep(std::time::Duration::from_millis(500));
        let job = running.wait().exits(1).json()["job"].clone();
        assert_eq!([&job["status"], &job["stopped_by"]], ["cancelled", "signal"]);
        let store = world.run("show store --json").json();
        assert_eq!(
            (&store["runs"][0]["status"], &store["rows"], &store["batches_in_doubt"]),
            (&"cancelled".into(), &3.into(), &0.into())
        );
    }
}

fn a_schema_change_stops_the_run(engine: Engine) {
    for change in [
        "ALTER TABLE items ADD COLUMN extra int DEFAULT 5",
        "ALTER TABLE orders RENAME COLUMN placed TO was_placed",
        "CREATE TABLE late (order_id int REFERENCES orders (id) ON DELETE CASCADE); INSERT INTO late VALUES (2)",
    ] {
        let world = World::new(engine, SHOP);
        let running = paused_move(&world, "");
        world.db.execute(change);
        assert!(
            running.wait().exits(1).says("changed while the job ran").errors()[0].starts_with("orders schema_changed")
        );
        assert_eq!([world.db.count("orders"), world.shown("orders", "rows")], [7, 1]);
    }
}

fn a_row_that_stops_being_due_stays(engine: Engine) {
    let world = World::new(engine, SHOP);
    let running =
        paused_move(&world, "--where 'not exists (select 1 from items where order_id = orders.id and qty = 9)'");
    world.db.execute("UPDATE orders SET placed = '2099-01-01' WHERE id = 3; INSERT INTO items VALUES (99, 5, 9)");
    running.wait().exits(0);
    assert_eq!(world.db.ids("orders"), "3 5 7 8");
}

fn a_child_that_arrives_late_is_reported(engine: Engine) {
    let world = World::new(engine, &format!("{SHOP} CREATE TABLE notes (id int PRIMARY KEY, order_id int)"));
    let running = paused_move(&world, "--with 'notes(order_id)=orders(id)'");
    world.db.execute("INSERT INTO notes VALUES (1, 1), (2, 2)");
    assert_eq!(running.wait().exits(3).errors(), ["notes late_child 1"]);
    assert_eq!(world.db.ids("notes"), "1");
}

/// On a server the job would claim its lock again within a second, so SQLite is where this can be staged.
#[test]
fn a_job_that_lost_its_lock_is_stopped_by_the_log() {
    let world = World::new(Engine::Sqlite, SHOP);
    let (before, frozen) = (world.db.dump(), paused_move(&world, ""));
    let files = crate::support::files_under(std::path::Path::new(&world.db.url()).parent().unwrap());
    files
        .iter()
        .filter(|file| file.to_string_lossy().contains("-rowsweep-"))
        .for_each(|file| std::fs::remove_file(file).unwrap());
    world.move_("orders --where 'id = 6'").exits(0);
    frozen.wait().exits(1).says("another job took over");
    assert_eq!(world.db.ids("orders"), "2 3 4 5 7 8");
    world.restore().exits(0);
    world.db.assert_dump_is(&before);
}

#[test]
fn locked_rows_are_passed_over_and_then_reported() {
    for engine in [Engine::Postgres, Engine::PostgresOrdinary, Engine::MariaDb, Engine::MySql] {
        let (world, mut holders) = (World::new(engine, SHOP), Vec::new());
        for lock in [
            "UPDATE orders SET note = 'mine' WHERE id = 2",
            "UPDATE items SET qty = 7 WHERE id = 41",
            "INSERT INTO items VALUES (99, 5, 1)",
        ] {
            holders.push(world.db.connect());
            holders.last_mut().unwrap().query(&format!("BEGIN; {lock}"));
        }
        let running = world.start_move(OLD_ORDERS, "");
        wait_until(|| world.db.ids("orders") == "2 4 5 7 8");
        holders.split_off(1).iter_mut().for_each(|holder| drop(holder.query("COMMIT")));
        assert_eq!(running.wait().exits(3).errors(), ["orders locked 1"]);
        assert_eq!((world.db.ids("orders").as_str(), world.shown("items", "rows")), ("2 7 8", 11));
    }
}
