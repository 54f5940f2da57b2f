//! A file of TOML or JSON, as values that remember their lines.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rowsweep_core::{Error, ErrorKind, Result};
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use toml::de::{DeTable, DeValue};

use super::Problem;

const MOST_BYTES: u64 = 1 << 20;
/// No key that an error is about lies deeper.
const MOST_DEPTH: usize = 8;

pub struct Document {
    name: String,
    text: String,
    pub(super) folder: PathBuf,
    pub(super) is_json: bool,
    pub(super) value: Value,
    /// Where in the text each key is.
    offsets: HashMap<Vec<String>, usize>,
}

impl Document {
    /// Reads a file, or for `-` standard input.
    pub fn read(path: &Path) -> Result<Self> {
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        let is_piped = name == "-";
        let source = if is_piped {
            Ok(Box::new(std::io::stdin()) as Box<dyn Read>)
        } else {
            File::open(path).map(|file| Box::new(file) as _)
        };
        let unreadable = |error| Error::refused(format!("could not read {name}: {error}"));
        source.and_then(|source| source.take(MOST_BYTES + 1).read_to_end(&mut bytes)).map_err(unreadable)?;
        if bytes.len() as u64 > MOST_BYTES {
            return Err(Error::refused(format!(
                "{name} is larger than 1 MB, which is the most that a policy file may be"
            )));
        }
        let folder = std::path::absolute(path).map_err(unreadable)?.with_file_name("");
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        // So that a condition over several lines is the same, wherever it was saved.
        let text = text.replace("\r\n", "\n");
        let is_json = text.trim_start().starts_with('{')
            || path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        let mut document = Self { name, text, folder, is_json, value: Value::Null, offsets: HashMap::new() };
        if let Some(offset) = document.text.find(|c| c == '\0' || is_malformed && c == char::REPLACEMENT_CHARACTER) {
            return Err(document.at(offset, Error::refused("this is not UTF-8").remedy("Save the file as UTF-8.")));
        }
        let mut offsets = HashMap::new();
        document.value = if is_json { document.json(&mut offsets)? } else { document.toml(&mut offsets)? };
        Ok(Self { offsets, ..document })
    }

    /// No error quotes its line, which may hold a password.
    fn at(&self, offset: usize, error: Error) -> Error {
        let line =
            1 + self.text.as_bytes()[..offset.min(self.text.len())].iter().filter(|&&byte| byte == b'\n').count();
        Error { kind: ErrorKind::Refused, ..error.context(format!("{}, line {line}", self.name)) }
    }

    /// The error, at the line of its key or else of the table that lacks it.
    pub fn locate(&self, problem: Problem) -> Error {
        let offset = (1..=problem.path.len()).rev().find_map(|depth| self.offsets.get(&problem.path[..depth])).copied();
        match offset {
            Some(offset) => self.at(offset, problem.into()),
            None => Error { kind: ErrorKind::Refused, ..Error::from(problem).context(&self.name) },
        }
    }

    fn toml(&self, offsets: &mut HashMap<Vec<String>, usize>) -> Result<Value> {
        let table = DeTable::parse(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = self.text[..offset].rsplit('\n').next().unwrap_or("").to_owned()
                + self.text[offset..].lines().next().unwrap_or("");
            let error = Error::refused(format!("this is not TOML: {}", error.message()));
            self.at(
                offset,
                match () {
                    () if line.contains(['“', '”', '‘', '’', '\u{a0}']) => {
                        error.remedy("Use plain quotes and spaces, not typographic ones.")
                    }
                    () if line.contains('\\') => error.remedy("Put a text with a backslash in single quotes."),
                    () => error,
                },
            )
        })?;
        Ok(from_toml(DeValue::Table(table.into_inner()), &[], offsets))
    }

    fn json(&self, offsets: &mut HashMap<Vec<String>, usize>) -> Result<Value> {
        let value = serde_json::from_str(&self.text).map_err(|error| {
            let offset = self.text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
            let problem = error.to_string();
            self.at(
                offset,
                Error::refused(format!("this is not JSON: {}", problem.split(" at line").next().unwrap_or(""))),
            )
        })?;
        self.place_json(self.text.trim(), &[], offsets).map(|()| value)
    }

    fn place_json(&self, part: &str, path: &[String], offsets: &mut HashMap<Vec<String>, usize>) -> Result<()> {
        let members = serde_json::Deserializer::from_str(part).deserialize_map(Members).unwrap_or_else(|_| {
            let items: Vec<&RawValue> = serde_json::from_str(part).unwrap_or_default();
            items.into_iter().enumerate().map(|(at, item)| (at.to_string(), item)).collect()
        });
        for (key, value) in members.into_iter().filter(|_| path.len() < MOST_DEPTH) {
            let (path, offset) = ([path, &[key]].concat(), value.get().as_ptr().addr() - self.text.as_ptr().addr());
            if offsets.insert(path.clone(), offset).is_some() {
                return Err(self
                    .at(offset, Problem { path, error: Box::new(Error::refused("this key is given twice")) }.into()));
            }
            self.place_json(value.get(), &path, offsets)?;
        }
        Ok(())
    }
}

fn from_toml(value: DeValue, path: &[String], offsets: &mut HashMap<Vec<String>, usize>) -> Value {
    let mut inner = |key: String, offset: usize, value: DeValue| {
        let path = [path, &[key]].concat();
        offsets.insert(path.clone(), offset);
        from_toml(value, &path, offsets)
    };
    match value {
        DeValue::String(text) => json!(text),
        DeValue::Integer(number) => {
            i64::from_str_radix(number.as_str(), number.radix()).map_or_else(|_| json!(number.to_string()), Value::from)
        }
        DeValue::Float(number) => number
            .as_str()
            .parse()
            .ok()
            .and_then(serde_json::Number::from_f64)
            .map_or_else(|| json!(number.as_str()), Value::from),
        DeValue::Boolean(flag) => json!(flag),
        DeValue::Datetime(time) => json!(time.to_string()),
        DeValue::Array(items) => items
            .into_iter()
            .enumerate()
            .map(|(at, item)| inner(at.to_string(), item.span().start, item.into_inner()))
            .collect(),
        DeValue::Table(keys) => keys
            .into_iter()
            .map(|(key, value)| (key.to_string(), inner(key.to_string(), key.span().start, value.into_inner())))
            .collect(),
    }
}

/// An object's members as they stand, since a map would drop one of two with the same key.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
