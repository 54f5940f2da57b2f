//! Relations that a schema does not declare, and that its names suggest.

use std::sync::Arc;

use rowsweep_core::{Category, Column, EXACT_COLUMN, Schema, Table};

pub(crate) struct Guess<'a> {
    pub child: &'a Arc<Table>,
    pub column: &'a Column,
    /// The parent's.
    pub key: &'a Column,
    /// Where the column can refer to any table, the one that says which.
    pub discriminator: Option<&'a Column>,
    /// Its name only ends in the parent's, as `fixed_version_id` does.
    pub is_qualified: bool,
}

/// Lower case with no underscores, so that `OrderId` and `order_id` are one.
pub(crate) fn folded(name: &str) -> String {
    name.to_lowercase().replace('_', "")
}

/// What one of a table's rows may be called, folded.
pub(crate) fn singulars(name: &str) -> Vec<String> {
    let name = folded(name);
    let stems = [("ies", "y"), ("es", ""), ("s", "")]
        .map(|(plural, ending)| Some(name.strip_suffix(plural)?.to_owned() + ending));
    stems.into_iter().flatten().chain([name]).collect()
}

/// The names that a column referring to this table would likely have. The tables of one application often share a
/// prefix that their columns leave out.
fn likely_names(parent: &Table, key: &Column, child: &Table) -> Vec<String> {
    let shared =
        parent.name.name.split_once('_').filter(|(prefix, _)| child.name.name.starts_with(&format!("{prefix}_")));
    let stems: Vec<String> =
        [parent.name.name.as_str()].into_iter().chain(shared.map(|(_, rest)| rest)).flat_map(singulars).collect();
    let key = folded(&key.name);
    let own_name = stems.iter().any(|stem| key.contains(stem.as_str())).then(|| key.clone());
    stems.iter().flat_map(|stem| [format!("{stem}id"), format!("{stem}{key}")]).chain(own_name).collect()
}

/// The columns that have no foreign key, and may refer to a table.
pub(crate) fn guesses<'a>(schema: &'a Schema, parent: &'a Table) -> Vec<Guess<'a>> {
    let [at] = parent.key[..] else { return Vec::new() };
    let (key, mut found) = (&parent.columns[at], Vec::new());
    let kin: Vec<_> =
        schema.with_heirs(&parent.name).iter().map(|table| table.name.clone()).chain(parent.inherits.clone()).collect();
    let is_candidate = |child: &&Arc<Table>| {
        child.partition_of.is_none()
            && child.position(EXACT_COLUMN).is_none()
            && child.name.schema == parent.name.schema
    };
    for child in schema.tables.iter().filter(is_candidate) {
        let likely = likely_names(parent, key, child);
        for column in child
            .declared_columns()
            .filter(|column| column.category == key.category || column.category != Category::Number)
        {
            let name = folded(&column.name);
            let says_which = |stem: &str| {
                child.columns.iter().find(|other| {
                    other.category == Category::Text
                        && folded(&other.name)
                            .strip_prefix(stem)
                            .is_some_and(|rest| ["type", "class", "table"].contains(&rest))
                })
            };
            let discriminator = name
                .strip_suffix("id")
                .filter(|stem| !stem.is_empty() && !likely.contains(&name) && child.key_columns() != [column.clone()])
                .and_then(says_which);
            let is_own_key = column.name == key.name
                && (kin.contains(&child.name) || child.inherits == parent.inherits && !parent.inherits.is_empty());
            let is_declared = || {
                schema.relations_from(&child.name).iter().any(|relation| relation.child_columns.contains(&column.name))
            };
            let mut endings = column.name.match_indices('_').map(|(at, _)| folded(&column.name[at..]));
            let is_qualified =
                !likely.contains(&name) && discriminator.is_none() && endings.any(|ending| likely.contains(&ending));
            if !is_own_key && (likely.contains(&name) || discriminator.is_some() || is_qualified) && !is_declared() {
                found.push(Guess { child, column, key, discriminator, is_qualified });
            }
        }
    }
    found
}
