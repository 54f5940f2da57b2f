//! What the catalog has recorded: jobs, their reports, and the audit.

use clap::{Args, ValueEnum};
use jiff::tz::TimeZone;
use rowsweep_core::{Error, ErrorKind, Result, parse_instant};
use rowsweep_jobs::{AuditQuery, JobQuery, JobRecord, report};
use serde_json::{Value, json};

use crate::outcome::Outcome;
use crate::render;
use crate::terminal::Terminal;

#[derive(Clone, Copy, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    Csv,
    Html,
}

#[derive(Args)]
pub struct Audit {
    /// Deletions of the root row with this key. Commas separate its columns
    #[arg(long, value_name = "VALUE", allow_negative_numbers = true)]
    pub key: Option<String>,
    /// Deletions by this policy
    #[arg(long, value_name = "NAME")]
    pub policy: Option<String>,
    /// Deletions with this root table
    #[arg(long, value_name = "TABLE")]
    pub table: Option<String>,
    /// Deletions by this job
    #[arg(long, value_name = "JOB")]
    pub job: Option<String>,
    /// Deletions from this date or time on, in UTC unless it says otherwise
    #[arg(long, value_name = "DATE")]
    pub since: Option<String>,
    /// Deletions before this date or time
    #[arg(long, value_name = "DATE")]
    pub until: Option<String>,
    /// The most to list
    #[arg(long, value_name = "N", default_value_t = 50)]
    pub limit: usize,
    /// Check the chain of hashes for edits and gaps
    #[arg(long, conflicts_with_all = ["key", "policy", "table", "job", "since", "until"])]
    pub verify: bool,
    /// A hash from an AUDIT line or an earlier check, which must still be in the chain
    #[arg(long, value_name = "HASH", requires = "verify")]
    pub expect: Option<String>,
}

pub fn jobs(query: &JobQuery, terminal: &Terminal) -> Result<Outcome> {
    let records = terminal.existing_catalog()?.map(|catalog| catalog.jobs(query)).transpose()?.unwrap_or_default();
    Ok(Outcome::done(
        render::jobs(&records, query.limit),
        &json!({"jobs": records.iter().map(JobRecord::to_value).collect::<Vec<Value>>()}),
    ))
}

pub fn report(job: &str, format: ReportFormat, terminal: &Terminal) -> Result<Outcome> {
    let report = terminal.required_catalog()?.job(job)?.report;
    let text = match format {
        ReportFormat::Text => report::text(&report),
        ReportFormat::Json => format!("{:#}\n", json!(report)),
        ReportFormat::Csv => report::csv(&report),
        ReportFormat::Html => report::html(&report),
    };
    Ok(Outcome::done(text, &report))
}

pub fn audit(args: Audit, terminal: &Terminal) -> Result<Outcome> {
    let instant = |text: Option<String>| text.map(|text| parse_instant(text.trim(), &TimeZone::UTC)).transpose();
    let Audit { key, policy, table, job, limit, .. } = args;
    let query = AuditQuery {
        key,
        policy,
        table,
        job,
        limit,
        since: instant(args.since)?,
        until: instant(args.until)?,
        ..AuditQuery::default()
    };
    let catalog = terminal.required_catalog()?;
    if args.verify {
        let verification = catalog.verify_audit(args.expect.as_deref())?;
        let broken = Error::new(ErrorKind::Damaged, "the audit has been tampered with, or damaged")
            .remedy("Compare it with a backup, and with the AUDIT lines of your logs.");
        let problem = (!verification.findings.is_empty()).then_some(broken);
        return Ok(Outcome::checked(render::audit_verification(&verification), &verification, problem));
    }
    let entries = catalog.audit(&query)?;
    Ok(Outcome::done(render::audit(&entries, limit), &json!({"entries": entries})))
}
