//! Named views, which are definitions.

use std::collections::BTreeMap;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{Redirect, Response};
use jiff::tz::TimeZone;
use maud::html;
use serde_json::json;

use super::view::{Parameters, View};
use crate::console::{Editor, Page, Posted, Tone, badge, manage, path_with};
use crate::{ApiError, DefinitionId, Kind, Node, Problem, ValidationContext};

pub(super) const NEW: &str = "/new/views";

/// The `views` table. A view that has the name of its one log type is how that log type opens.
pub(super) struct Views;

impl Kind for Views {
    const TABLE: &'static str = "views";
    const DIRECTORY: &'static str = "views";
    type Definition = View;

    fn check(&self, view: &View, _: &ValidationContext<'_>) -> Result<(), Problem> {
        if view.log_types.is_empty() {
            return Err(Problem::new("logTypes", "name at least one log type"));
        }
        if !view.zone.is_empty() && TimeZone::get(&view.zone).is_err() {
            return Err(Problem::new("zone", "name a zone such as Europe/Paris"));
        }
        Ok(())
    }
}

fn built_in() -> BTreeMap<String, View> {
    toml::from_str(include_str!("views.toml")).expect("the built-in views are valid")
}

/// A stored view, or else a built-in one.
pub(super) fn find(node: &Node, name: &str) -> Result<View, ApiError> {
    let unknown = || ApiError::new(StatusCode::NOT_FOUND, format!("there is no view `{name}`"));
    node.catalog().get::<Views>(name)?.or_else(|| built_in().remove(name)).ok_or_else(unknown)
}

pub(super) async fn open(State(node): State<Node>, Path(name): Path<String>) -> Result<Redirect, ApiError> {
    Ok(Redirect::to(&find(&node, &name)?.link()))
}

pub(super) async fn list(State(node): State<Node>) -> Page {
    let stored = node.catalog().all::<Views>();
    let mut all: BTreeMap<_, _> = built_in().into_iter().map(|(name, view)| (name, Ok(view))).collect();
    all.extend(stored.clone());
    let body = html! {
        .card.flush {
            table.stacks {
                thead { tr { th { "View" } th { "Log types" } th { "Query" } th { span.unseen { "Actions" } } } }
                tbody { @for (name, view) in &all { tr {
                    td { a.name href=[view.as_ref().ok().map(View::link)] { (name) } }
                    @match view {
                        Ok(view) => { td { (view.log_types.join(", ")) } td.lead { code { (view.query) } } }
                        Err(problem) => td.problem colspan="2" { (problem) },
                    }
                    td.controls {
                        @if stored.contains_key(name) {
                            a.button.changes href=(path_with(&format!("/edit/views/{name}"), &[])) { "Edit" }
                            (manage(&DefinitionId::of::<Views>(name)))
                        } @else { (badge(Tone::Plain, "built in")) }
                    }
                } } }
            }
        }
    };
    Page::new("Views", body)
}

pub(super) async fn create(State(node): State<Node>, Query(parameters): Query<Parameters>) -> Result<Page, ApiError> {
    Ok(page(Editor::create(&node, &DefinitionId::of::<Views>(""), &json!(parameters.view()))?))
}

pub(super) async fn save(State(node): State<Node>, posted: Posted) -> Result<Response, ApiError> {
    Ok(Editor::posted(&node, &posted)?.submit(page).await)
}

fn page(editor: Editor) -> Page {
    Page::new("New view", html! { .narrow { (editor.always_showing(&["logTypes", "query"])) } })
        .below("Views", "/views")
}
