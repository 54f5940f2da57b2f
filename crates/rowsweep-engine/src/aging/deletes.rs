//! What a user's own statement would delete, and whether a legal hold forbids that.

use std::sync::Arc;

use rowsweep_core::{Condition, Error, Event, Family, FamilySpec, Hold, Key, Result, Role, Schema, Selection, Table};
use rowsweep_db::{Console, Database, Deletion, Lock, Query, Register, Session, UserStatement};

use crate::connection::read_keys;
use crate::hold::live::Holds;

const ROOTS_AT_ONCE: usize = 20_000;

/// The families that a DELETE would cascade through, each with the read that finds its roots.
pub(super) fn targets(
    console: &mut dyn Console,
    front: &dyn Database,
    schema: &mut Schema,
    deletion: Deletion,
) -> Result<Vec<(Family, Query)>> {
    let Deletion { table, is_only, alias, condition, ending } = deletion;
    console.adopt(schema)?;
    let named = schema.find_table(&table)?.clone();
    let as_cascade = FamilySpec { as_cascade: true, ..FamilySpec::default() };
    let mut families = Family::resolve(&as_cascade, schema, &named, &mut |_, sql| Ok(sql.to_owned()))?;
    families.retain(|family| !is_only || family.root().name == named.name);
    let filter = condition
        .map(|sql| front.check_condition(&sql))
        .transpose()?
        .map_or(Condition::TRUE, |sql| Condition::Sql(sql.text));
    let with_roots = |family: Family| {
        let own = Selection {
            alias: alias.clone().unwrap_or_else(|| named.name.name.clone()),
            ..Selection::new(family.root(), filter.clone())
        };
        let roots = Query { ending: ending.clone(), ..Query::new(own, &family.root().locator) };
        (family, roots)
    };
    Ok(families.into_iter().map(with_roots).collect())
}

pub(super) fn refuse_held(
    console: &mut dyn Console,
    front: &dyn Database,
    schema: &Schema,
    family: &Family,
    roots: &[Key],
    lock: Option<Lock>,
) -> Result<()> {
    let holds = Holds::read(front, console, schema)?;
    for roots in roots.chunks(ROOTS_AT_ONCE) {
        if let Some((_, hold)) = holds.roots(console, family, Selection::located(family.root(), roots), lock)?.first() {
            return Err(Error::refused(format!(
                "the hold {} on {} protects rows that this would delete",
                hold.id, hold.table
            ))
            .remedy("Narrow the statement. `rowsweep hold list` shows the hold."));
        }
    }
    Ok(())
}

/// As far as its words tell.
fn may_destroy_rows(words: &[String]) -> bool {
    let has_pair = |first: &str, second: &str| words.windows(2).any(|pair| pair[0] == first && pair[1] == second);
    let has = |word: &str| words.iter().any(|own| own == word);
    match words[0].as_str() {
        "DELETE" | "TRUNCATE" | "REPLACE" | "CALL" | "DO" | "EXECUTE" | "PREPARE" => true,
        "DROP" => !has("INDEX"),
        "ALTER" => ["DROP", "TRUNCATE", "DETACH", "EXCHANGE", "DISCARD", "RENAME"].into_iter().any(has),
        "CREATE" => has_pair("REPLACE", "TABLE"),
        "GRANT" | "REVOKE" | "SET" => false,
        _ => has("DELETE") || has_pair("OR", "REPLACE"),
    }
}

/// For a statement that goes to the server as it is.
pub(super) fn heed_holds(console: &mut dyn Console, front: &dyn Database, statement: &UserStatement) -> Result<()> {
    let words = statement.words();
    let is_opaque = rowsweep_db::has_executable_comment(&statement.text);
    if words[0] != "SELECT" && statement.text.to_lowercase().contains(Register::Holds.name()) {
        return Err(Error::refused("only `rowsweep hold` changes the legal holds"));
    }
    if !(is_opaque || may_destroy_rows(&words)) || !(console as &mut dyn Session).holds(&[])?.iter().any(Hold::binds) {
        return Ok(());
    }
    let unclear = || {
        Error::refused("this database has a legal hold, and nothing shows which rows this statement would remove")
            .remedy("While it has, delete only by DELETE FROM table [WHERE …], on a table that has a key and no DELETE trigger.")
    };
    let deletion =
        (words[0] == "DELETE" && !is_opaque).then(|| statement.deletion().ok()).flatten().ok_or_else(unclear)?;
    let mut schema = front.connect()?.describe()?;
    for (mut family, roots) in targets(console, front, &mut schema, deletion)? {
        let has_trigger = |table: &Arc<Table>| table.triggers.iter().any(|trigger| trigger.event == Event::Delete);
        if roots.columns.is_empty() || family.tables.iter().any(has_trigger) {
            return Err(unclear());
        }
        // Such a key may be ON DELETE SET NULL, which would change a held row.
        family.links.iter_mut().filter(|link| !link.follows()).for_each(|link| link.role = Role::Detach);
        // With a LIMIT, the DELETE might pick other rows than this read would.
        let roots = read_keys(console, &Query { ending: None, ..roots })?;
        refuse_held(console, front, &schema, &family, &roots, None)?;
    }
    Ok(())
}
