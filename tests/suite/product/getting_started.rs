//! The getting-started pages work as a reader would follow them.

use std::{os::unix::fs::symlink, path::Path, process::Command};

use super::{project, read};
use crate::support::{Process, Scratch, eventually, example, free_port};

/// Saves each block that the page says to save, starts a node for each `run`, and runs the other commands until they
/// print every line of the `text` block that follows them.
async fn follow(page: &str) {
    let (scratch, page) = (Scratch::new(), read(page));
    symlink(project("conf"), scratch.join("conf")).unwrap();
    let listen = format!("127.0.0.1:{}", free_port());
    let shell = |script: &str| {
        let programs = Path::new(env!("CARGO_BIN_EXE_hotseat")).parent().unwrap().display();
        let mut command = Command::new("sh");
        command.arg("-ec").arg(script.replace("cargo run --example ticker --", example("ticker").to_str().unwrap()));
        command.current_dir(scratch.path()).env_clear().env("PATH", format!("{programs}:/usr/bin:/bin"));
        command.env("HOTSEAT_DATA_DIR", scratch.join("data")).env("HOTSEAT_LISTEN", &listen);
        command.env("HOTSEAT_NODE", &listen);
        command
    };

    let parts: Vec<_> = page.split("```").collect();
    let (mut node, mut script, mut checked) = (None::<Process>, "", 0);
    for [prose, block] in parts.as_chunks().0 {
        let (tag, text) = block.split_once('\n').unwrap();
        if let Some((_, name)) = prose.replace('\n', " ").rsplit_once("Save this as `") {
            scratch.write(name.split('`').next().unwrap(), text);
        } else if tag == "sh" && (text.starts_with("hotseat run ") || text.contains(" -- run ")) {
            if let Some(mut earlier) = node.take() {
                earlier.signal(rustix::process::Signal::INT);
                earlier.exit().await;
            }
            node = Some(Process::spawn(&mut shell(&format!("exec {text}")), &scratch.join("node.output")));
        } else if tag == "sh" {
            script = text;
        } else if tag == "text" {
            let output = async || tokio::process::Command::from(shell(script)).output().await.unwrap();
            eventually(script, output, |output| {
                let printed = String::from_utf8_lossy(&output.stdout);
                output.status.success() && text.lines().all(|line| printed.contains(line))
            })
            .await;
            checked += 1;
        } else {
            assert!(read("examples/ticker.rs").contains(text), "{text}");
        }
    }
    assert!(checked > 0);
}

#[tokio::test]
async fn the_page_for_logs_works() {
    follow("docs/start-logs.md").await;
}

#[tokio::test]
async fn the_page_for_worker_types_works() {
    follow("docs/start-workers.md").await;
}

#[tokio::test]
async fn the_page_for_jobs_works() {
    follow("docs/start-jobs.md").await;
}
