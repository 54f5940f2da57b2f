//! Arguments that may be names from the catalog.

use rowsweep_core::Result;

use super::query::Query;
use super::sql::Sql;
use super::sweep::Sweep;
use crate::args::Command;
use crate::terminal::Terminal;

pub(super) fn look_up_names(command: &mut Command, terminal: &Terminal) -> Result<()> {
    let mut places = command.places();
    places.retain(|(place, _)| !place.contains('/'));
    if !places.is_empty() {
        let config = terminal.config()?;
        places
            .into_iter()
            .try_for_each(|(place, is_store)| config.locate(place, is_store).map(|location| *place = location))?;
    }
    Ok(())
}

impl Command {
    /// The arguments that may be names from the catalog, each with whether it is a store.
    fn places(&mut self) -> Vec<(&mut String, bool)> {
        match self {
            Self::Plan(sweep) | Self::Purge(sweep) => vec![(&mut sweep.database, false)],
            Self::Move(args) | Self::Copy(args) => {
                vec![(&mut args.sweep.database, false), (&mut args.destination.to, true)]
            }
            Self::DeleteSource { store, from: database, .. } | Self::Restore { store, to: database, .. } => {
                vec![(store, true), (database, false)]
            }
            Self::Verify { store, against } => {
                [(store, true)].into_iter().chain(against.as_mut().map(|database| (database, false))).collect()
            }
            Self::Show { location: store }
            | Self::Query(Query { store, .. })
            | Self::Expire { store, .. }
            | Self::Erase { store, .. }
            | Self::Compact { store } => {
                vec![(store, true)]
            }
            Self::Age { backend: other, sweep: Sweep { database, .. }, .. }
            | Self::Sql(Sql { front: database, backend: other, .. })
            | Self::Snapshot { source: database, to: other, .. }
            | Self::Refresh { source: database, to: other, .. } => vec![(database, false), (other, false)],
            Self::Hold(command) => vec![(command.location(), false)],
            Self::Suggest { database } => vec![(database, false)],
            _ => Vec::new(),
        }
    }
}
