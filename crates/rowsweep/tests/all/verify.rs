//! `verify` finds any damage to any file, and names it.

use std::fs;

use crate::support::{Engine, OLD_ORDERS, SHOP, World, files_under};

fn archived() -> World {
    let world = World::new(Engine::Sqlite, SHOP);
    world.move_("orders --where 'id = 1'").exits(0);
    world.move_(&format!("{OLD_ORDERS} --batch-size 3")).exits(0);
    world
}

#[test]
fn every_file_is_covered() {
    let (world, mut random) = (archived(), fastrand::Rng::with_seed(3));
    for file in files_under(&world.path("store")) {
        let (name, sound) =
            (file.strip_prefix(world.path("store")).unwrap().to_str().unwrap(), fs::read(&file).unwrap());
        let flipped = [0, sound.len() - 1, random.usize(..sound.len()), random.usize(..sound.len())].map(|at| {
            let mut bytes = sound.clone();
            bytes[at] ^= 1 << random.u8(0..8);
            bytes
        });
        for damaged in flipped.into_iter().chain([sound[..sound.len() - 1].to_vec(), Vec::new()]) {
            fs::write(&file, damaged).unwrap();
            world.run("verify store").exits(1).says(name);
        }
        fs::remove_file(&file).unwrap();
        // A checkpoint only saves time.
        match name.starts_with("checkpoints") {
            true => world.run("verify store").exits(0),
            false => world.run("verify store").exits(1).says(&format!("{name} is missing")),
        };
        fs::write(&file, sound).unwrap();
    }
    assert_eq!(world.run("verify store --json").exits(0).json()["rows"], 18);
}

#[test]
fn restore_loads_nothing_from_a_damaged_file() {
    let world = archived();
    for file in
        files_under(&world.path("store/tables/items")).iter().filter(|file| file.extension().unwrap() == "parquet")
    {
        let mut bytes = fs::read(file).unwrap();
        bytes[20] ^= 1;
        fs::write(file, bytes).unwrap();
    }
    world.run("restore store --to DB").exits(1).says("does not match its hash");
    assert_eq!(world.db.count("orders WHERE id NOT IN (SELECT order_id FROM items)"), 0);
}

#[test]
fn the_store_stands_alone_and_a_newer_format_is_refused() {
    let world = archived();
    fs::rename(world.path("store"), world.path("elsewhere")).unwrap();
    fs::remove_dir_all(world.path("elsewhere/checkpoints")).unwrap();
    assert_eq!(world.run("show elsewhere --json").exits(0).json()["rows"], 18);
    let first = world.path("elsewhere/log/00000000000000000000.json");
    fs::write(&first, fs::read_to_string(&first).unwrap().replace("\"format\":1", "\"format\":2")).unwrap();
    world.run("show elsewhere").exits(1).says("Upgrade rowsweep");
}
