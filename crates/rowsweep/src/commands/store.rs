//! Looking at a store, or a database.

use rowsweep_core::{Error, ErrorKind, Result};
use rowsweep_engine::medium;
use rowsweep_store::Store;
use serde_json::json;

use crate::outcome::Outcome;
use crate::render;
use crate::terminal::{Measure, Terminal};

pub fn show(location: &str, terminal: &Terminal) -> Result<Outcome> {
    if let Some(database) = rowsweep_engine::plain_database(location)? {
        let inventory = rowsweep_engine::inventory(&*database, &terminal.control)?;
        return Ok(Outcome::done(render::inventory(&inventory), &inventory));
    }
    let mut summary = Store::open(medium(location, false)?)?.summary()?;
    terminal.existing_catalog()?.iter().for_each(|catalog| catalog.correct(&mut summary));
    Ok(Outcome::done(render::summary(&summary), &summary))
}

pub fn verify(location: &str, against: Option<&str>, terminal: &Terminal) -> Result<Outcome> {
    let (medium, control) = (medium(location, false)?, &terminal.control);
    let (store, database) = (medium.label().to_owned(), against.map(rowsweep_db::open).transpose()?);
    let progress = |bytes, all_bytes| control.step(bytes, all_bytes);
    control.restart("");
    let verification = terminal.with_progress(Measure::Bytes, || rowsweep_store::verify(&*medium, &progress))?;
    let (mut text, mut result) = (render::verification(&store, &verification), json!(verification));
    let damaged =
        Error::new(ErrorKind::Damaged, format!("the store {store} is damaged")).remedy("Put those back from a backup.");
    let mut problem = (!verification.findings.is_empty()).then_some(damaged);
    if let Some(database) = database.filter(|_| problem.is_none()) {
        let (store, label) = (Store::open(medium)?, &database.identity().label);
        control.restart("comparing");
        let (rows, differences) =
            terminal.with_progress(Measure::Rows, || rowsweep_engine::verify_against(&store, &*database, control))?;
        text += &render::comparison(label, rows, &differences);
        result["against"] = json!({"database": label, "rows": rows, "differences": differences});
        let differs =
            Error::new(ErrorKind::Changed, format!("{label} differs from the store's copies")).remedy("Copy again.");
        problem = (!differences.is_empty()).then_some(differs);
    }
    Ok(Outcome::checked(text, &result, problem))
}
