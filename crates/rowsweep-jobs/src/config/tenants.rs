//! Policies that name many databases, and the stores and roots that each of those has for itself.

use rowsweep_core::{Error, Result, stays_inside};

use super::{Config, Settings};

/// In a place, it stands for the name of the database.
pub(crate) const EACH: &str = "{database}";

/// `*` stands for anything.
fn matches(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let (Some(start), Some(end)) = (parts.next(), parts.next_back()) else { return pattern == name };
    let middle = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    middle.and_then(|middle| parts.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

/// A place as it is for one database.
pub(crate) fn for_database(place: &str, database: Option<&str>) -> Result<String> {
    match database {
        Some(name)
            if place.contains(EACH) && (name.contains(['/', '$', '?', '#', '@', '%']) || !stays_inside(name)) =>
        {
            Err(Error::usage(format!("{name:?} can't stand for {EACH}"))
                .remedy("Give the database a plain name under [databases]."))
        }
        _ => Ok(database.map_or(place.to_owned(), |name| place.replace(EACH, name))),
    }
}

impl Config {
    /// The names under `[databases]` that any of these patterns match.
    pub(crate) fn databases_like(&self, patterns: &[String]) -> Vec<&String> {
        self.databases.keys().filter(|name| patterns.iter().any(|pattern| matches(pattern.trim(), name))).collect()
    }

    /// A pattern that matches nothing is most likely mistyped.
    pub(crate) fn check_patterns(&self, patterns: &[String]) -> Result<()> {
        let unmatched = patterns.iter().find(|pattern| self.databases_like(std::slice::from_ref(pattern)).is_empty());
        match unmatched {
            Some(pattern) => Self::named(&self.databases, "database", pattern).map(drop),
            None if patterns.is_empty() => Err(Error::usage("it is empty").remedy("Name a database, or leave it out.")),
            None => Ok(()),
        }
    }

    /// The databases of a policy, or of a dataset.
    pub fn databases_of<'a>(&'a self, settings: &'a Settings) -> Vec<&'a String> {
        let own = if settings.database.is_some() || settings.databases.is_some() { settings } else { &self.defaults };
        own.databases.as_ref().map_or(Vec::from_iter(&own.database), |patterns| self.databases_like(patterns))
    }

    /// What a policy's `to` or `backend` is called for one database. A store that each has is `store:database`.
    pub(crate) fn own_place(&self, name: &str, database: Option<&str>) -> Result<String> {
        match self.stores.get(name).zip(database) {
            Some((store, database)) if store.url.contains(EACH) => Ok(format!("{name}:{database}")),
            _ => for_database(name, database),
        }
    }

    /// The store that is called so, as the file has it.
    pub(crate) fn own_store(&self, name: &str) -> Option<Result<String>> {
        self.stores.iter().filter(|(_, store)| store.url.contains(EACH)).find_map(|(own, store)| {
            let database = name.strip_prefix(own)?.strip_prefix(':')?;
            Some(
                Self::named(&self.databases, "database", database)
                    .and_then(|_| for_database(&store.url, Some(database))),
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn a_star_stands_for_anything() {
        let found = |pattern| ["a", "aa", "eu-1", "eu-1-old", "us-1"].map(|name| u8::from(matches(pattern, name)));
        let expected =
            [[1, 1, 1, 1, 1], [1, 0, 0, 0, 0], [0, 1, 0, 0, 0], [0, 0, 1, 1, 0], [0, 0, 1, 0, 1], [0, 0, 0, 1, 0]];
        assert_eq!(["*", "a", "a*a", "eu-*", "*-1", "*-*-*"].map(found), expected);
    }
}
