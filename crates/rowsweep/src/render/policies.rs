use jiff::Timestamp;
use rowsweep_core::words::{counted, printable};
use rowsweep_jobs::config::{Change, PolicyAction};
use rowsweep_jobs::{Outlook, Standing};
use serde_json::Value;

use super::{paragraph, table};

pub fn proposal(changes: &[Change], outlooks: &[Outlook], notes: &[String]) -> String {
    let shown = |value: &Value| if value.is_null() { "unset".to_owned() } else { value.to_string() };
    let lines = changes.iter().flat_map(|Change { table, change, keys }| {
        let keys =
            keys.iter().map(|(key, (before, after))| format!("          {key}: {} -> {}", shown(before), shown(after)));
        [format!("{change:<7} {table}")].into_iter().chain(keys)
    });
    let policies = outlooks.iter().map(|outlook| {
        let due = match outlook.rows {
            None => "unknown".to_owned(),
            Some(_) if outlook.action == PolicyAction::Prune => counted(outlook.files, "file"),
            Some(rows) => format!("{rows} {}", if rows.rows == 1 { "row" } else { "rows" }),
        };
        vec![
            outlook.policy.clone(),
            outlook.action.name(),
            due,
            if outlook.enabled { outlook.schedule.clone() } else { "disabled".to_owned() },
        ]
    });
    let warnings = outlooks
        .iter()
        .filter_map(|outlook| Some(format!("{} could not be planned: {}.", outlook.policy, outlook.warning.as_ref()?)));
    let heading = if changes.is_empty() {
        "Nothing changes.\n".to_owned()
    } else {
        format!("{}:\n", counted(changes.len() as u64, "change"))
    };
    heading
        + &paragraph(lines.map(|line| printable(&line)))
        + &table("<<><", &["policy", "action", "due now", "runs"], policies)
        + &paragraph(warnings.chain(notes.iter().cloned()))
}

pub fn standings(standings: &[Standing]) -> String {
    let time = |time: Timestamp| time.strftime("%F %R UTC").to_string();
    let rows = standings.iter().map(|Standing { policy, schedule, last, next }| {
        vec![
            policy.name.clone(),
            policy.action.name(),
            schedule.clone(),
            last.as_ref()
                .map_or("never".to_owned(), |last| format!("{} {}", time(last.job.started_at), last.job.status.name())),
            next.map_or(
                "disabled".to_owned(),
                |next| if next <= Timestamp::now() { "due".to_owned() } else { time(next) },
            ),
        ]
    });
    match standings {
        [] => "There is no policy. `rowsweep apply FILE` loads some.\n".to_owned(),
        _ => table("<<<<<", &["policy", "action", "runs", "last", "next"], rows).trim_start_matches('\n').to_owned(),
    }
}
