//! One event of a search: its text, which unfolds into its fields.

use jiff::Timestamp;
use maud::{Markup, html};
use serde_json::{Map, Value};

use super::search::Asked;
use crate::workers::logs::log_type::TIMESTAMP;
use crate::workers::text::shorten;

const RAW: &str = "@raw";
const ID: &str = "_id";
const UNLINKED: [&str; 2] = [TIMESTAMP, "@truncated"];

/// `hotseat search` prints events whole.
const LONGEST_TEXT: usize = 16_000;
const LONGEST_LINKED: usize = 200;

pub(super) fn row(event: &Map<String, Value>, asked: &Asked) -> Markup {
    let text = |key| event.get(key).and_then(Value::as_str).unwrap_or_default();
    let time = text(TIMESTAMP).parse::<Timestamp>().map(|time| time.strftime("%F %T%.3f").to_string());
    html! {
        details.event id={ "event-" (text(ID)) } {
            summary {
                time datetime=(text(TIMESTAMP)) title="UTC" { (time.as_deref().unwrap_or(text(TIMESTAMP))) }
                span.raw { (shorten(text(RAW), LONGEST_TEXT)) }
            }
            dl.fields { @for (name, value) in flatten(event) { dt { (name) } dd { (field(&name, value, asked)) } } }
        }
    }
}

/// A value that a query could ask for is a link to that query.
fn field(name: &str, value: &Value, asked: &Asked) -> Markup {
    let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let is_plain_name = name.chars().all(|letter| letter.is_alphanumeric() || "@._-".contains(letter));
    let is_term =
        !value.is_array() && !value.is_null() && text.len() <= LONGEST_LINKED && text.contains(char::is_alphanumeric);
    html! {
        @if is_plain_name && is_term && !UNLINKED.contains(&name) {
            a href=(asked.narrowed(name, &text)) title="Only events with this value" { (text) }
        } @else {
            (shorten(&text, LONGEST_TEXT))
        }
    }
}

/// An event's fields, sorted by dotted path, without its id and its text.
pub(super) fn flatten(event: &Map<String, Value>) -> Vec<(String, &Value)> {
    fn leaves(path: String, value: &Value) -> Vec<(String, &Value)> {
        let Value::Object(inner) = value else { return vec![(path, value)] };
        inner.iter().flat_map(|(key, value)| leaves(format!("{path}.{key}"), value)).collect()
    }
    let shown = event.iter().filter(|(key, _)| *key != RAW && *key != ID);
    let mut fields: Vec<_> = shown.flat_map(|(key, value)| leaves(key.clone(), value)).collect();
    fields.sort_by(|(a, _), (b, _)| a.cmp(b));
    fields
}
