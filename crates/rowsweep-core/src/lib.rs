//! What every part of rowsweep shares: schemas, rules, families, rows, plans and reports. No I/O.

pub mod calendar;
mod condition;
mod dataset;
mod domain;
mod error;
mod exact;
mod family;
mod family_request;
mod filter;
mod hold;
mod lookup;
mod pairing;
mod plan;
mod relation_spec;
mod report;
mod rows;
mod rows_builder;
mod rule;
mod schema;
mod source;
mod span;
mod spec;
mod template;
mod text_time;
mod value;
pub mod words;

pub use condition::{Clock, Condition, Key, KeyMatch, Selection};
pub use dataset::{DatasetSpec, DiskSpec, Owner, OwnerSpec};
pub use error::{Error, ErrorKind, Recovery, Result};
pub use exact::{EXACT_COLUMN, exact_from_json, exact_to_json};
pub use family::{DETACHED, Family, Link, Reason, Role, dependency_order};
pub use filter::{Filter, FilterSpec, OPERATORS};
pub use hold::{Certificate, Erased, Hold, HoldSpec};
pub use pairing::Pairing;
pub use plan::{Count, Forecast, Note, Plan, Protocol, RelationForecast, StayForecast};
pub use relation_spec::RelationSpec;
pub use report::{
    Cause, FileCounts, Job, Report, ReportError, RowCounts, Status, Stayed, Stop, TableCounts, TableReport,
};
pub use rows::{Checksum, Rows};
pub use rows_builder::{ColumnBuilder, RowsBuilder};
pub use rule::{Age, KeepLast, Rule, Slice, Unit, parse_instant, resolve_clock};
pub use schema::{
    Category, Column, Event, Firing, Index, Kind, Origin, Privileges, Relation, Schema, Table, TableName, Trigger,
};
pub use source::{Identity, Stamp};
pub use span::{parse_age, parse_duration};
pub use spec::{
    Action, DeleteSourceSpec, EraseSpec, ExpireScope, ExpireSpec, FamilySpec, JobSpec, OnConflict, Pace, PruneSpec,
    RestoreSpec, RuleSpec, SnapshotSpec, Triggers,
};
pub use template::{ContentPath, Named, Owned, Template, ancestry, stays_inside};
pub use text_time::read_time;
pub use value::{Real, Value, hash_values};
