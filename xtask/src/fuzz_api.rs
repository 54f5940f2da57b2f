//! schemathesis against the demo, which has a folder and a catalog of its own.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use xtask::servers::Process;
use xtask::tools::{self, cargo, workspace};

const TOKEN: &str = "a-token-for-schemathesis";

pub fn run() -> Result<()> {
    let (python, scratch) = (tools::python()?, tempfile::tempdir()?);
    tools::output(Command::new(&python).args(["-m", "pip", "install", "schemathesis==4.*"]))?;
    tools::run(&mut cargo(&["build", "--locked"]))?;
    let mut demo = Command::new(workspace().join("target/debug/rowsweep"));
    demo.arg("demo").arg(scratch.path()).args(["--serve", "--listen", "127.0.0.1:0"]).env("ROWSWEEP_TOKEN", TOKEN);
    let mut server = Process(demo.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
    let mut lines = server.0.stdout.take().into_iter().flat_map(|output| BufReader::new(output).lines());
    let url = lines.find_map(|line| Some(line.ok()?.strip_prefix("The console is at ")?.to_owned()));
    url.context("the demo did not start").and_then(|url| {
        let mut fuzzer = Command::new(python.with_file_name("schemathesis"));
        fuzzer.args([
            "run",
            &format!("{url}/api/v1/openapi.json"),
            "--header",
            &format!("Authorization: Bearer {TOKEN}"),
        ]);
        fuzzer.args(["--checks", "not_a_server_error", "--max-examples", "30", "--suppress-health-check", "all"]);
        tools::run(fuzzer.current_dir(scratch.path()).env("NO_PROXY", "127.0.0.1"))
    })
}
