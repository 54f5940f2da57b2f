//! Finds the column that says how old a table's rows are, from a sample of them.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rowsweep_core::{Category, Clock, Column, Rows, Table, Unit};

/// Where the histogram's bars end, in days, and as a policy would say it. The last bar has all that is older.
pub const AGES: [(i64, &str); 5] = [(30, "30d"), (90, "90d"), (365, "1y"), (730, "2y"), (1826, "5y")];

const OF_CREATION: &str = "created create creation inserted insert added placed occurred logged recorded received sent posted submitted issued";
const OF_CHANGE: &str = "updated update modified changed last edited touched";
const OF_TIME: &str = "date time timestamp datetime ts at on clock when gmt utc epoch";
const OF_COMPLETION: &str = "closed completed finished resolved returned return end ended done";
const OF_EXPIRY: &str = "expiry expires expiration expire";
/// These times are not the row's own.
const OF_OTHERS: &str = "birth birthday dob born hire due next until expiry expires expiration expire valid deadline release released scheduled remind deleted";

/// `placedAt` and `placed_at` are both `placed` and `at`.
pub(super) fn words(name: &str) -> Vec<String> {
    let starts_word = |at: usize, c: char| c.is_uppercase() && name[..at].ends_with(char::is_lowercase);
    let spaced: String = name
        .char_indices()
        .flat_map(|(at, c)| starts_word(at, c).then_some('_').into_iter().chain(c.to_lowercase()))
        .collect();
    spaced.split(|c: char| !c.is_alphanumeric()).map(str::to_owned).collect()
}

fn is_among(column: &Column, list: &str) -> bool {
    words(&column.name).iter().any(|word| list.split(' ').any(|known| known == word))
}

pub(super) fn is_of_change(column: &Column) -> bool {
    is_among(column, OF_CHANGE)
}

/// Worth sampling.
pub(super) fn may_be_time(table: &Table, column: &Column, types_bind: bool) -> bool {
    // Such a row is of no use once it has expired.
    let has_lapsed = is_among(column, OF_EXPIRY)
        && ["session", "cache"].iter().any(|word| table.name.name.to_lowercase().contains(word));
    let name = column.name.to_lowercase();
    let is_named_so =
        [OF_CREATION, OF_CHANGE, OF_TIME, OF_COMPLETION, OF_EXPIRY].iter().any(|list| is_among(column, list))
            || ["date", "time"].iter().any(|word| name.contains(word) || column.sql_type.to_lowercase().contains(word));
    let can_be = column.kind.is_time() || is_named_so && (column.category == Category::Number || !types_bind);
    can_be
        && (has_lapsed || !is_among(column, OF_OTHERS))
        && !name.contains("birth")
        && words(&column.name).last().is_none_or(|word| word != "id" && word != "by")
}

impl Ages {
    /// As `--by` takes it.
    pub fn typed(&self) -> String {
        super::family::typed(&self.clock.column.name)
            + &self.clock.unit.map_or(String::new(), |unit| format!(":{}", unit.name()))
    }
}

/// Where it is NULL, the row is still in use.
pub(super) fn is_of_completion(column: &Column) -> bool {
    column.nullable && is_among(column, OF_COMPLETION)
}

pub(super) struct Ages {
    pub clock: Clock,
    /// The share of all rows in each bar.
    pub shares: [f64; AGES.len() + 1],
}

fn read(clock: Clock, sample: &[Rows], at: usize, now: Timestamp) -> Ages {
    const DAY: i64 = 86_400_000_000;
    let (mut shares, rows) = ([0.0; AGES.len() + 1], sample.iter().map(Rows::len).sum::<usize>().max(1));
    let times = sample
        .iter()
        .flat_map(|rows| (0..rows.len()).filter_map(|row| clock.micros(&rows.value(row, at))).collect::<Vec<_>>());
    // A number that would be a time before 1995, or far ahead, is something else.
    let days = times
        .map(|time| (now.as_microsecond() - time) / DAY)
        .filter(|&days| clock.unit.is_none() || (-366..now.as_microsecond() / DAY - 25 * 365).contains(&days));
    days.for_each(|days| shares[AGES.partition_point(|&(end, _)| end <= days)] += 1.0 / rows as f64);
    Ages { clock, shares }
}

/// Of the sampled `columns` that are `wanted`, the best. `None` if none has a time in half the rows.
pub(super) fn best(table: &Table, columns: &[Column], sample: &[Rows], wanted: fn(&Column) -> bool) -> Option<Ages> {
    let now = Timestamp::now();
    let readings = columns.iter().enumerate().filter(|(_, column)| wanted(column)).flat_map(|(at, column)| {
        let units = [None].into_iter().chain(Unit::ALL.into_iter().filter(|_| !column.kind.is_time()).map(Some));
        units.map(move |unit| read(Clock { column: column.clone(), unit, zone: TimeZone::UTC }, sample, at, now))
    });
    let dated = |ages: &Ages| ages.shares.iter().sum::<f64>();
    let merit = |ages: &Ages| {
        let column = &ages.clock.column;
        let by_name =
            f64::from(u8::from(is_among(column, OF_CREATION))) - 2.0 * f64::from(u8::from(is_of_change(column)));
        // Steps of a tenth, so that the first column wins among those that are as good.
        (10.0 * (by_name + 2.0 * dated(ages))).round() as i64
            + 5 * i64::from(table.is_indexed(std::slice::from_ref(&column.name)))
    };
    readings.filter(|ages| dated(ages) >= 0.5).collect::<Vec<_>>().into_iter().rev().max_by_key(merit)
}
