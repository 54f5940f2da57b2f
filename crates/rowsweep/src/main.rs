//! The command line. It parses, asks, calls the engine and prints.

mod args;
mod commands;
mod demo;
mod failpoints;
mod outcome;
mod render;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use crate::args::Cli;
use crate::terminal::Terminal;

fn main() -> ExitCode {
    let _failpoints = failpoints::arm();
    let cli = Cli::parse();
    let terminal = Terminal::new(cli.manner);
    let outcome = commands::run(cli.command, &terminal);
    terminal.show(&outcome);
    ExitCode::from(outcome.exit)
}
