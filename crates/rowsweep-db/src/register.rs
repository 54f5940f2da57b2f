//! What we keep in a user's database: aged marks and legal holds, each as a record of JSON.

use std::sync::Arc;

use rowsweep_core::{Error, Hold, Result, Table, TableName};
use serde::de::DeserializeOwned;

use crate::{Mark, Session};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Register {
    Marks,
    Holds,
}

impl Register {
    /// Of its table, or the start of those of its views.
    pub fn name(self) -> &'static str {
        ["_rowsweep_aged", "_rowsweep_holds"][self as usize]
    }

    fn parse<T: DeserializeOwned>(self, json: &str) -> Result<T> {
        serde_json::from_str(json)
            .map_err(|error| Error::refused(format!("a record of {} is unreadable: {error}", self.name())))
    }
}

/// Where a record lies.
pub struct Slot<'a> {
    pub register: Register,
    /// The table that it is about.
    pub table: &'a TableName,
    /// Up to 16 letters and digits.
    pub id: &'a str,
}

/// A record's JSON, after the schema that it was found in.
pub type Found = (Option<String>, String);

impl dyn Session + '_ {
    /// The aged tables.
    pub fn marks(&mut self) -> Result<Vec<Mark>> {
        let records = self
            .records(Register::Marks, &[])
            .map_err(|error| error.context("could not tell which tables are aged"))?;
        records.iter().map(|(_, json)| Register::Marks.parse(json)).collect()
    }

    /// Fails with `RowBusy` if another transaction is doing the same.
    pub fn add_mark(&mut self, mark: &Mark) -> Result<()> {
        let slot = Slot { register: Register::Marks, table: &mark.table, id: &Mark::id(&mark.table) };
        self.add_record(&slot, &serde_json::json!(mark).to_string())
            .map_err(|error| error.context(format!("could not mark {} as aged", mark.table)))
    }

    pub fn remove_mark(&mut self, table: &TableName) -> Result<()> {
        self.remove_record(&Slot { register: Register::Marks, table, id: &Mark::id(table) })
    }

    /// The holds of this database, and of any other that these tables are in, oldest first. Lapsed ones are among them.
    pub fn holds(&mut self, tables: &[Arc<Table>]) -> Result<Vec<Hold>> {
        let mut holds = Vec::new();
        for (schema, json) in
            self.records(Register::Holds, tables).map_err(|error| error.context("could not read the legal holds"))?
        {
            let mut hold: Hold = Register::Holds.parse(&json)?;
            hold.table.schema = hold.table.schema.or(schema.clone());
            // Its SQL runs as our role, so only those who may create objects beside a table get to place one on it.
            holds.extend((hold.table.schema == schema).then_some(hold));
        }
        holds.sort_by_key(|hold| hold.placed_at);
        Ok(holds)
    }

    pub fn add_hold(&mut self, hold: &Hold) -> Result<()> {
        self.add_record(&hold_slot(hold), &serde_json::json!(hold).to_string())
    }

    pub fn remove_hold(&mut self, hold: &Hold) -> Result<()> {
        self.remove_record(&hold_slot(hold))
    }
}

fn hold_slot(hold: &Hold) -> Slot<'_> {
    Slot { register: Register::Holds, table: &hold.table, id: &hold.id }
}
