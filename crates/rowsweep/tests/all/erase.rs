//! An erasure leaves no byte of a person, and takes nobody else's rows.

use std::process::Command;

use crate::support::policies::{CONTENT, MOVE};
use crate::support::{Engine, Running, Shelf, World, files_under, on_both_catalogs, on_every_engine, setting};

on_both_catalogs!(the_audit_loses_keys_and_typed_values_and_still_shows_tampering);

on_every_engine!(
    nothing_is_left_in_the_store_or_the_catalog,
    archive_tables_lose_the_rows_too,
    keys_are_as_equal_as_the_database_says
);

/// All that is customer 5's has `zq5` in it.
const SHOP: &str = "
    CREATE TABLE customer (id int PRIMARY KEY, email varchar(40), referrer int, FOREIGN KEY (referrer) REFERENCES customer (id));
    CREATE TABLE orders (id varchar(20) PRIMARY KEY, customer_id int, state varchar(9), address varchar(40), FOREIGN KEY (customer_id) REFERENCES customer (id));
    CREATE TABLE line (id int PRIMARY KEY, order_id varchar(20) NOT NULL, note varchar(40), FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE);
    INSERT INTO customer VALUES (5, 'zq5@example.com', NULL), (6, 'six@example.com', NULL);
    INSERT INTO orders VALUES ('zq5-a', 5, 'closed', 'zq5 street'), ('zq5-b', 5, 'closed', 'zq5 road'), ('six-a', 6, 'closed', 'six street'), ('none', NULL, 'closed', 'shop');
    INSERT INTO line VALUES (1, 'zq5-a', 'gift for zq5'), (2, 'zq5-b', 'more zq5'), (3, 'six-a', 'plain');";
const ERASE: &str = "erase store customer --where 'id = 5' --yes --json";

/// The files under the working folder that have a text, raw or decoded.
fn traces(world: &World, text: &str) -> Vec<String> {
    let mut python = Command::new(setting("ROWSWEEP_TEST_PYTHON"));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/all/find_text.py")).arg(world.path("")).arg(text);
    Running::start(&mut python).wait().exits(0).stdout.lines().map(str::to_owned).collect()
}

fn nothing_is_left_in_the_store_or_the_catalog(engine: Engine) {
    let world = World::new(engine, SHOP);
    world.copy("orders --where \"address = 'zq5 street' OR state = 'closed'\"").exits(0);
    world.db.execute(
        "UPDATE orders SET address = 'zq5 lane' WHERE id = 'zq5-a'; UPDATE line SET note = 'other zq5' WHERE id = 1",
    );
    world.start_move("orders --all", "after-file-write=panic").wait().was_killed();
    world.move_("orders --where \"state = 'closed' OR address = 'zq5 road'\"").exits(0);
    for place in
        ["tables/", "hidden/", "runs/"].into_iter().chain(world.shared_catalog.is_none().then_some("catalog.db"))
    {
        assert!(traces(&world, "zq5").iter().any(|file| file.contains(place)), "{place}");
    }
    world.run("erase store customer --where \"email = 'zq5@example.com'\" --yes").exits(2).says("only by id");

    let certificate = world.run(ERASE).exits(0).json()["certificate"].take();
    assert_eq!([&certificate["tables"][1]["rows"], &certificate["tables"][1]["earlier_versions"]], [2, 1]);
    assert_eq!(traces(&world, "zq5"), [""; 0]);
    assert_eq!(
        [world.archived("SELECT id FROM orders ORDER BY 1"), world.archived("SELECT note FROM line")].concat(),
        ["none", "six-a", "plain"]
    );
    assert_eq!(world.run("show store --json").json()["erasures"][0], certificate);
    assert!(world.audit("--key six-a")[0]["rule"].as_str().unwrap().contains("'closed' OR address = '<erased>'"));
    world.run("audit --verify").exits(0);
    world.run("verify store").exits(0);
    assert_eq!(world.restore().exits(0).rows("loaded"), 3);
}

fn archive_tables_lose_the_rows_too(engine: Engine) {
    let world = World::new(Engine::Sqlite, SHOP).archiving_to(Shelf::Tables(engine));
    world.move_("customer --all --with orders").exits(0);
    world
        .run("erase store customer --where \"email LIKE 'zq5%'\" --yes")
        .exits(0)
        .says("Certificate")
        .says("not on the key");
    let archive = world.archive.as_ref().unwrap();
    assert_eq!(
        [archive.ids("customer_archive"), archive.ids("orders_archive"), archive.ids("line_archive")],
        ["6", "six-a", "3"]
    );
    if engine == Engine::Sqlite {
        let files = files_under(std::path::Path::new(&archive.url()).parent().unwrap());
        assert!(!files.iter().any(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("zq5")));
    }
    world.run("verify store").exits(0);
}

#[test]
fn files_go_too_even_after_a_crash() {
    for failpoint in ["after-erasure", "after-join", "after-publish"] {
        let world = World::of_transfers(Engine::Sqlite);
        world.put("repository/in/2/payload", "zq5 secret");
        world.apply_one(CONTENT, MOVE);
        world.start("run p --yes", "after-content-write=panic").wait().was_killed();
        world.run_policy("p").exits(0);
        assert!(traces(&world, "zq5 secret")[0].contains("packs/"));
        let erase = "erase store transfer --where 'id = 2' --yes";
        world.start(erase, &format!("{failpoint}=panic")).wait().was_killed();
        world.run(erase).exits(0).says("Certificate");
        assert_eq!([traces(&world, "zq5 secret"), traces(&world, "in/2/")].concat(), [""; 0]);
        world.restore().exits(0);
        assert_eq!(world.folders(), "1 3 4 5 6 7");
    }
}

#[test]
fn a_hold_keeps_its_rows_and_the_way_to_them() {
    let world = World::new(Engine::Sqlite, SHOP);
    world.move_("orders --all").exits(0);
    world.move_("customer --all").exits(0);
    let id = world.hold("store", "line", "id = 1");
    let erase = "erase store customer --where \"email = 'zq5@example.com'\" --yes --json";
    let partial = world.run(erase).exits(3);
    assert_eq!((partial.rows("deleted"), partial.rows("held"), partial.json().get("certificate")), (2, 3, None));
    world.run(&format!("hold release store {id}")).exits(0);
    assert_eq!(world.run(erase).exits(0).rows("deleted"), 3);
    assert_eq!(traces(&world, "zq5"), [""; 0]);
}

#[test]
fn other_peoples_rows_stay() {
    let comments = "CREATE TABLE comment (id int PRIMARY KEY, kind text, item_id int);
        INSERT INTO comment VALUES (1, 'Customer', 5), (2, 'Photo', 5); UPDATE customer SET referrer = 5 WHERE id = 6";
    let world = World::new(Engine::Sqlite, &format!("{SHOP} {comments}"));
    world.move_("orders --all").exits(0);
    // Another customer's order gets a key that is free again.
    world.db.execute(
        "INSERT INTO orders VALUES ('zq5-a', 6, 'new', 'six road'); INSERT INTO line VALUES (1, 'zq5-a', 'theirs')",
    );
    world.move_("orders --all").exits(0);
    world.move_("customer --all --with \"comment(item_id)=customer(id) where kind = 'Customer'\"").exits(0);
    world.move_("comment --all").exits(0);
    world.run(ERASE).exits(2).says("only some rows of comment(item_id) refer to customer");
    let erase = format!("{ERASE} --with \"comment(item_id)=customer(id) where kind = 'Customer'\"");
    world.run(&format!("{erase} --keep line --dry-run")).exits(0).says("line(order_id) was not followed");
    world.run(&erase).exits(0).says("customer(referrer) was not followed");
    let left = ["id FROM customer", "note FROM line ORDER BY 1", "id FROM comment"]
        .map(|rest| world.archived(&format!("SELECT {rest}")).join(" "));
    assert_eq!(left, ["6", "plain theirs", "2"]);
    world.run("erase store photo --where 'id = 5' --yes").exits(2).says("--with");
    world
        .run("erase store photo --where 'id = 5' --with \"comment(item_id)=photo(id) where kind = 'Photo'\" --yes")
        .exits(0);
    assert_eq!(world.shown("comment", "rows"), 0);
}

#[test]
fn a_hold_on_the_person_keeps_all_their_rows() {
    let world = World::new(Engine::Sqlite, SHOP);
    world.move_("orders --all").exits(0);
    world.move_("customer --all").exits(0);
    world
        .run("hold add store orders --where 'customer_id IN (SELECT id FROM customer)' --reason r")
        .exits(1)
        .says("subquery");
    world.hold("store", "customer", "id = 5");
    let partial = world.run(ERASE).exits(3);
    assert_eq!((partial.rows("deleted"), partial.rows("held")), (0, 5));
}

#[test]
fn a_declared_relation_is_followed_into_other_runs() {
    let world = World::new(
        Engine::Sqlite,
        &format!(
            "{SHOP} CREATE TABLE visit (id int PRIMARY KEY, who int); INSERT INTO visit VALUES (1, 5), (2, 5), (3, 6)"
        ),
    );
    world.move_("visit --where 'id <> 2'").exits(0);
    world.move_("customer --all --with orders --with 'visit(who)=customer(id)'").exits(0);
    // The subquery is about the customers' own rows, and not about references to them.
    world.run("erase store customer --where 'id = (SELECT min(id) FROM customer)' --yes").exits(0);
    assert_eq!(world.archived("SELECT id FROM visit"), ["3"]);
}

#[test]
fn an_optional_reference_is_not_guessed_at() {
    let tickets = "CREATE TABLE ticket (id int PRIMARY KEY, answered_by int REFERENCES customer (id));
        CREATE UNIQUE INDEX by_email ON customer (email);
        CREATE TABLE mail (id int PRIMARY KEY, address text NOT NULL REFERENCES customer (email));
        INSERT INTO ticket VALUES (1, 5); INSERT INTO mail VALUES (1, 'six@example.com')";
    let world = World::new(Engine::Sqlite, &format!("{SHOP} {tickets}"));
    ["orders", "ticket", "mail"].iter().for_each(|table| _ = world.move_(&format!("{table} --all")).exits(0));
    world.run(ERASE).exits(2).says("ticket(answered_by) is optional");
    world.run(&format!("{ERASE} --keep ticket")).exits(0).says("not on the key of mail(address)");
    assert_eq!([world.shown("ticket", "rows"), world.shown("orders", "rows")], [1, 2]);
}

#[test]
fn a_copy_goes_with_its_children_though_its_key_was_used_again() {
    let world = World::new(Engine::Sqlite, SHOP);
    world.copy("orders --all").exits(0);
    world
        .db
        .execute("DELETE FROM orders WHERE customer_id = 5; INSERT INTO orders VALUES ('zq5-a', 6, 'new', 'six road')");
    world.move_("orders --all").exits(0);
    world.run(ERASE).exits(0);
    assert_eq!(
        [world.archived("SELECT note FROM line"), world.archived("SELECT address FROM orders WHERE id = 'zq5-a'")]
            .concat(),
        ["plain", "six road"]
    );
}

fn the_audit_loses_keys_and_typed_values_and_still_shows_tampering(engine: Engine) {
    let world = World::new(engine, SHOP);
    world.move_("customer --where \"id IN (5, 6) AND email <> 'zq7@example.com'\" --with orders").exits(0);
    world.run("erase store customer --where \"email = 'zq7@example.com'\" --yes").exits(0);
    assert!(traces(&world, "zq7").is_empty() && !world.run("audit").stdout.contains("zq7"));
    world.run("audit --verify").exits(0);
    world.catalog().query("UPDATE audit SET rule = rule || ' OR false' WHERE entry = 1");
    world.run(ERASE).exits(0);
    assert!(world.audit("--key 6")[0]["rule"].as_str().unwrap().contains("id IN (<erased>, 6)"));
    world.run("audit --verify").exits(1).says("entry 1 was blanked");
}

#[test]
fn it_refuses_beside_a_job_at_work_or_a_stray_file() {
    let world = World::new(Engine::Sqlite, SHOP);
    let running = world.start_move("orders --all", "after-commit=print(held)").held();
    world.run(ERASE).exits(1).says("at work");
    running.wait().exits(0);
    let file = files_under(&world.path("store/tables/orders")).pop().unwrap();
    std::fs::copy(file, world.path("store/tables/orders/backup.parquet")).unwrap();
    world.run(ERASE).exits(1).says("backup.parquet");
}

#[test]
fn it_says_when_a_bucket_keeps_versions() {
    let server = xtask::servers::ObjectServer::minio().unwrap();
    let mut world = World::new(Engine::Sqlite, SHOP).archiving_to(Shelf::S3);
    world.variables = xtask::servers::s3_variables(&server.address());
    world.move_("orders --all").exits(0);
    assert!(!world.run(ERASE).exits(0).stdout.contains("versioning"));
    server.keep_versions().unwrap();
    world.run(&ERASE.replace('5', "6")).exits(0).says("The bucket has versioning");
}

fn keys_are_as_equal_as_the_database_says(engine: Engine) {
    const ICU: &str = "CREATE COLLATION no_accents (provider = icu, locale = '@colStrength=primary;colCaseLevel=yes', deterministic = false);";
    // The set-up, the key's type, the person's key, another way to refer to it, and a stranger's key.
    let cases = match engine {
        Engine::Sqlite => vec![
            ("", "INET", "10.0.0.1", "10.0.0.1", "10.0.0.10"),
            ("", "text COLLATE NOCASE", "Émile", "ÉMILE", "émile"),
            ("", "text COLLATE NOCASE", "al", "AL", "al "),
            ("", "text COLLATE RTRIM", "al", "al  ", "AL"),
        ],
        Engine::MySql => vec![("", "varchar(20) COLLATE utf8mb4_0900_ai_ci", "josé", "JOSE", "josé ")],
        Engine::MariaDb => vec![("", "varchar(20) COLLATE utf8mb4_general_ci", "josé", "JOSE ", "josef")],
        Engine::PostgresNewest => vec![("", "char(9)", "al", "al ", "AL")],
        Engine::Postgres | Engine::PostgresOrdinary => vec![(ICU, "text COLLATE no_accents", "al", "al", "AL")],
    };
    for (setup, key, own, reference, stranger) in cases {
        let world = World::new(
            engine,
            &format!(
                "{setup} CREATE TABLE person (k {key} PRIMARY KEY, n int);
             CREATE TABLE note (id int PRIMARY KEY, k {key}, FOREIGN KEY (k) REFERENCES person (k) ON DELETE CASCADE);
             INSERT INTO person VALUES ('0a', 0), ('{own}', 1), ('{stranger}', 2);
             INSERT INTO note VALUES (1, '{own}'), (2, '{reference}'), (3, '{stranger}')"
            ),
        );
        world.move_("person --all").exits(0);
        world.run("erase store person --where 'n = 1' --yes").exits(0);
        assert_eq!(world.archived("SELECT id FROM note"), ["3"], "{key}");
    }
}
