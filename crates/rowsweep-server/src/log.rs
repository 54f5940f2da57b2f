//! The server's log, on standard error.

use std::io::Write;

use jiff::Timestamp;
use rowsweep_core::words::printable;
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Log {
    pub is_json: bool,
}

impl Log {
    /// A line of the scheduler's or of a job's.
    pub fn line(self, line: &str) {
        match line.strip_prefix("error: ") {
            Some(problem) => self.event("error", problem, json!({})),
            None => self.event("info", line, json!({})),
        }
    }

    /// `fields` are for programs. The message says the same for people.
    pub(crate) fn event(self, level: &str, message: &str, fields: Value) {
        let time = format!("{:.3}", Timestamp::now());
        let mut record = json!({"time": time, "level": level, "message": message});
        record
            .as_object_mut()
            .into_iter()
            .for_each(|record| record.extend(fields.as_object().cloned().unwrap_or_default()));
        let line = if self.is_json { record.to_string() } else { format!("{time} {level:<5} {}", printable(message)) };
        let _ = writeln!(std::io::stderr().lock(), "{line}");
    }
}
