//! `age`, on real pairs. Starting three servers is slow, so each engine's scenes share them.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::pair::{Cluster, Pair};
use crate::support::{Database, Engine, OLD_ORDERS, SHOP, World, numbers, on_engines, wait_until};

on_engines!([postgres: Postgres, postgres_newest: PostgresNewest, mariadb: MariaDb, mysql: MySql] on_a_real_pair);

const TABLES: &str = "
    CREATE TABLE customers (id int PRIMARY KEY);
    CREATE TABLE orders (id int PRIMARY KEY, placed date NOT NULL, note varchar(40), customer_id int,
        FOREIGN KEY (customer_id) REFERENCES customers (id) ON DELETE CASCADE);
    CREATE TABLE items (id int PRIMARY KEY, order_id int NOT NULL, qty int, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE);
    CREATE INDEX items_by_order ON items (order_id)";

/// All but the last two orders are old. Each has two lines.
pub fn shop(cluster: &Cluster, orders: usize) -> Pair {
    cluster.pair(TABLES, &format!(
        "INSERT INTO customers VALUES (1), (2);
         INSERT INTO orders SELECT i, CAST(CASE WHEN i > {orders} - 2 THEN '2099-01-01' ELSE '2010-01-01' END AS date), 'a', CASE WHEN i < 3 THEN 2 ELSE 1 END FROM {};
         INSERT INTO items SELECT id * 10, id, 1 FROM orders UNION ALL SELECT id * 10 + 1, id, 2 FROM orders",
        numbers(orders)
    ))
}

fn on_a_real_pair(engine: Engine) {
    let mut cluster = Cluster::start(engine);
    nothing_is_aged_before_set_up(&shop(&cluster, 8));
    the_backend_keeps_every_aged_row_under_traffic(&shop(&cluster, 1500));
    a_family_that_the_backend_lacks_waits_and_stays(&shop(&cluster, 8));
    the_mark_blocks_what_would_wipe_the_backend(&shop(&cluster, 8));
    crate::sql_session::behind_replication(&shop(&cluster, 20));
    aged_rows_are_guarded(&shop(&cluster, 8));
    a_standby_is_promoted_meanwhile(&mut cluster);
}

fn nothing_is_aged_before_set_up(pair: &Pair) {
    let (world, backend) = (&pair.world, pair.backend.url());
    pair.age(OLD_ORDERS).exits(1).says("would apply these deletes").says("--setup");
    pair.sql("SET DELETE CAPTURE NONE; DELETE FROM orders").exits(1).says("--setup");
    world
        .run(&format!("age DB {OLD_ORDERS} --backend {backend} --setup"))
        .exits(1)
        .says("In the backend")
        .says("--yes");
    pair.age(OLD_ORDERS).exits(1);
    let stranger = Database::new(world.db.engine);
    stranger.execute(TABLES);
    world.run(&format!("age DB orders --backend {} --setup --yes", stranger.url())).exits(1).says("nothing shows");
    world.run(&format!("age DB {OLD_ORDERS} --backend DB --yes")).exits(1).says("the frontend itself");

    assert_eq!(pair.age("orders --setup").exits(0).json()["performed"], true);
    assert_eq!(
        (pair.age("orders --setup").exits(0).json()["performed"].clone(), world.db.count("orders")),
        (false.into(), 8)
    );
    let other = match world.db.engine.is_mysql() {
        true => pair.standby.address.clone(),
        false => {
            world.db.query("SELECT slot_name FROM pg_create_logical_replication_slot('warehouse', 'pgoutput')").concat()
        }
    };
    pair.age(&format!("{OLD_ORDERS} --dry-run")).exits(0).says("will receive the deletes").says(&other);
    assert_eq!(pair.age(OLD_ORDERS).exits(0).rows("deleted"), 18);
    world.run(&format!("age DB orders --backend {} --setup --yes", stranger.url())).exits(1).says("would wipe");
}

fn the_backend_keeps_every_aged_row_under_traffic(pair: &Pair) {
    pair.age("orders --setup").exits(0);
    let (stop, mut client) = (AtomicBool::new(false), pair.world.db.connect());
    let (mut lines, mut deleted) = (Vec::new(), Vec::new());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut random = fastrand::Rng::with_seed(1);
            for id in (100_000..).take_while(|_| !stop.load(Ordering::Relaxed)) {
                let order = random.u32(1..1499);
                lines.extend(
                    client
                        .try_query(&format!("INSERT INTO items VALUES ({id}, {order}, 0)"))
                        .ok()
                        .map(|_| id.to_string()),
                );
                client.query(&format!("UPDATE orders SET note = '{id}' WHERE id = {}", random.u32(1..1499)));
                client.query(&format!("INSERT INTO orders VALUES ({id}, '2099-01-01', 'new', 1)"));
                if random.bool() {
                    client.query(&format!("DELETE FROM orders WHERE id = {id}"));
                    deleted.push(id.to_string());
                }
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
        });
        let aged = pair.age(&format!("{OLD_ORDERS} --batch-size 25"));
        stop.store(true, Ordering::Relaxed);
        assert!(matches!(aged.exit, Some(0 | 3)) && aged.rows("deleted") > 0, "{aged:?}");
    });
    pair.age(OLD_ORDERS).exits(0);
    pair.settle();
    assert!(!lines.is_empty() && !deleted.is_empty());
    let (front, backend) = (&pair.world.db, &pair.backend);
    assert_eq!(
        (
            front.count("orders WHERE id < 100000"),
            pair.standby.count("orders WHERE id < 100000"),
            pair.standby.count("items")
        ),
        (2, 2, 4)
    );
    assert_eq!((backend.count("orders WHERE id < 100000"), backend.count("items WHERE id < 100000")), (1500, 3000));
    assert_eq!(
        (backend.ids("items WHERE id >= 100000"), backend.ids("orders WHERE id >= 100000")),
        (lines.join(" "), front.ids("orders WHERE id >= 100000"))
    );
}

fn a_family_that_the_backend_lacks_waits_and_stays(pair: &Pair) {
    pair.age("orders --setup").exits(0);
    pair.replicate(false);
    pair.world.db.execute("UPDATE orders SET note = 'A' WHERE id = 2; INSERT INTO items VALUES (99, 5, 1)");
    assert_eq!(pair.age(OLD_ORDERS).exits(3).errors(), ["orders not_in_backend 2"]);
    assert_eq!(pair.world.db.ids("orders"), "2 5 7 8");
    let waiting = pair
        .world
        .start(&format!("age DB {OLD_ORDERS} --backend {} --yes", pair.backend.url()), "after-take=1*print(held)")
        .held();
    pair.replicate(true);
    wait_until(|| pair.backend.count("items") == 17);
    waiting.wait().exits(0);
    pair.settle();
    assert_eq!(
        (pair.world.db.ids("orders"), pair.backend.count("orders"), pair.backend.count("items")),
        ("7 8".to_owned(), 8, 17)
    );
}

fn the_mark_blocks_what_would_wipe_the_backend(pair: &Pair) {
    let (world, backend) = (&pair.world, pair.backend.url());
    pair.age("orders --setup").exits(0);
    let aged = || {
        world.run("show DB --json").exits(0).json()["aged"]
            .as_array()
            .unwrap()
            .iter()
            .map(|mark| mark["table"].to_string())
            .collect::<Vec<_>>()
            .join(" ")
    };
    world.start(&format!("age DB {OLD_ORDERS} --backend {backend} --yes"), "before-commit=panic").wait().was_killed();
    assert_eq!(aged(), "");
    let file = format!(
        "databases.back.url = '{backend}'\npolicies.p = {{ action = 'age', database = '${{TEST_DATABASE}}', backend = 'back', table = 'orders', older_than = '1y', by = 'placed' }}"
    );
    world.apply(&file).exits(0);
    world.run_policy("p").exits(0);
    assert_eq!((aged(), &world.audit("--key 3")[0]["action"]), ("\"items\" \"orders\"".to_owned(), &"age".into()));
    world.run("show DB").says("orders is aged");

    let other_name = world.db.url().replace("127.0.0.1", "localhost");
    world
        .run(&format!("refresh {other_name} items --to {backend} --yes --catalog other.db"))
        .exits(1)
        .says("has been aged");
    world.run("snapshot DB orders --to back --delete 'id > 0' --yes").exits(1).says("has been aged");
    world.run("snapshot DB orders --to elsewhere.db").exits(0);

    assert_eq!(world.run("refresh back orders items --to DB --yes --json").exits(0).says("lifted").rows("deleted"), 0);
    // An echo would have stopped replication, or been diverted.
    pair.settle();
    assert_eq!(
        (aged(), world.db.count("items"), pair.standby.count("items"), pair.backend.count("items")),
        (String::new(), 16, 16, 16)
    );
    assert!(world.db.engine.is_mysql() || pair.backend.count("_rowsweep._rowsweep_diverted") == 0);
    world.run("refresh DB orders --to elsewhere.db --yes").exits(0);
}

fn aged_rows_are_guarded(pair: &Pair) {
    let (front, backend) = (&pair.world.db, &pair.backend);
    pair.age("orders --setup").exits(0);
    let aged = pair.age(OLD_ORDERS).exits(0);
    // A statement that would match aged rows too, and a cascade.
    front.reconnect();
    front.execute("DELETE FROM items WHERE qty = 2; DELETE FROM customers WHERE id = 2");
    pair.settle();
    assert_eq!((backend.count("customers"), backend.count("orders"), backend.count("items")), (1, 8, 14));
    if front.engine.is_mysql() {
        aged.says("no guard against TRUNCATE");
        return;
    }
    for database in [front, backend] {
        assert!(database.connect().try_query("TRUNCATE items").unwrap_err().contains("aged"));
    }
    front.execute("INSERT INTO orders VALUES (3, '2099-01-01', 'again', 1); UPDATE orders SET note = 'edited' WHERE id = 3; DELETE FROM orders WHERE id = 3");
    pair.settle();
    assert_eq!(
        (backend.query("SELECT note FROM orders WHERE id = 3"), backend.count("_rowsweep._rowsweep_diverted")),
        (vec!["a".to_owned()], 3)
    );
    pair.age(OLD_ORDERS).exits(0).says("used again");

    front.execute("CREATE SUBSCRIPTION back CONNECTION 'host=127.0.0.1 port=1' PUBLICATION p WITH (connect = false)");
    front.execute("INSERT INTO pg_subscription_rel SELECT oid, 'orders'::regclass, 'r' FROM pg_subscription WHERE subname = 'back'");
    pair.age(&format!("{OLD_ORDERS} --dry-run")).exits(0).says("bring the aged rows back");
    backend.execute(&match front.postgres_version() {
        ..16 => "ALTER TABLE items DISABLE TRIGGER _rowsweep_1_ignore".to_owned(),
        _ => format!("ALTER SUBSCRIPTION {} SET (origin = any)", backend.name),
    });
    pair.age("orders --all").exits(1).says("would apply these deletes");
}

fn a_standby_is_promoted_meanwhile(cluster: &mut Cluster) {
    let pair = shop(cluster, 300);
    pair.age("orders --setup").exits(0);
    pair.settle();
    let (world, both) = (&pair.world, format!("{} --backend {}", pair.either_host(), pair.backend.url()));
    let mut sessions = [("session", 299), ("connection", 300)].map(|(failover, order)| {
        let mut session = world.start(&format!("sql {both} --failover {failover}"), "");
        session.type_in(&format!(
            "SET DELETE CAPTURE NONE; BEGIN; DELETE FROM items WHERE order_id = {order}; SELECT 'open';"
        ));
        session.wait_for_output("(1 row)");
        (session, order)
    });
    let line = format!(
        "age {} {OLD_ORDERS} --backend {} --yes --workers 1 --batch-size 20",
        pair.either_host(),
        pair.backend.url()
    );
    let aging = world.start(&line, "after-commit=3*off->1*print(held)").held();
    pair.settle();
    cluster.fail_over();
    aging.wait().exits(0).says("Trying again");
    pair.standby.reconnect();
    assert_eq!(pair.standby.ids("orders"), "299 300");

    for (session, order) in &mut sessions {
        session.type_in(&format!(
            "SELECT 1; DELETE FROM orders WHERE id = {order}; COMMIT; DELETE FROM items WHERE id = {order}0;"
        ));
    }
    let [by_session, by_connection] =
        sessions.map(|(session, _)| session.wait().exits(1).says("the connection was lost"));
    by_session.says("DELETE 1");
    by_connection.says("lost its mode");
    assert_eq!(
        (pair.standby.ids("orders"), pair.standby.ids("items")),
        ("299 300".to_owned(), "2991 3000 3001".to_owned())
    );
    // PostgreSQL's slot went with its server, so there the backend hears nothing more.
    if cluster.engine.is_mysql() {
        pair.standby.execute("INSERT INTO beat VALUES (-1)");
        wait_until(|| pair.backend.count("beat WHERE id = -1") == 1);
    }
    assert_eq!((pair.backend.count("orders"), pair.backend.count("items")), (300, 600));
}

#[test]
fn a_frontend_that_cannot_replicate_just_compares_and_deletes() {
    for (front, back) in
        [(Engine::Sqlite, Engine::Postgres), (Engine::Postgres, Engine::MariaDb), (Engine::MySql, Engine::Sqlite)]
    {
        let (world, backend) = (World::new(front, SHOP), Database::new(back));
        backend.execute(SHOP);
        backend.execute("DELETE FROM items WHERE id = 21; UPDATE orders SET note = 'C' WHERE id = 3");
        let line = format!("age DB {OLD_ORDERS} --backend {} --yes", backend.url());
        world.run(&format!("{line} --setup")).exits(0).says("needs no set-up");
        assert_eq!(world.run(&format!("{line} --json")).exits(3).errors(), ["orders not_in_backend 2"]);
        assert_eq!((world.db.ids("orders"), backend.count("orders")), ("2 3 7 8".to_owned(), 8));
        world.run(&format!("refresh DB orders items --to {} --yes", backend.url())).exits(1).says("has been aged");
        world.run(&format!("refresh {} orders items --to DB --yes", backend.url())).exits(0).says("lifted");
        assert_eq!(
            (world.db.count("items"), world.run("show DB --json").json()["aged"].clone()),
            (16, serde_json::json!([]))
        );
    }
}

#[test]
fn a_backend_that_would_lose_a_column_or_has_no_key_to_go_by_is_refused() {
    let (world, backend) =
        (World::new(Engine::Sqlite, &format!("{SHOP} CREATE TABLE log (at date)")), Database::new(Engine::Sqlite));
    backend.execute(&format!("{SHOP} ALTER TABLE items DROP COLUMN qty; CREATE TABLE log (at date)"));
    world.run(&format!("age DB {OLD_ORDERS} --backend {} --yes", backend.url())).exits(1).says("no column qty");
    world.run(&format!("age DB log --all --backend {} --yes", backend.url())).exits(1).says("no key");
}

#[test]
fn nothing_leads_to_the_loss_of_aged_rows_or_new_ones() {
    let (world, backend, second) =
        (World::new(Engine::Sqlite, SHOP), Database::new(Engine::Sqlite), Database::new(Engine::Sqlite));
    [&backend, &second].iter().for_each(|database| database.execute(SHOP));
    let age = |id: u32, backend: &str| world.run(&format!("age DB orders --where id={id} --backend {backend} --yes"));
    std::fs::hard_link(world.db.url().trim_start_matches("sqlite://"), world.path("link.db")).unwrap();
    age(1, "./link.db").exits(1).says("the frontend itself");
    age(1, &backend.url()).exits(0);
    age(2, &second.url()).exits(1).says("one backend only");

    world.db.execute("ALTER TABLE items RENAME TO lines");
    world.run(&format!("refresh DB lines --to {} --yes", backend.url())).exits(1).says("by another name");
    world.db.execute("ALTER TABLE lines RENAME TO items; UPDATE orders SET note = 'new' WHERE id = 2");
    world.db.execute("INSERT INTO orders VALUES (100, '2099-01-01', 'new')");
    world.run(&format!("refresh {} orders items --to DB --yes", backend.url())).exits(0).says("lifted");
    assert_eq!((world.db.count("orders"), world.db.ids("orders WHERE note = 'new'")), (9, "2 100".to_owned()));
}
