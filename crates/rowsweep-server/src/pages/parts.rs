//! What several pages have. `console.js` sends a form with `data-api` to the API, as JSON.

use jiff::Timestamp;
use maud::{Markup, html};
use rowsweep_core::Status;
use serde_json::Value;

use crate::call::{Call, Problem, encoded};

pub fn problem(problem: &Problem) -> Markup {
    html! { p.problem { (problem.detail) @if let Some(remedy) = &problem.remedy { br; (remedy) } } }
}

pub fn status(status: Status) -> Markup {
    html! { span class={ "status " (status.name()) } { (status.name()) } }
}

pub fn time(at: Timestamp) -> Markup {
    html! { time datetime=(at) { (at.strftime("%F %R UTC")) } }
}

pub fn empty(text: &str) -> Markup {
    html! { p.empty { (text) } }
}

/// A heading that starts with `#` is of a column of numbers.
pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! { div.wide { table {
        thead { tr { @for heading in headings { th.number[heading.starts_with('#')] scope="col" { (heading.trim_start_matches('#')) } } } }
        tbody { (rows) }
    } } }
}

/// A button for a request that needs no input. `then` is what the script does with the answer.
pub fn action(label: &str, request: &str, body: Value, then: &str, question: Option<&str>) -> Markup {
    html! { form data-api=(request) data-body=(body) data-then=(then) data-confirm=[question] { button { (label) } } }
}

pub fn dialog(id: &str, title: &str, request: &str, fields: Markup, buttons: Markup) -> Markup {
    html! { dialog id=(id) aria-label=(title) { form data-api=(request) data-then="job" {
        h2 { (title) } (fields) output {}
        div.row.end { button type="button" data-close { "Cancel" } (buttons) }
    } } }
}

#[derive(Clone, Copy)]
pub enum Input<'a> {
    Text,
    Number,
    /// One item on each line.
    List,
    /// Yes, no, or unset.
    Truth,
    Choice(&'a [String]),
}

/// `name` is the way to its place in the request's body, in steps that are percent-encoded and separated by `/`.
pub fn field(label: &str, name: &str, input: Input, value: &Value, hint: &str) -> Markup {
    let text = |value: &Value| {
        value.as_str().map_or_else(|| if value.is_null() { String::new() } else { value.to_string() }, str::to_owned)
    };
    let own = text(value);
    html! { label { (label)
        @match input {
            // An input would drop the line breaks, and a comment in SQL would then swallow the next line.
            Input::Text if own.contains(['\n', '\r']) => textarea name=(name) rows="3" { (own) },
            Input::List if value.as_array().into_iter().flatten().any(|item| text(item).contains(['\n', '\r'])) => {
                textarea name=(name) data-type="json" rows="3" { (value) }
            }
            Input::Text => { input name=(name) value=(own) placeholder=(hint); }
            Input::Number => { input name=(name) type="number" step="any" data-type="json" value=(own) placeholder=(hint); }
            Input::List => textarea name=(name) data-type="list" rows="2" placeholder=(hint) {
                (value.as_array().into_iter().flatten().map(text).collect::<Vec<_>>().join("\n"))
            },
            Input::Truth => select name=(name) data-type="json" {
                @for (value, label) in [("", hint), ("true", "Yes"), ("false", "No")] { option value=(value) selected[value == own] { (label) } }
            },
            Input::Choice(choices) => select name=(name) {
                option value="" { (hint) }
                @for choice in choices.iter().chain((!own.is_empty() && !choices.contains(&own)).then_some(&own)) {
                    option value=(choice) selected[*choice == own] { (choice) }
                }
            },
        }
    } }
}

pub fn triggers(value: &Value) -> Markup {
    field("Triggers", "triggers", Input::Choice(&["fire", "skip"].map(str::to_owned)), value, "Refuse, if any")
}

/// The link to a list's next page, with the same filters.
pub fn older(call: &Call, next: Option<&str>) -> Markup {
    let filters: Vec<&str> = call.query.split('&').filter(|pair| !pair.starts_with("cursor=")).collect();
    html! { @if let Some(next) = next { p { a.button href={ "?" (filters.join("&")) "&cursor=" (encoded(next)) } { "Older" } } } }
}
