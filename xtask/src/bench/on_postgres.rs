use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::thread;

use anyhow::{Result, anyhow};
use postgres::Client;

use super::contest::{Lap, contest, contestant};
use super::process::{apply, print_audit_cost, rowsweep, rowsweep_archiving, rowsweep_move, rowsweep_restore, timed};
use super::tpch::{self, BOTTOM_UP, COUNT_ROWS, CUTOFF, Data};
use super::{Options, application};
use xtask::servers::{ObjectServer, PostgresServer, s3_variables};
use xtask::tools::{python, workspace};

fn copy_in(client: &mut Client, table: &str, file: &Path) -> Result<()> {
    let mut writer = client.copy_in(&format!("COPY {table} FROM STDIN (DELIMITER '|')"))?;
    std::io::copy(&mut File::open(file)?, &mut writer)?;
    writer.finish()?;
    Ok(())
}

/// Runs `statement` for each table of each batch, a transaction to a batch, with the batches dealt over `connections`.
pub fn by_hand(
    server: &PostgresServer,
    connections: usize,
    statement: impl Fn(&str, String) -> String + Sync,
) -> Result<()> {
    let keys: Vec<i64> =
        server.connect("work")?.query(&tpch::due_orders_query(), &[])?.iter().map(|row| row.get(0)).collect();
    let batches = tpch::batches(&keys);
    let work = |share: &[String]| -> Result<()> {
        let mut client = server.connect("work")?;
        share.iter().try_for_each(|keys| {
            let statements = BOTTOM_UP
                .map(|(table, key)| statement(table, format!("DELETE FROM {table} WHERE {key} = ANY('{{{keys}}}')")));
            Ok(client.batch_execute(&statements.join(";"))?)
        })
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            batches.chunks(batches.len().div_ceil(connections)).map(|share| scope.spawn(|| work(share))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().map_err(|_| anyhow!("a peer panicked"))?)
    })
}

pub fn into_archive_table(table: &str, delete: String) -> String {
    format!("WITH d AS ({delete} RETURNING *) INSERT INTO {table}_archive SELECT * FROM d")
}

/// Makes the database `work` a new copy of `original`, and removes the store.
pub fn fresh_copy(server: &PostgresServer, store: impl AsRef<Path>) -> Result<()> {
    let _ = fs::remove_dir_all(store);
    admin(server, "DROP DATABASE IF EXISTS work WITH (FORCE); CREATE DATABASE work TEMPLATE original; CHECKPOINT")
}

pub fn admin(server: &PostgresServer, sql: &str) -> Result<()> {
    sql.split(';').try_for_each(|statement| Ok(server.connect("postgres")?.batch_execute(statement)?))
}

/// Fills the database `original`. Also returns the server's version.
pub fn load(server: &PostgresServer, scale: f64, scratch: &Path) -> Result<(Data, String)> {
    let data = tpch::generate(scale, scratch)?;
    admin(server, "CREATE DATABASE original; CREATE ROLE ordinary LOGIN")?;
    let mut original = server.connect("original")?;
    original.batch_execute(tpch::TABLES)?;
    original.batch_execute(
        "CREATE TABLE orders_archive (LIKE orders); CREATE TABLE lineitem_archive (LIKE lineitem);
         GRANT ALL ON orders, lineitem TO ordinary; SET session_replication_role = replica",
    )?;
    data.files.iter().try_for_each(|(table, all, _)| copy_in(&mut original, table, all))?;
    original.batch_execute("VACUUM (FREEZE, ANALYZE)")?;
    let version = original.query_one("SELECT split_part(current_setting('server_version'), ' ', 1)", &[])?.get(0);
    original.close()?;
    Ok((data, version))
}

pub fn run(options: &Options, bin: &Path) -> Result<()> {
    let (server, scratch, python) = (PostgresServer::start(bin, &[])?, tempfile::tempdir()?, python()?);
    let admin = |sql: &str| admin(&server, sql);
    let (data, version) = load(&server, options.scale, scratch.path())?;

    let (url, ordinary_url, store) =
        (server.url("postgres", "work"), server.url("ordinary", "work"), scratch.path().join("store"));
    let fresh_copy = || fresh_copy(&server, &store);
    let count_rows = || Ok(server.connect("work")?.query_one(COUNT_ROWS, &[])?.get(0));
    let export_alone = || {
        let orders = format!("orders WHERE o_orderdate < '{CUTOFF}'");
        let queries = [
            format!("SELECT * FROM {orders}"),
            format!("SELECT * FROM lineitem WHERE l_orderkey IN (SELECT o_orderkey FROM {orders})"),
        ];
        let mut command = Command::new(&python);
        command.arg(workspace().join("xtask/python/export.py")).arg(&url).arg(scratch.path()).args(queries);
        timed(command)
    };
    let export = || Ok(export_alone()? + Lap::of(|| by_hand(&server, 1, |_, delete| delete))?);
    let beside_application = || {
        let mut client = server.connect("work")?;
        application::beside(
            &data.due_orders,
            |sql| Ok(client.batch_execute(sql)?),
            || timed(rowsweep_move(&url, &store)),
        )
    };
    let (s3, prefixes) = (ObjectServer::minio()?, std::cell::Cell::new(0));
    let to_s3 = || {
        let mut command =
            rowsweep_move(&url, format!("s3://archive/{}", prefixes.replace(prefixes.get() + 1)).as_ref());
        command.envs(s3_variables(&s3.address()));
        timed(command)
    };
    let by_policy = || {
        let rule = format!("table = 'orders', before = '{CUTOFF}', by = 'o_orderdate'");
        timed(apply(&format!(
            "policies.p = {{ action = 'move', database = '{url}', {rule}, to = '{}' }}",
            store.display()
        ))?)?;
        timed(rowsweep(&["run", "p"]))
    };
    let under_a_hold = || {
        timed(rowsweep(&["hold", "add", &url, "lineitem", "--where", "l_partkey = 0", "--reason", "benchmark"]))?;
        timed(rowsweep_move(&url, &store))
    };
    let moves = vec![
        contestant("rowsweep move", None, || {
            timed(rowsweep_move(&url, &store)).and_then(|lap| print_audit_cost().map(|()| lap))
        }),
        contestant("export by ADBC, then DELETE", Some(2.5), export),
        contestant("archive table", Some(2.0), || Lap::of(|| by_hand(&server, 1, into_archive_table))),
        contestant("archive table, on two connections", Some(1.3), || {
            Lap::of(|| by_hand(&server, 2, into_archive_table))
        }),
        contestant("DELETE alone", Some(1.0), || Lap::of(|| by_hand(&server, 1, |_, delete| delete))),
        contestant("rowsweep, by a policy", None, by_policy),
        contestant("rowsweep, with a hold on lineitem", None, under_a_hold),
        contestant("rowsweep, as an ordinary role", None, || timed(rowsweep_move(&ordinary_url, &store))),
        contestant("rowsweep, to S3 on loopback", None, to_s3),
        contestant("rowsweep, beside an application", None, beside_application),
    ];
    let title = format!("PostgreSQL {version}: moving {} of {} rows", data.due_rows, data.rows);
    contest(&title, options, fresh_copy, (count_rows, data.rows - data.due_rows), moves)?;

    let copy = || timed(rowsweep_archiving("copy", &url, &store));
    let copies =
        vec![contestant("rowsweep copy", None, copy), contestant("ADBC export alone", Some(1.0), export_alone)];
    contest("Copying them", options, fresh_copy, (count_rows, data.rows), copies)?;
    let delete_source = || Ok(copy()? + timed(rowsweep(&["delete-source", &store.to_string_lossy(), "--from", &url]))?);
    let deletions = vec![
        contestant("rowsweep copy, then delete-source", None, delete_source),
        contestant("ADBC export, then DELETE", Some(1.0), export),
    ];
    contest(
        "Copying, validating and deleting them",
        options,
        fresh_copy,
        (count_rows, data.rows - data.due_rows),
        deletions,
    )?;

    let swept_copy = || {
        fresh_copy()?;
        timed(rowsweep_move(&url, &store))?;
        server.connect("work")?.batch_execute("VACUUM ANALYZE")?;
        admin("CHECKPOINT")
    };
    let copy = || data.files.iter().try_for_each(|(table, _, due)| copy_in(&mut server.connect("work")?, table, due));
    let restores = vec![
        contestant("rowsweep restore", None, || timed(rowsweep_restore(&url, &store))),
        contestant("COPY FROM", Some(1.0), || Lap::of(copy)),
        contestant("restore, as an ordinary role", None, || timed(rowsweep_restore(&ordinary_url, &store))),
    ];
    contest("Putting them back", options, swept_copy, (count_rows, data.rows), restores)
}
