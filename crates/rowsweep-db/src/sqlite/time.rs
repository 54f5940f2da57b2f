//! Lets SQL read the times that applications keep as text.

use jiff::tz::TimeZone;
use rusqlite::Connection;
use rusqlite::functions::FunctionFlags;

/// `(value, zone)`: microseconds from 1970, or NULL if the value is not a time.
pub(super) const FUNCTION: &str = "rowsweep_time";

pub(super) fn register(connection: &Connection) -> rusqlite::Result<()> {
    let flags = FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DETERMINISTIC;
    connection.create_scalar_function(FUNCTION, 2, flags, |context| {
        let zone = context.get_or_create_aux(1, |name| TimeZone::get(name.as_str().unwrap_or("UTC")))?;
        Ok(context.get_raw(0).as_str().ok().and_then(|text| rowsweep_core::read_time(text, &zone)))
    })
}
