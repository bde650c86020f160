//! What every kind of definition has: a form, a history, removal and the export.

use axum::{
    extract::{Path, Query, State},
    http::header,
    response::{IntoResponse, Response},
};
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use crate::{
    catalog::{DefinitionId, DefinitionType, render},
    config::schema::properties,
    extension::{
        ApiError,
        console::{
            Button, Editor, Page, Pages, Posted, Tone, ago, badge, count, done, empty, manage,
            page::with_warnings,
            path_with,
            widgets::{diff, path_to, prose},
        },
    },
    runtime::Node,
};

/// The rest of a long list is on the kind's own page, and in the export.
const NAMES_SHOWN: usize = 200;

pub(super) async fn list(State(node): State<Node>) -> Page {
    let catalog = node.catalog();
    let mut definition_types: Vec<_> = catalog.definition_types().iter().collect();
    definition_types.sort_by_key(|definition_type| (definition_type.group().is_none(), &definition_type.directory));
    let body = html! {
        .card.flush {
            table.stacks {
                thead { tr { th { "Kind" } th { "Stored" } th { span.unseen { "Actions" } } } }
                tbody { @for definition_type in definition_types { (definition_type_row(&node, definition_type)) } }
            }
        }
    };
    Page::new("Definitions", body).actions(html! { a.button href="/export" { "Export all" } })
}

fn definition_type_row(node: &Node, definition_type: &DefinitionType) -> Markup {
    let entries = node.catalog().mirror(&definition_type.directory).map(|mirror| mirror.entries()).unwrap_or_default();
    html! {
        tr {
            td { code { (definition_type.table) } }
            td.lead {
                .names {
                    @for name in entries.keys().take(NAMES_SHOWN) { a href=(Pages::of(node).home(&definition_type.id(name))) { (name) } }
                    @if entries.is_empty() { span.hint { "none" } }
                    @if entries.len() > NAMES_SHOWN { span.hint { "and " (count((entries.len() - NAMES_SHOWN) as u64, "")) " more" } }
                }
            }
            td.controls { a.button.changes href={ "/new/" (definition_type.directory) } aria-label={ "New in " (definition_type.table) } { "New" } }
        }
    }
}

pub(super) async fn export(State(node): State<Node>) -> Result<impl IntoResponse, ApiError> {
    let document = node.catalog().definition_types().render(&node.catalog().export().await?);
    Ok(([(header::CONTENT_DISPOSITION, "attachment; filename=hotseat.toml")], render::to_toml(&document)))
}

pub(super) async fn choose_group(State(node): State<Node>) -> Page {
    let mut groups: Vec<_> =
        node.catalog().definition_types().iter().filter_map(|tasks| Some((tasks.group()?, tasks))).collect();
    // Those without keys are mostly tasks that nodes make for themselves.
    groups.sort_by_key(|&(group, tasks)| (properties(&tasks.schema["allOf"][0]).next().is_none(), group));
    let body = html! {
        @if groups.is_empty() { (empty("No worker types", "This program was built without any.")) }
        .choices {
            @for (group, definition_type) in groups {
                a.card href={ "/new/" (definition_type.directory) } {
                    h2 { (group) }
                    p.hint { (prose(definition_type.schema["allOf"][0]["description"].as_str().unwrap_or_default())) }
                }
            }
        }
    };
    Page::new("New task", body).below("Overview", "/")
}

pub(super) async fn create(State(node): State<Node>, Path(directory): Path<String>) -> Result<Page, ApiError> {
    Ok(editor_page(&node, Editor::create(&node, &DefinitionId { directory, name: String::new() }, &json!({}))?))
}

pub(super) async fn edit(State(node): State<Node>, Path(id): Path<DefinitionId>) -> Result<Page, ApiError> {
    Ok(editor_page(&node, Editor::open(&node, &id).await?))
}

pub(super) async fn save(State(node): State<Node>, posted: Posted) -> Result<Response, ApiError> {
    Ok(Editor::posted(&node, &posted)?.submit(|editor| editor_page(&node, editor)).await)
}

fn editor_page(node: &Node, editor: Editor) -> Page {
    let (id, body) = (editor.id(), html! { .narrow { (editor) } });
    let (title, path) = listing(node, &id);
    if editor.stored().is_none() {
        let what = id.group().map_or_else(|| editor.noun(), |group| format!("{group} task"));
        return Page::new(format!("New {what}"), body).below(title, path);
    }
    let (page, home) = (Page::new(format!("Edit {}", id.name()), body).actions(manage(&id)), Pages::of(node).home(&id));
    if home == path_to("/edit", &id) { page.below(title, path) } else { page.below(id.to_string(), home) }
}

/// The title and path of the page that lists a definition.
fn listing(node: &Node, id: &DefinitionId) -> (&'static str, &'static str) {
    match Pages::of(node).listing(&id.directory) {
        Some(link) => (link.title, link.path),
        None if id.group().is_some() => ("Overview", "/"),
        None => ("Definitions", "/definitions"),
    }
}

pub(super) async fn remove(State(node): State<Node>, Path(id): Path<DefinitionId>) -> Result<Response, ApiError> {
    node.remove(&id).await?;
    Ok(done(listing(&node, &id).1, format!("Removed {id}.")))
}

pub(super) async fn history(State(node): State<Node>, Path(id): Path<DefinitionId>) -> Result<Page, ApiError> {
    let versions = node.catalog().history(&id).await?;
    let body = html! {
        @for (index, version) in versions.iter().enumerate() {
            section.card {
                header {
                    h2 { "Revision " (version.revision) }
                    span.hint.grow { (ago(version.written_at)) @if let Some(by) = &version.by { ", by " (by) } }
                    @if index == 0 { (badge(Tone::Good, "current")) } @else { (roll_back_button(&id, version.revision, versions[0].revision)) }
                }
                (diff(&render::diff(versions.get(index + 1).map(|earlier| &earlier.definition), &version.definition)))
            }
        }
    };
    Ok(Page::new("History", body).below(id.to_string(), Pages::of(&node).home(&id)))
}

fn roll_back_button(id: &DefinitionId, revision: u64, present: u64) -> Button {
    let (wanted, present) = (revision.to_string(), present.to_string());
    Button::new("Roll back", path_with(&format!("/history/{id}"), &[("revision", &wanted), ("replacing", &present)]))
        .confirm(format!("Store revision {revision} of {id} again? The present version stays in the history."))
}

#[derive(Deserialize)]
pub(super) struct Rollback {
    revision: u64,
    /// The revision that was current on the page that asks.
    replacing: u64,
}

pub(super) async fn roll_back(
    State(node): State<Node>,
    Path(id): Path<DefinitionId>,
    Query(Rollback { revision, replacing }): Query<Rollback>,
) -> Result<Response, ApiError> {
    let applied = node.catalog().roll_back(&id, revision, Some(replacing)).await?;
    let message = with_warnings(format!("Rolled {id} back to revision {revision}."), &applied.warnings);
    Ok(done(&path_to("/history", &id), message))
}
