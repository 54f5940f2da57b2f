//! Which tables go with a root table, and which relations can hold its rows back.

use std::sync::Arc;

use petgraph::graph::DiGraph;

use crate::family_request::{CheckSql, Request, roles};
use crate::words::argument;
use crate::{
    Action, Cause, Column, Condition, Error, FamilySpec, Key, KeyMatch, Origin, Relation, Result, Schema, Selection,
    Table, TableName,
};

/// Starts the name of an archived table of detached references.
pub const DETACHED: &str = "_rowsweep_detached_";

/// Why a relation is followed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Cascade,
    /// It is the only foreign key inside the child's primary key.
    PartOfKey,
    With,
    WithAll,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Its rows go along.
    Follow(Reason),
    /// Its rows hold their family back, because the user said so.
    Keep,
    /// Its rows stay, and lose their references.
    Detach,
    /// Its rows hold their family back, because nobody said what to do with them.
    Block,
    /// Its rows hold their family back, because their table fails to delete them.
    Failed,
}

/// A relation to one of a family's tables, or the part of one that a filter picks, and what its rows do.
#[derive(Debug, Clone)]
pub struct Link {
    pub relation: Relation,
    pub role: Role,
    pub filter: Condition,
    /// The parent's place among the family's tables.
    pub parent: usize,
    pub parent_columns: Vec<Column>,
    pub child: Arc<Table>,
    /// The child's place among the family's tables, if it has one.
    pub member: Option<usize>,
}

impl Link {
    pub fn follows(&self) -> bool {
        matches!(self.role, Role::Follow(_))
    }

    /// The rows that refer to these parents by this link.
    pub fn referrers(&self, parents: Arc<[Key]>) -> Selection {
        Selection::new(&self.child, self.filter.clone()).matching(KeyMatch {
            columns: self.child.columns_named(&self.relation.child_columns),
            key_columns: self.parent_columns.clone(),
            keys: parents,
        })
    }

    /// The rows that deleting these parents would leave dangling. A foreign key binds rows whatever their filter says.
    pub fn dependants(&self, parents: Arc<[Key]>) -> Selection {
        match self.relation.origin {
            Origin::Declared => self.referrers(parents),
            _ => Selection { filter: Condition::TRUE, ..self.referrers(parents) },
        }
    }

    pub fn cause(&self) -> Cause {
        if self.role == Role::Keep { Cause::Kept } else { Cause::Referenced }
    }

    /// Why the families that this link holds stay, and the flags that would settle it.
    pub fn why_held(&self, family: &Family, action: Action) -> String {
        let (relation, parent) = (&self.relation, &self.relation.parent);
        let target = if self.parent == 0 { "them".to_owned() } else { format!("their {parent}") };
        if self.role == Role::Keep {
            return format!("{relation} refers to {target}, and --keep says so.");
        }
        if self.role == Role::Failed {
            return format!("their rows of {} could not be deleted.", relation.child);
        }
        let has_twin = family.links.iter().any(|link| link.child.name == self.child.name && link.relation != *relation);
        let named = argument(&if has_twin { relation.to_string() } else { relation.child.to_string() });
        match action {
            Action::DeleteSource => format!("{relation} refers to {target}. Copy again, with --with {named}."),
            Action::Move | Action::Purge if self.why_not_detachable().is_none() => {
                format!("{relation} refers to {target}. Add --with {named}, or --keep {named}, or --detach {named}.")
            }
            _ => format!("{relation} refers to {target}. Add --with {named}, or --keep {named}."),
        }
    }

    /// The child's columns that detaching sets to NULL.
    pub fn cleared(&self) -> Vec<Column> {
        let mut columns = self.child.columns_named(&self.relation.child_columns);
        columns.retain(|column| self.child.can_clear(column));
        columns
    }

    pub fn why_not_detachable(&self) -> Option<String> {
        match () {
            () if self.cleared().is_empty() => Some(format!("{} can't be NULL", self.relation)),
            () if self.child.key.is_empty() => {
                Some(format!("{} has no key to find its rows again by", self.child.name))
            }
            () => None,
        }
    }

    /// What is archived of the rows that it detaches: their keys, and their references.
    pub fn detached_table(&self) -> Table {
        let name = format!(
            "{DETACHED}{}_{}_{}",
            self.child.name.name,
            self.relation.child_columns.join("_"),
            self.relation.parent.name
        );
        let mut table = Table::new(TableName { name, ..self.child.name.clone() }, String::new());
        table.columns = self.child.key_columns();
        let references = self.child.columns_named(&self.relation.child_columns);
        table.columns.extend(references.into_iter().filter(|column| !self.child.key_columns().contains(column)));
        table
    }

    pub fn is_indexed(&self) -> bool {
        self.child.is_indexed(&self.relation.child_columns)
    }
}

#[derive(Debug, Clone)]
pub struct Family {
    /// The root comes first.
    pub tables: Vec<Arc<Table>>,
    pub links: Vec<Link>,
    /// The columns that say which files a root owns.
    pub file_columns: Vec<Column>,
}

impl Family {
    /// One family for the named table, and one for each of its heirs, whose rows have columns and keys of their own.
    pub fn resolve(spec: &FamilySpec, schema: &Schema, named: &Table, check_sql: CheckSql) -> Result<Vec<Self>> {
        let typed = [("--with", &spec.with), ("--keep", &spec.keep), ("--detach", &spec.detach)]
            .into_iter()
            .flat_map(|(flag, texts)| texts.iter().map(move |text| (flag, text)));
        let mut requests: Vec<Request> =
            typed.map(|(flag, text)| Request::new(flag, text, schema, check_sql)).collect::<Result<_>>()?;
        let roots = schema.with_heirs(&named.name);
        let mut families = Vec::new();
        // Heirs first: they may refer to their ancestor's rows.
        for root in roots.iter().rev() {
            let mut family = Self { tables: vec![root.clone()], links: Vec::new(), file_columns: Vec::new() };
            let mut next = 0;
            while next < family.tables.len() {
                family.link_children(next, schema, &roots, &mut requests, spec)?;
                next += 1;
            }
            for link in &mut family.links {
                link.member = family.tables.iter().position(|table| table.name == link.child.name);
            }
            families.push(family);
        }
        match requests.iter().find(|request| !request.used) {
            Some(unused) => Err(unused.unused_error(&named.name)),
            None => Ok(families),
        }
    }

    fn link_children(
        &mut self,
        parent: usize,
        schema: &Schema,
        roots: &[Arc<Table>],
        requests: &mut [Request],
        spec: &FamilySpec,
    ) -> Result<()> {
        let parent_table = self.tables[parent].clone();
        let mut relations = schema.relations_to(&parent_table.name);
        for declared in requests.iter().flat_map(|request| request.declared(&parent_table.name, schema)) {
            if !relations.iter().any(|known| known.joins_same_columns(&declared)) {
                relations.push(declared);
            }
        }
        for relation in relations {
            let Some(child) = schema.table(&relation.child) else { continue };
            let is_root = roots.iter().any(|root| schema.overlap(&root.name, &child.name));
            let ambiguous = refers_to_one_partition(&relation, &parent_table, schema);
            let unasked = match () {
                () if spec.as_cascade => {
                    (relation.cascade && relation.origin == Origin::ForeignKey).then_some(Reason::Cascade)
                }
                () if is_root || ambiguous => None,
                () => reason_unasked(&relation, child, schema, spec.with_all),
            };
            for (role, filter) in roles(&relation, unasked, requests, schema)? {
                if matches!(role, Role::Follow(_)) {
                    if ambiguous {
                        return Err(Error::refused(format!(
                            "{relation} refers to one partition of {}",
                            relation.parent
                        ))
                        .remedy("Its key may recur in other partitions. Name that partition as the table to sweep."));
                    }
                    if !self.tables.iter().any(|table| table.name == child.name) {
                        self.tables.push(child.clone());
                    }
                }
                let parent_columns = parent_table.columns_named(&relation.parent_columns);
                let (relation, child) = (relation.clone(), child.clone());
                self.links.push(Link { relation, role, filter, parent, parent_columns, child, member: None });
            }
        }
        Ok(())
    }

    pub fn root(&self) -> &Arc<Table> {
        &self.tables[0]
    }

    /// The links to a table's rows, with their places.
    pub fn links_to(&self, table: usize) -> impl Iterator<Item = (usize, &Link)> {
        self.links.iter().enumerate().filter(move |(_, link)| link.parent == table)
    }

    /// Whether one row of this table can be reached twice.
    pub fn is_shared(&self, table: usize) -> bool {
        let ways_in = self.links.iter().filter(|link| link.follows() && link.member == Some(table));
        // A declared relation's parent columns need not be unique.
        let from_twins = |link: &Link| {
            let parent = &self.tables[link.parent];
            link.relation.origin == Origin::Declared
                && (parent.key.is_empty() || !parent.key_columns().iter().all(|key| link.parent_columns.contains(key)))
        };
        usize::from(table == 0) + ways_in.map(|link| 1 + usize::from(from_twins(link))).sum::<usize>() > 1
    }

    /// Whether one due family can hold back another.
    pub fn is_entangled(&self) -> bool {
        self.links.iter().any(|link| !link.follows() && link.member.is_some())
    }

    /// Whether families have nothing to do with each other, so that workers can't fight over them.
    pub fn is_independent(&self) -> bool {
        !self.is_entangled() && !self.shares_rows()
    }

    pub fn shares_rows(&self) -> bool {
        (0..self.tables.len()).any(|table| self.is_shared(table))
    }

    /// Whether nothing refers to this table's rows, and they hold nothing back, so that they need no lock or survey.
    pub fn is_leaf(&self, table: usize) -> bool {
        table != 0
            && !self.links.iter().any(|link| link.parent == table || !link.follows() && link.member == Some(table))
    }

    /// The tables that are not the family's, and whose rows can hold it back.
    pub fn outsiders(&self) -> Vec<Arc<Table>> {
        let mut tables: Vec<_> =
            self.links.iter().filter(|link| link.member.is_none()).map(|link| link.child.clone()).collect();
        tables.sort_by(|a, b| a.name.cmp(&b.name));
        tables.dedup_by(|a, b| a.name == b.name);
        tables
    }

    /// Gives up on a table other than the root. It keeps its place, but no walk reaches it any more.
    pub fn fail(&mut self, table: &TableName) {
        for link in self.links.iter_mut().filter(|link| link.child.name == *table) {
            link.role = if link.follows() { Role::Failed } else { link.role };
            link.member = None;
        }
    }

    /// The tables that rows are taken from, the root first.
    pub fn taken_tables(&self) -> Vec<Arc<Table>> {
        let is_reached = |at: usize| at == 0 || self.links.iter().any(|link| link.follows() && link.member == Some(at));
        self.tables.iter().enumerate().filter(|(at, _)| is_reached(*at)).map(|(_, table)| table.clone()).collect()
    }

    pub fn detaching(&self) -> impl Iterator<Item = &Link> {
        self.links.iter().filter(|link| link.role == Role::Detach)
    }

    /// With none of its relations.
    #[must_use]
    pub fn root_alone(&self) -> Self {
        Self { tables: self.tables[..1].to_vec(), links: Vec::new(), file_columns: self.file_columns.clone() }
    }

    pub fn can_be_held(&self) -> bool {
        self.links.iter().any(|link| !link.follows())
    }
}

impl Schema {
    /// Whether a relation's rows are part of their parent's family with no flag.
    pub fn goes_along(&self, relation: &Relation) -> bool {
        self.table(&relation.child).is_some_and(|child| reason_unasked(relation, child, self, false).is_some())
    }
}

fn reason_unasked(relation: &Relation, child: &Table, schema: &Schema, with_all: bool) -> Option<Reason> {
    let key = child.key_columns();
    let inside_key = |columns: &[String]| columns.iter().all(|name| key.iter().any(|column| column.name == *name));
    let identifies = || {
        child.key_is_primary
            && inside_key(&relation.child_columns)
            && schema.relations_from(&child.name).iter().filter(|key| inside_key(&key.child_columns)).count() == 1
    };
    match relation.origin {
        Origin::Declared => None,
        _ if relation.cascade => Some(Reason::Cascade),
        _ if identifies() => Some(Reason::PartOfKey),
        _ => with_all.then_some(Reason::WithAll),
    }
}

/// Whether the key's parent is one partition, and other partitions may hold the same values.
fn refers_to_one_partition(relation: &Relation, parent: &Table, schema: &Schema) -> bool {
    let unique =
        !parent.key.is_empty() && parent.key_columns().iter().all(|c| relation.parent_columns.contains(&c.name));
    let enclosing = schema.enclosing(&parent.name);
    let to_whole = |key: &Relation| enclosing.contains(&key.parent) && key.child_columns == relation.child_columns;
    parent.partitioned && relation.origin != Origin::Declared && !unique && !schema.foreign_keys.iter().any(to_whole)
}

/// Groups `0..count` into cycles, ordered so that each edge `(from, to)` points to the same group or an earlier one.
pub fn dependency_order(count: usize, edges: impl IntoIterator<Item = (usize, usize)>) -> Vec<Vec<usize>> {
    let mut graph = DiGraph::<(), ()>::with_capacity(count, 0);
    for _ in 0..count {
        graph.add_node(());
    }
    graph.extend_with_edges(edges.into_iter().map(|(from, to)| (from as u32, to as u32)));
    // Kosaraju's is the one that petgraph runs without recursion, and chains can be very long.
    let groups = petgraph::algo::kosaraju_scc(&graph);
    groups.into_iter().map(|group| group.into_iter().map(|node| node.index()).collect()).collect()
}
