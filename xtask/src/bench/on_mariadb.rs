use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use mysql::prelude::Queryable;
use xtask::servers::{Flavor, MySqlServer};
use xtask::tools::debian_program;

use super::Options;
use super::contest::{Lap, contest, contestant};
use super::process::{rowsweep_move, timed};
use super::tpch::{self, BOTTOM_UP, COUNT_ROWS, CUTOFF, Data};

/// pt-archiver is slow enough to need a smaller table.
const SHARE_OF_SCALE: f64 = 0.2;

/// Makes the database `work` anew.
pub fn load(server: &MySqlServer, data: &Data, scratch: &Path) -> Result<()> {
    // The server reads the files itself, as another user.
    fs::set_permissions(scratch, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
    server.connect(None)?.query_drop("DROP DATABASE IF EXISTS work; CREATE DATABASE work")?;
    let mut connection = server.connect(Some("work"))?;
    tpch::TABLES.split_terminator(';').try_for_each(|statement| connection.query_drop(statement))?;
    for (table, all, _) in &data.files {
        connection
            .query_drop(format!("LOAD DATA INFILE '{}' INTO TABLE {table} FIELDS TERMINATED BY '|'", all.display()))?;
        connection.query_drop(format!("ANALYZE TABLE {table}"))?;
    }
    // This writes out what the load left in memory, which a contestant would otherwise pay for.
    Ok(connection.query_drop("FLUSH TABLES orders, lineitem FOR EXPORT")?)
}

pub fn run(options: &Options) -> Result<()> {
    let (server, scratch) = (MySqlServer::start(Flavor::MariaDb, &[])?, tempfile::tempdir()?);
    let (archiver, data) = (
        debian_program("pt-archiver", "percona-toolkit")?,
        tpch::generate(options.scale * SHARE_OF_SCALE, scratch.path())?,
    );
    let (url, store) = (format!("mariadb://root@{}/work", server.address()), scratch.path().join("store"));
    let fresh_copy = || {
        let _ = fs::remove_dir_all(&store);
        load(&server, &data, scratch.path())
    };
    let count_rows = || Ok(server.connect(Some("work"))?.query_first(COUNT_ROWS)?.unwrap_or(0));
    let pt_archiver = || {
        let due = format!("o_orderdate < '{CUTOFF}'");
        let mut total = Lap::default();
        for (table, rule) in
            [("lineitem", format!("l_orderkey IN (SELECT o_orderkey FROM orders WHERE {due})")), ("orders", due)]
        {
            let mut command = Command::new(&archiver);
            command.args([
                "--source",
                &format!("h={},u=root,D=work,t={table},A=utf8mb4", server.address().replace(':', ",P=")),
                "--where",
                &rule,
            ]);
            command.args("--no-version-check --no-check-charset --nosafe-auto-increment --limit 5000 --commit-each --bulk-delete --buffer --file".split(' '));
            command.arg(scratch.path().join(table));
            let lap = timed(command)?;
            total = Lap { time: total.time + lap.time, peak_bytes: total.peak_bytes.max(lap.peak_bytes), ..total };
        }
        Ok(total)
    };
    let delete_returning = || {
        let mut connection = server.connect(Some("work"))?;
        for keys in tpch::batches(&connection.query(tpch::due_orders_query())?) {
            let deletes =
                BOTTOM_UP.map(|(table, key)| format!("DELETE FROM {table} WHERE {key} IN ({keys}) RETURNING *"));
            connection.query_drop(format!(
                "SET in_predicate_conversion_threshold = 0; BEGIN; {}; COMMIT",
                deletes.join(";")
            ))?;
        }
        Ok(())
    };
    let moves = vec![
        contestant("rowsweep move", None, || timed(rowsweep_move(&url, &store))),
        contestant("pt-archiver", Some(8.0), pt_archiver),
        contestant("DELETE … RETURNING alone", None, || Lap::of(delete_returning)),
    ];
    let version: String =
        server.connect(None)?.query_first("SELECT SUBSTRING_INDEX(VERSION(), '-', 1)")?.unwrap_or_default();
    let title = format!("MariaDB {version}: moving {} of {} rows", data.due_rows, data.rows);
    contest(&title, options, fresh_copy, (count_rows, data.rows - data.due_rows), moves)
}
