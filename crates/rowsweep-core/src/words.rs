//! Small pieces of wording that messages share.

use std::borrow::Cow;

/// `1234567` as `1,234,567`.
pub fn number(n: u64) -> String {
    let digits = n.to_string();
    let mut grouped = String::new();
    for (position, digit) in digits.chars().enumerate() {
        if position > 0 && (digits.len() - position).is_multiple_of(3) {
            grouped.push(',');
        }
        grouped.push(digit);
    }
    grouped
}

/// `1 row`, `2 rows`, `2 batches`.
pub fn counted(n: u64, noun: &str) -> String {
    let (noun, ending) = match noun.strip_suffix("cy") {
        _ if n == 1 => (noun, ""),
        Some(stem) => (stem, "cies"),
        None if noun.ends_with("ch") => (noun, "es"),
        None => (noun, "s"),
    };
    format!("{} {noun}{ending}", number(n))
}

/// `1234567` as `1.2 MB`.
pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn nearest<T>(typed: &str, candidates: impl IntoIterator<Item = T>, name: impl Fn(&T) -> &str) -> Option<T> {
    let typed = typed.to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&typed, &name(&candidate).to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness > 0.75)
        .reduce(|best, next| if next.0 > best.0 { next } else { best })
        .map(|(_, candidate)| candidate)
}

/// An argument as one would type it in a POSIX shell.
pub fn argument(text: &str) -> String {
    let plain = |c: char| c.is_alphanumeric() || "_-./:=,".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', "'\\''"))
    }
}

/// A name as standard SQL quotes it.
pub fn double_quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A library's outer errors say only that something failed.
pub fn innermost_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}

/// Text that stays on one line, and can't steer a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    text.chars().for_each(|c| if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) });
    shown
}

/// Text for a CSV cell. What a spreadsheet would run as a formula gets an apostrophe in front. A number stays as it is.
pub fn spreadsheet_text(text: &str) -> Cow<'_, str> {
    let is_formula = text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n'])
        && text.parse::<f64>().is_err();
    if is_formula { format!("'{text}").into() } else { text.into() }
}

/// Indented columns. `alignment` has `<` or `>` for each.
pub fn columns(alignment: &str, rows: &[Vec<String>]) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_nouns_agree() {
        assert_eq!([0, 999, 1000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!(counted(1, "row"), "1 row");
        assert_eq!(counted(2, "batch"), "2 batches");
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        let names = ["orders", "order_lines", "customers"];
        assert_eq!(nearest("ordres", names, |name| name), Some("orders"));
        assert_eq!(nearest("zebra", names, |name| name), None);
    }
}
