//! PostgreSQL partitions that go whole.

use crate::support::{Engine, World, on_engines, wait_until};

on_engines!([postgres: Postgres, postgres_newest: PostgresNewest]
    due_partitions_are_truncated, anything_in_the_way_means_rows, it_gives_way, a_crash_loses_and_repeats_nothing);

/// The first two partitions are wholly due, and the third is in part. The second has its columns in another order.
fn events(key: &str) -> String {
    format!(
        "CREATE TABLE event (id int, day date NOT NULL, note text{key}) PARTITION BY RANGE (day);
         CREATE TABLE event_1 PARTITION OF event FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
         CREATE TABLE event_2 (note text, day date NOT NULL, id int NOT NULL);
         ALTER TABLE event ATTACH PARTITION event_2 FOR VALUES FROM ('2020-02-01') TO ('2020-03-01');
         CREATE TABLE event_3 PARTITION OF event DEFAULT;
         INSERT INTO event SELECT i, date '2020-01-01' + i % 90, 'n' || i FROM generate_series(1, 9000) i"
    )
}

const KEY: &str = ", PRIMARY KEY (id, day)";
const OLD: &str = "event --before 2020-03-11 --by day";

fn is_truncated(world: &World, partition: &str) -> bool {
    world.db.query(&format!("SELECT pg_relation_filenode('{partition}') <> '{partition}'::regclass::oid")) == ["t"]
}

fn due_partitions_are_truncated(engine: Engine) {
    for key in [KEY, ""] {
        let world = World::new(engine, &events(key));
        world.run(&format!("plan DB {OLD}")).exits(0).says("2 partitions can go whole, by TRUNCATE: event_1, event_2.");
        assert_eq!(world.round_trip(OLD, 0, "event=2000").says("2 partitions went whole").rows("archived"), 7000);
        assert_eq!(["event_1", "event_2", "event_3"].map(|name| is_truncated(&world, name)), [true, true, false]);
        assert_eq!(world.audit("--key 31,2020-02-01").len(), usize::from(key == KEY));
        world.run("purge DB event_1 --all --yes").exits(0).says("1 partition went whole");
        assert_eq!(world.db.count("event"), 5900);
    }
}

fn anything_in_the_way_means_rows(engine: Engine) {
    let function = "CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN old; END $$";
    for (setup, flags) in [
        ("CREATE PUBLICATION p FOR TABLE event WITH (publish_via_partition_root)".to_owned(), ""),
        ("CREATE PUBLICATION p FOR ALL TABLES".to_owned(), ""),
        (
            format!("{function}; CREATE TRIGGER t BEFORE DELETE ON event FOR EACH ROW EXECUTE FUNCTION nothing()"),
            "--triggers fire",
        ),
        (format!("{function}; CREATE TRIGGER t BEFORE TRUNCATE ON event_1 EXECUTE FUNCTION nothing()"), ""),
        ("CREATE TABLE pin (id int, day date, FOREIGN KEY (id, day) REFERENCES event)".to_owned(), ""),
        (String::new(), "--batch-size 1000"),
    ] {
        let world = World::new(engine, &format!("{}; {setup}", events(KEY)));
        assert_eq!(
            (world.move_(&format!("{OLD} {flags}")).exits(0).rows("deleted"), is_truncated(&world, "event_1")),
            (7000, false),
            "{setup}"
        );
    }
    let world = World::new(engine, &events(KEY));
    let running = world.start_move(&format!("{OLD} --workers 1"), "after-partition-copy=print(held)").held();
    let placing = world.start("hold add DB event --where 'id = 1' --reason late", "");
    wait_until(|| world.run("hold list DB").stdout.contains("late"));
    assert_eq!(running.wait().exits(0).rows("held"), 1);
    placing.wait().exits(0);
    assert_eq!((world.db.ids("event_1"), world.shown("event", "rows")), ("1".to_owned(), 6999));
}

fn it_gives_way(engine: Engine) {
    let world = World::new(engine, &events(KEY));
    let running = world.start_move(&format!("{OLD} --workers 1"), "after-partition-copy=print(held)").held();
    world.db.execute("SET lock_timeout = '20s'; SELECT count(*) FROM event; INSERT INTO event VALUES (-1, '2020-06-01', 'elsewhere')");
    world.db.execute("INSERT INTO event VALUES (-2, '2020-01-05', 'late')");
    let mut reader = world.db.connect();
    reader.query("BEGIN; SELECT count(*) FROM event_2");
    let moved = running.wait().exits(0).says("event_1 (a writer needed it), event_2 (it is being read)");
    assert_eq!(
        [moved.rows("deleted"), world.shown("event", "rows"), world.shown("event", "copies"), world.db.count("event")],
        [7001, 7001, 0, 2001]
    );
    assert_eq!(world.audit("--key 31,2020-02-01").len(), 1);
}

fn a_crash_loses_and_repeats_nothing(engine: Engine) {
    for (key, failpoint) in
        [(KEY, "after-partition-copy"), (KEY, "before-commit"), ("", "before-commit"), ("", "after-commit")]
    {
        let world = World::new(engine, &events(key));
        let before = world.db.dump();
        world.start_move(OLD, &format!("{failpoint}=panic")).wait().was_killed();
        world.move_(OLD).exits(0);
        assert_eq!([world.shown("event", "rows"), world.db.count("event")], [7000, 2000]);
        world.restore().exits(0);
        world.db.assert_dump_is(&before);
    }
}

#[test]
fn a_large_partition_is_several_batches() {
    let world = World::new(
        Engine::Postgres,
        &format!(
            "{}; INSERT INTO event SELECT -i, '2020-01-09', repeat('x', 9000) FROM generate_series(1, 6000) i",
            events("")
        ),
    );
    world.start_move(OLD, "before-commit=panic").wait().was_killed();
    world.round_trip(OLD, 0, "event=2000");
    assert!(world.audit("").iter().filter(|entry| entry["outcome"] == "committed").count() > 3);
    assert_eq!(world.shown("event", "rows"), 13_000);
}
