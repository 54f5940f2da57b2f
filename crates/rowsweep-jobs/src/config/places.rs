//! URLs and paths in the configuration: what their names stand for, and what they are relative to.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use rowsweep_core::{Error, Result};

use super::references::{References, check_for_secret};
use super::{Checked, Config, EACH, PolicyAction, Problem, Settings};
use crate::Policy;

fn anchor(location: &mut String, folder: &Path) -> Result<()> {
    *location = location.trim().to_owned();
    check_for_secret(location)?;
    let (scheme, path) = location.strip_prefix("sqlite://").map_or(("", location.as_str()), |path| ("sqlite://", path));
    match path {
        "" => return Err(Error::usage("it is empty")),
        _ if path.contains("://") || path.starts_with("${") => {}
        // It may be a login in another form, with its password.
        _ if path.contains(['=', '@']) && !path.starts_with(['.', '/', '~']) => {
            return Err(Error::usage("it is neither a URL nor a plain path")
                .remedy("Write a URL, with ${NAME} for its password, or start the path with ./"));
        }
        _ if path.contains('\\') => return Err(Error::usage("it has a backslash").remedy("Separate folders by /.")),
        _ => {
            let path = path
                .strip_prefix("~/")
                .zip(std::env::home_dir())
                .map_or_else(|| folder.join(path), |(path, home)| home.join(path));
            *location = format!("{scheme}{}", PathBuf::from_iter(path.components()).display());
        }
    }
    Ok(())
}

/// Whether a policy's `database` or `to` is a URL or a path, where a name could stand.
fn is_spelled_out(config_names: &[String], location: &str) -> bool {
    !config_names.iter().any(|name| name == location) && location.contains(['/', '.', '$'])
}

/// Refuses secrets, and makes paths absolute, so that they mean the same to every process.
pub(super) fn settle(config: &mut Config, folder: &Path) -> Checked<()> {
    let names: Vec<String> = config.databases.keys().chain(config.stores.keys()).cloned().collect();
    let anchor =
        |location: &mut String, path: &[&str]| anchor(location, folder).map_err(|error| Problem::at(path, error));
    for (section, places) in [("databases", &mut config.databases), ("stores", &mut config.stores)] {
        places.iter_mut().try_for_each(|(name, place)| anchor(&mut place.url, &[section, name, "url"]))?;
    }
    config
        .notify
        .smtp
        .iter()
        .try_for_each(|url| check_for_secret(url))
        .map_err(|error| Problem::at(&["notify", "smtp"], error))?;
    let named = [("datasets", &mut config.datasets), ("policies", &mut config.policies)];
    let named = named
        .into_iter()
        .flat_map(|(section, all)| all.iter_mut().map(move |(name, own)| (vec![section, name.as_str()], own)));
    for (path, settings) in named.chain([(vec!["defaults"], &mut config.defaults)]) {
        let places =
            [("database", &mut settings.database), ("to", &mut settings.to), ("backend", &mut settings.backend)]
                .into_iter();
        let places = places
            .filter_map(|(key, place)| Some((key, place.as_mut().filter(|place| is_spelled_out(&names, place))?)));
        let others = settings
            .disk_path
            .iter_mut()
            .map(|place| ("disk_path", place))
            .chain(settings.replica.iter_mut().flatten().map(|url| ("replica", url)));
        places.chain(others).try_for_each(|(key, location)| anchor(location, &[&path[..], &[key]].concat()))?;
        for (at, content) in settings.content.iter_mut().flatten().enumerate() {
            anchor(&mut content.root, &[&path[..], &["content", &at.to_string(), "root"]].concat())?;
        }
    }
    Ok(())
}

/// The one spelling of a content root, by which two that are the same are known.
pub(crate) fn real_root(location: &str) -> String {
    let is_path = !location.contains("://") && !location.starts_with("${");
    let real = |path: &Path| {
        let mut known =
            path.ancestors().filter_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
        known.next().map(|real| real.display().to_string())
    };
    let real = std::path::absolute(location).ok().filter(|_| is_path).and_then(|path| real(&path));
    real.as_deref().unwrap_or(location).trim_end_matches('/').to_owned()
}

impl Config {
    /// The URL or the path of a policy's `database`.
    pub(crate) fn database_at(&self, name: &str, references: References) -> Result<String> {
        let is_spelled_out = !self.databases.contains_key(name) && is_spelled_out(&[], name);
        references.apply(if is_spelled_out { name } else { &Self::named(&self.databases, "database", name)?.url })
    }

    /// Whether one of a policy's databases is this one, however either is spelled. It may be, if that can't be found out.
    pub(crate) fn may_work_in(&self, settings: &Settings, database: &str, references: References) -> bool {
        let own: Result<Vec<String>> =
            self.databases_of(settings).into_iter().map(|name| self.database_at(name, references)).collect();
        let Ok(own) = own else { return true };
        own.is_empty()
            || own.iter().any(|own| own == database)
            || own.iter().any(|own| Self::may_be_one(own, database, references))
    }

    fn may_be_one(own: &str, database: &str, references: References) -> bool {
        let both = [own, database].map(|location| location.trim_start_matches("sqlite://"));
        if references == References::Keep || both[0] == both[1] || both.iter().any(|own| !own.contains("://")) {
            return real_root(both[0]) == real_root(both[1]);
        }
        match both.map(|url| rowsweep_db::parse_url(url, "path").ok()?.remove("path")) {
            [Some(one), Some(other)] if one != other => false,
            _ => match both.map(rowsweep_db::open) {
                [Ok(one), Ok(other)] => one.identity().is(other.identity()),
                _ => true,
            },
        }
    }

    /// As `database_at`, for a policy's `to`. A database can hold archive tables.
    pub(crate) fn store_at(&self, name: &str, references: References) -> Result<String> {
        if let Some(own) = self.own_store(name) {
            return references.apply(&own?);
        }
        match !self.stores.contains_key(name) && (self.databases.contains_key(name) || is_spelled_out(&[], name)) {
            true => self.database_at(name, references),
            false => references.apply(&Self::named(&self.stores, "store", name)?.url),
        }
    }

    /// Every database that the file names, or with `are_stores` every store, each as it is called there.
    pub fn place_names(&self, are_stores: bool) -> BTreeSet<String> {
        let named = (if are_stores { &self.stores } else { &self.databases }).iter();
        let mut names: BTreeSet<String> =
            named.filter(|(_, place)| !place.url.contains(EACH)).map(|(name, _)| name.clone()).collect();
        for Policy { settings, action, .. } in self.all_policies().unwrap_or_default() {
            let has_store = matches!(action, PolicyAction::Move | PolicyAction::Copy | PolicyAction::Expire);
            let to =
                settings.to.as_ref().filter(|_| if are_stores { has_store } else { action == PolicyAction::Snapshot });
            let databases = self.databases_of(&settings);
            for name in to.into_iter().chain(settings.backend.iter().filter(|_| !are_stores)) {
                let each = databases.iter().map(|own| Some(own.as_str())).chain(databases.is_empty().then_some(None));
                names.extend(each.filter_map(|database| self.own_place(name, database).ok()));
            }
            names.extend(databases.into_iter().filter(|_| !are_stores).cloned());
        }
        names
    }

    /// Every name that a policy may have for a place without bringing a new one.
    pub fn known_places(&self) -> BTreeSet<String> {
        self.place_names(false).into_iter().chain(self.place_names(true)).chain(self.stores.keys().cloned()).collect()
    }

    /// The URL or the path of one of those. `None` for any other name, so that nobody can bring a place of their own.
    pub fn place(&self, name: &str, is_store: bool) -> Option<Result<String>> {
        let locate = || {
            if is_store { self.store_at(name, References::Expand) } else { self.database_at(name, References::Expand) }
        };
        self.place_names(is_store).contains(name).then(locate)
    }

    /// The folders whose volumes fill up: content roots, stores and SQLite files.
    pub fn folders(&self) -> BTreeSet<String> {
        let roots = self.datasets.values().flat_map(|dataset| {
            dataset.content.iter().flatten().map(|content| &content.root).chain(&dataset.disk_path)
        });
        let places = self.stores.values().chain(self.databases.values()).map(|place| &place.url);
        roots
            .chain(places)
            .filter_map(|location| References::Expand.apply(location).ok())
            .filter(|location| !location.contains("://"))
            // What lies above the databases' own folders.
            .filter_map(|location| location.split(EACH).next().map(str::to_owned))
            .collect()
    }

    /// What a command's argument stands for: a name from here, or else itself.
    pub fn locate(&self, argument: &str, is_store: bool) -> Result<String> {
        let sections = if is_store { [&self.stores, &self.databases] } else { [&self.databases, &self.stores] };
        let named = sections.iter().find_map(|section| section.get(argument)).map(|place| Ok(place.url.clone()));
        let Some(written) = named.or_else(|| self.own_store(argument)).transpose()? else {
            return Ok(argument.to_owned());
        };
        if written.contains(EACH) {
            return Err(Error::usage(format!("each database has its own {argument}"))
                .remedy(format!("Name one, as in {argument}:DATABASE.")));
        }
        let location = References::Expand.apply(&written).map_err(|error| error.context(argument))?;
        match Path::new(argument).exists() && real_root(argument) != real_root(location.trim_start_matches("sqlite://"))
        {
            true => {
                Err(Error::usage(format!("{argument} is both a name in the catalog and something else in this folder"))
                    .remedy(format!("Write ./{argument} for what is here, or run the command from another folder.")))
            }
            false => Ok(location),
        }
    }
}
