//! `${NAME}` in the configuration, which is how secrets stay out of it.

use rowsweep_core::{Error, ErrorKind, Result};

/// What to do with `${NAME}`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum References {
    /// For checks, which must not depend on who makes them.
    Keep,
    Expand,
}

fn substitute(text: &str, value_of: impl Fn(&str) -> Result<String>) -> Result<String> {
    let (mut whole, mut rest) = (String::new(), text.trim());
    while let Some((before, after)) = rest.split_once("${") {
        let is_name =
            |(name, _): &(&str, &str)| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let (name, after) =
            after.split_once('}').filter(is_name).ok_or_else(|| Error::usage("a reference must be like ${NAME}"))?;
        whole += &(before.to_owned() + &value_of(name)?);
        rest = after;
    }
    Ok(whole + rest)
}

impl References {
    pub fn apply(self, text: &str) -> Result<String> {
        substitute(text, |name| match self {
            Self::Keep => Ok(format!("${{{name}}}")),
            Self::Expand => std::env::var(name).ok().filter(|value| !value.trim().is_empty()).ok_or_else(|| {
                Error::new(ErrorKind::Unavailable, format!("the variable {name} is not set"))
                    .remedy("Set it wherever rowsweep runs.")
            }),
        })
    }
}

/// A password that is the same whatever the variables hold stands in the file.
pub(super) fn check_for_secret(url: &str) -> Result<()> {
    let options = |filling: &str| rowsweep_db::parse_url(&substitute(url, |_| Ok(filling.to_owned()))?, "path");
    let (first, second) = (options("1")?, options("2")?);
    match first.iter().any(|(name, value)| is_secret(name) && second.get(name) == Some(value)) {
        true => Err(Error::usage("it holds a password, and the catalog keeps no secrets")
            .remedy("Write ${NAME} in its place, and set that variable.")),
        false => Ok(()),
    }
}

/// Of a URL's options.
pub(crate) fn is_secret(name: &str) -> bool {
    name.to_lowercase().contains("password")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_reference_may_stand_for_a_password() {
        for url in
            ["${URL}", "postgresql://me:${SECRET}@db:${PORT}/shop", "mysql://me@db/shop", "s3://bucket/a", "/srv/a:b@c"]
        {
            assert!(check_for_secret(url).is_ok(), "{url}");
        }
        for url in [
            "postgresql://me:1@db",
            "postgresql://${USER}:hunter2@${HOST}",
            "mysql://db/shop?password=x",
            "mysql://db/shop?Password=x",
            "postgresql://db/shop?sslpassword=x",
            "smtp://a:$B@c",
            "${A B}",
        ] {
            assert!(check_for_secret(url).is_err(), "{url}");
        }
    }
}
