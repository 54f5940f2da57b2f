//! Streams a table's rows into the target, and reads them back.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rowsweep_core::words::counted;
use rowsweep_core::{Cause, Checksum, Condition, Error, Key, KeyMatch, Note, Result, Rows, Selection};
use rowsweep_db::{Load, Loading, Query, Session};
use rowsweep_store::{Grouper, Record};

use super::Leg;
use super::keys::KeyChecks;
use super::target::Destination;
use crate::Context;
use crate::connection::{each_match, key_place, read_keys};

const KEYS_AT_ONCE: usize = 20_000;
/// A server ends a transaction whose client is silent for much longer.
const KEEP_ALIVE: Duration = Duration::from_secs(3);

pub(super) struct Manner {
    /// This job created the table.
    pub is_new: bool,
    /// The target is the source's frontend, so where they differ, it is the newer.
    pub only_adds: bool,
    pub may_insert: Result<()>,
    pub expected: u64,
    /// The rows that a legal hold keeps from being overwritten.
    pub held: Option<Condition>,
}

/// Some rows, as the target is to be given them, with hashes of what they meant in the source.
struct Chunk {
    rows: Rows,
    hashes: Vec<u128>,
}

/// Returns how many rows the source had.
pub(super) fn load(
    leg: &Leg,
    destination: &Destination,
    (source, target): (&mut dyn Session, &mut dyn Session),
    checks: &mut KeyChecks,
    manner: Manner,
    context: Context,
) -> Result<u64> {
    let (sender, chunks) = mpsc::sync_channel(1);
    let all = Vec::from_iter(0..destination.pairing.to.len());
    thread::scope(|scope| {
        let all = &all;
        scope.spawn(move || {
            let mut send = |rows| {
                context.control.check()?;
                let rows = destination.completed(rows)?;
                let chunk = Chunk {
                    hashes: destination.pairing.hashes(&rows, all),
                    rows: destination.pairing.converted(&rows)?,
                };
                context.control.advance(rows.len() as u64, rows.len() as u64);
                sender.send(Ok(Some(chunk))).map_err(|_| Error::refused("the load has ended"))
            };
            let read = leg
                .parts
                .iter()
                .try_for_each(|part| source.read(&Query::new(part.clone(), destination.read()), &mut send));
            let _ = sender.send(read.map(|()| None));
        });
        Loader { destination, all, session: target, checks, manner, differing: 0, held: 0 }.run(chunks, context)
    })
}

/// The end is said outright, so that a reader that died can't pass for one that is done.
type Chunks = Receiver<Result<Option<Chunk>>>;

fn broken() -> Error {
    Error::database("the read of the source ended early")
}

struct Loader<'a, 'b> {
    destination: &'a Destination,
    /// The place of each pair.
    all: &'a [usize],
    session: &'a mut dyn Session,
    checks: &'a mut KeyChecks<'b>,
    manner: Manner,
    differing: u64,
    held: u64,
}

impl Loader<'_, '_> {
    fn run(mut self, chunks: Chunks, context: Context) -> Result<u64> {
        let Destination { table, pairing, key, filters, .. } = self.destination;
        if let Some(rows) = self.manner.is_new.then(|| self.fill(&chunks)).transpose()?.flatten() {
            return Ok(rows);
        }
        let first = Query::new(Selection::new(table, Condition::TRUE), &pairing.to[..1]).window(0, 1);
        let is_empty = read_keys(self.session, &first)?.is_empty();
        if !is_empty && key.is_empty() && filters.is_empty() {
            return Err(Error::refused(format!(
                "{} has rows, and no key among the loaded columns, so a row that it has would come twice",
                table.name
            ))
            .remedy("Add a primary key, clear the way by --delete, or use refresh."));
        }
        let (mut keys, mut rows) = (Grouper::new(if is_empty { 0 } else { self.manner.expected })?, 0);
        loop {
            let chunk = match chunks.recv_timeout(KEEP_ALIVE) {
                Err(RecvTimeoutError::Timeout) => read_keys(self.session, &first).map(|_| None)?,
                Err(RecvTimeoutError::Disconnected) => return Err(broken()),
                Ok(Ok(None)) => break,
                Ok(chunk) => chunk?,
            };
            let Some(chunk) = chunk else { continue };
            rows += chunk.rows.len() as u64;
            if is_empty || key.is_empty() {
                self.write(Loading::Insert, &chunk, |_| true)?
            } else {
                self.merge(&chunk, &mut keys)?
            }
            fail::fail_point!("after-chunk");
        }
        let mut has_twins = false;
        keys.for_each_group(|records| has_twins |= records.len() > 1)?;
        if has_twins {
            return Err(Error::refused(format!(
                "two rows of the source have the same key in {}, so one would replace the other",
                table.name
            ))
            .remedy("Give it a key, and a collation, that tell them apart."));
        }
        if self.differing > 0 {
            context.tally.note_too(Note::new(
                "differing",
                format!(
                    "The frontend has other values in {} of {}. They are the newer, and stay.",
                    counted(self.differing, "row"),
                    table.name
                ),
            ));
        }
        context.tally.stay(
            &table.name,
            Cause::Held,
            "a legal hold keeps them from being overwritten.".to_owned(),
            self.held,
        );
        Ok(rows - self.held)
    }

    /// Returns how many rows there were, unless the engine has no such way.
    fn fill(&mut self, chunks: &Chunks) -> Result<Option<u64>> {
        let Destination { table, pairing, .. } = self.destination;
        let (mut sent, mut stored, mut rows) = (Checksum::default(), Checksum::default(), 0);
        let chunks = std::iter::from_fn(|| chunks.recv().unwrap_or_else(|_| Err(broken())).transpose()).map(|chunk| {
            let chunk = chunk?;
            sent.add_hashes(&chunk.hashes);
            rows += chunk.rows.len() as u64;
            Ok(chunk.rows)
        });
        let mut load =
            Load { manner: Loading::Insert, table, columns: &pairing.to, finder: &[], chunks: Box::new(chunks) };
        let is_filled = self.session.fill(&mut load, &mut |rows| {
            stored.add_hashes(&pairing.hashes(&rows, self.all));
            Ok(())
        })?;
        drop(load);
        if sent == stored { Ok(is_filled.then_some(rows)) } else { Err(self.altered(None)) }
    }

    /// Inserts the rows whose key is free, and overwrites those that differ.
    fn merge(&mut self, chunk: &Chunk, keys: &mut Grouper) -> Result<()> {
        let Destination { table, pairing, key, .. } = self.destination;
        if (0..chunk.rows.len()).any(|row| chunk.rows.has_null(row, key)) {
            return Err(Error::refused(format!("a row has NULL in the key of {}, so it could come twice", table.name))
                .remedy("Give it a key, or leave it out by --where."));
        }
        let (mut found, mut key_hashes) = (vec![None; chunk.rows.len()], pairing.hashes(&chunk.rows, key));
        for start in (0..found.len()).step_by(KEYS_AT_ONCE) {
            let wanted: Vec<Key> =
                (start..found.len().min(start + KEYS_AT_ONCE)).map(|row| chunk.rows.key(row, key)).collect();
            let selection =
                Selection::new(table, Condition::TRUE).matching(KeyMatch::own(&table.key_columns(), wanted));
            self.session.read(&Query::new(selection.clone(), &pairing.to).with_key_place(), &mut |rows| {
                let mut differs = vec![false; rows.len()];
                for (at, (hash, key_hash)) in
                    pairing.hashes(&rows, self.all).into_iter().zip(pairing.hashes(&rows, key)).enumerate()
                {
                    let row = start + key_place(&rows, at)?;
                    differs[at] = hash != chunk.hashes[row];
                    (found[row], key_hashes[row]) = (Some(differs[at]), key_hash);
                }
                self.checks.overwriting(table, &rows.filter(|at| differs[at])?, &pairing.to)
            })?;
            if let Some(held) = self.manner.held.clone().filter(|_| !self.manner.only_adds) {
                each_match(self.session, &Query::matched_keys(selection.and(held)), |place| {
                    self.held += u64::from(found[start + place].replace(false) == Some(true));
                })?;
            }
        }
        key_hashes.into_iter().try_for_each(|group| keys.push(Record { group, source: 0, row: 0, content: 0 }))?;
        match self.manner.only_adds {
            true => self.differing += found.iter().filter(|differs| **differs == Some(true)).count() as u64,
            false => self.write(Loading::Overwrite, chunk, |row| found[row] == Some(true))?,
        }
        self.write(Loading::Insert, chunk, |row| found[row].is_none())
    }

    fn write(&mut self, manner: Loading, chunk: &Chunk, wanted: impl Fn(usize) -> bool) -> Result<()> {
        let (Destination { table, pairing, key, .. }, rows) = (self.destination, chunk.rows.filter(&wanted)?);
        if rows.is_empty() {
            return Ok(());
        }
        self.manner.may_insert.clone()?;
        let (mut sent, mut stored, mut read_back) = (Checksum::default(), Checksum::default(), Vec::new());
        sent.add_hashes(
            &(0..chunk.hashes.len()).filter(|&row| wanted(row)).map(|row| chunk.hashes[row]).collect::<Vec<_>>(),
        );
        let load =
            Load { manner, table, columns: &pairing.to, finder: key, chunks: Box::new([Ok(rows.clone())].into_iter()) };
        self.session.load(&mut [load], &mut |_, rows| {
            stored.add_hashes(&pairing.hashes(&rows, self.all));
            read_back.push(rows);
            Ok(())
        })?;
        if sent != stored {
            let sum = |chunks: &[Rows], at: usize| {
                chunks.iter().flat_map(|rows| pairing.hashes(rows, &[at])).fold(0, u128::wrapping_add)
            };
            let is_whole = read_back.iter().map(Rows::len).sum::<usize>() == rows.len();
            return Err(self.altered(
                self.all
                    .iter()
                    .copied()
                    .find(|&at| is_whole && sum(&read_back, at) != sum(std::slice::from_ref(&rows), at)),
            ));
        }
        self.checks.loaded(table, &rows, &pairing.to)
    }

    fn altered(&self, pair: Option<usize>) -> Error {
        let column = pair
            .map(|at| &self.destination.pairing.to[at])
            .map(|column| format!(" in {}, which is {}", column.name, column.sql_type));
        Error::refused(format!(
            "{} did not store the source's values{}",
            self.destination.table.name,
            column.unwrap_or_default()
        ))
        .remedy("A narrower type, or a trigger, changed them. Widen the column, or try --triggers skip.")
    }
}
