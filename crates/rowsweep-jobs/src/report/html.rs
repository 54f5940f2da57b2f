//! The report as one page that needs no other file, and runs no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use rowsweep_core::Report;

use super::{Cell, Section, label, remarks, sections};

pub fn html(report: &Report) -> String {
    let (job, remarks) = (&report.job, remarks(report));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (job.name) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                h1 { (job.name) " " span.status.(job.status.name()) { (job.status.name()) } }
                @for section in sections(report) {
                    section { h2 { (section.title) } (body(&section)) }
                }
                @if !remarks.is_empty() {
                    section { h2 { "Notes" } ul { @for remark in remarks { li { (remark) } } } }
                }
            }
        }
    };
    page.into_string() + "\n"
}

fn body(section: &Section) -> Markup {
    let shown = |cell: &Cell| Some(cell.for_people()).filter(|text| !text.is_empty()).unwrap_or("–".to_owned());
    html! {
        @match &section.records[..] {
            [] => p { "None." },
            [record] if section.is_single => dl {
                @for (name, cell) in section.names.iter().zip(record) {
                    div { dt { (label(name)) } dd { (shown(cell)) } }
                }
            },
            records => div.wide { table {
                thead { tr { @for (name, cell) in section.names.iter().zip(&records[0]) {
                    th.number[cell.is_number()] scope="col" { (label(name)) }
                } } }
                tbody { @for record in records {
                    tr { @for cell in record { td.number[cell.is_number()] { (shown(cell)) } } }
                } }
            } },
        }
    }
}
