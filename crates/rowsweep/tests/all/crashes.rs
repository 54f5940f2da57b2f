//! Kills `move` again and again while an application writes, and then looks for each committed write.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use crate::support::{
    Client, Database, Engine, OLD_ORDERS, SHOP, Shelf, World, files_under, numbers, on_engines, on_every_engine,
    where_keyless_rows_move,
};

on_every_engine!(
    kills_lose_and_repeat_nothing,
    kills_of_delete_source_lose_and_repeat_nothing,
    a_failing_store_loses_nothing
);
where_keyless_rows_move!(keyless_twins_keep_their_number);
on_engines!([sqlite: Sqlite, postgres: Postgres, mariadb: MariaDb, mysql: MySql] kills_with_an_s3_store, kills_with_archive_tables);

const PARENTS: usize = 2000;
const SCHEMA: &str = "
    CREATE TABLE parent (id int PRIMARY KEY, created date NOT NULL, version int NOT NULL);
    CREATE TABLE child (id int PRIMARY KEY, parent_id int NOT NULL REFERENCES parent (id) ON DELETE CASCADE);
    CREATE TABLE pin (id int PRIMARY KEY, parent_id int REFERENCES parent (id) ON DELETE SET NULL);
    CREATE INDEX child_parent ON child (parent_id);
    CREATE INDEX pin_parent ON pin (parent_id);";
const RULE: &str = "parent --older-than 1y --by created --keep pin --batch-size 20";
/// One in each step of a batch, and of what follows a run.
const IN_A_BATCH: [&str; 6] =
    ["after-select", "after-file-write", "after-take", "after-check", "before-commit", "after-commit"];
const AFTER_A_RUN: [&str; 4] = ["after-end", "after-reconcile", "after-join", "after-publish"];

/// What the application knows to be committed: for each table and id, the row's last value.
type Ledger = BTreeMap<(&'static str, u64), u64>;

/// Writes to the parents that are about to be swept, and returns what it committed.
fn application(mut client: Client, seed: u64, ids: &AtomicU64, stop: &AtomicBool, pause: Duration) -> Ledger {
    let (mut random, mut ledger) = (fastrand::Rng::with_seed(seed), Ledger::new());
    while !stop.load(Ordering::Relaxed) {
        let next = client.query(&format!(
            "SELECT id FROM parent WHERE id NOT IN (SELECT parent_id FROM pin) ORDER BY id LIMIT 1 OFFSET {}",
            random.u32(0..60)
        ));
        let (Some(parent), id) = (next.first(), ids.fetch_add(1, Ordering::Relaxed)) else { break };
        let (table, sql) = match random.u32(0..100) {
            0 => ("pin", format!("INSERT INTO pin VALUES ({id}, {parent}); SELECT {id}, {parent}")),
            1..50 => ("child", format!("INSERT INTO child VALUES ({id}, {parent}); SELECT {id}, {parent}")),
            _ => (
                "parent",
                format!(
                    "BEGIN; UPDATE parent SET version = version + 1 WHERE id = {parent}; SELECT id, version FROM parent WHERE id = {parent}; COMMIT"
                ),
            ),
        };
        match client.try_query(&sql) {
            Ok(rows) => ledger.extend(rows.iter().map(|row| entry(table, row))),
            // Only a parent that has just left may fail a write: never a deadlock or a timeout.
            Err(error) => assert!(error.to_lowercase().contains("foreign key"), "{error}"),
        }
        thread::sleep(pause);
    }
    ledger
}

fn entry(table: &'static str, row: &str) -> ((&'static str, u64), u64) {
    let (id, value) = row.split_once('|').unwrap();
    ((table, id.parse().unwrap()), value.parse().unwrap_or(0))
}

fn entries(db: &Database) -> Vec<((&'static str, u64), u64)> {
    let of = |(table, value)| {
        db.query(&format!("SELECT id, {value} FROM {table}")).into_iter().map(move |row| entry(table, &row))
    };
    [("parent", "version"), ("child", "parent_id"), ("pin", "parent_id")].into_iter().flat_map(of).collect()
}

/// Runs `torment` beside the application, then lets a last move finish, and says what is wrong, if anything.
fn ordeal(engine: Engine, shelf: Shelf, sabotage: &str, torment: impl FnOnce(&World)) -> Result<(), String> {
    let world =
        World::new(engine, if engine == Engine::Sqlite { "PRAGMA journal_mode = WAL" } else { "" }).archiving_to(shelf);
    // Where batches are logged ahead, each write to one costs a retry.
    let pause = Duration::from_millis(if shelf == Shelf::Folder { 2 } else { 25 });
    world.db.execute(&format!(
        "{SCHEMA} INSERT INTO parent SELECT i, '2010-01-01', 0 FROM {}; INSERT INTO child SELECT id, id FROM parent;
         INSERT INTO pin VALUES (1, {PARENTS} - 50)",
        numbers(PARENTS)
    ));
    let mut ledger: Ledger = entries(&world.db).into_iter().collect();
    let (ids, stop) = (&AtomicU64::new(1_000_000), &AtomicBool::new(false));
    thread::scope(|scope| {
        let writers = [1, 2]
            .map(|seed| (seed, world.db.connect()))
            .map(|(seed, client)| scope.spawn(move || application(client, seed, ids, stop, pause)));
        let tormented = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| torment(&world)));
        stop.store(true, Ordering::Relaxed);
        for (row, value) in writers.into_iter().flat_map(|writer| writer.join().unwrap()) {
            ledger.entry(row).and_modify(|known| *known = value.max(*known)).or_insert(value);
        }
        tormented.unwrap();
    });
    assert!(ledger.len() > 2 * PARENTS + 1, "the application wrote nothing");
    world.start_move(RULE, sabotage).wait().exits(0);
    world.run("verify store").exits(0);

    let archive = Database::new(engine);
    archive.execute(SCHEMA);
    world.restore_into(&archive);
    // A family whose delete was undone, and that was pinned before the next try, is in both. The store must know that.
    let (mut found, (copies, moved)): (_, (Vec<_>, Vec<_>)) = {
        let live = entries(&world.db);
        let archived = entries(&archive).into_iter().partition(|(row, _)| live.iter().any(|(other, _)| other == row));
        (live, archived)
    };
    found.extend(moved);
    found.sort();
    let known_copies = world.shown("parent", "copies") + world.shown("child", "copies");
    let shown = world.shown("parent", "rows") + world.shown("child", "rows");
    if let Some((lost, _)) = ledger.iter().find(|(row, value)| found.binary_search(&(**row, **value)).is_err()) {
        Err(format!("lost {lost:?}"))
    } else if found.len() != ledger.len()
        || copies.len() as u64 != known_copies
        || shown != archive.count("parent") + archive.count("child")
    {
        Err("repeated rows".to_owned())
    } else if world.db.count("pin WHERE parent_id NOT IN (SELECT id FROM parent)") > 0 {
        Err("dangling rows".to_owned())
    } else {
        assert_eq!(world.db.count("parent WHERE id NOT IN (SELECT parent_id FROM pin)"), 0);
        if shelf == Shelf::Folder {
            let files = files_under(&world.path("store"))
                .into_iter()
                .filter(|file| file.to_string_lossy().contains(".parquet"));
            assert_eq!(
                files.count() as u64,
                world.shown("parent", "files") + world.shown("child", "files"),
                "leftovers"
            );
        }
        world
            .archive
            .iter()
            .for_each(|tables| assert_eq!(tables.count("parent_archive") + tables.count("child_archive"), shown));
        Ok(())
    }
}

fn kills_lose_and_repeat_nothing(engine: Engine) {
    kills(engine, Shelf::Folder);
}

fn kills_of_delete_source_lose_and_repeat_nothing(engine: Engine) {
    let outcome = ordeal(engine, Shelf::Folder, "", |world| {
        world.copy("parent --where 'id <= 600' --keep pin --batch-size 50").exits(0);
        let (flags, mut random) = ("--without-validation --batch-size 20", fastrand::Rng::with_seed(7));
        for point in ["after-select", "after-take", "after-check", "before-commit", "after-commit"] {
            world.start_delete_source(flags, &format!("{point}={}*off->panic", random.u32(0..3))).wait().was_killed();
        }
        assert!(world.delete_source(flags).rows("deleted") > 0);
        assert!(world.db.count("parent WHERE id <= 600 AND id NOT IN (SELECT parent_id FROM pin)") < 5);
    });
    assert_eq!(outcome, Ok(()));
}

fn kills_with_an_s3_store(engine: Engine) {
    kills(engine, Shelf::S3);
}

fn kills_with_archive_tables(engine: Engine) {
    kills(engine, Shelf::Tables(engine));
}

fn kills(engine: Engine, shelf: Shelf) {
    let outcome = ordeal(engine, shelf, "", |world| {
        let mut random = fastrand::Rng::with_seed(7);
        for point in IN_A_BATCH {
            world.start_move(RULE, &format!("{point}={}*off->panic", random.u32(0..3))).wait().was_killed();
        }
        for point in AFTER_A_RUN {
            let next = world.db.query("SELECT id FROM parent ORDER BY id LIMIT 1 OFFSET 80").concat();
            world.start_move(&format!("{RULE} --where 'id < {next}'"), &format!("{point}=panic")).wait().was_killed();
        }
        for _ in 0..8 {
            let mut running = world.start_move(RULE, "after-commit=1*print(held)");
            if world.db.count("parent") > 200 {
                running = running.held();
            }
            running.release();
            thread::sleep(Duration::from_micros(random.u64(0..60_000)));
            running.kill();
        }
    });
    assert_eq!(outcome, Ok(()));
}

/// The test above is worth something only if it fails when the protocol is broken.
#[test]
fn the_ordeal_notices_a_broken_protocol() {
    for engine in [Engine::Sqlite, Engine::Postgres] {
        let commit_early =
            |world: &World| world.start_move(RULE, "sabotage-commit-early=2*off->return").wait().was_killed();
        assert!(ordeal(engine, Shelf::Folder, "", commit_early).unwrap_err().starts_with("lost"));

        let leave_in_doubt = |world: &World| world.start_move(RULE, "before-commit=2*off->panic").wait().was_killed();
        assert_ne!(ordeal(engine, Shelf::Folder, "sabotage-skip-settle=return", leave_in_doubt), Ok(()));

        let let_it_write = |_: &World| thread::sleep(Duration::from_millis(300));
        assert_eq!(
            ordeal(engine, Shelf::Folder, "sabotage-skip-check=return", let_it_write),
            Err("dangling rows".to_owned())
        );
    }
}

fn a_failing_store_loses_nothing(engine: Engine) {
    for writes_before_failure in [1, 2, 3, 4, 5, 8, 11, 12, 13, 15, 17] {
        let world = World::new(engine, SHOP);
        let (before, arguments) = (world.db.dump(), format!("{OLD_ORDERS} --batch-size 2 --workers 1"));
        let failed =
            world.start_move(&arguments, &format!("store-write={writes_before_failure}*off->return")).wait().exits(1);
        assert_eq!(
            failed.says("injected failure").rows("deleted"),
            24 - world.db.count("orders") - world.db.count("items")
        );
        world.move_(&arguments).exits(0);
        assert_eq!([world.shown("orders", "rows"), world.shown("items", "rows")], [6, 12]);
        world.run("verify store").exits(0);
        world.restore().exits(0);
        world.db.assert_dump_is(&before);
    }
}

/// A twin that waits for the next batch must not pass for a row whose delete was undone, nor the other way round.
fn keyless_twins_keep_their_number(engine: Engine) {
    for (point, rewrite) in [("before-commit", false), ("after-commit", false), ("before-commit", true)] {
        let world = World::new(
            engine,
            &format!("CREATE TABLE hit (page varchar(9)); INSERT INTO hit SELECT 'same' FROM {}", numbers(7)),
        );
        let arguments = "hit --all --batch-size 2 --workers 1";
        world.start_move(arguments, &format!("{point}=1*off->panic")).wait().was_killed();
        if rewrite {
            world.db.execute(if engine == Engine::Sqlite { "VACUUM" } else { "VACUUM FULL" });
        }
        world.move_(arguments).exits(0);
        assert_eq!(world.shown("hit", "rows"), 7, "{point}");
        world.restore().exits(0);
        assert_eq!(world.db.count("hit"), 7);
    }
}
