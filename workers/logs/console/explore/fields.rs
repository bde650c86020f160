//! The list of fields, each of which opens to its top values or its spread.

use futures_util::future::join_all;
use maud::{Markup, html};
use serde_json::Value;

use super::scope::{Scope, time_of};
use super::view::{View, quoted, toggle};
use super::{or_refusal, warnings};
use crate::ApiError;
use crate::console::count;
use crate::shorten;
use crate::workers::logs::log_type::{FieldType, TIMESTAMP};
use crate::workers::logs::search::export::plain;
use crate::workers::logs::search::operations;

const TOP_VALUES: usize = 8;
const MOST_LISTED: usize = 300;
const MOST_OPEN: usize = 8;
/// A number with this few values, such as a status, is more a category than a quantity.
const FEW_VALUES: f64 = 30.0;
const LONGEST_LINKED: usize = 200;
const LONGEST_SHOWN: usize = 2_000;

pub(super) fn is_numeric(kind: Option<FieldType>) -> bool {
    matches!(kind, Some(FieldType::Long | FieldType::Double))
}

/// Whether a query can name the field.
pub(super) fn is_nameable(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphabetic() || "@_".contains(first))
        && name.chars().all(|letter| letter.is_alphanumeric() || "@._-".contains(letter))
        && ![TIMESTAMP, "@raw"].contains(&name)
}

/// `events` is the number of matches, which shares are taken of.
pub(super) async fn list(scope: &Scope, events: u64, is_whole: bool) -> Result<Markup, ApiError> {
    let view = &scope.view;
    let mut fields = Vec::from_iter(operations::fields(&scope.node, &view.types()).await?.fields);
    fields.retain(|(name, _)| is_nameable(name));
    fields.sort_by_key(|(name, _)| {
        (view.open.iter().position(|open| open == name).unwrap_or(usize::MAX), name.starts_with('@'))
    });
    let open = fields.iter().filter(|(name, _)| is_whole && view.open.contains(name)).take(MOST_OPEN);
    let details = join_all(open.map(async |(name, kind)| or_refusal(details(scope, name, *kind, events).await))).await;
    Ok(html! {
        h2 { "Fields" }
        @for (place, (name, _)) in fields.iter().enumerate().take(MOST_LISTED) {
            @let is_column = view.columns.contains(name);
            .listed id={ "field-" (name) } {
                .line {
                    a.grow href=(view.with(|view| toggle(&mut view.open, name))) aria-expanded=(view.open.contains(name)) { (name) }
                    a.mark href=(view.with(|view| toggle(&mut view.columns, name))) aria-current=[is_column.then_some("true")]
                        aria-label={ (if is_column { "Remove the column " } else { "Add the column " }) (name) } title="Column" { "▥" }
                }
                @if let Some(details) = details.get(place) { (details) }
            }
        }
        @if fields.len() > MOST_LISTED { p.hint { "and " (count((fields.len() - MOST_LISTED) as u64, "")) " more" } }
    })
}

async fn details(scope: &Scope, name: &str, kind: Option<FieldType>, events: u64) -> Result<Markup, ApiError> {
    let measures: &[&str] = match kind {
        Some(FieldType::Date) => &["min", "max"],
        _ if is_numeric(kind) => &["distinct", "min", "p50", "avg", "p90", "p99", "max"],
        _ => return top_values(scope, name, events).await,
    };
    let show: Vec<_> = measures.iter().map(|measure| format!("{measure}({name})")).collect();
    let reply = scope.stats("", &show.join(","), 1, None).await?;
    let cell = |key: &String| reply.rows.first().and_then(|row| row.get(key)).unwrap_or(&Value::Null);
    if is_numeric(kind) && cell(&show[0]).as_f64().is_some_and(|distinct| distinct <= FEW_VALUES) {
        return top_values(scope, name, events).await;
    }
    Ok(
        html! { dl.spread { @for (label, key) in measures.iter().zip(&show) { dt { (label) } dd { (measured(scope, cell(key))) } } } },
    )
}

async fn top_values(scope: &Scope, name: &str, events: u64) -> Result<Markup, ApiError> {
    let reply = scope.stats(name, "count", TOP_VALUES, None).await?;
    Ok(html! {
        (warnings(&reply.warnings))
        @for row in &reply.rows {
            @let matches = row[&reply.measures[0]].as_u64().unwrap_or(0);
            .line { (filters(&scope.view, name, &row[name])) span.hint title=(count(matches, "event")) { (share(matches, events)) } }
            progress value=(matches) max=(events) aria-hidden="true" {}
        }
        @if reply.groups > TOP_VALUES as u64 {
            a.hint href=(scope.view.with(|view| view.by = vec![name.to_owned()])) { "Group by its " (count(reply.groups, "value")) }
        }
    })
}

pub(super) fn share(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        ..0.1 => "<0.1%".to_owned(),
        percent => format!("{percent:.1}%"),
    }
}

/// A measure's value, for reading.
pub(super) fn measured(scope: &Scope, value: &Value) -> String {
    time_of(Some(value)).map(|time| scope.seconds(time)).or(value.as_f64().map(rounded)).unwrap_or("–".to_owned())
}

/// Three significant digits, or the whole number.
pub(super) fn rounded(number: f64) -> String {
    let (sign, size) = (if number < 0.0 { "-" } else { "" }, number.abs());
    if size >= 100.0 || size.fract() == 0.0 {
        return format!("{sign}{}", count(size.round() as u64, ""));
    }
    format!("{number:.*}", (2.0 - size.log10().floor()).min(12.0) as usize)
}

/// The term for the events in which `name` is `value`, if a query can ask for that.
pub(super) fn term(name: &str, value: &Value) -> Option<String> {
    let text = plain(value);
    match value {
        _ if !is_nameable(name) || text.len() > LONGEST_LINKED => None,
        Value::Null => Some(format!("NOT {name}:*")),
        Value::Array(_) | Value::Object(_) => None,
        _ => (text == "/" || text.contains(char::is_alphanumeric)).then(|| format!("{name}:{}", quoted(&text))),
    }
}

pub(super) fn label(value: &Value) -> String {
    if value.is_null() { "(none)".to_owned() } else { shorten(&plain(value), LONGEST_SHOWN) }
}

/// A value as a link that keeps its events, beside one that leaves them out.
pub(super) fn filters(view: &View, name: &str, value: &Value) -> Markup {
    let Some(term) = term(name, value) else { return html! { span.value { (label(value)) } } };
    let opposite = term.strip_prefix("NOT ").map_or_else(|| format!("NOT {term}"), str::to_owned);
    html! {
        span.value {
            a href=(view.narrowed(&term)) title="Only events that match this" { (label(value)) }
            a.mark href=(view.narrowed(&opposite)) title="Leave out events that match this" aria-label={ "Leave out " (label(value)) } { "⊖" }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn measures_are_rounded_for_reading() {
        assert_eq!([1234.56, 12.345, 0.012_34, -2.0, 0.0].map(rounded), ["1,235", "12.3", "0.0123", "-2", "0"]);
    }
}
