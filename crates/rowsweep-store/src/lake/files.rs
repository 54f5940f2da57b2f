//! Writing data files, proving them, and reading them with every byte checked against the log.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use bytes::Bytes;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use rowsweep_core::{Error, Result, Rows};

use super::codec::{self, Columns, Group, Joiner};
use super::objects::Objects;
use crate::log::{damaged, hash};
use crate::{Bounds, DataFile, Haste, NewFile, Piece, RowSet, Shape, Stored, Text};

const SMALL_BYTES: u64 = 1 << 20;
const FOOTER_ROOM: usize = 16 << 10;
/// Only the part that gets written takes memory, and an allocator gives so large a block straight back to the system.
const JOINING_ROOM: usize = 33 << 20;
const READ_BACK_BYTES: usize = 4 << 20;

/// A piece that is ready to go into a file.
pub(crate) struct Part {
    pub piece: Piece,
    pub group: Group,
}

fn unwritable(error: ParquetError) -> Error {
    Error::store(format!("could not write Parquet: {error}"))
}

fn unreadable(file: &DataFile, error: ParquetError) -> Error {
    damaged(&file.path, format!("is unreadable: {error}"))
}

impl Part {
    /// Encodes rows, and proves that they decode to the same.
    pub fn new(shape: &Shape, rows: &Rows, batch: u64, number: usize, copies: RowSet) -> Result<Self> {
        let group = codec::encode(shape, rows).map_err(unwritable)?;
        if codec::decode(shape, &group).map_err(unwritable)? != *rows {
            return Err(Error::store(format!("rows of {} did not decode to what the database sent", shape.table)));
        }
        let piece = Piece {
            batch,
            number,
            rows: rows.len(),
            bytes: group.bytes.len() as u64,
            hash: hash(&group.bytes),
            misfits: rows.has_misfits(),
            copies,
        };
        Ok(Self { piece, group })
    }
}

/// Writes a new file durably, and reads it back.
pub(crate) fn write(objects: &Objects, new: NewFile, parts: impl Iterator<Item = Result<Part>>) -> Result<DataFile> {
    let (is_one_piece, mut parts) = (parts.size_hint().1 == Some(1), parts.peekable());
    let first = parts.peek().ok_or_else(|| Error::store("a file needs a piece"))?.as_ref().map_err(Error::clone)?;
    let room = if is_one_piece { first.group.bytes.len() + FOOTER_ROOM } else { JOINING_ROOM };
    let (mut joiner, mut pieces) = (Joiner::new(&first.group, room).map_err(unwritable)?, Vec::new());
    for part in parts {
        let Part { piece, group } = part?;
        joiner.push(&group).map_err(unwritable)?;
        pieces.push(piece);
    }
    let bytes = joiner.finish().map_err(unwritable)?;
    let (haste, mut file) = (new.haste, new.into_file(pieces));
    let footer = bytes.get(file.bytes() as usize..).unwrap_or_default();
    (file.footer_bytes, file.footer_hash) = (footer.len() as u64, hash(footer));
    let reader = FileReader::over(objects, &file, Some(bytes.clone()), bytes.len() as u64)?;
    (0..file.pieces.len()).try_for_each(|place| reader.group(objects, &file, place).map(drop))?;
    // Names are unique, so one that is taken is our own retried request. The read-back judges either way.
    objects.create(&file.path, bytes.clone(), haste)?;
    read_back(objects, &file.path, &bytes, haste).map(|()| file)
}

fn read_back(objects: &Objects, path: &str, written: &[u8], haste: Haste) -> Result<()> {
    let (missing, mut is_same) = (|| damaged(path, "is missing"), true);
    if written.len() <= READ_BACK_BYTES || haste == Haste::Hurried {
        is_same = objects.get(path, haste)?.ok_or_else(missing)? == written;
    } else {
        is_same &= objects.describe(path)?.ok_or_else(missing)?.size == written.len() as u64;
        for (part, start) in written.chunks(READ_BACK_BYTES).zip((0..).step_by(READ_BACK_BYTES)) {
            is_same =
                is_same && objects.get_range(path, start..start + part.len() as u64)?.ok_or_else(missing)? == part;
        }
    }
    if is_same { Ok(()) } else { Err(damaged(path, "does not match what was written")) }
}

/// A file whose size and footer are as the log says.
pub(crate) struct FileReader {
    footer: Arc<ParquetMetaData>,
    /// A small file is fetched in one request.
    whole: Option<Bytes>,
}

fn fetch(objects: &Objects, file: &DataFile, whole: Option<&Bytes>, range: Range<u64>) -> Result<Bytes> {
    match whole {
        Some(whole) => Ok(whole.slice(range.start as usize..range.end as usize)),
        None => objects.get_range(&file.path, range)?.ok_or_else(|| damaged(&file.path, "is missing")),
    }
}

impl FileReader {
    /// With `at_once`, even a large file is fetched in one request.
    pub fn open(objects: &Objects, file: &DataFile, at_once: bool) -> Result<Self> {
        let (whole, size) = match at_once || file.bytes() < SMALL_BYTES {
            true => objects.get(&file.path, Haste::Patient)?.map(|whole| (Some(whole.clone()), whole.len() as u64)),
            false => objects.describe(&file.path)?.map(|object| (None, object.size)),
        }
        .ok_or_else(|| damaged(&file.path, "is missing"))?;
        Self::over(objects, file, whole, size)
    }

    fn over(objects: &Objects, file: &DataFile, whole: Option<Bytes>, size: u64) -> Result<Self> {
        if size != file.bytes() {
            let how = if size < file.bytes() { "is cut short" } else { "has grown" };
            return Err(damaged(&file.path, format!("{how}: it has {size} bytes, and should have {}", file.bytes())));
        }
        let magic = fetch(objects, file, whole.as_ref(), 0..file.offset(0))?;
        let tail = fetch(objects, file, whole.as_ref(), size - file.footer_bytes..size)?;
        if magic != DataFile::MAGIC || hash(&tail) != file.footer_hash {
            return Err(damaged(&file.path, "does not match its hash, in its header or footer"));
        }
        let footer = codec::parse_footer(&tail).map_err(|error| unreadable(file, error))?;
        let extents = footer.row_groups().iter().map(codec::extent);
        if !extents.eq((0..file.pieces.len()).map(|place| file.offset(place)..file.offset(place + 1))) {
            return Err(damaged(&file.path, "has other row groups than the log says"));
        }
        Ok(Self { footer, whole })
    }

    pub fn group(&self, objects: &Objects, file: &DataFile, place: usize) -> Result<Group> {
        let bytes = fetch(objects, file, self.whole.as_ref(), codec::extent(self.footer.row_group(place)))?;
        if hash(&bytes) != file.pieces[place].hash {
            return Err(damaged(&file.path, format!("does not match its hash, in row group {place}")));
        }
        Ok(Group { bytes, footer: self.footer.clone(), place })
    }

    pub fn scan(&self, objects: &Objects, stored: Stored, fields: &[usize], text: Text) -> Result<RecordBatch> {
        let (file, place) = (stored.file, stored.group);
        let group = self.footer.row_group(place);
        if (group.num_columns(), group.num_rows()) != (stored.shape.fields.len() + 1, stored.piece.rows as i64) {
            return Err(damaged(&file.path, "has other columns or rows than the log says"));
        }
        let range_of = |field: &usize| {
            let (start, length) = group.column(*field).byte_range();
            start..start + length
        };
        let ranges: Vec<Range<u64>> = fields.iter().map(range_of).collect();
        let chunks = match &self.whole {
            Some(whole) => {
                ranges.iter().map(|range| fetch(objects, file, Some(whole), range.clone())).collect::<Result<_>>()?
            }
            None => objects.get_ranges(&file.path, &ranges)?.ok_or_else(|| damaged(&file.path, "is missing"))?,
        };
        if !fields.iter().zip(&chunks).all(|(&field, bytes)| codec::is_sound(&self.footer, place, field, bytes)) {
            return Err(damaged(&file.path, format!("does not match its hash, in row group {place}")));
        }
        let columns = Columns(ranges.iter().map(|range| range.start).zip(chunks).collect());
        codec::scan(columns, (&self.footer, place), stored.shape.arrow_schema_with(text), fields)
            .map_err(|error| unreadable(file, error))
    }

    pub fn bounds(&self, stored: Stored, field: usize) -> Result<Bounds> {
        codec::bounds(stored.shape, &self.footer, stored.group, field).map_err(|error| unreadable(stored.file, error))
    }
}

pub(crate) fn decode(shape: &Shape, file: &DataFile, group: &Group) -> Result<Rows> {
    let rows = codec::decode(shape, group).map_err(|error| unreadable(file, error))?;
    if rows.len() != file.pieces[group.place].rows {
        return Err(damaged(&file.path, "has another number of rows than the log says"));
    }
    Ok(rows)
}
