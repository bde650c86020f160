//! Counting and measuring events in groups.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::{Filter, Index, bad_request};
use crate::workers::logs::log_type::{FieldType, TIMESTAMP, is_inside};
use crate::workers::logs::search::Mapping;
use crate::workers::logs::search::aggregation::{Aggregation, Function, Group, Groups, MAX_GROUPS, Measure};
use crate::workers::logs::search::event_json::time_text;
use crate::workers::logs::search::find::{PageOptions, Target};
use crate::workers::logs::search::mapping::LOG_TYPE;
use crate::workers::logs::search::query::Scope;
use crate::workers::logs::search::query::{Field, Number, Query, Value};
use crate::workers::logs::search::{Search, SearchError};
use crate::{ApiError, Period, Problem, openapi::DateTime};

const MOST_FIELDS: usize = 8;
const MOST_MEASURES: usize = 16;
/// Up to this many values of a field are named in a query, to leave out the groups that are not among the top.
const MOST_NAMED_KEYS: usize = 100;

const DAY: i64 = 86_400;
/// The widths that a histogram's buckets may have, in seconds, until whole days take over.
const ROUND_WIDTHS: [i64; 13] = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 3 * 3600, 12 * 3600];

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct StatsRequest {
    /// The query, such as `response:>=500`.
    pub q: String,
    /// A day, a time, or a period ago such as `15m`.
    pub since: Option<String>,
    pub until: Option<String>,
    /// Fields to group by, with commas between them.
    pub by: String,
    /// The width of time buckets, such as `5m`.
    pub every: Option<String>,
    /// Measures, with commas between them. The default is `count`.
    pub show: String,
    /// Keeps the groups with the greatest first measure, each with all of its time buckets.
    pub top: Option<usize>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct StatsReply {
    /// The keys of each row that name its group: `@timestamp` if there are buckets, then the fields.
    pub keys: Vec<String>,
    /// The keys of its measures.
    pub measures: Vec<String>,
    /// By time, then from the greatest first measure down. A group or bucket with no events has no row.
    pub rows: Vec<Map<String, Json>>,
    /// How many groups there were before the top ones were chosen.
    pub groups: u64,
    /// Where the answer is incomplete or inexact.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The first of those warnings that says that events were left out.
    #[serde(skip)]
    pub damage: Option<String>,
}

fn list(text: &str) -> Vec<&str> {
    let mut seen = HashSet::new();
    text.split(',').map(str::trim).filter(|item| !item.is_empty() && seen.insert(*item)).collect()
}

/// A measure's function and field. `count` has neither.
fn parse_measure(text: &str) -> Result<Option<(Function, &str)>, ApiError> {
    if ["count", "count()", "count(*)"].iter().any(|count| count.eq_ignore_ascii_case(text)) {
        return Ok(None);
    }
    let measure = text.strip_suffix(')').and_then(|text| text.split_once('(')).and_then(|(name, field)| {
        let function = match &*name.trim().to_lowercase() {
            "sum" => Function::Sum,
            "avg" => Function::Average,
            "min" => Function::Least,
            "max" => Function::Greatest,
            "distinct" => Function::Distinct,
            name => Function::Percentile(
                name.strip_prefix('p')?.parse().ok().filter(|percent| (0.0..=100.0).contains(percent))?,
            ),
        };
        Some((function, field.trim())).filter(|(_, field)| !field.is_empty())
    });
    let known = "count, sum(F), avg(F), min(F), max(F), distinct(F), or a percentile such as p99(F)";
    measure.map(Some).ok_or_else(|| bad_request(format!("`{text}` is not a measure; write {known}")))
}

fn parse_width(text: &str) -> Result<i64, ApiError> {
    let width = text.parse::<Period>().map_err(bad_request)?.as_millis() as i64;
    if width > 0 { Ok(width) } else { Err(bad_request("a time bucket must be at least 1ms wide")) }
}

/// Refuses a measure or a query that no log type could make sense of.
pub(crate) fn check_stats(request: &StatsRequest) -> Result<(), Problem> {
    for measure in list(&request.show) {
        parse_measure(measure).map_err(|error| Problem::new("show", error))?;
    }
    let any = Mapping::undefined("");
    let scope = Scope { mapping: &any, stored: &BTreeSet::new() };
    Query::parse(&request.q, &[scope]).map(drop).map_err(|error| Problem::new("query", error))
}

pub(crate) async fn stats(
    index: impl Into<Index>,
    types: &str,
    request: &StatsRequest,
) -> Result<StatsReply, ApiError> {
    stats_with(index, types, request, true).await
}

/// Finding the fields that no event has takes a search through all time, which a frequent caller can do without.
pub(crate) async fn stats_with(
    index: impl Into<Index>,
    types: &str,
    request: &StatsRequest,
    warn_of_absent_fields: bool,
) -> Result<StatsReply, ApiError> {
    let (index, by, mut show) = (index.into(), list(&request.by), list(&request.show));
    show.extend(show.is_empty().then_some("count"));
    // A row has one cell for each name, and a field may be called `count` too.
    show.iter_mut()
        .filter(|measure| **measure == "count" && by.contains(&"count"))
        .for_each(|count| *count = "count()");
    if by.len() > MOST_FIELDS
        || show.len() > MOST_MEASURES
        || request.top.is_some_and(|top| !(1..=MAX_GROUPS).contains(&top))
    {
        let limits = format!("{MOST_FIELDS} fields, {MOST_MEASURES} measures, and the top 1 to {MAX_GROUPS} groups");
        return Err(bad_request(format!("stats takes up to {limits}")));
    }
    if by.contains(&TIMESTAMP) {
        return Err(bad_request("to group by time, give the width of the buckets, as in --every 5m"));
    }
    let every = request.every.as_deref().filter(|every| !every.trim().is_empty()).map(parse_width).transpose()?;
    let measures = show.iter().map(|text| parse_measure(text)).collect::<Result<Vec<_>, _>>()?;
    let names: Vec<_> = by.iter().copied().chain(measures.iter().flatten().map(|(_, field)| *field)).collect();
    let filter = Filter { q: &request.q, since: request.since.as_deref(), until: request.until.as_deref() };
    let plan = index.plan(types, filter, &names).await?;

    let mut fields = plan.fields.iter().cloned();
    let mut aggregation =
        Aggregation { by: fields.by_ref().take(by.len()).collect(), every, top: request.top, measures: Vec::new() };
    for measure in measures {
        aggregation.measures.push(match measure.and_then(|(function, _)| Some((function, fields.next()?))) {
            Some((Function::Sum | Function::Average | Function::Percentile(_), field))
                if field.kind == FieldType::Date =>
            {
                return Err(bad_request(format!(
                    "`{}` is a date, so it has only a min, a max and a distinct",
                    field.name
                )));
            }
            Some((_, field)) if field.name == LOG_TYPE => {
                return Err(bad_request(format!("{LOG_TYPE} can only be grouped by")));
            }
            Some((function, field)) => Measure::Of(function, field),
            None => Measure::Count,
        });
    }
    let Groups { groups, total, mut warnings, damage } = aggregate(&*index.search, &plan.targets, &aggregation).await?;
    if warn_of_absent_fields {
        warnings.extend(index.absent_fields(&plan).await?);
        warnings.extend(index.events_elsewhere(types).await);
        for (place, field) in aggregation.by.iter().enumerate() {
            if !groups.is_empty() && groups.iter().all(|group| group.keys[place].is_none()) {
                warnings.extend(object_warning(&index, types, &field.name).await?);
            }
        }
    }
    let keys: Vec<_> = every.map(|_| TIMESTAMP).into_iter().chain(by).map(str::to_owned).collect();
    let measures: Vec<_> = show.into_iter().map(str::to_owned).collect();
    let rows =
        groups.into_iter().map(|group| keys.iter().chain(&measures).cloned().zip(cells(group, &aggregation)).collect());
    Ok(StatsReply { rows: rows.collect(), keys, measures, groups: total, warnings, damage })
}

/// An object is no value, so grouping by one puts every event among those that lack the field.
async fn object_warning(index: &Index, types: &str, name: &str) -> Result<Option<String>, ApiError> {
    let inner = super::fields(index.clone(), types).await?.fields.into_keys().find(|inner| is_inside(inner, name));
    Ok(inner.map(|inner| format!("`{name}` holds objects; group by a field inside it, such as `{inner}`")))
}

/// With time buckets, the top groups are chosen over the whole time.
async fn aggregate(search: &dyn Search, targets: &[Target], aggregation: &Aggregation) -> Result<Groups, SearchError> {
    if aggregation.every.is_none() {
        return search.aggregate(targets, aggregation).await;
    }
    let unlimited = Aggregation { top: None, ..aggregation.clone() };
    if aggregation.top.is_none() || aggregation.by.is_empty() {
        return search.aggregate(targets, &unlimited).await;
    }
    let first_measure = aggregation.measures[..1].to_vec();
    let top =
        search.aggregate(targets, &Aggregation { every: None, measures: first_measure, ..aggregation.clone() }).await?;
    let named = aggregation.by.iter().enumerate().filter_map(|(place, field)| {
        one_of(field, top.groups.iter().map(|group| group.keys[place].as_deref()).collect())
    });
    let named = Query::And(named.collect());
    let mut groups =
        search.aggregate(&Vec::from_iter(targets.iter().map(|target| target.and(named.clone()))), &unlimited).await?;
    let kept: HashSet<_> = top.groups.iter().map(|group| &group.keys).collect();
    groups.groups.retain(|group| kept.contains(&group.keys));
    Ok(Groups { total: top.total, ..groups })
}

/// A query for at least the events in which a field has one of these values, if one can be made.
fn one_of(field: &Field, keys: BTreeSet<Option<&str>>) -> Option<Query> {
    let having = |key: Option<&str>| match field.kind {
        FieldType::Keyword => Some(Query::Equals(field.clone(), Value::Keyword(key?.to_owned()))),
        FieldType::Long | FieldType::Double | FieldType::Ip => field.equals(key?).ok(),
        _ => None,
    };
    let can_name = keys.len() <= MOST_NAMED_KEYS && field.name != LOG_TYPE;
    keys.into_iter().map(having).collect::<Option<_>>().filter(|_| can_name).map(Query::Or)
}

fn time(milliseconds: i64) -> Json {
    Timestamp::from_millisecond(milliseconds).map(time_text).ok().into()
}

fn cells(Group { time: start, keys, values }: Group, aggregation: &Aggregation) -> impl Iterator<Item = Json> {
    let key = |(key, field): (Option<String>, &Field)| {
        let Some(text) = key else { return Json::Null };
        let may_be_typed =
            !field.is_declared || matches!(field.kind, FieldType::Long | FieldType::Double | FieldType::Boolean);
        let typed = Number::parse(&text).map(Json::from).or_else(|| text.parse::<bool>().ok().map(Json::from));
        typed.filter(|typed| may_be_typed && typed.to_string().as_str() == text).unwrap_or(text.into())
    };
    let value = |(value, measure): (Option<Number>, &Measure)| match (value, measure) {
        (Some(value), Measure::Of(Function::Least | Function::Greatest, field)) if field.kind == FieldType::Date => {
            time(value.as_f64() as i64)
        }
        (value, _) => value.into(),
    };
    let keys = keys.into_iter().zip(&aggregation.by).map(key);
    start.map(time).into_iter().chain(keys).chain(values.into_iter().zip(&aggregation.measures).map(value))
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Histogram {
    pub interval_seconds: i64,
    /// Oldest first, with the empty ones.
    pub buckets: Vec<Bucket>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Bucket {
    #[schemars(with = "DateTime")]
    pub start: Timestamp,
    pub count: u64,
}

/// Counts matches in about `buckets` buckets, or fewer, of a round width. An open end is that of the matches.
pub(super) async fn histogram(
    search: &dyn Search,
    targets: &[Target],
    (since, until): (Option<i64>, Option<i64>),
    buckets: u32,
) -> Result<Option<Histogram>, SearchError> {
    let end = async |given: Option<i64>, oldest_first| match given {
        Some(time) => Ok::<_, SearchError>(Some(time)),
        None => {
            Ok(search.find(targets, &PageOptions::first(oldest_first)).await?.hits.first().map(|hit| hit.cursor.time))
        }
    };
    let (first, last) = (end(since, true).await?, end(until.map(|until| until - 1), false).await?);
    let Some((first, last)) = first.zip(last) else { return Ok(None) };
    let least = (last - first) / 1000 / i64::from(buckets.max(1)) + 1;
    let seconds = ROUND_WIDTHS.into_iter().find(|&width| width >= least).unwrap_or((least + DAY - 1) / DAY * DAY);
    let width = seconds * 1000;
    let counts = search
        .aggregate(
            targets,
            &Aggregation { every: Some(width), measures: vec![Measure::Count], ..Aggregation::default() },
        )
        .await?;
    let counts: HashMap<_, _> =
        counts.groups.iter().map(|group| (group.time, group.values[0].map_or(0.0, Number::as_f64))).collect();
    let bucket = |number: i64| Bucket {
        start: Timestamp::from_second(number * seconds).unwrap_or(Timestamp::MIN),
        count: counts.get(&Some(number * width)).map_or(0, |count| *count as u64),
    };
    let buckets = (first.div_euclid(width)..=last.div_euclid(width)).map(bucket).collect();
    Ok(Some(Histogram { interval_seconds: seconds, buckets }))
}
