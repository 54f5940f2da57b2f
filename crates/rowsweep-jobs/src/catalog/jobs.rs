//! The record of every job.

use jiff::{SignedDuration, Timestamp};
use rowsweep_core::{Error, Job, Report, ReportError, Result, Status};
use rowsweep_engine::{Notebook, Progress};
use rowsweep_store::Summary;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Catalog, Row, Transaction, Write, params};

/// The topic of the notes on jobs whose death nobody has been told of.
const DEAD: &str = "dead";
const RECORD: &str = "SELECT report, progress, attempts FROM jobs";

#[derive(Debug, Clone)]
pub struct JobRecord {
    pub report: Report,
    /// While it runs.
    pub progress: Option<Progress>,
    /// How often it has been started. The report is of the last time.
    pub attempts: u32,
}

impl JobRecord {
    /// As a list has it.
    pub fn to_value(&self) -> Value {
        let mut job = json!(self.report.job);
        (job["attempts"], job["rows"], job["progress"]) =
            (json!(self.attempts), json!(self.report.rows), json!(self.progress));
        job
    }
}

#[derive(Debug, Clone, Default)]
pub struct JobQuery {
    pub status: Option<Status>,
    pub policy: Option<String>,
    /// Only those that are older than the job of this id.
    pub after: Option<String>,
    pub limit: u32,
}

fn parsed<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    let text: Option<String> = row.get(column)?;
    serde_json::from_str(text.as_deref().unwrap_or("null"))
        .map_err(|error| Error::store(format!("a job is unreadable: {error}")))
}

fn record(row: &Row) -> Result<JobRecord> {
    Ok(JobRecord { report: parsed(row, 0)?, progress: parsed(row, 1)?, attempts: row.get(2)? })
}

fn save(catalog: &Transaction, record: &JobRecord) -> Result<()> {
    let Job { id, name, policy, status, started_at, ended_at, .. } = &record.report.job;
    let progress = record.progress.as_ref().map(|progress| json!(progress).to_string());
    let values = params![
        id,
        name,
        policy,
        status.name(),
        started_at.as_microsecond(),
        record.attempts,
        progress,
        json!(record.report).to_string(),
        ended_at.map(Timestamp::as_microsecond),
        record.report.rows.archived as i64,
        record.report.rows.deleted as i64
    ];
    let sql = "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11) ON CONFLICT (id) DO UPDATE SET name = ?2,
            policy = ?3, status = ?4, started_at = ?5, attempts = ?6, progress = ?7, report = ?8, ended_at = ?9, archived = ?10, deleted = ?11";
    catalog.execute(sql, values)
}

impl Catalog {
    /// The process that runs a job holds this claim.
    pub(crate) fn claim_job(&self, id: &str) -> Result<Option<rowsweep_db::JobLock>> {
        self.claim(&format!("job {id}"))
    }

    pub(crate) fn save_job(&self, record: &JobRecord) -> Result<()> {
        self.write(Write::Light, |catalog| save(catalog, record))
    }

    /// Saves jobs that have yet to run, together with the note that says who is to run them.
    pub(crate) fn queue(&self, jobs: &[JobRecord], topic: &str, note: Vec<u8>) -> Result<()> {
        self.write(Write::Durable, |catalog| {
            jobs.iter().try_for_each(|record| save(catalog, record))?;
            catalog.execute("INSERT INTO notes (topic, note) VALUES (?1, ?2)", params![topic, note])
        })
    }

    /// Removes a job if it is still queued.
    pub(crate) fn unqueue(&self, id: &str) -> Result<()> {
        self.write(Write::Light, |catalog| {
            catalog.execute("DELETE FROM jobs WHERE id = ?1 AND status = 'queued'", params![id])
        })
    }

    /// Returns how many of the policy's jobs were.
    pub(crate) fn unqueue_all(&self, policy: &str) -> Result<usize> {
        let sql = "DELETE FROM jobs WHERE policy = ?1 AND status = 'queued' RETURNING 1";
        self.write(Write::Light, |catalog| Ok(catalog.rows(sql, params![policy])?.len()))
    }

    pub(crate) fn is_running(&self, id: &str) -> Result<bool> {
        self.read(|catalog| {
            Ok(!catalog.rows("SELECT 1 FROM jobs WHERE id = ?1 AND status = 'running'", params![id])?.is_empty())
        })
    }

    pub(crate) fn job_as_saved(&self, id_or_name: &str) -> Result<Option<JobRecord>> {
        self.read(|catalog| {
            catalog
                .rows(&format!("{RECORD} WHERE id = ?1 OR name = ?1"), params![id_or_name])?
                .first()
                .map(record)
                .transpose()
        })
    }

    /// A job, by its id or its name.
    pub fn job(&self, id_or_name: &str) -> Result<JobRecord> {
        self.mark_dead_jobs()?;
        self.job_as_saved(id_or_name.trim())?.ok_or_else(|| {
            Error::refused(format!("the catalog {} has no job {id_or_name}", self.label))
                .remedy("`rowsweep jobs` lists them.")
        })
    }

    /// The newest jobs first.
    pub fn jobs(&self, query: &JobQuery) -> Result<Vec<JobRecord>> {
        self.mark_dead_jobs()?;
        self.jobs_as_saved(query)
    }

    fn jobs_as_saved(&self, query: &JobQuery) -> Result<Vec<JobRecord>> {
        let status = if query.status.is_some() { "status = ?1" } else { "TRUE" };
        let policy = if query.policy.is_some() { "policy = ?2" } else { "TRUE" };
        let after = if query.after.is_some() {
            "(started_at, id) < (SELECT started_at, id FROM jobs WHERE id = ?4)"
        } else {
            "?4 IS NULL"
        };
        let sql =
            format!("{RECORD} WHERE {status} AND {policy} AND {after} ORDER BY started_at DESC, id DESC LIMIT ?3");
        let values = params![query.status.map(Status::name), query.policy, query.limit, query.after];
        self.read(|catalog| catalog.rows(&sql, values)?.iter().map(record).collect())
    }

    /// A store can't know that a process died, and the catalog that recorded its job can.
    pub fn correct(&self, summary: &mut Summary) {
        for run in &mut summary.runs {
            let jobs =
                [(Some(&run.id), Some(&mut run.status)), (run.deletion_job.as_ref(), run.deletion_status.as_mut())];
            for (job, status) in jobs.into_iter().filter_map(|(job, status)| job.zip(status)) {
                if *status == Status::Running
                    && self.job(job).is_ok_and(|record| record.report.job.status == Status::Failed)
                {
                    *status = Status::Failed;
                }
            }
        }
    }

    /// Has a job end cleanly, whichever process runs it.
    pub fn cancel_job(&self, id: &str) -> Result<()> {
        let queued = self.job_as_saved(id)?.filter(|record| record.report.job.status == Status::Queued);
        // A worker that is already planning it finds the note.
        if let Some(mut record) = queued {
            (record.report.job.status, record.report.job.ended_at) = (Status::Cancelled, Some(Timestamp::now()));
            self.save_job(&record)?;
        }
        self.add(&format!("cancel {id}"), b"").map(drop)
    }

    /// Whether somebody has asked for that, and the job has yet to hear of it.
    pub(crate) fn is_cancelled(&self, id: &str) -> Result<bool> {
        Ok(!self.list(&format!("cancel {id}"))?.is_empty())
    }

    /// Whether somebody has asked for that since the last call.
    pub(crate) fn take_cancellation(&self, id: &str) -> Result<bool> {
        Ok(!self.take_notes(&format!("cancel {id}"))?.is_empty())
    }

    /// Fails the jobs that seem to run, and whose process is gone.
    fn mark_dead_jobs(&self) -> Result<()> {
        for seen in
            self.jobs_as_saved(&JobQuery { status: Some(Status::Running), limit: u32::MAX, ..JobQuery::default() })?
        {
            let Some(_claim) = self.claim_job(&seen.report.job.id)? else { continue };
            // It may have ended just before we claimed it.
            let still =
                self.job_as_saved(&seen.report.job.id)?.filter(|record| record.report.job.status == Status::Running);
            if let Some(record) = still {
                let record = JobRecord { report: interrupted(record.report), progress: None, ..record };
                self.save_job(&record)?;
                self.add(DEAD, record.report.job.id.as_bytes())?;
            }
        }
        Ok(())
    }

    /// The reports of the jobs whose process died. Each is handed out once.
    pub(crate) fn take_dead_jobs(&self) -> Result<Vec<Report>> {
        self.mark_dead_jobs()?;

        let ids = self.take_notes(DEAD)?;
        ids.iter()
            .filter_map(|id| self.job_as_saved(&String::from_utf8_lossy(id)).transpose())
            .map(|record| Ok(record?.report))
            .collect()
    }
}

fn interrupted(mut report: Report) -> Report {
    let last_heard = SignedDuration::from_secs_f64(report.job.duration_seconds);
    report.job.ended_at = Some(report.job.started_at.checked_add(last_heard).unwrap_or_else(|_| Timestamp::now()));
    report.job.status = Status::Failed;
    report.tables.iter_mut().for_each(|table| table.status = Status::Failed);
    report.table_counts.failed = report.table_counts.total;
    (report.table_counts.succeeded, report.table_counts.partial) = (0, 0);
    report.errors.push(ReportError {
        table: report.tables.first().map(|table| table.name.name.clone()),
        code: "interrupted".to_owned(),
        count: 1,
        message: "its process ended before the job did, and the counts are the last that it saved. Run it again."
            .to_owned(),
    });
    report
}
