//! The files that rows own: where they lie in the source, and how a store keeps them.
//!
//! In a store, a file is a list of chunks. Chunks lie in packs, by their hash, and a batch's manifest lists its files.

mod bucket;
mod collect;
mod folder;
mod reader;
mod records;
mod root;
mod stranded;
mod writer;

pub use self::reader::ContentReader;
pub use self::records::{Blob, FileRecord, Manifest};
pub(crate) use self::records::{MANIFESTS, PACKS, check_manifest, read_pack};
pub use self::root::{FileInfo, Listing, Root, Usage, open_root, usage};
pub use self::writer::{Archived, ContentWriter};
