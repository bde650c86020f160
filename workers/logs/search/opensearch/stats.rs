//! Running an aggregation on the cluster. A composite aggregation visits every group, so counts are exact.

use serde_json::{Map, Value, json};

use super::document::IS_PARTIAL;
use super::translate::{StoredTypes, any_of, exists};
use super::{Cluster, scripts};
use crate::workers::logs::log_type::{EXTRA, FieldType, TIMESTAMP};
use crate::workers::logs::search::SearchError;
use crate::workers::logs::search::aggregation::{Aggregation, Function, Group, Groups, Measure, rounded};
use crate::workers::logs::search::event_json::time_text;
use crate::workers::logs::search::find::Target;
use crate::workers::logs::search::mapping::LOG_TYPE;
use crate::workers::logs::search::query::{Field, Number};

const GROUPS_AT_ONCE: usize = 10_000;
/// A sketch takes up to 64 KiB of the server's heap for each group.
const SKETCHES_AT_ONCE: usize = 250;
const MOST_GROUPS_VISITED: u64 = 2_000_000;
/// The server reckons in doubles, which hold whole numbers exactly only up to here.
const LARGEST_EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;

/// The events of an aggregation.
struct Matches {
    indices: String,
    query: Value,
    types: StoredTypes,
}

impl Cluster {
    /// Where an aggregation gets a field's values, cast to `cast`: from the index if that has them all, else a script.
    async fn values(&self, matches: &Matches, field: &Field, cast: &str) -> Result<Value, SearchError> {
        if field.name == LOG_TYPE {
            return Ok(json!({"script": scripts::index_stem()}));
        }
        let fits = match field.kind {
            FieldType::Text => false,
            FieldType::Long | FieldType::Double | FieldType::Date => true,
            _ => cast == "text",
        };
        let mut is_indexed =
            fits && matches.types.has(&field.name) && matches.types.agree_with(&field.name, field.kind);
        if is_indexed && (matches.types.has(EXTRA) || matches.types.has(IS_PARTIAL)) {
            let elsewhere = any_of(vec![exists(&format!("{EXTRA}.{}", field.name)), exists(IS_PARTIAL)]);
            let request =
                json!({"query": {"bool": {"filter": [matches.query, elsewhere]}}, "size": 0, "terminate_after": 1});
            is_indexed = self.search::<Value>(&matches.indices, request).await?.hits.total.value == 0;
        }
        Ok(if is_indexed {
            json!({"field": field.name})
        } else {
            json!({"script": scripts::values(&field.name, cast)})
        })
    }

    async fn measures(&self, matches: &Matches, aggregation: &Aggregation) -> Result<Map<String, Value>, SearchError> {
        let mut measures = Map::new();
        for (number, measure) in aggregation.measures.iter().enumerate() {
            let Measure::Of(function, field) = measure else { continue };
            if *function == Function::Distinct {
                let mut values = self.values(matches, field, "text").await?;
                values["precision_threshold"] = 10_000.into();
                measures.insert(format!("m{number}"), json!({"cardinality": values}));
                continue;
            }
            let mut values =
                self.values(matches, field, if field.kind == FieldType::Date { "date" } else { "number" }).await?;
            measures.insert(format!("s{number}"), json!({"stats": values}));
            if values["script"].is_object() {
                measures.insert(
                    format!("c{number}"),
                    json!({"value_count": {"script": scripts::values(&field.name, "any")}}),
                );
            }
            if let Function::Percentile(percent) = function {
                // The default sketch interpolates, which can be far more than 2% off.
                (values["percents"], values["keyed"]) = (json!([percent]), false.into());
                values["hdr"] = json!({"number_of_significant_value_digits": 2});
                measures.insert(format!("m{number}"), json!({"percentiles": values}));
            }
        }
        Ok(measures)
    }

    pub(super) async fn aggregate(&self, targets: &[Target], aggregation: &Aggregation) -> Result<Groups, SearchError> {
        let (indices, query) = self.translate(targets).await?;
        let matches = Matches { types: self.stored_types(&indices).await?, indices, query };
        let measures = self.measures(&matches, aggregation).await?;
        let mut sources = Vec::new();
        for (number, field) in aggregation.by.iter().enumerate() {
            let mut values = self.values(&matches, field, "text").await?;
            values["missing_bucket"] = true.into();
            sources.push(json!({format!("k{number}"): {"terms": values}}));
        }
        let buckets =
            |width| json!({"time": {"date_histogram": {"field": TIMESTAMP, "fixed_interval": format!("{width}ms")}}});
        sources.extend(aggregation.every.map(buckets));

        let mut request = json!({"query": matches.query, "size": 0, "aggs": measures});
        let (mut groups, mut not_numbers) = (Groups::default(), vec![0; aggregation.measures.len()]);
        let mut add = |groups: &mut Groups, bucket: &Value| {
            let group = self.group(bucket, aggregation, groups, &mut not_numbers);
            groups.push(group, aggregation)
        };
        if sources.is_empty() {
            let answer = self.search::<Value>(&matches.indices, request).await?;
            let mut bucket = answer.aggregations;
            bucket["doc_count"] = answer.hits.total.value.into();
            add(&mut groups, &bucket)?;
        } else {
            let size =
                if measures.keys().any(|name| name.starts_with('m')) { SKETCHES_AT_ONCE } else { GROUPS_AT_ONCE };
            request["aggs"] = json!({"groups": {"composite": {"sources": sources, "size": size}, "aggs": measures}});
            request["track_total_hits"] = false.into();
            loop {
                let page = self.search::<Value>(&matches.indices, request.clone()).await?.aggregations["groups"].take();
                let buckets = page["buckets"].as_array().map_or(&[][..], Vec::as_slice);
                buckets.iter().try_for_each(|bucket| add(&mut groups, bucket))?;
                if buckets.len() < size {
                    break;
                }
                if groups.total > MOST_GROUPS_VISITED {
                    return Err(SearchError::TooManyGroups);
                }
                request["aggs"]["groups"]["composite"]["after"] = page["after_key"].clone();
            }
        }
        for (measure, count) in aggregation.measures.iter().zip(not_numbers) {
            if let Measure::Of(_, field) = measure {
                groups.warn_of_text(field, count);
            }
        }
        Ok(groups.sorted(aggregation))
    }

    fn group(&self, bucket: &Value, aggregation: &Aggregation, groups: &mut Groups, not_numbers: &mut [u64]) -> Group {
        let key = |(number, field): (usize, &Field)| match &bucket["key"][format!("k{number}")] {
            Value::Null => None,
            Value::String(stem) if field.name == LOG_TYPE => self.log_type_of(stem),
            Value::String(text) => Some(text.clone()),
            time if field.kind == FieldType::Date => {
                jiff::Timestamp::from_millisecond(time.as_i64()?).ok().map(time_text)
            }
            other => {
                Some(Number::parse(&other.to_string()).map_or_else(|| other.to_string(), |number| number.to_string()))
            }
        };
        let value = |(number, measure): (usize, &Measure)| {
            let Measure::Of(function, field) = measure else { return bucket["doc_count"].as_i64().map(Number::Long) };
            let [own, stats, all] = ["m", "s", "c"].map(|letter| &bucket[format!("{letter}{number}")]);
            let count = stats["count"].as_u64().unwrap_or(0);
            not_numbers[number] += all["value"].as_u64().unwrap_or(0).saturating_sub(count);
            let value = match function {
                Function::Distinct => return Some(Number::Long(own["value"].as_i64().unwrap_or(0))),
                _ if count == 0 => return None,
                Function::Sum => stats["sum"].as_f64()?,
                Function::Average => stats["avg"].as_f64()?,
                Function::Least => stats["min"].as_f64()?,
                Function::Greatest => stats["max"].as_f64()?,
                Function::Percentile(_) => {
                    rounded(own["values"][0]["value"].as_f64()?).clamp(stats["min"].as_f64()?, stats["max"].as_f64()?)
                }
            };
            if value.abs() >= LARGEST_EXACT && matches!(function, Function::Sum | Function::Least | Function::Greatest)
            {
                groups.warn_of_rounding(field);
            }
            Some(Number::Double(value).simplest())
        };
        let keys = aggregation.by.iter().enumerate().map(key).collect();
        Group {
            time: bucket["key"]["time"].as_i64(),
            keys,
            values: aggregation.measures.iter().enumerate().map(value).collect(),
        }
    }
}
