//! A job's definition.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    schedule::Schedule,
    settings::{ExecutorSettings, seconds},
};
use crate::{Kind, Period, Problem, ValidationContext, workers::text::nearest};

const LONGEST_LABEL: usize = 255;
const LARGEST_PARAM: usize = 8 << 10;
const MOST_RETRIES: u32 = 100;
const MOST_CHILDREN: usize = 32;
const LONGEST_RETRY_DELAY: Duration = Duration::from_hours(1);

/// Work that executors do when it is triggered, or on a schedule.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Job {
    /// The application name that its executors register under.
    pub(super) app: String,
    /// The handler on those executors.
    pub(super) handler: String,
    /// Passed to the handler, unless a trigger brings its own.
    #[serde(default)]
    pub(super) param: String,
    /// What the job is for.
    pub(super) description: Option<String>,
    /// A Quartz cron expression, seconds first, such as `0 0 2 * * ?`.
    pub(super) cron: Option<String>,
    /// The time zone of `cron`, such as `Asia/Shanghai`. The default is UTC.
    pub(super) zone: Option<String>,
    /// A fixed rate, in place of `cron`.
    pub(super) every: Option<Period>,
    /// Stops the schedule. Triggers still run.
    #[serde(default)]
    pub(super) paused: bool,
    /// Which of the application's executors gets a run.
    #[serde(default)]
    pub(super) routing: Routing,
    /// What to do when the last run is still going.
    #[serde(default)]
    pub(super) overlap: Overlap,
    /// How long a run may take. The default is no limit.
    pub(super) timeout: Option<Period>,
    /// How many more runs may follow one that fails, times out or is lost.
    #[serde(default)]
    pub(super) retries: u32,
    /// The wait before the first retry. It doubles for each further one, up to an hour.
    #[serde(default = "seconds::<10>")]
    pub(super) retry_delay: Period,
    /// What to do about firings that were missed.
    #[serde(default)]
    pub(super) misfire: Misfire,
    /// How late a firing may be before it counts as missed.
    #[serde(default = "seconds::<5>")]
    pub(super) misfire_after: Period,
    /// Jobs to trigger when this one has succeeded.
    #[serde(default)]
    pub(super) on_success: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) enum Routing {
    /// The first, by address.
    #[default]
    First,
    /// Each in turn.
    RoundRobin,
    /// Any.
    Random,
    /// The same one for as long as it is there, with different jobs spread over all.
    ConsistentHash,
    /// The first that answers.
    Failover,
    /// The first that is not running this job.
    BusyOver,
    /// All of them, each with a shard.
    Broadcast,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) enum Overlap {
    /// Send the new run at once. An executor runs those that it gets one after another.
    #[default]
    Queue,
    /// Hold the new run until the last has ended, on whichever executor.
    Wait,
    /// Record the new run as skipped.
    Skip,
    /// Kill the last run, and then send the new one.
    Replace,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) enum Misfire {
    /// One run makes up for all of them.
    #[default]
    FireOnce,
    /// Record them, and wait for the next.
    Skip,
}

impl Job {
    /// Checks what does not depend on other definitions, and gives the schedule if there is one.
    pub(super) fn validate(&self) -> Result<Option<Schedule>, Problem> {
        check_label("app", &self.app)?;
        check_label("handler", &self.handler)?;
        check_param(&self.param)?;
        require(self.timeout.is_none_or(|timeout| timeout.as_secs() >= 1), "timeout", "must be at least 1s")?;
        require(self.retries <= MOST_RETRIES, "retries", &format!("must be at most {MOST_RETRIES}"))?;
        let is_in_range = (Duration::from_millis(100)..=LONGEST_RETRY_DELAY).contains(&*self.retry_delay);
        require(is_in_range, "retryDelay", "must be from 100ms to 1h")?;
        require(self.misfire_after.as_secs() >= 1, "misfireAfter", "must be at least 1s")?;
        let rule = format!("must name at most {MOST_CHILDREN} jobs");
        require(self.on_success.len() <= MOST_CHILDREN, "onSuccess", &rule)?;
        Schedule::of(self)
    }

    /// The wait that follows a failed attempt, which counts from 1.
    pub(super) fn delay_after(&self, attempt: u32) -> Duration {
        self.retry_delay.saturating_mul(2_u32.saturating_pow(attempt.saturating_sub(1))).min(LONGEST_RETRY_DELAY)
    }
}

pub(super) struct JobKind;

impl Kind for JobKind {
    const TABLE: &'static str = "jobs";
    const DIRECTORY: &'static str = "jobs";
    type Definition = Job;

    fn check(&self, job: &Job, context: &ValidationContext<'_>) -> Result<(), Problem> {
        if job.validate()?.is_some_and(|schedule| schedule.first_after(Timestamp::now()).is_none()) {
            context.warn("its cron expression matches no time in the future, so it will never fire");
        }
        if context.settings().is_some_and(|settings| settings.get::<ExecutorSettings>().is_none()) {
            context.warn("this node has no executors.token; jobs run only while some node has one");
        }
        check_children(job, context)
    }
}

/// Refuses a chain of `onSuccess` that names no job, or that would run for ever.
fn check_children(job: &Job, context: &ValidationContext<'_>) -> Result<(), Problem> {
    let (mut ahead, mut seen) = (job.on_success.clone(), BTreeSet::new());
    while let Some(name) = ahead.pop() {
        require(name != context.name(), "onSuccess", "leads back to this job, which would then run for ever")?;
        if !seen.insert(name.clone()) {
            continue;
        }
        match context.definition::<JobKind>(&name)? {
            Some(child) => ahead.extend(child.on_success),
            // Without a node, the job may well be in the store.
            None if context.catalog().is_none() || !job.on_success.contains(&name) => {}
            None => {
                let names = context.names::<JobKind>();
                let near = nearest(&name, names.iter().map(String::as_str));
                let advice = near.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
                return Err(Problem::new("onSuccess", format!("there is no job `{name}`{advice}")));
            }
        }
    }
    Ok(())
}

pub(super) fn require(holds: bool, key: &str, rule: &str) -> Result<(), Problem> {
    if holds { Ok(()) } else { Err(Problem::new(key, rule)) }
}

/// Checks a short name that comes from outside, such as an application's.
pub(super) fn check_label(key: &str, label: &str) -> Result<(), Problem> {
    let is_plain = !label.trim().is_empty() && label.len() <= LONGEST_LABEL && !label.contains(char::is_control);
    require(is_plain, key, &format!("must be one line of 1 to {LONGEST_LABEL} bytes"))
}

pub(super) fn check_param(param: &str) -> Result<(), Problem> {
    let stored_size = Value::from(param).to_string().len() - r#""""#.len();
    let rule = format!("{stored_size} bytes is larger than the limit of {LARGEST_PARAM}; pass a reference instead");
    require(stored_size <= LARGEST_PARAM, "param", &rule)
}
