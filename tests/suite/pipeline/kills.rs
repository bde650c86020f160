//! A node is killed in the middle of its embedded index's work.
//!
//! The tests hold a lock that the next step needs, so the kill lands at the same point however slow the machine is.

use std::process::Command;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension};

use super::*;

const LINE_BYTES: usize = 2000;

/// Keeps the catalogue locked if a file is being written, so that it cannot be committed, and returns that file.
fn catch_unfinished_file(catalog: &Connection) -> Option<String> {
    catalog.execute_batch("BEGIN IMMEDIATE").ok()?;
    let file = catalog.query_row("SELECT file FROM garbage WHERE is_being_written", [], |row| row.get(0));
    let file = file.optional().unwrap();
    if file.is_none() {
        catalog.execute_batch("ROLLBACK").unwrap();
    }
    file
}

/// Appends `burst` lines at a time, each burst once the last is indexed, and kills the node as it writes a data file.
async fn each_line_is_kept_once_through_a_kill(burst: u64) {
    let scratch = Scratch::new();
    let definitions = etl("app.log", "to.index = true").replace("}$'", "} '");
    let mut node = node_with(&scratch, "a", &definitions).start().await;
    let (catalog, mut last) = (Connection::open(scratch.join("a/index/catalog.sqlite")).unwrap(), 0);
    let indexed = || catalog.query_row("SELECT total(rows) FROM segments", [], |row| row.get::<_, f64>(0)).unwrap();
    let began = std::time::Instant::now();
    let file = loop {
        if let Some(file) = catch_unfinished_file(&catalog) {
            break file;
        }
        if indexed() as u64 == last {
            let padding = format!(" {}\n", ".".repeat(LINE_BYTES));
            append(&scratch.join("app.log"), lines(last + 1..=last + burst).replace('\n', &padding));
            last += burst;
        }
        assert!(began.elapsed() < crate::support::PATIENCE, "no file was seen being written");
        tokio::time::sleep(Duration::from_millis(5)).await;
    };
    let paths = ["new", "parquet", "words"].map(|extension| scratch.join(&format!("a/index/{file}.{extension}")));
    until("the file is begun", async || paths.iter().any(|path| path.exists())).await;
    node.process.kill();
    drop(catalog);

    node.restart().await;
    assert!(paths.iter().all(|path| !path.exists()), "{file} is left");
    found(&node, &["numbered"], last).await;
    caught_up(&node, "etl/t").await;
    let events = node.cli(&["search", "numbered", "line", "--all", "--json", "--fields", "n"]).await.ok();
    assert_each_once(numbers(&json_lines(&events)), last);
}

#[tokio::test]
async fn a_kill_while_a_large_batch_is_sealed_neither_loses_nor_doubles_a_line() {
    each_line_is_kept_once_through_a_kill(700).await;
}

/// These bursts go to the write-ahead log, so only their merge makes a file.
#[tokio::test]
async fn a_kill_during_a_merge_neither_loses_nor_doubles_a_line() {
    each_line_is_kept_once_through_a_kill(80).await;
}

#[tokio::test]
async fn a_kill_during_a_migration_neither_loses_nor_doubles_a_line() {
    let (scratch, mut unpack) = (Scratch::new(), Command::new("tar"));
    unpack.args(["xf", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1.tar.gz"), "fixture/index"]);
    unpack.current_dir(scratch.path());
    run(unpack, "").await.ok();
    // The dead letters are copied after the events.
    let letters = Connection::open(scratch.join("fixture/index/dead-letters.sqlite")).unwrap();
    letters.execute_batch("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE").unwrap();
    let mut node = Node::builder(&scratch, "fixture").spawn();
    until("the events are copied", async || node.process.output().contains("migrated the index")).await;
    node.process.kill();
    drop(letters);
    assert_eq!(fs::read_to_string(scratch.join("fixture/index/hotseat-format")).unwrap().trim(), "1");

    node.restart().await;
    for (query, count) in [("", 21), ("response:200 verb:GET", 14), ("@error:*", 1)] {
        assert_eq!(found(&node, &["nginx-access", query], 0).await, count, "{query}");
    }
}
