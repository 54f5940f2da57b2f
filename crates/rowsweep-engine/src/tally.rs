//! What a job has done so far, from which its report is made.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use rowsweep_core::words::counted;
use rowsweep_core::{
    Action, Cause, Certificate, Error, ErrorKind, FileCounts, Job, Note, Report, ReportError, Result, RowCounts,
    Status, Stayed, Stop, TableName,
};

pub struct Tally {
    pub job: Job,
    started: Instant,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    tables: Vec<(TableName, RowCounts, f64)>,
    stayed: BTreeMap<(TableName, Cause, String), u64>,
    /// By table and code, with the first message: the others differ only in their row.
    skipped: BTreeMap<(TableName, String), (u64, String)>,
    errors: Vec<ReportError>,
    notes: Vec<Note>,
    out_of_time: bool,
    files: FileCounts,
    /// For each, how many files have it, and the first few.
    troubles: BTreeMap<(TableName, Trouble), (u64, Vec<String>)>,
    audit_time: Duration,
    detached: u64,
    /// The deleted rows whose space has gone back to the disk.
    truncated: u64,
    certificate: Option<Certificate>,
}

/// What can be wrong with a row's file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trouble {
    Missing,
    Unsafe,
    Untouchable,
    Changed,
    Irremovable,
    Conflict,
    DiskFull,
}

impl Trouble {
    /// Its code, what it means, and whether it leaves the job partly undone.
    fn described(self) -> (&'static str, &'static str, bool) {
        match self {
            Self::Missing => ("missing_file", "not there", false),
            Self::Unsafe => ("unsafe_path", "not touched, as the path is empty or leaves its root", false),
            Self::Untouchable => {
                ("unsafe_path", "not touched, as it is a link, a device, or not named in Unicode", false)
            }
            Self::Changed => ("changed_file", "left where it is, as it was written to after it was archived", true),
            Self::Irremovable => ("irremovable_file", "to be removed by the next run", true),
            Self::Conflict => ("file_conflict", "not restored, as another file has its name", true),
            Self::DiskFull => ("disk_full", "still too full, and removing content does not help", true),
        }
    }
}

const SAMPLE_FILES: usize = 3;

impl Counts {
    fn table(&mut self, name: &TableName) -> &mut (TableName, RowCounts, f64) {
        let at = self.tables.iter().position(|(known, ..)| known == name).unwrap_or_else(|| {
            self.tables.push((name.clone(), RowCounts::default(), 0.0));
            self.tables.len() - 1
        });
        &mut self.tables[at]
    }
}

/// A job that starts now. Its name is `<flow>-<verb>-<id>`.
pub fn new_job(flow: &str, action: &str, id: Option<String>) -> Job {
    let now = Timestamp::now();
    let random = || uuid::Uuid::new_v4().simple().to_string()[..6].to_owned();
    let id = id.unwrap_or_else(|| format!("{}-{}", now.strftime("%Y%m%d-%H%M%S"), random()));
    let verb = if action == Action::DeleteSource.name() { "delete-src" } else { action };
    Job {
        name: format!("{flow}-{verb}-{id}"),
        id,
        status: Status::Running,
        worker: format!("{}:{}", whoami::hostname().unwrap_or_default(), std::process::id()),
        created_by: whoami::username().unwrap_or_default(),
        started_at: now,
        ended_at: None,
        duration_seconds: 0.0,
        stopped_by: None,
        audit_seconds: 0.0,
        action: action.to_owned(),
        policy: None,
        database: None,
        store: None,
    }
}

impl Tally {
    pub fn new(job: Job) -> Self {
        Self { job, started: Instant::now(), counts: Mutex::default() }
    }

    /// Forgets everything, for a job that starts over.
    pub(crate) fn clear(&self) {
        *self.counts.lock() = Counts::default();
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn spend_on_audit<T>(&self, work: impl FnOnce() -> T) -> T {
        let (started, result) = (Instant::now(), work());
        self.counts.lock().audit_time += started.elapsed();
        result
    }

    /// Notes that work was left undone.
    pub(crate) fn run_out_of_time(&self) {
        self.counts.lock().out_of_time = true;
    }

    pub(crate) fn is_out_of_time(&self) -> bool {
        self.counts.lock().out_of_time
    }

    /// Lists an error that is about no rows that stay.
    pub(crate) fn error(&self, error: ReportError) {
        self.counts.lock().errors.push(error);
    }

    pub(crate) fn count_files(&self, count: impl FnOnce(&mut FileCounts)) {
        count(&mut self.counts.lock().files);
    }

    pub(crate) fn detach(&self, rows: u64) {
        self.counts.lock().detached += rows;
    }

    pub(crate) fn truncate(&self, rows: u64) {
        self.counts.lock().truncated += rows;
    }

    pub(crate) fn truncated(&self) -> u64 {
        self.counts.lock().truncated
    }

    pub(crate) fn certify(&self, certificate: Certificate) {
        self.counts.lock().certificate = Some(certificate);
    }

    /// How many rows legal holds have kept.
    pub(crate) fn held(&self) -> u64 {
        self.counts.lock().stayed.iter().filter(|((_, cause, _), _)| *cause == Cause::Held).map(|(_, rows)| rows).sum()
    }

    pub(crate) fn files(&self) -> FileCounts {
        self.counts.lock().files
    }

    pub(crate) fn trouble(&self, table: &TableName, trouble: Trouble, file: &str) {
        let mut counts = self.counts.lock();
        let (count, samples) = counts.troubles.entry((table.clone(), trouble)).or_default();
        if !samples.iter().any(|known| known == file) {
            *count += 1;
            samples.extend((samples.len() < SAMPLE_FILES).then(|| file.to_owned()));
        }
    }

    /// How many rows of a table have been left, for any cause.
    pub(crate) fn left(&self, table: &TableName) -> u64 {
        let counts = self.counts.lock();
        let stayed = counts.stayed.iter().filter(|((name, ..), _)| name == table).map(|(_, rows)| rows);
        stayed.chain(counts.skipped.iter().filter(|((name, _), _)| name == table).map(|(_, (rows, _))| rows)).sum()
    }

    pub(crate) fn add(&self, table: &TableName, rows: RowCounts, time: Duration) {
        let mut counts = self.counts.lock();
        let (_, total, seconds) = counts.table(table);
        *total += rows;
        *seconds += time.as_secs_f64();
    }

    pub(crate) fn rows(&self, table: &TableName) -> RowCounts {
        self.counts.lock().table(table).1
    }

    pub(crate) fn stay(&self, table: &TableName, cause: Cause, why: String, rows: u64) {
        if rows > 0 {
            *self.counts.lock().stayed.entry((table.clone(), cause, why)).or_default() += rows;
        }
    }

    pub(crate) fn skip(&self, table: &TableName, code: &str, message: &str, rows: u64) {
        let skipped = &mut self.counts.lock().skipped;
        skipped
            .entry((table.clone(), code.to_owned()))
            .or_insert_with(|| (0, format!("they raise {code}: {message}.")))
            .0 += rows;
    }

    /// Puts what is known after an outage in place of what was counted before it.
    pub(crate) fn recount(&self, table: &TableName, rows: RowCounts) {
        self.counts.lock().table(table).1 = rows;
        self.forget_stays(table);
    }

    /// Forgets the rows of a table that stayed, because they are about to be looked at again.
    pub(crate) fn forget_stays(&self, table: &TableName) {
        let mut counts = self.counts.lock();
        counts.stayed.retain(|(name, ..), _| name != table);
        counts.skipped.retain(|(name, _), _| name != table);
    }

    /// Adds it beside the others that have its code.
    pub(crate) fn note_too(&self, note: Note) {
        self.counts.lock().notes.push(note);
    }

    /// Adds it, unless one has its code already.
    pub fn note(&self, note: Note) {
        let notes = &mut self.counts.lock().notes;
        if !notes.iter().any(|known| known.code == note.code) {
            notes.push(note);
        }
    }

    /// The report of the job, which has ended so.
    pub fn report(&self, outcome: Result<()>) -> Report {
        self.report_at(Some(Timestamp::now()), outcome.err())
    }

    pub fn report_so_far(&self) -> Report {
        self.report_at(None, None)
    }

    fn report_at(&self, ended_at: Option<Timestamp>, failure: Option<Error>) -> Report {
        let mut counts = self.counts.lock();
        let mut shown = Counts { tables: counts.tables.clone(), ..Counts::default() };
        let mut stayed = Vec::new();
        for ((table, cause, message), &count) in &counts.stayed {
            let held = if matches!(cause, Cause::Held | Cause::Unerased) { count } else { 0 };
            shown.table(table).1 += RowCounts { attempted: count, kept: count, held, ..RowCounts::default() };
            stayed.push(Stayed {
                table: table.clone(),
                cause: *cause,
                code: cause.code().to_owned(),
                count,
                message: message.clone(),
            });
        }
        for ((table, code), (count, message)) in &counts.skipped {
            shown.table(table).1 += RowCounts { attempted: *count, failed: *count, ..RowCounts::default() };
            stayed.push(Stayed {
                table: table.clone(),
                cause: Cause::Error,
                code: code.clone(),
                count: *count,
                message: message.clone(),
            });
        }
        counts.notes.sort_by(|a, b| a.code.cmp(&b.code));
        let cancelled = failure.as_ref().is_some_and(|error| error.kind == ErrorKind::Cancelled);
        let job = Job {
            ended_at,
            duration_seconds: self.started.elapsed().as_secs_f64(),
            stopped_by: if cancelled { Some(Stop::Signal) } else { counts.out_of_time.then_some(Stop::MaxTime) },
            audit_seconds: counts.audit_time.as_secs_f64(),
            ..self.job.clone()
        };
        let mut report = Report::new(job, shown.tables, stayed, counts.errors.clone(), counts.notes.clone(), failure);
        (report.files, report.certificate) = (counts.files, counts.certificate.clone());
        if counts.detached > 0 {
            report.notes.push(Note::new(
                "detached",
                format!("{} became NULL in rows that stay.", counted(counts.detached, "reference")),
            ));
        }
        for ((table, trouble), (count, samples)) in &counts.troubles {
            let ((code, meaning, is_serious), more) =
                (trouble.described(), if *count > samples.len() as u64 { ", …" } else { "" });
            let message = format!(
                "{meaning}: {}{more}",
                samples.iter().map(|name| format!("{name:?}")).collect::<Vec<_>>().join(", ")
            );
            report.errors.push(ReportError {
                table: Some(table.name.clone()),
                code: code.to_owned(),
                count: *count,
                message,
            });
            if is_serious && report.job.status == Status::Succeeded {
                report.job.status = Status::Partial;
            }
        }
        report
    }
}
