//! The one way in which a job is run: prepared, shown, recorded, and audited.

use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use rowsweep_core::{Error, ErrorKind, Job, Note, Report, Result, Status};
use rowsweep_engine::{Context, Control, Effort, Tally};
use rowsweep_store::{QueryLimits, RowFilter, parallel};

use crate::audit::JobAuditor;
use crate::prepared::Preparing;
use crate::{Catalog, JobRecord, Order, Preview, mail};

const SAVE_EVERY: Duration = Duration::from_millis(250);

/// Is shown what a job would do, and stops it by failing.
pub type Approve<'a> = &'a mut dyn FnMut(Preview) -> Result<()>;

#[derive(Clone, Copy)]
pub struct Runner<'a> {
    pub control: &'a Control,
    pub filter: RowFilter,
    /// Who asked for the jobs, if not the user of this process.
    pub user: Option<&'a str>,
    /// Hears of each job once the catalog has it.
    pub started: &'a (dyn Fn(&Job) + Sync),
}

impl<'a> Runner<'a> {
    /// One that refuses a `where` on a store, which needs the query engine.
    pub fn new(control: &'a Control) -> Self {
        Self {
            control,
            user: None,
            started: &|_| {},
            filter: RowFilter {
                search: |_, _, _| Err(Error::refused("this program has no query engine")),
                limits: QueryLimits::DEFAULT,
            },
        }
    }

    /// Shows what a job would do. It changes nothing, and records nothing.
    pub fn preview(&self, order: &Order, show: Approve) -> Result<()> {
        let (preparing, mut job) = (self.preparing(Effort::Thorough, true), order.job());
        order.prepare(&mut job, &preparing)?.show(&job, &preparing, show)
    }

    /// For a job that starts now.
    pub fn tally(&self, job: Job) -> Tally {
        Tally::new(Job {
            started_at: Timestamp::now(),
            created_by: self.user.map_or(job.created_by, str::to_owned),
            ..job
        })
    }

    fn preparing(&self, effort: Effort, is_dry_run: bool) -> Preparing<'_> {
        Preparing { control: self.control, filter: self.filter, effort, is_dry_run }
    }

    /// Runs a job, unless `approve` fails on its plan. Whatever happens is in the report.
    pub fn run(&self, catalog: &Catalog, order: &Order, effort: Effort, approve: Approve) -> Report {
        let (preparing, mut job) = (self.preparing(effort, false), order.job());
        self.control.restart("planning");
        let prepared = catalog.check_is_apart(&order.work).and_then(|()| order.prepare(&mut job, &preparing));
        // A job that was mistyped, or that nobody agreed to, was never started.
        let agreed = match &prepared {
            Ok(prepared) => prepared.show(&job, &preparing, approve),
            Err(error) if error.kind == ErrorKind::Usage && order.policy.is_none() => Err(error.clone()),
            Err(_) => Ok(()),
        };
        self.control.restart("");
        let tally = self.tally(job);
        let recorded =
            agreed.and_then(|()| self.record(catalog, &tally, |context| prepared?.execute(context, self.filter)));
        recorded.unwrap_or_else(|error| tally.report(Err(error)))
    }

    /// Runs any work as a job, such as a SQL session. Fails only if it could not be recorded as started, and so was not.
    pub fn record(&self, catalog: &Catalog, tally: &Tally, work: impl FnOnce(Context) -> Result<()>) -> Result<Report> {
        let (job, control) = (&tally.job, self.control);
        let is_running = || {
            Error::refused(format!("the job {} is already running", job.name)).remedy("Wait for it to end, or stop it.")
        };
        let _claim = catalog.claim_job(&job.id)?.ok_or_else(is_running)?;
        let earlier = catalog.job_as_saved(&job.id)?;
        let attempts = earlier.as_ref().map_or(1, |earlier| earlier.attempts + 1);
        let save_progress = || {
            catalog.save_job(&JobRecord { report: tally.report_so_far(), progress: Some(control.progress()), attempts })
        };
        // One that was meant for an earlier attempt does not count, unlike one for the queued job.
        control.cancel.fetch_or(catalog.take_cancellation(&job.id)? && attempts == 1, Ordering::Relaxed);
        save_progress()?;
        (self.started)(job);
        let tick = || {
            // The next one may do better, and the job's end is reported if it can't be saved.
            let _ = save_progress();
            control.cancel.fetch_or(catalog.take_cancellation(&job.id).unwrap_or(false), Ordering::Relaxed);
        };
        let outcome = parallel::while_ticking(SAVE_EVERY, tick, || {
            work(Context { control, tally, auditor: &JobAuditor::new(catalog, tally, control), notebook: catalog })
        });
        let mut report = tally.report(outcome);
        let was_refused =
            report.failure.as_ref().is_some_and(|error| error.kind == ErrorKind::Refused) && report.rows.deleted == 0;
        // Being asked to do it again takes nothing away from a job that is done.
        if let Some(done) = earlier.filter(|earlier| was_refused && earlier.report.job.status == Status::Succeeded) {
            return catalog.save_job(&done).map(|()| report);
        }
        let save = |report: &Report| catalog.save_job(&JobRecord { report: report.clone(), progress: None, attempts });
        if let Err(error) = save(&report) {
            report.notes.push(Note::new("catalog", format!("The job's end is not recorded: {}.", error.message)));
        }
        if let Err(error) = mail::tell(catalog, &report) {
            report.notes.push(Note::new("mail", format!("Nobody was told: {}.", error.message)));
            let _ = save(&report);
        }
        Ok(report)
    }
}
