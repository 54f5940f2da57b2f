//! Overview.

use maud::{Markup, html};
use rowsweep_core::words::{number, size};
use rowsweep_jobs::Day;

use super::parts::{empty, time};
use super::{frame, jobs};
use crate::api::overview::{Holding, Overview};
use crate::call::{Answer, Call};

fn holdings(title: &str, all: &[Holding]) -> Markup {
    html! { section.card {
        h2 { (title) }
        p.figure { (number(all.iter().map(|own| own.rows).sum())) small { " rows · " (size(all.iter().map(|own| own.bytes).sum())) } }
        @for own in all { p.line { span { (own.name) } span.faint {
            @match &own.problem { Some(problem) => (problem), None => { (number(own.rows)) " rows · " (size(own.bytes)) } }
        } } }
    } }
}

fn chart(title: &str, days: &[Day], rows: fn(&Day) -> u64) -> Markup {
    let most = days.iter().map(rows).max().unwrap_or(0).max(1);
    html! { section.card {
        h2 { (title) }
        p.figure { (number(days.iter().map(rows).sum())) small { " in " (days.len()) " days" } }
        svg.chart viewBox={ "0 0 " (days.len() * 10) " 60" } preserveAspectRatio="none" role="img" aria-label={ (title) " by day" } {
            @for (at, day) in days.iter().enumerate() {
                @let height = (rows(day) * 60).div_ceil(most).max(1);
                rect.idle[rows(day) == 0] x=(at * 10 + 1) y=(60 - height) width="8" height=(height) { title { (day.day) ": " (number(rows(day))) } }
            }
        }
        p.line.faint { @for day in days.first().into_iter().chain(days.last()) { span { (day.day) } } }
    } }
}

pub fn page(call: &Call) -> Answer {
    let Overview { live, archived, days, volumes, next, running, failed } = Overview::new(call, false)?;
    frame(
        call,
        "/",
        "Overview",
        html! {},
        html! { div #overview data-live {
            @if live.is_empty() { (empty("No database is defined yet. On the host, run `rowsweep apply` with a policy file.")) }
            div.cards {
                (holdings("Live", &live)) (holdings("Archived", &archived))
                (chart("Rows archived", &days, |day| day.archived)) (chart("Rows deleted", &days, |day| day.deleted))
                section.card { h2 { "Disk use" }
                    @if volumes.is_empty() { (empty("Nothing is on a local disk.")) }
                    @for volume in &volumes {
                        p.line { span { (volume.path) } span.faint { (format!("{:.0}%", volume.percent)) " · " (size(volume.available)) " free" } }
                        progress max="100" value=(volume.percent) aria-label=(volume.path) {}
                    }
                }
                section.card { h2 { "Next runs" }
                    @if next.is_empty() { (empty("No policy is enabled.")) }
                    @for own in &next { p.line { a href="/policies" { (own.policy.name) } span.faint { @if let Some(at) = own.next { (time(at)) } } } }
                }
            }
            @if !running.is_empty() { section.card { h2 { "Running" } (jobs::rows(call, &running)) } }
            section.card { h2 { "What failed" } @if failed.is_empty() { (empty("Nothing has failed.")) } @else { (jobs::rows(call, &failed)) } }
        } },
    )
}
