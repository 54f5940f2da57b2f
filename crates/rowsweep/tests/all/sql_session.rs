//! `sql`, and DELETE CAPTURE.

use crate::support::pair::Pair;
use crate::support::{Database, Engine, Ran, SHOP, World, on_engines};

on_engines!([sqlite: Sqlite, postgres: Postgres, mariadb: MariaDb, mysql: MySql] only_deletes_and_reads_work, a_delete_needs_the_backends_receipt, no_slip_makes_a_delete_replicate);

/// One of `aging`'s scenes.
pub fn behind_replication(pair: &Pair) {
    pair.age("orders --setup").exits(0);
    let script = "
        DELETE FROM orders WHERE id = 1;
        SET TRANSACTION DELETE CAPTURE NONE;
        DELETE FROM orders WHERE id = 2;
        DELETE FROM orders WHERE id = 3;
        BEGIN; SET DELETE CAPTURE NONE; DELETE FROM orders WHERE id = 4; COMMIT;
        BEGIN; DELETE FROM orders WHERE id = 5; set delete capture changes; DELETE FROM items WHERE order_id = 6; DELETE FROM orders WHERE id = 6; COMMIT;
        DELETE FROM orders WHERE id = 7;
        SET DELETE CAPTURE NONE;
        BEGIN; DELETE FROM orders WHERE id = 8; ROLLBACK;
        SET TRANSACTION DELETE CAPTURE CHANGES;
        INSERT INTO orders VALUES (100, '2099-01-01', 'x', 1);
        DELETE FROM orders WHERE id = 9";
    pair.sql(script).exits(0).says("from the next transaction");
    pair.settle();
    let early = "orders WHERE id < 11 OR id = 100";
    assert_eq!(
        [pair.world.db.ids(early), pair.standby.ids(early), pair.backend.ids(early)],
        ["8 10 100", "8 10 100", "2 5 6 8 9 10 100"]
    );
    assert_eq!(
        (pair.backend.count("items WHERE order_id IN (2, 5, 6, 9)"), pair.world.db.count("items WHERE order_id < 8")),
        (8, 0)
    );
    pair.world.run("show DB").says("orders is aged");
    assert_eq!(pair.world.audit("--key 9")[0]["rule"], "DELETE FROM orders WHERE id = 9");
}

struct Sides(World, Database);

impl Sides {
    fn new(engine: Engine, more: &str) -> Self {
        let sides = Self(World::new(engine, &format!("{SHOP} {more}")), Database::new(engine));
        sides.1.execute(SHOP);
        sides
    }

    /// As if typed, so that it goes on after an error.
    fn type_in(&self, statements: &str) -> Ran {
        let mut session = self.0.start(&format!("sql DB --backend {}", self.1.url()), "");
        session.type_in(statements);
        session.wait()
    }
}

fn only_deletes_and_reads_work(engine: Engine) {
    let sides = Sides::new(engine, "CREATE TABLE log (id int)");
    let (db, mut writes) = (
        &sides.0.db,
        vec![
            "INSERT INTO log VALUES (1)",
            "UPDATE orders SET note = 'x'",
            "CREATE TABLE t (id int)",
            "DROP TABLE log",
            "DELETE FROM orders WHERE id = 2",
        ],
    );
    let on = "CREATE TRIGGER logged AFTER DELETE ON orders FOR EACH ROW";
    match engine {
        Engine::Sqlite => {
            db.execute(&format!("{on} WHEN old.id = 2 BEGIN INSERT INTO log VALUES (2); END"));
            writes.push("WITH x AS (SELECT 1) DELETE FROM items");
        }
        Engine::Postgres => {
            db.execute(&format!(
                "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO log VALUES (2); RETURN NULL; END $$;
                 {on} WHEN (old.id = 2) EXECUTE FUNCTION note(); CREATE PROCEDURE wipe() LANGUAGE sql AS 'DELETE FROM items'"
            ));
            writes.extend([
                "CALL wipe()",
                "WITH x AS (DELETE FROM items RETURNING 1) SELECT 1",
                "SELECT 1 AS id INTO t",
                "DO $$ BEGIN TRUNCATE items; END $$",
            ]);
        }
        _ => {
            db.execute(&format!("{on} IF old.id = 2 THEN INSERT INTO log VALUES (2); END IF"));
            db.execute("CREATE PROCEDURE wipe() DELETE FROM items; CREATE PROCEDURE make() CREATE TABLE t (id int); CREATE PROCEDURE finish() COMMIT");
            db.execute(
                "CREATE FUNCTION noted() RETURNS int DETERMINISTIC BEGIN INSERT INTO log VALUES (3); RETURN 1; END",
            );
            writes.extend(["CALL wipe()", "CALL make()", "CALL finish()", "SELECT noted()"]);
        }
    }
    let before = db.dump();
    for write in writes {
        let ran = sides.type_in(&format!("SET TRANSACTION DELETE CAPTURE NONE; BEGIN; DELETE FROM orders WHERE id = 1; {write}; DELETE FROM orders WHERE id = 3; COMMIT;"));
        assert!(
            ran.exits(1).says("rolled back").says("under DELETE CAPTURE NONE").stdout.matches("DELETE 1").count() == 1,
            "{write}"
        );
        db.assert_dump_is(&before);
    }
    sides.type_in("SET DELETE CAPTURE NOEN; DELETE FROM orders;").exits(1).says("deletes are refused");
    let reads = "SET DELETE CAPTURE NONE; BEGIN; DELETE FROM orders WHERE id = 1; SELECT qty, count(*) AS lines_left FROM items GROUP BY qty UNION SELECT 9, 9; COMMIT;";
    sides.type_in(reads).exits(0).says("lines_left").says("(3 rows)");
    assert_eq!((db.count("orders"), db.count("items")), (7, 14));
}

fn a_delete_needs_the_backends_receipt(engine: Engine) {
    let sides = Sides::new(
        engine,
        "CREATE TABLE pin (id int PRIMARY KEY, order_id int, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE SET NULL); INSERT INTO pin VALUES (1, 8)",
    );
    sides.1.execute("UPDATE items SET qty = 0 WHERE id = 21");
    let hidden = |statements: &str| sides.type_in(&format!("SET DELETE CAPTURE NONE; {statements}"));
    hidden("DELETE FROM orders WHERE id <= 2;").exits(1).says("the backend lacks 1");
    hidden("DELETE FROM orders WHERE id = 8;").exits(1).says("pin(order_id)");
    hidden("BEGIN; DELETE FROM orders WHERE id = 1;").exits(1).says("ended inside a transaction");
    assert_eq!(sides.0.db.count("items"), 16);
    hidden("DELETE FROM orders AS o WHERE o.id = 1; DELETE FROM orders WHERE id < 8 -- ;\n ORDER BY id DESC LIMIT 2;")
        .exits(0)
        .says("DELETE 2");
    hidden("BEGIN; DELETE FROM orders WHERE id = 3; SAVEPOINT s; DELETE FROM orders WHERE id = 4; ROLLBACK TO SAVEPOINT\nS /* undo */; COMMIT;").exits(0);
    assert_eq!(
        (sides.0.db.ids("orders"), sides.0.db.count("items"), sides.0.audit("--key 4").len()),
        ("2 4 5 8".to_owned(), 8, 0)
    );
}

fn no_slip_makes_a_delete_replicate(engine: Engine) {
    let sides = Sides::new(engine, "");
    // Only a delete that replicates can take this one.
    sides.1.execute("UPDATE orders SET note = 'other' WHERE id = 2");
    for (slip, reason) in [
        ("SET TRANSACTION DELETE CAPTURE NONE; DELETE FROM orders WHERE id = 2; ROLLBACK", "the backend lacks"),
        ("SET SESSION DELETE CAPTURE NONE", "deletes are refused"),
        ("BEGIN; SET DELETE CAPTURE NONE; COMMIT AND CHAIN", "starts inside another"),
        ("BEGIN; SET DELETE CAPTURE NONE; BEGIN", "starts inside another"),
        ("SET DELETE CAPTURE NONE; DELETE FROM items USING items JOIN orders ON orders.id = 1", "WHERE EXISTS"),
    ] {
        sides.type_in(&format!("{slip}; DELETE FROM orders WHERE id = 2; COMMIT;")).exits(1).says(reason);
        assert_eq!((sides.0.db.count("orders"), sides.0.db.count("items")), (8, 16), "{slip}");
    }
}

#[test]
fn a_condition_means_what_the_users_settings_say() {
    let sides = Sides::new(Engine::Postgres, "");
    let statements = "SET DateStyle = 'ISO, DMY'; SET DELETE CAPTURE NONE; BEGIN;
        DELETE FROM orders WHERE placed = '02/01/2010'; DELETE FROM orders USING items WHERE items.order_id = orders.id AND placed = '03/01/2010'; COMMIT;";
    sides.type_in(statements).exits(0);
    assert_eq!(sides.0.db.ids("orders"), "1 4 5 6 7 8");
}

#[test]
fn the_session_is_a_rust_api_too() {
    use rowsweep_engine::{Control, Failover, SqlSession, Tally, new_job};
    let sides = Sides::new(Engine::Sqlite, "");
    let (front, backend) = (rowsweep_db::open(&sides.0.db.url()).unwrap(), rowsweep_db::open(&sides.1.url()).unwrap());
    let (catalog, control) =
        (rowsweep_jobs::Catalog::open(&sides.0.path("catalog.db").to_string_lossy()).unwrap(), Control::default());
    let report = rowsweep_jobs::Runner::new(&control).record(
        &catalog,
        &Tally::new(new_job("cleanup", "sql", None)),
        |context| {
            let mut session = SqlSession::open(&*front, backend.into(), Failover::Session, context)?;
            let replies = session.execute_script("SET DELETE CAPTURE NONE; DELETE FROM orders WHERE id < 3")?;
            assert_eq!(replies[1].answer.affected, 2);
            Ok(())
        },
    );
    assert_eq!(report.unwrap().rows.deleted, 6);
}
