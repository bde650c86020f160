//! The list of alerts, one alert with its history, and making one from a search.

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::response::Response;
use axum::routing::get;
use maud::{Markup, html};
use serde::Deserialize;

use super::definition::Alerts;
use super::state::Phase;
use super::status::{self, AlertStatus};
use super::wording::search_path;
use crate::console::{Editor, Page, Posted, Tone, ago, badge, empty, manage, path_with, prose};
use crate::{ApiError, DefinitionId, Node, Registry};

const FEATURED: [&str; 7] = ["query", "over", "above", "below", "notify", "show", "by"];

pub(super) fn register(registry: &mut Registry) {
    let routes = Router::new()
        .route("/alerts", get(list))
        .route("/alerts/{name}", get(show).post(save))
        .route("/new/alerts", get(create).post(save));
    registry.console().link("Logs", "Alerts", "/alerts").routes(routes);
}

async fn list(State(node): State<Node>) -> Result<Page, ApiError> {
    let mut alerts = status::all(&node).await?;
    alerts.sort_by_key(|alert| alert.state == "ok");
    let body = html! {
        #alerts data-live {
            @if alerts.is_empty() {
                (empty("No alerts yet", "An alert watches a search, and tells you of a spike, of slow requests or of silence."))
            } @else {
                .card.flush { table.stacks {
                    thead { tr { th { "Alert" } th { "State" } th { "Last change" } } }
                    tbody { @for alert in &alerts { tr {
                        td.lead { a.name href=(path_with(&format!("/alerts/{}", alert.name), &[])) { (alert.name) } p.hint { (alert.condition) } }
                        td { (state(alert)) }
                        td { @if let Some(change) = alert.stored.history.first() { (ago(change.time)) } }
                    } } }
                } }
            }
        }
    };
    Ok(Page::new("Alerts", body).actions(html! { a.button.primary.changes href="/new/alerts" { "New alert" } }))
}

fn state(alert: &AlertStatus) -> Markup {
    let tone = match alert.state.as_str() {
        "ok" => Tone::Good,
        "firing" => Tone::Bad,
        _ => Tone::Warning,
    };
    html! { (badge(tone, &alert.state)) " " span.hint.verbatim { (alert.note()) } }
}

async fn show(State(node): State<Node>, Path(name): Path<String>) -> Result<Page, ApiError> {
    let id = DefinitionId::of::<Alerts>(&name);
    let editor = Editor::open(&node, &id).await?.always_showing(&FEATURED);
    let (status, alert) =
        (status::all(&node).await?.into_iter().find(|it| it.name == name), node.catalog().get::<Alerts>(&name));
    let alert = alert.ok().flatten();
    let body = html! {
        .columns {
            (editor)
            section #history.card data-live {
                header { h2.grow { "History" } @if let Some(alert) = &alert { a href=(search_path(alert, "", None)) { "Search" } } }
                @if let Some(status) = &status {
                    p { (state(status)) }
                    @if status.stored.history.is_empty() { p.hint { "It has never fired." } }
                    table.stacks { tbody { @for change in &status.stored.history { tr {
                        td { (ago(change.time)) }
                        td { @match change.to {
                            Phase::Firing => (badge(Tone::Bad, "fired")),
                            Phase::Resolved => (badge(Tone::Good, "resolved")),
                            Phase::Unknown => (badge(Tone::Warning, "unknown")),
                            Phase::Known => (badge(Tone::Plain, "checked again")),
                        } }
                        td.verbatim {
                            (change.group) " " (prose(change.cause.as_deref().unwrap_or_default()))
                            @if let Some((alert, value)) = alert.as_ref().zip(change.value) {
                                a href=(search_path(alert, &change.group, Some(change.time))) { (value) }
                            }
                        }
                    } } } }
                }
            }
        }
    };
    Ok(Page::new(name, body).below("Alerts", "/alerts").actions(manage(&id)))
}

/// The parameters of the search page.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FromSearch {
    log_type: String,
    q: String,
}

async fn create(State(node): State<Node>, Query(search): Query<FromSearch>) -> Result<Page, ApiError> {
    let keys = [("logType", search.log_type), ("query", search.q), ("over", "5m".to_owned())];
    let table = keys.into_iter().filter(|(_, value)| !value.is_empty()).collect();
    Ok(editor_page(Editor::create(&node, &DefinitionId::of::<Alerts>(""), &table)?))
}

async fn save(State(node): State<Node>, posted: Posted) -> Result<Response, ApiError> {
    Ok(Editor::posted(&node, &posted)?.submit(editor_page).await)
}

fn editor_page(editor: Editor) -> Page {
    let title = editor.stored().map_or_else(|| "New alert".to_owned(), |id| format!("Edit {}", id.name()));
    Page::new(title, html! { .narrow { (editor.always_showing(&FEATURED)) } }).below("Alerts", "/alerts")
}
