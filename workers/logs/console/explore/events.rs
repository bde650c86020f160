//! The events: each one's text or chosen columns, which unfold into its fields.

use axum::http::StatusCode;
use maud::{Markup, html};
use regex::Regex;
use serde_json::{Map, Value};

use super::fields::filters;
use super::scope::{Scope, time_of};
use super::view::{PATH, toggle};
use crate::ApiError;
use crate::shorten;
use crate::workers::logs::log_type::TIMESTAMP;
use crate::workers::logs::search::export::{plain, value};
use crate::workers::logs::search::operations::{self, AroundRequest, SearchReply};

const RAW: &str = "@raw";
const ID: &str = "_id";

/// A download holds events whole.
const LONGEST_TEXT: usize = 16_000;
const LINES_AROUND: usize = 25;

type Event = Map<String, Value>;

/// One page of events, and the link to the next.
pub(super) fn list(scope: &Scope, reply: &SearchReply) -> Markup {
    let (view, marks) = (&scope.view, operations::highlighter(reply));
    html! {
        #events.card.flush {
            @if !view.columns.is_empty() {
                .headings {
                    span.when { "Time" }
                    @for name in &view.columns {
                        span.cell { (name) a.mark href=(view.with(|view| toggle(&mut view.columns, name))) aria-label={ "Remove the column " (name) } { "×" } }
                    }
                }
            }
            @for event in &reply.events { (row(scope, event, marks.as_ref(), false)) }
            @if let Some(next) = reply.next.as_ref().filter(|_| !view.live) {
                a #more.button href=(view.link_to(PATH, &[("after", next)])) rel="next" data-more { "Show more" }
            }
        }
    }
}

/// An event among its neighbours in its file, whatever the query.
pub(super) async fn around(scope: &Scope, id: &str) -> Result<Markup, ApiError> {
    let parsed = id.parse().map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error))?;
    let request = AroundRequest { id: parsed, lines: Some(LINES_AROUND) };
    let reply = operations::around(&scope.node, &scope.view.types(), &request).await?;
    Ok(html! {
        section.card.flush {
            header { h2.grow { "The lines around the event, in its file" } a href=(scope.view.link()) { "Back to the results" } }
            @for event in &reply.events { (row(scope, event, None, event[ID] == id)) }
        }
    })
}

fn row(scope: &Scope, event: &Event, marks: Option<&Regex>, is_chosen: bool) -> Markup {
    let (view, text) = (&scope.view, |key| shorten(&plain(value(event, key)), LONGEST_TEXT));
    let (id, time) = (text(ID), time_of(event.get(TIMESTAMP)).map(|time| scope.milliseconds(time)));
    html! {
        details.event.unparsed[event.contains_key("@error")] id={ "event-" (id) } aria-current=[is_chosen.then_some("true")] {
            summary {
                time.when datetime=(text(TIMESTAMP)) { (time.unwrap_or_default()) }
                @if event.contains_key("@logType") { span.hint { (text("@logType")) } }
                @if view.columns.is_empty() { span.raw { (highlighted(&text(RAW), marks)) } }
                @for name in &view.columns { span.cell.raw { (highlighted(&text(name), marks)) } }
            }
            dl.fields {
                @if !view.columns.is_empty() { dt { (RAW) } dd { (highlighted(&text(RAW), marks)) } }
                @for (name, value) in flatten(event) { dt { (name) } dd { (filters(view, &name, value)) } }
                dt {} dd { a.around href={ (view.link_to(PATH, &[("around", &id)])) "#event-" (id) } { "Show the lines around it" } }
            }
        }
    }
}

fn highlighted(text: &str, marks: Option<&Regex>) -> Markup {
    let found: Vec<_> = marks.into_iter().flat_map(|marks| marks.find_iter(text)).collect();
    let gap_start = |place: usize| place.checked_sub(1).map_or(0, |before| found[before].end());
    html! {
        @for (place, one) in found.iter().enumerate() { (&text[gap_start(place)..one.start()]) mark { (one.as_str()) } }
        (&text[gap_start(found.len())..])
    }
}

/// An event's fields, sorted by dotted path, without its id and its text.
pub(crate) fn flatten(event: &Event) -> Vec<(String, &Value)> {
    fn leaves(path: String, value: &Value) -> Vec<(String, &Value)> {
        let Value::Object(inner) = value else { return vec![(path, value)] };
        inner.iter().flat_map(|(key, value)| leaves(format!("{path}.{key}"), value)).collect()
    }
    let shown = event.iter().filter(|(key, _)| *key != RAW && *key != ID);
    let mut fields: Vec<_> = shown.flat_map(|(key, value)| leaves(key.clone(), value)).collect();
    fields.sort_by(|(a, _), (b, _)| a.cmp(b));
    fields
}
