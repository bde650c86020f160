//! Real senders: rsyslog, and the Elasticsearch and OpenTelemetry clients for Python.

use std::path::Path;
use std::process::Command;

use super::*;
use crate::support::{Certificates, Process, run};

async fn send_with(client: &str, node: &Node) -> String {
    let servers = std::env::var("TEST_SERVERS").expect("tests/run sets TEST_SERVERS");
    let mut python = Command::new(Path::new(&servers).join("senders/bin/python"));
    python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/send_logs.py")).env("no_proxy", "127.0.0.1");
    python.args([client, &format!("{}/ingest/json", node.url), SENDER_TOKEN]);
    run(python, "").await.ok()
}

#[tokio::test]
#[ignore = "needs the Elasticsearch client: run tests/run"]
async fn the_elasticsearch_client_needs_only_a_new_url_and_its_retries_are_harmless() {
    let scratch = Scratch::new();
    let node = receiver(&scratch, &["json"]).start().await;
    send_with("elasticsearch", &node).await;
    found(&node, "json", "last", 1).await;
    found(&node, "json", "paid", 600).await;
}

#[tokio::test]
#[ignore = "needs the OpenTelemetry SDK: run tests/run"]
async fn an_opentelemetry_record_can_be_found_by_each_of_its_parts() {
    let scratch = Scratch::new();
    let node = receiver(&scratch, &["json"]).start().await;
    let trace = send_with("opentelemetry", &node).await;
    let query =
        format!("message:declined level:ERROR order:42 service.name:shop scope:checkout trace_id:{}", trace.trim());
    found(&node, "json", &query.replace(' ', " AND "), 1).await;
}

#[tokio::test]
#[ignore = "needs rsyslog: run tests/run"]
async fn rsyslog_delivers_by_udp_tcp_and_tls_in_both_framings_and_compressed() {
    let (scratch, port, tls_port) = (Scratch::new(), free_port(), free_port());
    let Certificates { ca, certificate, key } = Certificates::new(&scratch, "node");
    let tls = format!(
        "inputs.syslog.tls = {{ listen = '127.0.0.1:{tls_port}', certificate = '{certificate}', key = '{key}' }}"
    );
    let node = receiver(&scratch, &["syslog"]).settings(&syslog_on(port)).settings(&tls).start().await;

    let log = scratch.write(
        "app.log",
        (0..100).map(|number| format!("paid {number} {}\n", "again ".repeat(30))).collect::<String>(),
    );
    let counted = r#"TCP_Framing="octet-counted" template="RSYSLOG_SyslogProtocol23Format""#;
    let secure = r#"StreamDriver="gtls" StreamDriverMode="1" StreamDriverAuthMode="x509/certvalid""#;
    let outputs = [
        (port, "udp", ""),
        (port, "tcp", ""),
        (port, "tcp", counted),
        (tls_port, "tcp", &format!("{secure} {counted}")),
        (port, "udp", r#"ZipLevel="9""#),
        (port, "tcp", r#"compression.mode="single""#),
        (port, "tcp", r#"compression.mode="stream:always""#),
        (tls_port, "tcp", &format!(r#"{secure} {counted} compression.mode="stream:always""#)),
    ];
    let outputs = outputs.map(|(port, protocol, options)| {
        format!(r#"action(type="omfwd" target="127.0.0.1" port="{port}" protocol="{protocol}" {options})"#)
    });
    let configuration = format!(
        r#"global(workDirectory="{}" defaultNetstreamDriverCAFile="{ca}")
        module(load="imfile")
        input(type="imfile" file="{log}" tag="shop:" facility="local3" severity="err")
        {}"#,
        scratch.path().display(),
        outputs.join("\n"),
    );
    let mut rsyslog = Command::new("/usr/sbin/rsyslogd");
    rsyslog.args(["-n", "-iNONE", "-f", &scratch.write("rsyslog.conf", configuration + "\n")]);
    let _rsyslog = Process::spawn(&mut rsyslog, &scratch.join("rsyslog.output"));
    found(&node, "syslog", "paid AND program:shop* AND facility:local3 AND severity:err", 800).await;
}
