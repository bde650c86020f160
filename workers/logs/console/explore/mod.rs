//! Explore: a query and a time range, with their fields, a chart, groups and the events.

mod chart;
mod complete;
mod download;
mod events;
mod fields;
mod groups;
mod saved;
mod scope;
mod toolbar;
mod view;

use axum::Router;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use futures_util::future::OptionFuture;
use maud::{Markup, html};

pub(super) use self::events::flatten;
use self::scope::Scope;
use self::view::{PATH, Parameters, View};
use super::{SECTION, add_a_log, log_type_names, log_types, reach};
use crate::console::{Page, Tone, count, empty, notice, path_with, prose};
use crate::workers::logs::search::admission::admit;
use crate::workers::logs::search::operations::{self, SearchReply};
use crate::{ApiError, Node, Registry, TokenRole};

const EVENTS: usize = 50;
const BUCKETS: u32 = 90;

pub(super) fn register(registry: &mut Registry) {
    let routes = Router::new()
        .route(PATH, get(show))
        .route(download::PATH, get(download::download))
        .route_layer(axum::middleware::from_fn(admit))
        .route(saved::NEW, get(saved::create).post(saved::save))
        .route("/views", get(saved::list))
        .route("/views/{name}", get(saved::open));
    registry
        .kind(saved::Views)
        .console()
        .link(SECTION, "Explore", PATH)
        .link(SECTION, "Views", "/views")
        .style(include_str!("explore.css"))
        .routes(routes)
        .routes_for(TokenRole::ReadOnly, Router::new().route(complete::PATH, post(complete::complete)));
}

async fn show(State(node): State<Node>, Query(parameters): Query<Parameters>) -> Page {
    // If the index is in trouble, the search that follows says so.
    let with_events = operations::log_types_with_events(&node).await.unwrap_or_default();
    let others = log_type_names(&node).into_iter().filter(|name| !with_events.contains(name));
    let names: Vec<_> = with_events.iter().cloned().chain(others).collect();
    let mut view = parameters.view();
    if view.log_types.is_empty() {
        view.log_types.extend(names.first().cloned());
    }
    if parameters.are_bare() {
        view = saved::find(&node, &view.types()).ok().filter(|own| own.log_types == view.log_types).unwrap_or(view);
    }

    let found = async { results(&Scope::new(&node, &view)?, &parameters).await }.await;
    let body = html! {
        (reach(&node))
        (toolbar::toolbar(&view, &names))
        #found.stack data-live[view.live] { (found.as_ref().map_or_else(|error| html! { #refusal { (refusal(error)) } }, Markup::clone)) }
    };
    let page = Page::new("Explore", body).actions(html! {
        @if let [name] = &view.log_types[..] && name != "*" { a.button href=(log_types::path(name)) { "Open the log type" } }
        a.button.changes href=(path_with("/new/alerts", &[("logType", &view.types()), ("q", &view.query)])) { "Alert on this" }
        a.button.changes href=(view.link_to(saved::NEW, &[])) { "Save as a view" }
    });
    match found {
        Ok(_) => page,
        Err(error) => page.status(error.status()),
    }
}

async fn results(scope: &Scope, parameters: &Parameters) -> Result<Markup, ApiError> {
    let (view, after) = (&scope.view, parameters.text("after"));
    if !parameters.text("around").is_empty() {
        return events::around(scope, parameters.text("around")).await;
    }
    let reply = scope.search(EVENTS, after.is_empty().then_some(BUCKETS), after).await?;
    let list = events::list(scope, &reply);
    if !after.is_empty() {
        return Ok(list);
    }
    // The events and their histogram are drawn first, and the script then asks for the statistics.
    let has_statistics =
        !(view.open.is_empty() && view.by.is_empty() && view.split.is_empty()) || view.measure().is_some();
    let is_whole = !has_statistics || view.live || !parameters.text("whole").is_empty();
    let deferred = (!is_whole).then(|| view.link_to(PATH, &[("whole", "on")]));
    let Some(histogram) = &reply.histogram else { return Ok(html! { (warnings(&reply.warnings)) (nothing(view)) }) };
    let groups = OptionFuture::from((is_whole && !view.by.is_empty()).then(|| groups::table(scope, histogram)));
    let (chart, groups, fields) =
        tokio::join!(chart::chart(scope, histogram, is_whole), groups, fields::list(scope, reply.count, is_whole));
    Ok(html! {
        (warnings(&reply.warnings))
        .explore {
            .stack {
                section.card { (heading(view, &reply)) #chart data-deferred=[&deferred] { (or_refusal(chart)) } }
                #groups data-deferred=[&deferred] { @if let Some(groups) = groups { (or_refusal(groups)) } }
                (list)
            }
            aside #fields.card.flush aria-label="Fields" data-deferred=[&deferred] { (or_refusal(fields)) }
        }
    })
}

fn heading(view: &View, reply: &SearchReply) -> Markup {
    html! {
        header {
            h2 #count.grow { (count(reply.count, "event")) }
            @for (label, format) in [("CSV", "csv"), ("JSON", "json")] {
                a href=(view.link_to(download::PATH, &[("format", format)])) aria-label={ "Download as " (label) } { "↓ " (label) }
            }
        }
    }
}

fn refusal(error: &ApiError) -> Markup {
    notice(Tone::Bad, prose(&error.to_string()))
}

/// One part that fails leaves the rest of the page.
fn or_refusal(part: Result<Markup, ApiError>) -> Markup {
    part.unwrap_or_else(|error| refusal(&error))
}

fn warnings(warnings: &[String]) -> Markup {
    html! { @for warning in warnings { (notice(Tone::Warning, prose(warning))) } }
}

fn nothing(view: &View) -> Markup {
    if [&view.query, &view.since, &view.until].iter().all(|text| text.is_empty()) {
        let advice =
            html! { p { "Nothing of the log type " (view.types()) " has been indexed." } .actions { (add_a_log()) } };
        return empty("No events yet", advice);
    }
    let everything = view.with(|view| (view.query, view.since, view.until) = Default::default());
    empty("No event matches", html! { a href=(everything) { "Show them all" } })
}
