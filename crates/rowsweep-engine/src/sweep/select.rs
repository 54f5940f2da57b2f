//! Finds the due roots, outside any lock. What it finds is only a hint: the take checks the rule again.

use std::collections::VecDeque;
use std::sync::Arc;

use rowsweep_core::{Clock, Column, Condition, Key, Result, Rule, Selection, Table};
use rowsweep_db::{Query, Session, Transaction};

use crate::connection::{Connection, keys_of, read_keys};
use crate::spool::Spool;

/// How many rows one statement of a walk looks at. Every worker waits for the first, so that one is short.
const FIRST_PAGE_ROWS: u64 = 6250;
const PAGE_ROWS: u64 = 100_000;
/// Above this share of due rows, walking the key beats the rule's index: it touches each page once.
const DENSE: f64 = 0.1;

/// How the due roots are found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// Bounded ranges of the locator.
    ByLocator,
    /// Bounded ranges of the index on the rule's time column.
    ByTime,
    /// One statement.
    AtOnce,
}

impl Route {
    /// `indexed` and `share` are what the database expects of the rule.
    pub fn choose(rule: &Rule, root: &Table, indexed: bool, share: f64) -> Self {
        let time_is_indexed = rule.age().is_some_and(|age| root.is_indexed(&[age.clock.column.name]));
        let sparse = share < DENSE || !root.locator_has_order;
        match () {
            () if rule.keep_last.is_some() => Self::AtOnce,
            () if sparse && time_is_indexed => Self::ByTime,
            () if sparse && indexed || !root.locator_has_order => Self::AtOnce,
            () => Self::ByLocator,
        }
    }
}

/// Part of a walk: after one key, up to another.
type Stretch = (Option<Key>, Option<Key>);

pub(crate) struct Candidates {
    due: Selection,
    /// The columns that are walked, none for [`Route::AtOnce`], and the rows that the walk covers.
    walked: Vec<Column>,
    covered: Condition,
    order: Vec<Column>,
    oldest_first: Option<Clock>,
    stretches: VecDeque<Stretch>,
    page_rows: u64,
    most_per_page: Option<u64>,
    found: Spool<Key>,
    /// By locator, every due root up to this one has been handed out.
    pub reached: Option<Key>,
}

impl Candidates {
    pub fn new(rule: &Rule, root: &Arc<Table>, route: Route) -> Self {
        let (walked, covered) = match (route, rule.age()) {
            (Route::ByLocator, _) => (root.locator.clone(), Condition::TRUE),
            (Route::ByTime, Some(age)) => {
                (vec![age.clock.column.clone()], Condition::RoughlyBefore(age.clock, age.cutoff))
            }
            _ => (Vec::new(), Condition::TRUE),
        };
        let slice = rule.slice.as_ref().filter(|_| route == Route::ByLocator);
        // With --keep-last, a batch that spans few groups has few rows to rank.
        let groups = rule.keep_last.iter().flat_map(|keep| keep.per.clone());
        Self {
            due: rule.due(root),
            walked,
            covered,
            order: groups.chain(root.locator.clone()).collect(),
            oldest_first: None,
            stretches: [slice.map_or((None, None), |slice| (slice.after.clone(), slice.up_to.clone()))].into(),
            page_rows: FIRST_PAGE_ROWS,
            most_per_page: None,
            found: Spool::default(),
            reached: None,
        }
    }

    /// For a look at the first `most` roots, of which a page then reads no more than it needs.
    pub fn sampling(self, most: u64) -> Self {
        Self { page_rows: (4 * most).min(PAGE_ROWS), most_per_page: Some(most + 1), ..self }
    }

    /// For [`Route::AtOnce`].
    pub fn oldest_first(self, clock: Clock) -> Self {
        Self { oldest_first: Some(clock), ..self }
    }

    /// Starts after `cursor`. With `wrap`, what lies before it comes last.
    pub fn resume(&mut self, cursor: Key, wrap: bool) {
        self.stretches =
            [(Some(cursor.clone()), None)].into_iter().chain(wrap.then(|| (None, Some(cursor.clone())))).collect();
        self.reached = Some(cursor);
    }

    pub fn is_exhausted(&self) -> bool {
        self.stretches.is_empty() && self.found.is_empty()
    }

    /// Up to `most` more roots, and fewer only at the end or if `has_time` says to stop looking.
    pub fn next(&mut self, connection: &mut Connection, most: usize, has_time: impl Fn() -> bool) -> Result<Vec<Key>> {
        let mut roots = self.found.pop_many(most)?;
        while roots.len() < most && has_time() {
            let Some(stretch) = self.stretches.pop_front() else { break };
            self.reached = stretch.0.clone();
            let table = [self.due.table.clone()];
            connection.transact(&Transaction::reading(&table), |session| self.read_page(session, stretch))?;
            roots.extend(self.found.pop_many(most - roots.len())?);
        }
        match self.stretches.front() {
            Some((after, _)) if self.found.is_empty() => self.reached = after.clone(),
            _ => self.reached = roots.last().cloned().or(self.reached.take()),
        }
        Ok(roots)
    }

    fn within(&self, (after, up_to): &Stretch) -> Condition {
        Condition::between(&self.walked, after.clone(), up_to.clone())
    }

    fn read_page(&mut self, session: &mut dyn Session, mut stretch: Stretch) -> Result<()> {
        if !self.walked.is_empty() {
            let ahead = Selection::new(&self.due.table, self.within(&stretch).and(self.covered.clone()));
            let query = Query::new(ahead, &self.walked).ordered(&self.walked).window(self.page_rows - 1, 1);
            if let Some(page_end) = read_keys(session, &query)?.pop() {
                let rest = (Some(page_end.clone()), stretch.1.replace(page_end));
                self.stretches.push_front(rest);
            }
            if self.most_per_page.is_none() {
                self.page_rows = (2 * self.page_rows).min(PAGE_ROWS);
            }
        }
        // The range goes first: of two bounds on one column, SQLite seeks by the first.
        let due = Selection { filter: self.within(&stretch).and(self.due.filter.clone()), ..self.due.clone() };
        let query = Query::new(due, &self.due.table.locator);
        let query = match self.most_per_page {
            Some(most) => query.window(0, most),
            None => Query { oldest_first: self.oldest_first.clone(), ..query.ordered(&self.order) },
        };
        session.read(&query, &mut |rows| keys_of(&rows, rows.width()).try_for_each(|key| self.found.push(key)))
    }
}
