//! The record of every job.

use jiff::{SignedDuration, Timestamp};
use rowsweep_core::{Error, Job, Report, ReportError, Result, Status};
use rowsweep_engine::{Notebook, Progress};
use rowsweep_store::Summary;
use rusqlite::types::Type;
use rusqlite::{OptionalExtension, Row, params};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Catalog, Write};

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

fn parsed<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    let text = row.get_ref(column)?.as_str_or_null()?.unwrap_or("null");
    serde_json::from_str(text)
        .map_err(|error| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into()))
}

fn record(row: &Row) -> rusqlite::Result<JobRecord> {
    Ok(JobRecord { report: parsed(row, 0)?, progress: parsed(row, 1)?, attempts: row.get(2)? })
}

impl Catalog {
    /// The process that runs a job holds this claim.
    pub(crate) fn claim_job(&self, id: &str) -> Result<Option<rowsweep_db::FileLock>> {
        self.claim(&format!("job {id}"))
    }

    pub(crate) fn save_job(&self, record: &JobRecord) -> Result<()> {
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
        self.write(Write::Light, |catalog| {
            catalog
                .prepare_cached("INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?
                .execute(values)
                .map(drop)
        })
    }

    pub(crate) fn job_as_saved(&self, id_or_name: &str) -> Result<Option<JobRecord>> {
        self.read(|catalog| {
            catalog.query_row(&format!("{RECORD} WHERE id = ?1 OR name = ?1"), [id_or_name], record).optional()
        })
    }

    /// A job, by its id or its name.
    pub fn job(&self, id_or_name: &str) -> Result<JobRecord> {
        self.mark_dead_jobs()?;
        self.job_as_saved(id_or_name.trim())?.ok_or_else(|| {
            Error::refused(format!("the catalog {} has no job {id_or_name}", self.path.display()))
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
        self.read(|catalog| catalog.prepare(&sql)?.query_map(values, record)?.collect())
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
        self.add(&format!("cancel {id}"), b"").map(drop)
    }

    /// Whether somebody has asked for that since the last call.
    pub(crate) fn take_cancellation(&self, id: &str) -> Result<bool> {
        let asked = self.list(&format!("cancel {id}"))?;
        asked.iter().try_for_each(|&number| self.remove(number)).map(|()| !asked.is_empty())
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
        if self.list(DEAD)?.is_empty() {
            return Ok(Vec::new());
        }
        let take = "DELETE FROM notes WHERE topic = ? RETURNING CAST(note AS TEXT)";
        let ids: Vec<String> =
            self.write(Write::Light, |catalog| catalog.prepare(take)?.query_map([DEAD], |row| row.get(0))?.collect())?;
        ids.iter().filter_map(|id| self.job_as_saved(id).transpose()).map(|record| Ok(record?.report)).collect()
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
