//! Removes files by the intents that batches left. It needs no word on whether a batch committed: the files of one
//! that did not are still named by their rows.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;

use rowsweep_core::{ContentPath, Error, Key, Owner, Result, ancestry};
use rowsweep_store::content::{FileInfo, Listing};
use rowsweep_store::parallel;
use serde::{Deserialize, Serialize};

use super::Files;
use super::claims::{Claims, key_decides};
use crate::connection::Connection;
use crate::tally::Trouble;

/// Where any row may name a file, finding out reads the whole table, so that is done for so many paths at once.
const PATHS_PER_SCAN: usize = 50_000;
const INTENTS_PER_FLUSH: usize = 50;

#[derive(Serialize, Deserialize)]
pub(super) struct Intent {
    pub content: Vec<ContentPath>,
    pub doomed: Vec<Doomed>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Doomed {
    pub key: Key,
    pub content: usize,
    pub path: String,
    /// If set, only these files may go, and only as they were.
    pub archived: Option<Vec<FileInfo>>,
}

impl Intent {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(postcard::to_stdvec(self).map_err(io::Error::other)?)
    }
}

impl Files<'_> {
    /// Removes the files of the batches that have committed, once that is worth it.
    pub fn remove_ready(&self, connection: &mut Connection, is_urgent: bool) -> Result<()> {
        let mut ready = self.ready.lock();
        if !is_urgent && !key_decides(self.owners) && ready.1 < PATHS_PER_SCAN {
            return Ok(());
        }
        let (intents, _) = std::mem::take(&mut *ready);
        drop(ready);
        self.carry_out(connection, &intents)?;
        if self.done.lock().len() < INTENTS_PER_FLUSH { Ok(()) } else { self.forget_done() }
    }

    /// Carries out every intent on the table, this job's or an earlier one's. No batch of this job may be open.
    pub fn remove_all(&self) -> Result<()> {
        *self.ready.lock() = Default::default();
        self.forget_done()?;
        let intents = self.context.notebook.list(&self.topic())?;
        if intents.is_empty() {
            return Ok(());
        }
        let mut connection = Connection::new(self.database, self.context.control)?;
        // A dead job's last commit may still be on its way.
        self.owners.iter().try_for_each(|owner| connection.session.wait_for_batches(&owner.table.name))?;
        self.carry_out(&mut connection, &intents).and_then(|()| self.forget_done())
    }

    fn carry_out(&self, connection: &mut Connection, numbers: &[u64]) -> Result<()> {
        let notebook = self.context.notebook;
        let mut loaded: Vec<(u64, Intent)> = Vec::new();
        for (at, &number) in numbers.iter().enumerate() {
            let unreadable = |error| Error::store(format!("the catalog's note {number} is unreadable: {error}"));
            loaded.push((number, postcard::from_bytes(&notebook.get(number)?).map_err(unreadable)?));
            if at + 1 < numbers.len()
                && loaded.iter().map(|(_, intent)| intent.doomed.len()).sum::<usize>() < PATHS_PER_SCAN
            {
                continue;
            }
            fail::fail_point!("before-file-removal");
            let intents = std::mem::take(&mut loaded);
            let unfinished = self.remove(connection, &intents)?;
            fail::fail_point!("after-file-removal");
            self.done
                .lock()
                .extend(intents.iter().map(|(number, _)| *number).filter(|number| !unfinished.contains(number)));
        }
        Ok(())
    }

    /// Drops the intents that have been carried out. Until the removals are durable, a power cut would need them.
    fn forget_done(&self) -> Result<()> {
        let done = std::mem::take(&mut *self.done.lock());
        if !done.is_empty() {
            self.roots.lock().values().try_for_each(|root| root.flush())?;
        }
        done.into_iter().try_for_each(|number| self.context.notebook.remove(number))
    }

    /// Those who may name the files. A policy may have changed its paths since it left an intent.
    fn claimants(&self, intents: &[(u64, Intent)]) -> Result<Vec<Owner>> {
        let mut owners = self.owners.to_vec();
        for (_, Intent { content, .. }) in intents {
            if !owners.iter().any(|owner| owner.content == *content) {
                content
                    .iter()
                    .try_for_each(|content| content.template.clone().resolve(&self.owner().table).map(drop))?;
                owners.push(Owner { content: content.clone(), ..self.owner().clone() });
            }
        }
        Ok(owners)
    }

    /// Returns the intents that have a file that would not go.
    fn remove(&self, connection: &mut Connection, intents: &[(u64, Intent)]) -> Result<HashSet<u64>> {
        let (tally, table) = (self.context.tally, &self.owner().table.name);
        let mut by_root: BTreeMap<&str, Vec<(u64, &Doomed)>> = BTreeMap::new();
        for (number, intent) in intents {
            for doomed in &intent.doomed {
                by_root.entry(&intent.content[doomed.content].root).or_default().push((*number, doomed));
            }
        }
        let (mut listed, mut names) = (Vec::new(), Vec::new());
        for (location, doomed) in &by_root {
            let root = self.root(location)?;
            let listings = parallel::map(root.threads(), doomed, |(_, doomed)| {
                self.context.control.check().and_then(|()| root.list(&doomed.path))
            })?;
            let paths = listings.iter().flat_map(|listing| {
                listing.files.iter().map(|file| &file.path).chain(listing.folders.iter().map(|(path, _)| path))
            });
            names.extend(
                paths.chain(doomed.iter().map(|(_, doomed)| &doomed.path)).map(|path| format!("{location}/{path}")),
            );
            listed.push((root, listings));
        }
        let owners = self.claimants(intents)?;
        let keys: Option<Vec<Key>> =
            key_decides(&owners).then(|| by_root.values().flatten().map(|(_, doomed)| doomed.key.clone()).collect());
        let claims = Claims::find(connection, &owners, keys.as_deref(), &names)?;

        let mut unfinished = HashSet::new();
        for ((location, doomed), (root, listings)) in by_root.iter().zip(&listed) {
            let whole = |path: &str| format!("{location}/{path}");
            let mut going = Vec::new();
            for (file, number, is_safe) in safety(doomed, listings) {
                match (claims.cover(&whole(&file.path)), is_safe) {
                    (true, _) => tally.count_files(|files| files.shared += 1),
                    (false, false) => tally.trouble(table, Trouble::Changed, &whole(&file.path)),
                    (false, true) => going.push((file, number)),
                }
            }
            let outcomes = parallel::map(root.threads(), &going, |(file, _)| {
                self.context.control.check().map(|()| root.remove(&file.path))
            })?;
            for ((file, number), outcome) in going.into_iter().zip(outcomes) {
                match outcome {
                    Ok(()) => tally.count_files(|files| {
                        (files.removed, files.bytes_removed) = (files.removed + 1, files.bytes_removed + file.bytes)
                    }),
                    Err(error) => {
                        tally.trouble(table, Trouble::Irremovable, &error.message);
                        unfinished.insert(number);
                    }
                }
            }
            let inside = listings.iter().flat_map(|listing| &listing.folders).map(|(path, _)| path.as_str());
            let folders: BTreeSet<&str> =
                inside.chain(doomed.iter().flat_map(|(_, doomed)| ancestry(&doomed.path).skip(1))).collect();
            root.remove_empty(
                &folders.into_iter().rev().filter(|path| !claims.cover(&whole(path))).collect::<Vec<_>>(),
            )?;
        }
        Ok(unfinished)
    }
}

/// Each file once, with an intent that names it, and whether one of them lets it go as it now is.
fn safety<'a>(
    doomed: &[(u64, &Doomed)],
    listings: &'a [Listing],
) -> impl Iterator<Item = (&'a FileInfo, u64, bool)> + use<'a> {
    let mut files: BTreeMap<&str, (&FileInfo, u64, bool)> = BTreeMap::new();
    for (&(number, doomed), listing) in doomed.iter().zip(listings) {
        let archived: Option<HashMap<&str, &FileInfo>> =
            doomed.archived.as_ref().map(|files| files.iter().map(|file| (file.path.as_str(), file)).collect());
        for file in &listing.files {
            let is_safe = archived.as_ref().is_none_or(|archived| archived.get(file.path.as_str()) == Some(&file));
            files.entry(&file.path).or_insert((file, number, false)).2 |= is_safe;
        }
    }
    files.into_values()
}
