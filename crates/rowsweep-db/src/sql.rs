//! The one SQL renderer. It asks a small dialect for what engines spell differently.

use jiff::Timestamp;
pub(crate) use rowsweep_core::words::double_quoted;
use rowsweep_core::{
    Clock, Column, Condition, Key, KeyMatch, Kind, Relation, Selection, Table, TableName, Unit, Value,
};

use crate::{Definition, Load, Loading, Lock, Query};

/// The name under which a statement sees a list of keys, and the names of that list's columns.
pub(crate) const KEYS: &str = "_rowsweep_keys";
pub(crate) const KEY_PLACE: &str = "_rowsweep_place";

pub(crate) fn key_column(position: usize) -> String {
    format!("_rowsweep_key{position}")
}

pub(crate) fn list<T>(items: impl IntoIterator<Item = T>, render: impl FnMut(T) -> String) -> String {
    items.into_iter().map(render).collect::<Vec<_>>().join(", ")
}

/// The statements for a definition. `name` spells a table's name, and `options` follow a new table's columns.
pub(crate) fn definition(
    dialect: &dyn Dialect,
    name: fn(&TableName) -> String,
    definition: &Definition,
    options: &str,
) -> String {
    let (table, quoted) = (name(definition.table), |names: &[String]| list(names, |name| dialect.quote(name)));
    let columns = definition.columns.iter().map(|(name, sql_type)| format!("{} {sql_type}", dialect.quote(name)));
    if !definition.is_new {
        return format!("ALTER TABLE {table} {}", list(columns, |column| format!("ADD COLUMN {column}")));
    }
    let key = (!definition.key.is_empty())
        .then(|| format!("PRIMARY KEY ({})", list(definition.key, |name| dialect.quote(name))));
    let foreign_key = definition.parent.map(|key| {
        let (own, theirs) = (quoted(&key.child_columns), quoted(&key.parent_columns));
        let action = if key.cascade { " ON DELETE CASCADE" } else { "" };
        format!("FOREIGN KEY ({own}) REFERENCES {} ({theirs}){action}", name(&key.parent))
    });
    let is_served = |key: &&Relation| definition.key.first().is_some_and(|first| key.child_columns[0] == *first);
    let index = definition.parent.filter(|key| !is_served(key)).map(|key| {
        let number = xxhash_rust::xxh3::xxh3_64(table.as_bytes()) as u32;
        format!("; CREATE INDEX by_parent_{number:08x} ON {table} ({})", quoted(&key.child_columns))
    });
    let parts = list(columns.chain(key).chain(foreign_key), |part| part);
    format!("CREATE TABLE {table} ({parts}){options}{}", index.unwrap_or_default())
}

/// The columns that an overwrite sets: all but the key's, unless those can be equal and spelled differently.
pub(crate) fn overwritten<'a>(load: &'a Load) -> impl Iterator<Item = &'a Column> {
    let is_key = |column: &Column| load.table.key_columns().iter().any(|key| key.name == column.name);
    load.columns.iter().filter(move |column| !is_key(column) || column.kind == Kind::Text)
}

/// What makes an INSERT overwrite, in standard words.
pub(crate) fn on_conflict(load: &Load) -> String {
    let key = list(load.table.key_columns(), |column| double_quoted(&column.name));
    let settings = list(overwritten(load), |column| format!("{0} = excluded.{0}", double_quoted(&column.name)));
    if load.manner == Loading::Overwrite {
        format!(" ON CONFLICT ({key}) DO UPDATE SET {settings}")
    } else {
        String::new()
    }
}

/// In each method, `sql` is the column as the statement names it.
pub(crate) trait Dialect {
    fn quote(&self, name: &str) -> String {
        double_quoted(name)
    }

    /// The table's own rows, without those of its heirs.
    fn table(&self, table: &Table) -> String;

    /// The table with its heirs, and a test for whether a row of that is one of `member`'s own.
    fn table_with_heirs(&self, table: &Table, _member: &Table) -> (String, String) {
        (self.table(table), "TRUE".to_owned())
    }

    /// The column in the form that the engine's decoder expects.
    fn output(&self, sql: String, _column: &Column) -> String {
        sql
    }

    fn literal(&self, value: &Value, column: &Column) -> String;

    /// The column as it must be compared with keys that come from `key`.
    fn compared(&self, sql: String, column: &Column, key: &Column) -> String;

    /// `operator` is `>` or `<=`.
    fn compare_rows(&self, left: &[String], operator: &str, right: &[String]) -> String {
        format!("({}) {operator} ({})", left.join(", "), right.join(", "))
    }

    /// What follows the table in a locking read by these keys.
    fn index_hint(&self, _table: &Table, _keys: &KeyMatch) -> String {
        String::new()
    }

    /// A test that the `compared` columns equal one of the keys, of which there is at least one.
    fn in_keys(&self, compared: &[String], keys: &KeyMatch, table: &Table) -> String;

    /// The keys as a table named [`KEYS`], with [`KEY_PLACE`] counting from 0.
    fn keys_table(&self, keys: &KeyMatch) -> String;

    /// A column that counts time, as a number.
    fn number(&self, sql: String, _column: &Column) -> String {
        sql
    }

    /// A column of dates or times, as something that sorts by time.
    fn time(&self, sql: String, _clock: &Clock) -> String {
        sql
    }

    /// See [`Condition::RoughlyBefore`] for `roughly`.
    fn time_before(&self, sql: &str, clock: &Clock, cutoff: Timestamp, roughly: bool) -> String;

    /// Never NULL.
    fn time_undated(&self, sql: &str, clock: &Clock) -> String;

    fn lock_clause(&self, lock: Lock, alias: &str) -> String;
}

/// Renders statements about one selection.
pub(crate) struct Statement<'a> {
    dialect: &'a dyn Dialect,
    selection: &'a Selection,
    alias: String,
    hint: String,
}

impl<'a> Statement<'a> {
    pub fn new(dialect: &'a dyn Dialect, selection: &'a Selection) -> Self {
        Self { dialect, selection, alias: dialect.quote(&selection.alias), hint: String::new() }
    }

    pub fn select(dialect: &dyn Dialect, query: &Query) -> String {
        let locked_keys = query.selection.keys.as_ref().filter(|_| query.lock.is_some());
        let hint = locked_keys.map_or(String::new(), |keys| dialect.index_hint(&query.selection.table, keys));
        let statement = Statement { hint, ..Statement::new(dialect, &query.selection) };
        let mut outputs = statement.outputs(&query.columns);
        let source = match &query.selection.keys {
            Some(keys) if query.with_key_place => {
                outputs = if outputs.is_empty() { KEY_PLACE.to_owned() } else { format!("{outputs}, {KEY_PLACE}") };
                statement.joined_with(keys)
            }
            _ => statement.source(),
        };
        let mut sql = format!("SELECT {}{outputs} {source}", if query.distinct { "DISTINCT " } else { "" });
        if !query.order.is_empty() {
            let time = query.oldest_first.iter().map(|clock| statement.sortable(clock) + ", ");
            sql += &format!(" ORDER BY {}{}", String::from_iter(time), statement.columns(&query.order));
        }
        if let Some((skip, most)) = query.window {
            sql += &format!(" LIMIT {most} OFFSET {skip}");
        }
        query.ending.iter().for_each(|ending| sql += &format!(" {ending}\n"));
        if let Some(lock) = query.lock {
            sql += &dialect.lock_clause(lock, &statement.alias);
        }
        sql
    }

    /// `FROM … WHERE …`, for SELECT and DELETE alike.
    pub fn source(&self) -> String {
        format!("FROM {}{} WHERE {}", self.table(), self.hint, self.test())
    }

    pub fn update(&self, values: &[(&Column, Value)]) -> String {
        let settings = list(values, |(column, value)| {
            let value = if value.is_null() { "NULL".to_owned() } else { self.dialect.literal(value, column) };
            format!("{} = {value}", self.dialect.quote(&column.name))
        });
        format!("UPDATE {} SET {settings} WHERE {}", self.table(), self.test())
    }

    /// What follows WHERE.
    pub fn test(&self) -> String {
        match &self.selection.keys {
            Some(keys) => format!("{} AND {}", self.in_keys(keys), self.filter_of_keyed_rows(&self.selection.filter)),
            None => self.condition(&self.selection.filter),
        }
    }

    pub fn outputs(&self, columns: &[Column]) -> String {
        list(columns, |column| self.dialect.output(self.column(column), column))
    }

    pub fn table(&self) -> String {
        let table = self.dialect.table(&self.selection.table);
        if self.selection.alias == self.selection.table.name.name {
            table
        } else {
            format!("{table} AS {}", self.alias)
        }
    }

    fn joined_with(&self, keys: &KeyMatch) -> String {
        let compared = self.compared(keys).into_iter().enumerate();
        let equal: Vec<String> = compared.map(|(at, sql)| format!("{sql} = {}", key_column(at))).collect();
        let filter = self.filter_of_keyed_rows(&self.selection.filter);
        format!(
            "FROM {} JOIN {}{} ON {} WHERE {filter}",
            self.dialect.keys_table(keys),
            self.table(),
            self.hint,
            equal.join(" AND ")
        )
    }

    fn column(&self, column: &Column) -> String {
        format!("{}.{}", self.alias, column.address.clone().unwrap_or_else(|| self.dialect.quote(&column.name)))
    }

    fn columns(&self, columns: &[Column]) -> String {
        list(columns, |column| self.column(column))
    }

    fn compared(&self, keys: &KeyMatch) -> Vec<String> {
        let pairs = keys.columns.iter().zip(&keys.key_columns);
        pairs.map(|(column, key)| self.dialect.compared(self.column(column), column, key)).collect()
    }

    fn in_keys(&self, keys: &KeyMatch) -> String {
        if keys.keys.is_empty() {
            return "FALSE".to_owned();
        }
        self.dialect.in_keys(&self.compared(keys), keys, &self.selection.table)
    }

    /// Rows that have keys must be found by them. A planner that used the rule's index instead would read all due
    /// rows for each batch, so `IS TRUE` hides the rule from it. Subqueries stay visible, to be planned as joins.
    fn filter_of_keyed_rows(&self, filter: &Condition) -> String {
        match filter {
            Condition::All(parts) if !parts.is_empty() => {
                parts.iter().map(|part| self.filter_of_keyed_rows(part)).collect::<Vec<_>>().join(" AND ")
            }
            Condition::Sql(sql) if sql.to_lowercase().contains("select") => self.condition(filter),
            Condition::Before(..) | Condition::Sql(_) => format!("{} IS TRUE", self.condition(filter)),
            _ => self.condition(filter),
        }
    }

    fn condition(&self, condition: &Condition) -> String {
        let joined = |parts: &[Condition], operator: &str, if_empty: &str| match parts {
            [] => if_empty.to_owned(),
            _ => parts.iter().map(|part| self.condition(part)).collect::<Vec<_>>().join(operator),
        };
        let sql = match condition {
            Condition::All(parts) => joined(parts, " AND ", "TRUE"),
            Condition::Any(parts) => joined(parts, " OR ", "FALSE"),
            Condition::NotTrue(inner) => format!("{} IS NOT TRUE", self.condition(inner)),
            // The line break ends any comment.
            Condition::Sql(sql) => format!("{sql}\n"),
            Condition::Null(column) => format!("{} IS NULL", self.column(column)),
            Condition::Equals(column, value) => {
                format!(
                    "{} = {}",
                    self.dialect.compared(self.column(column), column, column),
                    self.dialect.literal(value, column)
                )
            }
            Condition::AtLeast(column, least) => {
                // In SQLite, any text is above every number.
                format!("{} BETWEEN {least} AND {}", self.dialect.number(self.column(column), column), i64::MAX)
            }
            Condition::HasOpenDescendant { key, parent, completed } => self.has_open_descendant(key, parent, completed),
            Condition::Related { columns, others, their_columns } => {
                let inner = Statement::new(self.dialect, others);
                format!("({}) IN (SELECT {} {})", self.columns(columns), inner.columns(their_columns), inner.source())
            }
            Condition::After(columns, key) => self.compare(columns, ">", key),
            Condition::UpTo(columns, key) => self.compare(columns, "<=", key),
            Condition::Before(clock, cutoff) => self.before(clock, *cutoff, false),
            Condition::RoughlyBefore(clock, cutoff) => self.before(clock, *cutoff, true),
            Condition::Undated(clock) => self.undated(clock),
            Condition::BeyondLast { count, per, newest_by, over } => {
                self.beyond_last(*count, per, newest_by.as_ref(), over)
            }
        };
        format!("({sql})")
    }

    fn compare(&self, columns: &[Column], operator: &str, key: &Key) -> String {
        let left: Vec<_> =
            columns.iter().map(|column| self.dialect.compared(self.column(column), column, column)).collect();
        let right: Vec<_> =
            key.iter().zip(columns).map(|(value, column)| self.dialect.literal(value, column)).collect();
        self.dialect.compare_rows(&left, operator, &right)
    }

    /// The column as a number, and the bounds of what can be a time, within what an index on integers can seek.
    fn counter(&self, clock: &Clock, unit: Unit) -> (String, i128, i128) {
        let range = unit.plausible();
        (self.dialect.number(self.column(&clock.column), &clock.column), range.start, range.end.min(i64::MAX.into()))
    }

    fn before(&self, clock: &Clock, cutoff: Timestamp, roughly: bool) -> String {
        let Some(unit) = clock.unit else {
            return self.dialect.time_before(&self.column(&clock.column), clock, cutoff, roughly);
        };
        let (number, low, high) = self.counter(clock, unit);
        format!("{number} >= {low} AND {number} < {}", unit.count(cutoff).min(high))
    }

    fn sortable(&self, clock: &Clock) -> String {
        match clock.unit {
            Some(_) => self.dialect.number(self.column(&clock.column), &clock.column),
            None => self.dialect.time(self.column(&clock.column), clock),
        }
    }

    fn undated(&self, clock: &Clock) -> String {
        let Some(unit) = clock.unit else { return self.dialect.time_undated(&self.column(&clock.column), clock) };
        let (number, low, high) = self.counter(clock, unit);
        format!("{number} IS NULL OR {number} < {low} OR {number} >= {high}")
    }

    /// It climbs from the open rows, which are few. UNION ends any cycle.
    fn has_open_descendant(&self, key: &Column, parent: &Column, completed: &Clock) -> String {
        let (table, key, parent) = (self.table(), self.column(key), self.column(parent));
        format!(
            "{key} IN (WITH RECURSIVE _rowsweep_open (_rowsweep_id) AS (\
             SELECT {parent} FROM {table} WHERE ({}) AND {parent} IS NOT NULL UNION \
             SELECT {parent} FROM _rowsweep_open JOIN {table} ON {key} = _rowsweep_id WHERE {parent} IS NOT NULL) \
             SELECT _rowsweep_id FROM _rowsweep_open)",
            self.undated(completed)
        )
    }

    fn beyond_last(&self, count: u64, per: &[Column], newest_by: Option<&Clock>, over: &Table) -> String {
        let (table, alias) = (&self.selection.table, &self.alias);
        let (all_rows, is_own_row) = self.dialect.table_with_heirs(over, table);
        let time = newest_by.map(|clock| self.sortable(clock));
        let tie_breakers = if over.key.is_empty() { over.locator.clone() } else { over.key_columns() };
        let rank: Vec<String> = time.into_iter().chain(tie_breakers.iter().map(|column| self.column(column))).collect();
        let newest_first = list(&rank, |sql| format!("{sql} DESC"));
        let dated = newest_by.map_or("TRUE".to_owned(), |clock| format!("NOT ({})", self.undated(clock)));
        let ranked = format!("FROM {all_rows} AS {alias} WHERE {dated}");
        if per.is_empty() {
            let rank = rank.join(", ");
            return format!(
                "{dated} AND ({rank}) <= (SELECT {rank} {ranked} ORDER BY {newest_first} LIMIT 1 OFFSET {count})"
            );
        }
        let groups = self.columns(per);
        // A batch ranks only the groups that its own rows are in.
        let near = self.selection.keys.as_ref().map_or("TRUE".to_owned(), |keys| {
            let nulls = per.iter().filter(|column| column.nullable).map(|c| format!(" OR {} IS NULL", self.column(c)));
            format!(
                "({groups}) IN (SELECT {groups} FROM {} WHERE {}){}",
                self.table(),
                self.in_keys(keys),
                String::from_iter(nulls)
            )
        });
        let locator = table.locator.iter().enumerate();
        format!(
            "({}) IN (SELECT {} FROM (SELECT {}, {is_own_row} AS _rowsweep_own, \
             row_number() OVER (PARTITION BY {groups} ORDER BY {newest_first}) AS _rowsweep_rank {ranked} AND ({near})) \
             AS _rowsweep_ranked WHERE _rowsweep_rank > {count} AND _rowsweep_own)",
            self.columns(&table.locator),
            list(0..table.locator.len(), key_column),
            list(locator, |(at, column)| format!("{} AS {}", self.column(column), key_column(at))),
        )
    }
}
