//! A log type's `mask`.

use std::path::Path;

use serde_json::{Value, json};

use super::{events, parse};
use crate::support::{Node, Scratch, hotseat, run};

const CARD: &str = "4111111111111111";

const LOG_TYPE: &str = r#"
    [logTypes.pay]
    grok = ['^%{TIMESTAMP_ISO8601:time} 卡号%{NOTSPACE:card} %{WORD:state}$']
    timestamp.field = "time"
    charset = "GBK"
    mask = [{ pattern = '\b\d{12}(\d{4})\b', with = "XXXX$1" }, { pattern = 'paid', with = "paidup" }]
"#;

fn log() -> Vec<u8> {
    let log = format!("2026-03-05 18:00:00 卡号\x1b[1m{CARD}\x1b[0m paid\nrefused {CARD}\n");
    encoding_rs::GBK.encode(&log).0.into_owned()
}

fn holds(path: &Path, text: &str) -> bool {
    match std::fs::read_dir(path) {
        Ok(mut entries) => entries.any(|entry| holds(&entry.unwrap().path(), text)),
        Err(_) => String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).contains(text),
    }
}

#[tokio::test]
async fn a_collector_masks_once_and_sends_its_zone_so_that_nothing_stored_holds_the_secret() {
    let scratch = Scratch::new();
    scratch.write("pay.log", log());
    let tasks = "[tasks.collect.pay]\nlogType = 'pay'\nfrom.files = ['pay.log']\nto.stream = 'pay'\n\
                 [tasks.etl.pay]\nlogType = 'pay'\nfrom.stream = 'pay'\nto.file = 'out.ndjson'";
    let definitions = scratch.write("pay.toml", format!("{LOG_TYPE}\n{tasks}"));
    let mut command = Node::builder(&scratch, "a").args(&["--apply", &definitions, "--until-idle"]).command();
    command.env("TZ", "Asia/Shanghai");
    let ran = run(command, "").await;
    assert!(ran.status == 0 && !ran.stderr.contains(CARD), "{ran:#?}");

    let event: Value = serde_json::from_slice(&std::fs::read(scratch.join("out.ndjson")).unwrap()).unwrap();
    let found = ["card", "state", "@raw", "@timestamp"].map(|field| &event[field]);
    assert_eq!(found, ["XXXX1111", "paidup", "2026-03-05 18:00:00 卡号XXXX1111 paidup", "2026-03-05T10:00:00Z"]);
    assert!(holds(&scratch.join("a"), "refused XXXX1111") && !holds(&scratch.join("a"), CARD));
    let node = Node::builder(&scratch, "a").start().await;
    assert!(node.cli(&["dead-letters", "list", "pay"]).await.ok().contains("refused XXXX1111"));
}

#[tokio::test]
async fn parse_shows_no_secret_even_where_it_explains_a_failure() {
    let scratch = Scratch::new();
    let ran =
        parse(&["--definitions", &scratch.write("pay.toml", LOG_TYPE), "--log-type", "pay", "--explain"], log()).await;
    ran.refused(1, &["refused XXXX1111"]);
    assert_eq!(events(&ran)[0]["card"], json!("XXXX1111"));
    assert!(!ran.stderr.contains(CARD));
}

#[tokio::test]
async fn a_secret_that_straddles_the_size_limit_is_hidden_on_both_sides() {
    let scratch = Scratch::new();
    let table = "[logTypes.pay]\nextends = 'text'\nmask = [{ pattern = '\\d{16}', with = '' }]";
    let log = format!("{} {CARD} {}\n", "a".repeat((1 << 20) - 9), "b".repeat(1000));
    let printed = parse(&["--definitions", &scratch.write("pay.toml", table), "--log-type", "pay"], log).await.ok();
    assert!(printed.lines().count() == 2 && !printed.contains("11") && printed.contains("[hidden]bbb"));
}

#[tokio::test]
async fn a_mask_that_cannot_work_is_refused_with_its_key() {
    let scratch = Scratch::new();
    for (rule, words) in [
        ("pattern = '[', with = ''", ["mask[0].pattern", "never closed"]),
        (r"pattern = '\d*', with = ''", ["mask[0].pattern", "empty text"]),
        (r"pattern = '\d', with = '$1'", ["mask[0].with", "names no group"]),
        (r"pattern = '\d', with = '密'", ["mask[0].with", "cannot be written in"]),
    ] {
        let table = format!("[logTypes.pay]\nextends = 'text'\ncharset = 'latin1'\nmask = [{{ {rule} }}]");
        hotseat(&["check", &scratch.write("pay.toml", table)]).await.refused(2, &words);
    }
}
