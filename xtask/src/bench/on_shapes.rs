//! Tables unlike TPC-H's, on PostgreSQL, each moved by rowsweep and into archive tables.

use std::path::Path;

use anyhow::Result;
use postgres::{Client, NoTls};
use xtask::servers::PostgresServer;

use super::Options;
use super::contest::{Lap, contest, contestant};
use super::delay::delayed;
use super::on_postgres::{admin, fresh_copy, into_archive_table};
use super::process::{rowsweep, timed};
use super::tpch::PEER_BATCH;

const DUE: &str = "created < '2020-01-01'";

/// A chain of tables `t0`, `t1`, …, of which each is the parent of the next. In the SQL, `i` numbers a table's rows.
#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    /// At scale 1.
    roots: f64,
    levels: u32,
    fan_out: u64,
    /// Its type, and the key of row `@`.
    key: (&'static str, &'static str),
    payload: (&'static str, &'static str),
    /// `n` is the number of roots.
    is_due: &'static str,
    has_index: bool,
    role: &'static str,
    round_trip_millis: u64,
}

const PLAIN: Shape = Shape {
    name: "",
    roots: 600_000.0,
    levels: 2,
    fan_out: 3,
    key: ("bigint", "@"),
    payload: ("text", "'note ' || md5(i::text)"),
    is_due: "i < n / 2",
    has_index: true,
    role: "postgres",
    round_trip_millis: 0,
};
const JSON: &str = "(SELECT jsonb_object_agg('field_' || f, jsonb_build_object('n', i + f, 'tag', md5((i + f)::text)))
                     FROM generate_series(1, 20) f)";
const MEGABYTE: &str = "(SELECT string_agg(sha512((i * 20000 + f)::text::bytea), '') FROM generate_series(1, 16384) f)";

const SHAPES: [Shape; 10] = [
    Shape { name: "a hundred rows", roots: 100.0, ..PLAIN },
    Shape { name: "UUID keys", key: ("uuid", "md5((@)::text)::uuid"), ..PLAIN },
    Shape { name: "text keys", key: ("text", "'ord-' || md5((@)::text)"), ..PLAIN },
    Shape { name: "wide JSON", roots: 200_000.0, levels: 1, payload: ("jsonb", JSON), ..PLAIN },
    Shape { name: "1 MB values", roots: 1000.0, levels: 1, payload: ("bytea", MEGABYTE), ..PLAIN },
    Shape { name: "five levels", roots: 80_000.0, levels: 5, fan_out: 2, ..PLAIN },
    Shape { name: "a scattered fifth", is_due: "hashint8(i) % 5 = 0", ..PLAIN },
    Shape { name: "no index on the rule", has_index: false, ..PLAIN },
    Shape { name: "a role without the grant", role: "ordinary", ..PLAIN },
    Shape { name: "2 ms away", round_trip_millis: 2, ..PLAIN },
];

impl Shape {
    fn sql(&self, scale: f64) -> String {
        let (Self { key: (key_type, key), payload: (payload_type, payload), is_due, .. }, roots) =
            (self, (self.roots * scale) as u64);
        let table = |level: u32| {
            let (rows, [own, parent]) = (
                roots * self.fan_out.pow(level),
                ["i", &format!("i / {}", self.fan_out)].map(|row| key.replace('@', row)),
            );
            let link = level.checked_sub(1).map_or(String::new(), |above| {
                format!("CREATE INDEX ON t{level} (parent); ALTER TABLE t{level} ADD FOREIGN KEY (parent) REFERENCES t{above};")
            });
            format!(
                "CREATE TABLE t{level} AS SELECT ({own})::{key_type} AS id, ({parent})::{key_type} AS parent,
                   timestamptz '2020-01-01' + (CASE WHEN {is_due} THEN i - n ELSE i END) * interval '1 s' AS created,
                   (i % 9973 / 100.0)::numeric(12, 2) AS amount, ({payload})::{payload_type} AS payload
                 FROM generate_series(0::bigint, {rows} - 1) i, (SELECT {roots} AS n) roots;
                 ALTER TABLE t{level} ADD PRIMARY KEY (id); {link} CREATE TABLE t{level}_archive (LIKE t{level});"
            )
        };
        let index = if self.has_index { "CREATE INDEX ON t0 (created);" } else { "" };
        format!(
            "{} {index} GRANT ALL ON ALL TABLES IN SCHEMA public TO ordinary",
            String::from_iter((0..self.levels).map(table))
        )
    }

    /// Has `take` run the DELETE of each table of each batch, children first.
    fn by_hand(self, url: &str, take: impl Fn(&mut Client, Vec<(String, String)>) -> Result<()>) -> Result<()> {
        let mut client = Client::connect(url, NoTls)?;
        let keys = client.query(&format!("SELECT id::text FROM t0 WHERE {DUE} ORDER BY t0.id"), &[])?;
        keys.chunks(PEER_BATCH).try_for_each(|batch| {
            let roots =
                format!("= ANY('{{{}}}')", Vec::from_iter(batch.iter().map(|row| row.get::<_, &str>(0))).join(","));
            let statement = |level: u32| {
                let parents = (1..level).fold(roots.clone(), |parents, above| {
                    format!("IN (SELECT id FROM t{above} WHERE parent {parents})")
                });
                let column = if level == 0 { "id" } else { "parent" };
                (format!("t{level}"), format!("DELETE FROM t{level} WHERE {column} {parents}"))
            };
            take(&mut client, (0..self.levels).rev().map(statement).collect())
        })
    }
}

fn into_archive_tables(client: &mut Client, deletes: Vec<(String, String)>) -> Result<()> {
    Ok(client.batch_execute(&String::from_iter(
        deletes.into_iter().map(|(table, delete)| into_archive_table(&table, delete) + ";"),
    ))?)
}

/// The server's share of any way to take rows out of it.
fn to_nowhere(client: &mut Client, deletes: Vec<(String, String)>) -> Result<()> {
    let mut transaction = client.transaction()?;
    for (_, delete) in deletes {
        std::io::copy(
            &mut transaction.copy_out(&format!("COPY ({delete} RETURNING *) TO STDOUT (FORMAT binary)"))?,
            &mut std::io::sink(),
        )?;
    }
    Ok(transaction.commit()?)
}

pub fn run(options: &Options, bin: &Path) -> Result<()> {
    let (server, scratch) = (PostgresServer::start(bin, &[])?, tempfile::tempdir()?);
    let store = scratch.path().join("store").display().to_string();
    admin(&server, "CREATE ROLE ordinary LOGIN")?;
    for shape in SHAPES.iter().filter(|shape| options.wants(shape.name)) {
        admin(&server, "DROP DATABASE IF EXISTS original; CREATE DATABASE original")?;
        let mut original = server.connect("original")?;
        [&shape.sql(options.scale), "VACUUM (FREEZE, ANALYZE)"]
            .into_iter()
            .try_for_each(|sql| original.batch_execute(sql))?;
        let counts = original.query_one(&format!("SELECT count(*) FILTER (WHERE {DUE}), count(*) FROM t0"), &[])?;
        original.close()?;
        let (due, roots): (i64, i64) = (counts.get(0), counts.get(1));

        let url = server
            .url(shape.role, "work")
            .replace(&server.address(), &delayed(server.address(), shape.round_trip_millis)?);
        let fresh_copy = || fresh_copy(&server, &store);
        let rule = ["move", &url, "t0", "--before", "2020-01-01", "--by", "created", "--with-all", "--to", &store];
        let contestants = vec![
            contestant("rowsweep move", None, || timed(rowsweep(&rule))),
            contestant("archive table", Some(1.5), || Lap::of(|| shape.by_hand(&url, into_archive_tables))),
            contestant("DELETE, with the rows sent to nowhere", None, || Lap::of(|| shape.by_hand(&url, to_nowhere))),
        ];
        let count_rows = || Ok(server.connect("work")?.query_one("SELECT count(*) FROM t0", &[])?.get(0));
        let rows = due as u64 * (0..shape.levels).map(|level| shape.fan_out.pow(level)).sum::<u64>();
        let both = Options { parts: Vec::new(), only: Vec::new(), ..*options };
        contest(
            &format!("{}: moving {rows} rows", shape.name),
            &both,
            fresh_copy,
            (count_rows, roots - due),
            contestants,
        )?;
    }
    Ok(())
}
