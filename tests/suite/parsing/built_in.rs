use serde_json::{Value, json};

use super::{events, parse, parsed};

async fn of(log_type: &str, log: &str) -> Value {
    parsed(&["--log-type", log_type], log).await
}

#[tokio::test]
async fn nginx_access_has_numbers_and_a_time_in_utc() {
    let line = r#"::1 - bo [01/Feb/2024:08:00:00 +0800] "GET /a?b HTTP/2.0" 304 - "-" "say \"hi\"""#;
    let expected = json!([{
        "clientip": "::1", "ident": "-", "auth": "bo", "verb": "GET", "request": "/a?b", "path": "/a",
        "httpversion": "2.0",
        "response": 304, "referrer": "-", "agent": r#"say \"hi\""#, "@timestamp": "2024-02-01T00:00:00Z",
    }]);
    assert_eq!(of("nginx-access", line).await, expected);
}

#[tokio::test]
async fn nginx_error_separates_the_message_from_the_request() {
    let log = "2024/02/01 08:00:00 [error] 31#32: *7 FastCGI sent: \"a, b\nc\", client: 10.0.0.1, server: , \
               request: \"GET / HTTP/1.1\", upstream: \"fastcgi://app\", host: \"example.com\"\n\
               2024/02/01 08:00:01 [notice] 1#1: exiting\n";
    let expected = json!([
        {
            "level": "error", "pid": 31, "tid": 32, "connection": 7, "message": "FastCGI sent: \"a, b\nc\"",
            "client": "10.0.0.1", "request": "GET / HTTP/1.1", "upstream": "fastcgi://app", "host": "example.com",
            "@timestamp": "2024-02-01T08:00:00Z",
        },
        {"level": "notice", "pid": 1, "tid": 1, "message": "exiting", "@timestamp": "2024-02-01T08:00:01Z"},
    ]);
    assert_eq!(of("nginx-error", log).await, expected);
}

#[tokio::test]
async fn syslog_reads_the_old_the_iso_and_the_structured_form() {
    let log = "Feb  1 08:00:00 web1 postfix/smtpd[12]: hello: there\n\
               2024-02-01T08:00:00.123456+01:00 web1 last message repeated 2 times\n\
               <34>1 2024-02-01T08:00:00Z web1 app - ID7 [x@1 a=\"\\]\"] hello\n";
    let mut found = of("syslog", log).await;
    assert!(found[0]["@timestamp"].take().as_str().unwrap().ends_with("-02-01T08:00:00Z"));
    let expected = json!([
        {"logsource": "web1", "program": "postfix/smtpd", "pid": 12, "message": "hello: there", "@timestamp": null},
        {"logsource": "web1", "message": "last message repeated 2 times", "@timestamp": "2024-02-01T07:00:00.123456Z"},
        {
            "priority": 34, "severity": "crit", "facility": "auth",
            "logsource": "web1", "program": "app", "msgid": "ID7", "structured_data": "[x@1 a=\"\\]\"]",
            "message": "hello", "@timestamp": "2024-02-01T08:00:00Z",
        },
    ]);
    assert_eq!(found, expected);
}

#[tokio::test]
async fn mysql_slow_joins_a_query_to_its_headers_and_drops_the_banner() {
    let log = "/usr/sbin/mysqld, Version: 8.0.36 (MySQL Community Server - GPL). started with:\n\
               Tcp port: 3306  Unix socket: /run/mysqld.sock\nTime                 Id Command    Argument\n\
               # Time: 2024-02-01T08:00:02.000000Z\n# User@Host: shop[shop] @ web1 [10.0.0.1]  Id:     8\n\
               # Query_time: 2.5  Lock_time: 0.000100 Rows_sent: 1  Rows_examined: 90\n\
               use orders;\nSET timestamp=1706774400;\nSELECT *\nFROM t;\n\
               # User@Host: root[root] @ localhost []\n# Query_time: 1  Lock_time: 0 Rows_sent: 0  Rows_examined: 0\n\
               # administrator command: Quit;\n";
    let expected = json!([
        {
            "user": "shop", "host": "web1", "ip": "10.0.0.1", "query_time": 2.5, "lock_time": 0.0001, "rows_sent": 1,
            "rows_examined": 90, "database": "orders", "statement": "SELECT *\nFROM t;",
            "@timestamp": "2024-02-01T08:00:00Z",
        },
        {
            "user": "root", "host": "localhost", "query_time": 1.0, "lock_time": 0.0, "rows_sent": 0, "rows_examined": 0,
            "statement": "# administrator command: Quit;",
        },
    ]);
    assert_eq!(of("mysql-slow", log).await, expected);
}

#[tokio::test]
async fn java_joins_stack_traces_under_the_usual_layouts() {
    let trace = "java.io.IOException: full\n\tat a.B.c(B.java:1)\nCaused by: a.OtherError\n\t... 3 more";
    for head in [
        "2024-02-01 08:00:00,000 [main] ERROR a.Shop - failed",
        "2024-02-01 08:00:00.000 ERROR [main] a.Shop: failed",
        "2024-02-01T08:00:00.000Z ERROR 7 --- [shop] [   main] a.Shop   : failed",
        "01-Feb-2024 08:00:00.000 ERROR [main] a.Shop failed",
        "Feb 01, 2024 8:00:00 AM a.Shop run \nERROR: failed",
    ] {
        let found = of("java", &format!("{head}\n{trace}\n{head}\n")).await;
        let fields =
            ["level", "logger", "message", "exception", "stack_trace", "@timestamp"].map(|field| &found[0][field]);
        assert_eq!(
            fields,
            ["ERROR", "a.Shop", "failed", "java.io.IOException", trace, "2024-02-01T08:00:00Z"],
            "{head}"
        );
        assert_eq!(found[1]["message"], "failed");
    }
}

#[tokio::test]
async fn json_keeps_every_value_and_refuses_what_is_not_an_object() {
    let object = json!({"message": "é\n", "list": ["a"], "none": null, "deep": {"n": 1.5}, "": true});
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(100_000), "]".repeat(100_000));
    let log = format!(
        "{object}\n[1]\n{{\"a\":\n{deep}\n{{\"a\":\"\\ud800\"}}\n{{\"@timestamp\":\"2024-02-01T08:00+08:00\"}}"
    );
    let ran = parse(&["--log-type", "json"], log).await;
    ran.refused(1, &["line 2: bad json", "line 3: bad json", "line 4: over a limit", "64 deep", "line 5: bad json"]);
    assert_eq!(events(&ran), json!([object, {"@timestamp": "2024-02-01T00:00:00Z"}]));
}

#[tokio::test]
async fn nginx_access_keeps_a_request_whatever_user_name_it_gave() {
    for (client, user) in [("10.0.0.1", "Bo Li"), ("10.0.0.1", r"CORP\x5Cbo"), ("::1", "\"\""), ("unix:", "-")] {
        let line = format!(r#"{client} - {user} [01/Feb/2024:08:00:00 +0800] "GET / HTTP/1.1" 401 5 "-" "curl""#);
        let event = &of("nginx-access", &line).await[0];
        assert_eq!(
            [&event["clientip"], &event["auth"], &event["verb"], &event["agent"]],
            [client, user, "GET", "curl"]
        );
        assert_eq!(event["response"], 401);
    }
}

#[tokio::test]
async fn mysql_slow_takes_the_database_from_a_schema_line() {
    let query = |schema: &str, change: &str| {
        format!(
            "# User@Host: a[a] @ b []\n# Thread_id: 8  Schema: {schema}  QC_hit: No\n\
             # Query_time: 1  Lock_time: 0  Rows_sent: 0  Rows_examined: 0\n{change}SET timestamp=1;\nSELECT 1;\n"
        )
    };
    let found = of("mysql-slow", &[query("shop", "use `shop`;\n"), query("shop", ""), query("", "")].concat()).await;
    assert_eq!([0, 1, 2].map(|index| found[index]["database"].as_str()), [Some("shop"), Some("shop"), None]);
}
