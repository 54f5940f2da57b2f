//! Real servers on loopback, for the tests and the benchmark, and the means to install them.

pub mod reference;
pub mod servers;
pub mod tools;
