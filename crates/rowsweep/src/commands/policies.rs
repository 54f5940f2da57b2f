//! Suggesting, loading, listing and running policies.

use std::path::Path;

use rowsweep_core::{Error, Result};
use rowsweep_jobs::config::{Document, changes, json_schema};
use rowsweep_jobs::{Cycle, Policy, Preview, Standing, advice, standings, tell_of_dead_jobs};
use serde_json::{Value, json};

use super::job::{approve, effort, preview_order, runner};
use crate::outcome::Outcome;
use crate::render;
use crate::terminal::{Measure, Terminal};

pub fn apply(file: &Path, dataset: Option<&str>, terminal: &Terminal) -> Result<Outcome> {
    let (document, current) = (Document::read(file)?, terminal.config()?);
    let proposal = document.propose(&current, dataset)?;
    terminal.control.restart("planning");
    let outlooks =
        terminal.with_progress(Measure::Rows, || runner(terminal).outlooks(&current, &proposal.config, |_| true));
    let (outlooks, changes) =
        (outlooks.map_err(|problem| document.locate(problem))?, changes(&current, &proposal.config));
    let mut text = render::proposal(&changes, &outlooks, &proposal.notes);
    let is_applied = !terminal.manner.dry_run && !changes.is_empty();
    if is_applied {
        if !terminal.manner.yes {
            terminal.confirm(&std::mem::take(&mut text), "Apply this?")?;
        }
        terminal.catalog()?.save_config(&current, &proposal.config)?;
        text += "\nApplied. `rowsweep serve` runs the policies on their schedules, and `rowsweep run` runs them now.\n";
    }
    Ok(Outcome::done(
        text,
        &json!({"applied": is_applied, "changes": changes, "policies": outlooks, "notes": proposal.notes}),
    ))
}

pub fn export(schema: bool, terminal: &Terminal) -> Result<Outcome> {
    if schema {
        return Ok(Outcome::done(format!("{:#}\n", json_schema()), &json_schema()));
    }
    let config = terminal.config()?;
    Ok(Outcome::done(config.to_toml()?, &config.to_value()))
}

pub fn list(terminal: &Terminal) -> Result<Outcome> {
    let standings = terminal.existing_catalog()?.map(|catalog| standings(&catalog)).transpose()?.unwrap_or_default();
    Ok(Outcome::done(
        render::standings(&standings),
        &json!({"policies": standings.iter().map(Standing::to_value).collect::<Vec<_>>()}),
    ))
}

pub fn run(names: &[String], force_cleanup: bool, terminal: &Terminal) -> Result<Outcome> {
    let config = terminal.config()?;
    let policies: Vec<Policy> = match names {
        [] if config.datasets.is_empty() && config.policies.is_empty() => {
            return Err(Error::refused("the catalog has no policies").remedy("Load some by `rowsweep apply FILE`."));
        }
        [] => config.all_policies()?.into_iter().filter(|policy| policy.enabled).collect(),
        _ => names.iter().map(|name| config.policy(name)).collect::<Result<_>>()?,
    };
    let cycles: Vec<Cycle> =
        policies.iter().map(|policy| Cycle { force_cleanup, ..Cycle::new(&config, policy) }).collect();
    // For each job, its result and its exit status.
    let mut results: Vec<(Value, u8)> = Vec::new();
    let mut ended = |outcome: Outcome| {
        terminal.tell(&format!("{}\n", outcome.text));
        outcome.problem.iter().for_each(|problem| terminal.warn(problem));
        results.push((outcome.json, outcome.exit));
    };
    if !terminal.manner.dry_run {
        cycles.iter().try_for_each(Cycle::check)?;
    }
    let catalog = terminal.catalog()?;
    for cycle in cycles.iter().take_while(|_| terminal.control.check().is_ok()) {
        terminal.tell(&format!("== {}\n", cycle.policy.name));
        if terminal.manner.dry_run {
            let previews = cycle.all_orders().map_or_else(
                |error| vec![Err(error)],
                |orders| orders.iter().map(|order| preview_order(order, terminal)).collect(),
            );
            previews.into_iter().for_each(|preview| ended(preview.unwrap_or_else(|error| Outcome::failed(&error))));
        } else {
            let (mut approve, mut ended) =
                (|preview: Preview| approve(&preview, terminal), |report| ended(Outcome::of_job(&report)));
            terminal.with_progress(Measure::Rows, || {
                cycle.run(runner(terminal), &catalog, effort(terminal), &mut approve, &mut ended)
            });
        }
    }
    if !terminal.manner.dry_run
        && let Err(error) = tell_of_dead_jobs(&catalog)
    {
        terminal.warn(&render::error(&error, None));
    }
    let worst = |wanted: &[u8]| results.iter().find(|(_, exit)| wanted.contains(exit));
    let exit =
        worst(&[1, 2]).map(|_| 1).or(terminal.control.check().err().map(|_| 1)).or(worst(&[3]).map(|_| 3)).unwrap_or(0);
    // One policy's result is that of its last job, like any job's.
    let mut result = results.last().filter(|_| policies.len() == 1).map_or(json!({}), |(last, _)| last.clone());
    result[if terminal.manner.dry_run { "plans" } else { "jobs" }] =
        results.into_iter().map(|(result, _)| result).collect();
    let text = if policies.is_empty() { "No policy is enabled.\n".to_owned() } else { String::new() };
    Ok(Outcome { exit, ..Outcome::done(text, &result) })
}

pub fn suggest(location: &str, terminal: &Terminal) -> Result<Outcome> {
    let database = rowsweep_db::open(location)?;
    terminal.control.restart("sampling");
    let suggestions =
        terminal.with_progress(Measure::Rows, || rowsweep_engine::suggest(&*database, &terminal.control))?;
    let file =
        advice::policy_file(&database.identity().label, &advice::location_without_secrets(location), &suggestions);
    Ok(Outcome::done(file.clone(), &json!({"suggestions": suggestions, "policy_file": file})))
}
