//! What `examples/` and the docs publish.

use std::process::Command;

use xtask::tools::{output, workspace};

use crate::support::{Engine, World, on_engines, setting};

on_engines!([sqlite: Sqlite, postgres: Postgres, mariadb: MariaDb, mysql: MySql] the_integration_platform_keeps_its_eleven_retentions);

/// Each table's columns and values besides `id`. `@` is a time, and `#` the id.
const ROWS: [(&str, &str, &str); 14] = [
    ("transaction_log", "flow_name, created_at, completed_at", "'ingest', @, @"),
    ("transaction_step", "transaction_id", "#"),
    ("execution_log", "created_at", "@"),
    ("edi_interchange", "created_at, acknowledged_at", "@, @"),
    ("edi_document", "interchange_id", "#"),
    ("idoc", "created_at", "@"),
    ("idoc_segment", "idoc_id", "#"),
    ("rule_result", "result_file, created_at", "'#.xml', @"),
    ("audit_trail", "created_at", "@"),
    ("event_log", "created_at", "@"),
    ("migration_log", "created_at", "@"),
    ("document_processing_log", "created_at", "@"),
    ("usage_record", "recorded_millis", "MILLIS"),
    ("repository_file", "flow_name, total_bytes, created_at, completed_at", "'ingest', 10, @, @"),
];

fn the_integration_platform_keeps_its_eleven_retentions(engine: Engine) {
    let folder = workspace().join("examples/integration-platform");
    let mut world = World::new(engine, &std::fs::read_to_string(folder.join("schema.sql")).unwrap());
    world.variables =
        vec![("PLATFORM_DATABASE_URL", world.db.url()), ("PLATFORM_DATA", world.path("data").display().to_string())];
    for (id, days) in [(1, 1000), (2, 20), (3, 1)] {
        let time = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days);
        for (table, columns, values) in ROWS {
            let values = values.replace('@', &time.strftime("'%F %T'").to_string()).replace('#', &id.to_string());
            world.db.execute(&format!(
                "INSERT INTO {table} (id, {columns}) VALUES ({id}, {})",
                values.replace("MILLIS", &time.as_millisecond().to_string())
            ));
        }
        world.put(&format!("data/rule-results/{id}.xml"), "<ok/>");
        world.put(&format!("data/repository/ingest/{id}/payload"), "payload");
    }
    let applied = world.run(&format!("apply {} --yes", folder.join("policies.toml").display())).exits(0);
    assert!(!applied.stdout.contains("could not"), "{}", applied.stdout);
    world.run("run --yes").exits(0);
    for (table, ..) in ROWS {
        assert_eq!(
            world.db.ids(table),
            if ["execution_log", "event_log"].contains(&table) { "3" } else { "2 3" },
            "{table}"
        );
    }
    assert_eq!((world.tree("data/rule-results").len(), world.tree("data/repository").len()), (2, 2));
    world.run("restore archive --to platform").exits(0);
    for (table, ..) in ROWS {
        assert_eq!(world.db.count(table), if table == "event_log" { 1 } else { 3 }, "{table}");
    }
    assert_eq!((world.tree("data/rule-results").len(), world.tree("data/repository").len()), (3, 3));
}

const SCHEMA: &str = "docs/policy.schema.json";

pub fn validate_policies(toml: &str) -> Result<(), String> {
    let script = "import json, sys, tomllib, jsonschema; jsonschema.validate(tomllib.loads(sys.argv[2]), json.load(open(sys.argv[1])))";
    let mut python = Command::new(setting("ROWSWEEP_TEST_PYTHON"));
    output(python.args(["-c", script]).arg(workspace().join(SCHEMA)).arg(toml))
        .map(drop)
        .map_err(|error| error.to_string())
}

#[test]
fn the_published_schema_is_current_and_tells_right_files_from_wrong() {
    let (world, published) = (World::new(Engine::Sqlite, ""), workspace().join(SCHEMA));
    assert!(
        world.run("export --schema").exits(0).stdout == std::fs::read_to_string(&published).unwrap(),
        "run: rowsweep export --schema > docs/policy.schema.json"
    );
    validate_policies(
        &std::fs::read_to_string(workspace().join("examples/integration-platform/policies.toml")).unwrap(),
    )
    .unwrap();
    for wrong in [
        "[defaults]\nlvie = '1d'",
        "[defaults]\naction = 'move'",
        "[policies.p]\naction = 'mvoe'",
        "[policies.p]\nlive = '1d'",
    ] {
        assert!(validate_policies(wrong).unwrap_err().contains("ValidationError"), "{wrong}");
    }
}
