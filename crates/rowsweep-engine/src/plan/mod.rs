//! Resolves a `JobSpec` into the plan that `plan` prints and the sweep executes.

pub(crate) mod checks;
pub(crate) mod forecast;
mod notes;

use std::sync::Arc;

use jiff::Timestamp;
use rowsweep_core::{
    Action, Condition, Error, ErrorKind, Event, Family, FamilySpec, JobSpec, Plan, Result, Role, Rule, Schema,
    Selection, Table, Triggers, parse_duration,
};
use rowsweep_db::{Database, Transaction, UserSql};

pub use forecast::Effort;

use crate::Control;
use crate::connection::Connection;
use crate::sweep::select::Route;

/// A plan, with what the sweep needs besides.
pub struct Planned {
    pub plan: Plan,
    pub(crate) schema: Schema,
    pub(crate) family: FamilySpec,
    /// The tables that a `delete-source` can't delete from, which stop only the families that have rows there.
    pub(crate) failures: Vec<Error>,
    /// One for each family.
    pub(crate) routes: Vec<Route>,
    /// The same for every run of the same command.
    pub(crate) identity: String,
}

/// The workers to use, if `asked` for or by default. One more than the cores keeps them busy while a worker waits
/// for the disk.
pub(crate) fn worker_count(database: &dyn Database, asked: Option<u16>) -> usize {
    let by_default = || std::thread::available_parallelism().map_or(1, |cores| cores.get() + 1).min(4);
    asked.map_or_else(by_default, usize::from).clamp(1, database.abilities().most_workers)
}

pub fn plan(spec: &JobSpec, database: &dyn Database, effort: Effort, control: &Control) -> Result<Planned> {
    let mut connection = Connection::new(database, control)?;
    let schema = connection.session.describe()?;
    let mut planned = resolve(spec, database, &mut connection, schema)?;
    let Planned { plan, schema, .. } = &planned;
    let forecasts =
        plan.families.iter().map(|family| forecast::forecast(&mut connection, plan, schema, family, effort));
    (planned.plan.forecasts, planned.routes) = forecasts.collect::<Result<Vec<_>>>()?.into_iter().unzip();
    let notes = notes::notes(database, &planned.plan, &planned.schema, spec);
    planned.plan.notes.splice(..0, notes);
    Ok(planned)
}

/// Everything of a plan but its forecasts, and the notes that follow from them.
pub(crate) fn resolve(
    spec: &JobSpec,
    database: &dyn Database,
    connection: &mut Connection,
    schema: Schema,
) -> Result<Planned> {
    let max_time = spec.pace.max_time.as_deref().map(parse_duration).transpose()?;
    let max_lag = spec.pace.max_lag.as_deref().map(parse_duration).transpose()?;
    max_lag.map(|_| database.lag_meter(&spec.pace.replica)).transpose()?;
    let table = schema.find_table(&spec.table)?;
    checks::readable(database, table)?;
    let mut rule = Rule::resolve(&spec.rule, &schema, table, Timestamp::now())?;
    let mut check_sql = |table: &Arc<Table>, sql: &str| check_sql(database, connection, table, sql);
    let mut compared_with_dates = Vec::new();
    if let Some(sql) = &spec.rule.r#where {
        let checked = check_sql(table, sql)?;
        compared_with_dates = checked.compared_with_dates;
        (rule.sql, rule.sql_reads_others) = (Some(checked.text), checked.may_read_other_rows);
    }
    let mut families =
        Family::resolve(&spec.family, &schema, table, &mut |table, sql| Ok(check_sql(table, sql)?.text))?;
    if !spec.action.deletes() {
        // Nothing can dangle after a copy.
        families
            .iter_mut()
            .for_each(|family| family.links.retain(|link| link.role != Role::Block || link.member.is_some()));
    }
    let tables: Vec<Arc<Table>> = families.iter().flat_map(|family| &family.tables).cloned().collect();

    families
        .iter()
        .flat_map(Family::outsiders)
        .chain(tables.clone())
        .try_for_each(|table| checks::readable(database, &table))?;
    let mut failures = Vec::new();
    let (protocol, triggers) = match spec.action.deletes() {
        true => {
            let (protocol, triggers) = checks::protocol(database, &tables, &[Event::Delete], spec.family.triggers)?;
            for family in &families {
                for at in 0..family.tables.len() {
                    match checks::deletable(database, family, at, &rule, protocol) {
                        Err(error) if at > 0 && spec.action == Action::DeleteSource => {
                            failures.push(error.on_table(&family.tables[at].name))
                        }
                        outcome => outcome?,
                    }
                }
            }
            checks::side_effects_show(database, protocol)?;
            (protocol, triggers)
        }
        false => (rowsweep_core::Protocol::KeysOn, None),
    };
    families.iter().try_for_each(|family| checks::locatable(family, &rule))?;
    families.iter().try_for_each(|family| checks::pace_can_apply(family, &spec.pace))?;
    checks::dates_meet_no_numbers(connection, &schema, table, &compared_with_dates)?;
    checks::plausible_times(connection, &rule)?;

    // Triggers often update a row that many families share, such as a counter.
    let alone =
        |family: &Family| !family.is_independent() || family.root().has_moving_locator() && !spec.action.deletes();
    let gentle = spec.pace.workers.is_none() && (triggers == Some(Triggers::Fire) || spec.pace.max_rate.is_some());
    let workers = if gentle || families.iter().any(alone) { 1 } else { worker_count(database, spec.pace.workers) };
    let mut plan = Plan {
        action: spec.action,
        database: database.identity().label.clone(),
        cutoff: rule.cutoff,
        description: rule.to_string(),
        rule,
        protocol,
        triggers,
        workers,
        batch_size: spec.pace.batch_size.map(|size| size as usize),
        max_rate: spec.pace.max_rate,
        max_time,
        max_lag,
        replicas: spec.pace.replica.clone(),
        retries: spec.pace.retries.unwrap_or(crate::retry::DEFAULT_RETRIES),
        skip_errors: spec.pace.skip_errors.clone(),
        families,
        forecasts: Vec::new(),
        notes: Vec::new(),
    };
    if plan.action.deletes() {
        plan.notes.extend(connection.transact(&Transaction::reading(&[]), |session| session.observers(&tables))?);
    }
    let identity = format!("{:?} {:?} {:?} {:?}", spec.action, plan.rule.table.name, spec.rule, spec.family);
    Ok(Planned { plan, schema, family: spec.family.clone(), failures, routes: Vec::new(), identity })
}

/// Has the database parse the user's condition, without running it on the table.
fn check_sql(database: &dyn Database, connection: &mut Connection, table: &Arc<Table>, sql: &str) -> Result<UserSql> {
    checks::readable(database, table)?;
    let checked = database.check_condition(sql)?;
    let selection = Selection::new(table, Condition::Sql(checked.text.clone()));
    let parsed =
        connection.transact(&Transaction::reading(std::slice::from_ref(table)), |session| session.estimate(&selection));
    parsed.map_err(|error| match error.kind {
        ErrorKind::Database => Error {
            kind: ErrorKind::Refused,
            ..error.context(format!("the condition {:?} does not work on {}", checked.text, table.name))
        },
        _ => error,
    })?;
    Ok(checked)
}
