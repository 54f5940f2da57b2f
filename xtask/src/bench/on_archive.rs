//! Reading a large archive: one order found, one restored, and aggregates beside DuckDB on the same files.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;

use super::Options;
use super::contest::{Lap, contest, contestant};
use super::on_postgres::load;
use super::process::{rowsweep, timed};
use super::tpch::COUNT_ROWS;
use xtask::servers::PostgresServer;
use xtask::tools::{output, python, workspace};

/// Times the usual scale, which gives 15 million rows.
const LARGER: f64 = 4.0;

const AGGREGATES: [(&str, &str); 2] = [
    (
        "An aggregate: TPC-H's first query",
        "SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice), sum(l_extendedprice * (1 - l_discount)),
                sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)), avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
         FROM lineitem WHERE l_shipdate <= DATE '1998-09-02' GROUP BY 1, 2 ORDER BY 1, 2",
    ),
    (
        "An aggregate over a join",
        "SELECT o_orderpriority, count(*), sum(l_extendedprice) FROM lineitem JOIN orders ON o_orderkey = l_orderkey
         WHERE o_orderdate < DATE '1995-01-01' GROUP BY 1 ORDER BY 1",
    ),
];

pub fn run(options: &Options, bin: &Path) -> Result<()> {
    let (server, scratch, python) = (PostgresServer::start(bin, &[])?, tempfile::tempdir()?, python()?);
    let (data, _) = load(&server, LARGER * options.scale, scratch.path())?;
    let (url, store) = (server.url("postgres", "original"), scratch.path().join("store").display().to_string());
    let moved = timed(rowsweep(&["move", &url, "orders", "--all", "--to", &store]))?;
    println!("\nAn archive of {} rows, moved in {:.1?}", data.rows, moved.time);
    server.connect("original")?.batch_execute("VACUUM ANALYZE")?;

    let order = format!("o_orderkey = {}", data.due_orders[data.due_orders.len() / 2]);
    let query = |sql: &str| timed(rowsweep(&["query", &store, sql]));
    let count = |sql: &'static str| Ok(server.connect("original")?.query_one(sql, &[])?.get(0));
    let (nothing, empty) = (|| Ok(()), (|| count(COUNT_ROWS), 0));
    let finds = vec![
        contestant("rowsweep query, by key", None, || query(&format!("SELECT * FROM orders WHERE {order}"))),
        contestant("rowsweep query, by another column", None, || query("SELECT * FROM orders WHERE o_custkey = 1000")),
    ];
    contest("Finding an order", options, nothing, empty, finds)?;

    for (title, sql) in AGGREGATES {
        // DuckDB's time is its own measure of the query, without Python's start.
        let duckdb = || {
            let seconds =
                output(Command::new(&python).arg(workspace().join("xtask/python/aggregate.py")).args([&store, sql]))?;
            Ok(Lap { time: Duration::from_secs_f64(seconds.parse()?), ..Lap::default() })
        };
        let contestants =
            vec![contestant("rowsweep query", None, || query(sql)), contestant("DuckDB", Some(1.0 / 1.5), duckdb)];
        contest(title, options, nothing, empty, contestants)?;
    }

    let clear = || Ok(server.connect("original")?.batch_execute("DELETE FROM lineitem; DELETE FROM orders")?);
    let restore = || timed(rowsweep(&["restore", &store, "orders", "--where", &order, "--to", &url]));
    let restores = vec![contestant("rowsweep restore --where", None, restore)];
    contest("Restoring an order", options, clear, (|| count("SELECT count(*) FROM orders"), 1), restores)
}
