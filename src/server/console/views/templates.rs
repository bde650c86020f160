//! Filling in a template: a form, a preview, and then the store.

use axum::{
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use maud::{Markup, html};

use crate::{
    catalog::{CatalogError, DefinitionId},
    config::Problem,
    extension::{
        ApiError,
        console::{
            Form, Page, Pages, Posted, Tone, badge, count, done, empty, manage, notice,
            page::with_warnings,
            widgets::{diff, path_to, prose},
        },
    },
    runtime::Node,
    server::templates::{self, PreparedResult, Template, Templates},
};

pub(super) async fn list(State(node): State<Node>) -> Page {
    let library = templates::library(&node);
    let body = html! {
        @if library.is_empty() {
            (empty("No templates yet", "A template holds a configuration's fixed part, and asks for the rest."))
        }
        .choices {
            @for listed in library {
                @let prefix = if listed.template.is_some() { "" } else { "/edit" };
                a.card href=(path_to(prefix, &DefinitionId::of::<Templates>(&listed.name))) {
                    header { h2.grow { (listed.name) } (badge(Tone::Plain, if listed.built_in { "built in" } else { "yours" })) }
                    p.hint { (prose(&listed.description)) }
                }
            }
        }
    };
    Page::new("Templates", body).actions(html! { a.button.changes href="/new/templates" { "New template" } })
}

pub(super) async fn show(State(node): State<Node>, Path(name): Path<String>) -> Result<Page, ApiError> {
    let template = templates::find(&node, &name).await?;
    Ok(page(&node, &name, &template, &form(&node, &template), None))
}

/// Stores only what the sender has seen: if the values or the store have changed since the preview, it previews again.
pub(super) async fn submit(
    State(node): State<Node>,
    Path(name): Path<String>,
    posted: Posted,
) -> Result<Response, ApiError> {
    let template = templates::find(&node, &name).await?;
    let mut form = form(&node, &template).with(&posted);
    let Some(values) = form.read() else { return Ok(rejected(page(&node, &name, &template, &form, None))) };
    let attempt = async {
        let plan = PreparedResult::new(&node, &template, values).await?;
        if posted.get("@seen") != Some(&plan.fingerprint()) {
            let preview = preview(&plan, posted.get("@seen").is_some());
            return Ok(page(&node, &name, &template, &form, Some(preview)).into_response());
        }
        let applied = plan.carry_out(&node).await?;
        let first = applied.changes.first().filter(|_| template.znode.is_none());
        let next = first.map_or_else(|| "/templates".to_owned(), |change| Pages::of(&node).home(&change.id));
        let stored: Vec<_> = applied.changes.iter().map(|change| change.id.to_string()).collect();
        let stored = if stored.is_empty() { "nothing new".to_owned() } else { stored.join(", ") };
        Ok(done(&next, with_warnings(format!("Stored {stored}."), &applied.warnings)))
    };
    match attempt.await {
        Ok(response) => return Ok(response),
        Err(CatalogError::Invalid(problems)) => problems.into_iter().for_each(|problem| form.reject(problem)),
        Err(error) => form.reject(Problem::new("", error)),
    }
    Ok(rejected(page(&node, &name, &template, &form, None)))
}

fn rejected(page: Page) -> Response {
    page.status(StatusCode::UNPROCESSABLE_ENTITY).into_response()
}

fn form(node: &Node, template: &Template) -> Form {
    Form::from_schema(&template.schema()).suggesting(node).always_showing(&template.names())
}

/// The form is sent in place, so that secrets stay in their controls although no page ever holds them.
fn page(node: &Node, name: &str, template: &Template, form: &Form, preview: Option<Markup>) -> Page {
    let body = html! {
        p.hint { (prose(&template.description)) }
        form #template.columns method="post" data-in-place {
            .card.form { (form) .actions.changes { button.primary[preview.is_none()] { "Preview" } } }
            section.card.form {
                @if let Some(preview) = preview { (preview) } @else { h2 { "Template" } pre { (template.body) } }
            }
        }
    };
    let id = DefinitionId::of::<Templates>(name);
    let actions = html! {
        @if node.catalog().copy_of(&id).is_some() { a.button.changes href=(path_to("/edit", &id)) { "Edit" } (manage(&id)) }
    };
    Page::new(name, body).below("Templates", "/templates").actions(actions)
}

fn preview(plan: &PreparedResult, is_outdated: bool) -> Markup {
    let preview = plan.preview();
    let replaced = preview.changes.iter().filter(|change| !change.created).count() as u64;
    let question =
        (replaced > 0).then(|| format!("This replaces {}. Store it?", count(replaced, "existing configuration")));
    html! {
        h2 #preview tabindex="-1" autofocus { "Preview" }
        @if is_outdated { (notice(Tone::Warning, "Nothing was stored, because the result has changed since your preview. Here it is again.")) }
        @for warning in &preview.warnings { (notice(Tone::Warning, warning)) }
        @for change in &preview.changes {
            header {
                code.grow { (change.id.to_string()) }
                @if change.created { (badge(Tone::Good, "new")) } @else { (badge(Tone::Warning, "replaced")) }
            }
            (diff(&change.diff))
        }
        @if preview.changes.is_empty() { p.hint { "All of it is already stored." } } @else {
            .actions { button #store.primary name="@seen" value=(plan.fingerprint()) data-confirm=[question] { "Store" } }
        }
    }
}
