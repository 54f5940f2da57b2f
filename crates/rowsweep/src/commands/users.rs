//! `user`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rowsweep_core::Result;
use rowsweep_core::words::columns;
use rowsweep_jobs::{Credential, Role};
use serde_json::json;

use crate::outcome::Outcome;
use crate::terminal::Terminal;

#[derive(clap::Subcommand)]
pub enum UserCommand {
    /// Add a user or change one's role, and print a link that signs them in once
    Add {
        name: String,
        #[arg(long, default_value = "viewer", value_parser = PossibleValuesParser::new(Role::ALL.map(Role::name)).map(|name| Role::named(&name)))]
        role: Role,
    },
    /// List the users
    List,
    /// Remove a user, with their sessions and token
    Remove { name: String },
    /// Print a link that signs a user in once, and clears their password
    Link { name: String },
    /// Print a bearer token for a user, in place of their last
    Token { name: String },
}

pub fn run(command: UserCommand, terminal: &Terminal) -> Result<Outcome> {
    if terminal.manner.dry_run && !matches!(command, UserCommand::List) {
        return Ok(Outcome::done("Nothing was changed.\n".to_owned(), &json!({})));
    }
    let catalog = terminal.catalog()?;
    let link = |name: &str| {
        let path = catalog.sign_in_path(name)?;
        Ok(Outcome::done(
            format!("Within a day, open this path on the console's address:\n{path}\n"),
            &json!({"link": path}),
        ))
    };
    match command {
        UserCommand::List => {
            let users = catalog.users()?;
            let rows: Vec<_> = users.iter().map(|user| vec![user.name.clone(), user.role.name().to_owned()]).collect();
            Ok(Outcome::done(columns("<<", &rows), &json!({"users": users})))
        }

        UserCommand::Add { name, role } => catalog.save_user(&name, role).and_then(|()| link(&name)),
        UserCommand::Link { name } => link(&name),
        UserCommand::Remove { name } => {
            catalog.remove_user(&name).map(|()| Outcome::done(format!("removed {name}\n"), &json!({"removed": name})))
        }
        UserCommand::Token { name } => catalog
            .issue(&name, Credential::Token)
            .map(|token| Outcome::done(format!("{token}\n"), &json!({"token": token}))),
    }
}
