//! The end of an erasure: nothing is left that the log does not name, and a certificate says so.

use std::collections::BTreeSet;

use rowsweep_core::{Certificate, Error, Key, Result};

use crate::content::{MANIFESTS, PACKS};
use crate::entry::Entry;
use crate::store::CURSORS;
use crate::{State, Store};

impl Store {
    pub fn forget_cursors(&self, is_erased: impl Fn(&Key) -> bool) -> Result<()> {
        for path in self.medium.list(CURSORS)?.iter().map(|name| format!("{CURSORS}/{name}")) {
            let key = self.medium.get(&path)?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
            key.is_none_or(|key| is_erased(&key)).then(|| self.medium.remove(&path)).transpose()?;
        }
        Ok(())
    }

    /// Clears away all that removals and crashes have left of these tables' folders, and of rows' files. Returns where
    /// copies may remain.
    pub fn scrub(&self, folders: &BTreeSet<String>) -> Result<Vec<String>> {
        self.despite_rivals(|| self.collect_content(true))?;
        // Tidying would otherwise see no reason to look for leftovers.
        self.append(|_| Ok(Entry::Rewritten { removed: Vec::new(), added: Vec::new(), reconciled: None }))?;
        let places: Vec<String> =
            folders.iter().flat_map(|folder| ["tables", "hidden"].map(|area| format!("{area}/{folder}"))).collect();
        let mut before = Vec::new();
        for place in places.iter().map(String::as_str).chain([PACKS, MANIFESTS]) {
            before.push((place, BTreeSet::from_iter(self.medium.list(place)?)));
        }
        self.tidy()?;
        let state = self.state();
        let blobs = state.packs.values().chain(state.manifests.values().map(|manifest| &manifest.blob));
        let named: BTreeSet<&String> = blobs.map(|blob| &blob.path).chain(state.files.keys()).collect();
        for (place, earlier) in before {
            // What has come since is another job's, and was made from what is left.
            let is_stray = |name: &String| {
                earlier.contains(name) && !named.contains(&format!("{place}/{name}")) && !is_under_way(&state, name)
            };
            if let Some(name) = self.medium.list(place)?.into_iter().find(is_stray) {
                return Err(Error::refused(format!(
                    "{place}/{name} is no file that the log knows, and may hold the erased rows"
                ))
                .remedy("Remove it if it is not needed, and run this again."));
            }
        }
        Ok(Vec::from_iter(self.medium.wipe(&places)?))
    }

    pub fn certify(&self, certificate: &Certificate) -> Result<()> {
        self.append(|_| Ok(Entry::Erased(certificate.clone()))).map(drop)
    }
}

fn is_under_way(state: &State, name: &str) -> bool {
    name.split_once('_').and_then(|(run, _)| state.runs.get(run)).is_some_and(|run| run.end.is_none())
}
