use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

use crate::{Error, Result};

fn parse_span(text: &str) -> Result<Span> {
    let text = text.trim();
    let span: Span = text.parse().or_else(|_| text.to_lowercase().parse()).map_err(|_| {
        Error::usage(format!("{text:?} is not a span of time"))
            .remedy("Write it like 90d, '18 months', 7y, 30s or PT1H.")
    })?;
    if span.is_negative() {
        return Err(Error::usage(format!("the span {text:?} is negative")).remedy("Leave out the sign, or \"ago\"."));
    }
    Ok(span)
}

/// How old a row must be. A bare `m` is refused: read as minutes, it would make nearly every row due.
pub fn parse_age(text: &str) -> Result<Span> {
    let is_iso = text.trim_start().starts_with(['P', 'p']);
    if !is_iso && text.split(|c: char| !c.is_alphabetic()).any(|unit| unit.eq_ignore_ascii_case("m")) {
        return Err(Error::usage(format!("{text:?} could mean minutes or months"))
            .remedy("Write the unit out, as in '6 months' or '6 minutes'."));
    }
    parse_span(text)
}

/// How long something may take.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let exact = parse_span(text)?.to_duration(SpanRelativeTo::days_are_24_hours()).map_err(|_| {
        Error::usage(format!("{text:?} has no fixed length")).remedy("Use seconds, minutes, hours, days or weeks.")
    })?;
    Ok(exact.unsigned_abs())
}

#[cfg(test)]
mod tests {
    use jiff::ToSpan;

    use super::*;

    #[test]
    fn ages_are_read_as_people_write_them() {
        let read = [
            ("90d", 90.days()),
            ("18 Months", 18.months()),
            (" 7y", 7.years()),
            ("PT1H", 1.hour()),
            ("P6M", 6.months()),
        ];
        for (text, span) in read {
            assert_eq!(parse_age(text).unwrap().fieldwise(), span, "{text}");
        }
    }

    #[test]
    fn ambiguous_and_negative_ages_are_refused() {
        for text in ["6m", "6M", "1y 6 m"] {
            assert!(parse_age(text).unwrap_err().message.contains("minutes or months"), "{text}");
        }
        for text in ["-1d", "1 day ago", "90", "", "soon"] {
            assert!(parse_age(text).is_err(), "{text}");
        }
    }

    #[test]
    fn in_a_duration_m_is_minutes() {
        assert_eq!(parse_duration("6m").unwrap(), Duration::from_secs(360));
        assert!(parse_duration("1 month").is_err());
    }
}
