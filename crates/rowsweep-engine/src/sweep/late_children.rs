//! A relation with no foreign key has no lock behind it, so a child can arrive after its parent left. We can't stop
//! that. We look for such rows at the end, and report them.

use std::collections::BTreeMap;

use rowsweep_core::{Cause, Family, Key, Origin, Result};
use rowsweep_db::Transaction;

use super::descend::Reached;
use crate::connection::Connection;
use crate::spool::Spool;
use crate::tally::Tally;

const KEYS_AT_ONCE: usize = 100_000;

/// For each such link, the keys of the parents that have left.
#[derive(Default)]
pub(super) struct LateChildren(BTreeMap<usize, Spool<Key>>);

impl LateChildren {
    pub fn watch(&mut self, family: &Family, taken: &Reached) -> Result<()> {
        for (at, link) in family.links.iter().enumerate().filter(|(_, link)| link.relation.origin != Origin::ForeignKey)
        {
            let spool = self.0.entry(at).or_default();
            taken.keys(link).try_for_each(|(_, keys)| keys.iter().try_for_each(|key| spool.push(key.clone())))?;
        }
        Ok(())
    }

    pub fn report(&mut self, connection: &mut Connection, family: &Family, tally: &Tally) -> Result<()> {
        for (&at, keys) in &mut self.0 {
            let link = &family.links[at];
            while !keys.is_empty() {
                let late = link.referrers(keys.pop_many(KEYS_AT_ONCE)?.into());
                let count = connection
                    .transact(&Transaction::reading(std::slice::from_ref(&link.child)), |session| {
                        session.count(&late)
                    })?;
                let why = format!(
                    "they arrived after their row of {} had left, which no foreign key on {} prevents. Restore those rows, or sweep these.",
                    link.relation.parent, link.relation,
                );
                tally.stay(&link.child.name, Cause::LateChild, why, count);
            }
        }
        Ok(())
    }
}
