//! How a condition in the SQL of `query` is put to a store, by crates that don't link the query engine.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowsweep_core::{Error, Relation, Result, TableName};

use crate::{DataFile, Marked, RowSet, Shape, State, Store, Subset};

/// The code of the error for a condition on a column that its table lacks.
pub const UNKNOWN_COLUMN: &str = "unknown_column";

/// Stops a query by failing.
pub type Check<'a> = &'a (dyn Fn() -> Result<()> + Sync);

#[derive(Debug, Clone, Copy)]
pub struct QueryLimits {
    /// Past this, sorts and aggregates use temporary files, and a join fails.
    pub memory: u64,
    pub time: Duration,
}

impl QueryLimits {
    pub const DEFAULT: Self = Self { memory: 2_000_000_000, time: Duration::MAX };

    /// `check`, which also fails once the time from now has run out.
    pub fn timing(self, check: Check<'_>) -> impl Fn() -> Result<()> + Sync {
        let started = Instant::now();
        move || match started.elapsed() < self.time {
            true => check(),
            false => Err(Error::refused(format!("the query took longer than {:?}", self.time))
                .remedy("Narrow it, or run it by a command on the host.")),
        }
    }
}

pub struct Search<'a> {
    pub table: &'a TableName,
    pub condition: &'a str,
    pub most_memory: u64,
    pub check: Check<'a>,
}

#[derive(Clone, Copy)]
pub struct RowFilter {
    pub search: fn(&Arc<Store>, &Arc<State>, &Search) -> Result<Subset>,
    pub limits: QueryLimits,
}

impl RowFilter {
    /// The shown rows of a table that match a condition.
    pub fn matching(
        &self,
        (store, state): (&Arc<Store>, &Arc<State>),
        table: &TableName,
        condition: &str,
        check: Check,
    ) -> Result<Subset> {
        let check = self.limits.timing(check);
        (self.search)(store, state, &Search { table, condition, most_memory: self.limits.memory, check: &check })
    }

    /// As `matching`, among hidden rows too.
    pub fn matching_versions(
        &self,
        (store, state): (&Arc<Store>, &State),
        table: &TableName,
        condition: &str,
        check: Check,
    ) -> Result<Marked> {
        let mut bare = state.clone();
        // Nothing is hidden or gives way, and no two pieces have one id.
        let mut numbers = 0..;
        for file in bare.files.values_mut() {
            file.hidden = false;
            file.pieces
                .iter_mut()
                .zip(&mut numbers)
                .for_each(|(piece, number)| (piece.number, piece.copies) = (number, RowSet::default()));
        }
        let bare = Arc::new(bare);
        let mut found = self.matching((store, &bare), table, condition, check)?;
        Ok(bare.versions().filter_map(|stored| Some((stored.place(), found.remove(&stored.piece.id())?))).collect())
    }

    /// The rows whose parent by a relation would match a condition, judged by their references alone. The store need
    /// not have the parent. A condition on any other column fails with the code [`UNKNOWN_COLUMN`].
    pub fn matching_references(
        &self,
        (store, state): (&Arc<Store>, &State),
        relation: &Relation,
        condition: &str,
        check: Check,
    ) -> Result<Marked> {
        // The child's files pass for the parent's, in whose place they are put.
        let mut disguised = state.clone();
        for shape in disguised.shapes.iter_mut().filter(|shape| shape.table == relation.parent) {
            Arc::make_mut(shape).table.name.insert_str(0, "_rowsweep_");
        }
        for (place, shape) in state.shapes.iter().enumerate().filter(|(_, shape)| shape.table == relation.child) {
            let Some(references) = shape.positions(&relation.child_columns) else { continue };
            let mut stand_in = Shape { table: relation.parent.clone(), key: Vec::new(), ..(**shape).clone() };
            stand_in
                .columns
                .iter_mut()
                .zip(&shape.fields)
                .for_each(|(column, field)| column.name = format!("_rowsweep_of_{field}"));
            references
                .into_iter()
                .zip(&relation.parent_columns)
                .for_each(|(at, name)| stand_in.columns[at].name.clone_from(name));
            let shape = disguised.shapes.len();
            disguised.shapes.push(Arc::new(stand_in));
            disguised
                .runs
                .values_mut()
                .flat_map(|run| &mut run.families)
                .take(1)
                .for_each(|family| family.shapes.push(shape));
            let files = state.files.values().filter(|file| file.shape == place);
            disguised.files.extend(files.map(|file| (format!("{}'", file.path), DataFile { shape, ..file.clone() })));
        }
        match disguised.shapes.len() > state.shapes.len() {
            true => self.matching_versions((store, &disguised), &relation.parent, condition, check),
            false => Ok(Marked::new()),
        }
    }
}
