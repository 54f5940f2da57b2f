//! What one job leaves for a later one.

use rowsweep_core::Result;
use rowsweep_engine::Notebook;

use super::{Catalog, Write, params};

impl Catalog {
    /// Removes a topic's notes. Each is handed out once.
    pub(crate) fn take_notes(&self, topic: &str) -> Result<Vec<Vec<u8>>> {
        match self.list(topic)?.is_empty() {
            true => Ok(Vec::new()),
            false => self.write(Write::Light, |catalog| {
                catalog.column("DELETE FROM notes WHERE topic = ?1 RETURNING note", params![topic])
            }),
        }
    }

    /// Removes the notes of every topic that starts so.
    pub(crate) fn drop_notes(&self, start: &str) -> Result<()> {
        let end = format!("{start}{}", char::MAX);
        self.write(Write::Light, |catalog| {
            catalog.execute("DELETE FROM notes WHERE topic >= ?1 AND topic < ?2", params![start, end])
        })
    }

    /// A topic's oldest note.
    pub(crate) fn first_note(&self, topic: &str) -> Result<Option<Vec<u8>>> {
        self.read(|catalog| {
            Ok(catalog.column("SELECT note FROM notes WHERE topic = ?1 ORDER BY number LIMIT 1", params![topic])?.pop())
        })
    }
}

impl Notebook for Catalog {
    fn add(&self, topic: &str, note: &[u8]) -> Result<u64> {
        let sql = "INSERT INTO notes (topic, note) VALUES (?1, ?2) RETURNING number";
        self.write(Write::DurableAndHurried, |catalog| {
            Ok(catalog.row(sql, params![topic, note.to_vec()])?.get::<i64>(0)? as u64)
        })
    }

    fn list(&self, topic: &str) -> Result<Vec<u64>> {
        let numbers = self.read(|catalog| {
            catalog.column("SELECT number FROM notes WHERE topic = ?1 ORDER BY number", params![topic])
        })?;
        Ok(numbers.into_iter().map(i64::unsigned_abs).collect())
    }

    fn get(&self, number: u64) -> Result<Vec<u8>> {
        self.read(|catalog| catalog.row("SELECT note FROM notes WHERE number = ?1", params![number as i64])?.get(0))
    }

    fn has_ended(&self, job: &str) -> bool {
        self.job(job).is_ok_and(|record| !record.report.job.status.is_open())
    }

    fn remove(&self, number: u64) -> Result<()> {
        self.write(Write::Light, |catalog| {
            catalog.execute("DELETE FROM notes WHERE number = ?1", params![number as i64])
        })
    }
}
