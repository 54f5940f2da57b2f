//! What one job leaves for a later one.

use rowsweep_core::{Result, Status};
use rowsweep_engine::Notebook;
use rusqlite::{OptionalExtension, params};

use super::{Catalog, Write};

impl Notebook for Catalog {
    fn add(&self, topic: &str, note: &[u8]) -> Result<u64> {
        let sql = "INSERT INTO notes (topic, note) VALUES (?, ?) RETURNING number";
        self.write(Write::DurableAndHurried, |catalog| {
            catalog.query_row(sql, params![topic, note], |row| row.get::<_, i64>(0))
        })
        .map(|number| number as u64)
    }

    fn list(&self, topic: &str) -> Result<Vec<u64>> {
        let sql = "SELECT number FROM notes WHERE topic = ? ORDER BY number";
        self.read(|catalog| catalog.prepare(sql)?.query_map([topic], |row| Ok(row.get::<_, i64>(0)? as u64))?.collect())
    }

    fn get(&self, number: u64) -> Result<Vec<u8>> {
        let note = self.read(|catalog| {
            catalog.query_row("SELECT note FROM notes WHERE number = ?", [number as i64], |row| row.get(0)).optional()
        })?;
        note.ok_or_else(|| self.failed(&format!("its note {number} is gone")))
    }

    fn has_ended(&self, job: &str) -> bool {
        self.job(job).is_ok_and(|record| record.report.job.status != Status::Running)
    }

    fn remove(&self, number: u64) -> Result<()> {
        self.write(Write::Light, |catalog| {
            catalog.execute("DELETE FROM notes WHERE number = ?", [number as i64]).map(drop)
        })
    }
}
