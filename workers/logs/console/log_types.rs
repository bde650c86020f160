//! The log types, and the page that edits one beside its tester.

use std::collections::VecDeque;

use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header::LOCATION};
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{add_a_log, log_type_names, tester};
use crate::console::{Editor, Page, Posted, Tone, badge, count, manage, notice, path_with};
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::parse::LogTypes;
use crate::workers::logs::search::operations;
use crate::{ApiError, DefinitionId, Node, Problem, shorten};

const FEATURED: [&str; 5] = ["grok", "patternDefinitions", "timestamp", "multiline", "fields"];

/// The button that confirms that a built-in log type is to be replaced. Its value is that log type's name.
const REPLACE: &str = "@replace";

const MAX_KEPT_SAMPLES: usize = 8;

/// The samples of the latest saves, each under a random key, so that the page that follows a save can show its own.
static KEPT_SAMPLES: Mutex<VecDeque<(String, String)>> = Mutex::new(VecDeque::new());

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
                @if !log_type.grok.is_empty() && log_type.timestamp.is_none() { ", no timestamp" }
            }
        }
    }
}

pub(super) async fn create(State(node): State<Node>) -> Result<Page, ApiError> {
    let editor = Editor::create(&node, &DefinitionId::of::<LogTypes>(""), &json!({}))?;
    Ok(page(editor, None, Markup::default(), tester::panel(None, "", tester::placeholder())))
}

#[derive(Deserialize)]
pub(super) struct Sample {
    /// If it is there at all, the tester starts with dead letters.
    letters: Option<String>,
    /// The key of a kept sample.
    sample: Option<String>,
}

pub(super) async fn show(
    State(node): State<Node>,
    Path(name): Path<String>,
    Query(Sample { letters, sample }): Query<Sample>,
) -> Result<Page, ApiError> {
    let id = DefinitionId::of::<LogTypes>(&name);
    let editor = match LogType::built_in(&name) {
        Some(built_in) if node.catalog().follow::<LogTypes>().get(&name).is_none() => {
            Editor::create(&node, &id, &json!(built_in))?
        }
        _ => Editor::open(&node, &id).await?,
    };
    let kept = sample.and_then(|key| Some(KEPT_SAMPLES.lock().iter().find(|kept| kept.0 == key)?.1.clone()));
    let sample = if letters.is_some() { tester::dead_letters(&node, &name).await? } else { kept.unwrap_or_default() };
    let results = tester::test(&node, editor.definition(), false, &sample).await;
    let remarks = html! {
        @if editor.stored().is_none() {
            (notice(Tone::Plain, "This log type is built in. Save it under this name to replace it, or under another to make a copy."))
        } @else if LogType::built_in(&name).is_some() {
            (notice(Tone::Plain, "This replaces the built-in log type of the same name. Remove it to restore that one."))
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
    let (name, new_name) = (name.as_deref().map(String::as_str), posted.get("@name").unwrap_or_default().trim());
    let proposal = posted.get(tester::PROPOSAL).and_then(|json| serde_json::from_str::<Value>(json).ok());
    let editor = match &proposal {
        Some(table) => Editor::create(&node, &DefinitionId::of::<LogTypes>(new_name), table)?,
        None => Editor::posted(&node, &posted)?,
    };
    let (sample, is_new) = (posted.get(tester::SAMPLE).unwrap_or_default(), editor.stored().is_none());
    let panel = tester::panel(name, sample, tester::test(&node, editor.definition(), is_new, sample).await);
    if proposal.is_some() {
        return Ok(page(editor, name, Markup::default(), panel).into_response());
    }
    // The page of a built-in log type has said what saving does.
    let is_confirmed = [name, posted.get(REPLACE)].contains(&Some(new_name)) || posted.get("@switch").is_some();
    let is_stored = node.catalog().follow::<LogTypes>().get(new_name).is_some();
    if is_new && !is_confirmed && !is_stored && LogType::built_in(new_name).is_some() {
        return Ok(page(editor, name, replace_built_in(new_name), panel).status(StatusCode::CONFLICT).into_response());
    }
    let mut response = editor.submit(|editor| page(editor, name, Markup::default(), panel)).await;
    if let Some(location) = response.headers_mut().get_mut(LOCATION).filter(|_| !sample.is_empty())
        && let Ok(with_sample) = path_with(&path(new_name), &[("sample", &keep_sample(sample))]).parse()
    {
        *location = with_sample;
    }
    Ok(response)
}

fn replace_built_in(name: &str) -> Markup {
    let question = html! {
        .actions {
            span { "Nothing was stored. " code { (name) } " is a built-in log type, and every task that uses it would use yours. Choose another name, or:" }
            button.changes form="definition" name=(REPLACE) value=(name) { "Replace the built-in one" }
        }
    };
    notice(Tone::Warning, question)
}

fn keep_sample(sample: &str) -> String {
    let (key, mut kept) = (uuid::Uuid::new_v4().to_string(), KEPT_SAMPLES.lock());
    kept.truncate(MAX_KEPT_SAMPLES - 1);
    kept.push_front((key.clone(), sample.chars().take(tester::MAX_SAMPLE_BYTES).collect()));
    key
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
    let body = html! { (remarks) .columns { (editor.always_showing(&FEATURED)) (tester) } };
    Page::new(name.unwrap_or("New log type"), body).below("Log types", "/log-types").actions(actions)
}
