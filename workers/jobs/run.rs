//! The record of one run, as it is stored and shown.

use std::{fmt, time::Duration};

use clap::ValueEnum;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Notification, Period, openapi::DateTime};

/// Of a message; and of a parameter, once its run has ended and cannot be retried.
pub(super) const BYTES_KEPT: usize = 2_000;

/// One attempt at a job, on one executor. It is sent at most once: a retry is another run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Run {
    pub(super) id: u64,
    pub(super) job: String,
    pub(super) state: State,
    pub(super) cause: Cause,
    pub(super) param: String,
    /// The id of the first run of the trigger or firing. Its shards and retries share it.
    pub(super) origin: u64,
    /// Counts from 1.
    pub(super) attempt: u32,
    #[schemars(with = "DateTime")]
    pub(super) created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<DateTime>")]
    pub(super) scheduled_for: Option<Timestamp>,
    /// When a delayed run or a retry may be sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<DateTime>")]
    pub(super) not_before: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<DateTime>")]
    pub(super) sent_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<DateTime>")]
    pub(super) ended_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) executor: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) shard: Option<Shard>,
    /// The executor that its shard is meant for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) shard_of: Option<String>,
    /// The owner tag of the process that has the run, if its executor is a node of this cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) owner: Option<String>,
    /// The application that any other executor had registered under. XXL-JOB 3.5 wants it with each call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) app: Option<String>,
    /// The trigger's idempotency key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) key: Option<String>,
    /// When the key may be used again. Without this, that is when the run leaves the history.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<DateTime>")]
    pub(super) key_until: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) message: Option<String>,
    /// Why the run is being killed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) killing: Option<String>,
    /// The other shards that this run was split into, and its retry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) followers: Vec<u64>,
    /// Whether it is past the job's misfire and overlap policies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) admitted: bool,
    /// Whether another shard has failed for good, so that the job's `onSuccess` is not triggered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) shard_failed: bool,
    /// Whether it ended badly with no retry to follow, and can still be retried on request. It keeps its whole parameter.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) retryable: bool,
    /// The first run of its flow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) flow: Option<RunRef>,
    /// The runs that it follows, through its job's `after` or another's `onSuccess`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) after: Vec<Dependency>,
    /// The runs of its flow that wait for it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) next: Vec<RunRef>,
    /// The runs that its job's `onSuccess` made.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) triggered: Vec<RunRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RunRef {
    pub(super) job: String,
    pub(super) run: u64,
}

/// An earlier run, which stands for its shards and retries too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Dependency {
    pub(super) job: String,
    pub(super) run: u64,
    pub(super) outcome: Outcome,
}

/// What has come of a run with all its shards and retries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "RunOutcome")]
pub(crate) enum Outcome {
    Pending,
    Succeeded,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Shard {
    pub(super) index: u32,
    pub(super) total: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[value(rename_all = "camelCase")]
#[schemars(rename = "RunState")]
pub(crate) enum State {
    Queued,
    Sending,
    Running,
    Unknown,
    Succeeded,
    Failed,
    TimedOut,
    Lost,
    Killed,
    Skipped,
    Misfired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "RunCause")]
pub(crate) enum Cause {
    Trigger,
    Schedule,
    /// It makes up for missed firings.
    Misfire,
    /// Another job succeeded.
    Parent,
}

impl Run {
    pub(super) fn new(id: u64, job: &str, cause: Cause, param: &str, now: Timestamp) -> Self {
        Self {
            id,
            job: job.to_owned(),
            state: State::Queued,
            cause,
            param: param.to_owned(),
            origin: id,
            attempt: 1,
            created_at: now,
            scheduled_for: None,
            not_before: None,
            sent_at: None,
            ended_at: None,
            executor: None,
            shard: None,
            shard_of: None,
            key: None,
            message: None,
            killing: None,
            followers: Vec::new(),
            admitted: false,
            shard_failed: false,
            owner: None,
            app: None,
            key_until: None,
            retryable: false,
            flow: None,
            after: Vec::new(),
            next: Vec::new(),
            triggered: Vec::new(),
        }
    }

    /// Another run of the same trigger or firing.
    pub(super) fn follower(&self, id: u64, now: Timestamp) -> Self {
        let Self { origin, attempt, scheduled_for, shard, shard_failed, .. } = *self;
        let fresh = Self { shard_of: self.shard_of.clone(), ..Self::new(id, &self.job, self.cause, &self.param, now) };
        let (key, flow, after, next) = (self.key.clone(), self.flow.clone(), self.after.clone(), self.next.clone());
        Self { origin, attempt, scheduled_for, shard, shard_failed, key, flow, after, next, admitted: true, ..fresh }
    }

    pub(super) fn reference(&self) -> RunRef {
        RunRef { job: self.job.clone(), run: self.id }
    }

    /// The jobs before it in its flow that have had this outcome.
    pub(super) fn earlier_jobs(&self, outcome: Outcome) -> Vec<&str> {
        self.after.iter().filter(|earlier| earlier.outcome == outcome).map(|earlier| earlier.job.as_str()).collect()
    }

    /// Whether it is part of a flow, and not of that flow's first job.
    pub(super) fn is_later_in_a_flow(&self) -> bool {
        self.flow.as_ref().is_some_and(|first| first.job != self.job)
    }

    /// Whether it must wait for other runs of its flow.
    pub(super) fn awaits_others(&self) -> bool {
        self.after.iter().any(|earlier| earlier.outcome != Outcome::Succeeded)
    }

    /// Whether its retries are spent, and nobody has asked for another.
    pub(super) fn has_given_up(&self) -> bool {
        self.retryable && self.state.is_failure()
    }

    /// When it should be sent.
    pub(super) fn due(&self) -> Timestamp {
        self.not_before.or(self.scheduled_for).unwrap_or(self.created_at)
    }

    /// When it last moved on.
    pub(super) fn changed_at(&self) -> Timestamp {
        self.ended_at.or(self.sent_at).unwrap_or(self.created_at)
    }

    /// Its cause, with its shard and attempt where there are several.
    pub(super) fn describe_cause(&self) -> String {
        let shard = self.shard.map(|Shard { index, total }| format!(", shard {index} of {total}"));
        let attempt = (self.attempt > 1).then(|| format!(", attempt {}", self.attempt));
        let cause = match &self.after[..] {
            [] => self.cause.to_string(),
            after => {
                format!("after {}", after.iter().map(|earlier| earlier.job.as_str()).collect::<Vec<_>>().join(", "))
            }
        };
        format!("{cause}{}{}", shard.unwrap_or_default(), attempt.unwrap_or_default())
    }

    /// Its state for a reader, who wants to know what a queued run waits for.
    pub(super) fn describe_state(&self) -> String {
        let is_early = self.not_before > Some(Timestamp::now());
        match self.state {
            State::Queued if self.awaits_others() => "waiting",
            State::Queued if is_early && self.attempt > 1 => "awaiting retry",
            State::Queued if is_early => "delayed",
            State::Skipped if self.awaits_others() => "not run",
            State::TimedOut => "timed out",
            state => return state.to_string(),
        }
        .to_owned()
    }

    /// What its job's notifiers are told of it once it has ended, if anything.
    pub(super) fn notification(&self) -> Option<Notification> {
        let Self { job, id, state, attempt, .. } = self;
        let (kind, summary) = match state {
            State::Misfired => ("jobMisfired", format!("job {job} missed its firing at {:.0}", self.due())),
            _ if !self.has_given_up() => return None,
            _ if *attempt == 1 => ("jobGaveUp", format!("job {job} did not succeed")),
            _ => ("jobGaveUp", format!("job {job} gave up after {attempt} attempts")),
        };
        let cause = format!("{state}: {}", self.message.as_deref().unwrap_or("no message"));
        Some(Notification::event(kind, job, &summary).details([cause]).link(format!("/jobs/{job}/runs/{id}")))
    }

    /// What there is to say about its state.
    pub(super) fn note(&self) -> Option<String> {
        match &self.killing {
            Some(reason) => Some(format!("being {reason}")),
            None if self.state == State::Queued && self.awaits_others() => {
                Some(format!("waiting for {}", self.earlier_jobs(Outcome::Pending).join(", ")))
            }
            None => self.message.clone(),
        }
    }

    /// From its sending to its end, in whole milliseconds.
    pub(super) fn took(&self) -> Option<Period> {
        let millis = self.ended_at?.as_millisecond() - self.sent_at?.as_millisecond();
        Some(Duration::from_millis(millis.try_into().ok()?).into())
    }
}

impl State {
    /// Whether the run has yet to end.
    pub(super) fn is_open(self) -> bool {
        self == Self::Queued || self.is_in_flight()
    }

    /// Whether an executor has the run, or may have it.
    pub(super) fn is_in_flight(self) -> bool {
        matches!(self, Self::Sending | Self::Running | Self::Unknown)
    }

    /// Whether the run ended in a way that a retry may mend.
    pub(super) fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::TimedOut | Self::Lost)
    }
}

impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
