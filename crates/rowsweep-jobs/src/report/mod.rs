//! A job's report, in its four sections, for people and for spreadsheets.

mod html;

use jiff::Timestamp;
use rowsweep_core::words::{columns, counted, number, printable, spreadsheet_text};
use rowsweep_core::{FileCounts, Report, RowCounts, Status};

pub use self::html::{html, markup};

enum Cell {
    Text(String),
    Count(u64),
    Share(f64),
    Seconds(f64),
    Time(Option<Timestamp>),
}

impl Cell {
    fn text(text: Option<&str>) -> Self {
        Self::Text(text.unwrap_or("").to_owned())
    }

    fn is_number(&self) -> bool {
        matches!(self, Self::Count(_) | Self::Share(_) | Self::Seconds(_))
    }

    fn for_people(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Count(count) => number(*count),
            // Rounded down, so that only everything reads as 100%.
            Self::Share(share) => format!("{:.1}%", (share * 1000.0).floor() / 10.0),
            Self::Seconds(seconds) => format!("{seconds:.2} s"),
            Self::Time(time) => time.map(|time| time.strftime("%F %T UTC").to_string()).unwrap_or_default(),
        }
    }

    fn for_programs(&self) -> String {
        match self {
            Self::Text(text) => spreadsheet_text(text).into_owned(),
            Self::Count(count) => count.to_string(),
            Self::Share(value) | Self::Seconds(value) => value.to_string(),
            Self::Time(time) => time.map(|time| time.to_string()).unwrap_or_default(),
        }
    }
}

/// A cell, under the name that its field has in JSON.
type Field = (&'static str, Cell);

struct Section {
    title: &'static str,
    /// Whether it has one record, best read downwards.
    is_single: bool,
    names: Vec<&'static str>,
    records: Vec<Vec<Cell>>,
}

impl Section {
    fn single(title: &'static str, fields: impl IntoIterator<Item = Field>) -> Self {
        let (names, cells) = fields.into_iter().unzip();
        Self { title, is_single: true, names, records: vec![cells] }
    }

    fn list(
        title: &'static str,
        names: impl IntoIterator<Item = &'static str>,
        records: impl Iterator<Item = Vec<Cell>>,
    ) -> Self {
        Self { title, is_single: false, names: names.into_iter().collect(), records: records.collect() }
    }
}

fn label(name: &str) -> String {
    name.trim_end_matches("_seconds").replace('_', " ")
}

const COUNTS: [&str; 10] =
    ["attempted", "archived", "deleted", "stamped", "loaded", "already_present", "not_found", "kept", "held", "failed"];

fn counts(rows: &RowCounts) -> [Cell; 10] {
    [
        rows.attempted,
        rows.archived,
        rows.deleted,
        rows.stamped,
        rows.loaded,
        rows.already_present,
        rows.not_found,
        rows.kept,
        rows.held,
        rows.failed,
    ]
    .map(Cell::Count)
}

fn sections(report: &Report) -> [Section; 4] {
    let (job, tables, text) = (&report.job, &report.table_counts, |text: &str| Cell::text(Some(text)));
    let stopped_by = serde_json::json!(job.stopped_by);
    let summary = [
        ("id", text(&job.id)),
        ("name", text(&job.name)),
        ("status", text(job.status.name())),
        ("action", text(&job.action)),
        ("policy", Cell::text(job.policy.as_deref())),
        ("database", Cell::text(job.database.as_deref())),
        ("store", Cell::text(job.store.as_deref())),
        ("worker", text(&job.worker)),
        ("created_by", text(&job.created_by)),
        ("started_at", Cell::Time(Some(job.started_at))),
        ("ended_at", Cell::Time(job.ended_at)),
        ("duration_seconds", Cell::Seconds(job.duration_seconds)),
        ("audit_seconds", Cell::Seconds(job.audit_seconds)),
        ("stopped_by", Cell::text(stopped_by.as_str())),
    ];
    let table_counts = [
        ("tables_total", tables.total),
        ("tables_succeeded", tables.succeeded),
        ("tables_partial", tables.partial),
        ("tables_failed", tables.failed),
    ];
    let FileCounts { copied, already_archived, removed, restored, shared, bytes_copied, bytes_removed } = report.files;
    let files = [
        ("files_copied", copied),
        ("files_already_archived", already_archived),
        ("files_removed", removed),
        ("files_restored", restored),
        ("files_shared", shared),
        ("bytes_copied", bytes_copied),
        ("bytes_removed", bytes_removed),
    ];
    let statistics = (COUNTS.into_iter().zip(counts(&report.rows)))
        .chain([("success_rate", Cell::Share(report.success_rate))])
        .chain(table_counts.map(|(name, count)| (name, Cell::Count(count as u64))))
        .chain(
            files
                .into_iter()
                .filter(|_| report.files != FileCounts::default())
                .map(|(name, count)| (name, Cell::Count(count))),
        );
    let operations = report.tables.iter().map(|table| {
        let name = [Cell::text(table.name.schema.as_deref()), text(&table.name.name), text(table.status.name())];
        name.into_iter()
            .chain(counts(&table.rows))
            .chain([Cell::Share(table.success_rate), Cell::Seconds(table.duration_seconds)])
            .collect()
    });
    let mut errors: Vec<_> = report.errors.iter().collect();
    errors.sort_by_key(|error| &error.table);
    let errors = errors.into_iter().map(|error| {
        vec![Cell::text(error.table.as_deref()), text(&error.code), Cell::Count(error.count), text(&error.message)]
    });
    [
        Section::single("Job summary", summary),
        Section::single("Row statistics", statistics),
        Section::list(
            "Table operations",
            ["schema", "table", "status"].into_iter().chain(COUNTS).chain(["success_rate", "duration_seconds"]),
            operations,
        ),
        Section::list("Errors by table", ["table", "code", "count", "message"], errors),
    ]
}

/// What the job had to say besides: rows that were asked to stay, and notes.
fn remarks(report: &Report) -> Vec<String> {
    let asked = report.stayed.iter().filter(|left| left.cause.was_asked_for());
    let asked = asked.map(|left| format!("{} of {} left: {}", number(left.count), left.table, left.message));
    asked.chain(report.notes.iter().map(|note| note.message.clone())).collect()
}

pub fn text(report: &Report) -> String {
    let shown = |cell: &Cell| printable(&cell.for_people().replace('\n', ". "));
    let section = |section: Section| {
        let labels = section.names.iter().map(|name| label(name));
        let body = match &section.records[..] {
            [] => "  none\n".to_owned(),
            [record] if section.is_single => {
                let alignment = if record.iter().all(Cell::is_number) { "<>" } else { "<<" };
                columns(
                    alignment,
                    &labels.zip(record).map(|(label, cell)| vec![label, shown(cell)]).collect::<Vec<_>>(),
                )
            }
            records => {
                let alignment: String =
                    records[0].iter().map(|cell| if cell.is_number() { '>' } else { '<' }).collect();
                let rows = records.iter().map(|record| record.iter().map(shown).collect());
                columns(&alignment, &[labels.collect()].into_iter().chain(rows).collect::<Vec<_>>())
            }
        };
        format!("{}\n{body}", section.title)
    };
    let remarks: String = remarks(report).iter().map(|remark| format!("  {}\n", printable(remark))).collect();
    let remarks = (!remarks.is_empty()).then(|| format!("Notes\n{remarks}"));
    sections(report).into_iter().map(section).chain(remarks).collect::<Vec<_>>().join("\n")
}

/// Each section is a line of names and then its records. Every line starts with the section's title.
pub fn csv(report: &Report) -> String {
    let sections = sections(report);
    let width = sections.iter().map(|section| section.names.len()).max().unwrap_or(0);
    let mut csv = csv::Writer::from_writer(Vec::new());
    for section in sections {
        let names = section.names.iter().map(|name| (*name).to_owned()).collect();
        for mut line in [names]
            .into_iter()
            .chain(section.records.iter().map(|record| record.iter().map(Cell::for_programs).collect::<Vec<_>>()))
        {
            line.resize(width, String::new());
            // Writing lines of one length to memory can't fail.
            let _ = csv.write_record([section.title].into_iter().chain(line.iter().map(String::as_str)));
        }
    }
    String::from_utf8_lossy(&csv.into_inner().unwrap_or_default()).into_owned()
}

/// One line, for a log.
pub fn summary(report: &Report) -> String {
    let (job, rows) = (&report.job, report.rows);
    let done = counted(rows.done(), "row");
    let cause = report.errors.last().filter(|_| job.status != Status::Succeeded).map(|error| &error.message);
    let remarks =
        cause.into_iter().chain(report.notes.iter().filter(|note| note.code == "mail").map(|note| &note.message));
    printable(
        &format!(
            "{} {}: {done} in {:.1} s{}",
            job.name,
            job.status.name(),
            job.duration_seconds,
            String::from_iter(remarks.map(|remark| format!(". {remark}")))
        )
        .replace('\n', ". "),
    )
}
