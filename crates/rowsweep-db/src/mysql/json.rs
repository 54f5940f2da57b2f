//! MySQL's JSON parser changes numbers: a DECIMAL's `1.50` comes back as the double `1.5`, and a long double loses its
//! last digit. Its SQL parser does neither.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::dialect::string;

const SAFE_DIGITS: usize = 15;

/// An expression for a document that prints as `text` again. Such numbers are set by SQL literals.
pub(super) fn literal(text: &str) -> String {
    let mut numbers = Vec::new();
    find_numbers(text, "$", &mut numbers);
    let settings: String = numbers.iter().map(|(path, digits)| format!(", {}, {digits}", string(path))).collect();
    if numbers.is_empty() { string(text) } else { format!("JSON_SET({}{settings})", string(text)) }
}

/// The server nests documents at most 100 deep.
fn find_numbers(json: &str, path: &str, found: &mut Vec<(String, String)>) {
    match json.as_bytes().first() {
        Some(b'{') => {
            for (name, member) in serde_json::from_str::<BTreeMap<String, &RawValue>>(json).unwrap_or_default() {
                find_numbers(member.get(), &format!("{path}.{}", serde_json::Value::from(name)), found);
            }
        }
        Some(b'[') => {
            for (at, element) in
                serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default().into_iter().enumerate()
            {
                find_numbers(element.get(), &format!("{path}[{at}]"), found);
            }
        }
        Some(b'-' | b'0'..=b'9') => {
            let is_integer = json.parse::<i64>().is_ok() || json.parse::<u64>().is_ok();
            let has_exponent = json.contains(['e', 'E']);
            // From 1e15 on, MySQL would print a double with an exponent.
            let is_double =
                json.parse::<f64>().is_ok_and(|double| double.abs() < 1e15 && format!("{double:?}") == json);
            if !is_integer && (has_exponent || !is_double || json.len() > SAFE_DIGITS) {
                found.push((path.to_owned(), format!("{json}{}", if is_double && !has_exponent { "e0" } else { "" })));
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_double_would_change_is_set() {
        assert_eq!(literal(r#"[1, 1.5, "1.50"]"#), r#"'[1, 1.5, "1.50"]'"#);
        assert_eq!(literal(r#"{"a b": [1.50]}"#), r#"JSON_SET('{"a b": [1.50]}', '$."a b"[0]', 1.50)"#);
    }
}
