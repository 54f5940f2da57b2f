//! A SQL session on a frontend, with `SET [TRANSACTION] DELETE CAPTURE NONE | CHANGES`.

use std::sync::Arc;

use rowsweep_core::{Error, ErrorKind, Result};
use rowsweep_db::{Answer, Console, Database, UserStatement};
use serde::Serialize;

use super::hidden::{Hidden, Sides};
use crate::Context;
use crate::retry::{DEFAULT_RETRIES, through_outages};

/// Whether deletes are replicated.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Capture {
    None,
    Changes,
}

/// What is left of a session when its connection is lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failover {
    /// The mode is set again.
    Session,
    /// Deletes are refused until the user has set it.
    Connection,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Reply {
    /// The statement's first word.
    pub command: String,
    #[serde(flatten)]
    pub answer: Answer,
    pub notice: Option<String>,
}

enum State {
    Idle,
    /// The user began a transaction whose changes replicate.
    Open,
    Hidden(Box<Hidden>),
    /// The transaction is gone. Its remaining statements must not each commit by themselves.
    Aborted,
}

pub struct SqlSession<'a> {
    front: &'a dyn Database,
    backend: Arc<dyn Database>,
    context: Context<'a>,
    failover: Failover,
    console: Option<Box<dyn Console>>,
    /// `None` once a failover has lost it.
    capture: Option<Capture>,
    /// For the next transaction only.
    next: Option<Capture>,
    /// What `next` was when the last transaction began.
    spent: Option<Capture>,
    state: State,
}

impl<'a> SqlSession<'a> {
    /// Deletes replicate until the session says otherwise.
    pub fn open(
        front: &'a dyn Database,
        backend: Arc<dyn Database>,
        failover: Failover,
        context: Context<'a>,
    ) -> Result<Self> {
        let (console, capture) = (Some(front.console()?), Some(Capture::Changes));
        Ok(Self { front, backend, context, failover, console, capture, next: None, spent: None, state: State::Idle })
    }

    /// Runs statements, up to the first that fails.
    pub fn execute_script(&mut self, script: &str) -> Result<Vec<Reply>> {
        self.front
            .lexer()
            .take_statements(&mut script.to_owned(), true)?
            .iter()
            .map(|statement| self.execute(statement))
            .collect()
    }

    pub fn is_in_transaction(&self) -> bool {
        !matches!(self.state, State::Idle)
    }

    /// What the next transaction will do, unless a failover has lost that.
    pub fn capture(&self) -> Option<Capture> {
        self.next.or(self.capture)
    }

    pub fn execute(&mut self, statement: &UserStatement) -> Result<Reply> {
        let words = statement.words();
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let reply = |answer, notice: Option<&str>| Reply {
            command: words[0].to_owned(),
            answer,
            notice: notice.map(str::to_owned),
        };
        if is_about_capture(&words) {
            let capture = match words[1..].strip_prefix(&["TRANSACTION"]).unwrap_or(&words[1..]) {
                ["DELETE", "CAPTURE", "NONE"] => Capture::None,
                ["DELETE", "CAPTURE", "CHANGES"] => Capture::Changes,
                _ => {
                    // The deletes that follow must not replicate because of a typing error.
                    (self.capture, self.next) = (None, None);
                    return Err(Error::usage("write it as SET [TRANSACTION] DELETE CAPTURE NONE, or CHANGES"));
                }
            };
            if words[1] == "TRANSACTION" {
                self.next = Some(capture)
            } else {
                self.capture = Some(capture)
            }
            // A savepoint, or autocommit being off, opens one with no BEGIN.
            let is_open = self.is_in_transaction()
                || self.console.as_mut().is_some_and(|console| console.is_in_transaction().unwrap_or(false));
            return Ok(reply(
                Answer::default(),
                is_open.then_some("This takes effect from the next transaction, not in the open one."),
            ));
        }
        let (was_open, begins) = (self.is_in_transaction(), is_begin(&words));
        let begins_hidden = begins && !was_open && self.capture() == Some(Capture::None);
        self.run(statement, &words)
            .map(|answer| reply(answer, None))
            .map_err(|error| self.recover(error, begins_hidden, (was_open || begins) && !is_end(&words)))
    }

    fn run(&mut self, statement: &UserStatement, words: &[&str]) -> Result<Answer> {
        let is_begin = is_begin(words);
        if let State::Aborted = self.state {
            self.state = if is_end(words) { State::Idle } else { State::Aborted };
            let aborted = || {
                Error::refused("the transaction was rolled back").remedy(if is_end(words) {
                    "Nothing of it is committed."
                } else {
                    "End it by ROLLBACK."
                })
            };
            return (is_end(words) && !is_commit(words)).then(Answer::default).ok_or_else(aborted);
        }
        let (front, control) = (self.front, self.context.control);
        let console = match &mut self.console {
            Some(console) => &mut **console,
            lost => &mut **lost.insert(through_outages(DEFAULT_RETRIES, control, || 0, |_| front.console())?),
        };
        let sides = Sides { front, backend: &self.backend, context: self.context };
        if !matches!(self.state, State::Hidden(_)) {
            let is_at_stake = self.next.or(self.capture) != Some(Capture::Changes) || self.next.is_some();
            let is_open = if is_at_stake { console.is_in_transaction()? } else { matches!(self.state, State::Open) };
            if !is_open {
                // Neither is the transaction that the user means.
                self.spent = if is_end(words) || words[0] == "SET" { self.next } else { self.next.take() };
            } else if self.next.or(self.capture) != Some(Capture::Changes) && (is_begin || is_chain(words)) {
                console.rollback();
                self.state = State::Aborted;
                return Err(Error::refused("a transaction that starts inside another can't hide its deletes")
                    .remedy("The open one was rolled back. End it by ROLLBACK, and start the next by BEGIN."));
            }
            let capture = if is_open {
                self.spent.or(self.capture).map(|_| Capture::Changes)
            } else {
                self.spent.or(self.capture)
            };
            if capture.is_none() && could_delete(words) {
                return Err(Error::refused("deletes are refused, as the session has lost its mode")
                    .remedy("Run SET DELETE CAPTURE NONE, or CHANGES."));
            }
            if capture != Some(Capture::None) || is_end(words) {
                let is_still_open = !is_end(words) && (is_open || is_begin);
                self.state = if is_still_open { State::Open } else { State::Idle };
                super::deletes::heed_holds(console, front, statement)?;
                let answer = console.execute(&statement.text)?;
                if words[0] == "RELEASE" && !console.is_in_transaction()? {
                    self.state = State::Idle;
                }
                return Ok(answer);
            }
            self.state = State::Hidden(Box::new(Hidden::begin(console, &sides)?));
            if is_begin {
                return Ok(Answer::default());
            }
            let State::Hidden(hidden) = &mut self.state else { return Ok(Answer::default()) };
            let answer = hidden.execute(console, &sides, statement)?;
            return end_hidden(&mut self.state, console, &sides, true).map(|()| answer);
        }
        match &mut self.state {
            State::Hidden(hidden) if !is_end(words) => hidden.execute(console, &sides, statement),
            state => end_hidden(state, console, &sides, is_commit(words)).map(|()| Answer::default()),
        }
    }

    /// Puts the session in order after an error. `goes_on` if more statements of the transaction may follow.
    fn recover(&mut self, error: Error, begins_hidden: bool, goes_on: bool) -> Error {
        let is_lost = error.kind == ErrorKind::Connection;
        if !is_lost && !begins_hidden && !matches!(self.state, State::Hidden(_)) && self.spent != Some(Capture::None) {
            return error;
        }
        self.console.iter_mut().for_each(|console| console.rollback());
        self.state = if goes_on { State::Aborted } else { State::Idle };
        // Trying the transaction again must not replicate what it meant to hide.
        self.next = self.next.or(self.spent.take().filter(|spent| *spent == Capture::None));
        if !is_lost {
            let remedy = error.remedy.clone().unwrap_or_default();
            return error.remedy(format!("The transaction was rolled back. {remedy}").trim_end());
        }
        self.console = None;
        if self.failover == Failover::Connection {
            (self.capture, self.next) = (None, None);
        }
        let mode = if self.failover == Failover::Connection {
            "Set DELETE CAPTURE again before you delete."
        } else {
            "DELETE CAPTURE stays as it was."
        };
        error.context("the connection was lost").remedy(format!(
            "Any open transaction is aborted, and a COMMIT under way may or may not have gone through. {mode}"
        ))
    }
}

fn end_hidden(state: &mut State, console: &mut dyn Console, sides: &Sides, commits: bool) -> Result<()> {
    let outcome = match std::mem::replace(state, State::Idle) {
        State::Hidden(hidden) if commits => hidden.commit(console, sides),
        _ => Ok(()),
    };
    console.rollback();
    outcome
}

/// Also if it is misspelt.
fn is_about_capture(words: &[&str]) -> bool {
    let has_mode = words.iter().any(|word| word.ends_with("CAPTURE")) && words.contains(&"NONE");
    words[0] == "SET" && (has_mode || words.iter().take(3).any(|word| *word == "DELETE"))
}

fn is_begin(words: &[&str]) -> bool {
    matches!(words, ["BEGIN", ..] | ["START", "TRANSACTION", ..]) && !words.contains(&"ATOMIC")
}

fn is_chain(words: &[&str]) -> bool {
    ["COMMIT", "END", "ROLLBACK", "ABORT"].contains(&words[0]) && words.windows(2).any(|pair| pair == ["AND", "CHAIN"])
}

fn is_commit(words: &[&str]) -> bool {
    matches!(words[0], "COMMIT" | "END")
}

fn is_end(words: &[&str]) -> bool {
    (is_commit(words) || matches!(words[0], "ROLLBACK" | "ABORT"))
        && !words.iter().any(|word| ["TO", "PREPARED"].contains(word))
        && !is_chain(words)
}

/// As far as its words tell.
fn could_delete(words: &[&str]) -> bool {
    !["SELECT", "WITH", "SHOW", "INSERT", "UPDATE", "SET", "BEGIN", "START", "COMMIT", "END", "ROLLBACK"]
        .contains(&words[0])
        || words.contains(&"DELETE")
}
