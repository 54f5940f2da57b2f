//! The built binary against real databases. `cargo xtask test` starts them. One test binary saves link time.

mod aging;
mod api;
mod audit;
mod bad_input;
mod cases;
mod command_line;
mod connections;
mod console;
mod content;
mod copies;
mod crashes;
mod delete_source;
mod disk_space;
mod examples;
mod expire;
mod families;
mod jobs;
mod locks;
mod mail;
mod mysql;
mod outages;
mod policies;
mod policy_files;
mod postgres;
#[cfg(feature = "query")]
mod query;
mod random_values;
mod readers;
mod restore;
mod rules;
mod scheduler;
#[cfg(feature = "query")]
mod selective_restore;
mod snapshots;
mod sql_session;
mod sqlite;
mod stores;
mod support;
mod values;
mod verify;
