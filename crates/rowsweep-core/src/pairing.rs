//! Columns of one database, beside those of another that are to hold the same values.

use crate::calendar::MICROS_PER_DAY;
use crate::domain::Domain;
use crate::{Category, Column, Error, Identity, Key, Kind, Real, Result, Rows, RowsBuilder, Table, Value, hash_values};

#[derive(Debug, Clone)]
pub struct Pairing {
    pub from: Vec<Column>,
    pub to: Vec<Column>,
    /// For each pair, what its values are compared as. `None` if they must be the very same.
    domains: Vec<Option<Domain>>,
    target_binds: bool,
}

impl Table {
    /// Its column for one of another database, where names may be in another case.
    pub fn counterpart(&self, name: &str) -> Option<&Column> {
        let own = || self.declared_columns();
        own()
            .find(|column| column.name == name)
            .or_else(|| own().find(|column| column.name.to_lowercase() == name.to_lowercase()))
    }
}

impl Pairing {
    /// Pairs each of `columns` with the target's of its name, unless both compute it.
    pub fn new(columns: &[Column], source: &Identity, table: &Table, target: &Identity) -> Result<Self> {
        let mut pairing =
            Self { from: Vec::new(), to: Vec::new(), domains: Vec::new(), target_binds: target.types_bind };
        for from in columns.iter().filter(|column| column.address.is_none()) {
            let to = match table.counterpart(&from.name) {
                Some(to) if to.generated && from.generated => continue,
                Some(to) if to.generated => {
                    return Err(Error::refused(format!(
                        "{} in {} computes its column {}, so it can't hold the source's values",
                        table.name, target.label, to.name
                    ))
                    .remedy("Make it an ordinary column there."));
                }
                None if from.generated => continue,
                Some(to) if !pairing.to.contains(to) => to,
                _ => {
                    return Err(Error::refused(format!(
                        "{} in {} has no column {}",
                        table.name, target.label, from.name
                    ))
                    .remedy("Add it there."));
                }
            };
            let (own, theirs) = (Domain::of(from, source.types_bind), Domain::of(to, target.types_bind));
            let is_plain_text = from.category == Category::Text && to.category == Category::Text && own == theirs;
            let is_same_type = source.engine == target.engine && from.sql_type == to.sql_type;
            let is_exact = from.kind == to.kind
                && (is_same_type || is_plain_text || source.types_bind && target.types_bind && from.kind != Kind::Text);
            let domain = match (own, theirs) {
                // As a number, the text 007 would pass for 7.
                (Domain::Bytes | Domain::Padded, Domain::Number) | (_, Domain::Bytes) => own,
                _ => theirs,
            };
            pairing.add(from.clone(), to.clone(), (!is_exact).then_some(domain));
        }
        Ok(pairing)
    }

    fn add(&mut self, from: Column, to: Column, domain: Option<Domain>) {
        self.from.push(from);
        self.to.push(to);
        self.domains.push(domain);
    }

    /// Adds a column of the target's, whose values will come as its own kind.
    pub fn fill(&mut self, to: &Column) {
        self.add(to.clone(), to.clone(), Some(Domain::of(to, self.target_binds)));
    }

    /// The places of these columns of the target's, if all are paired.
    pub fn places(&self, names: &[String]) -> Option<Vec<usize>> {
        names.iter().map(|name| self.to.iter().position(|column| column.name == *name)).collect()
    }

    /// One hash for each row, over these pairs. It is the same for a row of either side that means the same.
    pub fn hashes(&self, rows: &Rows, pairs: &[usize]) -> Vec<u128> {
        if pairs.iter().all(|&at| self.domains[at].is_none()) {
            return rows.hashes(pairs);
        }
        let mut scratch = Vec::new();
        let meaning = |row, at: usize| {
            self.domains[at].map_or_else(|| rows.value(row, at), |domain| domain.canonical(rows.value(row, at)))
        };
        (0..rows.len()).map(|row| hash_values(pairs.iter().map(|&at| meaning(row, at)), &mut scratch)).collect()
    }

    fn value<'a>(&self, rows: &'a Rows, row: usize, at: usize) -> Value<'a> {
        self.domains[at]
            .map_or_else(|| rows.value(row, at), |_| convert(rows.value(row, at), &self.to[at], self.target_binds))
    }

    /// Some values of a row of the source's, as the target would have them.
    pub fn key(&self, rows: &Rows, row: usize, pairs: &[usize]) -> Key {
        pairs.iter().map(|&at| self.value(rows, row, at).into_owned()).collect()
    }

    /// Rows of the source's, as the target can be given them.
    pub fn converted(&self, rows: &Rows) -> Result<Rows> {
        let changing: Vec<usize> = (0..self.to.len()).filter(|&at| self.domains[at].is_some()).collect();
        let mut builder = RowsBuilder::new(changing.iter().map(|&at| self.to[at].kind));
        for row in (0..rows.len()).take_while(|_| !changing.is_empty()) {
            builder.push_row(changing.iter().map(|&at| self.value(rows, row, at)));
        }
        let Some(changed) = builder.finish()? else { return Ok(rows.clone()) };
        let places: Vec<usize> =
            (0..self.to.len()).map(|at| changing.binary_search(&at).map_or(at, |place| rows.width() + place)).collect();
        Ok(rows.beside(&changed).project(&places))
    }
}

/// The nearest that a column has to a value. Whether that is near enough shows when it is read back.
pub(crate) fn convert<'a>(value: Value<'a>, to: &Column, binds: bool) -> Value<'a> {
    match (to.kind, value) {
        (_, Value::Null) => Value::Null,
        (Kind::Binary, Value::Text(bytes) | Value::Blob(bytes)) => Value::Blob(bytes),
        (Kind::Text | Kind::Double, own @ (Value::Int(_) | Value::Real(_) | Value::Blob(_))) if !binds => own,
        (Kind::Text, Value::Text(bytes) | Value::Blob(bytes)) => Value::Text(bytes),
        (Kind::Text, Value::Bool(truth)) if to.category == Category::Number => Value::text(u8::from(truth).to_string()),
        (Kind::Text, other) => Value::text(other.to_string()),
        (Kind::Binary, other) => Value::Blob(other.to_string().into_bytes().into()),
        (Kind::Float | Kind::Double, real @ Value::Real(_)) => real,
        (Kind::Date | Kind::Timestamp | Kind::TimestampTz, other) => match Domain::Time.canonical(other) {
            Value::Timestamp(micros) if to.kind == Kind::Date && micros % MICROS_PER_DAY == 0 => {
                Value::Date((micros / MICROS_PER_DAY) as i32)
            }
            time => time,
        },
        (kind, other) => match (kind, Domain::Number.canonical(other)) {
            (Kind::Bool, Value::Int(number @ (0 | 1))) => Value::Bool(number == 1),
            (Kind::Int, whole @ Value::Int(_)) => whole,
            (Kind::Float | Kind::Double, number) => {
                number.to_string().parse().map_or(number, |real| Value::Real(Real::new(real)))
            }
            (_, number) => Value::parse(kind, number.to_string().as_bytes()).into_owned(),
        },
    }
}
