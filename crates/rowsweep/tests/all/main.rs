//! The built binary against real databases. `cargo xtask test` starts them. One test binary saves link time.

mod bad_input;
mod cases;
mod command_line;
mod copies;
mod crashes;
mod families;
mod locks;
mod postgres;
mod readers;
mod restore;
mod rules;
mod sqlite;
mod support;
mod values;
mod verify;
