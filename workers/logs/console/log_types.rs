//! The log types, and the page that edits one beside its tester.

use axum::extract::{Path, Query, State};
use axum::response::Response;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::{add_a_log, log_type_names, tester};
use crate::console::{Editor, Page, Posted, Tone, badge, count, manage, notice, path_with};
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::LogTypes;
use crate::workers::logs::search::operations;
use crate::{ApiError, DefinitionId, Node, Problem, workers::text::shorten};

const FEATURED: [&str; 3] = ["grok", "patternDefinitions", "fields"];

pub(super) fn path(name: &str) -> String {
    path_with(&format!("/log-types/{name}"), &[])
}

pub(super) async fn list(State(node): State<Node>) -> Page {
    let stored = node.catalog().all::<LogTypes>();
    let row = |name: &str| {
        let built_in = LogType::built_in(name).cloned().map(Ok);
        let log_type = stored.get(name).cloned().or(built_in).map(|found| found?.completed());
        html! {
            tr {
                td { a.name href=(path(name)) { (name) } }
                td { @if stored.contains_key(name) { (badge(Tone::Busy, "stored")) } @else { (badge(Tone::Plain, "built in")) } }
                td.lead { @if let Some(log_type) = log_type { (summary(log_type)) } }
                td.controls { a.button href=(path_with("/search", &[("logType", name)])) aria-label={ "Search " (name) } { "Search" } }
            }
        }
    };
    let body = html! {
        .card.flush {
            table.stacks {
                thead { tr { th { "Name" } th { "Source" } th { "Format" } th { span.unseen { "Actions" } } } }
                tbody { @for name in log_type_names(&node) { (row(&name)) } }
            }
        }
    };
    Page::new("Log types", body)
        .actions(html! { a.button.changes href="/new/log-types" { "New log type" } (add_a_log()) })
}

fn summary(log_type: Result<LogType, Problem>) -> Markup {
    html! {
        @match log_type {
            Err(problem) => p.problem { (shorten(&problem.to_string(), 240)) },
            Ok(log_type) => {
                @if log_type.json { "JSON" }
                @else if log_type.logfmt { "logfmt" }
                @else if log_type.logstash.is_some() { "A Logstash pipeline" }
                @else if log_type.morphline.is_some() { "A morphline" }
                @else { (count(log_type.grok.len() as u64, "grok pattern")) }
                @if log_type.multiline.is_some() { ", multi-line" }
            }
        }
    }
}

pub(super) async fn create(State(node): State<Node>) -> Result<Page, ApiError> {
    let editor = Editor::create(&node, &DefinitionId::of::<LogTypes>(""), &json!({}))?;
    Ok(page(editor, None, Markup::default(), tester::panel(None, "", tester::invitation())))
}

#[derive(Deserialize)]
pub(super) struct Sample {
    /// If it is there at all, the tester starts with the newest dead letters.
    letters: Option<String>,
}

pub(super) async fn show(
    State(node): State<Node>,
    Path(name): Path<String>,
    Query(Sample { letters }): Query<Sample>,
) -> Result<Page, ApiError> {
    let id = DefinitionId::of::<LogTypes>(&name);
    let editor = match LogType::built_in(&name) {
        Some(built_in) if node.catalog().follow::<LogTypes>().get(&name).is_none() => {
            Editor::create(&node, &id, &json!(built_in))?
        }
        _ => Editor::open(&node, &id).await?,
    };
    let sample = if letters.is_some() { tester::dead_letters(&node, &name).await? } else { String::new() };
    let results = tester::test(&node, editor.definition(), &sample).await;
    let remarks = html! {
        @if editor.stored().is_none() {
            (notice(Tone::Plain, "This log type is built in. Save it under this name to replace it, or under another to make a copy."))
        }
        (waiting_letters(&node, &name).await)
    };
    Ok(page(editor, Some(&name), remarks, tester::panel(Some(&name), &sample, results)))
}

pub(super) async fn save(
    State(node): State<Node>,
    name: Option<Path<String>>,
    posted: Posted,
) -> Result<Response, ApiError> {
    let (editor, name) = (Editor::posted(&node, &posted)?, name.as_deref().map(String::as_str));
    let sample = posted.get(tester::SAMPLE).unwrap_or_default();
    let panel = tester::panel(name, sample, tester::test(&node, editor.definition(), sample).await);
    Ok(editor.submit(|editor| page(editor, name, Markup::default(), panel)).await)
}

/// The log type can be edited while the index is away.
async fn waiting_letters(node: &Node, name: &str) -> Markup {
    let letters = path_with(&format!("/dead-letters/{name}"), &[]);
    html! {
        @match operations::reasons(node, name).await.map(|reasons| reasons.count) {
            Ok(0) => {}
            Ok(number) => (notice(Tone::Warning, html! {
                .actions {
                    span { "It has " a href=(letters) { (count(number, "dead letter")) } ". Repair it, save, and replay them." }
                    (super::dead_letters::replay_button(name))
                }
            })),
            Err(error) => (notice(Tone::Warning, format!("Its dead letters cannot be counted: {error}"))),
        }
    }
}

fn page(editor: Editor, name: Option<&str>, remarks: Markup, tester: Markup) -> Page {
    let actions = html! {
        @if let Some(name) = name { a.button href=(path_with("/search", &[("logType", name)])) { "Search" } }
        @if let Some(id) = editor.stored() { (manage(&id)) }
    };
    let body = html! { (remarks) .columns { (editor.featuring(&FEATURED)) (tester) } };
    Page::new(name.unwrap_or("New log type"), body).below("Log types", "/log-types").actions(actions)
}
