//! One job: its definition, its place in a flow, and its runs.

use std::collections::BTreeMap;

use axum::{
    extract::{Path, Query, State},
    response::Response,
};
use clap::ValueEnum;
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    graph::{self, Vertex},
    jobs::capacity,
    links::{self, moment},
    runs,
};
use crate::{
    ApiError, Bundle, DefinitionId, Node,
    console::{Button, Editor, Page, Posted, Tone, badge, count, done, empty, manage, notice, path_with, prose},
    workers::jobs::{
        graph::Graph,
        job::{Job, JobKind, graph_of},
        operations::{self, ExecutorStatus, JobStatus, RunFilter, Trigger},
        run,
    },
};

const RUNS_PER_PAGE: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct History {
    /// A state, `open` or `givenUp`.
    state: String,
    before: Option<u64>,
}

pub(super) async fn show(
    State(node): State<Node>,
    Path(name): Path<String>,
    Query(History { state, before }): Query<History>,
) -> Result<Page, ApiError> {
    let (chosen, open, given_up) = (run::State::from_str(&state, true).ok(), state == "open", state == "givenUp");
    let filter =
        RunFilter { job: Some(name.clone()), state: chosen, open, given_up, before, limit: Some(RUNS_PER_PAGE + 1) };
    let (mut runs, executors) = tokio::try_join!(operations::runs(&node, &filter), operations::executors(&node))?;
    let has_older = runs.len() > RUNS_PER_PAGE;
    runs.truncate(RUNS_PER_PAGE);

    let all = node.catalog().all::<JobKind>();
    let graph = graph_of(all.iter().filter_map(|(name, job)| Some((name, job.as_ref().ok()?))));
    let start = graph.starts(&name).first().copied().unwrap_or(&name);
    let flow: Vec<_> = [start].into_iter().chain(graph.flow(start)).collect();
    let shown = all.iter().filter(|(other, _)| **other == name || flow.contains(&other.as_str()));
    let statuses = operations::statuses(&node, shown.map(|(name, job)| (name.clone(), job.clone())).collect()).await?;
    let statuses: BTreeMap<_, _> = statuses.iter().map(|status| (status.name.as_str(), status)).collect();
    let (status, job) = (statuses.get(name.as_str()), all.get(&name).and_then(|job| job.as_ref().ok()));

    let page_at = |before: &str| path_with(&format!("/jobs/{name}"), &[("state", &state), ("before", before)]);
    let body = html! {
        @match (status, job) {
            (Some(JobStatus { error: Some(error), .. }), _) => (notice(Tone::Bad, prose(error))),
            (Some(status), Some(job)) => section.card {
                #summary data-live {
                    (summary(status, job, &graph, &executors))
                    @if flow.len() > 1 { (flow_graph(&flow, &graph, &statuses, &name)) }
                }
                form.toolbar.changes.for-operators method="post" action=(links::job(&name, "/trigger")) {
                    input.grow name="param" placeholder=(if job.param.is_empty() { "Parameter" } else { &job.param })
                        aria-label="A parameter, in place of the job's own" autocomplete="off";
                    button.primary { "Trigger" }
                }
            },
            _ => (notice(Tone::Warning, "This job was removed. Its runs stay until they leave the history.")),
        }
        form.toolbar {
            h2.runs { "Runs" }
            select name="state" aria-label="State" {
                option value="" { "Every state" }
                option value="open" selected[open] { "open" }
                option value="givenUp" selected[given_up] { "given up" }
                @for state in run::State::value_variants() { option selected[chosen == Some(*state)] { (state.to_string()) } }
            }
            button { "Filter" }
        }
        #runs.form data-live {
            @if runs.is_empty() { (empty("No runs", "They appear here as they are triggered or fired.")) } @else { (runs::table(&runs)) }
            nav.pager {
                span {}
                @if before.is_some() { a.button href=(page_at("")) { "Newest" } }
                @if let Some(last) = runs.last().filter(|_| has_older) { a.button href=(page_at(&last.id.to_string())) { "Older" } }
            }
        }
    };
    let actions = html! {
        @if status.is_some_and(|status| status.paused) { (Button::new("Resume", links::job(&name, "/resume")).for_operators()) }
        @else if status.is_some_and(|status| status.schedule.is_some()) { (Button::new("Pause", links::job(&name, "/pause")).for_operators()) }
        @if job.is_some() && (given_up || runs.iter().any(run::Run::has_given_up)) {
            (Button::new("Retry given up", links::job(&name, "/retry")).for_operators().confirm(format!("Retry every run of {name} that has given up?")))
        }
        (Button::new("Kill runs", links::job(&name, "/kill")).for_operators().confirm(format!("Kill every open run of {name}?")))
        @if status.is_some() {
            a.button.changes href=(path_with(&format!("/edit/jobs/{name}"), &[])) { "Edit" }
            (manage(&DefinitionId::of::<JobKind>(&name)))
        }
    };
    Ok(Page::new(&name, body).below("Jobs", "/jobs").actions(actions))
}

fn summary(status: &JobStatus, job: &Job, graph: &Graph, executors: &[ExecutorStatus]) -> Markup {
    let neighbours = [
        ("After", graph.after(&status.name).collect::<Vec<_>>()),
        ("Before", graph.before(&status.name).collect()),
        ("Triggered by", graph.triggered_by(&status.name).collect()),
        ("On success", job.on_success.iter().map(String::as_str).collect()),
    ];
    html! {
        @if let Some(description) = &job.description { p.description { (description) } }
        dl.particulars {
            div { dt { "Application" } dd { (job.app) " · " (capacity(&job.app, executors)) } }
            div { dt { "Handler" } dd { (job.handler) } }
            @if let Some(schedule) = &status.schedule {
                div { dt { "Schedule" } dd { code { (schedule) } } }
                div { dt { "Next firing" } dd {
                    @if job.paused { (badge(Tone::Warning, "paused")) }
                    @else if let Some(time) = status.next_firing { (moment(time)) }
                    @else { "never" }
                } }
            }
            div { dt { "Retries" } dd { @if job.retries == 0 { "none" } @else { (job.retries) ", the first after " (job.retry_delay.to_string()) } } }
            div { dt { "Timeout" } dd { (job.timeout.map_or("none".to_owned(), |timeout| timeout.to_string())) } }
            div { dt { "At once" } dd { (job.concurrency()) " on each executor" } }
            div { dt { "Open" } dd { a href={ (links::job(&status.name, "")) "?state=open" } { (count(status.open_runs as u64, "run")) } } }
            @for (label, jobs) in neighbours.iter().filter(|(_, jobs)| !jobs.is_empty()) {
                div { dt { (label) } dd { @for name in jobs { a href=(links::job(name, "")) { (name) } " " } } }
            }
        }
    }
}

fn flow_graph(flow: &[&str], graph: &Graph, statuses: &BTreeMap<&str, &JobStatus>, here: &str) -> Markup {
    let vertices = flow.iter().map(|job| {
        let run = statuses.get(job).and_then(|status| status.current_run.as_ref().or(status.last_run.as_ref()));
        Vertex { job, after: graph.after(job).collect(), run, link: links::job(job, "") }
    });
    graph::draw(&vertices.collect::<Vec<_>>(), here, "no runs")
}

pub(super) async fn create(State(node): State<Node>) -> Result<Page, ApiError> {
    Ok(editor_page(Editor::create(&node, &DefinitionId::of::<JobKind>(""), &serde_json::json!({}))?))
}

pub(super) async fn save(State(node): State<Node>, posted: Posted) -> Result<Response, ApiError> {
    Ok(Editor::posted(&node, &posted)?.submit(editor_page).await)
}

fn editor_page(editor: Editor) -> Page {
    Page::new("New job", html! { .narrow { (editor.always_showing(&["cron", "zone", "every"])) } })
        .below("Jobs", "/jobs")
}

pub(super) async fn trigger(
    State(node): State<Node>,
    Path(name): Path<String>,
    posted: Posted,
) -> Result<Response, ApiError> {
    let param = posted.get("param").filter(|param| !param.is_empty()).map(Into::into);
    let run = operations::trigger(&node, &name, Trigger { param, ..Trigger::default() }).await?.run;
    Ok(done(&links::run(&name, run, ""), format!("Triggered {name}.")))
}

pub(super) async fn kill(State(node): State<Node>, Path(name): Path<String>) -> Result<Response, ApiError> {
    operations::kill(&node, &name, None).await?;
    Ok(done(&links::job(&name, ""), format!("The open runs of {name} are being killed.")))
}

pub(super) async fn retry(State(node): State<Node>, Path(name): Path<String>) -> Result<Response, ApiError> {
    let retried = operations::retry_job(&node, &name).await?;
    Ok(done(&links::job(&name, ""), format!("Retrying {}.", count(retried.runs as u64, "run"))))
}

pub(super) async fn set_paused<const PAUSED: bool>(
    State(node): State<Node>,
    Path(name): Path<String>,
) -> Result<Response, ApiError> {
    let id = DefinitionId::of::<JobKind>(&name);
    let mut stored = node.catalog().read(&id).await?;
    stored.definition.as_object_mut().map(|keys| keys.insert("paused".to_owned(), PAUSED.into()));
    node.catalog().apply(Bundle::default().with(id.clone(), stored.definition).expecting(id, stored.revision)).await?;
    Ok(done(
        &links::job(&name, ""),
        format!("The schedule of {name} is {}.", if PAUSED { "paused" } else { "running" }),
    ))
}
