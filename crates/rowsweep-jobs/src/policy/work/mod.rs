//! Turns a policy into the work that flags would describe.

mod content;
mod places;
mod sweep;

use bytesize::ByteSize;
use rowsweep_core::{Action, Error, ExpireScope, ExpireSpec, Result, SnapshotSpec};

use rowsweep_engine::TransferSpec;

use super::{Policy, span_of};
use crate::config::{Checked, Config, EACH, Figure, PolicyAction, Problem, References, for_database};
use crate::{Destination, Work};

pub(super) fn parse_size(size: &Figure) -> Result<u64> {
    let size = size.to_string();
    size.trim()
        .parse::<ByteSize>()
        .map(|size| size.0)
        .map_err(|_| Error::usage(format!("{size:?} is not a size")).remedy("Write it like \"10MB\" or \"512KiB\"."))
}

impl Config {
    /// Each database of a policy, or `None` alone if it has none.
    pub(crate) fn tenants<'a>(&'a self, policy: &'a Policy) -> Vec<Option<&'a str>> {
        let names = self.databases_of(&policy.settings);
        if names.is_empty() { vec![None] } else { names.into_iter().map(|name| Some(name.as_str())).collect() }
    }

    pub(crate) fn resolve(
        &self,
        policy: &Policy,
        tenant: Option<&str>,
        all: &[Policy],
        references: References,
    ) -> Checked<Vec<Work>> {
        Resolver { config: self, all, policy, tenant, references }.work()
    }
}

#[derive(Clone, Copy)]
struct Resolver<'a> {
    config: &'a Config,
    all: &'a [Policy],
    policy: &'a Policy,
    /// The name of the database.
    tenant: Option<&'a str>,
    references: References,
}

impl Resolver<'_> {
    fn wrong(&self, key: &str, message: impl Into<String>) -> Problem {
        self.policy.problem(key, Error::usage(message))
    }

    /// The value of a key that `reason`, another key, can't do without.
    fn needed(&self, value: &Option<String>, key: &str, reason: &str) -> Checked<String> {
        value.clone().ok_or_else(|| self.wrong(reason, format!("it needs the key {key}")))
    }

    fn snapshot(&self) -> Checked<Work> {
        let all = self.policy.settings.clone();
        let (table, target) = (self.needed(&all.table, "table", "")?, self.other_database(&all.to, "to")?);
        let (delete, set) = (all.delete.unwrap_or_default(), all.set.unwrap_or_default());
        let names_each = |texts: &[String]| texts.iter().any(|text| text.contains(EACH));
        if self.policy.shares_its_target() && !(names_each(&set) && (delete.is_empty() || names_each(&delete))) {
            let error = Error::usage("one database's rows would replace another's");
            return Err(self.policy.problem("to", error.remedy(format!("Put {EACH} in `to` or `into`. Or add set = \"tenant={EACH}\", and narrow any delete by that column."))));
        }
        let own = |texts: Vec<String>| {
            texts
                .iter()
                .map(|text| for_database(text, self.tenant))
                .collect::<Result<Vec<_>>>()
                .map_err(|error| self.policy.problem("databases", error))
        };
        let (into, delete, set) = (own(Vec::from_iter(all.into))?.pop(), own(delete)?, own(set)?);
        let tables = vec![SnapshotSpec { table, into, r#where: all.r#where, delete, set, triggers: all.triggers }];
        Ok(Work::Transfer { source: self.database()?, target, spec: TransferSpec { tables, is_refresh: false } })
    }

    fn work(&self) -> Checked<Vec<Work>> {
        let sweep = |action: Action| {
            let (database, spec) = (self.database()?, self.sweep(action)?);
            let to =
                action.archives().then(|| self.store()).transpose()?.map(|store| Destination { store, adopt: false });
            Ok(vec![Work::Sweep { database, spec, to }])
        };
        match self.policy.action {
            PolicyAction::Move => sweep(Action::Move),
            PolicyAction::Copy => sweep(Action::Copy),
            PolicyAction::Purge => sweep(Action::Purge),
            PolicyAction::PurgeContent => sweep(Action::PurgeContent),
            PolicyAction::Age => {
                let (backend, mut spec) =
                    (self.other_database(&self.policy.settings.backend, "backend")?, self.sweep(Action::Age)?);
                // The backend has the rows, and not their files.
                spec.dataset.owners.clear();
                Ok(vec![Work::Age { database: self.database()?, backend, spec }])
            }
            PolicyAction::Snapshot => self.snapshot().map(|work| vec![work]),
            PolicyAction::Expire => self.expiries(),
            PolicyAction::Prune => self.pruning().map(|work| vec![work]),
        }
    }

    fn expiries(&self) -> Checked<Vec<Work>> {
        let (all, own) = (&self.policy.settings, self.policy.own());
        let rule = self.narrowed(self.rule(span_of(&all.archive), None)?.0, &own.r#where, "archive")?;
        let spec = ExpireSpec {
            table: Some(self.needed(&all.table, "dataset, or table", "")?),
            rule,
            scope: all.dataset.clone().map_or(ExpireScope::Table, |name| ExpireScope::Dataset {
                name,
                is_whole_table: self.policy.levels[1].1.r#where.is_none(),
            }),
        };
        let fills = |other: &&Policy| {
            own.to.is_none()
                && all.dataset.is_some()
                && other.settings.dataset == all.dataset
                && other.settings.to.is_some()
                && matches!(other.own().action, Some(PolicyAction::Move | PolicyAction::Copy))
        };
        let mut stores = self
            .all
            .iter()
            .filter(fills)
            .map(|policy| Resolver { policy, ..*self }.store())
            .collect::<Checked<Vec<_>>>()?;
        stores.extend(stores.is_empty().then(|| self.store()).transpose()?);
        stores.sort();
        stores.dedup();
        Ok(stores.into_iter().map(|store| Work::Expire { store, spec: spec.clone() }).collect())
    }
}
