//! The arguments of the commands that sweep, and the work that they describe.

use clap::Args;
use rowsweep_core::{Action, DatasetSpec, FamilySpec, JobSpec, Pace, Result, RuleSpec};
use rowsweep_jobs::Work;

use crate::terminal::Terminal;

#[derive(Args)]
pub struct Sweep {
    /// A postgresql://, mysql:// or mariadb:// URL, the path of a SQLite file, or a name from the catalog
    #[arg(value_name = "DB")]
    pub database: String,
    /// The table whose rows fall due
    pub table: String,
    #[command(flatten)]
    rule: RuleSpec,
    #[command(flatten)]
    family: FamilySpec,
    #[command(flatten)]
    pace: Pace,
}

#[derive(Args)]
pub struct ArchivingSweep {
    #[command(flatten)]
    pub destination: Destination,
    #[command(flatten)]
    pub sweep: Sweep,
}

#[derive(Args)]
pub struct Destination {
    /// A folder, an s3://, gs:// or az:// URL, a database to keep archive tables in, or a name from the catalog
    #[arg(long, value_name = "STORE")]
    pub to: String,
    /// Take over a store whose database has been moved, upgraded or reloaded
    #[arg(long)]
    pub adopt: bool,
}

impl Sweep {
    pub fn spec(&self, action: Action, terminal: &Terminal) -> Result<JobSpec> {
        let dataset = DatasetSpec { pruned: terminal.config()?.pruned(&self.database)?, ..DatasetSpec::default() };
        Ok(JobSpec {
            action,
            table: self.table.clone(),
            rule: self.rule.clone(),
            family: self.family.clone(),
            pace: self.pace.clone(),
            dataset,
        })
    }

    pub fn work(self, action: Action, to: Option<Destination>, terminal: &Terminal) -> Result<Work> {
        let to = to.map(|Destination { to, adopt }| rowsweep_jobs::Destination { store: to, adopt });
        Ok(Work::Sweep { spec: self.spec(action, terminal)?, database: self.database, to })
    }
}

impl ArchivingSweep {
    pub fn work(self, action: Action, terminal: &Terminal) -> Result<Work> {
        self.sweep.work(action, Some(self.destination), terminal)
    }
}
