//! Mail about failed and partial jobs, to mailpit.

use serde_json::Value;
use xtask::servers::{Certificates, Mailpit};

use crate::support::policies::{DATASET, MOVE, TRANSFERS, policy};
use crate::support::{Engine, World, files_under};

struct Office {
    world: World,
    mailpit: Mailpit,
    certificates: Certificates,
}

impl Office {
    fn new(scheme: &str, options: &str) -> Self {
        let (mut world, certificates) = (World::new(Engine::Sqlite, TRANSFERS), Certificates::generate().unwrap());
        let mailpit = Mailpit::start(&certificates, scheme == "smtps").unwrap();
        world.variables = vec![
            ("SSL_CERT_FILE", certificates.path("ca.pem")),
            ("SMTP", format!("{scheme}://{}@localhost:{}{options}", Mailpit::LOGIN, mailpit.port())),
        ];
        let office = Self { world, mailpit, certificates };
        office.switch(true);
        office
    }

    fn switch(&self, is_on: bool) {
        let notify = format!(
            "[notify]\nenabled = {is_on}\nsmtp = '${{SMTP}}'\nfrom = 'rowsweep@example.com'\nto = ['dba@example.com', 'Jürgen <j@example.com>']"
        );
        self.world.apply(&format!("{notify}{DATASET}{}", policy("p", MOVE))).exits(0);
    }

    /// The newest first.
    fn messages(&self) -> Vec<Value> {
        let get = |path: &str| serde_json::from_str::<Value>(&self.mailpit.get(path).unwrap()).unwrap();
        get("messages")["messages"]
            .as_array()
            .unwrap()
            .iter()
            .map(|listed| get(&format!("message/{}", listed["ID"].as_str().unwrap())))
            .collect()
    }

    fn fail(&self) -> crate::support::Ran {
        self.world.run("purge DB 'absent\r\nBcc: x@example.com' --all --yes --json").exits(1)
    }
}

#[test]
fn a_failed_or_partial_job_sends_one_message_over_tls_with_a_login() {
    for (scheme, options) in [("smtp", ""), ("smtp", "?tls=required"), ("smtps", "")] {
        let office = Office::new(scheme, options);
        let world = &office.world;
        world.db.execute("CREATE TABLE pin (id int PRIMARY KEY, transfer_id int REFERENCES transfer (id)); INSERT INTO pin VALUES (1, 1)");
        let partial = world.run_policy("p").exits(3);
        world.db.execute("DELETE FROM pin");
        world.run_policy("p").exits(0);
        office.fail();
        let [failed, first] = &office.messages()[..] else { panic!("{:?}", office.messages()) };
        assert_eq!(first["Subject"], format!("[rowsweep] {} is partial", partial.job("name")));
        let text = first["Text"].as_str().unwrap();
        assert!(
            text.contains("pin")
                && text.contains("Row statistics")
                && first["Attachments"][0]["FileName"] == "report.html",
            "{text}"
        );
        assert_eq!((&first["To"][1]["Name"], &failed["Bcc"]), (&"Jürgen".into(), &serde_json::json!([])));
        assert!(failed["Text"].as_str().unwrap().contains("absent"));
    }
}

#[test]
fn mail_has_its_own_switch() {
    let office = Office::new("smtp", "");
    office.switch(false);
    office.fail();
    assert_eq!((office.world.run_policy("p").exits(0).rows("deleted"), office.messages().len()), (8, 0));
}

#[test]
fn a_job_that_died_is_told_of_once() {
    let office = Office::new("smtp", "");
    office.world.start("run p --yes", "before-commit=panic").wait().was_killed();
    assert_eq!(office.world.jobs()[0]["status"], "failed");
    (0..2).for_each(|_| drop(office.world.run_policy("p").exits(0)));
    let messages = office.messages();
    assert!(messages.len() == 1 && messages[0]["Text"].as_str().unwrap().contains("process ended"), "{messages:?}");
}

#[test]
fn a_server_that_is_dead_or_not_trusted_fails_no_job_and_gets_no_password() {
    let mut office = Office::new("smtp", "?tls=required");
    office.world.variables[0].1 = office.certificates.path("other-ca.pem");
    office.fail().says("Nobody was told").says("certificate");
    assert!(office.messages().is_empty());
    let Office { world, mailpit, .. } = office;
    drop(mailpit);
    world.db.execute("CREATE TABLE pin (id int PRIMARY KEY, transfer_id int REFERENCES transfer (id)); INSERT INTO pin VALUES (1, 1)");
    let ran = world.run_policy("p").exits(3).says("Nobody was told");
    assert!(ran.rows("deleted") == 6 && !(ran.stdout + &ran.stderr).contains("s3cret"));
    for file in files_under(&world.path(".local")) {
        assert!(!String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains("s3cret"));
    }
}

#[test]
fn the_console_sends_a_test_message_to_the_recipients_that_it_saved() {
    let mut office = Office::new("smtp", "");
    let notify = "notify = { smtp = '${SMTP}', from = 'rowsweep@example.com', to = 'dba@example.com' }";
    office.world.db.execute(crate::support::SHOP);
    let (_server, browser) = crate::console::open(&mut office.world, notify);
    browser
        .press("//nav", "System Properties")
        .fill("notify/to", "\nops@example.com")
        .press("//form", "Save")
        .sees("Saved");
    browser.press("//form", "Send a test message");
    crate::support::wait_until(|| !office.messages().is_empty());
    assert_eq!(office.messages()[0]["To"][1]["Address"], "ops@example.com");
}
