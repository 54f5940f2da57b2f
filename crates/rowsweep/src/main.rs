//! The command line. It parses, asks, calls the engine and prints.

mod args;
mod commands;
mod demo;
mod render;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

use crate::args::Cli;
use crate::terminal::Terminal;

/// Keys and column buffers are freed on other threads than made them, which glibc's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // Failpoints exist only in test builds. There, a panic stands for `kill -9`.
    let _failpoints = fail::has_failpoints().then(|| {
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::abort()
        }));
        fail::FailScenario::setup()
    });
    let cli = Cli::parse();
    let terminal = Terminal::new(cli.manner);
    let outcome = commands::run(cli.command, &terminal);
    terminal.show(&outcome);
    ExitCode::from(outcome.exit)
}
