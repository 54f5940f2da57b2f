//! The rows that go from the target before the load: those that match the filters, or that the source lacks.

use std::collections::HashSet;
use std::sync::Arc;

use rowsweep_core::{Column, Condition, Error, Key, KeyMatch, Result, Rows, Selection, Table, hash_values};
use rowsweep_db::{Lock, Query, Session};

use super::Leg;
use super::keys::KeyChecks;
use super::target::Destination;
use crate::Control;
use crate::connection::keys_of;
use crate::spool::Spool;
use crate::sweep::descend::{extended, positions};

const KEYS_AT_ONCE: usize = 50_000;

pub(super) enum Doomed {
    /// By their locators.
    Listed(Spool<Key>),
    /// The table has no key, and is to be refreshed.
    All,
}

impl Doomed {
    pub fn count(&self, session: &mut dyn Session, table: &Arc<Table>) -> Result<u64> {
        match self {
            Self::Listed(locators) => Ok(locators.len()),
            Self::All => session.count(&Selection::new(table, Condition::TRUE)),
        }
    }
}

impl Destination {
    /// The locator, and then what else deciding on a row and deleting it needs.
    fn deciding(&self) -> Vec<Column> {
        extended(
            &self.table.locator,
            self.table.key_columns().iter().chain(self.filters.iter().map(|filter| &filter.column)),
        )
    }

    fn matching(&self, rows: &Rows, columns: &[Column]) -> Result<Rows> {
        let places = positions(columns, &self.filters.iter().map(|filter| filter.column.clone()).collect::<Vec<_>>());
        rows.filter(|row| self.filters.iter().zip(&places).all(|(filter, &at)| filter.matches(rows.value(row, at))))
    }
}

/// Only those `among` some rows.
pub(super) fn doomed(
    leg: &Leg,
    (destination, among): (&Destination, Condition),
    (source, target): (&mut dyn Session, &mut dyn Session),
    control: &Control,
) -> Result<Doomed> {
    let (table, columns, mut doomed) = (&destination.table, destination.deciding(), Spool::default());
    match (destination.is_refresh, &destination.back) {
        (true, None) => return Ok(Doomed::All),
        (false, _) if destination.filters.is_empty() => return Ok(Doomed::Listed(doomed)),
        _ => {}
    }
    let keys = destination.filters.iter().find_map(|filter| filter.narrowing(destination.types_bind));
    target.read(&Query::new(Selection { keys, ..Selection::new(table, among) }, &columns), &mut |rows| {
        control.check()?;
        let mut rows = destination.matching(&rows, &columns)?;
        if let Some(back) = &destination.back {
            let (keys, all) = (rows.project(&positions(&columns, &back.from)), Vec::from_iter(0..back.from.len()));
            let (wanted, mut found) =
                ((0..keys.len()).map(|row| back.key(&keys, row, &all)).collect::<Vec<_>>(), HashSet::new());
            for (part, wanted) in
                leg.parts.iter().flat_map(|part| wanted.chunks(KEYS_AT_ONCE).map(move |wanted| (part, wanted)))
            {
                source.read(
                    &Query::new(part.clone().matching(KeyMatch::own(&back.to, wanted)), &back.to),
                    &mut |theirs| {
                        found.extend(back.hashes(&theirs, &all));
                        Ok(())
                    },
                )?;
            }
            let hashes = back.hashes(&keys, &all);
            rows = rows.filter(|row| !found.contains(&hashes[row]))?;
        }
        keys_of(&rows, table.locator.len()).try_for_each(|locator| doomed.push(locator))
    })?;
    Ok(Doomed::Listed(doomed))
}

/// The rows that are to go, and how many more would but for the `held` ones.
pub(super) fn doomed_unless_held(
    leg: &Leg,
    (destination, held): (&Destination, Option<&Condition>),
    (source, target): (&mut dyn Session, &mut dyn Session),
    control: &Control,
) -> Result<(Doomed, u64)> {
    let Some(held) = held else {
        return Ok((doomed(leg, (destination, Condition::TRUE), (source, target), control)?, 0));
    };
    let spared = match doomed(leg, (destination, held.clone()), (source, target), control)? {
        Doomed::Listed(locators) => locators.len(),
        Doomed::All => target.count(&Selection::new(&destination.table, held.clone()))?,
    };
    if spared > 0 && destination.key.is_empty() {
        return Err(Error::refused(format!(
            "a legal hold protects rows of {} that this would replace, and with no key they would come twice",
            destination.table.name
        )));
    }
    Ok((doomed(leg, (destination, held.clone().not_true()), (source, target), control)?, spared))
}

/// Returns how many rows went, and their keys.
pub(super) fn delete(
    doomed: Doomed,
    destination: &Destination,
    session: &mut dyn Session,
    checks: &mut KeyChecks,
    control: &Control,
) -> Result<(u64, Vec<Rows>)> {
    let table = &destination.table;
    let Doomed::Listed(mut locators) = doomed else {
        let all = Selection::new(table, Condition::TRUE);
        checks.before_deleting(session, &all, &|_| true)?;
        return Ok((session.delete_unseen(&[all])?.iter().sum(), Vec::new()));
    };
    // A row may refer to another of its table, as long as both go.
    let mut going = HashSet::new();
    if checks.refers_to_itself(table) {
        for _ in 0..locators.len() {
            let locator = locators.pop()?.ok_or_else(|| Error::store("a temporary file ended early"))?;
            going.insert(hash_values(locator.iter().map(|value| value.borrowed()), &mut Vec::new()));
            locators.push(locator)?;
        }
    }
    let (columns, mut deleted, mut keys) = (destination.deciding(), 0, Vec::new());
    while !locators.is_empty() {
        control.check()?;
        let (listed, mut still) = (Selection::located(table, locators.pop_many(KEYS_AT_ONCE)?), Vec::new());
        session.read(
            &Query::new(listed, &columns).locking(table.privileges.lock_rows.then_some(Lock::Exclusive)),
            &mut |rows| {
                let rows = destination.matching(&rows, &columns)?;
                still.extend(keys_of(&rows, table.locator.len()));
                keys.extend((!table.key.is_empty()).then(|| rows.project(&positions(&columns, &table.key_columns()))));
                Ok(())
            },
        )?;
        let still = Selection::located(table, still);
        checks.before_deleting(session, &still, &|locator| going.contains(&locator))?;
        deleted += session.delete_unseen(&[still])?.iter().sum::<u64>();
    }
    Ok((deleted, keys))
}
