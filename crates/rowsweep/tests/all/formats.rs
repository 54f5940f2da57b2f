//! A store and a catalog of each released format, which every later version must open whole. Never change one.

use std::process::Command;

use xtask::tools::run;

use crate::readers::assert_readers_see;
use crate::support::{Engine, Running, World, setting};

#[test]
fn format_1_opens_whole() {
    let mut world = World::new(Engine::Sqlite, "");
    run(Command::new("cp")
        .arg("-r")
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/."))
        .arg(world.path("")))
    .unwrap();
    world.variables = vec![("ROWSWEEP_CATALOG", "catalog.db".to_owned())];

    world.run("verify store").exits(0);
    let shown = world.run("show store --json").exits(0).json();
    assert_eq!(["runs", "holds", "erasures"].map(|list| shown[list].as_array().unwrap().len()), [5, 1, 1]);
    assert_eq!(["rows", "copies", "hidden"].map(|count| world.shown("orders", count)), [6, 2, 1]);
    assert_eq!(world.archived("SELECT id, coupon FROM orders WHERE id > 4 ORDER BY id"), ["5,", "6,SPRING", "7,"]);
    assert_readers_see(&world, "orders", &["id"], &["1", "2", "4", "5", "6", "7"]);

    let mut reader = Command::new(setting("ROWSWEEP_TEST_PYTHON"));
    reader.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/all/read_store.py")).arg(world.path("store")).arg("items");
    let by_the_manual = Running::start(&mut reader).wait().exits(0).says(r#"{"line": 2, "order_id": 1, "qty": "two"}"#);
    assert_eq!(by_the_manual.stdout.lines().count() as u64, world.shown("items", "rows"));

    world.db.execute(&std::fs::read_to_string(world.path("archived.sql")).unwrap());
    let archived = world.db.dump();
    world.db.execute("DELETE FROM orders");
    world.run("restore store --to DB --files-to files").exits(0);
    world.db.assert_dump_is(&archived);
    assert_eq!(
        world.tree("files").into_iter().map(|(_, bytes)| bytes).collect::<Vec<_>>(),
        [b"invoice 1", b"invoice 2"]
    );

    world.run("audit --verify").exits(0);
    assert_eq!(world.audit("--key 2")[0]["policy"], "old-orders");
    let jobs = world.jobs();
    assert_eq!(jobs.len(), 9 + 1, "with the restore");
    jobs.iter().for_each(|job| _ = world.run(&format!("report {}", job["id"].as_str().unwrap())).exits(0));
    world.run("export").exits(0).says("[policies.old-orders]");
    world.run("user list").exits(0).says("auditor");

    world.run("move DB orders --where 'id = 7' --to store --adopt --yes").exits(0);
    world.run("compact store").exits(0);
    assert_eq!(
        ["rows", "copies"].map(|count| world.shown("orders", count)),
        [6, 5],
        "all but 7 are in this database too"
    );
}
