//! `--detach` frees history from the live row that points into it.

use crate::support::{Engine, Shelf, World, numbers, on_every_engine};

on_every_engine!(
    a_kept_row_holds_back_only_what_it_must,
    a_chain_goes_and_comes_back,
    another_tables_references_come_back_if_still_null,
    a_crash_loses_no_reference,
    a_row_that_left_later_gets_its_reference_back
);

fn chain() -> String {
    format!(
        "CREATE TABLE reading (id int PRIMARY KEY, previous int, FOREIGN KEY (previous) REFERENCES reading (id));
         CREATE INDEX by_previous ON reading (previous);
         INSERT INTO reading SELECT i, NULL FROM {}; UPDATE reading SET previous = id - 1 WHERE id > 1",
        numbers(300)
    )
}

const OLD: &str = "reading --where 'id <= 290' --batch-size 50";
const MOVE: &str = "reading --where 'id <= 290' --batch-size 50 --detach reading";

fn a_chain_goes_and_comes_back(engine: Engine) {
    for shelf in [Shelf::Folder, Shelf::Tables(Engine::Sqlite)] {
        let world = World::new(engine, &chain()).archiving_to(shelf);
        let before = world.db.dump();
        world.run(&format!("plan DB {OLD}")).exits(0).says("--detach reading");
        world.run(&format!("plan DB {MOVE}")).exits(0).says("becomes NULL in the rows that stay: 1.");
        assert_eq!(world.move_(MOVE).exits(0).says("1 reference became NULL").rows("deleted"), 290);
        assert_eq!(world.db.ids("reading WHERE previous IS NULL"), "291");
        world.run("verify store").exits(0);
        world.restore().exits(0).says("Put back 1 of 1");
        world.db.assert_dump_is(&before);
    }
}

fn another_tables_references_come_back_if_still_null(engine: Engine) {
    let world = World::new(
        engine,
        "CREATE TABLE visit (site int, n int, PRIMARY KEY (site, n));
         CREATE TABLE lead_ (id int PRIMARY KEY, site int NOT NULL, n int, FOREIGN KEY (site, n) REFERENCES visit (site, n));
         CREATE TABLE bill (id int PRIMARY KEY, site int NOT NULL, n int NOT NULL, FOREIGN KEY (site, n) REFERENCES visit (site, n));
         INSERT INTO visit VALUES (1, 1), (1, 2), (1, 3), (1, 9); INSERT INTO lead_ VALUES (1, 1, 1), (2, 1, 1), (3, 1, 2), (4, 1, 3)",
    );
    world.move_("visit --all --detach bill").exits(1).says("can't be NULL");
    world.copy("visit --all --detach lead_ --with bill").exits(1).says("Only a move");
    world.hold("DB", "lead_", "id = 4");
    assert_eq!(world.move_("visit --where 'n < 9' --detach lead_").exits(0).rows("held"), 1);
    assert_eq!(world.db.ids("lead_ WHERE n IS NULL"), "1 2 3");
    world.db.execute("UPDATE lead_ SET n = 9 WHERE id = 2");
    world.restore().exits(0).says("Put back 2 of 3");
    assert_eq!(world.db.query("SELECT n FROM lead_ ORDER BY id"), ["1", "9", "2", "3"]);
}

fn a_crash_loses_no_reference(engine: Engine) {
    for failpoint in ["before-commit", "after-commit"] {
        let world = World::new(engine, &chain());
        let before = world.db.dump();
        world.start_move(MOVE, &format!("{failpoint}=panic")).wait().was_killed();
        world.move_(MOVE).exits(0);
        world.start("restore store --to DB", "after-restore-commit=panic").wait().was_killed();
        world.restore().exits(0);
        world.db.assert_dump_is(&before);
    }
}

fn a_row_that_left_later_gets_its_reference_back(engine: Engine) {
    let world = World::new(engine, &chain());
    let before = world.db.dump();
    let earlier = world.move_(MOVE).exits(0).json()["job"]["id"].take();
    let later = world.move_("reading --where 'id <= 295' --detach reading").exits(0).json()["job"]["id"].take();
    for run in [earlier, later] {
        world.run(&format!("restore store --to DB --run {run}")).exits(0);
    }
    world.db.assert_dump_is(&before);
    world.restore().exits(0);
    world.run("verify store --against DB").exits(0);
}

fn a_kept_row_holds_back_only_what_it_must(engine: Engine) {
    let world = World::new(
        engine,
        "CREATE TABLE t (id int PRIMARY KEY, previous int REFERENCES t (id));
         CREATE TABLE pin (id int PRIMARY KEY, t_id int REFERENCES t (id));
         INSERT INTO t VALUES (1, NULL); INSERT INTO t VALUES (2, 1); INSERT INTO pin VALUES (1, 2)",
    );
    assert_eq!(world.copy("t --all --keep pin").exits(0).rows("archived"), 1);
    world.move_("t --all --keep pin").exits(3);
    assert_eq!(world.db.ids("t"), "1 2");
    world.move_("t --all --keep pin --detach t").exits(0);
    assert_eq!(world.db.query("SELECT id, previous FROM t"), ["2|NULL"]);
}
