use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use rowsweep_core::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

const FRAME_ITEMS: usize = 50_000;

/// A queue that keeps its middle in a temporary file, so that its memory is bounded however long it grows.
pub(crate) struct Spool<T> {
    front: VecDeque<T>,
    file: Option<File>,
    /// Where each frame in the file starts, and its length.
    frames: VecDeque<(u64, usize)>,
    back: Vec<T>,
    len: u64,
}

impl<T> Default for Spool<T> {
    fn default() -> Self {
        Self { front: VecDeque::new(), file: None, frames: VecDeque::new(), back: Vec::new(), len: 0 }
    }
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn push(&mut self, item: T) -> Result<()> {
        self.len += 1;
        self.back.push(item);
        if self.back.len() < FRAME_ITEMS {
            return Ok(());
        }
        let full = std::mem::take(&mut self.back);
        if self.front.is_empty() && self.frames.is_empty() {
            self.front = full.into();
            return Ok(());
        }
        let bytes = postcard::to_stdvec(&full).map_err(io::Error::other)?;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        self.frames.push_back((file.seek(SeekFrom::End(0))?, bytes.len()));
        Ok(file.write_all(&bytes)?)
    }

    pub fn pop(&mut self) -> Result<Option<T>> {
        if self.front.is_empty() {
            self.front = match self.file.as_mut().zip(self.frames.pop_front()) {
                Some((file, (start, length))) => {
                    let mut bytes = vec![0; length];
                    file.seek(SeekFrom::Start(start))?;
                    file.read_exact(&mut bytes)?;
                    postcard::from_bytes(&bytes).map_err(io::Error::other)?
                }
                None => std::mem::take(&mut self.back).into(),
            };
        }
        self.len = self.len.saturating_sub(1);
        Ok(self.front.pop_front())
    }

    /// The next items, up to `most`.
    pub fn pop_many(&mut self, most: usize) -> Result<Vec<T>> {
        std::iter::from_fn(|| self.pop().transpose()).take(most).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_survives_the_file() {
        let mut spool = Spool::default();
        let total = 4 * FRAME_ITEMS + 7;
        (0..total / 2).for_each(|n| spool.push(n).unwrap());
        let mut popped = spool.pop_many(10).unwrap();
        (total / 2..total).for_each(|n| spool.push(n).unwrap());
        assert!(spool.file.is_some());
        popped.extend(spool.pop_many(usize::MAX).unwrap());
        assert!(spool.is_empty() && popped.into_iter().eq(0..total));
    }
}
