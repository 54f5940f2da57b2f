//! `snapshot` and `refresh`.

use crate::support::{Database, Engine, Ran, SHOP, World, numbers, on_every_engine};

on_every_engine!(
    any_engine_loads_into_any_other,
    each_operator_means_the_same,
    delete_and_load_commit_together,
    a_delete_never_reaches_another_table,
    sources_gather_in_one_table,
    refresh_makes_whole_tables_equal,
);

impl World {
    /// Into this world's database.
    fn snapshot(&self, source: &Database, arguments: &str) -> Ran {
        self.run(&format!("snapshot {} {arguments} --to DB --yes --json", source.url()))
    }
}

fn source(sql: &str) -> Database {
    let source = Database::new(Engine::Sqlite);
    source.execute(sql);
    source
}

fn any_engine_loads_into_any_other(engine: Engine) {
    let (binary, bytes) = if matches!(engine, Engine::Sqlite | Engine::MariaDb | Engine::MySql) {
        ("blob", "X'00ff'")
    } else {
        ("bytea", r"'\x00ff'")
    };
    let time = if engine.is_mysql() { "datetime(6)" } else { "timestamp" };
    let origin = World::new(engine, &format!(
        "CREATE TABLE t (code varchar(9), n bigint, price decimal(12, 2), ratio double precision, yes boolean, day date, at {time}, body text, bytes {binary}, PRIMARY KEY (code, n));
         INSERT INTO t VALUES ('a', 9007199254740993, 15.50, 0.1, true, '2020-02-29', '2020-02-29 23:59:59.5', 'it''s ü\t', {bytes}),
                              ('b', -1, 3, 1e300, false, '1999-12-31', '1999-12-31 00:00:00', '', NULL), ('c', 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL)"
    ));
    for other in [Engine::Sqlite, Engine::Postgres, Engine::MariaDb, Engine::MySql] {
        let (world, before) = (World::new(other, ""), origin.db.dump());
        assert_eq!(world.snapshot(&origin.db, "t --where \"code < 'c'\"").exits(0).rows("loaded"), 2);
        world.db.execute("UPDATE t SET body = 'old' WHERE code = 'a'; INSERT INTO t (code, n) VALUES ('other', 1)");
        assert_eq!(world.snapshot(&origin.db, "t").exits(0).rows("loaded"), 3);
        assert_eq!(world.db.query("SELECT code, n FROM t WHERE price = 15.5 AND day = '2020-02-29' AND yes = '1' AND body LIKE 'it%' OR code = 'other' ORDER BY 1"), ["a|9007199254740993", "other|1"]);
        origin.db.assert_dump_is(&before);
        // And back, which shows that nothing was lost on the way.
        origin.db.execute("DELETE FROM t");
        origin.snapshot(&world.db, "t --where \"code <> 'other'\"").exits(0);
        assert_eq!(origin.db.dump().len(), 3);
        assert!(engine == Engine::Sqlite || origin.db.dump() == before, "by {other:?}: {:?}", origin.db.dump());
        assert_eq!(origin.db.count("t WHERE price = 15.5 AND ratio = 0.1 AND at = '2020-02-29 23:59:59.5'"), 1);
    }
}

fn each_operator_means_the_same(engine: Engine) {
    let world = World::new(
        engine,
        "CREATE TABLE t (id int PRIMARY KEY, name varchar(20), price decimal(9, 2), day date, yes boolean)",
    );
    let rows = "DELETE FROM t; INSERT INTO t VALUES (1, 'Dan', 9.5, '2020-01-09', true), (2, 'dan', 10, '2020-01-10', false),
        (3, 'Daniel', 100, '2021-01-01', true), (4, 'Dan ', -1, '1999-01-01', false), (5, NULL, NULL, NULL, NULL), (6, 'Jordan''s', 0, '2020-01-10', true)";
    let empty = source("CREATE TABLE t (id int PRIMARY KEY)");
    for (filters, gone) in [
        ("name = Dan", "1"),
        ("name != Dan", "2 3 4 6"),
        ("price > 9.5", "2 3"),
        ("price < 10", "1 4 6"),
        ("day >= 2020-01-10", "2 3 6"),
        ("name <= Daniel", "1 3 4"),
        ("name in (dan, 'Jordan''s')", "2 6"),
        ("price not in (10.00, 1e2)", "1 4 6"),
        ("day is null", "5"),
        ("name not null", "1 2 3 4 6"),
        (r"name regex Dan\w*", "1 3"),
        ("name regex an", ""),
        ("yes = true;id in (1, 2, 6);day <= '2020-01-09 12:00'", "1"),
        ("name = 'x'' OR ''1''=''1'", ""),
    ] {
        world.db.execute(rows);
        let flags: String =
            filters.split(';').map(|filter| format!(" --delete {}", shlex::try_quote(filter).unwrap())).collect();
        let counted = world.snapshot(&empty, &format!("t{flags} --dry-run")).exits(0).rows("deleted");
        assert_eq!(world.db.count("t"), 6);
        assert_eq!(
            [counted, world.snapshot(&empty, &format!("t{flags}")).exits(0).rows("deleted")],
            [gone.split_whitespace().count() as u64; 2],
            "{filters}"
        );
        assert_eq!(
            world.db.count(&format!("t WHERE id IN ({})", format!("0 {gone}").trim().replace(' ', ", "))),
            0,
            "{filters}"
        );
    }
    world.snapshot(&empty, "t --delete 'price > cheap'").exits(1).says("no value of price");
    world.snapshot(&empty, "t --delete 'day = 01/02/2020'").exits(1).says("year first");
    world.snapshot(&empty, "t --delete 'nmae = x'").exits(1).says("Did you mean name?");
    world.snapshot(&empty, "t --delete 'name like x'").exits(2);
}

fn delete_and_load_commit_together(engine: Engine) {
    let world = World::new(
        engine,
        "CREATE TABLE t (id int PRIMARY KEY, price decimal(9, 2) NOT NULL); INSERT INTO t VALUES (1, 1), (-2, 2)",
    );
    let (before, source) = (
        world.db.dump(),
        source(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, price real); INSERT INTO t SELECT i, 0.5 FROM {}",
            numbers(3000)
        )),
    );
    let line = format!("snapshot {} t --to DB --delete 'id < 0'", source.url());
    world.run(&line).exits(1).says("--yes");
    for step in ["after-clear", "after-chunk", "before-commit"] {
        world.start(&format!("{line} --yes"), &format!("{step}=panic")).wait().was_killed();
        world.db.assert_dump_is(&before);
    }
    for bad in ["NULL", "0.125"].into_iter().take(if engine == Engine::Sqlite { 1 } else { 2 }) {
        source.execute(&format!("UPDATE t SET price = {bad} WHERE id = 2999"));
        world.run(&format!("{line} --yes")).exits(1).says("price");
        world.db.assert_dump_is(&before);
    }
    source.execute("UPDATE t SET price = 1 WHERE id = 2999");
    world.run(&format!("{line} --yes")).exits(0).says("1 rows deleted, 3000 rows loaded");
    assert_eq!((world.db.count("t WHERE price = 0.5"), &world.audit("--key -2")[0]["rule"]), (2999, &"id < 0".into()));

    source.execute("CREATE TABLE fresh (id int PRIMARY KEY); INSERT INTO fresh VALUES (1)");
    world.snapshot(&source, "fresh --delete 'nothing = 1'").exits(1);
    assert!(world.db.connect().try_query("SELECT * FROM fresh").is_err());
}

fn a_delete_never_reaches_another_table(engine: Engine) {
    let pin = "CREATE TABLE pin (id int PRIMARY KEY, item_id int, CONSTRAINT pinned FOREIGN KEY (item_id) REFERENCES items (id)); INSERT INTO pin VALUES (1, 10)";
    let (world, source) = (World::new(engine, &format!("{SHOP} {pin}")), source(SHOP));
    let before = world.db.dump();
    world.snapshot(&source, "orders --delete 'id = 1'").exits(1).says("items(order_id)").says("cascade");
    world.snapshot(&source, "items --delete 'qty = 1'").exits(1).says(if engine == Engine::Sqlite {
        "pin(item_id)"
    } else {
        "pinned"
    });
    source.execute("PRAGMA foreign_keys = OFF; INSERT INTO items VALUES (99, 99, 1)");
    world.snapshot(&source, "items").exits(1).says("foreign key");
    world.db.assert_dump_is(&before);
}

fn sources_gather_in_one_table(engine: Engine) {
    let (world, sources) = (World::new(engine, ""), [source(SHOP), source(SHOP)]);
    let gather = |at: usize| {
        world
            .snapshot(&sources[at], &format!("orders --into everything --set region=r{at} --delete 'region = r{at}'"))
            .exits(0)
    };
    assert_eq!([0, 1].map(|at| gather(at).rows("loaded")), [8, 8]);
    sources[1].execute("DELETE FROM orders WHERE id > 2");
    assert_eq!(
        (gather(1).rows("deleted"), world.db.query("SELECT region, count(*) FROM everything GROUP BY 1 ORDER BY 1")),
        (8, vec!["r0|8".to_owned(), "r1|2".to_owned()])
    );
    world.snapshot(&sources[0], "orders --into everything --set note=x").exits(1).says("only the target has");
}

fn refresh_makes_whole_tables_equal(engine: Engine) {
    let schema = format!("{SHOP} CREATE TABLE tags (name varchar(9)); INSERT INTO tags VALUES ('a'), ('a')");
    let (origin, world) = (World::new(engine, &schema), World::new(engine, &schema));
    origin.db.execute("DELETE FROM items WHERE order_id = 2; DELETE FROM orders WHERE id = 2; UPDATE orders SET note = 'A' WHERE id = 1;
         INSERT INTO orders VALUES (9, '2020-01-01', 'n'); INSERT INTO items VALUES (90, 9, 1); INSERT INTO tags VALUES ('b')");
    let refresh = |tables: &str| world.run(&format!("refresh {} {tables} --to DB --yes --json", origin.db.url()));
    refresh("orders").exits(1).says("items(order_id)");
    assert_eq!(refresh("items orders tags").exits(0).rows("deleted"), 5);
    for table in ["orders", "items", "tags"] {
        let all = format!("SELECT * FROM {table} ORDER BY 1");
        assert_eq!(world.db.query(&all), origin.db.query(&all));
    }
    world.snapshot(&origin.db, "tags").exits(1).says("would come twice");
    world.run("refresh DB orders --to DB --yes").exits(1).says("own table");
}

#[test]
fn rows_that_the_target_cannot_tell_apart_are_refused() {
    let world = World::new(
        Engine::MariaDb,
        "CREATE TABLE t (id varchar(9) PRIMARY KEY, n int UNIQUE); INSERT INTO t VALUES ('a', 1), ('z', 9)",
    );
    let before = world.db.dump();
    world
        .snapshot(&source("CREATE TABLE t (id text PRIMARY KEY, n int); INSERT INTO t VALUES ('a', 1), ('A', 2)"), "t")
        .exits(1)
        .says("same key");
    world
        .snapshot(&source("CREATE TABLE t (id text PRIMARY KEY, n int); INSERT INTO t VALUES ('b', 9)"), "t")
        .exits(1)
        .says("Duplicate");
    world.db.assert_dump_is(&before);
}

#[test]
fn the_read_is_of_one_moment() {
    let (origin, world) = (World::new(Engine::Postgres, SHOP), World::new(Engine::Sqlite, SHOP));
    let running = world
        .start(&format!("refresh {} orders items --to DB --yes", origin.db.url()), "after-chunk=1*print(held)")
        .held();
    origin.db.execute("INSERT INTO orders VALUES (9, '2020-01-01', 'n'); INSERT INTO items VALUES (90, 9, 1)");
    running.wait().exits(0);
    assert_eq!(world.db.count("items"), 16);
}

#[test]
fn a_snapshot_is_a_policy_too() {
    let (world, target) = (World::new(Engine::Sqlite, SHOP), Database::new(Engine::Postgres));
    let keys = "action = 'snapshot', database = '${TEST_DATABASE}', table = 'orders', to = 'all', into = 'o', where = 'id < 3', set = 'site=a', delete = ['site = a']";
    world.apply(&format!("databases.all.url = '{}'\npolicies.p = {{ {keys} }}", target.url())).exits(0).says("2 rows");
    assert_eq!([(); 2].map(|()| world.run_policy("p").exits(0).rows("deleted")), [0, 2]);
    assert_eq!(target.query("SELECT site, id FROM o ORDER BY id"), ["a|1", "a|2"]);
}

#[test]
fn what_a_sqlite_target_would_let_pass_is_caught() {
    let origin = source("CREATE TABLE t (id text PRIMARY KEY, v); INSERT INTO t VALUES (NULL, 1)");
    for (target, reason) in [
        ("CREATE TABLE t (id text PRIMARY KEY, v AS (7))", "computes its column v"),
        ("CREATE TABLE t (id text PRIMARY KEY, v); INSERT INTO t VALUES (NULL, 1)", "NULL in the key"),
        ("CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE t (id text, v, p int DEFAULT 7 REFERENCES p)", "no parent"),
    ] {
        World::new(Engine::Sqlite, target).snapshot(&origin, "t").exits(1).says(reason);
    }
    let world =
        World::new(Engine::Sqlite, "CREATE TABLE t (id text, v); INSERT INTO t VALUES ('a', 5), ('b', 10), ('c', 9.5)");
    world.snapshot(&origin, "t --where 'v = 0' --delete 'v < 9'").exits(0);
    assert_eq!(world.db.ids("t"), "b c");
}

#[test]
fn two_tables_never_go_into_one_and_each_new_one_is_named() {
    let world = World::new(
        Engine::Postgres,
        "CREATE SCHEMA a; CREATE TABLE a.t (id int); CREATE TABLE t (id int); CREATE TABLE u (id int)",
    );
    world.run("refresh DB a.t t --to all.db --yes").exits(1).says("would both go into t");
    world.run("refresh DB t u --to all.db --yes").exits(0).says("t was created").says("u was created");
}
