//! A store of 1,000 runs, compacted, beside one that got the same rows in a single run. Then an erasure from it.

use std::path::Path;

use anyhow::Result;
use xtask::servers::PostgresServer;

use super::Options;
use super::contest::{contest, contestant};
use super::on_postgres::{admin, load};
use super::process::{rowsweep, timed};

const RUNS: i64 = 1000;

pub fn run(options: &Options, bin: &Path) -> Result<()> {
    let (server, scratch) = (PostgresServer::start(bin, &[])?, tempfile::tempdir()?);
    load(&server, options.scale, scratch.path())?;
    admin(&server, "CREATE DATABASE work TEMPLATE original")?;
    let last: i64 = server.connect("work")?.query_one("SELECT max(o_orderkey) FROM orders", &[])?.get(0);
    let [one, many] = ["one", "many"].map(|name| scratch.path().join(name).display().to_string());
    let sweep = |database: &str, up_to: i64, store: &str| {
        timed(rowsweep(&[
            "move",
            &server.url("postgres", database),
            "orders",
            "--where",
            &format!("o_orderkey <= {up_to}"),
            "--to",
            store,
        ]))
    };
    sweep("original", last, &one)?;
    let laps = (1..=RUNS).map(|run| sweep("work", last * run / RUNS, &many)).collect::<Result<Vec<_>>>()?;
    println!("\n{RUNS} runs: the first took {:.2?}, and the last {:.2?}", laps[0].time, laps[laps.len() - 1].time);
    let lookup = format!("SELECT * FROM lineitem WHERE l_orderkey = {}", last / 64 * 32 + 1);
    let sum = "SELECT l_returnflag, sum(l_extendedprice) FROM lineitem GROUP BY 1";
    println!("Before compact, a look-up took {:.2?}", timed(rowsweep(&["query", &many, &lookup]))?.time);
    let compacted = timed(rowsweep(&["compact", &many]))?;
    println!("compact took {:.2?} and {} MB", compacted.time, compacted.peak_bytes.unwrap_or(0) / 1_000_000);
    let often = Options { rounds: 5 * options.rounds, parts: Vec::new(), only: Vec::new(), ..*options };
    for (title, sql) in [
        ("Opening, and counting rows", "SELECT count(*) FROM orders"),
        ("Finding an order's lines", &lookup),
        ("An aggregate", sum),
    ] {
        let query = |store: &str| timed(rowsweep(&["query", store, sql]));
        let contestants = vec![
            contestant("1,000 runs, compacted", None, || query(&many)),
            contestant("one run", Some(0.5), || query(&one)),
        ];
        contest(title, &often, || Ok(()), (|| Ok(0), 0), contestants)?;
    }
    let erased = timed(rowsweep(&[
        "erase",
        &many,
        "customer",
        "--where",
        "id = 1000",
        "--with",
        "orders(o_custkey)=customer(id)",
    ]))?;
    println!("\nErasing a customer took {:.2?} and {} MB", erased.time, erased.peak_bytes.unwrap_or(0) / 1_000_000);
    Ok(())
}
