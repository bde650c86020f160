//! One task: its seats, its terms, and what can be done to it.

use axum::{
    extract::{Path, Query, State},
    response::Response,
};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    catalog::{DefinitionId, render::to_toml},
    config::shorten,
    election::{TaskId, owner_of},
    extension::{
        ApiError,
        console::{
            Button, Page, Tone, ago, badge, count, done, manage, notice, path_with, prose,
            widgets::{compact, path_to},
        },
    },
    runtime::{Node, Role, TaskState, TaskStatus, control::Action, status::TaskDetail},
    server::console::trends,
};

const NODES_IN_A_ROW: usize = 4;
const LONGEST_CHECKPOINT: usize = 20_000;

pub(super) async fn show(
    State(node): State<Node>,
    Path((group, name)): Path<(String, String)>,
) -> Result<Page, ApiError> {
    let id = TaskId::checked(&group, &name)?;
    let detail = node.existing_task(&id).await?;
    let task = &detail.status;
    let body = html! {
        #task.stack data-live {
            @if let Some(error) = &task.last_error { (notice(Tone::Bad, html! { strong { "Last error" } p.verbatim { (error) } })) }
            @for note in notes(task).into_iter().filter(|_| detail.parts.is_empty()) { (notice(Tone::Warning, prose(&note))) }
            @if let Some(why) = &task.misplaced { (notice(Tone::Plain, prose(why))) }
            (figures(&node, task))
            @if !detail.parts.is_empty() { (parts(&detail)) } @else { .columns {
                .stack { (seat_list(task)) section.card { h2 { "Definition" } (definition(&detail)) } }
                .stack { (terms(&detail)) section.card { h2 { "Checkpoint" } (checkpoint(&detail)) } }
            } }
        }
    };
    let actions = html! { #controls.actions data-live { (controls(task)) } };
    Ok(Page::new(id.to_string(), body).below("Overview", "/").actions(actions))
}

#[derive(Deserialize)]
pub(super) struct Target {
    to: Option<String>,
}

pub(super) async fn control(
    State(node): State<Node>,
    Path((group, name, action)): Path<(String, String, Action)>,
    Query(Target { to }): Query<Target>,
) -> Result<Response, ApiError> {
    let id = TaskId::checked(&group, &name)?;
    node.control(&id, action, to.as_deref()).await?;
    let verb = match action {
        Action::Pause => "pause",
        Action::Resume => "resume",
        Action::Restart => "restart",
        Action::Handover => "hand over",
    };
    Ok(done(&path_to("", &id.definition()), format!("Asked {id} to {verb}.")))
}

pub(super) fn tone(state: TaskState) -> Tone {
    match state {
        TaskState::Running | TaskState::Done => Tone::Good,
        TaskState::Waiting => Tone::Warning,
        TaskState::Paused => Tone::Plain,
        TaskState::Failed => Tone::Bad,
    }
}

pub(super) fn state_badge(task: &TaskStatus) -> Markup {
    badge(tone(task.state), task.state.as_str())
}

/// The nodes in the order in which they would lead, with a dot for each of their workers.
pub(super) fn seats(task: &TaskStatus) -> Markup {
    let mut nodes: Vec<(&str, Vec<Role>)> = Vec::new();
    for worker in &task.workers {
        match nodes.iter_mut().find(|(node, _)| *node == worker.node) {
            Some((_, roles)) => roles.push(worker.role),
            None => nodes.push((&worker.node, vec![worker.role])),
        }
    }
    html! {
        .seats {
            @for (node, roles) in nodes.iter().take(NODES_IN_A_ROW) {
                @let (active, role) = (roles[0] == Role::Active, if roles[0] == Role::Active { "active" } else { "standby" });
                span.seat.active[active] title={ (role) "; " (count(roles.len() as u64, "worker")) } {
                    @for role in roles { i.active[*role == Role::Active] {} }
                    span.unseen { (role) " on " } b { (node) }
                }
            }
            @if nodes.len() > NODES_IN_A_ROW { span.hint { "+" (nodes.len() - NODES_IN_A_ROW) } }
        }
    }
}

/// What a task lacks, if it waits without any worker, or else the trouble that it reports.
pub(super) fn notes(task: &TaskStatus) -> Vec<String> {
    if task.state != TaskState::Waiting || !task.workers.is_empty() {
        return task.report.notes.clone();
    }
    let among = if task.run_on.is_empty() { String::new() } else { format!(" called {}", task.run_on.join(" or ")) };
    vec![format!("It needs a live node{among} that runs the group {}.", task.group)]
}

fn action_path(task: &TaskStatus, action: &str, to: &str) -> String {
    path_with(&format!("/tasks/{}/{action}", task.id()), &[("to", to)])
}

fn controls(task: &TaskStatus) -> Markup {
    let id = task.id().whole();
    let button = |label, action| Button::new(label, path_with(&format!("/tasks/{id}/{action}"), &[])).for_operators();
    html! {
        @if task.state == TaskState::Paused {
            (button("Resume", "resume").primary())
        } @else {
            (button("Pause", "pause").confirm(format!("Pause {id}? It does no work until it is resumed.")))
            @if task.state != TaskState::Waiting || !task.workers.is_empty() { (Button::new("Restart", action_path(task, "restart", "")).for_operators()) }
        }
        a.button.changes href=(path_to("/edit", &id.definition())) { "Edit" }
        (manage(&id.definition()))
    }
}

fn figures(node: &Node, task: &TaskStatus) -> Markup {
    let (rates, lags) = trends::charts(node, task);
    html! {
        .tiles {
            div class={ "tile " (tone(task.state).class()) } { span { "state" } strong #state { (task.state.as_str()) } }
            @if let Some(active) = &task.active {
                .tile { span { "active on" } strong #active { (active.node) } small { "began " (ago(active.since)) } }
            }
            @if let Some(rate) = task.report.rate { .tile { span { "rate" } strong { (compact(rate)) "/s" } (rates) } }
            @if let Some(lag) = task.report.lag { .tile { span { "lag" } strong { (compact(lag as f64)) } (lags) } }
            @if let Some(progress) = task.report.progress {
                .tile { span { "progress" } strong { (count(progress.done, "")) " of " (count(progress.total, "")) } progress value=(progress.done) max=(progress.total) {} }
            }
            @if let Some(letters) = task.report.dead_letters {
                .tile { span { "dead letters" } strong { (count(letters, "")) } small { "replayed or not" } }
            }
        }
    }
}

fn parts(detail: &TaskDetail) -> Markup {
    html! {
        section.card.flush {
            h2 { "Parts" }
            table {
                thead { tr { th { "Part" } th { "State" } th { "Workers" } } }
                tbody {
                    @for part in &detail.parts {
                        @let path = path_to("", &DefinitionId::task(&part.group, &part.name));
                        tr { td { a.name href=(path) { (part.name) } } td { (state_badge(part)) } td { (seats(part)) } }
                    }
                }
            }
        }
        section.card { h2 { "Definition" } (definition(detail)) }
    }
}

fn seat_list(task: &TaskStatus) -> Markup {
    let owners: Vec<_> = task.workers.iter().map(|worker| owner_of(&worker.seat)).collect();
    html! {
        section.card.flush {
            h2 { "Seats" }
            @if task.workers.is_empty() { p.hint { "No worker is seated." } } @else {
                table {
                    thead { tr { th { "#" } th { "Node" } th { "Role" } th { span.unseen { "Actions" } } } }
                    tbody {
                        @for (index, worker) in task.workers.iter().enumerate() {
                            tr id={ "seat-" (worker.seat) } {
                                td.hint { (index + 1) }
                                td title=(worker.seat) { span.name { (worker.node) } " " span.hint { (worker.host) } }
                                td { @if worker.role == Role::Active { (badge(Tone::Good, "active")) } @else { (badge(Tone::Plain, "standby")) } }
                                td.controls {
                                    @if index > 0 && !owners[..index].contains(&owners[index]) {
                                        (Button::new("Hand over", action_path(task, "handover", &worker.node)).for_operators())
                                    }
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn terms(detail: &TaskDetail) -> Markup {
    html! {
        section #terms.card.flush {
            h2 { "Recent terms" }
            @if detail.status.active.is_none() && detail.terms.is_empty() { p.hint { "No term has begun." } } @else {
                table {
                    thead { tr { th { "Epoch" } th { "Node" } th { "Began" } th { "Ended" } } }
                    tbody {
                        @if let Some(term) = &detail.status.active {
                            tr { td { (term.epoch) } td { (term.node) } td { (ago(term.since)) } td { (badge(Tone::Good, "open")) } }
                        }
                        @for term in &detail.terms {
                            tr { td { (term.epoch) } td { (term.node) } td { (ago(term.since)) } td.lead { (ago(term.until)) p.hint { (prose(&term.reason)) } } }
                        }
                    }
                }
            }
        }
    }
}

fn definition(detail: &TaskDetail) -> Markup {
    let text = to_toml(&detail.version.definition);
    html! { @if text.trim().is_empty() { p.hint { "It sets no keys." } } @else { pre { (text) } } }
}

fn checkpoint(detail: &TaskDetail) -> Markup {
    let Some(stored) = &detail.checkpoint else { return html! { p.hint { "Nothing is committed yet." } } };
    let indented = serde_json::from_str::<Value>(stored.get()).map(|value| format!("{value:#}"));
    html! { pre { (shorten(indented.as_deref().unwrap_or(stored.get()), LONGEST_CHECKPOINT)) } }
}
