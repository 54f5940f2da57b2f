//! Counts what a sweep would do, by its own selection and survey. Where that would be slow it does a part, and scales.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use rowsweep_core::{
    Cause, Condition, Count, Family, Forecast, Key, Link, Reason, Relation, RelationForecast, Result, Role, Rule,
    Schema, Selection, StayForecast,
};
use rowsweep_db::{Access, Database, Query, Session, Transaction};

use crate::Planned;
use crate::connection::{Connection, read_keys};
use crate::hold::live::Holds;
use crate::sweep::select::{Candidates, Route};
use crate::sweep::survey::Survey;

/// How much time counting is worth.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Nobody will decide by the numbers: the job starts at once.
    Glance,
    /// A few seconds.
    Thorough,
}

struct Budget {
    /// A table up to this size is counted, rather than estimated.
    table_rows: u64,
    roots: u64,
    time: Duration,
}

/// What the surveyed roots came to, for each link.
#[derive(Clone, Default)]
struct LinkCounts {
    rows: u64,
    held_roots: u64,
    /// For each of the child's other keys.
    other_parents: Vec<u64>,
}

pub(super) fn forecast(
    database: &dyn Database,
    connection: &mut Connection,
    planned: &Planned,
    index: usize,
    effort: Effort,
) -> Result<(Forecast, Route)> {
    let (plan, schema, family) = (&planned.plan, &planned.schema, &planned.plan.families[index]);
    let read_holds = |session: &mut dyn Session| Holds::read(database, session, schema);
    let holds =
        plan.action.changes_rows().then(|| connection.transact(&Transaction::reading(&[]), read_holds)).transpose()?;
    let mut held = BTreeMap::<String, u64>::new();
    let (rule, root) = (&plan.rule, family.root());
    let budget = match effort {
        Effort::Glance => Budget { table_rows: 20_000, roots: 500, time: Duration::from_millis(200) },
        Effort::Thorough => Budget {
            table_rows: 5_000_000,
            roots: if family.is_entangled() { 200_000 } else { 2_000_000 },
            time: Duration::from_secs(5),
        },
    };
    let reading =
        Transaction { access: Access::Snapshot, watched: family.outsiders(), ..Transaction::reading(&family.tables) };
    let (total, expected, undated) = connection.transact(&Transaction::reading(&family.tables), |session| {
        let total = measure(session, &Selection::new(root, Condition::TRUE), budget.table_rows, None)?;
        let expected = session.estimate(&Rule { keep_last: None, ..rule.clone() }.due(root))?;
        let undated = rule.clock.clone().map(|clock| Selection::new(root, Condition::Undated(clock)));
        Ok((
            total,
            expected,
            undated.map(|undated| measure(session, &undated, budget.table_rows, Some(total))).transpose()?,
        ))
    })?;
    let route = match Route::choose(rule, root, expected.indexed, expected.rows as f64 / total.rows.max(1) as f64) {
        // Only this route can be resumed, and a copy has no other way to get further each night.
        Route::ByTime | Route::AtOnce
            if plan.max_time.is_some()
                && !plan.action.changes_rows()
                && rule.keep_last.is_none()
                && root.locator_has_order =>
        {
            Route::ByLocator
        }
        route => route,
    };

    let is_small = total.rows <= Effort::SMALL_TABLE;
    let most = if is_small { budget.roots.max(Effort::SMALL_TABLE) } else { budget.roots };
    let (mut candidates, started) = (Candidates::new(rule, root, route).sampling(most), Instant::now());
    let has_time = || is_small || started.elapsed() < budget.time;
    let (mut surveyed, mut going, mut links) = (0, 0, vec![LinkCounts::default(); family.links.len()]);
    while surveyed < most && !root.locator.is_empty() && !candidates.is_exhausted() && has_time() {
        // Families that refer to each other can only be judged together.
        let at_once = if family.is_entangled() { most } else { (most - surveyed).min(20_000) };
        let mut roots = candidates.next(connection, at_once as usize, has_time)?;
        surveyed += roots.len() as u64;
        if let Some(holds) = holds.as_ref().filter(|holds| !holds.list.is_empty()) {
            let (whole, selection) =
                (planned.whole_families.get(index).unwrap_or(family), Selection::located(root, roots.clone()));
            let found: HashMap<_, _> = connection
                .transact(&reading, |session| holds.roots(session, whole, selection, None))?
                .into_iter()
                .collect();
            roots.retain(|root| !found.contains_key(root));
            found.into_values().for_each(|hold| *held.entry(hold.why_held()).or_default() += 1);
        }
        let sees_all = plan.action.deletes() && candidates.is_exhausted();
        let binds =
            |link: usize| sees_all && family.links[link].role != Role::Detach || family.links[link].role == Role::Keep;
        going += connection
            .transact(&reading, |session| count_families(session, schema, family, roots, binds, &mut links))?;
    }
    let due = match candidates.is_exhausted() {
        true => Count::exact(surveyed),
        false if !total.estimated => {
            Count::exact(connection.transact(&reading, |session| session.count(&rule.due(root)))?)
        }
        false => Count::estimate(expected.rows.max(surveyed) as f64),
    };
    let scaled = |rows: u64| match candidates.is_exhausted() {
        true => Count::exact(rows),
        false => Count::estimate(rows as f64 * due.rows as f64 / surveyed.max(1) as f64),
    };
    let counted = || family.links.iter().zip(&links);
    let relations = counted().filter(|(link, _)| link.follows()).map(|(link, counts)| RelationForecast {
        table: link.child.name.clone(),
        relation: link.relation.to_string(),
        parent: link.relation.parent.clone(),
        reason: reason(link),
        count: scaled(counts.rows),
        other_parents: (other_keys(schema, family, link).into_iter().zip(&counts.other_parents))
            .filter(|(_, rows)| **rows > 0)
            .map(|(key, &rows)| (key.parent, scaled(rows)))
            .collect(),
    });
    let staying = counted().filter(|(_, counts)| counts.held_roots > 0);
    let staying = staying.map(|(link, counts)| StayForecast {
        cause: link.cause(),
        count: scaled(counts.held_roots),
        message: link.why_held(family, plan.action),
    });
    let forecast = Forecast {
        table: root.name.clone(),
        total,
        due,
        going: if family.can_be_held() || !held.is_empty() { scaled(going) } else { due },
        undated: undated.unwrap_or_default(),
        relations: relations.collect(),
        staying: held
            .into_iter()
            .map(|(message, roots)| StayForecast { cause: Cause::Held, count: scaled(roots), message })
            .chain(staying)
            .collect(),
        detached: counted()
            .filter(|(link, _)| link.role == Role::Detach)
            .map(|(link, counts)| (link.relation.to_string(), scaled(counts.rows)))
            .collect(),
        partitions: Vec::new(),
    };
    Ok((forecast, route))
}

impl Effort {
    /// Up to this size, everything is always counted.
    const SMALL_TABLE: u64 = 20_000;
}

/// Counts rows if that means reading no more than `most`, and otherwise estimates.
pub(crate) fn measure(
    session: &mut dyn Session,
    selection: &Selection,
    most: u64,
    total: Option<Count>,
) -> Result<Count> {
    let estimate = session.estimate(selection)?;
    let to_read = total.filter(|_| !estimate.indexed).map_or(estimate.rows, |total| total.rows);
    match estimate.rows {
        _ if to_read <= most => session.count(selection).map(Count::exact),
        // A planner never expects no rows at all.
        ..=2 => Ok(Count::estimate(0.0)),
        rows => Ok(Count::estimate(rows as f64)),
    }
}

/// Adds these roots' families to `links`, and returns how many of them would go.
fn count_families(
    session: &mut dyn Session,
    schema: &Schema,
    family: &Family,
    mut roots: Vec<Key>,
    binds: impl Fn(usize) -> bool,
    links: &mut [LinkCounts],
) -> Result<u64> {
    let mut survey = Survey::new(session, family, Selection::located(family.root(), roots.clone()), None)?;
    let holds = survey.obstacles(binds);
    if holds.iter().any(Option::is_some) {
        holds.iter().flatten().for_each(|hold| links[hold.link].held_roots += 1);
        let held: HashSet<Key> =
            survey.root_keys().into_iter().zip(&holds).filter_map(|(root, hold)| hold.map(|_| root)).collect();
        roots.retain(|root| !held.contains(root));
        survey = Survey::new(session, family, Selection::located(family.root(), roots.clone()), None)?;
    }
    for (link, counts) in family.links.iter().zip(&mut *links).filter(|(link, _)| link.role == Role::Detach) {
        let going: HashSet<Key> = link.member.iter().flat_map(|&table| survey.locators(table)).collect();
        for (_, keys) in survey.reached.keys(link) {
            let referrers = read_keys(session, &Query::new(link.referrers(keys), &link.child.locator))?;
            counts.rows += referrers.iter().filter(|row| !going.contains(*row)).count() as u64;
        }
    }
    for (link, counts) in family.links.iter().zip(links).filter(|(link, _)| link.follows()) {
        let other_keys = other_keys(schema, family, link);
        counts.other_parents.resize(other_keys.len(), 0);
        for (_, keys) in survey.reached.keys(link) {
            let children = link.referrers(keys);
            let rows = session.count(&children)?;
            counts.rows += rows;
            for (key, with_parent) in other_keys.iter().zip(&mut counts.other_parents) {
                let nullable =
                    link.child.columns_named(&key.child_columns).into_iter().filter(|column| column.nullable);
                let unset: Vec<Condition> = nullable.map(Condition::Null).collect();
                *with_parent += if unset.is_empty() {
                    rows
                } else {
                    session.count(&children.clone().and(Condition::Any(unset).not_true()))?
                };
            }
        }
    }
    Ok(roots.len() as u64)
}

/// The child's keys to tables that stay.
fn other_keys(schema: &Schema, family: &Family, link: &Link) -> Vec<Relation> {
    let stays = |key: &Relation| !family.tables.iter().any(|table| schema.overlap(&table.name, &key.parent));
    schema.relations_from(&link.child.name).into_iter().filter(stays).collect()
}

pub(crate) fn reason(link: &Link) -> String {
    match link.role {
        Role::Follow(Reason::Cascade) => "cascade".to_owned(),
        Role::Follow(Reason::PartOfKey) => "part of its key".to_owned(),
        Role::Follow(Reason::WithAll) => "--with-all".to_owned(),
        _ => format!("--with {}", link.child.name),
    }
}
