//! `query --engine` gives what the embedded engine does.

use std::os::unix::fs::PermissionsExt;

use xtask::servers::TrinoServer;

use crate::support::{Engine, OLD_ORDERS, SHOP, Shelf, World, numbers, setting};

#[track_caller]
fn assert_alike(world: &World, trino: &TrinoServer, sql: &str) {
    for format in ["csv", "json"] {
        let query = |engine: &str| {
            world
                .run(&format!("query store {} --format {format} {engine}", shlex::try_quote(sql).unwrap()))
                .exits(0)
                .stdout
        };
        assert_eq!(query(&format!("--engine {}", trino.url())), query(""), "{sql}");
    }
}

#[test]
#[ignore = "slow"]
fn trino_gives_the_same_results() {
    let trino = TrinoServer::start(&setting("ROWSWEEP_TEST_S3")).unwrap();
    let world = World::new(
        Engine::Postgres,
        &format!(
            r#"{SHOP} CREATE SCHEMA sales;
            CREATE TABLE sales."Odd" (id int PRIMARY KEY, b bool, f real, d float8, small numeric(5,2), wide numeric(38,10), free numeric, day date,
                local timestamp, at timestamptz, u uuid, bytes bytea, list int[], "The text" text);
            INSERT INTO sales."Odd" VALUES (1, true, 0.5, 0.1, -1.50, 1234567890123456789012345678.0123456789, 10.25, '1999-12-31',
                '2020-01-02 03:04:05.000006', '2020-01-02 03:04:05.125+02', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\x00ff', '{{1,2}}', '=é''s');
            INSERT INTO sales."Odd" (id, d, free, day) VALUES (2, 'NaN', 9, 'infinity');
            CREATE TABLE many AS SELECT i AS id, md5(i::text) AS hash FROM {}"#,
            numbers(100_000)
        ),
    );
    std::fs::set_permissions(world.path(""), std::fs::Permissions::from_mode(0o755)).unwrap();
    world.copy("orders --where 'id <= 3'").exits(0);
    assert_alike(&world, &trino, "SELECT * FROM orders ORDER BY id");
    world.db.execute("ALTER TABLE items ALTER qty TYPE numeric(9,1), ADD gift text DEFAULT 'y'; UPDATE orders SET note = NULL WHERE id = 2");
    for rows in ["orders --where 'id BETWEEN 2 AND 6'", "sales.Odd --all", "many --all"] {
        world.move_(rows).exits(0);
    }
    for sql in [
        "SELECT * FROM items ORDER BY id",
        "SELECT note, sum(qty) AS total, count(*) AS n FROM ORDERS JOIN items ON order_id = orders.id GROUP BY 1 ORDER BY note DESC",
        "WITH items AS (SELECT * FROM items WHERE gift IS NULL) SELECT max(id) AS last FROM items",
        "SELECT * FROM sales.odd ORDER BY free",
        "SELECT id FROM sales.odd WHERE \"The text\" = '=é''s'",
        "SELECT * FROM many ORDER BY id",
        "SELECT * FROM orders WHERE false",
        "SHOW TABLES",
    ] {
        assert_alike(&world, &trino, sql);
    }
    let query = |sql: &str| world.run(&format!("query store '{sql}' --engine {}", trino.url()));
    query("DELETE FROM orders").exits(1).says("only reads");
    query("SELECT * FROM system.runtime.queries").exits(1).says("no table");
    query("SELECT nope FROM orders").exits(1).says("Trino says");
    query("SELECT at FROM sales.odd").exits(0).says("only to the millisecond");
    world.start_move("orders --all", "after-commit=panic").wait().was_killed();
    query("SELECT * FROM orders").exits(1).says("behind");

    let world = World::new(Engine::MariaDb, SHOP).archiving_to(Shelf::S3);
    // The twentieth commit has a checkpoint.
    for id in 100..122 {
        world.db.execute(&format!("INSERT INTO orders VALUES ({id}, '2001-01-01', 'x')"));
        world.move_(OLD_ORDERS).exits(0);
    }
    world.run("compact store").exits(0);
    assert_alike(&world, &trino, "SELECT * FROM orders ORDER BY id");
}

#[test]
fn a_wrong_engine_is_refused_and_its_password_is_not_shown() {
    let world = World::new(Engine::Sqlite, SHOP);
    world.move_(OLD_ORDERS).exits(0);
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (url, exit, says) in [
        ("spark://x", 2, "Trino server"),
        ("http://me:hunter2@x", 2, "only by https"),
        (&format!("https://me:hunter2@{closed}"), 1, "did not answer"),
    ] {
        let refused = world.run(&format!("query store 'SELECT * FROM orders' --engine {url}")).exits(exit).says(says);
        assert!(!refused.stderr.contains("hunter2"));
    }
}
