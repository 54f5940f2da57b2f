//! `lineitem` into a new PostgreSQL table with its key: from PostgreSQL beside a pipe, and from MariaDB beside pgloader.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::Options;
use super::contest::{Lap, contest, contestant};
use super::process::{rowsweep, timed};
use super::{on_mariadb, on_postgres, tpch};
use xtask::servers::{Flavor, MySqlServer, PostgresServer};
use xtask::tools::debian_program;

pub fn run(options: &Options, bin: &Path) -> Result<()> {
    let (source, target, scratch) =
        (PostgresServer::start(bin, &[])?, PostgresServer::start(bin, &[])?, tempfile::tempdir()?);
    let (data, _) = on_postgres::load(&source, options.scale, scratch.path())?;
    let (from, to) = (source.url("postgres", "original"), target.url("postgres", "work"));
    let fresh_target =
        || on_postgres::admin(&target, "DROP DATABASE IF EXISTS work WITH (FORCE); CREATE DATABASE work; CHECKPOINT");
    let count = || Ok(target.connect("work")?.query_one("SELECT count(*) FROM lineitem", &[])?.get(0));
    let snapshot = |from: &str| timed(rowsweep(&["snapshot", from, "lineitem", "--to", &to]));
    let pipe = || {
        let run = |sql: &str| Lap::of(|| Ok(target.connect("work")?.batch_execute(sql)?));
        let create = format!(
            "{}; DROP TABLE orders CASCADE; ALTER TABLE lineitem DROP CONSTRAINT lineitem_pkey",
            tpch::TABLES.trim_end().trim_end_matches(';')
        );
        let mut psql = Command::new("sh");
        psql.args(["-c", r#""$0" -X "$1" -c 'COPY lineitem TO STDOUT' | "$0" -X "$2" -c 'COPY lineitem FROM STDIN'"#])
            .arg(bin.join("psql"))
            .args([&from, &to]);
        Ok(run(&create)? + timed(psql)? + run("ALTER TABLE lineitem ADD PRIMARY KEY (l_orderkey, l_linenumber)")?)
    };
    let rows: i64 = source.connect("original")?.query_one("SELECT count(*) FROM lineitem", &[])?.get(0);
    let contestants = vec![
        contestant("rowsweep snapshot", None, || snapshot(&from)),
        contestant("psql piping COPY, then the key", Some(1.0 / 1.5), pipe),
    ];
    contest(&format!("A snapshot of {rows} rows from PostgreSQL"), options, fresh_target, (count, rows), contestants)?;

    let mariadb = MySqlServer::start(Flavor::MariaDb, &["--innodb-buffer-pool-size=1G"])?;
    on_mariadb::load(&mariadb, &data, scratch.path())?;
    let (from, pgloader) =
        (format!("mysql://root@{}/work", mariadb.address()), debian_program("pgloader", "pgloader")?);
    let by_pgloader = || {
        let script = scratch.path().join("lineitem.load");
        std::fs::write(
            &script,
            format!(
                "LOAD DATABASE FROM {from} INTO {to} WITH no foreign keys INCLUDING ONLY TABLE NAMES MATCHING 'lineitem' ALTER SCHEMA 'work' RENAME TO 'public';"
            ),
        )?;
        let mut command = Command::new(&pgloader);
        command.arg("--root-dir").arg(scratch.path().join("pgloader/")).arg(script);
        timed(command)
    };
    let contestants =
        vec![contestant("rowsweep snapshot", None, || snapshot(&from)), contestant("pgloader", Some(2.0), by_pgloader)];
    contest(&format!("A snapshot of {rows} rows from MariaDB"), options, fresh_target, (count, rows), contestants)
}
