//! Puts back the references that `--detach` cleared, where they are still NULL.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use rowsweep_core::words::counted;
use rowsweep_core::{
    Column, Condition, Error, ErrorKind, Event, Key, KeyMatch, Note, Protocol, Relation, Result, Selection, Table,
    Triggers,
};
use rowsweep_db::{Access, Lock, Query, Session, Transaction};
use rowsweep_store::{RowSet, Stored, Subset};

use super::Restore;
use super::batch::Pending;
use super::selection::already_there;
use crate::connection::{Connection, read_keys};
use crate::lineage::{Side, Tie};
use crate::plan::checks;

/// Each takes a statement or two.
const PARENTS_PER_TRANSACTION: usize = 200;

/// The references that one piece holds.
struct Piece<'a> {
    stored: Stored<'a>,

    relation: &'a Relation,
    child: &'a Arc<Table>,
    parent: &'a Arc<Table>,
    manner: (Protocol, Option<Triggers>),
}

/// Newest first: of two values that one reference had, the later is right.
pub(super) struct Detached<'a>(Vec<Piece<'a>>);

impl<'a> Detached<'a> {
    /// Fails, before any row is loaded, if they could not be put back.
    pub fn new(restore: &Restore<'a>, pieces: Vec<Stored<'a>>, batches: &[Pending]) -> Result<Self> {
        let (state, schema, mut found) = (restore.state, restore.target.schema, Vec::new());
        // A batch that was undone cleared nothing.
        for stored in pieces.into_iter().rev().filter(|stored| !state.batches[&stored.piece.batch].undone) {
            let family = state.family_of(stored.piece.batch);
            let relation = family
                .detached
                .iter()
                .rev()
                .zip(family.shapes.iter().rev())
                .find(|(_, shape)| **shape == stored.file.shape);
            let Some((relation, _)) = relation else { continue };
            let Some((child, parent)) = schema.table(&relation.child).zip(schema.table(&relation.parent)) else {
                continue;
            };
            let is_concerned =
                |own: &Stored| own.piece.batch == stored.piece.batch || own.shape.table == relation.child;
            if !batches.iter().flat_map(|batch| &batch.pieces).any(is_concerned) {
                continue;
            }
            checks::updatable(restore.database, child)?;
            let manner = checks::protocol(
                restore.database,
                std::slice::from_ref(child),
                &[Event::Update],
                restore.spec.triggers,
            )?;
            found.push(Piece { stored, relation, child, parent, manner });
        }
        Ok(Self(found))
    }

    pub fn reattach(&self, restore: &Restore, connection: &mut Connection, batches: &[Pending]) -> Result<()> {
        let (mut put_back, mut all, mut children) = (0, 0, HashMap::new());
        for piece in &self.0 {
            if !children.contains_key(&piece.child.name) {
                children.insert(&piece.child.name, piece.restored_children(restore, batches)?);
            }
            let due = piece.by_parent(restore, connection, batches, &children[&piece.child.name])?;
            all += due.values().map(|rows| rows.len() as u64).sum::<u64>();
            let (access, triggers) = (Access::Load(piece.manner.0), piece.manner.1);
            let writing = Transaction { access, triggers, ..Transaction::reading(std::slice::from_ref(piece.child)) };
            for some in Vec::from_iter(due).chunks(PARENTS_PER_TRANSACTION) {
                restore.control.check()?;
                let set = connection.transact(&writing, |session| {
                    let set =
                        some.iter().map(|(parent, rows)| piece.point_at(session, parent, rows)).sum::<Result<u64>>()?;
                    session.commit().map(|()| set)
                });
                // The restore is tried again, and finds its rows there.
                put_back += set.map_err(|error| {
                    if error.kind == ErrorKind::RowBusy {
                        Error { kind: ErrorKind::Unavailable, ..error }
                    } else {
                        error
                    }
                })?;
            }
        }
        if all > 0 {
            let message = format!(
                "Put back {put_back} of {}. Any other is no longer NULL, or one of its rows is not there.",
                counted(all, "detached reference")
            );
            restore.tally.note(Note::new("reattached", message));
        }
        Ok(())
    }
}

impl Piece<'_> {
    /// The columns that the detached rows are found by.
    fn key(&self) -> Vec<Column> {
        self.child.key_columns()
    }

    /// The hashes of the keys of the child's rows that this restore has brought back.
    fn restored_children(&self, restore: &Restore, batches: &[Pending]) -> Result<HashSet<u128>> {
        let (key, mut found) = (self.key(), HashSet::new());
        for (stored, (_, there)) in batches.iter().flat_map(|batch| batch.pieces.iter().zip(batch.rows_in_target())) {
            if let Some(key) = stored
                .shape
                .positions(key.iter().map(|column| &column.name))
                .filter(|_| stored.shape.table == self.child.name)
            {
                let keys = restore.store.read_columns(*stored, &key)?.filter(|row| there.contains(row))?;
                found.extend(keys.hashes(&Vec::from_iter(0..key.len())));
            }
        }
        Ok(found)
    }

    /// The keys of the rows that referred to each parent, where this restore has brought back either, and the parent
    /// that the target has is no stranger.
    fn by_parent(
        &self,
        restore: &Restore,
        connection: &mut Connection,
        batches: &[Pending],
        children: &HashSet<u128>,
    ) -> Result<BTreeMap<Key, Vec<Key>>> {
        let (shape, rows, mut found) =
            (self.stored.shape, restore.store.read(self.stored)?, BTreeMap::<Key, Vec<Key>>::new());
        let key = shape.positions(self.key().iter().map(|column| &column.name)).filter(|key| !key.is_empty());
        let Some((key, references)) = key.zip(shape.positions(&self.relation.child_columns)) else { return Ok(found) };
        let is_restored: Vec<bool> = rows.hashes(&key).iter().map(|hash| children.contains(hash)).collect();
        let tie = Tie::new(self.relation, self.parent);
        let batch = batches.iter().find(|batch| batch.id == self.stored.piece.batch);
        let in_target: Subset = batch.into_iter().flat_map(Pending::rows_in_target).collect();
        let (mut new_parents, mut earlier_parents) = (HashSet::new(), HashSet::new());
        let may_be_due = batch.is_some() || is_restored.contains(&true);
        for stored in
            restore.state.versions().filter(|stored| may_be_due && stored.piece.batch == self.stored.piece.batch)
        {
            let Some(columns) = tie.positions(Side::Parent, &stored.shape.table, &stored.shape.columns) else {
                continue;
            };
            let (parents, new) =
                (restore.store.read(stored)?, in_target.get(&stored.piece.id()).filter(|_| !stored.file.hidden));
            let earlier = if is_restored.contains(&true) {
                already_there(
                    connection,
                    (restore.store, restore.state),
                    restore.target.schema,
                    stored,
                    &RowSet::all(parents.len()),
                )?
            } else {
                RowSet::default()
            };
            for (hash, row) in tie.hashes(&parents, &columns) {
                new_parents.extend(new.is_some_and(|new| new.contains(row)).then_some(hash));
                earlier_parents.extend(earlier.contains(row).then_some(hash));
            }
        }
        for (hash, row) in tie.hashes(&rows, &references) {
            if new_parents.contains(&hash) || is_restored[row] && earlier_parents.contains(&hash) {
                found.entry(rows.key(row, &references)).or_default().push(rows.key(row, &key));
            }
        }
        Ok(found)
    }

    /// Returns how many of the rows it could give their reference.
    fn point_at(&self, session: &mut dyn Session, parent: &Key, rows: &[Key]) -> Result<u64> {
        let (references, referred) = (
            self.child.columns_named(&self.relation.child_columns),
            self.parent.columns_named(&self.relation.parent_columns),
        );
        let values: Vec<_> =
            references.iter().zip(parent.iter().cloned()).filter(|(column, _)| self.child.can_clear(column)).collect();
        let own = Selection::new(self.parent, Condition::TRUE).matching(KeyMatch::own(&referred, [parent.clone()]));
        let lock = (self.manner.0 == Protocol::KeysOff && self.parent.privileges.lock_rows).then_some(Lock::Referenced);
        if values.is_empty() || read_keys(session, &Query::new(own, &referred).locking(lock))?.is_empty() {
            return Ok(0);
        }
        let as_left = references.iter().zip(parent).map(|(column, value)| match self.child.can_clear(column) {
            true => Condition::Null(column.clone()),
            false => Condition::Equals(column.clone(), value.clone()),
        });
        session.update(
            &Selection::new(self.child, Condition::All(as_left.collect())).matching(KeyMatch::own(&self.key(), rows)),
            &values,
        )
    }
}
