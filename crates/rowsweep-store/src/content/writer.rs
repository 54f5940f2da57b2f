//! Copies a run's files into the store, but for what is there already.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use rowsweep_core::{ErrorKind, Result};

use super::records::{read_manifest, read_pack, write_manifest, write_pack};
use super::root::CHUNK_BYTES;
use super::{Blob, FileInfo, FileRecord, Root};
use crate::entry::Entry;
use crate::log::hash;
use crate::store::superseded;
use crate::{RunWriter, State, Store, parallel};

/// A pack is closed once it has this much, so with its last chunk it stays under 8 MiB.
const PACK_BYTES: usize = CHUNK_BYTES - (1 << 20);
/// What a chunk takes in a tar file besides its bytes, about.
const TAR_OVERHEAD: usize = 768;
/// How far back we look for what is there already.
const MOST_KNOWN_CHUNKS: usize = 400_000;
const MOST_KNOWN_MANIFESTS: usize = 200;

#[derive(Debug, Clone, Copy, Default)]
pub struct Archived {
    /// What the batch must be logged with.
    pub manifest: Option<u64>,
    pub copied: u64,
    pub already_there: u64,
    pub bytes_copied: u64,
}

/// What a run knows of the chunks in its store.
#[derive(Default)]
pub struct ContentWriter {
    /// Each chunk's pack, by its hash. It is read when the first file needs it.
    known: Mutex<Option<HashMap<u128, Arc<str>>>>,
    /// The packs that this run has read, as they then were, or `None` for a damaged one.
    verified: Mutex<HashMap<Arc<str>, Option<Blob>>>,
    written: AtomicUsize,
}

fn number(hash: &str) -> u128 {
    u128::from_str_radix(hash, 16).unwrap_or_default()
}

/// The manifests most likely to hold a file that is in the source: those of copies and of failed attempts, then the newest.
fn known_chunks(store: &Store, state: &State) -> Result<HashMap<u128, Arc<str>>> {
    let with_copies: HashSet<u64> = state
        .pieces()
        .iter()
        .filter(|stored| !stored.piece.copies.is_empty())
        .map(|stored| stored.piece.batch)
        .collect();
    let mut manifests: Vec<_> = state.manifests.values().rev().collect();
    manifests.sort_by_key(|manifest| manifest.batch.is_some_and(|batch| !with_copies.contains(&batch)));
    let mut known = HashMap::new();
    for manifest in manifests.into_iter().take(MOST_KNOWN_MANIFESTS) {
        let packs: HashMap<&String, Arc<str>> =
            manifest.packs.iter().map(|pack| (pack, pack.as_str().into())).collect();
        let records = match read_manifest(store.medium(), manifest) {
            Err(error) if error.kind == ErrorKind::Damaged => continue,
            records => records?,
        };
        let chunks = records.iter().flat_map(|record| &record.chunks);
        known.extend(chunks.filter_map(|(pack, hash)| Some((number(hash), packs.get(pack)?.clone()))));
        if known.len() >= MOST_KNOWN_CHUNKS / 2 {
            break;
        }
    }
    Ok(known)
}

impl ContentWriter {
    /// On return the files are durable in the store, were read back, and are in the log. Each comes with its root's
    /// location. One that has vanished is left out. `check` can stop it.
    pub fn archive(
        &self,
        run: &RunWriter,
        files: &[(&str, &dyn Root, &FileInfo)],
        check: &dyn Fn() -> Result<()>,
    ) -> Result<Archived> {
        if files.is_empty() {
            return Ok(Archived::default());
        }
        run.start()?;
        let mut packer = Packer {
            writer: self,
            run,
            open: None,
            new_packs: BTreeMap::new(),
            new_chunks: HashMap::new(),
            archived: Archived::default(),
        };
        let mut records = Vec::with_capacity(files.len());
        for group in files.chunks(files.iter().map(|(_, root, _)| root.threads()).max().unwrap_or(1)) {
            // Small files are fetched together. A large one is streamed.
            let fetched = parallel::map(group.len(), group, |(_, root, file)| {
                let mut chunks = Vec::new();
                let is_fetched = file.bytes <= (CHUNK_BYTES / 8) as u64
                    && root.read(file, &mut |chunk| {
                        chunks.push(chunk);
                        Ok(())
                    })?;
                Ok(is_fetched.then_some(chunks))
            })?;
            for (&(location, root, file), fetched) in group.iter().zip(fetched) {
                let (mut record, copied_before) = (
                    FileRecord {
                        root: location.to_owned(),
                        file: FileInfo { bytes: 0, ..file.clone() },
                        chunks: Vec::new(),
                    },
                    packer.archived.bytes_copied,
                );
                let mut add = |chunk: Bytes| {
                    record.file.bytes += chunk.len() as u64;
                    check().and_then(|()| packer.add(chunk)).map(|place| record.chunks.push(place))
                };
                if fetched
                    .map(|chunks| chunks.into_iter().try_for_each(&mut add).map(|()| true))
                    .unwrap_or_else(|| root.read(file, &mut add))?
                {
                    let is_new = packer.archived.bytes_copied > copied_before || record.chunks.is_empty();
                    *(if is_new { &mut packer.archived.copied } else { &mut packer.archived.already_there }) += 1;
                    records.push(record);
                }
            }
        }
        packer.finish(&records)
    }

    fn next_name(&self, run: &RunWriter) -> String {
        format!("{}_{:06}", run.id(), self.written.fetch_add(1, Ordering::Relaxed))
    }

    /// The pack that has a chunk, if one does and it is sound.
    fn find(&self, store: &Store, hash: &str) -> Result<Option<Arc<str>>> {
        // Taken first: whoever verifies a pack drops from `known` the chunks that it has lost.
        let mut verified = self.verified.lock();
        let pack = {
            let mut known = self.known.lock();
            let known = match &mut *known {
                Some(known) => known,
                unread => unread.insert(known_chunks(store, &store.state())?),
            };
            known.get(&number(hash)).cloned()
        };
        let Some(pack) = pack else { return Ok(None) };

        if !verified.contains_key(&pack) {
            let blob = store.state().packs.get(&*pack).cloned();
            let chunks = match blob.as_ref().map(|blob| read_pack(store.medium(), blob)).transpose() {
                Err(error) if error.kind == ErrorKind::Damaged => None,
                chunks => chunks?,
            };
            // A pack that was rewritten since we read the manifests may have lost chunks.
            let has = |hash: &u128| chunks.as_ref().is_some_and(|chunks| chunks.contains_key(&format!("{hash:032x}")));
            self.known.lock().iter_mut().for_each(|known| known.retain(|hash, own| *own != pack || has(hash)));
            verified.insert(pack.clone(), blob.filter(|_| chunks.is_some()));
            return Ok(has(&number(hash)).then_some(pack));
        }
        Ok(verified[&pack].is_some().then_some(pack))
    }
}

/// A pack that is being filled: its id, its chunks and their size.
type OpenPack = (Arc<str>, Vec<(String, Bytes)>, usize);

/// The files of one batch, on their way in.
struct Packer<'a> {
    writer: &'a ContentWriter,
    run: &'a RunWriter<'a>,
    open: Option<OpenPack>,
    new_packs: BTreeMap<String, Blob>,
    new_chunks: HashMap<u128, Arc<str>>,
    archived: Archived,
}

impl Packer<'_> {
    /// Returns the chunk's pack and hash.
    fn add(&mut self, chunk: Bytes) -> Result<(String, String)> {
        let hash = hash(&chunk);
        let own = self.new_chunks.get(&number(&hash)).cloned();
        if let Some(pack) = own.map_or_else(|| self.writer.find(self.run.store, &hash), |pack| Ok(Some(pack)))? {
            return Ok((pack.to_string(), hash));
        }
        let (id, chunks, bytes) =
            self.open.get_or_insert_with(|| (self.writer.next_name(self.run).into(), Vec::new(), 0));
        self.new_chunks.insert(number(&hash), id.clone());
        self.archived.bytes_copied += chunk.len() as u64;
        *bytes += chunk.len() + TAR_OVERHEAD;
        chunks.push((hash.clone(), chunk));
        let place = (id.to_string(), hash);
        if *bytes >= PACK_BYTES { self.close_pack().map(|()| place) } else { Ok(place) }
    }

    fn close_pack(&mut self) -> Result<()> {
        if let Some((id, chunks, _)) = self.open.take() {
            self.new_packs.insert(id.to_string(), write_pack(self.run.store.medium(), &id, &chunks)?);
        }
        Ok(())
    }

    fn finish(mut self, records: &[FileRecord]) -> Result<Archived> {
        self.close_pack()?;
        let (writer, run, store) = (self.writer, self.run.id(), self.run.store);
        let manifest = write_manifest(store.medium(), run, &writer.next_name(self.run), records)?;
        let verified = writer.verified.lock().clone();
        let logged = store.append(|state| {
            let is_as_verified = |pack: &String| {
                self.new_packs.contains_key(pack)
                    || state
                        .packs
                        .get(pack)
                        .is_some_and(|blob| verified.get(pack.as_str()) == Some(&Some(blob.clone())))
            };
            match state.runs[run].end.is_none() && manifest.packs.iter().all(is_as_verified) {
                true => Ok(Entry::Content { manifest: manifest.clone(), new_packs: self.new_packs.clone() }),
                false => Err(superseded()),
            }
        })?;
        fail::fail_point!("after-content-write");
        writer.verified.lock().extend(self.new_packs.into_iter().map(|(id, blob)| (id.into(), Some(blob))));
        if let Some(known) = writer.known.lock().as_mut() {
            if known.len() > MOST_KNOWN_CHUNKS {
                known.clear();
            }
            known.extend(self.new_chunks);
        }
        Ok(Archived { manifest: Some(logged), ..self.archived })
    }
}
