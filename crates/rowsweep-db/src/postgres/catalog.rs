//! Reads the schema from `pg_catalog`. `information_schema` would hide the keys of tables that the role can't see.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rowsweep_core::{
    Category, Column, Event, Firing, Index, Kind, Origin, Privileges, Relation, Result, Schema, Table, TableName,
    Trigger,
};
use tokio_postgres::Row;
use tokio_postgres::types::FromSql;

use super::dialect::regclass;
use super::errors::classify;
use super::link::Link;

/// A hash of what a plan relies on in the table `c`. Foreign keys, to it or from it, show as its triggers. A new
/// partition changes nothing unless it brings keys or triggers of its own.
pub(super) const VERSION: &str = "md5(concat(c.oid, c.relrowsecurity,
    ARRAY(SELECT (attname, atttypid, atttypmod, attgenerated) FROM pg_attribute
          WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
    ARRAY(SELECT (oid, ev_enabled) FROM pg_rewrite WHERE ev_class = c.oid ORDER BY oid),
    ARRAY(WITH RECURSIVE tree(oid) AS (
              SELECT c.oid UNION ALL SELECT inhrelid FROM pg_inherits, tree WHERE inhparent = tree.oid AND c.relkind = 'p')
          SELECT (t.oid, t.tgenabled) FROM pg_trigger t WHERE t.tgrelid = ANY(ARRAY(SELECT oid FROM tree))
          AND (c.relispartition OR t.tgparentid = 0
               AND coalesce((SELECT conparentid FROM pg_constraint WHERE oid = t.tgconstraint), 0) = 0)
          ORDER BY t.oid)))";

const IS_USERS: &str =
    "c.relnamespace IN (SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema')";

/// The tables being assembled, by OID.
type Tables = BTreeMap<u32, Table>;

fn get<'a, T: FromSql<'a>>(row: &'a Row, column: &str) -> Result<T> {
    row.try_get(column).map_err(classify)
}

pub(super) fn describe(link: &Link) -> Result<Schema> {
    let mut schema = Schema { types_bind: true, ..Schema::default() };
    schema.search_path = link.texts("SELECT unnest(current_schemas(false))")?.concat();
    let mut tables = read_tables(link, &mut schema)?;
    read_columns(link, &mut tables)?;
    read_indexes(link, &mut tables)?;
    read_triggers(link, &mut tables)?;
    read_ancestry(link, &mut tables)?;
    schema.foreign_keys = read_foreign_keys(link, &tables)?;
    for table in tables.values_mut() {
        table.locator = table.key_columns();
        if table.locator.is_empty() {
            table.locator_has_order = false;
            table.locator.push(Column::system("_rowsweep_ctid", Kind::Text, "tid", Some("ctid")));
            // Addresses collide across partitions.
            table.locator.extend(
                table.partitioned.then(|| Column::system("_rowsweep_part", Kind::Text, "oid", Some("tableoid"))),
            );
        }
    }
    schema.tables = tables.into_values().map(Arc::new).collect();
    Ok(schema)
}

fn read_tables(link: &Link, schema: &mut Schema) -> Result<Tables> {
    let rows = link.query(&format!(
        "SELECT c.oid, n.nspname::text, c.relname::text, c.relkind::text, {VERSION} AS version,
                has_schema_privilege(n.oid, 'USAGE') AS usable, row_security_active(c.oid) AS secured,
                has_table_privilege(c.oid, 'SELECT') AS may_select, has_table_privilege(c.oid, 'INSERT') AS may_insert,
                has_table_privilege(c.oid, 'DELETE') AS may_delete, has_any_column_privilege(c.oid, 'UPDATE') AS may_lock,
                c.relkind = 'r' AND c.relreplident <> 'f'
                AND c.oid IN (SELECT coalesce(part.relid, t.relid) FROM pg_publication p, pg_get_publication_tables(p.pubname) t
                              LEFT JOIN pg_partition_tree(t.relid) part ON true WHERE p.pubdelete)
                AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid
                                AND (indisreplident OR indisprimary AND c.relreplident = 'd')) AS unpublishable
         FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
         WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND {IS_USERS}"
    ))?;
    let mut tables = Tables::new();
    for row in &rows {
        let name = TableName { schema: Some(get(row, "nspname")?), name: get(row, "relname")? };
        let kind: &str = get(row, "relkind")?;
        if let "v" | "m" = kind {
            schema.non_tables.push((name, "view".to_owned()));
            continue;
        }
        let unreadable = if !get::<bool>(row, "usable")? {
            Some(format!("this role lacks USAGE on the schema of {name}"))
        } else {
            get::<bool>(row, "secured")?
                .then(|| format!("row-level security may hide rows of {name}: use its owner, or a role with BYPASSRLS"))
        };
        let undeletable = if kind == "f" {
            Some(format!("{name} is a foreign table: run rowsweep where its rows are"))
        } else {
            get::<bool>(row, "unpublishable")?.then(|| {
                format!("{name} is published with no replica identity: give it a primary key, or REPLICA IDENTITY FULL")
            })
        };
        let privileges = Privileges {
            select: get(row, "may_select")?,
            insert: get(row, "may_insert")?,
            delete: get(row, "may_delete")?,
            lock_rows: get(row, "may_lock")?,
        };
        let table = Table {
            partitioned: kind == "p",
            unreadable,
            undeletable,
            privileges,
            ..Table::new(name, get(row, "version")?)
        };
        tables.insert(get(row, "oid")?, table);
    }
    Ok(tables)
}

fn read_columns(link: &Link, tables: &mut Tables) -> Result<()> {
    let rows = link.query(&format!(
        "WITH RECURSIVE domain(oid, base, typmod) AS (
             SELECT oid, typbasetype, typtypmod FROM pg_type WHERE typtype = 'd'
             UNION ALL SELECT d.oid, t.typbasetype, greatest(d.typmod, t.typtypmod)
             FROM domain d JOIN pg_type t ON t.oid = d.base AND t.typtype = 'd')
         SELECT a.attrelid, a.attname::text, a.attnotnull, a.attgenerated <> '' AS generated, t.typcategory::text,
                format_type(a.atttypid, a.atttypmod) AS sql_type, format_type(t.oid, -1) AS base_type,
                coalesce(d.typmod, a.atttypmod) AS typmod,
                (SELECT oid::regcollation::text FROM pg_collation WHERE oid = a.attcollation AND NOT collisdeterministic) AS collation
         FROM pg_class c JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
         LEFT JOIN (SELECT d.* FROM domain d JOIN pg_type t ON t.oid = d.base AND t.typtype <> 'd') d ON d.oid = a.atttypid
         JOIN pg_type t ON t.oid = coalesce(d.base, a.atttypid)
         WHERE c.relkind IN ('r', 'p', 'f') AND {IS_USERS} ORDER BY a.attrelid, a.attnum"
    ))?;
    for row in &rows {
        let Some(table) = tables.get_mut(&get(row, "attrelid")?) else { continue };
        let base_type: String = get(row, "base_type")?;
        table.columns.push(Column {
            name: get(row, "attname")?,
            kind: kind_of(&base_type, get(row, "typmod")?),
            sql_type: get(row, "sql_type")?,
            category: match get(row, "typcategory")? {
                "N" => Category::Number,
                "S" => Category::Text,
                _ => Category::Other,
            },
            base_type,
            nullable: !get::<bool>(row, "attnotnull")?,
            generated: get(row, "generated")?,
            collation: get(row, "collation")?,
            address: None,
        });
    }
    Ok(())
}

fn kind_of(base_type: &str, typmod: i32) -> Kind {
    match base_type {
        "boolean" => Kind::Bool,
        "smallint" | "integer" | "bigint" => Kind::Int,
        "real" => Kind::Float,
        "double precision" => Kind::Double,
        "date" => Kind::Date,
        "timestamp without time zone" => Kind::Timestamp,
        "timestamp with time zone" => Kind::TimestampTz,
        "bytea" => Kind::Binary,
        // A negative scale shows here as a large one, and so travels as text, like a wide or unbounded numeric.
        "numeric" => match ((typmod - 4) >> 16, (typmod - 4) & 0xffff) {
            (precision @ 1..=38, scale) if scale <= precision => Kind::Decimal(precision as u8, scale as i8),
            _ => Kind::Text,
        },
        _ => Kind::Text,
    }
}

fn read_indexes(link: &Link, tables: &mut Tables) -> Result<()> {
    let rows = link.query(&format!(
        "SELECT i.indrelid, c.relname::text, i.indisprimary, i.indisunique, i.indimmediate,
                i.indisvalid AND i.indpred IS NULL AND m.amname IN ('btree', 'hash') AS general, m.amname = 'btree' AS has_order,
                ARRAY(SELECT a.attname::text FROM unnest(i.indkey) WITH ORDINALITY k(attnum, place)
                      LEFT JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = k.attnum
                      WHERE place <= i.indnkeyatts ORDER BY place) AS columns
         FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_am m ON m.oid = c.relam
         WHERE {IS_USERS} ORDER BY i.indisprimary DESC, i.indnkeyatts, c.relname"
    ))?;
    for row in &rows {
        let Some(table) = tables.get_mut(&get(row, "indrelid")?) else { continue };
        table.needs_keys_on |= !get::<bool>(row, "indimmediate")?;
        if get(row, "general")? {
            table.add_index(get(row, "relname")?, get(row, "columns")?, get(row, "indisunique")?);
            let has_order = get(row, "has_order")?;
            table.indexes.last_mut().into_iter().for_each(|index| index.has_order = has_order);
            table.key_is_primary |= get::<bool>(row, "indisprimary")?;
        }
    }
    Ok(())
}

fn read_triggers(link: &Link, tables: &mut Tables) -> Result<()> {
    // COPY, by which we load, ignores rules, so those on INSERT don't matter.
    let rows = link.query(
        "SELECT tgrelid AS relid, tgname::text AS name, tgenabled::text AS enabled, tgtype & 4 > 0 AS on_insert,
                tgtype & 16 > 0 AS on_update, tgtype & 8 > 0 AS on_delete, false AS is_rule
         FROM pg_trigger WHERE tgconstraint = 0 OR NOT tgisinternal
         UNION ALL SELECT ev_class, rulename, ev_enabled::text, false, ev_type = '2', ev_type = '4', true
         FROM pg_rewrite WHERE ev_type IN ('2', '4')",
    )?;
    for row in &rows {
        let Some(table) = tables.get_mut(&get(row, "relid")?) else { continue };
        let firing = match get(row, "enabled")? {
            "O" => Firing::Normal,
            "A" => Firing::Always,
            "R" => Firing::OnlyKeysOff,
            _ => continue,
        };
        let hazard = get::<bool>(row, "is_rule")?.then(|| "is a rule that would rewrite our statement".to_owned());
        for (column, event) in
            [("on_insert", Event::Insert), ("on_update", Event::Update), ("on_delete", Event::Delete)]
        {
            if get(row, column)? {
                table.triggers.push(Trigger { name: get(row, "name")?, event, firing, hazard: hazard.clone() });
            }
        }
    }
    Ok(())
}

/// Links tables to their ancestors, and lets what is true of a partition be true of the tables that it is in.
fn read_ancestry(link: &Link, tables: &mut Tables) -> Result<()> {
    let mut enclosing: HashMap<u32, u32> = HashMap::new();
    for row in &link.query("SELECT inhrelid, inhparent FROM pg_inherits ORDER BY inhrelid, inhseqno")? {
        let (child_oid, parent_oid) = (get(row, "inhrelid")?, get(row, "inhparent")?);
        let Some((parent, partitioned)) =
            tables.get(&parent_oid).map(|parent| (parent.name.clone(), parent.partitioned))
        else {
            continue;
        };
        let Some(child) = tables.get_mut(&child_oid) else { continue };
        if partitioned {
            child.partition_of = Some(parent);
            enclosing.insert(child_oid, parent_oid);
        } else {
            child.inherits.push(parent);
        }
    }
    let leaves: Vec<(u32, Table)> = tables
        .iter()
        .filter(|(_, table)| table.partition_of.is_some())
        .map(|(&oid, table)| (oid, table.clone()))
        .collect();
    let mut indexes_of_all: HashMap<u32, Vec<Index>> = HashMap::new();
    for (oid, part) in leaves {
        for whole_oid in std::iter::successors(enclosing.get(&oid), |oid| enclosing.get(oid)) {
            let Some(whole) = tables.get_mut(whole_oid) else { continue };
            whole.needs_keys_on |= part.needs_keys_on;
            whole.undeletable = whole.undeletable.take().or_else(|| part.undeletable.clone());
            for trigger in &part.triggers {
                if !whole.triggers.contains(trigger) {
                    whole.triggers.push(trigger.clone());
                }
            }
            if !part.partitioned {
                indexes_of_all.entry(*whole_oid).or_insert_with(|| part.indexes.clone()).retain(|index| {
                    part.indexes.iter().any(|own| own.columns == index.columns && own.has_order >= index.has_order)
                });
            }
        }
    }
    for (oid, indexes) in indexes_of_all {
        tables.entry(oid).and_modify(|whole| whole.indexes.extend(indexes));
    }
    Ok(())
}

fn read_foreign_keys(link: &Link, tables: &Tables) -> Result<Vec<Relation>> {
    let names = |table: &str, numbers: &str| {
        format!(
            "ARRAY(SELECT attname::text FROM unnest({numbers}) WITH ORDINALITY k(attnum, place)
                   JOIN pg_attribute a ON a.attrelid = {table} AND a.attnum = k.attnum ORDER BY place)"
        )
    };
    let rows = link.query(&format!(
        "SELECT conrelid, confrelid, confdeltype = 'c' AS cascade, {} AS child_columns, {} AS parent_columns,
                EXISTS (SELECT FROM pg_index WHERE indexrelid = conindid AND indisexclusion) AS temporal
         FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 ORDER BY conrelid, conname",
        names("conrelid", "conkey"),
        names("confrelid", "confkey"),
    ))?;
    let mut keys = Vec::new();
    for row in &rows {
        let (Some(child), Some(parent)) = (tables.get(&get(row, "conrelid")?), tables.get(&get(row, "confrelid")?))
        else {
            continue;
        };
        let (mut child_columns, mut parent_columns): (Vec<String>, Vec<String>) =
            (get(row, "child_columns")?, get(row, "parent_columns")?);
        // A PERIOD matches by overlap. Leaving it out makes every row with the same id count as referring.
        if get(row, "temporal")? {
            child_columns.pop();
            parent_columns.pop();
        }
        let (child, parent) = (child.name.clone(), parent.name.clone());
        keys.push(Relation {
            child,
            child_columns,
            parent,
            parent_columns,
            cascade: get(row, "cascade")?,
            origin: Origin::ForeignKey,
        });
    }
    Ok(keys)
}

/// The OID of each sequence that feeds a column of the table and that we may set, with that column.
pub(super) fn sequences(link: &Link, table: &Table) -> Result<Vec<(u32, String)>> {
    let rows = link.query(&format!(
        "SELECT seqrelid, attname::text FROM pg_attribute a, pg_sequence
         WHERE attrelid = {} AND atttypid IN ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)
         AND seqrelid IN (SELECT objid FROM pg_depend WHERE refobjid = attrelid AND refobjsubid = attnum AND classid = 'pg_class'::regclass
                          UNION SELECT refobjid FROM pg_attrdef f JOIN pg_depend ON objid = f.oid AND classid = 'pg_attrdef'::regclass
                          WHERE adrelid = attrelid AND adnum = attnum)
         AND has_sequence_privilege(seqrelid, 'UPDATE') AND has_sequence_privilege(seqrelid, 'SELECT, USAGE')",
        regclass(&table.name),
    ))?;
    rows.iter().map(|row| Ok((get(row, "seqrelid")?, get(row, "attname")?))).collect()
}

/// A query for the OIDs of a table and all its partitions. `pg_partition_tree` would lock each, and so forbid its TRUNCATE.
pub(super) fn tree(table: &TableName) -> String {
    format!(
        "WITH RECURSIVE tree(relid) AS (SELECT {}::oid UNION ALL SELECT inhrelid FROM tree, pg_inherits, pg_class c
         WHERE inhparent = relid AND c.oid = inhrelid AND relispartition) SELECT relid FROM tree",
        regclass(table)
    )
}
