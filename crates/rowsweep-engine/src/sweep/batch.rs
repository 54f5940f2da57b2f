//! One batch: select, take, check, keep, commit.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rowsweep_core::{Clock, Error, ErrorKind, Key, Protocol, Result, Role, Selection, Triggers};
use rowsweep_db::{Access, Lock, Query, Session};
use rowsweep_store::Proof;

use super::check;
use super::descend::Reached;
use super::family_sweep::FamilySweep;
use super::survey::Survey;
use super::take::{Read, Take};
use crate::Deleting;
use crate::connection::{Connection, read_keys};
use crate::content::Secured;
use crate::keeper::WAITING_BYTES;

/// A batch that is still streaming after this long is given up, and tried smaller.
const LONGEST_HOLD: Duration = Duration::from_millis(800);
const WITNESSES: usize = 16;

pub(super) struct Batch<'a> {
    sweep: &'a FamilySweep<'a>,
    roots: Arc<[Key]>,
    /// Pass over the roots that another transaction holds, rather than fail.
    pub skip_locked: bool,
    pub can_shrink: bool,
    pub take: Take<'a>,
    /// The roots that were passed over.
    pub locked: Vec<Key>,
    pub held_for: Duration,
    /// The roots' files.
    pub secured: Secured,
    /// The roots whose files the keeper can't vouch for.
    rejected: Vec<Key>,
}

impl<'a> Batch<'a> {
    /// `roots` is the first step's selection.
    pub fn new(sweep: &'a FamilySweep<'a>, roots: Arc<[Key]>) -> Result<Self> {
        let keeping =
            sweep.keeper.begin(sweep.index, sweep.family.tables.len() + sweep.family.detaching().count(), &roots)?;
        let take = Take::new(sweep.family, keeping, sweep.keeper.wants_rows());
        Ok(Self {
            sweep,
            roots,
            skip_locked: false,
            can_shrink: false,
            take,
            locked: Vec::new(),
            held_for: Duration::ZERO,
            secured: Secured::default(),
            rejected: Vec::new(),
        })
    }

    /// Moves or purges the families. On an error nothing is committed, unless the connection was lost.
    pub fn delete(&mut self, connection: &mut Connection) -> Result<()> {
        let (sweep, plan) = (self.sweep, self.sweep.job.plan);
        self.secure_files(connection)?;
        let ahead = self.read_ahead(connection)?;
        if ahead.is_some() && self.take.rows[0] == 0 {
            return Ok(());
        }
        connection.transact(&sweep.transaction(Access::Delete(plan.protocol)), |session| {
            let began = Instant::now();
            self.take.deadline = self.can_shrink.then(|| began + LONGEST_HOLD);
            let roots = self.confirm_roots(session)?;
            let has_holds = self.check_holds(session, &roots)?;
            fail::fail_point!("after-select");

            let taken = self.take_families(session, roots.clone(), ahead)?;
            fail::fail_point!("after-take");

            check::nothing_dangles(session, plan, sweep.family, &taken)?;
            if plan.protocol == Protocol::KeysOn || sweep.job.database.abilities().triggers_can_hide {
                check::nothing_else_changed(session, sweep.job.planned, &self.take, has_holds)?;
            }
            fail::fail_point!("after-check");

            if self.take.rows[0] > 0 {
                let proof = self.proof(session, &roots)?;
                sabotage(session)?;
                self.commit(session, &taken, proof)?;
                sweep.job.late_children[sweep.index].lock().watch(sweep.family, &taken)?;
            }
            self.held_for = began.elapsed();
            Ok(())
        })
    }

    /// Stamps the roots, so that their files can go.
    pub fn stamp(&mut self, connection: &mut Connection, stamp: &Clock) -> Result<()> {
        let (sweep, root) = (self.sweep, self.sweep.family.root());
        self.secure_files(connection)?;
        connection.transact(&sweep.transaction(Access::Delete(sweep.job.plan.protocol)), |session| {
            let began = Instant::now();
            let roots = self.confirm_roots(session)?;
            self.check_holds(session, &roots)?;
            let taken = Survey::new(session, sweep.family, roots, Some(Lock::Exclusive))?;
            self.take.rows[0] =
                session.update(&taken.selection(0), &[(&stamp.column, stamp.value(Timestamp::now()))])?;
            if self.take.rows[0] != taken.reached.count(0) as u64 {
                return Err(Error::refused(format!("a trigger on {} kept rows from being stamped", root.name)));
            }
            if self.take.rows[0] > 0 {
                self.commit(session, &taken.reached, Proof::default())?;
            }
            self.held_for = began.elapsed();
            Ok(())
        })
    }

    /// The last two steps. The removal of the roots' files is noted first, so that no crash can forget it.
    fn commit(&mut self, session: &mut dyn Session, taken: &Reached, proof: Proof) -> Result<()> {
        let (job, deleting) = (self.sweep.job, self.deleting(taken));
        self.sweep.keeper.annotate(session, self.sweep.index)?;
        let Some(files) = &job.files else { return self.take.receipt(proof)?.commit(session, job.auditor, deleting) };
        files.confirm(&mut self.secured, taken.carried(0), taken.rows(0))?;
        let intent = files.intend(&self.secured, self.sweep.keeper.wants_rows())?;
        self.take.receipt(proof)?.commit(session, job.auditor, deleting)?;
        files.record(&self.secured, intent);
        Ok(())
    }

    /// Finds the roots' files and has the keeper vouch for them, which takes too long to do under a lock.
    fn secure_files(&mut self, connection: &mut Connection) -> Result<()> {
        let sweep = self.sweep;
        if sweep.job.files.is_none() {
            return Ok(());
        }
        // Only a root table that is followed into itself has more rows than the roots.
        let alone = sweep.family.root_alone();
        let family = if sweep.family.is_shared(0) { sweep.family } else { &alone };
        let survey = connection
            .transact(&sweep.transaction(Access::Snapshot), |session| Survey::new(session, family, self.due(), None))?;
        self.keep_files(&survey.reached)
    }

    fn keep_files(&mut self, reached: &Reached) -> Result<()> {
        let Some(files) = &self.sweep.job.files else { return Ok(()) };
        self.secured.holdings = files.find(reached.carried(0), &self.sweep.family.root().locator, reached.rows(0))?;
        self.rejected = self.sweep.keeper.keep_files(files, &mut self.secured, &self.roots)?;
        if self.rejected.is_empty() {
            Ok(())
        } else {
            Err(Error::new(ErrorKind::Changed, "their files are not those that were copied"))
        }
    }

    /// After an error of kind `Changed`, the roots to blame, as far as that is known.
    pub fn rejected(&self) -> HashSet<Key> {
        self.rejected.iter().cloned().chain(self.take.keeping.rejected()).collect()
    }

    /// Archives the families, as of one moment, and leaves them where they are.
    pub fn copy(&mut self, connection: &mut Connection) -> Result<()> {
        let (sweep, began) = (self.sweep, Instant::now());
        self.limit_read();
        let mut copied_rows = sweep.copied_rows.as_ref().map(|rows| rows.lock());
        let read = connection.transact(&sweep.transaction(Access::Snapshot), |session| {
            self.take.read(session, self.due(), copied_rows.as_deref().unwrap_or(&HashSet::new()))
        })?;
        self.held_for = began.elapsed();
        if self.take.rows.iter().any(|&rows| rows > 0) {
            self.keep_files(&read.reached)?;
            drop(self.take.receipt(Proof { manifest: self.secured.archived.manifest, ..Proof::default() })?);
            sweep.job.files.iter().for_each(|files| files.record(&self.secured, None));
        }
        copied_rows.iter_mut().for_each(|copied| copied.extend(&read.shared_rows));
        Ok(())
    }

    /// Where a read stops writers, the keeper holds rows back until it ends, which it can do only for so many.
    fn limit_read(&mut self) {
        if self.can_shrink && self.sweep.job.database.abilities().reads_block_writers {
            self.take.most_bytes = WAITING_BYTES;
        }
    }

    fn due(&self) -> Selection {
        let (rule, root) = (&self.sweep.job.plan.rule, self.sweep.family.root());
        // If nothing names one row, all that are due make one batch.
        if root.locator.is_empty() { rule.due(root) } else { rule.due_among(root, self.roots.clone()) }
    }

    /// Where the store is slow, or one writer stops all others, the files are written before the lock is taken.
    fn read_ahead(&mut self, connection: &mut Connection) -> Result<Option<(Read<'a>, Option<u64>)>> {
        let (sweep, job, is_slow) = (self.sweep, self.sweep.job, self.take.keeping.is_slow());
        if !(is_slow || job.database.abilities().one_writer && sweep.keeper.wants_rows()) {
            return self.take.keeping.before_locking(Proof::default()).map(|()| None);
        }
        if is_slow && self.skip_locked {
            // What is logged ahead has to go whole, so locked roots are left out first.
            let free = connection.transact(&sweep.transaction(Access::Delete(job.plan.protocol)), |session| {
                self.confirm_roots(session)
            })?;
            (self.roots, self.skip_locked) = (free.keys.map(|free| free.keys).unwrap_or_default(), false);
        }
        self.limit_read();
        self.take.deadline = (self.can_shrink && !is_slow).then(|| Instant::now() + LONGEST_HOLD);
        let (read, mark, proof) = connection.transact(&sweep.transaction(Access::Snapshot), |session| {
            let read = self.take.read(session, self.due(), &HashSet::new())?;
            self.take.detach(session, &read.reached, false)?;
            Ok((read, session.quiet_mark(), if is_slow { self.proof(session, &self.due())? } else { Proof::default() }))
        })?;
        self.take.most_bytes = usize::MAX;
        if self.take.rows[0] > 0 {
            self.take.keeping.before_locking(proof)?;
        }
        Ok(Some((read, mark)))
    }

    /// The roots that are still due. A DELETE checks a plain rule itself, but not the other rows that a rule reads:
    /// for that, the roots are locked first, and the rule runs in a later statement.
    fn confirm_roots(&mut self, session: &mut dyn Session) -> Result<Selection> {
        let (rule, root) = (&self.sweep.job.plan.rule, self.sweep.family.root());
        if !self.skip_locked && !rule.reads_other_rows() {
            return Ok(self.due());
        }
        let lock = if self.skip_locked { Lock::ExclusiveOrSkip } else { Lock::Exclusive };
        let ours = read_keys(
            session,
            &Query::new(Selection::located(root, self.roots.clone()), &root.locator).locking(Some(lock)),
        )?;
        let ours: HashSet<Key> = ours.into_iter().collect();
        let due = read_keys(session, &Query::new(self.due(), &root.locator))?;
        let (confirmed, locked): (Vec<Key>, Vec<Key>) = due.into_iter().partition(|key| ours.contains(key));
        self.locked.extend(locked);
        Ok(Selection::located(root, confirmed))
    }

    /// Fails if a legal hold protects any of the roots. Otherwise says whether the database has any hold.
    fn check_holds(&self, session: &mut dyn Session, roots: &Selection) -> Result<bool> {
        let holds = self.sweep.job.holds(session)?;
        match holds.roots(session, self.sweep.whole_family(), roots.clone(), Some(Lock::Exclusive))?.first() {
            Some((_, hold)) => Err(Error::new(ErrorKind::Referenced, format!("the hold {} protects them", hold.id))),
            None => Ok(!holds.list.is_empty()),
        }
    }

    fn take_families(
        &mut self,
        session: &mut dyn Session,
        roots: Selection,
        ahead: Option<(Read<'a>, Option<u64>)>,
    ) -> Result<Reached<'a>> {
        let (plan, family) = (self.sweep.job.plan, self.sweep.family);
        if let Some((read, mark)) = ahead {
            // Our own deletes can change what a subquery finds, and so can the triggers that they fire.
            let unfiltered =
                family.links.iter().all(|link| link.role != Role::Detach && (!link.follows() || link.filter.is_true()));
            let self_contained = unfiltered && !plan.rule.reads_other_rows() && plan.triggers != Some(Triggers::Fire);
            if self_contained && mark.is_some() && mark == session.quiet_mark() {
                return self.take.as_read(session, read);
            }
            self.take.start_over();
        }
        if plan.protocol == Protocol::KeysOff {
            let taken = self.take.parents_first(session, roots)?;
            return self.take.detach(session, &taken, true).map(|()| taken);
        }
        let survey = Survey::new(session, family, roots, Some(Lock::Exclusive))?;
        if let Some(hold) =
            survey.obstacles(|link| family.links[link].role != Role::Detach).into_iter().flatten().next()
        {
            return Err(Error::new(
                ErrorKind::Referenced,
                format!("{} refers to them", family.links[hold.link].relation),
            ));
        }
        self.take.detach(session, &survey.reached, true)?;
        self.take.children_first(session, &survey, plan.triggers == Some(Triggers::Fire))?;
        Ok(survey.reached)
    }

    fn deleting(&self, taken: &Reached) -> Deleting<'a> {
        let (plan, rows) = (self.sweep.job.plan, &self.take.rows);
        let table = &self.sweep.family.root().name;
        let (keys, roots) = (taken.keys_of(0), rows[0]);
        Deleting { from: &plan.database, table, rule: &plan.description, keys, roots, rows: rows.iter().sum() }
    }

    fn proof(&self, session: &mut dyn Session, roots: &Selection) -> Result<Proof> {
        let root = self.sweep.family.root();
        if !self.sweep.keeper.archives() {
            return Ok(Proof::default());
        }
        // Identical keyless rows can be told apart only by where they were.
        let addresses = roots
            .keys
            .iter()
            .filter(|_| root.locator.iter().all(|column| column.address.is_some()) && root.key.is_empty());
        let witnesses = addresses.flat_map(|roots| roots.keys.iter().take(WITNESSES));
        let witnesses = witnesses.map(|address| address.iter().map(ToString::to_string).collect()).collect();
        Ok(Proof { stamp: session.stamp(root)?, witnesses, manifest: self.secured.archived.manifest })
    }
}

/// Lets a test commit with no receipt, to show that the tests would notice.
fn sabotage(_session: &mut dyn Session) -> Result<()> {
    fail::fail_point!("sabotage-commit-early", |_| _session.commit().and_then(|()| std::process::abort()));
    Ok(())
}
