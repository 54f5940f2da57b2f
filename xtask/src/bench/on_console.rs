//! The console's pages, with 100,000 jobs and a million audited keys in the catalog, while the server sweeps.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rusqlite::Connection;
use xtask::servers::Process;
use xtask::tools::{http_client, output, workspace};

const TOKEN: &str = "for-the-benchmark";
const REQUESTS: usize = 20;
const GOAL: Duration = Duration::from_millis(100);

const EVENTS: &str = "PRAGMA journal_mode = WAL; CREATE TABLE events (id INTEGER PRIMARY KEY, body TEXT);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 4000000) INSERT INTO events SELECT i, hex(randomblob(8)) FROM n";
const POLICIES: &str = "databases.app.url = './app.db'\nstores.cold.url = './cold'
    policies.sweep = { action = 'move', database = 'app', table = 'events', to = 'cold', all = true, max_rate = 50000 }";
/// Copies of the one real job, 25 seconds apart.
const MORE_JOBS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000)
    INSERT INTO jobs SELECT id || i, name || i, 'sweep', status, started_at - i * 25000000, attempts, progress, report,
        ended_at - i * 25000000, archived, deleted FROM jobs, n";
const PAGES: [&str; 13] = [
    "/",
    "/archives",
    "/jobs",
    "/jobs?status=failed",
    "/jobs?policy=sweep",
    "/policies",
    "/policies/edit",
    "/properties",
    "/objects",
    "/objects/app/events",
    "/query",
    "/audit",
    "/audit?key=42",
];

pub fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let rowsweep = |line: &str| {
        let mut command = Command::new(workspace().join("target/release/rowsweep"));
        command.args(line.split(' ')).args(["--yes", "--catalog", "catalog.db"]).current_dir(folder.path());
        command
    };
    Connection::open(folder.path().join("app.db"))?.execute_batch(EVENTS)?;
    std::fs::write(folder.path().join("policies.toml"), POLICIES)?;
    output(&mut rowsweep("move app.db events --where id<=1000000 --batch-size 1000 --to cold"))?;
    output(&mut rowsweep("apply policies.toml"))?;
    Connection::open(folder.path().join("catalog.db"))?.execute_batch(MORE_JOBS)?;

    let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mut serve = rowsweep(&format!("serve --listen {address}"));
    let _server = Process(serve.env("ROWSWEEP_TOKEN", TOKEN).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    let agent = http_client();
    let get = |path: &str| {
        let request = agent.get(format!("http://{address}{path}")).header("Authorization", format!("Bearer {TOKEN}"));
        anyhow::Ok(request.call()?.body_mut().read_to_string()?)
    };
    let is_sweeping = || get("/api/v1/jobs?status=running").is_ok_and(|jobs| jobs.contains("sweep"));
    std::thread::sleep(Duration::from_secs(3));
    let start = agent.post(format!("http://{address}/api/v1/policies/sweep/run"));
    if !is_sweeping() {
        start.header("Authorization", format!("Bearer {TOKEN}")).send_empty()?;
    }
    println!("\nThe console\n  {:<24}{:>10}{:>12}", "", "median ms", "slowest ms");
    for page in PAGES {
        let time = |_| {
            let started = Instant::now();
            get(page).map(|_| started.elapsed())
        };
        let mut times = (0..REQUESTS).map(time).collect::<Result<Vec<_>>>()?;
        times.sort();
        let [median, slowest] = [REQUESTS / 2, REQUESTS - 1].map(|at| times[at].as_millis());
        println!(
            "  {page:<24}{median:>10}{slowest:>12}  {}",
            if slowest < GOAL.as_millis() { "met" } else { "MISSED" }
        );
    }
    ensure!(is_sweeping(), "the sweep ended before the last page");
    Ok(())
}
