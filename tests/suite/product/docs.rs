//! The examples in the docs and in `conf/` are valid, and their links lead somewhere.

use std::{fs, path::PathBuf};

use super::{project, read};
use crate::support::{Node, Scratch, eventually, example, hotseat};

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(project("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.filter(|path| path.extension().is_some_and(|end| end == "md"));
    paths
        .chain(["README.md", "ARCHITECTURE.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(project))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// The code blocks of a page that are tagged so.
fn blocks<'a>(page: &'a str, tag: &'a str) -> impl Iterator<Item = &'a str> {
    page.split("```").skip(1).step_by(2).filter_map(move |block| block.strip_prefix(tag)?.strip_prefix('\n'))
}

/// Has a command load the settings. The unknown group stops it there, before it could call the servers that they name.
async fn assert_valid_settings(file: &str) {
    hotseat(&["doctor", "--config", file, "--groups", "nonesuch"]).await.refused(2, &["unknown group `nonesuch`"]);
}

#[tokio::test]
async fn every_example_of_settings_or_definitions_is_valid() {
    let (scratch, mut checked) = (Scratch::new(), 0);
    for (path, page) in pages() {
        let name = format!("{}.toml", path.file_name().unwrap().display());
        for definitions in blocks(&page, "toml definitions") {
            hotseat(&["check", &scratch.write(&name, definitions)]).await.ok();
            checked += 1;
        }
        for settings in blocks(&page, "toml settings") {
            for rest in settings.split(r#"file = "/etc/hotseat/"#).skip(1) {
                let file = rest.split('"').next().unwrap();
                scratch.write(file, format!("the-secret-of-{file}"));
            }
            let settings = settings.replace("/etc/hotseat", scratch.path().to_str().unwrap());
            assert_valid_settings(&scratch.write(&name, settings)).await;
            checked += 1;
        }
        assert!(blocks(&page, "toml").all(|block| block.starts_with("[dependencies]")), "{name} has an untagged block");
    }
    assert!(checked > 10);
    assert_valid_settings(project("conf/hotseat.toml").to_str().unwrap()).await;
    for file in ["conf/pipeline.toml", "conf/jobs.toml"] {
        hotseat(&["check", project(file).to_str().unwrap()]).await.ok();
    }
}

#[tokio::test]
async fn every_command_in_the_docs_exists_with_its_flags() {
    for (path, page) in pages() {
        let lines = blocks(&page, "sh").flat_map(str::lines).chain(page.split('`'));
        for line in lines.filter_map(|line| line.strip_prefix("hotseat ")) {
            let words: Vec<_> =
                line.split_whitespace().take_while(|word| !["#", "|", ">", "&&"].contains(word)).collect();
            let Some(&command) = words.first().filter(|word| word.starts_with(char::is_alphabetic)) else { continue };
            let mut help = hotseat(&[command, "--help"]).await.ok();
            if let Some(verb) = words.get(1).filter(|verb| help.contains(&format!("\n  {verb} "))) {
                help += &hotseat(&[command, verb, "--help"]).await.ok();
            }
            // A template's own parameters are flags too.
            let flags = words.iter().filter(|word| word.starts_with("--") && command != "template");
            flags.for_each(|flag| assert!(help.contains(flag), "{}: {line}", path.display()));
        }
    }
}

#[tokio::test]
async fn every_metric_that_a_node_serves_is_in_the_docs() {
    let scratch = Scratch::new();
    let node = Node::builder(&scratch, "a").settings("executors.token = 'for-executors'").start().await;
    let (metrics, pages) = (node.metrics().await, pages());
    let names = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE hotseat_")?.split(' ').next());
    let is_listed = |name: &&str| pages.iter().any(|(_, page)| page.contains(&format!("`hotseat_{name}")));
    let (listed, unlisted): (Vec<_>, Vec<_>) = names.partition(is_listed);
    assert!(listed.len() > 10 && unlisted.is_empty(), "{unlisted:?}");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    for (path, page) in pages() {
        let prose: String = page.split("```").step_by(2).flat_map(|text| text.split('`').step_by(2)).collect();
        for link in
            prose.split("](").skip(1).filter_map(|rest| rest.split(')').next()).filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || {
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            assert!(target.exists() && (heading.is_empty() || has_heading()), "{}: {link}", path.display());
        }
    }
}

#[tokio::test]
async fn the_worker_in_the_readme_is_the_example_and_it_runs() {
    let readme = read("README.md");
    assert!(read("examples/ticker.rs").contains(blocks(&readme, "rust").next().unwrap()));
    let scratch = Scratch::new();
    let task = scratch.write("ticker.toml", "[tasks.ticker.demo]\nevery = '10ms'");
    let node = Node::builder(&scratch, "a").program(example("ticker")).args(&["--apply", &task]).start().await;
    node.task_where("ticker/demo", "it ticks", |task| task["checkpoint"].as_u64() > Some(2)).await;
}

#[tokio::test]
async fn the_first_command_of_the_readme_makes_the_sample_searchable_and_says_what_to_try() {
    let readme = read("README.md");
    let first = blocks(&readme, "sh").next().unwrap().lines().next().unwrap();
    let flags =
        first.strip_prefix("cargo run --release -- run ").unwrap().replace("conf/", project("conf/").to_str().unwrap());
    let scratch = Scratch::new();
    let node = Node::builder(&scratch, "a").args(&flags.split(' ').collect::<Vec<_>>()).start().await;
    let count = async || node.cli(&["search", "nginx-access", "response:404", "--count"]).await.stdout;
    eventually("the sample is searchable", count, |count| count == "28\n").await;
    let output = node.process.output();
    assert!(output.contains("search nginx-access") && output.contains(&format!("{}/", node.url)), "{output}");
}
