//! The audit: an entry for each batch that deletes, written before it commits, and another that says whether it did.

mod chain;
mod forget;
mod keys;

use std::collections::HashMap;

use jiff::Timestamp;
use parking_lot::Mutex;
use rowsweep_core::{Error, Hold, Result};
use rowsweep_engine::{Auditor, Control, Deleting, Tally, Traces};
use serde::Serialize;

pub use self::chain::AuditVerification;
use self::chain::{COMMITTED, Contents, DELETE, Link, ROLLED_BACK};
use self::keys::Keys;
use crate::Catalog;
use crate::catalog::{Transaction, Write, params, time};

/// The actions of the entries that are about a hold, and no deletion.
pub(crate) const HOLD: &str = "hold";
pub(crate) const RELEASE: &str = "release";

/// Audits one job.
pub(crate) struct JobAuditor<'a> {
    catalog: &'a Catalog,
    tally: &'a Tally,
    control: &'a Control,
    /// The `AUDIT` line of each entry that has yet to be concluded.
    lines: Mutex<HashMap<u64, String>>,
}

impl<'a> JobAuditor<'a> {
    pub fn new(catalog: &'a Catalog, tally: &'a Tally, control: &'a Control) -> Self {
        Self { catalog, tally, control, lines: Mutex::default() }
    }

    fn write_intent(&self, action: &str, deleting: Deleting) -> Result<u64> {
        let (job, Deleting { from, table, rule, keys, roots, rows }) = (&self.tally.job, deleting);
        let link = Link {
            kind: DELETE.to_owned(),
            user: Some(job.created_by.clone()),
            job: Some(job.id.clone()),
            action: Some(action.to_owned()),
            policy: job.policy.clone(),
            source: Some(from.to_owned()),
            table: Some(table.to_string()),
            roots: Some(roots as i64),
            rows: Some(rows as i64),
            ..Link::default()
        };

        let contents = Contents::salted(Some(rule.to_owned()), Some(Keys::new(&keys).pack()?));
        let (link, hash) =
            self.catalog.write(Write::DurableAndHurried, |catalog| chain::append(catalog, link, &contents))?;
        // No erasure can reach a log, so the line has neither keys nor rule.
        let line = format!(
            "AUDIT {:.3} entry={} user={:?} job={:?} policy={:?} table={:?} roots={roots} rows={rows} hash={}",
            time(link.at),
            link.entry,
            job.created_by,
            job.name,
            job.policy.as_deref().unwrap_or(""),
            table.to_string(),
            chain::short(&hash)
        );
        self.lines.lock().insert(link.entry as u64, line);
        Ok(link.entry as u64)
    }
}

impl Auditor for JobAuditor<'_> {
    fn intend(&self, deleting: Deleting) -> Result<u64> {
        self.tally.spend_on_audit(|| self.write_intent(&self.tally.job.action, deleting))
    }

    fn intend_hold(&self, from: &str, hold: &Hold, is_placed: bool) -> Result<u64> {
        let entry =
            Deleting { from, table: &hold.table, rule: &hold.description(), keys: Vec::new(), roots: 0, rows: 0 };
        self.write_intent(if is_placed { HOLD } else { RELEASE }, entry)
    }

    fn forget(&self, traces: &Traces) -> Result<()> {
        self.catalog.forget(traces, &self.tally.job)
    }

    fn conclude(&self, entry: u64, committed: bool) -> Result<()> {
        self.lines.lock().remove(&entry).into_iter().filter(|_| committed).for_each(|line| self.control.announce(line));
        let link = chain::about(entry as i64, if committed { COMMITTED } else { ROLLED_BACK });
        let append = |catalog: &Transaction| chain::append(catalog, link, &Contents::default()).map(drop);
        self.tally.spend_on_audit(|| self.catalog.write(Write::Light, append))
    }
}

impl Drop for JobAuditor<'_> {
    fn drop(&mut self) {
        self.lines.lock().drain().for_each(|(_, line)| self.control.announce(format!("{line} unconfirmed")));
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Committed,
    /// The job has not heard, or never did, whether its commit went through.
    Unconfirmed,
}

#[derive(Debug, Clone, Serialize)]
pub struct AuditEntry {
    pub entry: u64,
    pub time: Timestamp,
    pub user: String,
    pub job: String,
    pub action: String,
    pub policy: Option<String>,
    /// The database or the store that the rows left.
    pub source: String,
    pub table: String,
    pub roots: u64,
    pub rows: u64,
    pub outcome: Outcome,
    /// `None` once erased, as are the keys.
    pub rule: Option<String>,
    /// In a search by key, only that one.
    pub keys: Option<Vec<String>>,
}

impl AuditEntry {
    pub fn is_about_a_hold(&self) -> bool {
        [HOLD, RELEASE].contains(&self.action.as_str())
    }
}

#[derive(Debug, Clone, Default)]
pub struct AuditQuery {
    pub policy: Option<String>,
    pub key: Option<String>,
    pub table: Option<String>,
    pub job: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    /// Only those before the entry of this number.
    pub before: Option<u64>,
    /// The most keys to give of one entry.
    pub most_keys: Option<usize>,
    pub limit: usize,
}

impl Catalog {
    /// The deletions that match, newest first. One that was rolled back is none.
    pub fn audit(&self, query: &AuditQuery) -> Result<Vec<AuditEntry>> {
        let has = |kind: &str| {
            format!("EXISTS (SELECT 1 FROM audit later WHERE later.about = audit.entry AND later.kind = '{kind}')")
        };
        let sql = format!(
            "SELECT *, {} FROM audit WHERE entry < ?1 AND kind = '{DELETE}' AND NOT {} AND {}
             AND (?3 IS NULL OR lower(?3) IN (lower(table_name), lower('public.' || table_name)))
             AND (?4 IS NULL OR job = ?4 OR job IN (SELECT id FROM jobs WHERE name = ?4))
             AND (?5 IS NULL OR at >= ?5) AND (?6 IS NULL OR at < ?6) ORDER BY entry DESC",
            has(COMMITTED),
            has(ROLLED_BACK),
            if query.policy.is_some() { "policy = ?2" } else { "TRUE" }
        );
        let [since, until] = [query.since, query.until].map(|end| end.map(Timestamp::as_microsecond));
        let (before, mut entries) =
            (query.before.map_or(i64::MAX, |entry| entry.min(i64::MAX as u64) as i64), Vec::new());
        self.read(|catalog| {
            catalog.each(&sql, before.into(), params![query.policy, query.table, query.job, since, until], |row| {
                let (link, contents) = chain::read(row)?;
                let keys = contents.keys.as_deref().map(Keys::unpack).transpose();
                let keys = keys.map_err(|error| {
                    Error::store(format!("the keys of entry {} are unreadable: {error}", link.entry))
                })?;
                let keys = match &query.key {
                    None => keys.map(|keys| keys.texts(query.most_keys.unwrap_or(usize::MAX))),
                    Some(typed) => match keys.and_then(|keys| keys.find(typed)) {
                        Some(found) => Some(vec![found]),
                        None => return Ok(true),
                    },
                };
                entries.push(AuditEntry {
                    entry: link.entry as u64,
                    time: time(link.at),
                    user: link.user.unwrap_or_default(),
                    job: link.job.unwrap_or_default(),
                    action: link.action.unwrap_or_default(),
                    policy: link.policy,
                    source: link.source.unwrap_or_default(),
                    table: link.table.unwrap_or_default(),
                    roots: link.roots.unwrap_or(0) as u64,
                    rows: link.rows.unwrap_or(0) as u64,
                    outcome: if row.get(17)? { Outcome::Committed } else { Outcome::Unconfirmed },
                    rule: contents.rule,
                    keys,
                });
                Ok(entries.len() < query.limit)
            })?;
            entries.truncate(query.limit);
            Ok(entries)
        })
    }
}

#[cfg(test)]
mod tests {
    use rowsweep_core::{Rows, TableName, Value};

    use super::*;

    #[test]
    fn an_erasure_blanks_an_entry_and_the_chain_holds() {
        let (folder, control) = (tempfile::tempdir().unwrap(), Control::default());
        let (catalog, job) = (
            Catalog::open(&folder.path().join("c").to_string_lossy()).unwrap(),
            rowsweep_engine::new_job("t", "purge", None),
        );
        let tally = Tally::new(job);
        let (auditor, table) =
            (JobAuditor::new(&catalog, &tally, &control), TableName { schema: None, name: "t".to_owned() });
        let delete = |key: i64, committed| {
            let keys = vec![Rows::of_one(&[Value::Int(key)]).unwrap()];
            let entry = auditor
                .intend(Deleting { from: "db", table: &table, rule: "name = 'Ada'", keys, roots: 1, rows: 1 })
                .unwrap();
            auditor.conclude(entry, committed).map(|()| entry).unwrap()
        };
        let entries = [delete(1, true), delete(2, true), delete(3, false)];
        let head = catalog.verify_audit(None).unwrap().head;
        catalog
            .write(Write::Durable, |catalog| {
                forget::replace(catalog, entries[0] as i64, &Contents::default(), &tally.job)
            })
            .unwrap();

        assert_eq!(catalog.verify_audit(Some(&head)).unwrap().findings, [""; 0]);
        let left = catalog.audit(&AuditQuery { limit: 9, ..AuditQuery::default() }).unwrap();
        let left: Vec<_> = left.into_iter().map(|entry| (entry.rule.is_some(), entry.keys)).collect();
        assert_eq!(left, [(true, Some(vec!["2".to_owned()])), (false, None)]);
    }
}
