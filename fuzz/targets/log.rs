//! A store in which one entry is replaced, under a hash that matches. The input is its number, as a byte, and its body.
#![no_main]

use std::fs;

use rowsweep_store::{Lake, Store};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((number, Ok(body))) = input.split_first().map(|(number, body)| (number, str::from_utf8(body))) else {
        return;
    };
    let folder = std::env::var("ROWSWEEP_FUZZ_STORE").unwrap();
    let path = format!("{folder}/log/{number:020}.json");
    let Ok(sound) = fs::read(&path) else { return };
    let hash = &blake3::hash(body.as_bytes()).to_hex()[..32];
    fs::write(&path, format!(r#"{{"format":1,"hash":"{hash}","body":{body}}}"#)).unwrap();
    if let Ok(store) = Store::open(Box::new(Lake::open(&folder, false).unwrap())) {
        let state = store.state();
        let _ = (store.summary(), store.shown(&state), state.source_schema());
        state.versions().for_each(|stored| drop(store.read(stored)));
    }
    fs::write(path, sound).unwrap();
});
