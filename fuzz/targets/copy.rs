//! PostgreSQL's binary COPY.
#![no_main]

use rowsweep_core::Kind;

#[path = "../../crates/rowsweep-db/src/postgres/copy_out.rs"]
mod copy_out;

const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

libfuzzer_sys::fuzz_target!(|row: &[u8]| {
    let decimals = [Kind::Decimal(38, 0), Kind::Decimal(38, 38), Kind::Decimal(5, 2)];
    let others = [Kind::Text, Kind::Binary, Kind::Int, Kind::Bool, Kind::Float, Kind::Double];
    for kind in [Kind::Date, Kind::Timestamp, Kind::TimestampTz].into_iter().chain(decimals).chain(others) {
        let mut decoder = copy_out::Decoder::new(vec![kind]);
        if decoder.push(&[HEADER, row].concat()).and_then(|_| decoder.push(row)).is_ok() {
            let _ = decoder.finish();
        }
    }
});
