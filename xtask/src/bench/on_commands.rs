//! Every command on the usual work, through the command line, a policy and the API. Each starts from what the last left.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::servers::{PostgresServer, Process};
use xtask::tools::http_client;

use super::Options;
use super::contest::Lap;
use super::on_postgres::{admin, fresh_copy, load};
use super::process::{apply, rowsweep, timed};
use super::tpch::{COUNT_ROWS, CUTOFF};

const TOKEN: &str = "a-token-for-the-benchmark";
const INTERFACES: [&str; 3] = ["command", "policy", "API"];
const SUM: &str = "SELECT l_returnflag, sum(l_extendedprice) FROM lineitem GROUP BY 1";

/// Each has a command line, one that runs a policy, and a request, or is empty where there is no such way. `RULE` and `SUM` stand for those.
#[rustfmt::skip]
const STEPS: [[&str; 3]; 18] = [
    ["plan db RULE", "run move --dry-run", r#"POST policy-previews {"name": "new", "settings": {"action": "purge", "database": "db", "table": "orders", "before": "1995-01-01", "by": "o_orderdate"}}"#],
    ["suggest db", "", "GET databases/db/suggestions"],
    ["snapshot db orders --to other", "run snapshot", r#"POST snapshots {"database": "db", "table": "orders", "to": "other"}"#],
    ["refresh db orders --to other", "", ""],
    ["copy db RULE --to cold", "run copy", "POST policies/copy/run {}"],
    ["verify cold", "", "POST archives/cold/verify {}"],
    ["verify cold --against db", "", ""],
    ["show cold", "", "GET archives/cold"],
    ["query cold 'SUM'", "", r#"POST archives/cold/query {"sql": "SUM"}"#],
    ["delete-source cold --from db", "", "POST archives/cold/delete-source {}"],
    ["restore cold --to db", "", "POST archives/cold/restore {}"],
    ["move db RULE --to cold", "run move", "POST policies/move/run {}"],
    ["audit --key 3", "", "GET audit?key=3"],
    ["compact cold", "", "POST archives/cold/compact {}"],
    ["erase cold orders --where 'o_orderkey = 3'", "", r#"POST archives/cold/erase {"table": "orders", "where": "o_orderkey = 3"}"#],
    ["expire cold orders --before 1993-01-01 --by o_orderdate", "run expire", "POST policies/expire/run {}"],
    ["purge db orders --all", "run purge", "POST policies/purge/run {}"],
    ["hold add db orders --where 'o_custkey = 1' --reason benchmark", "", r#"POST databases/db/holds {"table": "orders", "where": "o_custkey = 1", "reason": "benchmark"}"#],
];

fn policies(server: &PostgresServer, store: &Path) -> String {
    let [db, other] = ["work", "other"].map(|name| server.url("postgres", name));
    let (table, rule) =
        ("database = 'db', table = 'orders'", format!("before = '{CUTOFF}', by = 'o_orderdate', to = 'cold'"));
    format!(
        "defaults.schedule = '0 0 1 1 *'\ndatabases.db.url = '{db}'\ndatabases.other.url = '{other}'\nstores.cold.url = '{}'
        policies.snapshot = {{ action = 'snapshot', {table}, to = 'other' }}
        policies.copy = {{ action = 'copy', {table}, {rule} }}
        policies.move = {{ action = 'move', {table}, {rule} }}
        policies.expire = {{ action = 'expire', {table}, before = '1993-01-01', by = 'o_orderdate', to = 'cold' }}
        policies.purge = {{ action = 'purge', {table}, all = true }}",
        store.display()
    )
}

fn command(line: &str) -> Result<Lap> {
    let line = line.replace("RULE", &format!("orders --before {CUTOFF} --by o_orderdate")).replace("SUM", SUM);
    let words = shlex::split(&line).context("a quote is left open")?;
    timed(rowsweep(&Vec::from_iter(words.iter().map(String::as_str))))
}

/// Returns once any job that it starts has succeeded.
fn request(address: &str, request: &str) -> Result<()> {
    let (url, bearer) = (|path: &str| format!("http://{address}/api/v1/{path}"), format!("Bearer {TOKEN}"));
    let get = |path: &str| http_client().get(url(path)).header("Authorization", &bearer).call();
    let mut answer = match request.splitn(3, ' ').collect::<Vec<_>>()[..] {
        [_, path, body] => http_client()
            .post(url(path))
            .header("Authorization", &bearer)
            .content_type("application/json")
            .send(body.replace("SUM", SUM)),
        _ => get(request.trim_start_matches("GET ")),
    }
    .with_context(|| request.to_owned())?;
    let mut job: Value = serde_json::from_str(&answer.body_mut().read_to_string()?)?;
    let started = std::time::Instant::now();
    while job["status"] == "running" {
        std::thread::sleep(Duration::from_millis(5).max(started.elapsed() / 50));
        let id = job["id"].as_str().context("a job has no id")?;
        job = serde_json::from_str(&get(&format!("jobs/{id}"))?.body_mut().read_to_string()?)?;
    }
    ensure!(answer.status() != 202 || job["status"] == "succeeded", "{request}: {job}");
    Ok(())
}

pub fn run(options: &Options, bin: &Path) -> Result<()> {
    let (server, scratch) = (PostgresServer::start(bin, &[])?, tempfile::tempdir()?);
    let ((data, _), store) = (load(&server, options.scale, scratch.path())?, scratch.path().join("store"));
    println!("\nEvery command, with {} of {} rows due", data.due_rows, data.rows);
    for (at, interface) in INTERFACES.into_iter().enumerate().filter(|(_, name)| options.wants(name)) {
        fresh_copy(&server, &store)?;
        admin(&server, "DROP DATABASE IF EXISTS other WITH (FORCE); CREATE DATABASE other")?;
        timed(apply(&policies(&server, &store))?)?;
        let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
        let mut serve = rowsweep(&["serve", "--listen", &address]);
        let _server = Process(serve.env("ROWSWEEP_TOKEN", TOKEN).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        std::thread::sleep(Duration::from_secs(1));
        for step in STEPS.iter().filter(|step| !step[at].is_empty()) {
            let lap = if interface == "API" { Lap::of(|| request(&address, step[at]))? } else { command(step[at])? };
            let name = step[0].split(' ').next().unwrap_or_default().to_owned()
                + if step[0].contains("--against") { " --against" } else { "" };
            let peak = lap.peak_bytes.map_or(String::new(), |bytes| format!("{} MB", bytes / 1_000_000));
            println!("  {interface:<10}{name:<20}{:>8.2} s{peak:>9}", lap.time.as_secs_f64());
            // As autovacuum would, between two nights.
            if ["delete-source", "restore", "move"].contains(&name.as_str()) {
                server.connect("work")?.batch_execute("VACUUM ANALYZE")?;
            }
        }
        let left: i64 = server.connect("work")?.query_one(COUNT_ROWS, &[])?.get(0);
        ensure!(left == 0, "{left} rows were left");
    }
    Ok(())
}
