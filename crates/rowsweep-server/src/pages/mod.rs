//! The console's pages, and the frame around them.

mod account;
mod archives;
mod audit;
mod holds;
mod jobs;
mod objects;
mod overview;
mod parts;
mod policies;
mod properties;
mod query;
mod suggestions;

use axum::http::header;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, html};
use rowsweep_jobs::Role;

use crate::access::{self, csrf_token};
use crate::api::Operation;
use crate::call::{Answer, Call, Problem};

const SECTIONS: [(&str, &str); 10] = [
    ("/", "Overview"),
    ("/archives", "Archives"),
    ("/jobs", "Jobs"),
    ("/policies", "Delete Policies"),
    ("/holds", "Holds and Erasure"),
    ("/suggestions", "Suggestions"),
    ("/properties", "System Properties"),
    ("/objects", "Objects Browser"),
    ("/query", "Query"),
    ("/audit", "Audit"),
];

pub(crate) fn pages() -> Vec<Operation> {
    let page = |route, handler| Operation::new(route, Role::Viewer, handler, "").page();
    let open = |route, handler| Operation::new(route, None, handler, "").page();
    vec![
        page("GET /", overview::page),
        page("GET /archives", archives::page),
        page("GET /jobs", jobs::list),
        page("GET /jobs/{job}", jobs::report),
        page("GET /policies", policies::list),
        page("GET /policies/edit", policies::edit),
        page("GET /holds", holds::page),
        page("GET /suggestions", suggestions::page),
        page("GET /properties", properties::page),
        page("GET /objects", objects::list),
        page("GET /objects/{database}/{table}", objects::table),
        page("GET /query", query::page),
        page("GET /audit", audit::page),
        page("GET /account", account::page),
        open("GET /sign-in", access::offer),
        open("POST /sign-in/link", access::by_link),
        open("POST /sign-in", access::by_password),
        open("GET /console.css", |_| asset("text/css", include_str!("../../assets/console.css"))),
        open("GET /console.js", |_| asset("text/javascript", include_str!("../../assets/console.js"))),
        open("GET /icon.svg", |_| asset("image/svg+xml", include_str!("../../assets/icon.svg"))),
    ]
}

fn asset(content_type: &'static str, text: &'static str) -> Answer {
    Ok(([(header::CONTENT_TYPE, content_type)], text).into_response())
}

fn document(title: &str, session: Option<&str>, body: Markup) -> Html<String> {
    Html(
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    @if let Some(session) = session { meta name="csrf" content=(csrf_token(session)); }
                    title { (title) " · rowsweep" }
                    link rel="icon" href="/icon.svg";
                    link rel="stylesheet" href="/console.css";
                    script type="module" src="/console.js" {}
                }
                body { (body) }
            }
        }
        .into_string(),
    )
}

/// `section` is the address under which the navigation has it. `corner` goes to the upper right.
fn frame(call: &Call, section: &str, title: &str, corner: Markup, content: Markup) -> Answer {
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        nav aria-label="Main" {
            strong { img src="/icon.svg" alt="" width="20" height="20"; "rowsweep" }
            @for (path, name) in SECTIONS { a href=(path) aria-current=[(path == section).then_some("page")] { (name) } }
            a.me href="/account" aria-current=[(section == "/account").then_some("page")] { (call.user.name) " · " (call.user.role.name()) }
        }
        main #main {
            header { h1 { (title) } div.row { (corner) } }
            p #notice.problem role="alert" hidden {}
            (content)
        }
    };
    Ok(document(title, call.session.as_deref(), body).into_response())
}

pub(crate) fn sign_in(problem: Option<&str>) -> Html<String> {
    document(
        "Sign in",
        None,
        html! {
            main.alone { form.card method="post" action="/sign-in" {
                h1 { "Sign in to rowsweep" }
                @if let Some(problem) = problem { p.problem role="alert" { (problem) } }
                label { "Name" input name="name" autocomplete="username" required autofocus; }
                label { "Password" input name="password" type="password" autocomplete="current-password" required; }
                button.primary { "Sign in" }
                p.faint { "No password? On the host, " code { "rowsweep user link NAME" } " gives a link that signs you in." }
            } }
        },
    )
}

pub(crate) fn welcome(code: &str) -> Html<String> {
    let body = html! {
        main.alone { form.card method="post" action="/sign-in/link" {
            h1 { "Welcome to rowsweep" }
            p.faint { "This link works once, and clears any password that you had." }
            input type="hidden" name="code" value=(code);
            button.primary autofocus { "Sign in" }
        } }
    };
    document("Sign in", None, body)
}

pub(crate) fn failure(call: &Call, problem: &Problem) -> Response {
    match call.user.name.is_empty() {
        true => (problem.status(), sign_in(Some(&problem.detail))).into_response(),
        false => (problem.status(), frame(call, "", problem.title, html! {}, parts::problem(problem))).into_response(),
    }
}
