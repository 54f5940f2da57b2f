//! Small files that rows own, moved to S3 on loopback and verified, beside rclone.

use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::Options;
use super::contest::{contest, contestant};
use super::process::{apply, rowsweep, timed};
use xtask::servers::{ObjectServer, s3_variables};
use xtask::tools::conda;

/// For each unit of scale, which gives 100,000.
const FILES: f64 = 200_000.0;

/// Each file has from 0.5 to 8 kB that don't compress, and is in one of 100 folders.
fn generate(folder: &Path, files: usize) -> Result<()> {
    let _ = fs::remove_dir_all(folder);
    (0..100).try_for_each(|group| fs::create_dir_all(folder.join(format!("files/{group}"))))?;
    let mut random = fastrand::Rng::with_seed(1);
    for id in 1..=files {
        let mut bytes = vec![0; random.usize(500..8000)];
        random.fill(&mut bytes);
        fs::write(folder.join(format!("files/{}/{id}.bin", id % 100)), bytes)?;
    }
    rusqlite::Connection::open(folder.join("app.db"))?.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; CREATE TABLE document (id INTEGER PRIMARY KEY, path text);
         WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {files})
         INSERT INTO document SELECT i, (i % 100) || '/' || i || '.bin' FROM n"
    ))?;
    xtask::tools::run(&mut Command::new("sync"))
}

fn count_files(folder: &Path) -> Result<i64> {
    fs::read_dir(folder)?.map(|group| Ok(fs::read_dir(group?.path())?.count() as i64)).sum()
}

pub fn run(options: &Options) -> Result<()> {
    let (s3, scratch, rclone) = (ObjectServer::minio()?, tempfile::tempdir()?, conda("rclone")?.join("rclone"));
    let (folder, files, prefixes) = (scratch.path().join("app"), (FILES * options.scale) as usize, Cell::new(0));
    let prefix = || format!("archive/{}", prefixes.replace(prefixes.get() + 1));
    let with_keys = |mut command: Command| {
        command.envs(s3_variables(&s3.address()));
        command
    };
    let by_policy = || {
        let (folder, prefix) = (folder.display(), prefix());
        let file = format!(
            "datasets.documents = {{ database = '{folder}/app.db', table = 'document', content = [{{ root = '{folder}/files', path = '{{path}}' }}] }}
             policies.p = {{ dataset = 'documents', action = 'move', all = true, to = 's3://{prefix}' }}"
        );
        timed(with_keys(apply(&file)?))?;
        timed(with_keys(rowsweep(&["run", "p"])))
    };
    let by_rclone = || {
        let mut command = with_keys(Command::new(&rclone));
        command.args([
            "move",
            "--checksum",
            "--transfers",
            "16",
            "--config",
            "",
            "--s3-provider",
            "Minio",
            "--s3-env-auth",
        ]);
        command
            .args(["--s3-endpoint", &format!("http://{}", s3.address())])
            .arg(folder.join("files"))
            .arg(format!(":s3:{}", prefix()));
        command.env_remove("AWS_CA_BUNDLE");
        timed(command)
    };
    let contestants =
        vec![contestant("rowsweep run", None, by_policy), contestant("rclone move", Some(2.0), by_rclone)];
    let title = format!("Moving {files} small files to S3 on loopback");
    contest(&title, options, || generate(&folder, files), (|| count_files(&folder.join("files")), 0), contestants)
}
