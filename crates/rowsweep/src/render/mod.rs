//! Results as text for people.

mod plan;
mod report;
mod store;

use rowsweep_core::Error;

pub use plan::{plan, question};
pub use report::{report, restore_forecast, what_changed};
pub use store::{inventory, summary, verification};

/// What happened, what was and wasn't changed, and what to do next.
pub fn error(error: &Error, changed: Option<&str>) -> String {
    let more = changed.into_iter().chain(error.remedy.as_deref()).map(|line| format!("\n  {line}"));
    format!("error: {}{}", error.message, String::from_iter(more))
}

/// Indented columns. `alignment` has `<` or `>` for each.
fn columns(alignment: &str, rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..alignment.len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).zip(alignment.chars());
        let cells = cells.map(
            |((cell, &width), side)| if side == '>' { format!("{cell:>width$}") } else { format!("{cell:<width$}") },
        );
        format!("  {}\n", cells.collect::<Vec<_>>().join("   ").trim_end())
    };
    rows.iter().map(line).collect()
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
