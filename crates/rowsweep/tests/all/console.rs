//! The console's flows, in a browser.

use crate::support::browser::Browser;
use crate::support::server::Server;
use crate::support::{Database, Engine, OLD_ORDERS, SHOP, World, numbers, on_engines};

on_engines!([postgres: Postgres, mariadb: MariaDb] a_copy_is_signed_off_deleted_and_restored);

const DIALOG: &str = "//dialog[@open]";
/// The first is the whole archive's.
const MENU: &str = "//header";
/// The page shows what was last found until the archive has been read again.
const DELETABLE: &str = "//header[.//button[@class='danger' and not(@disabled)]]";

/// Only a click runs its policy.
pub fn open(world: &mut World, more: &str) -> (Server, Browser) {
    let file = format!(
        "databases.'<i>app'.url = '${{TEST_DATABASE}}'\nstores.'<i>cold'.url = '${{TEST_STORE}}'\ndefaults.schedule = '0 0 1 1 *'\n{more}
         [datasets.'<i>orders']\ndatabase = '<i>app'\ntable = 'orders'\ncreated = 'placed'
         [policies.'<i>copy']\ndataset = '<i>orders'\naction = 'copy'\nto = '<i>cold'\nafter_create = '1y'"
    );
    world.apply(&file).exits(0);
    let server = world.serve("");
    let browser = Browser::open(&server.link);
    browser.press("//form", "Sign in").sees("Overview");
    (server, browser)
}

fn a_copy_is_signed_off_deleted_and_restored(engine: Engine) {
    let mut world = World::new(engine, &format!("{SHOP} UPDATE orders SET note = '<i>note'"));
    let (_server, browser) = open(&mut world, "");
    browser.sees("Nothing has failed").sees("<i>app").sees("24 rows");
    browser.press("//nav", "Delete Policies").press("//table", "Run").agree().job_is("succeeded").sees("<i>copy-copy-");

    world.db.execute("UPDATE items SET qty = 9 WHERE id = 10");
    browser
        .press("//nav", "Archives")
        .press(DELETABLE, "⋯")
        .press(MENU, "Delete source data")
        .sees("Archive: <i>cold")
        .sees("can't be undone");
    assert_eq!(browser.script("return document.querySelector('dialog[open] [type=checkbox]').checked"), false);
    browser
        .press(DIALOG, "Delete")
        .job_is("failed")
        .sees("delete-src")
        .press("//main", "items ·")
        .sees("Download report");
    assert_eq!(world.db.count("orders"), 8);
    world.db.execute("UPDATE items SET qty = 1 WHERE id = 10");
    browser.press("//nav", "Jobs").press("//table", "Retry").job_is("succeeded");
    browser.press("//header", "Download report").press("//header", "CSV");
    assert!(browser.downloaded(".csv").contains("delete-src"));
    assert_eq!(world.db.ids("orders"), "7 8");

    browser.press("//nav", "Audit").fill("key", "3").press("//form", "Search").sees("by admin").sees("delete-source");
    if cfg!(feature = "query") {
        browser
            .press("//nav", "Query")
            .fill("sql", "SELECT note FROM orders")
            .press("//form", "Run")
            .sees("<i>note")
            .press("//main", "Download json");
        assert!(browser.downloaded("result.json").contains("<i>note"));
    }
    browser
        .press("//nav", "Archives")
        .press(&format!("{MENU}[.//small[contains(., 'already deleted')]]"), "⋯")
        .sees("already deleted");
    browser.press(MENU, "Verify").job_is("succeeded").sees("The archive is sound");
    browser
        .press("//nav", "Archives")
        .press(MENU, "⋯")
        .press(MENU, "Restore")
        .press(DIALOG, "Restore")
        .job_is("succeeded");
    assert_eq!(world.db.count("items"), 16);
}

#[test]
fn policies_properties_and_snapshots_are_edited() {
    let (mut world, target) = (World::new(Engine::Sqlite, SHOP), Database::new(Engine::Sqlite));
    target.execute(&format!(
        "{SHOP} INSERT INTO orders VALUES (100, '2000-01-01', 'stale'), (101, '2000-01-01', 'kept')"
    ));
    let (server, browser) = open(&mut world, &format!("databases.target.url = '{}'", target.url()));
    browser
        .press("//nav", "Delete Policies")
        .press("//main", "Add a policy")
        .fill("name", "<i>new")
        .fill("settings/action", "purge");
    browser
        .fill("settings/dataset", "<i>o")
        .fill("settings/after_create", "1y")
        .press("//form", "Count the rows")
        .sees("would take 18 rows");
    let row = "//tr[contains(., 'new')]";
    browser
        .press("//form", "Save")
        .press(row, "Disable")
        .press(row, "Enable")
        .press(&format!("{row}[contains(., 'Disable')]"), "Edit");
    browser.fill("settings/batch_size", "7").press("//form", "Save").sees("Next run");
    assert_eq!(server.get("~/policies/%3Ci%3Enew")["settings"]["batch_size"], 7);
    browser.press(row, "Remove").agree();
    crate::support::wait_until(|| server.get("~/policies")["items"].as_array().unwrap().len() == 1);

    browser.press("//nav", "System Properties").fill("defaults/age_off", "soon").press("//form", "Save").sees("soon");
    browser
        .press("//nav", "System Properties")
        .fill("datasets/%3Ci%3Eorders/archive", "7y")
        .press("//form", "Save")
        .sees("Saved");
    world.run("export").exits(0).says("7y");
    browser.press("//form", "Send a test message").sees("no mail server");

    browser.press("//nav", "Objects Browser").press("//table", "orders").sees("goes along").press("//main", "Settings");
    browser
        .fill("to", "target")
        .fill("column", "note")
        .fill("value", "stale")
        .press(DIALOG, "Count the rows")
        .sees("Matching rows in the target: 1.");
    browser.press(DIALOG, "Run snapshot").job_is("succeeded");
    assert_eq!(target.ids("orders WHERE id > 7"), "8 101");
}

#[test]
fn saving_a_policy_leaves_the_lines_of_its_condition_alone() {
    let mut world = World::new(Engine::Sqlite, SHOP);
    let policy = "policies.lines = { dataset = '<i>orders', action = 'purge', where = \"id < 9 -- all\\nAND id = 1\" }";
    let (server, browser) = open(&mut world, policy);
    browser.press("//nav", "Delete Policies").press("//tr[contains(., 'lines')]", "Edit");
    browser.fill("settings/batch_size", "7").press("//form", "Save").sees("Next run");
    assert_eq!(server.get("~/policies/lines")["settings"]["where"], "id < 9 -- all\nAND id = 1");
}

#[test]
fn a_job_is_started_and_cancelled_by_keyboard() {
    const TAB: char = '\u{e004}';
    const ENTER: char = '\u{e007}';
    let mut world =
        World::new(Engine::Sqlite, &format!("{SHOP} INSERT INTO items SELECT i + 100, 1, 1 FROM {}", numbers(500)));
    let (_server, browser) = open(&mut world, "defaults.max_rate = 1");
    let choose = |text: &str| {
        assert!((0..100).any(|_| browser.key(TAB) == text), "Tab does not reach {text}");
        browser.key(ENTER);
    };
    choose("Delete Policies");
    browser.sees("Add a policy");
    assert!((0..100).any(|_| browser.key(TAB) == "Run"));
    browser.script("window.confirm = () => true");
    browser.key(ENTER);
    browser.job_is("running");
    choose("Cancel");
    browser.job_is("cancelled");
}

#[test]
fn users_and_passwords_are_managed() {
    let mut world = World::new(Engine::Sqlite, SHOP);
    let (server, browser) = open(&mut world, "");
    browser
        .press("//nav", "admin")
        .fill("name", "<i>dana")
        .press("//form", "Add, and get")
        .sees("signs <i>dana in once");
    browser.press("//tr[contains(., 'dana')]", "Remove").agree();
    crate::support::wait_until(|| server.get("~/users")["items"].as_array().unwrap().len() == 1);
    browser.fill("password", "long-enough-to-pass").press("//form", "Set the password").sees("Your password is set");
    browser.press("//header", "Sign out").sees("Sign in to rowsweep");
    browser
        .fill("name", "admin")
        .fill("password", "long-enough-to-pass")
        .press("//form", "Sign in")
        .sees("Nothing has failed");
}

#[cfg(feature = "query")]
#[test]
fn holds_erasures_and_suggestions_have_their_pages() {
    let mut world = World::new(Engine::Sqlite, SHOP);
    let (server, browser) = open(&mut world, "");
    browser.press("//nav", "Suggestions").fill("database", "<i>app").press("//form", "Suggest").sees("Age by placed");
    browser.press("//main", "Add a disabled policy").sees("Next run").sees("archive-orders");
    let fill = |name: &str, text: &str| _ = browser.fill_in(DIALOG, name, text);
    browser.press("//nav", "Holds and Erasure").sees("No hold").press("//section[1]", "Place a hold");
    [("table", "orders"), ("where", "id = 1"), ("reason", "<i>disputed")]
        .into_iter()
        .for_each(|(name, text)| fill(name, text));
    browser.press(DIALOG, "Hold").sees("by admin").sees("<i>disputed");
    assert_eq!(world.move_(OLD_ORDERS).exits(0).rows("held"), 1);
    browser.press("//table", "Release").agree();
    crate::support::wait_until(|| server.get("~/databases/%3Ci%3Eapp/holds")["items"] == serde_json::json!([]));

    browser.press("//section[2]", "Erase a person");
    [("table", "orders"), ("where", "note = 'c'")].into_iter().for_each(|(name, text)| fill(name, text));
    browser.press(DIALOG, "Count the rows").sees("2 rows of items").press(DIALOG, "Erase").agree().job_is("succeeded");
    browser.press("//nav", "Holds and Erasure").sees("Copies may remain");
    assert_eq!(
        (world.shown("orders", "rows"), &server.get("~/archives/%3Ci%3Ecold/erasures")["items"][0]["erased_by"]),
        (4, &"admin".into())
    );
    browser.press("//nav", "Archives").press(MENU, "⋯").press(MENU, "Compact").job_is("succeeded");
}
