//! The one connection that writes, and the turns that it leaves to the application.
//!
//! SQLite's write lock has no queue: a waiting writer polls, up to 100 ms apart, and starves if we take the lock
//! back at once. Workers share this connection so that its `data_version` counts only other programs' commits.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{ArcMutexGuard, Mutex, RawMutex};
use rusqlite::Connection;

use super::triggers;

/// Longer than a waiting writer sleeps.
const GAP: Duration = Duration::from_millis(110);
/// The longest that batches follow each other with no gap, while nobody else seems to write.
const LONGEST_STREAK: Duration = Duration::from_millis(750);
const QUIET_HOLD: Duration = Duration::from_millis(300);
const BUSY_HOLD: Duration = Duration::from_millis(100);
/// How long after another program's commit we assume that more will come.
const BUSY_FOR: Duration = Duration::from_secs(2);

pub(super) struct Writer {
    state: Arc<Mutex<State>>,
    wal: bool,
    /// How many times we have found that another program committed.
    foreign_commits: AtomicU64,
    last_foreign_commit: Mutex<Option<Instant>>,
}

pub(super) struct State {
    pub connection: Connection,
    data_version: i64,
    skipping_triggers: bool,
    streak_started: Instant,
    turn_started: Instant,
    released: Instant,
    owes_gap: bool,
}

/// The connection, inside a write transaction.
pub(super) type Turn = ArcMutexGuard<RawMutex, State>;

fn data_version(connection: &Connection) -> rusqlite::Result<i64> {
    connection.query_row("PRAGMA data_version", [], |row| row.get(0))
}

impl Writer {
    pub fn new(mut connection: Connection, wal: bool) -> rusqlite::Result<Self> {
        connection
            .execute_batch("PRAGMA synchronous = FULL; PRAGMA cache_size = -57344; PRAGMA wal_autocheckpoint = 0")?;
        let data_version = data_version(&connection)?;
        // While we wait for readers to leave we already keep others out, so the wait is short.
        connection.busy_handler(Some(|attempts| {
            thread::sleep(Duration::from_millis(1));
            attempts < 100
        }))?;
        let now = Instant::now();
        let state = State {
            connection,
            data_version,
            skipping_triggers: false,
            streak_started: now,
            turn_started: now,
            released: now,
            owes_gap: false,
        };
        Ok(Self {
            state: Arc::new(Mutex::new(state)),
            wal,
            foreign_commits: AtomicU64::new(0),
            last_foreign_commit: Mutex::new(None),
        })
    }

    pub fn foreign_commits(&self) -> u64 {
        self.foreign_commits.load(Ordering::SeqCst)
    }

    fn others_write(&self) -> bool {
        self.last_foreign_commit.lock().is_some_and(|at| at.elapsed() < BUSY_FOR)
    }

    pub fn hold_target(&self) -> Duration {
        if self.others_write() { BUSY_HOLD } else { QUIET_HOLD }
    }

    pub fn begin(&self, skip_triggers: bool) -> rusqlite::Result<Turn> {
        let mut turn = self.state.lock_arc();
        if std::mem::take(&mut turn.owes_gap) {
            thread::sleep(GAP.saturating_sub(turn.released.elapsed()));
        }
        if skip_triggers && !turn.skipping_triggers {
            triggers::skip_all_but_index_keepers(&mut turn.connection)?;
            turn.skipping_triggers = true;
        }
        // Outside WAL mode, one reader would make the COMMIT fail.
        turn.connection.execute_batch(if self.wal { "BEGIN IMMEDIATE" } else { "BEGIN EXCLUSIVE" })?;
        turn.turn_started = Instant::now();
        if turn.released.elapsed() >= GAP {
            turn.streak_started = turn.turn_started;
        }
        let version =
            data_version(&turn.connection).inspect_err(|_| drop(turn.connection.execute_batch("ROLLBACK")))?;
        if std::mem::replace(&mut turn.data_version, version) != version {
            self.foreign_commits.fetch_add(1, Ordering::SeqCst);
            *self.last_foreign_commit.lock() = Some(Instant::now());
        }
        Ok(turn)
    }

    /// Ends a turn, rolling back whatever it has not committed.
    pub fn end(&self, mut turn: Turn) {
        if !turn.connection.is_autocommit() {
            let _ = turn.connection.execute_batch("ROLLBACK");
        }
        turn.released = Instant::now();
        let next_turn_too_long = turn.streak_started.elapsed() + turn.turn_started.elapsed() > LONGEST_STREAK;
        turn.owes_gap = next_turn_too_long || self.others_write();
        if turn.owes_gap && self.wal {
            // A checkpoint needs no write lock, so it is free in the gap.
            let _ = turn.connection.execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
        ArcMutexGuard::unlock_fair(turn);
    }
}
