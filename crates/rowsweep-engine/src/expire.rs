//! Removes whole families from a store, with their earlier versions and their files.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use rowsweep_core::{
    Action, Cause, Error, ErrorKind, ExpireScope, ExpireSpec, Note, Relation, Result, RowCounts, Rule, RuleSpec,
    Schema, TableName,
};
use rowsweep_store::{Marked, RowFilter, RowSet, State, Store, Stored, Subset};

use crate::hold::archived::Protected;
use crate::keeper::Intents;
use crate::lineage::{Kinship, Side, Tie};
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

/// Which roots are due: those of old batches, those that a rule on their columns picks, or those that are both.
struct Due {
    archived_before: Option<Timestamp>,
    picked: Option<Subset>,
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
    let root_of = |batch: u64| &state.shapes[state.family_of(batch).shapes[0]].table;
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

struct Search<'a> {
    store: &'a Store,
    state: &'a State,
    schema: &'a Schema,
    control: &'a Control,
    removal: Marked,
    busy: BTreeMap<TableName, u64>,
}

fn flags<'a>(pieces: &'a [Stored], flag: impl Fn(&Stored, usize) -> bool + Copy + 'a) -> Vec<bool> {
    pieces.iter().flat_map(|stored| (0..stored.piece.rows).map(move |row| flag(stored, row))).collect()
}

impl Search<'_> {
    fn is_root(&self, stored: &Stored) -> bool {
        stored.file.shape == self.state.family_of(stored.piece.batch).shapes[0]
    }

    /// Whether some of a batch's rows may have given way, and left earlier versions or lone children behind.
    fn may_have_remains(&self, batch: u64) -> bool {
        let own = &self.state.batches[&batch];
        own.undone || own.restored || self.state.run_of(batch).action == Action::Copy
    }

    fn run(&mut self, sets: Vec<Vec<Stored>>, due: &Due) -> Result<()> {
        let has_remains = due.picked.is_some() && sets.iter().any(|set| self.may_have_remains(set[0].piece.batch));
        // The hashes that removed rows were known by.
        let mut removed = HashSet::new();
        // Later sets come first, since remains lie before the rows that they gave way to.
        for set in sets.iter().rev() {
            self.control.check()?;
            let is_old = |stored: &Stored| {
                due.archived_before.is_none_or(|cutoff| self.state.batches[&stored.piece.batch].at < cutoff)
            };
            let picked = |stored: &Stored| {
                due.picked.as_ref().map(|picked| {
                    picked.get(&stored.piece.id()).filter(|_| self.is_root(stored) && !stored.file.hidden)
                })
            };
            let may_be_due =
                set.iter().any(|stored| is_old(stored) && picked(stored).is_none_or(|rows| rows.is_some()));
            let may_follow = !removed.is_empty() && self.may_have_remains(set[0].piece.batch);
            if !may_be_due && !may_follow {
                continue;
            }
            let mut going = flags(set, |stored, row| {
                is_old(stored) && picked(stored).is_none_or(|rows| rows.is_some_and(|rows| rows.contains(row)))
            });
            let is_root = flags(set, |stored, _| self.is_root(stored));
            if set.iter().any(|stored| self.state.is_busy(stored.piece.batch)) {
                let table = &self.state.shapes[self.state.family_of(set[0].piece.batch).shapes[0]].table;
                *self.busy.entry(table.clone()).or_default() +=
                    going.iter().zip(&is_root).filter(|(going, is_root)| **going && **is_root).count() as u64;
                continue;
            }
            if going.contains(&false) || has_remains {
                self.follow_families(set, &mut going, &is_root, has_remains.then_some(&mut removed))?;
            }
            let mut rest = &going[..];
            for stored in set {
                let rows = RowSet::from_flags(rest.split_off(..stored.piece.rows).unwrap_or_default().iter().copied());
                self.removal.extend((!rows.is_empty()).then(|| (stored.place(), rows)));
            }
        }
        Ok(())
    }

    /// Adds the rest of the going rows' families, but for the rows that a staying family shares.
    fn follow_families(
        &self,
        set: &[Stored],
        going: &mut [bool],
        is_root: &[bool],
        removed: Option<&mut HashSet<u128>>,
    ) -> Result<()> {
        let tie = |relation: &Relation| {
            let parent_columns = self.schema.table(&relation.parent)?.columns_named(&relation.parent_columns);
            Some(Tie { relation: relation.clone(), parent_columns })
        };
        let ties: Vec<Tie> = self.state.family_of(set[0].piece.batch).followed.iter().filter_map(tie).collect();
        let (mut kinship, mut root_keys, mut start) = (Kinship::new(&ties), Vec::new(), 0);
        for stored in set {
            let rows = self.store.read(*stored)?;
            kinship.add(&stored.shape.table, &stored.shape.columns, &rows);
            if removed.is_some() && self.is_root(stored) && !stored.shape.key.is_empty() {
                root_keys.extend(
                    rows.hashes(&stored.shape.key)
                        .into_iter()
                        .zip(start..)
                        .map(|(hash, row)| (hash, row, stored.file.hidden)),
                );
            }
            start += rows.len();
        }
        let side = |side: Side| {
            (0..ties.len())
                .flat_map(|tie| kinship.side(tie, side))
                .map(|&(hash, row)| (hash, row as usize))
                .collect::<Vec<_>>()
        };
        if let Some(removed) = removed.as_deref() {
            let parents: HashSet<u128> = side(Side::Parent).into_iter().map(|(hash, _)| hash).collect();
            let lone = side(Side::Child).into_iter().filter(|(hash, row)| !parents.contains(hash) && !is_root[*row]);
            let hidden = root_keys.iter().filter(|(.., is_hidden)| *is_hidden).map(|&(hash, row, _)| (hash, row));
            lone.chain(hidden).filter(|(hash, _)| removed.contains(hash)).for_each(|(_, row)| going[row] = true);
        }
        let children = kinship.lineage(Side::Child, |_| true);
        children.close(going);
        let mut staying: Vec<bool> = is_root.iter().zip(&*going).map(|(&is_root, &going)| is_root && !going).collect();
        children.close(&mut staying);
        going.iter_mut().zip(staying).for_each(|(going, staying)| *going &= !staying);
        if let Some(removed) = removed {
            let known_by =
                side(Side::Parent).into_iter().chain(root_keys.into_iter().map(|(hash, row, _)| (hash, row)));
            removed.extend(known_by.filter(|&(_, row)| going[row]).map(|(hash, _)| hash));
        }
        Ok(())
    }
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
        for stored in self
            .state
            .pieces()
            .iter()
            .filter(|stored| stored.file.shape == self.state.family_of(stored.piece.batch).shapes[0])
        {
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
                let shape = self.state.family_of(batch).shapes[0];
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
