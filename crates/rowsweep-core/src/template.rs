//! The path of a row's files, such as `{flow_name}/{id}`, and what keeps it inside its root.

use std::collections::HashSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Column, Error, Kind, Result, Rows, Table, Value};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Part {
    Text(String),
    Column(String),
}

/// For each level of folders, its parts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template(Vec<Vec<Part>>);

/// Where one row's files are, below a root.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Named {
    /// A column is NULL.
    Nothing,
    Path(String),
    /// It would leave the root, or name a folder that other rows share.
    Unsafe(String),
}

/// A template, under its root: a folder's absolute path or a bucket's URL, with no slash at the end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContentPath {
    pub root: String,
    pub template: Template,
}

fn is_plain(name: &str) -> bool {
    !["", ".", ".."].contains(&name) && !name.contains('\0')
}

/// Whether a path stays below the folder that it starts from, and has one spelling.
pub fn stays_inside(path: &str) -> bool {
    path.split('/').all(is_plain)
}

/// The path itself, and then each folder that it is in, outwards.
pub fn ancestry(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0))
}

impl FromStr for Template {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = |problem: &str| {
            Error::usage(format!("the path {text:?} {problem}")).remedy("Write it like \"{flow_name}/{id}\".")
        };
        let inner = text.trim_start_matches("./").trim_end_matches('/');
        if !stays_inside(inner) {
            return Err(wrong("must lead down from its root"));
        }
        let level = |mut rest: &str| {
            let mut parts = Vec::new();
            while let Some((before, after)) = rest.split_once('{') {
                let (column, after) = after.split_once('}').ok_or_else(|| wrong("leaves a { open"))?;
                parts.extend([Part::Text(before.to_owned()), Part::Column(column.trim().to_owned())]);
                rest = after;
            }
            parts.push(Part::Text(rest.to_owned()));
            parts.retain(|part| *part != Part::Text(String::new()));
            Ok(parts)
        };
        let template = Self(inner.split('/').map(level).collect::<Result<_>>()?);
        if template.columns().next().is_none() {
            Err(wrong("names no column, so every row would own it"))
        } else {
            Ok(template)
        }
    }
}

impl Template {
    pub fn columns(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flatten().filter_map(|part| if let Part::Column(name) = part { Some(name) } else { None })
    }

    /// With each column spelled as the table does.
    pub fn resolve(mut self, table: &Table) -> Result<Self> {
        for part in self.0.iter_mut().flatten() {
            if let Part::Column(name) = part {
                *name = table.find_column(name)?.name.clone();
            }
        }
        Ok(self)
    }

    /// What every path starts with.
    pub fn prefix(&self) -> String {
        self.to_string().split('{').next().unwrap_or_default().to_owned()
    }

    /// Whether no two rows of the table can have the same path, because it spells out their key.
    pub fn spells_key(&self, table: &Table) -> bool {
        let stands_alone = |key: &Column| {
            let columns = |level: &[Part]| level.iter().filter(|part| matches!(part, Part::Column(_))).count();
            self.0.iter().any(|level| level.contains(&Part::Column(key.name.clone())) && columns(level) == 1)
        };
        let key = table.key_columns();
        !key.is_empty() && key.iter().all(|key| (key.kind == Kind::Int || key.base_type == "uuid") && stands_alone(key))
    }

    pub fn depth(&self) -> usize {
        self.0.len()
    }

    /// Whether a folder's name could be that of some row, at this level.
    pub fn could_be(&self, level: usize, name: &str, table: &Table) -> bool {
        // The lengths of the name's beginnings that the parts so far can account for.
        let mut ends = vec![0];
        for part in &self.0[level] {
            let after = |&start: &usize| -> Vec<usize> {
                let rest = &name[start..];
                match part {
                    Part::Text(text) => {
                        rest.starts_with(text.as_str()).then_some(start + text.len()).into_iter().collect()
                    }
                    Part::Column(column) => {
                        let is_number = table.position(column).is_some_and(|at| table.columns[at].kind == Kind::Int);
                        let fits = |text: &str| {
                            !is_number || text.parse::<i64>().is_ok_and(|number| number.to_string() == text)
                        };
                        (1..=rest.len())
                            .filter(|&end| rest.get(..end).is_some_and(fits))
                            .map(|end| start + end)
                            .collect()
                    }
                }
            };
            ends = ends.iter().flat_map(after).collect();
            ends.sort_unstable();
            ends.dedup();
        }
        ends.contains(&name.len())
    }

    /// The path that a row spells, and whether each of its values says something.
    fn spelled(&self, columns: &[Column], rows: &Rows, row: usize) -> Option<(String, bool)> {
        let (mut path, mut is_whole) = (Vec::new(), true);
        for level in &self.0 {
            for part in level {
                match part {
                    Part::Text(text) => path.extend(text.as_bytes()),
                    Part::Column(name) => {
                        let at = columns.iter().position(|column| column.name == *name)?;
                        let (start, value) = (path.len(), Some(rows.value(row, at)).filter(|value| !value.is_null())?);
                        if let Value::Blob(bytes) = &value {
                            path.extend(bytes.iter())
                        } else {
                            value.write_text(&mut path)
                        }
                        // CHAR(n) pads its values.
                        while columns[at].base_type == "bpchar"
                            && path.len() > start
                            && path.pop_if(|last| *last == b' ').is_some()
                        {}
                        is_whole &=
                            path[start..].split(|&byte| byte == b'/').any(|name| !name.is_empty() && name != b".");
                    }
                }
            }
            path.push(b'/');
        }
        path.pop();
        Some((String::from_utf8_lossy(&path).into_owned(), is_whole && str::from_utf8(&path).is_ok()))
    }

    /// `rows` have these `columns`.
    pub fn name(&self, columns: &[Column], rows: &Rows, row: usize) -> Named {
        let Some((spelled, is_whole)) = self.spelled(columns, rows, row) else { return Named::Nothing };
        let path = spelled.split('/').filter(|name| !["", "."].contains(name)).collect::<Vec<_>>().join("/");
        if is_whole && !spelled.starts_with('/') && stays_inside(&path) {
            Named::Path(path)
        } else {
            Named::Unsafe(spelled)
        }
    }
}

/// The whole names that some rows own.
#[derive(Default)]
pub struct Owned(HashSet<String>);

impl Owned {
    pub fn add(&mut self, content: &[ContentPath], columns: &[Column], rows: &Rows, row: usize) {
        for content in content {
            if let Named::Path(path) = content.template.name(columns, rows, row) {
                self.0.insert(format!("{}/{path}", content.root));
            }
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Whether a file is one of them, or lies in one.
    pub fn covers(&self, whole_name: &str) -> bool {
        ancestry(whole_name).any(|name| self.0.contains(name))
    }
}

impl ContentPath {
    /// The whole name of what a row refers to, even by a way that we would not follow: it must stay all the same.
    pub fn reach(&self, columns: &[Column], rows: &Rows, row: usize) -> Option<String> {
        let (spelled, _) = self.template.spelled(columns, rows, row).filter(|(_, is_whole)| *is_whole)?;
        let mut whole = if spelled.starts_with('/') { String::new() } else { self.root.clone() };
        for name in spelled.split('/').filter(|name| !["", "."].contains(name)) {
            match name {
                ".." => whole.truncate(whole.rfind('/')?),
                _ => whole.extend(["/", name]),
            }
        }
        (!ancestry(&self.root).any(|above| above == whole)).then_some(whole)
    }

    /// Whether a path of this one can be, or lie in, or hold, a file or a folder.
    pub fn may_reach(&self, place: &str) -> bool {
        let (own, place) = (format!("{}/{}", self.root, self.template.prefix()), format!("{place}/"));
        own.starts_with(&place) || place.starts_with(&own)
    }

    /// Whether a path of this one can be, or lie in, or hold, one of the other.
    pub fn may_meet(&self, other: &Self) -> bool {
        let [own, theirs] = [self, other].map(|content| format!("{}/{}", content.root, content.template.prefix()));
        own.starts_with(&theirs) || theirs.starts_with(&own)
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Column(name) => format!("{{{name}}}"),
        };
        f.write_str(
            &self.0.iter().map(|level| level.iter().map(part).collect::<String>()).collect::<Vec<_>>().join("/"),
        )
    }
}

impl fmt::Display for ContentPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.root, self.template)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::TableName;

    fn columns() -> Vec<Column> {
        vec![
            Column::system("a", Kind::Text, "", None),
            Column::system("b", Kind::Text, "", None),
            Column::system("n", Kind::Int, "", None),
        ]
    }

    fn named(template: &str, a: &str, b: &str) -> Named {
        let rows = Rows::of_one(&[Value::text(a), Value::text(b), Value::Int(7)]).unwrap();
        template.parse::<Template>().unwrap().name(&columns(), &rows, 0)
    }

    #[test]
    fn a_path_has_one_spelling_or_is_unsafe() {
        assert_eq!(named("./{a}/x-{n}.{b}/", "./y//z/", "txt"), Named::Path("y/z/x-7.txt".to_owned()));
        for (a, b) in
            [("f", ""), ("f", "."), ("f", "./"), ("", "1"), ("/etc", "1"), ("..", "1"), ("f", "../g"), ("f", "a\0")]
        {
            assert!(matches!(named("{a}/{b}", a, b), Named::Unsafe(_)), "{a} {b}");
        }
        for template in ["", "files", "/{a}", "../{a}", "{a", "a//{b}"] {
            assert!(template.parse::<Template>().is_err(), "{template}");
        }
    }

    #[test]
    fn folders_match_by_text_and_type() {
        let table =
            Table { columns: columns(), ..Table::new(TableName { schema: None, name: "t".to_owned() }, String::new()) };
        let matches = |name| "run-{n}-{a}".parse::<Template>().unwrap().could_be(0, name, &table);
        assert_eq!(
            ["run-12-é-x", "run-12-", "run-x-y", "run-012-y", "lost+found"].map(matches),
            [true, false, false, false, false]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_value_leads_out_of_the_root_or_up_to_a_shared_folder(a in "[./x]{0,6}", b in "[./x]{0,6}") {
            if let Named::Path(path) = named("{a}/{b}", &a, &b) {
                let parts: Vec<_> = std::path::Path::new(&path).components().collect();
                prop_assert!(parts.len() >= 2 && parts.iter().all(|part| matches!(part, std::path::Component::Normal(_))));
            }
        }
    }
}
