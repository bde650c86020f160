//! The limits that the other tests do not reach, and the explanations that are rationed.

use std::process::Stdio;

use super::{morphline, parse, parsed};
use crate::support::{Scratch, command, hotseat};

#[tokio::test]
async fn a_pattern_may_have_only_so_many_captures_and_repeats() {
    let found = parsed(&["--grok", &"(?<a>a)".repeat(2000)], "a".repeat(2000)).await;
    assert_eq!(found[0]["a"].as_array().unwrap().len(), 2000);
    parse(&["--grok", &"(?<a>a)".repeat(2001)], "").await.refused(2, &["more than 2000 captures"]);
    parse(&["--grok", "a{1,65535}"], "a").await.ok();
    parse(&["--grok", "a{1,65536}"], "").await.refused(2, &["at most 65535"]);
}

#[tokio::test]
async fn a_dictionary_directory_that_holds_itself_is_refused() {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(".", scratch.join("again")).unwrap();
    let ran = parse(&["--grok", "a", "--patterns", scratch.path().to_str().unwrap()], "").await;
    ran.refused(2, &["nested more than 16 deep"]);
}

#[tokio::test]
async fn a_stored_field_may_be_twenty_deep() {
    let scratch = Scratch::new();
    let check = async |depth| {
        let table = format!("logTypes.shop.grok = ['%{{WORD:{}}}']", "[a]".repeat(depth));
        hotseat(&["check", &scratch.write("types.toml", table)]).await
    };
    check(20).await.ok();
    check(21).await.refused(2, &["at most 20 deep"]);
}

#[tokio::test]
async fn a_morphline_file_is_limited_in_size_and_in_substitutions() {
    let scratch = Scratch::new();
    let many: String = (0..5001).map(|number| format!("b{number}: ${{a}}\n")).collect();
    for (text, words) in [("#".repeat(5 << 20), "limit of 4 MiB"), (format!("a: 1\n{many}"), "5000 in number")] {
        hotseat(&["check", &scratch.write("big.conf", text)]).await.refused(2, &[words]);
    }
}

#[tokio::test]
async fn the_longest_morphline_runs_on_any_thread() {
    let scratch = Scratch::new();
    let file = morphline(&scratch, &"{tryRules.rules: [{}]},".repeat(1000));
    let line = format!("{}\n", "a".repeat(100_000));
    assert_eq!(parse(&["--morphline", &file, "--threads", "4"], line.repeat(16)).await.ok().lines().count(), 16);
}

#[tokio::test]
async fn a_record_is_limited_in_values_and_in_text() {
    let scratch = Scratch::new();
    for commands in [
        r#"{addValues.message: "@{message}"},"#,
        r#"{setValues.copy: "@{message}@{message}"}, {setValues.message: "@{copy}"},"#,
    ] {
        let ran = parse(&["--morphline", &morphline(&scratch, &commands.repeat(40))], "x").await;
        ran.refused(1, &["over a limit", "100000 values and 64 MiB"]);
    }
}

#[test]
fn one_event_may_make_only_so_many_bytes_of_records() {
    let scratch = Scratch::new();
    let commands = format!("{{setValues.{}: 1}}, {}", "a".repeat(100_000), "{loadSolr {}},".repeat(700));
    let arguments = ["parse", "--morphline", &morphline(&scratch, &commands), &scratch.write("a.log", "x")];
    let output = command().args(arguments).stdout(Stdio::null()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("may make 64 MiB of records"), "{output:?}");
}

#[tokio::test]
async fn only_the_first_twenty_failures_are_explained() {
    let ran = parse(&["--explain", "--grok", r"^a\d"], "ab\n".repeat(25)).await;
    ran.refused(1, &["25 failed; the first 20 are explained"]);
    assert_eq!(ran.stderr.matches("^ expected").count(), 20);
}

/// With a search of the record for each value, this takes minutes.
#[tokio::test]
async fn a_field_of_many_values_takes_time_in_proportion() {
    let scratch = Scratch::new();
    let commands = r#"{split {inputField: message, outputField: a, separator: ","}}, {addValuesIfAbsent.b: "@{a}!"}"#;
    let line: String = (0..45_000).map(|number| format!("{},", number % 40_000)).collect();
    let found = parsed(&["--morphline", &morphline(&scratch, commands)], line).await;
    assert_eq!((found[0]["b"].as_array().unwrap().len(), found[0]["b"][39_999].as_str()), (40_000, Some("39999!")));
}

#[tokio::test]
async fn values_that_share_their_text_count_at_their_full_size() {
    let scratch = Scratch::new();
    let copies = r#"{addValues.message: "@{message}"},"#.repeat(16);
    for last in ["", r#"{setValues.all: "@{}"}"#, r#"{logInfo {format: "{}", args: ["@{message}"]}}"#] {
        let file = morphline(&scratch, &format!("{copies} {last}"));
        let ran = parse(&["--morphline", &file], format!("{}\n", "a".repeat(500_000))).await;
        ran.refused(1, &["over a limit", "64 MiB"]);
    }
}

#[tokio::test]
async fn the_copies_of_a_record_are_limited() {
    let scratch = Scratch::new();
    let split = r#"{split {inputField: message, outputField: a, separator: ","}},"#;
    let file = morphline(&scratch, &format!("{split} {}", "{tryRules.rules: [{}]},".repeat(500)));
    parse(&["--morphline", &file], "a,".repeat(5000)).await.refused(1, &["copies may hold 1000000 values"]);
}

#[tokio::test]
async fn lines_that_multiply_are_printed_whole_and_in_order() {
    let scratch = Scratch::new();
    let commands = format!("{{setValues.a: {}}}, {{readJson {{}}}}", "a".repeat(10_000));
    let log: String = (0..12).map(|line| format!("{}\n", format!("{line} ").repeat(100))).collect();
    let found = parsed(&["--morphline", &morphline(&scratch, &commands), "--threads", "3"], log).await;
    let lines = found.as_array().unwrap().iter().map(|event| event["_attachment_body"].as_u64().unwrap());
    assert!(lines.eq((0..1200).map(|index| index / 100)));
}
