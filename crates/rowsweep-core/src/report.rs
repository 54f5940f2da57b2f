use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Certificate, Error, ErrorKind, Note, TableName};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub enum Status {
    Queued,
    Running,
    Succeeded,
    Partial,
    Failed,
    Cancelled,
}

impl Status {
    pub const ALL: [Self; 6] =
        [Self::Queued, Self::Running, Self::Succeeded, Self::Partial, Self::Failed, Self::Cancelled];

    pub fn is_open(self) -> bool {
        matches!(self, Self::Queued | Self::Running)
    }

    pub fn name(self) -> &'static str {
        ["queued", "running", "succeeded", "partial", "failed", "cancelled"][self as usize]
    }
}

/// Why rows were left where they were.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// `--keep` holds them.
    Kept,
    /// A legal hold protects them.
    Held,
    /// A legal hold keeps them from being erased.
    Unerased,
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
    /// They raise an error that `--skip-errors` names, or that a `delete-source` goes past.
    Error,
    /// They are no longer what the archive holds.
    Changed,
    /// They are in conflict, and `--on-conflict skip` says so.
    Skipped,
    /// They are past the age-off, and a policy should have archived them.
    Unarchived,
    /// The backend lacks them, or has other values.
    NotInBackend,
}

impl Cause {
    pub fn code(self) -> &'static str {
        match self {
            Self::Kept => "kept",
            Self::Held | Self::Unerased => "held",
            Self::Referenced => "referenced",
            Self::Locked => "locked",
            Self::LateChild => "late_child",
            Self::Conflict => "conflict",
            Self::MissingParent => "missing_parent",
            Self::Rejected => "rejected",
            Self::Error => "error",
            Self::Changed => "changed",
            Self::Skipped => "skipped",
            Self::Unarchived => "unarchived",
            Self::NotInBackend => "not_in_backend",
        }
    }

    pub fn was_asked_for(self) -> bool {
        matches!(self, Self::Kept | Self::Held | Self::Skipped)
    }
}

/// Why a job ended before its work did.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    MaxTime,
    Signal,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Job {
    pub id: String,
    pub name: String,
    pub status: Status,
    pub worker: String,
    pub created_by: String,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub duration_seconds: f64,
    pub stopped_by: Option<Stop>,
    /// What its workers together spent on the audit.
    pub audit_seconds: f64,
    /// The command that does such a job.
    pub action: String,
    pub policy: Option<String>,
    /// Labels, which hold no secret.
    pub database: Option<String>,
    pub store: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowCounts {
    pub attempted: u64,
    pub archived: u64,
    pub deleted: u64,
    pub loaded: u64,
    /// Rows that a restore found in the target, unchanged.
    pub already_present: u64,
    /// Rows that stay, and whose files were removed.
    pub stamped: u64,
    pub not_found: u64,
    pub kept: u64,
    /// Those of the kept rows that a legal hold protects.
    pub held: u64,
    pub failed: u64,
}

impl RowCounts {
    /// The one figure for what a job did.
    pub fn done(&self) -> u64 {
        self.archived.max(self.deleted).max(self.stamped).max(self.loaded)
    }
}

impl std::ops::AddAssign for RowCounts {
    fn add_assign(&mut self, other: Self) {
        self.attempted += other.attempted;
        self.archived += other.archived;
        self.deleted += other.deleted;
        self.loaded += other.loaded;
        self.already_present += other.already_present;
        self.stamped += other.stamped;
        self.not_found += other.not_found;
        self.kept += other.kept;
        self.held += other.held;
        self.failed += other.failed;
    }
}

/// What became of the files that rows own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileCounts {
    pub copied: u64,
    /// They were in the store, and were verified there.
    pub already_archived: u64,
    pub removed: u64,
    pub restored: u64,
    /// A staying row names them too.
    pub shared: u64,
    pub bytes_copied: u64,
    pub bytes_removed: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TableReport {
    #[serde(flatten)]
    pub name: TableName,
    pub rows: RowCounts,
    pub success_rate: f64,
    pub duration_seconds: f64,
    pub status: Status,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TableCounts {
    pub total: usize,
    pub succeeded: usize,
    pub partial: usize,
    pub failed: usize,
}

/// Rows of one table that were left for one cause.
#[derive(Debug, Clone, Serialize, Deserialize)]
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

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ReportError {
    pub table: Option<String>,
    pub code: String,
    pub count: u64,
    pub message: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub job: Job,
    pub rows: RowCounts,
    pub files: FileCounts,
    pub success_rate: f64,
    pub table_counts: TableCounts,
    pub tables: Vec<TableReport>,
    pub errors: Vec<ReportError>,
    /// Every row that was left, including those that the user asked to leave.
    pub stayed: Vec<Stayed>,
    pub notes: Vec<Note>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificate: Option<Certificate>,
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
        mut errors: Vec<ReportError>,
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
            None if job.ended_at.is_none() => Status::Running,
            None if left > 0 => Status::Partial,
            None => Status::Succeeded,
        };
        let mut rows = RowCounts::default();
        let tables: Vec<TableReport> = (tables.into_iter())
            .map(|(name, counts, duration_seconds)| {
                rows += counts;
                let left = unwanted().filter(|left| left.table == name).map(|left| left.count).sum();
                let success_rate = success_rate(counts.attempted, left + counts.failed - skipped(Some(&name)));
                let has_only_failed = counts.failed > 0 && counts.failed == counts.attempted;
                let status = if has_only_failed { Status::Failed } else { status(left) };
                TableReport { name, rows: counts, success_rate, duration_seconds, status }
            })
            .collect();
        let with_status = |wanted: Status| tables.iter().filter(|table| table.status == wanted).count();
        let table_counts = TableCounts {
            total: tables.len(),
            succeeded: with_status(Status::Succeeded),
            partial: with_status(Status::Partial) + with_status(Status::Cancelled),
            failed: with_status(Status::Failed),
        };
        // A failure that is already listed, table by table, is not counted again.
        let unexplained = failure.as_ref().filter(|error| error.kind != ErrorKind::Changed || errors.is_empty());
        errors.extend(unwanted().map(|left| ReportError {
            table: Some(left.table.name.clone()),
            code: left.code.clone(),
            count: left.count,
            message: left.message.clone(),
        }));
        errors.extend(unexplained.map(|error| ReportError {
            table: error.table.as_deref().or(tables.first().map(|table| &table.name)).map(|table| table.name.clone()),
            code: error.code().to_owned(),
            count: rows.failed.max(1),
            message: error.to_string(),
        }));
        let left = unwanted().map(|left| left.count).sum();
        job.status = status(left);
        let success_rate = success_rate(rows.attempted, left + rows.failed - skipped(None));
        Self {
            job,
            rows,
            files: FileCounts::default(),
            success_rate,
            table_counts,
            tables,
            errors,
            stayed,
            notes,
            certificate: None,
            failure,
        }
    }
}
