//! Removes the folders that match a content path, that no row owns, and that have lain untouched for long.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rowsweep_core::words::counted;
use rowsweep_core::{
    ContentPath, Error, Kind, Note, Owner, PruneSpec, Result, RowCounts, RowsBuilder, RuleSpec, Value, ancestry,
};
use rowsweep_db::Database;
use rowsweep_store::content::{Listing, Root, open_root};

use super::claims::each_claim;
use super::resolve_owners;
use crate::connection::{Connection, lock_job};
use crate::spool::Spool;
use crate::tally::Trouble;
use crate::{Context, Control, Deleting, Tally};

/// The table is read once for so many folders.
const FOLDERS_PER_SCAN: usize = 200_000;

pub struct Pruning {
    owners: Vec<Owner>,
    orphans: Vec<Orphans>,
}

/// Those of one content path.
struct Orphans {
    content: ContentPath,
    root: Box<dyn Root>,
    cutoff: Timestamp,
    folders: Spool<String>,
    count: u64,
    files: u64,
}

pub fn plan_pruning(spec: &PruneSpec, database: &dyn Database, control: &Control) -> Result<Pruning> {
    let mut connection = Connection::new(database, control)?;
    let mut owners = resolve_owners(&spec.owners, &connection.session.describe()?, database, &TimeZone::UTC)?;
    // A folder that a stamped row names is no orphan either.
    owners.iter_mut().for_each(|owner| owner.stamp = None);
    let mut orphans = Vec::new();
    for (content, age) in owners[0].content.iter().zip(&spec.orphan_after).filter(|(_, age)| age.is_some()) {
        let cutoff = RuleSpec { older_than: age.clone(), ..RuleSpec::default() }
            .cutoff(Timestamp::now())?
            .unwrap_or(Timestamp::MIN);
        let root = open_root(&content.root)?;
        let mut found =
            Orphans { content: content.clone(), root, cutoff, folders: Spool::default(), count: 0, files: 0 };
        let (all, unowned) = found.search(&mut connection, &owners, control)?;
        if found.count > 0 && 100.0 * unowned as f64 > spec.most_orphans_percent * all as f64 {
            let table = &owners[0].table.name;
            return Err(Error::refused(format!(
                "no row of {table} in {} owns {unowned} of the {} that match {content}",
                database.identity().label,
                counted(all, "folder")
            ))
            .remedy(
                "That is usually the wrong database. If it is the right one, raise the policy's max_orphan_percent.",
            ));
        }
        orphans.push(found);
    }
    Ok(Pruning { owners, orphans })
}

/// Those of some folders that no row names, nor anything in them or around them.
fn unowned(connection: &mut Connection, owners: &[Owner], root: &str, folders: Vec<String>) -> Result<Vec<String>> {
    let whole: Vec<String> = folders.iter().map(|path| format!("{root}/{path}")).collect();
    let (own, around): (HashSet<&str>, HashSet<&str>) =
        (whole.iter().map(String::as_str).collect(), whole.iter().flat_map(|name| ancestry(name).skip(1)).collect());
    let mut owned = HashSet::new();
    each_claim(connection, owners, None, |name| {
        owned.extend(around.get(name).into_iter().chain(ancestry(name).find_map(|name| own.get(name))).copied())
    })?;
    Ok(folders
        .into_iter()
        .zip(&whole)
        .filter(|(_, name)| !ancestry(name).any(|name| owned.contains(name)))
        .map(|(path, _)| path)
        .collect())
}

impl Orphans {
    /// What is in a folder, if none of it has changed since the cutoff.
    fn if_old(&self, path: &str) -> Result<Option<Listing>> {
        let listing = self.root.list(path)?;
        let newest =
            listing.files.iter().map(|file| file.modified).chain(listing.folders.iter().map(|(_, time)| *time)).max();
        Ok(newest.is_some_and(|newest| newest < self.cutoff).then_some(listing))
    }

    /// Returns how many folders match, and how many of them no row owns, old or not.
    fn search(&mut self, connection: &mut Connection, owners: &[Owner], control: &Control) -> Result<(u64, u64)> {
        let (mut pending, mut matches, mut counts) = (vec![(String::new(), 0)], Vec::new(), (0, 0));
        while let Some((parent, level)) = pending.pop() {
            control.check()?;
            let template = &self.content.template;
            for name in self
                .root
                .folders_in(&parent)?
                .into_iter()
                .filter(|name| template.could_be(level, name, &owners[0].table))
            {
                let path = if parent.is_empty() { name } else { format!("{parent}/{name}") };
                if level + 1 == template.depth() { matches.push(path) } else { pending.push((path, level + 1)) }
            }
            while matches.len() >= FOLDERS_PER_SCAN || pending.is_empty() && !matches.is_empty() {
                let some = matches.split_off(matches.len().saturating_sub(FOLDERS_PER_SCAN));
                counts.0 += some.len() as u64;
                for path in unowned(connection, owners, &self.content.root, some)? {
                    counts.1 += 1;
                    if let Some(listing) = self.if_old(&path)? {
                        (self.count, self.files) = (self.count + 1, self.files + listing.files.len() as u64);
                        self.folders.push(path)?;
                    }
                }
            }
        }
        Ok(counts)
    }

    fn rule(&self) -> String {
        format!("folders {} that no row owns, untouched since {}", self.content, self.cutoff.strftime("%F %R UTC"))
    }

    /// Removes some folders, under one entry of the audit.
    fn remove(&self, paths: &[String], owner: &Owner, Context { control, tally, auditor, .. }: Context) -> Result<()> {
        let (mut keys, table) = (RowsBuilder::new([Kind::Text]), &owner.table.name);
        for path in paths {
            keys.push_row([Value::text(path.as_str())]);
        }
        let keys = keys.finish()?.into_iter().collect();
        let entry = auditor.intend(Deleting {
            from: &self.content.root,
            table,
            rule: &self.rule(),
            keys,
            roots: paths.len() as u64,
            rows: 0,
        })?;
        for path in paths {
            control.check()?;
            let Some(listing) = self.if_old(path)? else { continue };
            for file in &listing.files {
                self.root.remove(&file.path)?;
                tally.count_files(|files| {
                    (files.removed, files.bytes_removed) = (files.removed + 1, files.bytes_removed + file.bytes)
                });
            }
            listing.untouchable.iter().for_each(|path| tally.trouble(table, Trouble::Untouchable, path));
            self.root.remove_empty(&listing.folders.iter().map(|(path, _)| path.as_str()).collect::<Vec<_>>())?;
            control.advance(1, 0);
        }
        let around: BTreeSet<&str> = paths.iter().flat_map(|path| ancestry(path).skip(1)).collect();
        self.root.remove_empty(&around.into_iter().rev().collect::<Vec<_>>())?;
        auditor.conclude(entry, true)
    }
}

impl Pruning {
    /// Tallies what it would remove.
    pub fn forecast(&self, tally: &Tally) {
        tally.count_files(|files| files.removed += self.orphans.iter().map(|orphans| orphans.files).sum::<u64>());
        let described = self
            .orphans
            .iter()
            .map(|orphans| format!("{} among the {}.", counted(orphans.count, "orphan"), orphans.rule()));
        tally.note(Note::new("orphans", described.collect::<Vec<_>>().join(" ")));
    }

    pub fn prune(mut self, database: &dyn Database, context: Context) -> Result<()> {
        let owner = &self.owners[0];
        let _lock = lock_job(database, &owner.table.name, context.control)?;
        context.tally.add(&owner.table.name, RowCounts::default(), Default::default());
        context.control.expect(self.orphans.iter().map(|orphans| orphans.count).sum());
        let mut connection = Connection::new(database, context.control)?;
        for orphans in &mut self.orphans {
            while !orphans.folders.is_empty() {
                // A row may have come since the plan.
                let paths = unowned(
                    &mut connection,
                    &self.owners,
                    &orphans.content.root,
                    orphans.folders.pop_many(FOLDERS_PER_SCAN)?,
                )?;
                paths.chunks(10_000).try_for_each(|paths| orphans.remove(paths, owner, context))?;
            }
        }
        Ok(())
    }
}
