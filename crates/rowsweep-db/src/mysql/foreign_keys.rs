//! Reads foreign keys, from InnoDB's own list if the user may: `KEY_COLUMN_USAGE` hides schemas that the user can't see.

use rowsweep_core::{Origin, Relation, Result, TableName};

use super::Server;
use super::dialect::string;
use super::link::Link;

pub(super) fn innodb_view(is_mariadb: bool) -> &'static str {
    if is_mariadb { "information_schema.INNODB_SYS_FOREIGN" } else { "information_schema.INNODB_FOREIGN" }
}

impl Server {
    /// Tables of the URL's own database have no schema.
    pub fn name(&self, schema: &str, table: &str) -> TableName {
        TableName { schema: (schema != self.database).then(|| schema.to_owned()), name: table.to_owned() }
    }
}

/// Every foreign key, or those that refer to `parent`.
pub(super) fn read(link: &mut Link, server: &Server, parent: Option<&TableName>) -> Result<Vec<Relation>> {
    let parent = parent.map(|table| (string(table.schema.as_ref().unwrap_or(&server.database)), string(&table.name)));
    let sql = if server.sees_all_keys {
        // Its names are schema/table, spelled as file names.
        let part = |name: &str, end: i32| {
            format!(
                "CONVERT(CONVERT(CAST(SUBSTRING_INDEX({name}, '/', {end}) AS BINARY) USING filename) USING utf8mb4)"
            )
        };
        let part = |name: &str, end: i32| {
            if server.is_mariadb { part(name, end) } else { format!("SUBSTRING_INDEX({name}, '/', {end})") }
        };
        let [child_schema, child, schema, table] =
            [("FOR_NAME", 1), ("FOR_NAME", -1), ("REF_NAME", 1), ("REF_NAME", -1)].map(|(name, end)| part(name, end));
        let wanted = parent
            .map_or("TRUE".to_owned(), |(own_schema, own)| format!("{schema} = {own_schema} AND {table} = {own}"));
        let view = innodb_view(server.is_mariadb);
        format!(
            "SELECT k.ID, {child_schema}, {child}, {schema}, {table}, k.TYPE & 1, FOR_COL_NAME, REF_COL_NAME
             FROM {view} k JOIN {view}_COLS c ON c.ID = k.ID WHERE {wanted} ORDER BY 2, 3, 1, c.POS"
        )
    } else {
        let wanted = parent.map_or("TRUE".to_owned(), |(schema, table)| {
            format!("c.REFERENCED_TABLE_SCHEMA = {schema} AND c.REFERENCED_TABLE_NAME = {table}")
        });
        format!(
            "SELECT c.CONSTRAINT_NAME, c.TABLE_SCHEMA, c.TABLE_NAME, c.REFERENCED_TABLE_SCHEMA, c.REFERENCED_TABLE_NAME,
                    k.DELETE_RULE = 'CASCADE', c.COLUMN_NAME, c.REFERENCED_COLUMN_NAME
             FROM information_schema.KEY_COLUMN_USAGE c LEFT JOIN information_schema.REFERENTIAL_CONSTRAINTS k
             ON k.CONSTRAINT_SCHEMA = c.TABLE_SCHEMA AND k.TABLE_NAME = c.TABLE_NAME AND k.CONSTRAINT_NAME = c.CONSTRAINT_NAME
             WHERE c.REFERENCED_TABLE_NAME IS NOT NULL AND {wanted} ORDER BY 2, 3, 1, c.ORDINAL_POSITION"
        )
    };
    let rows = link.texts(&sql)?;
    let keys = rows.chunk_by(|a, b| a[..3] == b[..3]).map(|parts| Relation {
        child: server.name(&parts[0][1], &parts[0][2]),
        child_columns: parts.iter().map(|part| part[6].clone()).collect(),
        parent: server.name(&parts[0][3], &parts[0][4]),
        parent_columns: parts.iter().map(|part| part[7].clone()).collect(),
        cascade: parts[0][5] == "1",
        origin: Origin::ForeignKey,
    });
    Ok(keys.collect())
}
