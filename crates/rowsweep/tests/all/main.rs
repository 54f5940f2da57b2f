//! The built binary against real databases. `cargo xtask test` starts them. One test binary saves link time.

mod aging;
mod api;
mod audit;
mod bad_input;
mod cases;
mod command_line;
mod compact;
mod connections;
mod console;
mod content;
mod copies;
mod crashes;
mod delete_source;
mod detach;
mod disk_space;
#[cfg(feature = "query")]
mod erase;
mod examples;
mod expire;
mod families;
#[cfg(feature = "query")]
mod formats;
mod holds;
mod jobs;
mod locks;
mod mail;
#[cfg(feature = "query")]
mod manual;
mod mysql;
mod outages;
mod partitions;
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
mod suggest;
mod support;
#[cfg(all(feature = "query", feature = "temporal"))]
mod temporal;
#[cfg(feature = "query")]
mod tenants;
#[cfg(feature = "query")]
mod torture;
#[cfg(feature = "query")]
mod trino;
mod values;
mod verify;
