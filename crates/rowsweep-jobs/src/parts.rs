//! The parts of a policy's run, which can go side by side: one for each database, and for each range of a split table.

use std::time::Duration;

use rowsweep_core::{Error, Key, Result, Slice};
use rowsweep_engine::{Control, Notebook};
use serde::{Deserialize, Serialize};

use crate::{Catalog, Cycle, Order, Work};

const AT_ONCE: u16 = 4;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Part {
    pub database: Option<String>,
    /// It is this one of so many ranges.
    range: (u16, u16),
}

impl Cycle<'_> {
    pub(crate) fn split(&self) -> u16 {
        self.policy.settings.split.filter(|_| self.policy.action.heeds("split")).unwrap_or(1)
    }

    pub(crate) fn at_once(&self) -> usize {
        // A table takes one snapshot at a time.
        if self.policy.shares_its_target() {
            1
        } else {
            self.policy.settings.at_once.unwrap_or(AT_ONCE.max(self.split())).into()
        }
    }

    pub(crate) fn parts(&self) -> Vec<Part> {
        let ranges = |tenant: Option<&str>| {
            Vec::from_iter(
                (0..self.split())
                    .map(|number| Part { database: tenant.map(str::to_owned), range: (number, self.split()) }),
            )
        };
        self.config.tenants(self.policy).into_iter().flat_map(ranges).collect()
    }
}

/// Where the ranges of one run end. Whichever part of a database comes first works that out, and leaves it in the
/// catalog: the rows move, and every other part and retry must go by the same keys.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Ends {
    policy: String,
    division: String,
}

impl Ends {
    pub fn of_a_new_run(policy: &str) -> Self {
        Self { policy: policy.to_owned(), division: uuid::Uuid::new_v4().simple().to_string() }
    }

    /// They are cursors', so that an erasure searches them. No name has a line break.
    fn topics(&self) -> String {
        format!("cursor {}\n", self.policy)
    }

    fn topic(&self, part: &Part) -> String {
        format!("{}{} {}", self.topics(), self.division, part.database.as_deref().unwrap_or_default())
    }

    fn find(
        &self,
        part: &Part,
        catalog: &Catalog,
        control: &Control,
        work_out: impl Fn() -> Result<Vec<Key>>,
    ) -> Result<Vec<Key>> {
        let (topic, unusable) =
            (self.topic(part), |error| Error::store(format!("the ranges of the key are unusable: {error}")));
        loop {
            let claim = catalog.claim(&topic)?;
            match catalog.first_note(&topic)? {
                Some(note) => return postcard::from_bytes(&note).map_err(unusable),
                None if claim.is_some() => {
                    catalog.add(&topic, &postcard::to_stdvec(&work_out()?).map_err(unusable)?).map(drop)?
                }
                None => control.sleep(Duration::from_millis(25))?,
            }
        }
    }

    /// A database's orders, as they are for one range. There are none if the table was cut into fewer.
    pub fn narrow(
        &self,
        mut orders: Vec<Order>,
        part: &Part,
        catalog: &Catalog,
        control: &Control,
    ) -> Result<Vec<Order>> {
        let (number, count) = part.range;
        if let [Order { work: Work::Sweep { database, spec, .. }, .. }] = &mut orders[..]
            && count > 1
        {
            let ends = self.find(part, catalog, control, || {
                rowsweep_engine::slice_ends(spec, &*rowsweep_db::open(database)?, count, control)
            })?;
            let (at, end) = (usize::from(number), |at: usize| ends.get(at).cloned());
            spec.dataset.slice = (!ends.is_empty()).then(|| Slice {
                division: self.division.clone(),
                number,
                after: at.checked_sub(1).and_then(end),
                up_to: end(at),
            });
            // The limit is for the table.
            spec.pace.max_rate = spec.pace.max_rate.map(|rate| rate.div_ceil(ends.len() as u64 + 1));
            orders.retain(|_| at <= ends.len());
        }
        Ok(orders)
    }

    /// With those of any earlier run that was killed.
    pub fn forget(&self, catalog: &Catalog) -> Result<()> {
        catalog.drop_notes(&self.topics())
    }
}
