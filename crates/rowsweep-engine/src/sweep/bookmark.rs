//! Where a job that ran out of time goes on from. It is kept in the job's store, or with none, in the notebook.

use rowsweep_core::{Family, Key, Result};
use rowsweep_store::Store;

use super::Job;
use crate::Notebook;

pub(super) struct Bookmark<'a> {
    store: Option<&'a Store>,
    notebook: &'a dyn Notebook,
    name: String,
}

impl<'a> Bookmark<'a> {
    pub fn new(job: &Job<'a>, family: &Family, store: Option<&'a Store>) -> Self {
        let (root, database) = (family.root(), store.map_or(job.database.identity().id.as_str(), |_| ""));
        let identity = format!("{database} {} {:?} {:?}", job.planned.identity, root.name, root.locator);
        Self {
            store,
            notebook: job.notebook,
            name: format!("cursor {:032x}", xxhash_rust::xxh3::xxh3_128(identity.as_bytes())),
        }
    }

    pub fn get(&self) -> Result<Option<Key>> {
        if let Some(store) = self.store {
            return store.cursor(&self.name);
        }
        let note = self.notebook.list(&self.name)?.pop().map(|number| self.notebook.get(number)).transpose()?;
        Ok(note.and_then(|note| postcard::from_bytes(&note).ok()))
    }

    pub fn set(&self, key: Option<&Key>) -> Result<()> {
        if let Some(store) = self.store {
            return store.set_cursor(&self.name, key);
        }
        self.notebook.list(&self.name)?.into_iter().try_for_each(|number| self.notebook.remove(number))?;
        key.and_then(|key| postcard::to_stdvec(key).ok())
            .map_or(Ok(()), |note| self.notebook.add(&self.name, &note).map(drop))
    }
}
