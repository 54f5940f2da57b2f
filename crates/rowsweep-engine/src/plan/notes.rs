//! What the plan points out: things that are slow, surprising or probably missing.

use rowsweep_core::words::argument;
use rowsweep_core::{Action, Count, Family, JobSpec, Note, Origin, Plan, Protocol, Result, Schema, Table};
use rowsweep_db::Database;
use rowsweep_store::content::Usage;

use crate::content::disk::Threshold;
use crate::guess::{Guess, guesses};

pub(super) fn notes(database: &dyn Database, plan: &Plan, schema: &Schema, spec: &JobSpec) -> Vec<Note> {
    let mut notes = Vec::new();
    // A row that has yet to complete is no cause for remark.
    notes.extend(undated(plan).filter(|_| !spec.dataset.only_completed || spec.rule.by != spec.dataset.completed));
    notes.extend(missing_indexes(database, plan));
    if plan.action != Action::PurgeContent {
        notes.extend(plan.families.iter().flat_map(|family| undeclared_relations(schema, family)));
    }
    if plan.action.deletes() {
        notes.extend(unguarded_relations(plan));
        notes.extend(faster_grant(database, plan));
    }
    if spec.pace.workers.is_some_and(|asked| usize::from(asked) > plan.workers) {
        let why = if plan.families.iter().all(Family::is_independent) {
            "this table allows no more"
        } else {
            "families share or refer to each other's rows"
        };
        notes.push(Note::new("workers", format!("--workers is lowered to {}: {why}.", plan.workers)));
    }
    let mut distinct: Vec<Note> = Vec::new();
    notes.into_iter().for_each(|note| distinct.extend((!distinct.contains(&note)).then_some(note)));
    distinct
}

/// A disk-space policy takes none of its rows, or as few as it must.
pub(super) fn account_for_disk(plan: &mut Plan, threshold: &Threshold) -> Result<()> {
    let fullest = threshold.measure()?.iter().map(Usage::percent).fold(0.0, f64::max);
    let verdict = if fullest > threshold.percent {
        "content goes, oldest first, only until it is no fuller than"
    } else {
        "nothing is due until it is fuller than"
    };
    plan.notes
        .insert(0, Note::new("disk", format!("The volume is {fullest:.0}% full: {verdict} {}%.", threshold.percent)));
    for forecast in plan.forecasts.iter_mut().filter(|_| fullest <= threshold.percent) {
        (forecast.due, forecast.going) = Default::default();
    }
    Ok(())
}

fn undated(plan: &Plan) -> Option<Note> {
    let count = plan.forecasts.iter().fold(Count::default(), |sum, forecast| sum + forecast.undated);
    let (table, column) = (&plan.rule.table.name, &plan.rule.clock.as_ref()?.column.name);
    (count.rows > 0).then(|| {
        Note::new("undated", format!("{count} of {table} will never be due: {column} is NULL, zero or unreadable."))
    })
}

fn missing_indexes(database: &dyn Database, plan: &Plan) -> Vec<Note> {
    let links = plan
        .families
        .iter()
        .flat_map(|family| &family.links)
        .map(|link| (&link.child, link.relation.child_columns.clone()));
    let time = plan.rule.age().map(|age| (&plan.rule.table, vec![age.clock.column.name]));
    let groups = plan
        .rule
        .keep_last
        .iter()
        .map(|keep| (&plan.rule.table, keep.per.iter().map(|column| column.name.clone()).collect::<Vec<_>>()));
    let unindexed =
        links.chain(time).chain(groups).filter(|(table, columns)| !columns.is_empty() && !table.is_indexed(columns));
    let note = |(table, columns): (&std::sync::Arc<Table>, Vec<String>)| {
        let statement = database.index_statement(table, &columns);
        Note::new(
            "missing_index",
            format!("{}({}) has no index. {statement} would speed this up.", table.name, columns.join(", ")),
        )
    };
    unindexed.map(note).collect()
}

fn faster_grant(database: &dyn Database, plan: &Plan) -> Option<Note> {
    let grant = database
        .abilities()
        .keys_off_needs
        .as_ref()
        .filter(|_| plan.protocol == Protocol::KeysOn && plan.triggers.is_none())?;
    Some(Note::new(
        "grant",
        format!("{grant} would make this faster: keys could then be checked by the batch, not by the row."),
    ))
}

fn unguarded_relations(plan: &Plan) -> impl Iterator<Item = Note> {
    let links = plan.families.iter().flat_map(|family| &family.links);
    links.filter(|link| link.relation.origin != Origin::ForeignKey).map(|link| {
        let lacks = if link.relation.origin == Origin::Declared {
            "has no foreign key"
        } else {
            "has no foreign key of its own"
        };
        Note::new(
            "unguarded_relation",
            format!(
                "{} {lacks}, so a row can arrive after its parent left. The report counts any that do.",
                link.relation
            ),
        )
    })
}

fn undeclared_relations(schema: &Schema, family: &Family) -> Vec<Note> {
    let mut notes = Vec::new();
    for (at, parent) in family.tables.iter().enumerate() {
        let is_linked = |guess: &Guess| {
            family.links.iter().any(|link| {
                link.child.name == guess.child.name && link.relation.child_columns.contains(&guess.column.name)
            })
        };
        for guess in guesses(schema, parent)
            .into_iter()
            .filter(|guess| !is_linked(guess) && (at == 0 || guess.discriminator.is_none()))
        {
            let filter = guess.discriminator.map_or(String::new(), |other| format!(" where {} = …", other.name));
            let (child, column) = (&guess.child.name, &guess.column.name);
            let relation = argument(&format!("{child}({column})={}({}){filter}", parent.name, guess.key.name));
            let message = format!(
                "{child}({column}) may refer to {}, with no foreign key. If so, add --with {relation}.",
                parent.name
            );
            notes.push(Note::new("undeclared_relation", message));
        }
    }
    notes
}
