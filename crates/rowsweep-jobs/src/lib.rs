//! Runs jobs, whoever asks for them, and keeps the record: the catalog, the audit and reports.

mod audit;
mod catalog;
mod order;
pub mod report;
mod runner;

pub use audit::{AuditEntry, AuditQuery, AuditVerification, Outcome};
pub use catalog::{Catalog, JobQuery, JobRecord};
pub use order::{Destination, Order, Preview, Work};
pub use runner::Runner;
