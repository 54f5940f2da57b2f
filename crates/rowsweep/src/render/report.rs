use rowsweep_core::words::{counted, number};
use rowsweep_core::{Error, ErrorKind, Report, RowCounts, Status, Stop};

use super::{columns, paragraph, stay};

type Counter = (&'static str, fn(&RowCounts) -> u64);

const COUNTERS: [Counter; 7] = [
    ("archived", |rows| rows.archived),
    ("deleted", |rows| rows.deleted),
    ("loaded", |rows| rows.loaded),
    ("already there", |rows| rows.already_present),
    ("not found", |rows| rows.not_found),
    ("left", |rows| rows.kept),
    ("failed", |rows| rows.failed),
];

pub fn report(report: &Report) -> String {
    let (job, verb, seconds) = (&report.job, &report.job.action, report.job.duration_seconds);
    let ending = match job.status {
        Status::Partial => "left some rows",
        Status::Cancelled => "was cancelled",
        status => status.name(),
    };
    let done = report.rows.archived.max(report.rows.deleted) + report.rows.loaded;
    let rate =
        if seconds >= 1.0 { format!(", {} rows/s", number((done as f64 / seconds) as u64)) } else { String::new() };
    let mut text = format!("{verb} {ending}: {} in {seconds:.1} s{rate} (job {})\n", counted(done, "row"), job.id);
    let counters: Vec<&Counter> = COUNTERS.iter().filter(|(_, count)| count(&report.rows) > 0).collect();
    if !counters.is_empty() {
        let line = |first: String, cell: &dyn Fn(&Counter) -> String| {
            [first].into_iter().chain(counters.iter().map(|counter| cell(counter))).collect()
        };
        let mut rows = vec![line(String::new(), &|(title, _)| (*title).to_owned())];
        rows.extend(
            report.tables.iter().map(|table| line(table.name.to_string(), &|(_, count)| number(count(&table.rows)))),
        );
        text += &format!("\n{}", columns("<>>>>>>>", &rows));
    }
    let verb = if verb == "restore" { "remain" } else { "stay" };
    let stayed = report.stayed.iter().map(|left| stay(number(left.count), &left.table, verb, &left.message));
    let out_of_time = (job.stopped_by == Some(Stop::MaxTime))
        .then(|| "--max-time ran out. The same command goes on from here.".to_owned());
    text + &paragraph(stayed.chain(out_of_time).chain(report.notes.iter().map(|note| note.message.clone())))
}

/// For a job that an error ended.
pub fn what_changed(report: &Report) -> String {
    let RowCounts { archived, deleted, loaded, .. } = report.rows;
    let is_refusal = |error: &Error| matches!(error.kind, ErrorKind::Changed | ErrorKind::Refused | ErrorKind::Usage);
    let done = match (archived, deleted, loaded) {
        (0, 0, 0) if report.tables.is_empty() || report.failure.as_ref().is_some_and(is_refusal) => {
            return "No row was changed.".to_owned();
        }
        (0, 0, 0) => "No batch was completed".to_owned(),
        (_, 0, 0) => format!("The job had archived {}, and deleted none", counted(archived, "row")),
        (0, _, 0) => format!("The job had deleted {}", counted(deleted, "row")),
        (_, _, 0) => format!("The job had archived and deleted {}", counted(deleted, "row")),
        _ => format!("The job had loaded {}", counted(loaded, "row")),
    };
    format!("{done}. Each family is whole, and running the same command again finishes the job.")
}

pub fn restore_forecast(report: &Report) -> String {
    let rows: Vec<_> =
        report.tables.iter().map(|table| vec![table.name.to_string(), number(table.rows.attempted)]).collect();
    format!(
        "restore would load up to {}, less those that are there already\n\n{}{}",
        counted(report.rows.attempted, "row"),
        columns("<>", &rows),
        paragraph(report.notes.iter().map(|note| note.message.clone()))
    )
}
