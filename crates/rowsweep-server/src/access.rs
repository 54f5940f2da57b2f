//! Who is calling: a bearer token or a session's cookie, and how one gets the latter.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Redirect};
use parking_lot::Mutex;
use rowsweep_core::Result;
use rowsweep_jobs::{Catalog, Credential, Role, User};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::call::{Answer, Call, Problem};
use crate::pages;

const WINDOW: Duration = Duration::from_secs(60);
const MOST_FOR_A_NAME: u32 = 5;
const MOST_FOR_AN_ADDRESS: u32 = 20;

pub(crate) struct Gate {
    /// Of `ROWSWEEP_TOKEN`.
    token: Option<blake3::Hash>,
    pub is_secure: bool,
    /// Cookies don't tell ports apart, so each server on a host needs a name of its own.
    cookie: String,
    /// How often each name and address has failed, and since when.
    attempts: Mutex<HashMap<String, (Instant, u32)>>,
}

/// What a session's pages must send back with each change. Another site can neither read nor compute it.
pub(crate) fn csrf_token(session: &str) -> blake3::Hash {
    blake3::derive_key("rowsweep csrf", session.as_bytes()).into()
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

impl Gate {
    pub fn new(token: Option<&str>, is_secure: bool, port: u16) -> Self {
        let cookie = format!("{}rowsweep-{port}", if is_secure { "__Host-" } else { "" });
        Self {
            token: token.map(|token| blake3::hash(token.trim().as_bytes())),
            is_secure,
            cookie,
            attempts: Mutex::default(),
        }
    }

    /// The caller, with the session if that is what tells.
    pub fn identify(&self, catalog: &Catalog, headers: &HeaderMap) -> Result<Option<(User, Option<String>)>> {
        if let Some(authorization) = text(headers, "authorization") {
            let token = authorization
                .split_once(' ')
                .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
                .map_or("", |(_, token)| token.trim());
            let own = (self.token == Some(blake3::hash(token.as_bytes()))).then(|| User {
                name: "ROWSWEEP_TOKEN".to_owned(),
                role: Role::Admin,
                has_password: false,
            });
            return Ok(own
                .map_or_else(|| catalog.holder(token, Credential::Token), |user| Ok(Some(user)))?
                .map(|user| (user, None)));
        }
        let mut cookies = headers
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|line| line.to_str().ok())
            .flat_map(|line| line.split(';'));
        let Some(session) = cookies.find_map(|cookie| cookie.trim().strip_prefix(&self.cookie)?.strip_prefix('='))
        else {
            return Ok(None);
        };
        Ok(catalog.holder(session, Credential::Session)?.map(|user| (user, Some(session.to_owned()))))
    }

    fn cookie(&self, session: &str, seconds: i64) -> [(header::HeaderName, String); 1] {
        let secure = if self.is_secure { "; Secure" } else { "" };
        [(
            header::SET_COOKIE,
            format!("{}={session}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Strict{secure}", self.cookie),
        )]
    }

    /// Counts an attempt before it is judged, so that many at once can't slip through. One that is right is not held against anybody.
    pub fn attempt<T>(
        &self,
        call: &Call,
        name: Option<&str>,
        judge: impl FnOnce() -> Result<Option<T>>,
    ) -> Answer<Option<T>> {
        let by_name = name.map(|name| (format!("name {}", blake3::hash(name.as_bytes())), MOST_FOR_A_NAME));
        let keys: Vec<_> =
            by_name.into_iter().chain([(format!("address {}", call.from), MOST_FOR_AN_ADDRESS)]).collect();
        let mut attempts = self.attempts.lock();
        attempts.retain(|_, (since, _)| since.elapsed() < WINDOW);
        if keys.iter().any(|(key, most)| attempts.get(key).is_some_and(|(_, count)| count >= most)) {
            return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, "There were too many attempts. Wait a minute."));
        }
        keys.iter().for_each(|(key, _)| attempts.entry(key.clone()).or_insert((Instant::now(), 0)).1 += 1);
        drop(attempts);
        let verdict = judge()?;
        for (key, _) in keys.into_iter().filter(|_| verdict.is_some()) {
            self.attempts.lock().entry(key).and_modify(|(_, count)| *count = count.saturating_sub(1));
        }
        Ok(verdict)
    }
}

/// A browser sends its cookie along with a request that another site made it send.
pub(crate) fn check_csrf(headers: &HeaderMap, session: &str) -> Answer<()> {
    let sent = text(headers, "x-csrf-token").and_then(|token| blake3::Hash::from_hex(token).ok());
    (sent == Some(csrf_token(session)))
        .then_some(())
        .ok_or_else(|| Problem::forbidden("the request lacks its page's CSRF token: reload the page"))
}

fn admit(call: &Call, name: Option<String>, otherwise: &str) -> Answer {
    let Some(name) = name else {
        return Ok((StatusCode::UNAUTHORIZED, pages::sign_in(Some(otherwise))).into_response());
    };
    let session = call.app.catalog.issue(&name, Credential::Session)?;
    call.app.log.event("info", &format!("{name} signed in"), serde_json::json!({"user": name}));
    Ok((call.app.gate.cookie(&session, Credential::Session.lifetime().as_secs()), Redirect::to("/")).into_response())
}

#[derive(Deserialize)]
struct Link {
    code: Option<String>,
}

/// Only shows a button, so that the preview of a chat or a mail program does not use the link up.
pub(crate) fn offer(call: &Call) -> Answer {
    Ok(call.query::<Link>()?.code.map_or_else(|| pages::sign_in(None), |code| pages::welcome(&code)).into_response())
}

fn form<T: DeserializeOwned>(call: &Call) -> Answer<T> {
    if text(&call.headers, "sec-fetch-site").is_some_and(|site| site != "same-origin") {
        return Err(Problem::forbidden("another site can't sign you in"));
    }
    serde_urlencoded::from_bytes(&call.body)
        .map_err(|_| Problem::new(StatusCode::BAD_REQUEST, "give a name and a password"))
}

pub(crate) fn by_link(call: &Call) -> Answer {
    let code = form::<Link>(call)?.code.unwrap_or_default();
    let user = call.app.gate.attempt(call, None, || call.app.catalog.holder(&code, Credential::Link))?;
    admit(call, user.map(|user| user.name), "This link has been used, or has expired.")
}

#[derive(Deserialize)]
struct Login {
    name: String,
    password: String,
}

pub(crate) fn by_password(call: &Call) -> Answer {
    let Login { name, password } = form(call)?;
    let name = name.trim();
    let known = call
        .app
        .gate
        .attempt(call, Some(name), || Ok(call.app.catalog.is_password(name, &password)?.then(|| name.to_owned())))?;
    admit(call, known, "That name and password don't match.")
}

pub(crate) fn sign_out(call: &Call) -> Answer {
    call.session.iter().try_for_each(|session| call.app.catalog.revoke(session).map(drop))?;
    Ok((StatusCode::NO_CONTENT, call.app.gate.cookie("", 0)).into_response())
}
