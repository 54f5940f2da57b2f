//! Gets archived files out again.

use std::collections::VecDeque;

use bytes::Bytes;
use rowsweep_core::Result;

use super::records::{Chunks, read_manifest, read_pack};
use super::{FileInfo, FileRecord, Root};
use crate::log::{damaged, hash};
use crate::{State, Store};

/// A batch's files lie in its own packs in order, with those that were there already in between.
const PACKS_KEPT: usize = 3;

pub struct ContentReader<'a> {
    store: &'a Store,
    state: &'a State,
    recent: VecDeque<(String, Chunks)>,
}

impl<'a> ContentReader<'a> {
    pub fn new(store: &'a Store, state: &'a State) -> Self {
        Self { store, state, recent: VecDeque::new() }
    }

    /// The files that were archived with a batch.
    pub fn files_of(&self, batch: u64) -> Result<Vec<FileRecord>> {
        let manifest = self.state.batches[&batch].manifest.and_then(|id| self.state.manifests.get(&id));
        manifest.map_or(Ok(Vec::new()), |manifest| read_manifest(self.store.medium(), manifest))
    }

    fn chunk(&mut self, (pack, own_hash): &(String, String)) -> Result<Bytes> {
        let lacking = || damaged(&format!("the pack {pack}"), "lacks part of a file");
        let chunks = match self.recent.iter().position(|(id, _)| id == pack).and_then(|at| self.recent.remove(at)) {
            Some((_, chunks)) => chunks,
            None => read_pack(self.store.medium(), self.state.packs.get(pack).ok_or_else(lacking)?)?,
        };
        let chunk = chunks.get(own_hash).cloned().filter(|chunk| hash(chunk) == *own_hash);
        self.recent.truncate(PACKS_KEPT - 1);
        self.recent.push_front((pack.clone(), chunks));
        chunk.ok_or_else(lacking)
    }

    /// A file's bytes, each chunk checked against its hash.
    pub fn chunks<'r>(&'r mut self, record: &'r FileRecord) -> impl Iterator<Item = Result<Bytes>> + use<'r, 'a> {
        record.chunks.iter().map(|place| self.chunk(place))
    }
}

impl FileRecord {
    /// Whether a file of a root has these very bytes.
    pub fn is_same_as(&self, root: &dyn Root, live: &FileInfo) -> Result<bool> {
        let mut hashes = Vec::new();
        let is_read = live.bytes == self.file.bytes
            && root.read(live, &mut |chunk| {
                hashes.push(hash(&chunk));
                Ok(())
            })?;
        Ok(is_read && hashes.iter().eq(self.chunks.iter().map(|(_, hash)| hash)))
    }
}
