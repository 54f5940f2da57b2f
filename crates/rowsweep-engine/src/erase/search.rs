//! Finds a person's rows in a store.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowsweep_core::{
    Column, Condition, EraseSpec, Error, Family, FamilySpec, Link, Origin, Reason, Relation, RelationSpec, Result,
    Role, Schema, Table, TableName,
};
use rowsweep_store::{Marked, RowFilter, RowSet, State, Store, UNKNOWN_COLUMN};

use crate::Control;
use crate::hold::archived::{matching, with_heirs};
use crate::lineage::Side;
use crate::relatives::{self, Reach, Relatives, Way, narrowed};

pub(super) struct Subject {
    pub table: TableName,
    pub rows: Marked,
    /// From each row to those that led to it.
    pub ways_back: Vec<Way>,
    /// The relations by which rows refer to the person's own.
    pub references: Vec<Relation>,
    /// Every table that could have rows of the person.
    pub tables: BTreeSet<TableName>,
    /// What the search could not see, or left on purpose.
    pub caveats: Vec<String>,
}

/// The store's tables, and those that they refer to, which have just the columns that are referred to.
fn schema_with_parents(state: &State, spec: &EraseSpec) -> Result<Schema> {
    let mut schema = state.source_schema();
    for family in state.runs.values().flat_map(|run| &run.families) {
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

/// In the SQL of `query`, for the conditions that relations can have.
fn spelled(condition: &Condition) -> String {
    let joined =
        |parts: &[Condition], word: &str| format!("({})", parts.iter().map(spelled).collect::<Vec<_>>().join(word));
    match condition {
        Condition::All(parts) if !parts.is_empty() => joined(parts, " AND "),
        Condition::Any(parts) => joined(parts, " OR "),
        Condition::NotTrue(inner) => format!("({} IS NOT TRUE)", spelled(inner)),
        Condition::Sql(sql) => format!("({sql}\n)"),
        _ => "TRUE".to_owned(),
    }
}

/// The relations to follow, and those that lead to other people's rows.
fn links(schema: &Schema, roots: &[TableName], spec: &EraseSpec) -> Result<(Vec<Link>, Vec<Relation>)> {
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

pub(super) fn find(
    spec: &EraseSpec,
    store: &Arc<Store>,
    state: &State,
    filter: RowFilter,
    control: &Control,
) -> Result<Subject> {
    let (schema, check) = (schema_with_parents(state, spec)?, || control.check());
    let table = schema.find_table(&spec.table).map_err(|error| {
        let remedy = error.remedy.clone().unwrap_or(format!(
            "If no foreign key leads to it, spell one out: --with 'CHILD(COLUMN)={}(COLUMN)'.",
            spec.table
        ));
        error.context(format!("the store {}", store.label())).remedy(remedy)
    })?;
    let mut roots = with_heirs(state, &table.name);
    roots.sort_by_key(|name| *name != table.name);
    let (followed, left) = links(&schema, &roots, spec)?;
    let is_archived = state.shapes.iter().any(|shape| shape.table == table.name);
    let rows = matching(store, state, &table.name, &spec.r#where, filter, control)?;
    let tables = followed.iter().map(|link| link.child.name.clone()).chain(roots.clone()).collect();
    let mut subject = Subject {
        table: table.name.clone(),
        rows,
        ways_back: Vec::new(),
        references: Vec::new(),
        tables,
        caveats: Vec::new(),
    };
    let (mut ways, mut is_by_key) = (Way::between_versions(state, &schema, &roots), true);
    for Link { relation, role, filter: condition, .. } in &followed {
        let Some(way) = Way::new(&schema, relation, Side::Parent) else { continue };
        let was_declared =
            schema.foreign_keys.iter().any(|key| key.origin == Origin::Declared && key.joins_same_columns(relation));
        let reach =
            if was_declared && *role != Role::Follow(Reason::With) { Reach::SameBatch } else { Reach::Anywhere };
        let among = (!condition.is_true())
            .then(|| filter.matching_versions((store, state), &relation.child, &spelled(condition), &check))
            .transpose()?;
        if relation.parent == table.name && reach == Reach::Anywhere {
            match filter.matching_references((store, state), relation, &spec.r#where, &check) {
                Ok(rows) => {
                    let rows = referring(store, state, relation, rows)?;
                    relatives::add(
                        &mut subject.rows,
                        among.as_ref().map(|among| narrowed(&rows, among, RowSet::intersection)).unwrap_or(rows),
                    );
                }
                Err(error) if error.code() == UNKNOWN_COLUMN && is_archived => is_by_key = false,
                Err(error) if error.code() == UNKNOWN_COLUMN => {
                    return Err(Error::refused(format!(
                        "the store has no row of {}, and knows them only by {}",
                        table.name,
                        relation.parent_columns.join(", ")
                    ))
                    .remedy("Look the person's key up in the database, and name them by that."));
                }
                Err(error) => return Err(error),
            }
            subject.references.push(relation.clone());
        }
        subject.ways_back.extend(Way::new(&schema, relation, Side::Child).map(|back| Way { reach, ..back }));
        ways.push(Way { reach, among, ..way });
    }
    Relatives { store, state, control }.spread(&mut subject.rows, &ways)?;
    if !is_by_key {
        subject.caveats.push(format!(
            "The condition is not on the key, so it found only those whose own row of {} is archived.",
            table.name
        ));
    }
    subject
        .caveats
        .extend(left.iter().map(|relation| format!("{relation} was not followed, so its rows keep their references.")));
    Ok(subject)
}

/// Those of some rows that refer to anybody.
fn referring(store: &Store, state: &State, relation: &Relation, mut rows: Marked) -> Result<Marked> {
    for stored in state.versions() {
        let Some((own, columns)) = rows.get_mut(&stored.place()).zip(stored.shape.positions(&relation.child_columns))
        else {
            continue;
        };
        let (references, all) = (store.read_columns(stored, &columns)?, Vec::from_iter(0..columns.len()));
        *own = RowSet::from_rows(own.iter().filter(|&row| !references.has_null(row, &all)));
    }
    Ok(rows)
}
