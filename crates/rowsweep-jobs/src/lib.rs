//! Runs jobs, whoever asks for them, and keeps the record: policies, their schedules, the catalog, the audit and mail.

pub mod advice;
mod audit;
mod catalog;
pub mod config;
mod cycle;
mod fleet;
mod holds;
mod mail;
mod order;
mod outlook;
mod parts;
mod policy;
mod prepared;
pub mod report;
mod runner;
mod scheduler;

pub use audit::{AuditEntry, AuditQuery, AuditVerification, Outcome};
pub use catalog::{Catalog, Credential, Day, JobQuery, JobRecord, Role, Total, User};
pub use cycle::Cycle;
pub use fleet::{Dispatch, Fleet};
pub use mail::{Mailer, tell_of_dead_jobs};
pub use order::{Destination, Order, Preview, Work};
pub use outlook::Outlook;
pub use policy::{Origin, Policy, Timing};
pub use runner::{Approve, Runner};
pub use scheduler::{Scheduler, Standing, standings};
