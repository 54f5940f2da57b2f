//! Finding tables and columns by what a user typed, and the relations between them.

use std::sync::Arc;

use crate::words::nearest;
use crate::{Column, Error, Origin, Relation, Result, Schema, Table, TableName};

/// Splits `text` at each `separator` that is not between double quotes.
pub(crate) fn split_unquoted(text: &str, separator: char) -> Vec<&str> {
    let mut quoted = false;
    text.split(move |c| {
        quoted ^= c == '"';
        c == separator && !quoted
    })
    .map(str::trim)
    .collect()
}

/// Of the candidates, those that `typed` names. Quotes ask for the exact name; otherwise case is ignored.
fn named<T: Clone>(typed: &str, candidates: &[T], name: impl Fn(&T) -> &str) -> Vec<T> {
    let exactly = |wanted: &str| candidates.iter().filter(|c| name(c) == wanted).cloned().collect::<Vec<_>>();
    if let Some(inner) = typed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        return exactly(&inner.replace("\"\"", "\""));
    }
    let folded = typed.to_lowercase();
    // SQL and the shell agree on a lower-case name. With capitals, "Orders" and orders could both be meant.
    Some(exactly(typed))
        .filter(|found| typed == folded && !found.is_empty())
        .unwrap_or_else(|| candidates.iter().filter(|c| name(c).to_lowercase() == folded).cloned().collect())
}

fn only<T>(typed: &str, mut found: Vec<T>) -> Result<Option<T>> {
    if found.len() > 1 {
        return Err(Error::refused(format!("{typed} could be any of {} names that differ only in case", found.len()))
            .remedy(format!("Put the exact name in double quotes: '\"{typed}\"'.")));
    }
    Ok(found.pop())
}

impl Table {
    /// The column that the user means.
    pub fn find_column(&self, typed: &str) -> Result<&Column> {
        let columns: Vec<&Column> = self.declared_columns().collect();
        only(typed, named(typed.trim(), &columns, |column| &column.name))?.ok_or_else(|| {
            let names = columns.iter().map(|column| column.name.as_str());
            Error::refused(format!("{} has no column {typed}", self.name)).remedy(
                match nearest(typed, names.clone(), |name| name) {
                    Some(near) => format!("Did you mean {near}?"),
                    None => format!("Its columns are {}.", names.collect::<Vec<_>>().join(", ")),
                },
            )
        })
    }
}

impl Schema {
    pub fn table(&self, name: &TableName) -> Option<&Arc<Table>> {
        self.tables.iter().find(|table| table.name == *name)
    }

    /// Whether `typed` names no table and no view.
    pub fn lacks(&self, typed: &str) -> bool {
        matches!(self.find_name(typed.trim(), &self.names()), Ok(None))
    }

    fn names(&self) -> Vec<&TableName> {
        self.tables.iter().map(|table| &table.name).chain(self.non_tables.iter().map(|(name, _)| name)).collect()
    }

    /// The table that the user means.
    pub fn find_table(&self, typed: &str) -> Result<&Arc<Table>> {
        let names = self.names();
        let Some(name) = self.find_name(typed.trim(), &names)? else {
            let last_part = split_unquoted(typed, '.').pop().unwrap_or(typed).trim_matches('"');
            let error = Error::refused(format!("there is no table {typed}"));
            return Err(match nearest(last_part, &self.tables, |table| &table.name.name) {
                Some(near) => error.remedy(format!("Did you mean {}?", near.name)),
                None => error,
            });
        };
        self.table(name).ok_or_else(|| {
            let what = self.non_tables.iter().find(|(other, _)| other == name).map_or("", |(_, what)| what);
            Error::refused(format!("{name} is a {what}, not a table that rows can be taken from"))
                .remedy("Name the table that holds its rows.")
        })
    }

    fn find_name<'a>(&self, typed: &str, names: &[&'a TableName]) -> Result<Option<&'a TableName>> {
        if let [schema, table] = split_unquoted(typed, '.')[..] {
            let with_schemas: Vec<_> =
                names.iter().map(|name| (*name, name.schema.as_ref().unwrap_or(&self.own_name))).collect();
            let in_schema: Vec<_> =
                named(schema, &with_schemas, |(_, schema)| schema).into_iter().map(|(name, _)| name).collect();
            if let Some(found) = only(table, named(table, &in_schema, |name| &name.name))? {
                return Ok(Some(found));
            }
        }
        for schema in self.search_path.iter().map(Some).chain([None]) {
            let in_schema: Vec<_> = names.iter().copied().filter(|name| name.schema.as_ref() == schema).collect();
            if let Some(found) = only(typed, named(typed, &in_schema, |name| &name.name))? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The table itself, then each table that it is a partition of, outwards.
    pub fn enclosing(&self, name: &TableName) -> Vec<TableName> {
        std::iter::successors(Some(name.clone()), |name| self.table(name)?.partition_of.clone()).collect()
    }

    /// The table itself, then every table that inherits from it.
    pub fn with_heirs(&self, name: &TableName) -> Vec<Arc<Table>> {
        let mut found: Vec<Arc<Table>> = self.table(name).cloned().into_iter().collect();
        let mut next = 0;
        while let Some(parent) = found.get(next).map(|table| table.name.clone()) {
            for heir in self.tables.iter().filter(|table| table.inherits.contains(&parent)) {
                if !found.iter().any(|table| table.name == heir.name) {
                    found.push(heir.clone());
                }
            }
            next += 1;
        }
        found
    }

    /// Whether the two names can hold the same row: they are one table, or one is a partition of the other.
    pub fn overlap(&self, a: &TableName, b: &TableName) -> bool {
        self.enclosing(a).contains(b) || self.enclosing(b).contains(a)
    }

    /// The relations that refer to rows of `parent`.
    ///
    /// A key on any partition counts for the whole table, and a key on a table counts for its heirs: rows that
    /// happen to lie where the key is missing depend on their parent all the same.
    pub fn relations_to(&self, parent: &TableName) -> Vec<Relation> {
        let enclosing = self.enclosing(parent);
        let mut keys: Vec<Relation> = (self.foreign_keys.iter())
            .filter(|key| enclosing.contains(&key.parent) || self.enclosing(&key.parent).contains(parent))
            .map(|key| Relation { parent: parent.clone(), ..key.clone() })
            .collect();
        let widened: Vec<Relation> = (keys.iter())
            .flat_map(|key| {
                let whole = self.enclosing(&key.child).pop();
                let heirs = self.with_heirs(&key.child).into_iter().skip(1).map(|heir| heir.name.clone());
                whole.into_iter().chain(heirs).map(|child| Relation {
                    child,
                    origin: Origin::PartialKey,
                    ..key.clone()
                })
            })
            .collect();
        keys.retain(|key| self.table(&key.child).is_some_and(|child| child.partition_of.is_none()));
        let mut relations: Vec<Relation> = Vec::new();
        for key in keys.into_iter().chain(widened) {
            match relations.iter_mut().find(|known| known.joins_same_columns(&key)) {
                Some(known) => known.cascade &= key.cascade,
                None => relations.push(key),
            }
        }
        relations
    }

    /// The relations by which rows of `child` refer to others.
    pub fn relations_from(&self, child: &TableName) -> Vec<Relation> {
        let mut relations: Vec<Relation> = Vec::new();
        for key in self.foreign_keys.iter().filter(|key| self.overlap(&key.child, child)) {
            let relation = Relation { child: child.clone(), ..key.clone() };
            if !relations.iter().any(|known| known.joins_same_columns(&relation)) {
                relations.push(relation);
            }
        }
        relations
    }
}
