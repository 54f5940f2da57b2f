use clap::CommandFactory;
use rowsweep_core::{Action, Error, ErrorKind, Report, RestoreSpec, Result, Status};
use rowsweep_engine::{Effort, medium};
use rowsweep_store::Store;
use serde::Serialize;
use serde_json::json;

use crate::args::{Cli, Command, Destination, Sweep};
use crate::terminal::{Measure, Terminal};
use crate::{demo, render};

/// What a command came to, for people and for programs.
pub struct Outcome {
    pub text: String,
    pub json: serde_json::Value,
    /// For standard error.
    pub problem: Option<String>,
    pub exit: u8,
}

impl Outcome {
    pub fn done(text: String, result: &impl Serialize) -> Self {
        Self { text, json: json!(result), problem: None, exit: 0 }
    }

    fn failed(error: &Error) -> Self {
        Self {
            text: String::new(),
            json: json!({"error": {"code": error.code(), "message": error.message, "remedy": error.remedy}}),
            problem: Some(render::error(error, None)),
            exit: if error.kind == ErrorKind::Usage { 2 } else { 1 },
        }
    }

    fn of_job(report: &Report, verb: &str) -> Self {
        let exit = match report.job.status {
            Status::Succeeded => 0,
            Status::Partial => 3,
            _ => 1,
        };
        let problem = report.failure.as_ref().map(|error| render::error(error, Some(&render::what_changed(report))));
        Self { problem, exit, ..Self::done(render::report(report, verb), report) }
    }

    /// A job that never began still has a report, so that `--json` has one shape.
    fn of_refused_job(error: Error, flow: &str, verb: &str) -> Self {
        let (failed, problem) = (Self::failed(&error), render::error(&error, Some("No row was changed.")));
        Self { json: json!(rowsweep_engine::refusal(flow, verb, error)), problem: Some(problem), ..failed }
    }
}

pub fn run(command: Command, terminal: &Terminal) -> Outcome {
    let job = |action: Action, args: &Sweep, destination: Option<&Destination>| {
        let outcome = sweep(action, args, destination, terminal.manner.dry_run, terminal);
        Ok(outcome.unwrap_or_else(|error| Outcome::of_refused_job(error, &args.table, action.name())))
    };
    let outcome = match command {
        Command::Demo { dir } => demo::run(dir, terminal),
        Command::Plan(args) => sweep(Action::Move, &args, None, true, terminal),
        Command::Move(args) => job(Action::Move, &args.sweep, Some(&args.destination)),
        Command::Copy(args) => job(Action::Copy, &args.sweep, Some(&args.destination)),
        Command::Purge(args) => job(Action::Purge, &args, None),
        Command::Show { location } => show(&location, terminal),
        Command::Verify { store } => verify(&store, terminal),
        Command::Restore { store, to, spec } => Ok(restore(&store, &to, &spec, terminal)
            .unwrap_or_else(|error| Outcome::of_refused_job(error, "store", "restore"))),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rowsweep", &mut script);
            let script = String::from_utf8_lossy(&script);
            Ok(Outcome::done(script.to_string(), &json!({"script": script})))
        }
    };
    outcome.unwrap_or_else(|error| Outcome::failed(&error))
}

fn sweep(
    action: Action,
    args: &Sweep,
    destination: Option<&Destination>,
    only_plan: bool,
    terminal: &Terminal,
) -> Result<Outcome> {
    let spec = args.spec(action);
    spec.check()?;
    let database = rowsweep_db::open(&args.database)?;
    let must_ask = action.deletes() && !only_plan && !terminal.manner.yes;
    let effort = if only_plan || must_ask { Effort::Thorough } else { Effort::Glance };
    let planned = terminal.busy("planning", || rowsweep_engine::plan(&spec, &*database, effort, &terminal.control))?;
    let shown = render::plan(&planned.plan);
    if only_plan || must_ask {
        // A store that is not there yet belongs to nobody.
        let existing = destination.and_then(|store| Some((medium(&store.to, false).ok()?, store.adopt)));
        existing.map(|(medium, adopt)| Store::would_open_for(medium, database.identity(), adopt)).transpose()?;
    }
    if only_plan {
        return Ok(Outcome::done(shown, &planned.plan));
    }
    if must_ask {
        terminal.confirm(&shown, &render::question(&planned.plan))?;
    } else {
        terminal.tell(&format!("{shown}\n"));
    }
    let store = destination
        .map(|store| Store::open_for(medium(&store.to, true)?, database.identity(), store.adopt))
        .transpose()?;
    let report = terminal.with_progress(Measure::Rows, || {
        rowsweep_engine::sweep(&planned, &*database, store.as_ref(), &terminal.control)
    })?;
    Ok(Outcome::of_job(&report, action.name()))
}

fn restore(store: &str, database: &str, spec: &RestoreSpec, terminal: &Terminal) -> Result<Outcome> {
    let (store, database, dry_run) =
        (Store::open(medium(store, false)?)?, rowsweep_db::open(database)?, terminal.manner.dry_run);
    let report = terminal.with_progress(Measure::Rows, || {
        rowsweep_engine::restore(spec, &store, &*database, dry_run, &terminal.control)
    })?;
    Ok(if dry_run {
        Outcome::done(render::restore_forecast(&report), &report)
    } else {
        Outcome::of_job(&report, "restore")
    })
}

fn show(location: &str, terminal: &Terminal) -> Result<Outcome> {
    if let Some(database) = rowsweep_engine::plain_database(location)? {
        let inventory = rowsweep_engine::inventory(&*database, &terminal.control)?;
        return Ok(Outcome::done(render::inventory(&inventory), &inventory));
    }
    let summary = Store::open(medium(location, false)?)?.summary()?;
    Ok(Outcome::done(render::summary(&summary), &summary))
}

fn verify(location: &str, terminal: &Terminal) -> Result<Outcome> {
    let (medium, control) = (medium(location, false)?, &terminal.control);
    let store = medium.label();
    let progress = |bytes, all_bytes| {
        control.expect(all_bytes);
        control.advance(bytes, 0);
        control.check()
    };
    let verification = terminal.with_progress(Measure::Bytes, || rowsweep_store::verify(&*medium, &progress))?;
    let mut outcome = Outcome::done(render::verification(store, &verification), &verification);
    if !verification.findings.is_empty() {
        let error = Error::new(ErrorKind::Damaged, format!("the store {store} is damaged"))
            .remedy("Put those back from a backup.");
        (outcome.exit, outcome.problem) = (1, Some(render::error(&error, None)));
    }
    outcome.json["ok"] = json!(outcome.exit == 0);
    Ok(outcome)
}
