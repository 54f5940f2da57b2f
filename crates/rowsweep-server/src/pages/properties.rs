//! System Properties.

use maud::{Markup, html};
use rowsweep_jobs::Role;
use serde_json::json;

use super::frame;
use super::parts::Input::{List, Number, Text, Truth};
use super::parts::field;
use crate::api::properties::{Properties, Retention};
use crate::call::{Answer, Call, encoded};

fn retention(path: &str, own: &Retention, hint: &str) -> Markup {
    let keys = [
        ("live", "Live retention", Text),
        ("archive", "Archive retention", Text),
        ("age_off", "Age-off", Text),
        ("frequency", "Frequency", Text),
        ("batch_size", "Batch size", Number),
        ("archival", "Archive before deleting", Truth),
    ];
    html! { div.fields { @for (key, label, input) in keys { (field(label, &format!("{path}/{key}"), input, &json!(own)[key], hint)) } } }
}

pub fn page(call: &Call) -> Answer {
    let Properties { defaults, datasets, notify } = Properties::of(&call.config()?);
    frame(
        call,
        "/properties",
        "System Properties",
        html! {},
        html! {
            form data-api="POST /api/v1/properties/preview" data-then="outlook" data-nulls { fieldset disabled[!call.may(Role::Admin)] {
                section.card { h2 { "Defaults" } p.faint { "Write spans like 30d, 6mo or 7y." } (retention("defaults", &defaults, "Unset")) }
                @for (name, own) in &datasets { section.card { h2 { "Dataset " (name) } (retention(&format!("datasets/{}", encoded(name)), own, "The default")) } }
                section.card { h2 { "Mail about failures" } div.fields {
                    (field("Send mail", "notify/enabled", Truth, &json!(notify.enabled), "Unset"))
                    (field("Recipients", "notify/to", List, &json!(notify.to), "One on each line"))
                } }
                output {}
                div.row {
                    button { "Count the rows" }
                    button.primary data-api="PATCH /api/v1/properties" data-then="saved" { "Save" }
                    button data-api="POST /api/v1/properties/test-mail" data-then="message" { "Send a test message" }
                }
            } }
        },
    )
}
