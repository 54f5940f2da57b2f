//! Which rows a policy takes, and how.

use rowsweep_core::{Action, DatasetSpec, Error, FamilySpec, JobSpec, Pace, Result, RuleSpec};

use crate::config::{Checked, Figure, PolicyAction, References};
use crate::policy::{Origin, Policy, span_of};

use super::Resolver;

use super::parse_size;
impl Resolver<'_> {
    /// The rule but for its `where`, and whether only completed rows are due. It falls back to `retention` by `usual`.
    pub(super) fn rule(&self, retention: Option<&String>, usual: Option<&String>) -> Checked<(RuleSpec, bool)> {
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
    pub(super) fn narrowed(&self, rule: RuleSpec, r#where: &Option<String>, retention: &str) -> Checked<RuleSpec> {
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

    pub(super) fn sweep(&self, action: Action) -> Checked<JobSpec> {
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
}
