//! `hold`.

use rowsweep_core::words::printable;
use rowsweep_core::{HoldSpec, Result};
use rowsweep_engine::Holder;
use serde_json::json;

use super::job::runner;
use crate::outcome::Outcome;
use crate::render;
use crate::terminal::{Measure, Terminal};

#[derive(clap::Subcommand)]
pub enum HoldCommand {
    /// Protect some rows, with their families, from every job that deletes
    #[command(
        after_help = "Examples:\n  rowsweep hold add shop.db orders --where 'id = 42' --reason 'disputed' --until 2030-01-01"
    )]
    Add {
        #[arg(value_name = "DB|STORE")]
        location: String,
        #[command(flatten)]
        spec: HoldSpec,
    },
    /// List the holds of a database or a store
    #[command(after_help = "Examples:\n  rowsweep hold list shop.db")]
    List {
        #[arg(value_name = "DB|STORE")]
        location: String,
    },
    /// End a hold
    #[command(after_help = "Examples:\n  rowsweep hold release shop.db 4f1c2a9e07")]
    Release {
        #[arg(value_name = "DB|STORE")]
        location: String,
        id: String,
    },
}

impl HoldCommand {
    pub fn location(&mut self) -> &mut String {
        let (Self::Add { location, .. } | Self::List { location } | Self::Release { location, .. }) = self;
        location
    }
}

pub fn run(command: HoldCommand, terminal: &Terminal) -> Result<Outcome> {
    let (is_dry_run, runner) = (terminal.manner.dry_run, runner(terminal));
    let catalog = || (!is_dry_run).then(|| terminal.catalog()).transpose();
    terminal.with_progress(Measure::Rows, || match command {
        HoldCommand::Add { location, spec } => {
            let placed = runner.place_hold(catalog()?.as_ref(), &location, &spec)?;
            Ok(Outcome::done(render::placed(&placed, is_dry_run), &placed))
        }
        HoldCommand::List { location } => {
            let holds = Holder::open(&location, &terminal.control)?.list()?;
            let text = if holds.is_empty() {
                "There is no hold.\n".to_owned()
            } else {
                render::holds(&holds).trim_start_matches('\n').to_owned()
            };
            Ok(Outcome::done(text, &json!({"holds": holds})))
        }
        HoldCommand::Release { location, id } => {
            let hold = runner.release_hold(catalog()?.as_ref(), &location, &id)?;
            let verb = if is_dry_run { "would release" } else { "released" };
            Ok(Outcome::done(format!("{verb} {}\n", printable(&hold.description())), &hold))
        }
    })
}
