//! A measure over time: stacked bars for what adds up, and lines for the rest.

use std::collections::HashMap;

use axum::http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use serde_json::Value;

use super::fields::{filters, label, rounded};
use super::scope::{Scope, time_of};
use super::warnings;
use crate::ApiError;
use crate::workers::logs::log_type::TIMESTAMP;
use crate::workers::logs::search::operations::{Histogram, StatsReply};

/// The chart's own units. The stylesheet stretches them.
const HEIGHT: f64 = 100.0;
const SLOT: usize = 10;

/// So that a few bars do not fill the width.
const FEWEST_SLOTS: usize = 12;

/// As many as there are colours.
const MOST_SERIES: usize = 6;

struct Series {
    /// The value of the field that splits the chart. `None` is everything, or everything else.
    key: Option<Value>,
    /// One for each bucket.
    points: Vec<Option<f64>>,
}

/// Unless `is_whole`, it is the plain histogram, whatever the view asks for.
pub(super) async fn chart(scope: &Scope, histogram: &Histogram, is_whole: bool) -> Result<Markup, ApiError> {
    let view = &scope.view;
    let counts: Vec<_> = histogram.buckets.iter().map(|bucket| Some(bucket.count as f64)).collect();
    if !is_whole || (view.split.is_empty() && view.measure().is_none()) {
        return Ok(draw(scope, histogram, "count", &[Series { key: None, points: counts }]));
    }
    if view.split.contains(',') {
        return Err(ApiError::new(StatusCode::BAD_REQUEST, "split the chart by one field"));
    }
    let measure = view.measure().unwrap_or("count");
    let reply = scope.stats(&view.split, measure, MOST_SERIES, Some(histogram.interval_seconds)).await?;
    let mut all = series(&reply, histogram);
    if view.measure().is_none() && reply.groups > MOST_SERIES as u64 {
        let shown = |place: usize| all.iter().filter_map(|series| series.points[place]).sum::<f64>();
        let rest = counts.iter().enumerate().map(|(place, total)| total.map(|total| (total - shown(place)).max(0.0)));
        all.push(Series { key: None, points: rest.collect() });
    }
    Ok(html! { (warnings(&reply.warnings)) (draw(scope, histogram, &reply.measures[0], &all)) })
}

/// The greatest comes first.
fn series(reply: &StatsReply, histogram: &Histogram) -> Vec<Series> {
    let places: HashMap<_, _> =
        histogram.buckets.iter().enumerate().map(|(place, bucket)| (bucket.start, place)).collect();
    let mut all: Vec<Series> = Vec::new();
    for row in &reply.rows {
        let Some(&place) = time_of(row.get(TIMESTAMP)).and_then(|time| places.get(&time)) else { continue };
        let key = reply.keys.get(1).map(|field| row[field].clone());
        let known = all.iter().position(|series| series.key == key).unwrap_or_else(|| {
            all.push(Series { key, points: vec![None; places.len()] });
            all.len() - 1
        });
        all[known].points[place] = row[&reply.measures[0]].as_f64();
    }
    let total = |series: &Series| series.points.iter().flatten().sum::<f64>();
    all.sort_by(|a, b| total(b).total_cmp(&total(a)));
    all
}

fn draw(scope: &Scope, histogram: &Histogram, measure: &str, all: &[Series]) -> Markup {
    let (buckets, interval) = (&histogram.buckets, SignedDuration::from_secs(histogram.interval_seconds));
    let (Some(first), Some(last)) = (buckets.first(), buckets.last()) else { return Markup::default() };
    let end = |start: Timestamp| start.checked_add(interval).unwrap_or(Timestamp::MAX);
    let values = || all.iter().flat_map(|series| series.points.iter().flatten().copied());
    let lowest = values().fold(0.0, f64::min);
    let is_stacked = (measure.starts_with("count") || measure.starts_with("sum")) && lowest == 0.0;
    let below =
        |series: usize, place: usize| all[..series].iter().filter_map(|series| series.points[place]).sum::<f64>();
    let totals = (0..buckets.len()).map(|place| below(all.len(), place));
    let highest = if is_stacked { totals.fold(0.0, f64::max) } else { values().fold(0.0, f64::max) };
    let y = |value: f64| HEIGHT - (value - lowest) / (highest - lowest).max(f64::MIN_POSITIVE) * HEIGHT;
    let slots = buckets.len().max(FEWEST_SLOTS);
    let x = |place: usize| (slots - buckets.len()) * SLOT / 2 + place * SLOT;
    let colour = |number: usize| match &all[number].key {
        Some(_) => format!("c{number}"),
        None => (if number == 0 { "c0" } else { "rest" }).to_owned(),
    };
    let name =
        |series: &Series| series.key.as_ref().map_or(if all.len() > 1 { "others" } else { measure }.to_owned(), label);
    let scale = format!("{measure} for each {interval:#}, up to {}", rounded(highest));
    html! {
        svg.histogram viewBox={ "0 0 " (slots * SLOT) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(scale) data-range="until" {
            @for (number, series) in all.iter().enumerate() {
                g class=(colour(number)) {
                    @if is_stacked {
                        @for (place, value) in series.points.iter().enumerate().filter_map(|(place, value)| Some((place, value.filter(|value| *value > 0.0)?))) {
                            @let height = (HEIGHT - y(value)).max(1.0);
                            rect x=(x(place) + 1) y=(format!("{:.1}", y(below(number, place)) - height)) width=(SLOT - 2) height=(format!("{height:.1}")) {}
                        }
                    } @else {
                        path d=(line(&series.points, |place| x(place) + SLOT / 2, y)) {}
                    }
                }
            }
            // The form's two times do the same from the keyboard, without a stop for each bucket.
            @for (place, bucket) in buckets.iter().enumerate() {
                a href=(scope.view.with(|view| (view.since, view.until) = (scope.exact(bucket.start), scope.exact(end(bucket.start))))) tabindex="-1" {
                    title {
                        (scope.seconds(bucket.start))
                        @for series in all { @if let Some(value) = series.points[place] { "\n" (name(series)) ": " (rounded(value)) } }
                    }
                    rect.slot x=(x(place)) width=(SLOT) height=(HEIGHT) {}
                }
            }
        }
        .axis.hint { span { (scope.seconds(first.start)) } span { (scale) } span { (scope.seconds(end(last.start))) } }
        @if all.iter().any(|series| series.key.is_some()) {
            .legend {
                @for (number, series) in all.iter().enumerate() {
                    span class=(colour(number)) {
                        @if let Some(key) = &series.key { (filters(&scope.view, &scope.view.split, key)) } @else { "others" }
                    }
                }
            }
        }
    }
}

/// An SVG path that breaks where there is no value. A value between two breaks is a dot.
fn line(points: &[Option<f64>], x: impl Fn(usize) -> usize, y: impl Fn(f64) -> f64) -> String {
    let step = |(place, value): (usize, &Option<f64>)| {
        let is_joined = place > 0 && points[place - 1].is_some();
        Some(format!("{}{} {:.1}h0", if is_joined { 'L' } else { 'M' }, x(place), y((*value)?)))
    };
    points.iter().enumerate().filter_map(step).collect()
}
