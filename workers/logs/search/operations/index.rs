//! An index with the log types that give its fields their meaning, and a request's query as it applies to them.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::feeders::{feeders, is_one_of_several, other_index};
use super::{bad_request, compile, log_type};
use crate::nearest;
use crate::workers::logs::log_type::LogType;
use crate::workers::logs::search::embedded::Embedded;
use crate::workers::logs::search::find::{PageOptions, Target};
use crate::workers::logs::search::mapping::LOG_TYPE;
use crate::workers::logs::search::query::{Field, Query, QueryError, Scope, time_span};
use crate::workers::logs::search::{Mapping, Search, of, setup};
use crate::{ApiError, Node};

/// The mapping of each log type, with the definition that it was compiled from.
#[derive(Default)]
pub(crate) struct MappingCache(Mutex<HashMap<String, (LogType, Arc<Mapping>)>>);

/// A running node's index, which `&Node` converts into, or a stopped node's.
#[derive(Clone)]
pub(crate) struct Index {
    pub(super) search: Arc<dyn Search>,
    definitions: Definitions,
}

#[derive(Clone)]
enum Definitions {
    Node(Node),
    /// As they were when a node last ran.
    Fixed(Vec<Arc<Mapping>>),
}

impl From<&Node> for Index {
    fn from(node: &Node) -> Self {
        Self { search: of(node), definitions: Definitions::Node(node.clone()) }
    }
}

/// Which events a request is about.
#[derive(Clone, Copy, Default)]
pub(crate) struct Filter<'a> {
    pub q: &'a str,
    pub since: Option<&'a str>,
    pub until: Option<&'a str>,
}

/// A [`Filter`], understood.
pub(super) struct Plan {
    pub targets: Vec<Target>,
    /// The further fields that the request names.
    pub fields: Vec<Field>,
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// Whether events need to say which log type they are of.
    pub is_mixed: bool,
}

impl Index {
    /// The embedded index in a data directory, if it has one.
    pub async fn stopped(data_dir: &Path) -> Result<Option<Self>, ApiError> {
        let Some(index) = Embedded::open_to_read(&data_dir.join(setup::DIRECTORY))? else { return Ok(None) };
        let mappings = index.stored_mappings().await?;
        Ok(Some(Self::with_mappings(Arc::new(index), mappings)))
    }

    pub(in crate::workers::logs::search) fn with_mappings(search: Arc<dyn Search>, mappings: Vec<Mapping>) -> Self {
        Self { search, definitions: Definitions::Fixed(mappings.into_iter().map(Arc::new).collect()) }
    }

    pub(crate) async fn mapping(&self, name: &str) -> Result<Arc<Mapping>, ApiError> {
        let unknown = match &self.definitions {
            Definitions::Node(node) => match log_type(node, name) {
                Ok(definition) => return compiled_mapping(node, name, definition).await,
                Err(unknown) => unknown,
            },
            Definitions::Fixed(mappings) => match mappings.iter().find(|mapping| mapping.log_type == name) {
                Some(mapping) => return Ok(mapping.clone()),
                None if LogType::built_in(name).is_some() => return Ok(Arc::new(Mapping::undefined(name))),
                None => {
                    let known = self.search.log_types().await?.join(", ");
                    ApiError::new(
                        StatusCode::NOT_FOUND,
                        format!("no log type `{name}` has events here; these do: {known}"),
                    )
                }
            },
        };
        // Events outlive their definition.
        let has_events = self.search.log_types().await.is_ok_and(|names| names.iter().any(|known| known == name));
        if has_events { Ok(Arc::new(Mapping::undefined(name))) } else { Err(unknown) }
    }

    pub(crate) async fn mappings(&self, types: &str) -> Result<Vec<Arc<Mapping>>, ApiError> {
        let mut names: BTreeSet<_> = types.split(',').map(|name| name.trim().to_owned()).collect();
        if names.remove("*") {
            names.extend(self.search.log_types().await?);
        }
        let mut mappings = Vec::new();
        for name in names {
            mappings.push(self.mapping(&name).await?);
        }
        Ok(mappings)
    }

    /// Understands a filter, and the names of further `fields`.
    pub(super) async fn plan(&self, types: &str, filter: Filter<'_>, fields: &[&str]) -> Result<Plan, ApiError> {
        let (since, until, mappings) = (moment(filter.since)?, moment(filter.until)?, self.mappings(types).await?);
        let understand = |stored: &[BTreeSet<String>]| -> Result<_, QueryError> {
            let scopes: Vec<_> =
                mappings.iter().zip(stored).map(|(mapping, stored)| Scope { mapping, stored }).collect();
            let fields = fields.iter().map(|name| field(name, &scopes)).collect::<Result<Vec<_>, _>>()?;
            Ok((Query::parse(filter.q, &scopes)?, fields))
        };
        // What is stored is looked up only if the definitions leave a doubt.
        let mut stored = vec![BTreeSet::new(); mappings.len()];
        if filter.q.contains('=') || understand(&stored).is_err() {
            for (mapping, stored) in mappings.iter().zip(&mut stored).filter(|(mapping, _)| !mapping.open) {
                *stored = self.search.fields(&mapping.log_type).await?;
            }
        }
        let (queries, fields) = understand(&stored).map_err(bad_request)?;
        let targets = mappings
            .into_iter()
            .zip(queries)
            .map(|(mapping, query)| Target { mapping, query: query.between(since, until) });
        Ok(Plan { targets: targets.collect(), fields, since, until, is_mixed: types.contains([',', '*']) })
    }

    /// A warning if some events of these log types go to another node's index.
    pub(super) async fn events_elsewhere(&self, types: &str) -> Option<String> {
        let Definitions::Node(node) = &self.definitions else { return None };
        let tasks = is_one_of_several(node).then(|| feeders(node, types))?;
        // A search must not wait for the store.
        let other = timeout(Duration::from_secs(1), other_index(node, &tasks)).await.ok()?.ok()??;
        Some(format!("{other}; ask that node too"))
    }

    /// A warning for each of the plan's undeclared fields that no event has, which may be misspelt.
    pub(super) async fn absent_fields(&self, plan: &Plan) -> Result<Vec<String>, ApiError> {
        let named = plan.targets.iter().flat_map(|target| target.query.fields()).chain(&plan.fields);
        let mut names: BTreeSet<_> = named.filter(|field| !field.is_declared).map(|field| &field.name).collect();
        names.retain(|name| plan.targets.iter().all(|target| !target.mapping.fields.contains_key(*name)));
        let mut warnings = Vec::new();
        for name in names {
            let having = |target: &Target| Target { query: Query::Exists(Field::undeclared(name)), ..target.clone() };
            if !self
                .search
                .find(&Vec::from_iter(plan.targets.iter().map(having)), &PageOptions::first(false))
                .await?
                .hits
                .is_empty()
            {
                continue;
            }
            let mut known = BTreeSet::new();
            for target in &plan.targets {
                known.extend(
                    self.search.fields(target.name()).await?.into_iter().chain(target.mapping.fields.keys().cloned()),
                );
            }
            let advice =
                nearest(name, known.iter().map(String::as_str)).map(|nearest| format!("; did you mean `{nearest}`?"));
            warnings.push(format!("no event has the field `{name}`{}", advice.unwrap_or_default()));
        }
        Ok(warnings)
    }
}

async fn compiled_mapping(node: &Node, name: &str, definition: LogType) -> Result<Arc<Mapping>, ApiError> {
    let cache = node.state::<MappingCache>().unwrap_or_default();
    let cached = cache.0.lock().get(name).filter(|(known, _)| *known == definition).map(|(_, mapping)| mapping.clone());
    if let Some(mapping) = cached {
        return Ok(mapping);
    }
    let mapping = Arc::new(Mapping::of(name, &compile(node, definition.clone()).await?));
    cache.0.lock().insert(name.to_owned(), (definition, mapping.clone()));
    Ok(mapping)
}

/// A field of several log types has the type that they agree on.
fn field(name: &str, scopes: &[Scope]) -> Result<Field, QueryError> {
    let (known, unknown): (Vec<_>, Vec<_>) = scopes.iter().map(|scope| scope.field(name)).partition(Result::is_ok);
    let mut known: Vec<_> = known.into_iter().flatten().collect();
    if known.iter().any(|field| field.is_declared) {
        known.retain(|field| field.is_declared);
    }
    let common = known.into_iter().reduce(|one, other| Field { kind: one.kind.common(other.kind), ..one });
    let without_log_types = || Ok(Field { is_declared: name == LOG_TYPE, ..Field::undeclared(name) });
    common.map(Ok).or_else(|| unknown.into_iter().next()).unwrap_or_else(without_log_types)
}

fn moment(text: Option<&str>) -> Result<Option<i64>, ApiError> {
    let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) else { return Ok(None) };
    let span = time_span(text).or_else(|| time_span(&format!("now-{text}")));
    let advice = || match text.trim_start_matches("now-").parse::<crate::Period>() {
        Err(ambiguous) if text.ends_with('M') => bad_request(ambiguous),
        _ => bad_request(format!("`{text}` is not a time; write it like 15m, 2026-03-01 or 2026-03-01T10:00:00Z")),
    };
    span.map(|(first, _)| Some(first)).ok_or_else(advice)
}
