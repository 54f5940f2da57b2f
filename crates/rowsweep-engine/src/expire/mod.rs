//! Removes whole families from a store, with their earlier versions and their files.

mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rowsweep_core::{
    Cause, Error, ErrorKind, ExpireScope, ExpireSpec, Note, Result, RowCounts, Rule, RuleSpec, TableName,
};
use rowsweep_store::{Marked, RowFilter, RowSet, State, Store, Stored};

use self::search::{Due, Search};
use crate::audit::Intents;
use crate::hold::archived::Protected;
use crate::pick::pick;
use crate::relatives::narrowed;
use crate::{Context, Control, Deleting, Tally, relatives};

/// What an `expire` removes.
pub struct Expiry {
    state: Arc<State>,
    description: String,
    removal: Marked,
    /// The due rows that are left out of it, and the holds that were heeded for that.
    held: Protected,
    /// The due roots that a job is still at work on.
    busy: BTreeMap<TableName, u64>,
}

pub fn plan_expiry(spec: &ExpireSpec, store: &Arc<Store>, filter: RowFilter, control: &Control) -> Result<Expiry> {
    let (state, now) = (store.state(), Timestamp::now());
    let schema = state.source_schema();
    let table = match spec.table.as_deref().map(|name| schema.find_table(name)).transpose() {
        // A policy's store has the table only once its first rows have come.
        Err(_) if spec.scope != ExpireScope::Command => {
            return Ok(Expiry {
                state,
                description: format!("nothing yet, as the store has no {}", spec.table.as_deref().unwrap_or_default()),
                removal: Marked::new(),
                held: Protected::default(),
                busy: BTreeMap::new(),
            });
        }
        found => found.map_err(|error| error.context(format!("the store {}", store.label())))?,
    };
    let root_of = |batch: u64| state.root_table(batch);
    let is_meant = |batch: u64| {
        let run = state.run_of(batch);
        table.is_none_or(|table| [&run.root, root_of(batch)].contains(&&table.name))
            && spec.scope.covers(run.dataset.as_deref())
    };
    if let Some(table) =
        table.filter(|_| spec.scope == ExpireScope::Command && !state.batches.keys().any(|&batch| is_meant(batch)))
    {
        let with_it = state.runs.values().find(|run| state.shapes_of(run).any(|shape| shape.table == table.name));
        return Err(Error::refused(format!("{} is archived only as part of families, which expire whole", table.name))
            .remedy(format!("Name their root, {}.", with_it.map_or(&table.name, |run| &run.root))));
    }

    let archived_before = spec.rule.cutoff(now)?.filter(|_| spec.rule.by.is_none());
    let by_columns = match archived_before {
        Some(_) => RuleSpec { older_than: None, before: None, ..spec.rule.clone() },
        None => spec.rule.clone(),
    };
    let has_rule = by_columns.by.is_some() || by_columns.r#where.is_some() || by_columns.keep_last.is_some();
    let rule = table.filter(|_| has_rule).map(|table| Rule::resolve(&by_columns, &schema, table, now)).transpose()?;
    let rule = rule.map(|rule| Rule { sql: by_columns.r#where.clone(), ..rule });
    let picked =
        rule.as_ref().map(|rule| pick(store, &state, &store.shown(&state)?, rule, filter, control)).transpose()?;
    let whole = table.map_or("every family".to_owned(), |table| format!("all of {}", table.name));
    let when =
        archived_before.map_or(String::new(), |cutoff| format!(", archived before {}", cutoff.strftime("%F %T UTC")));
    let others: BTreeSet<&str> = (state.batches.keys().map(|&batch| state.run_of(batch)))
        .filter(|run| table.is_some_and(|table| run.root == table.name) && !spec.scope.covers(run.dataset.as_deref()))
        .map(|run| run.dataset.as_deref().unwrap_or("no dataset"))
        .collect();
    let but = if others.is_empty() { "" } else { ", but for the runs of " };
    let description = rule.map_or(whole, |rule| rule.to_string()) + &when + but + &Vec::from_iter(others).join(", ");

    let mut pieces: Vec<Stored> = state.versions().filter(|stored| is_meant(stored.piece.batch)).collect();
    pieces.sort_by_key(|stored| stored.piece.id());
    let mut search =
        Search { store, state: &state, schema: &schema, control, removal: Marked::new(), busy: BTreeMap::new() };
    search.run(state.by_families(pieces), &Due { archived_before, picked })?;
    let (removal, busy) = (search.removal, search.busy);
    let mut expiry = Expiry { state, description, removal, held: Protected::default(), busy };
    expiry.heed_holds(store, filter, control).map(|()| expiry)
}

impl Expiry {
    pub fn description(&self) -> &str {
        &self.description
    }

    fn heed_holds(&mut self, store: &Arc<Store>, filter: RowFilter, control: &Control) -> Result<()> {
        if !self.removal.is_empty() && !store.fresh_state()?.holds.is_subset(&self.held.heeded) {
            let mut held = Protected::find(store, &self.state, filter, control)?;
            let rest = narrowed(&self.removal, &held.rows, RowSet::minus);
            held.rows = narrowed(&std::mem::replace(&mut self.removal, rest), &held.rows, RowSet::intersection);
            relatives::add(&mut held.rows, std::mem::take(&mut self.held.rows));
            self.held = held;
        }
        Ok(())
    }

    fn going(&self) -> impl Iterator<Item = (Stored<'_>, &RowSet)> {
        self.removal.iter().filter_map(|((path, group), rows)| {
            Some((self.state.pieces_in(&self.state.files[path]).nth(*group)?, rows))
        })
    }

    /// Tallies the rows, as attempted, and as deleted if they have been.
    pub fn count(&self, tally: &Tally, are_deleted: bool) {
        let mut going: Vec<_> = self.going().collect();
        going.sort_by_key(|(stored, _)| stored.file.shape);
        let (mut hidden, mut copies) = (0, 0);
        for (stored, rows) in going {
            let shown = if stored.file.hidden { 0 } else { rows.len() as u64 };
            (hidden, copies) = (
                hidden + rows.len() as u64 - shown,
                copies + rows.intersection(&stored.piece.copies).len().min(shown as usize),
            );
            let counts =
                RowCounts { attempted: shown, deleted: shown * u64::from(are_deleted), ..RowCounts::default() };
            tally.add(&stored.shape.table, counts, Duration::ZERO);
        }
        if hidden + copies as u64 > 0 {
            tally.note(Note::new(
                "expired",
                format!(
                    "Of these, {copies} are also in the source, and stay there. With them go {hidden} earlier versions."
                ),
            ));
        }
        for stored in self.state.pieces().iter().filter(|stored| self.state.is_root(stored)) {
            let roots = self.held.rows.get(&stored.place()).map_or(0, RowSet::len);
            tally.stay(&stored.shape.table, Cause::Held, self.held.why(), roots as u64);
        }
        for (table, &roots) in &self.busy {
            let why = "a job is at work on their run, or was interrupted. Run that job again, and then this one.";
            tally.stay(table, Cause::Locked, why.to_owned(), roots);
        }
    }

    pub fn expire(mut self, store: &Arc<Store>, filter: RowFilter, context: Context) -> Result<()> {
        let Context { control, tally, auditor, .. } = context;
        fail::fail_point!("before-expiry");
        self.heed_holds(store, filter, control)?;
        let mut by_batch: BTreeMap<u64, Vec<(Stored, &RowSet)>> = BTreeMap::new();
        self.going().for_each(|(stored, rows)| by_batch.entry(stored.piece.batch).or_default().push((stored, rows)));
        let mut intents = Intents::new(auditor);
        let mut remove = || {
            for (&batch, pieces) in &by_batch {
                control.check()?;
                let shape = self.state.root_shape(batch);
                let roots = || pieces.iter().filter(|(stored, _)| stored.file.shape == shape && !stored.file.hidden);
                let keyed = roots().filter(|(stored, _)| !stored.shape.key.is_empty());
                let keys = keyed.map(|(stored, rows)| {
                    store.read_columns(*stored, &stored.shape.key)?.filter(|row| rows.contains(row))
                });
                intents.add(Deleting {
                    from: store.label(),
                    table: &self.state.shapes[shape].table,
                    rule: &self.description,
                    keys: keys.collect::<Result<_>>()?,
                    roots: roots().map(|(_, rows)| rows.len() as u64).sum(),
                    rows: pieces.iter().map(|(_, rows)| rows.len() as u64).sum(),
                })?;
            }
            if self.removal.is_empty() {
                Ok(())
            } else {
                store.remove_rows(&self.state, &self.removal, &self.held.heeded)
            }
        };
        let removed = remove();
        fail::fail_point!("after-expiry");
        // A store that did not answer may have taken the entry all the same.
        intents.conclude(removed, ErrorKind::Unavailable)?;
        self.count(tally, true);
        store.tidy()?;
        let (before, after) = (self.state.content(), store.state().content());
        tally.count_files(|files| {
            (files.removed, files.bytes_removed) = (before.0.saturating_sub(after.0), before.1.saturating_sub(after.1))
        });
        Ok(())
    }
}
