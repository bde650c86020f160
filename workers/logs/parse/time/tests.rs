use proptest::prelude::*;
use proptest::sample::select;

use super::*;

const NOW: &str = "2026-06-15T12:00:00Z";

fn read(format: &str, home: &str, text: &str, now: &str) -> Option<String> {
    let reader = TimeReader { formats: vec![TimeFormat::new(format).unwrap()], zone: zone(home).unwrap() };
    let mut out = Vec::new();
    write_rfc3339(&mut out, reader.read(text, now.parse().unwrap())?);
    String::from_utf8(out).ok()
}

#[test]
fn usual_spellings_give_the_right_instant() {
    for (format, text, expected) in [
        ("dd/MMM/yyyy:HH:mm:ss Z", "01/jan/2024:08:00:00 +0800", "2024-01-01T00:00:00Z"),
        ("yyyy-MM-dd HH:mm:ss.SSS", "2024-01-01 00:00:00.123456", "2024-01-01T00:00:00.123456Z"),
        ("yyyy-MM-dd HH:mm:ss,SSS", "2024-01-01 00:00:00,5", "2024-01-01T00:00:00.500Z"),
        ("yyyyMMddHHmmssSSS", "20240102030405006", "2024-01-02T03:04:05.006Z"),
        ("yyMMdd H:mm:ss", "071218  1:48:27", "2007-12-18T01:48:27Z"),
        ("yyyy-MM-dd hh:mm", "2024-01-01 12:30", "2024-01-01T12:30:00Z"),
        ("MMM d, yyyy h:mm:ss a", "juil. 25, 2012 12:49:46 AM", "2012-07-25T00:49:46Z"),
        ("EEE MMM dd HH:mm:ss zzz yyyy", "Mon Jul 01 08:00:00 PDT 2024", "2024-07-01T15:00:00Z"),
        ("EEE MMM dd HH:mm:ss zzz yyyy", "Mon Jul 01 08:00:00 SGT 2024", "2024-07-01T00:00:00Z"),
        ("yyyy-MM-dd HH:mm:ssZ", "2024-01-01 08:00:00 +0800", "2024-01-01T00:00:00Z"),
        ("YYYY-MM-DD HH:mm ZZZ", "2024-12-30 08:00 Asia/Tokyo", "2024-12-29T23:00:00Z"),
        ("yyyy年M月d日 H'h'", "2024年3月5日 7h", "2024-03-05T07:00:00Z"),
        ("ISO8601", "2024-01-01T08:00:00.25+08:00", "2024-01-01T00:00:00.250Z"),
        ("ISO8601", "2016-12-31 23:59:60,001 GMT", "2016-12-31T23:59:59.001Z"),
        ("ISO8601", "20240101T0800-01", "2024-01-01T09:00:00Z"),
        ("UNIX", "1700000000.5", "2023-11-14T22:13:20.500Z"),
        ("UNIX_MS", "1700000000123", "2023-11-14T22:13:20.123Z"),
        ("UNIX_US", "1700000000123456", "2023-11-14T22:13:20.123456Z"),
        ("UNIX_NS", "1700000000123456789", "2023-11-14T22:13:20.123456789Z"),
        ("AUTO", "2026-03-05 10:00:00.5 +0100 CET m=+0.1", "2026-03-05T09:00:00.500Z"),
        ("AUTO", "Thu, 05 Mar 2026 10:00:00 GMT", "2026-03-05T10:00:00Z"),
        ("AUTO", "20260305T100000Z", "2026-03-05T10:00:00Z"),
        ("AUTO", "05-MAR-26 10.00.00", "2026-03-05T10:00:00Z"),
        ("AUTO", "10/06/2026 10:00", "2026-06-10T10:00:00Z"),
        ("AUTO", "06/10/2026 10:00", "2026-06-10T10:00:00Z"),
        ("AUTO", "17/06/09 20:10:40", "2017-06-09T20:10:40Z"),
        ("AUTO", "25/03/26 20:10:40", "2026-03-25T20:10:40Z"),
        ("HH:mm:ss", "23:00:00", "2026-06-14T23:00:00Z"),
    ] {
        assert_eq!(read(format, "UTC", text, NOW).as_deref(), Some(expected), "{text}");
    }
}

#[test]
fn impossible_times_are_not_guessed_at() {
    for (format, text) in [
        ("yyyy-MM-dd", "2024-02-30"),
        ("yyyy-MM-dd", "24-02-01"),
        ("yyyy-MM-dd", "2024-02-01 and more"),
        ("ISO8601", "2024-01-01 25:00"),
        ("ISO8601", "2024-01-01 08:00 XYZ"),
        ("UNIX", "1700000000123"),
        ("AUTO", "9999999999"),
        ("AUTO", "12.5"),
        ("AUTO", "12:30"),
        ("AUTO", "2024-01-01"),
    ] {
        assert_eq!(read(format, "UTC", text, NOW), None, "{text}");
    }
}

#[test]
fn a_missing_year_is_the_latest_that_is_not_in_the_future() {
    for (text, now, expected) in [
        ("Dec 31 23:59:58", "2027-01-01T00:00:03Z", "2026-12-31T23:59:58Z"),
        ("Jan  1 00:00:01", "2026-12-31T23:59:59Z", "2027-01-01T00:00:01Z"),
        ("Mar  3 00:00:00", "2026-12-25T00:00:00Z", "2026-03-03T00:00:00Z"),
        ("Feb 29 00:00:00", NOW, "2024-02-29T00:00:00Z"),
    ] {
        assert_eq!(read("MMM d HH:mm:ss", "UTC", text, now).unwrap(), expected);
    }
}

#[test]
fn times_in_a_clock_change_are_kept() {
    for day in ["2024-10-27", "2024-03-31"] {
        assert_eq!(read("ISO8601", "Europe/Paris", &format!("{day} 02:30"), NOW).unwrap(), format!("{day}T01:30:00Z"));
    }
}

#[test]
fn a_line_that_is_read_as_it_is_written_has_its_own_one_of_a_repeated_hour() {
    for written in ["2024-10-27T00:30:00Z", "2024-10-27T01:30:00Z"] {
        assert_eq!(read("ISO8601", "Europe/Paris", "2024-10-27 02:30", written).unwrap(), written);
    }
}

#[test]
fn an_abbreviation_means_what_it_does_in_the_configured_zone() {
    let text = "2024-01-01 08:00 CST";
    assert_eq!(read("ISO8601", "Asia/Shanghai", text, NOW).unwrap(), "2024-01-01T00:00:00Z");
    assert_eq!(read("ISO8601", "GMT+8", text, NOW).unwrap(), "2024-01-01T14:00:00Z");
}

#[test]
fn a_capital_d_beside_a_month_writes_the_day_of_the_month() {
    for (format, expected) in [("YYYY-MM-DD", "2026-06-15"), ("yyyy-DDD", "2026-166"), ("MM-dd D", "06-15 166")] {
        let mut text = Vec::new();
        TimeFormat::new(format).unwrap().write(&mut text, NOW.parse().unwrap(), &TimeZone::UTC);
        assert_eq!(text, expected.as_bytes());
    }
}

#[test]
fn a_misspelt_zone_suggests_the_nearest() {
    assert!(zone("Europe/Pariss").unwrap_err().to_string().contains("Europe/Paris,"));
}

proptest! {
    #[test]
    fn what_is_written_is_read_back(millisecond in 100_000_000_000..4_000_000_000_000_i64) {
        let (time, zone) = (Timestamp::from_millisecond(millisecond).unwrap(), zone("America/St_Johns").unwrap());
        for format in ["ISO8601", "AUTO", "UNIX_MS", "EEEE d MMMM yyyy h:m:s.SSS a XXX", "yyyyDDDkkmmssSSSZ"] {
            let reader = TimeReader { formats: vec![TimeFormat::new(format).unwrap()], zone: zone.clone() };
            let mut text = Vec::new();
            reader.formats[0].write(&mut text, time, &zone);
            prop_assert_eq!(reader.read(str::from_utf8(&text).unwrap(), time), Some(time), "{}", format);
        }
    }

    #[test]
    fn reading_by_position_agrees_with_reading_by_token(
        parts in Just(vec!["dd", "HH", "mm", "ss"]).prop_flat_map(|always| {
            let others = (select(&["MM", "MMM"][..]), select(&["", "yyyy"][..]), select(&["", ".SSS", "SSSSSS"][..]));
            others.prop_map(move |(month, year, fraction)| [&always[..], &[month, year, fraction]].concat()).prop_shuffle()
        }),
        gaps in prop::array::uniform7(select(&["", " ", "/", ":", "-", ".", "'T'", "+"][..])),
        zone in select(&["", "Z", "XXX", "z"][..]),
        microsecond in 0..4_000_000_000_000_000_i64,
        (place, typo) in (any::<prop::sample::Index>(), "[0-9a :.+]?"),
    ) {
        let format: String = parts.iter().zip(gaps).flat_map(|(part, gap)| [*part, gap]).chain([zone]).collect();
        let (pattern, mut text) = (DatePattern::new(&format).unwrap(), Vec::new());
        TimeFormat::Pattern(pattern.clone()).write(&mut text, Timestamp::from_microsecond(microsecond).unwrap(), &TimeZone::UTC);
        let Some(layout) = &pattern.fixed else { return Ok(()) };
        let (mut text, at) = (String::from_utf8(text.clone()).unwrap(), place.index(text.len()));
        prop_assert!(layout.read(&text).is_some(), "{} in {}", text, format);
        text.replace_range(at..at + typo.len(), &typo);
        if let Some(parts) = layout.read(&text) {
            prop_assert_eq!(Some(parts), Scanner::new(&text).pattern(&pattern), "{} in {}", text, format);
        }
    }

    #[test]
    fn no_pattern_or_text_panics(format in "[yMdDHhmsSEaZ'é .-]{0,14}", text in "[0-9]{0,12}[0-9aPMJné .:+/-]{0,14}") {
        for format in [format.as_str(), "ISO8601", "UNIX", "AUTO"].into_iter().filter(|format| TimeFormat::new(format).is_ok()) {
            read(format, "Europe/Paris", &text, NOW);
        }
    }
}
