//! Turning a query into OpenSearch's language, for the types that the indices really have.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use reqwest::Method;
use serde_json::{Value as Json, json};

use super::document::{IS_PARTIAL, WORDS};
use super::{Cluster, ServerError, scripts};
use crate::workers::logs::log_type::{EXTRA, FieldType, TIMESTAMP};
use crate::workers::logs::search::SearchError;
use crate::workers::logs::search::find::Target;
use crate::workers::logs::search::mapping::{ERROR, FILE, HOST, RAW, TRUNCATED};
use crate::workers::logs::search::query::{Field, Number, Query, Value};
use crate::workers::logs::search::words::words;

/// The types of each field in some indices. It has several if it has been retyped.
#[derive(Default)]
pub(super) struct StoredTypes(pub BTreeMap<String, BTreeSet<String>>);

impl StoredTypes {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Whether no index holds the field with another type than it has now.
    pub fn agree_with(&self, name: &str, kind: FieldType) -> bool {
        self.0.get(name).is_none_or(|types| types.iter().all(|stored| *stored == kind.to_string()))
    }
}

pub(super) fn any_of(mut parts: Vec<Json>) -> Json {
    match parts.len() {
        0 => json!({"match_none": {}}),
        1 => parts.remove(0),
        _ => json!({"bool": {"should": parts, "minimum_should_match": 1}}),
    }
}

pub(super) fn exists(name: &str) -> Json {
    json!({"exists": {"field": name}})
}

impl Cluster {
    pub(super) async fn stored_types(&self, indices: &str) -> Result<StoredTypes, ServerError> {
        let reply = self.client.call(Method::GET, &format!("{indices}/_field_caps?fields=*"), None).await?;
        let fields = reply["fields"].as_object().into_iter().flatten();
        let types = |types: &Json| types.as_object().into_iter().flat_map(|types| types.keys().cloned()).collect();
        Ok(StoredTypes(fields.map(|(name, kinds)| (name.clone(), types(kinds))).collect()))
    }

    /// The indices to search, and the query for them.
    pub(super) async fn translate(&self, targets: &[Target]) -> Result<(String, Json), SearchError> {
        let mut parts = Vec::new();
        for target in targets {
            let (pattern, fields) = (self.pattern(target.name()), target.query.fields());
            let names_fields = fields.iter().any(|field| ![RAW, TIMESTAMP].contains(&&*field.name));
            let types = if names_fields { self.stored_types(&pattern).await? } else { StoredTypes::default() };
            if types.has(EXTRA)
                && let Some(field) = fields.iter().find(|field| !field.is_declared)
            {
                let product = self.product().await?;
                if product.misses_undeclared_fields() {
                    let cause = format!(
                        "{product} misses some undeclared fields; declare `{}`, or upgrade it to 2.19",
                        field.name
                    );
                    return Err(SearchError::Unsupported(cause));
                }
            }
            let own_indices = json!({"prefix": {"_index": pattern.trim_end_matches('*')}});
            parts.push(json!({"bool": {"filter": [own_indices, translate(&target.query, &types)?]}}));
        }
        Ok((self.patterns_of(targets), any_of(parts)))
    }
}

fn translate(query: &Query, types: &StoredTypes) -> Result<Json, SearchError> {
    let all = |parts: &[Query]| parts.iter().map(|part| translate(part, types)).collect::<Result<Vec<_>, _>>();
    Ok(match query {
        Query::And(parts) if parts.is_empty() => json!({"match_all": {}}),
        Query::And(parts) => json!({"bool": {"filter": all(parts)?}}),
        Query::Or(parts) => any_of(all(parts)?),
        Query::Not(part) => json!({"bool": {"must_not": translate(part, types)?}}),
        Query::Exists(field)
        | Query::Equals(field, _)
        | Query::Range(field, ..)
        | Query::Wildcard(field, _)
        | Query::Phrase(field, _) => condition(query, field, types)?,
    })
}

/// Asks the index where it can answer, and a script about the events for which it cannot.
fn condition(query: &Query, field: &Field, types: &StoredTypes) -> Result<Json, SearchError> {
    let (name, extra) = (&*field.name, format!("{EXTRA}.{}", field.name));
    let own = native(query, name, field.kind);
    match name {
        TIMESTAMP if let Some(own) = own => return Ok(own),
        // Text with escapes has its readings in a field of their own.
        RAW if let Some((own, read)) = own.clone().zip(native(query, WORDS, field.kind)) => {
            return Ok(any_of(vec![json!({"bool": {"filter": own, "must_not": exists(WORDS)}}), read]));
        }
        _ => {}
    }
    let (mut answers, mut needs_script) = (Vec::new(), Vec::new());
    match own.filter(|_| types.agree_with(name, field.kind) || matches!(query, Query::Exists(_))) {
        _ if !types.has(name) => {}
        Some(own) => answers.push(own),
        None => needs_script.push(exists(name)),
    }
    match query {
        _ if !types.has(EXTRA) || [ERROR, HOST, FILE, TRUNCATED].contains(&name) => {}
        Query::Exists(_) => answers.push(exists(&extra)),
        Query::Equals(_, Value::Keyword(text)) => {
            let plainest = Number::parse(text).map(|number| number.to_string()).filter(|plainest| plainest != text);
            answers.extend([text].into_iter().chain(&plainest).map(|text| json!({"term": {&extra: text}})));
        }
        Query::Wildcard(_, parts) if field.kind != FieldType::Text && parts.len() == 2 && parts[1].is_empty() => {
            answers.push(json!({"prefix": {&extra: parts[0]}}));
        }
        _ => needs_script.push(exists(&extra)),
    }
    needs_script.extend(types.has(IS_PARTIAL).then(|| exists(IS_PARTIAL)));
    if !needs_script.is_empty() {
        let (cast, test) = scripted(query, field)?;
        answers.push(scripts::filter(any_of(needs_script), name, cast, test));
    }
    Ok(any_of(answers))
}

/// The ends of an equality or a range.
fn bounds(query: &Query) -> Option<(Bound<&Value>, Bound<&Value>)> {
    match query {
        Query::Equals(_, value) => Some((Bound::Included(value), Bound::Included(value))),
        Query::Range(_, lower, upper) => Some((lower.as_ref(), upper.as_ref())),
        _ => None,
    }
}

fn range((lower, upper): (Bound<&Value>, Bound<&Value>), spell: impl Fn(&Value) -> Option<Json>) -> Option<Json> {
    let mut range = json!({});
    for (bound, inclusive, exclusive) in [(lower, "gte", "gt"), (upper, "lte", "lt")] {
        match bound {
            Bound::Included(value) => range[inclusive] = spell(value)?,
            Bound::Excluded(value) => range[exclusive] = spell(value)?,
            Bound::Unbounded => {}
        }
    }
    Some(range)
}

/// The condition for a field that is indexed as `kind`, if such an index can answer it.
fn native(query: &Query, name: &str, kind: FieldType) -> Option<Json> {
    let spell = |value: &Value| match (value, kind) {
        (Value::Keyword(text), FieldType::Keyword) => Some(json!(text)),
        (Value::Number(number), FieldType::Long | FieldType::Double) => Some((*number).into()),
        (Value::Boolean(truth), FieldType::Boolean) => Some(json!(truth)),
        (Value::Ip(address), FieldType::Ip) => Some(json!(address.to_canonical())),
        (Value::Date(time), FieldType::Date) => Some(json!(time)),
        _ => None,
    };
    Some(match query {
        Query::Exists(_) => exists(name),
        Query::Phrase(_, phrase) => json!({"match_phrase": {name: phrase}}),
        Query::Wildcard(_, parts) if matches!(kind, FieldType::Keyword | FieldType::Text) => {
            let plain = |part: &String| part.replace('\\', r"\\").replace('*', r"\*").replace('?', r"\?");
            json!({"wildcard": {name: Vec::from_iter(parts.iter().map(plain)).join("*")}})
        }
        Query::Equals(_, value) if kind != FieldType::Date => json!({"term": {name: spell(value)?}}),
        _ => {
            let mut range = range(bounds(query)?, spell)?;
            if kind == FieldType::Date {
                range["format"] = "epoch_millis".into();
            }
            json!({"range": {name: range}})
        }
    })
}

/// What a script casts values to, and its test of them.
fn scripted(query: &Query, field: &Field) -> Result<(&'static str, Json), SearchError> {
    let spell = |value: &Value| match value {
        Value::Keyword(text) => Some(json!(text)),
        Value::Number(number) => Some((*number).into()),
        Value::Boolean(truth) => Some(json!(truth.to_string())),
        Value::Ip(address) => address.to_ipv4_mapped().map(|address| json!(address.to_bits())),
        Value::Date(time) => Some(json!(time)),
    };
    Ok(match (query, bounds(query)) {
        (Query::Phrase(_, phrase), _) => ("text", json!({"phrase": words(phrase)})),
        (Query::Wildcard(_, parts), _) => {
            ("text", json!({if field.kind == FieldType::Text { "word" } else { "whole" }: parts}))
        }
        (_, None) => ("text", json!({})),
        (_, Some(bounds)) => {
            let cast = match Value::of_bounds(bounds.0, bounds.1) {
                Some(Value::Number(_)) => "number",
                Some(Value::Boolean(_)) => "boolean",
                Some(Value::Ip(_)) => "ipv4",
                Some(Value::Date(_)) => "date",
                Some(Value::Keyword(_)) | None => "text",
            };
            let cause = || format!("it compares IPv6 addresses only where every index has `{}` as an ip", field.name);
            (cast, range(bounds, spell).ok_or_else(|| SearchError::Unsupported(cause()))?)
        }
    })
}
