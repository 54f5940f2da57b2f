//! `suggest` finds what is worth archiving, as a file that `apply` takes.

use serde_json::Value;

use crate::support::{Engine, World, numbers, on_every_engine};

on_every_engine!(it_ranks_tables_and_finds_their_families);

fn it_ranks_tables_and_finds_their_families(engine: Engine) {
    let (many, few) = (numbers(30_000), numbers(300));
    let world = World::new(
        engine,
        &format!(
            "CREATE TABLE customers (id int PRIMARY KEY, created_at date);
             CREATE TABLE posts (id int PRIMARY KEY, customer_id int, updated_at date, created_at date, body varchar(200));
             CREATE TABLE votes (id int PRIMARY KEY, post_id int NOT NULL);
             CREATE TABLE comments (id int PRIMARY KEY, item_type varchar(20), item_id int);
             CREATE TABLE flags (id int PRIMARY KEY, target int, FOREIGN KEY (target) REFERENCES posts (id));
             CREATE TABLE imports (id int PRIMARY KEY, post_id int);
             CREATE TABLE history (id int PRIMARY KEY, clock bigint);
             CREATE TABLE fresh (id int PRIMARY KEY, created_at date);
             INSERT INTO customers SELECT i, '2001-01-01' FROM {few};
             INSERT INTO posts SELECT i, 1, '2001-01-01', CASE WHEN i <= 18000 THEN {old} ELSE {new} END, 'a body that takes some room' FROM {many};
             INSERT INTO votes SELECT i, i FROM {few}; INSERT INTO imports SELECT i, -i FROM {few};
             INSERT INTO comments SELECT i, CASE WHEN i % 2 = 0 THEN 'Post' ELSE 'Photo' END, i FROM {few};
             INSERT INTO history SELECT i, 1262304000000 + i FROM {few}; INSERT INTO fresh SELECT i, '2099-01-01' FROM {few};
             {analyze}",
            old = if engine == Engine::Sqlite { "'2010-01-01'" } else { "DATE '2010-01-01'" },
            new = if engine == Engine::Sqlite { "'2099-01-01'" } else { "DATE '2099-01-01'" },
            analyze = if engine.is_mysql() { "ANALYZE TABLE posts" } else { "ANALYZE" },
        ),
    );
    let found = world.run("suggest DB --json").exits(0).json()["suggestions"].take();
    let all = |field: &str| Vec::from_iter(found.as_array().unwrap().iter().map(|own| own[field].as_str().unwrap()));
    assert_eq!([all("table"), all("by")], [["posts", "history"], ["created_at", "clock:millis"]]);
    assert!((0.5..0.7).contains(&found[0]["ages"][5].as_f64().unwrap()), "{found}");
    let described = |kin: &Value| {
        format!("{} {} {}", kin["table"].as_str().unwrap(), kin["flag"].as_str().unwrap(), kin["is_guess"])
    };
    let mut family = Vec::from_iter(found[0]["family"].as_array().unwrap().iter().map(described));
    family.sort();
    assert_eq!(family, ["comments with true", "flags keep false", "votes with true"]);

    let file = world.run("suggest DB").exits(0).says("# a guess").says("INDEX").stdout;
    world.apply(&file).exits(0);
    world.run("run --yes");
    assert_eq!(world.db.count("posts"), 30_000);
    world.apply(&file.replace("enabled = false", "")).exits(0);
    world.run("run --yes").exits(0);
    assert_eq!(
        ["posts", "votes", "comments", "history", "imports"].map(|table| world.db.count(table)),
        [12_000, 0, 150, 0, 300]
    );
}

#[test]
fn the_file_has_no_password_and_keeps_names_as_text() {
    let world = World::new(
        Engine::Postgres,
        "CREATE TABLE \"Odd \"\"log\"\"\n[x]\" (\"At\" date); INSERT INTO \"Odd \"\"log\"\"\n[x]\" VALUES ('2001-01-01')",
    );
    let file = world.run(&format!("suggest {}", world.db.url().replace('@', ":s3cret@"))).exits(0).stdout;
    assert!(!file.contains("s3cret"));
    world.apply(&file).exits(0);
    world.apply(&file.replace("${DATABASE_URL}", "${TEST_DATABASE}").replace("enabled = false", "")).exits(0);
    assert_eq!(world.run("run --yes --json").exits(0).rows("deleted"), 1);
}

#[test]
fn configuration_and_unfinished_rows_are_left() {
    let (many, few) = (numbers(9000), numbers(400));
    let world = World::new(Engine::Sqlite, &format!(
        "CREATE TABLE monitor (id int PRIMARY KEY, created_at date);
         CREATE TABLE alarm (id int PRIMARY KEY, monitor_id int REFERENCES monitor ON DELETE CASCADE, created_at date, closed_at date);
         CREATE TABLE cron (id int PRIMARY KEY, created_at date, enabled int);
         CREATE TABLE banner (id int PRIMARY KEY, created_at date);
         CREATE TABLE page_out (id int PRIMARY KEY, alarm_id int);
         CREATE TABLE recap (id int PRIMARY KEY, last_alarm_id int);
         CREATE TABLE web_session (id int PRIMARY KEY, expire_date date);
         INSERT INTO monitor SELECT i, '2001-01-01' FROM {few}; INSERT INTO cron SELECT i, '2001-01-01', 1 FROM {few};
         INSERT INTO alarm SELECT i, 1, '2001-01-01', iif(i > 5, '2001-02-02', NULL) FROM {many};
         INSERT INTO web_session SELECT i, '2001-01-01' FROM {few}; INSERT INTO banner VALUES (1, '2001-01-01'); INSERT INTO recap VALUES (1, 9)"
    ));
    let file = world.run("suggest DB").exits(0).stdout;
    assert_eq!(
        Vec::from_iter(file.lines().filter(|line| line.starts_with("table"))),
        ["table = \"alarm\"", "table = \"web_session\""]
    );
    assert!(!file.contains("with = ") && file.contains("page_out(alarm_id)"), "{file}");
    world.apply(&file.replace("enabled = false", "")).exits(0);
    world.run("run --yes").exits(0);
    assert_eq!(world.db.ids("alarm"), "1 2 3 4 5 9");
}
