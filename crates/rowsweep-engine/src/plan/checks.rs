//! Safety checks. Each refuses, before anything is changed, one thing that could not be done safely.

use std::sync::Arc;

use rowsweep_core::{
    Action, Category, Condition, Error, Event, Family, Firing, Link, Pace, Protocol, Real, Result, Rule, Schema,
    Selection, Table, Trigger, Triggers, Unit, Value,
};
use rowsweep_db::{Database, Query, Transaction};

use crate::connection::{Connection, read_keys};

pub(crate) fn granted(database: &dyn Database, table: &Table, has: bool, privilege: &str, purpose: &str) -> Result<()> {
    match has {
        true => Ok(()),
        false => Err(Error::refused(format!(
            "permission denied: this role lacks the {privilege} privilege on {}{purpose}",
            table.name
        ))
        .remedy(format!("{} would allow it.", database.grant_statement(privilege, table)))),
    }
}

/// Rows that we can't see could be cascaded away, or left dangling.
pub(crate) fn readable(database: &dyn Database, table: &Table) -> Result<()> {
    granted(database, table, table.privileges.select, "SELECT", "")?;
    table.unreadable.clone().map_or(Ok(()), |why| Err(Error::refused(why)))
}

pub(crate) fn writable(table: &Table) -> Result<()> {
    // Legal holds, aged marks and archive tables could otherwise be swept away.
    if table.name.name.starts_with("_rowsweep_") || table.position(crate::archive_tables::PIECE).is_some() {
        return Err(Error::refused(format!("{} is rowsweep's own", table.name))
            .remedy("Change it only by `hold`, `expire` or `erase`."));
    }
    table.unwritable.clone().map_or(Ok(()), |why| Err(Error::refused(why)))
}

/// Where nothing names one row, rows can only be read in one go, each by one way.
pub(crate) fn locatable(family: &Family, rule: &Rule) -> Result<()> {
    let needs_locator = |at: usize| match at {
        0 => !family.links.is_empty() || rule.keep_last.is_some(),
        _ => !family.is_leaf(at) || family.is_shared(at),
    };
    match family.tables.iter().enumerate().find(|(at, table)| table.locator.is_empty() && needs_locator(*at)) {
        Some((_, table)) => Err(Error::refused(format!(
            "{} has no key, so it can only be copied by itself, by time or --where",
            table.name
        ))
        .remedy("Add a primary key.")),
        None => Ok(()),
    }
}

/// Where nothing names one row, all are read by one statement.
pub(crate) fn pace_can_apply(family: &Family, pace: &Pace) -> Result<()> {
    let root = family.root();
    match root.locator.is_empty() && (pace.max_time.is_some() || pace.max_rate.is_some()) {
        true => Err(Error::refused(format!("{} has no key, so it can only be copied in one go", root.name))
            .remedy("Leave out --max-time and --max-rate, or add a primary key.")),
        false => Ok(()),
    }
}

/// Of the family's table at this place.
pub(crate) fn deletable(
    database: &dyn Database,
    family: &Family,
    at: usize,
    rule: &Rule,
    protocol: Protocol,
) -> Result<()> {
    let table = &family.tables[at];
    granted(database, table, table.privileges.delete, "DELETE", "")?;
    let is_locked = if protocol == Protocol::KeysOn { !family.is_leaf(at) } else { at == 0 && rule.reads_other_rows() };
    granted(database, table, table.privileges.lock_rows || !is_locked, "UPDATE", ", which locking its rows needs")?;
    writable(table)?;
    table.undeletable.clone().map_or(Ok(()), |why| Err(Error::refused(why)))
}

pub(crate) fn updatable(database: &dyn Database, table: &Table) -> Result<()> {
    granted(database, table, table.privileges.lock_rows, "UPDATE", "")?;
    match table.locator.is_empty() {
        true => Err(Error::refused(format!("{} has no key, so nothing names one of its rows", table.name))
            .remedy("Add a primary key.")),
        false => writable(table),
    }
}

/// Returns the tables whose references would be cleared, each with its UPDATE triggers as those of a delete.
pub(crate) fn detachable(
    database: &dyn Database,
    families: &[Family],
    schema: &Schema,
    action: Action,
) -> Result<Vec<Arc<Table>>> {
    let check = |link: &Link| {
        if !matches!(action, Action::Move | Action::Purge) {
            return Err(Error::refused(format!("{} can't detach {}", action.name(), link.relation))
                .remedy("Only a move or a purge can."));
        }
        let is_cleared = |name: &String| link.cleared().iter().any(|column| column.name == *name);
        let referrer =
            schema.relations_to(&link.child.name).into_iter().find(|key| key.parent_columns.iter().any(is_cleared));
        if let Some(why) = link.why_not_detachable().or(referrer.map(|key| format!("{key} refers to its columns"))) {
            return Err(
                Error::refused(format!("{} can't be detached: {why}", link.relation)).remedy("Use --with or --keep.")
            );
        }
        updatable(database, &link.child)?;
        let triggers = link.child.triggers.iter().filter(|trigger| trigger.event == Event::Update);
        let triggers = triggers.map(|trigger| Trigger { event: Event::Delete, ..trigger.clone() }).collect();
        Ok(Arc::new(Table { triggers, ..(*link.child).clone() }))
    };
    families.iter().flat_map(Family::detaching).map(check).collect()
}

pub(crate) fn side_effects_show(database: &dyn Database, protocol: Protocol) -> Result<()> {
    match &database.abilities().blind_to_side_effects {
        Some(why) if protocol == Protocol::KeysOn => {
            Err(Error::refused(format!("{why}, so rows that a cascade or a trigger deletes would go unnoticed"))
                .remedy("Switch it on."))
        }
        _ => Ok(()),
    }
}

/// Chooses the fastest protocol under which the tables' triggers do what the user said. The choice comes back as
/// `None` if there are no triggers to choose about.
pub(crate) fn protocol(
    database: &dyn Database,
    tables: &[Arc<Table>],
    events: &[Event],
    choice: Option<Triggers>,
) -> Result<(Protocol, Option<Triggers>)> {
    let abilities = database.abilities();
    if let Some(why) = &abilities.read_only {
        return Err(Error::refused(format!("{} can't be changed: {why}", database.identity().label)));
    }
    let all = || {
        tables
            .iter()
            .flat_map(|table| table.triggers.iter().map(move |trigger| (table, trigger)))
            .filter(|(_, t)| events.contains(&t.event))
    };
    let described = |(table, trigger): (&Arc<Table>, &rowsweep_core::Trigger)| {
        format!("the trigger {} on {}", trigger.name, table.name)
    };
    let first = |wanted: &[Firing]| all().find(|(_, trigger)| wanted.contains(&trigger.firing)).map(described);
    let deferred_check = tables.iter().find(|table| table.needs_keys_on && events != [Event::Delete]);
    let against_keys_off =
        (abilities.keys_off_needs.as_ref().map(|grant| format!("this role may not. {grant} would allow it")))
            .or_else(|| first(&[Firing::OnlyKeysOff]).map(|trigger| format!("{trigger} would then fire")))
            .or_else(|| {
                deferred_check
                    .map(|table| format!("that would also skip the deferrable unique check of {}", table.name))
            });
    let fastest = if against_keys_off.is_none() { Protocol::KeysOff } else { Protocol::KeysOn };
    let Some(firing) = first(&[Firing::Normal, Firing::Always]) else {
        return Ok((fastest, choice.filter(|&choice| abilities.triggers_can_hide && choice == Triggers::Fire)));
    };
    match choice {
        None => Err(Error::refused(format!("this job would fire {firing}"))
            .remedy("Add --triggers fire to let triggers run, as they do for the application, or --triggers skip.")),
        Some(Triggers::Skip) => {
            match first(&[Firing::Always]).map(|trigger| format!("{trigger} fires always")).or(against_keys_off) {
                Some(why) => {
                    Err(Error::refused(format!("triggers can't be skipped: {why}")).remedy("Use --triggers fire."))
                }
                None => Ok((Protocol::KeysOff, choice)),
            }
        }
        Some(Triggers::Fire) => match all().find_map(|found| Some((described(found), found.1.hazard.as_ref()?))) {
            Some((trigger, hazard)) => Err(Error::refused(format!("{trigger} {hazard}"))
                .remedy("Use --triggers skip, and --with for rows that must go along.")),
            None => Ok((if abilities.triggers_fire_with_keys_off { fastest } else { Protocol::KeysOn }, choice)),
        },
    }
}

/// Where a column may hold anything, every number sorts before every text, and so passes for older than any date.
pub(crate) fn dates_meet_no_numbers(
    connection: &mut Connection,
    schema: &Schema,
    table: &Arc<Table>,
    compared: &[String],
) -> Result<()> {
    for column in compared.iter().filter(|_| !schema.types_bind).filter_map(|name| table.find_column(name).ok()) {
        let (columns, largest) = (std::slice::from_ref(column), Value::Real(Real::new(f64::INFINITY)));
        let numbers = Query::new(Selection::new(table, Condition::UpTo(columns.to_vec(), [largest].into())), columns)
            .window(0, 1);
        if column.category != Category::Text
            && !connection.transact(&Transaction::reading(&[]), |session| read_keys(session, &numbers))?.is_empty()
        {
            return Err(Error::refused(format!(
                "{}.{} holds numbers, and each would count as earlier than any date in --where",
                table.name, column.name
            ))
            .remedy(format!("Use --before or --older-than, with --by {0} or --by {0}:seconds.", column.name)));
        }
    }
    Ok(())
}

/// Milliseconds read as seconds are never due, and the job would quietly do nothing, night after night.
pub(crate) fn plausible_times(connection: &mut Connection, rule: &Rule) -> Result<()> {
    const SAMPLE: u64 = 1000;
    let Some(clock) = rule.clock.as_ref().filter(|clock| !clock.column.kind.is_time()) else { return Ok(()) };
    let (column, table) = (&clock.column, std::slice::from_ref(&rule.table));
    let query = Query::new(
        Selection::new(&rule.table, Condition::Null(column.clone()).not_true()),
        std::slice::from_ref(column),
    );
    let sample =
        connection.transact(&Transaction::reading(table), |session| read_keys(session, &query.window(0, SAMPLE)))?;
    let number = |value: &Value| value.to_string().parse::<f64>().ok();
    let values: Vec<Option<f64>> =
        sample.iter().map(|row| number(&row[0])).filter(|value| value.is_none_or(|n| n > 0.0)).collect();
    let mostly = |test: &dyn Fn(f64) -> bool| 2 * values.iter().flatten().filter(|&&n| test(n)).count() > values.len();
    let fitting = Unit::ALL.into_iter().find(|unit| mostly(&|n| unit.plausible().contains(&(n as i128))));
    let remedy = match fitting {
        Some(unit) => format!("They look like {0}: use --by {1}:{0}.", unit.name(), column.name),
        None if !mostly(&|_| true) && column.category != Category::Other => {
            format!("If it holds dates as text, use --by {}.", column.name)
        }
        None => "They don't count from 1970 in any unit. Say what you mean with --where.".to_owned(),
    };
    let name = format!("{}.{}", rule.table.name, column.name);
    match clock.unit {
        None if mostly(&|_| true) => {
            Err(Error::refused(format!("{name} holds numbers, so it needs a unit")).remedy(remedy))
        }
        Some(unit) if !values.is_empty() && fitting != Some(unit) => {
            Err(Error::refused(format!("as {}, the values of {name} are implausible times", unit.name()))
                .remedy(remedy))
        }
        _ => Ok(()),
    }
}
