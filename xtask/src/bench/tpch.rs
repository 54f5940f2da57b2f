//! The work: its schema, its rows, and which of them are due.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tpchgen::generators::{LineItemGenerator, OrderGenerator};

pub const CUTOFF: &str = "1995-01-01";
pub const RULE: [&str; 5] = ["orders", "--before", CUTOFF, "--by", "o_orderdate"];
/// The hand-written peers take this many orders at a time.
pub const PEER_BATCH: usize = 5000;

pub const TABLES: &str = "
    CREATE TABLE orders (
        o_orderkey bigint NOT NULL, o_custkey int NOT NULL, o_orderstatus char(1) NOT NULL,
        o_totalprice decimal(15,2) NOT NULL, o_orderdate date NOT NULL, o_orderpriority varchar(15) NOT NULL,
        o_clerk varchar(15) NOT NULL, o_shippriority int NOT NULL, o_comment varchar(79) NOT NULL,
        PRIMARY KEY (o_orderkey));
    CREATE TABLE lineitem (
        l_orderkey bigint NOT NULL, l_partkey int NOT NULL, l_suppkey int NOT NULL, l_linenumber int NOT NULL,
        l_quantity decimal(15,2) NOT NULL, l_extendedprice decimal(15,2) NOT NULL, l_discount decimal(15,2) NOT NULL,
        l_tax decimal(15,2) NOT NULL, l_returnflag char(1) NOT NULL, l_linestatus char(1) NOT NULL,
        l_shipdate date NOT NULL, l_commitdate date NOT NULL, l_receiptdate date NOT NULL,
        l_shipinstruct varchar(25) NOT NULL, l_shipmode varchar(10) NOT NULL, l_comment varchar(44) NOT NULL,
        PRIMARY KEY (l_orderkey, l_linenumber), FOREIGN KEY (l_orderkey) REFERENCES orders (o_orderkey));
    CREATE INDEX orders_by_date ON orders (o_orderdate);";

/// Files of `|`-separated rows, parents first: each table's name, all its rows, and its due rows.
pub struct Data {
    pub files: [(&'static str, PathBuf, PathBuf); 2],
    pub due_orders: Vec<i64>,
    pub rows: i64,
    pub due_rows: i64,
}

pub fn generate(scale: f64, folder: &Path) -> Result<Data> {
    let files = ["orders", "lineitem"]
        .map(|table| (table, folder.join(format!("{table}.tbl")), folder.join(format!("{table}.due.tbl"))));
    let due =
        OrderGenerator::new(scale, 1, 1).into_iter().filter(|order| order.o_orderdate.to_string().as_str() < CUTOFF);
    let due_orders: Vec<i64> = due.map(|order| order.o_orderkey).collect();
    let orders: Box<dyn Iterator<Item = _>> =
        Box::new(OrderGenerator::new(scale, 1, 1).into_iter().map(|row| (row.o_orderkey, row.to_string())));
    let lines = Box::new(LineItemGenerator::new(scale, 1, 1).into_iter().map(|row| (row.l_orderkey, row.to_string())));
    let (mut rows, mut due_rows) = (0, 0);
    for ((_, all, due), generated) in files.iter().zip([orders, lines]) {
        let (mut all, mut due) = (BufWriter::new(File::create(all)?), BufWriter::new(File::create(due)?));
        for (order, row) in generated {
            let row = row.trim_end_matches('|');
            writeln!(all, "{row}")?;
            rows += 1;
            if due_orders.binary_search(&order).is_ok() {
                writeln!(due, "{row}")?;
                due_rows += 1;
            }
        }
        all.flush().and(due.flush())?;
    }
    Ok(Data { files, due_orders, rows, due_rows })
}

pub fn due_orders_query() -> String {
    format!("SELECT o_orderkey FROM orders WHERE o_orderdate < '{CUTOFF}' ORDER BY 1")
}

/// Each batch of keys, as a SQL list.
pub fn batches(keys: &[i64]) -> Vec<String> {
    keys.chunks(PEER_BATCH).map(|batch| batch.iter().map(i64::to_string).collect::<Vec<_>>().join(",")).collect()
}

/// Children first, with the column that holds the order's key.
pub const BOTTOM_UP: [(&str, &str); 2] = [("lineitem", "l_orderkey"), ("orders", "o_orderkey")];

pub const COUNT_ROWS: &str = "SELECT (SELECT count(*) FROM orders) + (SELECT count(*) FROM lineitem)";
