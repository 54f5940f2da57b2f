//! The SQL prompt, and its script runner.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use rowsweep_core::{Error, Job, Result};
use rowsweep_db::Lexer;
use rowsweep_engine::{Capture, Failover, SqlSession, Tally, new_job};
use serde_json::{Value, json};

use super::job::runner;
use crate::outcome::Outcome;
use crate::render;
use crate::terminal::Terminal;

#[derive(Clone, Copy, ValueEnum)]
pub enum OnFailover {
    /// Set the mode again
    Session,
    /// Refuse deletes until you have
    Connection,
}

#[derive(Args)]
pub struct Sql {
    /// With several hosts in its URL, whichever is the primary
    pub front: String,
    /// The database that keeps all history
    #[arg(long, value_name = "DB")]
    pub backend: String,
    /// Run this script, up to its first error [default: standard input, past any error]
    #[arg(long, short, value_name = "SCRIPT")]
    pub file: Option<PathBuf>,
    /// What becomes of DELETE CAPTURE when the connection is lost
    #[arg(long, default_value = "session")]
    pub failover: OnFailover,
}

pub fn run(args: &Sql, terminal: &Terminal) -> Result<Outcome> {
    if terminal.manner.dry_run {
        return Err(Error::usage("sql has no dry run").remedy("End the transaction by ROLLBACK instead."));
    }
    let script = args.file.as_ref().map(|path| {
        let bytes = std::fs::read(path)
            .map_err(|error| Error::refused(format!("could not read {}: {error}", path.display())))?;
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(text.into_owned()),
            _ => Err(Error::refused(format!("{} is not UTF-8", path.display()))),
        }
    });
    let (script, front, backend) =
        (script.transpose()?, rowsweep_db::open(&args.front)?, rowsweep_db::open(&args.backend)?);
    let failover = match args.failover {
        OnFailover::Session => Failover::Session,
        OnFailover::Connection => Failover::Connection,
    };
    let [database, store] = [&front, &backend].map(|database| Some(database.identity().label.clone()));
    let mut prompt =
        Prompt { terminal, lexer: front.lexer(), stops: script.is_some(), results: Vec::new(), failure: None };
    let is_typed = script.is_none() && io::stdin().is_terminal();
    let report = runner(terminal).record(
        &terminal.catalog()?,
        &Tally::new(Job { database, store, ..new_job("session", "sql", None) }),
        |context| {
            let mut session = SqlSession::open(&*front, backend.into(), failover, context)?;
            match &script {
                Some(script) => prompt.run(&mut session, |_| Ok(None), script.split_inclusive('\n').map(str::to_owned)),
                None => prompt.run(
                    &mut session,
                    |label| terminal.read_line(if is_typed { label } else { "" }),
                    [].into_iter(),
                ),
            }?;
            if session.is_in_transaction() {
                prompt.fail(Error::refused("the input ended inside a transaction, which was rolled back"));
            }
            // A typing error at the prompt is no failure of the session's.
            prompt.failure.clone().filter(|_| !is_typed).map_or(Ok(()), Err)
        },
    )?;
    let problem = report.failure.as_ref().filter(|_| prompt.failure.is_none()).map(|error| render::error(error, None));
    let mut outcome =
        Outcome { problem, exit: report.failure.is_some().into(), ..Outcome::done(String::new(), &report) };
    outcome.json["statements"] = prompt.results.into();
    Ok(outcome)
}

struct Prompt<'a> {
    terminal: &'a Terminal,
    lexer: Lexer,
    /// At the first error.
    stops: bool,
    /// For `--json`.
    results: Vec<Value>,
    failure: Option<Error>,
}

impl Prompt<'_> {
    fn fail(&mut self, error: Error) {
        let outcome = Outcome::failed(&error);
        outcome.problem.iter().for_each(|problem| self.terminal.warn(problem));
        self.results.extend(self.terminal.manner.json.then_some(outcome.json));
        self.failure.get_or_insert(error);
    }

    /// Runs `lines`, and then those that it can `read`, which is given the prompt.
    fn run(
        &mut self,
        session: &mut SqlSession,
        read: impl Fn(&str) -> Result<Option<String>>,
        mut lines: impl Iterator<Item = String>,
    ) -> Result<()> {
        let mut pending = String::new();
        loop {
            let mode =
                session.capture().map_or("unset", |capture| if capture == Capture::None { "none" } else { "changes" });
            let label = format!(
                "capture {mode}{}{} ",
                if session.is_in_transaction() { "*" } else { "" },
                if pending.trim().is_empty() { ">" } else { "-" }
            );
            let line = lines.next().map_or_else(|| read(&label), |line| Ok(Some(line)))?;
            let line = line.filter(|line| {
                !pending.trim().is_empty() || !["\\q", "quit", "exit"].contains(&line.trim().trim_end_matches(';'))
            });
            pending += line.as_deref().unwrap_or_default().trim_start_matches('\u{feff}');
            if line.as_ref().is_some_and(|line| !line.contains(';')) {
                continue;
            }
            for statement in self.lexer.take_statements(&mut pending, line.is_none())? {
                self.terminal.control.check()?;
                let reply = session.execute(&statement);
                self.terminal.control.take_announcements().iter().for_each(|line| self.terminal.warn(line));
                match reply {
                    Ok(reply) if self.terminal.manner.json => self.results.push(json!(reply)),
                    Ok(reply) => self.terminal.tell(&render::reply(&reply)),
                    Err(error) => {
                        self.fail(error.clone());
                        if self.stops {
                            return Err(error);
                        }
                    }
                }
            }
            if line.is_none() {
                return Ok(());
            }
        }
    }
}
