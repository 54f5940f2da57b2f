//! Follows relations by their values through a whole store, hidden rows included.

use std::collections::HashSet;

use rowsweep_core::{Origin, Relation, Result, Schema, TableName};
use rowsweep_store::{Marked, RowSet, State, Store, Stored, parallel};

use crate::Control;
use crate::lineage::{Side, Tie};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Anywhere,
    /// Only to rows that were archived with theirs. The log does not have a declared relation's condition, so
    /// elsewhere the same value may mean another table's row.
    SameBatch,
    /// From a row to its own earlier versions.
    Earlier,
    /// From an earlier version to the row as it is shown.
    Later,
}

/// One way from marked rows to more.
pub(crate) struct Way {
    pub tie: Tie,
    pub from: Side,
    pub reach: Reach,
    /// If set, only these rows can be reached.
    pub among: Option<Marked>,
}

impl Way {
    /// `None` if the schema lacks the parent.
    pub fn new(state: &State, schema: &Schema, relation: &Relation, from: Side) -> Option<Self> {
        let tie = Tie::new(relation, schema.table(&relation.parent)?);
        let reach = if state.is_conditional(relation) { Reach::SameBatch } else { Reach::Anywhere };
        Some(Self { tie, from, reach, among: None })
    }

    /// Those between the versions of a row: to the earlier ones in any table, and for `roots` to the later one too.
    pub fn between_versions(state: &State, schema: &Schema, roots: &[TableName]) -> Vec<Self> {
        let has_hidden =
            |name: &TableName| state.files.values().any(|file| file.hidden && state.shapes[file.shape].table == *name);
        let mut ways = Vec::new();
        for table in schema.tables.iter().filter(|table| !table.key.is_empty() && has_hidden(&table.name)) {
            let (name, key) = (&table.name, table.key_names());
            let itself = Relation {
                child: name.clone(),
                child_columns: key.clone(),
                parent: name.clone(),
                parent_columns: key,
                cascade: false,
                origin: Origin::ForeignKey,
            };
            let reaches = [Reach::Earlier].into_iter().chain(roots.contains(name).then_some(Reach::Later));
            ways.extend(
                reaches.filter_map(|reach| Some(Self { reach, ..Self::new(state, schema, &itself, Side::Parent)? })),
            );
        }
        ways
    }

    fn to(&self) -> Side {
        if self.from == Side::Parent { Side::Child } else { Side::Parent }
    }
}

pub(crate) fn count(rows: &Marked) -> usize {
    rows.values().map(RowSet::len).sum()
}

pub(crate) fn add(rows: &mut Marked, more: Marked) {
    for (place, more) in more.into_iter().filter(|(_, more)| !more.is_empty()) {
        let own = rows.entry(place).or_default();
        *own = own.union(&more);
    }
}

/// What `change` leaves of each piece's rows, given the `other`'s in that piece.
pub(crate) fn narrowed(rows: &Marked, other: &Marked, change: fn(&RowSet, &RowSet) -> RowSet) -> Marked {
    let none = RowSet::default();
    let changed = rows.iter().map(|(place, rows)| (place.clone(), change(rows, other.get(place).unwrap_or(&none))));
    changed.filter(|(_, rows)| !rows.is_empty()).collect()
}

pub(crate) struct Relatives<'a> {
    pub store: &'a Store,
    pub state: &'a State,
    pub control: &'a Control,
}

/// A row on one side of a way.
#[derive(Clone, Copy)]
struct Found<'a> {
    /// The same for values that the database probably calls equal.
    hash: u128,
    /// The same only for the very same values.
    spelling: u128,
    stored: Stored<'a>,
    row: usize,
}

impl<'a> Relatives<'a> {
    /// Marks every row that the ways lead to, in any number of steps.
    pub fn spread(&self, marked: &mut Marked, ways: &[Way]) -> Result<()> {
        let mut followed = vec![0; ways.len()];
        loop {
            let before = count(marked);
            for (way, followed) in ways.iter().zip(&mut followed) {
                let starts = self
                    .pieces(way, way.from)
                    .iter()
                    .filter_map(|(stored, _)| marked.get(&stored.place()))
                    .map(RowSet::len)
                    .sum();
                if std::mem::replace(followed, starts) < starts {
                    let reached = self.step(marked, way)?;
                    add(marked, reached);
                }
            }
            if count(marked) == before {
                return Ok(());
            }
        }
    }

    /// Those on one side, each with where it has that side's columns.
    fn pieces(&self, way: &Way, side: Side) -> Vec<(Stored<'a>, Vec<usize>)> {
        let with_columns =
            |stored: Stored<'a>| Some((stored, way.tie.positions(side, &stored.shape.table, &stored.shape.columns)?));
        self.state.versions().filter_map(with_columns).collect()
    }

    fn scan(
        &self,
        way: &Way,
        side: Side,
        in_piece: impl Fn(&Stored) -> bool,
        wanted: impl Fn(&Found) -> bool + Sync,
    ) -> Result<Vec<Found<'a>>> {
        let mut pieces = self.pieces(way, side);
        pieces.retain(|(stored, _)| in_piece(stored));
        let found = parallel::map(parallel::threads(), &pieces, |(stored, columns)| {
            self.control.check()?;
            let (rows, all) = (self.store.read_columns(*stored, columns)?, Vec::from_iter(0..columns.len()));
            let spellings = rows.hashes(&all);
            let found = way.tie.hashes(&rows, &all).map(|(hash, row)| Found {
                hash,
                spelling: spellings[row],
                stored: *stored,
                row,
            });
            Ok(found.filter(&wanted).collect::<Vec<_>>())
        });
        Ok(found?.concat())
    }

    fn step(&self, marked: &Marked, way: &Way) -> Result<Marked> {
        let is_marked =
            |Found { stored, row, .. }: &Found| marked.get(&stored.place()).is_some_and(|rows| rows.contains(*row));
        let starts = self.scan(way, way.from, |stored| marked.contains_key(&stored.place()), is_marked)?;
        let in_batches =
            |found: &[Found]| found.iter().map(|found| (found.hash, found.stored.piece.batch)).collect::<HashSet<_>>();
        let of = |is_hidden: bool| {
            starts
                .iter()
                .filter(|found| found.stored.file.hidden == is_hidden)
                .map(|found| found.hash)
                .collect::<HashSet<_>>()
        };
        let (local, shown, hidden) = (in_batches(&starts), of(false), of(true));
        let is_started = |found: &Found| shown.contains(&found.hash) || hidden.contains(&found.hash);
        let batches: HashSet<u64> = local.iter().map(|(_, batch)| *batch).collect();
        // Rows that are not marked, and have a marked one's key: it was used again, or the row has changed hands.
        let strangers = match way.from == Side::Parent && matches!(way.reach, Reach::Anywhere | Reach::SameBatch) {
            true => {
                self.scan(way, way.from, |stored| !stored.file.hidden, |found| is_started(found) && !is_marked(found))?
            }
            false => Vec::new(),
        };
        // Or the database tells the two keys apart after all. What is spelled just like a stranger's is then the stranger's.
        let own_spellings: HashSet<u128> = starts.iter().map(|found| found.spelling).collect();
        let others: HashSet<u128> =
            strangers.iter().map(|found| found.spelling).filter(|spelling| !own_spellings.contains(spelling)).collect();
        let (theirs, taken_over) =
            (in_batches(&strangers), HashSet::<u128>::from_iter(strangers.iter().map(|found| found.hash)));
        let is_reached = |found @ Found { hash, stored, spelling, .. }: &Found| {
            let (own, is_ours) = ((*hash, stored.piece.batch), || shown.contains(hash) || !taken_over.contains(hash));
            match way.reach {
                _ if !is_started(found) || others.contains(spelling) => false,
                Reach::Earlier => stored.file.hidden && shown.contains(hash),
                Reach::Later => !stored.file.hidden && hidden.contains(hash),
                _ if local.contains(&own) => true,
                Reach::SameBatch => false,
                Reach::Anywhere => !theirs.contains(&own) && is_ours(),
            }
        };
        let may_be_reached = |stored: &Stored| match way.reach {
            Reach::Earlier => stored.file.hidden,
            Reach::SameBatch => batches.contains(&stored.piece.batch),
            Reach::Later | Reach::Anywhere => true,
        };
        let found = self.scan(way, way.to(), may_be_reached, is_reached)?;
        let by_piece = found.chunk_by(|a, b| std::ptr::eq(a.stored.piece, b.stored.piece));
        let reached = by_piece
            .map(|rows| (rows[0].stored.place(), RowSet::from_rows(rows.iter().map(|found| found.row))))
            .collect();
        Ok(way.among.as_ref().map(|among| narrowed(&reached, among, RowSet::intersection)).unwrap_or(reached))
    }
}
