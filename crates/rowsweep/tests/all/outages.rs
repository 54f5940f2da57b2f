//! Lost connections, restarts, lagging replicas and rows that raise errors.

use std::sync::atomic::{AtomicUsize, Ordering};

use xtask::servers::{Flavor, MySqlServer, PostgresServer};

use crate::support::proxy::{Direction, Fate, proxy};
use crate::support::{Database, Engine, OLD_ORDERS, SHOP, World, on_every_engine, setting, wait_until};

on_every_engine!(families_that_raise_a_named_error_are_skipped);

fn families_that_raise_a_named_error_are_skipped(engine: Engine) {
    let (trigger, code) = match engine {
        Engine::Sqlite => (
            "CREATE TRIGGER t BEFORE DELETE ON items WHEN old.id IN (21, 50) BEGIN SELECT RAISE(ABORT, 'sealed'); END",
            "1811",
        ),
        Engine::MariaDb | Engine::MySql => (
            "CREATE TRIGGER t BEFORE DELETE ON items FOR EACH ROW IF old.id IN (21, 50) THEN SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'sealed'; END IF",
            "45000",
        ),
        _ => (
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'sealed'; END $$;
             CREATE TRIGGER t AFTER DELETE ON items FOR EACH ROW WHEN (old.id IN (21, 50)) EXECUTE FUNCTION refuse()",
            "P0001",
        ),
    };
    let world = World::new(engine, &format!("{SHOP} {trigger}"));
    world.move_(&format!("{OLD_ORDERS} --triggers fire --skip-errors 99999")).exits(1).says("sealed");
    let moved = world.move_(&format!("{OLD_ORDERS} --triggers fire --skip-errors {code}")).exits(3).says("sealed");
    assert_eq!((moved.errors(), moved.rows("failed")), (vec![format!("orders {code} 2")], 2));
    assert_eq!(
        (world.db.ids("orders").as_str(), world.db.count("items"), world.shown("items", "rows")),
        ("2 5 7 8", 8, 8)
    );
}

#[test]
fn a_lost_commit_is_settled_whether_or_not_it_arrived() {
    for (engine, arrives) in [Engine::Postgres, Engine::MariaDb, Engine::MySql]
        .into_iter()
        .flat_map(|engine| [(engine, true), (engine, false)])
    {
        let (world, commits) = (World::new(engine, SHOP), AtomicUsize::new(0));
        let address = proxy(world.db.address.clone(), move |direction, bytes| {
            let is_commit =
                direction == Direction::ToServer && (bytes.ends_with(b"COMMIT") || bytes.ends_with(b"COMMIT\0"));
            match is_commit && commits.fetch_add(1, Ordering::SeqCst) % 2 == 1 {
                false => Fate::Pass,
                true if arrives => Fate::PassThenCut,
                true => Fate::Cut,
            }
        });
        let (before, plain) = (world.db.dump(), if engine.is_mysql() { "?ssl-mode=DISABLED" } else { "" });
        let line = format!(
            "move {}{plain} {OLD_ORDERS} --to store --yes --json --batch-size 1 --workers 1",
            world.db.url().replace(&world.db.address, &address)
        );
        let failed = world.run(&format!("{line} --retries 0")).exits(1);
        assert!(failed.errors()[0].starts_with("orders connection"));
        let left = world.db.count("orders") - 2;
        assert_eq!(world.run(&line).exits(0).says("Trying again").rows("deleted"), 3 * left);
        assert_eq!(["rows", "copies", "hidden"].map(|count| world.shown("items", count)), [12, 0, 0]);
        world.restore().exits(0);
        world.db.assert_dump_is(&before);
    }
}

fn rides_out(world: &World, outage: impl FnOnce()) {
    let running = world
        .start_move(&format!("{OLD_ORDERS} --batch-size 1 --workers 1"), "before-commit=2*off->1*print(held)")
        .held();
    outage();
    assert_eq!(running.wait().exits(0).says("Trying again").rows("deleted"), 18);
    world.db.reconnect();
    assert_eq!([world.db.count("items"), world.shown("items", "rows"), world.shown("items", "copies")], [4, 12, 0]);
}

/// `hold_back` and `let_go` act on the replica.
fn waits_for_the_replica(world: &World, more: &str, hold_back: impl FnOnce(), let_go: impl FnOnce()) {
    hold_back();
    world.db.execute("UPDATE orders SET note = 'behind' WHERE id = 8");
    std::thread::sleep(std::time::Duration::from_millis(2100));
    let arguments = format!("{OLD_ORDERS} --max-lag 1s --batch-size 1 --workers 1 --max-rate 3 {more}");
    let running = world.start_move(&arguments, "");
    running.wait_for_error_output("Paused");
    let left = world.db.count("orders");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert!(left > 2 && world.db.count("orders") == left);
    let_go();
    running.wait().exits(0).says("The job paused");
    assert_eq!(world.restore().exits(0).rows("loaded"), 18);
}

#[test]
fn postgres_with_a_standby() {
    let primary = PostgresServer::start(setting("ROWSWEEP_TEST_POSTGRES_BIN").as_ref(), &[]).unwrap();
    let world = World::around(Database::at(Engine::Postgres, &primary.address()), SHOP);
    let standby = primary.start_standby().unwrap();
    wait_until(|| world.db.count("pg_stat_replication WHERE state = 'streaming'") == 1);
    let on_standby = |sql| standby.connect("postgres").unwrap().batch_execute(sql).unwrap();
    waits_for_the_replica(
        &world,
        "",
        || on_standby("SELECT pg_wal_replay_pause()"),
        || on_standby("SELECT pg_wal_replay_resume()"),
    );

    let ordinary = world.db.url().replace("postgres@", &format!("{}@", world.db.name));
    let blind = world
        .run(&format!("purge {ordinary} {OLD_ORDERS} --max-lag 1s --max-time 1s --yes --json"))
        .exits(0)
        .says("GRANT pg_monitor");
    assert_eq!((blind.rows("deleted"), &blind.json()["job"]["stopped_by"]), (0, &"max-time".into()));
    let standby_url = standby.url("postgres", &world.db.name);
    world.run(&format!("purge {standby_url} {OLD_ORDERS} --yes")).exits(1).says("it is a standby");
    world.run(&format!("copy {standby_url} orders --all --to other")).exits(0);

    rides_out(&world, || primary.control(&["restart", "--mode=immediate"]).unwrap());
}

fn mysql_with_a_replica(engine: Engine, flavor: Flavor) {
    use mysql::prelude::Queryable;
    let mut source = MySqlServer::start(flavor, &["--log-bin=log", "--binlog-format=ROW"]).unwrap();
    let replica = MySqlServer::start(flavor, &["--report-host=127.0.0.1"]).unwrap();
    let on_replica =
        |sql: &str| sql.split(';').for_each(|statement| replica.connect(None).unwrap().query_drop(statement).unwrap());
    let port = source.address().split_once(':').unwrap().1.to_owned();
    let change = match flavor {
        Flavor::MariaDb => {
            format!("CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}, MASTER_USER = 'root'")
        }
        Flavor::MySql => format!(
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {port}, SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 0, SOURCE_SSL = 1"
        ),
    };
    on_replica(&format!("{change}; START REPLICA"));
    let world = World::around(Database::at(engine, &source.address()), SHOP);
    let has_rows =
        || replica.connect(Some(&world.db.name)).ok()?.query_first::<u64, _>("SELECT count(*) FROM items").ok()?;
    wait_until(|| has_rows() == Some(16));

    let mut blocker = replica.connect(Some(&world.db.name)).unwrap();
    blocker.query_drop("LOCK TABLES orders READ").unwrap();
    waits_for_the_replica(&world, "", || (), || drop(blocker));
    let named = format!("--replica mysql://root@{}", replica.address());
    waits_for_the_replica(&world, &named, || on_replica("STOP REPLICA"), || on_replica("START REPLICA"));

    rides_out(&world, || source.restart().unwrap());
}

#[test]
fn mariadb_with_a_replica() {
    mysql_with_a_replica(Engine::MariaDb, Flavor::MariaDb);
}

#[test]
fn mysql_with_its_replica() {
    mysql_with_a_replica(Engine::MySql, Flavor::MySql);
}
