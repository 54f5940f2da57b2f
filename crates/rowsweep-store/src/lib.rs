//! The archive of one database: a numbered log that is the truth, Parquet files, and Delta tables published from them.
//!
//! `docs/store.md` describes the format.

mod codec;
mod delta;
mod entry;
mod files;
mod grouper;
mod log;
mod objects;
mod row_set;
mod run_writer;
mod shape;
mod state;
mod store;
mod summary;
mod tidy;
mod verify;
mod visibility;

pub use entry::{Batch, DataFile, Doubt, FamilyRecord, Piece, Run, RunEnd};
pub use grouper::{Grouper, Record};
pub use row_set::RowSet;
pub use run_writer::{Proof, RunStart, RunWriter};
pub use shape::Shape;
pub use state::{PieceId, State, Stored};
pub use store::Store;
pub use summary::{RunSummary, Summary, TableSummary};
pub use verify::{Finding, Verification, verify};
pub use visibility::Yielded;
