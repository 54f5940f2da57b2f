//! Removes the files that no archived row owns any more, down to their bytes in the packs.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use rowsweep_core::{Owned, Result, Status};

use super::records::{read_manifest, read_pack, write_manifest, write_pack};
use super::{Blob, Manifest};
use crate::entry::Entry;
use crate::store::superseded;
use crate::tidy::rewritten_name;
use crate::{State, Store};

impl Store {
    /// With `is_thorough`, so do those of every attempt that failed, which the next would otherwise find there.
    pub(crate) fn collect_content(&self, is_thorough: bool) -> Result<()> {
        let state = self.state();
        let mut manifests: BTreeMap<u64, Option<Manifest>> = BTreeMap::new();
        for (&id, manifest) in &state.manifests {
            match manifest.batch {
                Some(batch) if manifest.stale => drop(manifests.insert(id, self.still_owned(&state, manifest, batch)?)),
                None if is_abandoned(&state, manifest) || is_thorough && state.runs[&manifest.run].end.is_some() => {
                    drop(manifests.insert(id, None))
                }
                _ => {}
            }
        }
        if manifests.is_empty() {
            return Ok(());
        }
        let affected: BTreeSet<&String> = manifests.keys().flat_map(|id| &state.manifests[id].packs).collect();
        let users = |state: &State| -> Vec<(u64, Manifest)> {
            let is_user = |(id, manifest): &(&u64, &Manifest)| {
                manifests.contains_key(id) || manifest.packs.iter().any(|pack| affected.contains(pack))
            };
            state.manifests.iter().filter(is_user).map(|(id, manifest)| (*id, manifest.clone())).collect()
        };
        let seen_users = users(&state);
        let mut needed: HashMap<&String, HashSet<String>> = HashMap::new();
        for (id, earlier) in &seen_users {
            let Some(manifest) = manifests.get(id).map_or(Some(earlier), Option::as_ref) else { continue };
            for (pack, hash) in read_manifest(self.medium(), manifest)?.into_iter().flat_map(|record| record.chunks) {
                affected
                    .get(&pack)
                    .into_iter()
                    .for_each(|pack| _ = needed.entry(pack).or_default().insert(hash.clone()));
            }
        }
        let mut packs = BTreeMap::new();
        for &pack in &affected {
            let rest =
                needed.get(pack).map(|needed| self.keeping_only(&state, &state.packs[pack], needed)).transpose()?;
            packs.insert(pack.clone(), rest);
        }
        self.append(|now| match users(now) == seen_users && now.tidied < state.entries {
            true => Ok(Entry::Collected { manifests: manifests.clone(), packs: packs.clone() }),
            false => Err(superseded()),
        })
        .map(drop)
    }

    /// The manifest with only the files of the rows that its batch still has, if there are any.
    fn still_owned(&self, state: &State, manifest: &Manifest, batch: u64) -> Result<Option<Manifest>> {
        let (root_shape, mut owned) = (state.root_shape(batch), Owned::default());
        let roots = state.files.values().filter(|file| file.shape == root_shape).flat_map(|file| state.pieces_in(file));
        for stored in roots.filter(|stored| stored.piece.batch == batch) {
            let rows = self.read(stored)?;
            (0..rows.len()).for_each(|row| owned.add(&state.run_of(batch).content, &stored.shape.columns, &rows, row));
        }
        let mut records = read_manifest(self.medium(), manifest)?;
        records.retain(|record| owned.covers(&record.whole_name()));
        let rest = (!records.is_empty())
            .then(|| write_manifest(self.medium(), &manifest.run, &rewritten_name(state), &records));
        Ok(rest.transpose()?.map(|rest| Manifest { batch: Some(batch), ..rest }))
    }

    fn keeping_only(&self, state: &State, pack: &Blob, needed: &HashSet<String>) -> Result<Blob> {
        let mut chunks = Vec::from_iter(read_pack(self.medium(), pack)?);
        let before = chunks.len();
        chunks.retain(|(hash, _)| needed.contains(hash));
        if chunks.len() == before {
            Ok(pack.clone())
        } else {
            write_pack(self.medium(), &rewritten_name(state), &chunks)
        }
    }
}

/// The files of an attempt that failed are kept until a run has got through, so that it need not copy them again.
fn is_abandoned(state: &State, manifest: &Manifest) -> bool {
    let own = &state.runs[&manifest.run];
    let mut as_late = state.runs.values().filter(|run| run.root == own.root && run.started_at >= own.started_at);
    own.end.is_some()
        && as_late
            .any(|run| run.end.as_ref().is_some_and(|end| matches!(end.status, Status::Succeeded | Status::Partial)))
}
