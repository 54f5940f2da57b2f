//! The keeper of aging: the backend holds these very rows.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use rowsweep_core::{Error, ErrorKind, Family, Key, Result, Rows};
use rowsweep_db::{Access, Database, Mark, Need, Session, Transaction, Veil};
use rowsweep_store::Proof;

use super::blame::{Blame, ties_of};
use super::copied::key_hash;
use super::{Keeper, Keeping, Receipt, changed_since_read};
use crate::Control;
use crate::aging::backend::{Backend, Mirror, Probe};

/// The frontend's locks wait no longer than this for an answer.
const DEADLINE: Duration = Duration::from_secs(2);
const TO_CONNECT: Duration = Duration::from_secs(30);
/// Somebody may undo the set-up while we run.
const RECHECK_EVERY: Duration = Duration::from_secs(2);

pub(crate) struct Witness<'a> {
    front: &'a dyn Database,
    backend: &'a Backend,
    families: &'a [Family],
    /// For each family and table.
    mirrors: Vec<Vec<Arc<Mirror>>>,
    veil: Option<Veil>,
    least_need: Need,
    control: &'a Control,
    checked_at: Mutex<Option<Instant>>,
}

impl<'a> Witness<'a> {
    /// It vouches only while `veil` hides the deletes, and set-up has done every step up to `least_need`.
    pub fn new(
        front: &'a dyn Database,
        backend: &'a Backend,
        families: &'a [Family],
        (veil, least_need): (Option<Veil>, Need),
        control: &'a Control,
    ) -> Result<Self> {
        let mirrors = |family: &Family| {
            (0..family.tables.len()).map(|at| backend.mirror(front, family, at).map(Arc::new)).collect()
        };
        let mirrors = families.iter().map(mirrors).collect::<Result<_>>()?;
        Ok(Self { front, backend, families, mirrors, veil, least_need, control, checked_at: Mutex::default() })
    }

    fn check_set_up(&self) -> Result<()> {
        let mut checked_at = self.checked_at.lock();
        if checked_at.is_none_or(|at| at.elapsed() > RECHECK_EVERY) {
            if self.backend.ready(self.front, self.families, self.least_need)?.veil != self.veil {
                return Err(Error::refused("replication was set up anew meanwhile").remedy("Run the command again."));
            }
            *checked_at = Some(Instant::now());
        }
        Ok(())
    }
}

impl Keeper for Witness<'_> {
    fn wants_rows(&self) -> bool {
        true
    }

    fn annotate(&self, session: &mut dyn Session, family: usize) -> Result<()> {
        let (marks, backend) = (session.marks()?, self.backend.database.identity());
        let is_elsewhere = |mark: &&Mark| {
            let is_ours = self.families[family].tables.iter().any(|table| table.name == mark.table);
            is_ours && mark.backend_id != backend.id && mark.backend != backend.label
        };
        // A refresh from the first would lift the mark, with the second's rows still missing.
        if let Some(mark) = marks.iter().find(is_elsewhere) {
            return Err(Error::refused(format!(
                "{} is aged into {}, and can have one backend only",
                mark.table, mark.backend
            ))
            .remedy(
                "Bring its rows back from there by refresh. If the backend has only moved, remove the mark by hand.",
            ));
        }
        for table in
            self.families[family].tables.iter().filter(|table| !marks.iter().any(|mark| mark.table == table.name))
        {
            let since = format!("{:.0}", Timestamp::now());
            session.add_mark(&Mark {
                table: table.name.clone(),
                backend: backend.label.clone(),
                backend_id: backend.id.clone(),
                since,
            })?;
        }
        Ok(())
    }

    fn give_time(&self) -> Result<()> {
        self.control.sleep(Duration::from_millis(1500))?;
        // The next comparison is what decides.
        let _ = self.veil.map(|_| self.front.wait_for(&*self.backend.database, Duration::from_secs(3)));
        Ok(())
    }

    fn after_outage(&self) -> Result<()> {
        self.backend.idle.lock().clear();
        self.checked_at.lock().take();
        Ok(())
    }

    fn begin(&self, family: usize, tables: usize, roots: &[Key]) -> Result<Box<dyn Keeping + '_>> {
        self.check_set_up()?;
        let ((probes, asked), (answering, answers)) = (mpsc::channel::<Probe>(), mpsc::channel());
        let (database, idle) = (self.backend.database.clone(), self.backend.idle.clone());
        let read: Vec<_> = self.mirrors[family].iter().map(|mirror| mirror.table.clone()).collect();
        // On a thread of its own, so that it reads while the frontend deletes, and can be left behind if it hangs.
        std::thread::spawn(move || {
            let serve = || {
                let spare = idle.lock().pop();
                let mut session = spare.map_or_else(|| database.connect(), Ok)?;
                session.begin(&Transaction { access: Access::Snapshot, ..Transaction::reading(&read) })?;
                let _ = answering.send(Ok(Vec::new()));
                asked.iter().try_for_each(|probe| {
                    probe.strangers(&mut *session).map(|strangers| _ = answering.send(Ok(strangers)))
                })?;
                session.rollback();
                idle.lock().push(session);
                Ok(())
            };
            serve().unwrap_or_else(|error| _ = answering.send(Err(error)));
        });
        let (roots, counts) = (roots.to_vec(), vec![0; tables]);
        let mut witnessing = Witnessing {
            witness: self,
            family,
            roots,
            probes,
            answers,
            open: 1,
            taken: Blame::default(),
            strangers: Vec::new(),
            counts,
        };
        witnessing.gather(TO_CONNECT)?;
        Ok(Box::new(witnessing))
    }
}

struct Witnessing<'a> {
    witness: &'a Witness<'a>,
    family: usize,
    roots: Vec<Key>,
    probes: Sender<Probe>,
    answers: Receiver<Result<Vec<bool>>>,
    /// How many answers are yet to come.
    open: usize,
    taken: Blame,
    /// For each row that was put, whether the backend lacks it.
    strangers: Vec<bool>,
    counts: Vec<u64>,
}

impl Witnessing<'_> {
    fn gather(&mut self, patience: Duration) -> Result<()> {
        let label = &self.witness.backend.database.identity().label;
        for _ in 0..std::mem::take(&mut self.open) {
            let answer = self.answers.recv_timeout(patience).unwrap_or_else(|error| match error {
                RecvTimeoutError::Timeout => {
                    Err(Error::new(ErrorKind::Unavailable, format!("no answer in {patience:?}")))
                }
                RecvTimeoutError::Disconnected => Err(Error::new(ErrorKind::Unavailable, "the connection was closed")),
            });
            self.strangers.extend(answer.map_err(|error| {
                let is_passing =
                    matches!(error.kind, ErrorKind::Connection | ErrorKind::TableBusy | ErrorKind::RowBusy);
                Error {
                    kind: if is_passing { ErrorKind::Unavailable } else { error.kind },
                    ..error.context(format!("the backend {label}"))
                }
            })?);
        }
        Ok(())
    }

    fn check(&mut self) -> Result<()> {
        self.gather(DEADLINE)?;
        match self.strangers.iter().filter(|is_stranger| **is_stranger).count() {
            0 => Ok(()),
            rows => Err(Error::new(
                ErrorKind::Changed,
                format!("the backend lacks {rows} of these rows, or has other values in them"),
            )),
        }
    }
}

impl Keeping for Witnessing<'_> {
    fn is_slow(&self) -> bool {
        false
    }

    fn put(&mut self, table: usize, rows: &Rows) -> Result<()> {
        // If the thread has ended, its error is among the answers.
        let _ = self.probes.send(Probe::new(&self.witness.mirrors[self.family][table], rows));
        self.taken.add(&self.witness.families[self.family], table, rows);
        self.counts[table] += rows.len() as u64;
        self.open += 1;
        Ok(())
    }

    fn before_locking(&mut self, _proof: Proof) -> Result<()> {
        self.check()
    }

    fn start_over(&mut self) {
        (self.taken, self.strangers) = Default::default();
        self.counts.fill(0);
    }

    fn receipt(&mut self, taken: &[u64], _proof: Proof) -> Result<Receipt<'_>> {
        self.check()?;
        let is_whole = self.counts == taken && self.strangers.len() as u64 == taken.iter().sum::<u64>();
        is_whole.then(|| Receipt(Box::new(|_| Ok(())))).ok_or_else(changed_since_read)
    }

    fn rejected(&self) -> Vec<Key> {
        let family = &self.witness.families[self.family];
        let blamed = self.taken.roots(family, &ties_of(family), &self.strangers);
        self.roots.iter().filter(|root| blamed.contains(&key_hash(root))).cloned().collect()
    }
}
