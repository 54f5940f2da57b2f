//! Users, their passwords and their tokens.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use rowsweep_core::Error;
use rowsweep_jobs::{Credential, Role};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::call::{Answer, Call, Paging, Problem, ok};

pub(super) fn list(call: &Call) -> Answer {
    ok(call.query::<Paging>()?.page(call.app.catalog.users()?)?)
}

/// So that the last admin can't lock everybody out.
fn check_is_another(call: &Call, name: &str) -> Answer<()> {
    if name == call.user.name {
        Err(Problem::conflict(Error::refused("you can't change or remove your own user")))
    } else {
        Ok(())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewUser {
    name: String,
    role: Role,
}

pub(super) fn add(call: &Call) -> Answer {
    let NewUser { name, role } = call.body()?;
    check_is_another(call, &name)?;
    call.app.catalog.save_user(&name, role)?;
    ok(json!({"name": name, "role": role, "link": call.app.catalog.sign_in_path(&name)?}))
}

fn existing(call: &Call) -> Answer<&str> {
    let name = call.param("user");
    call.app
        .catalog
        .users()?
        .iter()
        .any(|user| user.name == name)
        .then_some(name)
        .ok_or_else(|| Problem::not_found("user", name))
}

pub(super) fn remove(call: &Call) -> Answer {
    check_is_another(call, existing(call)?)?;
    call.app.catalog.remove_user(call.param("user"))?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(super) fn token(call: &Call) -> Answer {
    ok(json!({"token": call.app.catalog.issue(existing(call)?, Credential::Token)?}))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Password {
    password: String,
    /// The present one, if there is one. A sign-in link does away with it.
    current: Option<String>,
}

pub(super) fn set_password(call: &Call) -> Answer {
    let (Password { password, current }, catalog, name) = (call.body()?, &call.app.catalog, &call.user.name);
    let session = call
        .session
        .as_ref()
        .ok_or_else(|| Problem::forbidden("a password is set from the console, and not by a token"))?;
    let is_right = || Ok(catalog.is_password(name, current.as_deref().unwrap_or(""))?.then_some(()));
    if call.user.has_password && call.app.gate.attempt(call, Some(name), is_right)?.is_none() {
        return Err(Problem::forbidden("that is not your present password"));
    }
    catalog.set_password(name, &password, session)?;
    ok(json!({"message": "Your password is set."}))
}
