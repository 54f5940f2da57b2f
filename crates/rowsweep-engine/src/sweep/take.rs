//! Takes families out of the database, by either protocol, or reads them, and hands their rows to a keeper.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rowsweep_core::{Condition, Error, ErrorKind, Family, KeyMatch, Result, Rows, Selection, Value, dependency_order};
use rowsweep_db::{Lock, Query, Session};

use super::descend::{Reached, extended, positions};
use super::survey::Survey;
use crate::connection::keys_of;
use crate::keeper::Keeping;

/// A batch is only given up as too large once it has shown this much data.
const LARGE_BYTES: usize = 4 << 20;

pub(crate) struct Take<'a> {
    family: &'a Family,
    pub keeping: Box<dyn Keeping + 'a>,
    wants_rows: bool,
    /// For each table.
    pub rows: Vec<u64>,
    pub times: Vec<Duration>,
    /// For each link that detaches.
    pub detached: Vec<u64>,
    pub bytes: usize,
    /// When to give up a batch that turns out too large, if it can be made smaller.
    pub deadline: Option<Instant>,
    pub most_bytes: usize,
}

/// What a read of families covered.
pub(crate) struct Read<'a> {
    pub reached: Reached<'a>,
    steps: Vec<(usize, Selection)>,
    /// The rows that can be reached in more than one way.
    pub shared_rows: HashSet<u128>,
}

impl<'a> Take<'a> {
    pub fn new(family: &'a Family, keeping: Box<dyn Keeping + 'a>, wants_rows: bool) -> Self {
        let tables = family.tables.len();
        Self {
            family,
            keeping,
            wants_rows,
            rows: vec![0; tables],
            times: vec![Duration::ZERO; tables],
            detached: vec![0; family.detaching().count()],
            bytes: 0,
            deadline: None,
            most_bytes: usize::MAX,
        }
    }

    pub fn receipt(&mut self, proof: rowsweep_store::Proof) -> Result<crate::keeper::Receipt<'_>> {
        self.keeping.receipt(&[&self.rows[..], &self.detached].concat(), proof)
    }

    pub fn start_over(&mut self) {
        self.keeping.start_over();
        self.rows.fill(0);
        self.detached.fill(0);
        self.bytes = 0;
    }

    fn hand_over(&mut self, table: usize, rows: &Rows) -> Result<()> {
        self.rows[table] += rows.len() as u64;
        self.bytes += rows.bytes();
        let is_late = self.bytes > LARGE_BYTES && self.deadline.is_some_and(|deadline| Instant::now() > deadline);
        if is_late || self.bytes > self.most_bytes {
            return Err(Error::new(ErrorKind::TooSlow, "the batch grew too large"));
        }
        if self.wants_rows && !rows.is_empty() { self.keeping.put(table, rows) } else { Ok(()) }
    }

    fn timed<T>(&mut self, table: usize, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let outcome = work(self);
        self.times[table] += start.elapsed();
        outcome.map_err(|error| error.on_table(&self.family.tables[table].name))
    }

    /// Deletes rows. What is archived is what the DELETE returned, so no write can slip in between.
    fn delete(
        &mut self,
        session: &mut dyn Session,
        table: usize,
        selection: Selection,
        mut reached: Option<&mut Reached>,
    ) -> Result<()> {
        let columns = match &reached {
            _ if self.wants_rows => selection.table.columns.clone(),
            Some(reached) => reached.carried(table).to_vec(),
            None => Vec::new(),
        };
        self.timed(table, |take| {
            if columns.is_empty() {
                take.rows[table] += session.delete_unseen(&[selection])?.iter().sum::<u64>();
                return Ok(());
            }
            session.delete(&selection, &columns, &mut |rows| {
                reached.iter_mut().for_each(|reached| reached.add(table, &columns, &rows));
                take.hand_over(table, &rows)
            })
        })
    }

    /// Keys off: parents go first, so no new child can arrive. No cascade fires, and cycles need no special case.
    pub fn parents_first(&mut self, session: &mut dyn Session, roots: Selection) -> Result<Reached<'a>> {
        let mut reached = Reached::new(self.family, false);
        reached.descend(roots, |step, reached| self.delete(session, step.table, step.selection, Some(reached)))?;
        Ok(reached)
    }

    /// Keys on: deletes what a survey has locked, children first, so that the database finds nothing to cascade to.
    pub fn children_first(&mut self, session: &mut dyn Session, survey: &Survey, triggers_fire: bool) -> Result<()> {
        let family = self.family;
        let parent_to_child = family.links.iter().filter_map(|link| Some((link.parent, link.member?)));
        let mut cycles = dependency_order(family.tables.len(), parent_to_child);
        cycles.iter_mut().for_each(|tables| tables.retain(|&table| survey.reached.count(table) > 0));
        // Locked rows may as well be read first. They must be if a child's trigger could change them before their own
        // DELETE, or if their tables refer to each other, and so go in one statement that can't return them all.
        let is_read_first = |tables: &[usize]| triggers_fire || tables.len() > 1;
        let wants_rows = self.wants_rows;
        for &table in cycles.iter().filter(|tables| wants_rows && is_read_first(tables)).flatten() {
            session.read(&Query::new(survey.selection(table), &family.tables[table].columns), &mut |rows| {
                self.hand_over(table, &rows)
            })?;
        }
        for (table, selection) in &survey.leaves {
            self.delete(session, *table, selection.clone(), None)?;
        }
        for tables in cycles.iter().filter(|tables| !tables.is_empty()) {
            if is_read_first(tables) {
                let selections: Vec<Selection> = tables.iter().map(|&table| survey.selection(table)).collect();
                tables
                    .iter()
                    .zip(self.timed(tables[0], |_| session.delete_unseen(&selections))?)
                    .for_each(|(&table, deleted)| self.rows[table] = deleted);
            } else {
                self.delete(session, tables[0], survey.selection(tables[0]), None)?;
            }
        }
        Ok(())
    }

    /// Hands over the references that staying rows have to the `going` ones. With `clears`, they become NULL.
    pub fn detach(&mut self, session: &mut dyn Session, going: &Reached, clears: bool) -> Result<()> {
        for (at, link) in self.family.detaching().enumerate() {
            let (columns, key, cleared) = (link.detached_table().columns, link.child.key_columns(), link.cleared());
            let (own_key, nulls) =
                (Vec::from_iter(0..key.len()), Vec::from_iter(cleared.iter().map(|column| (column, Value::Null))));
            let going_too: HashSet<u128> = link
                .member
                .iter()
                .flat_map(|&table| going.keys_of(table))
                .flat_map(|keys| keys.hashes(&own_key))
                .collect();
            for (_, parents) in going.keys(link) {
                let mut staying = Vec::new();
                session.read(
                    &Query::new(link.referrers(parents), &columns).locking(clears.then_some(Lock::Exclusive)),
                    &mut |rows| {
                        let hashes = rows.hashes(&own_key);
                        staying.push(rows.filter(|row| !going_too.contains(&hashes[row]))?);
                        Ok(())
                    },
                )?;
                for rows in staying.iter().filter(|rows| !rows.is_empty()) {
                    let found = Selection::new(&link.child, Condition::TRUE)
                        .matching(KeyMatch::own(&key, Vec::from_iter(keys_of(rows, key.len()))));
                    if clears && session.update(&found, &nulls)? != rows.len() as u64 {
                        return Err(Error::new(
                            ErrorKind::Referenced,
                            format!("{} refers to them, and could not be detached", link.relation),
                        ));
                    }
                    (self.detached[at], self.bytes) =
                        (self.detached[at] + rows.len() as u64, self.bytes + rows.bytes());
                    self.wants_rows.then(|| self.keeping.put(self.family.tables.len() + at, rows)).transpose()?;
                }
            }
        }
        Ok(())
    }

    /// Reads families, each row once, but for the shared rows that are `already_read`.
    pub fn read(
        &mut self,
        session: &mut dyn Session,
        roots: Selection,
        already_read: &HashSet<u128>,
    ) -> Result<Read<'a>> {
        let (mut reached, mut steps, mut shared_rows) = (Reached::new(self.family, false), Vec::new(), HashSet::new());
        reached.descend(roots, |step, reached| {
            let (at, table) = (step.table, step.selection.table.clone());
            let is_shared = self.family.is_shared(at);
            let columns = extended(&table.columns, table.locator.iter().filter(|_| is_shared));
            let own_columns: Vec<usize> = (0..table.columns.len()).collect();
            steps.push((at, step.selection.clone()));
            self.timed(at, |take| {
                session.read(&Query::new(step.selection, &columns), &mut |mut rows| {
                    if is_shared {
                        let ids =
                            rows.hashes(&positions(&columns, &table.locator)).into_iter().map(|hash| hash ^ at as u128);
                        let is_new: Vec<bool> =
                            ids.map(|id| !already_read.contains(&id) && shared_rows.insert(id)).collect();
                        rows = rows.filter(|row| is_new[row])?.project(&own_columns);
                    }
                    reached.add(at, &table.columns, &rows);
                    take.hand_over(at, &rows)
                })
            })
        })?;
        Ok(Read { reached, steps, shared_rows })
    }

    /// Deletes what was read earlier. The caller knows that nothing has changed since.
    pub fn as_read(&mut self, session: &mut dyn Session, read: Read<'a>) -> Result<Reached<'a>> {
        self.rows.fill(0);
        for (table, selection) in read.steps {
            self.rows[table] += self.timed(table, |_| session.delete_unseen(&[selection]))?.iter().sum::<u64>();
        }
        Ok(read.reached)
    }
}
