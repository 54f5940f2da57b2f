//! The one walk from roots down to everything that goes with them. Deleting, reading, locking and counting differ
//! only in what they do at each step.

use std::collections::VecDeque;
use std::sync::Arc;

use rowsweep_core::{Column, Family, Key, Link, Result, Rows, Selection};

/// The most keys in one statement.
const KEYS_AT_ONCE: usize = 100_000;

/// Rows of one table that the walk has come to.
pub(crate) struct Step {
    pub table: usize,
    pub selection: Selection,
    /// The link that led here, and the place of the selection's first key among the parent table's reached rows.
    pub via: Option<(usize, usize)>,
}

/// The rows that a walk has reached, reduced to the columns that others refer to.
pub(crate) struct Reached<'a> {
    family: &'a Family,
    /// For each table. With locators, those come first.
    carried: Vec<Vec<Column>>,
    rows: Vec<Vec<Rows>>,
    counts: Vec<usize>,
}

impl<'a> Reached<'a> {
    pub fn new(family: &'a Family, with_locators: bool) -> Self {
        let carried = (family.tables.iter().enumerate())
            .map(|(at, table)| {
                let locator = table.locator.iter().filter(|_| with_locators);
                // The audit wants the roots' keys, and detaching must tell the rows that go from those that stay.
                let is_keyed = at == 0 || family.detaching().any(|link| link.member == Some(at));
                let key = table.key.iter().filter(|_| is_keyed).map(|&column| &table.columns[column]);
                let files = family.file_columns.iter().filter(|_| at == 0);
                extended(
                    &[],
                    locator
                        .chain(key)
                        .chain(files)
                        .chain(family.links_to(at).flat_map(|(_, link)| &link.parent_columns)),
                )
            })
            .collect();
        let tables = family.tables.len();
        Self { family, carried, rows: vec![Vec::new(); tables], counts: vec![0; tables] }
    }

    pub fn carried(&self, table: usize) -> &[Column] {
        &self.carried[table]
    }

    pub fn rows(&self, table: usize) -> &[Rows] {
        &self.rows[table]
    }

    pub fn count(&self, table: usize) -> usize {
        self.counts[table]
    }

    /// The keys of the rows of the root table, or of one that is detached from. None if it has no key.
    pub fn keys_of(&self, table: usize) -> Vec<Rows> {
        let key = positions(&self.carried[table], &self.family.tables[table].key_columns());
        self.rows[table].iter().filter(|_| !key.is_empty()).map(|rows| rows.project(&key)).collect()
    }

    /// Records rows that have not been reached before. They have `columns`, which include the carried ones.
    pub fn add(&mut self, table: usize, columns: &[Column], rows: &Rows) {
        if !self.carried[table].is_empty() && !rows.is_empty() {
            self.rows[table].push(rows.project(&positions(columns, &self.carried[table])));
            self.counts[table] += rows.len();
        }
    }

    /// The keys that a link's children would refer to, in lists of bounded length, each with the place of its first.
    pub fn keys(&self, link: &Link) -> impl Iterator<Item = (usize, Arc<[Key]>)> + use<> {
        self.keys_from(link, 0)
    }

    fn keys_from(&self, link: &Link, first_chunk: usize) -> impl Iterator<Item = (usize, Arc<[Key]>)> + use<> {
        let columns = positions(&self.carried[link.parent], &link.parent_columns);
        let chunks = self.rows[link.parent][first_chunk..].to_vec();
        let mut place = self.counts[link.parent] - chunks.iter().map(Rows::len).sum::<usize>();
        let mut keys = chunks.into_iter().flat_map(move |rows| {
            let columns = columns.clone();
            (0..rows.len()).map(move |row| rows.key(row, &columns))
        });
        std::iter::from_fn(move || {
            let list: Arc<[Key]> = keys.by_ref().take(KEYS_AT_ONCE).collect();
            place += list.len();
            (!list.is_empty()).then(|| (place - list.len(), list))
        })
    }

    /// Visits the roots, then the children of whatever each visit adds, until nothing new is added.
    pub fn descend(&mut self, roots: Selection, mut visit: impl FnMut(Step, &mut Self) -> Result<()>) -> Result<()> {
        visit(Step { table: 0, selection: roots, via: None }, self)?;
        let family = self.family;
        let mut followed_chunks = vec![0; family.tables.len()];
        let mut pending = VecDeque::from([0]);
        while let Some(parent) = pending.pop_front() {
            let first_new = std::mem::replace(&mut followed_chunks[parent], self.rows[parent].len());
            let links = family.links_to(parent).filter(|(_, link)| link.follows());
            let lists: Vec<_> = links.map(|(at, link)| (at, link, self.keys_from(link, first_new))).collect();
            for (at, link, lists) in lists {
                let Some(table) = link.member else { continue };
                for (place, keys) in lists {
                    visit(Step { table, selection: link.referrers(keys), via: Some((at, place)) }, self)?;
                    pending.extend((!pending.contains(&table)).then_some(table));
                }
            }
        }
        Ok(())
    }
}

/// `columns`, then those of `more` that it lacks.
pub(crate) fn extended<'c>(columns: &[Column], more: impl IntoIterator<Item = &'c Column>) -> Vec<Column> {
    let mut all = columns.to_vec();
    for column in more {
        all.extend((!all.contains(column)).then(|| column.clone()));
    }
    all
}

pub(crate) fn positions(columns: &[Column], wanted: &[Column]) -> Vec<usize> {
    wanted.iter().filter_map(|column| columns.iter().position(|other| other == column)).collect()
}
