//! A store's legal holds. The log has their ids, which is what stops a removal that has not seen one.

use rowsweep_core::{Error, ErrorKind, Hold, Result};

use crate::entry::Entry;
use crate::{Haste, Medium, State, Store, log};

const HOLDS: &str = "holds";

fn path(id: &str) -> String {
    format!("{HOLDS}/{id}.json")
}

pub(crate) fn read_hold(medium: &dyn Medium, id: &str) -> Result<Hold> {
    log::read_record(medium, &path(id))
}

impl Store {
    /// Oldest first. Lapsed ones are among them.
    pub fn holds(&self, state: &State) -> Result<Vec<Hold>> {
        let read = |id: &String| {
            read_hold(self.medium(), id).map_err(|error| match error.kind {
                ErrorKind::Damaged => Error::context(error, format!("the hold {id} can't be read"))
                    .remedy("Put that file back, or release the hold."),
                _ => error,
            })
        };
        let mut holds = state.holds.iter().map(read).collect::<Result<Vec<_>>>()?;
        holds.sort_by_key(|hold| hold.placed_at);
        Ok(holds)
    }

    pub fn add_hold(&self, hold: &Hold) -> Result<()> {
        self.medium.create(&path(&hold.id), log::seal(hold)?, Haste::Patient)?;
        self.append(|_| Ok(Entry::Hold { id: hold.id.clone(), is_placed: true })).map(drop)
    }

    pub fn hold(&self, id: &str) -> Result<Hold> {
        read_hold(self.medium(), id)
    }

    pub fn remove_hold(&self, id: &str) -> Result<()> {
        self.append(|_| Ok(Entry::Hold { id: id.to_owned(), is_placed: false }))?;
        self.medium.remove(&path(id))
    }

    /// Removes the records of holds that mention something, and that bind nothing: lapsed ones, and what a crash left.
    pub fn forget_holds(&self, mentions: impl Fn(&str) -> bool) -> Result<()> {
        for id in self.medium.list(HOLDS)?.iter().filter_map(|name| name.strip_suffix(".json")) {
            let hold = self.hold(id)?;
            if mentions(&hold.r#where) || mentions(&hold.reason) {
                (!hold.binds() || !self.fresh_state()?.holds.contains(id)).then(|| self.remove_hold(id)).transpose()?;
            }
        }
        Ok(())
    }
}
