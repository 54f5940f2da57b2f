//! Finds out which files the rows in a database name.

use std::collections::HashSet;
use std::path::Path;

use rowsweep_core::{Condition, Key, KeyMatch, Owner, Result, Selection, ancestry};
use rowsweep_db::{Query, Transaction};

use crate::connection::Connection;

const KEYS_AT_ONCE: usize = 50_000;

/// Whether only the row with the same key can name what a row of the first owner did.
pub(super) fn key_decides(owners: &[Owner]) -> bool {
    let [owner] = owners else { return false };
    let is_apart = |at: usize| owner.content[..at].iter().all(|other| !other.may_meet(&owner.content[at]));
    (0..owner.content.len()).all(is_apart)
        && owner.content.iter().all(|content| content.template.spells_key(&owner.table))
}

/// Calls `visit` with the whole name of everything that the owners' rows name, but for those that are stamped.
/// With `keys`, it looks only at those rows.
pub(super) fn each_claim(
    connection: &mut Connection,
    owners: &[Owner],
    keys: Option<&[Key]>,
    mut visit: impl FnMut(&str),
) -> Result<()> {
    for owner in owners {
        let (columns, unstamped) = (owner.columns(), owner.stamp.clone().map_or(Condition::TRUE, Condition::Undated));
        let all = Selection::new(&owner.table, unstamped);
        let selections = keys.map_or(vec![all.clone()], |keys| {
            keys.chunks(KEYS_AT_ONCE)
                .map(|keys| all.clone().matching(KeyMatch::own(&owner.table.key_columns(), keys)))
                .collect()
        });
        for selection in selections {
            connection.transact(&Transaction::reading(std::slice::from_ref(&owner.table)), |session| {
                session.read(&Query::new(selection, &columns), &mut |rows| {
                    let names = owner
                        .content
                        .iter()
                        .flat_map(|content| (0..rows.len()).filter_map(|row| content.reach(&columns, &rows, row)));
                    for name in names {
                        visit(&name);
                        // What a link leads to is the row's too.
                        let real = name.starts_with('/').then(|| std::fs::canonicalize(&name).ok()).flatten();
                        real.as_deref()
                            .and_then(Path::to_str)
                            .filter(|real| *real != name)
                            .into_iter()
                            .for_each(&mut visit);
                    }
                    Ok(())
                })
            })?;
        }
    }
    Ok(())
}

/// Those of some whole names, and of the folders that they are in, that a row names.
pub(super) struct Claims(HashSet<String>);

impl Claims {
    pub fn find(connection: &mut Connection, owners: &[Owner], keys: Option<&[Key]>, names: &[String]) -> Result<Self> {
        let (mut wanted, mut claimed) = (HashSet::new(), HashSet::new());
        names.iter().for_each(|name| _ = ancestry(name).all(|name| wanted.insert(name)));
        each_claim(connection, owners, keys, |name| claimed.extend(wanted.contains(name).then(|| name.to_owned())))?;
        Ok(Self(claimed))
    }

    /// Whether a row names it, or a folder that it is in.
    pub fn cover(&self, name: &str) -> bool {
        !self.0.is_empty() && ancestry(name).any(|name| self.0.contains(name))
    }
}
