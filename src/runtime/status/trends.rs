//! The last minutes of each task's rate and lag. Only changes are kept, so an idle task costs nothing.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::election::{Report, TaskId};

const EVERY: Duration = Duration::from_secs(5);
pub(crate) const SAMPLES: usize = 36;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Sample {
    pub(crate) rate: f32,
    pub(crate) lag: f32,
}

impl Sample {
    pub(crate) fn of(report: Option<&Report>) -> Self {
        let Some(report) = report else { return Self::default() };
        Self { rate: report.rate.unwrap_or(0.0) as f32, lag: report.lag.unwrap_or(0) as f32 }
    }
}

/// Each task's earlier values, oldest first, with the time at which each was replaced.
#[derive(Default)]
pub(super) struct Trends(BTreeMap<TaskId, Vec<(Sample, Instant)>>);

impl Trends {
    pub(super) fn note(&mut self, task: &TaskId, old: Sample, new: Sample) {
        if old != new {
            let replaced = self.0.entry(task.clone()).or_default();
            if replaced.last().is_none_or(|(_, at)| at.elapsed() >= EVERY / 2) {
                replaced.push((old, Instant::now()));
            }
        }
    }

    pub(super) fn prune(&mut self) {
        let now = Instant::now();
        self.0.retain(|_, replaced| {
            replaced.retain(|(_, at)| now - *at < EVERY * SAMPLES as u32);
            !replaced.is_empty()
        });
    }

    /// The task's values at even intervals, oldest first.
    pub(super) fn samples(&self, task: &TaskId, present: Sample) -> Vec<Sample> {
        let (replaced, now) = (self.0.get(task).map_or(&[][..], Vec::as_slice), Instant::now());
        let value = |age| replaced.iter().find(|(_, at)| now - *at < age).map_or(present, |(value, _)| *value);
        (1..=SAMPLES as u32).rev().map(|steps| value(EVERY * steps)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_value_is_shown_for_as_long_as_it_lasted_and_a_steady_task_takes_no_room() {
        let (mut trends, task) = (Trends::default(), TaskId::new("group", "task"));
        let lag = |lag| Sample { rate: 0.0, lag };
        for (old, new) in [(0.0, 7.0), (7.0, 7.0), (7.0, 2.0)] {
            trends.note(&task, lag(old), lag(new));
            tokio::time::advance(EVERY).await;
        }
        assert_eq!(trends.samples(&task, lag(2.0))[SAMPLES - 4..], [0.0, 7.0, 7.0, 2.0].map(lag));
        tokio::time::advance(EVERY * SAMPLES as u32).await;
        trends.prune();
        assert!(trends.0.is_empty());
    }
}
