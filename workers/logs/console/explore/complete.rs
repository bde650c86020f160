//! Completion of fields, values and measures, as the toolbar is typed in.

use axum::extract::{Form, State};
use maud::html;

use super::fields::{is_nameable, is_numeric};
use super::scope::Scope;
use super::view::{Parameters, View, quoted};
use crate::Node;
use crate::console::Page;
use crate::workers::logs::search::export::plain;
use crate::workers::logs::search::operations::{self, Fields};

pub(super) const PATH: &str = "/search/complete";

const VALUES: usize = 12;
const MOST_FIELDS: usize = 300;

/// Half-typed text is often not valid, and then has no completions.
pub(super) async fn complete(State(node): State<Node>, Form(parameters): Form<Parameters>) -> Page {
    let view = parameters.view();
    let fields = operations::fields(&node, &view.types()).await.map(|Fields { fields }| fields).unwrap_or_default();
    let names: Vec<_> = fields.keys().filter(|name| is_nameable(name)).take(MOST_FIELDS).collect();
    let (before, last) = view.query.split_at(view.query.rfind([' ', '(']).map_or(0, |place| place + 1));
    let terms = match last.split_once(':') {
        Some((field, typed)) if is_nameable(field) && fields.contains_key(field) => {
            terms(&node, &view, field, typed).await.unwrap_or_default()
        }
        _ => names.iter().filter(|name| name.starts_with(last)).map(|name| format!("{name}:")).collect(),
    };
    let numeric = names.iter().filter(|name| is_numeric(fields[**name]));
    let measures = numeric.flat_map(|name| ["avg", "p99", "max", "sum"].map(|measure| format!("{measure}({name})")));
    let measures = measures.chain(names.iter().map(|name| format!("distinct({name})")));
    let body = html! {
        #completions hidden {
            datalist #q-values { @for term in terms { option value={ (before) (term) } {} } }
            datalist #show-values { @for measure in measures { option value=(measure) {} } }
            @for id in ["split-values", "by-values"] { datalist id=(id) { @for name in &names { option value=(name) {} } } }
        }
    };
    Page::new("Completions", body)
}

/// Terms for the commonest values of `field` that begin with `typed`.
async fn terms(node: &Node, view: &View, field: &str, typed: &str) -> Option<Vec<String>> {
    let (scope, typed) = (Scope::new(node, view).ok()?, typed.trim_start_matches('"'));
    let asking = |query| Scope { view: View { query, ..view.clone() }, ..scope.clone() };
    // A number takes no wildcard, so its commonest values are filtered here.
    let reply = match asking(format!("{field}:{}*", quoted(typed))).stats(field, "count", VALUES, None).await {
        Ok(reply) => reply,
        Err(_) => asking(String::new()).stats(field, "count", 100, None).await.ok()?,
    };
    let values =
        reply.rows.iter().map(|row| plain(&row[field])).filter(|value| !value.is_empty() && value.starts_with(typed));
    let is_bare = |value: &str| value.chars().all(|letter| letter.is_alphanumeric() || "/._".contains(letter));
    Some(
        values
            .take(VALUES)
            .map(|value| format!("{field}:{}", if is_bare(&value) { value } else { quoted(&value) }))
            .collect(),
    )
}
