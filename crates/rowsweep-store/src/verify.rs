//! Checks every byte of a store against its log, with nothing but the store.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use rowsweep_core::{Action, Error, ErrorKind, Result};
use serde::Serialize;

use crate::content::{check_manifest, read_pack};
use crate::entry::Entry;
use crate::holds::read_hold;
use crate::log::{self, CHECKPOINTS, ENTRIES, Log, damaged, file_name, number_of};
use crate::run_writer::read_request;
use crate::{DataFile, Medium, State, parallel};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    /// Starts with the path of the file, within the store.
    pub message: String,
    pub remedy: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Verification {
    pub log_entries: u64,
    pub files: u64,
    pub rows: u64,
    /// The files that rows own.
    pub content_files: u64,
    pub bytes: u64,
    pub findings: Vec<Finding>,
}

#[derive(Default)]
struct Findings(Mutex<BTreeSet<Finding>>);

impl Findings {
    /// Damage is a finding. Any other error means that we could not look.
    fn note<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(Error { kind: ErrorKind::Damaged, message, remedy, .. }) => {
                self.0.lock().insert(Finding { message, remedy });
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

/// `progress` is told of the bytes of each file that has been checked, and of those of all files. It can
/// stop the check.
pub fn verify(medium: &dyn Medium, progress: &(dyn Fn(u64, u64) -> Result<()> + Sync)) -> Result<Verification> {
    const ATTEMPTS: usize = 3;
    for _ in 1..ATTEMPTS {
        let found = verify_once(medium, progress)?;
        let newer = medium.list_after(ENTRIES, &file_name(found.log_entries.saturating_sub(1)))?;
        let replaces_files = |number| {
            matches!(
                log::read(medium, ENTRIES, number),
                Ok(Entry::Rewritten { .. } | Entry::Collected { .. } | Entry::Hold { .. })
            )
        };
        // What is missing may only have been replaced meanwhile.
        let may_be_stale =
            !found.findings.is_empty() && found.findings.iter().all(|finding| finding.message.ends_with("is missing"));
        if !may_be_stale
            || found.log_entries == 0
            || !newer.iter().filter_map(|name| number_of(name)).any(replaces_files)
        {
            return Ok(found);
        }
    }
    verify_once(medium, progress)
}

fn verify_once(medium: &dyn Medium, progress: &(dyn Fn(u64, u64) -> Result<()> + Sync)) -> Result<Verification> {
    let findings = Findings::default();
    let state = check_log(medium, &findings)?;
    let bytes = state.files.values().map(DataFile::bytes).sum::<u64>()
        + state.packs.values().map(|pack| pack.bytes).sum::<u64>();
    parallel::for_each(parallel::threads(), state.packs.values(), |pack| {
        findings.note(read_pack(medium, pack))?;
        progress(pack.bytes, bytes)
    })?;
    for manifest in state.manifests.values() {
        findings.note(check_manifest(medium, &state, manifest))?;
    }
    parallel::for_each(parallel::threads(), state.files.values(), |file| {
        findings.note(state.pieces_in(file).try_for_each(|stored| medium.read(stored).map(drop)))?;
        progress(file.bytes(), bytes)
    })?;
    for copy in state.runs.values().filter(|run| run.action == Action::Copy) {
        findings.note(read_request(medium, &copy.id))?;
    }
    for id in &state.holds {
        findings.note(read_hold(medium, id))?;
    }
    for folder in state.files.values().map(|file| &state.shapes[file.shape].folder).collect::<BTreeSet<_>>() {
        findings.note(medium.check_published(&state, folder))?;
    }
    Ok(Verification {
        log_entries: state.entries,
        files: state.files.len() as u64,
        rows: state.files.values().filter(|file| !file.hidden).map(DataFile::rows).sum(),
        content_files: state.content().0,
        bytes,
        findings: findings.0.into_inner().into_iter().collect(),
    })
}

/// Replays the whole log. Past a damaged entry it goes on from a checkpoint, so that the files are still checked.
fn check_log(medium: &dyn Medium, findings: &Findings) -> Result<State> {
    let newest = |folder| medium.list(folder).map(|names| names.iter().rev().find_map(|name| number_of(name)));
    let (checkpointed, newest_entry) = (newest(CHECKPOINTS)?, newest(ENTRIES)?);
    let Some(entries) = checkpointed.max(newest_entry.map(|newest| newest + 1)) else {
        return Err(Error::refused(format!("{} is not a rowsweep store: it has no log", medium.label())));
    };
    let mut log = Log::default();
    for number in 0..entries {
        if let Some(entry) = findings.note(log::read(medium, ENTRIES, number))?.filter(|_| log.state.entries == number)
        {
            findings.note(log.apply(entry))?;
        }
        if checkpointed == Some(number + 1)
            && let Some(saved) = findings.note(log::read::<State>(medium, CHECKPOINTS, number + 1))?
        {
            if log.state.entries <= number {
                log.state = saved.into();
            } else if *log.state != saved {
                findings.note::<()>(Err(damaged(
                    &format!("{CHECKPOINTS}/{}", file_name(number + 1)),
                    "differs from the log",
                )))?;
            }
        }
    }
    if findings.note(log.check())?.is_none() {
        return Ok(State::default());
    }
    let mut state = std::sync::Arc::unwrap_or_clone(log.state);
    if state.entries < entries {
        // A later entry may have replaced any of them.
        (state.files, state.packs, state.manifests) = Default::default();
    }
    Ok(state)
}
