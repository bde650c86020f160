//! A table of runs, and one run with its log.

use axum::{
    extract::{Path, Query, State},
    response::Response,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::jobs;
use crate::{
    ApiError, Node,
    console::{Button, Page, Tone, ago, badge, done, notice, prose},
    workers::{
        jobs::{
            operations::{self, LogPage},
            run::{self, Run},
        },
        text::shorten,
    },
};

const NOTE_IN_A_ROW: usize = 200;
/// Some executors answer with the whole log at once.
const LOG_SHOWN: usize = 512 << 10;

pub(super) fn table(runs: &[Run]) -> Markup {
    html! {
        .card.flush {
            table.stacks {
                thead { tr { th { "Run" } th { "State" } th { "Due" } th.number { "Took" } th { "Executor" } th { span.unseen { "Actions" } } } }
                tbody { @for run in runs { (row(run)) } }
            }
        }
    }
}

fn row(run: &Run) -> Markup {
    html! {
        tr {
            td.lead {
                a.name href=(path(run, "")) { (run.id) } " " span.hint { (run.describe_cause()) }
                @if let Some(note) = run.note() {
                    p class=(if run.state.is_failure() { "problem" } else { "hint" }) { (prose(&shorten(&note, NOTE_IN_A_ROW))) }
                }
            }
            td { (state_badge(run.state)) }
            td.brief { (ago(run.due())) }
            td.number { @if let Some(took) = run.took() { (took.to_string()) } }
            td.hint.verbatim { (run.executor.as_deref().unwrap_or_default()) }
            td.controls { (kill_button(run)) }
        }
    }
}

fn kill_button(run: &Run) -> Markup {
    let others = if run.state.is_in_flight() { " The job's other runs on its executor are killed too." } else { "" };
    let shards = if run.shard.is_some() && run.id == run.origin { " and the other shards" } else { "" };
    html! {
        @if run.state.is_open() && run.killing.is_none() {
            (Button::new("Kill", path(run, "/kill")).confirm(format!("Kill run {}{shards}?{others}", run.id)))
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Lines {
    from: Option<u64>,
}

pub(super) async fn show(
    State(node): State<Node>,
    Path((name, id)): Path<(String, u64)>,
    Query(Lines { from }): Query<Lines>,
) -> Result<Page, ApiError> {
    let run = operations::run(&node, id, Some(&name)).await?;
    let log = operations::log(&node, &run, from.unwrap_or(1)).await;
    let next = match &log {
        Ok(page) if page.next_line > from.unwrap_or(1) && has_line(&node, &run, page.next_line).await => {
            Some(page.next_line)
        }
        _ => None,
    };
    let body = html! {
        section #run.card data-live {
            header { (state_badge(run.state)) span.hint.grow { (run.describe_cause()) } (kill_button(&run)) }
            @if let Some(note) = run.note() { p.verbatim.problem[run.state.is_failure()] { (prose(&note)) } }
            (particulars(&run))
        }
        section #log.card data-live {
            header {
                h2.grow { "Log" }
                @if from.is_some() { a href=(path(&run, "")) { "From the start" } }
                @if let Some(line) = next { a href={ (path(&run, "")) "?from=" (line) } { "From line " (line) } }
            }
            @match &log {
                Err(error) => (notice(Tone::Warning, error.to_string())),
                Ok(LogPage { text, ended, .. }) if text.is_empty() => p.hint { @if *ended { "This run wrote no log." } @else { "Nothing yet." } },
                Ok(LogPage { text, .. }) => pre.verbatim {
                    (shorten(text, LOG_SHOWN))
                    @if text.len() > LOG_SHOWN { (prose("\n`hotseat job log` prints all of it.")) }
                },
            }
        }
    };
    Ok(Page::new(format!("Run {id}"), body).below(&name, jobs::path(&name, "")))
}

/// Executors do not say whether a page is their last.
async fn has_line(node: &Node, run: &Run, line: u64) -> bool {
    operations::log(node, run, line).await.is_ok_and(|page| page.next_line > line)
}

fn particulars(run: &Run) -> Markup {
    let link = |id: &u64| html! { a href=(jobs::path(&run.job, &format!("/runs/{id}"))) { (id) } " " };
    html! {
        dl.particulars {
            div { dt { "Due" } dd { (ago(run.due())) } }
            @if let Some(time) = run.sent_at { div { dt { "Sent" } dd { (ago(time)) } } }
            @if let Some(took) = run.took() { div { dt { "Took" } dd { (took.to_string()) } } }
            @if let Some(executor) = &run.executor { div { dt { "Executor" } dd { (executor) } } }
            @if !run.param.is_empty() { div { dt { "Parameter" } dd { code.verbatim { (run.param) } } } }
            @if let Some(key) = &run.key { div { dt { "Key" } dd { code { (key) } } } }
            @if run.origin != run.id { div { dt { "Began as" } dd { (link(&run.origin)) } } }
            @if !run.followers.is_empty() { div { dt { "Shards and retries" } dd { @for id in &run.followers { (link(id)) } } } }
        }
    }
}

pub(super) async fn kill(
    State(node): State<Node>,
    Path((name, id)): Path<(String, u64)>,
) -> Result<Response, ApiError> {
    operations::kill(&node, &name, Some(id)).await?;
    Ok(done(&jobs::path(&name, &format!("/runs/{id}")), format!("Run {id} is being killed.")))
}

pub(super) fn state_badge(state: run::State) -> Markup {
    use run::State::*;
    let tone = match state {
        Queued | Skipped | Killed => Tone::Plain,
        Sending | Running => Tone::Busy,
        Succeeded => Tone::Good,
        Unknown | Misfired => Tone::Warning,
        Failed | TimedOut | Lost => Tone::Bad,
    };
    badge(tone, if state == TimedOut { "timed out".to_owned() } else { state.to_string() })
}

pub(super) fn path(run: &Run, rest: &str) -> String {
    jobs::path(&run.job, &format!("/runs/{}{rest}", run.id))
}
