//! Which tables go with a root table, and which relations can hold its rows back.

use std::sync::Arc;

use petgraph::graph::DiGraph;

use crate::words::argument;
use crate::{
    Cause, Column, Condition, Error, FamilySpec, Key, KeyMatch, Origin, Relation, RelationSpec, Result, Schema,
    Selection, Table, TableName,
};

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
    /// Its rows hold their family back, because nobody said what to do with them.
    Block,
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
    pub fn why_held(&self, family: &Family) -> String {
        let (relation, parent) = (&self.relation, &self.relation.parent);
        let target = if self.parent == 0 { "them".to_owned() } else { format!("their {parent}") };
        if self.role == Role::Keep {
            return format!("{relation} refers to {target}, and --keep says so.");
        }
        let has_twin = family.links.iter().any(|link| link.child.name == self.child.name && link.relation != *relation);
        let named = argument(&if has_twin { relation.to_string() } else { relation.child.to_string() });
        format!("{relation} refers to {target}. Add --with {named}, or --keep {named}.")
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
}

/// A `--with` or `--keep`, with its names looked up.
struct Request {
    flag: &'static str,
    typed: String,
    /// The named table and its heirs, or the whole of a named partition.
    children: Vec<TableName>,
    child_columns: Vec<String>,
    parents: Vec<TableName>,
    parent_columns: Vec<String>,
    filter: Option<String>,
    used: bool,
}

/// Checks the user's SQL against its table, and returns it as it may be embedded.
pub type CheckSql<'a> = &'a mut dyn FnMut(&Arc<Table>, &str) -> Result<String>;

impl Request {
    fn new(flag: &'static str, typed: &str, schema: &Schema, check_sql: CheckSql) -> Result<Self> {
        let spec: RelationSpec = typed.parse()?;
        let side = |table: &str, columns: &[String]| -> Result<(Vec<TableName>, Vec<String>)> {
            let table = schema.find_table(table)?;
            let columns = columns.iter().map(|name| Ok(table.find_column(name)?.name.clone()));
            let tables = schema.with_heirs(&table.name).iter().map(|table| table.name.clone()).collect();
            Ok((tables, columns.collect::<Result<_>>()?))
        };
        let (children, child_columns) = side(&spec.child, &spec.child_columns)?;
        let children = children.iter().filter_map(|child| schema.enclosing(child).pop()).collect();
        let (parents, parent_columns) = match &spec.parent {
            Some((table, columns)) => side(table, columns)?,
            None => Default::default(),
        };
        let filter = spec.filter.map(|sql| check_sql(schema.find_table(&spec.child)?, &sql)).transpose()?;
        Ok(Self {
            flag,
            typed: typed.to_owned(),
            children,
            child_columns,
            parents,
            parent_columns,
            filter,
            used: false,
        })
    }

    /// The relations to `parent` that the long form spells out.
    fn declared(&self, parent: &TableName, schema: &Schema) -> Vec<Relation> {
        let applies = self.parents.iter().any(|named| schema.enclosing(parent).contains(named));
        (self.children.iter().filter(|_| applies))
            .map(|child| Relation {
                child: child.clone(),
                child_columns: self.child_columns.clone(),
                parent: parent.clone(),
                parent_columns: self.parent_columns.clone(),
                cascade: false,
                origin: Origin::Declared,
            })
            .collect()
    }

    fn names(&self, relation: &Relation, schema: &Schema) -> bool {
        if !self.parents.is_empty() {
            return self.declared(&relation.parent, schema).iter().any(|named| named.joins_same_columns(relation));
        }
        let same_columns = self.child_columns.len() == relation.child_columns.len()
            && self.child_columns.iter().all(|column| relation.child_columns.contains(column));
        self.children.contains(&relation.child) && (self.child_columns.is_empty() || same_columns)
    }

    fn unused_error(&self, root: &TableName) -> Error {
        let error = |problem: String| Error::refused(format!("{} {}: {problem}", self.flag, self.typed));
        match (self.parents.first(), self.children.first()) {
            (Some(parent), _) => {
                error(format!("{parent} does not go with {root}")).remedy(format!("Add --with {parent}."))
            }
            (None, child) => {
                let child = child.unwrap_or(root);
                error(format!("no such foreign key leads from {child} to {root}, or to a table that goes with it"))
                    .remedy(format!(
                        "If the schema lacks the key, spell it out: {} '{child}(COLUMN)={root}(COLUMN)'.",
                        self.flag
                    ))
            }
        }
    }
}

impl Family {
    /// One family for the named table, and one for each of its heirs, whose rows have columns and keys of their own.
    pub fn resolve(spec: &FamilySpec, schema: &Schema, named: &Table, check_sql: CheckSql) -> Result<Vec<Self>> {
        let typed = spec.with.iter().map(|text| ("--with", text)).chain(spec.keep.iter().map(|text| ("--keep", text)));
        let mut requests: Vec<Request> =
            typed.map(|(flag, text)| Request::new(flag, text, schema, check_sql)).collect::<Result<_>>()?;
        let roots = schema.with_heirs(&named.name);
        let mut families = Vec::new();
        // Heirs first: they may refer to their ancestor's rows.
        for root in roots.iter().rev() {
            let mut family = Self { tables: vec![root.clone()], links: Vec::new() };
            let mut next = 0;
            while next < family.tables.len() {
                family.link_children(next, schema, &roots, &mut requests, spec.with_all)?;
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
        with_all: bool,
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
            let unasked = if is_root || ambiguous { None } else { reason_unasked(&relation, child, schema, with_all) };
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
        !self.is_entangled() && !(0..self.tables.len()).any(|table| self.is_shared(table))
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

    pub fn can_be_held(&self) -> bool {
        self.links.iter().any(|link| !link.follows())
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

/// Divides a relation's rows among the roles: `--keep` wins, then what is followed, and the rest of a real key blocks.
fn roles(
    relation: &Relation,
    unasked: Option<Reason>,
    requests: &mut [Request],
    schema: &Schema,
) -> Result<Vec<(Role, Condition)>> {
    let mut rows_named_by = |flag: &str| {
        let mut filters = Vec::new();
        for request in requests.iter_mut().filter(|request| request.flag == flag && request.names(relation, schema)) {
            request.used = true;
            filters.push(request.filter.clone().map(Condition::Sql));
        }
        let any = !filters.is_empty();
        any.then(|| filters.into_iter().collect::<Option<_>>().map_or(Condition::TRUE, Condition::Any))
    };
    let (kept, asked) = (rows_named_by("--keep"), rows_named_by("--with"));
    if kept.as_ref().is_some_and(Condition::is_true) && asked.is_some() {
        return Err(Error::usage(format!("both --with and --keep name {relation}"))
            .remedy("Drop one, or give --keep a condition: --keep 'CHILD where SQL'."));
    }
    let followed = match asked {
        Some(rows) => Some((Role::Follow(Reason::With), rows)),
        None => unasked.map(|reason| (Role::Follow(reason), Condition::TRUE)),
    };
    let blocking = (relation.origin != Origin::Declared).then_some((Role::Block, Condition::TRUE));
    let mut roles = Vec::new();
    let mut rest = Condition::TRUE;
    for (role, rows) in kept.map(|rows| (Role::Keep, rows)).into_iter().chain(followed).chain(blocking) {
        roles.push((role, rest.clone().and(rows.clone())));
        if rows.is_true() {
            break;
        }
        rest = rest.and(rows.not_true());
    }
    Ok(roles)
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
