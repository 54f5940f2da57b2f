//! The person at the terminal: results on standard output, and progress and questions on standard error.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use rowsweep_core::words::number;
use rowsweep_core::{Error, ErrorKind, Result};
use rowsweep_engine::Control;
use rowsweep_jobs::Catalog;
use rowsweep_jobs::config::Config;
use rowsweep_server::Log;
use rowsweep_store::parallel;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::args::Manner;
use crate::outcome::Outcome;

const TICK: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Measure {
    Rows,
    Bytes,
}

pub struct Terminal {
    pub manner: Manner,
    pub control: Arc<Control>,
    /// While a question waits for its answer, nothing would notice a cancellation.
    asking: Arc<AtomicBool>,
    /// Hidden, but while work is in progress.
    bar: Mutex<ProgressBar>,
}

impl Terminal {
    /// The first SIGINT or SIGTERM ends the job cleanly. A second ends the process, which is safe too.
    pub fn new(manner: Manner) -> Self {
        let terminal =
            Self { manner, control: Arc::default(), asking: Arc::default(), bar: Mutex::new(ProgressBar::hidden()) };
        for signal in [SIGINT, SIGTERM] {
            // Registering fails only for signals that can't be caught.
            let _ = flag::register_conditional_shutdown(signal, 1, terminal.asking.clone());
            let _ = flag::register_conditional_shutdown(signal, 1, terminal.control.cancel.clone());
            let _ = flag::register(signal, terminal.control.cancel.clone());
        }
        terminal
    }

    /// The same terminal, for commands that don't ask, and that use this catalog.
    pub fn agreeing(&self, catalog: &str) -> Self {
        let manner = Manner { yes: true, catalog: Some(catalog.to_owned()), ..self.manner };
        Self { manner, control: self.control.clone(), asking: self.asking.clone(), bar: Mutex::new(self.bar()) }
    }

    /// For a process that runs until it is stopped.
    pub fn log(&self) -> Log {
        Log { is_json: self.manner.json || !io::stderr().is_terminal() }
    }

    fn bar(&self) -> ProgressBar {
        self.bar.lock().clone()
    }

    fn catalog_location(&self) -> Result<String> {
        Catalog::locate(self.manner.catalog.as_deref().filter(|location| !location.is_empty()))
    }

    /// The catalog, which is created if need be.
    pub fn catalog(&self) -> Result<Catalog> {
        Catalog::open(&self.catalog_location()?)
    }

    pub fn existing_catalog(&self) -> Result<Option<Catalog>> {
        Catalog::open_existing(&self.catalog_location()?)
    }

    /// The policy file that was last applied, which is empty if there is no catalog.
    pub fn config(&self) -> Result<Config> {
        let catalog = match self.catalog_location() {
            Ok(location) => Catalog::open_existing(&location)?,
            Err(error) if error.kind == ErrorKind::Usage => return Err(error),
            Err(_) => None,
        };
        catalog.map_or(Ok(Config::default()), |catalog| catalog.config())
    }

    /// For questions to which an empty catalog would give a misleading answer.
    pub fn required_catalog(&self) -> Result<Catalog> {
        let location = self.catalog_location()?;
        let place = if location.contains("://") { "that URL" } else { &location };
        self.existing_catalog()?.ok_or_else(|| {
            Error::refused(format!("there is no catalog at {place}"))
                .remedy("The first job creates it. If yours used another, name that by --catalog.")
        })
    }

    /// Prints what is not the result, and so has no place beside JSON. A reader that has gone away is no error.
    pub fn tell(&self, text: &str) {
        if !self.manner.json {
            let _ = self.bar().suspend(|| io::stdout().write_all(text.as_bytes()));
        }
    }

    pub fn show(&self, outcome: &Outcome) {
        if self.manner.json && !outcome.json.is_null() {
            let _ = writeln!(io::stdout(), "{:#}", outcome.json);
        }
        self.tell(&outcome.text);
        if let Some(problem) = &outcome.problem {
            self.warn(problem);
        }
    }

    pub fn warn(&self, text: &str) {
        let _ = self.bar().suspend(|| writeln!(io::stderr(), "{text}"));
    }

    pub fn confirm(&self, plan: &str, question: &str) -> Result<()> {
        self.bar().suspend(|| self.ask(plan, question))
    }

    fn ask(&self, plan: &str, question: &str) -> Result<()> {
        let _ = writeln!(io::stderr(), "{plan}");
        if !io::stdin().is_terminal() {
            return Err(Error::refused("this command asks before it acts, and there is no terminal to ask on")
                .remedy("Add --yes."));
        }
        let answer = self.read_line(&format!("{question} [y/N] "))?.unwrap_or_default();
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Error::new(ErrorKind::Cancelled, "the job was cancelled")),
        }
    }

    /// `None` at the end of the input.
    pub fn read_line(&self, prompt: &str) -> Result<Option<String>> {
        let (_, mut line) = (write!(io::stderr(), "{prompt}"), String::new());
        self.asking.store(true, Ordering::SeqCst);
        let read = io::stdin().read_line(&mut line);
        self.asking.store(false, Ordering::SeqCst);
        Ok((read.map_err(|error| Error::refused(format!("could not read the input: {error}")))? > 0).then_some(line))
    }

    pub fn with_progress<T>(&self, measure: Measure, work: impl FnOnce() -> T) -> T {
        let style = |template| ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let measured = style(match measure {
            Measure::Rows => "{bar:30} {percent:>3}%  {msg}  {eta} left",
            Measure::Bytes => "{bar:30} {percent:>3}%  {bytes_per_sec}  {eta} left",
        });
        let (bar, mut phase) = (ProgressBar::new(1), None);
        let mut update = |bar: &ProgressBar| {
            for announcement in self.control.take_announcements() {
                bar.suspend(|| drop(writeln!(io::stderr(), "{announcement}")));
            }
            let progress = self.control.progress();
            if phase.replace(progress.phase.clone()).as_ref() != Some(&progress.phase) {
                bar.reset();
            }
            if progress.expected == 0 {
                bar.set_style(style("{spinner} {msg}"));
                bar.set_message(progress.phase);
                return bar.tick();
            }
            let rate = progress.rows as f64 / bar.elapsed().as_secs_f64().max(TICK.as_secs_f64());
            bar.set_style(measured.clone());
            bar.set_length(progress.expected.max(progress.done));
            bar.set_position(progress.done);
            let message = format!("{}  {} rows  {} rows/s", progress.phase, number(progress.rows), number(rate as u64));
            bar.set_message(message.trim_start().to_owned());
        };
        *self.bar.lock() = bar.clone();
        let result = parallel::while_ticking(TICK, || update(&bar), work);
        update(&bar);
        bar.finish_and_clear();
        *self.bar.lock() = ProgressBar::hidden();
        result
    }
}
