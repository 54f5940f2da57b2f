use rowsweep_core::words::counted;
use rowsweep_core::{Action, Forecast, Plan, TableName};
use rowsweep_jobs::Preview;

use super::{columns, paragraph, stay};

pub fn plan(plan: &Plan) -> String {
    let mut rows = Vec::new();
    for forecast in plan.forecasts.iter().rev() {
        rows.push(vec![forecast.table.to_string(), forecast.going.to_string(), share(forecast)]);
        branch(forecast, &forecast.table, "", &mut vec![&forecast.table], &mut rows);
    }
    let staying = plan.forecasts.iter().flat_map(|forecast| {
        forecast.staying.iter().map(|held| stay(held.count, &forecast.table, "stay", &held.message))
    });
    let is_estimate = plan
        .forecasts
        .iter()
        .any(|forecast| forecast.going.estimated || forecast.relations.iter().any(|r| r.count.estimated));
    let legend = is_estimate.then(|| "~ marks an estimate: counting would be slow.".to_owned());
    let content = plan.content.iter().map(|content| format!("Their files: {content}"));
    let detached = plan
        .forecasts
        .iter()
        .flat_map(|forecast| &forecast.detached)
        .map(|(relation, count)| format!("{relation} becomes NULL in the rows that stay: {count}."));
    let partitions: Vec<String> =
        plan.forecasts.iter().flat_map(|forecast| &forecast.partitions).map(ToString::to_string).collect();
    let named = if partitions.len() > 6 {
        format!("{}, …, {}", partitions[..3].join(", "), partitions[partitions.len() - 1])
    } else {
        partitions.join(", ")
    };
    let partitions = (!partitions.is_empty())
        .then(|| format!("{} can go whole, by TRUNCATE: {named}.", counted(partitions.len() as u64, "partition")));
    let remarks = content
        .chain(partitions)
        .chain(staying)
        .chain(detached)
        .chain(plan.notes.iter().map(|note| note.message.clone()))
        .chain(legend);
    format!(
        "{} from {}: {}\n\n{}{}",
        plan.action.name(),
        plan.database,
        plan.description,
        columns("<><", &rows),
        paragraph(remarks)
    )
}

fn share(forecast: &Forecast) -> String {
    let (going, total) = (forecast.going.rows, forecast.total.rows);
    match 100 * going / total.max(going).max(1) {
        0 if going > 0 => "under 1% of the table".to_owned(),
        percent => format!("{percent}% of the table"),
    }
}

/// Draws the relations below `parent`. A table that is reached twice shows its own children once.
fn branch<'a>(
    forecast: &'a Forecast,
    parent: &TableName,
    indent: &str,
    drawn: &mut Vec<&'a TableName>,
    rows: &mut Vec<Vec<String>>,
) {
    let children: Vec<_> = forecast.relations.iter().filter(|relation| relation.parent == *parent).collect();
    for (at, relation) in children.iter().enumerate() {
        let (fork, stem) = if at + 1 == children.len() { ("└─ ", "   ") } else { ("├─ ", "│  ") };
        let is_ambiguous = forecast.relations.iter().filter(|other| other.table == relation.table).count() > 1;
        let name = if is_ambiguous { relation.relation.clone() } else { relation.table.to_string() };
        let others = relation
            .other_parents
            .iter()
            .map(|(table, count)| format!("{table} ({count})"))
            .collect::<Vec<_>>()
            .join(", ");
        let others = if others.is_empty() { others } else { format!("; other parents stay: {others}") };
        rows.push(vec![
            format!("{indent}{fork}{name}"),
            relation.count.to_string(),
            format!("{}{others}", relation.reason),
        ]);
        if !drawn.contains(&&relation.table) {
            drawn.push(&relation.table);
            branch(forecast, &relation.table, &format!("{indent}{stem}"), drawn, rows);
        }
    }
}

/// `None` for a job that deletes nothing.
pub fn question(preview: &Preview) -> Option<String> {
    let rows = preview.rows();
    match preview {
        Preview::Plan(plan) => {
            let files = if plan.content.is_empty() { "" } else { " and their files" };
            match plan.action {
                Action::Copy => None,
                Action::Move => Some(format!("Archive {rows} rows{files}, and delete them?")),
                Action::Age => Some(format!("Delete {rows} rows from the frontend, if the backend has them?")),
                Action::Purge => Some(format!("Delete {rows} rows{files} for good, with no copy?")),
                Action::PurgeContent => Some(format!("Delete the files of {rows} rows for good, with no copy?")),
                Action::DeleteSource => {
                    Some(format!("Delete {rows} rows{files} from the source? Only a restore can undo that."))
                }
            }
        }
        Preview::Restore(_) | Preview::Compaction(_) => None,
        Preview::Transfer(_, report) => Some(format!(
            "Delete {} from the target, and load {}?",
            counted(report.rows.deleted, "row"),
            counted(report.rows.loaded, "row")
        )),
        Preview::Removal(_, report) if report.files.removed > 0 => {
            Some(format!("Delete {} for good?", counted(report.files.removed, "file")))
        }
        Preview::Removal(..) => Some(format!("Delete {rows} archived rows for good?")),
    }
}
