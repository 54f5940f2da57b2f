//! The REST API and the web console. Pages are rendered here, and everything that they do goes through the API.
//!
//! - `api/` has the operations, from which both the routes and the OpenAPI document are made.
//! - `pages/` has one file for each page, and `assets/` their style and their one script.

mod access;
mod api;
mod app;
mod call;
mod http;
mod launcher;
mod log;
mod metrics;
mod pages;
mod routes;
mod survey;

pub use self::app::{QueryEngine, QueryRequest};
pub use self::http::{Options, Server, Transport};
pub use self::log::Log;
