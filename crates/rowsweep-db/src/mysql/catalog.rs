//! Reads the schema from `information_schema`: the URL's database, and any other that keys tie to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rowsweep_core::{Category, Column, Event, Firing, Kind, Relation, Result, Schema, Table, TableName, Trigger};

use super::dialect::{parts_of, string};
use super::link::Link;
use super::{Server, foreign_keys};
use crate::sql::list;

type Tables = BTreeMap<TableName, Table>;

/// The rows that describe the columns and the triggers of some tables. Each starts with its table's schema and name.
struct Definitions {
    columns: Vec<Vec<String>>,
    triggers: Vec<Vec<String>>,
}

impl Definitions {
    /// `wanted` makes a condition from the names of a view's schema and table columns.
    fn read(link: &mut Link, wanted: impl Fn(&str, &str) -> String) -> Result<Self> {
        let columns = link.texts(&format!(
            "SELECT TABLE_SCHEMA, TABLE_NAME, COLUMN_NAME, COLUMN_TYPE, CONCAT_WS(' ', DATA_TYPE, CHARACTER_SET_NAME, COLLATION_NAME),
                    IS_NULLABLE, COALESCE(GENERATION_EXPRESSION, '') <> '', NUMERIC_PRECISION, NUMERIC_SCALE
             FROM information_schema.COLUMNS WHERE {} ORDER BY ORDINAL_POSITION",
            wanted("TABLE_SCHEMA", "TABLE_NAME")
        ))?;
        let triggers = link.texts(&format!(
            "SELECT EVENT_OBJECT_SCHEMA, EVENT_OBJECT_TABLE, TRIGGER_NAME, EVENT_MANIPULATION FROM information_schema.TRIGGERS WHERE {} ORDER BY 3",
            wanted("EVENT_OBJECT_SCHEMA", "EVENT_OBJECT_TABLE")
        ))?;
        Ok(Self { columns, triggers })
    }
}

fn hash<'a>(rows: impl Iterator<Item = &'a Vec<String>>, keys: impl Iterator<Item = &'a Relation>) -> String {
    let text: String = rows.map(|row| format!("{row:?}")).chain(keys.map(|key| format!("{key:?}"))).collect();
    format!("{:x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()))
}

/// A hash of the table's columns, its triggers, and the keys that refer to it.
pub(super) fn version(link: &mut Link, server: &Server, table: &TableName) -> Result<String> {
    let (own_schema, own_name) = (string(table.schema.as_ref().unwrap_or(&server.database)), string(&table.name));
    let Definitions { columns, triggers } =
        Definitions::read(link, |schema, name| format!("{schema} = {own_schema} AND {name} = {own_name}"))?;
    let keys = foreign_keys::read(link, server, Some(table))?;
    // These views may ignore the case of names.
    let own_rows = columns.iter().chain(&triggers).filter(|row| server.name(&row[0], &row[1]) == *table);
    Ok(hash(own_rows, keys.iter().filter(|key| key.parent == *table)))
}

pub(super) fn describe(link: &mut Link, server: &Server) -> Result<Schema> {
    let keys = foreign_keys::read(link, server, None)?;
    let mut schemas = BTreeSet::from([&None]);
    while let Some(key) =
        keys.iter().find(|key| schemas.contains(&key.child.schema) != schemas.contains(&key.parent.schema))
    {
        schemas.extend([&key.child.schema, &key.parent.schema]);
    }
    let names = list(&schemas, |schema| string(schema.as_ref().unwrap_or(&server.database)));
    let mut schema = Schema { types_bind: true, own_name: server.database.clone(), ..Schema::default() };
    let mut tables = read_tables(link, server, &names, &mut schema)?;
    let Definitions { columns, triggers } = Definitions::read(link, |schema, _| format!("{schema} IN ({names})"))?;
    let mut rows_of: BTreeMap<TableName, Vec<&Vec<String>>> = BTreeMap::new();
    for (row, is_column) in columns.iter().map(|row| (row, true)).chain(triggers.iter().map(|row| (row, false))) {
        let Some(table) = tables.get_mut(&server.name(&row[0], &row[1])) else { continue };
        rows_of.entry(table.name.clone()).or_default().push(row);
        if is_column {
            table.columns.push(column(&row[2..]));
        } else {
            let events = [("INSERT", Event::Insert), ("UPDATE", Event::Update), ("DELETE", Event::Delete)]
                .into_iter()
                .filter(|(name, _)| row[3].contains(name));
            table.triggers.extend(events.map(|(_, event)| Trigger {
                name: row[2].clone(),
                event,
                firing: Firing::Always,
                hazard: None,
            }));
        }
    }
    read_indexes(link, server, &names, &mut tables)?;
    for table in tables.values_mut() {
        table.version =
            hash(rows_of.remove(&table.name).into_iter().flatten(), keys.iter().filter(|key| key.parent == table.name));
        table.locator = table.key_columns();
        // These sort by their number, and compare by their name.
        table.locator_has_order = !table.locator.iter().any(|column| matches!(parts_of(column).0, "enum" | "set"));
        if table.key.is_empty() {
            let why = format!(
                "{} has no primary key, and no unique key that is NOT NULL, so nothing names one of its rows: add one, or use copy",
                table.name
            );
            table.undeletable.get_or_insert(why);
        }
    }
    for key in keys.iter().filter(|key| schemas.contains(&key.child.schema)) {
        schema.foreign_keys.extend(as_described(key, &mut tables));
    }
    schema.tables = tables.into_values().map(Arc::new).collect();
    Ok(schema)
}

/// The key with its columns spelled as their tables do. A table that the user can't see is added as unreadable.
fn as_described(key: &Relation, tables: &mut Tables) -> Option<Relation> {
    tables.get(&key.parent).or(tables.get(&key.child))?;
    let mut spelled = |name: &TableName, columns: &[String]| -> Vec<String> {
        let table = tables.entry(name.clone()).or_insert_with(|| {
            let mut unseen = Table::new(name.clone(), String::new());
            unseen.privileges.select = false;
            unseen
        });
        let own =
            |wanted: &String| table.columns.iter().find(|column| column.name.to_lowercase() == wanted.to_lowercase());
        columns.iter().map(|wanted| own(wanted).map_or(wanted, |column| &column.name).clone()).collect()
    };
    Some(Relation {
        child_columns: spelled(&key.child, &key.child_columns),
        parent_columns: spelled(&key.parent, &key.parent_columns),
        ..key.clone()
    })
}

fn read_tables(link: &mut Link, server: &Server, schemas: &str, schema: &mut Schema) -> Result<Tables> {
    let rows = link.texts(&format!(
        "SELECT TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE, ENGINE, CREATE_OPTIONS FROM information_schema.TABLES WHERE TABLE_SCHEMA IN ({schemas})"
    ))?;
    let mut tables = Tables::new();
    for row in rows {
        let (name, what, engine) = (server.name(&row[0], &row[1]), row[2].as_str(), row[3].as_str());
        let mut table = Table::new(name.clone(), String::new());
        match what {
            "SYSTEM VERSIONED" => {
                table.undeletable = Some(format!(
                    "{name} is system-versioned, so a DELETE would keep its rows as history: use DELETE HISTORY, or copy"
                ))
            }
            "BASE TABLE" => {}
            _ => {
                schema.non_tables.push((name, what.to_lowercase()));
                continue;
            }
        }
        table.partitioned = row[4].contains("partitioned");
        if !server.sees_all_keys && !server.sees_all_tables {
            table.undeletable = Some(format!(
                "this user can't see every table that may refer to {name}: grant it PROCESS, or SELECT on the whole database"
            ));
        }
        if engine != "InnoDB" {
            table.unwritable = Some(format!(
                "{name} uses {engine}, which can't be relied on to roll back: ALTER TABLE {name} ENGINE = InnoDB would allow it"
            ));
        }
        tables.insert(name, table);
    }
    Ok(tables)
}

fn column(row: &[String]) -> Column {
    let (sql_type, base_type) = (&row[1], &row[2]);
    let number = |text: &String| text.parse::<u8>().unwrap_or(0);
    let (kind, category) = match base_type.split(' ').next().unwrap_or("") {
        "bigint" if sql_type.contains("unsigned") => (Kind::Decimal(20, 0), Category::Number),
        "bit" if number(&row[5]) == 64 => (Kind::Decimal(20, 0), Category::Number),
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "bit" | "year" => (Kind::Int, Category::Number),
        "decimal" if number(&row[5]) <= 38 => (Kind::Decimal(number(&row[5]), number(&row[6]) as i8), Category::Number),
        "decimal" => (Kind::Text, Category::Number),
        "float" => (Kind::Float, Category::Number),
        "double" => (Kind::Double, Category::Number),
        "date" => (Kind::Date, Category::Other),
        "datetime" => (Kind::Timestamp, Category::Other),
        "timestamp" => (Kind::TimestampTz, Category::Other),
        "char" | "varchar" | "tinytext" | "text" | "mediumtext" | "longtext" => (Kind::Text, Category::Text),
        "enum" | "set" | "time" | "json" | "uuid" | "inet4" | "inet6" => (Kind::Text, Category::Other),
        _ => (Kind::Binary, Category::Other),
    };
    Column {
        name: row[0].clone(),
        kind,
        sql_type: sql_type.clone(),
        base_type: base_type.clone(),
        category,
        nullable: row[3] == "YES",
        generated: row[4] == "1",
        collation: base_type.rsplit(' ').next().filter(|collation| collation.ends_with("_ci")).map(str::to_owned),
        address: None,
    }
}

fn read_indexes(link: &mut Link, server: &Server, schemas: &str, tables: &mut Tables) -> Result<()> {
    let usable = if server.is_mariadb { "IGNORED = 'NO'" } else { "IS_VISIBLE = 'YES'" };
    let rows = link.texts(&format!(
        "SELECT TABLE_SCHEMA, TABLE_NAME, INDEX_NAME, NON_UNIQUE, COLUMN_NAME FROM information_schema.STATISTICS
         WHERE TABLE_SCHEMA IN ({schemas}) AND INDEX_TYPE = 'BTREE' AND {usable}
         ORDER BY CAST(TABLE_SCHEMA AS BINARY), CAST(TABLE_NAME AS BINARY), INDEX_NAME <> 'PRIMARY', INDEX_NAME, SEQ_IN_INDEX"
    ))?;
    for parts in rows.chunk_by(|a, b| a[..3] == b[..3]) {
        let Some(table) = tables.get_mut(&server.name(&parts[0][0], &parts[0][1])) else { continue };
        let columns =
            parts.iter().map(|part| Some(part[4].clone()).filter(|name| table.position(name).is_some())).collect();
        table.add_index(&parts[0][2], columns, parts[0][3] == "0");
        table.key_is_primary |= parts[0][2] == "PRIMARY" && !table.key.is_empty();
    }
    Ok(())
}
