//! Every task at a glance. The status poller orders and counts them; only the rows in sight are read from the store.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;

use super::task::{notes, seats, state_badge, tone};
use crate::{
    catalog::DefinitionId,
    config::shorten,
    election::TaskId,
    extension::console::{
        Page, Pages, Tone, count, empty, notice, path_with, prose,
        widgets::{compact, path_to},
    },
    runtime::{Node, TaskState, TaskStatus},
    server::console::trends,
    store::StoreError,
};

const ROWS: usize = 50;

/// A page that waited for a store in trouble would say nothing when it is needed most.
const FRESH_WITHIN: Duration = Duration::from_secs(2);

/// `None` for a task that is defined, but that the status poller has not reached yet.
type Picture = BTreeMap<TaskId, Option<Arc<TaskStatus>>>;

/// Why a task comes before the rest, the worst first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Concern {
    Failed,
    Error,
    Waiting,
    Note,
    None,
}

fn concern(task: &TaskStatus) -> Concern {
    match task.state {
        TaskState::Paused | TaskState::Done => Concern::None,
        TaskState::Failed => Concern::Failed,
        _ if task.last_error.is_some() => Concern::Error,
        TaskState::Waiting => Concern::Waiting,
        TaskState::Running if task.report.notes.is_empty() => Concern::None,
        TaskState::Running => Concern::Note,
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    q: String,
    group: String,
    state: String,
    page: usize,
}

impl Filter {
    fn select(&self, picture: &Picture) -> Vec<TaskId> {
        let needle = self.q.trim().to_lowercase();
        let admits = |(id, status): &(&TaskId, &Option<Arc<TaskStatus>>)| {
            let mut nodes = status.iter().flat_map(|status| &status.workers).map(|worker| &worker.node);
            (self.group.is_empty() || id.group() == self.group)
                && (self.state.is_empty() || status.as_ref().is_some_and(|status| status.state.as_str() == self.state))
                && (needle.is_empty()
                    || id.to_string().to_lowercase().contains(&needle)
                    || nodes.any(|node| node.eq_ignore_ascii_case(&needle)))
        };
        let mut selected: Vec<_> = picture.iter().filter(admits).collect();
        selected.sort_by_cached_key(|(_, status)| status.as_deref().map_or(Concern::None, concern));
        selected.into_iter().map(|(id, _)| id.clone()).collect()
    }

    fn at_page(&self, page: usize) -> String {
        path_with("/", &[("q", &self.q), ("group", &self.group), ("state", &self.state), ("page", &page.to_string())])
    }
}

pub(super) async fn show(State(node): State<Node>, Query(mut filter): Query<Filter>) -> Page {
    node.status_poller().hurry();
    let mut picture = picture(&node);
    let selected = filter.select(&picture);
    filter.page = filter.page.clamp(1, selected.len().div_ceil(ROWS).max(1));
    let visible: Vec<_> = selected.iter().skip((filter.page - 1) * ROWS).take(ROWS).cloned().collect();
    let trouble = refresh(&node, &mut picture, &visible).await.err();
    let named = |id: &TaskId| Some(TaskStatus { name: id.name().to_owned(), ..picture.get(id)?.as_deref()?.clone() });
    let mut rows: Vec<_> = visible.iter().filter_map(named).collect();
    rows.sort_by_cached_key(|task| (concern(task), task.group.clone(), task.name.clone()));

    let pages = Pages::of(&node);
    let notices = pages.notices.iter().map(|draw| tokio::time::timeout(Duration::from_secs(1), draw(&node)));
    let notices = futures_util::future::join_all(notices).await;

    let body = html! {
        #summary.stack data-live {
            @if let Some(error) = trouble { (notice(Tone::Bad, format!("This is the last that was known: {error}."))) }
            (summary(&node, &picture))
            @for notice in notices.into_iter().flatten() { (notice) }
        }
        (search(&node, &filter, &picture))
        #tasks.stack data-live {
            @if picture.is_empty() {
                (empty("No tasks yet", html! { p { "A task is work that one node does while the others stand by." } .actions { (ways_to_begin(&node)) } }))
            } @else if rows.is_empty() {
                (empty("No task matches", html! { a href="/" { "Show them all" } }))
            } @else {
                (table(&node, &rows))
                (pager(&filter, selected.len()))
            }
        }
    };
    Page::new("Overview", body).actions(ways_to_begin(&node))
}

fn picture(node: &Node) -> Picture {
    let mut picture: Picture = node.status_poller().tasks().into_iter().map(|(id, task)| (id, Some(task))).collect();
    let catalog = node.catalog();
    for definition_type in catalog.definition_types().iter() {
        let Some((group, mirror)) = definition_type.group().zip(catalog.mirror(&definition_type.directory)) else {
            continue;
        };
        for name in mirror.entries().keys() {
            let task = TaskId::new(group, name);
            if !picture.contains_key(&task) {
                node.elected_for(&task).into_iter().for_each(|id| _ = picture.entry(id).or_default());
            }
        }
    }
    picture
}

async fn refresh(node: &Node, picture: &mut Picture, visible: &[TaskId]) -> Result<(), StoreError> {
    let read = async { node.statuses(&*node.store().session().await?, visible.to_vec()).await };
    let silent = |_| StoreError::Unreachable(node.store().address());
    let fresh = tokio::time::timeout(FRESH_WITHIN, read).await.map_err(silent)??;
    visible.iter().for_each(|id| drop(picture.remove(id)));
    picture.extend(fresh.into_iter().map(|status| (status.id(), Some(Arc::new(status)))));
    Ok(())
}

fn ways_to_begin(node: &Node) -> Markup {
    let shortcuts = &Pages::of(node).shortcuts;
    html! {
        a.button.changes.primary[shortcuts.is_empty()] href="/new" { "New task" }
        @for (title, path) in shortcuts { a.button.changes.primary href=(path) { (title) } }
    }
}

fn summary(node: &Node, picture: &Picture) -> Markup {
    let tile = |label: &str, number: usize, tone: Tone, path: &str| {
        html! { a class={ "tile " (if number > 0 { tone } else { Tone::Plain }.class()) } href=(path) { span { (label) } strong { (count(number as u64, "")) } } }
    };
    html! {
        .tiles {
            @for state in [TaskState::Running, TaskState::Failed, TaskState::Waiting, TaskState::Paused] {
                @let number = picture.values().flatten().filter(|task| task.state == state).count();
                (tile(state.as_str(), number, tone(state), &path_with("/", &[("state", state.as_str())])))
            }
            (tile("nodes", node.peers().entries().len(), Tone::Plain, "/nodes"))
        }
    }
}

fn search(node: &Node, filter: &Filter, picture: &Picture) -> Markup {
    let known = node.catalog().definition_types().iter().filter_map(|definition_type| definition_type.group());
    let groups: BTreeSet<_> = picture.keys().map(TaskId::group).chain(known).collect();
    html! {
        form.toolbar role="search" {
            input.grow type="search" name="q" value=(filter.q) placeholder="Filter by task or node" aria-label="Filter by task or node";
            select name="group" aria-label="Group" {
                option value="" { "All groups" }
                @for group in groups { option selected[group == filter.group] { (group) } }
            }
            select name="state" aria-label="State" {
                option value="" { "Any state" }
                @for state in TaskState::ALL.map(TaskState::as_str) { option selected[state == filter.state] { (state) } }
            }
            button { "Filter" }
        }
    }
}

fn table(node: &Node, rows: &[TaskStatus]) -> Markup {
    let heading = |task: &TaskStatus| (concern(task) == Concern::None).then(|| task.group.clone());
    html! {
        .card.flush {
            table.stacks {
                thead { tr { th { "Task" } th { "State" } th { "Workers" } th.number { "Rate" } th.number { "Lag" } } }
                @for section in rows.chunk_by(|a, b| heading(a) == heading(b)) {
                    @let group = heading(&section[0]);
                    tbody id={ "group-" (group.as_deref().unwrap_or("@attention")) } {
                        tr.band.bad[group.is_none()] { th colspan="5" scope="rowgroup" { (group.as_deref().unwrap_or("Needs attention")) } }
                        @for task in section { (row(node, task, group.is_none())) }
                    }
                }
            }
        }
    }
}

fn row(node: &Node, task: &TaskStatus, names_group: bool) -> Markup {
    let (rates, lags) = trends::charts(node, task);
    html! {
        tr id={ "task-" (task.id().to_string()) } {
            td.lead {
                a.name href=(path_to("", &DefinitionId::task(&task.group, &task.name))) { @if names_group { (task.group) "/" } (task.name) }
                @if let Some(error) = &task.last_error { p.problem { (shorten(error, 240)) } }
                @else if let Some(note) = notes(task).first() { p.hint { (prose(&shorten(note, 240))) } }
                @if let Some(progress) = task.report.progress { p { progress value=(progress.done) max=(progress.total) {} } }
            }
            td { (state_badge(task)) }
            td { (seats(task)) }
            td.number data-label="Rate" { @if let Some(rate) = task.report.rate { .trend { (rates) span { (compact(rate)) "/s" } } } }
            td.number data-label="Lag" { @if let Some(lag) = task.report.lag { .trend { (lags) span { (compact(lag as f64)) } } } }
        }
    }
}

fn pager(filter: &Filter, total: usize) -> Markup {
    let (first, last) = ((filter.page - 1) * ROWS + 1, total.min(filter.page * ROWS));
    html! {
        nav.pager aria-label="Pages" {
            span { @if total > ROWS { (count(first as u64, "")) "–" (count(last as u64, "")) " of " } (count(total as u64, "task")) }
            @if filter.page > 1 { a.button rel="prev" href=(filter.at_page(filter.page - 1)) { "Previous" } }
            @if last < total { a.button rel="next" href=(filter.at_page(filter.page + 1)) { "Next" } }
        }
    }
}
