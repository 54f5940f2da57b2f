//! Who may use the console and the API. No secret is kept, only its hash.

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use jiff::{SignedDuration, Timestamp};
use rowsweep_core::{Error, Result};
use rusqlite::{OptionalExtension, Row, params};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Catalog, Write};

const USER: &str = "SELECT name, role, password_hash IS NOT NULL FROM users";

/// Each may do what the one before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    Operator,
    Admin,
}

impl Role {
    pub const ALL: [Self; 3] = [Self::Viewer, Self::Operator, Self::Admin];

    pub fn name(self) -> &'static str {
        ["viewer", "operator", "admin"][self as usize]
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct User {
    pub name: String,
    pub role: Role,
    pub has_password: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Credential {
    /// It works once, and clears the user's password and sessions, which is how a forgotten one is replaced.
    Link,
    Session,
    Token,
}

impl Credential {
    fn name(self) -> &'static str {
        ["link", "session", "token"][self as usize]
    }

    pub fn lifetime(self) -> SignedDuration {
        SignedDuration::from_hours([24, 12, 100 * 365 * 24][self as usize])
    }
}

fn user(row: &Row) -> rusqlite::Result<User> {
    let (name, role, has_password): (String, String, bool) = row.try_into()?;
    Ok(User {
        name,
        role: Role::ALL.into_iter().find(|known| known.name() == role).unwrap_or(Role::Viewer),
        has_password,
    })
}

fn hash(secret: &str) -> [u8; 32] {
    blake3::hash(secret.as_bytes()).into()
}

fn password_hash(password: &str) -> Result<String> {
    let hashed = Argon2::default().hash_password(password.as_bytes());
    hashed.map(|hash| hash.to_string()).map_err(|error| Error::refused(format!("could not hash the password: {error}")))
}

impl Catalog {
    pub fn users(&self) -> Result<Vec<User>> {
        self.read(|catalog| catalog.prepare(&format!("{USER} ORDER BY name"))?.query_map([], user)?.collect())
    }

    /// Adds a user, or gives one another role.
    pub fn save_user(&self, name: &str, role: Role) -> Result<()> {
        if name.is_empty() || name.len() > 100 || name.trim() != name || name.contains(char::is_control) {
            return Err(Error::usage("a user's name is one line of up to 100 bytes, with no space around it"));
        }
        let sql = "INSERT INTO users VALUES (?, ?, NULL) ON CONFLICT DO UPDATE SET role = excluded.role";
        self.write(Write::Durable, |catalog| catalog.execute(sql, [name, role.name()]).map(drop))
    }

    pub fn remove_user(&self, name: &str) -> Result<()> {
        let removed = self.write(Write::Durable, |catalog| {
            catalog.execute("DELETE FROM credentials WHERE user_name = ?", [name])?;
            catalog.execute("DELETE FROM users WHERE name = ?", [name])
        })?;
        if removed > 0 { Ok(()) } else { Err(no_such_user(name)) }
    }

    /// Returns the new secret. A link or a token takes the place of the user's last.
    pub fn issue(&self, name: &str, kind: Credential) -> Result<String> {
        let (secret, now) = ([(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat(), Timestamp::now());
        let expires_at = now.as_microsecond() + kind.lifetime().as_micros() as i64;
        let issued = self.write(Write::Light, |catalog| {
            let stale =
                "DELETE FROM credentials WHERE expires_at < ? OR user_name = ? AND kind = ? AND kind <> 'session'";
            catalog.execute(stale, params![now.as_microsecond(), name, kind.name()])?;
            catalog.execute(
                "INSERT INTO credentials SELECT ?, ?, name, ? FROM users WHERE name = ?",
                params![hash(&secret), kind.name(), expires_at, name],
            )
        })?;
        if issued > 0 { Ok(secret) } else { Err(no_such_user(name)) }
    }

    pub fn holder(&self, secret: &str, kind: Credential) -> Result<Option<User>> {
        let sql = format!("{USER} JOIN credentials ON user_name = name WHERE hash = ? AND kind = ? AND expires_at > ?");
        let values = params![hash(secret), kind.name(), Timestamp::now().as_microsecond()];
        let holder = self.read(|catalog| catalog.prepare_cached(&sql)?.query_row(values, user).optional())?;
        let Some(user) = holder.as_ref().filter(|_| kind == Credential::Link) else { return Ok(holder) };
        // Of two who come with one link, only the first finds it to remove.
        if !self.revoke(secret)? {
            return Ok(None);
        }
        self.write(Write::Durable, |catalog| {
            catalog.execute("DELETE FROM credentials WHERE user_name = ? AND kind = 'session'", [&user.name])?;
            catalog.execute("UPDATE users SET password_hash = NULL WHERE name = ?", [&user.name])
        })
        .map(|_| holder)
    }

    /// Returns whether there was such a secret.
    pub fn revoke(&self, secret: &str) -> Result<bool> {
        self.write(Write::Durable, |catalog| {
            Ok(catalog.execute("DELETE FROM credentials WHERE hash = ?", [hash(secret)])? > 0)
        })
    }

    /// Ends the user's links and sessions, but for `own`.
    pub fn set_password(&self, name: &str, password: &str, own: &str) -> Result<()> {
        if !(12..=1000).contains(&password.chars().count()) {
            return Err(Error::usage("a password has from 12 to 1,000 characters"));
        }
        let hashed = password_hash(password)?;
        self.write(Write::Durable, |catalog| {
            catalog.execute(
                "DELETE FROM credentials WHERE user_name = ? AND kind <> 'token' AND hash <> ?",
                params![name, hash(own)],
            )?;
            catalog.execute("UPDATE users SET password_hash = ? WHERE name = ?", [&hashed, name]).map(drop)
        })
    }

    /// It takes as long for a name that nobody has.
    pub fn is_password(&self, name: &str, password: &str) -> Result<bool> {
        let sql = "SELECT password_hash FROM users WHERE name = ?";
        match self
            .read(|catalog| catalog.query_row(sql, [name], |row| row.get::<_, Option<String>>(0)).optional())?
            .flatten()
        {
            Some(hashed) => Ok(Argon2::default().verify_password(password.as_bytes(), hashed.as_str()).is_ok()),
            None => password_hash(password).map(|_| false),
        }
    }
}

fn no_such_user(name: &str) -> Error {
    Error::refused(format!("there is no user {name}")).remedy("`rowsweep user list` lists them.")
}
