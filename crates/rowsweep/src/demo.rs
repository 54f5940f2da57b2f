//! Builds a SQLite shop, and runs the real commands on it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;

use clap::Parser;
use rowsweep_core::words::{argument, number};
use rowsweep_core::{Error, Result};
use rusqlite::Connection;
use serde_json::json;

use crate::args::Cli;
use crate::commands;
use crate::outcome::Outcome;
use crate::terminal::Terminal;

const SHOP: &str = "shop.db";
const ARCHIVE: &str = "archive";
/// Its own, so that the user's record has only real jobs.
const CATALOG: &str = "catalog.db";

/// Each step's name, what it shows, and its command.
const STEPS: [(&str, &str, &str); 6] = [
    ("plan", "What would go? A plan changes nothing.", "plan shop.db orders --older-than 2y --by placed_at"),
    (
        "move",
        "Payments should go along, and refunded orders should stay.",
        "move shop.db orders --older-than 2y --by placed_at --with payments --keep refunds --to archive --yes",
    ),
    ("show", "The archive is a folder of Parquet files that describes itself.", "show archive"),
    ("verify", "It can be checked without the database.", "verify archive"),
    ("audit", "The audit tells which job took a row, and when.", "audit --key 42 --catalog catalog.db"),
    ("restore", "And it can all be put back.", "restore archive --to shop.db"),
];

fn run_line(command: &str, terminal: &Terminal) -> Result<Outcome> {
    let cli = Cli::try_parse_from(["rowsweep"].into_iter().chain(command.split(' ')))
        .map_err(|error| Error::usage(error.to_string()))?;
    Ok(commands::run(cli.command, &terminal.agreeing(CATALOG)))
}

fn serve(listen: &str, terminal: &Terminal) -> Result<Outcome> {
    std::fs::File::create_new("warehouse.db")?;
    std::fs::File::create_new("policies.toml")?.write_all(include_bytes!("demo_policies.toml"))?;
    let applied = run_line("apply policies.toml", terminal)?;
    if applied.exit == 0 { run_line(&format!("serve --listen {listen}"), terminal) } else { Ok(applied) }
}

/// With an address, it goes on to serve the console there.
pub fn run(dir: Option<PathBuf>, listen: Option<String>, terminal: &Terminal) -> Result<Outcome> {
    if terminal.manner.dry_run {
        let commands = STEPS.map(|(_, _, command)| format!("rowsweep {command}\n"));
        return Ok(Outcome::done(commands.concat(), &json!({"commands": commands})));
    }
    let scratch = tempfile::tempdir()?;
    let folder = dir.as_deref().unwrap_or(scratch.path());
    let unusable = |error| Error::refused(format!("could not use the folder {}: {error}", folder.display()));
    std::fs::create_dir_all(folder).and_then(|()| std::env::set_current_dir(folder)).map_err(unusable)?;
    if let Some(taken) = [SHOP, ARCHIVE, CATALOG].into_iter().find(|name| std::path::Path::new(name).exists()) {
        return Err(Error::refused(format!("{} already exists", folder.join(taken).display()))
            .remedy("Name a new folder, or none."));
    }
    let unbuildable = |error| Error::database(format!("could not build the shop: {error}"));
    Connection::open(SHOP).and_then(|shop| shop.execute_batch(include_str!("demo_shop.sql"))).map_err(unbuildable)?;
    let before = fingerprint().map_err(unbuildable)?;
    terminal.tell(&format!("# {SHOP} is a shop with four years of orders, {} rows in all.\n", number(before.0)));

    if let Some(listen) = listen {
        return serve(&listen, terminal);
    }

    let mut results = serde_json::Map::new();
    for (name, purpose, command) in STEPS {
        terminal.tell(&format!("\n# {purpose}\n$ rowsweep {command}\n"));
        let outcome = run_line(command, terminal)?;
        if outcome.exit != 0 {
            return Ok(outcome);
        }
        terminal.tell(&outcome.text);
        results.insert(name.to_owned(), outcome.json);
    }
    if fingerprint().map_err(unbuildable)? != before {
        return Err(Error::database("the restored shop differs from the original"));
    }
    let next = match dir {
        Some(dir) => format!("Try the commands yourself in {}.", argument(&dir.to_string_lossy())),
        None => "`rowsweep demo DIR` keeps the files, for you to try the commands on.".to_owned(),
    };
    Ok(Outcome::done(format!("\n# All {} rows are as they were. {next}\n", number(before.0)), &results))
}

/// How many rows the shop has, and a hash of all their values.
fn fingerprint() -> rusqlite::Result<(u64, u64)> {
    let (shop, mut hasher, mut count) = (Connection::open(SHOP)?, DefaultHasher::new(), 0);
    for table in ["customers", "orders", "order_lines", "payments", "refunds"] {
        let mut statement = shop.prepare(&format!("SELECT rowid, * FROM {table} ORDER BY rowid"))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            (0..row.as_ref().column_count())
                .try_for_each(|at| row.get_ref(at).map(|value| format!("{value:?}").hash(&mut hasher)))?;
            count += 1;
        }
    }
    Ok((count, hasher.finish()))
}
