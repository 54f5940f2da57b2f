use rowsweep_core::words::{counted, number, printable};
use rowsweep_jobs::{AuditEntry, AuditVerification, JobRecord, Outcome};

use super::{paragraph, table};

const KEYS_SHOWN: usize = 3;

fn cut_short(listed: usize, limit: usize) -> String {
    paragraph((listed == limit).then(|| "--limit would list any earlier ones.".to_owned()))
}

pub fn jobs(records: &[JobRecord], limit: u32) -> String {
    let line = |JobRecord { report, progress, .. }: &JobRecord| {
        let (job, rows) = (&report.job, &report.rows);
        let progress = progress.as_ref().map(|progress| match progress.expected {
            0 => progress.phase.clone(),
            expected => format!("{}% {}", 100 * progress.done.min(expected) / expected, progress.phase),
        });
        let detail = progress.or(report.errors.first().map(|error| error.code.clone())).unwrap_or_default();
        vec![
            printable(&job.name),
            job.status.name().to_owned(),
            job.started_at.strftime("%F %T").to_string(),
            format!("{:.1} s", job.duration_seconds),
            number(rows.done()),
            detail,
        ]
    };
    match records {
        [] => "There are no such jobs.\n".to_owned(),
        _ => {
            let listed =
                table("<<<>><", &["job", "status", "started, UTC", "took", "rows", ""], records.iter().map(line));
            listed.trim_start_matches('\n').to_owned() + &cut_short(records.len(), limit as usize)
        }
    }
}

pub fn audit(entries: &[AuditEntry], limit: usize) -> String {
    let described = |entry: &AuditEntry| {
        let policy = entry.policy.as_ref().map_or(String::new(), |policy| format!(", policy {policy}"));
        let keys = match entry.keys.as_deref() {
            None => "erased".to_owned(),
            Some([]) if entry.action == "erase" => "erased".to_owned(),
            Some([]) => "none: the table has no key".to_owned(),
            Some(keys) if keys.len() <= KEYS_SHOWN => keys.join("; "),
            Some(keys) => format!("{} … {} (--json has all)", keys[..KEYS_SHOWN - 1].join("; "), keys[keys.len() - 1]),
        };
        let lines = [
            format!(
                "{}  {} by {}{policy}, job {}, entry {}",
                entry.time.strftime("%F %T UTC"),
                entry.action,
                entry.user,
                entry.job,
                entry.entry
            ),
            format!(
                "  from {}: {} of {}, {} in all",
                entry.source,
                number(entry.roots),
                entry.table,
                counted(entry.rows, "row")
            ),
            format!("  rule: {}", entry.rule.as_deref().unwrap_or("erased")),
            format!("  keys: {keys}"),
        ];
        let doubt = (entry.outcome == Outcome::Unconfirmed)
            .then(|| "  unconfirmed: the job has not heard that its commit went through".to_owned());
        let lines = match entry.is_about_a_hold() {
            true => {
                vec![lines[0].clone(), format!("  in {}: {}", entry.source, entry.rule.as_deref().unwrap_or("erased"))]
            }
            false => lines.to_vec(),
        };
        lines.into_iter().chain(doubt).map(|line| printable(&line) + "\n").collect::<String>()
    };
    match entries {
        [] => "The audit has no such deletion.\n".to_owned(),
        _ => entries.iter().map(described).collect::<Vec<_>>().join("\n") + &cut_short(entries.len(), limit),
    }
}

pub fn audit_verification(AuditVerification { entries, head, findings }: &AuditVerification) -> String {
    match (entries, findings.is_empty()) {
        (0, true) => "the audit is whole, and empty\n".to_owned(),
        (_, true) => format!("the audit is whole, up to entry {}, whose hash is {head}\n", number(*entries)),
        (_, false) => format!("the audit is broken\n{}", paragraph(findings.iter().cloned())),
    }
}
