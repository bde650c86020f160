use serde_json::json;

use super::{events, parse, parsed};
use crate::support::Scratch;

#[tokio::test]
async fn captures_are_what_logstash_gives() {
    for (pattern, line, expected) in [
        ("%{WORD:[a][b]} %{WORD:[a][c]} %{WORD:d.e}", "x y z", json!({"a": {"b": "x", "c": "y"}, "d.e": "z"})),
        ("%{INT:n:int} %{INT:n:int}", "so 1 2", json!({"n": [1, 2]})),
        (
            "%{NOTSPACE:a:int} %{NOTSPACE:b:int} %{NOTSPACE:c:float}",
            "12.7ms - .5e1x",
            json!({"a": 12, "b": 0, "c": 5.0}),
        ),
        ("%{INT:big:int}", "9007199254740993", json!({"big": 9_007_199_254_740_993_i64})),
        (r"(?<[@metadata][id]>\h+)-(?<n:int>\d)", "beef-7", json!({"@metadata": {"id": "beef"}, "n": 7})),
        ("a%{DATA:[empty][too]}b(?:%{INT:absent})?", "ab", json!({})),
        (r"%{CODE:first=[A-Z]{2}\d} %{CODE:second}", "AB1 CD2", json!({"first": "AB1", "second": "CD2"})),
        ("%{PATH:path}", "at /var/log/日志.log", json!({"path": "/var/log/日志.log"})),
        ("(?<first>.)(?<rest>.*)", "é😀", json!({"first": "é", "rest": "😀"})),
        ("%{WORD:} %{INT:n:int }", "so 1", json!({"n": 1})),
        ("%{WORD:[user][name?]} 100%{2}", "bo 100%%", json!({"user": {"name": "bo"}})),
    ] {
        assert_eq!(parsed(&["--grok", pattern], line).await, json!([expected]), "{pattern}");
    }
}

#[tokio::test]
async fn the_first_pattern_that_matches_wins() {
    let found = parsed(&["--grok", "^%{INT:number}$", "--grok", "%{WORD:word}"], "12\nabc\n").await;
    assert_eq!(found, json!([{"number": "12"}, {"word": "abc"}]));
}

#[tokio::test]
async fn dictionaries_as_editors_save_them_lie_over_the_built_in_one() {
    let scratch = Scratch::new();
    scratch.write("patterns/a", "\u{feff}ORDER o-%{INT}\r\n\r\n  # a comment\r\nWORD never\r\n");
    scratch.write("patterns/b", "WORD\t[a-z-]+");
    let directory = scratch.join("patterns");
    let arguments = ["--grok", "^%{ORDER:order} %{WORD:state}$", "--patterns", directory.to_str().unwrap()];
    let found = parsed(&arguments, "\u{feff}o-1 on-hold\r\n\r\no-2 paid").await;
    assert_eq!(found, json!([{"order": "o-1", "state": "on-hold"}, {"order": "o-2", "state": "paid"}]));
}

#[tokio::test]
async fn a_runaway_match_fails_alone_and_says_so() {
    let input = format!("/{}! END\n{}", "a".repeat(60), "/a/b END\n".repeat(1000));
    let ran = parse(&["--grok", r"^(?<path>(/([\w.-]+)*)+) END"], input).await;
    ran.refused(1, &["line 1: match budget exceeded"]);
    assert_eq!(ran.stdout.lines().count(), 1000);
}

#[tokio::test]
async fn the_patterns_after_a_runaway_one_are_still_tried() {
    let (runaway, input) = (r"^(/([\w.-]+)*)+ END", format!("/{}! END", "a".repeat(60)));
    assert_eq!(parsed(&["--grok", runaway, "--grok", "%{WORD:last}$"], input.clone()).await, json!([{"last": "END"}]));
    parse(&["--grok", runaway, "--grok", "^b"], input).await.refused(1, &["match budget exceeded: pattern 1"]);
}

#[tokio::test]
async fn bytes_that_are_not_text_cost_no_line() {
    let ran = parse(&["--grok", "%{GREEDYDATA:text}"], b"a\xff\xe4\nc\x00\"\\\nb\n".as_slice()).await;
    assert_eq!(events(&ran), json!([{"text": "a\u{fffd}\u{fffd}"}, {"text": "c\0\"\\"}, {"text": "b"}]));
}

#[tokio::test]
async fn a_number_past_64_bits_is_refused_and_not_rounded() {
    parse(&["--grok", "%{INT:n:int}"], "99999999999999999999").await.refused(1, &["bad value", "`n`"]);
}

#[tokio::test]
async fn bad_patterns_are_refused_with_their_cause() {
    let scratch = Scratch::new();
    let doubling: String = (0..40).map(|level| format!("X{level} %{{X{0}}}%{{X{0}}}\n", level + 1)).collect();
    let chain: String = (0..100).map(|level| format!("Y{level} %{{Y{}}}\n", level + 1)).collect();
    let dictionary = scratch.write("patterns", format!("A a%{{B}}\nB %{{A}}\n{doubling}X40 x\n{chain}Y100 y"));
    for (pattern, words) in [
        ("%{IPORHSOT:ip}", "did you mean %{IPORHOST}?"),
        ("%{A}", "refers to itself: A -> B -> A"),
        ("%{X0}", "limit of 256 KiB"),
        ("%{Y0}", "more than 64 deep"),
        ("%{WORD:my field}", "is malformed"),
        ("took (%{INT:ms}", "never closed"),
        ("%{WORD:a} %{WORD:[a][b]}", "`a` cannot both"),
    ] {
        parse(&["--grok", pattern, "--patterns", &dictionary], "").await.refused(2, &[words]);
    }
}

#[tokio::test]
async fn an_explanation_blames_the_piece_at_fault() {
    let scratch = Scratch::new();
    let dictionary = scratch.write("patterns", "STATE (?:paid|open) \n");
    for (pattern, line, words) in [
        ("^%{STATE:state}", "paid", "expected a space, in %{STATE:state}"),
        (r"(?<q>')a\k<q> %{INT:n}", "'a' x", "expected `%{INT:n}`"),
        (r"^\d{,3} %{INT:n}", "12 x", "expected `%{INT:n}`"),
        ("^none|{id=%{INT:n}}", "{id=x}", "expected `%{INT:n}`"),
    ] {
        parse(&["--explain", "--grok", pattern, "--patterns", &dictionary], line).await.refused(1, &[words]);
    }
}
