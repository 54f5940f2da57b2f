use rowsweep_core::words::{columns, counted, printable};
use rowsweep_db::Side;
use rowsweep_engine::{Reply, Setup};

use super::paragraph;

pub fn setup(setup: &Setup) -> String {
    let heading = match (setup.replicates, setup.steps.is_empty()) {
        (false, _) => format!("{} can't replicate, so aging needs no set-up.\n", setup.frontend),
        (true, true) => format!("{} and its backend {} are set up.\n", setup.frontend, setup.backend),
        (true, false) => format!("To age rows from {} into {}:\n", setup.frontend, setup.backend),
    };
    let steps = setup.steps.iter().map(|step| {
        let statements: String = step.statements.iter().map(|statement| format!("      {statement};\n")).collect();
        format!(
            "\n  In the {}: {}.\n{statements}",
            if step.side == Side::Frontend { "frontend" } else { "backend" },
            step.purpose
        )
    });
    heading + &String::from_iter(steps) + &paragraph(setup.notes.iter().map(|note| note.message.clone()))
}

pub fn reply(Reply { command, answer, notice }: &Reply) -> String {
    let notice = notice.as_ref().map(|notice| format!("{notice}\n")).unwrap_or_default();
    if answer.columns.is_empty() {
        let counts = answer.affected > 0 || ["DELETE", "INSERT", "UPDATE"].contains(&command.as_str());
        return if counts {
            format!("{command} {}\n{notice}", answer.affected)
        } else {
            format!("{command}\n{notice}")
        };
    }
    let rows =
        answer.rows.iter().map(|row| row.iter().map(|value| printable(value.as_deref().unwrap_or("NULL"))).collect());
    let rows: Vec<Vec<String>> =
        [answer.columns.iter().map(|name| printable(name)).collect()].into_iter().chain(rows).collect();
    format!("{}({})\n", columns(&"<".repeat(answer.columns.len()), &rows), counted(answer.rows.len() as u64, "row"))
}
