use jiff::Timestamp;
use rowsweep_core::{Category, Clock, Column, KeyMatch, Kind, Table, TableName, Value};

use crate::Lock;
use crate::sql::{Dialect, KEY_PLACE, KEYS, key_column, list};

pub(super) struct MySqlDialect {
    pub is_mariadb: bool,
}

pub(super) fn backquoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

pub(super) fn qualified(name: &TableName) -> String {
    name.schema.iter().chain([&name.name]).map(|part| backquoted(part)).collect::<Vec<_>>().join(".")
}

pub(super) fn string(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''").replace('\0', "\\0"))
}

/// A column's `base_type` is its data type, then its character set and collation if it has them.
pub(super) fn parts_of(column: &Column) -> (&str, Option<(&str, &str)>) {
    column
        .base_type
        .split_once(' ')
        .map_or((&column.base_type, None), |(data_type, rest)| (data_type, rest.split_once(' ')))
}

/// Whether each value arrives behind a byte that says what it is: `t` for UTF-8 that converts back to the same bytes,
/// `b` for the stored bytes, `0` for an enum's blank, and anything else for a value too large to convert.
pub(super) fn is_tagged(column: &Column) -> bool {
    let (data_type, encoding) = parts_of(column);
    let is_utf8 = |(charset, _): (&str, &str)| charset.starts_with("utf8") || charset == "ascii";
    column.kind == Kind::Text && (data_type == "enum" || encoding.is_some_and(|encoding| !is_utf8(encoding)))
}

/// Appends a literal that means this value in this column.
pub(super) fn write_literal(value: &Value, column: &Column, sql: &mut String) {
    let is_number =
        |text: &str| text.parse::<f64>().is_ok() && text.bytes().all(|byte| b"0123456789.-".contains(&byte));
    match value {
        Value::Null => *sql += "NULL",
        Value::Text(bytes) | Value::Blob(bytes) => match str::from_utf8(bytes) {
            // As a string it would be compared as a double, and '1x' would equal 1.
            Ok(text) if column.category == Category::Number => *sql += if is_number(text) { text } else { "NULL" },
            Ok(text) if matches!(value, Value::Text(_)) => *sql += &string(text),
            _ => *sql += &format!("X'{}'", hex::encode(bytes)),
        },
        _ if column.category == Category::Text => *sql += &format!("'{value}'"),
        Value::Int(number) => *sql += itoa::Buffer::new().format(*number),
        Value::Real(real) => *sql += &format!("{:e}", real.get()),
        Value::Date(_) | Value::Timestamp(_) => *sql += &format!("'{value}'"),
        Value::Bool(_) | Value::Decimal(..) => *sql += &value.to_string(),
    }
}

impl Dialect for MySqlDialect {
    fn quote(&self, name: &str) -> String {
        backquoted(name)
    }

    fn table(&self, table: &Table) -> String {
        qualified(&table.name)
    }

    fn output(&self, sql: String, column: &Column) -> String {
        let (data_type, encoding) = parts_of(column);
        match encoding.filter(|_| is_tagged(column)) {
            Some((charset, _)) => {
                let (stored, unicode) = (format!("CAST({sql} AS BINARY)"), format!("CONVERT({sql} USING utf8mb4)"));
                let blank = if data_type == "enum" { format!("WHEN {sql} + 0 = 0 THEN '0'") } else { String::new() };
                // Past max_allowed_packet these functions quietly give NULL.
                format!(
                    "IF({sql} IS NULL, NULL, COALESCE(CASE {blank} WHEN CAST(CONVERT({unicode} USING {charset}) AS BINARY) = {stored} \
                     THEN CONCAT('t', CAST({unicode} AS BINARY)) ELSE CONCAT('b', {stored}) END, '!'))"
                )
            }
            // A FLOAT's own text has six digits, and a DOUBLE(m,d)'s has d decimals.
            None if matches!(data_type, "float" | "double") => format!("{sql} + 0e0"),
            None if matches!(data_type, "bit" | "year") => format!("CAST({sql} AS UNSIGNED)"),
            None => sql,
        }
    }

    fn literal(&self, value: &Value, column: &Column) -> String {
        let mut sql = String::new();
        write_literal(value, column, &mut sql);
        sql
    }

    fn compared(&self, sql: String, _column: &Column, _key: &Column) -> String {
        sql
    }

    /// MariaDB can't seek an index by a comparison of rows.
    fn compare_rows(&self, left: &[String], operator: &str, right: &[String]) -> String {
        let mut pairs = left.iter().zip(right).rev();
        let last = pairs.next().map_or(String::new(), |(left, right)| format!("{left} {operator} {right}"));
        pairs.fold(last, |rest, (left, right)| {
            format!("{left} {} {right} OR {left} = {right} AND ({rest})", &operator[..1])
        })
    }

    fn in_keys(&self, compared: &[String], keys: &KeyMatch, _table: &Table) -> String {
        let (open, close) = if compared.len() == 1 { ("", ",") } else { ("(", "),") };
        let mut sql = format!("({}) IN (", compared.join(", "));
        for key in keys.keys.iter() {
            sql += open;
            for (value, column) in key.iter().zip(&keys.columns) {
                write_literal(value, column, &mut sql);
                sql.push(',');
            }
            sql.pop();
            sql += close;
        }
        sql.pop();
        sql += ")";
        // MariaDB seeks no index by rows that hold an enum's name, but does by each column's own list.
        if compared.len() > 1 && keys.columns.iter().any(|column| matches!(parts_of(column).0, "enum" | "set")) {
            for (at, (name, column)) in compared.iter().zip(&keys.columns).enumerate() {
                let values: std::collections::BTreeSet<String> =
                    keys.keys.iter().map(|key| self.literal(&key[at], column)).collect();
                sql += &format!(" AND {name} IN ({})", list(values, |literal| literal));
            }
        }
        sql
    }

    fn keys_table(&self, keys: &KeyMatch) -> String {
        // In a table, a literal no longer gives way to the collation of the column that it is compared with.
        let cell =
            |(value, column): (&Value, &Column)| match parts_of(column).1.filter(|_| column.category == Category::Text)
            {
                Some((charset, collation)) => {
                    format!("CONVERT({} USING {charset}) COLLATE {collation}", self.literal(value, column))
                }
                None => self.literal(value, column),
            };
        let no_key = [vec![Value::Null; keys.columns.len()].into()];
        let rows =
            list(if keys.keys.is_empty() { &no_key[..] } else { &keys.keys }.iter().enumerate(), |(place, key)| {
                format!(
                    "{}({place}, {})",
                    if self.is_mariadb { "" } else { "ROW" },
                    list(key.iter().zip(&keys.columns), cell)
                )
            });
        format!(
            "(WITH k ({KEY_PLACE}, {}) AS (VALUES {rows}) SELECT * FROM k) AS {KEYS}",
            list(0..keys.columns.len(), key_column)
        )
    }

    fn time_before(&self, sql: &str, clock: &Clock, cutoff: Timestamp, roughly: bool) -> String {
        let zone = if clock.column.kind == Kind::TimestampTz { &jiff::tz::TimeZone::UTC } else { &clock.zone };
        let rough = format!("{sql} < '{}'", zone.to_datetime(cutoff).strftime("%F %T%.6f"));
        if roughly { rough } else { format!("{rough} AND NOT ({})", self.time_undated(sql, clock)) }
    }

    /// Zero dates, dates with a zero in them, and days that their month doesn't have.
    fn time_undated(&self, sql: &str, _clock: &Clock) -> String {
        format!("(YEAR({sql}) > 1 AND TO_DAYS({sql}) IS NOT NULL) IS NOT TRUE")
    }

    /// InnoDB locks every row that a statement looks at, so a locking read must not scan.
    fn index_hint(&self, table: &Table, keys: &KeyMatch) -> String {
        let served = |index: &&rowsweep_core::Index| {
            index.columns.iter().take_while(|name| keys.columns.iter().any(|column| column.name == **name)).count()
        };
        let best = table.indexes.iter().rev().max_by_key(served).filter(|index| served(index) > 0);
        best.map_or(String::new(), |index| format!(" FORCE INDEX ({})", backquoted(&index.name)))
    }

    fn lock_clause(&self, lock: Lock, _alias: &str) -> String {
        match lock {
            Lock::Exclusive => " FOR UPDATE NOWAIT",
            Lock::Waiting => " FOR UPDATE",
            Lock::ExclusiveOrSkip => " FOR UPDATE SKIP LOCKED",
            Lock::Referenced | Lock::Latest if self.is_mariadb => " LOCK IN SHARE MODE NOWAIT",
            Lock::Referenced | Lock::Latest => " FOR SHARE NOWAIT",
        }
        .to_owned()
    }
}
