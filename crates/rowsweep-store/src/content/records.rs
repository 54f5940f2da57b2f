//! Packs and manifests. They hold rows' values, so they lie beside the log, which has only their hashes.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read};

use bytes::Bytes;
use rowsweep_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::FileInfo;
use crate::log::{damaged, fail_on_cue, hash};
use crate::{Haste, Medium, State};

pub(crate) const PACKS: &str = "packs";
pub(crate) const MANIFESTS: &str = "manifests";
const ZSTD_LEVEL: i32 = 1;

/// A pack or a manifest, as the log knows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Blob {
    pub path: String,
    pub bytes: u64,
    pub hash: String,
}

/// The list of one batch's files. Its id is the number of its entry.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub run: String,
    pub blob: Blob,
    pub files: u64,
    pub file_bytes: u64,
    /// The ids of the packs that hold them.
    pub packs: BTreeSet<String>,
    /// It is logged before its batch, which may never come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch: Option<u64>,
    /// Its batch has lost rows since, and their files have yet to follow.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stale: bool,
}

/// One line of a manifest.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FileRecord {
    pub root: String,
    pub file: FileInfo,
    /// In order, each one's pack and hash.
    pub chunks: Vec<(String, String)>,
}

impl FileRecord {
    pub fn whole_name(&self) -> String {
        format!("{}/{}", self.root, self.file.path)
    }
}

/// A pack's chunks, by their hashes.
pub(crate) type Chunks = HashMap<String, Bytes>;

fn unwritable(error: io::Error) -> Error {
    Error::store(format!("could not pack files: {error}"))
}

/// Compresses bytes, and writes them durably. The caller reads them back.
fn write(medium: &dyn Medium, path: String, plain: &[u8]) -> Result<Blob> {
    fail_on_cue()?;
    let bytes = Bytes::from(zstd::bulk::compress(plain, ZSTD_LEVEL).map_err(unwritable)?);
    let blob = Blob { path, bytes: bytes.len() as u64, hash: hash(&bytes) };
    // Names are unique, so one that is taken is our own retried request.
    medium.create(&blob.path, bytes, Haste::Patient).map(|_| blob)
}

fn read<T>(medium: &dyn Medium, blob: &Blob, parse: impl FnOnce(&mut dyn Read) -> io::Result<T>) -> Result<T> {
    let bytes = medium.get(&blob.path)?.ok_or_else(|| damaged(&blob.path, "is missing"))?;
    if hash(&bytes) != blob.hash {
        return Err(damaged(&blob.path, "does not match its hash"));
    }
    let parsed = zstd::Decoder::with_buffer(&bytes[..])
        .and_then(|plain| parse(&mut io::BufReader::with_capacity(1 << 16, plain)));
    parsed.map_err(|error| damaged(&blob.path, format!("is unreadable: {error}")))
}

/// Writes a tar file of chunks, each named by its hash, and proves that it holds them.
pub(super) fn write_pack(medium: &dyn Medium, name: &str, chunks: &[(String, Bytes)]) -> Result<Blob> {
    let mut tar =
        tar::Builder::new(Vec::with_capacity(chunks.iter().map(|(_, bytes)| bytes.len() + 1024).sum::<usize>() + 1024));
    for (hash, bytes) in chunks {
        let mut header = tar::Header::new_ustar();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o600);
        tar.append_data(&mut header, hash, &bytes[..]).map_err(unwritable)?;
    }
    let blob = write(medium, format!("{PACKS}/{name}.tar.zst"), &tar.into_inner().map_err(unwritable)?)?;
    let stored = read_pack(medium, &blob)?;
    match chunks.iter().all(|(hash, bytes)| stored.get(hash) == Some(bytes)) {
        true => Ok(blob),
        false => Err(damaged(&blob.path, "does not hold the files that were put in it")),
    }
}

pub(crate) fn read_pack(medium: &dyn Medium, blob: &Blob) -> Result<Chunks> {
    read(medium, blob, |plain| {
        let chunk = |entry: io::Result<tar::Entry<_>>| {
            let mut entry = entry?;
            let mut bytes = Vec::with_capacity(entry.size() as usize);
            entry.read_to_end(&mut bytes)?;
            Ok((String::from_utf8_lossy(&entry.path_bytes()).into_owned(), Bytes::from(bytes)))
        };
        tar::Archive::new(plain).entries()?.map(chunk).collect()
    })
}

/// Writes a line of JSON for each file, and reads them back.
pub(super) fn write_manifest(medium: &dyn Medium, run: &str, name: &str, records: &[FileRecord]) -> Result<Manifest> {
    let mut lines = Vec::new();
    for record in records {
        serde_json::to_writer(&mut lines, record).map_err(|error| unwritable(error.into()))?;
        lines.push(b'\n');
    }
    let blob = write(medium, format!("{MANIFESTS}/{name}.jsonl.zst"), &lines)?;
    read(medium, &blob, |_| Ok(()))?;
    let packs: BTreeSet<&String> = records.iter().flat_map(|record| &record.chunks).map(|(pack, _)| pack).collect();
    Ok(Manifest {
        run: run.to_owned(),
        blob,
        files: records.len() as u64,
        file_bytes: records.iter().map(|record| record.file.bytes).sum(),
        packs: packs.into_iter().cloned().collect(),
        batch: None,
        stale: false,
    })
}

pub(super) fn read_manifest(medium: &dyn Medium, manifest: &Manifest) -> Result<Vec<FileRecord>> {
    read(medium, &manifest.blob, |plain| {
        Ok(serde_json::Deserializer::from_reader(io::BufReader::new(plain)).into_iter().collect::<Result<_, _>>()?)
    })
}

/// Fails unless a manifest is sound, and the store has each pack that it needs.
pub(crate) fn check_manifest(medium: &dyn Medium, state: &State, manifest: &Manifest) -> Result<()> {
    let records = read_manifest(medium, manifest)?;
    match records.iter().flat_map(|record| &record.chunks).find(|(pack, _)| !state.packs.contains_key(pack)) {
        Some((pack, _)) => {
            Err(damaged(&manifest.blob.path, format!("needs the pack {pack}, which the log does not have")))
        }
        None => Ok(()),
    }
}
