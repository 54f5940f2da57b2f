//! `/metrics`. They come from the catalog, so they cover the jobs of every process.

use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::encoding::EncodeLabelValue;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use rowsweep_core::{Error, Status};
use rowsweep_jobs::standings;

use crate::call::{Answer, Call};

/// The library leaves it to us to escape a label's value.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct Label(String);

impl EncodeLabelValue for Label {
    fn encode(&self, encoder: &mut prometheus_client::encoding::LabelValueEncoder) -> std::fmt::Result {
        self.0.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n").encode(encoder)
    }
}

pub(crate) fn metrics(call: &Call) -> Answer {
    let (totals, standings, mut registry) =
        (call.app.catalog.totals()?, standings(&call.app.catalog)?, Registry::with_prefix("rowsweep"));
    let mut gauges = |name: &str, help: &str, label: &'static str, values: Vec<(&str, i64)>| {
        let family = Family::<[(&'static str, Label); 1], Gauge>::default();
        values
            .into_iter()
            .for_each(|(own, value)| _ = family.get_or_create(&[(label, Label(own.to_owned()))]).set(value));
        registry.register(name, help, family);
    };
    let jobs = |status: Status| {
        (status.name(), totals.iter().find(|total| total.status == status.name()).map_or(0, |total| total.jobs))
    };
    gauges("jobs", "Jobs in the catalog", "status", Status::ALL.map(jobs).to_vec());
    let rows = vec![
        ("archived", totals.iter().map(|total| total.archived).sum()),
        ("deleted", totals.iter().map(|total| total.deleted).sum()),
    ];
    gauges("rows", "Rows that those jobs took", "fate", rows);
    let last =
        || standings.iter().filter_map(|standing| Some((standing.policy.name.as_str(), &standing.last.as_ref()?.job)));
    gauges(
        "policy_last_run_timestamp_seconds",
        "When its last job began",
        "policy",
        last().map(|(name, job)| (name, job.started_at.as_second())).collect(),
    );
    let is_bad = |status| i64::from(matches!(status, Status::Failed | Status::Partial));
    gauges(
        "policy_failing",
        "Whether its last job failed or was partial",
        "policy",
        last().map(|(name, job)| (name, is_bad(job.status))).collect(),
    );
    let next =
        standings.iter().filter_map(|standing| Some((standing.policy.name.as_str(), standing.next?.as_second())));
    gauges("policy_next_run_timestamp_seconds", "When it is next due", "policy", next.collect());
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)
        .map_err(|_| Error::refused("could not write the metrics"))?;
    Ok(([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response())
}
