//! When a policy runs: by frequency or by cron, and only inside its window.

use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::tz::TimeZone;
use rowsweep_core::{Error, Result, RuleSpec, parse_duration};

use crate::config::Settings;

const DEFAULT_FREQUENCY: &str = "5 minutes";

enum Cadence {
    Every(Duration),
    Cron(Box<Cron>),
}

pub struct Timing {
    cadence: Cadence,
    window: Option<(Time, Time)>,
    zone: TimeZone,
    /// As the user would say it.
    pub description: String,
}

pub(super) fn parse_frequency(span: &str) -> Result<Duration> {
    Some(parse_duration(span)?)
        .filter(|every| every.as_secs() >= 1)
        .ok_or_else(|| Error::usage("it must be at least a second"))
}

pub(super) fn parse_schedule(text: &str) -> Result<Cron> {
    let wrong = |problem: &dyn std::fmt::Display| {
        Error::usage(format!("{text:?} is not a schedule: {problem}"))
            .remedy("Give minute, hour, day, month and weekday, as in \"0 2 * * *\".")
    };
    let parser = CronParser::builder()
        .year(Year::Disallowed)
        .sloppy_ranges(true)
        .fixed_time_rule(FixedTimeRule::NoWildcard)
        .build();
    let cron = parser.parse(text).map_err(|error| wrong(&error))?;
    cron.find_next_occurrence(&Timestamp::now().to_zoned_datetime(TimeZone::UTC), false)
        .map_err(|_| wrong(&"that day never comes"))?;
    Ok(cron)
}

pub(super) fn parse_window(text: &str) -> Result<(Time, Time)> {
    let time = |text: &str| {
        if text.trim() == "24:00" { Some(Time::midnight()) } else { Time::strptime("%H:%M", text.trim()).ok() }
    };
    let window = text.split_once(['-', '–']).and_then(|(opens, closes)| Some((time(opens)?, time(closes)?)));
    let is_meant = |(opens, closes): &(Time, Time)| opens != closes || text.trim().ends_with("24:00");
    window.filter(is_meant).ok_or_else(|| {
        Error::usage(format!("{text:?} is not a window"))
            .remedy("Give two different times of day, as in \"01:00-05:00\" or \"22:00-04:00\".")
    })
}

impl Timing {
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let frequency = settings.frequency.as_deref().unwrap_or(DEFAULT_FREQUENCY);
        let (cadence, when) = match &settings.schedule {
            Some(cron) => (Cadence::Cron(Box::new(parse_schedule(cron)?)), cron.clone()),
            None => (Cadence::Every(parse_frequency(frequency)?), format!("every {frequency}")),
        };
        let zone = settings.timezone.iter().filter(|_| settings.schedule.is_some() || settings.window.is_some());
        let description =
            [&when].into_iter().chain(&settings.window).chain(zone).cloned().collect::<Vec<_>>().join(", ");
        let zone = RuleSpec { timezone: settings.timezone.clone(), ..RuleSpec::default() }.zone()?;
        Ok(Self { cadence, window: settings.window.as_deref().map(parse_window).transpose()?, zone, description })
    }

    /// When it is to run next, which is `now` if it is due. However many runs were missed, one is due.
    ///
    /// `since` is when it got this schedule, and `last` when its last scheduled run began.
    pub fn next(&self, since: Timestamp, last: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
        // A clock that was set back must not stop it until it has caught up.
        let (since, last) = (since.min(now), last.filter(|last| *last <= now));
        let due = match &self.cadence {
            Cadence::Every(every) => last.map_or(Some(now), |last| last.checked_add(*every).ok())?,
            Cadence::Cron(cron) => {
                let after = Timestamp::from_second(last.map_or(since, |last| last.max(since)).as_second()).ok()?;
                cron.find_next_occurrence(&after.to_zoned_datetime(self.zone.clone()), false).ok()?.timestamp()
            }
        };
        let due = due.max(now);
        self.window.map_or(Some(due), |_| self.opening(due).map(|(opens, _)| opens.max(due)))
    }

    /// When the window closes that is open at `now`.
    pub fn deadline(&self, now: Timestamp) -> Option<Timestamp> {
        self.opening(now).map(|(_, closes)| closes)
    }

    /// The window that is open at an instant, or else the next.
    fn opening(&self, at: Timestamp) -> Option<(Timestamp, Timestamp)> {
        let (opens, closes) = self.window?;
        let instant = |day: Date, time| self.zone.to_timestamp(day.to_datetime(time)).ok();
        let on = |day: Date| {
            Some((instant(day, opens)?, instant(if closes > opens { day } else { day.tomorrow().ok()? }, closes)?))
        };
        let days = std::iter::successors(self.zone.to_datetime(at).date().yesterday().ok(), |day| day.tomorrow().ok());
        days.take(4).filter_map(on).find(|(opens, closes)| *closes > at && closes > opens)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn timing(toml: &str) -> Timing {
        Timing::new(&toml::from_str(&format!("timezone = 'Europe/Berlin'\n{toml}")).unwrap()).unwrap()
    }

    /// The first runs from an instant on, in UTC.
    fn runs(timing: &Timing, from: &str, count: usize) -> Vec<String> {
        let since: Timestamp = from.parse().unwrap();
        let runs = std::iter::successors(timing.next(since, None, since), |&last| timing.next(since, Some(last), last));
        runs.take(count).map(|run| run.strftime("%d %R").to_string()).collect()
    }

    #[test]
    fn a_time_that_the_clock_skips_or_repeats_comes_once() {
        let nightly = timing("schedule = '30 2 * * *'");
        assert_eq!(runs(&nightly, "2027-03-26T12:00Z", 3), ["27 01:30", "28 01:00", "29 00:30"]);
        assert_eq!(runs(&nightly, "2027-10-29T12:00Z", 3), ["30 00:30", "31 00:30", "01 01:30"]);
        assert_eq!(runs(&timing("schedule = '30 2,14 * * *'"), "2027-10-30T23:00Z", 2), ["31 00:30", "31 13:30"]);
        assert_eq!(
            runs(&timing("schedule = '0 * * * *'"), "2027-10-30T23:30Z", 3),
            ["31 00:00", "31 01:00", "31 02:00"]
        );
    }

    #[test]
    fn missed_runs_come_once() {
        let (nightly, at) = (timing("schedule = '0 2 * * *'"), |text: &str| text.parse::<Timestamp>().unwrap());
        let (since, now) = (at("2027-01-01T00:00Z"), at("2027-01-09T12:00:00.5Z"));
        assert_eq!(nightly.next(since, Some(at("2027-01-02T01:00Z")), now), Some(now));
        assert_eq!(nightly.next(since, Some(now), now), Some(at("2027-01-10T01:00Z")));
    }

    #[test]
    fn a_window_puts_runs_off_and_may_span_midnight() {
        let timing = timing("frequency = '2h'\nwindow = '22:00 - 1:00'");
        assert_eq!(runs(&timing, "2027-01-01T12:00Z", 3), ["01 21:00", "01 23:00", "02 21:00"]);
        assert_eq!(timing.deadline("2027-01-01T23:30Z".parse().unwrap()), "2027-01-02T00:00Z".parse().ok());
        for window in ["", "1-5", "01:00", "01:00-01:00", "25:00-26:00"] {
            assert!(parse_window(window).is_err(), "{window}");
        }
        assert!(parse_schedule("0 0 30 2 *").unwrap_err().message.contains("never comes"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_next_run_is_inside_the_window_and_within_two_days(opens in 0..24, length in 1..24, day in prop::sample::select(vec![1_806_100_000, 1_824_850_000]), second in 0..200_000i64) {
            let timing = timing(&format!("window = '{opens}:00-{}:00'", (opens + length) % 24));
            let now = Timestamp::from_second(day + second).unwrap();
            let next = timing.next(now, None, now).unwrap();
            prop_assert!(next >= now && next.as_second() - now.as_second() < 2 * 86_400 && timing.deadline(next).unwrap() > next);
            prop_assert!((i32::from(timing.zone.to_datetime(next).hour()) + 24 - opens) % 24 < length);
        }
    }
}
