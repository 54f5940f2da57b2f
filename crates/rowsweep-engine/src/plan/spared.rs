//! What a job must leave to the policy that archives it.

use rowsweep_core::words::counted;
use rowsweep_core::{Action, Cause, Condition, Error, Family, JobSpec, Result, Rule, RuleSpec, Schema, Selection};
use rowsweep_db::{Database, Transaction};

use super::select;
use crate::connection::Connection;
use crate::sweep::Job;

pub(crate) struct Spared {
    policy: String,
    /// For each family, those that would be due but for the policy.
    rows: Vec<Selection>,
}

/// Narrows `rule` to the rows that none of these policies will archive, now or once they are old enough.
pub(super) fn spare(
    policies: &[(String, JobSpec)],
    (rule, families): (&mut Rule, &[Family]),
    database: &dyn Database,
    connection: &mut Connection,
    schema: &Schema,
) -> Result<Vec<Spared>> {
    let (whole, mut spared) = (rule.clone(), Vec::new());
    for (policy, spec) in policies.iter().filter(|(_, spec)| schema.find_table(&spec.table).is_ok()) {
        let r#where = spec.rule.r#where.clone();
        let mut timeless = JobSpec {
            rule: RuleSpec {
                all: r#where.is_none(),
                r#where,
                timezone: spec.rule.timezone.clone(),
                ..RuleSpec::default()
            },
            ..spec.clone()
        };
        timeless.dataset.parent = None;
        let (theirs, their_families) = select(&timeless, database, connection, schema)
            .map_err(|error| error.context(format!("the policy {policy}")))?;
        let tables = |families: &[Family]| {
            families.iter().flat_map(|family| &family.tables).map(|table| table.name.clone()).collect::<Vec<_>>()
        };
        let meets = |own: &_| tables(&their_families).iter().any(|other| schema.overlap(own, other));
        let takes_own_kind =
            families.iter().flat_map(|family| &family.links).any(|link| link.follows() && link.member == Some(0));
        let condition = match theirs.table.name == rule.table.name && !takes_own_kind {
            true => theirs.due(&theirs.table).filter,
            // Which of its families a row of ours is in, or takes a row from, is not ours to judge.
            false if tables(families).iter().any(meets) => Condition::TRUE,
            false => continue,
        };
        rule.sql_reads_others |= theirs.reads_other_rows();
        rule.also.push((condition.clone().not_true(), format!("the policy {policy} does not archive it")));
        let rows = families.iter().map(|family| whole.due(family.root()).and(condition.clone())).collect();
        spared.push(Spared { policy: policy.clone(), rows });
    }
    Ok(spared)
}

/// Refuses to archive rows without their files, where those would then be pruned as orphans.
pub(super) fn check_files_go_too(spec: &JobSpec, families: &[Family], schema: &Schema) -> Result<()> {
    let fileless = || families.iter().flat_map(|family| &family.tables[spec.dataset.owners.len().min(1)..]);
    let is_at_stake = |(_, name): &&(String, String)| {
        matches!(spec.action, Action::Move | Action::Copy | Action::Age)
            && schema.find_table(name).is_ok_and(|named| fileless().any(|own| schema.overlap(&own.name, &named.name)))
    };
    spec.dataset.pruned.iter().find(is_at_stake).map_or(Ok(()), |(policy, table)| {
        Err(Error::refused(format!(
            "this would keep rows of {table} without their files, and the policy {policy} would then remove those"
        ))
        .remedy(format!("Archive them by a policy of their own dataset, and `keep` {table} out of other families. Or disable {policy}.")))
    })
}

impl Spared {
    /// Fails if there are any such rows: they should have left long ago.
    pub fn check(&self, job: &Job) -> Result<()> {
        let mut connection = Connection::new(job.database, job.control)?;
        let count = |(rows, family): (&Selection, &Family)| {
            connection.transact(&Transaction::reading(&[]), |session| {
                // What a legal hold protects, no policy could have taken.
                let holds = job.holds(session)?;
                Ok(session.count(rows)?.saturating_sub(holds.roots(session, family, rows.clone(), None)?.len() as u64))
            })
        };
        let (count, table) =
            (self.rows.iter().zip(&job.plan.families).map(count).sum::<Result<u64>>()?, &job.plan.rule.table.name);
        let why = format!("the policy {} should have archived them.", self.policy);
        job.tally.stay(table, Cause::Unarchived, why, count);
        match count {
            0 => Ok(()),
            _ => Err(Error::refused(format!(
                "age-off leaves {} of {table} that the policy {} should have archived",
                counted(count, "row"),
                self.policy
            ))
            .remedy("Find out from its reports why it has not, or disable it to let them go with no copy.")),
        }
    }
}
