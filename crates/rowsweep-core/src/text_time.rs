//! Reads the times that applications keep as text. Comparing that text would make any number, and any date written
//! day first, look older than every cutoff.

use jiff::fmt::temporal::Pieces;
use jiff::tz::TimeZone;

/// Microseconds from 1970, if the text is clearly a time. `zone` is that of one that states none.
pub fn read_time(text: &str, zone: &TimeZone) -> Option<i64> {
    // The dashes make the text sort by date, which lets an index narrow the search.
    if !matches!(text.as_bytes(), [b'0'..=b'9', _, _, _, b'-', _, _, b'-', ..]) {
        return None;
    }
    let read = |text: &str| {
        let pieces = Pieces::parse(text).ok().filter(|pieces| pieces.date().year() > 1)?;
        let civil = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        match pieces.to_numeric_offset() {
            Some(offset) => offset.to_timestamp(civil).ok(),
            None => zone.to_ambiguous_timestamp(civil).later().ok(),
        }
    };
    // Sequelize, Ruby and Go put a space before the offset, and Go adds the zone's name.
    let respelled = || match text.split_whitespace().collect::<Vec<_>>()[..] {
        [date, time, "UTC"] => read(&format!("{date}T{time}Z")),
        [date, time, offset, ..] if offset.starts_with(['+', '-']) => read(&format!("{date}T{time}{offset}")),
        _ => None,
    };
    read(text).or_else(respelled).map(|instant| instant.as_microsecond())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn common_spellings_are_one_instant() {
        let berlin = TimeZone::get("Europe/Berlin").unwrap();
        for text in [
            "2018-04-05 08:00",
            "2018-04-05T06:00:00Z",
            "2018-04-05 11:30:00.0000001+05:30",
            "2018-04-05 06:00:00.000 +00:00",
            "2018-04-05 06:00:00 UTC",
            "2018-04-05 08:00:00 +0200 CEST m=+0.1",
        ] {
            assert_eq!(read_time(text, &berlin), Some(1_522_908_000_000_000), "{text}");
        }
    }

    #[test]
    fn what_is_not_clearly_a_time_is_none() {
        for text in
            ["", "05/04/2018", "20180405", "0000-00-00", "0001-01-01 00:00:00", "2018-02-30", "2018-04-05 08:00 PM"]
        {
            assert_eq!(read_time(text, &TimeZone::UTC), None, "{text}");
        }
    }
}
