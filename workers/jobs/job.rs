//! A job's definition.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    graph::Graph,
    settings::{ExecutorSettings, seconds},
    upgrade::{QUEUES_AND_FLOWS, is_first_release_cron, require_protocol},
    validation::{check_label, check_param, require},
};
use crate::{Cluster, DefinitionId, Kind, Notification, Period, Problem, Schedule, ValidationContext, nearest};

const MOST_AT_ONCE: usize = 10_000;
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
    /// How many runs each hotseat executor works on at once. The default is 1.
    pub(super) concurrency: Option<usize>,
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
    /// Jobs that must all succeed before this one runs. Together they make a flow.
    #[serde(default)]
    pub(super) after: Vec<String>,
    /// The notifiers to tell when a run gives up or a firing is missed.
    #[serde(default)]
    pub(super) notify: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) enum Routing {
    /// The first, by address.
    #[default]
    First,
    /// The last, by address.
    Last,
    /// Each in turn.
    RoundRobin,
    /// Any.
    Random,
    /// The one that has had the fewest runs of this job.
    LeastFrequentlyUsed,
    /// The one that has gone longest without a run of this job.
    LeastRecentlyUsed,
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
    /// Send the new run as soon as an executor has room for it.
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
        require(self.after.len() <= MOST_CHILDREN, "after", &rule)?;
        let is_in_range = (1..=MOST_AT_ONCE).contains(&self.concurrency());
        require(is_in_range, "concurrency", &format!("must be from 1 to {MOST_AT_ONCE}"))?;
        let overlaps = self.concurrency() == 1 || self.overlap == Overlap::Queue;
        require(overlaps, "concurrency", "applies only with overlap = \"queue\"; the others allow one run at a time")?;
        Schedule::new(self.cron.as_deref(), self.zone.as_deref(), self.every)
    }

    pub(super) fn concurrency(&self) -> usize {
        self.concurrency.unwrap_or(1)
    }

    /// A key whose value the first release cannot read. Its admin would fail every run of the job.
    fn newer_key(&self) -> Option<&'static str> {
        let routing = matches!(self.routing, Routing::Last | Routing::LeastFrequentlyUsed | Routing::LeastRecentlyUsed);
        let keys = [
            ("routing", routing),
            ("cron", self.cron.as_deref().is_some_and(|cron| !is_first_release_cron(cron))),
            ("zone", self.zone.as_deref().is_some_and(|zone| jiff::tz::TimeZone::get(zone.trim()).is_err())),
            ("concurrency", self.concurrency.is_some()),
            ("after", !self.after.is_empty()),
            ("notify", !self.notify.is_empty()),
        ];
        keys.into_iter().find_map(|(key, is_used)| is_used.then_some(key))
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
        job.validate()?.iter().flat_map(Schedule::warnings).for_each(|warning| context.warn(warning));
        if let Some((key, cluster)) = job.newer_key().zip(context.state::<Cluster>()) {
            require_protocol(&cluster, QUEUES_AND_FLOWS).map_err(|error| Problem::new(key, error))?;
        }
        if context.settings().is_some_and(|settings| settings.get::<ExecutorSettings>().is_none()) {
            context.warn("this node has no executors.token; jobs run only while some node has one");
        }
        Notification::check_notifiers(&job.notify, context)?;
        check_neighbours(job, context)
    }

    fn uses(job: &Job) -> Vec<DefinitionId> {
        job.after.iter().chain(&job.on_success).map(|name| DefinitionId::of::<Self>(name)).collect()
    }
}

pub(super) fn graph_of<'a>(jobs: impl IntoIterator<Item = (&'a String, &'a Job)>) -> Graph {
    let mut graph = Graph::default();
    jobs.into_iter().for_each(|(name, job)| graph.add(name, &job.after, &job.on_success));
    graph
}

fn check_neighbours(job: &Job, context: &ValidationContext<'_>) -> Result<(), Problem> {
    let was_in_a_flow = context.previous::<Job>().is_some_and(|previous| !previous.after.is_empty());
    if job.after.is_empty() && job.on_success.is_empty() && !was_in_a_flow {
        return Ok(());
    }
    let names = context.names::<JobKind>();
    let jobs = names.iter().filter_map(|name| Some((name, context.definition::<JobKind>(name).ok()??)));
    let jobs: Vec<_> = jobs.collect();
    let graph = graph_of(jobs.iter().map(|(name, job)| (*name, job)));
    graph.check_cycles(context.name())?;
    // Without a node, a job that the file lacks may well be in the store.
    if context.catalog().is_none() && jobs.iter().any(|(_, job)| job.after.iter().any(|name| !names.contains(name))) {
        return Ok(());
    }
    for (key, named) in [("after", &job.after), ("onSuccess", &job.on_success)] {
        if let Some(name) = named.iter().find(|name| !names.contains(name) && context.catalog().is_some()) {
            let near = nearest(name, names.iter().map(String::as_str));
            let advice = near.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
            return Err(Problem::new(key, format!("there is no job `{name}`{advice}")));
        }
    }
    graph.check_flow(context.name())
}
