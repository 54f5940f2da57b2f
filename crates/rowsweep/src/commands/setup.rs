//! `age --setup`.

use std::sync::Arc;

use rowsweep_core::{Action, Error, Result, RuleSpec};
use rowsweep_db::Database;
use rowsweep_engine::Setup;
use serde_json::json;

use super::sweep::Sweep;
use crate::outcome::Outcome;
use crate::render;
use crate::terminal::Terminal;

pub fn run(sweep: &Sweep, backend: &str, terminal: &Terminal) -> Result<Outcome> {
    let mut spec = sweep.spec(Action::Age, terminal)?;
    // What it takes is the same whichever rows are due.
    spec.rule.all |= spec.rule == RuleSpec::default();
    spec.check()?;
    let (front, backend): (_, Arc<dyn Database>) =
        (rowsweep_db::open(&sweep.database)?, rowsweep_db::open(backend)?.into());
    let plan = || Setup::plan(&spec, &*front, backend.clone(), &terminal.control);
    let setup = plan()?;
    let (mut text, mut result) = (render::setup(&setup), json!(setup));
    let is_performed = !setup.steps.is_empty() && !terminal.manner.dry_run;
    if is_performed {
        match terminal.manner.yes {
            true => terminal.tell(&text),
            false => terminal.confirm(&text, "Do this?")?,
        }
        setup.perform(&*front, &*backend, &terminal.control)?;
        if let Some(step) = plan()?.steps.first() {
            return Err(Error::refused(format!("set-up ran, and this is still to do: {}", step.purpose))
                .remedy("Run it again."));
        }
        text = "\nSet-up is done. No row was aged: for that, leave out --setup.\n".to_owned();
    }
    result["performed"] = json!(is_performed);
    Ok(Outcome::done(text, &result))
}
