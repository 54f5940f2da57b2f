//! What changes where the source or the target is a frontend that has been aged.

use rowsweep_core::{Error, ErrorKind, Result};
use rowsweep_db::{Mark, Need, Session, Transaction, Twin, Veil};

use crate::Control;
use crate::aging::marks;
use crate::connection::Connection;
use crate::inventory::unless_refused;

use super::{Leg, Transfer};

/// How the rows get into a frontend whose backend they come from.
pub(super) struct Homecoming {
    pub marks: Vec<Mark>,
    pub veil: Option<Veil>,
}

impl Homecoming {
    /// The frontend is the newer, and may have rows that are nowhere else.
    pub(super) fn only_adds(&self, is_refresh: bool) -> bool {
        self.veil.is_some() || is_refresh && !self.marks.is_empty()
    }
}

impl Transfer {
    /// A frontend that has been aged lacks rows that the target may be the only one to have.
    pub(super) fn check_source_is_whole(&self, reading: &mut Connection, is_pinned: bool) -> Result<()> {
        let at_stake = |mark: &Mark| {
            let is_read =
                |leg: &Leg| leg.parts.iter().any(|part| self.source_schema.overlap(&part.table.name, &mark.table));
            self.legs.iter().any(|leg| (self.is_refresh || !leg.spec.delete.is_empty()) && is_read(leg))
        };
        let read = |session: &mut dyn Session| if self.deletes() { session.marks() } else { Ok(Vec::new()) };
        let marks = if is_pinned {
            read(&mut *reading.session)?
        } else {
            reading.transact(&Transaction::reading(&[]), read)?
        };
        if let Some(mark) = marks.iter().find(|mark| self.source_schema.table(&mark.table).is_none()) {
            return Err(Error::refused(format!(
                "{} has been aged, and may now be one of these tables by another name",
                mark.table
            ))
            .remedy("Give it its name back. If it was dropped, remove its mark by hand."));
        }
        marks.into_iter().find(at_stake).map_or(Ok(()), |mark| {
            Err(Error::refused(format!(
                "{} has been aged since {}, so {} lacks rows that this would delete from the target",
                mark.table,
                mark.since,
                self.source.identity().label
            ))
            .remedy(format!(
                "Take the rows from {}. A refresh from there into the frontend brings them back, and lifts the mark.",
                mark.backend
            )))
        })
    }

    /// The target's marks on these tables, and the veil to load under, if the source is the backend that they were aged into.
    pub(super) fn homecoming(&self, control: &Control) -> Result<Homecoming> {
        let mut marks = unless_refused(marks(&*self.target, control))?;
        marks.retain(|mark| self.legs.iter().any(|leg| leg.into == mark.table));
        if marks.is_empty() {
            return Ok(Homecoming { marks, veil: None });
        }
        let is_named = marks.iter().any(|mark| mark.backend_id == self.source.identity().id);
        match self.veil_for(self.legs.iter().filter(|leg| marks.iter().any(|mark| mark.table == leg.into))) {
            Ok(veil) if is_named || veil.is_some() => Ok(Homecoming { marks, veil }),
            Err(error) if is_named || error.kind != ErrorKind::Refused => Err(error),
            _ => Ok(Homecoming { marks: Vec::new(), veil: None }),
        }
    }

    /// What keeps rows that are loaded into these tables from echoing to the source.
    pub(super) fn veil_for<'a>(&self, legs: impl Iterator<Item = &'a Leg>) -> Result<Option<Veil>> {
        let twin = |leg: &Leg| Twin {
            front: leg.into.clone(),
            backend: leg.table().name.clone(),
            key: Vec::new(),
            outgoing: Vec::new(),
        };
        let readiness = self.target.readiness(&*self.source, &legs.map(twin).collect::<Vec<_>>())?;
        match readiness.steps.iter().any(|step| step.need == Need::Hiding) {
            true => Err(Error::refused("these rows would be replicated back to the backend")
                .remedy("Run `rowsweep age` with --setup for their tables first.")),
            false => Ok(readiness.veil),
        }
    }
}
