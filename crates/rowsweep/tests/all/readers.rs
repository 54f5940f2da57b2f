//! Other programs read the store's tables, without us.

use std::process::Command;

use crate::support::{Engine, OLD_ORDERS, Running, SHOP, World, setting};

#[track_caller]
pub fn assert_readers_see(world: &World, table: &str, columns: &[&str], rows: &[&str]) {
    let mut python = Command::new(setting("ROWSWEEP_TEST_PYTHON"));
    python
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/all/read_delta.py"))
        .arg(world.path("store/tables").join(table));
    let read = Running::start(python.args(columns)).wait().exits(0).json();
    let by_polars = columns.iter().all(|name| !name.contains(' ')).then_some(rows);
    assert_eq!(read, serde_json::json!({"duckdb": rows, "deltalake": rows, "polars": by_polars}));
}

#[test]
fn postgres_types_read_right() {
    let world = World::new(
        Engine::Postgres,
        r"CREATE TABLE t (id int PRIMARY KEY, b bool, f real, d float8, small numeric(5,2), wide numeric(38,10), free numeric,
              day date, local timestamp, at timestamptz, clock time, u uuid, bytes bytea, list int[], s text);
          INSERT INTO t VALUES (1, true, 0.5, 0.1, -1.50, 1234567890123456789012345678.0123456789, 1e40, '1999-12-31',
              '2020-01-02 03:04:05.000006', '2020-01-02 03:04:05+02', '24:00', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '\x00ff', '{1,2}', 'é');
          INSERT INTO t (id, small, day) VALUES (2, 'NaN', 'infinity');",
    );
    world.move_("t --all --batch-size 1").exits(0);
    assert_readers_see(
        &world,
        "public.t",
        &[
            "id",
            "b",
            "f",
            "d",
            "small",
            "wide",
            "free",
            "day",
            "local",
            "at",
            "clock",
            "u",
            "bytes",
            "list",
            "s",
            "_rowsweep_exact",
        ],
        &[
            "1|True|0.5|0.1|-1.50|1234567890123456789012345678.0123456789|10000000000000000000000000000000000000000|1999-12-31|\
             2020-01-02 03:04:05.000006|2020-01-02 01:04:05+00:00|24:00:00|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|00ff|{1,2}|é|None",
            r#"2|None|None|None|None|None|None|None|None|None|None|None|None|None|None|{"day":{"text":"infinity"},"small":{"text":"NaN"}}"#,
        ],
    );
}

#[test]
fn each_row_shows_once_across_copies_and_schema_changes() {
    let world = World::new(Engine::Sqlite, SHOP);
    world.copy("orders --where 'id <= 3'").exits(0);
    world.db.execute("ALTER TABLE orders ADD COLUMN \"gift (wrapped), y/n\" TEXT DEFAULT 'y'; UPDATE orders SET note = 'new' WHERE id = 2");
    world.move_(&format!("{OLD_ORDERS} --where 'id BETWEEN 2 AND 4'")).exits(0);
    let rows = ["1|a|None", "2|new|y", "3|c|y", "4|d|y"];
    assert_readers_see(&world, "orders", &["id", "note", "gift (wrapped), y/n"], &rows);
}
