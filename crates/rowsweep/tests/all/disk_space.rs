//! The disk-space policy, on a file system of 8 MiB that only the test's own namespace has.

use std::fs;

use crate::support::policies::{DATASET, TRANSFERS, policy};
use crate::support::{Engine, World, on_engines};

on_engines!([sqlite: Sqlite, postgres: Postgres, mariadb: MariaDb] the_oldest_complete_content_goes_until_there_is_room);

const CONTENT: &str = "content_deleted = 'wiped'\ncontent = [{ root = 'volume', path = '{id}' }]";

fn the_oldest_complete_content_goes_until_there_is_room(engine: Engine) {
    let mut world = World::new(engine, TRANSFERS);
    let volume = world.mount_a_small_volume();
    let file = |id: u32| volume.path(&id.to_string());
    (1..=7).for_each(|id| fs::write(file(id), vec![1; 1 << 20]).unwrap());

    // Each file is 12.5%. By creation they are 5, which is open, and then 4, 3, 2, 1, 6 and 7.
    for (keys, exit, left) in [
        ("disk_above = 90", 0, vec![1, 2, 3, 4, 5, 6, 7]),
        ("disk_above = 80", 0, vec![1, 2, 3, 5, 6, 7]),
        ("disk_above = 55\nflow = 'in'", 0, vec![3, 5, 6, 7]),
        ("disk_above = 5", 3, vec![5]),
    ] {
        world.apply_one(CONTENT, &format!("action = 'purge-content'\n{keys}"));
        world.run_policy("p").exits(exit);
        assert_eq!((1..=7).filter(|&id| fs::exists(file(id)).unwrap()).collect::<Vec<_>>(), left, "{keys}");
        assert_eq!(
            (world.db.count("transfer"), world.db.count("transfer WHERE wiped IS NULL")),
            (7, left.len() as u64)
        );
    }
}

#[test]
fn it_never_removes_rows_and_needs_a_volume_for_a_bucket() {
    let world = World::new(Engine::Sqlite, TRANSFERS);
    let file = |content: &str, keys: &str| {
        format!("{DATASET}{content}{}", policy("p", &format!("disk_above = 80\nenabled = false\n{keys}")))
    };
    world.apply(&file(CONTENT, "action = 'purge'")).exits(1).says("disk_above").says("no effect");
    world
        .apply(&file(&CONTENT.replace("volume", "s3://archive/x"), "action = 'purge-content'"))
        .exits(1)
        .says("disk_path");
}

#[test]
fn a_bucket_goes_by_the_volume_that_disk_path_names() {
    let mut world = World::of_transfers(Engine::Sqlite);
    world.variables = xtask::servers::s3_variables(&crate::support::setting("ROWSWEEP_TEST_S3"));
    let bucket = format!("s3://archive/{}", world.db.name);
    world.apply_one(crate::support::policies::CONTENT, "action = 'move'\nto = 'cold'\nall = true");
    world.run_policy("p").exits(0);
    world.run(&format!("restore store --to DB --files-to {bucket}")).exits(0);
    let content =
        format!("content_deleted = 'wiped'\ncontent = [{{ root = '{bucket}/repository', path = '{{flow}}/{{id}}' }}]");
    for (percent, exit, stamped) in [(100, 0, 0), (0, 3, 6)] {
        world.apply_one(&content, &format!("action = 'purge-content'\ndisk_path = '.'\ndisk_above = {percent}"));
        assert_eq!(world.run_policy("p").exits(exit).rows("stamped"), stamped);
    }
}
