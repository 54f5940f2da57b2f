use rowsweep_core::{Error, ErrorKind, Result, Rows};
use rowsweep_store::{DataFile, Proof, RunWriter};

use super::{Keeper, Keeping, Receipt};

/// The keeper of a move or a copy: the files are durable, were read back, decode to what the database sent, and
/// are in the log.
pub(crate) struct Writer<'a>(pub RunWriter<'a>);

struct Written {
    table: usize,
    digest: u128,
    file: DataFile,
}

struct Writing<'a> {
    run: &'a RunWriter<'a>,
    family: usize,
    written: Vec<Written>,
    written_ahead: Vec<Written>,
}

impl Keeper for Writer<'_> {
    fn wants_rows(&self) -> bool {
        true
    }

    fn begin(&self, family: usize) -> Box<dyn Keeping + '_> {
        Box::new(Writing { run: &self.0, family, written: Vec::new(), written_ahead: Vec::new() })
    }
}

impl Keeping for Writing<'_> {
    fn put(&mut self, table: usize, rows: &Rows) -> Result<()> {
        let digest = rows.digest();
        let written = match self.written_ahead.iter().position(|ahead| ahead.table == table && ahead.digest == digest) {
            Some(same) => self.written_ahead.swap_remove(same),
            None => Written { table, digest, file: self.run.write(self.family, table, rows)? },
        };
        self.written.push(written);
        Ok(())
    }

    fn start_over(&mut self) {
        self.written_ahead.append(&mut self.written);
    }

    fn receipt(&mut self, taken: &[u64], proof: Proof) -> Result<Receipt<'_>> {
        for (table, &taken) in taken.iter().enumerate() {
            let kept: u64 =
                self.written.iter().filter(|written| written.table == table).map(|written| written.file.rows()).sum();
            if kept != taken {
                return Err(Error::database(format!(
                    "a batch deleted {taken} rows of a table, but read {kept}, so it was rolled back"
                )));
            }
        }
        // From here the files must stay, even on an error: the entry may have been written all the same.
        let files: Vec<DataFile> = self.written.drain(..).map(|written| written.file).collect();
        let (run, batch) = (self.run, self.run.log_batch(self.family, proof, &files)?);
        Ok(Receipt(Box::new(move |outcome| match outcome {
            Ok(()) => {
                run.committed(batch);
                Ok(())
            }
            // The batch stays in doubt.
            Err(error) if error.kind == ErrorKind::Connection => Ok(()),
            Err(_) => run.undone(batch, &files),
        })))
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        self.written.iter().chain(&self.written_ahead).for_each(|unlogged| self.run.discard(&unlogged.file));
    }
}
