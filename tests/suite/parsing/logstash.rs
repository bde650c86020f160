//! Logstash pipelines through the commands. The filters' own cases are beside their code.

use serde_json::json;

use super::{events, parse, parsed};
use crate::support::{Scratch, hotseat};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/conf/sample-access.log");

#[tokio::test]
async fn a_pipeline_runs_on_the_sample_log_and_says_that_geoip_has_no_database() {
    let scratch = Scratch::new();
    let pipeline = r#"filter {
        grok { match => { "message" => "%{COMBINEDAPACHELOG}" } }
        date { match => ["timestamp", "dd/MMM/yyyy:HH:mm:ss Z"] }
        mutate { convert => { "response" => "integer" } }
        if [response] == 404 { mutate { add_tag => ["missing"] } }
        geoip { source => "clientip" tag_on_failure => [] }
    }"#;
    let ran = parse(&["--logstash", &scratch.write("web.conf", pipeline), SAMPLE], "").await;
    ran.refused(0, &["warning:", "web.conf:6: geoip has no MaxMind City database"]);
    let found = events(&ran);
    let missing = found.as_array().unwrap().iter().filter(|event| event["tags"] == json!(["missing"]));
    assert_eq!((ran.stdout.lines().count(), missing.count()), (300, 28));
    parse(&["--logstash", &scratch.write("web.conf", pipeline), "--geoip", SAMPLE], "")
        .await
        .refused(2, &["cannot read"]);
}

#[tokio::test]
async fn a_directory_of_files_as_windows_saves_them_is_one_pipeline() {
    let scratch = Scratch::new();
    std::fs::create_dir_all(scratch.join("conf.d/patterns")).unwrap();
    scratch.write("conf.d/patterns/shop", "ORDER o-\\d+\r\n");
    let codec = r#"multiline { pattern => "^%{SPACE}at " what => previous charset => "ISO-8859-1" }"#;
    scratch.write("conf.d/1-in.conf", format!("\u{feff}# in\r\ninput {{ file {{ codec => {codec} }} }}\r\n"));
    scratch.write(
        "conf.d/2-grok.conf",
        "filter {\r\n grok { patterns_dir => './patterns' match => [message, '%{ORDER:order}'] }\r\n}",
    );
    scratch.write("conf.d/3-env.conf", "filter { mutate { add_field => { env => '${ENV}:%{order}' } } }");
    let directory = scratch.join("conf.d");
    let found =
        parsed(&["--logstash", directory.to_str().unwrap(), "--variable", "ENV=prod"], &b"o-1 \xe9\n at x\no-2\n"[..])
            .await;
    let first = json!({"message": "o-1 é\n at x", "tags": ["multiline"], "order": "o-1", "env": "prod:o-1"});
    assert_eq!(found, json!([first, {"message": "o-2", "order": "o-2", "env": "prod:o-2"}]));
}

#[tokio::test]
async fn check_tells_a_pipeline_from_a_morphline_and_lists_what_is_left_to_port() {
    let scratch = Scratch::new();
    let valid = scratch.write("a.conf", "# shop\ninput { beats { port => 5044 } }\nfilter { drop {} }");
    assert!(hotseat(&["check", &valid]).await.ok().contains("the Logstash pipeline is valid"));
    scratch.write("b.conf", "filter {\n ruby { code => '1' }\n kv { sauce => a }\n}");
    let definitions = scratch.write("b.toml", "logTypes.b.logstash = 'b.conf'");
    for file in [scratch.join("b.conf").to_str().unwrap(), &definitions] {
        hotseat(&["check", file])
            .await
            .refused(2, &["b.conf:2: the filter `ruby`", "b.conf:3: kv has no option `sauce`"]);
    }
}

#[tokio::test]
async fn explain_shows_the_event_after_each_filter() {
    let scratch = Scratch::new();
    let file = scratch
        .write("a.conf", "filter {\n mutate { uppercase => message }\n grok { match => [message, '^A%{INT}'] } }");
    let ran = parse(&["--explain", "--logstash", &file], "ab").await;
    ran.refused(0, &[r#"a.conf:2: {"message":"AB"}"#, "a.conf:3 failed", "^ expected"]);
}

#[tokio::test]
async fn import_gives_valid_definitions_and_names_what_it_leaves_out() {
    let scratch = Scratch::new();
    let pipeline = r#"input {
          file { path => ["/var/log/a/*.log"] exclude => "*.gz" type => web sincedb_path => "/dev/null" }
          file { path => "/var/log/b.json" codec => json start_position => beginning }
          syslog { port => 5514 }
          kafka { topics => [logs] type => web }
        }
        output {
          elasticsearch { hosts => ["es:9200"] password => "hunter2" index => "x" }
          if [type] == "web" { file { path => "/var/log/out/%{+YYYY}.json" } }
          email { to => "a@example.org" }
        }"#;
    let ran = hotseat(&["import", "logstash", &scratch.write("My Shop.conf", pipeline)]).await;
    let notes = [
        ":2: not carried over from file: `sincedb_path`",
        ":5: the input `kafka`",
        "`hosts`, `password`",
        ":9: the condition",
        "logrotate",
        ":10: the output `email`",
    ];
    ran.refused(0, &notes);
    assert!(!ran.stdout.contains("hunter2") && ran.stdout.contains("#   listen = \"0.0.0.0:5514\""), "{}", ran.stdout);
    hotseat(&["check", &scratch.write("shop.toml", &ran.stdout)]).await.ok();
    let definitions: serde_json::Value = toml::from_str(&ran.stdout).unwrap();
    let (tasks, from) =
        (&definitions["tasks"]["etl"], json!({"files": ["/var/log/a/*.log"], "exclude": ["*.gz"], "start": "end"}));
    assert_eq!(tasks["my-shop-web"], json!({"logType": "my-shop-web", "from": from, "to": {"index": true}}));
    assert_eq!(tasks["my-shop-web-file"]["to"], json!({"file": "/var/log/out/events.ndjson"}));
    assert_eq!(
        [&tasks["my-shop-2"]["from"], &tasks["my-shop-3"]["from"]],
        [&json!({"files": ["/var/log/b.json"]}), &json!({"stream": "syslog"})]
    );
    assert_eq!(definitions["logTypes"]["my-shop-2"]["logstashInput"], "2");
}

#[tokio::test]
async fn each_capture_has_its_own_conversion_and_an_events_own_host_is_kept() {
    let (scratch, host) = (Scratch::new(), gethostname::gethostname().into_string().unwrap());
    let pipeline = r#"filter {
        if [host] == "elsewhere" { drop {} }
        grok { match => [message, '^(?:%{BASE10NUM:t:float}s|%{INT:t:int}ms) %{NOTSPACE:host}'] overwrite => host }
    }"#;
    let ran = parse(&["--logstash", &scratch.write("a.conf", pipeline)], format!("1.5s {host}")).await;
    let event: serde_json::Value = serde_json::from_str(&ran.ok()).unwrap();
    assert_eq!((event["t"].as_f64(), event["host"].as_str()), (Some(1.5), Some(&*host)));
}
