//! Brings rows with the same hash together, in bounded memory, by spreading them over temporary files.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, Write};

use rowsweep_core::Result;

const RECORDS_IN_MEMORY: u64 = 200_000;
const MOST_FILES: u64 = 512;
const RECORD_BYTES: usize = 40;

/// A row, reduced to hashes. Within a group, records sort by where they came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Record {
    pub group: u128,
    pub source: u32,
    pub row: u32,
    pub content: u128,
}

impl Record {
    fn to_bytes(self) -> [u8; RECORD_BYTES] {
        let mut bytes = [0; RECORD_BYTES];
        bytes[..16].copy_from_slice(&self.group.to_le_bytes());
        bytes[16..32].copy_from_slice(&self.content.to_le_bytes());
        bytes[32..36].copy_from_slice(&self.source.to_le_bytes());
        bytes[36..].copy_from_slice(&self.row.to_le_bytes());
        bytes
    }

    fn from_bytes(bytes: &[u8; RECORD_BYTES]) -> Self {
        let (wide, narrow) = (bytes.as_chunks().0, bytes[32..].as_chunks().0);
        let (group, content) = (u128::from_le_bytes(wide[0]), u128::from_le_bytes(wide[1]));
        Self { group, content, source: u32::from_le_bytes(narrow[0]), row: u32::from_le_bytes(narrow[1]) }
    }
}

pub struct Grouper {
    memory: Vec<Record>,
    files: Vec<BufWriter<File>>,
}

impl Grouper {
    pub fn new(expected_records: u64) -> Result<Self> {
        let count = if expected_records <= RECORDS_IN_MEMORY {
            0
        } else {
            expected_records.div_ceil(RECORDS_IN_MEMORY).min(MOST_FILES)
        };
        let files = (0..count).map(|_| tempfile::tempfile().map(BufWriter::new)).collect::<Result<_, _>>()?;
        Ok(Self { memory: Vec::new(), files })
    }

    pub fn push(&mut self, record: Record) -> Result<()> {
        match (record.group as usize).checked_rem(self.files.len()) {
            Some(file) => self.files[file].write_all(&record.to_bytes())?,
            None => self.memory.push(record),
        }
        Ok(())
    }

    pub fn for_each_group(self, mut visit: impl FnMut(&[Record])) -> Result<()> {
        let mut visit_all = |mut records: Vec<Record>| {
            records.sort_unstable();
            records.chunk_by(|a, b| a.group == b.group).for_each(&mut visit);
        };
        visit_all(self.memory);
        for writer in self.files {
            let (mut file, mut bytes) = (writer.into_inner().map_err(std::io::IntoInnerError::into_error)?, Vec::new());
            file.rewind()?;
            file.read_to_end(&mut bytes)?;
            visit_all(bytes.as_chunks().0.iter().map(Record::from_bytes).collect());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_whole_and_sorted_in_memory_and_on_disk() {
        for expected in [0, 5 * RECORDS_IN_MEMORY] {
            let mut grouper = Grouper::new(expected).unwrap();
            for n in (0..100).rev() {
                grouper.push(Record { group: (n % 10).into(), source: n / 10, row: n, content: n.into() }).unwrap();
            }
            let mut groups = Vec::new();
            grouper.for_each_group(|group| groups.push(group.iter().map(|r| r.content).collect::<Vec<_>>())).unwrap();
            groups.sort();
            assert_eq!(groups, (0..10).map(|g| (0..10).map(|s| s * 10 + g).collect::<Vec<_>>()).collect::<Vec<_>>());
        }
    }
}
