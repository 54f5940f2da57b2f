//! The policy file: what it can say, how it is read, and how it differs from the last.

mod changes;
mod document;
mod foreign;
mod keys;
mod places;
mod references;
mod tenants;

use std::collections::BTreeMap;
use std::path::Path;

use rowsweep_core::{Error, Result, Triggers};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::changes::{Change, changes};
pub use self::document::Document;
pub use self::keys::json_schema;
pub(crate) use self::keys::{Level, foreign_key};
pub(crate) use self::places::real_root;
pub(crate) use self::references::{References, is_secret};
pub(crate) use self::tenants::{EACH, for_database};

/// Everything that `apply` loads. `${NAME}` references stand in it as they were written.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table of sections")]
#[schemars(title = "rowsweep policy file")]
pub struct Config {
    pub defaults: Settings,
    pub notify: Notify,
    pub databases: BTreeMap<String, Place>,
    pub stores: BTreeMap<String, Place>,
    pub datasets: BTreeMap<String, Settings>,
    pub policies: BTreeMap<String, Settings>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Notify {
    /// Whether a failed or partial job sends mail. It does if `smtp` is set, unless this is false.
    pub enabled: Option<bool>,
    /// smtp://user:${PASSWORD}@host:587, or smtps://.
    pub smtp: Option<String>,
    pub from: Option<String>,
    pub to: Option<Vec<String>>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a url")]
pub struct Place {
    /// A URL or a path. A password must be a ${NAME} reference.
    pub url: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with a root and a path")]
pub struct Content {
    /// A folder or a bucket's URL.
    pub root: String,
    /// The file or folder of one row, such as {flow_name}/{id}.
    pub path: String,
    /// How long a folder that no row owns must lie untouched before `prune` removes it.
    pub orphan_after: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PolicyAction {
    Snapshot,
    Copy,
    Move,
    Age,
    Purge,
    PurgeContent,
    Expire,
    Prune,
}

impl PolicyAction {
    pub fn name(self) -> String {
        json!(self).as_str().unwrap_or_default().to_owned()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeletionMode {
    OfflineDelete,
    OfflineDeleteWithoutValidation,
}

/// A number, or the text that stands for one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected a text or a whole number")]
pub enum Figure {
    Number(u64),
    Text(String),
}

impl std::fmt::Display for Figure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// The keys of the defaults, a dataset or a policy. `keys.rs` says which may stand where.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub struct Settings {
    /// The dataset that the policy is about, and falls back to.
    pub dataset: Option<String>,
    pub action: Option<PolicyAction>,
    /// A disabled policy does not run.
    pub enabled: Option<bool>,
    /// A name under [databases].
    pub database: Option<String>,
    /// Several of those names, in which * stands for anything. {database} in a store or a content root becomes each.
    pub databases: Option<Vec<String>>,
    /// The root table.
    pub table: Option<String>,
    /// A name under [stores], or for a snapshot under [databases].
    pub to: Option<String>,
    /// The database that keeps aged rows, by its name under [databases].
    pub backend: Option<String>,
    /// The table that a snapshot loads.
    pub into: Option<String>,
    /// Filters, all of which a row of the target must match to be deleted ahead of a snapshot.
    pub delete: Option<Vec<String>>,
    /// COLUMN=VALUE, for each column that only a snapshot's target has.
    pub set: Option<Vec<String>>,

    /// The column with the time of creation. A number column states its unit: clock:seconds.
    pub created: Option<String>,
    /// The column with the time of completion, which is NULL until then.
    pub completed: Option<String>,
    /// The column that `flow` is compared with.
    pub flow_column: Option<String>,
    /// The column that `min_bytes` is compared with.
    pub bytes: Option<String>,
    /// The column by which a row refers to its parent, which waits until its descendants are complete.
    pub parent: Option<String>,
    /// The files or folders that a row owns.
    pub content: Option<Vec<Content>>,
    /// The column that `purge-content` stamps.
    pub content_deleted: Option<String>,

    /// Relations whose rows go along.
    pub with: Option<Vec<String>>,
    /// Relations whose rows hold their family back. A policy's add to its dataset's.
    pub keep: Option<Vec<String>>,
    /// Relations whose references become NULL in the rows that stay.
    pub detach: Option<Vec<String>>,
    /// Take along every dependent table.
    pub with_all: Option<bool>,
    pub triggers: Option<Triggers>,

    /// How long rows stay in the database: from completion if the dataset has such a column, else from creation.
    pub live: Option<String>,
    /// How long rows stay in the store, or "forever".
    pub archive: Option<String>,
    /// The age at which rows and content go, complete or not, or "never".
    pub age_off: Option<String>,
    /// False turns moves into purges.
    pub archival: Option<bool>,

    /// Rows created longer ago than this.
    pub after_create: Option<String>,
    /// Rows completed longer ago than this.
    pub after_complete: Option<String>,
    pub older_than: Option<String>,
    pub before: Option<String>,
    /// The column that `older_than`, `before` and `keep_last` go by.
    pub by: Option<String>,
    /// A condition in SQL. A policy's narrows its dataset's.
    pub r#where: Option<String>,
    pub keep_last: Option<u64>,
    pub per: Option<Vec<String>>,
    /// Every row, whatever its age.
    pub all: Option<bool>,
    /// Only the rows of this flow.
    pub flow: Option<Figure>,
    /// Only rows of at least this size, such as "10MB".
    pub min_bytes: Option<Figure>,
    /// Remove content while its volume is fuller than this, in per cent.
    #[schemars(range(min = 0, max = 100))]
    pub disk_above: Option<f64>,
    /// A path on the volume behind a bucket.
    pub disk_path: Option<String>,
    /// Run delete-source after each copy.
    pub deletion_mode: Option<DeletionMode>,
    /// `prune` refuses if more of the folders than this have no row. The default is 90.
    #[schemars(range(min = 0, max = 100))]
    pub max_orphan_percent: Option<f64>,

    /// How often to run. The default is "5 minutes".
    pub frequency: Option<String>,
    /// When to run, in cron's notation.
    pub schedule: Option<String>,
    /// The zone of the schedule and the window, and of times that state none. For those, the dataset's comes first.
    pub timezone: Option<String>,
    /// The hours in which it may run, such as "01:00-05:00".
    pub window: Option<String>,

    /// How many of a run's jobs may be at work at once, over its databases and its ranges. The default is 4, or `split`.
    #[schemars(range(min = 1, max = 1000))]
    pub at_once: Option<u16>,
    /// Into how many ranges of its key a move or a purge cuts the table, each with a job of its own.
    #[schemars(range(min = 1, max = 64))]
    pub split: Option<u16>,
    #[schemars(range(min = 1, max = 64))]
    pub workers: Option<u16>,
    /// Most root rows in a batch.
    #[schemars(range(min = 1))]
    pub batch_size: Option<u32>,
    /// Most rows a second.
    #[schemars(range(min = 1))]
    pub max_rate: Option<u64>,
    pub max_time: Option<String>,
    pub max_lag: Option<String>,
    pub replica: Option<Vec<String>>,
    pub retries: Option<u32>,
    /// SQLSTATEs or error numbers whose families are left.
    pub skip_errors: Option<Vec<Figure>>,
}

/// An error, and the keys that lead to its cause.
#[derive(Debug, Clone)]
pub struct Problem {
    pub path: Vec<String>,
    pub error: Box<Error>,
}

pub type Checked<T> = Result<T, Problem>;

impl Problem {
    pub fn at(path: &[&str], error: Error) -> Self {
        Self { path: path.iter().map(|key| (*key).to_owned()).collect(), error: Box::new(error) }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        let path = rowsweep_core::words::printable(&problem.path.join("."));
        if path.is_empty() { *problem.error } else { problem.error.context(path) }
    }
}

/// As JSON, with no key for what is not set.
pub fn stated(value: &impl Serialize) -> Value {
    fn without_nulls(value: Value) -> Value {
        match value {
            Value::Object(keys) => keys
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key, without_nulls(value)))
                .collect(),
            Value::Array(items) => items.into_iter().map(without_nulls).collect(),
            Value::Number(number) => number
                .as_f64()
                .filter(|whole| number.is_f64() && whole.fract() == 0.0)
                .map_or(json!(number), |whole| json!(whole as i64)),
            other => other,
        }
    }
    without_nulls(json!(value))
}

impl Config {
    /// Reads and checks a whole configuration. Relative paths start from `folder`.
    pub fn from_value(value: Value, folder: &Path) -> Checked<Self> {
        let mut config = keys::typed(value)?;
        places::settle(&mut config, folder)?;
        config.check().map(|()| config)
    }

    pub fn to_value(&self) -> Value {
        let mut value = stated(self);
        value.as_object_mut().into_iter().for_each(|sections| sections.retain(|_, section| *section != json!({})));
        value
    }

    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(&self.to_value())
            .map_err(|error| Error::refused(format!("could not write the policies as TOML: {error}")))
    }
}

/// What a file would make of the configuration.
pub struct Proposal {
    pub config: Config,
    /// What the user should know about how the file was read.
    pub notes: Vec<String>,
}

impl Document {
    /// A policy file replaces `current`. Another tool's export changes only the policies that it names.
    pub fn propose(&self, current: &Config, dataset: Option<&str>) -> Result<Proposal> {
        let proposal = foreign::import(&self.value, current, dataset).unwrap_or_else(|| match dataset {
            Some(_) => Err(Problem::at(&[], Error::usage("--dataset is only for policies that DeltaFi exported"))),
            // Such as what a failed command left behind its `>`.
            None if self.value == json!({}) && !self.is_json => Err(Problem::at(
                &[],
                Error::usage("it is empty").remedy("To remove every policy, apply a file that says [policies]."),
            )),
            None => Config::from_value(self.value.clone(), &self.folder)
                .map(|config| Proposal { config, notes: Vec::new() }),
        });
        proposal.map_err(|problem| self.locate(problem))
    }
}
