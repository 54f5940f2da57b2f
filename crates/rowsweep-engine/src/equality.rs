//! Which values a database calls equal, as far as that can be told without asking it.

use rowsweep_core::{Category, Column, Value};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// The one form of all values that a column takes for this one.
pub(crate) fn canonical<'a>(value: Value<'a>, column: &Column) -> Value<'a> {
    let is_exact = column.collation.is_none() && column.base_type != "bpchar" && !column.base_type.ends_with("citext");
    match (&value, column.category) {
        (Value::Int(_), Category::Number) | (Value::Blob(_), _) => value,
        (Value::Text(_), Category::Text | Category::Other) if is_exact => value,
        (_, Category::Number) => {
            let text = value.to_string();
            as_number(&text).unwrap_or_else(|| Value::text(collated(&text, column)))
        }
        _ => Value::text(collated(&value.to_string(), column)),
    }
}

/// In SQLite a column of numbers may hold any text, and 10.0.0.10 is not 10.0.0.1.
fn as_number(text: &str) -> Option<Value<'static>> {
    let is_decimal = text.parse::<f64>().is_ok() && !text.contains(char::is_alphabetic);
    let trimmed = if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    is_decimal.then(|| trimmed.parse().map_or_else(|_| Value::text(trimmed), Value::Int))
}

fn collated(text: &str, column: &Column) -> String {
    let unpadded = text.trim_end_matches(' ');
    let text = if column.base_type == "bpchar" { unpadded } else { text };
    match column.collation.as_deref().map(str::to_lowercase).as_deref() {
        None if column.base_type.ends_with("citext") => text.to_lowercase(),
        None => text.to_owned(),
        Some("nocase") => text.to_ascii_lowercase(),
        Some("rtrim") => unpadded.to_owned(),
        Some(name) if column.base_type.ends_with(name) && name.ends_with("_ci") => {
            let text = if name.contains("_0900_") || name.contains("_nopad_") { text } else { unpadded };
            if ignores_accents(name) { without_accents(text).to_lowercase() } else { text.to_lowercase() }
        }
        // PostgreSQL's own collations can be anything, and are mostly there to ignore case.
        Some(_) => text.to_lowercase(),
    }
}

/// Of MySQL's and MariaDB's collations, those for no language in particular.
fn ignores_accents(collation: &str) -> bool {
    let kind = collation.replace("_nopad", "");
    let kind = kind.strip_prefix("utf8").and_then(|rest| Some(rest.split_once('_')?.1));
    matches!(kind, Some("0900_ai_ci" | "uca1400_ai_ci" | "general_ci" | "unicode_ci" | "unicode_520_ci"))
}

/// Only Latin letters lose theirs: in other scripts a mark can make another letter.
fn without_accents(text: &str) -> String {
    let mut plain = String::new();
    for c in text.nfd() {
        if !(is_combining_mark(c) && plain.ends_with(|last: char| last.is_ascii_alphabetic())) {
            plain.push(c);
        }
    }
    plain
}
