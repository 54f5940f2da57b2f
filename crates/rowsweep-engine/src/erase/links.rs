//! Which relations lead to a person's rows.

use std::sync::Arc;

use rowsweep_core::words::argument;
use rowsweep_core::{
    Column, EraseSpec, Error, Family, FamilySpec, Link, Origin, Reason, Relation, RelationSpec, Result, Role, Schema,
    Table, TableName,
};
use rowsweep_store::State;

use crate::guess::{folded, singulars};

/// The store's tables, and those that they refer to, which have just the columns that are referred to.
pub(super) fn schema_with_parents(state: &State, spec: &EraseSpec) -> Result<Schema> {
    let mut schema = state.source_schema();
    for family in state.families() {
        for (relation, &shape) in family.detached.iter().rev().zip(family.shapes.iter().rev()) {
            // Its first columns are the key of the row that was detached.
            let own = &state.shapes[shape];
            let key: Vec<String> = own
                .columns
                .iter()
                .map(|column| column.name.clone())
                .filter(|name| !relation.child_columns.contains(name))
                .collect();
            let by_key = Relation {
                child: own.table.clone(),
                child_columns: key.clone(),
                parent: relation.child.clone(),
                parent_columns: key,
                cascade: true,
                origin: Origin::ForeignKey,
            };
            schema.foreign_keys.extend((!schema.foreign_keys.contains(&by_key)).then_some(by_key));
        }
    }
    let mut keys = schema.foreign_keys.clone();
    for typed in &spec.with {
        let RelationSpec { child, child_columns, parent: Some((parent, parent_columns)), .. } = typed.parse()? else {
            continue;
        };
        let child = schema.find_table(&child)?;
        let child_columns =
            child_columns.iter().map(|name| Ok(child.find_column(name)?.name.clone())).collect::<Result<_>>()?;
        let parent = schema
            .find_table(&parent)
            .map_or(TableName { name: parent, ..child.name.clone() }, |table| table.name.clone());
        keys.push(Relation {
            child: child.name.clone(),
            child_columns,
            parent,
            parent_columns,
            cascade: false,
            origin: Origin::Declared,
        });
    }
    let archived = schema.tables.len();
    for key in keys {
        let columns = schema.table(&key.child).map(|child| child.columns_named(&key.child_columns)).unwrap_or_default();
        if schema.table(&key.parent).is_none() {
            schema.tables.push(Arc::new(Table::new(key.parent.clone(), String::new())));
        }
        let Some(parent) = schema.tables[archived..].iter_mut().find(|table| table.name == key.parent) else {
            continue;
        };
        let named = columns.into_iter().zip(key.parent_columns).map(|(column, name)| Column { name, ..column });
        let new: Vec<Column> = named.filter(|column| parent.position(&column.name).is_none()).collect();
        Arc::make_mut(parent).columns.extend(new);
    }
    Ok(schema)
}

/// The relations to follow, and those that lead to other people's rows.
pub(super) fn links(schema: &Schema, roots: &[TableName], spec: &EraseSpec) -> Result<(Vec<Link>, Vec<Relation>)> {
    // A relation that a run declared counts as a key here. Its reach is narrowed later.
    let mut schema = schema.clone();
    schema.foreign_keys.iter_mut().for_each(|key| key.origin = Origin::ForeignKey);
    let family =
        FamilySpec { with: spec.with.clone(), keep: spec.keep.clone(), with_all: true, ..FamilySpec::default() };
    let (mut followed, mut left) = (Vec::new(), Vec::new());
    for (at, root) in roots.iter().filter_map(|name| schema.table(name)).enumerate() {
        let resolve = |spec: &FamilySpec| Family::resolve(spec, &schema, root, &mut |_, sql| Ok(sql.to_owned()));
        let families = resolve(&family).or_else(|error| {
            if at == 0 { Err(error) } else { resolve(&FamilySpec { with_all: true, ..FamilySpec::default() }) }
        })?;
        for link in families.into_iter().flat_map(|family| family.links) {
            // A row that only points to one of its own kind, such as a reply, is somebody else's.
            let is_anothers = link.role == Role::Follow(Reason::WithAll) && link.relation.child == link.relation.parent;
            if link.follows() && !is_anothers { followed.push(link) } else { left.push(link.relation) }
        }
    }
    Ok((followed, left))
}

/// Refuses a relation whose rows may as well be somebody else's. Following it could destroy those, and leaving it could
/// leave the person's.
pub(super) fn check_is_theirs(state: &State, link: &Link) -> Result<()> {
    let (relation, named) = (&link.relation, argument(&link.relation.to_string()));
    if link.role == Role::Follow(Reason::With) {
        return Ok(());
    }
    if state.is_conditional(relation) && state.has_lone_children(relation) {
        let whole = format!("{relation}={}({}) where …", relation.parent, relation.parent_columns.join(", "));
        return Err(Error::refused(format!(
            "only some rows of {relation} refer to {}, and the store does not keep the condition that says which",
            relation.parent
        ))
        .remedy(format!("Give it again: --with {}. Or add --keep {named}.", argument(&whole))));
    }
    // A `customer_id` says whose a row is. A `support_rep_id` or an `approved_by` only says who dealt with it.
    let stems: Vec<String> = singulars(relation.parent.name.rsplit('_').next().unwrap_or_default())
        .iter()
        .map(|name| name.chars().take(4).collect())
        .collect();
    let is_a_role = |column: &Column| column.nullable && !stems.iter().any(|stem| folded(&column.name).contains(stem));
    let is_optional = link.role == Role::Follow(Reason::WithAll) && !state.has_followed(relation);
    match is_optional && link.child.columns_named(&relation.child_columns).iter().all(is_a_role) {
        true => Err(Error::refused(format!(
            "{relation} is optional, so the rows that refer to {} by it may be somebody else's",
            relation.parent
        ))
        .remedy(format!("Add --with {named} to erase them too, or --keep {named}."))),
        false => Ok(()),
    }
}
