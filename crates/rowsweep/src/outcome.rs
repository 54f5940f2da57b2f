//! What a command came to, for people and for programs.

use rowsweep_core::{Error, ErrorKind, Report, Status};
use serde::Serialize;
use serde_json::{Value, json};

use crate::render;

pub struct Outcome {
    pub text: String,
    /// Null if the command has printed its result itself.
    pub json: Value,
    /// For standard error.
    pub problem: Option<String>,
    pub exit: u8,
}

fn exit_for(error: &Error) -> u8 {
    if error.kind == ErrorKind::Usage { 2 } else { 1 }
}

impl Outcome {
    pub fn done(text: String, result: &impl Serialize) -> Self {
        Self { text, json: json!(result), problem: None, exit: 0 }
    }

    pub fn failed(error: &Error) -> Self {
        Self {
            text: String::new(),
            json: json!({"error": {"code": error.code(), "message": error.message, "remedy": error.remedy}}),
            problem: Some(render::error(error, None)),
            exit: exit_for(error),
        }
    }

    /// The result of a check, which fails if it has a `problem`.
    pub fn checked(text: String, result: &impl Serialize, problem: Option<Error>) -> Self {
        let mut outcome = Self { exit: problem.is_some().into(), ..Self::done(text, result) };
        outcome.json["ok"] = json!(problem.is_none());
        Self { problem: problem.map(|error| render::error(&error, None)), ..outcome }
    }

    /// A job that never began has a report too, so that `--json` has one shape.
    pub fn of_job(report: &Report) -> Self {
        let exit = match (&report.failure, report.job.status) {
            (Some(error), _) => exit_for(error),
            (None, Status::Partial) => 3,
            (None, _) => 0,
        };
        let has_begun = report.failure.is_none() || !report.tables.is_empty();
        let text = if has_begun { render::report(report) } else { String::new() };
        let problem = report.failure.as_ref().map(|error| render::error(error, Some(&render::what_changed(report))));
        Self { problem, exit, ..Self::done(text, report) }
    }
}
