use rowsweep_core::words::{counted, number};
use rowsweep_core::{Error, ErrorKind, FileCounts, Report, RowCounts, Status, Stop};

use super::{columns, paragraph, size, stay, table};

type Counter = (&'static str, fn(&RowCounts) -> u64);

const COUNTERS: [Counter; 8] = [
    ("archived", |rows| rows.archived),
    ("deleted", |rows| rows.deleted),
    ("stamped", |rows| rows.stamped),
    ("loaded", |rows| rows.loaded),
    ("already there", |rows| rows.already_present),
    ("not found", |rows| rows.not_found),
    ("left", |rows| rows.kept),
    ("failed", |rows| rows.failed),
];

pub fn report(report: &Report) -> String {
    let (job, verb, seconds) = (&report.job, &report.job.action, report.job.duration_seconds);
    let ending = match job.status {
        Status::Partial if report.stayed.is_empty() => "left some files",
        Status::Partial => "left some rows",
        Status::Cancelled => "was cancelled",
        status => status.name(),
    };
    let done = report.rows.done();
    let rate =
        if seconds >= 1.0 { format!(", {} rows/s", number((done as f64 / seconds) as u64)) } else { String::new() };
    let rows = if verb == "compact" { String::new() } else { format!(": {}", counted(done, "row")) };
    let mut text = format!("{verb} {ending}{rows} in {seconds:.1} s{rate} (job {})\n", job.id);
    let counters: Vec<&Counter> = COUNTERS.iter().filter(|(_, count)| count(&report.rows) > 0).collect();
    if !counters.is_empty() {
        let line = |first: String, cell: &dyn Fn(&Counter) -> String| {
            [first].into_iter().chain(counters.iter().map(|counter| cell(counter))).collect()
        };
        let mut rows = vec![line(String::new(), &|(title, _)| (*title).to_owned())];
        rows.extend(
            report.tables.iter().map(|table| line(table.name.to_string(), &|(_, count)| number(count(&table.rows)))),
        );
        text += &format!("\n{}", columns("<>>>>>>>>", &rows));
    }
    let verb = if verb == "restore" { "remain" } else { "stay" };
    let stayed = report.stayed.iter().map(|left| stay(number(left.count), &left.table, verb, &left.message));
    let out_of_time = (job.stopped_by == Some(Stop::MaxTime))
        .then(|| "--max-time ran out. The same command goes on from here.".to_owned());
    let troubles = report
        .errors
        .iter()
        .filter(|error| ["_file", "_path", "file_", "disk_"].iter().any(|part| error.code.contains(part)));
    let troubles = troubles.map(|error| format!("{} {}", counted(error.count, "path"), error.message));
    let remarks = files(&report.files)
        .into_iter()
        .chain(troubles)
        .chain(stayed)
        .chain(out_of_time)
        .chain(report.certificate.iter().flat_map(super::holds::certificate));
    text + &paragraph(remarks.chain(report.notes.iter().map(|note| note.message.clone())))
}

fn files(files: &FileCounts) -> Option<String> {
    let parts = [
        (files.copied, format!("copied ({})", size(files.bytes_copied))),
        (files.already_archived, "already in the store".to_owned()),
        (files.removed, format!("removed ({})", size(files.bytes_removed))),
        (files.shared, "left for rows that stay".to_owned()),
        (files.restored, "restored".to_owned()),
    ];
    let parts: Vec<String> = parts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{} {what}", number(*count)))
        .collect();
    (!parts.is_empty()).then(|| format!("Files: {}.", parts.join(", ")))
}

/// For a job that an error ended.
pub fn what_changed(report: &Report) -> String {
    let RowCounts { archived, deleted, loaded, stamped, .. } = report.rows;
    if stamped > 0 {
        return format!("The job had stamped {}. Running it again finishes it.", counted(stamped, "row"));
    }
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

fn forecast(heading: String, report: &Report) -> String {
    let rows: Vec<_> =
        report.tables.iter().map(|table| vec![table.name.to_string(), number(table.rows.attempted)]).collect();
    let stayed = report.stayed.iter().map(|left| stay(number(left.count), &left.table, "stay", &left.message));
    let tables = if rows.is_empty() { String::new() } else { format!("\n{}", columns("<>", &rows)) };
    format!("{heading}\n{tables}{}", paragraph(stayed.chain(report.notes.iter().map(|note| note.message.clone()))))
}

pub fn restore_forecast(report: &Report) -> String {
    forecast(
        format!(
            "restore would load up to {}, less those that are there already",
            counted(report.rows.attempted, "row")
        ),
        report,
    )
}

pub fn removal_forecast(what: &str, report: &Report) -> String {
    forecast(format!("{} {what}", report.job.action), report)
}

pub fn transfer_forecast(what: &str, report: &Report) -> String {
    let rows = report
        .tables
        .iter()
        .map(|table| vec![table.name.to_string(), number(table.rows.deleted), number(table.rows.loaded)]);
    format!(
        "{} {what}\n{}{}",
        report.job.action,
        table("<>>", &["", "to delete", "to load"], rows),
        paragraph(report.notes.iter().map(|note| note.message.clone()))
    )
}
