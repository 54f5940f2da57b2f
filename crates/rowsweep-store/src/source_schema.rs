//! The source's schema, as far as the log shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowsweep_core::{Column, Relation, Schema, Table, TableName};

use crate::{FamilyRecord, Shape, State};

impl State {
    pub fn families(&self) -> impl Iterator<Item = &FamilyRecord> {
        self.runs.values().flat_map(|run| &run.families)
    }

    /// Whether some run took rows along by a relation.
    pub fn has_followed(&self, relation: &Relation) -> bool {
        self.families().flat_map(|family| &family.followed).any(|own| own.joins_same_columns(relation))
    }

    /// Whether a run declared it for only some of its child's rows.
    pub fn is_conditional(&self, relation: &Relation) -> bool {
        self.families().flat_map(|family| &family.conditional).any(|own| own.joins_same_columns(relation))
    }

    /// Whether some run took rows of a relation's child other than with their parents.
    pub fn has_lone_children(&self, relation: &Relation) -> bool {
        self.families().any(|family| {
            family.shapes.iter().any(|&shape| self.shapes[shape].table == relation.child)
                && !family.followed.iter().any(|own| own.joins_same_columns(relation))
        })
    }

    /// The columns of a table that `--detach` has cleared in some rows.
    pub fn detached_columns(&self, table: &TableName) -> BTreeSet<&String> {
        let relations = self.families().flat_map(|family| &family.detached);
        relations.filter(|relation| relation.child == *table).flat_map(|relation| &relation.child_columns).collect()
    }

    /// Each table has every column that it ever had, as that was last declared. The keys are all recorded relations.
    pub fn source_schema(&self) -> Schema {
        let mut shapes: BTreeMap<&TableName, Vec<&Shape>> = BTreeMap::new();
        let mut runs: Vec<_> = self.runs.values().collect();
        runs.sort_by_key(|run| std::cmp::Reverse(run.started_at));
        let mut foreign_keys: Vec<Relation> = Vec::new();
        for family in runs.iter().flat_map(|run| &run.families) {
            for shape in family.shapes.iter().map(|&at| &*self.shapes[at]) {
                let known = shapes.entry(&shape.table).or_default();
                known.extend((!known.iter().any(|other| std::ptr::eq(*other, shape))).then_some(shape));
            }
            for relation in family.followed.iter().chain(&family.outgoing) {
                if !foreign_keys.iter().any(|known| known.joins_same_columns(relation)) {
                    foreign_keys.push(relation.clone());
                }
            }
        }
        let schemas = shapes.keys().filter_map(|name| name.schema.clone());
        let mut search_path: Vec<String> = ["public".to_owned()].into_iter().chain(schemas).collect();
        search_path.dedup();
        Schema {
            tables: shapes.values().map(|newest_first| Arc::new(merged(newest_first))).collect(),
            foreign_keys,
            search_path,
            types_bind: self.source.as_ref().is_some_and(|source| source.types_bind),
            ..Schema::default()
        }
    }
}

fn merged(newest_first: &[&Shape]) -> Table {
    let newest = newest_first[0];
    let mut table = Table::new(newest.table.clone(), String::new());
    for column in newest_first.iter().flat_map(|shape| &shape.columns).filter(|column| column.address.is_none()) {
        let is_required = |shape: &&Shape| shape.columns.iter().any(|own| own.name == column.name && !own.nullable);
        if table.position(&column.name).is_none() {
            table.columns.push(Column { nullable: !newest_first.iter().all(is_required), ..column.clone() });
        }
    }
    table.key = newest.names(&newest.key).iter().filter_map(|name| table.position(name)).collect();
    table
}
