//! Your password, and for an admin the users.

use maud::html;
use rowsweep_jobs::Role;
use serde_json::{Value, json};

use super::frame;
use super::parts::{Input, action, field, table};
use crate::call::{Answer, Call, encoded};

pub fn page(call: &Call) -> Answer {
    let (users, roles) = (call.app.catalog.users()?, Role::ALL.map(|role| role.name().to_owned()));
    frame(
        call,
        "/account",
        "Account",
        action("Sign out", "DELETE /api/v1/me/session", json!({}), "/sign-in", None),
        html! {
            form.card data-api="PUT /api/v1/me/password" data-then="message" {
                h2 { "Your password" }
                div.fields {
                    @if call.user.has_password { label { "Present password" input name="current" type="password" autocomplete="current-password" required; } }
                    label { "New password" input name="password" type="password" autocomplete="new-password" minlength="12" required; }
                }
                output {} button { "Set the password" }
            }
            @if call.may(Role::Admin) { section.card {
                h2 { "Users" }
                div #users data-live { (table(&["Name", "Role", ""], html! { @for user in &users { tr {
                    td { (user.name) } td { (user.role.name()) }
                    td.last { @if user.name != call.user.name {
                        (action("Remove", &format!("DELETE /api/v1/users/{}", encoded(&user.name)), json!({}), "refresh", Some(&format!("Remove {}?", user.name))))
                    } }
                } } })) }
                form data-api="POST /api/v1/users" data-then="link" {
                    div.fields { (field("Name", "name", Input::Text, &Value::Null, "")) (field("Role", "role", Input::Choice(&roles), &json!("viewer"), "Choose")) }
                    output {} button { "Add, and get a sign-in link" }
                }
            } }
        },
    )
}
