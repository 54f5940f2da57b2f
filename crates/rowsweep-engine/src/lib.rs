//! The jobs: planning one, the sweep that executes it, and restore.
//!
//! - `plan/` resolves a `JobSpec`. A new safety check goes in `plan/checks.rs`.
//! - `sweep/` takes families out. Its five steps are in `sweep/batch.rs`.
//! - `keeper/` has what may vouch for a delete. A new keeper goes there.
//! - `restore/` puts rows back.
//! - `archive_tables/` keeps a store in a database.

mod archive_tables;
mod connection;
mod control;
mod inventory;
mod keeper;
mod location;
mod plan;
mod presence;
mod restore;
mod retry;
mod settle;
mod sweep;
mod tally;

pub use control::{Control, Progress};
pub use inventory::{Inventory, TableInventory, inventory};
pub use location::{medium, plain_database};
pub use plan::{Effort, Planned, plan};
pub use restore::restore;
pub use sweep::sweep;
pub use tally::refusal;
