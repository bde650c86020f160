//! The last minutes of each task's rate and lag, sampled from the survey, so that a chart is full when its page opens.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

use maud::{Markup, html};
use parking_lot::Mutex;

use crate::{
    election::{Report, TaskId},
    runtime::{Node, TaskStatus},
};

const EVERY: Duration = Duration::from_secs(5);
const SAMPLES: usize = 36;

/// The charts' own units. The stylesheet stretches them.
const WIDTH: f32 = 144.0;
const HEIGHT: f32 = 30.0;

#[derive(Clone, Copy, Default, PartialEq)]
struct Sample {
    rate: f32,
    lag: f32,
}

impl From<&Report> for Sample {
    fn from(report: &Report) -> Self {
        Self { rate: report.rate.unwrap_or(0.0) as f32, lag: report.lag.unwrap_or(0) as f32 }
    }
}

/// Oldest first. A task whose samples would all be zero has no entry.
#[derive(Default)]
struct Trends(Mutex<HashMap<TaskId, VecDeque<Sample>>>);

pub(super) fn start(node: &Node) {
    node.provide(Trends::default());
    let sampled = node.clone();
    node.spawn(async move {
        while let Some(trends) = sampled.state::<Trends>() {
            trends.sample(sampled.status_poller().tasks().iter().map(|task| &**task));
            tokio::time::sleep(EVERY).await;
        }
    });
}

impl Trends {
    fn sample<'a>(&self, tasks: impl Iterator<Item = &'a TaskStatus>) {
        let mut trends = self.0.lock();
        let mut earlier = std::mem::take(&mut *trends);
        for task in tasks.filter(|task| task.report.rate.is_some() || task.report.lag.is_some()) {
            let id = task.id();
            let mut samples = earlier.remove(&id).unwrap_or_default();
            if samples.len() == SAMPLES {
                samples.pop_front();
            }
            samples.push_back(Sample::from(&task.report));
            if samples.iter().any(|sample| *sample != Sample::default()) {
                trends.insert(id, samples);
            }
        }
    }
}

/// Charts of a task's rate and of its lag, which end at its present values.
pub(super) fn charts(node: &Node, task: &TaskStatus) -> (Markup, Markup) {
    let earlier = node.state::<Trends>().and_then(|trends| trends.0.lock().get(&task.id()).cloned());
    let samples = earlier.unwrap_or_default().into_iter().chain([Sample::from(&task.report)]);
    let (rates, lags): (Vec<_>, Vec<_>) = samples.map(|sample| (sample.rate, sample.lag)).unzip();
    (sparkline("rate", &rates), sparkline("lag", &lags))
}

fn sparkline(class: &str, values: &[f32]) -> Markup {
    let highest = values.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    let x = |index: usize| index as f32 * WIDTH / SAMPLES as f32;
    let y = |value: f32| HEIGHT - 1.0 - value / highest * (HEIGHT - 3.0);
    let padded = std::iter::repeat_n(&0.0, (SAMPLES + 1).saturating_sub(values.len())).chain(values);
    let points: String =
        padded.enumerate().map(|(index, value)| format!(" {:.0},{:.1}", x(index), y(*value))).collect();
    let line = format!("M{points}");
    html! {
        svg class={ "spark " (class) } viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" aria-hidden="true" {
            path.area d={ (line) " V" (HEIGHT) " H0Z" } {}
            path.line d=(line) {}
        }
    }
}
