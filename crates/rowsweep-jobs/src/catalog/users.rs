//! Who may use the console and the API. No secret is kept, only its hash.

use argon2::{Argon2, PasswordHasher, PasswordVerifier};
use jiff::{SignedDuration, Timestamp};
use rowsweep_core::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Catalog, Row, Write, params};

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
    /// One that is not known may do the least.
    pub fn named(name: &str) -> Self {
        Self::ALL.into_iter().find(|role| role.name() == name).unwrap_or(Self::Viewer)
    }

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

fn user(row: &Row) -> Result<User> {
    let (name, role, has_password): (String, String, bool) = (row.get(0)?, row.get(1)?, row.get(2)?);
    Ok(User { name, role: Role::named(&role), has_password })
}

fn hash(secret: &str) -> [u8; 32] {
    blake3::hash(secret.as_bytes()).into()
}

fn password_hash(password: &str) -> Result<String> {
    let hashed = Argon2::default().hash_password(password.as_bytes());
    hashed.map(|hash| hash.to_string()).map_err(|error| Error::refused(format!("could not hash the password: {error}")))
}

impl Catalog {
    /// The path, on the console's address, that signs a user in once.
    pub fn sign_in_path(&self, name: &str) -> Result<String> {
        Ok(format!("/sign-in?code={}", self.issue(name, Credential::Link)?))
    }

    pub fn users(&self) -> Result<Vec<User>> {
        self.read(|catalog| catalog.rows(&format!("{USER} ORDER BY name"), &[])?.iter().map(user).collect())
    }

    /// Adds a user, or gives one another role.
    pub fn save_user(&self, name: &str, role: Role) -> Result<()> {
        if name.is_empty() || name.len() > 100 || name.trim() != name || name.contains(char::is_control) {
            return Err(Error::usage("a user's name is one line of up to 100 bytes, with no space around it"));
        }
        let sql = "INSERT INTO users VALUES (?1, ?2, NULL) ON CONFLICT (name) DO UPDATE SET role = excluded.role";
        self.write(Write::Durable, |catalog| catalog.execute(sql, params![name, role.name()]))
    }

    pub fn remove_user(&self, name: &str) -> Result<()> {
        let removed = self.write(Write::Durable, |catalog| {
            catalog.execute("DELETE FROM credentials WHERE user_name = ?1", params![name])?;
            catalog.rows("DELETE FROM users WHERE name = ?1 RETURNING 1", params![name])
        })?;
        if removed.is_empty() { Err(no_such_user(name)) } else { Ok(()) }
    }

    /// Returns the new secret. A link or a token takes the place of the user's last.
    pub fn issue(&self, name: &str, kind: Credential) -> Result<String> {
        let (secret, now) = ([(); 2].map(|()| uuid::Uuid::new_v4().simple().to_string()).concat(), Timestamp::now());
        let expires_at = now.as_microsecond() + kind.lifetime().as_micros() as i64;
        let issued = self.write(Write::Light, |catalog| {
            let stale =
                "DELETE FROM credentials WHERE expires_at < ?1 OR user_name = ?2 AND kind = ?3 AND kind <> 'session'";
            catalog.execute(stale, params![now.as_microsecond(), name, kind.name()])?;
            catalog.rows(
                "INSERT INTO credentials SELECT ?1, ?2, name, ?3 FROM users WHERE name = ?4 RETURNING 1",
                params![hash(&secret), kind.name(), expires_at, name],
            )
        })?;
        if issued.is_empty() { Err(no_such_user(name)) } else { Ok(secret) }
    }

    pub fn holder(&self, secret: &str, kind: Credential) -> Result<Option<User>> {
        let sql =
            format!("{USER} JOIN credentials ON user_name = name WHERE hash = ?1 AND kind = ?2 AND expires_at > ?3");
        let values = params![hash(secret), kind.name(), Timestamp::now().as_microsecond()];
        let holder = self.read(|catalog| catalog.rows(&sql, values)?.first().map(user).transpose())?;
        let Some(user) = holder.as_ref().filter(|_| kind == Credential::Link) else { return Ok(holder) };
        // Of two who come with one link, only the first finds it to remove.
        if !self.revoke(secret)? {
            return Ok(None);
        }
        self.write(Write::Durable, |catalog| {
            catalog.execute("DELETE FROM credentials WHERE user_name = ?1 AND kind = 'session'", params![user.name])?;
            catalog.execute("UPDATE users SET password_hash = NULL WHERE name = ?1", params![user.name])
        })
        .map(|()| holder)
    }

    /// Returns whether there was such a secret.
    pub fn revoke(&self, secret: &str) -> Result<bool> {
        self.write(Write::Durable, |catalog| {
            Ok(!catalog.rows("DELETE FROM credentials WHERE hash = ?1 RETURNING 1", params![hash(secret)])?.is_empty())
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
                "DELETE FROM credentials WHERE user_name = ?1 AND kind <> 'token' AND hash <> ?2",
                params![name, hash(own)],
            )?;
            catalog.execute("UPDATE users SET password_hash = ?1 WHERE name = ?2", params![hashed, name])
        })
    }

    /// It takes as long for a name that nobody has.
    pub fn is_password(&self, name: &str, password: &str) -> Result<bool> {
        let sql = "SELECT password_hash FROM users WHERE name = ?1";
        match self.read(|catalog| catalog.column::<Option<String>>(sql, params![name]))?.pop().flatten() {
            Some(hashed) => Ok(Argon2::default().verify_password(password.as_bytes(), hashed.as_str()).is_ok()),
            None => password_hash(password).map(|_| false),
        }
    }
}

fn no_such_user(name: &str) -> Error {
    Error::refused(format!("there is no user {name}")).remedy("`rowsweep user list` lists them.")
}
