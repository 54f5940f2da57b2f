//! What `show` says of a store.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rowsweep_core::{Action, Certificate, Hold, Identity, Result, Status, TableName};
use serde::Serialize;

use crate::Store;
use crate::log::FORMAT;

#[derive(Debug, Clone, Serialize)]
pub struct Summary {
    pub store: String,
    pub format: u32,
    pub source: Option<Identity>,
    /// Each source row counts once.
    pub rows: u64,
    pub bytes: u64,
    /// The files that rows own, and their size before packing.
    pub content_files: u64,
    pub content_bytes: u64,
    /// Batches of which the next run will check whether the source still has their rows.
    pub batches_in_doubt: usize,
    pub tables: Vec<TableSummary>,
    pub runs: Vec<RunSummary>,
    pub holds: Vec<Hold>,
    pub erasures: Vec<Certificate>,
}

#[derive(Debug, Clone, Serialize)]
pub struct TableSummary {
    #[serde(flatten)]
    pub name: TableName,
    pub path: String,
    pub rows: u64,
    /// How many of the rows are also in the source.
    pub copies: u64,
    /// Earlier versions of rows, which are kept but not shown.
    pub hidden: u64,
    pub files: u64,
    pub bytes: u64,
}

#[derive(Debug, Clone, Serialize)]
pub struct RunSummary {
    pub id: String,
    pub action: Action,
    #[serde(flatten)]
    pub root: TableName,
    pub status: Status,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub created_by: String,
    pub by: Option<String>,
    pub cutoff: Option<Timestamp>,
    pub policy: Option<String>,
    /// Of the `delete-source` of a copy, if one has been started.
    pub deletion_status: Option<Status>,
    pub deletion_job: Option<String>,
    /// Its rows that have not given way to later ones.
    pub rows: u64,
}

impl Store {
    pub fn summary(&self) -> Result<Summary> {
        let state = self.state();
        let yielded = self.yielded(&state)?;
        let mut tables: BTreeMap<&TableName, TableSummary> = BTreeMap::new();
        let mut rows_by_run: BTreeMap<&str, u64> = BTreeMap::new();
        for file in state.files.values() {
            let shape = &state.shapes[file.shape];
            let table = tables.entry(&shape.table).or_insert_with(|| {
                let path = self.medium.place_of(&shape.folder);
                TableSummary { name: shape.table.clone(), path, rows: 0, copies: 0, hidden: 0, files: 0, bytes: 0 }
            });
            table.files += 1;
            table.bytes += file.bytes();
            if file.hidden {
                table.hidden += file.rows();
                continue;
            }
            for piece in &file.pieces {
                let (gone, repeated) =
                    yielded.get(&piece.id()).map_or((0, 0), |gone| (gone.rows.len(), gone.repeated.len()));
                table.rows += (piece.rows - gone) as u64;
                table.copies += (piece.copies.len() - gone) as u64;
                table.hidden += (gone - repeated) as u64;
                *rows_by_run.entry(&state.run_of(piece.batch).id).or_default() += (piece.rows - gone) as u64;
            }
        }
        let mut runs: Vec<RunSummary> = (state.runs.values())
            .map(|run| RunSummary {
                id: run.id.clone(),
                action: run.action,
                root: run.root.clone(),
                status: run.end.as_ref().map_or(Status::Running, |end| end.status),
                started_at: run.started_at,
                ended_at: run.end.as_ref().map(|end| end.at),
                created_by: run.created_by.clone(),
                by: run.by.clone(),
                cutoff: run.cutoff,
                policy: run.policy.clone(),
                deletion_status: run.deletion.as_ref().map(|deletion| deletion.status),
                deletion_job: run.deletion.as_ref().map(|_| run.deletion_job()),
                rows: rows_by_run.get(run.id.as_str()).copied().unwrap_or(0),
            })
            .collect();
        runs.sort_by_key(|run| run.started_at);
        Ok(Summary {
            store: self.label().to_owned(),
            format: FORMAT,
            source: state.source.clone(),
            rows: tables.values().map(|table| table.rows).sum(),
            bytes: tables.values().map(|table| table.bytes).chain(state.packs.values().map(|pack| pack.bytes)).sum(),
            content_files: state.content().0,
            content_bytes: state.content().1,
            batches_in_doubt: state.batches.values().filter(|batch| batch.doubt.is_some()).count(),
            tables: tables.into_values().collect(),
            holds: self.holds(&state)?,
            erasures: state.erasures.clone(),
            runs,
        })
    }
}
