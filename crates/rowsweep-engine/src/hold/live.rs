//! The rows of a database that its holds protect: those that match, those that are part of their families, and the
//! roots of the families that they are in.

use std::collections::HashMap;
use std::sync::Arc;

use rowsweep_core::{
    Condition, Error, ErrorKind, Family, Hold, Key, Relation, Result, Schema, Selection, Table, TableName,
};
use rowsweep_db::{Database, Lock, Session};

use crate::sweep::survey::Survey;

/// The holds that bind, as one transaction read them.
pub(crate) struct Holds<'a> {
    schema: &'a Schema,
    pub list: Vec<Hold>,
}

/// Rows of one table, after the place of their hold.
pub(crate) type Held = Vec<(usize, Selection)>;

/// No flag may let a job go past this.
fn unreadable(what: &str, error: Error) -> Error {
    match error.kind {
        ErrorKind::Database | ErrorKind::Refused | ErrorKind::Usage => Error::refused(format!(
            "{what} can't be read, so nothing more is deleted: {}",
            error.message
        ))
        .remedy(
            error.remedy.unwrap_or(
                "`rowsweep hold list` shows them. Place one anew where its table has changed, and release the old one."
                    .to_owned(),
            ),
        ),
        _ => error,
    }
}

/// The rows on one side of a relation that go with `others`, which are on the other.
fn related(own: &Table, columns: &[String], others: Selection, their_columns: &[String]) -> Condition {
    let their_columns = others.table.columns_named(their_columns);
    Condition::Related { columns: own.columns_named(columns), others: Box::new(others), their_columns }
}

impl<'a> Holds<'a> {
    pub fn read(database: &dyn Database, session: &mut dyn Session, schema: &'a Schema) -> Result<Self> {
        let mut list = session.holds(&schema.tables).map_err(|error| unreadable("a hold", error))?;
        list.retain(Hold::binds);
        fail::fail_point!("sabotage-skip-holds", |_| Ok(Self { schema, list: Vec::new() }));
        for hold in &list {
            let unreadable = |error| unreadable(&format!("the hold {} on {}", hold.id, hold.table), error);
            database.check_condition(&hold.r#where).map_err(unreadable)?;
            // A table that came since the plan is none of ours. One that is gone may be ours, by a new name.
            if schema.table(&hold.table).is_none() {
                let table = Arc::new(Table::new(hold.table.clone(), String::new()));
                session.count(&Selection::new(&table, Condition::Any(Vec::new()))).map_err(unreadable)?;
            }
        }
        Ok(Self { schema, list })
    }

    /// For the errors of statements that have the holds' conditions in them.
    pub fn blame(&self, error: Error) -> Error {
        let ids: Vec<&str> = self.list.iter().map(|hold| hold.id.as_str()).collect();
        if ids.is_empty() { error } else { unreadable(&format!("one of the holds ({})", ids.join(", ")), error) }
    }

    fn own(&self, table: &Arc<Table>) -> Held {
        let is_about = |hold: &Hold| {
            self.schema.overlap(&hold.table, &table.name)
                || self.schema.with_heirs(&hold.table).iter().any(|heir| heir.name == table.name)
        };
        let rows = |hold: &Hold| Selection {
            alias: hold.table.name.clone(),
            ..Selection::new(table, Condition::Sql(hold.r#where.clone()))
        };
        self.list.iter().enumerate().filter(|(_, hold)| is_about(hold)).map(|(at, hold)| (at, rows(hold))).collect()
    }

    /// A table's own, and those that come down to it by any relation but the `known` one.
    fn on(&self, table: &Arc<Table>, known: Option<&Relation>, seen: &mut HashMap<TableName, Held>) -> Held {
        let mut held = self.own(table);
        // This ends a cycle.
        seen.insert(table.name.clone(), held.clone());
        for key in self.schema.relations_from(&table.name) {
            let is_new = self.schema.goes_along(&key)
                && key.parent != table.name
                && !known.is_some_and(|known| known.joins_same_columns(&key));
            let Some(parent) = self.schema.table(&key.parent).filter(|_| is_new) else { continue };
            let above = seen.get(&parent.name).cloned().unwrap_or_else(|| self.on(parent, None, seen));
            let below =
                |parents| Selection::new(table, related(table, &key.child_columns, parents, &key.parent_columns));
            held.extend(above.into_iter().map(|(hold, parents)| (hold, below(parents))));
        }
        seen.insert(table.name.clone(), held.clone());
        held
    }

    fn held(&self, table: &Arc<Table>, known: Option<&Relation>) -> Held {
        if self.list.is_empty() { Vec::new() } else { self.on(table, known, &mut HashMap::new()) }
    }

    /// A table's held rows, and those that a held row of any of the `others` needs. `None` if there can be none.
    pub fn rows_of(&self, table: &Arc<Table>, others: &[Arc<Table>]) -> Option<Condition> {
        let mut parts: Vec<Condition> = self.held(table, None).into_iter().map(|(_, rows)| rows.filter).collect();
        let rest: Vec<Arc<Table>> =
            others.iter().filter(|other| other.name != table.name && !self.list.is_empty()).cloned().collect();
        for key in self.schema.relations_to(&table.name).iter().filter(|_| !rest.is_empty()) {
            let children = rest
                .iter()
                .find(|other| other.name == key.child)
                .and_then(|child| Some(Selection::new(child, self.rows_of(child, &rest)?)));
            parts.extend(children.map(|children| related(table, &key.parent_columns, children, &key.child_columns)));
        }
        (!parts.is_empty()).then_some(Condition::Any(parts))
    }

    /// Those of some roots that are held, each with its hold. With a `lock`, that stays true until the transaction ends.
    pub fn roots(
        &self,
        session: &mut dyn Session,
        family: &Family,
        roots: Selection,
        lock: Option<Lock>,
    ) -> Result<Vec<(Key, &Hold)>> {
        // What comes down from the family's own parent is found there.
        let way_in = |at: usize| {
            family.links.iter().find(|link| link.follows() && link.member == Some(at) && !family.is_shared(at))
        };
        let members: Vec<Held> = family
            .tables
            .iter()
            .enumerate()
            .map(|(at, table)| self.held(table, way_in(at).map(|link| &link.relation)))
            .collect();
        let detached: Vec<Held> = family.detaching().map(|link| self.held(&link.child, None)).collect();
        let is_only_root = members[1..].iter().chain(&detached).all(Vec::is_empty) && !family.is_shared(0);
        if is_only_root && members[0].is_empty() {
            return Ok(Vec::new());
        }
        let (alone, lock) =
            (family.root_alone(), lock.filter(|_| family.tables.iter().all(|table| table.privileges.lock_rows)));
        let survey = Survey::traced(session, if is_only_root { &alone } else { family }, roots, lock)?;
        let holds = survey.under_holds(session, &members, &detached, lock).map_err(|error| self.blame(error))?;
        Ok(survey
            .root_keys()
            .into_iter()
            .zip(holds)
            .filter_map(|(root, hold)| Some((root, &self.list[hold?])))
            .collect())
    }
}
