//! A job as the user asks for it. Flags and policy keys are these fields, by the same names.

use serde::{Deserialize, Serialize};

use crate::{DatasetSpec, Error, FilterSpec, OwnerSpec, RelationSpec, Result, parse_duration};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Move,
    Copy,
    Purge,
    /// Deletes what a copy archived.
    DeleteSource,
    /// Removes the rows' files, and stamps the rows.
    PurgeContent,
    /// Deletes what a backend has, unseen by replication.
    Age,
}

impl Action {
    pub fn deletes(self) -> bool {
        self.changes_rows() && self != Self::PurgeContent
    }

    /// If so, a row that it has dealt with is no longer due.
    pub fn changes_rows(self) -> bool {
        self != Self::Copy
    }

    pub fn archives(self) -> bool {
        matches!(self, Self::Move | Self::Copy)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Move => "move",
            Self::Copy => "copy",
            Self::Purge => "purge",
            Self::DeleteSource => "delete-source",
            Self::PurgeContent => "purge-content",
            Self::Age => "age",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub enum Triggers {
    Fire,
    Skip,
}

/// Which rows of the root table are due. The parts combine by AND.
#[derive(Debug, Clone, Default, PartialEq)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(next_help_heading = "Which rows are due"))]
pub struct RuleSpec {
    /// Rows older than this: 90d, '18 months', 7y or ISO 8601
    #[cfg_attr(feature = "clap", arg(long, value_name = "SPAN"))]
    pub older_than: Option<String>,
    /// Rows from before this date or time: 2025-01-01, '2025-01-01 12:00', 2025-01-01T12:00Z
    #[cfg_attr(feature = "clap", arg(long, value_name = "DATE"))]
    pub before: Option<String>,
    /// The column with each row's time. A number column states its unit: clock:seconds, :millis, :micros or :nanos
    #[cfg_attr(feature = "clap", arg(long, value_name = "COLUMN"))]
    pub by: Option<String>,
    /// The zone of times that state none, such as Europe/Berlin [default: UTC]
    #[cfg_attr(feature = "clap", arg(long, value_name = "ZONE"))]
    pub timezone: Option<String>,
    /// Rows that match this condition, in the database's own SQL
    #[cfg_attr(feature = "clap", arg(long = "where", value_name = "SQL", allow_hyphen_values = true))]
    pub r#where: Option<String>,
    /// Spare the newest N rows, by --by or else by key
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub keep_last: Option<u64>,
    /// Count --keep-last within each group of these columns
    #[cfg_attr(feature = "clap", arg(long, value_name = "COLUMNS"))]
    pub per: Vec<String>,
    /// Every row
    #[cfg_attr(feature = "clap", arg(long))]
    pub all: bool,
}

/// Which other rows go with a root row, and which hold it back.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(next_help_heading = "What goes with them"))]
pub struct FamilySpec {
    /// Take these rows along: CHILD[(COLUMNS)[=PARENT(COLUMNS)]] [where SQL]
    #[cfg_attr(feature = "clap", arg(long, value_name = "RELATION"))]
    pub with: Vec<String>,
    /// Let these rows hold their family back
    #[cfg_attr(feature = "clap", arg(long, value_name = "RELATION"))]
    pub keep: Vec<String>,
    /// Set these references to NULL in the rows that stay. Restore puts them back
    #[cfg_attr(feature = "clap", arg(long, value_name = "RELATION"))]
    pub detach: Vec<String>,
    /// Take along every dependent table but the root
    #[cfg_attr(feature = "clap", arg(long))]
    pub with_all: bool,
    /// What to do with the tables' own triggers
    #[cfg_attr(feature = "clap", arg(long))]
    pub triggers: Option<Triggers>,
    /// Follow just what a DELETE would cascade to.
    #[cfg_attr(feature = "clap", arg(skip))]
    #[serde(skip)]
    pub as_cascade: bool,
}

/// How hard a job may push.
#[derive(Debug, Clone, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args), command(next_help_heading = "Pace"))]
pub struct Pace {
    /// Connections that work at once [default: up to 4, as cores and schema allow]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64)))]
    pub workers: Option<u16>,
    /// Most root rows in a batch [default: batches size themselves]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..)))]
    pub batch_size: Option<u32>,
    /// Most rows a second, over all tables
    #[cfg_attr(feature = "clap", arg(long, value_name = "ROWS", value_parser = clap::value_parser!(u64).range(1..)))]
    pub max_rate: Option<u64>,
    /// Start no batch after this long. The next run goes on from there
    #[cfg_attr(feature = "clap", arg(long, value_name = "SPAN"))]
    pub max_time: Option<String>,
    /// Pause while any replica is further behind than this, or while lag can't be read
    #[cfg_attr(feature = "clap", arg(long, value_name = "SPAN"))]
    pub max_lag: Option<String>,
    /// A MySQL or MariaDB replica for --max-lag to watch [default: those that the server lists]
    #[cfg_attr(feature = "clap", arg(long, value_name = "URL", requires = "max_lag"))]
    pub replica: Vec<String>,
    /// How often to try again, with no progress in between, after locks or a lost connection [default: 10]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub retries: Option<u32>,
    /// Leave the families that raise this error, a SQLSTATE or an error number, and go on with the rest
    #[cfg_attr(feature = "clap", arg(long, value_name = "CODE", value_delimiter = ','))]
    pub skip_errors: Vec<String>,
}

impl Pace {
    pub fn check(&self) -> Result<()> {
        self.max_time.iter().chain(&self.max_lag).try_for_each(|span| parse_duration(span).map(drop))
    }
}

/// A sweep of one table.
#[derive(Debug, Clone)]
pub struct JobSpec {
    pub action: Action,
    pub table: String,
    pub rule: RuleSpec,
    pub family: FamilySpec,
    pub pace: Pace,
    pub dataset: DatasetSpec,
}

impl JobSpec {
    /// Finds what is wrong whatever the database holds.
    pub fn check(&self) -> Result<()> {
        self.rule.cutoff(jiff::Timestamp::now())?;
        self.pace.check()?;
        self.family
            .with
            .iter()
            .chain(&self.family.keep)
            .chain(&self.family.detach)
            .try_for_each(|text| text.parse::<RelationSpec>().map(drop))
    }
}

/// Deleting from the source what a copy archived.
#[derive(Debug, Clone, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct DeleteSourceSpec {
    /// The copy run, as `show` lists it [default: the most recent]
    #[cfg_attr(feature = "clap", arg(long, value_name = "ID"))]
    pub run: Option<String>,
    /// Don't first check that every row is there unchanged. Changed and new rows are archived before they go
    #[cfg_attr(feature = "clap", arg(long))]
    pub without_validation: bool,
    /// What to do with the tables' own triggers
    #[cfg_attr(feature = "clap", arg(long))]
    pub triggers: Option<Triggers>,
    #[cfg_attr(feature = "clap", command(flatten))]
    pub pace: Pace,
}

/// Loading a table of one database into another.
#[derive(Debug, Clone, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct SnapshotSpec {
    /// The source's table
    pub table: String,
    /// The target's table [default: the one of the same name]
    #[cfg_attr(feature = "clap", arg(long, value_name = "TABLE"))]
    pub into: Option<String>,
    /// Only the rows that match this condition, in the source's own SQL
    #[cfg_attr(feature = "clap", arg(long = "where", value_name = "SQL", allow_hyphen_values = true))]
    pub r#where: Option<String>,
    /// First delete the target's rows that match all of these: COLUMN OPERATOR [VALUE], with =, !=, >, <, >=, <=, in,
    /// not in, is null, not null or regex
    #[cfg_attr(feature = "clap", arg(long, value_name = "FILTER"))]
    pub delete: Vec<String>,
    /// Fill a column that only the target has
    #[cfg_attr(feature = "clap", arg(long, value_name = "COLUMN=VALUE"))]
    pub set: Vec<String>,
    /// What to do with the target's own triggers
    #[cfg_attr(feature = "clap", arg(long))]
    pub triggers: Option<Triggers>,
}

impl SnapshotSpec {
    pub fn filters(&self) -> Result<Vec<FilterSpec>> {
        self.delete.iter().map(|text| text.parse()).collect()
    }

    /// Each column, with its value.
    pub fn constants(&self) -> Result<Vec<(String, String)>> {
        let constant = |text: &String| {
            let spec = text.parse::<FilterSpec>().ok().filter(|spec| spec.operator == "=");
            spec.and_then(|spec| Some((spec.column.clone(), spec.values().ok()?.pop()?)))
                .ok_or_else(|| Error::usage(format!("{text:?} is not COLUMN=VALUE")))
        };
        self.set.iter().map(constant).collect()
    }
}

/// Removing rows from a store.
#[derive(Debug, Clone, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct ExpireSpec {
    /// The root table whose families expire [default: every one]
    pub table: Option<String>,
    #[cfg_attr(feature = "clap", command(flatten))]
    pub rule: RuleSpec,
    #[cfg_attr(feature = "clap", arg(skip))]
    pub scope: ExpireScope,
}

/// Which of a store's runs an expiry is about.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum ExpireScope {
    /// Every one. The store must have the table.
    #[default]
    Command,
    /// Every one, once the store has the table.
    Table,
    /// Those of the dataset, and if it is its whole table, those of no dataset.
    Dataset { name: String, is_whole_table: bool },
}

impl ExpireScope {
    /// Whether it takes a run of this dataset, or of none.
    pub fn covers(&self, dataset: Option<&str>) -> bool {
        match self {
            Self::Command | Self::Table => true,
            Self::Dataset { name, is_whole_table } => dataset.map_or(*is_whole_table, |other| other == name),
        }
    }
}

impl ExpireSpec {
    /// Finds what is wrong whatever the store holds.
    pub fn check(&self) -> Result<()> {
        self.rule.cutoff(jiff::Timestamp::now())?;
        let is_about_columns = self.rule.by.is_some() || self.rule.r#where.is_some() || self.rule.keep_last.is_some();
        match self.table.is_none() && is_about_columns {
            true => Err(Error::usage("--by, --where and --keep-last need the table that they are about")
                .remedy("Name it after the store.")),
            false => Ok(()),
        }
    }
}

/// Removing every trace of some rows from a store.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct EraseSpec {
    /// The table of the people to erase. The store need not have it, if it has rows that refer to it
    pub table: String,
    /// Which of them, in the SQL of `query`. By their key, this finds those whose own row is not archived too
    #[cfg_attr(feature = "clap", arg(long = "where", value_name = "SQL", allow_hyphen_values = true))]
    pub r#where: String,
    /// Also follow this relation: CHILD[(COLUMNS)[=PARENT(COLUMNS)]] [where SQL]
    #[cfg_attr(feature = "clap", arg(long, value_name = "RELATION"))]
    #[serde(default)]
    pub with: Vec<String>,
    /// Don't follow this relation
    #[cfg_attr(feature = "clap", arg(long, value_name = "RELATION"))]
    #[serde(default)]
    pub keep: Vec<String>,
}

/// Removing folders that no row owns.
#[derive(Debug, Clone)]
pub struct PruneSpec {
    /// The dataset's table first, and then any other that may name the same files.
    pub owners: Vec<OwnerSpec>,
    /// For each of the first owner's paths, how long a folder must have lain untouched. If not set, none is pruned.
    pub orphan_after: Vec<Option<String>>,
    pub most_orphans_percent: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub enum OnConflict {
    /// Leave that family in the archive
    Skip,
    /// Give the live row its archived values
    Overwrite,
}

/// Putting archived rows back.
#[derive(Debug, Clone, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
pub struct RestoreSpec {
    /// Only the rows of this table that the rule picks, with their families and the ancestors that they need
    pub table: Option<String>,
    /// What to do where a live row has an archived row's key, and other values [default: report it, and exit with 3]
    #[cfg_attr(feature = "clap", arg(long))]
    pub on_conflict: Option<OnConflict>,
    /// Put the rows' files under this folder, each under the last name of its root [default: where they were]
    #[cfg_attr(feature = "clap", arg(long, value_name = "DIR"))]
    pub files_to: Option<String>,
    /// Only the rows of this run, as `show` lists it
    #[cfg_attr(feature = "clap", arg(long, value_name = "ID"))]
    pub run: Option<String>,
    /// What to do with the tables' own triggers
    #[cfg_attr(feature = "clap", arg(long))]
    pub triggers: Option<Triggers>,
    /// Place a hold on the restored families for this long, so that no policy takes them again
    #[cfg_attr(feature = "clap", arg(long, value_name = "SPAN"))]
    pub hold: Option<String>,
    /// Also load rows whose parent is missing, as it may have been when they were archived
    #[cfg_attr(feature = "clap", arg(long))]
    pub allow_orphans: bool,
    /// How often to try again, with no progress in between, after a lost connection [default: 10]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N"))]
    pub retries: Option<u32>,
    /// Connections that work at once [default: up to 4, as cores and schema allow]
    #[cfg_attr(feature = "clap", arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=64)))]
    pub workers: Option<u16>,
    #[cfg_attr(feature = "clap", command(flatten))]
    pub rule: RuleSpec,
}

impl RestoreSpec {
    pub fn hold_until(&self) -> Result<Option<jiff::Timestamp>> {
        let end = |text: &String| {
            let end =
                jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::UTC).checked_add(crate::parse_age(text)?);
            end.map(|end| end.timestamp()).map_err(|_| Error::usage(format!("{text} from now is too far off")))
        };
        self.hold.as_ref().map(end).transpose()
    }

    /// Finds what is wrong whatever the store holds.
    pub fn check(&self) -> Result<()> {
        self.hold_until()?;
        match self.table {
            Some(_) => self.rule.cutoff(jiff::Timestamp::now()).map(drop),
            None if self.rule == RuleSpec::default() => Ok(()),
            None => Err(Error::usage("a rule needs the table that it is about")
                .remedy("Name it after the store, as in: restore archive orders --where 'id = 42'.")),
        }
    }
}
