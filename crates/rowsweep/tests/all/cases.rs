//! The pitfalls and sample databases in `../shared`, each out and back byte for byte.

use std::fs;

use crate::support::{Engine, World, files_under, numbers, on_every_engine, shared};

on_every_engine!(every_pitfall, chinook);

fn every_pitfall(engine: Engine) {
    let Some(folder) = shared("cases") else { return };
    let prefix = match engine {
        Engine::Sqlite => "sqlite-",
        Engine::MariaDb | Engine::MySql => "mysql-",
        _ => "postgres-",
    };
    let mut files = files_under(&folder);
    files.retain(|file| file.file_name().unwrap().to_string_lossy().starts_with(prefix));
    assert!(!files.is_empty());
    for file in files {
        println!("{}", file.display());
        let (sql, world) = (fs::read_to_string(&file).unwrap(), World::new(engine, ""));
        // A negative scale came with version 15.
        if sql.contains("numeric(5,-2)") && world.db.postgres_version() < 15 {
            continue;
        }
        // MariaDB has tables of numbers built in.
        let sql = if engine == Engine::MySql {
            sql.replace("seq_1_to_600", &format!("(SELECT i AS seq FROM {}) AS s", numbers(600)))
        } else {
            sql
        };
        // MySQL takes no surrogates in the first place.
        let sql = if engine == Engine::MySql { sql.replace("EDA0BC", "E282AC").replace("EDBDB5", "") } else { sql };
        world.db.execute(&sql);
        let header = |name: &str| sql.lines().find_map(|line| line.strip_prefix(&format!("-- {name}: "))).unwrap();
        world.round_trip(header("run"), header("exit").parse().unwrap(), header("left"));
    }
}

fn chinook(engine: Engine) {
    let Some(folder) = shared("samples/chinook") else { return };
    let world = World::new(engine, "");
    let (invoice, line, date) = if engine == Engine::Sqlite {
        fs::write(world.db.url(), fs::read(folder.join("chinook.sqlite")).unwrap()).unwrap();
        ("Invoice", "InvoiceLine", "InvoiceDate")
    } else if engine.is_mysql() {
        world.db.execute(fs::read_to_string(folder.join("mysql.sql")).unwrap().split_once("USE `Chinook`;").unwrap().1);
        ("Invoice", "InvoiceLine", "InvoiceDate")
    } else {
        world
            .db
            .execute(fs::read_to_string(folder.join("postgres.sql")).unwrap().split_once("\\c chinook;").unwrap().1);
        ("invoice", "invoice_line", "invoice_date")
    };
    let old = format!("{invoice} --before 2023-01-01 --by {date}");
    assert_eq!(world.move_(&old).exits(3).errors(), [format!("{invoice} referenced 166")]);
    world.round_trip(&format!("{old} --with {line}"), 0, &format!("{invoice}=246, {line}=1331"));
    world.round_trip("employee --all --with-all --batch-size 2", 0, &format!("{invoice}=0, {line}=0"));
    world.round_trip("artist --all --with-all", 0, &format!("{invoice}=412, {line}=0"));
}

fn sample(engine: Engine, folder: &str, scripts: [&str; 2]) -> Option<World> {
    let (folder, world) = (shared(folder)?, World::new(engine, ""));
    scripts.iter().for_each(|script| world.db.psql(&folder.join(script)));
    Some(world)
}

#[test]
fn pagila() {
    for engine in [Engine::Postgres, Engine::PostgresOrdinary] {
        let Some(world) = sample(engine, "samples/pagila", ["schema.sql", "data.sql"]) else { return };
        let moved = world.round_trip(
            "rental --before 2022-07-01 --by rental_date --with payment",
            0,
            "rental=12395, payment=12400",
        );
        assert_eq!(moved.rows("deleted"), 2 * 3649);
        let triggers = if engine == Engine::Postgres { "skip" } else { "fire" };
        world.round_trip(&format!("film --where 'film_id <= 100' --with-all --triggers {triggers}"), 0, "film=900");
    }
}

#[test]
fn sakila() {
    for engine in [Engine::Postgres, Engine::PostgresOrdinary] {
        let Some(world) = sample(engine, "samples/sakila", ["postgres-schema.sql", "postgres-data.sql"]) else {
            return;
        };
        let old = "rental --before 2005-06-01 --by rental_date";
        assert_eq!(world.move_(old).exits(3).rows("deleted"), 0);
        world.round_trip(&format!("{old} --with payment"), 0, "rental=14888");
        world.round_trip("store --all --with-all", 0, "store=0, staff=0, payment=0");
    }
}
