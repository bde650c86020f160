//! A table of runs, and one run with its flow and its log.

use axum::{
    extract::{Path, Query, State},
    response::Response,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    graph::{self, Vertex},
    links::{self, moment},
};
use crate::{
    ApiError, Node,
    console::{Button, Page, Tone, ago, badge, count, done, notice, prose},
    shorten,
    workers::jobs::{
        job::JobKind,
        operations::{self, FlowStep, LogPage, without_colours},
        run::Run,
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
                a.name href=(links::run(&run.job, run.id, "")) { (run.id) } " " span.hint { (run.describe_cause()) }
                @if let Some(note) = run.note() {
                    p class=(if run.state.is_failure() { "problem" } else { "hint" }) { (prose(&shorten(&note, NOTE_IN_A_ROW))) }
                }
            }
            td { (state_badge(run)) }
            td.brief { (ago(run.due())) }
            td.number { @if let Some(took) = run.took() { (took.to_string()) } }
            td.hint.verbatim { (run.executor.as_deref().unwrap_or_default()) }
            td.controls { (buttons(run)) }
        }
    }
}

fn buttons(run: &Run) -> Markup {
    let others = match (run.shard.is_some() && run.id == run.origin, run.next.is_empty()) {
        (true, true) => " and the other shards",
        (true, false) => ", the other shards and what waits for them",
        (false, false) => " and what waits for it",
        (false, true) => "",
    };
    html! {
        @if run.state.is_open() && run.killing.is_none() {
            (Button::new("Kill", links::run(&run.job, run.id, "/kill")).for_operators().confirm(format!("Kill run {}{others}?", run.id)))
        } @else if run.retryable {
            (Button::new(if run.flow.is_some() { "Resume" } else { "Retry" }, links::run(&run.job, run.id, "/retry")).for_operators())
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Lines {
    /// Without it, the page follows the end of the log.
    from: Option<u64>,
}

pub(super) async fn show(
    State(node): State<Node>,
    Path((name, id)): Path<(String, u64)>,
    Query(Lines { from }): Query<Lines>,
) -> Result<Page, ApiError> {
    let run = operations::run(&node, id, Some(&name)).await?;
    let flow = operations::flow(&node, &run).await?;
    let last = flow.iter().find(|step| step.job == name).and_then(FlowStep::current).filter(|last| last.id != id);
    let retries = node.catalog().get::<JobKind>(&name).ok().flatten().map_or(0, |job| job.retries);
    let body = html! {
        section #run.card data-live {
            header { (state_badge(&run)) span.hint.grow { (run.describe_cause()) } (buttons(&run)) }
            @if let Some(note) = run.note() { p.verbatim.problem[run.state.is_failure()] { (prose(&note)) } }
            (particulars(&run, run.attempt.max(retries + 1), last))
            @if run.flow.is_some() { (graph_of(&flow, &name)) }
        }
        section #log.card data-live { (log(&node, &run, from).await) }
    };
    Ok(Page::new(format!("Run {id}"), body).below(&name, links::job(&name, "")))
}

fn graph_of<'a>(flow: &'a [FlowStep], here: &str) -> Markup {
    let vertex = |step: &'a FlowStep| {
        let run = step.current();
        let after = run.iter().flat_map(|run| &run.after).map(|earlier| earlier.job.as_str()).collect();
        let link = run.map_or_else(|| links::job(&step.job, ""), |run| links::run(&run.job, run.id, ""));
        Vertex { job: &step.job, after, run, link }
    };
    graph::draw(&flow.iter().map(vertex).collect::<Vec<_>>(), here, "no longer kept")
}

async fn log(node: &Node, run: &Run, from: Option<u64>) -> Markup {
    let page = match from {
        Some(line) => operations::log(node, run, line).await,
        None => operations::last_log_page(node, run).await,
    };
    let (own, first) = (links::run(&run.job, run.id, ""), page.as_ref().map_or(1, |page| page.first_line));
    let text = page.as_ref().map(|page| without_colours(&page.text)).unwrap_or_default();
    let (shown, is_cut) = match from {
        None => (&text[text.ceil_char_boundary(text.len().saturating_sub(LOG_SHOWN))..], text.len() > LOG_SHOWN),
        Some(_) => (&text[..text.floor_char_boundary(LOG_SHOWN)], text.len() > LOG_SHOWN),
    };
    let next = match &page {
        Ok(page) if from.is_some() && page.next_line > first && has_line(node, run, page.next_line).await => {
            Some(page.next_line)
        }
        _ => None,
    };
    html! {
        header {
            h2.grow { "Log" }
            @if first > 1 { span.hint { "from line " (count(first, "")) } }
            @if first > 1 || is_cut && from.is_none() { a href={ (own) "?from=1" } { "To the start" } }
            @if let Some(line) = next { a href={ (own) "?from=" (line) } { "Next page" } }
            @if from.is_some() { a href=(own) { "Follow the end" } }
        }
        @match &page {
            Err(error) => (notice(Tone::Warning, error.to_string())),
            Ok(LogPage { expired: true, .. }) => p.hint { (prose("This log is no longer kept; see `executors.keepLogs`.")) },
            Ok(LogPage { ended, .. }) if text.is_empty() => p.hint { @if *ended { "This run wrote no log." } @else { "Nothing yet." } },
            Ok(_) => {
                .log-end[from.is_none()] { pre.verbatim { (shown) } }
                @if is_cut { p.hint { (prose("This is only part of it. `hotseat job log` prints all of it.")) } }
            }
        }
    }
}

/// Executors do not say whether a page is their last.
async fn has_line(node: &Node, run: &Run, line: u64) -> bool {
    operations::log(node, run, line).await.is_ok_and(|page| page.next_line > line)
}

/// `last` is the run that says what came of this one's trigger, if that is another.
fn particulars(run: &Run, attempts: u32, last: Option<&Run>) -> Markup {
    let own = |id: &u64| html! { a href=(links::run(&run.job, *id, "")) { (id) } " " };
    let other = |job: &str, id: u64| html! { a href=(links::run(job, id, "")) { (job) } " " };
    html! {
        dl.particulars {
            @if attempts > 1 { div { dt { "Attempt" } dd { (run.attempt) " of " (attempts) } } }
            @if let Some(last) = last { div { dt { "Final outcome" } dd { a href=(links::run(&last.job, last.id, "")) { (state_badge(last)) } } } }
            div { dt { "Due" } dd { (moment(run.due())) } }
            @if let Some(time) = run.sent_at { div { dt { "Sent" } dd { (moment(time)) } } }
            @if let Some(took) = run.took() { div { dt { "Took" } dd { (took.to_string()) } } }
            @if let Some(executor) = &run.executor { div { dt { "Executor" } dd { (executor) } } }
            @if !run.param.is_empty() { div { dt { "Parameter" } dd { code.verbatim { (run.param) } } } }
            @if let Some(key) = &run.key { div { dt { "Key" } dd { code { (key) } } } }
            @if run.origin != run.id { div { dt { "Began as" } dd { (own(&run.origin)) } } }
            @if !run.followers.is_empty() { div { dt { "Shards and retries" } dd { @for id in &run.followers { (own(id)) } } } }
            @if !run.after.is_empty() { div { dt { "Caused by" } dd { @for cause in &run.after { (other(&cause.job, cause.run)) } } } }
            @if !(run.next.is_empty() && run.triggered.is_empty()) {
                div { dt { "Followed by" } dd { @for next in run.next.iter().chain(&run.triggered) { (other(&next.job, next.run)) } } }
            }
        }
    }
}

pub(super) async fn kill(
    State(node): State<Node>,
    Path((name, id)): Path<(String, u64)>,
) -> Result<Response, ApiError> {
    operations::kill(&node, &name, Some(id)).await?;
    Ok(done(&links::run(&name, id, ""), format!("Run {id} is being killed.")))
}

pub(super) async fn retry(
    State(node): State<Node>,
    Path((name, id)): Path<(String, u64)>,
) -> Result<Response, ApiError> {
    let retried = operations::retry_run(&node, &operations::run(&node, id, Some(&name)).await?).await?;
    Ok(done(&links::run(&name, id, ""), format!("Retrying {}.", count(retried.runs as u64, "run"))))
}

pub(super) fn state_badge(run: &Run) -> Markup {
    badge(graph::tone_of(run), run.describe_state())
}
