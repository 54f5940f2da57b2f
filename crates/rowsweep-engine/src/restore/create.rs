//! Creates the archived tables that the target lacks, with their columns and keys.

use rowsweep_core::{DETACHED, Origin, Relation, Result, Schema, Table, TableName, dependency_order};
use rowsweep_db::{Definition, Session};
use rowsweep_store::State;

/// Returns the names of the tables that it created.
pub(super) fn create_missing(
    session: &mut dyn Session,
    state: &State,
    archived: &Schema,
    target: &Schema,
) -> Result<Vec<TableName>> {
    let missing: Vec<&Table> = archived
        .tables
        .iter()
        .filter(|table| target.table(&table.name).is_none() && !table.name.name.starts_with(DETACHED))
        .map(|table| &**table)
        .collect();
    let keys: Vec<Option<&Relation>> =
        missing.iter().map(|table| sure_key(state, archived, target, &table.name)).collect();
    let place = |name: &TableName| missing.iter().position(|table| table.name == *name);
    let child_to_parent = keys.iter().enumerate().filter_map(|(child, key)| Some((child, place(&(*key)?.parent)?)));
    for at in dependency_order(missing.len(), child_to_parent).concat() {
        let table = missing[at];
        let mut columns = Vec::new();
        for column in &table.columns {
            let nulls = if column.nullable { "NULL" } else { "NOT NULL" };
            columns.push((column.name.clone(), format!("{} {nulls}", session.declaration(column)?)));
        }
        let key: Vec<&str> = table.key.iter().map(|&at| table.columns[at].name.as_str()).collect();
        session
            .define(&Definition { table: &table.name, is_new: true, columns: &columns, key: &key, parent: keys[at] })
            .map_err(|error| {
                error.context(format!("could not create {}", table.name)).remedy("Create the tables first.")
            })?;
    }
    Ok(missing.iter().map(|table| table.name.clone()).collect())
}

/// The foreign key by which every run reached a table, if there is one. Any other may refer to rows that stayed.
fn sure_key<'a>(state: &'a State, archived: &Schema, target: &Schema, table: &TableName) -> Option<&'a Relation> {
    let mut sure: Option<&Relation> = None;
    for family in state.runs.values().flat_map(|run| &run.families) {
        let Some(place) = family.shapes.iter().position(|&shape| state.shapes[shape].table == *table) else { continue };
        let ways_in: Vec<&Relation> = family.followed.iter().filter(|relation| relation.child == *table).collect();
        match ways_in[..] {
            [only] if place > 0 && only.origin == Origin::ForeignKey && *sure.get_or_insert(only) == only => {}
            _ => return None,
        }
    }
    sure.filter(|key| {
        let parent = target.table(&key.parent).or(archived.table(&key.parent));
        parent.is_some_and(|parent| parent.key_columns().iter().map(|column| &column.name).eq(&key.parent_columns))
    })
}
