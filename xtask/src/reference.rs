//! `docs/reference.md`, from the binary's own help.

use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::tools::output;

pub fn reference(binary: &Path) -> Result<String> {
    let mut page = "# Commands\n\n`cargo xtask reference` writes this page from `rowsweep --help`. The policy file's keys are in its \
                    [schema](policy.schema.json), and\nthe API's at `/api/v1/openapi.json`.\n"
        .to_owned();
    add(binary, &[], &mut page).map(|()| page)
}

fn add(binary: &Path, command: &[&str], page: &mut String) -> Result<()> {
    let help = output(Command::new(binary).args(command).arg("-h").env_clear().env("COLUMNS", "120"))?;
    let sections = help.split("\n\n").filter(|section| command.is_empty() || !section.starts_with("Any command:"));
    let text = Vec::from_iter(sections).join("\n\n");
    let text = Vec::from_iter(text.lines().map(str::trim_end).filter(|line| !line.contains("--help "))).join("\n");
    write!(
        page,
        "\n## {}\n\n```\n{}\n```\n",
        [&["rowsweep"], command].concat().join(" "),
        text.replace("Options:\n\n", "")
    )?;

    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name));
    names.into_iter().try_for_each(|name| add(binary, &[command, &[name]].concat(), page))
}
