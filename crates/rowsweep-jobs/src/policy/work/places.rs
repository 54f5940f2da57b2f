//! The databases and stores that a policy names.

use rowsweep_core::Error;

use crate::config::{Checked, EACH, References};

use super::Resolver;

impl Resolver<'_> {
    pub(super) fn database(&self) -> Checked<String> {
        let name = self.needed(&self.tenant.map(str::to_owned), "dataset, or database and table", "")?;
        self.config.database_at(&name, self.references).map_err(|error| self.policy.problem("database", error))
    }

    pub(super) fn store(&self) -> Checked<String> {
        let name = self.needed(&self.policy.settings.to, "to, which names a store", "")?;
        let own = self.config.own_place(&name, self.tenant).map_err(|error| self.policy.problem("to", error))?;
        self.check_is_own(own != name, "to", "a store holds the archive of one database")?;
        if self.config.store_at(&own, References::Keep).is_ok_and(|store| store.contains(EACH)) {
            return Err(
                self.wrong("to", "each database has its own such store, so the policy needs database or databases")
            );
        }
        self.config.store_at(&own, self.references).map_err(|error| self.policy.problem("to", error))
    }

    /// Where a policy has many databases, some places must be each one's own.
    pub(super) fn check_is_own(&self, is_own: bool, key: &str, why: &str) -> Checked<()> {
        match is_own || self.policy.settings.databases.is_none() {
            true => Ok(()),
            false => Err(self
                .policy
                .problem(key, Error::usage(why).remedy(format!("Put {EACH} in its path, as in s3://bucket/{EACH}.")))),
        }
    }

    pub(super) fn other_database(&self, name: &Option<String>, key: &str) -> Checked<String> {
        let name = self.needed(name, &format!("{key}, which names a database"), "")?;
        self.config
            .own_place(&name, self.tenant)
            .and_then(|own| self.config.database_at(&own, self.references))
            .map_err(|error| self.policy.problem(key, error))
    }
}
