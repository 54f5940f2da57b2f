//! What only PostgreSQL has.

use crate::support::{Database, Engine, OLD_ORDERS, SHOP, World};

const BOTH_PROTOCOLS: [Engine; 2] = [Engine::Postgres, Engine::PostgresOrdinary];

#[test]
fn partitions_with_and_without_keys() {
    for engine in BOTH_PROTOCOLS {
        let world = World::new(
            engine,
            "CREATE TABLE visit (id int, day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
             CREATE TABLE visit_old PARTITION OF visit FOR VALUES FROM (MINVALUE) TO ('2015-01-01');
             CREATE TABLE visit_new (day date NOT NULL, id int NOT NULL);
             ALTER TABLE visit ATTACH PARTITION visit_new DEFAULT;
             CREATE TABLE click (visit_id int, day date, n int) PARTITION BY LIST (n);
             CREATE TABLE click_1 PARTITION OF click FOR VALUES IN (1);
             CREATE TABLE click_2 PARTITION OF click FOR VALUES IN (2);
             ALTER TABLE click_1 ADD FOREIGN KEY (visit_id, day) REFERENCES visit ON DELETE CASCADE;
             INSERT INTO visit VALUES (1, '2010-01-01'), (2, '2020-01-01'), (1, '2099-01-01');
             INSERT INTO click SELECT id, day, 1 FROM visit ORDER BY day;
             INSERT INTO click SELECT id, day, 2 FROM visit ORDER BY day DESC;",
        );
        world.round_trip("visit --older-than 1y --by day --batch-size 1", 0, "visit=1, click=2");
        // Addresses collide across these partitions, old rows with live ones.
        world.round_trip("click --older-than 1y --by day --batch-size 1", 0, "click=2");
        assert_eq!(world.shown("click", "rows"), 4);
        world.round_trip("visit_old --all", 0, "visit=2, click=4");
    }
}

#[test]
fn other_schemas_and_quoted_names() {
    for engine in BOTH_PROTOCOLS {
        let world = World::new(
            engine,
            r#"CREATE SCHEMA "My.Schema"; CREATE TABLE "order" (id int); INSERT INTO "order" VALUES (1);
               CREATE TABLE "My.Schema"."order" ("Select" int PRIMARY KEY, "when ""it"" was" date, "a" int, "A" int);
               CREATE TABLE "My.Schema"."l/i'ne;" ("or,der" int REFERENCES "My.Schema"."order");
               INSERT INTO "My.Schema"."order" VALUES (1, '2010-01-01', 1, 2), (2, '2099-01-01', 3, 4);
               INSERT INTO "My.Schema"."l/i'ne;" VALUES (1), (2);"#,
        );
        let arguments = r#"'"My.Schema".order' --older-than 1y --by 'when "it" was' --with "\"My.Schema\".\"l/i'ne;\"(\"or,der\")""#;
        world.round_trip(arguments, 0, r#""My.Schema"."order"=1, "My.Schema"."l/i'ne;"=1, "order"=1"#);
        assert!(world.path("store/tables/My.Schema.order/_delta_log").is_dir());
        world.move_(r#"'"My.Schema".order' --keep-last 1 --per A"#).exits(1).says("differ only in case");
    }
}

#[test]
fn keep_last_ranks_heirs_with_their_ancestor() {
    let world = World::new(
        Engine::Postgres,
        "CREATE TABLE note (id int, topic int, made date); CREATE TABLE memo (extra int) INHERITS (note);
         INSERT INTO note VALUES (1, 1, '2010-01-04'), (2, 1, '2010-01-01');
         INSERT INTO memo VALUES (3, 1, '2010-01-02', 7), (4, 1, '2010-01-03', 8);",
    );
    world.round_trip(
        "note --keep-last 2 --by made --per topic --where 'note.id > 0'",
        0,
        "note WHERE id IN (1,4)=2, note=2",
    );
}

#[test]
fn a_missing_privilege_is_named_with_its_grant() {
    let world = World::new(
        Engine::PostgresOrdinary,
        &format!("{SHOP} CREATE TABLE secret (order_id int REFERENCES orders ON DELETE SET NULL)"),
    );
    let role = &world.db.name;
    for (privilege, table) in [("DELETE", "items"), ("UPDATE", "orders"), ("SELECT", "orders"), ("SELECT", "secret")] {
        let grant = format!("GRANT {privilege} ON {table} TO {role}");
        world.db.execute(&format!("REVOKE {privilege} ON {table} FROM {role}"));
        world.round_trip(OLD_ORDERS, 1, "orders=8").says(&grant);
        world.db.execute(&grant);
    }
    world.db.execute(&format!(
        "REVOKE INSERT ON orders, items FROM {role}; REVOKE ALL ON secret FROM {role}; GRANT SELECT ON secret TO {role}"
    ));
    world.move_(OLD_ORDERS).exits(0);
    world.restore().exits(1).says("GRANT INSERT");
}

#[test]
fn the_plan_names_the_grant_that_switches_protocol() {
    let world = World::new(Engine::PostgresOrdinary, SHOP);
    let plan = world.run(&format!("plan DB {OLD_ORDERS} --json")).exits(0).json();
    let note = plan["notes"].as_array().unwrap().iter().find(|note| note["code"] == "grant").unwrap();
    world.db.execute(note["message"].as_str().unwrap().split(" would").next().unwrap());
    assert_eq!(
        [&plan["protocol"], &world.run(&format!("plan DB {OLD_ORDERS} --json")).json()["protocol"]],
        ["keys_on", "keys_off"]
    );
    world.round_trip(OLD_ORDERS, 0, "orders=2");
}

#[test]
fn rows_that_row_level_security_hides_are_not_cascaded_away() {
    let world = World::new(
        Engine::PostgresOrdinary,
        &format!("{SHOP} ALTER TABLE items ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON items USING (qty = 1)"),
    );
    world.round_trip(OLD_ORDERS, 1, "items=16").says("row-level security");
}

#[test]
fn the_plan_says_who_will_see_the_deletes() {
    let world = World::new(
        Engine::Postgres,
        &format!("{SHOP} CREATE TABLE bare (n int); CREATE PUBLICATION feed FOR TABLE items, bare"),
    );
    world.db.execute(&format!("SELECT pg_create_logical_replication_slot('{}', 'pgoutput', true)", world.db.name));
    world
        .run(&format!("plan DB {OLD_ORDERS}"))
        .says("Publication feed passes the deletes from items")
        .says(&format!("slot {}", world.db.name));
    world.move_("bare --all").exits(1).says("no replica identity");
}

#[test]
fn triggers_that_ignore_replica_mode_are_respected() {
    let world = World::new(
        Engine::Postgres,
        &format!(
            "{SHOP} CREATE TABLE trail (id int);
             CREATE FUNCTION react() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO trail VALUES (1); RETURN NULL; END $$;
             CREATE TRIGGER t AFTER DELETE ON items FOR EACH ROW EXECUTE FUNCTION react(); ALTER TABLE items ENABLE REPLICA TRIGGER t"
        ),
    );
    world.round_trip(OLD_ORDERS, 0, "orders=2, trail=0");
    world.db.execute("ALTER TABLE items ENABLE ALWAYS TRIGGER t");
    world.round_trip(&format!("{OLD_ORDERS} --triggers skip"), 1, "orders=8").says("fires always");
    world.db.execute("DROP TRIGGER t ON items; CREATE RULE soft AS ON DELETE TO items DO INSTEAD UPDATE items SET qty = 0 WHERE id = old.id");
    world.round_trip(&format!("{OLD_ORDERS} --triggers fire"), 1, "orders=8").says("is a rule");
    world.round_trip(&format!("{OLD_ORDERS} --triggers skip"), 0, "items=4");
}

#[test]
fn restore_respects_a_deferrable_unique_key() {
    let world = World::new(
        Engine::Postgres,
        &format!("{SHOP} ALTER TABLE orders ADD UNIQUE (note) DEFERRABLE INITIALLY DEFERRED"),
    );
    world.move_(OLD_ORDERS).exits(0);
    world.db.execute("UPDATE orders SET note = 'b' WHERE id = 8");
    world.restore().exits(3);
    assert_eq!(world.db.ids("orders"), "1 3 4 5 6 7 8");
}

#[test]
fn sequences_move_past_the_restored_rows() {
    let schema = "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, n serial);";
    let (world, other) = (
        World::new(Engine::Postgres, &format!("{schema} INSERT INTO t SELECT FROM generate_series(1, 5)")),
        Database::new(Engine::Postgres),
    );
    other.execute(schema);
    world.move_("t --all").exits(0);
    world.restore_into(&other).exits(0);
    assert_eq!(other.query("INSERT INTO t DEFAULT VALUES RETURNING id, n"), ["6|6"]);
    world.db.execute("TRUNCATE t RESTART IDENTITY");
    world.restore().exits(0);
    assert_eq!(world.db.query("INSERT INTO t DEFAULT VALUES RETURNING id, n"), ["6|6"]);
}

#[test]
fn a_statement_timeout_fails_the_job_loudly() {
    let world = World::new(Engine::PostgresOrdinary, SHOP);
    world.db.execute(&format!(
        "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(5); RETURN NULL; END $$;
         CREATE TRIGGER t AFTER DELETE ON orders FOR EACH ROW WHEN (old.id = 2) EXECUTE FUNCTION stall();
         ALTER ROLE {} SET statement_timeout = '700ms'",
        world.db.name
    ));
    world.move_("orders --where 'id <= 2' --triggers fire").exits(1).says("statement timeout");
    assert_eq!(world.db.ids("orders WHERE id <= 2"), "2");
}

#[test]
fn text_in_any_server_encoding_keeps_its_bytes() {
    for (encoding, bytes) in [("SQL_ASCII", r"\x61ff62c3"), ("LATIN1", r"\x61e9ff")] {
        let mut world = World::new(Engine::Sqlite, "");
        world.db = Database::with_options(Engine::Postgres, &format!("ENCODING {encoding} TEMPLATE template0"));
        world.db.execute(&format!(
            "CREATE TABLE t (name text PRIMARY KEY); INSERT INTO t VALUES (convert_from('{bytes}', '{encoding}'))"
        ));
        assert_eq!(world.move_("t --all").exits(0).rows("deleted"), 1);
        world.restore().exits(0);
        assert_eq!(world.db.query(&format!("SELECT convert_to(name, '{encoding}') FROM t")), [bytes]);
    }
}

#[test]
fn dense_keys_take_no_row_from_their_gaps() {
    for (engine, method) in
        [(Engine::Postgres, "btree"), (Engine::PostgresOrdinary, "btree"), (Engine::PostgresNewest, "hash")]
    {
        let world = World::new(engine, &format!(
            "CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE c (id int PRIMARY KEY, p bigint REFERENCES p ON DELETE CASCADE);
             CREATE INDEX ON c USING {method} (p);
             INSERT INTO p SELECT generate_series(-999, 1000); INSERT INTO c SELECT id, id FROM p; INSERT INTO c VALUES (5000, NULL)"
        ));
        world.round_trip("p --where 'id % 10 <> 0 OR id > 500'", 0, "p=150, c=151");
    }
}
