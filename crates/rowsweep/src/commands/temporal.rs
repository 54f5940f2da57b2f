//! `worker`, and the fleet of `serve --temporal`. A build without the `temporal` feature refuses both.

#[cfg(feature = "temporal")]
pub use self::with::{fleet, work};
#[cfg(not(feature = "temporal"))]
pub use self::without::{fleet, work};

#[derive(clap::Args)]
#[command(next_help_heading = "Temporal")]
pub struct Temporal {
    /// Temporal's host:port. The namespace, TLS and an API key come from its TEMPORAL_… variables
    #[arg(long, value_name = "ADDRESS")]
    pub temporal: Option<String>,
    /// The queue that the servers and workers of one catalog share
    #[arg(long, value_name = "NAME", default_value = "rowsweep", requires = "temporal")]
    task_queue: String,
}

#[derive(clap::Args)]
#[command(mut_arg("temporal", |address| address.required(true)))]
pub struct Worker {
    /// How many jobs it runs at once
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: u16,
    #[command(flatten)]
    temporal: Temporal,
}

#[cfg(feature = "temporal")]
mod with {
    use rowsweep_core::{Error, Result};
    use rowsweep_jobs::Fleet;
    use rowsweep_temporal::Address;

    use super::{Temporal, Worker};
    use crate::commands::query::ROW_FILTER;
    use crate::outcome::Outcome;
    use crate::terminal::Terminal;

    fn connect(args: &Temporal) -> Result<rowsweep_temporal::Temporal> {
        let (server, task_queue) = (args.temporal.clone().unwrap_or_default(), args.task_queue.clone());
        rowsweep_temporal::Temporal::connect(&Address { server, task_queue })
    }

    pub fn fleet(args: &Temporal) -> Result<Box<dyn Fleet>> {
        Ok(Box::new(connect(args)?))
    }

    pub fn work(args: &Worker, terminal: &Terminal) -> Result<Outcome> {
        if terminal.manner.dry_run {
            return Err(Error::usage("a worker has no dry run")
                .remedy("`rowsweep run --dry-run` shows what the policies would do."));
        }
        let (temporal, log) = (connect(&args.temporal)?, terminal.log());
        let worker = rowsweep_temporal::Worker {
            catalog: terminal.catalog()?,
            jobs: args.jobs.into(),
            filter: ROW_FILTER,
            stop: terminal.control.clone(),
            log: Box::new(move |line| log.line(line)),
        };
        worker.run(&temporal).map(|()| Outcome::done(String::new(), &()))
    }
}

#[cfg(not(feature = "temporal"))]
mod without {
    use rowsweep_core::{Error, Result};
    use rowsweep_jobs::Fleet;

    use super::{Temporal, Worker};
    use crate::outcome::Outcome;
    use crate::terminal::Terminal;

    pub fn fleet(_args: &Temporal) -> Result<Box<dyn Fleet>> {
        Err(Error::refused("this build of rowsweep has no Temporal").remedy("Build it without --no-default-features."))
    }

    pub fn work(args: &Worker, _terminal: &Terminal) -> Result<Outcome> {
        fleet(&args.temporal).map(|_| Outcome::done(String::new(), &()))
    }
}
