use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Note, TableName};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    Succeeded,
    Partial,
    Failed,
    Cancelled,
}

impl Status {
    pub fn name(self) -> &'static str {
        ["queued", "running", "succeeded", "partial", "failed", "cancelled"][self as usize]
    }
}

/// Why rows were left where they were.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// `--keep` holds them.
    Kept,
    /// A staying row refers to them.
    Referenced,
    /// Another transaction held them for as long as we came back.
    Locked,
    /// They arrived after their parent left, which only a relation with no foreign key allows.
    LateChild,
    /// Their key holds other values in the target.
    Conflict,
    /// A row that they refer to is not in the target.
    MissingParent,
    /// The target's constraints don't let them in.
    Rejected,
    /// They raise an error that `--skip-errors` names.
    Error,
}

impl Cause {
    pub fn code(self) -> &'static str {
        ["kept", "referenced", "locked", "late_child", "conflict", "missing_parent", "rejected", "error"][self as usize]
    }

    pub fn was_asked_for(self) -> bool {
        self == Self::Kept
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Job {
    pub id: String,
    pub name: String,
    pub status: Status,
    pub worker: String,
    pub created_by: String,
    pub started_at: Timestamp,
    pub ended_at: Timestamp,
    pub duration_seconds: f64,
    /// `max-time` or `signal`, if the job ended before its work did.
    pub stopped_by: Option<&'static str>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct RowCounts {
    pub attempted: u64,
    pub archived: u64,
    pub deleted: u64,
    pub loaded: u64,
    /// Rows that a restore found in the target, unchanged.
    pub already_present: u64,
    pub not_found: u64,
    pub kept: u64,
    pub failed: u64,
}

impl std::ops::AddAssign for RowCounts {
    fn add_assign(&mut self, other: Self) {
        self.attempted += other.attempted;
        self.archived += other.archived;
        self.deleted += other.deleted;
        self.loaded += other.loaded;
        self.already_present += other.already_present;
        self.not_found += other.not_found;
        self.kept += other.kept;
        self.failed += other.failed;
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct TableReport {
    #[serde(flatten)]
    pub name: TableName,
    pub rows: RowCounts,
    pub success_rate: f64,
    pub duration_seconds: f64,
    pub status: Status,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct TableCounts {
    pub total: usize,
    pub succeeded: usize,
    pub partial: usize,
    pub failed: usize,
}

/// Rows of one table that were left for one cause.
#[derive(Debug, Clone, Serialize)]
pub struct Stayed {
    #[serde(flatten)]
    pub table: TableName,
    pub cause: Cause,
    /// The cause's name, or for an error the database's code.
    pub code: String,
    pub count: u64,
    /// Why, and what would settle it.
    pub message: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct ReportError {
    pub table: Option<String>,
    pub code: String,
    pub count: u64,
    pub message: String,
}

#[derive(Debug, Clone, Serialize)]
pub struct Report {
    pub job: Job,
    pub rows: RowCounts,
    pub success_rate: f64,
    pub table_counts: TableCounts,
    pub tables: Vec<TableReport>,
    pub errors: Vec<ReportError>,
    /// Every row that was left, including those that the user asked to leave.
    pub stayed: Vec<Stayed>,
    pub notes: Vec<Note>,
    /// What ended the job, which `errors` has too.
    #[serde(skip)]
    pub failure: Option<Error>,
}

fn success_rate(attempted: u64, unwanted: u64) -> f64 {
    if attempted == 0 { 1.0 } else { attempted.saturating_sub(unwanted) as f64 / attempted as f64 }
}

impl Report {
    /// Works out the totals and every status, the job's included. `tables` has each one's rows and seconds.
    pub fn new(
        mut job: Job,
        tables: Vec<(TableName, RowCounts, f64)>,
        stayed: Vec<Stayed>,
        notes: Vec<Note>,
        failure: Option<Error>,
    ) -> Self {
        let unwanted = || stayed.iter().filter(|left| !left.cause.was_asked_for());
        // These count as failed too.
        let skipped = |table: Option<&TableName>| -> u64 {
            unwanted()
                .filter(|left| left.cause == Cause::Error && table.is_none_or(|name| left.table == *name))
                .map(|left| left.count)
                .sum()
        };
        let status = |left: u64| match &failure {
            Some(error) if error.kind == ErrorKind::Cancelled => Status::Cancelled,
            Some(_) => Status::Failed,
            None if left > 0 => Status::Partial,
            None => Status::Succeeded,
        };
        let mut rows = RowCounts::default();
        let tables: Vec<TableReport> = (tables.into_iter())
            .map(|(name, counts, duration_seconds)| {
                rows += counts;
                let left = unwanted().filter(|left| left.table == name).map(|left| left.count).sum();
                let success_rate = success_rate(counts.attempted, left + counts.failed - skipped(Some(&name)));
                TableReport { name, rows: counts, success_rate, duration_seconds, status: status(left) }
            })
            .collect();
        let with_status = |wanted: Status| tables.iter().filter(|table| table.status == wanted).count();
        let table_counts = TableCounts {
            total: tables.len(),
            succeeded: with_status(Status::Succeeded),
            partial: with_status(Status::Partial) + with_status(Status::Cancelled),
            failed: with_status(Status::Failed),
        };
        let mut errors: Vec<ReportError> = unwanted()
            .map(|left| ReportError {
                table: Some(left.table.name.clone()),
                code: left.code.clone(),
                count: left.count,
                message: left.message.clone(),
            })
            .collect();
        errors.extend(failure.iter().map(|error| ReportError {
            table: tables.first().map(|table| table.name.name.clone()),
            code: error.code().to_owned(),
            count: rows.failed.max(1),
            message: error.to_string(),
        }));
        let left = unwanted().map(|left| left.count).sum();
        job.status = status(left);
        let success_rate = success_rate(rows.attempted, left + rows.failed - skipped(None));
        Self { job, rows, success_rate, table_counts, tables, errors, stayed, notes, failure }
    }
}
