use std::collections::{BTreeMap, HashMap, HashSet};

use rowsweep_core::{Error, ErrorKind, Key, Result, Rows};
use rowsweep_store::content::ContentReader;
use rowsweep_store::{DeletionWriter, PieceId, Proof, RowSet};

use super::blame::Blame;
use super::copied::{Copied, content_hashes, data_columns, key_hash};
use super::{Keeper, Keeping, Receipt, Unsettled, changed_since_read};
use crate::content::{Files, Secured};

/// The keeper of a `delete-source`: the archive holds these very rows, and its log says that they are leaving.
pub(crate) struct Comparer<'a> {
    pub copied: &'a Copied<'a>,
    pub writer: &'a DeletionWriter<'a>,
    /// The family's place among those of the run.
    pub family: usize,
    /// Whether a family that has lost a row counts as changed.
    pub wants_whole_families: bool,
    pub unsettled: Unsettled,
}

/// An archived row that the source should give up.
struct Expected {
    /// A place among the comparison's pieces, and one in that piece.
    piece: u32,
    row: u32,
    /// The place of the root that leads to it.
    root: u32,
    is_root: bool,
    is_seen: bool,
}

struct Comparing<'a> {
    comparer: &'a Comparer<'a>,
    roots: Vec<Key>,
    root_hashes: Vec<u128>,
    pieces: Vec<PieceId>,
    expected: Vec<Expected>,
    /// Places among `expected`, by content.
    places: HashMap<u128, u32>,
    taken: Blame,
    /// For each of those rows, whether the archive lacks it.
    strangers: Vec<bool>,
    counts: Vec<u64>,
    logged: Option<u64>,
}

impl Keeper for Comparer<'_> {
    fn wants_rows(&self) -> bool {
        true
    }

    fn keep_files(&self, files: &Files, secured: &mut Secured, roots: &[Key]) -> Result<Vec<Key>> {
        let (state, opened) = (self.writer.store.state(), files.own_roots()?);
        let (mut reader, mut archived) = (ContentReader::new(self.writer.store, &state), HashMap::new());
        for batch in self.copied.batches_of(&roots.iter().map(key_hash).collect::<Vec<_>>()).into_keys() {
            archived.extend(reader.files_of(batch)?.into_iter().map(|record| (record.whole_name(), record)));
        }
        let mut rejected = Vec::new();
        for holding in &secured.holdings {
            for file in &holding.listing.files {
                files.check()?;
                let record = archived.get(&format!("{}/{}", files.owner().content[holding.content].root, file.path));
                match record
                    .map(|record| Ok::<_, Error>((record, record.is_same_as(&*opened[holding.content], file)?)))
                    .transpose()?
                {
                    Some((record, true)) => reader.chunks(record).try_for_each(|chunk| chunk.map(drop))?,
                    _ => rejected.push(holding.locator.clone()),
                }
                secured.archived.already_there += 1;
            }
        }
        Ok(rejected)
    }

    fn begin(&self, _family: usize, tables: usize, roots: &[Key]) -> Result<Box<dyn Keeping + '_>> {
        self.unsettled.check()?;
        let mut comparing = Comparing {
            comparer: self,
            roots: roots.to_vec(),
            root_hashes: roots.iter().map(key_hash).collect(),
            pieces: Vec::new(),
            expected: Vec::new(),
            places: HashMap::new(),
            taken: Blame::default(),
            strangers: Vec::new(),
            counts: vec![0; tables],
            logged: None,
        };
        for (batch, roots) in self.copied.batches_of(&comparing.root_hashes) {
            comparing.expect(batch, &roots)?;
        }
        Ok(Box::new(comparing))
    }
}

impl Comparing<'_> {
    /// Adds the families that these roots have in one archived batch.
    fn expect(&mut self, batch: u64, roots: &[usize]) -> Result<()> {
        let Comparer { copied, writer, .. } = self.comparer;
        let (index, state, first_piece) = (copied.index(batch)?, writer.store.state(), self.pieces.len());
        // A row that two families share has left with the first.
        let pieces = copied.batches[&batch]
            .iter()
            .map(|stored| Ok(state.current(*stored)?.piece))
            .collect::<Result<Vec<_>>>()?;
        self.pieces.extend(pieces.iter().map(|piece| piece.id()));
        self.places.reserve(index.hashes.len() * roots.len() / index.roots.len().max(1));
        let mut is_visited = vec![false; index.hashes.len()];
        for &root in roots {
            let Some(&own_row) = index.roots.get(&self.root_hashes[root]) else { continue };
            let mut visit = |number: usize| {
                let (piece, row) = index.locate(number);
                let is_new = !std::mem::replace(&mut is_visited[number], true);
                if is_new && pieces[piece].copies.contains(row) {
                    self.places.insert(index.hashes[number], self.expected.len() as u32);
                    let (piece, row, is_root) = ((first_piece + piece) as u32, row as u32, number == own_row);
                    self.expected.push(Expected { piece, row, root: root as u32, is_root, is_seen: false });
                }
                is_new
            };
            if visit(own_row) {
                index.children.spread(own_row, &mut visit);
            }
        }
        Ok(())
    }

    fn expected_rows(&self, wanted: impl Fn(&Expected) -> bool) -> Vec<(PieceId, RowSet)> {
        let mut by_piece: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
        for row in self.expected.iter().filter(|row| wanted(row)) {
            by_piece.entry(row.piece).or_default().push(row.row as usize);
        }
        let as_set = |(piece, mut rows): (u32, Vec<usize>)| {
            rows.sort_unstable();
            (self.pieces[piece as usize], RowSet::from_rows(rows))
        };
        by_piece.into_iter().map(as_set).collect()
    }

    /// The places of the roots that came without all of their family.
    fn incomplete_roots(&self) -> HashSet<u32> {
        let unseen = self.expected.iter().filter(|row| !row.is_seen && self.comparer.wants_whole_families);
        let lacking: HashSet<u32> = unseen.map(|row| row.root).collect();
        let taken = self.expected.iter().filter(|row| row.is_root && row.is_seen);
        taken.map(|row| row.root).filter(|root| lacking.contains(root)).collect()
    }

    fn check(&self) -> Result<()> {
        fail::fail_point!("sabotage-skip-comparison", |_| Ok(()));
        match self.strangers.contains(&true) || !self.incomplete_roots().is_empty() {
            true => Err(Error::new(ErrorKind::Changed, "the rows are not those that were copied")),
            false => Ok(()),
        }
    }
}

impl Keeping for Comparing<'_> {
    /// It knows what to expect, so it logs that before the lock without reading anything.
    fn is_slow(&self) -> bool {
        false
    }

    fn put(&mut self, table: usize, rows: &Rows) -> Result<()> {
        let family = self.comparer.copied.family;
        let own = &family.tables[table];
        for hash in content_hashes(table, rows, &data_columns(own)) {
            let expected = self.places.get(&hash).map(|&place| &mut self.expected[place as usize]);
            self.strangers.push(expected.is_none_or(|row| std::mem::replace(&mut row.is_seen, true)));
        }
        self.taken.add(family, table, rows);
        self.counts[table] += rows.len() as u64;
        Ok(())
    }

    fn before_locking(&mut self, _proof: Proof) -> Result<()> {
        self.check()?;
        self.logged = Some(self.comparer.writer.release(self.comparer.family, &self.expected_rows(|_| true))?);
        Ok(())
    }

    fn start_over(&mut self) {
        self.expected.iter_mut().for_each(|row| row.is_seen = false);
        (self.taken, self.strangers) = Default::default();
        self.counts.fill(0);
    }

    fn receipt(&mut self, taken: &[u64], _proof: Proof) -> Result<Receipt<'_>> {
        self.check()?;
        let batch = self.logged.filter(|_| self.counts == taken).ok_or_else(changed_since_read)?;
        Ok(Receipt(Box::new(move |outcome| {
            // After any other failure, dropping this logs the batch as undone.
            if outcome.as_ref().is_err_and(|error| error.kind != ErrorKind::Connection) {
                return Ok(());
            }
            self.logged = None;
            if outcome.is_err() {
                return Ok(());
            }
            let Comparer { copied, writer, .. } = self.comparer;
            let gone = self.expected.iter().filter(|row| row.is_root && row.is_seen);
            copied.take_back(gone.map(|row| self.root_hashes[row.root as usize]));
            match &self.expected_rows(|row| !row.is_seen)[..] {
                [] => writer.committed(batch),
                untaken => writer.store.settle(&[batch], false, untaken)?,
            }
            Ok(())
        })))
    }

    fn rejected(&self) -> Vec<Key> {
        let copied = self.comparer.copied;
        let (incomplete, changed) =
            (self.incomplete_roots(), self.taken.roots(copied.family, &copied.ties, &self.strangers));
        let is_rejected = |at: &usize| incomplete.contains(&(*at as u32)) || changed.contains(&self.root_hashes[*at]);
        (0..self.roots.len()).filter(is_rejected).map(|at| self.roots[at].clone()).collect()
    }
}

impl Drop for Comparing<'_> {
    fn drop(&mut self) {
        if let Some(batch) = self.logged {
            let undone = self.comparer.writer.store.settle(&[batch], true, &self.expected_rows(|_| true));
            self.comparer.unsettled.note(undone);
        }
    }
}
