//! Finds the programs that tests and benchmarks need, and installs those that are missing.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap_or(Path::new("."))
}

pub fn cargo(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // Cargo sets these for xtask itself. Build scripts watch some of them, and would run again for each change.
    let inherited = std::env::vars()
        .map(|(name, _)| name)
        .filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"));
    inherited.for_each(|name| _ = command.env_remove(name));
    command.args(arguments);
    command
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("could not start {}", command.get_program().display()))?;
    ensure!(status.success(), "{} failed: {status}", command.get_program().display());
    Ok(())
}

/// Runs a command, and shows what it printed only if it fails.
pub fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("could not start {}", command.get_program().display()))?;
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(output.status.success(), "{} failed: {stdout}{stderr}", command.get_program().display());
    Ok(stdout.trim().to_owned())
}

pub fn is_root() -> bool {
    tempfile::tempfile().and_then(|file| file.metadata()).is_ok_and(|metadata| metadata.uid() == 0)
}

pub fn on_path(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Where downloaded programs go. A server that root starts runs as another user, who must be able to reach them.
fn downloads() -> PathBuf {
    if is_root() { "/opt/rowsweep-tools".into() } else { workspace().join("target/tools") }
}

/// Installs Debian packages, if this user may.
pub fn apt_install(package: &str) -> Result<()> {
    let may_sudo = || {
        Command::new("sudo").args(["-n", "true"]).stderr(Stdio::null()).status().is_ok_and(|status| status.success())
    };
    ensure!(
        on_path("apt-get").is_some() && (is_root() || may_sudo()),
        "this user can't install {package} with apt-get"
    );
    eprintln!("installing {package}");
    let apt = |arguments: &[&str]| {
        let mut command = Command::new(if is_root() { "env" } else { "sudo" });
        output(command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get"]).args(arguments))
    };
    apt(&["update"])?;
    apt(&["install", "--yes", "--no-install-recommends", package]).map(drop)
}

/// A program of the machine's, which its Debian package provides if it is missing.
pub fn debian_program(name: &str, package: &str) -> Result<PathBuf> {
    let find = || on_path(name).or_else(|| Some(Path::new("/usr/sbin").join(name)).filter(|path| path.is_file()));
    if find().is_none() {
        apt_install(package).with_context(|| format!("{name} is missing: install {package}, and run this again"))?;
    }
    find().with_context(|| format!("{package} has no {name}"))
}

/// Node, and the folder with the programs of an npm package.
pub fn npm(package: &str) -> Result<(PathBuf, PathBuf)> {
    let node = on_path("node")
        .filter(|_| on_path("npm").is_some())
        .map_or_else(|| conda("nodejs=20").map(|bin| bin.join("node")), Ok)?;
    let prefix = downloads().join(package.split('@').next().unwrap_or(package));
    if !prefix.join("package-lock.json").exists() {
        eprintln!("installing {package} from npm");
        let npm = on_path("npm").unwrap_or_else(|| node.with_file_name("npm"));
        let path = std::env::join_paths(
            node.parent()
                .map(Path::to_owned)
                .into_iter()
                .chain(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())),
        )?;
        output(
            Command::new(npm)
                .env("PATH", path)
                .args(["install", "--no-audit", "--no-fund", package, "--prefix"])
                .arg(&prefix),
        )?;
    }
    Ok((node, prefix.join("node_modules/.bin")))
}

/// The `bin` folder of a conda-forge package, which needs no privileges to install.
pub fn conda(package: &str) -> Result<PathBuf> {
    let prefix = downloads().join(package.replace('=', "-"));
    if !prefix.join("conda-meta/history").exists() {
        let Some(installer) = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path) else {
            bail!("installing {package} from conda-forge needs micromamba or conda")
        };
        eprintln!("installing {package} from conda-forge");
        output(
            Command::new(installer)
                .args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"])
                .arg(&prefix)
                .arg(package),
        )?;
    }
    Ok(prefix.join("bin"))
}

/// A Python with `xtask/python/requirements.txt` installed.
pub fn python() -> Result<PathBuf> {
    let (environment, requirements) =
        (workspace().join("target/tools/python"), workspace().join("xtask/python/requirements.txt"));
    let (python, installed, wanted) =
        (environment.join("bin/python"), environment.join("installed.txt"), fs::read(&requirements)?);
    if !fs::read(&installed).is_ok_and(|installed| installed == wanted) {
        eprintln!("installing the Python packages");
        let create = |base: PathBuf| output(Command::new(base).args(["-m", "venv", "--clear"]).arg(&environment));
        create("python3".into())
            .or_else(|_| apt_install("python3-venv").and_then(|()| create("python3".into())))
            .or_else(|_| create(conda("python=3.12")?.join("python")))
            .context("the tests need Python 3 with venv")?;
        output(Command::new(&python).args(["-m", "pip", "install", "--requirement"]).arg(requirements))?;
        fs::write(installed, wanted)?;
    }
    Ok(python)
}

/// For servers on loopback.
pub fn http_client() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).max_redirects(0).build().into()
}
