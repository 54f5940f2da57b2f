//! What a policy knows of its table beyond what flags can say: when a row is complete, and which files it owns.

use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::calendar::MICROS_PER_DAY;
use crate::rule::resolve_clock;
use crate::{
    Clock, Column, Condition, ContentPath, Error, JobSpec, Kind, Named, Result, Rows, Rule, Schema, Slice, Table, Value,
};

#[derive(Debug, Clone, Default)]
pub struct DatasetSpec {
    pub name: Option<String>,
    /// A column of times, as `--by` names one.
    pub completed: Option<String>,
    /// Whether only rows that have such a time are due.
    pub only_completed: bool,
    /// The column by which a row refers to its parent in the same table.
    pub parent: Option<String>,
    /// A column, and what it must equal.
    pub flow: Option<(String, String)>,
    /// A column, and what it must reach.
    pub min_bytes: Option<(String, u64)>,
    /// This table first, if it owns files, and then any other that may name the same ones.
    pub owners: Vec<OwnerSpec>,
    pub disk: Option<DiskSpec>,
    pub slice: Option<Slice>,
    /// Policies, by name, whose rows this job must leave to them.
    pub spared: Vec<(String, JobSpec)>,
    /// Policies, by name, that remove the files of a table's rows once those are gone.
    pub pruned: Vec<(String, String)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OwnerSpec {
    pub table: String,
    pub content: Vec<ContentPath>,
    /// The column that says when a row's files were removed.
    pub content_deleted: Option<String>,
}

#[derive(Debug, Clone)]
pub struct DiskSpec {
    pub above_percent: f64,
    /// Any path on the volume, in place of the content's roots.
    pub path: Option<String>,
    pub created: String,
}

/// A table whose rows own files.
#[derive(Debug, Clone)]
pub struct Owner {
    pub table: Arc<Table>,
    pub content: Vec<ContentPath>,
    pub stamp: Option<Clock>,
}

impl OwnerSpec {
    pub fn resolve(&self, schema: &Schema, zone: &TimeZone) -> Result<Owner> {
        let table = schema.find_table(&self.table)?.clone();
        let resolve = |own: &ContentPath| {
            Ok(ContentPath { root: own.root.clone(), template: own.template.clone().resolve(&table)? })
        };
        let content = self.content.iter().map(resolve).collect::<Result<_>>()?;
        let stamp =
            self.content_deleted.as_ref().map(|by| resolve_clock(by, zone.clone(), schema, &table)).transpose()?;
        Ok(Owner { table, content, stamp })
    }
}

impl Owner {
    /// The columns that say which files a row has.
    pub fn columns(&self) -> Vec<Column> {
        let mut names: Vec<String> =
            self.content.iter().flat_map(|content| content.template.columns()).cloned().collect();
        names.extend(self.stamp.iter().map(|stamp| stamp.column.name.clone()));
        names.sort();
        names.dedup();
        self.table.columns_named(&names)
    }

    /// What a row names, for each of the paths. It names nothing once it has been stamped.
    pub fn names<'a>(
        &'a self,
        columns: &'a [Column],
        rows: &'a Rows,
        row: usize,
    ) -> impl Iterator<Item = (usize, Named)> + 'a {
        let is_stamped = self.stamp.as_ref().is_some_and(|stamp| {
            let at = columns.iter().position(|column| column.name == stamp.column.name);
            at.is_some_and(|at| stamp.micros(&rows.value(row, at)).is_some())
        });
        let content = self.content.iter().enumerate().filter(move |_| !is_stamped);
        content.map(move |(at, content)| (at, content.template.name(columns, rows, row)))
    }
}

impl Clock {
    /// What the column holds for an instant, to the second.
    pub fn value(&self, instant: Timestamp) -> Value<'static> {
        let offset = if self.column.kind == Kind::TimestampTz { 0 } else { self.zone.to_offset(instant).seconds() };
        let micros = (instant.as_second() + i64::from(offset)) * 1_000_000;
        match self.unit {
            Some(unit) => Value::Int(unit.count(instant) as i64),
            None if self.column.kind == Kind::Date => Value::Date(micros.div_euclid(MICROS_PER_DAY) as i32),
            None => Value::Timestamp(micros),
        }
    }
}

impl DatasetSpec {
    /// Narrows a rule to the rows that the dataset's keys allow.
    pub fn narrow(&self, rule: &mut Rule, schema: &Schema, zone: &TimeZone) -> Result<()> {
        let table = rule.table.clone();
        if let Some(slice) = &self.slice {
            rule.also.push((
                Condition::between(&table.locator, slice.after.clone(), slice.up_to.clone()),
                format!("its key is in range {}", slice.number + 1),
            ));
            rule.slice = Some(slice.clone());
        }
        let completed =
            self.completed.as_ref().map(|by| resolve_clock(by, zone.clone(), schema, &table)).transpose()?;
        if let Some(completed) = completed.as_ref().filter(|_| self.only_completed) {
            rule.also
                .push((Condition::Undated(completed.clone()).not_true(), format!("{} is set", completed.column.name)));
        }
        if let Some((column, flow)) = &self.flow {
            let column = table.find_column(column)?;
            rule.also.push((
                Condition::Equals(column.clone(), Value::text(flow.as_str())),
                format!("{} = '{flow}'", column.name),
            ));
        }
        if let Some((column, least)) = &self.min_bytes {
            let (column, least) = (table.find_column(column)?, (*least).min(i64::MAX as u64) as i64);
            rule.also.push((Condition::AtLeast(column.clone(), least), format!("{} >= {least}", column.name)));
        }
        if let Some((parent, completed)) = self.parent.as_ref().zip(completed) {
            let Ok([key]) = <[Column; 1]>::try_from(table.key_columns()) else {
                return Err(Error::refused(format!(
                    "`parent` needs {} to have a primary key of one column",
                    table.name
                )));
            };
            let parent = table.find_column(parent)?.clone();
            let is_waiting = Condition::HasOpenDescendant { key, parent, completed: Box::new(completed) };
            rule.also.push((is_waiting.not_true(), "every descendant is complete".to_owned()));
            rule.sql_reads_others = true;
        }
        Ok(())
    }
}
