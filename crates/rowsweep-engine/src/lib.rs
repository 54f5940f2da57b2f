//! The jobs: planning one, the sweep that executes it, and restore.
//!
//! - `plan/` resolves a `JobSpec`. A new safety check goes in `plan/checks.rs`.
//! - `sweep/` takes families out. Its five steps are in `sweep/batch.rs`.
//! - `keeper/` has what may vouch for a delete. A new keeper goes there.
//! - `delete_source/` sweeps the rows that a copy archived.
//! - `content/` deals with the files that rows own.
//! - `aging/` deletes what a backend has, unseen by replication.
//! - `transfer/` loads tables of one database into another.
//! - `hold/` places legal holds, and finds the rows that they protect.
//! - `erase/` removes every trace of some rows from a store.
//! - `expire/` removes whole families from a store.
//! - `settle.rs` finds out what became of the batches that a crash left in doubt.
//! - `suggest/` finds what is worth archiving.
//! - `restore/` puts rows back.
//! - `archive_tables/` keeps a store in a database.

mod aging;
mod archive_tables;
mod audit;
mod compact;
mod compare;
mod connection;
mod content;
mod context;
mod control;
mod delete_source;
mod equality;
mod erase;
mod expire;
mod guess;
mod hold;
mod inventory;
mod keeper;
mod lineage;
mod loader;
mod location;
mod pick;
mod plan;
mod presence;
mod relatives;
mod restore;
mod retry;
mod settle;
mod spool;
mod suggest;
mod sweep;
mod tally;
mod transfer;

pub use aging::{Aging, Capture, Failover, Reply, Setup, SqlSession, plan_aging};
pub use compact::{compact, forecast_compaction};
pub use compare::{Difference, verify_against};
pub use content::{Pruning, plan_pruning};
pub use context::{Auditor, Context, Deleting, Notebook};
pub use control::{Control, Progress};
pub use delete_source::{PlannedDeletion, delete_source, find_copy, plan_deletion, record_refusal};
pub use erase::{Erasure, Traces, plan_erasure};
pub use expire::{Expiry, plan_expiry};
pub use hold::{Holder, Placed};
pub use inventory::{Inventory, TableInventory, inventory};
pub use location::{medium, plain_database, store_exists};
pub use plan::{Effort, Planned, plan, slice_ends};
pub use restore::{Restoration, restore};
pub use suggest::{AGES, Kin, Suggestion, suggest};
pub use sweep::sweep;
pub use tally::{Tally, new_job};
pub use transfer::{Transfer, TransferSpec, plan_transfer};
