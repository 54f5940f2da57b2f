//! Each command turns its arguments into a call, and the result into an [`Outcome`].

pub mod holds;
mod job;
mod names;
mod policies;
pub mod query;
pub mod records;
pub mod serve;
mod setup;
pub mod sql;
mod store;
pub mod sweep;
pub mod temporal;
pub mod users;

use clap::CommandFactory;
use rowsweep_core::{Action, Error, Result, SnapshotSpec};
use rowsweep_engine::TransferSpec;
use rowsweep_jobs::{JobQuery, Work};
use serde_json::json;

use crate::args::{Cli, Command};
use crate::demo;
use crate::outcome::Outcome;
use crate::terminal::Terminal;

pub fn run(command: Command, terminal: &Terminal) -> Outcome {
    dispatch(command, terminal).unwrap_or_else(|error| Outcome::failed(&error))
}

fn dispatch(mut command: Command, terminal: &Terminal) -> Result<Outcome> {
    names::look_up_names(&mut command, terminal)?;
    match command {
        Command::Demo { dir, serve, listen } => demo::run(dir, serve.then_some(listen), terminal),
        Command::Plan(args) => job::preview(args.work(Action::Move, None, terminal)?, terminal),
        Command::Move(args) => job::run(args.work(Action::Move, terminal)?, terminal),
        Command::Copy(args) => job::run(args.work(Action::Copy, terminal)?, terminal),
        Command::Purge(args) => job::run(args.work(Action::Purge, None, terminal)?, terminal),
        Command::DeleteSource { store, from, spec } => {
            job::run(Work::DeleteSource { store, database: from, spec }, terminal)
        }
        Command::Restore { store, to, spec } => job::run(Work::Restore { store, database: to, spec }, terminal),
        Command::Show { location } => store::show(&location, terminal),
        Command::Verify { store, against } => store::verify(&store, against.as_deref(), terminal),
        Command::Query(args) => query::run(&args, terminal),
        Command::Expire { store, spec } => job::run(Work::Expire { store, spec }, terminal),
        Command::Erase { store, spec } => job::run(Work::Erase { store, spec }, terminal),
        Command::Compact { store } => job::run(Work::Compact { store }, terminal),
        Command::Hold(command) => holds::run(command, terminal),
        Command::Suggest { database } => policies::suggest(&database, terminal),
        Command::Age { backend, setup: true, sweep } => setup::run(&sweep, &backend, terminal),
        Command::Age { backend, sweep, .. } => job::run(
            Work::Age { spec: sweep.spec(Action::Age, terminal)?, database: sweep.database, backend },
            terminal,
        ),
        Command::Sql(args) => sql::run(&args, terminal),
        Command::Snapshot { source, to, spec } => job::run(
            Work::Transfer { source, target: to, spec: TransferSpec { tables: vec![spec], is_refresh: false } },
            terminal,
        ),
        Command::Refresh { source, tables, to, triggers } => {
            let tables =
                tables.into_iter().map(|table| SnapshotSpec { table, triggers, ..SnapshotSpec::default() }).collect();
            job::run(Work::Transfer { source, target: to, spec: TransferSpec { tables, is_refresh: true } }, terminal)
        }
        Command::Apply { file, dataset } => policies::apply(&file, dataset.as_deref(), terminal),
        Command::Export { schema } => policies::export(schema, terminal),
        Command::Policies => policies::list(terminal),
        Command::Run { policies, force_cleanup } => policies::run(&policies, force_cleanup, terminal),
        Command::Serve(args) => serve::run(args, terminal),
        Command::Worker(args) => temporal::work(&args, terminal),
        Command::User(command) => users::run(command, terminal),
        Command::Jobs { status, policy, limit } => {
            records::jobs(&JobQuery { status, policy, limit, after: None }, terminal)
        }
        Command::Report { job, format } => records::report(&job, format, terminal),
        Command::Audit(args) => records::audit(args, terminal),
        Command::ManPages { folder } => {
            let written =
                std::fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(Cli::command(), &folder));
            written.map_err(|error| Error::refused(format!("could not write to {}: {error}", folder.display())))?;
            Ok(Outcome::done(String::new(), &json!({"folder": folder})))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "rowsweep", &mut script);
            let script = String::from_utf8_lossy(&script);
            Ok(Outcome::done(script.to_string(), &json!({"script": script})))
        }
    }
}
