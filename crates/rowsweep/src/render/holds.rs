//! Legal holds, and certificates of erasure.

use rowsweep_core::words::{counted, printable};
use rowsweep_core::{Certificate, Hold};
use rowsweep_engine::Placed;

use super::{paragraph, table};

pub fn placed(Placed { hold, live_rows, archived_rows }: &Placed, is_dry_run: bool) -> String {
    let heading = if is_dry_run {
        format!("would hold rows of {}", hold.table)
    } else {
        format!("placed {}", hold.description())
    };
    let live = live_rows.map(|count| format!("Rows that match in the database: {count}. Their families are held too, and so is any row that comes to match."));
    let archived = archived_rows.map(|rows| {
        format!(
            "Rows that match in the store: {rows}. Their families are held too, and so is any row that comes to match."
        )
    });
    format!("{}\n{}", printable(&heading), paragraph(live.into_iter().chain(archived)))
}

pub fn holds(holds: &[Hold]) -> String {
    let line = |hold: &Hold| {
        let until = hold.until.map_or("further notice".to_owned(), |end| {
            format!("{}{}", end.strftime("%F %R UTC"), if hold.binds() { "" } else { ", lapsed" })
        });
        let placed = format!("{} by {}", hold.placed_at.strftime("%F"), hold.placed_by);
        [&hold.id, &hold.table.to_string(), &placed, &until, &hold.reason, &hold.short_condition()]
            .map(|text| printable(text))
            .to_vec()
    };
    table("<<<<<<", &["hold", "table", "placed", "until", "reason", "where"], holds.iter().map(line))
}

pub fn certificate(own: &Certificate) -> Vec<String> {
    let rows = own.tables.iter().map(|table| table.rows + table.earlier_versions).sum();
    let summary = format!(
        "Certificate {}: on {}, {} erased {} and {}, starting from {}. No byte of them is left in the store.",
        own.job,
        own.erased_at.strftime("%F %R UTC"),
        printable(&own.erased_by),
        counted(rows, "row"),
        counted(own.files, "file"),
        own.subject
    );
    [summary].into_iter().chain(own.caveats.iter().map(|caveat| format!("  {caveat}"))).collect()
}
