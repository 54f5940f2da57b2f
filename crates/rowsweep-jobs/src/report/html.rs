//! The report as one page that needs no other file, and runs no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use rowsweep_core::Report;
use rowsweep_core::words::counted;

use super::{Cell, Section, label, remarks, sections};

pub fn html(report: &Report) -> String {
    let job = &report.job;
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
                (markup(report))
            }
        }
    };
    page.into_string() + "\n"
}

/// The four sections, and any notes.
pub fn markup(report: &Report) -> Markup {
    let ([first @ .., errors], remarks) = (sections(report), remarks(report));
    let by_table = errors.records.chunk_by(|a, b| a[0].for_people() == b[0].for_people());
    html! {
        @for section in first { section { h2 { (section.title) } (body(&section)) } }
        section {
            h2 { (errors.title) }
            @if errors.records.is_empty() { p { "None." } }
            @for records in by_table {
                @let table = Some(records[0][0].for_people()).filter(|table| !table.is_empty()).unwrap_or("The job".to_owned());
                details {
                    summary { (table) " · " (counted(records.len() as u64, "error")) }
                    (grid(&errors.names[1..], &records.iter().map(|record| &record[1..]).collect::<Vec<_>>()))
                }
            }
        }
        @if !remarks.is_empty() { section { h2 { "Notes" } ul { @for remark in remarks { li { (remark) } } } } }
    }
}

fn shown(cell: &Cell) -> String {
    Some(cell.for_people()).filter(|text| !text.is_empty()).unwrap_or("–".to_owned())
}

fn grid(names: &[&str], records: &[&[Cell]]) -> Markup {
    html! { div.wide { table {
        thead { tr { @for (name, cell) in names.iter().zip(records[0]) { th.number[cell.is_number()] scope="col" { (label(name)) } } } }
        tbody { @for record in records { tr { @for cell in *record { td.number[cell.is_number()] { (shown(cell)) } } } } }
    } } }
}

fn body(section: &Section) -> Markup {
    html! {
        @match &section.records[..] {
            [] => p { "None." },
            [record] if section.is_single => dl {
                @for (name, cell) in section.names.iter().zip(record) {
                    div { dt { (label(name)) } dd { (shown(cell)) } }
                }
            },
            records => (grid(&section.names, &records.iter().map(Vec::as_slice).collect::<Vec<_>>())),
        }
    }
}
