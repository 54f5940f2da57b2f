//! What users type: spans, times, relations, filters and path templates.
#![no_main]

use jiff::tz::TimeZone;
use rowsweep_core::{FilterSpec, RelationSpec, Template, parse_age, parse_duration, parse_instant, read_time};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = (parse_age(text), parse_duration(text));
    let _ = (read_time(text, &TimeZone::UTC), parse_instant(text, &TimeZone::UTC));
    let _ = (text.parse::<RelationSpec>(), text.parse::<FilterSpec>());
    if let Ok(template) = text.parse::<Template>() {
        assert_eq!(template.to_string().parse::<Template>().ok(), Some(template));
    }
});
