use rowsweep_core::words::{counted, number, printable};
use rowsweep_core::{Action, Status};
use rowsweep_engine::{Difference, Inventory};
use rowsweep_store::{Summary, Verification};

use super::holds::{certificate, holds};
use super::{paragraph, size, table};

/// `--json` has them all.
const RUNS_SHOWN: usize = 20;

pub fn summary(summary: &Summary) -> String {
    let source = summary.source.as_ref().map_or("", |source| &source.label);
    let heading =
        format!("{}: {} from {source}, in {}\n", summary.store, counted(summary.rows, "row"), size(summary.bytes));
    let tables = summary.tables.iter().map(|table| {
        let counts = [table.rows, table.copies, table.hidden, table.files].map(number);
        [table.name.to_string()].into_iter().chain(counts).chain([size(table.bytes)]).collect()
    });
    let earlier = summary.runs.len().saturating_sub(RUNS_SHOWN);
    let runs = summary.runs[earlier..].iter().map(|run| {
        let due =
            run.by.as_ref().zip(run.cutoff).map(|(by, cutoff)| format!("{by} < {}", cutoff.strftime("%F %R UTC")));
        let status = if run.status == Status::Running { "running, or interrupted" } else { run.status.name() };
        vec![
            run.id.clone(),
            run.action.name().to_owned(),
            run.root.to_string(),
            number(run.rows),
            status.to_owned(),
            due.unwrap_or_default(),
            run.deletion_status
                .map_or(if run.action == Action::Copy { "not started" } else { "" }, Status::name)
                .to_owned(),
        ]
    });
    let doubt = summary.batches_in_doubt as u64;
    let remarks = [
        (summary.content_files > 0).then(|| {
            format!("Its rows own {}, of {}.", counted(summary.content_files, "file"), size(summary.content_bytes))
        }),
        (earlier > 0).then(|| format!("--json also lists the {} before these.", counted(earlier as u64, "run"))),
        (doubt > 0).then(|| {
            format!(
                "The next run checks whether the database still has the rows of {} in doubt.",
                counted(doubt, "batch")
            )
        }),
    ];
    let certificates =
        summary.erasures[summary.erasures.len().saturating_sub(RUNS_SHOWN)..].iter().flat_map(certificate);
    let deletion = if summary.runs.iter().any(|run| run.action == Action::Copy) { "deletion status" } else { "" };
    heading
        + &table("<>>>>>", &["table", "rows", "also in source", "hidden", "files", "size"], tables)
        + &table("<<<><<<", &["run", "action", "table", "rows", "status", "cutoff", deletion], runs)
        + &holds(&summary.holds)
        + &paragraph(remarks.into_iter().flatten().chain(certificates))
}

pub fn inventory(inventory: &Inventory) -> String {
    let tables = inventory.tables.iter().map(|table| {
        let rows = table.count.map_or("no access".to_owned(), |count| count.to_string());
        vec![table.name.to_string(), rows, table.key.join(", "), table.referred_to_by.join(", ")]
    });
    let heading = format!("{}: {}\n", inventory.database.label, counted(inventory.tables.len() as u64, "table"));
    let aged = inventory.aged.iter().map(|mark| {
        format!("{} is aged since {}: its older rows are in {}.", mark.table, mark.since, printable(&mark.backend))
    });
    heading
        + &table("<><<", &["table", "rows", "key", "referred to by"], tables)
        + &holds(&inventory.holds)
        + &paragraph(aged)
}

pub fn verification(store: &str, verification: &Verification) -> String {
    let Verification { files, rows, bytes, findings, .. } = verification;
    if findings.is_empty() {
        let content = Some(verification.content_files)
            .filter(|files| *files > 0)
            .map(|files| format!(", and {} that they own", counted(files, "file")))
            .unwrap_or_default();
        return format!(
            "{store} is sound: {} in {}{content}, {}, all as its log says\n",
            counted(*rows, "row"),
            counted(*files, "file"),
            size(*bytes)
        );
    }
    let lines = findings.iter().map(|finding| {
        format!("{}. {}", finding.message, finding.remedy.as_deref().unwrap_or("")).trim_end().to_owned()
    });
    format!("{store} has {}\n{}", counted(findings.len() as u64, "damaged file"), paragraph(lines))
}

pub fn comparison(database: &str, rows: u64, differences: &[Difference]) -> String {
    match differences {
        [] if rows == 0 => format!("none of them is a copy, so {database} has nothing to compare\n"),
        [] => format!("{database} has all {} that are copies, unchanged\n", counted(rows, "row")),
        _ => paragraph(differences.iter().map(|difference| format!("{}.", printable(&difference.message)))),
    }
}
