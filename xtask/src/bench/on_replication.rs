//! `age` beside `move`, on a PostgreSQL frontend whose backend shares the machine.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::Options;
use super::contest::{contest, contestant};
use super::on_postgres::{fresh_copy, load};
use super::process::{rowsweep, rowsweep_move, timed};
use super::tpch::{COUNT_ROWS, RULE};
use xtask::servers::PostgresServer;

/// Version 15 hides a delete by a marker row, and later ones by an origin.
pub fn run(options: &Options, usual: &Path) -> Result<()> {
    [usual, &PostgresServer::newest()?].into_iter().try_for_each(|bin| on(options, bin))
}

fn on(options: &Options, bin: &Path) -> Result<()> {
    let (front, backend, scratch) =
        (PostgresServer::start(bin, &["wal_level=logical"])?, PostgresServer::start(bin, &[])?, tempfile::tempdir()?);
    let ((data, version), _) =
        (load(&front, options.scale, scratch.path())?, load(&backend, options.scale, scratch.path())?);
    let (url, backend_url, store) =
        (front.url("postgres", "work"), backend.url("postgres", "work"), scratch.path().join("store"));
    let age = |more: &[&str]| timed(rowsweep(&[&["age", &url, "--backend", &backend_url], &RULE[..], more].concat()));
    let fresh_pair = || {
        if let Ok(mut earlier) = backend.connect("work") {
            earlier.batch_execute("DROP SUBSCRIPTION shop")?;
        }
        [&front, &backend].into_iter().try_for_each(|server| fresh_copy(server, &store))?;
        front.connect("work")?.batch_execute("CREATE PUBLICATION shop FOR TABLE orders, lineitem")?;
        Ok(backend.connect("work")?.batch_execute(&format!(
            "CREATE SUBSCRIPTION shop CONNECTION '{url}' PUBLICATION shop WITH (copy_data = false)"
        ))?)
    };
    let count =
        |server: &PostgresServer| Ok::<i64, anyhow::Error>(server.connect("work")?.query_one(COUNT_ROWS, &[])?.get(0));
    let aging = || {
        let lap = age(&["--setup"]).and_then(|_| age(&[]))?;
        let end: String = front.connect("work")?.query_one("SELECT pg_current_wal_lsn()::text", &[])?.get(0);
        while front
            .connect("work")?
            .query_opt(&format!("SELECT FROM pg_replication_slots WHERE confirmed_flush_lsn < '{end}'"), &[])?
            .is_some()
        {
            sleep(Duration::from_millis(200));
        }
        ensure!(count(&backend)? == data.rows, "the backend lost rows");
        Ok(lap)
    };
    let unreplicated = || {
        backend.connect("work")?.batch_execute("ALTER SUBSCRIPTION shop DISABLE")?;
        timed(rowsweep_move(&url, &store))
    };
    let contestants = vec![
        contestant("rowsweep age", None, aging),
        contestant("rowsweep move, which replicates", Some(0.5), || timed(rowsweep_move(&url, &store))),
        contestant("rowsweep move, with replication off", Some(0.5), unreplicated),
    ];
    contest(
        &format!("PostgreSQL {version}: aging {} rows", data.due_rows),
        options,
        fresh_pair,
        (|| count(&front), data.rows - data.due_rows),
        contestants,
    )
}
