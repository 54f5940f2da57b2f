//! Which tables are worth archiving, by their statistics and a sample of their rows.

mod ages;
mod family;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rowsweep_core::{Column, Condition, EXACT_COLUMN, Event, Result, Rows, Schema, Selection, Table, TableName};
use rowsweep_db::{Database, SampleSize, Transaction};
use serde::Serialize;

pub use self::ages::AGES;
pub use self::family::Kin;
use crate::Control;
use crate::connection::Connection;
use crate::guess::singulars;
use crate::plan::forecast::measure;

const SAMPLE_ROWS: u64 = 2000;
/// Only the largest are looked at.
const MOST_CANDIDATES: usize = 60;
const MOST_SUGGESTIONS: usize = 20;
const LEAST_DUE_SHARE: f64 = 0.05;
/// A smaller table, beside one that is ten times as large, is most likely configuration.
const LEAST_ROWS: u64 = 300;
/// A row that has more events of its own than this goes on getting them, however old it is.
const MOST_EVENTS_PER_ROOT: u64 = 20;
/// Where the engine does not say what a table takes.
const BYTES_PER_VALUE: u64 = 16;
/// A row of these stays in use however old it is.
const MASTERS: &str = "user account customer client member person people employee staff product item sku category tenant organization \
    organisation company team group role permission project address city country store supplier vendor setting config configuration \
    migration tag label profile contact repository namespace service asset page schedule membership";

#[derive(Debug, Clone, Serialize)]
pub struct Suggestion {
    #[serde(flatten)]
    pub name: TableName,
    /// As a policy names it, and its column of times, with any unit.
    pub typed_name: String,
    pub by: String,
    /// The column that is NULL until a row is finished with.
    pub completed: Option<String>,
    /// Estimates.
    pub rows: u64,
    pub bytes: u64,
    /// The share of its rows up to each of [`AGES`], and beyond the last.
    pub ages: Vec<f64>,
    /// The age from which it suggests archiving, and what that would take, over the whole family.
    pub live: &'static str,
    pub due_rows: u64,
    pub due_bytes: u64,
    pub family: Vec<Kin>,
    /// The statements that would add the missing ones.
    pub indexes: Vec<String>,
    pub has_triggers: bool,
}

struct Advisor<'a> {
    database: &'a dyn Database,
    connection: Connection<'a>,
    control: &'a Control,
    schema: &'a Schema,
    sizes: HashMap<TableName, u64>,
    rows: HashMap<TableName, u64>,
}

/// The most space to be won comes first.
pub fn suggest(database: &dyn Database, control: &Control) -> Result<Vec<Suggestion>> {
    let mut connection = Connection::new(database, control)?;
    let schema = connection.session.describe()?;
    let mut advisor = Advisor {
        database,
        connection,
        control,
        schema: &schema,
        sizes: database.sizes()?.into_iter().collect(),
        rows: HashMap::new(),
    };
    let is_users = |table: &&Arc<Table>| {
        table.partition_of.is_none()
            && table.inherits.is_empty()
            && table.position(EXACT_COLUMN).is_none()
            && !table.name.name.starts_with("_rowsweep_")
    };
    let mut candidates = Vec::new();
    for table in schema.tables.iter().filter(is_users) {
        if advisor.has_events(table) && is_readable(table) {
            candidates.push((advisor.bytes(table)?, table));
        }
    }
    candidates.sort_by_key(|(bytes, _)| std::cmp::Reverse(*bytes));
    let mut found = Vec::new();
    for (_, table) in candidates.into_iter().take(MOST_CANDIDATES) {
        found.extend(advisor.consider(table)?);
    }
    found.sort_by_key(|own| std::cmp::Reverse(own.due_bytes));
    let least = found.iter().map(|own| own.rows / 10).max().unwrap_or(0).min(LEAST_ROWS);
    found.retain(|own| own.rows >= least);
    // A table that goes wholly with another needs no policy of its own.
    let mut kept: Vec<Suggestion> = Vec::new();
    for own in found {
        let share = |other: &Suggestion, table: &TableName| {
            other.family.iter().filter(|kin| kin.goes_along() && kin.table == *table).map(|kin| kin.share).sum::<f64>()
        };
        if kept.iter().map(|other| share(other, &own.name)).sum::<f64>() <= 0.9 {
            kept.retain(|other| share(&own, &other.name) <= 0.9);
            kept.push(own);
        }
    }
    kept.truncate(MOST_SUGGESTIONS);
    Ok(kept)
}

fn is_readable(table: &Table) -> bool {
    table.privileges.select && table.unreadable.is_none()
}

impl Advisor<'_> {
    /// By its name, or its switch: `order_items` are an order's, where `items` are on sale.
    fn is_master(&self, table: &Table) -> bool {
        let words = ages::words(&table.name.name);
        let is_listed = |word: &String| {
            singulars(word)
                .iter()
                .any(|one| MASTERS.split(' ').any(|known| known == one) && (one != "item" || words.len() == 1))
        };
        let has_a_switch = ["enabled", "is_enabled", "disabled"].iter().any(|name| table.find_column(name).is_ok());
        words.last().is_some_and(is_listed) || has_a_switch
    }

    /// Whether its rows may be things that happened: they have a time, and one that is not only that of a change.
    fn has_events(&self, table: &Table) -> bool {
        !self.is_master(table)
            && table
                .declared_columns()
                .any(|column| ages::may_be_time(table, column, self.schema.types_bind) && !ages::is_of_change(column))
    }

    fn rows(&mut self, table: &Arc<Table>) -> Result<u64> {
        if !self.rows.contains_key(&table.name) {
            let all = Selection::new(table, Condition::TRUE);
            let estimate = is_readable(table).then(|| {
                self.connection
                    .transact(&Transaction::reading(&[]), |session| measure(session, &all, 10 * SAMPLE_ROWS, None))
            });
            self.rows.insert(table.name.clone(), estimate.transpose()?.map_or(0, |estimate| estimate.rows));
        }
        Ok(self.rows[&table.name])
    }

    fn bytes(&mut self, table: &Arc<Table>) -> Result<u64> {
        match self.schema.with_heirs(&table.name).iter().map(|own| self.sizes.get(&own.name)).sum::<Option<u64>>() {
            Some(bytes) => Ok(bytes),
            None => Ok(self.rows(table)? * table.columns.len() as u64 * BYTES_PER_VALUE),
        }
    }

    fn sample(&mut self, table: &Arc<Table>, columns: &[Column]) -> Result<Vec<Rows>> {
        self.control.check()?;
        let mut sample = Vec::new();
        for own in self.schema.with_heirs(&table.name).iter().filter(|own| is_readable(own)) {
            let size = SampleSize { rows: SAMPLE_ROWS, of: self.rows(own)? };
            self.connection.transact(&Transaction::reading(&[]), |session| {
                session.sample(own, columns, size, &mut |rows| {
                    sample.push(rows);
                    Ok(())
                })
            })?;
        }
        Ok(sample)
    }

    fn consider(&mut self, table: &Arc<Table>) -> Result<Option<Suggestion>> {
        let columns: Vec<Column> = table
            .declared_columns()
            .filter(|column| ages::may_be_time(table, column, self.schema.types_bind))
            .cloned()
            .collect();
        let sample = self.sample(table, &columns)?;
        let Some(ages) = ages::best(table, &columns, &sample, |_| true) else { return Ok(None) };
        let completed = ages::best(table, &columns, &sample, ages::is_of_completion);
        // A year is what most would keep. A table that has grown large sooner is given less.
        let older = |bar: usize| ages.shares[bar + 1..].iter().sum::<f64>().min(1.0);
        let Some(bar) = [2, 1, 0].into_iter().find(|&bar| older(bar) >= LEAST_DUE_SHARE) else { return Ok(None) };
        let (schema, family) = (self.schema, self.family(table)?);
        for child in
            family.iter().filter(|kin| kin.goes_along() && kin.share > 0.9).filter_map(|kin| schema.table(&kin.table))
        {
            if self.has_events(child) && self.rows(child)? > MOST_EVENTS_PER_ROOT * self.rows(table)? {
                return Ok(None);
            }
        }
        let mut shares = BTreeMap::from([(&table.name, 1.0)]);
        family
            .iter()
            .filter(|kin| kin.goes_along())
            .for_each(|kin| *shares.entry(&kin.table).or_default() += kin.share);
        let (mut due_rows, mut due_bytes, mut has_triggers) = (0.0, 0.0, false);
        for (own, share) in
            shares.into_iter().filter_map(|(name, share)| Some((schema.table(name)?, older(bar) * share.min(1.0))))
        {
            let rows = schema.with_heirs(&own.name).iter().map(|own| self.rows(own)).sum::<Result<u64>>()?;
            (due_rows, due_bytes) = (due_rows + share * rows as f64, due_bytes + share * self.bytes(own)? as f64);
            has_triggers |= own.triggers.iter().any(|trigger| trigger.event == Event::Delete);
        }
        let (clock, mut indexes) = (&completed.as_ref().unwrap_or(&ages).clock, Vec::new());
        let wanted = family.iter().filter_map(|kin| Some((schema.table(&kin.table)?, kin.columns.clone())));
        for (own, columns) in
            wanted.chain([(table, vec![clock.column.name.clone()])]).filter(|(own, columns)| !own.is_indexed(columns))
        {
            indexes.extend(
                Some(self.database.index_statement(own, &columns)).filter(|statement| !indexes.contains(statement)),
            );
        }
        Ok(Some(Suggestion {
            name: table.name.clone(),
            typed_name: family::typed_table(&table.name),
            by: ages.typed(),
            completed: completed.as_ref().map(ages::Ages::typed),
            rows: schema.with_heirs(&table.name).iter().map(|own| self.rows(own)).sum::<Result<u64>>()?,
            bytes: self.bytes(table)?,
            ages: ages.shares.iter().map(|share| (share * 1000.0).round() / 1000.0).collect(),
            live: AGES[bar].1,
            due_rows: due_rows.round() as u64,
            due_bytes: due_bytes as u64,
            family,
            indexes,
            has_triggers,
        }))
    }
}
