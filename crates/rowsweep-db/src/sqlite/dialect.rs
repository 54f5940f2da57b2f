use jiff::{SignedDuration, Timestamp};
use rowsweep_core::{Category, Clock, Column, KeyMatch, Table, Value};

use super::time;
use crate::Lock;
use crate::sql::{Dialect, KEY_PLACE, KEYS, double_quoted, key_column, list};

pub(super) struct SqliteDialect;

fn write_literal(value: &Value, sql: &mut String) {
    match value {
        Value::Int(number) => *sql += itoa::Buffer::new().format(*number),
        Value::Real(real) if real.get().is_infinite() => *sql += if real.get() > 0.0 { "9e999" } else { "-9e999" },
        Value::Text(bytes) => match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => *sql += &format!("'{}'", text.replace('\'', "''")),
            _ => *sql += &format!("(x'{}' || '')", hex::encode(bytes)),
        },
        Value::Blob(bytes) => *sql += &format!("x'{}'", hex::encode(bytes)),
        Value::Date(_) | Value::Timestamp(_) => *sql += &format!("'{value}'"),
        other => *sql += &other.to_string(),
    }
}

impl Dialect for SqliteDialect {
    fn table(&self, table: &Table) -> String {
        double_quoted(&table.name.name)
    }

    fn literal(&self, value: &Value, _column: &Column) -> String {
        let mut sql = String::new();
        write_literal(value, &mut sql);
        sql
    }

    /// A foreign key compares by its parent's affinity and collation, where plain SQL would use the child's.
    fn compared(&self, sql: String, column: &Column, key: &Column) -> String {
        let converted = match (column.category, key.category) {
            (Category::Text | Category::Other, Category::Number) => {
                format!("iif({sql} = CAST({sql} AS NUMERIC), CAST({sql} AS NUMERIC), {sql})")
            }
            (Category::Other, Category::Text) => format!("iif(typeof({sql}) = 'blob', {sql}, CAST({sql} AS TEXT))"),
            _ if column.collation == key.collation => return sql,
            _ => sql,
        };
        format!("{converted} COLLATE {}", double_quoted(key.collation.as_deref().unwrap_or("BINARY")))
    }

    fn in_keys(&self, compared: &[String], keys: &KeyMatch, _table: &Table) -> String {
        let [column] = compared else {
            return format!(
                "({}) IN (SELECT {} FROM {})",
                compared.join(", "),
                list(0..compared.len(), key_column),
                self.keys_table(keys)
            );
        };
        let mut sql = format!("{column} IN (");
        for key in keys.keys.iter() {
            write_literal(&key[0], &mut sql);
            sql.push(',');
        }
        sql.pop();
        sql + ")"
    }

    fn keys_table(&self, keys: &KeyMatch) -> String {
        let names = list(0..keys.columns.len(), |at| format!("column{} AS {}", at + 2, key_column(at)));
        let mut sql = format!("(SELECT column1 AS {KEY_PLACE}, {names} FROM (VALUES ");
        let no_key = [vec![Value::Null; keys.columns.len()].into()];
        for (place, key) in if keys.keys.is_empty() { &no_key[..] } else { &keys.keys }.iter().enumerate() {
            sql.push('(');
            sql += itoa::Buffer::new().format(place);
            for value in key {
                sql.push(',');
                write_literal(value, &mut sql);
            }
            sql += "),";
        }
        sql.pop();
        sql + ")) AS " + KEYS
    }

    fn number(&self, sql: String, column: &Column) -> String {
        match column.category {
            Category::Number => sql,
            _ => format!("iif({sql} = CAST({sql} AS NUMERIC), CAST({sql} AS NUMERIC), NULL)"),
        }
    }

    fn time(&self, sql: String, clock: &Clock) -> String {
        format!(
            "{}({sql}, {})",
            time::FUNCTION,
            self.literal(&Value::text(clock.zone.iana_name().unwrap_or("UTC")), &clock.column)
        )
    }

    fn time_before(&self, sql: &str, clock: &Clock, cutoff: Timestamp, roughly: bool) -> String {
        // No offset moves a date by two days.
        let past_cutoff = cutoff.checked_add(SignedDuration::from_hours(72)).unwrap_or(Timestamp::MAX).strftime("%F");
        let rough = format!("{sql} >= '0002-01-01' AND {sql} < '{past_cutoff}'");
        if roughly {
            rough
        } else {
            format!("{rough} AND {} < {}", self.time(sql.to_owned(), clock), cutoff.as_microsecond())
        }
    }

    fn time_undated(&self, sql: &str, clock: &Clock) -> String {
        format!("{} IS NULL", self.time(sql.to_owned(), clock))
    }

    /// A write transaction already holds everything.
    fn lock_clause(&self, _lock: Lock, _alias: &str) -> String {
        String::new()
    }
}
