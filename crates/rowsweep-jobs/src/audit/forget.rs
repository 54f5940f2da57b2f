//! Takes erased keys and texts out of the catalog, down to its file's bytes.

use rowsweep_core::{Error, ErrorKind, Job, Report, Result};
use rowsweep_engine::Traces;
use rusqlite::types::Value;
use serde_json::json;

use super::chain::{self, BLANKED, Contents, DELETE, Link};
use super::keys::Keys;
use crate::catalog::{Catalog, Row, Transaction, Write, params};

/// What is left of an entry's contents, if they have any trace. The other rows of its batch stay on record.
fn redacted(link: &Link, contents: &Contents, traces: &Traces) -> Option<Contents> {
    let is_ours = [&link.source, &link.job].into_iter().flatten().any(|place| traces.places.contains(place));
    let erased = link.table.as_ref().and_then(|table| traces.keys.get(table)).filter(|_| is_ours);
    let keys = erased.and_then(|erased| Keys::unpack(contents.keys.as_deref()?).ok()?.without(erased));
    // A rule that took nobody else was about this person.
    if keys.as_ref().is_some_and(|keys| keys.texts(1).is_empty()) {
        return Some(Contents::default());
    }
    let took_theirs = keys.is_some() || link.job.as_ref().is_some_and(|job| traces.takers.contains(job));
    let rule = contents.rule.as_deref().and_then(|rule| traces.redacted(rule, took_theirs));
    (keys.is_some() || rule.is_some()).then(|| {
        // With the old salt, the old hash would confirm a guess.
        Contents::salted(rule.or(contents.rule.clone()), keys.map_or(contents.keys.clone(), |keys| keys.pack().ok()))
    })
}

/// The chain holds, and gets an entry that vouches for the new contents, unless the old ones had been tampered with.
pub(super) fn replace(catalog: &Transaction, entry: i64, contents: &Contents, job: &Job) -> Result<()> {
    let was_sound = chain::is_sound(catalog, entry)?;
    let update = "UPDATE audit SET salt = ?1, rule = ?2, root_keys = ?3 WHERE entry = ?4";
    catalog.execute(update, params![contents.salt, contents.rule, contents.keys, entry])?;
    let link = Link { user: Some(job.created_by.clone()), job: Some(job.id.clone()), ..chain::about(entry, BLANKED) };
    was_sound.then(|| chain::append(catalog, link, contents)).transpose().map(drop)
}

fn redacted_report(text: &str, traces: &Traces) -> Option<String> {
    let (mut report, mut is_changed): (Report, _) = (serde_json::from_str(text).ok()?, false);
    let errors = report.errors.iter_mut().map(|error| &mut error.message);
    let others = report
        .stayed
        .iter_mut()
        .map(|left| &mut left.message)
        .chain(report.notes.iter_mut().map(|note| &mut note.message));
    for message in errors.chain(others) {
        if let Some(rest) = traces.redacted(message, false) {
            (*message, is_changed) = (rest, true);
        }
    }
    is_changed.then(|| json!(report).to_string())
}

/// What `find` makes of each row of a query for [`Transaction::each`], where it makes anything.
fn search<T>(
    catalog: &Transaction,
    sql: &str,
    start: Value,
    find: impl Fn(&Row) -> Result<Option<T>>,
) -> Result<Vec<T>> {
    let mut found = Vec::new();
    catalog.each(sql, start, &[], |row| find(row).map(|own| found.extend(own)).map(|()| true)).map(|()| found)
}

impl Catalog {
    pub(super) fn forget(&self, traces: &Traces, job: &Job) -> Result<()> {
        // The search takes long, so other jobs may write meanwhile. No other erasure may.
        let busy = || {
            Error::new(ErrorKind::Unavailable, "another erasure is at work on the catalog").remedy("Run this again.")
        };
        let _claim = self.claim("erasure")?.ok_or_else(busy)?;
        let (entries, reports, notes) = self.reopen()?.read(|catalog| {
            let entries = search(catalog, &format!("SELECT * FROM audit WHERE entry > ?1 AND kind = '{DELETE}' ORDER BY 1"), 0.into(), |row| {
                chain::read(row).map(|(link, contents)| Some((link.entry, redacted(&link, &contents, traces)?)))
            })?;
            let reports = search(catalog, "SELECT id, report FROM jobs WHERE id > ?1 AND status <> 'running' ORDER BY 1", String::new().into(), |row| {
                let (id, report): (String, String) = (row.get(0)?, row.get(1)?);
                Ok(redacted_report(&report, traces).map(|report| (id, report)))
            })?;
            let notes = search(
                catalog,
                "SELECT number, note FROM notes WHERE number > ?1 AND (topic LIKE 'request %' OR topic LIKE 'cursor %') ORDER BY 1", 0.into(),
                |row| {
                    let (number, note): (i64, Vec<u8>) = (row.get(0)?, row.get(1)?);
                    Ok(traces.are_in(&String::from_utf8_lossy(&note)).then_some(number))
                },
            )?;
            Ok((entries, reports, notes))
        })?;
        self.write(Write::Durable, |catalog| {
            entries.iter().try_for_each(|(entry, contents)| replace(catalog, *entry, contents, job))?;
            reports.iter().try_for_each(|(id, report)| {
                catalog.execute("UPDATE jobs SET report = ?1 WHERE id = ?2", params![report, id])
            })?;
            notes.iter().try_for_each(|number| catalog.execute("DELETE FROM notes WHERE number = ?1", params![number]))
        })?;
        self.wipe()
    }
}
