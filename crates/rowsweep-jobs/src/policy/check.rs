//! Finds what is wrong with a configuration whatever the databases hold.

use jiff::Timestamp;
use rowsweep_core::{
    Error, FilterSpec, RelationSpec, Result, RuleSpec, Slice, SnapshotSpec, Template, parse_age, parse_duration,
};

use super::timing::{parse_frequency, parse_schedule, parse_window};
use super::work::parse_size;
use super::{Origin, span_of};
use crate::config::{Checked, Config, EACH, Problem, References, Settings, foreign_key};
use crate::mail::Mailer;

const LONGEST_NAME: usize = 200;

impl Config {
    pub fn check(&self) -> Checked<()> {
        self.check_values(&self.defaults, &["defaults"])?;
        for (section, named) in [("datasets", &self.datasets), ("policies", &self.policies)] {
            for (name, settings) in named {
                if name.trim() != name
                    || name.is_empty()
                    || name.len() > LONGEST_NAME
                    || name.contains(char::is_control)
                {
                    return Err(Problem::at(
                        &[section, name],
                        Error::usage("a name is one line of up to 200 bytes, with no space around it"),
                    ));
                }
                self.check_values(settings, &[section, name])?;
            }
        }
        for (name, dataset) in &self.datasets {
            for (key, is_given) in
                [("table", dataset.table.is_some()), ("database", !self.databases_of(dataset).is_empty())]
            {
                is_given
                    .then_some(())
                    .ok_or_else(|| Problem::at(&["datasets", name], Error::usage(format!("it needs the key {key}"))))?;
            }
        }
        let policies = self.all_policies()?;
        for policy in &policies {
            let own = policy.own();
            if let Some((key, action)) = own
                .action
                .filter(|_| policy.origin == Origin::Stated)
                .and_then(|action| Some((foreign_key(own, action)?, action)))
            {
                return Err(policy.problem(
                    &key,
                    Error::usage(format!("this key has no effect with action = \"{}\"", action.name())),
                ));
            }
            let dataset = &policy.levels[1].1;
            let database_key = if own.databases.is_some() { "databases" } else { "database" };
            for (key, differs) in [
                ("table", own.table.is_some() && own.table != dataset.table),
                (database_key, self.databases_of(&policy.settings) != self.databases_of(dataset)),
            ] {
                if own.dataset.is_some() && differs {
                    return Err(policy.problem(
                        key,
                        Error::usage("it differs from its dataset's").remedy("Leave it out, or add another dataset."),
                    ));
                }
            }
            for database in self.tenants(policy) {
                self.resolve(policy, database, &policies, References::Keep)?;
            }
        }
        Mailer::check(&self.notify)
    }

    /// Each key by itself.
    fn check_values(&self, own: &Settings, path: &[&str]) -> Checked<()> {
        fn each<'a, T: 'a, R>(
            values: impl IntoIterator<Item = &'a T>,
            parse: impl Fn(&'a T) -> Result<R>,
        ) -> Result<()> {
            values.into_iter().try_for_each(|value| parse(value).map(drop))
        }
        let age =
            |span: &String| RuleSpec { older_than: Some(span.clone()), ..RuleSpec::default() }.cutoff(Timestamp::now());
        let within = |value: Option<f64>, least: f64, most: f64| match value
            .is_none_or(|value| (least..=most).contains(&value))
        {
            true => Ok(()),
            false if most.is_finite() => Err(Error::usage(format!("it must be from {least} to {most}"))),
            false => Err(Error::usage(format!("it must be at least {least}"))),
        };
        let percent = |value: Option<f64>| match value.is_some_and(|value| value > 0.0 && value < 1.0) {
            true => Err(Error::usage("it is in per cent, so that is under 1%").remedy("Write 80 for 80%.")),
            false => within(value, 0.0, 100.0),
        };
        let both = Error::usage("frequency and schedule exclude each other");
        let outcomes = [
            ("database", each(&own.database, |name| self.database_at(name, References::Keep))),
            (
                "databases",
                each(&own.databases, |patterns| match own.database {
                    Some(_) => Err(Error::usage("database and databases exclude each other")),
                    None => self.check_patterns(patterns),
                }),
            ),
            ("at_once", within(own.at_once.map(f64::from), 1.0, 1000.0)),
            ("split", within(own.split.map(f64::from), 1.0, Slice::MOST.into())),
            (
                "to",
                each(own.to.iter().filter(|name| !name.contains(EACH)), |name| self.store_at(name, References::Keep)),
            ),
            (
                "backend",
                each(own.backend.iter().filter(|name| !name.contains(EACH)), |name| {
                    self.database_at(name, References::Keep)
                }),
            ),
            ("delete", each(own.delete.iter().flatten(), |text| text.parse::<FilterSpec>())),
            (
                "set",
                SnapshotSpec { set: own.set.clone().unwrap_or_default(), ..SnapshotSpec::default() }
                    .constants()
                    .map(drop),
            ),
            ("with", each(own.with.iter().flatten(), |text| text.parse::<RelationSpec>())),
            ("detach", each(own.detach.iter().flatten(), |text| text.parse::<RelationSpec>())),
            ("keep", each(own.keep.iter().flatten(), |text| text.parse::<RelationSpec>())),
            ("live", each(span_of(&own.live), age)),
            ("archive", each(span_of(&own.archive), age)),
            ("age_off", each(span_of(&own.age_off), age)),
            ("after_create", each(&own.after_create, age)),
            ("after_complete", each(&own.after_complete, age)),
            ("older_than", each(&own.older_than, age)),
            (
                "before",
                each(&own.before, |date| {
                    RuleSpec { before: Some(date.clone()), ..RuleSpec::default() }.cutoff(Timestamp::now())
                }),
            ),
            ("min_bytes", each(&own.min_bytes, parse_size)),
            ("disk_above", percent(own.disk_above)),
            ("max_orphan_percent", percent(own.max_orphan_percent)),
            ("frequency", each(&own.frequency, |span| parse_frequency(span))),
            (
                "schedule",
                each(
                    &own.schedule,
                    |cron| if own.frequency.is_some() { Err(both.clone()) } else { parse_schedule(cron) },
                ),
            ),
            ("timezone", RuleSpec { timezone: own.timezone.clone(), ..RuleSpec::default() }.zone().map(drop)),
            ("window", each(&own.window, |hours| parse_window(hours))),
            ("workers", within(own.workers.map(f64::from), 1.0, 64.0)),
            ("batch_size", within(own.batch_size.map(f64::from), 1.0, f64::INFINITY)),
            ("max_rate", within(own.max_rate.map(|rate| rate as f64), 1.0, f64::INFINITY)),
            ("max_time", each(&own.max_time, |span| parse_duration(span))),
            ("max_lag", each(&own.max_lag, |span| parse_duration(span))),
        ];
        let at =
            |keys: &[&str], outcome: Result<()>| outcome.map_err(|error| Problem::at(&[path, keys].concat(), error));
        outcomes.into_iter().try_for_each(|(key, outcome)| at(&[key], outcome))?;
        for (place, content) in own.content.iter().flatten().enumerate() {
            at(&["content", &place.to_string(), "path"], content.path.parse::<Template>().map(drop))?;
            at(&["content", &place.to_string(), "orphan_after"], each(&content.orphan_after, |span| parse_age(span)))?;
        }
        Ok(())
    }
}
