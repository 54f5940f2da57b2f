//! The same queries on Trino, which reads the store's Delta tables by itself.

mod client;
mod results;
mod views;

use std::io::Write;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Ident, ObjectNamePart, visit_relations_mut};
use rowsweep_core::words::double_quoted;
use rowsweep_core::{Error, Kind, Result, Table};
use rowsweep_store::Store;

use self::client::Client;
use self::views::text;
use crate::table::{Archive, ArchivedTable};
use crate::{Query, context, output, statement};

struct Session<'a> {
    client: Client<'a>,
    archive: Arc<Archive>,
    /// The store, as Trino finds it.
    location: String,
}

/// Where Trino would find a store that we find at `label`.
fn usual_location(label: &str) -> Result<String> {
    match label.split_once("://") {
        None => Ok(format!("file://{}", std::path::absolute(label)?.display())),
        Some(("az", _)) => Err(Error::usage("Trino knows Azure's containers by other URLs")
            .remedy("Add ?location=abfs://… to the URL of --engine.")),
        Some(_) => Ok(label.to_owned()),
    }
}

impl Session<'_> {
    /// Each schema of each store has its own, so that no table is ever registered under another's name.
    fn schema(&self, source_schema: &str) -> String {
        let identity = format!("{} {} {source_schema}", self.archive.state.id(), self.location);
        format!("rowsweep_{:016x}", xxhash_rust::xxh3::xxh3_64(identity.as_bytes()))
    }

    /// Running it again is no error.
    fn define(&self, sql: &str, schema: &str) -> Result<()> {
        let outcome = self.client.run(sql, schema, &mut |_, _| Ok(()));
        outcome.or_else(|error| {
            if error.code().ends_with("ALREADY_EXISTS") || error.message.contains("already exists") {
                Ok(())
            } else {
                Err(error)
            }
        })
    }

    fn register(&self, table: &Table) -> Result<()> {
        let (archive, schema) = (&self.archive, self.schema(table.name.schema.as_deref().unwrap_or("public")));
        let is_twin = |other: &&Arc<Table>| {
            other.name != table.name && other.name.to_string().to_lowercase() == table.name.to_string().to_lowercase()
        };
        if let Some(twin) = archive.schema.tables.iter().find(is_twin) {
            return Err(Error::refused(format!("Trino can't tell {} from {}", table.name, twin.name))
                .remedy("Leave out --engine."));
        }
        let folder = archive.pieces_of(&table.name).first().map(|stored| stored.shape.folder.clone());
        if folder.as_ref().is_some_and(|folder| !archive.state.is_published(folder)) {
            return Err(Error::refused(format!(
                "the Delta table of {} is behind the store's log, since a job is at work or was interrupted",
                table.name
            ))
            .remedy("Wait for that job, or run it again. Or leave out --engine."));
        }
        self.define(&format!("CREATE SCHEMA IF NOT EXISTS {schema}"), &schema)?;
        let delta = format!("delta_{:016x}", xxhash_rust::xxh3::xxh3_64(table.name.name.as_bytes()));
        if let Some(folder) = &folder {
            let place = text(&format!("{}/tables/{folder}", self.location.trim_end_matches('/')));
            self.define(&format!("CALL system.register_table(schema_name => '{schema}', table_name => '{delta}', table_location => {place})"), &schema).map_err(|error| {
                error.remedy("The catalog needs the delta_lake connector, delta.register-table-procedure.enabled=true, and access to the store.")
            })?;
        }
        let definition = views::definition(
            &ArchivedTable::new(archive, table)?,
            folder.map(|_| format!("{schema}.{delta}")).as_deref(),
        )?;
        self.define(
            &format!("CREATE OR REPLACE VIEW {} SECURITY INVOKER AS {definition}", double_quoted(&table.name.name)),
            &schema,
        )
    }

    /// With each of the store's schemas by its name in Trino.
    fn rewritten(&self, mut statement: ast::Statement) -> String {
        let _ = visit_relations_mut(&mut statement, |name| {
            if let [ObjectNamePart::Identifier(schema), _] = &mut name.0[..] {
                *schema = Ident::new(self.schema(&schema.value));
            }
            ControlFlow::<()>::Continue(())
        });
        statement.to_string()
    }
}

/// As [`crate::query`], on the Trino server at `url`. `warn` hears where the results may differ.
pub fn query_on_trino(
    store: &Arc<Store>,
    url: &str,
    query: &Query,
    warn: &(dyn Fn(&str) + Sync),
    out: &mut (dyn Write + Send),
) -> Result<u64> {
    crate::with_deep_stack(|| {
        let (client, archive) = (Client::new(url, query.check)?, Archive::new(store, &store.state(), None)?);
        if !store.medium().has_delta_tables() {
            return Err(
                Error::refused("archive tables have no Delta tables for Trino to read").remedy("Leave out --engine.")
            );
        }
        let parsed = statement::parse_for_trino(query.sql, &archive)?;
        let (tables, lists_tables) = archive.named_by(&context(&archive, query.most_memory)?, &parsed)?;
        // The store alone knows what it has.
        let statement = match parsed {
            Statement::Statement(own) if !lists_tables && !matches!(*own, ast::Statement::ExplainTable { .. }) => *own,
            _ => return crate::query(store, query, out),
        };
        let location = client.location.clone().map_or_else(|| usual_location(store.label()), Ok)?;
        let session = Session { client, archive, location };
        tables.iter().try_for_each(|table| session.register(table))?;

        let columns = || tables.iter().flat_map(|table| &table.columns);
        if let Some(column) = columns().find(|column| column.kind == Kind::TimestampTz) {
            warn(&format!("Trino reads times with a zone, such as {}, only to the millisecond.", column.name));
        }
        let spelled = |name: &str| {
            columns().find(|column| column.name.to_lowercase() == name).map_or(name, |column| &column.name).to_owned()
        };
        output::write_all(query.format, out, |write| {
            let schema = session.schema(session.archive.default_schema());
            session.client.run(&session.rewritten(statement), &schema, &mut |columns, rows| {
                write(results::batch(columns, rows, spelled)?)
            })
        })
    })
}
