//! Which tables would go with a table's rows, and which would hold them back.

use std::collections::BTreeMap;
use std::sync::Arc;

use rowsweep_core::words::double_quoted;
use rowsweep_core::{Column, Condition, KeyMatch, Relation, Result, Selection, Table, TableName};
use rowsweep_db::{Query, Transaction};
use serde::Serialize;

use super::Advisor;
use crate::connection::{keys_of, read_keys};
use crate::guess::{Guess, folded, guesses, singulars};

const PROBED_KEYS: usize = 200;
const MOST_TABLES: usize = 60;

#[derive(Debug, Clone, Serialize)]
pub struct Kin {
    #[serde(flatten)]
    pub table: TableName,
    pub columns: Vec<String>,
    /// As `--with` and `--keep` take it.
    pub relation: String,
    /// `with` or `keep`, or `None` if it goes along with no flag.
    pub flag: Option<&'static str>,
    /// No foreign key says so: only its name, and a sample of its values.
    pub is_guess: bool,
    /// How many of the table's rows refer to this parent at all, from 0 to 1.
    #[serde(skip)]
    pub(super) share: f64,
}

impl Kin {
    pub fn goes_along(&self) -> bool {
        self.flag != Some("keep")
    }
}

/// A name as a user would type it to mean exactly this.
pub(super) fn typed(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_') && name != "where";
    if is_plain { name.to_owned() } else { double_quoted(name) }
}

pub(super) fn typed_table(name: &TableName) -> String {
    name.schema
        .iter()
        .filter(|schema| *schema != "public")
        .chain([&name.name])
        .map(|part| typed(part))
        .collect::<Vec<_>>()
        .join(".")
}

/// `Post`, `App\Models\Post` and `Ci::Build` name `posts` and `ci_builds`.
fn names_table(class: &str, table: &TableName) -> bool {
    let parts: Vec<&str> = class.split(['\\', ':', '.']).filter(|part| !part.is_empty()).collect();
    (0..parts.len()).any(|first| singulars(&table.name).contains(&folded(&parts[first..].concat())))
}

impl Advisor<'_> {
    pub(super) fn family(&mut self, root: &Arc<Table>) -> Result<Vec<Kin>> {
        let (schema, mut tables, mut family, mut next) = (self.schema, vec![root.clone()], Vec::new(), 0);
        while let Some(parent) = tables.get(next).cloned() {
            let mut found: Vec<Kin> =
                schema.relations_to(&parent.name).iter().map(|key| self.declared(key, root)).collect();
            for guess in guesses(schema, &parent)
                .iter()
                .filter(|guess| guess.child.name != root.name && guess.child.name != parent.name)
            {
                found.extend(self.confirmed(guess, &parent)?);
            }
            for mut kin in found {
                let is_new = !tables.iter().any(|table| table.name == kin.table);
                if is_new && kin.flag == Some("with") && tables.len() >= MOST_TABLES {
                    kin.flag = Some("keep");
                }
                tables.extend(schema.table(&kin.table).filter(|_| is_new && kin.goes_along()).cloned());
                family.push(kin);
            }
            next += 1;
        }
        Ok(family)
    }

    /// A child is taken along if it can't be without this parent, and no other table of events has as good a claim.
    fn declared(&self, key: &Relation, root: &Table) -> Kin {
        let (schema, child) = (self.schema, self.schema.table(&key.child));
        let is_required = |key: &Relation| {
            child.is_some_and(|child| child.columns_named(&key.child_columns).iter().all(|column| !column.nullable))
        };
        let is_rival = |other: &Relation| {
            !other.joins_same_columns(key)
                && is_required(other)
                && schema.table(&other.parent).is_some_and(|table| self.has_events(table))
        };
        let is_detail = is_required(key)
            && child.is_some_and(|child| !self.is_master(child))
            && !schema.relations_from(&key.child).iter().any(is_rival);
        let flag = match () {
            () if schema.overlap(&key.child, &root.name) => Some("keep"),
            () if schema.goes_along(key) => None,
            () => Some(if is_detail { "with" } else { "keep" }),
        };
        let relation = format!(
            "{}({})",
            typed_table(&key.child),
            key.child_columns.iter().map(|name| typed(name)).collect::<Vec<_>>().join(", ")
        );
        Kin {
            table: key.child.clone(),
            columns: key.child_columns.clone(),
            relation,
            flag,
            is_guess: false,
            share: 1.0,
        }
    }

    /// A guess stands if most of a sample of the child's values are keys of the parent, or if that can't be told.
    /// In that case it holds rows back.
    fn confirmed(&mut self, guess: &Guess, parent: &Arc<Table>) -> Result<Vec<Kin>> {
        let columns: Vec<Column> = [guess.column].into_iter().chain(guess.discriminator).cloned().collect();
        let sample = self.sample(guess.child, &columns)?;
        let (mut by_class, rows) =
            (BTreeMap::<Option<_>, Vec<_>>::new(), sample.iter().map(|rows| rows.len()).sum::<usize>());
        for row in sample.iter().flat_map(|rows| keys_of(rows, columns.len())).filter(|row| !row[0].is_null()) {
            by_class.entry(row.get(1).cloned()).or_default().push(Box::from(&row[..1]));
        }
        if rows == 0 && guess.discriminator.is_none() && guess.child.privileges.select {
            by_class.insert(None, Vec::new());
        }
        let mut found = Vec::new();
        for (class, keys) in by_class
            .iter()
            .filter(|(class, _)| class.as_ref().is_none_or(|class| names_table(&class.to_string(), &parent.name)))
        {
            let probed: Vec<_> = keys.iter().step_by(keys.len().div_ceil(PROBED_KEYS).max(1)).cloned().collect();
            let probe = KeyMatch {
                columns: vec![guess.key.clone()],
                key_columns: columns[..1].to_vec(),
                keys: probed.clone().into(),
            };
            // With values of another type, the database would have to read the whole parent.
            let is_probed = guess.column.category == guess.key.category && !probed.is_empty();
            if is_probed {
                let matched = Query::matched_keys(Selection::new(parent, Condition::TRUE).matching(probe));
                if 2 * self
                    .connection
                    .transact(&Transaction::reading(&[]), |session| read_keys(session, &matched))?
                    .len()
                    < probed.len()
                {
                    continue;
                }
            }
            let is_class =
                guess.discriminator.zip(class.clone()).map(|(column, class)| Condition::Equals(column.clone(), class));
            let filter = is_class.map_or(String::new(), |is_class| {
                format!(" where {}", self.database.spell(&Selection::new(guess.child, is_class)))
            });
            let relation = format!(
                "{}({})={}({}){filter}",
                typed_table(&guess.child.name),
                typed(&guess.column.name),
                typed_table(&parent.name),
                typed(&guess.key.name)
            );
            let is_detail = is_probed
                && !guess.is_qualified
                && !self.is_master(guess.child)
                && (class.is_some() || keys.len() == rows);
            let (table, columns, share) =
                (guess.child.name.clone(), vec![guess.column.name.clone()], keys.len() as f64 / rows.max(1) as f64);
            found.push(Kin {
                table,
                columns,
                relation,
                flag: Some(if is_detail { "with" } else { "keep" }),
                is_guess: true,
                share,
            });
        }
        Ok(found)
    }
}
