//! Policies on Temporal's workers.

use serde_json::Value;
use xtask::servers::TemporalServer;

use crate::support::server::Server;
use crate::support::tenants::Tenants;
use crate::support::{Engine, Running, wait_for_minutes, wait_until};

struct Fleet {
    tenants: Tenants,
    temporal: TemporalServer,
}

impl Fleet {
    fn new(tenants: Tenants, keys: &str) -> Self {
        tenants.world.apply(&tenants.file(keys)).exits(0);
        Self { tenants, temporal: TemporalServer::start().unwrap() }
    }

    fn server(&mut self) -> Server {
        self.tenants.world.serve_with(&format!("--temporal {}", self.temporal.address()), "")
    }

    fn worker(&self, failpoints: &str) -> Running {
        self.tenants.world.start(&format!("worker --temporal {}", self.temporal.address()), failpoints)
    }

    fn wait_for_the_run(&self) {
        wait_for_minutes(8, || {
            self.tenants.world.catalog().query("SELECT topic FROM notes WHERE topic LIKE 'dispatch %'").is_empty()
        });
    }
}

#[test]
fn jobs_wait_for_a_worker_and_temporal_sees_none_of_their_data() {
    let mut fleet = Fleet::new(Tenants::new([Engine::Postgres, Engine::MariaDb, Engine::Sqlite], 40), "split = 2");
    let server = fleet.server();
    let first = server.call("POST ~/policies/p/run", Value::Null).is(202);
    let queued = fleet.tenants.jobs("queued");
    assert_eq!((&first["status"], queued.len()), (&"queued".into(), 6));
    assert!(server.call("GET /jobs?status=queued", Value::Null).text.contains(first["name"].as_str().unwrap()));
    for job in queued.iter().filter(|job| job["database"] == "t01") {
        server.call(&format!("POST ~/jobs/{}/cancel", job["id"].as_str().unwrap()), Value::Null).is(202);
    }

    let worker = fleet.worker("");
    fleet.wait_for_the_run();
    let report = server.get(&format!("~/jobs/{}/report", first["id"].as_str().unwrap()));
    assert_eq!(
        [&report["job"]["status"], &report["job"]["created_by"], &report["rows"]["archived"]],
        [&"succeeded".into(), &first["created_by"], &60.into()]
    );
    assert!(report["job"]["worker"].as_str().unwrap().ends_with(&format!(":{}", worker.id())));
    assert_eq!(
        (
            ["succeeded", "cancelled", "queued"].map(|status| fleet.tenants.jobs(status).len()),
            fleet.tenants.databases[1].count("orders")
        ),
        ([3, 2, 0], 80)
    );

    let history = fleet
        .temporal
        .ask(&format!("workflow show --workflow-id {} --detailed", first["name"].as_str().unwrap()))
        .unwrap();
    assert!(
        history.contains("at_once") && ["zq-due", "orders", "://", "t00"].iter().all(|text| !history.contains(text)),
        "{history}"
    );
    assert_eq!(server.get("~/archives")["items"][2]["name"], "cold:t02");
    wait_until(|| server.call("POST ~/policies/p/run", Value::Null).status == 202);
    fleet.wait_for_the_run();
    fleet.tenants.assert_each_row_is_archived_once();
    worker.signal("TERM");
    worker.wait().exits(0).says("AUDIT");
}

#[test]
fn two_servers_start_a_run_once_and_a_stopped_worker_hands_it_on() {
    let mut fleet = Fleet::new(Tenants::new([Engine::Postgres], 300), "frequency = '1 week'\nmax_rate = 30");
    let (first, worker) = (fleet.server(), fleet.worker(""));
    wait_until(|| fleet.tenants.databases[0].count("orders") < 600);
    let second = fleet.server();
    second.call("POST ~/policies/p/run", Value::Null).is(409);
    // The second must go on waiting for the run that the first began.
    first.process.kill();
    fleet.tenants.world.apply(&fleet.tenants.file("frequency = '1 week'")).exits(0);
    worker.signal("TERM");
    worker.wait().exits(0);
    let _next = fleet.worker("");
    wait_for_minutes(3, || {
        fleet.tenants.world.catalog().query("SELECT policy FROM turns WHERE last_run IS NOT NULL") == ["p"]
    });
    assert_eq!(["cancelled", "succeeded", "failed"].map(|status| fleet.tenants.jobs(status).len()), [1, 1, 0]);
    fleet.tenants.assert_each_row_is_archived_once();
}

#[test]
fn cancelling_the_workflow_ends_its_jobs() {
    let mut fleet = Fleet::new(Tenants::new([Engine::Postgres; 2], 3000), "max_rate = 30\nat_once = 1");
    let (server, _worker) = (fleet.server(), fleet.worker(""));
    let job = server.call("POST ~/policies/p/run", Value::Null).is(202);
    wait_until(|| fleet.tenants.databases[0].count("orders") < 6000);
    fleet.temporal.ask(&format!("workflow cancel --workflow-id {}", job["name"].as_str().unwrap())).unwrap();
    fleet.wait_for_the_run();
    assert_eq!(
        (server.outcome(&job), fleet.tenants.jobs("queued").len(), fleet.tenants.databases[1].count("orders")),
        ("cancelled".into(), 0, 6000)
    );
    fleet.tenants.world.run("worker").exits(2);
}

#[test]
fn a_queued_run_ends_with_its_policy_and_forces_no_other_cleanup() {
    let mut fleet = Fleet::new(Tenants::new([Engine::Postgres], 5), "");
    let server = fleet.server();
    let (world, file) = (&fleet.tenants.world, fleet.tenants.file(""));
    let start = || {
        let started = std::cell::RefCell::new(Value::Null);
        wait_until(|| {
            let reply = server.call("POST ~/policies/p/run", serde_json::json!({"force_cleanup": true}));
            (reply.status == 202).then(|| started.replace(reply.is(202))).is_some()
        });
        started.take()
    };
    server.call(&format!("POST ~/jobs/{}/cancel", start()["id"].as_str().unwrap()), Value::Null).is(202);
    fleet.wait_for_the_run();
    start();
    world.apply(&format!("{file}enabled = false")).exits(0);
    assert_eq!(fleet.tenants.jobs("queued").len(), 0);
    world.apply(&file).exits(0);
    start();
    world.apply(&file.replace("note = 'zq-due'", "id > 0")).exits(0);
    let _worker = fleet.worker("");
    fleet.wait_for_the_run();
    assert_eq!((fleet.tenants.databases[0].count("orders"), world.jobs().len()), (10, 1));
}

#[test]
#[ignore = "slow"]
fn twenty_databases_outlast_a_kill_a_freeze_and_a_restart() {
    let engines = [Engine::Postgres, Engine::PostgresOrdinary, Engine::MariaDb, Engine::MySql, Engine::PostgresNewest];
    let mut fleet =
        Fleet::new(Tenants::new(engines.repeat(4), 2000), "split = 2\nat_once = 6\nbatch_size = 50\nmax_rate = 2000");
    let server = fleet.server();
    // Each stops with a batch in the log, and not yet committed.
    let [killed, mut frozen] = [(); 2].map(|()| fleet.worker("before-commit=5*off->1*print(held)"));
    let _third = fleet.worker("");
    server.call("POST ~/policies/p/run", Value::Null).is(202);
    killed.held().kill();
    frozen = frozen.held();
    frozen.signal("STOP");
    frozen.release();

    wait_for_minutes(3, || fleet.tenants.jobs("succeeded").len() >= 4);
    fleet.temporal.kill();
    std::thread::sleep(std::time::Duration::from_secs(3));
    fleet.temporal.resume().unwrap();
    let interrupted = |worker: u32| {
        fleet
            .tenants
            .jobs("failed")
            .iter()
            .filter(|job| job["worker"].as_str().unwrap().ends_with(&format!(":{worker}")))
            .count()
    };
    wait_for_minutes(5, || interrupted(frozen.id()) > 0 && fleet.tenants.jobs("succeeded").len() >= 16);
    frozen.signal("CONT");

    fleet.wait_for_the_run();
    wait_until(|| fleet.tenants.jobs("running").is_empty());
    fleet.tenants.assert_each_row_is_archived_once();
    assert!(fleet.tenants.jobs("failed").len() >= 2);
}
