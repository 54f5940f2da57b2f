//! Turns a policy into the work that flags would describe.

use bytesize::ByteSize;
use rowsweep_core::{
    Action, ContentPath, DatasetSpec, DiskSpec, Error, ExpireScope, ExpireSpec, FamilySpec, JobSpec, OwnerSpec, Pace,
    PruneSpec, Result, RuleSpec, SnapshotSpec, ancestry,
};

use rowsweep_engine::TransferSpec;

use super::{Origin, Policy, span_of};
use crate::config::{
    Checked, Config, EACH, Figure, PolicyAction, Problem, References, Settings, for_database, real_root,
};
use crate::{Destination, Work};

const MOST_ORPHANS_PERCENT: f64 = 90.0;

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

    /// A policy's jobs in one of those, in order. Only an `expire` has several: one for each store.
    pub fn work(&self, policy: &Policy, tenant: Option<&str>) -> Result<Vec<Work>> {
        Ok(self.resolve(policy, tenant, &self.all_policies()?, References::Expand)?)
    }

    /// For a sweep that is no policy's: the tables in its database whose files are pruned, each after its policy.
    pub fn pruned(&self, database: &str) -> Result<Vec<(String, String)>> {
        Ok(self.pruned_in(database, &self.all_policies()?, References::Expand))
    }

    fn pruned_in(&self, database: &str, all: &[Policy], references: References) -> Vec<(String, String)> {
        let pruning = all.iter().filter(|policy| policy.enabled && policy.action == PolicyAction::Prune);
        let here = pruning.filter(|policy| self.may_work_in(&policy.settings, database, references));
        here.filter_map(|policy| Some((policy.name.clone(), policy.settings.table.clone()?))).collect()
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

    fn database(&self) -> Checked<String> {
        let name = self.needed(&self.tenant.map(str::to_owned), "dataset, or database and table", "")?;
        self.config.database_at(&name, self.references).map_err(|error| self.policy.problem("database", error))
    }

    fn store(&self) -> Checked<String> {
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
    fn check_is_own(&self, is_own: bool, key: &str, why: &str) -> Checked<()> {
        match is_own || self.policy.settings.databases.is_none() {
            true => Ok(()),
            false => Err(self
                .policy
                .problem(key, Error::usage(why).remedy(format!("Put {EACH} in its path, as in s3://bucket/{EACH}.")))),
        }
    }

    fn other_database(&self, name: &Option<String>, key: &str) -> Checked<String> {
        let name = self.needed(name, &format!("{key}, which names a database"), "")?;
        self.config
            .own_place(&name, self.tenant)
            .and_then(|own| self.config.database_at(&own, self.references))
            .map_err(|error| self.policy.problem(key, error))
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

    /// The rule but for its `where`, and whether only completed rows are due. It falls back to `retention` by `usual`.
    fn rule(&self, retention: Option<&String>, usual: Option<&String>) -> Checked<(RuleSpec, bool)> {
        let (all, own) = (&self.policy.settings, self.policy.own());
        let ages = [
            ("after_create", &own.after_create),
            ("after_complete", &own.after_complete),
            ("older_than", &own.older_than.clone().or(own.before.clone())),
        ];
        if let [first, second, ..] =
            ages.iter().filter(|(_, age)| age.is_some()).map(|(key, _)| *key).collect::<Vec<_>>()[..]
        {
            return Err(self.wrong(second, format!("{first} and {second} exclude each other")));
        }
        let has_own_age = ages.iter().any(|(_, age)| age.is_some());
        if own.all == Some(true) && (has_own_age || own.keep_last.is_some()) {
            return Err(self.wrong("all", "it takes every row, so it can't be combined with an age or keep_last"));
        }
        let (older_than, by) = match (&own.after_create, &own.after_complete) {
            (Some(_), _) | (_, Some(_)) if own.by.is_some() => {
                return Err(self.wrong("by", "it goes with older_than or before"));
            }
            (Some(age), _) => (Some(age.clone()), Some(self.needed(&all.created, "created", "after_create")?)),
            (_, Some(age)) => (Some(age.clone()), Some(self.needed(&all.completed, "completed", "after_complete")?)),
            _ => {
                let retention = retention.filter(|_| !has_own_age && own.all != Some(true));
                (own.older_than.as_ref().or(retention).cloned(), own.by.as_ref().or(usual).cloned())
            }
        };
        let is_timed = older_than.is_some() || own.before.is_some();
        let rule = RuleSpec {
            by: by.filter(|_| is_timed || own.keep_last.is_some()),
            older_than,
            before: own.before.clone(),
            timezone: self.policy.levels[1].1.timezone.clone().or(all.timezone.clone()),
            r#where: None,
            keep_last: own.keep_last,
            per: own.per.clone().unwrap_or_default(),
            all: false,
        };
        let only_completed = rule.by.is_some() && rule.by == all.completed;
        Ok((rule, only_completed))
    }

    /// Adds the condition. A dataset's only says which rows are its own, so it makes none due.
    fn narrowed(&self, rule: RuleSpec, r#where: &Option<String>, retention: &str) -> Checked<RuleSpec> {
        let own = self.policy.own();
        let is_selective = rule.older_than.is_some() || rule.before.is_some() || rule.keep_last.is_some();
        if !is_selective && own.r#where.is_none() && own.all != Some(true) && own.disk_above.is_none() {
            let error = Error::usage("nothing says which rows are due");
            return Err(self.policy.problem(
                "",
                error
                    .remedy(format!("Give it after_create, after_complete or where, or give its dataset {retention}.")),
            ));
        }
        let rule = RuleSpec { all: !is_selective && r#where.is_none(), r#where: r#where.clone(), ..rule };
        rule.cutoff(jiff::Timestamp::now()).map(|_| rule).map_err(|error| self.policy.problem("", error))
    }

    fn sweep(&self, action: Action) -> Checked<JobSpec> {
        let (policy, all) = (self.policy, &self.policy.settings);
        let is_age_off = policy.origin == Origin::AgeOff;
        let (rule, only_completed) = match () {
            () if is_age_off => {
                self.rule(span_of(&all.age_off), Some(&self.needed(&all.created, "created, for age_off", "")?))?
            }
            () if all.disk_above.is_some() => (self.rule(None, all.completed.as_ref())?.0, true),
            () => self.rule(span_of(&all.live), all.completed.as_ref().or(all.created.as_ref()))?,
        };
        if rule.by.is_none() && (rule.older_than.is_some() || rule.before.is_some()) {
            return Err(
                self.wrong("", "an age needs a column to go by: created or completed in the dataset, or by here")
            );
        }
        all.parent.as_ref().map(|_| self.needed(&all.completed, "completed", "parent")).transpose()?;
        let flow = |flow: &Figure| Ok((self.needed(&all.flow_column, "flow_column", "flow")?, flow.to_string()));
        let size = |size| {
            Ok((
                self.needed(&all.bytes, "bytes", "min_bytes")?,
                parse_size(size).map_err(|error| policy.problem("min_bytes", error))?,
            ))
        };
        let owners = self.owners()?;
        if action == Action::PurgeContent && (owners.is_empty() || all.content_deleted.is_none()) {
            return Err(self.wrong(
                "action",
                "purge-content needs a dataset with content, and with content_deleted, the column to stamp",
            ));
        }
        let dataset = DatasetSpec {
            name: all.dataset.clone(),
            completed: all.completed.clone().filter(|_| !is_age_off),
            only_completed,
            parent: all.parent.clone(),
            flow: all.flow.as_ref().map(flow).transpose()?,
            min_bytes: all.min_bytes.as_ref().map(size).transpose()?,
            disk: all.disk_above.map(|percent| self.disk(percent, &owners[0])).transpose()?,
            owners,
            pruned: self
                .database()
                .map(|own| self.config.pruned_in(&own, self.all, self.references))
                .unwrap_or_default(),
            slice: None,
            spared: if is_age_off { self.spared()? } else { Vec::new() },
        };
        let family = FamilySpec {
            with: all.with.clone().unwrap_or_default(),
            keep: all.keep.clone().unwrap_or_default(),
            // A dataset's is for those of its policies that can detach.
            detach: all.detach.clone().filter(|_| matches!(action, Action::Move | Action::Purge)).unwrap_or_default(),
            with_all: all.with_all == Some(true),
            triggers: all.triggers,
            as_cascade: false,
        };
        let (table, rule) = (self.needed(&all.table, "table", "")?, self.narrowed(rule, &all.r#where, "live")?);
        Ok(JobSpec { action, table, rule, family, pace: self.pace()?, dataset })
    }

    fn pace(&self) -> Checked<Pace> {
        let all = &self.policy.settings;
        let replica = all.replica.iter().flatten().map(|url| self.references.apply(url)).collect::<Result<_>>();
        Ok(Pace {
            workers: all.workers,
            batch_size: all.batch_size,
            max_rate: all.max_rate,
            max_time: all.max_time.clone(),
            max_lag: all.max_lag.clone(),
            replica: replica.map_err(|error| self.policy.problem("replica", error))?,
            retries: all.retries,
            skip_errors: all.skip_errors.iter().flatten().map(Figure::to_string).collect(),
        })
    }

    fn disk(&self, above_percent: f64, owner: &OwnerSpec) -> Checked<DiskSpec> {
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

    /// The policies that archive rows of this database before they delete them.
    fn spared(&self) -> Checked<Vec<(String, JobSpec)>> {
        let archives = |other: &&Policy| {
            other.enabled
                && (matches!(other.action, PolicyAction::Move | PolicyAction::Age)
                    || other.settings.deletion_mode.is_some())
        };
        let database = self.database()?;
        let is_here = |other: &&Policy| self.config.may_work_in(&other.settings, &database, self.references);
        let spec = |policy: &Policy| {
            Ok((policy.name.clone(), Resolver { policy, references: References::Keep, ..*self }.sweep(Action::Move)?))
        };
        self.all.iter().filter(archives).filter(is_here).map(spec).collect()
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
    fn owners(&self) -> Checked<Vec<OwnerSpec>> {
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
            let is_inside = |content: &&ContentPath| {
                let start = format!("{}/{}", content.root, content.template.prefix());
                format!("{store}/").starts_with(&start) || ancestry(&content.root).any(|above| above == store)
            };
            if let Some(content) = owners[0].content.iter().find(is_inside) {
                return Err(self.policy.problem(
                    "content",
                    Error::usage(format!("a row could own the store or database {store} as {content}"))
                        .remedy("Keep the two apart."),
                ));
            }
        }
        Ok(owners)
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

    fn pruning(&self) -> Checked<Work> {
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
