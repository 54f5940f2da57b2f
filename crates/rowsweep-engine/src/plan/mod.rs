//! Resolves a `JobSpec` into the plan that `plan` prints and the sweep executes.

pub(crate) mod checks;
pub(crate) mod forecast;
mod notes;
pub(crate) mod partitions;
mod slices;
mod spared;

use std::sync::Arc;

use jiff::Timestamp;
use rowsweep_core::{
    Action, Condition, DatasetSpec, Error, ErrorKind, Event, Family, FamilySpec, JobSpec, Link, Owner, Plan, Result,
    Role, Rule, Schema, Selection, Table, Triggers, parse_duration, resolve_clock,
};
use rowsweep_db::{Database, Transaction, UserSql, Veil};

pub use forecast::Effort;
pub use slices::slice_ends;

use self::spared::Spared;
use crate::Control;
use crate::connection::Connection;
use crate::content::disk::Threshold;
use crate::content::resolve_owners;
use crate::sweep::select::Route;

/// A plan, with what the sweep needs besides.
pub struct Planned {
    pub plan: Plan,
    pub(crate) schema: Schema,
    pub(crate) family: FamilySpec,
    pub(crate) dataset: DatasetSpec,
    pub(crate) owners: Vec<Owner>,
    /// For a `purge-content`, whose own families have only their roots.
    pub(crate) whole_families: Vec<Family>,
    pub(crate) threshold: Option<Threshold>,
    pub(crate) spared: Vec<Spared>,
    pub(crate) veil: Option<Veil>,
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

    let forecasts = (0..planned.plan.families.len())
        .map(|family| forecast::forecast(database, &mut connection, &planned, family, effort));
    (planned.plan.forecasts, planned.routes) = forecasts.collect::<Result<Vec<_>>>()?.into_iter().unzip();
    for at in 0..planned.plan.families.len() {
        planned.plan.forecasts[at].partitions =
            partitions::wholly_due(database, &mut connection, &planned, at, effort)?;
    }
    let notes = notes::notes(database, &planned.plan, &planned.schema, spec);
    planned.plan.notes.splice(..0, notes);
    planned.threshold.iter().try_for_each(|threshold| notes::account_for_disk(&mut planned.plan, threshold))?;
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
    let (mut rule, mut families) = select(spec, database, connection, &schema)?;
    let mut whole_families = Vec::new();
    if spec.action == Action::PurgeContent {
        let roots = families.iter().map(Family::root_alone).collect();
        whole_families = std::mem::replace(&mut families, roots);
    }
    let spared = spared::spare(&spec.dataset.spared, (&mut rule, &families), database, connection, &schema)?;
    let zone = spec.rule.zone()?;
    let owners = resolve_owners(&spec.dataset.owners, &schema, database, &zone)?;
    spared::check_files_go_too(spec, &families, &schema)?;
    let mut threshold = None;
    if let Some(owner) = owners.first() {
        families.iter_mut().for_each(|family| family.file_columns = owner.columns());
        if let Some(stamp) = owner.stamp.as_ref().filter(|_| spec.action == Action::PurgeContent) {
            rule.also.push((Condition::Undated(stamp.clone()), format!("{} is not set", stamp.column.name)));
        }
        if let Some(disk) = &spec.dataset.disk {
            let created = resolve_clock(&disk.created, zone, &schema, &rule.table)?;
            rule.also.push((Condition::Undated(created.clone()).not_true(), format!("{} is set", created.column.name)));
            threshold = Some(Threshold::new(disk.above_percent, disk.path.as_ref(), owner, created));
        }
    }
    let tables: Vec<Arc<Table>> = families.iter().flat_map(|family| &family.tables).cloned().collect();

    families
        .iter()
        .flat_map(Family::outsiders)
        .chain(tables.clone())
        .try_for_each(|table| checks::readable(database, &table))?;
    let updated = checks::detachable(database, &families, &schema, spec.action)?;
    let mut failures = Vec::new();
    let (protocol, triggers) = match spec.action.deletes() {
        true => {
            let (protocol, triggers) =
                checks::protocol(database, &[&tables[..], &updated].concat(), &[Event::Delete], spec.family.triggers)?;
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
        false if spec.action == Action::PurgeContent => {
            tables.iter().try_for_each(|table| checks::updatable(database, table))?;
            checks::protocol(database, &tables, &[Event::Update], spec.family.triggers)?
        }
        false => (rowsweep_core::Protocol::KeysOn, None),
    };
    families.iter().try_for_each(|family| checks::locatable(family, &rule))?;
    families.iter().try_for_each(|family| checks::pace_can_apply(family, &spec.pace))?;

    // Triggers often update a row that many families share, such as a counter.
    let alone =
        |family: &Family| !family.is_independent() || family.root().has_moving_locator() && !spec.action.changes_rows();
    let gentle = spec.pace.workers.is_none() && (triggers == Some(Triggers::Fire) || spec.pace.max_rate.is_some());
    let workers = if gentle || threshold.is_some() || families.iter().any(alone) {
        1
    } else {
        worker_count(database, spec.pace.workers)
    };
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
        content: owners.iter().take(1).flat_map(|owner| &owner.content).map(ToString::to_string).collect(),
        notes: Vec::new(),
    };
    if plan.action.deletes() {
        plan.notes.extend(connection.transact(&Transaction::reading(&[]), |session| session.observers(&tables))?);
    }
    let identity = format!(
        "{:?} {:?} {:?} {:?} {:?}",
        spec.action, plan.rule.table.name, spec.rule, spec.family, spec.dataset.flow
    );
    let (family, dataset) = (spec.family.clone(), spec.dataset.clone());
    Ok(Planned {
        plan,
        schema,
        family,
        dataset,
        owners,
        whole_families,
        threshold,
        spared,
        veil: None,
        failures,
        routes: Vec::new(),
        identity,
    })
}

/// Which rows a job is about.
fn select(
    spec: &JobSpec,
    database: &dyn Database,
    connection: &mut Connection,
    schema: &Schema,
) -> Result<(Rule, Vec<Family>)> {
    let table = schema.find_table(&spec.table)?;
    checks::readable(database, table)?;
    let mut rule = Rule::resolve(&spec.rule, schema, table, Timestamp::now())?;
    if let Some(sql) = &spec.rule.r#where {
        let checked = check_sql(database, connection, table, sql)?;
        checks::dates_meet_no_numbers(connection, schema, table, &checked.compared_with_dates)?;
        (rule.sql, rule.sql_reads_others) = (Some(checked.text), checked.may_read_other_rows);
    }
    checks::plausible_times(connection, &rule)?;
    spec.dataset.narrow(&mut rule, schema, &spec.rule.zone()?)?;
    let mut families = Family::resolve(&spec.family, schema, table, &mut |table, sql| {
        Ok(check_sql(database, connection, table, sql)?.text)
    })?;
    let parent = spec.dataset.parent.as_ref().map(|name| table.find_column(name)).transpose()?;
    for family in &mut families {
        match spec.action {
            Action::PurgeContent => family.links.retain(Link::follows),
            // Nothing can dangle after a copy.
            Action::Copy => family.links.retain(|link| link.role != Role::Block || link.member.is_some()),
            Action::Move | Action::Purge | Action::DeleteSource | Action::Age => {}
        }
        // That a parent outlasts its children is as the dataset means it.
        let is_to_parent = |link: &&mut Link| {
            link.member == Some(0) && link.relation.child_columns.iter().eq(parent.map(|column| &column.name))
        };
        family
            .links
            .iter_mut()
            .filter(is_to_parent)
            .filter(|link| link.role == Role::Block)
            .for_each(|link| link.role = Role::Keep);
    }
    Ok((rule, families))
}

/// Has the database parse the user's condition, without running it on the table.
pub(crate) fn check_sql(
    database: &dyn Database,
    connection: &mut Connection,
    table: &Arc<Table>,
    sql: &str,
) -> Result<UserSql> {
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
