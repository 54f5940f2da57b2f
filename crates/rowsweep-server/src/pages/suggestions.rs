//! Suggestions: what is worth archiving in a database.

use maud::{Markup, html};
use rowsweep_core::words::{number, size};
use rowsweep_engine::Suggestion;
use rowsweep_jobs::{Role, advice};
use serde::Deserialize;
use serde_json::json;

use super::frame;
use super::parts::{Input, action, empty, field, problem};
use crate::api::databases::advise;
use crate::call::{Answer, Call};

#[derive(Deserialize)]
struct Which {
    database: Option<String>,
}

/// A button for each archive, which adds the policy, disabled.
fn adding(own: &Suggestion, database: &str, archive: &str) -> Markup {
    let flagged =
        |flag| Vec::from_iter(own.family.iter().filter(|kin| kin.flag == Some(flag)).map(|kin| &kin.relation));
    let settings = json!({
        "action": "move", "database": database, "table": own.typed_name, "created": own.by, "completed": own.completed, "live": own.live,
        "with": flagged("with"), "keep": flagged("keep"), "to": archive, "enabled": false,
    });
    let policy = json!({"name": format!("archive-{}", own.name), "settings": settings});
    action(&format!("Add a disabled policy, to {archive}"), "POST /api/v1/policies", policy, "/policies", None)
}

fn card(own: &Suggestion, buttons: Markup) -> Markup {
    html! { section.card {
        header { h2 { (own.name) " " small.faint { "about " (number(own.rows)) " rows · " (size(own.bytes)) } } div.row { (buttons) } }
        p.figure { (size(own.due_bytes)) " " small { "in about " (number(own.due_rows)) " rows older than " (own.live) ", with their families" } }
        div.cards {
            div {
                h3 { "Age by " (own.by) }
                @for (label, share) in advice::age_labels().iter().zip(&own.ages) {
                    div.line { span { (label) } span.faint { (format!("{:.0}%", 100.0 * share)) } }
                    progress value=(share) aria-label=(label) {}
                }
            }
            div {
                h3 { "Family" }
                @if own.family.is_empty() { (empty("Nothing refers to it.")) }
                @for kin in &own.family { div.line {
                    span { (kin.relation) @if kin.is_guess { " " span.status.partial { "guess" } } }
                    span.faint { (if kin.goes_along() { "goes along" } else { "holds the family back" }) }
                } }
                @if !own.indexes.is_empty() { h3 { "Indexes to add" } @for statement in &own.indexes { p { code { (statement) } } } }
            }
        }
    } }
}

pub fn page(call: &Call) -> Answer {
    let (config, Which { database }) = (call.config()?, call.query()?);
    let archives = if call.may(Role::Operator) { config.place_names(true) } else { Default::default() };
    frame(
        call,
        "/suggestions",
        "Suggestions",
        html! {},
        html! {
            form.filters {
                (field("Database", "database", Input::Choice(&Vec::from_iter(config.place_names(false))), &json!(database), "Choose"))
                button.primary { "Suggest" }
            }
            @if let Some(name) = &database { @match advise(call, name) {
                Ok((found, _)) if found.is_empty() => section.card { (empty("No table has many old rows, by a column that could be found.")) },
                Ok((found, file)) => {
                    @for own in &found { (card(own, html! { @for archive in &archives { (adding(own, name, archive)) } })) }
                    details.card { summary { "As a policy file" } pre.wide { (file) } }
                }
                Err(error) => (problem(&error)),
            } } @else { (empty("This reads only statistics and samples, and ranks the tables that are worth archiving.")) }
        },
    )
}
