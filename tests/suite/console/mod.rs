//! The web console: journeys in real headless Chromium, and its guards and forms over plain HTTP.

mod browser;
mod editing;
mod explore;
mod journeys;
mod logs;
mod members;
mod roles;
mod security;
mod visitor;

use self::{browser::Browser, visitor::Visitor};
use crate::support::{Node, NodeBuilder, Scratch, eventually, example};

/// A node whose tasks may read the scratch directory.
fn log_node(scratch: &Scratch, name: &str) -> NodeBuilder {
    Node::builder(scratch, name).settings(&format!("files.allow = ['{}']", scratch.path().display()))
}

/// A node of a program that has only worker types of its own.
fn probe_node(scratch: &Scratch, name: &str) -> NodeBuilder {
    Node::builder(scratch, name).program(example("probe"))
}

/// A node that indexes `lines` as the log type `shop`, which takes those like "paid 12 by card".
async fn shop(scratch: &Scratch, lines: &str) -> Node {
    let file = scratch.write("shop.log", lines);
    let definitions = format!(
        "logTypes.shop.grok = ['^paid %{{INT:amount:int}} by %{{GREEDYDATA:means}}']\n\
         tasks.etl.shop = {{ logType = 'shop', from.files = ['{file}'], to.index = true }}"
    );
    let node = log_node(scratch, "a").args(&["--apply", &scratch.write("shop.toml", definitions)]).start().await;
    let taken = async || node.get("/api/search/shop").await["count"].as_u64().unwrap_or(0);
    eventually("every line is taken", taken, |taken| *taken == lines.lines().count() as u64).await;
    node
}
