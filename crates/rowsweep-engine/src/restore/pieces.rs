//! The archived rows of one batch, numbered through its pieces.

use std::ops::Range;

use rowsweep_core::{Column, Key, Relation, Result, Rows};
use rowsweep_db::Transaction;
use rowsweep_store::{FamilyRecord, Stored};

use super::Restore;
use crate::lineage::relation_hash;

/// Decoded pieces are kept up to here. Beyond it, a batch's pieces are decoded each time that they are needed.
const CACHED_BYTES: usize = 24 << 20;
/// Rows that are this wide decode quickly for their size, and need the memory for their own buffers.
const WIDE_ROW_BYTES: u64 = 16 << 10;

pub(super) struct Pieces<'r, 'a> {
    pub restore: &'r Restore<'a>,
    pub family: &'a FamilyRecord,
    pub stored: Vec<Stored<'a>>,
    cached: Vec<Rows>,
    /// Where each piece's rows start among the batch's, and where the last one's end.
    pub starts: Vec<usize>,
}

impl<'r, 'a> Pieces<'r, 'a> {
    pub fn new(restore: &'r Restore<'a>, batch: u64, stored: Vec<Stored<'a>>) -> Result<Self> {
        let (mut cached, mut starts, mut bytes) = (Vec::<Rows>::new(), vec![0], 0);
        for (at, piece) in stored.iter().enumerate() {
            starts.push(starts[at] + piece.piece.rows);
            if cached.len() == at
                && bytes < CACHED_BYTES
                && piece.piece.bytes < WIDE_ROW_BYTES * piece.piece.rows as u64
            {
                cached.push(restore.store.read(*piece)?);
                bytes += cached[at].bytes();
            }
        }
        Ok(Self { restore, family: restore.state.family_of(batch), stored, cached, starts })
    }

    pub fn span(&self, piece: usize) -> Range<usize> {
        self.starts[piece]..self.starts[piece + 1]
    }

    pub fn piece_of(&self, row: usize) -> usize {
        self.starts.partition_point(|&start| start <= row) - 1
    }

    pub fn is_copy(&self, row: usize) -> bool {
        let piece = self.piece_of(row);
        self.stored[piece].piece.copies.contains(row - self.starts[piece])
    }

    pub fn rows(&self, piece: usize) -> Result<Rows> {
        self.cached.get(piece).cloned().map_or_else(|| self.restore.store.read(self.stored[piece]), Ok)
    }

    /// The pieces of each of the family's tables that has any, the root's first.
    pub fn by_table(&self) -> Vec<Vec<usize>> {
        let of_shape = |&shape: &usize| {
            (0..self.stored.len()).filter(|&at| self.stored[at].file.shape == shape).collect::<Vec<_>>()
        };
        self.family.shapes.iter().map(of_shape).filter(|pieces| !pieces.is_empty()).collect()
    }

    pub fn transaction(&self) -> Transaction {
        let target = &self.restore.target;
        target.transaction(
            self.by_table().iter().map(|pieces| target.table(&self.stored[pieces[0]]).table.clone()).collect(),
        )
    }

    /// Visits each row on one side of a relation that has no NULL there: its number, a hash of that side, and its key.
    pub fn each_row(
        &self,
        relation: &Relation,
        is_child: bool,
        mut visit: impl FnMut(usize, u128, &dyn Fn() -> Key),
    ) -> Result<()> {
        let schema = self.restore.target.schema;
        let (table, names) = if is_child {
            (&relation.child, &relation.child_columns)
        } else {
            (&relation.parent, &relation.parent_columns)
        };
        let (parent, mut scratch) = (self.parent_columns(relation), Vec::new());
        for (at, stored) in
            self.stored.iter().enumerate().filter(|(_, stored)| schema.overlap(&stored.shape.table, table))
        {
            let Some(columns) = stored.shape.positions(names) else { continue };
            let rows = self.rows(at)?;
            for row in (0..rows.len()).filter(|&row| !rows.has_null(row, &columns)) {
                visit(
                    self.starts[at] + row,
                    relation_hash(relation, &parent, &rows, row, &columns, &mut scratch),
                    &|| rows.key(row, &columns),
                );
            }
        }
        Ok(())
    }

    pub fn parent_columns(&self, relation: &Relation) -> Vec<Column> {
        self.restore
            .target
            .schema
            .table(&relation.parent)
            .map(|parent| parent.columns_named(&relation.parent_columns))
            .unwrap_or_default()
    }

    /// The target's keys that lead out of this batch's tables.
    pub fn keys(&self) -> impl Iterator<Item = &Relation> {
        self.restore.target.keys.iter().filter(|key| self.stored.iter().any(|stored| stored.shape.table == key.child))
    }
}
