//! Shows a job's plan, asks, and runs it.

use rowsweep_core::{Action, Result};
use rowsweep_engine::{Effort, Tally};
use rowsweep_jobs::{Order, Preview, Runner, Work};

use super::query::ROW_FILTER;
use crate::outcome::Outcome;
use crate::render;
use crate::terminal::{Measure, Terminal};

pub fn runner(terminal: &Terminal) -> Runner<'_> {
    Runner { filter: ROW_FILTER, ..Runner::new(&terminal.control) }
}

fn shown(preview: &Preview) -> Outcome {
    match preview {
        Preview::Plan(plan) => Outcome::done(render::plan(plan), plan),
        Preview::Restore(report) => Outcome::done(render::restore_forecast(report), report),
        Preview::Compaction(report) => Outcome::done(render::removal_forecast("would change no row", report), report),
        Preview::Transfer(what, report) => Outcome::done(render::transfer_forecast(what, report), report),
        Preview::Removal(what, report) => Outcome::done(render::removal_forecast(what, report), report),
    }
}

pub fn preview(work: Work, terminal: &Terminal) -> Result<Outcome> {
    preview_order(&Order::from(work), terminal)
}

pub fn preview_order(order: &Order, terminal: &Terminal) -> Result<Outcome> {
    let mut outcome = Outcome::done(String::new(), &());
    terminal.control.restart("planning");
    terminal.with_progress(Measure::Rows, || {
        runner(terminal).preview(order, &mut |preview| {
            outcome = shown(&preview);
            Ok(())
        })
    })?;
    Ok(outcome)
}

pub fn run(work: Work, terminal: &Terminal) -> Result<Outcome> {
    let order = Order::from(work);
    let outcome = if terminal.manner.dry_run { preview_order(&order, terminal) } else { run_order(&order, terminal) };
    Ok(outcome.unwrap_or_else(|error| Outcome::of_job(&Tally::new(order.job()).report(Err(error)))))
}

fn run_order(order: &Order, terminal: &Terminal) -> Result<Outcome> {
    let catalog = terminal.catalog()?;
    let only_copies = matches!(&order.work, Work::Sweep { spec, .. } if spec.action == Action::Copy);
    let effort = if only_copies { Effort::Glance } else { effort(terminal) };
    let run = || runner(terminal).run(&catalog, order, effort, &mut |preview| approve(&preview, terminal));
    Ok(Outcome::of_job(&terminal.with_progress(Measure::Rows, run)))
}

/// A plan that somebody decides by is worth counting for.
pub fn effort(terminal: &Terminal) -> Effort {
    if terminal.manner.yes { Effort::Glance } else { Effort::Thorough }
}

pub fn approve(preview: &Preview, terminal: &Terminal) -> Result<()> {
    match render::question(preview).filter(|_| !terminal.manner.yes) {
        Some(question) => terminal.confirm(&shown(preview).text, &question),
        None => {
            terminal.tell(&format!("{}\n", shown(preview).text));
            Ok(())
        }
    }
}
