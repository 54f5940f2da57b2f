//! The files that a policy's rows own, and who else may own them.

use rowsweep_core::{ContentPath, DiskSpec, Error, OwnerSpec, PruneSpec, Result};

use crate::Work;
use crate::config::{Checked, Config, EACH, PolicyAction, Problem, References, Settings, for_database, real_root};
use crate::policy::Policy;

use super::Resolver;

const MOST_ORPHANS_PERCENT: f64 = 90.0;

impl Config {
    /// For a sweep that is no policy's: the tables in its database whose files are pruned, each after its policy.
    pub fn pruned(&self, database: &str) -> Result<Vec<(String, String)>> {
        Ok(self.pruned_in(database, &self.all_policies()?, References::Expand))
    }

    pub(super) fn pruned_in(&self, database: &str, all: &[Policy], references: References) -> Vec<(String, String)> {
        let pruning = all.iter().filter(|policy| policy.enabled && policy.action == PolicyAction::Prune);
        let here = pruning.filter(|policy| self.may_work_in(&policy.settings, database, references));
        here.filter_map(|policy| Some((policy.name.clone(), policy.settings.table.clone()?))).collect()
    }
}

impl Resolver<'_> {
    pub(super) fn disk(&self, above_percent: f64, owner: &OwnerSpec) -> Checked<DiskSpec> {
        let all = &self.policy.settings;
        if all.disk_path.is_none() && owner.content.iter().any(|content| content.root.contains("://")) {
            let error = Error::usage("the content is in a bucket, which does not say how full it is");
            return Err(self
                .policy
                .problem("disk_above", error.remedy("Add disk_path, a path on the volume behind the bucket.")));
        }
        self.needed(&all.completed, "completed", "disk_above")?;
        let path = all
            .disk_path
            .as_ref()
            .map(|path| self.references.apply(path))
            .transpose()
            .map_err(|error| self.policy.problem("disk_path", error))?;
        Ok(DiskSpec { above_percent, path, created: self.needed(&all.created, "created", "disk_above")? })
    }

    /// Where a database is, as far as the file says, whatever it is called.
    fn written_database(&self, name: Option<&str>) -> Option<String> {
        self.config.database_at(name?, References::Keep).ok()
    }

    /// Each dataset, with each of its databases whose files could be ours. Tenants' own roots never meet.
    fn neighbours(&self) -> impl Iterator<Item = (&String, &Settings, Option<&str>)> {
        self.config.datasets.iter().flat_map(|(name, dataset)| {
            let mut databases =
                Vec::from_iter(self.config.databases_of(dataset).into_iter().map(|own| Some(own.as_str())));
            if self.policy.settings.databases.is_some() && databases.contains(&self.tenant) {
                databases = vec![self.tenant];
            }
            databases.into_iter().map(move |database| (name, dataset, database))
        })
    }

    fn owner(&self, name: &str, dataset: &Settings, tenant: Option<&str>) -> Checked<OwnerSpec> {
        let content = dataset.content.iter().flatten().map(|content| {
            let root = real_root(&self.references.apply(&for_database(&content.root, tenant)?)?);
            if root.is_empty() {
                Err(Error::usage("the root can't be /"))
            } else {
                Ok(ContentPath { root, template: content.path.parse()? })
            }
        });
        let content =
            content.collect::<Result<_>>().map_err(|error| Problem::at(&["datasets", name, "content"], error))?;
        Ok(OwnerSpec {
            table: dataset.table.clone().unwrap_or_default(),
            content,
            content_deleted: dataset.content_deleted.clone(),
        })
    }

    /// The policy's dataset, if it has content, and every other that may name the same files.
    pub(super) fn owners(&self) -> Checked<Vec<OwnerSpec>> {
        let (dataset, name) = (&self.policy.levels[1].1, self.policy.settings.dataset.as_deref().unwrap_or_default());
        let mut owners = vec![self.owner(name, dataset, self.tenant)?];
        if owners[0].content.is_empty() {
            return Ok(Vec::new());
        }
        let is_own = dataset.content.iter().flatten().all(|content| content.root.contains(EACH));
        self.check_is_own(is_own, "content", "one database's rows would own another's files")?;
        for (other_name, other, database) in self.neighbours() {
            let owner = self.owner(other_name, other, database)?;
            let is_here = self.written_database(database) == self.written_database(self.tenant);
            if owners.contains(&owner) && is_here
                || !owner.content.iter().any(|theirs| owners[0].content.iter().any(|own| own.may_meet(theirs)))
            {
                continue;
            }
            if !is_here {
                let error =
                    Error::usage(format!("its files may be those of {other_name} too, which is in another database"));
                return Err(self
                    .policy
                    .problem("content", error.remedy("Give each a root, or a first folder, of its own.")));
            }
            owners.push(owner);
        }
        let stores = self.config.stores.keys().chain(self.all.iter().filter_map(|policy| policy.settings.to.as_ref()));
        // A SQLite file is in the same danger.
        let places = stores.chain(self.config.databases.keys()).chain(&self.policy.settings.database);
        let places = places.filter_map(|name| {
            self.config.store_at(&self.config.own_place(name, self.tenant).ok()?, self.references).ok()
        });
        for store in places.map(|place| real_root(place.trim_start_matches("sqlite://"))) {
            if let Some(content) = owners[0].content.iter().find(|content| content.may_reach(&store)) {
                return Err(self.policy.problem(
                    "content",
                    Error::usage(format!("a row could own the store or database {store} as {content}"))
                        .remedy("Keep the two apart."),
                ));
            }
        }
        Ok(owners)
    }

    pub(super) fn pruning(&self) -> Checked<Work> {
        let all = &self.policy.settings;
        let orphan_after: Vec<_> = all.content.iter().flatten().map(|content| content.orphan_after.clone()).collect();
        if orphan_after.iter().all(Option::is_none) {
            return Err(self.wrong("action", "prune needs a dataset whose content has orphan_after"));
        }
        let spec = PruneSpec {
            owners: self.owners()?,
            orphan_after,
            most_orphans_percent: all.max_orphan_percent.unwrap_or(MOST_ORPHANS_PERCENT),
        };
        Ok(Work::Prune { database: self.database()?, spec })
    }
}
