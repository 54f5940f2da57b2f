//! Connection URLs, and the option files that fill their gaps. No error here quotes a URL, which may hold a password.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use rowsweep_core::{Error, Result};

/// Connection options, by the names that the engine's own client has for them.
pub(crate) type Options = BTreeMap<String, String>;

/// Reads `scheme://user:password@host:port,…/database?name=value&…` as `user`, `password`, `host`, `port`,
/// `database_key` and the named options. A password needs no escaping unless it has a `%` or looks like options.
pub fn parse_url(url: &str, database_key: &str) -> Result<Options> {
    let rest = url.trim().split_once("://").map_or("", |(_, rest)| rest);
    let starts_options = |at: &usize| {
        let name = rest[at + 1..].split_once('=').map_or("", |(name, _)| name);
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic() || c == '_' || c == '-')
    };
    let (rest, query) = rest
        .match_indices('?')
        .map(|(at, _)| at)
        .find(starts_options)
        .map_or((rest, ""), |at| (&rest[..at], &rest[at + 1..]));
    let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (hosts, ports): (Vec<&str>, Vec<&str>) = (servers.split(','))
        .map(|server| server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, "")))
        .map(|(host, port)| (host.trim_matches(['[', ']']), port))
        .unzip();
    if ports.iter().any(|port| !port.is_empty() && port.parse::<u16>().is_err()) {
        return Err(Error::usage("the URL is not valid: its port is not a number")
            .remedy("In a password, write ? as %3F and % as %25."));
    }
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts = [("user", user), ("password", password), ("host", &hosts), ("port", &ports), (database_key, database)];
    let named = query.split('&').filter_map(|pair| pair.split_once('='));
    let given = parts.into_iter().chain(named).filter(|(_, value)| !value.trim_matches(',').is_empty());
    Ok(given
        .map(|(name, value)| (name.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned()))
        .collect())
}

/// Adds the options that are not set yet.
pub(crate) fn fill_in(options: &mut Options, more: impl IntoIterator<Item = (String, String)>) {
    more.into_iter().for_each(|(name, value)| _ = options.entry(name).or_insert(value));
}

pub(crate) fn from_environment<'a>(names: &'a [(&str, &str)]) -> impl Iterator<Item = (String, String)> + 'a {
    let set = |variable: &str| std::env::var(variable).ok().filter(|value| !value.is_empty());
    names.iter().filter_map(move |(variable, option)| Some(((*option).to_owned(), set(variable)?)))
}

pub(crate) fn in_home(name: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(name)
}

/// A file's lines, or none if there is no such file.
pub(crate) fn lines_of(path: &Path) -> Result<Vec<String>> {
    match std::fs::read(path) {
        Ok(bytes) => {
            Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().map(str::to_owned).collect())
        }
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(Error::refused(format!("could not read {}: {error}", path.display()))),
    }
}

/// The `name = value` lines under any of these `[groups]`, as they stand. A name alone has an empty value.
pub(crate) fn read_groups(path: &Path, groups: &[&str]) -> Result<Vec<(String, String)>> {
    let (mut options, mut wanted) = (Vec::new(), false);
    for line in lines_of(path)?
        .iter()
        .map(|line| line.trim())
        .filter(|line| !line.is_empty() && !line.starts_with(['#', ';', '!']))
    {
        if let Some((group, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            wanted = groups.iter().any(|name| name.eq_ignore_ascii_case(group.trim()));
        } else if wanted {
            let (name, value) = line.split_once('=').unwrap_or((line, ""));
            options.push((name.trim().to_owned(), value.trim().to_owned()));
        }
    }
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(url: &str) -> String {
        parse_url(url, "db")
            .unwrap()
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[test]
    fn passwords_may_be_escaped_or_not() {
        assert_eq!(parsed("x://me:p@s:s/w#r?d@h/shop"), "db=shop host=h password=p@s:s/w#r?d user=me");
        assert_eq!(parsed("x://me:100%25%40@h:1"), "host=h password=100%@ port=1 user=me");
        assert_eq!(parsed("x://h/shop?user=me@home&ssl-mode=a"), "db=shop host=h ssl-mode=a user=me@home");
    }

    #[test]
    fn hosts_may_be_several_or_sockets_or_absent() {
        assert_eq!(parsed("x://[::1]:1,[::2],b:3"), "host=::1,::2,b port=1,,3");
        assert_eq!(parsed("x://%2Frun%2Fdb/shop"), "db=shop host=/run/db");
        assert_eq!(parsed("x://"), "");
    }
}
