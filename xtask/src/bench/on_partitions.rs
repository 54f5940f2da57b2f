//! The old months of `lineitem`, partitioned by month.

use std::path::Path;

use anyhow::Result;
use xtask::servers::PostgresServer;

use super::Options;
use super::contest::{Lap, contest, contestant};
use super::on_postgres::{fresh_copy, into_archive_table, load};
use super::process::{rowsweep, timed};
use super::tpch::{CUTOFF, PEER_BATCH};

const PARTITIONED: &str = "
    CREATE TABLE monthly (LIKE lineitem, PRIMARY KEY (l_orderkey, l_linenumber, l_shipdate)) PARTITION BY RANGE (l_shipdate);
    DO $$ DECLARE month date; BEGIN FOR month IN SELECT generate_series(date '1992-01-01', '1998-12-01', '1 month') LOOP
        EXECUTE format('CREATE TABLE %I PARTITION OF monthly FOR VALUES FROM (%L) TO (%L)',
            to_char(month, '\"monthly_\"YYYY_MM'), month, month + interval '1 month');
    END LOOP; END $$;
    INSERT INTO monthly SELECT * FROM lineitem;
    DROP TABLE lineitem, orders; ALTER TABLE monthly RENAME TO lineitem";

pub fn run(options: &Options, bin: &Path) -> Result<()> {
    let (server, scratch) = (PostgresServer::start(bin, &[])?, tempfile::tempdir()?);
    let (data, version) = load(&server, options.scale, scratch.path())?;
    let (mut original, due) = (server.connect("original")?, format!("l_shipdate < '{CUTOFF}'"));
    [PARTITIONED, "VACUUM (FREEZE, ANALYZE)"].into_iter().try_for_each(|sql| original.batch_execute(sql))?;
    let counts = original.query_one(&format!("SELECT count(*) FILTER (WHERE {due}), count(*) FROM lineitem"), &[])?;
    let (due_rows, rows): (i64, i64) = (counts.get(0), counts.get(1));
    original.close()?;
    let (url, store) = (server.url("postgres", "work"), scratch.path().join("store").display().to_string());
    let fresh_copy = || fresh_copy(&server, &store);
    let archive = |batches: &[String]| {
        let mut client = server.connect("work")?;
        let statement = |rows| into_archive_table("lineitem", format!("DELETE FROM lineitem WHERE {rows}"));
        Lap::of(|| batches.iter().try_for_each(|rows| Ok(client.batch_execute(&statement(rows))?)))
    };
    // Only an order that is due has lines that are.
    let by_orders = data
        .due_orders
        .chunks(PEER_BATCH)
        .map(|keys| format!("{due} AND l_orderkey BETWEEN {} AND {}", keys[0], keys[keys.len() - 1]));
    let by_months = (1992..1995).flat_map(|year| (1..=12).map(move |month| format!("date '{year}-{month}-1'")));
    let by_months =
        by_months.map(|first| format!("l_shipdate >= {first} AND l_shipdate < ({first} + interval '1 month')::date"));
    let (by_orders, by_months) = (Vec::from_iter(by_orders), Vec::from_iter(by_months));
    let discard = || {
        let mut client = server.connect("work")?;
        (1992..1995).flat_map(|year| (1..=12).map(move |month| format!("monthly_{year}_{month:02}"))).try_for_each(
            |partition| {
                std::io::copy(
                    &mut client.copy_out(&format!("COPY {partition} TO STDOUT (FORMAT binary)"))?,
                    &mut std::io::sink(),
                )?;
                Ok(client.batch_execute(&format!("TRUNCATE {partition}"))?)
            },
        )
    };
    let sweep = |more: &[&str]| {
        timed(rowsweep(
            &[&["move", &url, "lineitem", "--before", CUTOFF, "--by", "l_shipdate", "--to", &store], more].concat(),
        ))
    };
    let contestants = vec![
        contestant("rowsweep move, whole partitions", None, || sweep(&[])),
        contestant("archive table", Some(5.0), || archive(&by_orders)),
        contestant("archive table, a month at a time", None, || archive(&by_months)),
        contestant("COPY to nowhere, then TRUNCATE", None, || Lap::of(discard)),
        contestant("rowsweep move, by rows", None, || sweep(&["--max-rate", "1000000000", "--workers", "3"])),
    ];
    let count_rows = || Ok(server.connect("work")?.query_one("SELECT count(*) FROM lineitem", &[])?.get(0));
    let title = format!("PostgreSQL {version}: moving {due_rows} of {rows} rows, in 36 of 84 partitions");
    contest(&title, options, fresh_copy, (count_rows, rows - due_rows), contestants)?;
    let suggest = vec![contestant("rowsweep suggest", None, || timed(rowsweep(&["suggest", &url])))];
    contest("Advice on that table", options, fresh_copy, (count_rows, rows), suggest)
}
