//! What a job has done so far, from which its report is made.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use rowsweep_core::{Cause, Error, ErrorKind, Job, Note, Report, RowCounts, Status, Stayed, TableName};

pub(crate) struct Tally {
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
    notes: Vec<Note>,
}

impl Counts {
    fn table(&mut self, name: &TableName) -> &mut (TableName, RowCounts, f64) {
        let at = self.tables.iter().position(|(known, ..)| known == name).unwrap_or_else(|| {
            self.tables.push((name.clone(), RowCounts::default(), 0.0));
            self.tables.len() - 1
        });
        &mut self.tables[at]
    }
}

impl Tally {
    /// Starts a job. Its name is `<flow>-<verb>-<id>`.
    pub fn new(flow: &str, verb: &str) -> Self {
        let now = Timestamp::now();
        let id = format!("{}-{}", now.strftime("%Y%m%d-%H%M%S"), &uuid::Uuid::new_v4().simple().to_string()[..6]);
        let job = Job {
            name: format!("{flow}-{verb}-{id}"),
            id,
            status: Status::Running,
            worker: format!("{}:{}", whoami::hostname().unwrap_or_default(), std::process::id()),
            created_by: whoami::username().unwrap_or_default(),
            started_at: now,
            ended_at: now,
            duration_seconds: 0.0,
            stopped_by: None,
        };
        Self { job, started: Instant::now(), counts: Mutex::default() }
    }

    pub fn add(&self, table: &TableName, rows: RowCounts, time: Duration) {
        let mut counts = self.counts.lock();
        let (_, total, seconds) = counts.table(table);
        *total += rows;
        *seconds += time.as_secs_f64();
    }

    pub fn rows(&self, table: &TableName) -> RowCounts {
        self.counts.lock().table(table).1
    }

    pub fn stay(&self, table: &TableName, cause: Cause, why: String, rows: u64) {
        if rows > 0 {
            *self.counts.lock().stayed.entry((table.clone(), cause, why)).or_default() += rows;
        }
    }

    pub fn skip(&self, table: &TableName, code: &str, message: &str, rows: u64) {
        let skipped = &mut self.counts.lock().skipped;
        skipped
            .entry((table.clone(), code.to_owned()))
            .or_insert_with(|| (0, format!("they raise {code}: {message}.")))
            .0 += rows;
    }

    /// Puts what is known after an outage in place of what was counted before it.
    pub fn recount(&self, table: &TableName, rows: RowCounts) {
        self.counts.lock().table(table).1 = rows;
        self.forget_stays(table);
    }

    /// Forgets the rows of a table that stayed, because they are about to be looked at again.
    pub fn forget_stays(&self, table: &TableName) {
        let mut counts = self.counts.lock();
        counts.stayed.retain(|(name, ..), _| name != table);
        counts.skipped.retain(|(name, _), _| name != table);
    }

    pub fn note(&self, note: Note) {
        let notes = &mut self.counts.lock().notes;
        if !notes.iter().any(|known| known.code == note.code) {
            notes.push(note);
        }
    }

    pub fn report(&self, out_of_time: bool, failure: Option<Error>) -> Report {
        let mut counts = self.counts.lock();
        let mut shown = Counts { tables: counts.tables.clone(), ..Counts::default() };
        let mut stayed = Vec::new();
        for ((table, cause, message), &count) in &counts.stayed {
            shown.table(table).1 += RowCounts { attempted: count, kept: count, ..RowCounts::default() };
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
        counts.notes.sort_by_key(|note| note.code);
        let cancelled = failure.as_ref().is_some_and(|error| error.kind == ErrorKind::Cancelled);
        let job = Job {
            ended_at: Timestamp::now(),
            duration_seconds: self.started.elapsed().as_secs_f64(),
            stopped_by: if cancelled { Some("signal") } else { out_of_time.then_some("max-time") },
            ..self.job.clone()
        };
        Report::new(job, shown.tables, stayed, counts.notes.clone(), failure)
    }
}

/// The report of a job that an error kept from starting.
pub fn refusal(flow: &str, verb: &str, error: Error) -> Report {
    Tally::new(flow, verb).report(false, Some(error))
}
