//! The table of groups: how many events each has, when they were first and last seen, and their trend.

use std::collections::HashMap;

use maud::{Markup, html};
use serde_json::{Map, Value};

use super::fields::{filters, measured};
use super::scope::{Scope, time_of};
use super::warnings;
use crate::ApiError;
use crate::console::{count, sparkline};
use crate::workers::logs::log_type::TIMESTAMP;
use crate::workers::logs::search::operations::Histogram;

const GROUPS: usize = 10;
const TREND_POINTS: usize = 24;
const FIRST_SEEN: &str = "min(@timestamp)";
const LAST_SEEN: &str = "max(@timestamp)";

pub(super) async fn table(scope: &Scope, histogram: &Histogram) -> Result<Markup, ApiError> {
    let (view, by) = (&scope.view, scope.view.by.join(","));
    let (measure, buckets) = (view.measure().unwrap_or("count"), &histogram.buckets);
    let width = histogram.interval_seconds * buckets.len().div_ceil(TREND_POINTS).max(1) as i64;
    let show = format!("{measure},count,{FIRST_SEEN},{LAST_SEEN}");
    let (reply, trends) =
        tokio::try_join!(scope.stats(&by, &show, GROUPS, None), scope.stats(&by, measure, GROUPS, Some(width)))?;
    let key = |row: &Map<String, Value>| Value::from_iter(reply.keys.iter().map(|key| row[key].clone()));
    let points = trends.rows.iter().filter_map(|row| {
        let bucket = time_of(row.get(TIMESTAMP))?.as_second().div_euclid(width);
        Some(((key(row), bucket), row[&trends.measures[0]].as_f64()?))
    });
    let points: HashMap<_, _> = points.collect();
    let [first, last] =
        [buckets.first(), buckets.last()].map(|end| end.map_or(0, |end| end.start.as_second().div_euclid(width)));
    let trend = |row| {
        let point = |bucket| points.get(&(key(row), bucket)).copied().or(view.measure().is_none().then_some(0.0));
        sparkline("", &Vec::from_iter((first..=last).map(point)))
    };
    let heading = |measure: &str| match measure {
        FIRST_SEEN => "First seen".to_owned(),
        LAST_SEEN => "Last seen".to_owned(),
        other => other.to_owned(),
    };
    Ok(html! {
        section.card.flush {
            header {
                h2.grow { @if reply.groups > GROUPS as u64 { "The top " (GROUPS) " of " } (count(reply.groups, "group")) }
                a href=(view.with(|view| view.by.clear())) { "Hide" }
            }
            (warnings(&reply.warnings))
            table.stacks.groups {
                thead { tr {
                    @for key in &reply.keys { th { (key) } }
                    @for measure in &reply.measures { th.number { (heading(measure)) } }
                    th { "Trend" }
                } }
                tbody { @for row in &reply.rows { tr {
                    @for key in &reply.keys { td.lead { (filters(view, key, &row[key])) } }
                    @for measure in &reply.measures { td.number data-label=(heading(measure)) { (measured(scope, &row[measure])) } }
                    td { (trend(row)) }
                } } }
            }
        }
    })
}
