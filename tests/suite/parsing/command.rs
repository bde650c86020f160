use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use flate2::write::GzEncoder;
use serde_json::json;

use super::{events, parse, parsed};
use crate::support::{Scratch, command};

const NUMBER: [&str; 2] = ["--grok", "^%{INT:n:int}$"];

fn numbers(count: usize) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn threads_keep_the_order_of_events() {
    let ran = parse(&[&NUMBER[..], &["--threads", "4"]].concat(), numbers(100_000)).await;
    assert!(ran.ok().lines().enumerate().all(|(number, line)| line == format!(r#"{{"n":{number}}}"#)));
}

#[tokio::test]
async fn a_line_that_fails_is_named_and_the_rest_are_parsed() {
    let scratch = Scratch::new();
    let (plain, zipped) = (scratch.write("a.log", "1\n\nx\n2"), scratch.write("b.log.gz", gzip("3\n")));
    let ran = parse(&[&NUMBER[..], &[&plain, &zipped]].concat(), "").await;
    ran.refused(1, &["a.log: line 3: no match", "3 parsed, 0 dropped, 1 failed"]);
    assert_eq!(events(&ran), json!([{"n": 1}, {"n": 2}, {"n": 3}]));
}

#[tokio::test]
async fn files_that_cannot_be_read_are_named() {
    let scratch = Scratch::new();
    parse(&[&NUMBER[..], &["absent.log"]].concat(), "").await.refused(2, &["cannot read absent.log"]);
    let (cut, whole) = (scratch.write("cut.gz", &gzip(&numbers(1000))[..20]), scratch.write("whole.log", "7"));
    let ran = parse(&[&NUMBER[..], &[&cut, &whole]].concat(), "").await;
    ran.refused(1, &["cannot read", "cut.gz"]);
    assert!(ran.stdout.ends_with("{\"n\":7}\n"));
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let scratch = Scratch::new();
    let log = scratch.write("a.log", numbers(200_000));
    let mut child =
        command().arg("parse").args(NUMBER).arg(log).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn lines_from_a_pipe_are_parsed_as_they_come() {
    let mut child = command().arg("parse").args(NUMBER).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(b"5\n").unwrap();
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap(), r#"{"n":5}"#);
    assert!(child.wait().unwrap().success());
}

#[tokio::test]
async fn an_event_over_the_limit_is_cut_and_flagged_and_the_rest_follows() {
    let found = parsed(&["--grok", "^(?<start>a{3})"], format!("{}\naaa\n", "a".repeat(3 << 20))).await;
    let (cut, whole) = (json!({"start": "aaa", "@truncated": true}), json!({"start": "aaa"}));
    assert_eq!(found, json!([cut, cut, whole, whole]));
}

#[tokio::test]
async fn grok_reads_the_message_of_a_json_record() {
    let found = parsed(&["--grok", "a%{GREEDYDATA:rest}", "--input", "json"], r#"{"message": "a\nb", "x": 1}"#).await;
    assert_eq!(found, json!([{"rest": "\nb"}]));
}

#[tokio::test]
async fn explain_puts_a_caret_under_the_piece_that_failed() {
    let ran =
        parse(&["--explain", "--grok", r"^%{NOTSPACE:who} \[%{HTTPDATE:time}\]"], "张三 [17/Foo/2015:10:05:03 +0000]")
            .await;
    ran.refused(1, &["  张三 [17/Foo/2015:10:05:03 +0000]\n           ^ expected `%{MONTH}`, in %{HTTPDATE:time}\n"]);
}

#[tokio::test]
async fn explain_looks_inside_a_group_that_matches_in_part() {
    let pattern = r"^(?<all>(?:-|%{WORD} (\d+ %{INT:n})) (?:-|%{INT}))";
    let ran = parse(&["--explain", "--grok", pattern], "took 12 x\n- x").await;
    ran.refused(1, &["  took 12 x\n          ^ expected `%{INT:n}`\n", "  - x\n    ^ expected `(?:-|%{INT})`\n"]);
}

#[tokio::test]
async fn gzip_and_utf_16_are_known_by_their_first_bytes() {
    assert_eq!(parsed(&NUMBER, gzip("3\n")).await, json!([{"n": 3}]));
    assert_eq!(parsed(&NUMBER, b"\xff\xfe3\0\n\0".as_slice()).await, json!([{"n": 3}]));
    let compressed = zstd::encode_all(b"\xfe\xff\x003\0\n".as_slice(), 1).unwrap();
    assert_eq!(parsed(&NUMBER, compressed).await, json!([{"n": 3}]));
}

#[test]
fn a_run_that_ends_because_its_complaints_go_unread_is_no_success() {
    let scratch = Scratch::new();
    let log = scratch.write("a.log", "x\n".repeat(200_000));
    let mut child = command().arg("parse").args(NUMBER).arg(log).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stderr.take().unwrap()).read_line(&mut String::new()).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1));
}
