//! The rows of a store that its holds protect: the whole families of those that match, with their earlier versions.

use std::collections::BTreeSet;
use std::sync::Arc;

use rowsweep_core::{Hold, Relation, Result, TableName};
use rowsweep_store::{Marked, RowFilter, State, Store};

use crate::Control;
use crate::lineage::Side;
use crate::relatives::{self, Relatives, Way};

/// The table, and any heirs that were archived as roots in its name.
pub(crate) fn with_heirs(state: &State, table: &TableName) -> Vec<TableName> {
    let families = state.runs.values().filter(|run| run.root == *table).flat_map(|run| &run.families);
    let names: BTreeSet<&TableName> =
        families.map(|family| &state.shapes[family.shapes[0]].table).chain([table]).collect();
    names.into_iter().cloned().collect()
}

/// The rows of a table that match, in any version.
pub(crate) fn matching(
    store: &Arc<Store>,
    state: &State,
    table: &TableName,
    condition: &str,
    filter: RowFilter,
    control: &Control,
) -> Result<Marked> {
    let mut found = Marked::new();
    for table in with_heirs(state, table).iter().filter(|name| state.shapes.iter().any(|shape| shape.table == **name)) {
        relatives::add(&mut found, filter.matching_versions((store, state), table, condition, &|| control.check())?);
    }
    Ok(found)
}

#[derive(Default)]
pub(crate) struct Protected {
    pub rows: Marked,
    /// Those of them that a hold's own condition picks.
    pub named: Marked,
    /// Every hold that was heeded, and those of them that match a row.
    pub heeded: BTreeSet<String>,
    matching: Vec<String>,
}

impl Protected {
    /// The rows are those of `state`, and the holds those that the store has by now.
    pub fn find(store: &Arc<Store>, state: &State, filter: RowFilter, control: &Control) -> Result<Self> {
        let now = store.fresh_state()?;
        let mut found = Self { heeded: now.holds.clone(), ..Self::default() };
        for hold in store.holds(&now)?.into_iter().filter(Hold::binds) {
            let rows = matching(store, state, &hold.table, &hold.r#where, filter, control)
                .map_err(|error| error.context(format!("the hold {} can't be read, so nothing is removed", hold.id)))?;
            found.matching.extend((!rows.is_empty()).then_some(hold.id));
            relatives::add(&mut found.rows, rows);
        }
        if !found.rows.is_empty() {
            found.named = found.rows.clone();
            let schema = state.source_schema();
            let is_followed = |key: &&Relation| state.has_followed(key);
            let roots: BTreeSet<&TableName> =
                state.families().map(|family| &state.shapes[family.shapes[0]].table).collect();
            let versions = || Way::between_versions(state, &schema, &Vec::from_iter(roots.iter().copied().cloned()));
            let up = schema
                .foreign_keys
                .iter()
                .filter(is_followed)
                .filter_map(|key| Way::new(state, &schema, key, Side::Child));
            let down =
                schema.foreign_keys.iter().filter(|key| is_followed(key) || key.cascade && key.child != key.parent);
            let down = down.filter_map(|key| Way::new(state, &schema, key, Side::Parent));
            let relatives = Relatives { store, state, control };
            relatives.spread(&mut found.rows, &Vec::from_iter(up.chain(versions())))?;
            relatives.spread(&mut found.rows, &Vec::from_iter(down.chain(versions())))?;
        }
        Ok(found)
    }

    pub fn why(&self) -> String {
        format!("a legal hold protects them ({}).", self.matching.join(", "))
    }
}
