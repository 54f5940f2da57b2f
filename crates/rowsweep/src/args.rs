use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use rowsweep_core::{DeleteSourceSpec, EraseSpec, ExpireSpec, RestoreSpec, SnapshotSpec, Status, Triggers};

use crate::commands::holds::HoldCommand;
use crate::commands::query::Query;
use crate::commands::records::{Audit, ReportFormat};
use crate::commands::serve::{LISTEN, Serve};
use crate::commands::sql::Sql;
use crate::commands::sweep::{ArchivingSweep, Sweep};
use crate::commands::temporal::Worker;
use crate::commands::users::UserCommand;

const OVERVIEW: &str = "\
Examples:
  rowsweep demo
  rowsweep plan    shop.db orders --older-than 2y --by placed_at
  rowsweep move    shop.db orders --older-than 2y --by placed_at --with payments --to archive
  rowsweep verify  archive
  rowsweep restore archive --to shop.db

Exit status:
  0  done
  1  failed, refused or cancelled
  2  wrong usage
  3  done, but rows were left that you didn't ask to leave";

/// Archives old rows out of live databases, proves the copy, deletes, and can put everything back
#[derive(Parser)]
#[command(name = "rowsweep", version, after_help = OVERVIEW, max_term_width = 120)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub manner: Manner,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Any command")]
pub struct Manner {
    /// Print the result as one JSON object
    #[arg(long, global = true)]
    pub json: bool,
    /// Don't ask before deleting
    #[arg(long, short, global = true)]
    pub yes: bool,
    /// Show what would happen, and change nothing
    #[arg(long, global = true)]
    pub dry_run: bool,
    /// The SQLite file, or the postgresql:// URL, with the policies, the jobs and the audit [default: ~/.local/state/rowsweep/catalog.db]
    #[arg(long, global = true, value_name = "PATH_OR_URL", env = "ROWSWEEP_CATALOG", hide_env_values = true)]
    pub catalog: Option<String>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Try the main job on a generated SQLite shop
    #[command(after_help = "Examples:\n  rowsweep demo\n  rowsweep demo playground")]
    Demo {
        /// Keep the shop and its archive here [default: a temporary folder]
        dir: Option<PathBuf>,
        /// Then open the web console on it
        #[arg(long)]
        serve: bool,
        /// The console's address
        #[arg(long, value_name = "ADDRESS", default_value = LISTEN)]
        listen: String,
    },
    /// Show what a move would take, what would stay, and why
    #[command(after_help = "Examples:
  rowsweep plan shop.db orders --older-than 2y --by placed_at
  rowsweep plan postgresql://app@db/shop events --before 2025-01-01 --by clock:seconds --json")]
    Plan(Sweep),
    /// Archive due rows, verify the copy, and delete them
    #[command(after_help = "Examples:
  rowsweep move shop.db orders --older-than 2y --by placed_at --with payments --to archive
  rowsweep move postgresql://app@db/blog post --where \"state = 'spam'\" --to archive \\
      --with \"comment(item_id)=post(id) where item_type = 'Post'\" --max-time 30m --yes")]
    Move(ArchivingSweep),
    /// Archive due rows, and leave them in place
    #[command(
        after_help = "Examples:\n  rowsweep copy shop.db orders --before 2025-01-01 --by placed_at --with-all --to archive"
    )]
    Copy(ArchivingSweep),
    /// Delete due rows, with no copy
    #[command(after_help = "Examples:
  rowsweep purge shop.db sessions --older-than 30d --by seen_at --max-rate 5000
  rowsweep purge shop.db readings --keep-last 100 --per device_id --by taken_at")]
    Purge(Sweep),
    /// Delete from the database the rows that a copy archived
    #[command(after_help = "Examples:
  rowsweep delete-source archive --from shop.db
  rowsweep delete-source archive --from shop.db --run 20270102-020000-4f1c2a --without-validation")]
    DeleteSource {
        store: String,
        /// The database that they were copied from
        #[arg(long, value_name = "DB")]
        from: String,
        #[command(flatten)]
        spec: DeleteSourceSpec,
    },
    /// List the tables and runs of a store, or the tables of a database
    #[command(after_help = "Examples:\n  rowsweep show archive\n  rowsweep show shop.db --json")]
    Show {
        #[arg(value_name = "STORE|DB")]
        location: String,
    },
    /// Check every byte of a store against its log
    #[command(after_help = "Examples:\n  rowsweep verify archive\n  rowsweep verify archive --against shop.db")]
    Verify {
        store: String,
        /// Also check that this database has every copied row, unchanged
        #[arg(long, value_name = "DB")]
        against: Option<String>,
    },
    /// Run read-only SQL on the archived tables
    #[command(after_help = "Examples:
  rowsweep query archive 'SELECT status, count(*) FROM orders GROUP BY 1'
  rowsweep query archive 'SELECT * FROM orders WHERE customer_id = 7' --format parquet --output orders.parquet")]
    Query(Query),
    /// Put archived rows back. No live row is overwritten unless you say so
    #[command(after_help = "Examples:
  rowsweep restore archive --to shop.db
  rowsweep restore archive orders --where 'id = 42' --to shop.db
  rowsweep restore archive --run 20270102-020000-4f1c2a --to postgresql://app@db/shop")]
    Restore {
        store: String,
        /// The database to load them into
        #[arg(long, value_name = "DB")]
        to: String,
        #[command(flatten)]
        spec: RestoreSpec,
    },
    /// Remove whole families, and their files, from a store for good
    #[command(after_help = "Examples:
  rowsweep expire archive --older-than 7y
  rowsweep expire archive orders --before 2018-01-01 --by placed_at

Without --by, the age is the time since a row was archived. --where is in the SQL of `query`.")]
    Expire {
        store: String,
        #[command(flatten)]
        spec: ExpireSpec,
    },
    /// Remove every trace of a person's rows and files from a store, and leave a certificate
    #[command(after_help = "Examples:
  rowsweep erase archive customers --where 'id = 5' --dry-run
  rowsweep erase archive users --where 'id = 5' --with 'events(user_id)=users(id)'")]
    Erase {
        store: String,
        #[command(flatten)]
        spec: EraseSpec,
    },

    /// Join a store's small files into large ones
    #[command(after_help = "Examples:\n  rowsweep compact archive")]
    Compact { store: String },

    /// Place, list and release legal holds, which no job deletes past
    #[command(
        subcommand,
        after_help = "Examples:
  rowsweep hold add shop.db orders --where 'customer_id = 5' --reason 'case 2027-14'
  rowsweep hold list archive"
    )]
    Hold(HoldCommand),

    /// Find what is worth archiving in a database, and print it as a policy file
    #[command(after_help = "Examples:\n  rowsweep suggest shop.db > policies.toml")]
    Suggest {
        #[arg(value_name = "DB")]
        database: String,
    },

    /// Delete due rows from a frontend, once its backend has them, and keep those deletes from replicating
    #[command(after_help = "Examples:
  rowsweep age postgresql://front/shop orders --backend postgresql://back/shop --setup
  rowsweep age postgresql://front/shop orders --older-than 90d --by placed_at --backend postgresql://back/shop")]
    Age {
        /// The database that keeps all history
        #[arg(long, value_name = "DB")]
        backend: String,
        /// Show what each side needs, and do it. No row is aged
        #[arg(long)]
        setup: bool,
        #[command(flatten)]
        sweep: Sweep,
    },
    /// A SQL prompt on a frontend, which adds SET [TRANSACTION] DELETE CAPTURE NONE | CHANGES
    #[command(after_help = "Examples:
  rowsweep sql postgresql://front1,front2/shop --backend postgresql://back/shop
  rowsweep sql front --backend back --file cleanup.sql")]
    Sql(Sql),
    /// Load a table of one database into another, of any engine
    #[command(after_help = "Examples:
  rowsweep snapshot mysql://app@db/shop orders --to postgresql://dwh/all
  rowsweep snapshot eu.db orders --to all.db --into all_orders --set region=eu --delete 'region = eu'")]
    Snapshot {
        source: String,
        /// The database to load it into
        #[arg(long, value_name = "DB")]
        to: String,
        #[command(flatten)]
        spec: SnapshotSpec,
    },
    /// Make tables of the target equal to the source's
    #[command(
        after_help = "Examples:\n  rowsweep refresh postgresql://back/shop orders order_lines --to postgresql://front/shop"
    )]
    Refresh {
        source: String,
        #[arg(value_name = "TABLE", required = true)]
        tables: Vec<String>,
        /// The database whose tables are changed
        #[arg(long, value_name = "DB")]
        to: String,
        /// What to do with the target's own triggers
        #[arg(long)]
        triggers: Option<Triggers>,
    },
    /// Load a policy file into the catalog, in place of the last
    #[command(after_help = "Examples:
  rowsweep apply policies.toml
  rowsweep apply deltafi-policies.json --dataset transfers")]
    Apply {
        /// TOML or JSON, or - for standard input. It may also be DeltaFi's delete policies, or an IBM Optim flow
        file: PathBuf,
        /// The dataset that DeltaFi's policies are about
        #[arg(long, value_name = "NAME")]
        dataset: Option<String>,
    },
    /// Print the policy file that the catalog holds
    #[command(after_help = "Examples:\n  rowsweep export > policies.toml\n  rowsweep export --json")]
    Export {
        /// Print the JSON Schema of policy files instead
        #[arg(long)]
        schema: bool,
    },
    /// List the policies, with their last and next runs
    #[command(after_help = "Examples:\n  rowsweep policies")]
    Policies,
    /// Run policies now, whatever their schedules
    #[command(after_help = "Examples:
  rowsweep run --yes
  rowsweep run archive-transfers --dry-run
  rowsweep run archive-transfers --force-cleanup")]
    Run {
        /// [default: every enabled one]
        #[arg(value_name = "POLICY")]
        policies: Vec<String>,
        /// Delete what a move would archive, with no copy
        #[arg(long, requires = "policies")]
        force_cleanup: bool,
    },
    /// Run the policies on their schedules, the web console and the API, until stopped
    #[command(
        after_help = "Examples:\n  rowsweep serve\n  rowsweep serve --listen 0.0.0.0:7420 --tls-cert cert.pem --tls-key key.pem"
    )]
    Serve(Serve),
    /// Run the jobs that `serve --temporal` hands out, until stopped
    #[command(
        after_help = "Examples:\n  rowsweep worker --temporal temporal:7233 --catalog postgresql://rowsweep@db/catalog --jobs 4"
    )]
    Worker(Worker),
    /// Manage who may use the console and the API
    #[command(
        subcommand,
        after_help = "Examples:\n  rowsweep user add dana --role operator\n  rowsweep user token dana"
    )]
    User(UserCommand),
    /// List jobs, newest first, with the progress of those that run
    #[command(after_help = "Examples:\n  rowsweep jobs\n  rowsweep jobs --status failed --json")]
    Jobs {
        /// Only those with this status
        #[arg(long)]
        status: Option<Status>,
        /// Only those of this policy
        #[arg(long, value_name = "NAME")]
        policy: Option<String>,
        /// The most to list
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: u32,
    },
    /// Print a job's report
    #[command(after_help = "Examples:\n  rowsweep report 20270102-020000-4f1c2a --format html > report.html")]
    Report {
        /// Its id or its name, as `jobs` lists it
        job: String,
        #[arg(long, default_value = "text")]
        format: ReportFormat,
    },
    /// Search the record of deletions and holds, or check that it is whole
    #[command(after_help = "Examples:\n  rowsweep audit --key 42 --table orders\n  rowsweep audit --verify")]
    Audit(Audit),
    /// Print a completion script for a shell
    #[command(
        after_help = "Examples:\n  rowsweep completions bash > ~/.local/share/bash-completion/completions/rowsweep"
    )]
    Completions { shell: clap_complete::Shell },
    /// Write a man page for each command
    #[command(after_help = "Examples:\n  rowsweep man-pages ~/.local/share/man/man1")]
    ManPages { folder: PathBuf },
}
