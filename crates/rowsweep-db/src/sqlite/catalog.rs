//! Reads the schema from SQLite's pragmas.

use std::sync::Arc;

use rowsweep_core::{Category, Column, Kind, Origin, Relation, Schema, Table, TableName};
use rusqlite::{Connection, Params, Result, Row};

use super::triggers;

fn all<T>(connection: &Connection, sql: &str, params: impl Params) -> Result<Vec<T>>
where
    T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>,
{
    connection.prepare_cached(sql)?.query_map(params, |row| T::try_from(row))?.collect()
}

fn name_of(name: &str) -> TableName {
    TableName { schema: None, name: name.to_owned() }
}

/// A hash of the table's definition, its triggers, and the keys that refer to it.
pub(super) fn version(connection: &Connection, table: &str) -> Result<String> {
    let parts: Vec<(String,)> = all(
        connection,
        "SELECT sql FROM sqlite_schema WHERE type IN ('table', 'trigger') AND tbl_name = ?1 COLLATE NOCASE
         UNION SELECT concat_ws(' ', t.name, k.\"from\", k.\"to\", k.on_delete)
         FROM sqlite_schema t, pragma_foreign_key_list(t.name) k
         WHERE t.type = 'table' AND t.sql LIKE '%REFERENCES%' AND k.\"table\" = ?1 COLLATE NOCASE ORDER BY 1",
        [table],
    )?;
    let text: String = parts.into_iter().map(|(part,)| part).collect();
    Ok(format!("{:x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes())))
}

pub(super) fn describe(connection: &mut Connection) -> Result<Schema> {
    let mut schema = Schema { own_name: "main".to_owned(), ..Schema::default() };
    let triggers = triggers::find(connection)?;
    let listed: Vec<(String, String, bool, bool)> = all(
        connection,
        "SELECT name, type, wr, strict FROM pragma_table_list WHERE schema = 'main' AND name NOT LIKE 'sqlite\\_%' ESCAPE '\\' ORDER BY name",
        [],
    )?;
    for (name, what, without_rowid, strict) in listed {
        match what.as_str() {
            "table" => {
                let mut table = read_table(connection, &name, without_rowid, strict)?;
                let own = triggers.iter().filter(|found| found.table == name && !found.only_keeps_index);
                table.triggers = own.map(|found| found.trigger.clone()).collect();
                schema.tables.push(Arc::new(table));
            }
            "view" => schema.non_tables.push((name_of(&name), what)),
            _ => schema.non_tables.push((name_of(&name), format!("{what} table"))),
        }
    }
    for child in &schema.tables {
        schema.foreign_keys.extend(read_foreign_keys(connection, child, &schema.tables)?);
    }
    Ok(schema)
}

fn read_table(connection: &Connection, name: &str, without_rowid: bool, strict: bool) -> Result<Table> {
    let mut table = Table::new(name_of(name), version(connection, name)?);
    let described: Vec<(String, String, bool, u32, u32)> =
        all(connection, "SELECT name, type, \"notnull\", pk, hidden FROM pragma_table_xinfo(?1) ORDER BY cid", [name])?;
    let mut primary = Vec::new();
    for (column, sql_type, not_null, key_place, hidden) in described {
        let (kind, category) = kind_of(&sql_type.to_uppercase(), strict);
        let collation = connection
            .column_metadata(None, name, column.as_str())?
            .1
            .map(|name| name.to_string_lossy().to_uppercase());
        primary.extend((key_place > 0).then_some((key_place, table.columns.len())));
        table.columns.push(Column {
            name: column,
            kind,
            base_type: sql_type.clone(),
            sql_type,
            category,
            nullable: !not_null,
            generated: hidden > 1,
            collation: collation.filter(|name| name != "BINARY"),
            address: None,
        });
    }
    primary.sort_unstable();
    table.key = primary.into_iter().map(|(_, at)| at).collect();
    table.key_is_primary = !table.key.is_empty();
    let key_has_own_index = read_indexes(connection, &mut table)?;
    // An INTEGER PRIMARY KEY is the row id, and is the only primary key that has no index.
    if without_rowid || (table.key_is_primary && !key_has_own_index) {
        table.key.iter().for_each(|&at| table.columns[at].nullable = false);
        table.locator = table.key_columns();
        table.add_index("", table.locator.iter().map(|column| Some(column.name.clone())).collect(), true);
        return Ok(table);
    }
    let is_free = |alias: &&str| !table.columns.iter().any(|column| column.name.eq_ignore_ascii_case(alias));
    match ["_rowid_", "rowid", "oid"].into_iter().find(is_free) {
        Some(alias) => {
            // An archive table has a column for the row ids of its source.
            let name =
                if table.position("_rowsweep_rowid").is_some() { "_rowsweep_own_rowid" } else { "_rowsweep_rowid" };
            table.locator = vec![Column::system(name, Kind::Int, "INTEGER", Some(alias))];
            table.columns.extend(table.locator.clone());
        }
        None => {
            table.unreadable =
                Some(format!("the columns of {name} hide every name of its row id: rename the column oid"))
        }
    }
    Ok(table)
}

/// The kind that suits a declared type, and the affinity that SQLite gives it.
fn kind_of(declared: &str, strict: bool) -> (Kind, Category) {
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    match declared {
        _ if has(&["INT"]) => (Kind::Int, Category::Number),
        _ if has(&["CHAR", "CLOB", "TEXT"]) => (Kind::Text, Category::Text),
        _ if has(&["BLOB"]) => (Kind::Binary, Category::Other),
        "" => (Kind::Text, Category::Other),
        "ANY" if strict => (Kind::Text, Category::Other),
        _ if has(&["REAL", "FLOA", "DOUB", "DEC", "NUM", "MONEY"]) => (Kind::Double, Category::Number),
        _ if has(&["BOOL"]) => (Kind::Int, Category::Number),
        _ => (Kind::Text, Category::Number),
    }
}

/// Returns whether the primary key has an index.
fn read_indexes(connection: &Connection, table: &mut Table) -> Result<bool> {
    let indexes: Vec<(String, bool, String)> = all(
        connection,
        "SELECT name, \"unique\", origin FROM pragma_index_list(?1) WHERE NOT partial ORDER BY name",
        [&table.name.name],
    )?;
    for (index, unique, _) in &indexes {
        let parts: Vec<(Option<String>,)> =
            all(connection, "SELECT name FROM pragma_index_info(?1) ORDER BY seqno", [index])?;
        table.add_index(index, parts.into_iter().map(|(name,)| name).collect(), *unique);
    }
    Ok(indexes.iter().any(|(_, _, origin)| origin == "pk"))
}

fn read_foreign_keys(connection: &Connection, child: &Table, tables: &[Arc<Table>]) -> Result<Vec<Relation>> {
    let parts: Vec<(i64, String, String, Option<String>, String)> = all(
        connection,
        "SELECT id, \"table\", \"from\", \"to\", on_delete FROM pragma_foreign_key_list(?1) ORDER BY id DESC, seq",
        [&child.name.name],
    )?;
    let spelled = |table: &Table, name: &str| {
        table.columns.iter().find(|c| c.name.eq_ignore_ascii_case(name)).map(|c| c.name.clone())
    };
    // A key whose parent or columns don't exist refers to nothing.
    let keys = parts.chunk_by(|a, b| a.0 == b.0).filter_map(|key| {
        let parent = tables.iter().find(|table| table.name.name.eq_ignore_ascii_case(&key[0].1))?;
        let parent_columns = key.iter().enumerate().map(|(at, part)| match &part.3 {
            Some(name) => spelled(parent, name),
            None => parent.key.get(at).map(|&at| parent.columns[at].name.clone()),
        });
        Some(Relation {
            child: child.name.clone(),
            child_columns: key.iter().map(|part| spelled(child, &part.2)).collect::<Option<_>>()?,
            parent: parent.name.clone(),
            parent_columns: parent_columns.collect::<Option<_>>()?,
            cascade: key[0].4 == "CASCADE",
            origin: Origin::ForeignKey,
        })
    });
    Ok(keys.collect())
}
