//! Cuts a table's due rows into ranges of its key, for jobs that run side by side.

use rowsweep_core::{Action, Condition, JobSpec, Key, Result};
use rowsweep_db::{Database, Query, Transaction};

use super::{Effort, plan};
use crate::Control;
use crate::connection::{Connection, read_keys};

/// The last keys of all but the last of up to `count` ranges, which have about as many due rows each. There are none
/// where jobs would get in each other's way, or one would be faster.
pub fn slice_ends(spec: &JobSpec, database: &dyn Database, count: u16, control: &Control) -> Result<Vec<Key>> {
    let planned = plan(spec, database, Effort::Glance, control)?;
    let (plan, mut ends) = (&planned.plan, Vec::new());
    let ([family], [forecast]) = (&plan.families[..], &plan.forecasts[..]) else { return Ok(ends) };
    let root = family.root();
    let is_divisible = matches!(plan.action, Action::Move | Action::Purge)
        && family.is_independent()
        && !root.key.is_empty()
        && !root.has_moving_locator()
        && plan.rule.keep_last.is_none()
        && planned.owners.is_empty()
        && planned.spared.is_empty()
        && forecast.partitions.is_empty()
        && !database.abilities().one_writer;
    let (each, mut connection) = (forecast.due.rows.div_ceil(count.into()), Connection::new(database, control)?);
    while is_divisible && each > 0 && ends.len() + 1 < count.into() {
        control.check()?;
        let rest = plan.rule.due(root).and(Condition::between(&root.locator, ends.last().cloned(), None));
        let query = Query::new(rest, &root.locator).ordered(&root.locator).window(each - 1, 1);
        let Some(end) = connection.transact(&Transaction::reading(&[]), |session| read_keys(session, &query))?.pop()
        else {
            break;
        };
        ends.push(end);
    }
    Ok(ends)
}
