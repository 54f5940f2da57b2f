//! Finds the copy run, and plans the deletion of its rows.

use std::sync::Arc;

use rowsweep_core::words::{counted, double_quoted};
use rowsweep_core::{
    Action, Condition, Count, DatasetSpec, DeleteSourceSpec, Error, Family, FamilySpec, Forecast, JobSpec, Note, Plan,
    RelationForecast, Result, RuleSpec, Schema, Selection, Status, Table, TableName,
};
use rowsweep_db::{Database, Transaction};
use rowsweep_store::{DeletionWriter, Run, State, Store, Stored};

use crate::compare::copies_in;
use crate::connection::Connection;
use crate::plan::{forecast, resolve};
use crate::{Control, Planned};

pub struct PlannedDeletion {
    pub(super) planned: Planned,
    pub(super) run: Run,
    pub(super) spec: DeleteSourceSpec,
}

impl PlannedDeletion {
    pub fn plan(&self) -> &Plan {
        &self.planned.plan
    }
}

/// The copy run that is meant.
pub fn find_copy(store: &Store, spec: &DeleteSourceSpec) -> Result<Run> {
    let state = store.state();
    let newest = || {
        let copies = state.runs.values().filter(|run| run.action == Action::Copy && run.rows_logged > 0);
        copies.max_by_key(|run| run.started_at).ok_or_else(|| {
            Error::refused(format!("the store {} has no copy run", store.label())).remedy("Run `rowsweep copy` first.")
        })
    };
    let run = spec.run.as_deref().map_or_else(newest, |id| state.find_run(id))?;
    if run.action != Action::Copy {
        return Err(Error::refused(format!(
            "run {} is a {}, so its rows have left the source",
            run.id,
            run.action.name()
        )));
    }
    Ok(run.clone())
}

/// Has the store show that a deletion failed before it began, unless one may be running.
pub fn record_refusal(store: &Store, run: &Run) -> Result<()> {
    if run.is_being_deleted() { Ok(()) } else { DeletionWriter::begin(store, &run.id)?.end(Status::Failed) }
}

/// The pieces of a run's batches, in order.
pub(super) fn pieces_of<'a>(state: &'a State, run: &Run) -> Vec<Stored<'a>> {
    let mut pieces = state.pieces();
    pieces.retain(|stored| state.batches[&stored.piece.batch].run == run.id);
    pieces
}

pub fn plan_deletion(
    store: &Store,
    run: &Run,
    spec: &DeleteSourceSpec,
    database: &dyn Database,
    control: &Control,
) -> Result<PlannedDeletion> {
    let (state, request) = (store.state(), store.request_of(&run.id)?);
    let mut connection = Connection::new(database, control)?;
    let schema = located_by_key(connection.session.describe()?);
    for shape in state.shapes_of(run) {
        let key = schema.table(&shape.table).map(|table| table.key_columns());
        let key = key.ok_or_else(|| Error::refused(format!("there is no table {} any more", shape.table)))?;
        if key.is_empty() || shape.positions(key.iter().map(|column| &column.name)).is_none() {
            return Err(keyless(&shape.table));
        }
    }
    let job = JobSpec {
        action: Action::DeleteSource,
        table: quoted(&run.root),
        rule: RuleSpec { all: true, ..RuleSpec::default() },
        family: FamilySpec { triggers: spec.triggers, ..request.family },
        pace: spec.pace.clone(),
        dataset: DatasetSpec { name: run.dataset.clone(), owners: request.owners, ..DatasetSpec::default() },
    };
    let mut planned = resolve(&job, database, &mut connection, schema)?;
    let (plan, pieces) = (&mut planned.plan, pieces_of(&state, run));
    let tables: Vec<&Arc<Table>> = plan.families.iter().flat_map(|family| &family.tables).collect();
    if let Some(table) = tables.iter().find(|table| table.key.is_empty()) {
        return Err(keyless(&table.name));
    }
    if let Some(left) = pieces.iter().find(|stored| !tables.iter().any(|table| table.name == stored.shape.table)) {
        return Err(Error::refused(format!("no key leads from {} to {} any more", left.shape.table, run.root))
            .remedy("Copy again, with --with for the relation."));
    }
    plan.notes.extend(remarks(run, &pieces, spec)?);
    plan.notes.extend(
        planned
            .failures
            .iter()
            .map(|error| Note::new("failed_table", format!("Families with rows there will stay: {}.", error.message))),
    );
    plan.description = format!("the rows that run {} copied, of {}", run.id, request.rule);
    for family in &plan.families {
        let all = Selection::new(family.root(), Condition::TRUE);
        let total = connection
            .transact(&Transaction::reading(&[]), |session| forecast::measure(session, &all, 20_000, None))?;
        plan.forecasts.push(forecast_of(family, &pieces, total));
    }
    Ok(PlannedDeletion { planned, run: run.clone(), spec: spec.clone() })
}

fn keyless(table: &TableName) -> Error {
    Error::refused(format!("{table} has no primary key, so its archived rows can't be found again"))
        .remedy("Add one and copy again, or use move.")
        .on_table(table)
}

/// An archived row id means nothing after a VACUUM.
fn located_by_key(mut schema: Schema) -> Schema {
    for table in schema.tables.iter_mut().filter(|table| !table.key.is_empty()) {
        Arc::make_mut(table).locator = table.key_columns();
    }
    schema
}

/// A name as a user would type it to mean exactly this table.
fn quoted(name: &TableName) -> String {
    let parts = name.schema.iter().chain([&name.name]).map(|part| double_quoted(part));
    parts.collect::<Vec<_>>().join(".")
}

fn remarks(run: &Run, pieces: &[Stored], spec: &DeleteSourceSpec) -> Result<Vec<Note>> {
    let shown: u64 = pieces.iter().map(|stored| stored.piece.rows as u64).sum();
    if shown == 0 {
        return Err(Error::refused(format!("every row of run {} has been archived again by a later run", run.id))
            .remedy("Name that run, or leave out --run."));
    }
    let (gave_way, gone) = (run.rows_logged.saturating_sub(shown), shown - copies_in(pieces));
    let is_whole = run.end.as_ref().is_some_and(|end| matches!(end.status, Status::Succeeded | Status::Partial));
    let remarks = [
        (gave_way > 0).then(|| {
            Note::new(
                "gave_way",
                format!("{} of the run were archived again since, and belong to later runs.", counted(gave_way, "row")),
            )
        }),
        (gone > 0).then(|| {
            Note::new("earlier_attempt", format!("Earlier attempts of this job dealt with {}.", counted(gone, "row")))
        }),
        (!is_whole).then(|| {
            Note::new("unfinished_copy", "That copy did not finish. Only the families that it archived will go.")
        }),
        spec.without_validation.then(|| {
            Note::new("without_validation", "Without validation: changed and new rows are archived, and then deleted.")
        }),
    ];
    Ok(remarks.into_iter().flatten().collect())
}

fn forecast_of(family: &Family, pieces: &[Stored], total: Count) -> Forecast {
    let copies = |table: &TableName| {
        let own = pieces.iter().filter(|stored| stored.shape.table == *table);
        Count::exact(own.map(|stored| stored.piece.copies.len() as u64).sum())
    };
    // The archive counts by table, so each table is shown under the first relation that leads to it.
    let first_ways_in = (1..family.tables.len())
        .filter_map(|table| family.links.iter().find(|link| link.follows() && link.member == Some(table)));
    let relations = first_ways_in.map(|link| RelationForecast {
        table: link.child.name.clone(),
        relation: link.relation.to_string(),
        parent: link.relation.parent.clone(),
        reason: forecast::reason(link),
        count: copies(&link.child.name),
        other_parents: Vec::new(),
    });
    let table = family.root().name.clone();
    let due = copies(&table);
    Forecast {
        table,
        total,
        due,
        going: due,
        undated: Count::default(),
        relations: relations.collect(),
        staying: Vec::new(),
        detached: Vec::new(),
        partitions: Vec::new(),
    }
}
