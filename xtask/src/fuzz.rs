//! `cargo fuzz` on the parsers that are our own. The targets are in `fuzz/`.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};
use xtask::tools::{cargo, output, run};

const STORE: &str = "crates/rowsweep/tests/fixtures/format-1/store";
const WORDS: [&str; 9] = [
    "18 months",
    "PT1H",
    "2025-01-01T12:00:00.5+02:00",
    "\"a b\"(x, y)=s.p(i, j) where k = 'z'",
    "a not in ('x', \"y\", 3)",
    "a regex ^x+(y|z)$",
    "a is not null",
    "{flow}/{id}.xml",
    "2025-01-01 12:00",
];

pub fn run_all(seconds: u32) -> Result<()> {
    output(&mut cargo(&["fuzz", "--version"]))
        .or_else(|_| output(&mut cargo(&["install", "--locked", "cargo-fuzz"])))?;
    fs::copy("Cargo.lock", "fuzz/Cargo.lock")?;
    let scratch = tempfile::tempdir()?;
    let store = scratch.path().join("store");
    run(Command::new("cp").args(["-r", STORE]).arg(&store))?;
    fs::remove_dir_all(store.join("checkpoints"))?;

    let mut entries = Vec::new();
    while let Ok(entry) = fs::read_to_string(store.join(format!("log/{:020}.json", entries.len()))) {
        let body = entry
            .split_once("\"body\":")
            .and_then(|(_, rest)| rest.strip_suffix('}'))
            .context("an entry has no body")?;
        entries.push([&[entries.len() as u8], body.as_bytes()].concat());
    }
    let rows = [1, 4, 8, 12].map(|length| [&[0, 1, 0, 0, 0, length], &[0; 12][..length.into()]].concat());
    for (target, seeds) in [("words", WORDS.map(Vec::from).to_vec()), ("copy", rows.to_vec()), ("log", entries)] {
        let corpus = format!("target/fuzz/corpus/{target}");
        fs::create_dir_all(&corpus)?;
        seeds.iter().enumerate().try_for_each(|(at, seed)| fs::write(format!("{corpus}/seed-{at}"), seed))?;
        // There is no unsafe code for a sanitizer to watch, and without one it builds on stable Rust.
        let mut fuzzer = cargo(&[
            "fuzz",
            "run",
            "--sanitizer=none",
            "--codegen-units=16",
            "--target-dir=target/fuzz",
            target,
            &corpus,
            "--",
        ]);
        fuzzer.args([
            &format!("-max_total_time={seconds}"),
            "-timeout=10",
            "-rss_limit_mb=512",
            "-verbosity=0",
            "-print_funcs=0",
            "-print_final_stats=1",
        ]);
        run(fuzzer.env("ROWSWEEP_FUZZ_STORE", &store))?;
    }
    Ok(())
}
