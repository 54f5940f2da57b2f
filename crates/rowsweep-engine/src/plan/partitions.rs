//! Which partitions can go whole.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rowsweep_core::{Action, Condition, Result, Rule, Selection, Table, TableName, Triggers};
use rowsweep_db::{Database, Query, Session, Transaction};

use super::{Effort, Planned};
use crate::connection::{Connection, read_keys};
use crate::hold::live::Holds;

const SAMPLE: u64 = 1000;

impl Planned {
    /// A partition's rows that are not due.
    pub(crate) fn staying_in(&self, partition: &Arc<Table>) -> Selection {
        let due = self.plan.rule.due(partition);
        Selection { filter: due.filter.not_true(), ..due }
    }
}

pub(crate) fn has_any(session: &mut dyn Session, rows: Selection) -> Result<bool> {
    let first = rows.table.columns[..1].to_vec();
    Ok(!read_keys(session, &Query::new(rows, &first).window(0, 1))?.is_empty())
}

/// As far as is quick to tell. The sweep makes sure, under its lock.
pub(super) fn wholly_due(
    database: &dyn Database,
    connection: &mut Connection,
    planned: &Planned,
    family: usize,
    effort: Effort,
) -> Result<Vec<TableName>> {
    let (plan, family) = (&planned.plan, &planned.plan.families[family]);
    let root = family.root();
    let takes_only_rows =
        matches!(plan.action, Action::Move | Action::Purge) && family.links.is_empty() && planned.owners.is_empty();
    let can_go_at_once =
        !plan.rule.reads_other_rows() && plan.max_rate.is_none() && plan.triggers != Some(Triggers::Fire);
    if !(root.partitioned || root.partition_of.is_some()) || !takes_only_rows || !can_go_at_once {
        return Ok(Vec::new());
    }
    let (started, budget) =
        (Instant::now(), if effort == Effort::Glance { Duration::ZERO } else { Duration::from_secs(5) });
    connection.transact(&Transaction::reading(&[]), |session| {
        let (holds, mut whole) = (Holds::read(database, session, &planned.schema)?, Vec::new());
        for partition in session.truncatable(root)?.iter().filter_map(|name| planned.schema.table(name)) {
            if !partition.privileges.select || partition.unreadable.is_some() || holds.rows_of(partition, &[]).is_some()
            {
                continue;
            }
            let all = Query::new(Selection::new(partition, Condition::TRUE), &partition.locator);
            let first = read_keys(session, &all.clone().window(0, SAMPLE))?;
            let staying =
                Selection { keys: Selection::located(partition, first.clone()).keys, ..planned.staying_in(partition) };
            let is_too_large = |session: &mut dyn Session, most| {
                read_keys(session, &all.clone().window(most as u64, 1)).map(|beyond| !beyond.is_empty())
            };
            if first.is_empty()
                || has_any(session, staying)?
                || plan.batch_size.map_or(Ok(false), |most| is_too_large(session, most))?
            {
                continue;
            }
            let is_doubtful = started.elapsed() < budget || may_straddle(session, &plan.rule, partition)?;
            whole.extend(
                (!is_doubtful || !has_any(session, planned.staying_in(partition))?).then(|| partition.name.clone()),
            );
        }
        Ok(whole)
    })
}

/// Whether the planner expects some of its rows to stay.
fn may_straddle(session: &mut dyn Session, rule: &Rule, partition: &Arc<Table>) -> Result<bool> {
    let (all, due) =
        (session.estimate(&Selection::new(partition, Condition::TRUE))?, session.estimate(&rule.due(partition))?);
    Ok(100 * due.rows < 98 * all.rows)
}
