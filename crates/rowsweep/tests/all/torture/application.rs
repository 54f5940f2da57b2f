//! Writers that go for the very rows that are being swept.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use fastrand::Rng;

use super::model::{Model, Row};
use super::schema::{Key, Role};
use super::{Broken, Checked};
use crate::support::{Client, Database};

const MOST_WRITES: u64 = 12;

pub struct Application<'a> {
    pub model: &'a Model,
    pub targets: Vec<u64>,
    /// A batch whose roots have all changed may leave no sign that it was undone, as the promises say.
    pub changes_roots: bool,
}

impl Application<'_> {
    /// Runs `work` beside two writers, and also returns the rows that they committed.
    pub fn beside<T>(&self, db: &Database, seed: u64, work: impl FnOnce() -> T) -> Checked<(T, Vec<(u64, Row)>)> {
        let (done, next_id) = (&AtomicBool::new(false), self.model.rows.keys().last().unwrap() + 1);
        thread::scope(|scope| {
            let writers = [0, 1].map(|writer| {
                let client = db.connect();
                scope.spawn(move || {
                    self.write(client, Rng::with_seed(seed ^ writer), next_id + writer * MOST_WRITES, done)
                })
            });
            let outcome = work();
            done.store(true, Ordering::Relaxed);
            let written = writers.into_iter().map(|writer| writer.join().unwrap()).collect::<Checked<Vec<_>>>()?;
            Ok((outcome, written.concat()))
        })
    }

    fn write(&self, mut client: Client, mut random: Rng, first_id: u64, done: &AtomicBool) -> Checked<Vec<(u64, Row)>> {
        let (schema, mut written) = (&self.model.schema, Vec::new());
        for new_id in (first_id..first_id + MOST_WRITES).take_while(|_| !done.load(Ordering::Relaxed)) {
            thread::sleep(Duration::from_millis(random.u64(..40)));
            let Some(&id) = random.choice(&self.targets) else { break };
            let target = &self.model.rows[&id];
            // Without a foreign key, nothing stops a child from coming after its parent left.
            let ways = schema.relations.iter().enumerate().filter(|(_, relation)| {
                relation.parent == target.table
                    && relation.on_delete.is_some()
                    && (relation.role == Role::With || random.u8(..8) == 0)
            });
            let ways = Vec::from_iter(ways);
            let outcome = match random.choice(ways).filter(|_| random.u8(..3) == 0) {
                Some((at, relation)) => {
                    let row = Row { table: relation.child, due: 0, version: 0, parents: BTreeMap::from([(at, id)]) };
                    client.try_query(&self.model.insert(new_id, &row)).map(|_| Some((new_id, row)))
                }
                None if schema.keys[target.table] == Key::Missing || target.table == 0 && !self.changes_roots => {
                    continue;
                }
                None => {
                    let (table, row) = (target.table, schema.key_condition(target.table, id));
                    let sql = format!(
                        "BEGIN; UPDATE t{table} SET version = version + 1 WHERE {row}; SELECT version FROM t{table} WHERE {row}; COMMIT"
                    );
                    let changed = |version: &String| (id, Row { version: version.parse().unwrap(), ..target.clone() });
                    client.try_query(&sql).map(|versions| versions.first().map(changed))
                }
            };
            match outcome {
                Ok(row) => written.extend(row),
                Err(error) if error.to_lowercase().contains("foreign key") => {}
                Err(error) => return Err(Broken(4, format!("the application's write failed: {error}"))),
            }
        }
        Ok(written)
    }
}
