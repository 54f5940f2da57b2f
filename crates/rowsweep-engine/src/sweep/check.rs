//! What must hold between a take and its commit.

use rowsweep_core::{Action, Error, ErrorKind, Family, Origin, Plan, Protocol, Result, Triggers};
use rowsweep_db::{Lock, Query, Session};

use super::descend::Reached;
use super::take::Take;
use crate::Planned;
use crate::connection::read_keys;

/// No row that stays refers to one that was taken. This has to be a statement of its own: inside the DELETE it
/// would miss a child that committed while the DELETE ran.
pub(super) fn nothing_dangles(session: &mut dyn Session, plan: &Plan, family: &Family, taken: &Reached) -> Result<()> {
    fail::fail_point!("sabotage-skip-check", |_| Ok(()));
    // A trigger can add or spare children, so then even followed links need a look.
    let suspect = |link: &&rowsweep_core::Link| !link.follows() || plan.triggers == Some(Triggers::Fire);
    for link in family.links.iter().filter(suspect) {
        for (_, keys) in taken.keys(link) {
            // With no key there is no lock to wait for, and a locking scan would run into unrelated rows.
            let latest = (link.relation.origin == Origin::ForeignKey).then_some(Lock::Latest);
            let query = Query::new(link.dependants(keys), &link.child.columns_named(&link.relation.child_columns));
            if !read_keys(session, &query.window(0, 1).locking(latest))?.is_empty() {
                return Err(Error::new(ErrorKind::Referenced, format!("{} refers to them", link.relation)));
            }
        }
    }
    Ok(())
}

/// Cascades and triggers can reach rows that we never saw. The server's own counters show them.
pub(super) fn nothing_else_changed(
    session: &mut dyn Session,
    planned: &Planned,
    take: &Take,
    has_holds: bool,
) -> Result<()> {
    let (plan, is_hidden, taken) = (&planned.plan, planned.veil.is_some(), take.rows.iter().sum());
    let changes = session.changes()?;
    let triggers_fire = plan.triggers == Some(Triggers::Fire);
    let unseen = changes.iter().map(|change| change.deleted).sum::<u64>().abs_diff(taken);
    let written = changes.iter().any(|change| change.inserted > 0)
        || changes.iter().map(|change| change.updated).sum::<u64>() > take.detached.iter().sum();
    let tables = || changes.iter().map(|change| change.table.to_string()).collect::<Vec<_>>().join(", ");
    match triggers_fire {
        true if is_hidden && (written || unseen > 0) => Err(Error::refused(format!(
            "a trigger changed other rows, among {}, which the backend would never hear of, so its batch was rolled back",
            tables()
        ))),
        true if unseen > 0 && plan.action != Action::Purge => Err(Error::refused(format!(
            "a trigger deleted rows that nothing has archived, among {}, so its batch was rolled back",
            tables()
        ))
        .remedy("Take that table along by --with, or use --triggers skip.")),
        true if unseen > 0 && has_holds => Err(Error::refused(format!(
            "a trigger deleted other rows, among {}, which a legal hold may protect, so its batch was rolled back",
            tables()
        ))
        .remedy("Take that table along by --with, or use --triggers skip.")),
        false if (unseen > 0 || written) && plan.protocol == Protocol::KeysOff => Err(Error::refused(format!(
            "a trigger that this user can't see fired on one of {}, so its batch was rolled back",
            tables()
        ))
        .remedy("Add --triggers fire to let it run.")),
        false if unseen > 0 || written => {
            Err(Error::new(ErrorKind::Referenced, format!("a foreign key changed other rows, among {}", tables())))
        }
        _ => Ok(()),
    }
}
