//! The one transaction in which the target is cleared and loaded.

use std::time::Duration;

use rowsweep_core::{Cause, Error, ErrorKind, Event, Note, Protocol, Result, RowCounts, TableName, Triggers};
use rowsweep_db::{Access, Transaction};

use super::keys::KeyChecks;
use crate::audit::commit_audited;
use crate::connection::Connection;
use crate::hold::live::Holds;
use crate::plan::{checks, forecast};
use crate::{Context, Deleting};

use super::aged::Homecoming;
use super::{Leg, SPARED, Transfer, clear, load};

const CATCH_UP: Duration = Duration::from_secs(30);

impl Transfer {
    pub(super) fn attempt(&self, created: &[TableName], context: Context, is_committing: &mut bool) -> Result<()> {
        let Context { control, tally, auditor, .. } = context;
        let homecoming = self.homecoming(control)?;
        let (only_adds, Homecoming { marks, veil }) = (homecoming.only_adds(self.is_refresh), homecoming);
        // Otherwise a row that the frontend has just deleted would come back.
        if veil.is_some() && !self.target.wait_for(&*self.source, CATCH_UP)? {
            return Err(Error::refused("the backend is behind its frontend")
                .remedy("Run this again once its replication has caught up."));
        }
        let (mut reading, mut writing) = (self.pin_source(control)?, Connection::new(&*self.target, control)?);
        let schema = writing.session.describe()?;
        let tables = self
            .legs
            .iter()
            .map(|leg| schema.table(&leg.into).cloned().ok_or_else(|| Error::schema_changed(&leg.into)))
            .collect::<Result<Vec<_>>>()?;
        let destinations = self
            .legs
            .iter()
            .zip(&tables)
            .map(|(leg, table)| self.destination(leg, table))
            .collect::<Result<Vec<_>>>()?;
        let events = if self.deletes() {
            &[Event::Insert, Event::Update, Event::Delete][..]
        } else {
            &[Event::Insert, Event::Update]
        };
        let (protocol, triggers) = checks::protocol(&*self.target, &tables, events, self.legs[0].spec.triggers)?;
        if veil.is_some() && triggers == Some(Triggers::Fire) {
            return Err(Error::refused("what the frontend's triggers write would not reach the backend")
                .remedy("Use --triggers skip."));
        }
        let estimates = self
            .legs
            .iter()
            .flat_map(|leg| &leg.parts)
            .map(|part| Ok(forecast::measure(&mut *reading.session, part, 0, None)?.rows));
        let expected = estimates.sum::<Result<u64>>()?;
        tally.clear();
        control.restart("");
        control.expect(expected);
        let transaction =
            Transaction { access: Access::Load(protocol), triggers, tables: tables.clone(), watched: Vec::new(), veil };
        let counts = writing.transact(&transaction, |session| {
            let mut checks =
                KeyChecks::new(&*self.target, &schema, protocol, self.is_refresh && protocol == Protocol::KeysOff);
            let (mut counts, mut deletions) = (vec![RowCounts::default(); tables.len()], Vec::new());
            let (holds, mut all_doomed) = (Holds::read(&*self.target, session, &schema)?, Vec::new());
            let held: Vec<_> = tables.iter().map(|table| holds.rows_of(table, &tables)).collect();
            // All are found before any goes, since a hold's condition may read another of the tables.
            for (at, (leg, destination)) in self.legs.iter().zip(&destinations).enumerate().filter(|_| !only_adds) {
                let (doomed, spared) = clear::doomed_unless_held(
                    leg,
                    (destination, held[at].as_ref()),
                    (&mut *reading.session, session),
                    control,
                )?;
                tally.stay(&leg.into, Cause::Held, SPARED.to_owned(), spared);
                all_doomed.push((at, leg, destination, doomed));
            }
            for (at, leg, destination, doomed) in all_doomed.into_iter().rev() {
                let keys;
                (counts[at].deleted, keys) = clear::delete(doomed, destination, session, &mut checks, control)?;
                deletions.extend((counts[at].deleted > 0).then(|| (leg, self.rule(leg), keys, counts[at].deleted)));
            }
            fail::fail_point!("after-clear");
            for (at, (leg, destination)) in self.legs.iter().zip(&destinations).enumerate() {
                let is_unmarked = veil.is_some() && !marks.iter().any(|mark| mark.table == leg.into);
                let may_insert = if is_unmarked { self.veil_for([leg].into_iter()).map(drop) } else { Ok(()) };
                let manner = load::Manner {
                    is_new: created.contains(&leg.into),
                    only_adds,
                    may_insert,
                    expected,
                    held: held[at].clone(),
                };
                let loaded =
                    load::load(leg, destination, (&mut *reading.session, session), &mut checks, manner, context)?;
                (counts[at].attempted, counts[at].loaded) = (loaded, loaded);
            }
            checks.finish(session)?;
            if Holds::read(&*self.target, session, &schema)?.list.iter().any(|hold| !holds.list.contains(hold)) {
                return Err(Error::new(ErrorKind::Unavailable, "a legal hold was placed meanwhile"));
            }
            tables.iter().try_for_each(|table| session.advance_sequences(table))?;
            marks.iter().filter(|_| self.is_refresh).try_for_each(|mark| session.remove_mark(&mark.table))?;
            let from = &self.target.identity().label;
            let deletions = deletions.iter().map(|(leg, rule, keys, rows)| Deleting {
                from,
                table: &leg.into,
                rule,
                keys: keys.clone(),
                roots: *rows,
                rows: *rows,
            });
            let committed = commit_audited(session, auditor, deletions);
            *is_committing = !committed.as_ref().is_err_and(|error| error.kind != ErrorKind::Connection);
            committed.map(|()| counts)
        })?;
        veil.iter().for_each(|_| self.target.seal());
        for (leg, counts) in self.legs.iter().zip(counts) {
            control.announce(format!("{}: {} rows deleted, {} rows loaded", leg.into, counts.deleted, counts.loaded));
            tally.add(&leg.into, counts, tally.elapsed() / self.legs.len() as u32);
        }
        marks
            .iter()
            .filter(|_| self.is_refresh)
            .for_each(|_| tally.note(Note::new("aged", "The aged rows are back, and the mark is lifted.")));
        Ok(())
    }

    fn rule(&self, leg: &Leg) -> String {
        if self.is_refresh {
            format!("rows that {} lacks", self.source.identity().label)
        } else {
            leg.spec.delete.join(" and ")
        }
    }
}
