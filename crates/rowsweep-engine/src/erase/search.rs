//! Finds a person's rows in a store.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowsweep_core::{Column, Condition, EraseSpec, Error, Link, Reason, Relation, Result, Role, TableName};
use rowsweep_store::{Marked, RowFilter, RowSet, State, Store, UNKNOWN_COLUMN};

use super::links::{check_is_theirs, links, schema_with_parents};
use crate::Control;
use crate::hold::archived::{matching, with_heirs};
use crate::lineage::Side;
use crate::relatives::{self, Reach, Relatives, Way, narrowed};

pub(super) struct Subject {
    pub table: TableName,
    pub rows: Marked,
    /// From each row to those that it leads to, and back.
    pub ways: Vec<Way>,
    pub ways_back: Vec<Way>,
    /// The relations by which rows refer to the person's own.
    pub references: Vec<Relation>,
    /// Every table that could have rows of the person.
    pub tables: BTreeSet<TableName>,
    /// What the search could not see, or left on purpose.
    pub caveats: Vec<String>,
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
        ways: Way::between_versions(state, &schema, &roots),
        ways_back: Vec::new(),
        references: Vec::new(),
        tables,
        caveats: Vec::new(),
    };
    let mut unmatched = Vec::new();
    for link @ Link { relation, role, filter: condition, .. } in &followed {
        let Some(way) = Way::new(state, &schema, relation, Side::Parent) else { continue };
        check_is_theirs(state, link)?;
        let reach = if *role == Role::Follow(Reason::With) { Reach::Anywhere } else { way.reach };
        let among = (!condition.is_true())
            .then(|| filter.matching_versions((store, state), &relation.child, &spelled(condition), &check))
            .transpose()?;
        if relation.parent == table.name && reach == Reach::Anywhere {
            // A subquery would take the references for the people's own rows.
            let found = (!rowsweep_db::has_subquery(&spec.r#where))
                .then(|| filter.matching_references((store, state), relation, &spec.r#where, &check));
            match found
                .filter(|found| !found.as_ref().is_err_and(|error| error.code() == UNKNOWN_COLUMN))
                .transpose()?
            {
                Some(rows) => {
                    let rows = referring(store, state, relation, rows)?;
                    relatives::add(
                        &mut subject.rows,
                        among.as_ref().map(|among| narrowed(&rows, among, RowSet::intersection)).unwrap_or(rows),
                    );
                }
                None => unmatched.push(relation),
            }
            subject.references.push(relation.clone());
        }
        subject.caveats.extend(blind_spot(state, link, &table.name));
        subject.ways_back.extend(Way::new(state, &schema, relation, Side::Child).map(|back| Way { reach, ..back }));
        subject.ways.push(Way { reach, among, ..way });
    }
    if let Some(relation) = unmatched.first().filter(|_| !is_archived && unmatched.len() == subject.references.len()) {
        return Err(Error::refused(format!(
            "the store has no row of {}, and knows them only by {}",
            table.name,
            relation.parent_columns.join(", ")
        ))
        .remedy("Look the person's key up in the database, and name them by that."));
    }
    Relatives { store, state, control }.spread(&mut subject.rows, &subject.ways)?;
    subject.caveats.extend(unmatched.iter().map(|relation| {
        format!(
            "The condition is not on the key of {relation}, so it found only those whose own row of {} is archived.",
            table.name
        )
    }));
    subject
        .caveats
        .extend(left.iter().map(|relation| format!("{relation} was not followed, so its rows keep their references.")));
    Ok(subject)
}

/// Which of the person's rows a link may miss, in words.
fn blind_spot(state: &State, Link { relation, child, .. }: &Link, people: &TableName) -> Option<String> {
    let ignores_case = |column: &Column| column.collation.is_some() || column.base_type.ends_with("citext");
    match state.has_lone_children(relation) {
        true if relation.parent != *people => Some(format!(
            "Rows of {} were archived by themselves. Those whose row of {} is not archived can't be traced.",
            relation.child, relation.parent
        )),
        true if child.columns_named(&relation.child_columns).iter().any(ignores_case) => {
            Some(format!("{relation} ignores case in the source. A condition does so only by lower()."))
        }
        _ => None,
    }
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
