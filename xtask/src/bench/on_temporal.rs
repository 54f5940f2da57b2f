//! The usual move as a policy, on one machine and on Temporal's workers. Then a run over many small databases.

use std::cell::Cell;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use xtask::servers::{PostgresServer, Process, TemporalServer};

use super::Options;
use super::contest::{Lap, contest, contestant};
use super::on_postgres::{admin, fresh_copy, load};
use super::process::{apply, rowsweep, timed};
use super::tpch::{COUNT_ROWS, CUTOFF};

const TENANTS: usize = 200;
const TOKEN: &str = "a-token-for-the-benchmark";

pub fn run(options: &Options, bin: &Path) -> Result<()> {
    let (server, scratch, temporal) =
        (PostgresServer::start(bin, &[])?, tempfile::tempdir()?, TemporalServer::start()?);
    let (data, _) = load(&server, options.scale, scratch.path())?;
    admin(&server, "CREATE DATABASE catalog; CREATE DATABASE work TEMPLATE original")?;
    let (catalog, stores) = (server.url("postgres", "catalog"), scratch.path().join("stores"));
    let shared = |mut command: Command| {
        command.env("ROWSWEEP_CATALOG", &catalog).env("ROWSWEEP_TOKEN", TOKEN);
        command
    };
    let listen = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let start = |words: &[&str]| {
        shared(rowsweep(words))
            .args(["--temporal", &temporal.address()])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(Process)
    };
    let _services = [start(&["serve", "--listen", &listen])?, start(&["worker", "--jobs", "4"])?];

    let file = |places: &str, keys: &str| {
        format!(
            "[databases]\n{places}\n[policies.p]\naction = 'move'\nschedule = '0 0 1 1 *'\ndatabases = '*'\nto = '{}/{{database}}'\n{keys}",
            stores.display()
        )
    };
    // From the request until the server has seen the workflow end.
    let on_temporal = || {
        let (mut client, started) = (server.connect("catalog")?, Instant::now());
        ureq::post(format!("http://{listen}/api/v1/policies/p/run"))
            .header("Authorization", format!("Bearer {TOKEN}"))
            .send_empty()?;
        while !client.query("SELECT FROM rowsweep.notes WHERE topic LIKE 'dispatch %'", &[])?.is_empty() {
            ensure!(started.elapsed() < Duration::from_secs(600), "the run did not end");
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(Lap { time: started.elapsed(), ..Lap::default() })
    };
    let on_one_machine = || timed(rowsweep(&["run", "p"]));
    let (work, rule) = (
        format!("work.url = '{}'", server.url("postgres", "work")),
        format!("table = 'orders'\nbefore = '{CUTOFF}'\nby = 'o_orderdate'"),
    );
    let with = |keys: &str| timed(shared(apply(&file(&work, &format!("{rule}\n{keys}")))?));
    let fresh_copy = || fresh_copy(&server, &stores);
    let moves = vec![
        contestant("on Temporal", None, || with("").and_then(|_| on_temporal())),
        contestant("on one machine, with its SQLite catalog", Some(1.0 / 1.15), || {
            timed(apply(&file(&work, &rule))?).and_then(|_| on_one_machine())
        }),
        contestant("on Temporal, in 3 ranges", None, || with("split = 3\nworkers = 1").and_then(|_| on_temporal())),
    ];
    let count_rows = || Ok(server.connect("work")?.query_one(COUNT_ROWS, &[])?.get(0));
    contest(
        &format!("A policy moves {} rows", data.due_rows),
        options,
        fresh_copy,
        (count_rows, data.rows - data.due_rows),
        moves,
    )?;

    let names = Vec::from_iter((0..TENANTS).map(|tenant| format!("tenant{tenant}")));
    names.iter().try_for_each(|name| admin(&server, &format!("CREATE DATABASE {name}")))?;
    let each =
        |sql: &str| names.iter().map(|name| Ok(server.connect(name)?.execute(sql, &[])? as i64)).sum::<Result<i64>>();
    each("CREATE TABLE events (id bigint PRIMARY KEY, note text)")?;
    let places: String =
        names.iter().map(|name| format!("{name}.url = '{}'\n", server.url("postgres", name))).collect();
    let tenants = file(&places, "table = 'events'\nall = true");
    timed(apply(&tenants)?).and(timed(shared(apply(&tenants)?)))?;
    for (title, rows) in [("1,000 due rows in each", 1000), ("nothing due", 0)] {
        let round = Cell::new(0);
        let fill = || {
            each(&format!(
                "INSERT INTO events SELECT {} * 1000 + i, md5(i::text) FROM generate_series(1, {rows}) i",
                round.replace(round.get() + 1)
            ))
            .map(drop)
        };
        let runs =
            vec![contestant("on Temporal", None, on_temporal), contestant("on one machine", None, on_one_machine)];
        contest(
            &format!("{TENANTS} databases, 4 at once, with {title}"),
            options,
            fill,
            (|| each("SELECT FROM events"), 0),
            runs,
        )?;
    }
    let size = "SELECT (pg_total_relation_size('rowsweep.jobs') / count(*))::int8 FROM rowsweep.jobs";
    println!(
        "  the catalog takes {} bytes for each job",
        server.connect("catalog")?.query_one(size, &[])?.get::<_, i64>(0)
    );
    Ok(())
}
