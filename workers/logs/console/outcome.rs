//! What the tester made of one event: its captures in colour, or the place where the match stopped.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use serde_json::Value;

use super::explore::flatten;
use crate::console::prose;
use crate::shorten;
use crate::workers::logs::log_type::{FieldType, Schema, TIMESTAMP};
use crate::workers::logs::parse::{Captured, Explanation, Miss, TracedStep};

/// How many the stylesheet has.
const COLOURS: usize = 6;
const LONGEST_VALUE: usize = 300;

pub(super) fn show(line: u64, text: &str, explanation: &Explanation, schema: &Schema) -> Markup {
    let Explanation { events, captures, error, misses, steps } = explanation;
    html! {
        section.outcome {
            p.hint.problem[error.is_some()] {
                "Line " (line)
                @if let Some(error) = error { ": " (prose(error)) } @else if events.is_empty() { " is dropped on purpose" }
            }
            @if let Some((furthest, others)) = misses.split_first() {
                (miss(furthest))
                @if !others.is_empty() {
                    details.more { summary { "The patterns that got less far" } .stack { @for other in others { (miss(other)) } } }
                }
            } @else {
                pre { (coloured(text, captures)) }
            }
            @for (index, step) in steps.iter().enumerate() { (traced_step(step, index.checked_sub(1).map(|before| &steps[before]), schema)) }
            @if captures.is_empty() { @for event in events { (event_fields(event, schema)) } } @else {
                dl.captures {
                    @for (index, capture) in captures.iter().enumerate() {
                        (field(html! { mark class=(colour(index)) { (capture.name) } }, Some(capture.field_type), &capture.value))
                    }
                }
            }
        }
    }
}

/// A filter, with the names of the fields that it changed. It opens to show the event as the filter left it.
fn traced_step(step: &TracedStep, before: Option<&TracedStep>, schema: &Schema) -> Markup {
    fn fields(step: Option<&TracedStep>) -> BTreeMap<String, &Value> {
        step.and_then(|step| step.event.as_ref()?.as_object()).map(flatten).unwrap_or_default().into_iter().collect()
    }
    let (old, new) = (fields(before), fields(Some(step)));
    let names = old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name));
    let changed = Vec::from_iter(names.map(String::as_str).collect::<BTreeSet<_>>()).join(", ");
    html! {
        details.more open[step.failed] {
            summary.problem[step.failed] {
                (step.step)
                @if step.failed { " failed" }
                @else if step.event.is_none() { " drops the event" }
                @else if changed.is_empty() { " changes nothing" }
                @else { ": " (shorten(&changed, LONGEST_VALUE)) }
            }
            .stack {
                @for found in &step.misses { (miss(found)) }
                @if let Some(event) = &step.event { (event_fields(event, schema)) }
            }
        }
    }
}

fn colour(index: usize) -> String {
    format!("c{}", index % COLOURS)
}

/// Where captures nest, the innermost gives the colour.
fn coloured(text: &str, captures: &[Captured]) -> Markup {
    let edges = captures.iter().flat_map(|capture| [capture.span.start, capture.span.end]).chain([0, text.len()]);
    let edges = Vec::from_iter(edges.filter(|edge| text.is_char_boundary(*edge)).collect::<BTreeSet<_>>());
    let innermost = |at: usize| {
        let around = captures.iter().enumerate().filter(|(_, capture)| capture.span.contains(&at));
        around.min_by_key(|(_, capture)| capture.span.len())
    };
    html! {
        @for pair in edges.windows(2) {
            @let piece = &text[pair[0]..pair[1]];
            @if let Some((index, capture)) = innermost(pair[0]) { mark class=(colour(index)) title=(capture.name) { (piece) } } @else { (piece) }
        }
    }
}

fn miss(miss: &Miss) -> Markup {
    let (matched, rest) = miss.text.split_at(miss.text.floor_char_boundary(miss.reached));
    html! {
        .miss {
            pre { mark.matched { (matched) } span.unseen { " (the match stops here) " } mark.stopped { (rest) } }
            p title=(miss.pattern) {
                "Expected " @if miss.piece.is_empty() { "the end of the text" } @else { code { (miss.piece) } }
                @if !miss.within.is_empty() { ", in " code { (miss.within.join(" › ")) } }
            }
        }
    }
}

fn event_fields(event: &Value, schema: &Schema) -> Markup {
    let type_of = |name: &str| schema.fields.get(name).copied().or((name == TIMESTAMP).then_some(FieldType::Date));
    html! {
        dl.captures {
            @for (name, value) in event.as_object().map(flatten).unwrap_or_default() { (field(html! { (name) }, type_of(&name), value)) }
        }
    }
}

fn field(name: Markup, field_type: Option<FieldType>, value: &Value) -> Markup {
    html! {
        dt { (name) }
        dd.hint { @if let Some(field_type) = field_type { (field_type.to_string()) } }
        @if value.is_null() { dd.problem { "no value" } } @else { dd { (shorten(&value.to_string(), LONGEST_VALUE)) } }
    }
}
