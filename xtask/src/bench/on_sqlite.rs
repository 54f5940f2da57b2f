use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use rusqlite::Connection;

use super::contest::{Lap, contest, contestant};
use super::process::{rowsweep_move, rowsweep_restore, timed};
use super::tpch::{self, BOTTOM_UP, COUNT_ROWS};
use super::{Options, application};
use xtask::tools::debian_program;

/// Loads files by the `sqlite3` shell.
fn import<'a>(database: &Path, files: impl Iterator<Item = (&'a str, &'a Path)>) -> Result<Lap> {
    let mut command = Command::new(debian_program("sqlite3", "sqlite3")?);
    command.args(["-bail", "-cmd", "PRAGMA foreign_keys = ON"]).arg(database);
    command.args(files.map(|(table, file)| format!(".import '{}' {table}", file.display())));
    timed(command)
}

/// Runs `statements` for each table of each batch, a transaction to a batch.
fn by_hand(database: &Path, setup: &str, statements: impl Fn(&str, String) -> String) -> Result<()> {
    let connection = Connection::open(database)?;
    connection.execute_batch(setup)?;
    let keys: Vec<i64> =
        connection.prepare(&tpch::due_orders_query())?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    for keys in tpch::batches(&keys) {
        let work =
            BOTTOM_UP.map(|(table, key)| statements(table, format!("FROM main.{table} WHERE {key} IN ({keys})")));
        connection.execute_batch(&format!("BEGIN IMMEDIATE; {}; COMMIT", work.join(";")))?;
    }
    Ok(())
}

pub fn run(options: &Options) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let data = tpch::generate(options.scale, scratch.path())?;
    let [original, work, attached, store] =
        ["original.db", "work.db", "attached.db", "store"].map(|name| scratch.path().join(name));
    Connection::open(&original)?.execute_batch(&tpch::TABLES.replace("bigint", "integer"))?;
    import(&original, data.files.iter().map(|(table, all, _)| (*table, all.as_path())))?;
    Connection::open(&original)?.execute_batch("ANALYZE; PRAGMA journal_mode = WAL")?;

    let location = work.to_string_lossy();
    let fresh_copy = || {
        let _ = (fs::remove_dir_all(&store), fs::remove_file(&attached));
        fs::copy(&original, &work)?;
        Ok(File::open(&work)?.sync_all()?)
    };
    let count_rows = || Ok(Connection::open(&work)?.query_row(COUNT_ROWS, [], |row| row.get(0))?);
    let attach = format!(
        "PRAGMA foreign_keys = ON; ATTACH '{}' AS archive;
         CREATE TABLE archive.orders AS SELECT * FROM orders WHERE 0; CREATE TABLE archive.lineitem AS SELECT * FROM lineitem WHERE 0",
        attached.display()
    );
    let beside_application = || {
        let connection = Connection::open(&work)?;
        connection.busy_timeout(Duration::from_secs(60))?;
        application::beside(
            &data.due_orders,
            move |sql| Ok(connection.execute_batch(sql)?),
            || timed(rowsweep_move(&location, &store)),
        )
    };
    let archive_and_delete =
        |table: &str, rows: String| format!("INSERT INTO archive.{table} SELECT * {rows}; DELETE {rows}");
    let unchecked = "PRAGMA foreign_keys = OFF; PRAGMA cache_size = -65536";
    let moves = vec![
        contestant("rowsweep move", None, || timed(rowsweep_move(&location, &store))),
        contestant("attached archive", Some(1.5), || Lap::of(|| by_hand(&work, &attach, archive_and_delete))),
        contestant("DELETE alone, keys off, 64 MB cache", None, || {
            Lap::of(|| by_hand(&work, unchecked, |_, rows| format!("DELETE {rows}")))
        }),
        contestant("rowsweep, beside an application", None, beside_application),
    ];
    let title = format!("SQLite {} in WAL mode: moving {} of {} rows", rusqlite::version(), data.due_rows, data.rows);
    contest(&title, options, fresh_copy, (count_rows, data.rows - data.due_rows), moves)?;

    let swept_copy = || fresh_copy().and_then(|()| timed(rowsweep_move(&location, &store)).map(drop));
    let restores = vec![
        contestant("rowsweep restore", None, || timed(rowsweep_restore(&location, &store))),
        contestant(".import", Some(1.0), || {
            import(&work, data.files.iter().map(|(table, _, due)| (*table, due.as_path())))
        }),
    ];
    contest("Putting them back", options, swept_copy, (count_rows, data.rows), restores)
}
