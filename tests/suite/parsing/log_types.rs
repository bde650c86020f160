use reqwest::Method;
use serde_json::{Value, json};

use super::{events, morphline, parse, parsed};
use crate::support::{Node, Scratch, hotseat};

fn define(scratch: &Scratch, table: &str) -> String {
    scratch.write("types.toml", format!("[logTypes.shop]\n{table}"))
}

/// Runs a log through a node, and gives the stored events without the keys that say where they came from.
async fn stored(scratch: &Scratch, table: &str, log: &str) -> Value {
    scratch.write("shop.log", log);
    let task = "[tasks.etl.shop]\nlogType = 'shop'\nfrom.files = ['shop.log']\nto.file = 'out.ndjson'";
    let definitions = define(scratch, &format!("{table}\n{task}"));
    let mut node = Node::builder(scratch, "a").args(&["--apply", &definitions, "--until-idle"]).spawn();
    assert!(node.process.exit().await.success());
    let lines = std::fs::read_to_string(scratch.join("out.ndjson")).unwrap();
    let event = |line| {
        let mut event: serde_json::Map<String, Value> = serde_json::from_str(line).unwrap();
        event.retain(|key, _| !["_id", "@raw", "@host", "@file"].contains(&key.as_str()));
        Value::Object(event)
    };
    lines.lines().map(event).collect()
}

#[tokio::test]
async fn a_log_type_decodes_joins_types_and_dates_its_events() {
    let scratch = Scratch::new();
    let table = r#"
        grok = ['^%{TIMESTAMP_ISO8601:time} %{NOTSPACE:took} %{WORD:paid} %{NOTSPACE:from} %{GREEDYDATA:text}']
        timestamp = { field = "time", formats = ["yyyy-MM-dd HH:mm:ss,SSS"], zone = "Asia/Shanghai" }
        multiline = { start = '^\d{4}-', timeout = "1s" }
        charset = "GBK"
        fields = { took = "long", paid = "boolean", from = "ip" }"#;
    let log = "2024-02-01 08:00:00,250 007 yes ::1 订单\n  more\n2024-02-01 08:00:01,000 - no - b\n\
               2024-02-01 08:00:02,000 slow no - c\n2024-02-30 08:00:03,000 1 no - d\n";
    let arguments = ["--definitions", &define(&scratch, table), "--log-type", "shop"];
    let ran = parse(&arguments, encoding_rs::GBK.encode(log).0).await;
    ran.refused(1, &["line 4: bad value: field `took`", "\"slow\"", "line 5: bad timestamp"]);
    let expected = json!([
        {"took": 7, "paid": true, "from": "::1", "text": "订单\n  more", "@timestamp": "2024-02-01T00:00:00.250Z"},
        {"paid": false, "text": "b", "@timestamp": "2024-02-01T00:00:01Z"},
    ]);
    assert_eq!(events(&ran), expected);
}

#[tokio::test]
async fn whole_numbers_and_unix_times_may_have_an_exponent() {
    let scratch = Scratch::new();
    let table = "json = true\ntimestamp = { field = 'ts', formats = ['UNIX'] }\nfields = { 'http.bytes' = 'long' }";
    let log = r#"{"ts": 1.7040672001E9, "http": {"bytes": 1.5E7, "verb": "GET"}}
                 {"http": {"bytes": 1.5e-1}}"#;
    let ran = parse(&["--definitions", &define(&scratch, table), "--log-type", "shop"], log).await;
    ran.refused(1, &["line 2: bad value"]);
    let expected = json!({"http.bytes": 15_000_000, "http.verb": "GET", "@timestamp": "2024-01-01T00:00:00.100Z"});
    assert_eq!(events(&ran), json!([expected]));
}

#[tokio::test]
async fn a_built_in_log_type_can_be_given_a_zone_and_a_timeout() {
    let scratch = Scratch::new();
    let definitions = define(&scratch, "extends = 'nginx-error'\ntimestamp.zone = '+08:00'\nmultiline.timeout = '5s'");
    let found =
        parsed(&["--definitions", &definitions, "--log-type", "shop"], "2024/02/01 08:00:00 [info] 1#1: up").await;
    assert_eq!((&found[0]["pid"], &found[0]["@timestamp"]), (&json!(1), &json!("2024-02-01T00:00:00Z")));
}

#[tokio::test]
async fn colour_codes_stay_for_a_pattern_that_wants_them() {
    let scratch = Scratch::new();
    let definitions = define(&scratch, "grok = ['\\e\\[%{INT:colour}m']\nkeepColors = true");
    let found = parsed(&["--definitions", &definitions, "--log-type", "shop"], "\x1b[31mERROR").await;
    assert_eq!(found, json!([{"colour": "31"}]));
}

#[tokio::test]
async fn a_bad_log_type_is_refused_with_its_key() {
    let scratch = Scratch::new();
    for (table, words) in [
        ("charset = 'GBK'", ["logTypes.shop", "exactly one of"]),
        ("grok = ['a', '%{WROD}']", ["grok[1]", "%{WORD}"]),
        ("grok = ['%{WORD:time}']\ntimestamp.field = 'tme'", ["timestamp.field", "did you mean `time`"]),
        ("json = true\ntimestamp = { field = 't', formats = ['%Y-%m'] }", ["timestamp.formats", "strftime"]),
        ("json = true\ntimestamp = { field = 't', zone = 'Mars' }", ["timestamp.zone", "unknown time zone"]),
        ("json = true\ncharset = 'UTF-16'", ["charset", "convert the log"]),
        ("json = true\nmultiline.start = '['", ["multiline.start", "never closed"]),
        ("json = true\nmultiline.timeout = '5s'", ["multiline.start", "give a pattern"]),
        ("json = true\ndrop = ''", ["drop", "would match every line"]),
        ("grok = ['%{WORD:_id}']", ["grok", "`_id` is reserved"]),
        ("json = true\nfields = { a = 'long', 'a.b' = 'long' }", ["fields", "`a` cannot both"]),
        ("grok = ['a']\npatterns = ['absent']", ["patterns", "cannot read"]),
        ("extends = 'sylog'", ["extends", "did you mean `syslog`"]),
    ] {
        hotseat(&["check", &define(&scratch, table)]).await.refused(2, &words);
    }
}

#[tokio::test]
async fn undeclared_json_fields_are_stored_under_extra() {
    let table = "json = true\ntimestamp = { field = 'ts', formats = ['UNIX'] }\nfields = { 'http.status' = 'long', tags = 'keyword' }";
    let log = r#"{"ts": 1706774400, "http": {"status": "200", "path": "/"}, "tags": [1, "a"], "_id": {"a": null}}"#;
    let expected = json!([{
        "http.status": 200, "tags": ["1", "a"], "@extra": {"http.path": "/", "_id": {"a": null}},
        "@timestamp": "2024-02-01T08:00:00Z",
    }]);
    assert_eq!(stored(&Scratch::new(), table, log).await, expected);
}

#[tokio::test]
async fn a_task_skips_only_the_header_of_a_csv_file_and_keeps_the_declared_fields() {
    let scratch = Scratch::new();
    morphline(
        &scratch,
        "{readCSV {columns: [day, n, secret], ignoreFirstLine: true}}, {sanitizeUnknownSolrFields {}}, {loadSolr {}}",
    );
    let table = "morphline = 'test.conf'\ntimestamp.field = 'day'\nfields.n = 'long'";
    let expected =
        json!([{"n": 1, "@timestamp": "2024-02-01T00:00:00Z"}, {"n": 2, "@timestamp": "2024-02-02T00:00:00Z"}]);
    assert_eq!(stored(&scratch, table, "\u{feff}day,n,secret\r\n2024-02-01,1,x\r\n2024-02-02,2,y\r\n").await, expected);
}

#[tokio::test]
async fn apply_stores_the_files_of_a_morphline_and_a_node_reads_no_others() {
    let scratch = Scratch::new();
    let shared = scratch.write("conf/shared.conf", "dictionaries: [patterns]");
    scratch.write("conf/patterns/numbers", r"N \d+");
    let commands = r#"[{commands: [{grok {dictionaryFiles: ${dictionaries}, expressions.message: "%{N:n}"}}]}]"#;
    scratch.write("conf/shop.conf", format!("include \"shared.conf\"\nmorphlines: {commands}"));
    let node = Node::builder(&scratch, "a").start().await;
    node.cli(&["apply", &define(&scratch, "morphline = 'conf/shop.conf'")]).await.ok();
    assert_eq!(node.get("/api/log-types").await["shop"]["files"]["conf/patterns/numbers"], r"N \d+");

    for (text, words) in [
        (format!("include required(\"{shared}\")"), "is not in the definition"),
        ("morphlines: [{id: ${PATH}}]".to_owned(), "PATH"),
    ] {
        let table = json!({"morphline": "m.conf", "files": {"m.conf": text}});
        let (status, reply) = node.call(Method::PUT, "/api/log-types/other", Some(table)).await;
        assert!((400..500).contains(&status) && reply.to_string().contains(words), "{status} {reply}");
    }
}

#[tokio::test]
async fn a_field_can_be_added_or_retyped_but_cannot_become_an_object() {
    let scratch = Scratch::new();
    let node = Node::builder(&scratch, "a").start().await;
    node.cli(&["apply", &define(&scratch, "grok = ['%{INT:took}']")]).await.ok();
    node.cli(&["apply", &define(&scratch, "grok = ['%{INT:took} %{INT:size:int}']")]).await.ok();
    node.cli(&["apply", &define(&scratch, "grok = ['%{INT:took:int}']")]).await.ok();
    let nested = node.cli(&["apply", &define(&scratch, "grok = ['%{INT:[took][ms]}']")]).await;
    nested.refused(2, &["fields.took.ms", "cannot take the place of `took`"]);
}

#[tokio::test]
async fn a_type_for_a_field_that_no_pattern_captures_gets_a_warning() {
    let table = "grok = ['%{INT:took} %{INT:[a][b]}']\nfields = { tok = 'long', 'a.b' = 'long' }";
    let ran = hotseat(&["check", &define(&Scratch::new(), table)]).await;
    let said = ran.stderr.clone() + &ran.ok();
    assert!(said.contains("`tok`, which no pattern captures; did you mean `took`?") && !said.contains("a.b"), "{said}");
}
