//! The catalog's record of jobs, and their reports.

use serde_json::Value;

use crate::support::{Database, Engine, OLD_ORDERS, SHOP, World, on_both_catalogs, on_every_engine, wait_until};

on_both_catalogs!(jobs_that_start_at_once_share_a_new_catalog);

on_every_engine!(
    every_job_is_recorded,
    progress_is_live_and_a_dead_job_has_failed,
    a_report_has_every_field_in_every_format
);

fn listed(world: &World, field: &str) -> String {
    world.jobs().iter().map(|job| job[field].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn every_job_is_recorded(engine: Engine) {
    let world = World::new(engine, SHOP);
    world.run(&format!("plan DB {OLD_ORDERS}")).exits(0);
    world.run(&format!("purge DB {OLD_ORDERS} --dry-run")).exits(0);
    assert!(world.jobs().is_empty() && !world.path(".local").exists());
    world.copy(OLD_ORDERS).exits(0);
    world.delete_source("").exits(0);
    world.restore().exits(0);
    world.move_(OLD_ORDERS).exits(0);
    world.run("purge DB nothing --all --yes").exits(1);
    world.run("purge DB orders --yes").exits(2);
    world.run("purge DB orders --all").exits(1);
    assert_eq!(listed(&world, "action"), "purge move restore delete-source copy");
    assert_eq!(listed(&world, "status"), "failed succeeded succeeded succeeded succeeded");
    assert_eq!(world.run("jobs --status failed").exits(0).says("nothing-purge-").stdout.lines().count(), 2);
}

fn progress_is_live_and_a_dead_job_has_failed(engine: Engine) {
    let world = World::new(engine, SHOP);
    let running =
        world.start_move(&format!("{OLD_ORDERS} --batch-size 2 --workers 1"), "after-select=1*off->print(held)").held();
    wait_until(|| world.jobs()[0]["progress"]["done"] == 2);
    let job = world.jobs().remove(0);
    assert_eq!(
        [&job["status"], &job["ended_at"], &job["rows"]["deleted"]],
        [&"running".into(), &Value::Null, &6.into()]
    );
    world.run("jobs").says("33%");
    running.kill();
    wait_until(|| listed(&world, "status") == "failed");
    let report = world.run(&format!("report {} --json", job["name"].as_str().unwrap())).exits(0);
    assert_eq!((report.errors(), report.rows("deleted")), (vec!["orders interrupted 1".to_owned()], 6));
}

fn a_report_has_every_field_in_every_format(engine: Engine) {
    let name = if engine.is_mysql() { "`=<b>x`" } else { "\"=<b>x\"" };
    let world = World::new(
        engine,
        &format!(
            "CREATE TABLE {name} (id int PRIMARY KEY); CREATE TABLE pin (id int PRIMARY KEY, x int, FOREIGN KEY (x) REFERENCES {name} (id));
             INSERT INTO {name} VALUES (1), (2), (3), (4); INSERT INTO pin VALUES (1, 1)"
        ),
    );
    let moved = world.move_("'=<b>x' --all").exits(3);
    let report = |format: &str| world.run(&format!("report {} --format {format}", moved.job("id"))).exits(0);
    let json = report("json").json();
    assert_eq!(
        (&json["rows"], &json["errors"], &json["success_rate"]),
        (&moved.json()["rows"], &moved.json()["errors"], &0.75.into())
    );
    let [text, csv, html] = ["text", "csv", "html"].map(|format| report(format).stdout);
    let objects = [&json["job"], &json["rows"], &json["table_counts"], &json["errors"][0]];
    let fields = objects.into_iter().flat_map(|object| object.as_object().unwrap().keys().map(String::as_str));
    for field in
        fields.chain(["schema", "success_rate", "Job summary", "Row statistics", "Table operations", "Errors by table"])
    {
        let label = field.trim_end_matches("_seconds").replace('_', " ");
        assert!(csv.contains(field) && text.contains(&label) && html.contains(&label), "{field}");
    }
    assert!(
        text.contains("75.0%") && csv.contains("Errors by table,'=<b>x,referenced,1,") && !csv.contains(",="),
        "{text}{csv}"
    );
    assert!(
        html.contains("=&lt;b&gt;x")
            && ["<b>", "<script", "src=", "href=", "url("].iter().all(|text| !html.contains(text))
    );
    world.run("report nothing").exits(1).says("no job nothing");
}

#[test]
fn the_catalog_can_be_named_and_only_a_catalog_is_taken_for_one() {
    let mut world = World::new(Engine::Sqlite, SHOP);
    let before = world.db.dump();
    world.run("purge DB orders --all --yes --catalog DB").exits(1).says("some other database");
    std::fs::write(world.path("notes.txt"), "not a database, and long enough to have had a header".repeat(9)).unwrap();
    world.run("purge DB orders --all --yes --catalog notes.txt").exits(1).says("could not open the catalog");
    world.run("audit --verify --catalog typo.db").exits(1).says("there is no catalog");
    world.db.assert_dump_is(&before);

    world.variables.push(("ROWSWEEP_CATALOG", "new/jobs.db".to_owned()));
    world.copy(OLD_ORDERS).exits(0);
    assert_eq!((world.jobs().len(), world.path(".local").exists()), (1, false));
    rusqlite::Connection::open(world.path("new/jobs.db")).unwrap().execute_batch("PRAGMA user_version = 99").unwrap();
    world.move_(OLD_ORDERS).exits(1).says("has format 99").says("Upgrade rowsweep");
}

fn jobs_that_start_at_once_share_a_new_catalog(engine: Engine) {
    let tables: String =
        (0..6).map(|n| format!("CREATE TABLE t{n} (id int PRIMARY KEY); INSERT INTO t{n} VALUES (1), (2);")).collect();
    let world = World::new(engine, &tables);
    let running: Vec<_> =
        (0..6).map(|n| world.start(&format!("purge DB t{n} --all --yes --batch-size 1"), "")).collect();
    running.into_iter().for_each(|job| _ = job.wait().exits(0));
    assert_eq!((world.jobs().len(), world.audit("").len()), (6, 12));
    world.run("audit --verify").exits(0);
}

#[test]
fn no_password_reaches_the_catalog() {
    let world = World::new(Engine::Postgres, SHOP);
    let url = world.db.url().replace("postgres@", "postgres:hunter2@");
    world.run(&format!("move {url} {OLD_ORDERS} --to {url} --yes")).exits(0);
    world.run(&format!("restore {url} --to {url}x")).exits(1);
    world.run(&format!("copy {url} {OLD_ORDERS} --to {url}x")).exits(1);
    assert_eq!(world.jobs().len(), 3);
    for file in crate::support::files_under(&world.path(".local")) {
        assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("hunter2"));
    }
}

#[test]
fn a_postgres_catalog_is_created_by_an_ordinary_role_and_outlasts_its_connections() {
    let mut world = World::new(Engine::Sqlite, SHOP);
    let catalog = world.shared_catalog.insert(Database::new(Engine::PostgresOrdinary));
    let (name, url) = (catalog.name.clone(), catalog.url().replace('@', ":hunter2@"));
    world.run(&format!("plan DB {OLD_ORDERS}")).exits(0);
    let refused = world.move_(&format!("{OLD_ORDERS} --catalog {url}")).exits(1).says("permission denied");
    assert!(!format!("{refused:?}").contains("hunter2"));
    world.catalog().query(&format!("CREATE SCHEMA rowsweep AUTHORIZATION {name}; CREATE TABLE theirs (id int)"));
    world.move_(OLD_ORDERS).exits(1).says("some other database");
    world.catalog().query("DROP TABLE theirs");

    let running =
        world.start_move(&format!("{OLD_ORDERS} --batch-size 2 --workers 1"), "after-select=1*off->print(held)").held();
    world
        .catalog()
        .query(&format!("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = '{name}'"));
    assert_eq!((running.wait().exits(0).rows("deleted"), world.audit("").len()), (18, 3));
    world.run("audit --verify").exits(0);
    world.catalog().query("UPDATE catalog_format SET format = 99");
    world.move_(OLD_ORDERS).exits(1).says("has format 99");
}
