//! SQL on the archive.

use crate::support::{Engine, OLD_ORDERS, SHOP, Shelf, World, files_under, numbers, on_engines, on_every_engine};

on_every_engine!(
    joins_see_each_row_once,
    a_table_is_one_across_schema_changes,
    all_four_formats,
    names_work_in_any_case
);
on_engines!([postgres: Postgres, mariadb: MariaDb] wide_numbers_are_numbers);

fn joins_see_each_row_once(engine: Engine) {
    let totals = "SELECT count(DISTINCT o.id), count(*), sum(qty) FROM orders o JOIN items i ON i.order_id = o.id";
    for shelf in [Shelf::Folder, Shelf::S3, Shelf::Source] {
        let world = World::new(engine, SHOP).archiving_to(shelf);
        world.copy("orders --where 'id <= 3'").exits(0);
        world.db.execute("UPDATE items SET qty = 101 WHERE id = 10");
        // The copies have yet to give way in the files.
        world.start_move(OLD_ORDERS, "after-end=panic").wait().was_killed();
        assert_eq!(world.archived(totals), ["6,12,118"]);
        world.move_(OLD_ORDERS).exits(0);
        assert_eq!([world.archived(totals), world.archived("SELECT count(*) FROM items")], [["6,12,118"], ["12"]]);
    }
}

fn a_table_is_one_across_schema_changes(engine: Engine) {
    let world = World::new(
        engine,
        "CREATE TABLE t (id int PRIMARY KEY, n int, code int, gone int); INSERT INTO t VALUES (1, 10, 7, 5)",
    );
    world.move_("t --all").exits(0);
    world.db.execute(
        "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, n decimal(9,2), code varchar(9), added date); INSERT INTO t VALUES (2, 9.25, 'x', '2020-01-02')",
    );
    world.move_("t --all").exits(0);
    assert_eq!(world.archived("SELECT id, code, added, gone FROM t ORDER BY n"), ["2,x,2020-01-02,", "1,7,,5"]);
    assert_eq!(world.archived("SELECT sum(n) FROM t WHERE n > 9.2"), ["19.25"]);
    assert_eq!(world.archived("SELECT id FROM t WHERE added < '2021-01-01' OR code = '7' ORDER BY id"), ["1", "2"]);
}

fn all_four_formats(engine: Engine) {
    let world = World::new(
        engine,
        &format!(
            "{SHOP} UPDATE orders SET note = '=1+1, \"x\"' WHERE id = 1; UPDATE orders SET note = NULL WHERE id = 2"
        ),
    );
    world.move_(OLD_ORDERS).exits(0);
    let query = |flags: &str| {
        world
            .run(&format!("query store 'SELECT -id AS n, note FROM orders WHERE id < 3 ORDER BY id' {flags}"))
            .exits(0)
            .stdout
    };
    assert_eq!(query(""), " n  note\n──  ─────────\n-1  =1+1, \"x\"\n-2  NULL\n(2 rows)\n");
    assert_eq!(query("--format csv"), "n,note\n-1,\"'=1+1, \"\"x\"\"\"\n-2,\n");
    let (rows, parsed) =
        (serde_json::json!([{"n": -1, "note": "=1+1, \"x\""}, {"n": -2, "note": null}]), |text: String| {
            text.parse::<serde_json::Value>().unwrap()
        });
    assert_eq!([&parsed(query("--format json")), &parsed(query("--json"))["rows"]], [&rows, &rows]);
    query("--output out.parquet");
    let script = "import sys, json, pyarrow.parquet as p; print(json.dumps(p.read_table(sys.argv[1]).to_pylist()))";
    let read = std::process::Command::new(crate::support::setting("ROWSWEEP_TEST_PYTHON"))
        .args(["-c", script])
        .arg(world.path("out.parquet"))
        .output();
    assert_eq!(parsed(String::from_utf8(read.unwrap().stdout).unwrap()), rows);
    let joined = world
        .run("query store 'SELECT * FROM orders JOIN items ON order_id = orders.id WHERE items.id = 31' --json")
        .exits(0)
        .json();
    assert_eq!(
        joined["rows"][0].to_string(),
        r#"{"id":3,"placed":"2010-01-03","note":"c","items.id":31,"order_id":3,"qty":2}"#
    );
    assert_eq!(world.run("query store 'SELECT id FROM orders WHERE id = 0' --format csv").exits(0).stdout, "id\n");
}

fn names_work_in_any_case(engine: Engine) {
    let quote = |sql: &str| if engine.is_mysql() { sql.replace('"', "`") } else { sql.to_owned() };
    let world = World::new(
        engine,
        &quote(
            r#"CREATE TABLE "Invoice" ("InvoiceId" int PRIMARY KEY, "Unit Price" int); INSERT INTO "Invoice" VALUES (1, 5)"#,
        ),
    );
    world.move_("Invoice --all").exits(0);
    for sql in [
        r#"SELECT InvoiceId, "Unit Price" FROM Invoice"#,
        r#"select I.invoiceid, MAX("Unit Price") from INVOICE i group by 1;"#,
    ] {
        assert_eq!(world.archived(sql), ["1,5"]);
    }
    world.run("query store 'SHOW TABLES'").exits(0).says("Invoice");
    world.run("query store 'DESCRIBE invoice'").exits(0).says("Unit Price");
    world.run("query store 'SELECT * FROM invoices'").exits(1).says("Did you mean Invoice?");
}

fn wide_numbers_are_numbers(engine: Engine) {
    let wide = if engine.is_mysql() { "decimal(60,2)" } else { "numeric" };
    let world = World::new(
        engine,
        &format!(
            "CREATE TABLE t (id int PRIMARY KEY, v {wide}); INSERT INTO t VALUES (1, 100), (2, 9.25), (3, -20), (4, NULL)"
        ),
    );
    world.move_("t --all").exits(0);
    assert_eq!(
        [world.archived("SELECT max(v), sum(v) FROM t"), world.archived("SELECT id FROM t WHERE v = 9.25")],
        [["100.00,89.25"], ["2"]]
    );
}

#[test]
fn values_that_fit_no_column_show_beside_it() {
    let world = World::new(
        Engine::Postgres,
        "CREATE SCHEMA app; CREATE TABLE app.t (id int PRIMARY KEY, d date); INSERT INTO app.t VALUES (1, 'infinity')",
    );
    world.move_("app.t --all").exits(0);
    for table in ["t", "app.t"] {
        assert_eq!(world.archived(&format!("SELECT * FROM {table}")), [r#"1,,"{""d"":{""text"":""infinity""}}""#]);
    }
}

#[test]
fn it_only_reads_and_only_the_store() {
    let world = World::new(Engine::Sqlite, SHOP);
    world.move_(OLD_ORDERS).exits(0);
    std::fs::write(world.path("secret.csv"), "a\n1\n").unwrap();
    let files = files_under(&world.path(""));
    let (nested, long) =
        (format!("SELECT {}1{}", "(".repeat(2000), ")".repeat(2000)), format!("SELECT 1{}", "+1".repeat(6000)));
    for (sql, exit, says) in [
        ("DELETE FROM orders", 1, "only reads"),
        ("INSERT INTO orders SELECT * FROM orders", 1, "only reads"),
        ("SELECT * INTO other FROM orders", 1, "only reads"),
        ("EXPLAIN ANALYZE COPY orders TO 'out.csv'", 1, "only reads"),
        ("CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'secret.csv'", 1, "only reads"),
        ("SELECT * FROM 'secret.csv'", 1, "has no table"),
        ("SELECT 1; SELECT 2", 2, "one statement"),
        ("SELEC 1", 2, "does not parse"),
        ("SELECT nothing FROM orders", 1, "nothing"),
        (&nested, 2, "nested too deeply"),
        (&long, 2, "5,000"),
    ] {
        world.run(&format!("query store {}", shlex::try_quote(sql).unwrap())).exits(exit).says(says);
    }
    assert_eq!(files_under(&world.path("")), files);
}

#[test]
fn a_look_up_skips_pieces_and_a_damaged_column_is_never_read() {
    let world = World::new(
        Engine::Sqlite,
        &format!(
            "CREATE TABLE t (id integer PRIMARY KEY, v text); INSERT INTO t SELECT i, 'v' || i FROM {}",
            numbers(1000)
        ),
    );
    world.move_("t --all --batch-size 50 --workers 1").exits(0);
    world.run("query store 'EXPLAIN SELECT v FROM t WHERE id = 777' --json").exits(0).says("pieces=1\\n");
    for id in [1, 50, 51, 777, 1000] {
        assert_eq!(world.archived(&format!("SELECT v FROM t WHERE id = {id}")), [format!("v{id}")]);
    }
    crate::support::damage_a_file(&world.path("store/tables/t"));
    world.run("query store 'SELECT sum(id) FROM t'").exits(1).says("does not match its hash");
}

#[test]
fn floats_of_any_size_compare_with_literals() {
    let world = World::new(
        Engine::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, v float8); INSERT INTO t VALUES (1, 1e300), (2, 1e-30), (3, 0.1), (4, 0)",
    );
    world.move_("t --all").exits(0);
    for (condition, ids) in [
        ("v > 0.5", "1"),
        ("v = 0.1", "3"),
        ("v > 0.0 AND v < 0.01", "2"),
        ("v * 1.5 > 1e100", "1"),
        ("v BETWEEN 0.05 AND 0.2", "3"),
        ("v IN (0.1, 2.5)", "3"),
        ("coalesce(v, 0.5) > 1", "1"),
    ] {
        assert_eq!(world.archived(&format!("SELECT id FROM t WHERE {condition}")), [ids], "{condition}");
    }
}
