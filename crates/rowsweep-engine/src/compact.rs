//! `compact`, as a job.

use std::sync::atomic::{AtomicU64, Ordering};

use rowsweep_core::words::counted;
use rowsweep_core::{Note, Result};
use rowsweep_store::{Compaction, Store};

use crate::{Context, Tally};

pub fn forecast_compaction(compaction: &Compaction, tally: &Tally) {
    let (small, large) = compaction.files();
    tally.note(Note::new("compacted", format!("{} can be joined into {large}.", counted(small, "small file"))));
}

pub fn compact(compaction: &Compaction, store: &Store, Context { control, tally, .. }: Context) -> Result<()> {
    let (small, large) = (AtomicU64::new(0), AtomicU64::new(0));
    control.expect(compaction.files().0);
    let outcome = store.compact(compaction, &|| control.check(), &|files| {
        small.fetch_add(files, Ordering::Relaxed);
        large.fetch_add(1, Ordering::Relaxed);
        control.advance(files, 0);
    });
    tally.note(Note::new(
        "compacted",
        format!("Joined {} into {}.", counted(small.into_inner(), "small file"), large.into_inner()),
    ));
    outcome
}
