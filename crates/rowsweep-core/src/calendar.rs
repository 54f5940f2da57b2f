//! Dates and times as ISO text. Databases reach millions of years past what date libraries hold.

use std::io::Write;

pub const MICROS_PER_DAY: i64 = 86_400_000_000;
/// Days from 1970 of the years 1 to 9999, which every reader of Parquet handles.
pub const PORTABLE_DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;

/// The proleptic Gregorian year, month and day. Year 0 is 1 BC.
fn civil(days_from_1970: i64) -> (i64, i64, i64) {
    // Years that start in March put the leap day last, and 400 of them always have 146,097 days.
    let days = days_from_1970 + 719_468;
    let (era, day_of_era) = (days.div_euclid(146_097), days.rem_euclid(146_097));
    let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let months_from_march = (5 * day_of_year + 2) / 153;
    let day = day_of_year - (153 * months_from_march + 2) / 5 + 1;
    let month = (months_from_march + 2) % 12 + 1;
    (era * 400 + year_of_era + i64::from(month <= 2), month, day)
}

fn two_digits(out: &mut Vec<u8>, separator: &[u8], n: i64) {
    out.extend_from_slice(separator);
    out.extend_from_slice(&[b'0' + (n / 10) as u8, b'0' + (n % 10) as u8]);
}

/// Writes `YYYY-MM-DD`, then the time of day if given, then `suffix`, then ` BC` if it applies.
pub fn write(out: &mut Vec<u8>, days_from_1970: i64, micros_of_day: Option<i64>, suffix: &str) {
    let (year, month, day) = civil(days_from_1970);
    let shown_year = if year > 0 { year } else { 1 - year };
    if shown_year < 10_000 {
        two_digits(out, b"", shown_year / 100);
        two_digits(out, b"", shown_year % 100);
    } else {
        let _ = write!(out, "{shown_year}");
    }
    two_digits(out, b"-", month);
    two_digits(out, b"-", day);
    if let Some(micros) = micros_of_day {
        let (seconds, fraction) = (micros / 1_000_000, micros % 1_000_000);
        two_digits(out, b" ", seconds / 3600);
        two_digits(out, b":", seconds / 60 % 60);
        two_digits(out, b":", seconds % 60);
        if fraction > 0 {
            two_digits(out, b".", fraction / 10_000);
            two_digits(out, b"", fraction / 100 % 100);
            two_digits(out, b"", fraction % 100);
        }
    }
    out.extend_from_slice(suffix.as_bytes());
    if year <= 0 {
        out.extend_from_slice(b" BC");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(days: i64, micros: Option<i64>) -> String {
        let mut out = Vec::new();
        write(&mut out, days, micros, "");
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn portable_days_agree_with_jiff() {
        for days in PORTABLE_DAYS.step_by(97).chain([*PORTABLE_DAYS.end()]) {
            let date = jiff::civil::date(1970, 1, 1) + jiff::Span::new().days(days);
            assert_eq!(text(days, None), date.to_string());
        }
    }

    #[test]
    fn years_outside_them_are_spelled_as_postgres_does() {
        assert_eq!(text(PORTABLE_DAYS.start() - 1, Some(3_723_000_040)), "0001-12-31 01:02:03.000040 BC");
        assert_eq!(text(PORTABLE_DAYS.end() + 1, None), "10000-01-01");
    }
}
