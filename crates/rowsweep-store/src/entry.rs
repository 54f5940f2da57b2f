//! What the log holds. Nothing here may carry a value of any row: erasure can't reach the log.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use rowsweep_core::{Action, Certificate, ContentPath, Identity, Relation, Stamp, Status, TableName};
use serde::{Deserialize, Serialize};

use crate::content::{Blob, Manifest};
use crate::{PieceId, RowSet, Shape};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    /// The first entry, and any later one by which the user says that the database has moved.
    Source {
        identity: Identity,
        store_id: String,
    },
    Started {
        run: Run,
        new_shapes: Vec<Arc<Shape>>,
    },
    /// Logged before the source commits. `committed` lists earlier batches whose commit has been acknowledged.
    Batch {
        batch: Batch,
        files: Vec<DataFile>,
        committed: Vec<u64>,
    },
    /// After this the run can log no batch, and so can delete no row.
    Ended {
        run: String,
        end: RunEnd,
        committed: Vec<u64>,
    },
    /// Rows' files, which are archived before their batch is locked.
    Content {
        manifest: Manifest,
        new_packs: BTreeMap<String, Blob>,
    },
    /// Replaces or drops manifests and packs, which have lost files.
    Collected {
        manifests: BTreeMap<u64, Option<Manifest>>,
        packs: BTreeMap<String, Option<Blob>>,
    },
    /// A `delete-source` of a copy run began or ended.
    Deletion {
        run: String,
        deletion: Deletion,
        committed: Vec<u64>,
    },
    /// These copies turned out to have left the source by other hands.
    Vanished {
        rows: Vec<(PieceId, RowSet)>,
    },
    /// A restore is about to put these batches back into their source.
    Restoring {
        batches: Vec<u64>,
    },
    /// Ends the doubt about batches, and names the rows that are in the source again.
    Settled {
        batches: Vec<u64>,
        undone: bool,
        copies: Vec<(PieceId, RowSet)>,
    },
    /// Replaces files. With `reconciled`, copies have given way to every batch up to that one.
    Rewritten {
        removed: Vec<String>,
        added: Vec<DataFile>,
        reconciled: Option<u64>,
    },
    /// A legal hold was placed or released. Its condition lies beside the log.
    Hold {
        id: String,
        is_placed: bool,
    },
    Erased(Certificate),
    /// The Delta tables are as of `through`. Files of rewrites that began before this entry can no longer be logged.
    Tidied {
        through: u64,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: String,
    pub action: Action,
    /// The table that the user named.
    pub root: TableName,
    pub started_at: Timestamp,
    pub created_by: String,
    pub by: Option<String>,
    pub cutoff: Option<Timestamp>,
    pub families: Vec<FamilyRecord>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end: Option<RunEnd>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dataset: Option<String>,
    /// If other runs took the rest of the root's key beside it, the id of that division, and the number of its range.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slice: Option<(String, u16)>,
    /// Where its roots' files were.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub content: Vec<ContentPath>,
    /// How many rows its batches had when they were logged.
    #[serde(default)]
    pub rows_logged: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion: Option<Deletion>,
}

/// How far the one job is that deletes a copy's rows from the source.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deletion {
    pub status: Status,
    pub at: Timestamp,
    /// How often it has been started.
    pub attempt: u32,
}

impl Run {
    pub fn is_being_deleted(&self) -> bool {
        self.deletion.as_ref().is_some_and(|deletion| deletion.status == Status::Running)
    }

    /// The id of the job that deletes its rows from the source, which is the same on every machine.
    pub fn deletion_job(&self) -> String {
        format!("{}-d", self.id)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunEnd {
    pub at: Timestamp,
    pub status: Status,
}

/// The tables that a run took together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FamilyRecord {
    /// Places among the store's shapes. The root's comes first.
    pub shapes: Vec<usize>,
    pub followed: Vec<Relation>,
    /// Those of them that the user declared with a condition, which the log must not keep.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditional: Vec<Relation>,
    /// The other keys by which these tables refer to any table.
    pub outgoing: Vec<Relation>,
    /// The relations whose references were set to NULL. Each has a shape of its own, at the end of `shapes`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub detached: Vec<Relation>,
    /// Whether its batches could have been taken in any order.
    pub independent: bool,
    /// Whether a row can be in two families.
    pub shares_rows: bool,
}

/// Why a batch's rows may or may not be in the source.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// Nobody has seen its delete commit.
    Commit,
    /// A restore of it began, and did not end.
    Restore,
}

/// One transaction's worth of whole families. Its id is the number of its entry.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub run: String,
    /// A place among its run's families.
    pub family: usize,
    /// How often its run had started again, after an outage.
    #[serde(default)]
    pub attempt: u32,
    pub at: Timestamp,
    pub stamp: Stamp,
    /// The addresses of a few roots, if they have no key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub witnesses: Vec<Vec<String>>,
    /// In a `delete-source`, the rows of earlier batches that this one takes out of the source. It has no files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub released: Vec<(PieceId, RowSet)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
    /// The entry by which its commit was known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub committed_by: Option<u64>,
    /// Its delete did not last.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undone: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restored: bool,
}

impl Batch {
    pub(crate) fn new(run: &str, family: usize, attempt: u32) -> Self {
        Self {
            run: run.to_owned(),
            family,
            attempt,
            at: Timestamp::now(),
            stamp: Stamp::default(),
            witnesses: Vec::new(),
            released: Vec::new(),
            manifest: None,
            doubt: None,
            committed_by: None,
            undone: false,
            restored: false,
        }
    }
}

/// A Parquet file: four bytes of magic, its pieces, and a footer. In archive tables, the rows of one piece.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    pub path: String,
    pub shape: usize,
    pub pieces: Vec<Piece>,
    pub footer_bytes: u64,
    pub footer_hash: String,
    /// Its rows gave way to later ones, and no reader shows them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hidden: bool,
}

/// One row group: some rows of one table from one batch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    /// 0 in the batch's own entry.
    pub batch: u64,
    /// Unique within the batch.
    pub number: usize,
    pub rows: usize,
    pub bytes: u64,
    pub hash: String,
    /// Whether any row has a value in `_rowsweep_exact`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub misfits: bool,
    /// The rows that are also in the source.
    #[serde(default, skip_serializing_if = "RowSet::is_empty")]
    pub copies: RowSet,
}

impl Piece {
    pub fn id(&self) -> PieceId {
        PieceId { batch: self.batch, number: self.number, rows: self.rows }
    }
}

impl DataFile {
    pub(crate) const MAGIC: &[u8] = b"PAR1";

    /// Where a piece starts. One past the last piece is the footer.
    pub(crate) fn offset(&self, piece: usize) -> u64 {
        Self::MAGIC.len() as u64 + self.pieces[..piece].iter().map(|piece| piece.bytes).sum::<u64>()
    }

    pub fn bytes(&self) -> u64 {
        self.offset(self.pieces.len()) + self.footer_bytes
    }

    pub fn rows(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.rows as u64).sum()
    }
}
