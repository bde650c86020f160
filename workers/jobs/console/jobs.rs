//! The list of jobs, with their executors.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;

use super::{links, runs::state_badge};
use crate::{
    ApiError, Node,
    console::{Button, Page, Tone, ago, badge, count, empty, notice, path_with, prose},
    workers::jobs::{
        job::JobKind,
        operations::{self, ExecutorStatus, JobStatus},
        run,
        settings::ExecutorSettings,
    },
};

const JOBS_PER_PAGE: usize = 100;

const EXECUTORS_SHOWN: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Listing {
    q: String,
    after: String,
}

pub(super) async fn list(
    State(node): State<Node>,
    Query(Listing { q, after }): Query<Listing>,
) -> Result<Page, ApiError> {
    let (all, wanted) = (node.catalog().all::<JobKind>(), q.trim().to_lowercase());
    let has_none = all.is_empty();
    let mut matching = all.into_iter().filter(|(name, job)| {
        let app = job.as_ref().map_or("", |job| &job.app);
        *name > after && [name, app].iter().any(|text| text.to_lowercase().contains(&wanted))
    });
    let page: Vec<_> = matching.by_ref().take(JOBS_PER_PAGE).collect();
    let next = matching.next().and(page.last()).map(|(name, _)| path_with("/jobs", &[("q", &q), ("after", name)]));
    let (jobs, executors) = tokio::try_join!(operations::statuses(&node, page), operations::executors(&node))?;
    let removed = operations::removed_with_open_runs(&node).await?;
    let body = html! {
        @if node.settings().get::<ExecutorSettings>().is_none() {
            (notice(Tone::Warning, prose("This node has no `executors.token`. Jobs run only while some node has one.")))
        }
        #removed data-live {
            @for (name, open) in &removed {
                (notice(Tone::Warning, html! {
                    a href={ (links::job(name, "")) "?state=open" } { (name) } " was removed, and still has " (count(*open as u64, "open run")) "."
                }))
            }
        }
        @if has_none {
            (empty("No jobs yet", "A job names a handler on an application's executors. It runs on a schedule, or when it is triggered."))
        } @else {
            form.toolbar role="search" {
                input.grow type="search" name="q" value=(q) placeholder="Filter by job or application" aria-label="Filter";
                button { "Filter" }
            }
            #jobs.card.flush data-live {
                table.stacks {
                    thead { tr { th { "Job" } th { "Schedule" } th { "Next firing" } th { "Last run" } th { span.unseen { "Actions" } } } }
                    tbody { @for job in &jobs { (job_row(job, &executors)) } }
                }
                @if jobs.is_empty() { p.hint { "No job matches." } }
            }
            @if let Some(next) = next { nav.pager { span {} a.button href=(next) { "Next" } } }
        }
        (executor_card(&executors))
    };
    Ok(Page::new("Jobs", body).actions(html! { a.button.primary.changes href="/new/jobs" { "New job" } }))
}

fn job_row(job: &JobStatus, executors: &[ExecutorStatus]) -> Markup {
    html! {
        tr {
            td.lead {
                a.name href=(links::job(&job.name, "")) { (job.name) }
                @if let Some(error) = &job.error { p.problem { (prose(error)) } }
                @else { p.hint { (job.app) " · " (job.handler) " · " (capacity(&job.app, executors)) } }
            }
            td.schedule { @if let Some(schedule) = &job.schedule { code { (schedule) } } @else { span.hint { "when triggered" } } }
            @if job.schedule.is_some() { td.brief data-label="Next" {
                @if job.paused { (badge(Tone::Warning, "paused")) }
                @else if let Some(time) = job.next_firing { (ago(time)) }
                @else { span.hint { "never" } }
             } } @else { td {} }
            td.brief {
                @if let Some(run) = job.current_run.as_ref().or(job.last_run.as_ref()) {
                    a href=(links::run(&run.job, run.id, "")) { (state_badge(run)) } " "
                    span.hint { (ago(if run.state == run::State::Queued { run.due() } else { run.changed_at() })) }
                }
                @if job.open_runs > 1 { " " a.hint href={ (links::job(&job.name, "")) "?state=open" } { (count(job.open_runs as u64, "")) " open" } }
            }
            td.controls { (Button::new("Trigger", links::job(&job.name, "/trigger")).for_operators()) }
        }
    }
}

pub(super) fn capacity(app: &str, executors: &[ExecutorStatus]) -> Markup {
    match executors.iter().filter(|executor| executor.available && executor.app == app).count() as u64 {
        0 => html! { span.problem { "no executor" } },
        available => html! { (count(available, "executor")) },
    }
}

fn executor_card(executors: &[ExecutorStatus]) -> Markup {
    html! {
        section #executors.card.flush data-live {
            h2 { "Executors" }
            @if executors.is_empty() {
                p.hint { (prose("None has registered. Point XXL-JOB executors at `/xxl-job-admin` on any node.")) }
            } @else {
                table.stacks {
                    thead { tr { th { "Application" } th { "Address" } th { "State" } th { "Last seen" } } }
                    tbody {
                        @for executor @ ExecutorStatus { app, address, last_seen, available, draining } in executors.iter().take(EXECUTORS_SHOWN) {
                            tr {
                                td.lead { span.name { (app) } }
                                td.verbatim { (address) }
                                td { (badge(if *available { Tone::Good } else if *draining { Tone::Warning } else { Tone::Bad }, executor.state())) }
                                td.brief data-label="Last seen" { (ago(*last_seen)) }
                            }
                        }
                    }
                }
            }
            @if executors.len() > EXECUTORS_SHOWN { p.hint { (prose("`hotseat executors` lists the rest.")) } }
        }
    }
}
