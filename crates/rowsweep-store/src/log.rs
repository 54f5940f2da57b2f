//! The numbered log, appended by create-if-absent, and the checkpoints that save replaying it.

use std::sync::Arc;

use bytes::Bytes;
use rowsweep_core::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::State;
use crate::entry::Entry;
use crate::{Haste, Medium};

pub(crate) const FORMAT: u32 = 1;
pub(crate) const ENTRIES: &str = "log";
pub(crate) const CHECKPOINTS: &str = "checkpoints";

pub(crate) fn hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].to_owned()
}

pub fn damaged(path: &str, problem: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Damaged, format!("{path} {problem}"))
}

pub(crate) fn file_name(number: u64) -> String {
    format!("{number:020}.json")
}

pub(crate) fn number_of(name: &str) -> Option<u64> {
    name.strip_suffix(".json")?.parse().ok()
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    format: u32,
    hash: &'a str,
    #[serde(borrow)]
    body: &'a RawValue,
}

pub(crate) fn seal(body: &impl Serialize) -> Result<Bytes> {
    let sealed = serde_json::value::to_raw_value(body).and_then(|body| {
        serde_json::to_vec(&Envelope { format: FORMAT, hash: &hash(body.get().as_bytes()), body: &body })
    });
    sealed.map(Bytes::from).map_err(|error| Error::store(format!("could not write down a log entry: {error}")))
}

fn unseal<T: DeserializeOwned>(path: &str, bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let unreadable = |error: serde_json::Error| damaged(path, format!("is unreadable: {error}"));
    let envelope = serde_json::from_slice::<Envelope>(bytes);
    // A newer format may have another envelope.
    let version = || serde_json::from_slice(bytes).map(|Version { format }| format).map_err(unreadable);
    let format = envelope.as_ref().map_or_else(|_| version(), |envelope| Ok(envelope.format))?;
    if format > FORMAT {
        return Err(Error::refused(format!(
            "{path} has store format {format}, and this rowsweep reads up to {FORMAT}"
        ))
        .remedy("Upgrade rowsweep."));
    }
    let envelope = envelope.map_err(unreadable)?;
    if format == 0 || hash(envelope.body.get().as_bytes()) != envelope.hash {
        return Err(damaged(path, "does not match its hash"));
    }
    serde_json::from_str(envelope.body.get()).map_err(unreadable)
}

/// Reads an entry or a checkpoint.
pub(crate) fn read<T: DeserializeOwned>(medium: &dyn Medium, folder: &str, number: u64) -> Result<T> {
    read_record(medium, &format!("{folder}/{}", file_name(number)))
}

pub(crate) fn read_record<T: DeserializeOwned>(medium: &dyn Medium, path: &str) -> Result<T> {
    unseal(path, &medium.get(path)?.ok_or_else(|| damaged(path, "is missing"))?)
}

/// Lets tests fail any write.
pub(crate) fn fail_on_cue() -> Result<()> {
    fail::fail_point!("store-write", |_| Err(Error::store("could not write: injected failure")));
    Ok(())
}

#[derive(Default)]
pub(crate) struct Log {
    pub state: Arc<State>,
    /// How many entries the newest checkpoint reflects.
    pub checkpointed: u64,
}

impl Log {
    pub fn open(medium: &dyn Medium) -> Result<Self> {
        let mut log = Self::default();
        if let Some(newest) = medium.list(CHECKPOINTS)?.iter().rev().find_map(|name| number_of(name)) {
            match read::<State>(medium, CHECKPOINTS, newest) {
                Ok(state) if state.is_coherent() => log = Self { checkpointed: state.entries, state: Arc::new(state) },
                Ok(_) => {}
                // A checkpoint only saves time.
                Err(error) if error.kind == ErrorKind::Damaged => {}
                Err(error) => return Err(error),
            }
        }
        log.catch_up(medium)?;
        Ok(log)
    }

    /// Reads what others have appended. It lists, so that a missing entry is not taken for the end.
    pub fn catch_up(&mut self, medium: &dyn Medium) -> Result<()> {
        let known = self.state.entries.checked_sub(1).map_or("0".to_owned(), file_name);
        let newest = medium.list_after(ENTRIES, &known)?.iter().rev().find_map(|name| number_of(name));
        while newest.is_some_and(|newest| self.state.entries <= newest) {
            self.apply(read(medium, ENTRIES, self.state.entries)?)?;
        }
        self.check()
    }

    pub fn check(&self) -> Result<()> {
        if self.state.is_coherent() { Ok(()) } else { Err(damaged(ENTRIES, "has an entry that makes no sense")) }
    }

    pub fn apply(&mut self, entry: Entry) -> Result<()> {
        let path = format!("{ENTRIES}/{}", file_name(self.state.entries));
        Arc::make_mut(&mut self.state)
            .apply(entry)
            .ok_or_else(|| damaged(&path, "does not follow from the entries before it"))
    }

    /// Appends the entry that `build` makes from the newest state, and returns its number. `build` runs again
    /// whenever another job got there first, so it is where an entry's preconditions are checked.
    pub fn append(
        &mut self,
        medium: &dyn Medium,
        haste: Haste,
        mut build: impl FnMut(&State) -> Result<Entry>,
    ) -> Result<u64> {
        loop {
            let (number, entry) = (self.state.entries, build(&self.state)?);
            let (path, bytes) = (format!("{ENTRIES}/{}", file_name(number)), seal(&entry)?);
            // A retried request can collide with its own first attempt.
            if fail_on_cue().and_then(|()| medium.create(&path, bytes.clone(), haste))?
                || medium.get(&path)? == Some(bytes)
            {
                self.apply(entry)?;
                return Ok(number);
            }
            self.apply(read(medium, ENTRIES, number)?)?;
            self.catch_up(medium)?;
        }
    }

    pub fn checkpoint(&mut self, medium: &dyn Medium) -> Result<()> {
        let newest = file_name(self.state.entries);
        medium.create(&format!("{CHECKPOINTS}/{newest}"), seal(&self.state)?, Haste::Patient)?;
        self.checkpointed = self.state.entries;
        medium.remove_where(CHECKPOINTS, &|name| number_of(name).is_some() && *name < *newest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_is_noticed() {
        let sealed = seal(&Entry::Tidied { through: 7 }).unwrap();
        assert!(matches!(unseal("e", &sealed), Ok(Entry::Tidied { through: 7 })));
        for bit in 0..sealed.len() * 8 {
            let mut flipped = sealed.to_vec();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(unseal::<Entry>("e", &flipped).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_newer_format_is_refused_whatever_it_holds() {
        let error = unseal::<Entry>("e", br#"{"format": 2, "anything": []}"#).unwrap_err();
        assert_eq!((error.kind, error.remedy.as_deref()), (ErrorKind::Refused, Some("Upgrade rowsweep.")));
    }
}
