//! Logins, TLS, sockets and poolers, on servers that are set up for each.

use xtask::servers::{Certificates, Flavor, MySqlServer, PgBouncer, PostgresServer};

use crate::support::{Database, Engine, OLD_ORDERS, SHOP, World, setting};

const PASSWORD: &str = r"p@s:s/w#r?d \ é";

fn plan(world: &World, url: &str, exit: i32) -> crate::support::Ran {
    let ran = world.run(&format!("plan '{url}' {OLD_ORDERS}")).exits(exit);
    assert!(!format!("{ran:?}").contains("w#r"));
    ran
}

#[test]
fn postgres_logins() {
    let files = Certificates::generate().unwrap();
    let tls = [
        "ssl=on".to_owned(),
        format!("ssl_cert_file={}", files.path("server.pem")),
        format!("ssl_key_file={}", files.path("server.key")),
    ];
    let server =
        PostgresServer::start(setting("ROWSWEEP_TEST_POSTGRES_BIN").as_ref(), &tls.each_ref().map(String::as_str))
            .unwrap();
    let mut world = World::around(Database::at(Engine::Postgres, &server.address()), SHOP);
    let (name, port) = (world.db.name.clone(), server.address().split_once(':').unwrap().1.to_owned());
    world.db.execute(&format!("SET password_encryption = 'scram-sha-256'; ALTER ROLE {name} PASSWORD '{PASSWORD}'"));
    server.allow_only("host all postgres 127.0.0.1/32 trust\nhostssl all all 127.0.0.1/32 scram-sha-256\nlocal all all scram-sha-256\n").unwrap();

    let (ours, theirs) = (files.path("ca.pem"), files.path("other-ca.pem"));
    for (host, options, exit, says) in [
        ("localhost", String::new(), 0, "75%"),
        ("localhost", "?sslmode=disable".to_owned(), 1, "pg_hba.conf"),
        ("localhost", "?sslmode=require".to_owned(), 0, "75%"),
        ("localhost", format!("?sslmode=verify-full&sslrootcert={ours}"), 0, "75%"),
        ("127.0.0.1", format!("?sslmode=verify-full&sslrootcert={ours}"), 1, "not valid for name"),
        ("127.0.0.1", format!("?sslmode=verify-ca&sslrootcert={ours}"), 0, "75%"),
        ("localhost", format!("?sslmode=verify-ca&sslrootcert={theirs}"), 1, "UnknownIssuer"),
        ("localhost", format!("?sslmode=require&sslrootcert={theirs}"), 1, "UnknownIssuer"),
        ("localhost", "?sslmode=verify-full".to_owned(), 2, "needs sslrootcert"),
    ] {
        plan(&world, &format!("postgresql://{name}:{PASSWORD}@{host}:{port}/{name}{options}"), exit).says(says);
    }
    plan(&world, &format!("postgresql://{name}:wrong@localhost:{port}/{name}"), 1)
        .says("password authentication failed");

    world.variables = vec![
        ("PGHOST", server.socket_folder()),
        ("PGPORT", port.clone()),
        ("PGUSER", name.clone()),
        ("PGPASSWORD", PASSWORD.to_owned()),
    ];
    plan(&world, "postgresql://", 0);
    world.variables = vec![("PGSSLMODE", "verify-full".to_owned()), ("PGSSLROOTCERT", ours)];
    let saved = format!(
        "# mine\r\nelsewhere:*:*:*:no\r\nlocalhost:{port}:*:{name}:{}\r\n",
        PASSWORD.replace('\\', "\\\\").replace(':', "\\:")
    );
    std::fs::write(world.path(".pgpass"), saved).unwrap();
    std::fs::write(world.path(".pg_service.conf"), format!("[shop]\nhost=localhost\nport={port}\nuser={name}\n"))
        .unwrap();
    plan(&world, "postgresql://?service=shop", 0);
    world.run(&format!("move postgresql://{name}@localhost:{port}/ {OLD_ORDERS} --to store --yes")).exits(0);
}

#[test]
fn mysql_logins() {
    let files = Certificates::generate().unwrap();
    let tls = [("ca", "ca.pem"), ("cert", "server.pem"), ("key", "server.key")]
        .map(|(option, file)| format!("--ssl-{option}={}", files.path(file)));
    for (engine, flavor) in [(Engine::MariaDb, Flavor::MariaDb), (Engine::MySql, Flavor::MySql)] {
        let server = MySqlServer::start(flavor, &tls.each_ref().map(String::as_str)).unwrap();
        let world = World::around(Database::at(engine, &server.address()), SHOP);
        let (name, port, escaped) =
            (&world.db.name, server.address().split_once(':').unwrap().1.to_owned(), PASSWORD.replace('\\', "\\\\"));
        for (user, needs) in [("far", "REQUIRE SSL"), ("near", "")] {
            world.db.execute(&format!("CREATE USER {user}@localhost IDENTIFIED BY '{escaped}' {needs}; GRANT SELECT, DELETE ON {name}.* TO {user}@localhost"));
        }
        let (ours, theirs) = (files.path("ca.pem"), files.path("other-ca.pem"));
        for (host, options, exit, says) in [
            ("localhost", String::new(), 0, if engine == Engine::MariaDb { "GRANT PROCESS" } else { "75%" }),
            ("localhost", "?ssl-mode=DISABLED".to_owned(), 1, "Access denied"),
            ("localhost", "?ssl-mode=required".to_owned(), 0, "75%"),
            ("localhost", format!("?ssl-mode=VERIFY_IDENTITY&ssl-ca={ours}"), 0, "75%"),
            ("127.0.0.1", format!("?ssl-mode=VERIFY_IDENTITY&ssl-ca={ours}"), 1, "not valid for name"),
            ("127.0.0.1", format!("?ssl-mode=VERIFY_CA&ssl-ca={ours}"), 0, "75%"),
            ("localhost", format!("?ssl-ca={theirs}"), 1, "UnknownIssuer"),
            ("localhost", "?tls=yes".to_owned(), 2, "unknown option tls"),
        ] {
            plan(&world, &format!("mysql://far:{PASSWORD}@{host}:{port}/{name}{options}"), exit).says(says);
        }
        let saved = format!(
            "[mysqld]\nuser = no\n\n[client]\nno-beep\nuser = near\npassword = \"{escaped}\" # ours\nsocket = {}\n",
            server.socket()
        );
        std::fs::write(world.path(".my.cnf"), saved).unwrap();
        world.run(&format!("move mysql:///{name} {OLD_ORDERS} --to store --yes")).exits(0);
        assert_eq!(world.db.count("items"), 4);
    }
}

#[test]
fn through_pgbouncer_in_transaction_mode() {
    for engine in [Engine::Postgres, Engine::PostgresOrdinary] {
        let world = World::new(engine, SHOP);
        let pooler =
            PgBouncer::start(&world.db.address, if engine == Engine::Postgres { "postgres" } else { &world.db.name })
                .unwrap();
        let (before, url) = (world.db.dump(), world.db.url().replace(&world.db.address, &pooler.address()));
        let running = world
            .start(&format!("move {url} {OLD_ORDERS} --batch-size 1 --to store --yes"), "after-commit=1*print(held)")
            .held();
        assert!(
            world.db.count("pg_stat_activity WHERE application_name = 'rowsweep' AND datname = current_database()") > 0
        );
        running.wait().exits(0);
        world.run(&format!("restore store --to {url}")).exits(0);
        world.db.assert_dump_is(&before);

        // The pooler's next client must find nothing of ours.
        let mut client = postgres::Client::connect(&url, postgres::NoTls).unwrap();
        for _ in 0..8 {
            let state = "SELECT current_setting('session_replication_role') || current_setting('lock_timeout')";
            assert_eq!(client.query_typed(state, &[]).unwrap()[0].get::<_, &str>(0), "origin0");
        }
        assert_eq!(world.db.count("pg_locks l JOIN pg_database d ON d.oid = l.database WHERE locktype = 'advisory' AND datname = current_database()"), 0);
    }
}
