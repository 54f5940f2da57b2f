use std::fmt::Write;

use jiff::Timestamp;
use rowsweep_core::{Category, Clock, Column, Key, KeyMatch, Kind, Table, TableName, Value};

use crate::Lock;
use crate::sql::{Dialect, KEY_PLACE, KEYS, double_quoted, key_column, list};

pub(super) struct PostgresDialect;

pub(super) fn qualified(name: &TableName) -> String {
    format!("{}.{}", double_quoted(name.schema.as_deref().unwrap_or("public")), double_quoted(&name.name))
}

/// A name for statements that people read: quoted only if it might need to be.
pub(super) fn readable(name: &str) -> String {
    let plain = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && !["order", "user", "group", "table", "references", "from", "to", "end", "check"].contains(&name);
    if plain { name.to_owned() } else { double_quoted(name) }
}

pub(super) fn readable_name(name: &TableName) -> String {
    match name.schema.as_deref() {
        None | Some("public") => readable(&name.name),
        Some(schema) => format!("{}.{}", readable(schema), readable(&name.name)),
    }
}

/// A string constant that means these bytes, whatever the session's settings.
pub(super) fn string(bytes: impl AsRef<[u8]>) -> String {
    let mut sql = String::from("E'");
    for chunk in bytes.as_ref().utf8_chunks() {
        sql += &chunk.valid().replace('\\', "\\\\").replace('\'', "''");
        for byte in chunk.invalid() {
            let _ = write!(sql, "\\x{byte:02x}");
        }
    }
    sql + "'"
}

pub(super) fn regclass(name: &TableName) -> String {
    format!("{}::regclass", string(qualified(name)))
}

pub(super) fn type_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Bool => "bool",
        Kind::Int => "int8",
        Kind::Float => "float4",
        Kind::Double => "float8",
        Kind::Decimal(..) => "numeric",
        Kind::Date => "date",
        Kind::Timestamp => "timestamp",
        Kind::TimestampTz => "timestamptz",
        Kind::Text => "text",
        Kind::Binary => "bytea",
    }
}

/// Text and other types have no operator between them, yet an id kept as text is common where there is no key.
fn compared_as_text(column: &Column, key: &Column) -> bool {
    (column.category == Category::Text) != (key.category == Category::Text)
}

/// One column of the keys as an array, and the cast that its elements still need.
fn key_array(keys: &KeyMatch, at: usize) -> (String, String) {
    let key = &keys.key_columns[at];
    let (mut array, mut text) = (vec![b'{'], Vec::new());
    for value in keys.keys.iter().map(|key| &key[at]) {
        if let Value::Int(_) | Value::Null = value {
            value.write_text(&mut array);
        } else {
            text.clear();
            value.write_text(&mut text);
            array.push(b'"');
            for &byte in &text {
                if byte == b'"' || byte == b'\\' {
                    array.push(b'\\');
                }
                array.push(byte);
            }
            array.push(b'"');
        }
        array.push(b',');
    }
    array.pop_if(|last| *last == b',');
    array.push(b'}');
    let (element, cast) = if compared_as_text(&keys.columns[at], key) {
        ("text", String::new())
    } else if key.kind != Kind::Text
        || key.category != Category::Other
        || ["uuid", "tid", "oid"].contains(&&*key.base_type)
    {
        (key.base_type.as_str(), String::new())
    } else {
        // unnest would flatten arrays, and spread composites over several columns.
        ("text", format!("::{}", key.base_type))
    };
    (format!("{}::{element}[]", string(array)), cast)
}

/// Whole numbers that nearly fill their range, as that range and its gaps. The server then descends the index once, and
/// not once for each key, which takes a third off a DELETE.
fn range_with_gaps(column: &str, keys: &KeyMatch) -> Option<String> {
    const FEWEST_KEYS: usize = 50;
    let numbers = first_numbers(keys).filter(|numbers| numbers.len() >= FEWEST_KEYS)?;
    let (least, greatest) = (*numbers.first()?, *numbers.last()?);
    if greatest.abs_diff(least) > numbers.len() as u64 * 5 / 4 {
        return None;
    }
    let gaps = list(numbers.windows(2).flat_map(|pair| pair[0] + 1..pair[1]), |gap| gap.to_string());
    // Every version hashes a subquery's rows, where only the newer ones hash an array.
    let but =
        if gaps.is_empty() { gaps } else { format!(" AND {column} NOT IN (SELECT unnest('{{{gaps}}}'::int8[]))") };
    Some(format!("{column} BETWEEN {least} AND {greatest}{but}"))
}

/// The distinct values of the keys' first column, in order, if it and they are whole numbers.
fn first_numbers(keys: &KeyMatch) -> Option<Vec<i64>> {
    let number = |key: &Key| if let Value::Int(number) = key[0] { Some(number) } else { None };
    let mut numbers =
        keys.keys.iter().map(number).collect::<Option<Vec<i64>>>().filter(|_| keys.columns[0].kind == Kind::Int)?;
    numbers.sort_unstable();
    numbers.dedup();
    Some(numbers)
}

/// The range of the keys' first column, if they fill much of it. Without it, each batch of a partitioned table reads every partition.
fn dense_range(first: &str, keys: &KeyMatch) -> Option<String> {
    const SPARSEST: usize = 16;
    let numbers = first_numbers(keys)?;
    let (least, greatest) = (*numbers.first()?, *numbers.last()?);
    let is_dense =
        keys.keys.len() <= SPARSEST * numbers.len() && greatest.abs_diff(least) <= (SPARSEST * keys.keys.len()) as u64;
    // Subqueries hide the bounds from stale statistics, which could promise one row and so get a nested loop.
    is_dense.then(|| format!("{first} BETWEEN (SELECT {least}) AND (SELECT {greatest})"))
}

impl Dialect for PostgresDialect {
    fn table(&self, table: &Table) -> String {
        format!("{}{}", if table.partitioned { "" } else { "ONLY " }, qualified(&table.name))
    }

    fn table_with_heirs(&self, table: &Table, member: &Table) -> (String, String) {
        let is_member =
            if member.partitioned { "TRUE".to_owned() } else { format!("tableoid = {}", regclass(&member.name)) };
        (qualified(&table.name), is_member)
    }

    fn output(&self, sql: String, column: &Column) -> String {
        match (column.kind, column.base_type.as_str()) {
            (Kind::Int, "smallint" | "integer" | "bigint") | (Kind::Text, "text" | "character varying" | "bpchar") => {
                sql
            }
            // concat calls the type's own output function, which a cast to text need not. IS NULL would also be
            // true of a composite whose fields all are.
            (Kind::Text, _) => format!("CASE WHEN num_nulls({sql}) = 0 THEN concat({sql}) END"),
            (kind, _) => format!("{sql}::{}", type_of(kind)),
        }
    }

    fn literal(&self, value: &Value, column: &Column) -> String {
        let mut text = Vec::new();
        value.write_text(&mut text);
        format!("{}::{}", string(text), column.base_type)
    }

    fn compared(&self, sql: String, column: &Column, key: &Column) -> String {
        match &key.collation {
            _ if compared_as_text(column, key) => format!("{sql}::text"),
            Some(collation) if key.collation != column.collation => format!("{sql} COLLATE {collation}"),
            // A domain over an enum has no operators of its own.
            _ if column.category == Category::Other && column.sql_type != column.base_type => {
                format!("{sql}::{}", column.base_type)
            }
            _ => sql,
        }
    }

    fn in_keys(&self, compared: &[String], keys: &KeyMatch, table: &Table) -> String {
        let names: Vec<String> = keys.columns.iter().map(|column| column.name.clone()).collect();
        let indexed = table.is_indexed(&names) || keys.columns.iter().any(|c| c.address.is_some());

        let any = || {
            Some(key_array(keys, 0))
                .filter(|(_, cast)| cast.is_empty())
                .map(|(array, _)| format!("{} = ANY({array})", compared[0]))
        };
        let semi_join = || {
            format!(
                "({}) IN (SELECT {} FROM {})",
                compared.join(", "),
                list(0..compared.len(), key_column),
                self.keys_table(keys)
            )
        };
        match compared {
            // Without an index, version 13 would search the array for each row. A join hashes it.
            [only] if indexed => {
                let range = table.has_ordered_index(&names[0]).then(|| range_with_gaps(only, keys));
                range.flatten().or_else(any).unwrap_or_else(semi_join)
            }
            // Only ANY makes a scan by address.
            _ if keys.columns[0].address.is_some() => {
                any().into_iter().chain([semi_join()]).collect::<Vec<_>>().join(" AND ")
            }
            [first, _, ..] if indexed => {
                dense_range(first, keys).into_iter().chain([semi_join()]).collect::<Vec<_>>().join(" AND ")
            }
            _ => semi_join(),
        }
    }

    fn keys_table(&self, keys: &KeyMatch) -> String {
        let (arrays, casts): (Vec<_>, Vec<_>) = (0..keys.columns.len()).map(|at| key_array(keys, at)).unzip();
        format!(
            "(SELECT {}, place - 1 AS {KEY_PLACE} FROM unnest({}) WITH ORDINALITY AS k({}, place)) AS {KEYS}",
            list(casts.iter().enumerate(), |(at, cast)| format!("k{at}{cast} AS {}", key_column(at))),
            arrays.join(", "),
            list(0..casts.len(), |at| format!("k{at}")),
        )
    }

    fn time_before(&self, sql: &str, clock: &Clock, cutoff: Timestamp, _roughly: bool) -> String {
        let cutoff = match clock.column.kind {
            Kind::TimestampTz => format!("timestamptz '{cutoff}'"),
            _ => format!("timestamp '{}'", clock.zone.to_datetime(cutoff)),
        };
        format!("{sql} < {cutoff} AND {sql} > '-infinity' AND {sql} <> '0001-01-01'")
    }

    /// The first day of year 1 is what Go and .NET write for a time that was never set.
    fn time_undated(&self, sql: &str, _clock: &Clock) -> String {
        format!("{sql} IS NULL OR {sql} IN ('-infinity', '0001-01-01')")
    }

    fn lock_clause(&self, lock: Lock, alias: &str) -> String {
        match lock {
            Lock::Exclusive => format!(" FOR UPDATE OF {alias} NOWAIT"),
            Lock::ExclusiveOrSkip => format!(" FOR UPDATE OF {alias} SKIP LOCKED"),
            Lock::Waiting => format!(" FOR UPDATE OF {alias}"),
            Lock::Latest => String::new(),
            Lock::Referenced => format!(" FOR KEY SHARE OF {alias} NOWAIT"),
        }
    }
}
