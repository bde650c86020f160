//! This family's pages in the console.

mod add;
mod dead_letters;
mod explore;
mod log_types;
mod new_log;
mod outcome;
mod preview;
mod tester;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};
use maud::{Markup, html};

use super::log_type::LogType;
use super::parse::LogTypes;
use crate::{Node, Registry, TokenRole};

const SECTION: &str = "Logs";

pub(super) fn register(registry: &mut Registry) {
    // A form may spell each byte of a sample as three.
    let with_sample = DefaultBodyLimit::max(4 * tester::MAX_SAMPLE_BYTES);
    explore::register(registry);
    let routes = Router::new()
        .route("/dead-letters", get(dead_letters::list))
        .route("/dead-letters/{name}", get(dead_letters::show))
        .route("/log-types", get(log_types::list))
        .route("/log-types/{name}", get(log_types::show).post(log_types::save).layer(with_sample))
        .route("/new/log-types", get(log_types::create).post(log_types::save).layer(with_sample))
        .route("/add-log", get(add::show).post(add::submit))
        // It reads files, which only an admin may.
        .route(add::PREVIEW_PATH, post(add::inquire));
    registry
        .console()
        .link(SECTION, "Dead letters", "/dead-letters")
        .link(SECTION, "Log types", "/log-types")
        .shortcut("Add a log", "/add-log")
        .notice(|node| Box::pin(dead_letters::remaining(node)))
        .suggest("logType", log_type_names)
        .style(include_str!("logs.css"))
        .routes(routes)
        .routes_for(TokenRole::Operator, Router::new().route("/dead-letters/{name}", post(dead_letters::replay)))
        .routes_for(TokenRole::ReadOnly, Router::new().route(tester::PATH, post(tester::inquire).layer(with_sample)));
}

/// Those that are stored, then the built-in ones.
fn log_type_names(node: &Node) -> Vec<String> {
    let stored = node.catalog().all::<LogTypes>();
    let built_in = LogType::built_in_names().filter(|name| !stored.contains_key(*name));
    stored.keys().cloned().chain(built_in.map(str::to_owned)).collect()
}

fn add_a_log() -> Markup {
    html! { a.button.primary.changes href="/add-log" { "Add a log" } }
}

/// In a cluster, an embedded index that has nothing does not mean that nothing was indexed.
fn reach(node: &Node) -> Markup {
    html! {
        @if !node.settings().is_embedded() && super::search::is_embedded(node.settings()) {
            p.hint {
                "This is the index of " strong { (node.name()) } " alone. Without OpenSearch, what "
                a href="/nodes" { "another node" } " indexes is in that node's console."
            }
        }
    }
}

/// Where a line came from.
fn origin(host: &str, file: &str) -> String {
    if host.is_empty() { file.to_owned() } else { format!("{host}:{file}") }
}
