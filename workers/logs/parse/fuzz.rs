//! Fuzz targets for times, JSON and Logstash's language.

use std::sync::LazyLock;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;

use super::time::{TimeFormat, write_rfc3339};
use super::*;
use crate::workers::logs::event::Zone;
use crate::workers::logs::fuzz::{run, split};
use crate::workers::logs::log_type::LogType;

const NOW: Timestamp = Timestamp::constant(1_798_718_400, 0);

/// Any time that is read can be written, and the readers of ISO 8601 agree with jiff's.
#[test]
fn fuzz_time() {
    let seeds = [
        "dd/MMM/yyyy:HH:mm:ss Z\n01/Jan/2024:08:00:00 +0800",
        "EEE MMM d h:mm:ss.SSS a zzz yyyy\nTue Mar  5 10:00:00.5 PM NZDT 2024",
        "yyyyDDDkk'h'VV\n202436624hAsia/Tokyo",
        "ISO8601\n9999-12-30T21:59:60.123456789+01:00[Europe/Paris]",
        "UNIX_MS\n-1.7000000001235E12",
        "MMM d HH:mm:ss\nFeb 29 00:00:00",
        "AUTO\n13/03/26 10:00 CST\n01/04/26 10.00.00",
        "AUTO\n2026年3月5日 10:00 GMT+8",
    ];
    run(&seeds, |input| {
        let ((format, text), home) = (split(input), TimeZone::get("Europe/Paris").unwrap());
        let read = |format: &TimeFormat| format.read(&text, &home, NOW);
        for format in TimeFormat::new(&format).into_iter().chain([TimeFormat::Iso8601, TimeFormat::Auto(None)]) {
            let (Some(time), mut written) = (read(&format), Vec::new()) else { continue };
            write_rfc3339(&mut written, time);
            assert_eq!(str::from_utf8(&written).unwrap().parse().ok(), Some(time), "{text:?}");
            format.write(&mut written, time, &home);
            assert!(str::from_utf8(&written).is_ok());
        }
        for ours in [TimeFormat::Iso8601, TimeFormat::Auto(None)].iter().filter_map(read) {
            assert!(text.parse().ok().is_none_or(|jiffs: Timestamp| jiffs == ours), "{text:?} is read as {ours}");
        }
        let survey = TimeSurvey { zone: None, takes_any_order: true };
        survey.examine(text.lines().map(str::as_bytes), (&Zone::default(), NOW), &mut TimeFindings::default());
    });
}

/// Each event that a log type prints for some text must be a JSON object.
fn check_events(compiled: &Compiled, text: &str, input: InputFormat) {
    let mut out = Vec::new();
    Parser::new(compiled).print(text, input, false, NOW, &mut out).ok();
    for line in str::from_utf8(&out).unwrap().lines() {
        assert!(
            line.starts_with('{') && serde_json::from_str::<serde::de::IgnoredAny>(line).is_ok(),
            "{text:?} gives {line}"
        );
    }
}

fn compile(log_type: &LogType) -> Result<Compiled, crate::Problem> {
    Compiled::from_sources(log_type, &Plugins::default(), &mut Sources::stored(&log_type.files), Purpose::Print)
}

/// Puts a value together from the scanner's parts.
fn assemble(json: &str) -> Value {
    match (json::members(json), json::items(json), json::string(json)) {
        (Some(members), ..) => members.into_iter().map(|(key, value)| (key, assemble(value))).collect(),
        (_, Some(items), _) => items.map(assemble).collect(),
        (.., Some(text)) => text.into(),
        _ => json.parse().unwrap(),
    }
}

/// The scanner and the writer agree with serde_json, and no text makes an event that is not JSON.
#[test]
fn fuzz_json() {
    static LOG_TYPES: LazyLock<[Compiled; 3]> =
        LazyLock::new(|| ["json", "journal", "logfmt"].map(|name| compile(LogType::built_in(name).unwrap()).unwrap()));
    let seeds = [
        r#"{"a":[1,-2.5e3,null,{"b":true}],"message":"é\n\ud83d\ude00 \u001b[0m","a":NaN}"#,
        r#" {"time" : "2026-03-05 10:00:00", "instant":{"epochSecond":1772704800}, "":[[]]}"#,
        r#"{"MESSAGE":[104,105],"PRIORITY":"3","_PID":"7","__REALTIME_TIMESTAMP":"1772704800000000"}"#,
        r#"ts=2026-03-05T10:00:00Z msg="a \"b\" \x41" n=-1.5 ok=true"#,
    ];
    run(&seeds, |input| {
        let (text, mut written) = (json::lossy(input), Vec::new());
        json::write_string(&mut written, &text);
        assert_eq!(serde_json::from_slice::<String>(&written).unwrap(), text);
        assert!(json::replace_scalars(&text, |scalar, _| Some(scalar.to_owned())).is_none_or(|same| same == text));
        match (json::object(&text), text.parse::<Value>()) {
            (Ok(object), Ok(expected)) => assert_eq!(assemble(object), expected),
            // The scanner leaves numbers as they are written, however large.
            (Ok(_), Err(error)) => assert!(error.to_string().starts_with("number out of range"), "{text:?}: {error}"),
            (Err(reject), Ok(value)) => {
                assert!(!value.is_object() || reject.detail.contains("deep"), "{text:?}: {reject}")
            }
            (Err(_), Err(_)) => {}
        }
        LOG_TYPES
            .iter()
            .for_each(|compiled| check_events(compiled, &compiled.clean((*text).into()), InputFormat::Text));
    });
}

/// A pipeline is refused with the place of its fault, or makes valid events of any line.
#[test]
fn fuzz_logstash() {
    let seeds = [
        "GET 12\ninput { file { codec => multiline { pattern => '^ ' what => previous } type => a } } output { stdout {} }",
        "GET 12\nfilter { grok { match => { message => '%{WORD:[a][b]} %{INT:n:int}' } } if [n] >= 5 and [a][b] =~ /G/ { drop {} } }",
        "a=1 b=é\nfilter { kv {} if ![c] or [a] not in ['1', 2] { mutate { rename => { a => '[x][0]' } gsub => [b, '(.)', '\\1'] } } else { split { field => b } } }",
        "{\"a\":[1,{\"b\":\"2026\"}]}\nfilter { json { source => message } date { match => ['[a][1][b]', yyyy] add_tag => '%{+yyyy} %{a}' } # c\n}",
        "1,\"b c\" d\nfilter { csv { columns => [a, b] } dissect { mapping => { message => '%{?k},%{&k->} %{+b}' } } fingerprint { source => a } }",
        "10.0.0.1 a%20b\nfilter { urldecode {} translate { source => message dictionary => { '^1' => \"${X:y}\" } regex => true } prune { whitelist_names => ['^m'] } }",
    ];
    run(&seeds, |input| {
        let (line, pipeline) = split(input);
        let files = [("t.conf".to_owned(), pipeline.clone())].into();
        match compile(&LogType { logstash: Some("t.conf".into()), files, ..LogType::default() }) {
            Ok(compiled) => [InputFormat::Text, InputFormat::Json]
                .into_iter()
                .for_each(|input| check_events(&compiled, &line, input)),
            Err(problem) => assert!(problem.message.contains("t.conf"), "{pipeline:?}: {problem}"),
        }
    });
}
