use std::sync::Arc;

use arrow_schema::{DataType, Field, Schema, SchemaRef};
use rowsweep_core::{Column, DETACHED, EXACT_COLUMN, Kind, Table, TableName};
use serde::{Deserialize, Serialize};

use crate::Text;

const LONGEST_FOLDER: usize = 200;

/// A table as it was defined when some of its rows were archived.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    #[serde(flatten)]
    pub table: TableName,
    /// The table's folder under `tables/`, which all its shapes share.
    pub folder: String,
    pub columns: Vec<Column>,
    /// Each column's name in the files.
    pub fields: Vec<String>,
    pub key: Vec<usize>,
}

/// `wanted`, or the first of `wanted_2`, `wanted_3` and so on that is free.
fn free_name(wanted: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{wanted}_{number}"));
    std::iter::once(wanted.to_owned()).chain(numbered).find(|name| !is_taken(name)).unwrap_or_default()
}

/// Delta, and some file systems, ignore case.
fn clash(a: &str, b: &str) -> bool {
    a.to_lowercase() == b.to_lowercase()
}

impl Shape {
    /// The shape of `table` in a store that has the `known` ones.
    ///
    /// A Delta column has one type. So a column whose type changed gets a field of its own, and no file is rewritten.
    pub(crate) fn of(table: &Table, known: &[Arc<Shape>]) -> Self {
        let earlier: Vec<&Arc<Shape>> = known.iter().filter(|shape| shape.table == table.name).collect();
        let folder = earlier.first().map_or_else(|| Self::new_folder(&table.name, known), |shape| shape.folder.clone());
        let mut taken: Vec<(String, &Column)> =
            earlier.iter().flat_map(|shape| shape.fields.iter().cloned().zip(&shape.columns)).collect();
        let mut fields = Vec::new();
        for column in &table.columns {
            let same = taken.iter().find(|(_, other)| other.name == column.name && other.kind == column.kind);
            let field = same.map(|(field, _)| field.clone()).unwrap_or_else(|| {
                let is_taken = |name: &str| {
                    name.is_empty() || clash(name, EXACT_COLUMN) || taken.iter().any(|(field, _)| clash(field, name))
                };
                free_name(&column.name, is_taken)
            });
            taken.push((field.clone(), column));
            fields.push(field);
        }
        Self { table: table.name.clone(), folder, columns: table.columns.clone(), fields, key: table.key.clone() }
    }

    fn new_folder(table: &TableName, known: &[Arc<Shape>]) -> String {
        let name = table.schema.iter().chain([&table.name]).cloned().collect::<Vec<_>>().join(".");
        let safe: String =
            name.chars().map(|c| if c.is_alphanumeric() || "_-. $".contains(c) { c } else { '_' }).collect();
        let safe = &safe[..safe.floor_char_boundary(LONGEST_FOLDER)];
        free_name(safe, |name| {
            name.trim_matches('.').is_empty() || known.iter().any(|shape| clash(&shape.folder, name))
        })
    }

    /// Each field of a file, with its type.
    pub(crate) fn typed_fields(&self) -> impl Iterator<Item = (&str, Kind)> {
        let own = self.fields.iter().zip(&self.columns).map(|(field, column)| (field.as_str(), column.kind));
        own.chain([(EXACT_COLUMN, Kind::Text)])
    }

    pub(crate) fn arrow_schema(&self) -> SchemaRef {
        self.arrow_schema_with(Text::Plain)
    }

    pub(crate) fn arrow_schema_with(&self, text: Text) -> SchemaRef {
        let data_type =
            |kind: Kind| if (kind, text) == (Kind::Text, Text::Views) { DataType::Utf8View } else { kind.data_type() };
        let fields = self.typed_fields().map(|(name, kind)| Field::new(name, data_type(kind), true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    /// Whether files record a field's least and greatest value. Readers skip row groups by keys and times.
    pub fn has_bounds(&self, field: usize) -> bool {
        self.key.contains(&field) || self.columns.get(field).is_some_and(|column| column.kind.is_time())
    }

    /// Whether it holds the references that `--detach` cleared, and not rows of the source.
    pub fn is_detached(&self) -> bool {
        self.table.name.starts_with(DETACHED)
    }

    /// The columns that make a row what it is.
    pub fn data_columns(&self) -> Vec<usize> {
        (0..self.columns.len()).filter(|&at| self.columns[at].is_data()).collect()
    }

    /// Where these columns are, if it has them all.
    pub fn positions<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Option<Vec<usize>> {
        names.into_iter().map(|name| self.columns.iter().position(|column| column.name == *name)).collect()
    }

    pub fn names(&self, positions: &[usize]) -> Vec<String> {
        positions.iter().map(|&at| self.columns[at].name.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(name: &str, columns: &[(&str, Kind)]) -> Table {
        let columns = columns.iter().map(|&(name, kind)| Column::system(name, kind, "", None)).collect();
        Table { columns, ..Table::new(TableName { schema: None, name: name.to_owned() }, String::new()) }
    }

    #[test]
    fn names_that_would_clash_or_escape_are_changed() {
        let first = Arc::new(Shape::of(&table("../a", &[("x", Kind::Int), ("X", Kind::Int)]), &[]));
        assert_eq!((first.folder.as_str(), first.fields.join(" ").as_str()), (".._a", "x X_2"));
        assert_eq!(Shape::of(&table("..\\A", &[]), &[first]).folder, ".._A_2");
        assert_eq!(Shape::of(&table("..", &[]), &[]).folder, ".._2");
    }

    #[test]
    fn a_column_keeps_its_field_until_its_type_changes() {
        let first = Arc::new(Shape::of(&table("t", &[("id", Kind::Int), ("n", Kind::Int)]), &[]));
        let second = Shape::of(&table("t", &[("n", Kind::Text), ("id", Kind::Int)]), &[first]);
        assert_eq!(second.fields, ["n_2", "id"]);
    }
}
