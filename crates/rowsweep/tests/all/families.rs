//! Which rows go with a root, and which hold it back.

use crate::support::{Database, Engine, OLD_ORDERS, SHOP, World, numbers, on_every_engine, where_keyless_rows_move};

on_every_engine!(
    a_referenced_family_stays_until_a_flag_settles_it,
    conditions_divide_a_relation,
    a_declared_relation_is_followed_and_suggested,
    root_rows_go_only_by_the_rule_unless_named,
    chains_and_cycles_go_in_one_run,
    a_child_may_hold_another_family,
    composite_and_text_keys,
    a_large_family_is_streamed_whole,
    triggers_are_the_users_choice,
    a_trigger_may_not_delete_what_is_not_archived,
    a_childs_trigger_does_not_change_what_is_archived_or_restored,
    purge_deletes_families_with_no_store,
    random_graphs_leave_exactly_what_is_held,
);

where_keyless_rows_move!(a_row_that_two_families_share_goes_once);

const REFUNDS: &str = "
    CREATE TABLE refunds (id int PRIMARY KEY, order_id int REFERENCES orders (id) ON DELETE SET NULL, settled int);
    INSERT INTO refunds VALUES (1, 2, 1), (2, 3, NULL), (3, 7, 1);";

fn a_referenced_family_stays_until_a_flag_settles_it(engine: Engine) {
    let world = World::new(engine, &format!("{SHOP} {REFUNDS}"));
    let plan = world.run(&format!("plan DB {OLD_ORDERS}")).exits(0);
    plan.says("2 rows of orders stay: refunds(order_id) refers to them. Add --with refunds, or --keep refunds, or --detach refunds.");
    let moved = world.round_trip(OLD_ORDERS, 3, "orders=4, items=8, refunds WHERE order_id IS NULL=0");
    assert_eq!(
        (moved.errors(), &moved.json()["job"]["status"]),
        (vec!["orders referenced 2".to_owned()], &"partial".into())
    );
    let kept = world.round_trip(&format!("{OLD_ORDERS} --keep refunds"), 0, "orders=4, refunds=3");
    assert_eq!((kept.rows("kept"), kept.errors().len()), (2, 0));
    world.round_trip(&format!("{OLD_ORDERS} --with refunds"), 0, "orders=2, refunds=1");
    world.round_trip(&format!("{OLD_ORDERS} --with-all"), 0, "orders=2, refunds=1");
}

fn conditions_divide_a_relation(engine: Engine) {
    let world = World::new(engine, &format!("{SHOP} {REFUNDS} UPDATE items SET qty = NULL WHERE id = 51"));
    world.round_trip(&format!("{OLD_ORDERS} --with 'refunds where settled = 1'"), 3, "orders=3, refunds=2");
    world.round_trip(
        &format!("{OLD_ORDERS} --with refunds --keep 'refunds where settled is null'"),
        0,
        "orders=3, refunds=2",
    );
    world.round_trip(&format!("{OLD_ORDERS} --with refunds --keep 'items where qty is null'"), 0, "orders=3, items=6");
    assert_eq!(world.copy(&format!("{OLD_ORDERS} --keep 'items where qty is null'")).exits(0).rows("archived"), 15);
}

fn a_declared_relation_is_followed_and_suggested(engine: Engine) {
    let world = World::new(
        engine,
        &format!(
            "{SHOP} CREATE TABLE notes (id int PRIMARY KEY, order_id int); INSERT INTO notes VALUES (1, 1), (2, 7);
             CREATE TABLE tags (id int PRIMARY KEY, item_type varchar(9), item_id varchar(9));
             INSERT INTO tags VALUES (1, 'Order', '1'), (2, 'Clip', '1'), (3, 'Order', '8'), (4, 'Order', 'x1');"
        ),
    );
    world
        .run(&format!("plan DB {OLD_ORDERS}"))
        .exits(0)
        .says("--with 'notes(order_id)=orders(id)'")
        .says("tags(item_id)=orders(id) where item_type");
    world.move_(&format!("{OLD_ORDERS} --with notes")).exits(1).says("spell it out");
    let with_tags = "--with \"tags(item_id)=orders(id) where item_type = 'Order'\"";
    world.round_trip(&format!("{OLD_ORDERS} --with 'notes(order_id)=orders(id)' {with_tags}"), 0, "notes=1, tags=3");
    world.round_trip(&format!("{OLD_ORDERS} --keep 'notes(order_id)=orders(id)'"), 0, "orders=3, notes=2");
}

fn root_rows_go_only_by_the_rule_unless_named(engine: Engine) {
    let world = World::new(
        engine,
        "CREATE TABLE post (id int PRIMARY KEY, reply_to int REFERENCES post (id) ON DELETE CASCADE, old int);
         INSERT INTO post VALUES (1, NULL, 1), (2, 1, 1), (3, 2, 0), (4, NULL, 1), (5, 4, 1), (6, NULL, 0);",
    );
    world.round_trip("post --where 'old = 1' --with-all --batch-size 1", 3, "post=4");
    assert_eq!(world.copy("post --all --with post --batch-size 1").exits(0).rows("archived"), 6);
    world.round_trip("post --where 'old = 1' --with post --batch-size 1", 0, "post=1");
}

fn chains_and_cycles_go_in_one_run(engine: Engine) {
    let schema = "CREATE TABLE link (id int PRIMARY KEY, next_id int REFERENCES link (id), old int); CREATE INDEX by_next ON link (next_id);";
    // A chain that points down, one that points up and that a live row holds, and a ring larger than a batch.
    let world = World::new(
        engine,
        &format!(
            "{schema} {} INSERT INTO link SELECT i, CASE WHEN i IN (1, 600) THEN NULL WHEN i <= 300 THEN i - 1 WHEN i = 700 THEN 601 ELSE i + 1 END, 1 FROM {};
             INSERT INTO link VALUES (1000, 401, 0);",
if engine.is_mysql() { "SET foreign_key_checks = 0;" } else { "" },
            numbers(700)
        ),
    );
    let arguments = "link --where 'old = 1' --batch-size 30";
    assert_eq!(world.run(&format!("plan DB {arguments} --json")).json()["tables"][0]["going"]["rows"], 500);
    assert_eq!(world.round_trip(arguments, 3, "link=201").errors(), ["link referenced 200"]);

    world.copy("link --all --batch-size 30").exits(0);
    let other = Database::new(engine);
    other.execute(schema);
    assert_eq!(world.restore_into(&other).exits(0).rows("loaded"), 701);
}

fn a_child_may_hold_another_family(engine: Engine) {
    let world = World::new(
        engine,
        &format!(
            "{SHOP} ALTER TABLE items ADD COLUMN replaces int REFERENCES items (id);
             UPDATE items SET replaces = CASE id WHEN 20 THEN 10 WHEN 30 THEN 41 WHEN 40 THEN 31 WHEN 70 THEN 60 WHEN 61 THEN 50 END"
        ),
    );
    world.move_(&format!("{OLD_ORDERS} --batch-size 1")).exits(3).says("items(replaces) refers to their items");
    assert_eq!(world.db.ids("orders"), "5 6 7 8");
    assert_eq!(world.restore().exits(0).rows("loaded"), 12);
}

fn a_row_that_two_families_share_goes_once(engine: Engine) {
    let world = World::new(
        engine,
        &format!(
            "{SHOP} CREATE TABLE swaps (old_id int REFERENCES orders (id) ON DELETE CASCADE, new_id int REFERENCES orders (id) ON DELETE CASCADE);
             INSERT INTO swaps VALUES (1, 2), (1, 2), (3, 3), (4, 7), (7, 8);"
        ),
    );
    world.run(&format!("plan DB {OLD_ORDERS} --workers 4")).says("--workers is lowered to 1");
    world.copy(&format!("{OLD_ORDERS} --batch-size 1")).exits(0);
    assert_eq!(world.shown("swaps", "rows"), 4);
    world.round_trip(&format!("{OLD_ORDERS} --batch-size 1"), 0, "orders=2, swaps=1");
    assert_eq!(world.shown("swaps", "rows"), 4);
}

fn composite_and_text_keys(engine: Engine) {
    let world = World::new(
        engine,
        r#"CREATE TABLE doc (tenant varchar(20) NOT NULL, n int NOT NULL, code varchar(9) NOT NULL UNIQUE, old int, PRIMARY KEY (tenant, n));
           CREATE TABLE page (tenant varchar(20) NOT NULL, n int NOT NULL, p int NOT NULL, PRIMARY KEY (tenant, n, p), FOREIGN KEY (tenant, n) REFERENCES doc (tenant, n));
           CREATE TABLE stamp (id int PRIMARY KEY, code varchar(9) REFERENCES doc (code) ON DELETE CASCADE);
           INSERT INTO doc VALUES ('o''x', 1, 'a', 1), ('"{,}', 1, 'b', 1), ('NULL', 2, 'c', 1), ('', 1, 'd', 1), ('é?', 1, 'e', 1), ('o''x', 2, 'f', 0);
           INSERT INTO page SELECT tenant, n, 1 FROM doc UNION ALL SELECT tenant, n, 2 FROM doc;
           INSERT INTO stamp VALUES (1, 'a'), (2, 'f'), (3, NULL);"#,
    );
    world.round_trip("doc --where 'old = 1' --batch-size 2", 0, "doc=1, page=2, stamp=2");
}

fn a_large_family_is_streamed_whole(engine: Engine) {
    let world = World::new(
        engine,
        &format!(
            "{SHOP} CREATE TABLE scans (id int PRIMARY KEY, order_id int NOT NULL REFERENCES orders (id) ON DELETE CASCADE, body text);
             INSERT INTO scans SELECT i, 2, '{}' FROM {};",
            "x".repeat(10_000),
            numbers(3500)
        ),
    );
    world.start_move(OLD_ORDERS, "after-check=panic").wait().was_killed();
    assert!([0, 3500].contains(&world.db.count("scans")));
    world.move_(OLD_ORDERS).exits(0);
    assert_eq!([world.db.count("scans"), world.shown("scans", "rows")], [0, 3500]);
    world.restore().exits(0);
    assert_eq!(world.db.count("scans WHERE length(body) = 10000"), 3500);
}

fn with_trigger(engine: Engine, event: &str, statement: &str) -> World {
    let trigger = match engine {
        Engine::Sqlite => format!("CREATE TRIGGER on_removal AFTER {event} ON items BEGIN {statement}; END"),
        Engine::MariaDb | Engine::MySql => {
            format!("CREATE TRIGGER on_removal AFTER {event} ON items FOR EACH ROW {statement}")
        }
        _ => format!(
            "CREATE FUNCTION react() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NULL; END $$;
             CREATE TRIGGER on_removal AFTER {event} ON items FOR EACH ROW EXECUTE FUNCTION react()"
        ),
    };
    World::new(engine, &format!("{SHOP} CREATE TABLE trail (id int); INSERT INTO trail VALUES (10); {trigger}"))
}

fn triggers_are_the_users_choice(engine: Engine) {
    let world = with_trigger(engine, "DELETE", "INSERT INTO trail VALUES (old.id)");
    world.move_(OLD_ORDERS).exits(1).says("would fire the trigger on_removal on items").says("--triggers");
    world.copy(OLD_ORDERS).exits(0);
    let skipping = format!("{OLD_ORDERS} --triggers skip");
    match engine {
        Engine::PostgresOrdinary | Engine::MariaDb | Engine::MySql => {
            world.round_trip(&skipping, 1, "items=16").says("triggers can't be skipped")
        }
        _ => world.round_trip(&skipping, 0, "items=4, trail=1"),
    };
    world.move_(&format!("{OLD_ORDERS} --triggers fire")).exits(0);
    assert_eq!([world.db.count("items"), world.db.count("trail")], [4, 13]);
}

fn a_trigger_may_not_delete_what_is_not_archived(engine: Engine) {
    let world = with_trigger(engine, "DELETE", "DELETE FROM trail WHERE id = old.id");
    world.round_trip(&format!("{OLD_ORDERS} --triggers fire"), 1, "orders=8, trail=1").says("nothing has archived");
}

fn a_childs_trigger_does_not_change_what_is_archived_or_restored(engine: Engine) {
    let world = with_trigger(engine, "DELETE", "UPDATE orders SET note = 'emptied' WHERE id = old.order_id");
    world.round_trip(&format!("{OLD_ORDERS} --triggers fire"), 0, "orders=2");
    let world = with_trigger(engine, "INSERT", "UPDATE orders SET note = 'filled' WHERE id = new.order_id");
    world.move_(OLD_ORDERS).exits(0);
    world.run("restore store --to DB --triggers fire").exits(1).says("a trigger changed restored rows of orders");
    assert_eq!(world.db.count("orders"), 2);
}

fn purge_deletes_families_with_no_store(engine: Engine) {
    let world = World::new(engine, &format!("{SHOP} {REFUNDS}"));
    let purged = world.run(&format!("purge DB {OLD_ORDERS} --yes --json")).exits(3);
    assert_eq!([purged.rows("deleted"), purged.rows("archived"), purged.rows("kept")], [12, 0, 2]);
    assert_eq!((world.db.ids("orders").as_str(), world.db.count("items")), ("2 3 7 8", 8));
}

/// Roots and children refer to each other at random. A family must stay if, and only if, a staying one leads to it.
fn random_graphs_leave_exactly_what_is_held(engine: Engine) {
    const ROOTS: usize = 40;
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut target = || (random.u8(0..10) < 4).then(|| random.usize(0..ROOTS));
        let edges: Vec<[Option<usize>; 2]> = (0..ROOTS).map(|_| [target(), target()]).collect();
        let mut stays: Vec<bool> = (0..ROOTS).map(|_| random.u8(0..10) < 2).collect();
        let world = World::new(
            engine,
            "CREATE TABLE root (id int PRIMARY KEY, old int, child_id int);
             CREATE TABLE child (id int PRIMARY KEY, root_id int NOT NULL REFERENCES root (id) ON DELETE CASCADE, other_id int REFERENCES child (id));
             ALTER TABLE root ADD COLUMN other_id int REFERENCES root (id) ON DELETE SET NULL;",
        );
        let sql = |target: Option<usize>| target.map_or("NULL".to_owned(), |id| id.to_string());
        (0..ROOTS).for_each(|id| {
            world.db.execute(&format!(
                "INSERT INTO root (id, old) VALUES ({id}, {}); INSERT INTO child VALUES ({id}, {id}, NULL)",
                u8::from(!stays[id])
            ))
        });
        for (id, [root, child]) in edges.iter().enumerate() {
            world.db.execute(&format!(
                "UPDATE root SET other_id = {} WHERE id = {id}; UPDATE child SET other_id = {} WHERE id = {id}",
                sql(*root),
                sql(*child)
            ));
        }
        let live = stays.iter().filter(|stays| **stays).count();
        while let Some(held) =
            (0..ROOTS).filter(|&id| stays[id]).flat_map(|id| edges[id]).flatten().find(|&target| !stays[target])
        {
            stays[held] = true;
        }
        let staying: Vec<String> = (0..ROOTS).filter(|&id| stays[id]).map(|id| id.to_string()).collect();
        let left = format!("root={0}, root WHERE id IN ({1})={0}", staying.len(), staying.join(","));
        let moved = world.round_trip(
            &format!("root --where 'old = 1' --batch-size {}", 1 + 3 * seed),
            if staying.len() > live { 3 } else { 0 },
            &left,
        );
        assert_eq!(moved.rows("kept") as usize, staying.len() - live);
    }
}
