//! Starts the jobs that requests ask for, each once.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use rowsweep_core::words::{counted, size};
use rowsweep_core::{Error, ErrorKind, Job, Note, Report};
use rowsweep_engine::{Context, Effort, Notebook, medium, new_job};
use rowsweep_jobs::config::Config;
use rowsweep_jobs::{Catalog, Cycle, Order, Policy, Preview, Runner, Work, report};
use rowsweep_store::parallel;
use serde_json::json;

use crate::api::Start;
use crate::app::App;
use crate::call::{Answer, Call, Problem, encoded};

/// A job can be over before the second half of a double click arrives.
const SAME_CLICK: Duration = Duration::from_millis(400);
const MOST_AT_ONCE: usize = 16;

/// A request, with its names looked up.
pub(crate) enum Task {
    Policy { config: Box<Config>, policy: Box<Policy>, force_cleanup: bool },
    Work(Box<Work>),
    Verify { name: String, store: String },
}

struct Launch {
    at: Instant,
    /// The job's id, or why there is none.
    job: Arc<OnceLock<Answer<String>>>,
    thread: thread::JoinHandle<()>,
}

/// By what was asked for.
#[derive(Default)]
pub(crate) struct Launcher(Mutex<HashMap<String, Launch>>);

impl Launcher {
    pub fn wait_for_all(&self) {
        std::mem::take(&mut *self.0.lock()).into_values().for_each(|launch| _ = launch.thread.join());
    }
}

/// The topic of the note that says what a job was asked to do, for a retry.
pub(crate) fn request_of(job: &str) -> String {
    format!("request {job}")
}

impl Call {
    /// The counts of a job that works them out as a report.
    pub fn preview(&self, work: Work) -> Answer<Report> {
        let (control, mut found) = (self.app.stop.beneath(), None);
        self.app.runner(&control).preview(&Order::from(work), &mut |preview| {
            if let Preview::Transfer(_, report) | Preview::Removal(_, report) = preview {
                found = Some(report.clone());
            }
            Ok(())
        })?;
        Ok(found.ok_or_else(|| Error::refused("its rows could not be counted"))?)
    }

    /// Answers with the job: 202 if this request started it, and 200 if the same request had already.
    pub fn launch(&self, start: &Start) -> Answer {
        let (asked, task) = (json!(start).to_string(), start.task(self));
        let mut launches = self.app.launcher.0.lock();
        launches.retain(|_, launch| !launch.thread.is_finished() || launch.at.elapsed() < SAME_CLICK);
        let is_new = !launches.contains_key(&asked);
        if is_new && launches.len() >= MOST_AT_ONCE {
            return Err(Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                format!("{MOST_AT_ONCE} jobs are running already"),
            ));
        }
        if is_new {
            let (task, job, catalog) = (task?, Arc::new(OnceLock::new()), self.app.catalog.reopen()?);
            let (app, user, own_job, request) =
                (self.app.clone(), self.user.name.clone(), job.clone(), start.may_be_kept().then(|| asked.clone()));
            let thread = thread::spawn(move || {
                let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    attend(&app, &catalog, &user, task, request.as_deref(), &own_job)
                }));
                let _ =
                    own_job.set(Err(Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "the job ended before it began")));
            });
            launches.insert(asked.clone(), Launch { at: Instant::now(), job, thread });
        }
        let job = launches[&asked].job.clone();
        drop(launches);
        let id = job.wait().clone()?;
        let location = [(header::LOCATION, format!("/api/v1/jobs/{}", encoded(&id)))];
        Ok((
            if is_new { StatusCode::ACCEPTED } else { StatusCode::OK },
            location,
            Json(self.app.catalog.job(&id)?.to_value()),
        )
            .into_response())
    }
}

fn attend(
    app: &App,
    catalog: &Catalog,
    user: &str,
    task: Task,
    request: Option<&str>,
    first: &OnceLock<Answer<String>>,
) {
    let control = app.stop.beneath();
    let started = |job: &Job| {
        if first.get().is_none() {
            // Without it, the job only can't be retried.
            let _ = request.map(|request| catalog.add(&request_of(&job.id), request.as_bytes()));
            let _ = first.set(Ok(job.id.clone()));
        }
    };
    let runner = Runner { user: Some(user), started: &started, ..app.runner(&control) };
    let relay = || control.take_announcements().iter().for_each(|line| app.log.line(line));
    let mut ended = |report: Report| {
        relay();
        app.log.event(
            "info",
            &report::summary(&report),
            json!({"job": report.job.id, "status": report.job.status, "user": user}),
        );
        let unstarted = report
            .failure
            .map(|error| if error.kind == ErrorKind::Refused { Problem::conflict(error) } else { error.into() });
        unstarted.into_iter().for_each(|problem| _ = first.set(Err(problem)));
    };
    parallel::while_ticking(Duration::from_millis(250), relay, || match task {
        Task::Policy { config, policy, force_cleanup } => {
            Cycle { force_cleanup, fleet: app.fleet.as_deref(), ..Cycle::new(&config, &policy) }.run(
                runner,
                catalog,
                Effort::Glance,
                &mut |_| Ok(()),
                &mut ended,
            )
        }
        Task::Work(work) => ended(runner.run(catalog, &Order::from(*work), Effort::Glance, &mut |_| Ok(()))),
        Task::Verify { name, store } => {
            let tally = runner.tally(Job { store: Some(name.clone()), ..new_job(&name, "verify", None) });
            ended(
                runner
                    .record(catalog, &tally, |context| verify(&store, context))
                    .unwrap_or_else(|error| tally.report(Err(error))),
            );
        }
    });
}

fn verify(store: &str, Context { control, tally, .. }: Context) -> rowsweep_core::Result<()> {
    let progress = |bytes, all_bytes| control.step(bytes, all_bytes);
    let found = rowsweep_store::verify(&*medium(store, false)?, &progress)?;
    if !found.findings.is_empty() {
        let findings: Vec<&str> = found.findings.iter().map(|finding| finding.message.as_str()).collect();
        return Err(Error::new(ErrorKind::Damaged, format!("the store is damaged: {}", findings.join("; ")))
            .remedy("Put those back from a backup."));
    }
    tally.note(Note::new(
        "verified",
        format!(
            "The archive is sound: {} in {}, {}.",
            counted(found.rows, "row"),
            counted(found.files, "file"),
            size(found.bytes)
        ),
    ));
    Ok(())
}
