//! One transaction of a SQL session under DELETE CAPTURE NONE. Each DELETE is carried out as a take of families, so
//! that the backend can vouch for the rows that it cascades to. Any other write ends the transaction.

use std::sync::Arc;

use rowsweep_core::{Error, ErrorKind, Family, Key, Result, RowCounts, Rows, Schema, Selection, TableName};
use rowsweep_db::{Answer, Console, Database, Lock, Need, Query, UserStatement, Veil, Writes};
use rowsweep_store::Proof;

use super::backend::Backend;
use super::deletes::{refuse_held, targets};
use crate::audit::commit_audited;
use crate::connection::read_keys;
use crate::keeper::{Keeper, Witness};
use crate::plan::checks;
use crate::sweep::survey::Survey;
use crate::sweep::take::Take;
use crate::{Context, Deleting};

const ROOTS_AT_ONCE: usize = 20_000;
/// What may be sent as it is. The counters show if it wrote after all.
const READS: [&str; 16] = [
    "SELECT",
    "WITH",
    "VALUES",
    "TABLE",
    "SHOW",
    "EXPLAIN",
    "DESCRIBE",
    "DESC",
    "CALL",
    "DO",
    "SET",
    "RESET",
    "SAVEPOINT",
    "RELEASE",
    "ROLLBACK",
    "",
];

/// What one DELETE took.
struct Taken {
    statement: String,
    family: Family,
    keys: Vec<Rows>,
    rows: Vec<u64>,
    /// The savepoints that were set before it.
    savepoints: usize,
}

pub(super) struct Hidden {
    veil: Option<Veil>,
    writes: Writes,
    /// Read at the first DELETE.
    schemas: Option<(Schema, Backend)>,
    taken: Vec<Taken>,
    savepoints: Vec<String>,
}

pub(super) struct Sides<'a> {
    pub front: &'a dyn Database,
    pub backend: &'a Arc<dyn Database>,
    pub context: Context<'a>,
}

fn not_a_delete(what: &str) -> Error {
    Error::refused(format!("{what} under DELETE CAPTURE NONE, since the backend would never hear of it"))
        .remedy("Only DELETE and reads work. SET DELETE CAPTURE CHANGES allows the rest.")
}

impl Hidden {
    pub fn begin(console: &mut dyn Console, sides: &Sides) -> Result<Self> {
        let veil = sides.front.veil(&**sides.backend)?;
        let begun = console.begin_hidden(veil).and_then(|()| console.writes(false));
        let writes = begun.inspect_err(|_| console.rollback())?;
        Ok(Self { veil, writes, schemas: None, taken: Vec::new(), savepoints: Vec::new() })
    }

    /// After an error, the caller must roll back.
    pub fn execute(&mut self, console: &mut dyn Console, sides: &Sides, statement: &UserStatement) -> Result<Answer> {
        let words = statement.words();
        if words[0] == "DELETE" {
            return self.delete(console, sides, statement).map(|affected| Answer { affected, ..Answer::default() });
        }
        // MySQL commits for these settings.
        let could_commit = rowsweep_db::has_executable_comment(&statement.text)
            || words[0] == "SET" && words.iter().any(|word| word.contains("AUTOCOMMIT"));
        let could_end = words[0] == "ROLLBACK" && !words.iter().any(|word| word == "TO");
        if !READS.contains(&words[0].as_str()) || could_commit || could_end {
            return Err(not_a_delete(&format!("{} is not allowed", words[0])));
        }
        let answer = console.execute(&statement.text).map_err(|error| match error.code() {
            "1399" | "1440" => not_a_delete("DDL and COMMIT are not allowed in a procedure"),
            _ => error,
        })?;
        let name = statement.last_name();
        match (words[0].as_str(), self.savepoints.iter().rposition(|known| *known == name)) {
            ("SAVEPOINT", _) => self.savepoints.push(name),
            ("ROLLBACK", Some(at)) => self.taken.retain(|taken| taken.savepoints <= at),
            _ => {}
        }
        self.account(console, 0, false).map(|()| answer)
    }

    /// Fails unless all that was written since the last time is so many deleted rows.
    fn account(&mut self, console: &mut dyn Console, deleted: u64, is_last: bool) -> Result<()> {
        let expected = Writes { deleted: self.writes.deleted + deleted, ..self.writes };
        self.writes = console.writes(is_last)?;
        if self.writes == expected {
            Ok(())
        } else {
            Err(not_a_delete("a trigger, a procedure or a subquery wrote, which is not allowed"))
        }
    }

    fn delete(&mut self, console: &mut dyn Console, sides: &Sides, statement: &UserStatement) -> Result<u64> {
        let deletion = statement.deletion()?;
        let (schema, _) = match &mut self.schemas {
            Some(known) => known,
            unread => {
                unread.insert((sides.front.connect()?.describe()?, Backend::new(sides.front, sides.backend.clone())?))
            }
        };
        let mut deleted = 0;
        for (family, roots) in targets(console, sides.front, schema, deletion)? {
            family
                .tables
                .iter()
                .chain(&family.outsiders())
                .try_for_each(|table| checks::readable(sides.front, table))?;
            family.tables.iter().try_for_each(|table| checks::writable(table))?;
            deleted += self.take(console, sides, &family, roots, statement)?;
        }
        Ok(deleted)
    }

    /// Returns how many rows the statement itself names.
    fn take(
        &mut self,
        console: &mut dyn Console,
        sides: &Sides,
        family: &Family,
        roots: Query,
        statement: &UserStatement,
    ) -> Result<u64> {
        let Some((schema, backend)) = &self.schemas else { return Ok(0) };
        let families = std::slice::from_ref(family);
        let witness = Witness::new(sides.front, backend, families, (self.veil, Need::Hiding), sides.context.control)?;
        backend.ready(sides.front, families, Need::Hiding)?.steps.iter().for_each(|step| {
            sides.context.control.announce(format!(
                "The aged rows of {} lack a guard that `age --setup` would add: {}.",
                family.root().name,
                step.purpose
            ));
        });
        // The user's condition runs under the user's settings, and the rows that it picks are locked.
        let roots = read_keys(console, &roots.locking(Some(Lock::Waiting)))?;
        let mut taken = Taken {
            statement: statement.text.clone(),
            family: family.clone(),
            keys: Vec::new(),
            rows: vec![0; family.tables.len()],
            savepoints: self.savepoints.len(),
        };
        console.pin()?;
        refuse_held(console, sides.front, schema, family, &roots, Some(Lock::Waiting))?;
        for roots in roots.chunks(ROOTS_AT_ONCE) {
            match vouched_take(console, &witness, family, roots, &mut taken) {
                Err(error) if error.kind == ErrorKind::Changed => {
                    witness.give_time().and_then(|()| vouched_take(console, &witness, family, roots, &mut taken))?
                }
                outcome => outcome?,
            }
        }
        console.unpin()?;
        drop(witness);
        self.account(console, taken.rows.iter().sum(), false)?;
        self.taken.extend((taken.rows[0] > 0).then_some(taken));
        Ok(roots.len() as u64)
    }

    pub fn commit(mut self, console: &mut dyn Console, sides: &Sides) -> Result<()> {
        self.account(console, 0, true)?;
        console.pin()?;
        for (taken, (_, backend)) in self.taken.iter().zip(self.schemas.iter().cycle()) {
            let families = std::slice::from_ref(&taken.family);
            // The transaction may have been open for long.
            backend.ready(sides.front, families, Need::Hiding)?;
            Witness::new(sides.front, backend, families, (self.veil, Need::Hiding), sides.context.control)?
                .annotate(console, 0)?;
        }
        console.unpin()?;
        let (from, root) =
            (&sides.front.identity().label, |taken: &Taken| -> TableName { taken.family.root().name.clone() });
        let roots: Vec<TableName> = self.taken.iter().map(root).collect();
        let deletions = self.taken.iter().zip(&roots).map(|(taken, table)| Deleting {
            from,
            table,
            rule: &taken.statement,
            keys: taken.keys.clone(),
            roots: taken.rows[0],
            rows: taken.rows.iter().sum(),
        });
        commit_audited(console, sides.context.auditor, deletions)?;
        for (table, &rows) in self.taken.iter().flat_map(|taken| taken.family.tables.iter().zip(&taken.rows)) {
            sides.context.tally.add(
                &table.name,
                RowCounts { attempted: rows, deleted: rows, ..RowCounts::default() },
                Default::default(),
            );
        }
        if self.veil.is_some() && !self.taken.is_empty() {
            sides.front.seal();
        }
        Ok(())
    }
}

/// Locks the families and has them vouched for, and only then deletes, so that a refusal can be tried again.
fn vouched_take(
    console: &mut dyn Console,
    witness: &Witness,
    family: &Family,
    roots: &[Key],
    taken: &mut Taken,
) -> Result<()> {
    let roots_selection = Selection::located(family.root(), roots);
    let survey = Survey::new(console, family, roots_selection.clone(), Some(Lock::Waiting))?;
    if let Some(hold) = survey.obstacles(|_| true).into_iter().flatten().next() {
        return Err(Error::new(
            ErrorKind::Referenced,
            format!("the foreign key {} refers to these rows, and does not cascade", family.links[hold.link].relation),
        ));
    }
    let mut take = Take::new(family, witness.begin(0, family.tables.len(), roots)?, true);
    take.read(console, roots_selection, &Default::default())?;
    take.keeping.before_locking(Proof::default())?;
    take.start_over();
    take.children_first(console, &survey, true)?;
    // Rows that nothing refers to were not locked. If one has changed since, it is too late to try again.
    let is_vouched = take.receipt(Proof::default()).map(drop);
    is_vouched.map_err(|error| Error { kind: ErrorKind::Refused, ..error })?;
    taken.rows.iter_mut().zip(&take.rows).for_each(|(sum, rows)| *sum += rows);
    taken.keys.extend(survey.reached.keys_of(0));
    Ok(())
}
