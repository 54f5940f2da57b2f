//! Results as text for people.

mod aging;
mod holds;
mod plan;
mod policies;
mod records;
mod report;
mod store;

use rowsweep_core::Error;
use rowsweep_core::words::{columns, size};

pub use aging::{reply, setup};
pub use holds::{holds, placed};
pub use plan::{plan, question};
pub use policies::{proposal, standings};
pub use records::{audit, audit_verification, jobs};
pub use report::{removal_forecast, report, restore_forecast, transfer_forecast, what_changed};
pub use store::{comparison, inventory, summary, verification};

/// What happened, what was and wasn't changed, and what to do next.
pub fn error(error: &Error, changed: Option<&str>) -> String {
    let more = changed.into_iter().chain(error.remedy.as_deref()).map(|line| format!("\n  {line}"));
    format!("error: {}{}", error.message, String::from_iter(more))
}

fn table(alignment: &str, titles: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<Vec<String>> = [titles.iter().map(ToString::to_string).collect()].into_iter().chain(rows).collect();
    if rows.len() == 1 { String::new() } else { format!("\n{}", columns(alignment, &rows)) }
}

/// Indented lines after a blank one, or nothing.
fn paragraph(lines: impl IntoIterator<Item = String>) -> String {
    let text: String = lines.into_iter().map(|line| format!("  {line}\n")).collect();
    if text.is_empty() { text } else { format!("\n{text}") }
}

fn stay(count: impl std::fmt::Display, table: &rowsweep_core::TableName, verb: &str, why: &str) -> String {
    match count.to_string().as_str() {
        "1" => format!("1 row of {table} {verb}s: {why}"),
        count => format!("{count} rows of {table} {verb}: {why}"),
    }
}
