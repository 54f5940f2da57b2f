//! The archive of one database: a numbered log that is the truth, over a [`Medium`] that holds it and the rows.
//!
//! `docs/format.md` describes the format.

mod coherence;
mod commits;
mod compact;
pub mod content;
mod deletion_writer;
mod entry;
mod erasure;
mod grouper;
mod holds;
mod lake;
mod log;
mod medium;
pub mod parallel;
mod row_filter;
mod row_set;
mod run_writer;
mod shape;
mod source_schema;
mod state;
mod store;
mod summary;
mod tidy;
mod verify;
mod visibility;

pub use compact::Compaction;
pub use deletion_writer::DeletionWriter;
pub use entry::{Batch, DataFile, Deletion, Doubt, FamilyRecord, Piece, Run, RunEnd};
pub use grouper::{Grouper, Record};
pub use lake::Lake;
pub use log::damaged;
pub use medium::{Bounds, Content, Haste, Medium, NewFile, Text};
pub use row_filter::{Check, QueryLimits, RowFilter, Search, UNKNOWN_COLUMN};
pub use row_set::RowSet;
pub use run_writer::{Proof, RunRequest, RunStart, RunWriter};
pub use shape::Shape;
pub use state::{Marked, PieceId, State, Stored, Subset};
pub use store::Store;
pub use summary::{RunSummary, Summary, TableSummary};
pub use verify::{Finding, Verification, verify};
pub use visibility::Yielded;
