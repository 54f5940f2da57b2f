//! Gets one selection of roots through, whatever stands in its way: it sets aside the families that are held or
//! locked, and splits a batch that can't go whole.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rowsweep_core::{Action, Cause, Error, ErrorKind, Key, Note, Recovery, Result, Role, RowCounts};
use rowsweep_db::Access;

use super::Unit;
use super::batch::Batch;
use super::family_sweep::FamilySweep;
use super::pace::Measure;
use super::survey::Survey;
use crate::connection::Connection;

/// After this many batches in which nothing was held, we stop surveying first, until a check fails.
const CLEAN_STREAK: u32 = 3;
/// How often a batch is tried again as it is, before it is split.
const RETRIES: u32 = 2;

enum Attempt {
    Done,
    /// The keeper rejected some families, and the others have yet to go.
    Narrowed,
}

pub(super) struct Worker<'a> {
    sweep: &'a FamilySweep<'a>,
    pub connection: Connection<'a>,
    clean_batches: u32,
    /// How many batches in a row had no root under a legal hold.
    unheld_batches: u32,
}

impl<'a> Worker<'a> {
    pub fn new(sweep: &'a FamilySweep<'a>) -> Result<Self> {
        Ok(Self {
            sweep,
            connection: Connection::new(sweep.job.database, sweep.job.control)?,
            clean_batches: 0,
            unheld_batches: 0,
        })
    }

    /// With `in_order`, everything that could free these families has had its turn.
    pub fn sweep(&mut self, units: Vec<Unit>, in_order: bool) -> Result<()> {
        let mut stack = vec![(units, 0)];
        while let Some((mut units, failures)) = stack.pop() {
            self.sweep.job.control.check()?;
            let error = match self.attempt(&mut units, in_order, failures > 0) {
                Ok(Attempt::Done) => continue,
                Ok(Attempt::Narrowed) => {
                    stack.push((units, failures));
                    continue;
                }
                Err(error) => error,
            };
            let plan = self.sweep.job.plan;
            let skipped_as = error
                .native_codes
                .iter()
                .find(|code| plan.skip_errors.iter().any(|skip| skip.trim().eq_ignore_ascii_case(code)));
            let goes_past = plan.action == Action::DeleteSource && error.kind.recovery() == Recovery::SkipRows;
            let retries = match error.kind.recovery() {
                _ if error.kind == ErrorKind::Changed => 0,
                // A lock timeout that fires late is reported as a cancelled statement, so even those get another try.
                Recovery::RetryBatch if error.kind != ErrorKind::TooSlow || units.len() == 1 => {
                    RETRIES.min(plan.retries)
                }
                Recovery::RetryBatch => 0,
                Recovery::SkipRows if skipped_as.is_some() || goes_past => 0,
                _ => return Err(self.fail(&units, error)),
            };
            match error.kind {
                ErrorKind::Referenced => (self.clean_batches, self.unheld_batches) = (0, 0),
                ErrorKind::TooSlow => self.sweep.pace.lock().shrink_below(units.len()),
                _ => {}
            }
            // A check that fails leads to a survey, which is no retry that the user could turn off.
            if failures < retries.max(u32::from(error.kind == ErrorKind::Referenced)) {
                stack.push((units, failures + 1));
            } else if units.len() > 1 {
                let later = units.split_off(units.len() / 2);
                stack.extend([(later, failures), (units, failures)]);
            } else if let Some(code) = skipped_as {
                self.sweep.skip(code, &error, units.concat().len());
            } else if goes_past {
                self.sweep.go_past(error, units.concat().len()).map_err(|error| self.fail(&units, error))?;
            } else if error.kind == ErrorKind::Changed {
                self.sweep.reject(units.concat())?;
            } else if error.kind == ErrorKind::RowBusy {
                units.into_iter().try_for_each(|unit| self.sweep.locked.lock().push(unit))?;
            } else if error.kind == ErrorKind::Referenced {
                self.sweep.stay(Cause::Referenced, format!("{}.", error.message), units.concat().len());
            } else {
                return Err(self.fail(&units, error));
            }
        }
        Ok(())
    }

    fn fail(&self, units: &[Unit], error: Error) -> Error {
        let roots = units.iter().map(|unit| unit.len() as u64).sum();
        if error.kind != ErrorKind::Cancelled {
            let failed = RowCounts { attempted: roots, failed: roots, ..RowCounts::default() };
            self.sweep.job.tally.add(&self.sweep.family.root().name, failed, Duration::ZERO);
        }
        error
    }

    fn attempt(&mut self, units: &mut Vec<Unit>, in_order: bool, has_failed: bool) -> Result<Attempt> {
        let (sweep, job, started) = (self.sweep, self.sweep.job, Instant::now());
        let selected = units.iter().map(Vec::len).sum();
        let may_be_under_holds = self.unheld_batches < CLEAN_STREAK || has_failed;
        if job.plan.action.changes_rows() && job.has_holds.load(Ordering::Relaxed) && may_be_under_holds {
            self.set_aside_under_holds(units)?;
        }
        // A copy has no check that could fail, and detaching passes it, though a due row should have gone first.
        let always_surveys = !job.plan.action.deletes() || sweep.family.detaching().any(|link| link.member.is_some());
        if sweep.family.can_be_held() && (self.clean_batches < CLEAN_STREAK || always_surveys) {
            self.set_aside_held(units, in_order)?;
        }
        let roots = units.concat();
        if roots.is_empty() {
            // Held roots cost next to nothing, so a long run of them is passed in ever larger steps.
            let measure = Measure { roots: selected, rows: 0, bytes: 0, held_for: started.elapsed() };
            sweep.pace.lock().observe(measure, selected, started, job.database.hold_target());
            return Ok(Attempt::Done);
        }
        let mut batch = Batch::new(sweep, roots.as_slice().into())?;
        batch.can_shrink = units.len() > 1;
        batch.skip_locked = has_failed && sweep.family.root().privileges.lock_rows;
        let stamp = job.files.as_ref().and_then(|files| files.owner().stamp.as_ref());
        let outcome = match (job.plan.action, stamp) {
            (Action::Copy, _) => batch.copy(&mut self.connection),
            (Action::PurgeContent, Some(stamp)) => batch.stamp(&mut self.connection, stamp),
            (Action::PurgeContent, None) => Err(Error::usage("purge-content needs content, and a column to stamp")),
            (Action::Move | Action::Purge | Action::DeleteSource | Action::Age, _) => {
                batch.delete(&mut self.connection)
            }
        };
        if outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Changed) {
            let rejected = batch.rejected();
            let aside: Vec<Key> =
                units.extract_if(.., |unit| unit.iter().any(|root| rejected.contains(root))).flatten().collect();
            if !aside.is_empty() {
                return sweep.reject(aside).map(|()| Attempt::Narrowed);
            }
        }
        outcome?;
        let done = roots.len() - batch.locked.len();
        std::mem::take(&mut batch.locked).into_iter().try_for_each(|root| sweep.locked.lock().push(vec![root]))?;
        sweep.record(&batch.take, done);
        let roots = roots.len();
        let measure = Measure {
            roots,
            rows: batch.take.rows.iter().sum(),
            bytes: batch.take.bytes + batch.secured.weight(),
            held_for: batch.held_for,
        };
        sweep.pace.lock().observe(measure, selected, started, job.database.hold_target());
        if job.plan.action.changes_rows() && batch.held_for > Duration::from_secs(1) {
            let cause = if batch.can_shrink {
                ""
            } else {
                ": one family or cycle was larger than a batch, and went alone, whole"
            };
            job.tally
                .note(Note::new("long_batch", format!("A batch held its locks for {:.1?}{cause}.", batch.held_for)));
        }
        Ok(Attempt::Done)
    }

    /// Takes out of `units` the roots that a legal hold protects.
    fn set_aside_under_holds(&mut self, units: &mut Vec<Unit>) -> Result<()> {
        let sweep = self.sweep;
        let due = sweep.job.plan.rule.due_among(sweep.family.root(), units.concat().into());
        let held = self.connection.transact(&sweep.transaction(Access::Read), |session| {
            let holds = sweep.job.holds(session)?;
            let held = holds.roots(session, sweep.whole_family(), due, None)?.into_iter();
            Ok(held.map(|(root, hold)| (root, hold.why_held())).collect::<HashMap<Key, String>>())
        })?;
        units.iter_mut().for_each(|unit| unit.retain(|root| !held.contains_key(root)));
        units.retain(|unit| !unit.is_empty());
        self.unheld_batches = if held.is_empty() { self.unheld_batches + 1 } else { 0 };
        held.into_values().for_each(|why| sweep.stay(Cause::Held, why, 1));
        Ok(())
    }

    /// Leaves in `units` only the roots that are due and free to go.
    fn set_aside_held(&mut self, units: &mut Vec<Unit>, in_order: bool) -> Result<()> {
        let (sweep, family, plan) = (self.sweep, self.sweep.family, self.sweep.job.plan);
        let due = plan.rule.due_among(family.root(), units.concat().into());
        let survey = self
            .connection
            .transact(&sweep.transaction(Access::Snapshot), |session| Survey::new(session, family, due, None))?;
        // A locked family may yet free those that it refers to.
        let is_last_chance = in_order && sweep.locked.lock().is_empty();
        // A copy leaves its rows where they are. It waits for their referrers only so that restore finds them in order.
        let holds = survey.obstacles(|link| match family.links[link].role {
            Role::Keep => true,
            Role::Detach => false,
            _ => plan.action.deletes(),
        });
        let all_bind = plan.action.deletes() && family.detaching().next().is_none();
        let delays = if is_last_chance || all_bind { holds.clone() } else { survey.obstacles(|_| true) };
        let (mut free, mut waiting, mut held_by_link) =
            (HashSet::<Key>::new(), Vec::new(), vec![0; family.links.len()]);
        for (at, (root, hold)) in survey.root_keys().into_iter().zip(&holds).enumerate() {
            match hold {
                None if delays[at].is_none() => drop(free.insert(root)),
                Some(hold) if hold.is_final || is_last_chance => held_by_link[hold.link] += 1,
                _ => waiting.push((at, root)),
            }
        }
        for (link, held) in family.links.iter().zip(held_by_link) {
            sweep.hold(link, held);
        }
        let entanglements = survey.entanglements(&waiting.iter().map(|(at, _)| *at).collect::<Vec<_>>());
        for ((_, root), (own_rows, referrers)) in waiting.into_iter().zip(entanglements) {
            sweep.waiting.lock().add(root, &own_rows, &referrers);
        }
        sweep.vanished(units.iter().map(Vec::len).sum::<usize>().saturating_sub(holds.len()));
        self.clean_batches = if free.len() == holds.len() { self.clean_batches + 1 } else { 0 };
        units.iter_mut().for_each(|unit| unit.retain(|root| free.contains(root)));
        units.retain(|unit| !unit.is_empty());
        Ok(())
    }
}
