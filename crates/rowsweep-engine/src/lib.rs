//! The jobs: planning one, the sweep that executes it, and restore.
//!
//! - `plan/` resolves a `JobSpec`. A new safety check goes in `plan/checks.rs`.
//! - `sweep/` takes families out. Its five steps are in `sweep/batch.rs`.
//! - `keeper/` has what may vouch for a delete. A new keeper goes there.
//! - `restore/` puts rows back.

mod connection;
mod control;
mod inventory;
mod keeper;
mod plan;
mod presence;
mod restore;
mod settle;
mod sweep;
mod tally;

pub use control::{Control, Progress};
pub use inventory::{Inventory, TableInventory, inventory};
pub use plan::{Effort, Planned, plan};
pub use restore::restore;
pub use sweep::sweep;
pub use tally::refusal;
