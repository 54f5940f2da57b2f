//! `COLUMN OPERATOR [VALUE]`. We evaluate these ourselves, since no two engines agree on case, padding or regex.

use std::cmp::Ordering;
use std::str::FromStr;

use regex::bytes::{Regex, RegexBuilder};

use crate::domain::Domain;
use crate::pairing::convert;
use crate::{Category, Column, Error, Key, KeyMatch, Kind, Real, Result, Table, Value};

const MOST_BYTES: usize = 1 << 20;
const ONE_COMPARISON: &str = "Give each comparison as a filter of its own, or put the value in quotes.";

/// The eleven, each before any that it starts with.
pub const OPERATORS: [&str; 11] = ["!=", ">=", "<=", "=", ">", "<", "not in", "in", "is null", "not null", "regex"];
const SYNONYMS: [(&str, &str); 3] = [("<>", "!="), ("==", "="), ("is not null", "not null")];

#[derive(Debug, Clone, PartialEq)]
pub struct FilterSpec {
    pub column: String,
    pub operator: &'static str,
    /// As it was typed.
    pub value: String,
}

/// The text after an operator that it starts with, in any case and with any spacing.
fn after<'a>(text: &'a str, operator: &str) -> Option<&'a str> {
    let step = |text: &'a str, word: &str| {
        let (head, rest) = text.trim_start().split_at_checked(word.len())?;
        let runs_on = word.starts_with(char::is_alphabetic) && rest.starts_with(char::is_alphanumeric);
        (head.eq_ignore_ascii_case(word) && !runs_on).then_some(rest)
    };
    operator.split(' ').try_fold(text, step)
}

/// The first value of a list, and what follows its comma. Quotes are optional, and a quote inside them is doubled.
fn first_value(text: &str, is_list: bool) -> Option<(String, Option<&str>)> {
    let text = text.trim();
    let Some(quote) = text.chars().next().filter(|c| ['\'', '"'].contains(c)) else {
        let (value, rest) =
            text.split_once(',').filter(|_| is_list).map_or((text, None), |(value, rest)| (value.trim(), Some(rest)));
        return (!value.is_empty() && !value.eq_ignore_ascii_case("null")).then(|| (value.to_owned(), rest));
    };
    let (mut value, mut rest) = (String::new(), text);
    while let Some(inner) = rest.strip_prefix(quote) {
        value.extend((rest.len() < text.len()).then_some(quote));
        let (part, later) = inner.split_once(quote)?;
        (value, rest) = (value + part, later);
    }
    if rest.is_empty() {
        Some((value, None))
    } else {
        Some((value, Some(rest.trim_start().strip_prefix(',').filter(|_| is_list)?)))
    }
}

impl FromStr for FilterSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > MOST_BYTES {
            return Err(Error::usage("a filter is longer than 1 MB"));
        }
        let text = text.trim();
        let end = match text.strip_prefix('"') {
            // A quote inside the name is doubled.
            Some(quoted) => quoted.replace("\"\"", "__").find('"').map(|at| at + 2),
            None => text.find(|c: char| c.is_whitespace() || "=!<>".contains(c)),
        };
        let (column, rest) = text.split_at(end.unwrap_or(text.len()));
        let mut spellings = SYNONYMS.into_iter().chain(OPERATORS.map(|operator| (operator, operator)));
        let found = spellings
            .find_map(|(spelling, operator)| Some((operator, after(rest, spelling)?.trim())))
            .filter(|_| !column.is_empty());
        let (operator, value) = found.ok_or_else(|| {
            Error::usage(format!("{text:?} is not a filter"))
                .remedy(format!("Write COLUMN OPERATOR [VALUE], with one of {}.", OPERATORS.join(", ")))
        })?;
        let spec = Self { column: column.to_owned(), operator, value: value.to_owned() };
        spec.pattern()?;
        spec.values().map(|_| spec)
    }
}

impl FilterSpec {
    pub(crate) fn values(&self) -> Result<Vec<String>> {
        let wrong = |problem: &str| Error::usage(format!("the filter on {} {problem}", self.column));
        let is_list = self.operator.ends_with("in");
        let mut rest = match self.operator {
            "is null" | "not null" => {
                return if self.value.is_empty() { Ok(Vec::new()) } else { Err(wrong("takes no value")) };
            }
            _ if is_list => {
                Some(self.value.strip_prefix('(').and_then(|list| list.strip_suffix(')')).unwrap_or(&self.value))
            }
            _ => Some(self.value.as_str()),
        };
        if is_list && self.value.starts_with('(') && !self.value.ends_with(')') {
            return Err(wrong("has a list that does not end with )").remedy(ONE_COMPARISON));
        }
        let mut values = Vec::new();
        while let Some(text) = rest {
            let (value, later) = first_value(text, is_list).ok_or_else(|| {
                wrong("lacks a value, or has stray quotes")
                    .remedy("Write '' for the empty text, and `is null` for NULL. Each filter takes one comparison.")
            })?;
            let is_bare = self.operator != "regex" && !text.trim_start().starts_with(['\'', '"']);
            let joins = |word: &str| ["and", "or", "&&", "||"].iter().any(|own| word.eq_ignore_ascii_case(own));
            if is_bare && value.split([' ', '\t', '\n', '(', ')']).skip(1).any(joins) {
                return Err(wrong("seems to go on with another comparison").remedy(ONE_COMPARISON));
            }
            values.push(value);
            rest = later;
        }
        Ok(values)
    }

    fn pattern(&self) -> Result<Option<Regex>> {
        let Some(pattern) = self.values()?.pop().filter(|_| self.operator == "regex") else { return Ok(None) };
        let compile = |pattern: &str| RegexBuilder::new(pattern).dot_matches_new_line(true).build();
        // By itself first, so that it can't close the group that anchors it.
        let whole = compile(&pattern).and_then(|_| compile(&format!(r"\A(?:{pattern})\z")));
        whole
            .map(Some)
            .map_err(|error| Error::usage(format!("the filter on {} has no valid regex: {error}", self.column)))
    }
}

/// What some text means in a column, canonically. It is an error if it is none of the column's values.
fn typed(text: &str, column: &Column, domain: Domain) -> Result<Value<'static>> {
    let truth =
        ["false", "true"].iter().position(|word| text.eq_ignore_ascii_case(word)).map(|truth| Value::Int(truth as i64));
    let real = text.parse::<f64>().ok().filter(|real| real.is_finite());
    let value = match (domain, column.kind) {
        (Domain::Number, Kind::Bool | Kind::Int) if truth.is_some() => truth,
        (Domain::Number, Kind::Float) => real.map(|real| Value::Real(Real::new((real as f32).into()))),
        (Domain::Number, _) if text.contains(['e', 'E']) => real.map(|real| Value::Real(Real::new(real))),
        _ => Some(Value::text(text)),
    };
    let value = value
        .map(|value| domain.canonical(value))
        .filter(|value| domain.compare(value, value) == Some(Ordering::Equal));
    value.ok_or_else(|| {
        let example = if domain == Domain::Time {
            "a time, year first, like 2025-01-31 or '2025-01-31 18:00'"
        } else {
            "a number, like 12.5"
        };
        Error::refused(format!("{text:?} is no value of {}, which is {}", column.name, column.sql_type))
            .remedy(format!("Give {example}."))
    })
}

impl Column {
    /// The value that a user's text stands for in this column.
    pub fn literal(&self, text: &str, types_bind: bool) -> Result<Value<'static>> {
        let domain = Domain::of(self, types_bind);
        let value = typed(text, self, domain)?;
        Ok(if self.kind == Kind::Text { Value::text(text) } else { convert(value, self, types_bind) })
    }
}

/// A filter, on a column of one table.
pub struct Filter {
    pub column: Column,
    operator: &'static str,
    domain: Domain,
    /// In order.
    values: Vec<Value<'static>>,
    /// The same, for the numbers that SQLite keeps in a column of no type.
    numbers: Vec<Value<'static>>,
    pattern: Option<Regex>,
}

impl Filter {
    pub fn resolve(spec: &FilterSpec, table: &Table, types_bind: bool) -> Result<Self> {
        let column = table.find_column(&spec.column)?.clone();
        let (domain, pattern) = (Domain::of(&column, types_bind), spec.pattern()?);
        if pattern.is_some()
            && column.kind != Kind::Int
            && matches!(domain, Domain::Number | Domain::Time | Domain::Json)
        {
            return Err(Error::refused(format!(
                "regex is for text and whole numbers, and {} is {}",
                column.name, column.sql_type
            )));
        }
        let values = spec.values()?.into_iter().filter(|_| pattern.is_none()).map(|text| typed(&text, &column, domain));
        let mut values = values.collect::<Result<Vec<_>>>()?;
        values.sort();
        let mut numbers: Vec<_> = values.iter().map(|value| Domain::Number.canonical(value.clone())).collect();
        numbers.sort();
        Ok(Self { column, operator: spec.operator, domain, values, numbers, pattern })
    }

    /// NULL matches only `is null`. A value that is none of its column's, as SQLite allows, compares with nothing.
    pub fn matches(&self, value: Value) -> bool {
        if value.is_null() || self.operator.ends_with("null") {
            return self.operator == if value.is_null() { "is null" } else { "not null" };
        }
        let (domain, values) = match (self.domain, &value) {
            (Domain::Bytes, Value::Int(_) | Value::Real(_)) => (Domain::Number, &self.numbers),
            _ => (self.domain, &self.values),
        };
        let value = domain.canonical(value);
        if let Some(pattern) = &self.pattern {
            let mut text = Vec::new();
            value.write_text(&mut text);
            return pattern.is_match(&text);
        }
        let is_listed = || values.binary_search_by(|own| own.borrowed().cmp(&value)).is_ok();
        values.iter().find_map(|own| domain.compare(&value, own)).is_some_and(|order| match self.operator {
            "=" | "in" => is_listed(),
            "!=" | "not in" => !is_listed(),
            ">" => order.is_gt(),
            "<" => order.is_lt(),
            ">=" => order.is_ge(),
            _ => order.is_le(),
        })
    }

    /// Keys by which any engine finds at least the rows that match, so that it need not read them all.
    pub fn narrowing(&self, types_bind: bool) -> Option<KeyMatch> {
        let is_plain = |value: &Value| match value {
            Value::Int(number) => self.column.kind == Kind::Int && i16::try_from(*number).is_ok(),
            Value::Text(text) => {
                self.domain == Domain::Bytes
                    && self.column.category == Category::Text
                    && text.iter().all(|byte| (b' '..=b'~').contains(byte))
            }
            _ => false,
        };
        let keys: Vec<Key> = self.values.iter().map(|value| [value.clone()].into()).collect();
        let serves = types_bind && ["=", "in"].contains(&self.operator) && self.values.iter().all(is_plain);
        serves.then(|| KeyMatch::own(std::slice::from_ref(&self.column), keys))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<String> {
        let spec: FilterSpec = text.parse()?;
        Ok(format!("{}|{}|{}", spec.column, spec.operator, spec.values()?.join("|")))
    }

    #[test]
    fn filters_are_read_as_people_type_them() {
        for (text, meaning) in [
            ("tenant in (A, B c)", "tenant|in|A|B c"),
            ("tenant NOT  IN('a,b', 'it''s', '')", "tenant|not in|a,b|it's|"),
            ("state in (WA, OR, 'this and that')", "state|in|WA|OR|this and that"),
            ("n>=-5", "n|>=|-5"),
            ("\"a b\" <> x, y", "\"a b\"|!=|x, y"),
            ("index IS NOT NULL", "index|not null|"),
            ("name regex (Dan|Jo){1,2}.*", "name|regex|(Dan|Jo){1,2}.*"),
        ] {
            assert_eq!(parsed(text).unwrap(), meaning);
        }
        for text in [
            "",
            "a",
            "= 1",
            "a like b",
            "a =",
            "a = null",
            "a in ()",
            "a in (1,)",
            "a is null 1",
            "a = 'x' and b = 'y'",
            "a regex x)|(.*",
            "a inx",
            "v != a and id > 3",
            "v not in (a, b) and id > 3",
            "v in (a) OR w in (b)",
        ] {
            assert!(parsed(text).is_err(), "{text}");
        }
    }
}
