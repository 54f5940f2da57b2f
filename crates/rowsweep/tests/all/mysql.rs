//! What only MySQL and MariaDB have.

use crate::support::{Database, Engine, OLD_ORDERS, SHOP, World, numbers};

const BOTH: [Engine; 2] = [Engine::MariaDb, Engine::MySql];

/// The database's URL for a new user who has only these privileges on it.
fn as_user_with(world: &World, privileges: &str) -> String {
    let name = &world.db.name;
    world.db.execute(&format!("CREATE USER {name}@localhost; GRANT {privileges} ON {name}.* TO {name}@localhost"));
    world.db.url().replace("root@", &format!("{name}@"))
}

#[test]
fn a_keyless_table_is_copied_but_not_moved() {
    for engine in BOTH {
        let schema = "CREATE TABLE hit (page varchar(9), n int, UNIQUE KEY (n));";
        let world = World::new(engine, &format!("{schema} INSERT INTO hit VALUES ('a', NULL), ('a', NULL), ('b', 1)"));
        world.move_("hit --all").exits(1).says("add one, or use copy");
        for _ in 0..2 {
            assert_eq!(world.copy("hit --all").exits(0).rows("archived"), 3);
        }
        let other = Database::new(engine);
        other.execute(schema);
        for _ in 0..2 {
            world.restore_into(&other).exits(0);
            other.assert_dump_is(&world.db.dump());
        }
    }
}

#[test]
fn tables_that_would_not_roll_back_or_let_go_are_refused() {
    for engine in BOTH {
        let world = World::new(engine, "CREATE TABLE t (id int PRIMARY KEY) ENGINE = MyISAM; INSERT INTO t VALUES (1)");
        world.round_trip("t --all", 1, "t=1").says("ENGINE = InnoDB");
        world.copy("t --all").exits(0);
        world.move_("t --where 'id = 1 /*! ) OR (1 */'").exits(2).says("executable comment");
    }
    let world = World::new(
        Engine::MariaDb,
        "CREATE TABLE t (id int PRIMARY KEY) WITH SYSTEM VERSIONING; INSERT INTO t VALUES (1)",
    );
    world.round_trip("t --all", 1, "t=1").says("system-versioned");
}

#[test]
fn a_key_from_a_schema_that_the_user_cannot_see_is_respected() {
    for engine in BOTH {
        let (world, other) = (World::new(engine, SHOP), Database::new(engine));
        other.execute(&format!(
            "CREATE TABLE `odd-name` (id int PRIMARY KEY, order_id int, FOREIGN KEY (order_id) REFERENCES {}.orders (id) ON DELETE CASCADE);
             INSERT INTO `odd-name` VALUES (1, 1), (2, 7)",
            world.db.name
        ));
        let url = as_user_with(&world, "ALL");
        world.db.execute(&format!("GRANT PROCESS ON *.* TO {}@localhost", world.db.name));
        world
            .run(&format!("purge {url} {OLD_ORDERS} --yes"))
            .exits(1)
            .says(&format!("GRANT SELECT ON `{}`.`odd-name`", other.name));
        world.round_trip(OLD_ORDERS, 0, &format!("{}.`odd-name`=1", other.name));
        assert_eq!(other.count("`odd-name`"), 2);
    }
}

#[test]
fn a_trigger_that_the_user_cannot_see_is_noticed() {
    for engine in BOTH {
        let trigger = "CREATE TABLE trail (id int); CREATE TRIGGER t AFTER DELETE ON items FOR EACH ROW INSERT INTO trail VALUES (old.id)";
        let world = World::new(engine, &format!("{SHOP} {trigger}"));
        let line = format!("move {} {OLD_ORDERS} --to store --yes", as_user_with(&world, "SELECT, DELETE"));
        world.run(&line).exits(1).says("--triggers fire");
        assert_eq!(world.db.count("trail"), 0);
        world.run(&format!("{line} --triggers fire")).exits(0);
        assert_eq!(world.db.count("trail"), 12);
    }
}

#[test]
fn a_lock_on_a_live_row_stops_nothing() {
    for engine in BOTH {
        let world = World::new(engine, SHOP);
        let mut holder = world.db.connect();
        holder.query("BEGIN; UPDATE orders SET note = 'mine' WHERE id = 7; UPDATE items SET qty = 0 WHERE id = 70");
        assert_eq!(world.move_(&format!("{OLD_ORDERS} --retries 0")).exits(0).rows("deleted"), 18);
    }
}

#[test]
fn keys_of_awkward_types_and_collations() {
    for engine in BOTH {
        let world = World::new(
            engine,
            &format!(
                "SET sql_mode = 'NO_AUTO_VALUE_ON_ZERO';
                 CREATE TABLE counter (id bigint unsigned AUTO_INCREMENT PRIMARY KEY); INSERT INTO counter VALUES (0), (18446744073709551614);
                 CREATE TABLE person (name varchar(9) CHARACTER SET latin1 PRIMARY KEY); INSERT INTO person VALUES ('Zoë'), ('a\\\\''b');
                 CREATE TABLE pet (id binary(2) PRIMARY KEY, owner varchar(9) CHARACTER SET latin1, FOREIGN KEY (owner) REFERENCES person (name) ON DELETE CASCADE);
                 INSERT INTO pet VALUES (X'00ff', 'ZOË '), (X'2700', 'A\\\\''B');
                 CREATE TABLE graded (grade enum('z', 'a'), n int, PRIMARY KEY (grade, n)); INSERT INTO graded SELECT 1 + i % 2, i FROM {}",
                numbers(300)
            ),
        );
        world.round_trip("counter --all", 0, "counter=0");
        world.round_trip("person --all --batch-size 1", 0, "person=0, pet=0");
        world.round_trip("graded --all", 0, "graded=0");
    }
}

#[test]
fn a_value_near_the_packet_limit() {
    for engine in BOTH {
        let world = World::new(
            engine,
            "CREATE TABLE t (id int PRIMARY KEY, body longblob); INSERT INTO t VALUES (1, REPEAT(X'00ff27', 4000000))",
        );
        let digest = || world.db.query("SELECT SHA2(body, 256) FROM t");
        let before = digest();
        world.move_("t --all").exits(0);
        world.restore().exits(0);
        assert_eq!(digest(), before);
    }
}

#[test]
fn partitioned_tables() {
    for engine in BOTH {
        let table = format!(
            "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 3; INSERT INTO t SELECT i FROM {}",
            numbers(20)
        );
        World::new(engine, &table).round_trip("t --where 'id > 5'", 0, "t=5");
    }
}

#[test]
fn a_user_of_one_table_leaves_no_orphans_in_another() {
    for engine in BOTH {
        let world = World::new(engine, SHOP);
        let url = as_user_with(&world, "USAGE");
        world.db.execute(&format!("GRANT SELECT, DELETE ON orders TO {}@localhost", world.db.name));
        world.run(&format!("purge {url} {OLD_ORDERS} --yes")).exits(1).says("SELECT");
        assert_eq!(world.db.count("orders"), 8);
    }
}
