use rowsweep_core::{Clock, Column, Kind, Selection};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    /// Against every change and every new reference. Fails if another transaction holds a row.
    Exclusive,
    /// The same, but passes over the rows that another transaction holds.
    ExclusiveOrSkip,
    /// As `Exclusive`, but waits for the rows, as a user's own statement would.
    Waiting,
    /// Against deletion, as a new child's foreign key would.
    Referenced,
    /// No more than it takes to see the latest rows, which on InnoDB is a lock.
    Latest,
}

/// A read of some columns of a selection.
#[derive(Debug, Clone)]
pub struct Query {
    pub selection: Selection,
    pub columns: Vec<Column>,
    /// Adds a last column with the place, in the selection's keys, of the key that each row matched. The database
    /// does the matching, since only it knows which values are equal.
    pub with_key_place: bool,
    pub distinct: bool,
    pub order: Vec<Column>,
    /// A time that goes before `order`.
    pub oldest_first: Option<Clock>,
    /// How many rows to skip, and the most to return.
    pub window: Option<(u64, u64)>,
    /// The user's own ORDER BY and LIMIT.
    pub ending: Option<String>,
    pub lock: Option<Lock>,
}

impl Query {
    pub fn new(selection: Selection, columns: &[Column]) -> Self {
        let columns = columns.to_vec();
        Self {
            selection,
            columns,
            with_key_place: false,
            distinct: false,
            order: Vec::new(),
            oldest_first: None,
            window: None,
            ending: None,
            lock: None,
        }
    }

    /// The places of the selection's keys that match a row.
    pub fn matched_keys(selection: Selection) -> Self {
        Self { distinct: true, ..Self::new(selection, &[]).with_key_place() }
    }

    #[must_use]
    pub fn with_key_place(self) -> Self {
        Self { with_key_place: true, ..self }
    }

    #[must_use]
    pub fn ordered(self, order: &[Column]) -> Self {
        Self { order: order.to_vec(), ..self }
    }

    #[must_use]
    pub fn window(self, skip: u64, most: u64) -> Self {
        Self { window: Some((skip, most)), ..self }
    }

    #[must_use]
    pub fn locking(self, lock: Option<Lock>) -> Self {
        Self { lock, ..self }
    }

    pub(crate) fn kinds(&self) -> Vec<Kind> {
        self.columns.iter().map(|column| column.kind).chain(self.with_key_place.then_some(Kind::Int)).collect()
    }
}
