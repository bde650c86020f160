use serde_json::{Value, json};

use super::{events, morphline, parse, parsed};
use crate::support::{Ran, Scratch};

async fn run(commands: &str, record: &Value) -> Ran {
    let scratch = Scratch::new();
    parse(&["--morphline", &morphline(&scratch, commands), "--input", "json"], record.to_string()).await
}

/// Each case is commands, a record, and the records that they make of it.
async fn check(cases: &[(&str, Value, Value)]) {
    for (commands, record, expected) in cases {
        let ran = run(commands, record).await;
        assert_eq!((ran.status, &events(&ran)), (0, expected), "{commands}: {}", ran.stderr);
    }
}

fn body(text: &str) -> Value {
    json!({"_attachment_body": text})
}

#[tokio::test]
async fn readers_cut_an_attachment_into_records() {
    check(&[
        (
            r##"{readLine {ignoreFirstLine: true, commentPrefix: "#"}}"##,
            body("head\r\na\r\n\n#no\nb"),
            json!([{"message": "a"}, {"message": "b"}]),
        ),
        (r#"{readMultiLine {regex: "\\s.*"}}"#, body("a\r\n b\nc"), json!([{"message": "a\n b"}, {"message": "c"}])),
        (
            r#"{readMultiLine {regex: ".*;", negate: true, what: next}}"#,
            body("a\nb;\nc;"),
            json!([{"message": "a\nb;"}, {"message": "c;"}]),
        ),
        (r#"{readCSV {columns: [a, "", c]}}"#, body(" 1 ,2,,4\r\n"), json!([{"a": "1", "c": "", "column3": "4"}])),
        (
            r#"{readCSV {columns: [a, b], separator: ";", quoteChar: "'"}}"#,
            body("'x;\n''y''';2\n3;''"),
            json!([{"a": "x;\n'y'", "b": "2"}, {"a": "3", "b": ""}]),
        ),
        (
            r#"{readJson {}}, {extractJsonPaths.paths {id: /id, tags: "/list[]/tag", all: /o, none: /x/y}}"#,
            body(r#"{"id": 1, "list": [{"tag": "a"}, {"tag": "b"}], "o": {"p": [true, null]}} {"id": "2"}"#),
            json!([{"id": 1, "tags": ["a", "b"], "all": true}, {"id": "2"}]),
        ),
        (
            "{readJson {}}, {extractJsonPaths {flatten: false, paths.o: /o}}",
            body("{\"o\": {\n\"p\": 1}}"),
            json!([{"o": {"p": 1}}]),
        ),
    ])
    .await;
}

#[tokio::test]
async fn text_is_split_replaced_and_translated() {
    check(&[
        (
            r#"{split {inputField: a, outputFields: [x, "", z], separator: ".", limit: 3}}"#,
            json!({"a": "1 .2.3.4"}),
            json!([{"a": "1 .2.3.4", "x": "1", "z": "3.4"}]),
        ),
        (
            r#"{split {inputField: a, outputField: p, separator: "[;&]", isRegex: true}}
               {splitKeyValue {inputField: p, outputFieldPrefix: "/"}}, {removeFields.whitelist: ["glob:/*"]}"#,
            json!({"a": "k = 1;;k=2=3&empty="}),
            json!([{"/k": ["1", "2=3"]}]),
        ),
        (
            r#"{findReplace {field: a, pattern: "(?<l>[a-z])(\\d)", replacement: "$2${l}\\$", isRegex: true}}"#,
            json!({"a": "a1é b2"}),
            json!([{"a": "1a$é 2b$"}]),
        ),
        (
            r#"{findReplace {field: a, pattern: ".", replacement: "$", replaceFirst: true}}"#,
            json!({"a": "1.2.3"}),
            json!([{"a": "1$2.3"}]),
        ),
        (
            "{translate {field: a, dictionary {1: one, 2: 20}, fallback: other}}",
            json!({"a": [1, "2", "3"]}),
            json!([{"a": ["one", 20, "other"]}]),
        ),
        ("{toString {field: a, trim: true}}", json!({"a": [5, " b "]}), json!([{"a": ["5", "b"]}])),
    ])
    .await;
}

#[tokio::test]
async fn expressions_keep_types_and_multiply_values() {
    check(&[
        (
            r#"{setValues {b: "@{a}", c: "@{a}/@{a}", d: [7], e: 7, f: "x@{no}"}}"#,
            json!({"a": [1, 2], "f": "old"}),
            json!([{"a": [1, 2], "b": [1, 2], "c": ["1/1", "1/2", "2/1", "2/2"], "d": 7, "e": "7"}]),
        ),
        ("{addValues {a: x}}, {addValuesIfAbsent {a: [x, y]}}", json!({"a": "x"}), json!([{"a": ["x", "x", "y"]}])),
        (r#"{setValues {b: new, a: "@{b}"}}"#, json!({"b": "old"}), json!([{"a": "old", "b": "new"}])),
        (
            r#"{setValues {all: "@{}"}}"#,
            json!({"b": [1, 2], "a": "x"}),
            json!([{"a": "x", "b": [1, 2], "all": "{a=[x], b=[1, 2]}"}]),
        ),
    ])
    .await;
}

#[tokio::test]
async fn grok_appends_and_follows_javas_rules() {
    check(&[
        (
            r#"{grok {findSubstrings: true, expressions.a: "(?<n>\\d+)"}}"#,
            json!({"a": "1 é22"}),
            json!([{"a": "1 é22", "n": ["1", "22"]}]),
        ),
        (
            r#"{grok {dictionaryString: "REST .*", expressions.a: "x %{REST:a}"}}"#,
            json!({"a": "x y"}),
            json!([{"a": ["x y", "y"]}]),
        ),
        (r#"{not.grok.expressions.a: "\\d"}"#, json!({"a": "12"}), json!([{"a": "12"}])),
    ])
    .await;
}

#[tokio::test]
async fn control_flow_has_kites_meaning() {
    let branch =
        r#"{if {conditions: [{grok.expressions.a: "(?<n>1)"}], then: [{setValues.t: y}], else: [{dropRecord {}}]}}"#;
    let rules =
        "{tryRules.rules: [{commands: [{setValues {r: 1, s: 1}}]}, {commands: [{setValues.r: 2}]}]}, {equals.r: 2}";
    check(&[
        (branch, json!({"a": "1"}), json!([{"a": "1", "t": "y"}])),
        (branch, json!({"a": "2"}), json!([])),
        (rules, json!({}), json!([{"r": "2"}])),
        (
            "{pipe.commands: [{contains.a: [x, y]}, {equals.b: []}]}",
            json!({"a": ["y", "z"]}),
            json!([{"a": ["y", "z"]}]),
        ),
        ("{loadSolr {}}, {setValues.a: 1}, {loadSolr {}}, {setValues.a: 2}", json!({}), json!([{}, {"a": "1"}])),
    ])
    .await;
}

#[tokio::test]
async fn timestamps_are_converted_between_formats_and_zones() {
    check(&[
        ("{convertTimestamp {}}", json!({"timestamp": ["2024-01-01 12:30:00", "Sun, 06 Nov 1994 08:49:37 GMT"]}), json!([{"timestamp": ["2024-01-01T12:30:00.000Z", "1994-11-06T08:49:37.000Z"]}])),
        (
            r#"{convertTimestamp {field: t, inputFormats: [unixTimeInMillis], outputFormat: "d MMM yy HH:mm z", outputTimezone: Asia/Tokyo}}"#,
            json!({"t": 1_706_774_400_000_i64}),
            json!([{"t": "1 Feb 24 17:00 JST"}]),
        ),
    ])
    .await;
}

#[tokio::test]
async fn uris_are_taken_apart() {
    let commands = r#"{extractURIComponents {inputField: u}}, {extractURIQueryParameters {inputField: u, parameter: q, outputField: q}}
                      {removeFields.blacklist: ["literal:u", "regex:s.*Part"]}"#;
    let whole = json!({
        "scheme": "http", "authority": "me@[::1]:81", "userInfo": "me", "host": "[::1]", "port": 81, "path": "/a b",
        "query": "q=é+x&q=2", "fragment": "f", "q": ["é x", "2"],
    });
    check(&[
        (commands, json!({"u": "http://me@[::1]:81/a%20b?q=%C3%A9+x&q=2#f"}), json!([whole])),
        (commands, json!({"u": ["/p", "not valid"]}), json!([{"path": "/p", "port": -1}])),
    ])
    .await;
}

#[tokio::test]
async fn stamps_preserve_what_is_there() {
    let commands = r#"{generateUUID.prefix: "x-"}, {addCurrentTime {}}, {addLocalHost.useIP: false}, {generateUUID.field: a}
                      {logWarn {format: "saw {}!", args: ["@{a}"]}}, {logDebug.format: hidden}"#;
    let ran = run(commands, &json!({"a": "kept"})).await;
    let record = &events(&ran)[0];
    assert!(uuid::Uuid::parse_str(record["id"].as_str().unwrap().strip_prefix("x-").unwrap()).is_ok());
    assert!(record["timestamp"].as_i64() > Some(1_700_000_000_000));
    assert_eq!((record["host"].as_str(), &record["a"]), (gethostname::gethostname().to_str(), &json!("kept")));
    assert!(ran.stderr.contains("saw [kept]!") && !ran.stderr.contains("hidden"), "{ran:#?}");
}

#[tokio::test]
async fn a_record_that_fails_names_its_command_and_costs_no_other() {
    let ran = run("{readLine {}}\n{grok.expressions.message: \"\\\\d\"}", &body("1\nx\n2")).await;
    ran.refused(1, &["line 1: no match: grok at", "test.conf:2"]);
    assert_eq!(events(&ran), json!([{"message": "1"}, {"message": "2"}]));
}

#[tokio::test]
async fn rules_that_multiply_are_stopped() {
    let rules = "{tryRules {throwExceptionIfAllRulesFailed: false, rules: [{}, {}]}},".repeat(40);
    run(&format!("{rules}{{equals.a: no}}"), &json!({"a": "x"})).await.refused(1, &["1000000 rules and records"]);
}

#[tokio::test]
async fn a_logs_lines_reach_the_opening_reader_as_one_file() {
    let scratch = Scratch::new();
    let joined = morphline(&scratch, r#"{addValues.n: 1}, {readMultiLine {regex: "\\s.*", charset: GBK}}"#);
    let found = parsed(&["--morphline", &joined], encoding_rs::GBK.encode("错\n at x\nb\n").0).await;
    assert_eq!(found, json!([{"n": "1", "message": "错\n at x"}, {"n": "1", "message": "b"}]));
    let table = morphline(&scratch, "{readCSV {columns: [a], ignoreFirstLine: true}}");
    assert_eq!(parsed(&["--morphline", &table], "a\n1\n2\n").await, json!([{"a": "1"}, {"a": "2"}]));
}

#[tokio::test]
async fn no_rule_catches_a_runaway_match() {
    let rules = r#"{tryRules {catchExceptions: true, rules: [
        {commands: [{grok.expressions.a: "(/([a-z]+)*)+ END"}]}, {commands: [{dropRecord {}}]}]}}"#;
    run(rules, &json!({"a": format!("/{}! END", "a".repeat(60))})).await.refused(1, &["match budget exceeded: grok"]);
}

#[tokio::test]
async fn a_failure_after_a_rule_that_fitted_names_its_own_command() {
    let commands = "{tryRules.rules: [{commands: [{equals.timestamp: soon}]}, {commands: [{equals.a: b}]}]}
                    {convertTimestamp {}}";
    run(commands, &json!({"timestamp": "soon"})).await.refused(1, &["convertTimestamp at", "a rule that fitted"]);
    run(commands, &json!({"timestamp": "late"})).await.refused(1, &["no match: tryRules at", "no rule succeeded"]);
}

#[tokio::test]
async fn a_reader_in_any_rule_skips_only_the_header_of_what_it_reads() {
    let scratch = Scratch::new();
    let commands = r#"{tryRules {catchExceptions: true, rules: [
        {commands: [{readJson {}}, {extractJsonPaths.paths._attachment_body: /text}, {readLine.ignoreFirstLine: true}]}
        {commands: [{readCSV {columns: [a], ignoreFirstLine: true}}]}]}}"#;
    let found =
        parsed(&["--morphline", &morphline(&scratch, commands)], "head\nx\n{\"text\": \"head\\ny\"}\nz\n").await;
    assert_eq!(found, json!([{"a": "x"}, {"message": "y"}, {"a": "z"}]));
}

#[tokio::test]
async fn a_quoted_cell_spans_the_lines_of_a_log_but_a_broken_one_takes_no_other_row() {
    let scratch = Scratch::new();
    let file = morphline(&scratch, r#"{readCSV {columns: [a, b], quoteChar: "'"}}"#);
    let ran = parse(&["--morphline", &file], "'x\r\n\r\n''y''.','z\r\n!'\r\n1,it's\n2,'cut sho\n3,'whole'\n").await;
    ran.refused(1, &["line 6: bad value", "3 parsed, 0 dropped, 1 failed"]);
    assert_eq!(
        events(&ran),
        json!([{"a": "x\n\n'y'.", "b": "z\n!"}, {"a": "1", "b": "it's"}, {"a": "3", "b": "whole"}])
    );
    let ran = parse(&["--morphline", &file], format!("0,'open\n{}", "1,2\n".repeat(299))).await;
    ran.refused(1, &["100 parsed, 0 dropped, 1 failed"]);
}

#[tokio::test]
async fn values_are_removed_replaced_and_decoded() {
    let record = || json!({"a": ["x1", "y"], "ab": "x2", "b": "x3"});
    let body = r#"{decodeBase64.field: b}, {toByteArray.field: b}, {setValues._attachment_body: "@{b}"}, {removeFields.blacklist: ["literal:b"]}"#;
    check(&[
        (
            r#"{removeValues {nameBlacklist: ["glob:a*"], valueBlacklist: ["regex:x."]}}"#,
            record(),
            json!([{"a": "y", "b": "x3"}]),
        ),
        (
            r#"{replaceValues {nameWhitelist: ["literal:b"], valueWhitelist: ["literal:y"], replacement: "-"}}"#,
            record(),
            json!([{"a": ["-", "y"], "ab": "-", "b": "x3"}]),
        ),
        (
            &format!("{body}, {{readLine {{}}}}"),
            json!({"b": "w6k/\r\nCmI="}),
            json!([{"message": "é?"}, {"message": "b"}]),
        ),
        (&format!("{body}, {{readBlob.outputField: c}}"), json!({"b": "w6k_"}), json!([{"c": "é?"}])),
    ])
    .await;
    run("{decodeBase64.field: b}", &json!({"b": "/w=="})).await.refused(1, &["expected UTF-8 text in Base64"]);
}

#[tokio::test]
async fn head_takes_the_first_records_and_sample_the_same_ones_each_time() {
    let (scratch, log) = (Scratch::new(), String::from_iter((0..3000).map(|n| format!("{n:099}\n"))));
    let through = async |commands, log: &str| {
        parsed(&["--morphline", &morphline(&scratch, commands), "--threads", "3"], log).await
    };
    assert_eq!(
        through("{head.limit: 2}", &log).await,
        json!([{"message": format!("{:099}", 0)}, {"message": format!("{:099}", 1)}])
    );
    let sampled = through("{sample {probability: 0.1}}", &log).await;
    assert_eq!(sampled, through("{sample {probability: 0.1}}", &log).await);
    assert_ne!(sampled, through("{sample {probability: 0.1, seed: 7}}", &log).await);
    for sampled in [sampled, through("{sample {probability: 0.1}}", &"same\n".repeat(3000)).await] {
        assert!((240..360).contains(&sampled.as_array().unwrap().len()));
    }
}
