//! The release archive and the Debian package, in `target/dist`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::tools::{cargo, debian_program, output, run};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/rowsweep"),
    ("zsh", "share/zsh/vendor-completions/_rowsweep"),
    ("fish", "share/fish/vendor_completions.d/rowsweep.fish"),
];

fn put(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.parent().context("it has no folder")?)?;
    Ok(fs::write(path, content)?)
}

fn tool(program: &str, words: &str, folder: &Path) -> Result<String> {
    output(Command::new(program).args(words.split(' ')).current_dir(folder))
}

/// What lies under `/usr`, or under any other prefix.
fn lay_out(prefix: &Path) -> Result<()> {
    let (binary, docs) = (prefix.join("bin/rowsweep"), prefix.join("share/doc/rowsweep"));
    [&prefix.join("bin"), &docs].into_iter().try_for_each(fs::create_dir_all)?;
    run(Command::new("install").args(["--strip", "target/release/rowsweep"]).arg(&binary))?;
    run(Command::new(&binary).arg("man-pages").arg(prefix.join("share/man/man1")))?;
    tool("gzip", "-9nr share/man", prefix)?;
    for (shell, path) in COMPLETIONS {
        put(&prefix.join(path), output(Command::new(&binary).args(["completions", shell]))?)?;
    }
    let server = fs::read_to_string("packaging/rowsweep.service")?;
    let worker = server
        .replace("scheduler, console and API", "worker")
        .replace("rowsweep serve", "rowsweep worker")
        .replace("-serve(1)", "-worker(1)");
    put(&prefix.join("lib/systemd/system/rowsweep.service"), server)?;
    put(&prefix.join("lib/systemd/system/rowsweep-worker.service"), worker)?;
    put(&prefix.join("lib/sysusers.d/rowsweep.conf"), fs::read("packaging/sysusers.conf")?)?;
    run(Command::new("cp").args(["-r", "README.md", "docs", "examples"]).arg(docs))
}

/// Unpacked elsewhere, it must run the demo with nothing of the checkout's.
fn try_out(unpack: &mut Command, binary: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    run(unpack.current_dir(folder.path()))?;
    let said = output(
        Command::new(folder.path().join(binary))
            .arg("demo")
            .env_clear()
            .env("HOME", folder.path())
            .current_dir(folder.path()),
    )?;
    ensure!(said.contains("restore"), "the demo did not finish: {said}");
    Ok(())
}

pub fn run_all() -> Result<()> {
    run(&mut cargo(&["build", "--locked", "--release"]))?;
    let (dist, root) = (std::path::absolute("target/dist")?, tempfile::tempdir()?);
    let _ = fs::remove_dir_all(&dist);
    fs::create_dir_all(&dist)?;
    let (stage, package) = (root.path(), root.path().join("package"));
    lay_out(&package.join("usr"))?;

    let name = format!("rowsweep-{VERSION}-{}-linux", std::env::consts::ARCH);
    let archive = dist.join(format!("{name}.tar.gz"));
    let flags = ["--owner=0", "--group=0", "--sort=name", &format!("--transform=s/^usr/{name}/"), "-czf"];
    run(Command::new("tar").args(flags).arg(&archive).arg("usr").current_dir(&package))?;
    try_out(Command::new("tar").arg("-xzf").arg(&archive), &format!("{name}/bin/rowsweep"))?;

    // It finds the libraries' versions only inside a source package.
    debian_program("dpkg-shlibdeps", "dpkg-dev")?;
    put(&stage.join("debian/control"), "")?;
    let libraries = tool("dpkg-shlibdeps", "-O package/usr/bin/rowsweep", stage)?.replace("shlibs:Depends=", "");
    let (architecture, size) = (tool("dpkg", "--print-architecture", stage)?, tool("du", "-sk package", stage)?);
    let size = size.split_whitespace().next().unwrap_or_default();
    let fields = format!(
        "Version: {VERSION}\nArchitecture: {architecture}\nInstalled-Size: {size}\nDepends: {libraries}, ca-certificates, tzdata\n"
    );
    put(&package.join("DEBIAN/control"), fs::read_to_string("packaging/control")? + &fields)?;
    run(Command::new("install").arg("packaging/postinst").arg(package.join("DEBIAN/postinst")))?;
    let deb = dist.join(format!("rowsweep_{VERSION}_{architecture}.deb"));
    run(Command::new("dpkg-deb").args(["--root-owner-group", "-Zgzip", "--build"]).arg(&package).arg(&deb))?;
    try_out(Command::new("dpkg-deb").arg("--extract").arg(&deb).arg("."), "usr/bin/rowsweep")?;

    let sums = output(
        Command::new("sha256sum").args([&archive, &deb].iter().filter_map(|file| file.file_name())).current_dir(&dist),
    )?;
    println!("{sums}");
    put(&dist.join("SHA256SUMS"), sums + "\n")
}
