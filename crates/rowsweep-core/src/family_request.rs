//! What `--with`, `--keep` and `--detach` ask of each relation.

use std::sync::Arc;

use crate::{Condition, Error, Origin, Reason, Relation, RelationSpec, Result, Role, Schema, Table, TableName};

/// One of those, with its names looked up.
pub(crate) struct Request {
    flag: &'static str,
    typed: String,
    /// The named table and its heirs, or the whole of a named partition.
    children: Vec<TableName>,
    child_columns: Vec<String>,
    parents: Vec<TableName>,
    parent_columns: Vec<String>,
    filter: Option<String>,
    pub used: bool,
}

/// Checks the user's SQL against its table, and returns it as it may be embedded.
pub type CheckSql<'a> = &'a mut dyn FnMut(&Arc<Table>, &str) -> Result<String>;

impl Request {
    pub fn new(flag: &'static str, typed: &str, schema: &Schema, check_sql: CheckSql) -> Result<Self> {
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
    pub fn declared(&self, parent: &TableName, schema: &Schema) -> Vec<Relation> {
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

    pub fn unused_error(&self, root: &TableName) -> Error {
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

/// Divides a relation's rows among the roles: `--keep` wins, then `--with`, `--detach` and what is followed unasked, and the rest of a real key blocks.
pub(crate) fn roles(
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
    let [kept, asked, detached] = ["--keep", "--with", "--detach"].map(&mut rows_named_by);
    if detached.as_ref().is_some_and(Condition::is_true)
        && [&kept, &asked].into_iter().flatten().any(Condition::is_true)
    {
        return Err(Error::usage(format!("both --detach and another flag name {relation}"))
            .remedy("Drop one, or give it a condition."));
    }
    if kept.as_ref().is_some_and(Condition::is_true) && asked.is_some() {
        return Err(Error::usage(format!("both --with and --keep name {relation}"))
            .remedy("Drop one, or give --keep a condition: --keep 'CHILD where SQL'."));
    }
    let by_default = unasked.filter(|_| asked.is_none()).map(|reason| (Role::Follow(reason), Condition::TRUE));
    let named = [(Role::Keep, kept), (Role::Follow(Reason::With), asked), (Role::Detach, detached)];
    let blocking = (relation.origin != Origin::Declared).then_some((Role::Block, Condition::TRUE));
    let mut roles = Vec::new();
    let mut rest = Condition::TRUE;
    for (role, rows) in
        named.into_iter().filter_map(|(role, rows)| Some((role, rows?))).chain(by_default).chain(blocking)
    {
        roles.push((role, rest.clone().and(rows.clone())));
        if rows.is_true() {
            break;
        }
        rest = rest.and(rows.not_true());
    }
    Ok(roles)
}
