//! Following files: what outlives a task, very many files, and text that is too long or has no zone.

use serde_json::json;

use super::*;
use crate::support::shared_zookeeper;

const TO_INDEX: &str = "to.index = true";

#[tokio::test]
async fn a_line_is_one_event_whichever_task_reads_it() {
    let scratch = Scratch::new();
    let log = scratch.write("app.log", lines(1..=2));
    let node = Node::builder(&scratch, "a").settings(&format!("files.allow = [{:?}]", scratch.path())).start().await;
    node.cli(&["apply", &scratch.write("first.toml", etl("app.log", TO_INDEX))]).await.ok();
    found(&node, &["numbered"], 2).await;
    caught_up(&node, "etl/t").await;
    node.cli(&["task", "remove", "etl/t"]).await.ok();

    let from = json!({"files": [log]});
    node.put("tasks/etl/renamed", json!({"logType": "numbered", "from": from, "to": {"index": true}})).await;
    node.put("tasks/collect/also", json!({"logType": "numbered", "from": from, "to": {"stream": "raw"}})).await;
    node.put("tasks/etl/also", json!({"logType": "numbered", "from": {"stream": "raw"}, "to": {"index": true}})).await;
    append(log.as_ref(), lines(3..=3));
    // The first task passed on two, its successor one, and the other route all three.
    let passed_on = async || node.metric("hotseat_log_events_total", &[r#"group="etl""#]).await;
    eventually("every task has read it", passed_on, |events| *events == 6.0).await;
    for task in ["etl/renamed", "etl/also"] {
        caught_up(&node, task).await;
    }
    assert_eq!(found(&node, &["numbered"], 3).await, 3);
}

#[tokio::test]
async fn files_that_rotate_daily_are_all_read_though_no_checkpoint_could_hold_them() {
    let (scratch, files) = (Scratch::new(), 1000);
    for day in 0..3 {
        for file in 1..=files {
            let (log, number) = (scratch.join(&format!("site{file}.log")), day * files + file);
            if day > 0 {
                fs::rename(&log, log.with_extension(format!("log-2026010{day}"))).unwrap();
            }
            append(&log, lines(number..=number));
        }
        run_until_idle(&scratch, &etl("*.log", "to.file = 'out.ndjson'")).await.ok();
    }
    assert_each_once(numbers(&output(&scratch)), 3 * files);
}

#[tokio::test]
#[ignore = "needs ZooKeeper: run tests/run"]
async fn one_growing_file_among_many_rewrites_only_its_own_znodes() {
    let (scratch, zookeeper) = (Scratch::new(), shared_zookeeper());
    (1..=1499).for_each(|file| append(&scratch.join(&format!("{file}.log")), lines(file..=file)));
    let definitions = etl("*.log", "to.file = 'out.ndjson'\nrunOn = ['a']");
    let mut node = node_with(&scratch, "a", &definitions).args(&["-z", &zookeeper]).start().await;
    output_reaches(&scratch, 1499).await;
    // This line is read only once all the others are committed.
    append(&scratch.join("6.log"), lines(1500..=1500));
    output_reaches(&scratch, 1500).await;

    let client = zookeeper_client::Client::connect(&zookeeper).await.unwrap();
    let before = client.check_stat("/hotseat/checkpoints/etl/t").await.unwrap().unwrap().mzxid;
    append(&scratch.join("7.log"), lines(1501..=1501));
    output_reaches(&scratch, 1501).await;
    node.stop().await;
    let (mut waiting, mut written) = (vec!["/hotseat/files".to_owned(), "/hotseat/checkpoints".to_owned()], 0);
    while let Some(path) = waiting.pop() {
        let (children, stat) = client.get_children(&path).await.unwrap();
        written += if stat.mzxid > before { stat.data_length } else { 0 };
        waiting.extend(children.iter().map(|child| format!("{path}/{child}")));
    }
    assert!((1..6000).contains(&written), "{written} bytes");

    node.restart().await;
    append(&scratch.join("8.log"), lines(1502..=1502));
    output_reaches(&scratch, 1502).await;
    assert_each_once(numbers(&output(&scratch)), 1502);
}

#[tokio::test]
async fn a_link_on_the_command_line_is_followed_into_the_rotations_of_its_target() {
    let scratch = Scratch::new();
    ["logs", "links"].iter().for_each(|directory| fs::create_dir(scratch.join(directory)).unwrap());
    let log = scratch.write("logs/0.log", lines(1..=1));
    std::os::unix::fs::symlink(&log, scratch.join("links/web.log")).unwrap();
    let definitions = etl("links/web.log", "to.file = 'out.ndjson'");
    run_until_idle(&scratch, &definitions).await.ok();
    for number in 2..=3 {
        fs::rename(&log, format!("{log}.2026030{number}-100000")).unwrap();
        append(log.as_ref(), lines(number..=number));
    }
    run_until_idle(&scratch, &definitions).await.ok();
    assert_each_once(numbers(&output(&scratch)), 3);
}

#[tokio::test]
async fn a_rotation_that_cannot_be_found_is_shown_and_counted() {
    let scratch = Scratch::new();
    let log = scratch.write("app.log", lines(1..=1));
    run_until_idle(&scratch, &etl("app.log", TO_INDEX)).await.ok();
    fs::create_dir(scratch.join("old")).unwrap();
    fs::rename(&log, scratch.join("old/app.log.1")).unwrap();
    append(log.as_ref(), lines(2..=2));
    let node = node_with(&scratch, "a", &etl("app.log", TO_INDEX)).start().await;
    node.task_where("etl/t", "it is shown", |task| task["notes"].to_string().contains("rotated out of sight")).await;
    assert_eq!(node.metric("hotseat_log_lost_files_total", &[r#"group="etl""#]).await, 1.0);
}

#[tokio::test]
async fn the_lines_beyond_an_events_size_limit_are_kept() {
    let scratch = Scratch::new();
    scratch.write("app.log", format!("E first\n{}needle\n", " filler\n".repeat(20)));
    let definitions = "
        logTypes.j = { grok = ['^'], multiline.start = '^E' }
        tasks.etl.t = { logType = 'j', from = { files = ['app.log'], maxEventBytes = 64 }, to.file = 'out.ndjson' }";
    run_until_idle(&scratch, definitions).await.ok();
    let events = output(&scratch);
    let text: String = events.iter().map(|event| event["@raw"].as_str().unwrap().to_owned() + "\n").collect();
    assert_eq!((text, &events[0]["@truncated"]), (fs::read_to_string(scratch.join("app.log")).unwrap(), &json!(true)));
}

#[tokio::test]
async fn until_idle_fails_if_tail_names_no_file() {
    let scratch = Scratch::new();
    let missing = scratch.join("missing.log").to_string_lossy().into_owned();
    let node = Node::builder(&scratch, "a").args(&["--tail", &missing, "--log-type", "json", "--until-idle"]);
    run(node.command(), "").await.refused(1, &["no file matches", "missing.log"]);
}
