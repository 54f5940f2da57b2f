//! The table that rows are loaded into: its name, its creation, and how its columns meet the source's.

use std::sync::Arc;

use rowsweep_core::{
    Column, Error, Filter, FilterSpec, Kind, Pairing, Result, Rows, RowsBuilder, Schema, Table, TableName, Value,
};
use rowsweep_db::{Database, Definition, Session};

use super::Leg;
use crate::aging::backend::namesake;
use crate::plan::checks;

/// The name of the table that is meant, whether or not it is there.
pub(super) fn name(source: &Table, into: Option<&str>, schema: &Schema) -> Result<TableName> {
    let usual_schema =
        schema.own_name.is_empty().then(|| schema.search_path.first().cloned().unwrap_or("public".to_owned()));
    let Some(typed) = into else {
        let own = TableName {
            schema: usual_schema.map(|usual| source.name.schema.clone().unwrap_or(usual)),
            name: source.name.name.clone(),
        };
        return Ok(namesake(&source.name, schema).map_or(own, |table| table.name.clone()));
    };
    let (own_schema, name) = typed
        .trim()
        .rsplit_once('.')
        .filter(|_| usual_schema.is_some())
        .map_or((None, typed.trim()), |(schema, name)| (Some(schema), name));
    let [own_schema, name] = [own_schema, Some(name)].map(|part| part.map(|part| part.trim_matches('"').to_owned()));
    match schema.find_table(typed) {
        Err(_) if schema.lacks(typed) => {
            Ok(TableName { schema: own_schema.or(usual_schema), name: name.unwrap_or_default() })
        }
        found => Ok(found?.name.clone()),
    }
}

/// For a table that has yet to be created.
pub(super) fn could_filter(leg: &Leg, filter: &FilterSpec, source: &dyn Database) -> Result<()> {
    let is_constant = leg.spec.constants()?.iter().any(|(name, _)| name.eq_ignore_ascii_case(&filter.column));
    if is_constant { Ok(()) } else { Filter::resolve(filter, leg.table(), source.identity().types_bind).map(drop) }
}

/// With the source's columns and key. Columns that `--set` fills come first in the key, since they tell sources apart.
pub(super) fn create(
    leg: &Leg,
    (source, target): (&dyn Database, &dyn Database),
    session: &mut dyn Session,
) -> Result<()> {
    let constants = leg.spec.constants()?;
    let constants: Vec<Column> =
        constants.iter().map(|(name, _)| Column::system(name.trim_matches('"'), Kind::Text, "", None)).collect();
    constants.iter().try_for_each(|constant| only_in_target(leg, constant))?;
    let own_key = leg.table().key_columns();
    let key: Vec<&str> =
        constants.iter().filter(|_| !own_key.is_empty()).chain(&own_key).map(|column| column.name.as_str()).collect();
    let mut define = |as_declared: bool| {
        let mut columns = Vec::new();
        for column in leg.columns.iter().chain(&constants) {
            let is_key = key.contains(&column.name.as_str());
            let sql_type = match as_declared && !constants.contains(column) {
                true => session.declaration(column)?,
                false => target.portable_type(column, is_key.then_some(key.len())),
            };
            columns.push((
                column.name.clone(),
                format!("{sql_type} {}", if column.nullable && !is_key { "NULL" } else { "NOT NULL" }),
            ));
        }
        session.define(&Definition { table: &leg.into, is_new: true, columns: &columns, key: &key, parent: None })
    };
    // MySQL and MariaDB each have types and collations that the other lacks.
    let declared = (source.identity().engine == target.identity().engine).then(|| define(true)).and_then(Result::ok);
    declared
        .map_or_else(|| define(false), Ok)
        .map_err(|error| error.context(format!("could not create {}", leg.into)).remedy("Create it first."))
}

fn only_in_target(leg: &Leg, column: &Column) -> Result<()> {
    match leg.table().counterpart(&column.name) {
        Some(own) => Err(Error::refused(format!(
            "--set fills a column that only the target has, and the source has {} too",
            own.name
        ))),
        None => Ok(()),
    }
}

pub(super) struct Destination {
    pub table: Arc<Table>,
    /// The source's columns, and then those that `--set` fills.
    pub pairing: Pairing,
    constants: Vec<Value<'static>>,
    /// The places of the table's key among the pairs. It is empty unless all of it is loaded.
    pub key: Vec<usize>,
    pub filters: Vec<Filter>,
    /// For a refresh: from the table's key back to the source's columns.
    pub back: Option<Pairing>,
    pub is_refresh: bool,
    pub types_bind: bool,
}

impl Destination {
    pub fn new(
        leg: &Leg,
        (source, target): (&dyn Database, &dyn Database),
        table: &Arc<Table>,
        is_refresh: bool,
    ) -> Result<Self> {
        let (mut pairing, mut constants, types_bind) = (
            Pairing::new(&leg.columns, source.identity(), table, target.identity())?,
            Vec::new(),
            target.identity().types_bind,
        );
        for (name, text) in leg.spec.constants()? {
            let column = table.find_column(&name)?;
            only_in_target(leg, column)?;
            if pairing.to.contains(column) {
                return Err(Error::usage(format!("--set names {name} twice")));
            }
            constants.push(column.literal(&text, types_bind)?);
            pairing.fill(column);
        }
        let filters = leg
            .spec
            .filters()?
            .iter()
            .map(|filter| Filter::resolve(filter, table, types_bind))
            .collect::<Result<Vec<_>>>()?;
        checks::readable(target, table).and(checks::writable(table))?;
        checks::granted(target, table, table.privileges.insert, "INSERT", "")?;
        if is_refresh || !filters.is_empty() {
            checks::granted(target, table, table.privileges.delete, "DELETE", "")?;
            table
                .undeletable
                .clone()
                .filter(|_| !is_refresh || !table.key.is_empty())
                .map_or(Ok(()), |why| Err(Error::refused(why)))?;
        }
        let key = pairing.places(&table.key_names()).unwrap_or_default();
        let back = (is_refresh && !key.is_empty())
            .then(|| Pairing::new(&table.key_columns(), target.identity(), leg.table(), source.identity()))
            .transpose()?;
        Ok(Self { table: table.clone(), pairing, constants, key, filters, back, is_refresh, types_bind })
    }

    /// The source's columns that are loaded.
    pub fn read(&self) -> &[Column] {
        &self.pairing.from[..self.pairing.from.len() - self.constants.len()]
    }

    /// Rows with those columns, and the constants beside them.
    pub fn completed(&self, rows: Rows) -> Result<Rows> {
        let mut constants = RowsBuilder::new(self.pairing.to[self.read().len()..].iter().map(|column| column.kind));
        for _ in (0..rows.len()).take_while(|_| !self.constants.is_empty()) {
            constants.push_row(self.constants.iter().map(Value::borrowed));
        }
        Ok(constants.finish()?.map(|constants| rows.beside(&constants)).unwrap_or(rows))
    }
}
