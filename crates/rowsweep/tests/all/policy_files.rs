//! Reading policy files, ours and other tools'.

use serde_json::{Value, json};

use crate::support::policies::{CONTENT, DATASET, MOVE, TRANSFERS, policy};
use crate::support::{Engine, World};

fn exported(world: &World) -> Value {
    world.run("export --json").exits(0).json()
}

fn applied() -> World {
    let world = World::of_transfers(Engine::Sqlite);
    world.apply_one(CONTENT, MOVE);
    world
}

#[test]
fn apply_shows_what_changes_and_asks_and_export_prints_it_back() {
    let world = World::of_transfers(Engine::Sqlite);
    world.put("conf/p.toml", format!("{DATASET}{}{}", CONTENT.replace("root = \"", "root = \"../"), policy("p", MOVE)));
    world.run("apply conf/p.toml").exits(1).says("added   policies.p").says("8 rows").says("--yes");
    assert_eq!(world.run("apply conf/p.toml --dry-run --json").exits(0).json()["policies"][0]["due"]["rows"], 4);
    assert_eq!(exported(&world), json!({}));
    world.run("apply conf/p.toml --yes").exits(0);
    assert_eq!(exported(&world)["databases"]["app"]["url"], "${TEST_DATABASE}");
    for (line, file) in [("export", "again.toml"), ("export --json", "again.json")] {
        world.put(file, world.run(line).exits(0).stdout);
        world.run(&format!("apply {file}")).exits(0).says("Nothing changes");
    }
    assert_eq!(world.run_policy("p").exits(0).files("removed"), 8);
    world.apply(DATASET).exits(0).says("removed policies.p");
}

#[test]
fn a_wrong_file_changes_nothing_and_the_error_has_its_line() {
    let world = applied();
    let before = exported(&world);
    // What follows the dataset starts at line 13.
    for (rest, line, words) in [
        ("lvie = '3d'", 13, "Did you mean live?"),
        ("live = '6m'", 13, "minutes or months"),
        ("live = 90", 13, "unit"),
        ("live = '3d'\nlive = '4d'", 14, "duplicate"),
        ("live = “3d”", 13, "typographic"),
        ("action = 'move'", 13, "Put it in a policy"),
        ("timezone = 'Berlin'", 13, "time zone"),
        ("batch_size = 0", 13, "at least 1"),
        ("batch_size = -1", 13, "whole number"),
        ("window = '1-5'", 13, "not a window"),
        ("schedule = '0 25 * * *'", 13, "not a schedule"),
        ("content = [\n{ root = 'a', path = '../{id}' }]", 14, "lead down"),
        ("content = [{ root = 'a', pth = '{id}' }]", 13, "Did you mean path?"),
        ("[polices.p]", 13, "Did you mean policies?"),
        ("[[policies]]\nname = 'p'", 13, "[policies.NAME]"),
        ("[policies.p]\ndataset = 'transfers'", 13, "what it does"),
        ("[policies.p]\ndataset = 'transfer'", 14, "Did you mean transfers?"),
        ("[policies.p]\ndataset = 'transfers'\naction = 'mvoe'", 15, "Did you mean move?"),
        ("[policies.p]\ndataset = 'transfers'\naction = 'move'\nall = true", 13, "needs the key to"),
        ("[policies.p]\ndataset = 'transfers'\naction = 'move'\nto = 'clod'", 16, "Did you mean cold?"),
        ("[policies.p]\ndataset = 'transfers'\naction = 'purge'\nto = 'cold'", 16, "no effect"),
        (
            "[policies.p]\ndataset = 'transfers'\naction = 'purge'\nafter_create = '1d'\nafter_complete = '1d'",
            17,
            "exclude each other",
        ),
        ("[policies.p]\ndataset = 'transfers'\naction = 'purge'\nwhere = 'nothing = 1'", 13, "nothing"),
        ("[policies.p]\nenabled = 'false'", 14, "true or false"),
        (
            "[notify]\nsmtp = 'smtp://localhost'\nfrom = 'a@example.com'\nto = 'b@example.com, c@example.com'",
            16,
            "one mail address",
        ),
        ("[databases.b]\nurl = 'postgresql://me:hunter2@127.0.0.1:1/shop'", 14, "${NAME}"),
        ("[databases.b]\nurl = \"postgresql://me:hunter2@127.0.0.1:1/shop", 14, "not TOML"),
        ("[databases]\nb = 'postgresql://me:hunter2@127.0.0.1:1/shop'", 14, "a table with a url"),
    ] {
        let ran =
            world.apply(&format!("{DATASET}{rest}")).exits(1).says(&format!("policies.toml, line {line}:")).says(words);
        assert!(!ran.stderr.contains("hunter2"), "{}", ran.stderr);
    }
    for (text, words) in [
        ("{\n\"defaults\": {\n\"lvie\": \"3d\"}}", "line 3: defaults.lvie"),
        ("{\"defaults\": {\"live\": \"3d\",\n\"live\": \"4d\"}}", "line 2: defaults.live: this key is given twice"),
        ("{\n\"defaults\": {,}}", "line 2: this is not JSON"),
        (&format!("{{\"a\": {}", "[".repeat(100_000)), "not JSON"),
        (&format!("a = {}", "[".repeat(100_000)), "not TOML"),
        (&"#\n".repeat(1 << 20), "larger than 1 MB"),
        ("\n", "is empty"),
    ] {
        world.apply(text).exits(1).says(words);
    }
    assert_eq!(exported(&world), before);
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let world = World::new(Engine::Sqlite, TRANSFERS);
    let toml =
        format!("# Größe\n{DATASET}{}", policy("p", &format!("{MOVE}\nwhere = \"\"\"\nflow <> 'ü'\nAND id > 0\"\"\"")));
    world.apply(&toml).exits(0);
    for text in [toml.clone(), world.run("export --json").stdout] {
        let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        for bytes in [text.clone().into_bytes(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
            world.put("saved", bytes);
            world.run("apply saved").exits(0).says("Nothing changes");
        }
    }
    world.put("saved", toml.chars().map(|c| c as u8).collect::<Vec<u8>>());
    world.run("apply saved").exits(1).says("line 1: this is not UTF-8");
}

#[test]
fn deltafis_policies_join_those_of_a_dataset() {
    let world = applied();
    let export = json!({
        "timedPolicies": [
            {"id": "1", "name": "big ones", "enabled": true, "locked": false, "flow": "in", "afterCreate": null, "afterComplete": "PT1H",
             "minBytes": 1000, "deleteMetadata": false, "__typename": "TimedDeletePolicy"},
            {"name": "all", "enabled": true, "flow": "out", "afterCreate": "P2D", "deleteMetadata": true}],
        "diskSpacePolicies": [{"name": "disk", "enabled": false, "flow": null, "maxPercent": 80}]});
    world.put("d.json", format!("{export:#}"));
    world.run("apply d.json --yes").exits(1).says("--dataset");
    world.run("apply d.json --dataset transfers --yes").exits(0);
    assert_eq!(
        exported(&world)["policies"]["disk"],
        json!({"dataset": "transfers", "action": "purge-content", "enabled": false, "disk_above": 80})
    );
    world.run("run 'big ones' all --yes").exits(0);
    assert_eq!((world.db.ids("transfer"), world.folders()), ("1 2 5 6 7".to_owned(), "1 5 6 7".to_owned()));
    let before = exported(&world);
    for (policy, words) in [
        (json!({"name": "x", "afterCreate": "P1D", "afterComplete": "P1D"}), "exclude each other"),
        (json!({"name": "x", "afterCreate": "soon"}), "not a span"),
        (json!({"name": "x", "afterCreate": "P1D", "minByte": 1}), "Did you mean minBytes?"),
        (json!({"name": "p", "afterCreate": "P1D"}), "another policy has this name"),
    ] {
        world.put("d.json", format!("{{\"timedPolicies\": [\n{policy}]}}"));
        world.run("apply d.json --dataset transfers --yes").exits(1).says("line 2").says(words);
    }
    assert!(exported(&world) == before && before["policies"]["p"].is_object());
}

#[test]
fn an_optim_flow_sets_and_unsets_deletion_modes() {
    let world = World::new(Engine::Sqlite, TRANSFERS);
    world
        .apply(&format!("{DATASET}{}{}", policy("p", "action = 'copy'\nto = 'cold'\nall = true"), policy("m", MOVE)))
        .exits(0);
    let apply = |name: &str, mode: Value| {
        let pipeline = json!({"id": "a", "name": name, "nodes": [{"type": "binding"}], "app_data": {"ui_data": {}, "deletion_mode": mode}});
        world.put("flow.json", json!({"doc_type": "pipeline", "version": "3.0", "pipelines": [pipeline]}).to_string());
        world.run("apply flow.json --yes")
    };
    for mode in [json!("offline_delete"), json!("offline_delete_without_validation"), Value::Null] {
        apply("p", mode.clone()).exits(0).says("nodes are not read");
        assert_eq!(exported(&world)["policies"]["p"]["deletion_mode"], mode);
    }
    apply("q", json!("offline_delete")).exits(1).says("no such policy");
    apply("m", json!("offline_delete")).exits(1).says("no effect");
    apply("p", json!("online")).exits(1).says("offline_delete");
}
