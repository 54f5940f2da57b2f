use std::collections::HashSet;

use rowsweep_core::{Checksum, ErrorKind, Key, Result, Rows};
use rowsweep_store::content::ContentWriter;
use rowsweep_store::{DataFile, Haste, Proof, RunWriter};

use super::{Keeper, Keeping, Receipt, Unsettled, changed_since_read};
use crate::content::{Files, Secured};

/// Rows wait up to here for their read to end, where that read holds a lock that the application or the store needs.
pub(crate) const WAITING_BYTES: usize = 32 << 20;

/// The keeper of a move or a copy: the files are durable, were read back, decode to what the database sent, and
/// are in the log.
pub(crate) struct Writer<'a> {
    pub run: RunWriter<'a>,
    content: ContentWriter,
    reads_hold_locks: bool,
    pub unsettled: Unsettled,
}

struct Written {
    table: usize,
    digest: u128,
    file: DataFile,
}

/// A batch that was logged before its rows were locked.
struct Logged {
    batch: u64,
    files: Vec<DataFile>,
    /// For each table, the rows that the files hold, and those that the DELETE then returned.
    archived: Vec<Checksum>,
    deleted: Option<Vec<Checksum>>,
}

struct Writing<'a> {
    writer: &'a Writer<'a>,
    family: usize,
    haste: Haste,
    /// Set if the store is slow.
    checksums: Option<Vec<Checksum>>,
    waiting: Vec<(usize, Rows)>,
    written: Vec<Written>,
    written_ahead: Vec<Written>,
    counts: Vec<u64>,
    logged: Option<Logged>,
}

impl<'a> Writer<'a> {
    pub fn new(run: RunWriter<'a>, reads_hold_locks: bool) -> Self {
        Self { run, content: ContentWriter::default(), reads_hold_locks, unsettled: Unsettled::default() }
    }

    /// For after an outage, and before settling.
    pub fn start_again(&self) -> Result<()> {
        self.unsettled.clear();
        self.run.start_again()
    }
}

impl Keeper for Writer<'_> {
    fn wants_rows(&self) -> bool {
        true
    }

    fn archives(&self) -> bool {
        true
    }

    fn keep_files(&self, files: &Files, secured: &mut Secured, _roots: &[Key]) -> Result<Vec<Key>> {
        let (roots, mut seen, mut listed) = (files.own_roots()?, HashSet::new(), Vec::new());
        for holding in &secured.holdings {
            let (location, root) = (files.owner().content[holding.content].root.as_str(), &*roots[holding.content]);
            let new = holding.listing.files.iter().filter(|file| seen.insert((location, &file.path)));
            listed.extend(new.map(|file| (location, root, file)));
        }
        secured.archived = self.content.archive(&self.run, &listed, &|| files.check())?;
        Ok(Vec::new())
    }

    fn begin(&self, family: usize, tables: usize, _roots: &[Key]) -> Result<Box<dyn Keeping + '_>> {
        self.unsettled.check()?;
        self.run.start()?;
        Ok(Box::new(Writing {
            writer: self,
            family,
            haste: Haste::Patient,
            checksums: self.run.store.is_slow().then(|| vec![Checksum::default(); tables]),
            waiting: Vec::new(),
            written: Vec::new(),
            written_ahead: Vec::new(),
            counts: vec![0; tables],
            logged: None,
        }))
    }
}

impl Writing<'_> {
    fn write_waiting(&mut self) -> Result<()> {
        for (table, rows) in std::mem::take(&mut self.waiting) {
            let digest = rows.digest();
            let written =
                match self.written_ahead.iter().position(|ahead| ahead.table == table && ahead.digest == digest) {
                    Some(same) => self.written_ahead.swap_remove(same),
                    None => {
                        Written { table, digest, file: self.writer.run.write(self.family, table, &rows, self.haste)? }
                    }
                };
            self.written.push(written);
        }
        Ok(())
    }

    fn log(&mut self, proof: Proof) -> Result<(u64, Vec<DataFile>)> {
        self.write_waiting()?;
        // From here the files must stay, even on an error: the entry may have been written all the same.
        let files: Vec<DataFile> = self.written.drain(..).map(|written| written.file).collect();
        Ok((self.writer.run.log_batch(self.family, proof, &files, self.haste)?, files))
    }
}

impl Keeping for Writing<'_> {
    fn is_slow(&self) -> bool {
        self.checksums.is_some()
    }

    fn put(&mut self, table: usize, rows: &Rows) -> Result<()> {
        let all: Vec<usize> = (0..rows.width()).collect();
        if let Some(Logged { deleted: Some(deleted), .. }) = &mut self.logged {
            deleted[table].add(rows, &all);
            return Ok(());
        }
        self.checksums.iter_mut().for_each(|checksums| checksums[table].add(rows, &all));
        self.counts[table] += rows.len() as u64;
        self.waiting.push((table, rows.clone()));
        let may_wait = self.haste == Haste::Patient
            && (self.writer.reads_hold_locks || self.is_slow())
            && self.waiting.iter().map(|(_, rows)| rows.bytes()).sum::<usize>() <= WAITING_BYTES;
        if may_wait { Ok(()) } else { self.write_waiting() }
    }

    fn flush(&mut self) -> Result<()> {
        self.write_waiting()
    }

    fn before_locking(&mut self, proof: Proof) -> Result<()> {
        self.write_waiting()?;
        if let Some(archived) = self.checksums.clone() {
            let (batch, files) = self.log(proof)?;
            self.logged = Some(Logged { batch, files, archived, deleted: None });
        }
        self.haste = Haste::Hurried;
        Ok(())
    }

    fn start_over(&mut self) {
        match &mut self.logged {
            Some(logged) => logged.deleted = Some(vec![Checksum::default(); logged.archived.len()]),
            None => {
                self.written_ahead.append(&mut self.written);
                self.counts.fill(0);
            }
        }
    }

    fn receipt(&mut self, taken: &[u64], proof: Proof) -> Result<Receipt<'_>> {
        let differs = |logged: &Logged| logged.deleted.as_ref().is_some_and(|deleted| *deleted != logged.archived);
        if self.counts != taken || self.logged.as_ref().is_some_and(differs) {
            return Err(changed_since_read());
        }
        let (batch, files) = match self.logged.take() {
            Some(logged) => (logged.batch, logged.files),
            None => self.log(proof)?,
        };
        let run = &self.writer.run;
        Ok(Receipt(Box::new(move |outcome| match outcome {
            Ok(()) => {
                run.committed(batch);
                Ok(())
            }
            // The batch stays in doubt.
            Err(error) if error.kind == ErrorKind::Connection => Ok(()),
            Err(_) => run.undone(batch, &files),
        })))
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        let run = &self.writer.run;
        self.written.iter().chain(&self.written_ahead).for_each(|unlogged| run.discard(&unlogged.file));
        if let Some(logged) = self.logged.take() {
            self.writer.unsettled.note(run.undone(logged.batch, &logged.files));
        }
    }
}
