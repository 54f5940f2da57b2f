//! The medium of archive tables: a store's rows in tables of any database, and its records in `_rowsweep_log` there.
//!
//! A file is the rows that carry one `_rowsweep_piece`, and a record of its path that was committed with them.

mod convert;
mod database;

use std::sync::Arc;

use bytes::Bytes;
use rowsweep_core::{
    Condition, EXACT_COLUMN, Error, ErrorKind, KeyMatch, Kind, Result, Rows, RowsBuilder, Selection, Table, Value,
};
use rowsweep_db::{Database, Loading, Query, Session};
use rowsweep_store::{Content, DataFile, Haste, Medium, NewFile, Piece, Shape, State, Store, Stored, damaged};

use self::database::ArchiveDatabase;
use crate::connection::read_keys;
use crate::loader::{self, Cargo};

const LOG: &str = "_rowsweep_log";
const LOG_COLUMNS: [(&str, Kind); 4] =
    [("folder_hash", Kind::Int), ("name_hash", Kind::Int), ("path", Kind::Text), ("body", Kind::Binary)];
pub(crate) const PIECE: &str = "_rowsweep_piece";
const ROW: &str = "_rowsweep_row";
/// With its prefix or suffix, a name must fit in PostgreSQL's 63 bytes.
const LONGEST_NAME: usize = 36;

pub(crate) struct ArchiveTables(ArchiveDatabase);

fn number(text: &str) -> Value<'static> {
    Value::Int(xxhash_rust::xxh3::xxh3_64(text.as_bytes()) as i64)
}

fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// The table that holds the files of a folder, if it is one of files.
fn table_name(folder: &str) -> Option<String> {
    let (area, name) = folder.split_once('/')?;
    let name = name.strip_prefix("public.").unwrap_or(name);
    let plain: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).take(LONGEST_NAME).collect();
    let distinct = if plain == name {
        plain
    } else {
        format!("{plain}_{:06x}", xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 40)
    };
    Some(if area == "hidden" { format!("_rowsweep_hidden_{distinct}") } else { format!("{distinct}_archive") })
}

/// The columns of an archive table that hold one shape, in the order that `convert` has them.
fn columns_of(shape: &Shape) -> Vec<(&str, Kind)> {
    let own = shape.fields.iter().zip(&shape.columns).map(|(field, column)| (field.as_str(), column.kind));
    own.chain([(EXACT_COLUMN, Kind::Text), (PIECE, Kind::Int), (ROW, Kind::Int)]).collect()
}

fn names(columns: &[(&str, Kind)]) -> Vec<String> {
    columns.iter().map(|(name, _)| (*name).to_owned()).collect()
}

/// The rows whose leading key columns have these values.
fn keyed(table: &Arc<Table>, key: &[Value<'static>]) -> Selection {
    Selection::new(table, Condition::TRUE).matching(KeyMatch::own(&table.key_columns()[..key.len()], [key.into()]))
}

fn record_key(path: &str) -> [Value<'static>; 2] {
    let (folder, name) = split(path);
    [number(folder), number(name)]
}

/// The same for the same rows in the same order.
fn hash(rows: &Rows) -> String {
    let hashes = rows.hashes(&(0..rows.width()).collect::<Vec<_>>());
    format!(
        "{:032x}",
        xxhash_rust::xxh3::xxh3_128(&hashes.iter().flat_map(|hash| hash.to_le_bytes()).collect::<Vec<u8>>())
    )
}

fn insert(session: &mut dyn Session, table: &Arc<Table>, names: &[String], rows: Rows) -> Result<()> {
    let columns = table.columns_named(names);
    let finder = table.key_columns().iter().filter_map(|key| columns.iter().position(|column| column == key)).collect();
    loader::load(session, vec![Cargo::of(Loading::Insert, table, columns, finder, rows)])
}

fn insert_record(session: &mut dyn Session, log: &Arc<Table>, path: &str, body: &[u8]) -> Result<()> {
    let mut record = RowsBuilder::new(LOG_COLUMNS.map(|(_, kind)| kind));
    let values = record_key(path).into_iter().chain([Value::text(path), Value::Blob(body.into())]);
    record.push_row(values);
    record.finish()?.map_or(Ok(()), |rows| insert(session, log, &names(&LOG_COLUMNS), rows))
}

impl ArchiveTables {
    pub fn new(database: Box<dyn Database>) -> Self {
        Self(ArchiveDatabase::new(database))
    }

    /// The database, if it holds no store.
    pub fn into_plain_database(self) -> Result<Option<Box<dyn Database>>> {
        Ok(self.0.table(LOG)?.is_none().then_some(self.0.database))
    }

    fn log(&self) -> Result<Arc<Table>> {
        self.0.table_with(LOG, &LOG_COLUMNS, &["folder_hash", "name_hash"])
    }

    /// One column of the records whose key starts so.
    fn records(&self, key: &[Value<'static>], column: &str) -> Result<Vec<Vec<u8>>> {
        let Some(log) = self.0.table(LOG)? else { return Ok(Vec::new()) };
        let query = Query::new(keyed(&log, key), &log.columns_named(&[column.to_owned()]));
        let values = self.0.read(|session| read_keys(session, &query))?.into_iter().flatten();
        Ok(values
            .map(
                |value| {
                    if let Value::Text(bytes) | Value::Blob(bytes) = value { bytes.into_owned() } else { Vec::new() }
                },
            )
            .collect())
    }
}

impl Medium for ArchiveTables {
    fn label(&self) -> &str {
        &self.0.database.identity().label
    }

    /// A write can't be given up, and on SQLite it may need the very lock that the batch holds.
    fn is_slow(&self) -> bool {
        true
    }

    fn create(&self, path: &str, bytes: Bytes, _haste: Haste) -> Result<bool> {
        let log = self.log()?;
        match self.0.write(std::slice::from_ref(&log), |session| insert_record(session, &log, path, &bytes)) {
            Err(error) if error.kind == ErrorKind::Duplicate => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    fn get(&self, path: &str) -> Result<Option<Bytes>> {
        Ok(self.records(&record_key(path), "body")?.pop().map(Bytes::from))
    }

    fn remove(&self, path: &str) -> Result<()> {
        let data = table_name(split(path).0).map(|name| self.0.table(&name)).transpose()?.flatten();
        let selections: Vec<Selection> = [keyed(&self.log()?, &record_key(path))]
            .into_iter()
            .chain(data.map(|table| keyed(&table, &[number(path)])))
            .collect();
        let tables: Vec<_> = selections.iter().map(|selection| selection.table.clone()).collect();
        self.0.write(&tables, |session| session.delete_unseen(&selections).map(drop))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let paths = self.records(&[number(folder)], "path")?;
        let mut names: Vec<String> =
            paths.iter().map(|path| split(&String::from_utf8_lossy(path)).1.to_owned()).collect();
        names.sort();
        Ok(names)
    }

    fn write(&self, file: NewFile, contents: &mut dyn Iterator<Item = Result<Content>>) -> Result<DataFile> {
        // These files are never joined, so none has a second piece, or a piece that it takes over whole.
        let Some(Content::New { rows, batch, number: piece_number, copies }) = contents.next().transpose()? else {
            return Err(Error::store("a file of archive tables is one new piece"));
        };
        let (columns, log) = (columns_of(file.shape), self.log()?);
        let table = self.0.table_with(&table_name(split(&file.path).0).unwrap_or_default(), &columns, &[PIECE, ROW])?;
        let stored = convert::to_stored(&*self.0.database, file.shape, &rows, &number(&file.path))?;
        let mut returned = RowsBuilder::new(file.shape.columns.iter().map(|column| column.kind));
        let piece = Piece {
            batch,
            number: piece_number,
            rows: rows.len(),
            bytes: stored.bytes() as u64,
            hash: hash(&rows),
            misfits: rows.has_misfits(),
            copies,
        };
        // The loader proves that the table holds `stored`, and this that `stored` means `rows`.
        if convert::from_stored(file.shape, &stored, &mut returned).is_none()
            || returned.finish()?.is_none_or(|rows| hash(&rows) != piece.hash)
        {
            return Err(Error::store(format!(
                "rows of {} would not come back from {} as the database sent them",
                file.shape.table, table.name
            )));
        }
        self.0.write(&[log.clone(), table.clone()], |session| {
            insert_record(session, &log, &file.path, &[])?;
            insert(session, &table, &names(&columns), stored.clone())
        })?;
        Ok(file.into_file(vec![piece]))
    }

    fn read(&self, stored: Stored) -> Result<Rows> {
        let (path, shape, piece) = (stored.file.path.as_str(), stored.shape, stored.piece);
        let (name, wanted) = (table_name(split(path).0).unwrap_or_default(), names(&columns_of(shape)));
        let broken = |problem: &str| damaged(&format!("{name}, where {PIECE} = {},", number(path)), problem);
        let table = self.0.table(&name)?.ok_or_else(|| broken("is missing"))?;
        let columns = Some(table.columns_named(&wanted))
            .filter(|columns| columns.len() == wanted.len())
            .ok_or_else(|| broken("has lost a column"))?;
        let query = Query::new(keyed(&table, &[number(path)]), &columns).ordered(&table.key_columns());
        let mut rows = RowsBuilder::new(shape.columns.iter().map(|column| column.kind));
        self.0.read(|session| {
            session.read(&query, &mut |stored| {
                convert::from_stored(shape, &stored, &mut rows).ok_or_else(|| broken("is unreadable"))
            })
        })?;
        match rows.finish()? {
            Some(rows) if hash(&rows) == piece.hash => Ok(rows),
            Some(rows) if rows.len() == piece.rows => Err(broken("does not match its hash")),
            rows => {
                Err(broken(&format!("has {} rows, and should have {}", rows.map_or(0, |rows| rows.len()), piece.rows)))
            }
        }
    }

    fn prefers_large_files(&self) -> bool {
        false
    }

    /// The tables are what other programs read.
    fn publish(&self, _store: &Store, _folder: &str) -> Result<()> {
        Ok(())
    }

    /// Rows that belong to no piece would show to those programs as archived.
    fn check_published(&self, state: &State, folder: &str) -> Result<()> {
        let folder = format!("tables/{folder}");
        let Some(table) = self.0.table(&table_name(&folder).unwrap_or_default())? else { return Ok(()) };
        let query =
            Query { distinct: true, ..Query::new(Selection::new(&table, Condition::TRUE), &table.key_columns()[..1]) };
        let found = self.0.read(|session| read_keys(session, &query))?;
        let recorded = self.list(&folder)?.into_iter().map(|name| format!("{folder}/{name}"));
        let known: std::collections::HashSet<Value> =
            recorded.chain(state.files.keys().cloned()).map(|path| number(&path)).collect();
        match found.iter().find(|piece| !known.contains(&piece[0])) {
            Some(piece) => Err(damaged(
                &format!("{}, where {PIECE} = {},", table.name, piece[0]),
                "has rows that the log does not know",
            )),
            None => Ok(()),
        }
    }

    fn wipe(&self, folders: &[String]) -> Result<Option<String>> {
        let names = folders.iter().filter_map(|folder| table_name(folder)).chain([LOG.to_owned()]);
        let tables = names.filter_map(|name| self.0.table(&name).transpose()).map(|table| Ok(table?.name.clone()));
        Ok(self.0.database.wipe(&tables.collect::<Result<Vec<_>>>()?)?.map(str::to_owned))
    }

    /// A table of ours that has lost its log shows when its name is needed.
    fn has_tables(&self) -> Result<bool> {
        Ok(false)
    }

    fn place_of(&self, folder: &str) -> String {
        table_name(&format!("tables/{folder}")).unwrap_or_default()
    }
}
