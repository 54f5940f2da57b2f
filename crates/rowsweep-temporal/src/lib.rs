//! A policy's runs as Temporal workflows, and their parts as activities.

// Temporal's macros name this crate.
extern crate futures_util as futures;

mod client;
mod worker;
mod workflow;

pub use client::{Address, Temporal};
pub use worker::Worker;
