//! What a person or a script sees.

use crate::support::{Engine, OLD_ORDERS, SHOP, World, files_under};

#[test]
fn the_demo_goes_out_and_back_and_overwrites_nothing() {
    let world = World::new(Engine::Sqlite, "");
    let demo = world.run("demo play").exits(0);
    demo.says("$ rowsweep plan")
        .says("$ rowsweep move")
        .says("is sound")
        .says("$ rowsweep restore")
        .says("rows are as they were");
    world.run("verify play/archive").exits(0);
    world.run("demo play").exits(1).says("already exists");
    let steps = world.run("demo --json").exits(0).json();
    assert_eq!(steps["move"]["rows"]["deleted"], steps["restore"]["rows"]["loaded"]);
}

#[test]
fn deleting_needs_a_yes_and_a_dry_run_changes_nothing() {
    let world = World::new(Engine::Sqlite, SHOP);
    world.run(&format!("move DB {OLD_ORDERS} --to store")).exits(1).says("Add --yes").says("└─ items");
    world.run(&format!("purge DB {OLD_ORDERS}")).exits(1);
    world.run(&format!("purge DB {OLD_ORDERS} --yes --dry-run")).exits(0).says("purge from");
    world.run(&format!("move DB {OLD_ORDERS} --to store --yes --dry-run")).exits(0).says("75% of the table");
    assert!(world.db.count("orders") == 8 && !world.path("store").exists());
}

#[test]
fn the_report_has_its_fixed_fields() {
    let world = World::new(Engine::Postgres, SHOP);
    let ran = world.move_(OLD_ORDERS).exits(0).says("VACUUM items, orders");
    let report: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    for (part, fields) in [
        (&report["job"], "id name status worker created_by started_at ended_at duration_seconds stopped_by"),
        (&report["rows"], "attempted archived deleted loaded not_found kept failed"),
        (&report["table_counts"], "total succeeded partial failed"),
        (&report["tables"][1], "schema table rows success_rate duration_seconds status"),
    ] {
        fields.split(' ').for_each(|field| assert!(part.get(field).is_some(), "{field} is not in {part}"));
    }
    assert_eq!([&report["tables"][1]["schema"], &report["tables"][1]["table"]], ["public", "items"]);
    assert_eq!((&report["success_rate"], ran.rows("attempted")), (&1.0.into(), 18));
    assert!(ran.stderr.lines().all(|line| line.contains("AUDIT")), "{}", ran.stderr);
    world.run("show DB").exits(0).says("items(order_id)");
}

#[test]
fn no_log_holds_a_value_or_a_password() {
    let world = World::new(
        Engine::Postgres,
        "CREATE TABLE person (name text PRIMARY KEY); INSERT INTO person VALUES ('Zebulon')",
    );
    let url = world.db.url().replace('@', ":hunter2@");
    world.run(&format!("move {url} person --where \"name = 'Zebulon'\" --to store --yes")).exits(0);
    world.restore().exits(0);
    for file in files_under(&world.path("store")).iter().filter(|file| file.extension().unwrap() == "json") {
        let text = std::fs::read_to_string(file).unwrap();
        assert!(!text.contains("Zebulon") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn help_has_examples_and_shells_have_completions() {
    let world = World::new(Engine::Sqlite, "");
    for command in [
        "",
        "demo",
        "plan",
        "move",
        "copy",
        "purge",
        "show",
        "verify",
        "restore",
        "delete-source",
        "query",
        "jobs",
        "report",
        "audit",
        "age",
        "sql",
        "snapshot",
        "refresh",
        "expire",
        "apply",
        "export",
        "policies",
        "run",
        "serve",
        "user",
    ] {
        world.run(&format!("{command} --help")).exits(0).says("Examples:");
    }
    for shell in ["bash", "zsh", "fish"] {
        world.run(&format!("completions {shell}")).exits(0).says("older-than");
    }
    world.run("move DB orders --all --to store --batch-size 0").exits(2);
}

#[test]
fn a_wrong_catalog_is_no_empty_one_and_a_dry_run_makes_none() {
    let world = World::new(Engine::Sqlite, "");
    world.run("export --catalog mysql://db/catalog").exits(2).says("--catalog takes");
    world.run("user add dana --dry-run --catalog new.db").exits(0);
    assert!(!world.path("new.db").exists());
}
