//! Placing and releasing holds, each as a job, so that the audit has who did it.

use rowsweep_core::{Error, Hold, HoldSpec, Result};
use rowsweep_engine::{Context, Holder, Placed, Tally, new_job};

use crate::audit::{HOLD, RELEASE};
use crate::{Catalog, Runner};

impl Runner<'_> {
    /// With no catalog, it only counts the rows.
    pub fn place_hold(&self, catalog: Option<&Catalog>, location: &str, spec: &HoldSpec) -> Result<Placed> {
        let (holder, tally) = (Holder::open(location, self.control)?, self.tally(new_job(&spec.table, HOLD, None)));
        let add = |context: Option<Context>| {
            holder.add(spec, &tally.job.created_by, self.filter, context.map(|context| context.auditor))
        };
        // One that is refused is no job, and its condition stays out of the record.
        let counted = add(None)?;
        catalog.map_or(Ok(counted), |catalog| self.recorded(catalog, &tally, |context| add(Some(context))))
    }

    /// With no catalog, it only finds the hold.
    pub fn release_hold(&self, catalog: Option<&Catalog>, location: &str, id: &str) -> Result<Hold> {
        let holder = Holder::open(location, self.control)?;
        let hold = holder.release(id, None)?;
        let tally = self.tally(new_job(&hold.table.name, RELEASE, None));
        catalog.map_or(Ok(hold), |catalog| {
            self.recorded(catalog, &tally, |context| holder.release(id, Some(context.auditor)))
        })
    }

    fn recorded<T>(&self, catalog: &Catalog, tally: &Tally, work: impl FnOnce(Context) -> Result<T>) -> Result<T> {
        let mut result = None;
        let report = self.record(catalog, tally, |context| work(context).map(|own| result = Some(own)))?;
        result.ok_or_else(|| report.failure.unwrap_or(Error::refused("the job did not finish")))
    }
}
