//! Delete Policies: the list, and the form for one.

use maud::html;
use rowsweep_jobs::config::{PolicyAction, stated};
use rowsweep_jobs::{Role, standings};
use serde::Deserialize;
use serde_json::{Value, json};

use super::frame;
use super::parts::Input::{Choice, List, Number, Text, Truth};
use super::parts::{action, empty, field, status, table, time};
use crate::api::policies::stated_policy;
use crate::call::{Answer, Call, encoded};

pub fn list(call: &Call) -> Answer {
    let (config, all, may) = (call.config()?, standings(&call.app.catalog)?, call.may(Role::Operator));
    let corner = html! { @if may { a.button.primary href="/policies/edit" { "Add a policy" } } };
    let rows = html! { @for own in &all {
        @let (policy, address) = (&own.policy, format!("/api/v1/policies/{}", encoded(&own.policy.name)));
        tr {
            td { (policy.name) br; small.faint { (policy.action.name()) " " (policy.settings.table.as_deref().unwrap_or_default()) } }
            td { (own.schedule) }
            td { @if let Some(last) = &own.last { a href={ "/jobs/" (encoded(&last.job.id)) } { (status(last.job.status)) } } @else { span.faint { "never" } } }
            td { @if let Some(at) = own.next.filter(|_| policy.enabled) { (time(at)) } @else { span.status { "disabled" } } }
            td { @if may { div.row.end {
                @if policy.enabled { (action("Run", &format!("POST {address}/run"), json!({}), "job", Some(&format!("Run {} now?", policy.name)))) }
                @if config.policies.contains_key(&policy.name) {
                    (action(if policy.enabled { "Disable" } else { "Enable" }, &format!("PATCH {address}"), json!({"enabled": !policy.enabled}), "refresh", None))
                    a.button href={ "/policies/edit?name=" (encoded(&policy.name)) } { "Edit" }
                    (action("Remove", &format!("DELETE {address}"), json!({}), "refresh", Some(&format!("Remove the policy {}?", policy.name))))
                } @else { a.button href="/properties" { "Retention" } }
            } } }
        }
    } };
    frame(
        call,
        "/policies",
        "Delete Policies",
        corner,
        html! { section #policies.card data-live {
            @if all.is_empty() { (empty("There is no policy yet.")) } @else { (table(&["Policy", "Schedule", "Last run", "Next run", ""], rows)) }
        } },
    )
}

#[derive(Deserialize)]
struct Which {
    name: Option<String>,
}

pub fn edit(call: &Call) -> Answer {
    let (config, Which { name }) = (call.config()?, call.query()?);
    let own = name
        .as_ref()
        .map(|name| stated_policy(&config, name))
        .transpose()?
        .map_or(json!({"action": "move"}), |own| stated(&own));
    let (actions, datasets, databases) = (
        PolicyAction::ALL.map(PolicyAction::name),
        Vec::from_iter(config.datasets.keys().cloned()),
        Vec::from_iter(config.place_names(false)),
    );
    let places = Vec::from_iter(config.known_places());
    let (modes, triggers) = (
        ["offline_delete", "offline_delete_without_validation"].map(str::to_owned),
        ["fire", "skip"].map(str::to_owned),
    );
    #[rustfmt::skip]
    let groups = [
        ("What", vec![
            ("action", "Action", Choice(&actions), "Choose"), ("dataset", "Dataset", Choice(&datasets), "None"), ("database", "Database", Choice(&databases), "The dataset's"),
            ("databases", "Or several databases", List, "such as tenant-*"), ("table", "Table", Text, "The dataset's"), ("to", "To", Choice(&places), "The default"), ("backend", "Backend", Choice(&databases), "Choose"),
            ("into", "Into the table", Text, "Of the same name"), ("deletion_mode", "Then delete the source", Choice(&modes), "No"),
        ]),
        ("Which rows", vec![
            ("after_create", "After creation", Text, "such as 30d"), ("after_complete", "After completion", Text, "such as 30d"), ("older_than", "Older than", Text, "such as 2y"),
            ("by", "By the column", Text, ""), ("flow", "Flow", Text, "Any"), ("min_bytes", "From a size of", Text, "such as 10MB"), ("where", "Where (admins only)", Text, ""),
            ("keep_last", "Keep the last", Number, ""), ("all", "Every row", Truth, "Unset"), ("disk_above", "While the disk is above (%)", Number, ""),
            ("max_orphan_percent", "Most orphans (%)", Number, "90"), ("with", "With the tables", List, "One on each line"), ("keep", "Kept by the tables", List, "One on each line"),
            ("detach", "Detach the tables", List, "One on each line"),
            ("delete", "Delete first", List, "region = eu"), ("set", "Set", List, "region=eu"),
        ]),
        ("When and how", vec![
            ("enabled", "Enabled", Truth, "Yes, by default"), ("frequency", "Frequency", Text, "such as 1h"), ("schedule", "Or a cron schedule", Text, "such as 0 2 * * *"),
            ("window", "Window", Text, "such as 22:00-06:00"), ("timezone", "Time zone", Text, "UTC"), ("batch_size", "Batch size", Number, "Automatic"), ("triggers", "Triggers", Choice(&triggers), "Refuse, if any"),
            ("at_once", "Jobs at once", Number, "4"), ("split", "Ranges of the key", Number, "1"),
        ]),
    ];
    let is_shown = |key: &str| groups.iter().flat_map(|(_, keys)| keys).any(|(own, ..)| *own == key);
    let heeding = |key: &str| {
        PolicyAction::ALL
            .into_iter()
            .filter(|action| action.heeds(key))
            .map(PolicyAction::name)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let save = name
        .as_ref()
        .map_or("POST /api/v1/policies".to_owned(), |name| format!("PUT /api/v1/policies/{}", encoded(name)));
    frame(
        call,
        "/policies",
        name.as_deref().unwrap_or("Add a policy"),
        html! {},
        html! { form.card data-api="POST /api/v1/policy-previews" data-then="outlook" {
            @if let Some(name) = &name { input type="hidden" name="name" value=(name); } @else { div.fields { (field("Name", "name", Text, &Value::Null, "")) } }
            @for (title, keys) in &groups { h2 { (title) } div.fields { @for (key, label, input, hint) in keys {
                div data-actions=(heeding(key)) { (field(label, &format!("settings/{key}"), *input, &own[key], hint)) }
            } } }
            @for (key, value) in own.as_object().into_iter().flatten().filter(|(key, _)| !is_shown(key)) {
                input type="hidden" name={ "settings/" (key) } data-type="json" value=(value);
            }
            output {}
            div.row { button { "Count the rows" } button.primary data-api=(save) data-part=[name.as_ref().map(|_| "settings")] data-then="/policies" { "Save" } }
        } },
    )
}
