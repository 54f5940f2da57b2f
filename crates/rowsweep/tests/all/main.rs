//! The built binary against real databases. `cargo xtask test` starts them. One test binary saves link time.

mod bad_input;
mod cases;
mod command_line;
mod connections;
mod copies;
mod crashes;
mod families;
mod locks;
mod mysql;
mod outages;
mod postgres;
mod random_values;
mod readers;
mod restore;
mod rules;
mod sqlite;
mod stores;
mod support;
mod values;
mod verify;
