use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use rowsweep_core::{Action, FamilySpec, JobSpec, Pace, RestoreSpec, RuleSpec};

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

#[derive(Args, Clone, Copy)]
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
}

#[derive(Subcommand)]
pub enum Command {
    /// Try the main job on a generated SQLite shop
    #[command(after_help = "Examples:\n  rowsweep demo\n  rowsweep demo playground")]
    Demo {
        /// Keep the shop and its archive here [default: a temporary folder]
        dir: Option<PathBuf>,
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
    /// List the tables and runs of a store, or the tables of a database
    #[command(after_help = "Examples:\n  rowsweep show archive\n  rowsweep show shop.db --json")]
    Show {
        #[arg(value_name = "STORE|DB")]
        location: String,
    },
    /// Check every byte of a store against its log
    #[command(after_help = "Examples:\n  rowsweep verify archive")]
    Verify { store: String },
    /// Put archived rows back. No live row is overwritten
    #[command(after_help = "Examples:
  rowsweep restore archive --to shop.db
  rowsweep restore archive --run 20270102-020000-4f1c2a --to postgresql://app@db/shop")]
    Restore {
        store: String,
        /// The database to load them into
        #[arg(long, value_name = "DB")]
        to: String,
        #[command(flatten)]
        spec: RestoreSpec,
    },
    /// Print a completion script for a shell
    #[command(
        after_help = "Examples:\n  rowsweep completions bash > ~/.local/share/bash-completion/completions/rowsweep"
    )]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Sweep {
    /// A postgresql://, mysql:// or mariadb:// URL, or the path of a SQLite file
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
    /// A folder, an s3://, gs:// or az:// URL, or a database to keep archive tables in
    #[arg(long, value_name = "STORE")]
    pub to: String,
    /// Take over a store whose database has been moved, upgraded or reloaded
    #[arg(long)]
    pub adopt: bool,
}

impl Sweep {
    pub fn spec(&self, action: Action) -> JobSpec {
        JobSpec {
            action,
            table: self.table.clone(),
            rule: self.rule.clone(),
            family: self.family.clone(),
            pace: self.pace.clone(),
        }
    }
}
