//! Logs as their producers write them, with a log type and without one.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{events, parse, parsed};
use crate::support::{Scratch, command, run};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    text: String,
    #[serde(default)]
    has: BTreeMap<String, Value>,
    time: Option<String>,
}

fn cases() -> BTreeMap<String, Vec<Case>> {
    toml::from_str(include_str!("layouts.toml")).unwrap()
}

#[tokio::test]
async fn each_stock_layout_gives_its_fields_and_its_time() {
    let mut faults = Vec::new();
    for (log_type, cases) in cases() {
        let log: String = cases.iter().map(|case| case.text.replace('\n', "\r\n") + "\r\n").collect();
        let found = parsed(&["--log-type", &log_type], log).await;
        assert_eq!(found.as_array().unwrap().len(), cases.len(), "{found:#}");
        for (Case { text, has, time }, event) in cases.iter().zip(found.as_array().unwrap()) {
            let is_on_time =
                time.as_ref().is_none_or(|time| event["@timestamp"].as_str().unwrap_or("").ends_with(time));
            if !is_on_time || has.iter().any(|(field, value)| event[field] != *value) {
                faults.push(format!("{text}\n    gives {event}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// What `hotseat parse` says of each log, when it is given no log type.
async fn recognized(logs: &[Vec<u8>]) -> Vec<String> {
    let scratch = Scratch::new();
    let files: Vec<_> =
        logs.iter().enumerate().map(|(index, log)| scratch.write(&format!("{index}.log"), log)).collect();
    let ran = parse(&files.iter().map(String::as_str).collect::<Vec<_>>(), "").await;
    let said = |file: &String| {
        let rest = ran.stderr.lines().find_map(|line| Some(line.split_once(file)?.1));
        rest.unwrap_or_default().trim_start_matches(" as ").trim_start_matches(": ").to_owned()
    };
    files.iter().map(said).collect()
}

#[tokio::test]
async fn each_stock_layout_is_recognised() {
    let cases = cases();
    let all: Vec<_> = cases.iter().flat_map(|(name, cases)| cases.iter().map(move |case| (name, &case.text))).collect();
    let found = recognized(&all.iter().map(|(_, text)| text.as_bytes().to_vec()).collect::<Vec<_>>()).await;
    let wrong: Vec<_> = all.iter().zip(&found).filter(|((name, _), found)| !found.starts_with(*name)).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn recognition_goes_by_most_lines_and_knows_what_is_not_text() {
    let java = "2026-03-05 10:00:00,123 INFO [main] c.e.App - größe\n";
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect();
    let logs: [(Vec<u8>, &str); 10] = [
        (format!("  ____\n / ___|\n:: Spring Boot ::\n{}", java.repeat(2)).into(), "java"),
        (format!("{java}{}", "[2026-03-05 10:00:00] other\n".repeat(3)).into(), "text"),
        (format!("{java}{}", "plain words\n".repeat(9)).into(), "text"),
        (format!("cut\":1}}\n{}", "{\"a\":1}\n".repeat(20_000)).into(), "json"),
        (format!("\0\0\0{java}{}{java}{java}", "\0".repeat(900)).into(), "java"),
        (utf16(java), "java"),
        (encoding_rs::GBK.encode("启动\n停止\n").0.into(), "text"),
        ("2026/03/05 10:00:00 NZDT up\n".into(), "text"),
        ([&b"\x07\0\0\0pts/0"[..], &[0; 28], b"root", &[0; 300]].concat().repeat(9), "it is not text"),
        ([&b"app.log"[..], &[0; 250], b"ustar", &[0; 250], java.repeat(999).as_bytes()].concat(), "it is not text"),
    ];
    let found = recognized(&logs.each_ref().map(|(log, _)| log.clone())).await;
    assert!(found.iter().zip(&logs).all(|(found, (_, expected))| found.starts_with(expected)), "{found:#?}");
}

#[tokio::test]
async fn text_takes_every_line_and_does_not_take_prose_for_a_time_or_a_level() {
    let long = "[a] 1 ".repeat(100_000);
    let log =
        format!("the key expires 2030-01-01 00:00:00 or an error follows\n2026-02-30 10:00:00 no such day\n{long}\n");
    let found = parsed(&[], log).await;
    assert_eq!(found[0], json!({"message": "the key expires 2030-01-01 00:00:00 or an error follows"}));
    assert_eq!([&found[1]["message"], &found[2]["message"]], ["no such day", &long]);
}

#[tokio::test]
async fn an_access_line_that_is_cut_inside_a_quoted_field_does_not_parse() {
    let line = r#"10.0.0.1 - - [05/Mar/2026:10:00:00 +0100] "GET /a HTTP/1.1" 200 5 "http://a/" "curl/8" "1.1.1.1""#;
    let cuts = (1..line.len()).map(|end| &line[..end]).filter(|cut| cut.matches('"').count() % 2 == 1);
    let ran = parse(&["--log-type", "nginx-access"], cuts.map(|cut| format!("{cut}\n")).collect::<String>()).await;
    assert_eq!((ran.status, events(&ran)), (1, json!([])));
}

#[tokio::test]
async fn a_time_with_no_zone_is_the_hosts_unless_the_log_type_names_one() {
    let scratch = Scratch::new();
    let definitions = scratch.write("types.toml", "[logTypes.utc]\nextends = 'json'\ntimestamp.zone = 'UTC'");
    for (arguments, line, expected) in [
        (&["--log-type", "nginx-error"][..], "2026/03/05 18:00:00 [error] 7#7: a", "2026-03-05T10:00:00Z"),
        (&[], r#"{"time":"2026-03-05 18:00:00"}"#, "2026-03-05T10:00:00Z"),
        (&[], "2026-03-05 18:00:00 CST [7] LOG:  up", "2026-03-05T10:00:00Z"),
        (&[], "05/03/2025 18:00:00 up", "2025-03-05T10:00:00Z"),
        (&["--definitions", &definitions, "--log-type", "utc"], r#"{"ts":"2026-03-05 18:00"}"#, "2026-03-05T18:00:00Z"),
    ] {
        let mut command = command();
        command.env("TZ", "Asia/Shanghai").arg("parse").args(arguments);
        assert_eq!(events(&run(command, line).await)[0]["@timestamp"], expected, "{line}");
    }
}

#[tokio::test]
async fn a_time_keeps_its_year_and_its_zone_however_they_are_written() {
    let lines = [
        "Tue Mar  5 10:00:00 PM UTC 2024 up",
        "Wed Mar  6 01:00:00 +03 2024 up",
        "Wed Mar  6 03:30:00 AM +0530 2024 up",
        "Tue  5 Mar 22:00:00 GMT 2024 up",
        "Tue 05 Mar 2024 07:00:00 PM -03 up",
        "Tue Mar 5 23:00:00 2024 +0100 up",
        "Mar  5 22:00:00.000 UTC 2024: up",
        "Mar  6 06:00:00 2024 up",
        "Tue Mar  5 17:00:00 America/New_York 2024 up",
        "2024-03-05 17:00:00 America/New_York up",
        "2024-03-05 19:00:00 America/Argentina/Buenos_Aires up",
        "2024-03-05T23:00:00[Europe/Paris] up",
        "[2024-03-06 11:00:00 NZDT] up",
        "2024-03-06 00:00:00 SAST up",
        "2024-03-05 1:00 p.m. AKST up",
        "2024-03-06 00:00:00 GMT+2 up",
        "2024-03-05 23:00:00 GMT +0100 up",
        "2024-03-05 22:00:00 (UTC) up",
        "2024-03-06 06:00:00 CST up",
    ];
    let java =
        ["2024-03-05 17:00:00,000 EST INFO [main] a.App - up", "03/05/24 10:00:00.000 PM UTC INFO [main] a.B - up"];
    for (arguments, lines) in
        [(&["--log-type", "text"][..], &lines[..]), (&[], &java[..1]), (&["--log-type", "java"], &java[1..])]
    {
        let mut command = command();
        command.env("TZ", "Asia/Shanghai").arg("parse").args(arguments);
        let log = lines.join("\n").replace("03/05/24", "03/05/24 10:00:00 PM UTC INFO a.B - up\n03/25/24");
        let found = events(&run(command, log).await);
        for (number, line) in lines.iter().enumerate() {
            assert_eq!(
                [&found[number]["@timestamp"], &found[number]["message"]],
                ["2024-03-05T22:00:00Z", "up"],
                "{line}"
            );
        }
    }
}

#[tokio::test]
async fn text_knows_every_abbreviation_in_use_and_says_when_it_guesses() {
    let mut meanings = BTreeMap::<_, BTreeMap<_, _>>::new();
    for name in jiff::tz::db().available() {
        for day in ["2024-01-15T00:00:00Z", "2024-07-15T00:00:00Z"] {
            let time = day.parse::<jiff::Timestamp>().unwrap().in_tz(name.as_str()).unwrap();
            let (word, line) = (time.strftime("%Z").to_string(), time.strftime("%F %T %Z up\n").to_string());
            if word.starts_with(char::is_alphabetic) && name.as_str().contains('/') {
                meanings.entry(word).or_default().insert(time.offset(), (line, day));
            }
        }
    }
    let cases =
        Vec::from_iter(meanings.iter().flat_map(|(word, all)| all.values().map(move |case| (word, all.len(), case))));
    let ran =
        parse(&["--log-type", "text"], cases.iter().map(|(.., (line, _))| line.as_str()).collect::<String>()).await;
    assert!(ran.stderr.contains("AST names several time zones, and is read as UTC-04"), "{}", ran.stderr);
    for ((word, meanings, (_, day)), event) in cases.iter().zip(events(&ran).as_array().unwrap()) {
        let is_right = if *meanings > 1 { event["ambiguous_zone"] == **word } else { event["@timestamp"] == *day };
        assert!(is_right && event["message"] == "up", "{word}: {event}");
    }
}

#[tokio::test]
async fn one_file_has_one_order_of_dates_and_a_guess_is_said() {
    for (line, dates, last, warning) in [
        ("DATE 10:00:00 up", "13/03/2025 01/04/2025", "2025-04-01", ""),
        ("DATE 10:00:00 INFO [main] c.e.App - up", "13/03/25 01/04/25", "2025-04-01", ""),
        ("DATE 10:00:00 INFO [main] c.e.App - up", "17/06/09", "2017-06-09", "are read year first"),
        (r#"{"time":"DATE 10:00:00"}"#, "13/03/2025 01/04/2025", "2025-04-01", ""),
        ("DATE 10:00:00 up", "01/04/2025", "2025-01-04", "whether the day or the month comes first"),
        ("DATE 10:00:00 up", "02/05/2025 03/05/2025 01/31/2025 04/05/2025", "2025-05-04", "the day or the month"),
    ] {
        let ran = parse(&[], dates.split(' ').map(|date| line.replace("DATE", date) + "\n").collect::<String>()).await;
        assert_eq!(
            events(&ran).as_array().unwrap().last().unwrap()["@timestamp"],
            format!("{last}T10:00:00Z"),
            "{dates}"
        );
        assert!(ran.stderr.contains(warning) && ran.stderr.contains("warning") != warning.is_empty(), "{}", ran.stderr);
    }
}

#[tokio::test]
async fn a_containers_zone_is_the_one_that_agrees_with_its_runtime() {
    let scratch = Scratch::new();
    let definitions = scratch.write("types.toml", "[logTypes.app]\nextends = 'java'\ncontainer = true");
    let cases = [
        ("10:00:00", "10:00"),
        ("18:00:00", "10:00"),
        ("04:30:00", "10:00"),
        ("17:40:00", "09:40"),
        ("09:40:00", "09:40"),
        ("09:00:00Z", "09:00"),
    ];
    let line = |(written, _)| format!("2026-03-05T10:00:00.4Z stdout F 2026-03-05 {written} INFO [main] a.B - up\n");
    let mut command = command();
    command.env("TZ", "Asia/Shanghai").args(["parse", "--definitions", &definitions, "--log-type", "app"]);
    let found = events(&run(command, cases.map(line).concat()).await);
    for (number, (written, time)) in cases.into_iter().enumerate() {
        assert_eq!(found[number]["@timestamp"], format!("2026-03-05T{time}:00Z"), "{written}");
    }
    let undated = "2026-03-05T10:00:00.4Z stdout F 18:00:00.000 [main] INFO a.B - up\n";
    let found = events(&parse(&["--definitions", &definitions, "--log-type", "app"], undated).await);
    assert_eq!(found[0]["@timestamp"], "2026-03-05T10:00:00Z");
}

#[tokio::test]
async fn a_trace_with_no_log_line_before_it_is_one_event() {
    for (log_type, trace, field, expected) in [
        ("java", "java.io.IOException: full\n\tat a.B.c(B.java:1)", "exception", "java.io.IOException"),
        ("python", "Traceback (most recent call last):\n  File \"a.py\"\nKeyError: 1", "exception", "KeyError"),
        ("go", "goroutine 1 [running]:\nmain.main()", "stack_trace", "goroutine 1 [running]:\nmain.main()"),
        ("text", "KeyError: 1\n  at a", "message", "KeyError: 1\n  at a"),
    ] {
        let found = parsed(&["--log-type", log_type], trace).await;
        assert_eq!((found.as_array().unwrap().len(), &found[0][field]), (1, &json!(expected)), "{found}");
    }
}
