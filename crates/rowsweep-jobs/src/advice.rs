//! Suggestions as a policy file, with the reasons as its comments.

use std::collections::BTreeSet;
use std::fmt::Write;

use rowsweep_core::words::{number, printable, size};
use rowsweep_engine::{AGES, Kin, Suggestion};

const BAR: f64 = 30.0;

/// A TOML string.
fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// What each bar of a histogram is called.
pub fn age_labels() -> Vec<String> {
    AGES.iter().map(|(_, age)| format!("under {age}")).chain(["older".to_owned()]).collect()
}

/// A database's location as a policy file may have it: with no password, and the same from any folder.
pub fn location_without_secrets(location: &str) -> String {
    match location.split_once("://") {
        Some(("sqlite", path)) => location_without_secrets(path),
        Some(_)
            if rowsweep_db::parse_url(location, "path")
                .is_ok_and(|parts| parts.keys().all(|name| !crate::config::is_secret(name))) =>
        {
            location.to_owned()
        }
        Some(_) => "${DATABASE_URL}".to_owned(),
        None => std::path::absolute(location).map_or(location.to_owned(), |path| path.display().to_string()),
    }
}

fn reasons(own: &Suggestion) -> Vec<String> {
    let mut lines = vec![
        format!("{}: about {} rows in {}.", own.name, number(own.rows), size(own.bytes)),
        format!(
            "Archiving what is older than {} would take about {} rows with their families, and free {}.",
            own.live,
            number(own.due_rows),
            size(own.due_bytes)
        ),
        format!("Age by {}:", own.by),
    ];
    let bar = |(label, share): (String, &f64)| {
        format!("  {label:<9} {:>3.0}% {}", 100.0 * share, "█".repeat((BAR * share).round() as usize))
    };
    lines.extend(age_labels().into_iter().zip(&own.ages).map(bar));
    lines.extend(
        own.family
            .iter()
            .filter(|kin| kin.flag.is_none())
            .map(|kin| format!("{} goes along, as its key says.", kin.relation)),
    );
    if own.family.iter().any(|kin| !kin.goes_along()) {
        lines.push(
            "It takes less where rows under `keep` refer to old ones. Archive those first, or move them to `with`."
                .to_owned(),
        );
    }
    lines.extend(own.indexes.iter().map(|statement| format!("Add first: {statement};")));

    lines
}

/// Each policy in it is disabled.
pub fn policy_file(label: &str, url: &str, suggestions: &[Suggestion]) -> String {
    let mut file =
        format!("# What is worth archiving in {}, most first. The figures are estimates.\n", printable(label));
    file += "# Check each family and age, name your store, and then enable the policy.\n";
    let _ = write!(file, "\n[databases.main]\nurl = {}\n\n[stores.archive]\nurl = \"./archive\"\n", quoted(url));
    if suggestions.is_empty() {
        file += "\n# No table has many old rows, by a column that could be found.\n";
    }
    let mut names = BTreeSet::new();
    for own in suggestions {
        let plain = own.name.to_string().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let name = (1..)
            .map(|at| if at == 1 { plain.clone() } else { format!("{plain}_{at}") })
            .find(|name| names.insert(name.clone()))
            .unwrap_or(plain);
        file += "\n";
        reasons(own).iter().for_each(|line| _ = writeln!(file, "# {}", printable(line).trim_end()));
        let (table, by, live) = (quoted(&own.typed_name), quoted(&own.by), own.live);
        let _ = writeln!(
            file,
            "[datasets.{name}]\ndatabase = \"main\"\ntable = {table}\ncreated = {by}\nlive = \"{live}\""
        );
        if let Some(completed) = &own.completed {
            let _ = writeln!(file, "completed = {}  # rows that have none stay", quoted(completed));
        }
        if own.has_triggers {
            file += "# triggers = \"fire\"  # or \"skip\": a delete would fire some, so you must choose\n";
        }
        for flag in ["with", "keep"] {
            let line = |kin: &Kin| {
                format!(
                    "  {},{}\n",
                    quoted(&kin.relation),
                    if kin.is_guess { "  # a guess: it has no foreign key" } else { "" }
                )
            };
            let lines: String = own.family.iter().filter(|kin| kin.flag == Some(flag)).map(line).collect();
            if !lines.is_empty() {
                let _ = writeln!(file, "{flag} = [\n{lines}]");
            }
        }
        let _ = writeln!(
            file,
            "\n[policies.archive-{name}]\ndataset = \"{name}\"\naction = \"move\"\nto = \"archive\"\nschedule = \"0 2 * * *\"\nenabled = false"
        );
    }
    file
}
